//! Gives a new volume its directory: an empty one, or a filled one that is renamed to its path.

use super::{handle::Store, locks::PathGuard};
use crate::{
    export::{Export, FsError},
    model::{
        error::ReconcileError,
        paths::{export_path::ExportPath, found::Found},
        provision::{
            error::PlacementError,
            step::{DirectoryAction, NewDirectory, Target},
        },
        records::record::Record,
        settings::permissions::Permissions,
    },
};

pub async fn inspect(store: &Store, path: &ExportPath) -> Result<Target, FsError> {
    let path = path.clone();
    let inspect = move |export: &Export| {
        let found = export.find(&path)?;
        let is_blank = match found {
            Found::Nothing => true,
            Found::Directory { .. } => !path.is_root() && export.is_empty(&path)?,
            Found::Other => false,
        };
        Ok(Target { found, is_blank })
    };
    store.mount.run(inspect).await
}

/// Writes the record and then makes the directory. Returns warnings of what could not be done.
pub async fn make_directory(
    store: &Store,
    guard: &PathGuard<'_>,
    new: &NewDirectory,
) -> Result<Vec<String>, ReconcileError> {
    let unrecorded = match store.records.save(guard, new.record.clone()).await {
        Ok(()) => None,
        // Only the record keeps a group from being given twice, and says that an image is this volume's.
        Err(ReconcileError::Failed(cause)) if new.record.spec.gid.is_none() && new.record.spec.disk.is_none() => {
            Some(format!(
                "until its record is written, the volume cannot be recovered after a loss of the cluster (the \
                 record is the provisioner's file about the volume, on the export): {cause}"
            ))
        }
        Err(error) => return Err(error),
    };
    let path = new.record.path.clone();
    let NewDirectory { action, wants_default_mode, .. } = *new;
    let make = move |export: &Export| {
        match action {
            DirectoryAction::Make(permissions) if !export.make_directory(&path, permissions)? => return Ok(None),
            DirectoryAction::SetPermissions(permissions) => export.set_permissions(&path, permissions)?,
            DirectoryAction::Make(_) | DirectoryAction::Keep => {}
        }
        Ok(Some(if wants_default_mode { export.try_default_mode(&path)? } else { None }))
    };
    let refused_mode = store.mount.run(make).await?.ok_or(ReconcileError::Outdated)?;
    Ok(unrecorded.into_iter().chain(refused_mode).collect())
}

/// Writes the record, and then renames a finished copy or an archive to the record's path.
pub async fn rename_into_place(
    store: &Store,
    guard: &PathGuard<'_>,
    record: &Record,
    from: &ExportPath,
    inode: u64,
) -> Result<(), ReconcileError> {
    store.records.save(guard, record.clone()).await?;
    let path = &record.path;
    if store.mount.find(path).await? != Found::Nothing && !store.remove_if_empty(guard, path).await? {
        return Err(PlacementError::Occupied(store.server_path(path)).into());
    }
    store.rename(guard, from, inode, path).await
}

pub async fn permissions_of(store: &Store, directory: &ExportPath) -> Result<Permissions, FsError> {
    let directory = directory.clone();
    let stat = store.mount.run(move |export| export.stat(&directory)).await?;
    Ok(Permissions { mode: Some(stat.mode), uid: Some(stat.uid), gid: Some(stat.gid) })
}
