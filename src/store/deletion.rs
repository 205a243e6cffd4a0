//! Starts the erase that `model::reclaim::deletion` has allowed. From there on it is like an archive's expiry.

use super::{handle::Store, locks::PathGuard};
use crate::{
    export::Export,
    model::{error::ReconcileError, paths::export_path::ExportPath, records::record::Record},
};

/// `erasing` is the directory's record from now on. `inode` is absent if it has its reserved name already.
pub async fn start(
    store: &Store,
    guard: &PathGuard<'_>,
    directory: &ExportPath,
    inode: Option<u64>,
    erasing: Record,
) -> Result<(), ReconcileError> {
    let key = erasing.key();
    if store.records.get(&key).is_none() {
        // No other record would tell the next leader of the rename. Without the rename, this one is simply dropped.
        store.records.save_eventually(guard, erasing.clone()).await?;
        store.records.ask_for_a_look(key);
    }
    if let Some(inode) = inode {
        store.rename_by(Export::rename_making_room, guard, directory, inode, &erasing.directory()).await?;
    }
    store.records.save_eventually(guard, erasing).await
}
