//! Sends a PV to the work that it needs, and tells it why it waits.

use std::sync::Arc;

use super::{reclaim::Reclaimer, sync::VolumeSyncer};
use crate::{
    cluster::events::Events,
    controller::{
        open_cut_overs::{CUT_OVER_PAUSE, OpenCutOvers},
        operations::counting_failure,
        queue::{ReconcileResult, Requeue},
        restarts::Restarts,
        view::ClusterView,
    },
    model::error::ReconcileError,
    telemetry::metrics::{Metrics, Operation},
};

pub struct VolumeReconciler<'a> {
    pub reclaimer: Reclaimer<'a>,
    pub syncer: VolumeSyncer<'a>,
    pub view: &'a ClusterView,
    pub events: &'a Events,
    pub metrics: &'a Metrics,
    pub cut_overs: &'a OpenCutOvers,
    pub restarts: Restarts,
}

impl VolumeReconciler<'_> {
    pub async fn reconcile(&self, name: &Arc<str>) -> ReconcileResult {
        if self.cut_overs.closed.has(name) {
            return Ok(Requeue::After(CUT_OVER_PAUSE));
        }
        let volume = self.view.cache.volume(name);
        let volume = volume.filter(|volume| self.view.attends(volume) && !volume.is_finished());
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
