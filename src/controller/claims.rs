//! Sends a claim to the work that it needs, and tells it why it waits.

use std::sync::Arc;

use super::{
    queue::{Next, Step},
    term::Term,
};
use crate::{model::error::ReconcileError, telemetry::metrics::Operation};

impl Term {
    pub(super) async fn reconcile_claim(&self, key: &Arc<str>) -> Step {
        self.held_up.lock().remove(key);
        let Some(claim) = self.cache.claim(key).filter(|claim| !claim.terminating) else { return Ok(Next::Rest) };
        if let Some(size) = &claim.growth {
            let step = self.counting_failure(Operation::Expand, self.expand(&claim, size)).await;
            if let Err(ReconcileError::Failed(cause)) = &step {
                self.events.warn(&claim.id, "VolumeResizeFailed", &cause.to_string()).await;
            }
            return step;
        }
        let request = claim.request.as_ref().filter(|request| self.identity.answers_to(&request.provisioner));
        let Some(request) = request else { return Ok(Next::Rest) };
        let step = self.counting_failure(Operation::Provision, self.provision(&claim.id, request)).await;
        if matches!(step, Err(ReconcileError::Waiting(_) | ReconcileError::Refused(_))) {
            self.held_up.lock().insert(key.clone());
        }
        match &step {
            Err(ReconcileError::Waiting(cause)) => {
                self.events.note(&claim.id, "Provisioning", &cause.to_string()).await
            }
            Err(ReconcileError::Refused(cause) | ReconcileError::Failed(cause)) => {
                self.events.warn(&claim.id, "ProvisioningFailed", &cause.to_string()).await;
            }
            Ok(_) | Err(ReconcileError::Outdated) => {}
        }
        step
    }
}
