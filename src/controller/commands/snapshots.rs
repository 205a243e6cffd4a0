//! The rows of `snapshots`, and the steps of `snapshots delete`.

use std::sync::Arc;

use anyhow::Result;
use bytesize::ByteSize;

use super::{inventory::Inventory, replies::Replies};
use crate::{
    controller::snapshots::following::{check_unnamed, needed_by},
    model::{
        commands::{
            protocol::{Listing, Reply},
            rows::{SnapshotRow, Step},
        },
        error::ReconcileError,
        snapshots::{
            error::check_erasable,
            snapshot::{Condition, Snapshot},
        },
    },
    store::snapshots,
};

fn row(inventory: Inventory<'_>, snapshot: &Snapshot) -> SnapshotRow {
    let is_whole = snapshot.condition == Condition::Whole;
    let kind = match snapshot.condition {
        Condition::Whole if snapshot.kept.is_some() => "scheduled",
        Condition::Whole if snapshot.content.is_some() => "volumesnapshot",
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
        export: inventory.export_name(),
        path: inventory.store.server_path(&snapshot.tree()),
        taken_at: is_whole.then_some(snapshot.taken_at),
        files: is_whole.then_some(snapshot.files),
        size_bytes: is_whole.then_some(snapshot.bytes),
        own_bytes: is_whole.then(|| snapshot.own_bytes(&inventory.store.snapshots.of_any_owner(&snapshot.pv))),
        source_changed: snapshot.source_changed,
        warnings: snapshot.omissions().map(String::from).collect(),
    }
}

/// The snapshots of every cluster, by namespace, claim and age.
pub async fn list(inventory: Inventory<'_>, listing: &Listing, replies: &Replies) -> Result<()> {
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

pub fn plan_delete(inventory: Inventory<'_>, snapshot: &Snapshot) -> Result<Step, ReconcileError> {
    let Inventory { view, store } = inventory;
    check_erasable(snapshot, &view.identity, needed_by(view, store, snapshot))?;
    check_unnamed(view, snapshot)?;
    let SnapshotRow { namespace, claim, taken_at, own_bytes, .. } = row(inventory, snapshot);
    let details = taken_at
        .zip(own_bytes)
        .map(|(date, bytes)| format!(" from {date:.0}, which frees at most {}", ByteSize(bytes)));
    Ok(Step {
        action: Some(format!("erase the snapshot of {namespace}/{claim}{}", details.unwrap_or_default())),
        ..Step::default()
    })
}

pub async fn delete(inventory: Inventory<'_>, snapshot: &Arc<Snapshot>) -> Result<String, ReconcileError> {
    plan_delete(inventory, snapshot)?;
    snapshots::remove(inventory.store, snapshot).await?;
    snapshots::erase_remainder(inventory.store, &snapshot.erase_path(), &snapshot.id).await?;
    tracing::info!(snapshot = ?inventory.store.server_path(&snapshot.tree()), "erased a snapshot that an administrator has deleted");
    Ok("erased".into())
}
