//! Gives the claims of one export their volumes, and grows them.

mod auto_restore;
mod clone;
mod data_source;
mod expand;
mod other_exports;
mod own_data;
mod provision;
mod read_only;
mod reconcile;
mod undelete;

use self::{clone::Cloner, expand::Expander, provision::Provisioner, reconcile::ClaimReconciler};
use super::{
    classes::MountChecks, leadership::Leadership, limits::limiter::Limiter, mounts::MountedExport, restarts::Restarts,
};

pub async fn serve(leadership: Leadership<'_>, export: &MountedExport, mount_checks: &MountChecks) {
    let Leadership { settings, mounts, api, events, metrics, provisioning, .. } = leadership;
    let (view, store, queues) = (&export.view, export.store(), &export.queues);
    let limiter = &Limiter { view, store, events };
    let cloner = Cloner {
        mounts,
        export,
        view,
        store,
        events,
        failed: Default::default(),
        at_risk: Default::default(),
        fetching: Default::default(),
    };
    let defaults = settings.defaults;
    let provisioner = Provisioner {
        cloner,
        limiter,
        mounts,
        export,
        view,
        store,
        api,
        events,
        metrics,
        mount_checks,
        provisioning,
        defaults,
    };
    let expander = Expander { limiter, view, api, events, metrics };
    let claims =
        ClaimReconciler { provisioner, expander, view, events, metrics, queues, restarts: Restarts::default() };
    queues.claims.work("claim", 32, async |key| export.when_well(claims.reconcile(key)).await).await;
}
