//! Starts the erase that `model::reclaim::deletion` has allowed. From there on it is like an archive's expiry.

use super::{handle::Store, locks::PathGuard};
use crate::{
    export::{Export, FsError},
    model::{
        error::ReconcileError,
        paths::{
            export_path::ExportPath,
            found::Found,
            names::{derived_volume_name, fresh_volume_name},
        },
        reclaim::deletion::record_for_erasing,
        records::record::{Record, State},
    },
};

pub enum Started {
    Erasing,
    /// The directory is where it was, and may have lost files in the attempt to make room.
    Stuck(ReconcileError),
}

/// A repeated command takes the same name where it is free, and so replaces a record that a crash left half written.
pub async fn record_of_unrecorded(store: &Store, directory: &ExportPath) -> Result<Record, FsError> {
    let named = |pv: String| record_for_erasing(directory, pv.into(), store.records.identity());
    let steady = named(derived_volume_name(&directory.to_string()));
    let is_free =
        store.records.get(&steady.key()).is_none() && store.mount.find(&steady.directory()).await? == Found::Nothing;
    Ok(if is_free { steady } else { named(fresh_volume_name()) })
}

/// `erasing` is the directory's record from now on. `inode` is absent if it has its reserved name already.
pub async fn start(
    store: &Store,
    guard: &PathGuard<'_>,
    directory: &ExportPath,
    inode: Option<u64>,
    erasing: Record,
) -> Result<Started, ReconcileError> {
    let key = erasing.key();
    if store.records.get(&key).is_none() {
        // No other record would tell the next leader of the rename. Without the rename, this one is simply dropped.
        store.records.save_eventually(guard, erasing.clone()).await?;
        store.records.ask_for_a_look(key.clone());
    }
    let to = erasing.directory();
    if let Some(inode) = inode
        && store.rename_by(Export::rename_if_room, guard, directory, inode, &to).await?.is_err()
    {
        // An archive that lacks files must never be restored as if it were whole, even after a crash.
        if store.records.get(&key).is_some_and(|record| record.state == State::Archived) {
            store.records.delete(guard, &key).await?;
        }
        if let Err(error) = store.rename_by(Export::rename_making_room, guard, directory, inode, &to).await {
            return Ok(Started::Stuck(error));
        }
    }
    store.records.save_eventually(guard, erasing).await.map(|()| Started::Erasing)
}
