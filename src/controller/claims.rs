//! Sends a claim to the work that it needs, and tells it why it waits.

use std::sync::Arc;

use super::{
    queue::{Next, Step},
    term::Term,
};
use crate::{model::obstacle::Obstacle, telemetry::metrics::Operation};

impl Term {
    pub(super) async fn reconcile_claim(&self, key: &Arc<str>) -> Step {
        self.held_up.lock().remove(key);
        let Some(claim) = self.cache.claim(key).filter(|claim| !claim.terminating) else { return Ok(Next::Rest) };
        if let Some(size) = &claim.growth {
            let step = self.counting_failure(Operation::Expand, self.expand(&claim, size)).await;
            if let Err(Obstacle::Failed(cause)) = &step {
                self.events.warn(&claim.id, "VolumeResizeFailed", cause).await;
            }
            return step;
        }
        let request = claim.request.as_ref().filter(|request| self.identity.answers_to(&request.provisioner));
        let Some(request) = request else { return Ok(Next::Rest) };
        let step = self.counting_failure(Operation::Provision, self.provision(&claim.id, request)).await;
        if matches!(step, Err(Obstacle::Waiting(_) | Obstacle::Refused(_))) {
            self.held_up.lock().insert(key.clone());
        }
        match &step {
            Err(Obstacle::Waiting(cause)) => self.events.note(&claim.id, "Provisioning", cause).await,
            Err(Obstacle::Refused(cause) | Obstacle::Failed(cause)) => {
                self.events.warn(&claim.id, "ProvisioningFailed", cause).await;
            }
            Ok(_) | Err(Obstacle::Outdated) => {}
        }
        step
    }
}
