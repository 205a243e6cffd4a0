//! Finishes an expansion: first the limit, if the volume has one, and then the PV and the claim's status.

use jiff::Timestamp;

use super::{
    limits::limiter::{Limiter, Subject},
    operations::count_success,
    queue::{ReconcileResult, Requeue},
    view::ClusterView,
};
use crate::{
    cluster::{events::Events, writes::Writer},
    model::{
        error::ReconcileError,
        kubernetes::objects::{Claim, Volume},
        quota::error::QuotaError,
        settings::values::bytes,
    },
    telemetry::metrics::{Metrics, Operation},
};

pub struct Expander<'a> {
    pub limiter: &'a Limiter<'a>,
    pub view: &'a ClusterView,
    pub api: &'a Writer,
    pub events: &'a Events,
    pub metrics: &'a Metrics,
}

impl Expander<'_> {
    /// A directory that has no limit and cannot get one grows as it always has. Its claim is warned of that apart.
    async fn raise_limit(&self, volume: &Volume) -> Result<(), ReconcileError> {
        let Limiter { view, store, .. } = *self.limiter;
        let Ok(path) = volume.locate(&view.identity.address) else {
            let is_held_back = volume.is_on_former_export(&view.identity.address)
                && view.enforces_size(&volume.spec.class) == Some(true);
            return if is_held_back { Err(QuotaError::Unmoved.into()) } else { Ok(()) };
        };
        let guard = store.lock([path.clone()]).await;
        let subject = Subject::of_volume(view, volume, path.clone());
        let Err(error) = self.limiter.apply(&guard, &subject, true).await?.check() else { return Ok(()) };
        let shown = if path.is_root() { None } else { store.mount.run(move |export| export.shown(&path)).await? };
        if error.is_of_directory() && !shown.is_some_and(|shown| shown.has_limit()) {
            Ok(())
        } else {
            Err(error.into())
        }
    }

    pub async fn expand(&self, claim: &Claim, size: &str) -> ReconcileResult {
        let started = Timestamp::now();
        let volume = self.view.volume_bound_to(claim).filter(|volume| self.view.identity.owns_volume(volume));
        let Some(volume) = volume else { return Ok(Requeue::Never) };
        self.raise_limit(&volume).await?;
        if bytes(&volume.spec.size) < bytes(size) {
            self.api.resize(&volume, size).await?;
        }
        if self.api.finish_resize(&claim.id, size).await? {
            count_success(self.metrics, Operation::Expand, started);
            self.events.note(&claim.id, "VolumeResizeSuccessful", &format!("the volume's size is now {size}")).await;
        }
        Ok(Requeue::Never)
    }
}
