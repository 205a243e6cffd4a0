//! Looks after the PVs of one export, and reclaims those whose claim is gone.

mod erase;
mod read_only;
mod reclaim;
mod reconcile;
mod sync;

use self::{reclaim::Reclaimer, reconcile::VolumeReconciler, sync::VolumeSyncer};
use super::{leadership::Leadership, mounts::MountedExport, restarts::Restarts};

pub async fn serve(leadership: Leadership<'_>, export: &MountedExport) {
    let Leadership { mounts, api, events, metrics, .. } = leadership;
    let (view, store) = (&export.view, export.store());
    let volumes = VolumeReconciler {
        reclaimer: Reclaimer { mounts, export, view, store, api, events, metrics },
        syncer: VolumeSyncer { mounts, view, store, api, events, records: &export.queues.records },
        leadership,
        export,
        restarts: Restarts::default(),
    };
    export.queues.volumes.work("volume", 16, async |name| export.when_well(volumes.reconcile(name)).await).await;
}
