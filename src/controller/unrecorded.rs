//! Finds what is on an export that neither a record nor a PV accounts for.

use std::collections::BTreeSet;

use super::mounts::{MountedExport, Mounts};
use crate::{export::FsError, model::paths::export_path::ExportPath};

/// The directories, and all else. It reads the records first.
pub async fn survey(mounts: &Mounts, export: &MountedExport) -> Result<(Vec<ExportPath>, Vec<ExportPath>), FsError> {
    let (view, store) = (&export.view, export.store());
    store.records.refresh().await?;
    let directories = |it: &MountedExport| it.store().records.select(|_| true).into_iter().map(|it| it.directory());
    let mut explained: BTreeSet<_> = directories(export).collect();
    let volumes = view.cache.volumes(|volume| view.may_have(volume));
    explained.extend(volumes.iter().filter_map(|volume| view.held_by(volume).cloned()));
    explained.extend(view.identity.exports.inside(export.id()).map(|(_, folder)| folder));
    // A folder that has volumes on another export cannot go there as a whole, but what is in it can.
    let in_use: Vec<_> = mounts.serving().flat_map(directories).collect();
    let parents = explained.iter().chain(&in_use).flat_map(ExportPath::ancestors).collect();
    let (directories, files) = store.mount.run(move |export| export.strays_and_files(&explained, &parents)).await?;
    *export.unrecorded.lock() = export.named().is_draining().then(|| directories.clone());
    Ok((directories, files))
}
