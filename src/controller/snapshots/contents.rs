//! Reconciles a VolumeSnapshotContent of our driver with the snapshot that it stands for.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    following::needed_by,
    take::{Occasion, Snapshotter},
};
use crate::{
    cluster::writes::Writer,
    controller::queue::{ReconcileResult, Requeue},
    model::{
        csi::attributes::is_same_volume,
        error::ReconcileError,
        kubernetes::objects::Volume,
        snapshots::{
            content::{Content, ContentStep},
            content_error::ContentError,
            error::{check_erasable, check_usable},
            snapshot::Snapshot,
        },
        text::printable,
    },
    store::snapshots,
};

/// A copy that fails may have read the whole volume, so the pause after it is ten times its length, within these.
const SHORTEST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_mins(15);

pub struct ContentReconciler<'a> {
    pub snapshotter: &'a Snapshotter<'a>,
    pub api: &'a Writer,
}

impl ContentReconciler<'_> {
    pub async fn reconcile(&self, name: &Arc<str>) -> ReconcileResult {
        let Snapshotter { view, events, .. } = *self.snapshotter;
        let content = self.api.read_content(name).await?.filter(|content| view.identity.is_driver(&content.driver));
        let Some(content) = content else { return Ok(Requeue::Never) };
        let started = Instant::now();
        let found = match content.next_step() {
            ContentStep::Nothing => return Ok(Requeue::Never),
            ContentStep::StopCreating => {
                return self.api.mark_being_created(&content, false).await.map(|()| Requeue::After(Duration::ZERO));
            }
            ContentStep::Release { erase } => {
                let released = self.release(&content, erase).await;
                if let Some(cause) = released.as_ref().err().and_then(ReconcileError::explanation) {
                    events.report(&content, "SnapshotDeleteError", cause).await;
                }
                return released.map(|()| Requeue::Never);
            }
            ContentStep::LookUp => self.look_up(&content).await,
            ContentStep::Take { volume_handle } => self.take(&content, volume_handle).await,
        };
        let requeue = match &found {
            Ok(snapshot) => self.api.publish_snapshot(&content, snapshot).await.map(|()| Requeue::Never)?,
            Err(error) => {
                let cause = error.explanation().ok_or(ReconcileError::Outdated)?;
                events.report(&content, "SnapshotCreationFailed", cause).await;
                let message = printable(&cause.to_string());
                if content.error.as_ref() != Some(&message) {
                    self.api.publish_snapshot_error(&content, &message).await?;
                }
                Requeue::After((started.elapsed() * 10).clamp(SHORTEST_RETRY, LONGEST_RETRY))
            }
        };
        if content.volume_handle.is_some() {
            self.api.mark_being_created(&content, false).await?;
        }
        Ok(requeue)
    }

    async fn look_up(&self, content: &Content) -> Result<Arc<Snapshot>, ReconcileError> {
        let Snapshotter { view, store, .. } = *self.snapshotter;
        let id = content.snapshot_id();
        let snapshot = store.snapshots.find_anywhere(&id).await?.ok_or(ContentError::NoSnapshot(id))?;
        check_usable(&snapshot, &view.identity)?;
        Ok(snapshot)
    }

    async fn take(&self, content: &Content, handle: &str) -> Result<Arc<Snapshot>, ReconcileError> {
        let Snapshotter { view, store, .. } = *self.snapshotter;
        let id = content.snapshot_id();
        if let Some(taken) = store.snapshots.find(&content.owner.namespace, &id).await? {
            check_usable(&taken, &view.identity)?;
            return Ok(taken);
        }
        // The snapshot-controller passes on the handle of any driver's volume.
        let is_source = |volume: &Volume| {
            volume.handle.as_deref().is_some_and(|own| is_same_volume(own, handle))
                && volume.spec.driver.as_deref() == Some(&content.driver)
                && volume.namespace() == Some(&content.owner.namespace)
        };
        let volume = view.cache.volumes(is_source).pop().filter(|volume| volume.has_claim());
        let source = volume.as_ref().and_then(|volume| Some((volume.bound_claim()?, volume)));
        let (claim, volume) = source.ok_or_else(|| ContentError::NoVolume(handle.into()))?;
        store.records.load().await?;
        self.api.mark_being_created(content, true).await?;
        self.snapshotter.take(claim, volume, &id, Occasion::Content(&content.name), &Arc::default()).await
    }

    async fn release(&self, content: &Content, erase: bool) -> Result<(), ReconcileError> {
        let Snapshotter { view, store, .. } = *self.snapshotter;
        let id = content.snapshot_id();
        let naming = view.cache.contents.naming(&id).ok_or_else(|| ContentError::Unlisted(id.as_str().into()))?;
        // Of several contents that would each erase one snapshot, the last does.
        let is_last = !naming.iter().any(|other| other.uid != content.uid && other.erases && !other.is_going());
        if erase
            && is_last
            && let Some(snapshot) = store.snapshots.find_anywhere(&id).await?
        {
            store.records.load().await?;
            check_erasable(&snapshot, &view.identity, needed_by(view, store, &snapshot))?;
            snapshots::remove(store, &snapshot).await?;
            tracing::info!(snapshot = ?store.server_path(&snapshot.tree()), "erasing the snapshot of a deleted VolumeSnapshotContent");
        }
        self.api.release_content(content).await
    }
}
