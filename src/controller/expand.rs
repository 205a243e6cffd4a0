//! Finishes an expansion. NFS enforces no size, so only the PV and the claim's status change.

use jiff::Timestamp;

use super::{
    queue::{Next, Step},
    term::Term,
};
use crate::{
    model::{kubernetes::objects::Claim, settings::values::bytes},
    telemetry::metrics::Operation,
};

impl Term {
    pub(super) async fn expand(&self, claim: &Claim, size: &str) -> Step {
        let started = Timestamp::now();
        let volume = self.volume_bound_to(claim).filter(|volume| self.identity.owns_volume(volume));
        let Some(volume) = volume else { return Ok(Next::Rest) };
        if bytes(&volume.spec.size) < bytes(size) {
            self.writer.resize(&volume, size).await?;
        }
        if self.writer.finish_resize(&claim.id, size).await? {
            self.count_success(Operation::Expand, started);
            self.events.note(&claim.id, "VolumeResizeSuccessful", &format!("the volume's size is now {size}")).await;
        }
        Ok(Next::Rest)
    }
}
