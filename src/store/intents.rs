//! Reads and writes the files of open cut-overs.

use super::handle::Store;
use crate::{
    export::{Export, FsError},
    model::{
        cut_over::intent::{Intent, folder},
        paths::{export_path::ExportPath, names::CUT_OVER_FOLDER},
    },
};

pub async fn save(store: &Store, intent: &Intent) -> Result<(), FsError> {
    let file = intent.file(store.records.identity());
    let bytes = intent.encode();
    let write = move |export: &Export| {
        export.make_common_folder(CUT_OVER_FOLDER).and_then(|()| export.write_file(&file, &bytes))
    };
    store.mount.run(write).await
}

pub async fn remove(store: &Store, intent: &Intent) -> Result<(), FsError> {
    let file = intent.file(store.records.identity());
    store.mount.run(move |export| export.remove_file(&file)).await
}

/// A file that cannot be acted on is logged, and left as it is.
pub async fn read(store: &Store, file: &ExportPath) -> Result<Option<Intent>, FsError> {
    let path = file.clone();
    let Some(bytes) = store.mount.run(move |export| export.read_file(&path)).await? else { return Ok(None) };
    Ok(Intent::decode(file, &bytes, store.records.identity()).unwrap_or_else(|cause| {
        let advice = "if its claim is Lost, check the PV in this file and apply it with kubectl. Then remove the file";
        tracing::warn!(file = ?store.server_path(file), ?cause, advice, "cannot finish or undo a cut-over");
        None
    }))
}

/// Those of this install. Without any it costs one lookup.
pub async fn all(store: &Store) -> Result<Vec<Intent>, FsError> {
    let folder = folder(store.records.identity());
    let listed = folder.clone();
    let mut intents = Vec::new();
    for name in
        store.mount.run(move |export| export.names_in(&listed)).await?.iter().filter(|name| name.ends_with(".json"))
    {
        intents.extend(read(store, &folder.child(name)).await?);
    }
    Ok(intents)
}
