//! Rule 24: pins what a claim copies from another export, or reads in place, and removes the pin when that has ended.

use std::time::Duration;

use tokio::time::timeout;

use crate::{
    controller::{
        copy_source::CopySource,
        leadership::Leadership,
        mounts::MountedExport,
        open_cut_overs::CUT_OVER_PAUSE,
        queue::{ReconcileResult, Requeue},
    },
    model::{
        error::ReconcileError,
        kubernetes::objects::{Claim, ClaimRef},
        paths::found::Found,
        records::pin::Pin,
    },
};

/// The caller holds a lock on its own export, and a copy the other way may wait for that.
const LOCK_DEADLINE: Duration = Duration::from_secs(2);

pub async fn pin(source: &CopySource<'_>, claim: &ClaimRef) -> Result<(), ReconcileError> {
    let CopySource { export, directory, .. } = source;
    let store = export.store();
    let guard = timeout(LOCK_DEADLINE, store.lock([directory.clone()])).await.map_err(|_| ReconcileError::Outdated)?;
    // An earlier reclaim may have freed the path for another volume.
    let is_reclaimed =
        source.snapshot.is_none() && store.records.of_volume(&source.pv).is_some_and(|it| it.has_left_its_path());
    if is_reclaimed || export.unless_hung(store.mount.find(directory)).await? == Found::Nothing {
        return Err(ReconcileError::Outdated);
    }
    let added = export.unless_hung(store.pins.add(&guard, Pin::new(&export.view.identity, directory, claim))).await;
    // The claim may have gone before there was a pin to look at.
    export.queues.pins.add(claim.key());
    // Nothing is erased on a draining export, and it may be full or read-only.
    if export.named().is_draining() { Ok(()) } else { added }
}

/// For a claim whose PV is to name the snapshot's tree.
pub async fn pin_for_mounting(source: &CopySource<'_>, claim: &ClaimRef) -> Result<(), ReconcileError> {
    let folder = source.directory.parent();
    pin(source, claim).await?;
    source.export.unless_hung(source.export.store().mount.run(move |export| export.let_nodes_pass(&folder))).await
}

async fn remove_unneeded(Leadership { api, cut_overs, .. }: Leadership<'_>, export: &MountedExport) -> ReconcileResult {
    let mut requeue = Requeue::Never;
    let (view, pins) = (&export.view, &export.store().pins);
    pins.refresh().await?;
    for pin in pins.select(|pin| pin.is_ours(&view.identity)) {
        let is_needed = |claim: Option<&Claim>| {
            let volume = claim.and_then(|claim| view.cache.volume(claim.volume.as_deref()?));
            pin.is_needed(export.id(), claim, volume.as_deref())
        };
        let cached = view.cache.claim(&pin.claim.key()).filter(|claim| claim.id == pin.claim);
        // A move pins the snapshot that it is about to point a PV at.
        let is_moving =
            cached.as_ref().and_then(|it| it.volume.as_deref()).is_some_and(|pv| cut_overs.reserved.has(&pv.into()));
        if is_moving {
            requeue = Requeue::After(CUT_OVER_PAUSE);
        } else if !is_needed(cached.as_deref()) && !is_needed(api.read_claim(&pin.claim).await?.as_ref()) {
            pins.remove(&pin).await?;
        }
    }
    Ok(requeue)
}

pub async fn serve(leadership: Leadership<'_>, export: &MountedExport) {
    export.queues.pins.add("".into());
    export.queues.pins.work("pin", 1, async |_| export.when_well(remove_unneeded(leadership, export)).await).await;
}
