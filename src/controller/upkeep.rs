//! Sends a PV to the work that it needs, and keeps a living one's metadata and record true.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    queue::{Next, Step},
    term::Term,
};
use crate::{
    model::{
        error::{Explain, ReconcileError},
        kubernetes::{
            metadata::metadata_patch,
            objects::{Phase, Volume},
        },
        paths::{export_path::ExportPath, found::Found},
        records::{live::live_record, proof::Proof, record::Record},
    },
    telemetry::metrics::Operation,
};

impl Term {
    pub(super) async fn reconcile_volume(&self, name: &Arc<str>) -> Step {
        let volume =
            self.cache.volume(name).filter(|volume| self.identity.owns_volume(volume) && !volume.is_finished());
        let Some(volume) = volume else { return Ok(Next::Rest) };
        let (step, reason) = if volume.is_due() {
            (self.counting_failure(Operation::Reclaim, self.reclaim(&volume)).await, "VolumeFailedDelete")
        } else {
            (self.keep_up(&volume).await, "VolumeWarning")
        };
        match &step {
            Err(ReconcileError::Waiting(cause)) => {
                self.events.note(&*volume, "VolumeReclaiming", &cause.to_string()).await
            }
            Err(ReconcileError::Refused(cause) | ReconcileError::Failed(cause)) => {
                self.events.warn(&*volume, reason, &cause.to_string()).await
            }
            Ok(_) | Err(ReconcileError::Outdated) => {}
        }
        step
    }

    /// Returns the PV as it is afterwards.
    pub(super) async fn stamp(&self, volume: &Arc<Volume>, is_shared: bool) -> Result<Arc<Volume>, ReconcileError> {
        match metadata_patch(volume, self.own_class(&volume.spec.class).as_deref(), is_shared, &self.identity) {
            Some(stamp) => self.writer.patch_metadata(volume, stamp).await,
            None => Ok(volume.clone()),
        }
    }

    /// Whether a record is to be replaced by that of the living volume.
    async fn is_outdated_by(
        &self,
        volume: &Volume,
        path: &ExportPath,
        record: &Record,
    ) -> Result<bool, ReconcileError> {
        // A PV that was made again takes the data over only when a claim does.
        if record.predates(volume) && volume.phase != Phase::Bound {
            return Ok(false);
        }
        if !record.is_moved() {
            return Ok(true);
        }
        // While its directory is elsewhere, what is at its path is not its own.
        let is_own = record.predates(volume) || self.find(&record.directory()).await? == Found::Nothing;
        Ok(is_own && self.find(path).await? != Found::Nothing)
    }

    async fn keep_up(&self, volume: &Arc<Volume>) -> Step {
        let path = match volume.locate(&self.identity.address) {
            Ok(path) => path,
            Err(cause) => {
                self.events
                    .warn(&**volume, "VolumeNotServed", &format!("this PV will not be reclaimed: {}", cause.explain()))
                    .await;
                return self.stamp(volume, false).await.map(|_| Next::Rest);
            }
        };
        // The policy and the finalizer protect the data, so they wait for no record.
        let loaded = self.load_records().await;
        let _held = self.paths.lock([path.clone()]).await;
        if self.cache.volume(&volume.name).is_none_or(|newest| newest.version != volume.version) {
            return Err(ReconcileError::Outdated);
        }
        self.stop_erasing(volume).await;
        let earlier = self.record_of(&volume.name);
        let is_outdated = match &earlier {
            Some(record) => self.is_outdated_by(volume, &path, record).await?,
            None => true,
        };
        let is_known = volume.proof == Some(Proof::Shared);
        let is_shared = is_known || self.holders(&path, &volume.name).await?.iter().any(|it| it.is_at_or_inside(&path));
        let volume = self.stamp(volume, is_shared).await?;
        loaded?;
        if is_outdated {
            let released_at = earlier.as_ref().and_then(|record| record.released_at).unwrap_or_else(Timestamp::now);
            let released_at = (volume.phase == Phase::Released).then_some(released_at);
            self.keep(Record { released_at, ..live_record(&volume, &path, earlier.as_deref(), &self.identity) })
                .await?;
            self.former_records(&volume.name).for_each(|former| self.records.add(former.key()));
        }
        Ok(Next::Rest)
    }
}
