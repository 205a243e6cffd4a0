//! Finishes an expansion. NFS enforces no size, so only the PV and the claim's status change.

use jiff::Timestamp;

use super::{
    operations::count_success,
    queue::{ReconcileResult, Requeue},
    view::ClusterView,
};
use crate::{
    cluster::{events::Events, writes::Writer},
    model::{kubernetes::objects::Claim, settings::values::bytes},
    telemetry::metrics::{Metrics, Operation},
};

pub struct Expander<'a> {
    pub view: &'a ClusterView,
    pub api: &'a Writer,
    pub events: &'a Events,
    pub metrics: &'a Metrics,
}

impl Expander<'_> {
    pub async fn expand(&self, claim: &Claim, size: &str) -> ReconcileResult {
        let started = Timestamp::now();
        let volume = self.view.volume_bound_to(claim).filter(|volume| self.view.identity.owns_volume(volume));
        let Some(volume) = volume else { return Ok(Requeue::Never) };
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
