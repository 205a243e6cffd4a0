//! Rule 7: the one rename with which archiving and erasing start.

use std::sync::Arc;

use super::{handle::Store, locks::PathGuard};
use crate::{
    export::{Export, FsError},
    model::{
        error::ReconcileError,
        paths::{
            export_path::ExportPath,
            found::{Found, RenamedTo},
            names::{self, archive_paths, erase_path},
        },
        reclaim::{error::ReclaimError, step::ReclaimAction},
    },
};

/// Looks for the names that an earlier attempt may have given the volume's directory.
pub fn find_renamed(
    export: &Export,
    path: &ExportPath,
    pv: &str,
    at_path: Found,
) -> Result<Option<RenamedTo>, FsError> {
    if path.is_root() {
        return Ok(None);
    }
    if matches!(export.find(&erase_path(path, pv))?, Found::Directory { .. }) {
        return Ok(Some(RenamedTo::ForErasing));
    }
    let mut newest = None;
    if at_path == Found::Nothing && names::is_unique(pv) {
        for name in archive_paths(path, pv) {
            match export.find(&name)? {
                Found::Directory { .. } => newest = Some(RenamedTo::Archived(name)),
                Found::Other => {}
                Found::Nothing => break,
            }
        }
    }
    Ok(newest)
}

/// What is at a released volume's path, and where its directory is if it has been renamed already.
pub async fn survey(store: &Store, path: &ExportPath, pv: &Arc<str>) -> Result<(Found, Option<RenamedTo>), FsError> {
    let path = path.clone();
    let pv = pv.clone();
    let survey = move |export: &Export| {
        let found = export.find(&path)?;
        Ok((found, find_renamed(export, &path, &pv, found)?))
    };
    store.mount.run(survey).await
}

/// Renames a directory to the first archive name that is free, and returns that.
pub(super) async fn archive(
    store: &Store,
    guard: &PathGuard<'_>,
    path: &ExportPath,
    inode: u64,
    pv: &str,
) -> Result<ExportPath, ReconcileError> {
    for name in archive_paths(path, pv) {
        if store.mount.find(&name).await? == Found::Nothing {
            return store.rename(guard, path, inode, &name).await.map(|()| name);
        }
    }
    Err(ReclaimError::NoArchiveName(store.server_path(path)).into())
}

/// Returns the archive's path, if the volume has one now.
pub async fn carry_out(
    store: &Store,
    guard: &PathGuard<'_>,
    path: &ExportPath,
    pv: &str,
    action: ReclaimAction,
) -> Result<Option<ExportPath>, ReconcileError> {
    match action {
        ReclaimAction::Nothing => Ok(None),
        ReclaimAction::AlreadyArchived(location) => Ok(Some(location)),
        ReclaimAction::Archive { inode } => archive(store, guard, path, inode, pv).await.map(Some),
        ReclaimAction::StartErase { inode } => {
            store.rename(guard, path, inode, &erase_path(path, pv)).await.map(|()| None)
        }
    }
}
