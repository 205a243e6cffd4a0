//! A snapshot stays with its volume: it passes to the claim that restores the volume's archive, or to its PV under a
//! new name, and goes when we erase the volume.

use std::sync::Arc;

use crate::{
    controller::{
        mounts::{MountedExport, Mounts},
        moved::snapshot_has_moved,
        view::ClusterView,
    },
    model::{
        error::ReconcileError,
        kubernetes::objects::Volume,
        reclaim::deletion::copying_claim,
        records::record::Record,
        snapshots::{
            content_error::ContentError,
            error::{self, SnapshotError},
            keeping,
            snapshot::Snapshot,
        },
    },
    store::{handle::Store, snapshots},
};

/// A claim that names the snapshot and has no volume yet, or that a `restore` is copying it for.
fn needed_by(view: &ClusterView, store: &Store, snapshot: &Snapshot) -> Option<Arc<str>> {
    let waiting = view.cache.claims(|claim| keeping::is_wanted_by(snapshot, claim)).first().map(|claim| claim.id.key());
    let copying = || {
        let cache = store.records.cache();
        Some(cache.index().creating().find(|it| keeping::is_copied_by(snapshot, it))?.claim.as_ref()?.key())
    };
    waiting.or_else(copying).or_else(|| store.check_not_being_copied(&snapshot.tree()).err().and_then(copying_claim))
}

pub fn check_erasable(view: &ClusterView, store: &Store, snapshot: &Snapshot) -> Result<(), SnapshotError> {
    error::check_erasable(snapshot, &view.identity, view.export.mode, needed_by(view, store, snapshot))
}

pub fn check_unnamed(view: &ClusterView, snapshot: &Snapshot) -> Result<(), ContentError> {
    keeping::check_unnamed(
        snapshot,
        view.identity.driver.is_some(),
        view.cache.contents.naming(&snapshot.id).as_deref(),
    )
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
    if check_erasable(view, store, snapshot).is_ok() {
        snapshots::remove(store, snapshot).await?;
        tracing::info!(snapshot = ?store.server_path(&snapshot.tree()), "erasing a snapshot");
    }
    Ok(())
}

/// Comes before the record of erased data is dropped, so that a crash cannot leave it undone.
pub async fn remove_with(mounts: &Mounts, export: &MountedExport, erased: &Record) -> Result<(), ReconcileError> {
    let (view, store) = (&export.view, export.store());
    for snapshot in store.snapshots.of_volume_afresh(erased.left_by().unwrap_or(&erased.pv)).await? {
        if snapshot.goes_with(erased, &view.identity)
            && (!erased.is_moved_away || snapshot_has_moved(mounts, export, &snapshot).await == Ok(true))
        {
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
