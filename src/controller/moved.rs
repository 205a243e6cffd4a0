//! Rule 21: data counts as moved only while another export is seen to have it, or its tombstone.

use std::time::Duration;

use jiff::Timestamp;

use super::mounts::{MountedExport, Mounts};
use crate::{
    export::FsError,
    model::{
        error::ReconcileError,
        moving::{
            receipt::Receipt,
            records::{is_of_unrecorded, left_at, stands_for},
        },
        paths::{exports::ExportId, found::Found},
        records::record::Record,
        snapshots::{schedule::time_since, snapshot::Snapshot},
    },
};

/// The last writes before a move must not pass for later ones.
const CLOCK_DRIFT: Duration = Duration::from_secs(2);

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
            true => {
                let receipt = Receipt::of_directory(&record.path);
                // Any export may have a folder of that name. The first release wrote no receipts, and had one way.
                let is_that_way = from.named().is_draining() && other.id() == ExportId::DEFAULT;
                let has_arrived = !other.named().is_draining() && (is_that_way || store.arrivals.has(receipt));
                (has_arrived.then(|| record.path.clone()), receipt)
            }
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
    // Its volume may have come back since.
    let is_back = record.left_by().is_some() && !from.named().is_draining() && from.unless_hung(has_it(from)).await?;
    Ok(record.is_moved_away && (is_back || is_elsewhere(mounts, from, has_it).await?))
}

/// Whether its volume has gone on with a copy of somebody else's making, which may lack some of this data.
fn is_uncompared(mounts: &Mounts, from: &MountedExport, record: &Record) -> bool {
    let receipt = Receipt::of_uncompared(record.left_by().unwrap_or(&record.pv), &from.named().address);
    record.is_moved_away && mounts.distinct().any(|other| other.store().arrivals.has(receipt))
}

/// Whether somebody has written in it since a move left it behind, or that cannot be told. It walks the whole tree.
async fn has_changed(from: &MountedExport, record: &Record) -> bool {
    let Some(left_at) = left_at(record) else { return false };
    let Some(time) = time_since(left_at, Timestamp::now()).map(|time| time.saturating_sub(CLOCK_DRIFT)) else {
        return true;
    };
    !time.is_zero() && from.unless_hung(from.store().has_changed_within(record.directory(), time)).await != Ok(false)
}

/// Why a directory that has moved may have something all the same that its copy lacks, as `--status` says it.
pub async fn doubt(mounts: &Mounts, from: &MountedExport, record: &Record) -> Option<&'static str> {
    match is_uncompared(mounts, from, record) {
        true => Some("uncompared"),
        false => has_changed(from, record).await.then_some("changed"),
    }
}

/// Whether a move has left it behind, and some of it may be nowhere else.
pub async fn may_be_only_copy(mounts: &Mounts, from: &MountedExport, record: &Record) -> bool {
    record.is_moved_away
        && (has_moved(mounts, from, record).await != Ok(true) || doubt(mounts, from, record).await.is_some())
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
