//! Finishes an expansion: first the limit or the image, if the volume has one, and then the PV and the claim's status.

use jiff::Timestamp;

use crate::{
    cluster::resizing::ResizeStage,
    cluster::{events::Events, writes::Writer},
    controller::{
        limits::limiter::{LimitedDirectory, Limiter},
        operations::count_success,
        queue::{ReconcileResult, Requeue},
        view::ClusterView,
    },
    export::Fitting,
    model::csi::disk::Disk,
    model::{
        error::ReconcileError,
        kubernetes::objects::{Claim, Volume},
        paths::address::Unserved,
        quota::error::QuotaError,
        settings::values::bytes,
    },
    store::disks,
    telemetry::metrics::{Metrics, Operation},
};

pub struct Expander<'a> {
    pub limiter: &'a Limiter<'a>,
    pub view: &'a ClusterView,
    pub api: &'a Writer,
    pub events: &'a Events,
    pub metrics: &'a Metrics,
}

impl Expander<'_> {
    /// A directory that has no limit and cannot get one grows as it always has. Its claim is warned of that apart.
    async fn raise_limit(&self, volume: &Volume) -> Result<(), ReconcileError> {
        let Limiter { view, store, .. } = *self.limiter;
        let Ok(path) = view.locate_serving(volume) else {
            let is_held_back = matches!(volume.locate_serving(&view.identity.exports), Err(Unserved::Draining(_)))
                && view.enforces_size(&volume.spec.class) == Some(true);
            return if is_held_back { Err(QuotaError::Unmoved.into()) } else { Ok(()) };
        };
        let guard = store.lock([path.clone()]).await;
        let subject = LimitedDirectory::of_volume(view, volume, path.clone());
        let Err(error) = self.limiter.apply(&guard, &subject, true).await?.check() else { return Ok(()) };
        let shown = if path.is_root() { None } else { store.mount.run(move |export| export.shown(&path)).await? };
        if error.is_of_directory() && !shown.is_some_and(|shown| shown.has_limit()) {
            Ok(())
        } else {
            Err(error.into())
        }
    }

    /// Kubelet finishes this, when the node has grown the device and its filesystem.
    async fn expand_disk(&self, claim: &Claim, volume: &Volume, disk: Disk, size: &str) -> Result<(), ReconcileError> {
        let Limiter { view, store, .. } = *self.limiter;
        let path = view.locate_serving(volume)?;
        let guard = store.lock([path.clone()]).await;
        disks::fit(store, &guard, &path, disk, size, Fitting::Grow).await?;
        drop(guard);
        if bytes(&volume.spec.size) < bytes(size) {
            // Without this kubelet would start as soon as the PV has grown, and never clear the next stage.
            if !self.api.enter_resize_stage(&claim.id, size, ResizeStage::Controller).await? {
                return Err(ReconcileError::Outdated);
            }
            self.api.resize(volume, size).await?;
        }
        if self.api.enter_resize_stage(&claim.id, size, ResizeStage::Node).await? {
            let note = format!("the disk's image is now {size}. Its node grows the disk as soon as a pod uses it");
            self.events.note(&claim.id, "FileSystemResizeRequired", &note).await;
        }
        Ok(())
    }

    pub async fn expand(&self, claim: &Claim, size: &str) -> ReconcileResult {
        let started = Timestamp::now();
        let volume = self.view.volume_bound_to(claim).filter(|volume| self.view.identity.owns_volume(volume));
        let Some(volume) = volume else { return Ok(Requeue::Never) };
        if let Some(disk) = volume.spec.disk {
            return self.expand_disk(claim, &volume, disk, size).await.map(|()| Requeue::Never);
        }
        self.raise_limit(&volume).await?;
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
