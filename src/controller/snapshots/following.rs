//! A snapshot stays with its volume: it passes to the claim that restores the volume's archive, or to its PV under a
//! new name, and goes when we erase the volume.

use std::sync::Arc;

use crate::{
    controller::view::ClusterView,
    model::{
        error::ReconcileError,
        kubernetes::objects::{Claim, Volume},
        reclaim::deletion::copying_claim,
        records::record::Record,
        snapshots::{content_error::ContentError, error::check_erasable, snapshot::Snapshot},
    },
    store::{handle::Store, snapshots},
};

/// A claim that names the snapshot and has no volume yet, or that a `restore` is copying it for.
pub fn needed_by(view: &ClusterView, store: &Store, snapshot: &Snapshot) -> Option<Arc<str>> {
    let names_it = |claim: &Claim| {
        claim.is_waiting()
            && claim.id.namespace == snapshot.namespace()
            && claim.restore_from.as_deref() == Some(&snapshot.id)
    };
    let waiting = view.cache.claims(names_it).first().map(|claim| claim.id.key());
    let copying = || {
        let cache = store.records.cache();
        let record =
            cache.index().creating().find(|it| it.copying().is_some() && it.snapshot() == Some(&snapshot.id))?;
        Some(record.claim.as_ref()?.key())
    };
    waiting.or_else(copying).or_else(|| store.spare_sources(&snapshot.tree()).err().and_then(copying_claim))
}

/// Fails if a VolumeSnapshotContent names the snapshot, or may.
pub fn check_unnamed(view: &ClusterView, snapshot: &Snapshot) -> Result<(), ContentError> {
    let id = snapshot.id.clone();
    if view.identity.driver.is_none() {
        return if snapshot.content.is_some() { Err(ContentError::DriverOff(id)) } else { Ok(()) };
    }
    match view.cache.contents.naming(&id).as_deref() {
        None => Err(ContentError::Unlisted(id)),
        Some([content, ..]) => Err(ContentError::Named { id, content: content.name.clone() }),
        Some([]) => Ok(()),
    }
}

pub async fn remove_unless_needed(
    view: &ClusterView,
    store: &Store,
    snapshot: &Arc<Snapshot>,
) -> Result<(), ReconcileError> {
    match check_unnamed(view, snapshot) {
        Err(ContentError::Named { .. }) => return Ok(()),
        checked => checked?,
    }
    if check_erasable(snapshot, &view.identity, needed_by(view, store, snapshot)).is_ok() {
        snapshots::remove(store, snapshot).await?;
        tracing::info!(snapshot = ?store.server_path(&snapshot.tree()), "erasing a snapshot");
    }
    Ok(())
}

/// Comes before the record of erased data is dropped, so that a crash cannot leave it undone.
pub async fn remove_with(view: &ClusterView, store: &Store, erased: &Record) -> Result<(), ReconcileError> {
    for snapshot in store.snapshots.of_volume_afresh(&erased.pv).await? {
        if snapshot.goes_with(erased, &view.identity) {
            remove_unless_needed(view, store, &snapshot).await?;
        }
    }
    Ok(())
}

/// Comes before `volume` gets its live record, after which nothing says what it was in the `past`.
pub async fn pass_on(view: &ClusterView, store: &Store, past: &Record, volume: &Volume) -> Result<(), ReconcileError> {
    let Some(claim) = volume.claim.as_ref().filter(|_| past.pv != volume.name) else { return Ok(()) };
    for old in store.snapshots.of_volume_afresh(&past.pv).await? {
        if old.is_of(past, &view.identity) {
            let new = Snapshot { pv: volume.name.clone(), claim: claim.name.as_str().into(), ..Snapshot::clone(&old) };
            snapshots::change(store, &old, new).await?;
        }
    }
    Ok(())
}
