//! `restore --only` works inside a volume. A file beside those of the cut-overs tells the next leader what to erase there.

use std::sync::Arc;

use super::{
    fetch::{Fetch, Part},
    handle::Store,
};
use crate::{
    export::{Export, FsError, Owners, PartialCopy, Progress, Summary},
    model::{
        cut_over::intent::folder,
        paths::{
            export_path::ExportPath,
            names::{CUT_OVER_FOLDER, digest, partial_restore_path},
        },
    },
};

const ENDING: &str = ".only";

/// It has the volume's path as its text.
fn marker(store: &Store, volume: &ExportPath) -> ExportPath {
    let identity = store.records.identity();
    folder(identity).child(&format!("{}-{}{ENDING}", digest(&identity.provisioner), digest(&volume.to_string())))
}

fn erase_work(export: &Export, volume: &ExportPath, marker: &ExportPath) -> Result<(), FsError> {
    export.clear(&partial_restore_path(volume)).and_then(|()| export.remove_file(marker))
}

pub async fn copy(
    store: &Store,
    request: PartialCopy,
    backup: Option<Fetch>,
    progress: &Arc<Progress>,
) -> Result<(ExportPath, Summary), FsError> {
    let (work, marker) = (partial_restore_path(&request.volume), marker(store, &request.volume));
    // It stays open when the command goes, which closes the job's own gate.
    let leading = store.mount.export.clone();
    let reads_another = request.from.is_some();
    let copy = move |export: &Export, progress: &Progress| {
        let put_back = |request: &PartialCopy| export.copy_partly(request, &marker.parent(), progress);
        let of_backup = |fetch: Fetch| {
            fetch.with(export, Part::Only(&request.path), progress, |fetched| {
                let owners = Owners { list: fetched.owner_list.clone(), ..request.owners };
                put_back(&PartialCopy { source: fetched.tree.clone(), owners, ..request.clone() })
            })
        };
        let mut copied = export
            .make_common_folder(CUT_OVER_FOLDER)
            .and_then(|()| export.write_file(&marker, request.volume.to_string().as_bytes()))
            .and_then(|()| backup.map_or_else(|| put_back(&request), of_backup));
        let erase = || erase_work(&leading, &request.volume, &marker);
        // Nothing erases it before the next leader, so one lost reply must not be the end of it.
        if let Err(error) = erase().or_else(|_| erase()) {
            tracing::warn!(cause = %error, "cannot erase the working folder of a restore");
            copied.iter_mut().for_each(|(_, summary)| summary.warnings.push(error.to_string()));
        }
        copied
    };
    store.run_in(&work, reads_another, progress, copy).await
}

/// Without any it costs one lookup.
pub async fn erase_unfinished(store: &Store) -> Result<(), FsError> {
    let folder = folder(store.records.identity());
    let (listed, mut erased) = (folder.clone(), Ok(()));
    for name in store.mount.run(move |export| export.names_in(&listed)).await?.iter().filter(|it| it.ends_with(ENDING))
    {
        let (file, read) = (folder.child(name), folder.child(name));
        let text = store.mount.run(move |export| export.read_file(&read)).await?.unwrap_or_default();
        let volume = ExportPath::parse(&String::from_utf8_lossy(&text)).ok();
        // Another install of this cluster may be at work.
        if let Some(volume) = volume.filter(|volume| marker(store, volume) == file) {
            let work = partial_restore_path(&volume);
            erased = erased.and(
                store.run_in(&work, false, &Arc::default(), move |export, _| erase_work(export, &volume, &file)).await,
            );
        }
    }
    erased
}
