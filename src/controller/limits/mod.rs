//! `enforceSize`: the controller's half of the limits. The quota agent on the server is the other.

pub mod census;
pub mod limiter;
mod reconcile;
mod rounds;

use self::{limiter::Limiter, rounds::LimitRounds};
use super::{leadership::Leadership, mounts::MountedExport};

pub async fn serve(leadership: Leadership<'_>, export: &MountedExport) {
    let (view, store) = (&export.view, export.store());
    let limiter = Limiter { view, store, events: leadership.events };
    let rounds = async {
        if !view.export.is_draining() {
            LimitRounds { export, view, store }.run().await;
        }
    };
    tokio::join!(
        export.queues.limits.work("limit", 4, async |name| export.when_well(limiter.reconcile(name)).await),
        rounds
    );
}
