//! Rule 21: data counts as moved only while another export is seen to have it, or its tombstone.

use super::mounts::{MountedExport, Mounts};
use crate::{
    export::FsError,
    model::{
        error::ReconcileError,
        moving::{
            receipt::Receipt,
            records::{is_of_unrecorded, stands_for},
        },
        paths::found::Found,
        records::record::Record,
        snapshots::snapshot::Snapshot,
    },
};

/// Fails if no export that can be asked has it, and another cannot be asked.
async fn is_elsewhere(
    mounts: &Mounts,
    from: &MountedExport,
    has_it: impl AsyncFn(&MountedExport) -> Result<bool, FsError>,
) -> Result<bool, ReconcileError> {
    let mut answer = Ok(false);
    for other in mounts.searchable().filter(|other| other.id != from.id()) {
        let asked = async {
            let other = mounts.usable(other.id).await?;
            other.unless_hung(has_it(other)).await
        };
        match asked.await {
            Ok(true) => return Ok(true),
            Ok(false) => {}
            unknown => answer = unknown,
        }
    }
    answer
}

pub async fn has_moved(mounts: &Mounts, from: &MountedExport, record: &Record) -> Result<bool, ReconcileError> {
    let pv = record.left_by().unwrap_or(&record.pv);
    let has_it = async |other: &MountedExport| {
        let store = other.store();
        store.records.load().await?;
        let theirs = store.records.of_volume(pv).filter(|theirs| stands_for(theirs, record, other.named().mode));
        let (directory, receipt) = match is_of_unrecorded(record) {
            true => ((!other.named().is_draining()).then(|| record.path.clone()), Receipt::of_directory(&record.path)),
            false => (theirs.map(|theirs| theirs.directory()), Receipt::of_volume(pv)),
        };
        if let Some(directory) = directory
            && matches!(store.mount.find(&directory).await?, Found::Directory { .. })
        {
            return Ok(true);
        }
        // An archive that a move has left may itself have been moved, under its own name.
        if let Some(same) = store.records.get(&record.key()).filter(|same| *pv != same.pv && !same.is_moved_away) {
            return Ok(store.mount.find(&same.directory()).await? != Found::Nothing);
        }
        store.arrivals.is_buried(receipt).await
    };
    Ok(record.is_moved_away && is_elsewhere(mounts, from, has_it).await?)
}

pub async fn snapshot_has_moved(
    mounts: &Mounts,
    from: &MountedExport,
    snapshot: &Snapshot,
) -> Result<bool, ReconcileError> {
    let unmarked = Receipt::of_unmarked(snapshot, &from.named().address.to_string());
    let is_marked = snapshot.is_moved_away || mounts.distinct().any(|other| other.store().arrivals.has(unmarked));
    let has_it = async |other: &MountedExport| {
        let store = other.store();
        let theirs = store.snapshots.afresh(snapshot).await?;
        Ok(theirs.is_some_and(|theirs| theirs.is_ours(&mounts.identity) && !theirs.is_moved_away)
            || store.arrivals.is_buried(Receipt::of_snapshot(snapshot)).await?)
    };
    Ok(is_marked && is_elsewhere(mounts, from, has_it).await?)
}
