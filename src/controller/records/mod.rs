//! Looks after the records that have no PV on their export.

mod reconcile;
mod sweep;

pub use self::sweep::queue_expiring;
use self::{reconcile::RecordReconciler, sweep::RecordSweeper};
use super::{leadership::Leadership, mounts::MountedExport, queue::Requeue};

pub async fn serve(leadership: Leadership<'_>, export: &MountedExport) {
    let queue = &export.queues.records;
    if export.is_old_address() {
        // The workers of its new address look after its records.
        return queue.work("record", 1, async |_| Ok(Requeue::Never)).await;
    }
    let Leadership { mounts, api, metrics, cut_overs, .. } = leadership;
    let records =
        RecordReconciler { mounts, export, view: &export.view, store: export.store(), api, metrics, cut_overs };
    let sweeper = RecordSweeper { mounts, export };
    tokio::join!(queue.work("record", 4, async |key| export.when_well(records.reconcile(key)).await), sweeper.run());
}
