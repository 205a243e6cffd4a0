//! Sends a PV to the work that it needs, and tells it why it waits.

use std::sync::Arc;

use super::{read_only, reclaim::Reclaimer, sync::VolumeSyncer};
use crate::{
    controller::{
        leadership::Leadership,
        mounts::MountedExport,
        open_cut_overs::CUT_OVER_PAUSE,
        operations::counting_failure,
        queue::{ReconcileResult, Requeue},
        restarts::Restarts,
    },
    model::error::ReconcileError,
    telemetry::metrics::Operation,
};

pub struct VolumeReconciler<'a> {
    pub reclaimer: Reclaimer<'a>,
    pub syncer: VolumeSyncer<'a>,
    pub leadership: Leadership<'a>,
    pub export: &'a MountedExport,
    pub restarts: Restarts,
}

impl VolumeReconciler<'_> {
    pub async fn reconcile(&self, name: &Arc<str>) -> ReconcileResult {
        let (Leadership { events, metrics, cut_overs, .. }, view) = (self.leadership, &self.export.view);
        if cut_overs.closed.has(name) {
            return Ok(Requeue::After(CUT_OVER_PAUSE));
        }
        let volume = view.cache.volume(name);
        let volume = volume.filter(|volume| view.attends(volume) && !volume.is_finished());
        let Some(volume) = volume else {
            self.restarts.forget(name);
            return Ok(Requeue::Never);
        };
        let (result, reason) = if volume.snapshot_tree.is_some() {
            let tree = view.snapshot_read_by(&volume);
            (read_only::reconcile(self.leadership, self.export, &volume, tree).await, "VolumeWarning")
        } else if volume.is_due() {
            let reclaim = self.reclaimer.reclaim(&volume);
            (counting_failure(metrics, Operation::Reclaim, reclaim).await, "VolumeFailedDelete")
        } else {
            (self.syncer.sync(&volume).await, "VolumeWarning")
        };
        let result = self.restarts.count(name, result);
        match &result {
            Err(ReconcileError::Waiting(cause)) => events.note(&*volume, "VolumeReclaiming", &cause.to_string()).await,
            Err(ReconcileError::Refused(cause) | ReconcileError::Failed(cause)) => {
                events.warn(&*volume, reason, &cause.to_string()).await;
            }
            Ok(_) | Err(ReconcileError::Outdated) => {}
        }
        result
    }
}
