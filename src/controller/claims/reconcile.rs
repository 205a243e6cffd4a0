//! Sends a claim to the work that it needs, and tells it why it waits.

use std::{sync::Arc, time::Duration};

use super::{expand::Expander, provision::Provisioner};
use crate::{
    cluster::events::Events,
    controller::{
        operations::counting_failure,
        queue::{ReconcileResult, Requeue},
        queues::Queues,
        restarts::Restarts,
        view::ClusterView,
    },
    model::{error::ReconcileError, kubernetes::objects::Claim, settings::ignored},
    telemetry::metrics::{Metrics, Operation},
};

/// Kubernetes drops an event after an hour.
const REMIND: Duration = Duration::from_mins(10);

pub struct ClaimReconciler<'a> {
    pub provisioner: Provisioner<'a>,
    pub expander: Expander<'a>,
    pub view: &'a ClusterView,
    pub events: &'a Events,
    pub metrics: &'a Metrics,
    pub queues: &'a Queues,
    pub restarts: Restarts,
}

impl ClaimReconciler<'_> {
    async fn warn_of_ignored_annotations(&self, claim: &Claim) {
        let volume = claim.has_ignored_annotation().then(|| self.view.volume_bound_to(claim)).flatten();
        if let Some(volume) = volume.filter(|volume| self.view.identity.owns_volume(volume)) {
            for warning in ignored::of_bound_claim(claim, &volume) {
                self.events.warn(&claim.id, "AnnotationIgnored", &warning).await;
            }
        }
    }

    pub async fn reconcile(&self, key: &Arc<str>) -> ReconcileResult {
        self.queues.forget_blocked(key);
        let claim = self.view.cache.claim(key).filter(|claim| !claim.terminating);
        if !claim.as_ref().is_some_and(|claim| claim.is_waiting()) {
            self.restarts.forget(key);
        }
        let Some(claim) = claim else { return Ok(Requeue::Never) };
        if claim.volume.is_some() && !self.view.attends_claim(&claim) {
            return Ok(Requeue::Never);
        }
        if let Some(driver) = self.view.driver_missed_by(&claim) {
            let note = format!(
                "this claim needs the node plugin {driver}, which this install no longer has, so no new pod can mount it. An \
                 administrator must set the chart's csi.enabled to true again, with that driver's name (CSI_DRIVER_NAME={driver})"
            );
            self.events.warn(&claim.id, "NodePluginMissing", &note).await;
            return Ok(Requeue::After(REMIND));
        }
        self.warn_of_ignored_annotations(&claim).await;
        if let Some(size) = &claim.growth {
            let result = counting_failure(self.metrics, Operation::Expand, self.expander.expand(&claim, size)).await;
            match &result {
                Err(ReconcileError::Waiting(cause)) => {
                    self.events.note(&claim.id, "Resizing", &cause.to_string()).await
                }
                Err(ReconcileError::Refused(cause) | ReconcileError::Failed(cause)) => {
                    self.events.warn(&claim.id, "VolumeResizeFailed", &cause.to_string()).await;
                }
                Ok(_) | Err(ReconcileError::Outdated) => {}
            }
            return result;
        }
        let request = claim.request.as_ref().filter(|request| self.view.identity.answers_to(&request.provisioner));
        let Some(request) = request else { return Ok(Requeue::Never) };
        let provision = self.provisioner.provision(&claim.id, request);
        let result = counting_failure(self.metrics, Operation::Provision, provision).await;
        let result = self.restarts.count(key, result);
        if !matches!(result, Err(ReconcileError::Waiting(_) | ReconcileError::Refused(_))) {
            self.queues.forget_blocked(key);
        }
        match &result {
            Err(ReconcileError::Waiting(cause)) => {
                self.events.note(&claim.id, "Provisioning", &cause.to_string()).await
            }
            Err(ReconcileError::Refused(cause) | ReconcileError::Failed(cause)) => {
                self.events.report(&claim.id, "ProvisioningFailed", cause).await;
            }
            Ok(_) | Err(ReconcileError::Outdated) => {}
        }
        result
    }
}
