//! The rows of `snapshots`.

use super::inventory::Inventory;
use crate::{
    controller::replies::Replies,
    model::{
        commands::{
            protocol::{Listing, Reply},
            rows::SnapshotRow,
        },
        error::ReconcileError,
        snapshots::snapshot::{Condition, Snapshot},
    },
};

fn row(inventory: Inventory<'_>, snapshot: &Snapshot) -> SnapshotRow {
    let is_whole = snapshot.condition == Condition::Whole;
    let kind = match snapshot.condition {
        Condition::Whole if snapshot.kept.is_some() => "scheduled",
        Condition::Whole if snapshot.content.is_some() => "volumesnapshot",
        Condition::Whole if snapshot.is_for_backup => "backup",
        Condition::Whole => "manual",
        Condition::Unrecorded => "unrecorded",
        Condition::Unknown => "unknown",
    };
    SnapshotRow {
        id: snapshot.id.to_string(),
        namespace: snapshot.namespace().into(),
        claim: snapshot.claim.to_string(),
        volume: snapshot.pv.to_string(),
        cluster: snapshot.cluster.to_string(),
        kind: kind.into(),
        export: inventory.export(),
        path: inventory.store.server_path(&snapshot.tree()),
        taken_at: is_whole.then_some(snapshot.taken_at),
        files: is_whole.then_some(snapshot.files),
        size_bytes: is_whole.then_some(snapshot.bytes),
        own_bytes: is_whole.then(|| snapshot.own_bytes(&inventory.store.snapshots.of_any_owner(&snapshot.pv))),
        source_changed: snapshot.source_changed,
        warnings: snapshot.omissions().map(String::from).collect(),
        stale: snapshot.is_moved_away,
    }
}

/// The snapshots of every cluster, by namespace, claim and age.
pub async fn list(inventory: Inventory<'_>, listing: &Listing, replies: &Replies) -> Result<(), ReconcileError> {
    inventory.store.snapshots.reread_all().await?;
    for omission in inventory.store.snapshots.omissions() {
        replies.advise(omission).await;
    }
    let mut all = inventory.store.snapshots.all(listing.namespace.as_deref());
    all.sort_by(|a, b| (a.namespace(), &a.claim, a.number).cmp(&(b.namespace(), &b.claim, b.number)));
    for snapshot in all.iter().take_while(|_| !replies.is_unheard()) {
        replies.send(Reply::Snapshot(Box::new(row(inventory, snapshot)))).await;
    }
    Ok(())
}
