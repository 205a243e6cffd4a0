//! Sends a PV to the work that it needs, and tells it why it waits.

use std::sync::Arc;

use super::{
    operations::counting_failure,
    queue::{ReconcileResult, Requeue},
    reclaim::Reclaimer,
    restarts::Restarts,
    sync_volume::VolumeSyncer,
    view::ClusterView,
};
use crate::{
    cluster::events::Events,
    model::error::ReconcileError,
    telemetry::metrics::{Metrics, Operation},
};

pub struct VolumeReconciler<'a> {
    pub reclaimer: Reclaimer<'a>,
    pub syncer: VolumeSyncer<'a>,
    pub view: &'a ClusterView,
    pub events: &'a Events,
    pub metrics: &'a Metrics,
    pub restarts: Restarts,
}

impl VolumeReconciler<'_> {
    pub async fn reconcile(&self, name: &Arc<str>) -> ReconcileResult {
        let volume = self.view.cache.volume(name);
        let volume = volume.filter(|volume| self.view.identity.owns_volume(volume) && !volume.is_finished());
        let Some(volume) = volume else {
            self.restarts.forget(name);
            return Ok(Requeue::Never);
        };
        let (result, reason) = if volume.is_due() {
            let reclaim = self.reclaimer.reclaim(&volume);
            (counting_failure(self.metrics, Operation::Reclaim, reclaim).await, "VolumeFailedDelete")
        } else {
            (self.syncer.sync(&volume).await, "VolumeWarning")
        };
        let result = self.restarts.count(name, result);
        match &result {
            Err(ReconcileError::Waiting(cause)) => {
                self.events.note(&*volume, "VolumeReclaiming", &cause.to_string()).await
            }
            Err(ReconcileError::Refused(cause) | ReconcileError::Failed(cause)) => {
                self.events.warn(&*volume, reason, &cause.to_string()).await;
            }
            Ok(_) | Err(ReconcileError::Outdated) => {}
        }
        result
    }
}
