//! The renames of a cut-over, and their reversal.

use super::{handle::Store, locks::PathGuard};
use crate::model::{
    cut_over::{
        error::CutOverError,
        intent::Swap,
        reversal::{Reversal, next_reversal},
    },
    error::ReconcileError,
    paths::found::Found,
    records::record::Record,
};

pub async fn lock<'a>(store: &'a Store, swaps: &[Swap]) -> Result<PathGuard<'a>, ReconcileError> {
    store.records.refresh().await?;
    let paths = |swap: &Swap| [swap.path.clone()].into_iter().chain(swap.archive.as_ref().map(Record::directory));
    Ok(store.lock(swaps.iter().flat_map(paths)).await)
}

pub async fn make(store: &Store, guard: &PathGuard<'_>, swap: &Swap) -> Result<(), ReconcileError> {
    let staging = swap.staging();
    for (path, inode) in [(&staging, Some(swap.incoming)), (&swap.path, swap.outgoing)] {
        if store.mount.find(path).await? != inode.map_or(Found::Nothing, |inode| Found::Directory { inode }) {
            return Err(CutOverError::DirectoryChanged(store.server_path(path)).into());
        }
    }
    if let Some((inode, archive)) = swap.outgoing.zip(swap.archive.as_ref()) {
        store.rename(guard, &swap.path, inode, &archive.directory()).await?;
    }
    store.rename(guard, &staging, swap.incoming, &swap.path).await
}

/// Returns the record of the old data if that has had to stay an archive.
pub async fn reverse<'a>(
    store: &Store,
    swap: &'a Swap,
    is_exposed: bool,
) -> Result<Option<&'a Record>, ReconcileError> {
    let guard = lock(store, std::slice::from_ref(swap)).await?;
    let archive = swap.archive.as_ref().map(Record::directory);
    loop {
        let at_archive = match &archive {
            Some(archive) => store.mount.find(archive).await?,
            None => Found::Nothing,
        };
        match (next_reversal(swap, store.mount.find(&swap.path).await?, at_archive, is_exposed), &archive) {
            (Reversal::TakeOut, _) => store.rename(&guard, &swap.path, swap.incoming, &swap.staging()).await?,
            (Reversal::PutBack { inode }, Some(archive)) => store.rename(&guard, archive, inode, &swap.path).await?,
            (Reversal::KeepArchive, _) => return Ok(swap.archive.as_ref()),
            _ => return Ok(None),
        }
    }
}
