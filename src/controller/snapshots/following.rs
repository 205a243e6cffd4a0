//! A snapshot stays with its volume: it passes to the claim that restores the volume's archive, or to its PV under a
//! new name, and goes when we erase the volume.

use std::sync::Arc;

use jiff::tz::TimeZone;

use crate::{
    controller::{
        mounts::{MountedExport, Mounts},
        moved::snapshot_has_moved,
        view::ClusterView,
    },
    model::{
        error::ReconcileError,
        kubernetes::objects::{Claim, ClaimRef, Volume},
        reclaim::deletion::copying_claim,
        records::record::{Record, State},
        snapshots::{
            content_error::ContentError,
            error::{self, SnapshotError},
            keeping,
            schedule::time_zone,
            snapshot::Snapshot,
        },
    },
    store::{handle::Store, snapshots},
};

/// A claim that names the snapshot and has no volume yet, that reads it in place, or that a `restore` is copying it for.
fn needed_by(view: &ClusterView, store: &Store, snapshot: &Snapshot) -> Option<Arc<str>> {
    let may_want = view.cache.claims(|claim| claim.is_waiting() && claim.restore_from.is_some());
    let wants = |claim: &&Arc<Claim>| {
        let class = claim.request.as_ref().and_then(|request| view.own_class(&request.class));
        let zone = class.and_then(|class| time_zone(&class).ok()).unwrap_or(TimeZone::UTC);
        keeping::is_wanted_by(snapshot, claim, &zone, || store.snapshots.of_volume(&snapshot.pv))
    };
    let waiting = may_want.iter().find(wants).map(|claim| claim.id.key());
    let copying = || {
        let cache = store.records.cache();
        Some(cache.index().creating().find(|it| keeping::is_copied_by(snapshot, it))?.claim.as_ref()?.key())
    };
    // A PV that somebody has made by hand has no pin.
    let reading = || {
        let tree = snapshot.tree();
        let mut near = view.volumes_near(&tree).into_iter();
        near.find(|it| it.has_claim() && view.snapshot_read_by(it) == Some(&tree)).map(|it| it.subject().into())
    };
    waiting
        .or_else(copying)
        .or_else(reading)
        .or_else(|| store.check_not_being_copied(&snapshot.tree()).err().and_then(copying_claim))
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
    store.pins.refresh().await?;
    if check_erasable(view, store, snapshot).is_ok() {
        snapshots::remove(store, snapshot).await?;
        tracing::info!(snapshot = ?store.server_path(&snapshot.tree()), "erasing a snapshot");
    }
    Ok(())
}

/// Gives a snapshot to the volume, or the archive, of this PV name and claim.
async fn give(store: &Store, old: &Snapshot, pv: &Arc<str>, claim: &ClaimRef) -> Result<(), ReconcileError> {
    snapshots::change(store, old, Snapshot { pv: pv.clone(), claim: claim.name.as_str().into(), ..old.clone() }).await
}

/// Comes before the record of erased data is dropped, so that a crash cannot leave it undone.
pub async fn remove_with(mounts: &Mounts, export: &MountedExport, erased: &Record) -> Result<(), ReconcileError> {
    let (view, store) = (&export.view, export.store());
    let all = store.snapshots.of_volume_afresh(erased.left_by().unwrap_or(&erased.pv)).await?;
    let heirs = if all.is_empty() { Vec::new() } else { heirs_of(view, store, erased) };
    for snapshot in all.iter().filter(|snapshot| snapshot.goes_with(erased, &view.identity)) {
        let heir = keeping::heir(snapshot, &heirs).and_then(|heir| Some((&heir.pv, heir.claim.as_deref()?)));
        if let Some((pv, claim)) = heir {
            // A full export takes no new description, and the erase is what makes room.
            if let Err(cause) = give(store, snapshot, pv, claim).await {
                tracing::warn!(%cause, snapshot = ?snapshot.id, "cannot pass a snapshot on, so it stays without a volume");
            }
        } else if !erased.is_moved_away || snapshot_has_moved(mounts, export, snapshot).await == Ok(true) {
            remove_unless_needed(view, store, snapshot).await?;
        }
    }
    Ok(())
}

/// What restores have parted from this volume, and is still kept.
pub fn heirs_of(view: &ClusterView, store: &Store, erased: &Record) -> Vec<Arc<Record>> {
    let Some(namespace) = erased.namespace() else { return Vec::new() };
    let cache = store.records.cache();
    let is_heir = |record: &&Arc<Record>| {
        !matches!(record.state, State::Erasing | State::Leftover)
            && !record.is_moved_away
            && view.identity.owns_record(record)
            && record.parting().is_some_and(|parting| parting.pv == erased.pv)
    };
    cache.index().starting_at_claim(namespace, "").filter(is_heir).cloned().collect()
}

/// Comes before `volume` gets its live record, after which nothing says what it was in the `past`.
pub async fn pass_on(view: &ClusterView, store: &Store, past: &Record, volume: &Volume) -> Result<(), ReconcileError> {
    let Some(claim) = volume.claim.as_ref().filter(|_| past.pv != volume.name) else { return Ok(()) };
    let mut passing = store.snapshots.of_volume_afresh(&past.pv).await?;
    passing.retain(|snapshot| snapshot.is_of(past, &view.identity));
    // An undelete that undoes a restore takes the earlier snapshots too, unless their volume still has a claim.
    if let Some(parting) = past.parting().filter(|it| !view.cache.volume(&it.pv).is_some_and(|it| it.has_claim())) {
        let earlier = store.snapshots.of_volume_afresh(&parting.pv).await?;
        passing.extend(earlier.into_iter().filter(|snapshot| snapshot.is_of_parted(past)));
    }
    for snapshot in passing.iter().filter(|snapshot| snapshot.pv != volume.name) {
        give(store, snapshot, &volume.name, claim).await?;
    }
    Ok(())
}
