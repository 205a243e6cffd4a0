//! Sends a PV to the work that it needs, and tells it why it waits.

use std::sync::Arc;

use super::{
    cut_over::open::{CUT_OVER_PAUSE, OpenCutOvers},
    moving::former::{Former, Reach},
    operations::counting_failure,
    queue::{Queue, ReconcileResult, Requeue},
    reclaim::Reclaimer,
    restarts::Restarts,
    sync_volume::VolumeSyncer,
    view::ClusterView,
};
use crate::{
    cluster::events::Events,
    model::{
        error::{Explain, ReconcileError},
        kubernetes::objects::Volume,
    },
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

/// Sends each PV to the reconciler of the export that it names.
pub struct VolumeRouter<'a> {
    pub reconciler: VolumeReconciler<'a>,
    /// Absent unless a former export is mounted.
    pub former: Option<&'a Former<'a>>,
    pub former_queue: &'a Queue<Arc<str>>,
    pub cut_overs: &'a OpenCutOvers,
}

impl VolumeRouter<'_> {
    fn former_of(&self, name: &str) -> Option<(&Former<'_>, Arc<Volume>)> {
        let former = self.former?;
        Some((
            former,
            former.view.cache.volume(name).filter(|it| former.has(it) && former.view.identity.owns_volume(it))?,
        ))
    }

    pub async fn reconcile(&self, name: &Arc<str>) -> ReconcileResult {
        if self.cut_overs.closed.has(name) {
            return Ok(Requeue::After(CUT_OVER_PAUSE));
        }
        if self.former_of(name).is_some() {
            self.former_queue.add(name.clone());
            return Ok(Requeue::Never);
        }
        self.reconciler.reconcile(name).await
    }

    /// These have workers of their own, which may all hang with the former export.
    pub async fn reconcile_on_former(&self, name: &Arc<str>) -> ReconcileResult {
        let Some((former, volume)) = self.former_of(name) else { return Ok(Requeue::Never) };
        let own = &self.reconciler;
        if self.cut_overs.closed.has(name) || former.is_starting() {
            return Ok(Requeue::After(CUT_OVER_PAUSE));
        }
        let store = match former.reach() {
            Ok(Reach::Apart(store)) => store,
            Ok(Reach::Same | Reach::Unmounted) => former.new_store,
            Err(cause) => {
                if volume.is_due() {
                    own.events.report(&*volume, "VolumeFailedDelete", &cause.explain()).await;
                }
                return Err(cause.into());
            }
        };
        let view = &former.view;
        let reconciler = VolumeReconciler {
            reclaimer: Reclaimer { view, store, ..own.reclaimer },
            syncer: VolumeSyncer { view, store, ..own.syncer },
            view,
            restarts: Restarts::default(),
            ..*own
        };
        reconciler.reconcile(name).await
    }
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
