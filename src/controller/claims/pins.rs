//! Rule 24: pins a source on another export for the claim that copies it, and removes the pin with that claim's wait.

use std::time::Duration;

use tokio::time::timeout;

use crate::{
    cluster::writes::Writer,
    controller::{
        copy_source::CopySource,
        mounts::MountedExport,
        queue::{ReconcileResult, Requeue},
    },
    model::{error::ReconcileError, kubernetes::objects::ClaimRef, paths::found::Found, records::pin::Pin},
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

async fn remove_unneeded(export: &MountedExport, api: &Writer) -> ReconcileResult {
    let (view, pins) = (&export.view, &export.store().pins);
    pins.refresh().await?;
    for pin in pins.select(|pin| pin.is_ours(&view.identity)) {
        let is_waiting = view.cache.living_claim(&pin.claim).is_some_and(|claim| claim.is_waiting());
        if !is_waiting && !api.read_claim(&pin.claim).await?.is_some_and(|claim| claim.is_waiting()) {
            pins.remove(&pin).await?;
        }
    }
    Ok(Requeue::Never)
}

pub async fn serve(export: &MountedExport, api: &Writer) {
    export.queues.pins.add("".into());
    export.queues.pins.work("pin", 1, async |_| export.when_well(remove_unneeded(export, api)).await).await;
}
