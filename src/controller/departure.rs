//! Deals with a volume's directory on the export that it has left: at the end of its move, or after a crash there.

use std::sync::Arc;

use jiff::Timestamp;

use super::mounts::{MountedExport, Mounts};
use crate::{
    model::{
        error::ReconcileError,
        moving::{
            departure::{self, Departure, DepartureFacts, departure, left_behind},
            receipt::Receipt,
            records::moved_away,
        },
        paths::{export_path::ExportPath, exports::ExportId},
        records::record::Record,
        settings::parameters::retention_for,
    },
    store::{lifecycle::set_aside, locks::PathGuard},
};

fn successor(mounts: &Mounts, from: ExportId, record: &Record) -> Option<Arc<Record>> {
    let others = mounts.serving().filter(|other| other.id() != from);
    others.filter_map(|other| other.store().records.of_volume(&record.pv)).min_by_key(|theirs| theirs.is_moved_away)
}

/// Whether the volume has gone on on another export, as far as memory knows.
pub fn has_successor(mounts: &Mounts, from: ExportId, record: &Record) -> bool {
    successor(mounts, from, record).is_some_and(|theirs| !theirs.is_moved_away)
}

pub fn has_departed(mounts: &Mounts, from: &MountedExport, record: &Record) -> bool {
    let receipt = Receipt::of_departure(&String::from(record.pv_uid.clone()));
    let facts = DepartureFacts {
        mode: from.named().mode,
        volume: from.view.whereabouts(record),
        has_receipt: mounts.distinct().any(|other| other.id() != from.id() && other.store().arrivals.has(receipt)),
        successor: successor(mounts, from.id(), record),
    };
    departure::has_departed(record, &facts)
}

/// Says in each of these records that its data has moved. One that cannot be written now is written later.
pub async fn mark(from: &MountedExport, top: &ExportPath, records: Vec<Record>) -> Result<(), ReconcileError> {
    let store = from.store();
    let guard = store.lock([top.clone()]).await;
    for record in records {
        mark_one(from, &guard, &record).await?;
    }
    Ok(())
}

/// An undelete or an expiry may have changed the record since it was moved, and it is then left as it is.
async fn mark_one(from: &MountedExport, guard: &PathGuard<'_>, moved: &Record) -> Result<(), ReconcileError> {
    let records = &from.store().records;
    let now = records.get(&moved.key());
    match now.as_deref() {
        Some(now) if now.directory() != moved.directory() => Ok(()),
        now => {
            records.save_eventually(guard, moved_away(now.unwrap_or(moved), from.named().mode, Timestamp::now())).await
        }
    }
}

/// Returns the archive that the directory has become, if it has.
pub async fn leave(
    mounts: &Mounts,
    from: &MountedExport,
    record: &Arc<Record>,
) -> Result<Option<Record>, ReconcileError> {
    let (view, store) = (&from.view, from.store());
    let retention = view.own_class(&record.spec.class).and_then(|class| retention_for(&class, &record.spec));
    let archive = left_behind(record, successor(mounts, from.id(), record).as_deref(), retention, Timestamp::now());
    let guard = store.lock([record.path.clone(), archive.directory()]).await;
    if store.records.get(&record.key()).as_ref() != Some(record) || view.has_volume_of(record) {
        return Err(ReconcileError::Outdated);
    }
    view.await_all_volumes().await?;
    let holders = view.holders(store, &record.path, &record.pv).await?;
    match departure(record, from.named().mode, store.mount.find(&record.path).await?, &holders, archive) {
        Departure::Mark(marked) => store.records.save_eventually(&guard, marked).await.map(|()| None),
        Departure::Archive { inode, archive } => {
            set_aside(store, &guard, &record.path, inode, &archive).await?;
            store.records.delete(&guard, &record.key()).await.map(|()| Some(archive))
        }
    }
}
