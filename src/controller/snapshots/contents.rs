//! Reconciles a VolumeSnapshotContent of our driver with the snapshot that it stands for.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    following::check_erasable,
    take::{Occasion, Snapshotter},
};
use crate::{
    cluster::events::EventObject,
    controller::{
        copy_source::{Found, Unsearched, find_snapshot},
        leadership::Leadership,
        queue::{ReconcileResult, Requeue},
    },
    model::{
        error::{Explain, ReconcileError},
        paths::names::is_id,
        snapshots::{
            content::{AfterFailure, ContentStep, VolumeSnapshotContent, check_class},
            content_error::ContentError,
            error::{SnapshotError, check_usable},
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
    pub leadership: Leadership<'a>,
}

impl ContentReconciler<'_> {
    pub async fn reconcile(&self, name: &Arc<str>) -> ReconcileResult {
        let Leadership { mounts, events, .. } = self.leadership;
        let content =
            self.leadership.api.read_content(name).await?.filter(|content| mounts.identity.is_driver(&content.driver));
        let Some(content) = content else { return Ok(Requeue::Never) };
        let started = Instant::now();
        let found = match content.next_step() {
            ContentStep::Nothing => return Ok(Requeue::Never),
            ContentStep::StopCreating => {
                return self
                    .leadership
                    .api
                    .mark_being_created(&content, false)
                    .await
                    .map(|()| Requeue::After(Duration::ZERO));
            }
            ContentStep::Release => {
                let released = self.release(&content).await;
                if let Some(cause) = released.as_ref().err().and_then(ReconcileError::explanation) {
                    events.report(&content, "SnapshotDeleteError", cause).await;
                }
                return released.map(|()| Requeue::Never);
            }
            ContentStep::LookUp => self.look_up(&content).await,
            ContentStep::Take { volume_handle } => self.take(&content, volume_handle).await,
        };
        let requeue = match &found {
            Ok(snapshot) => self.leadership.api.publish_snapshot(&content, snapshot).await.map(|()| Requeue::Never)?,
            Err(error) => {
                let cause = error.explanation().ok_or(ReconcileError::Outdated)?;
                events.report(&content, "SnapshotCreationFailed", cause).await;
                let message = printable(&cause.to_string());
                if content.error.as_ref() != Some(&message) {
                    self.leadership.api.publish_snapshot_error(&content, &message).await?;
                }
                Requeue::After((started.elapsed() * 10).clamp(SHORTEST_RETRY, LONGEST_RETRY))
            }
        };
        if content.volume_handle.is_some() {
            self.leadership.api.mark_being_created(&content, false).await?;
        }
        if matches!(found, Err(ReconcileError::Refused(_) | ReconcileError::Waiting(_))) {
            self.give_up_if_deleted(&content).await?;
        }
        Ok(requeue)
    }

    async fn give_up_if_deleted(&self, failed: &VolumeSnapshotContent) -> Result<(), ReconcileError> {
        let content = self.leadership.api.read_content(&failed.name).await?.filter(|now| now.uid == failed.uid);
        let Some(content) = content else { return Ok(()) };
        match content.after_failure(self.leadership.api.read_owner(&content).await?.as_ref()) {
            AfterFailure::TryAgain => Ok(()),
            AfterFailure::Delete => self.leadership.api.delete_content(&content).await,
            AfterFailure::Release => self.leadership.api.release_content(&content).await,
        }
    }

    /// The handle of a pre-provisioned content may be anything, and only an ID is worth a search.
    async fn find(&self, id: &str) -> Result<Option<Found<'_>>, Unsearched> {
        if is_id(id) { find_snapshot(self.leadership.mounts, None, None, id).await } else { Ok(None) }
    }

    async fn look_up(&self, content: &VolumeSnapshotContent) -> Result<Arc<Snapshot>, ReconcileError> {
        let id = content.snapshot_id();
        let (export, snapshot) = self.find(&id).await?.ok_or(ContentError::NoSnapshot(id))?;
        check_usable(&snapshot, &export.view.identity)?;
        Ok(snapshot)
    }

    /// The snapshot of an earlier attempt is on the export that its volume had then, and in that export's catalog.
    async fn is_taken(&self, id: &str) -> bool {
        for export in self.leadership.mounts.distinct() {
            let catalog = &export.store().snapshots;
            if export.check().is_ok()
                && export.unless_hung(catalog.load()).await.is_ok()
                && catalog.with_id(id).is_some()
            {
                return true;
            }
        }
        false
    }

    async fn take(&self, content: &VolumeSnapshotContent, handle: &str) -> Result<Arc<Snapshot>, ReconcileError> {
        let Leadership { mounts, api, .. } = self.leadership;
        let id = content.snapshot_id();
        if self.is_taken(&id).await {
            return self.look_up(content).await;
        }
        let owner = api.read_owner(content).await?;
        let mut volumes = mounts.cache.volumes(|volume| content.may_be_of(volume, owner.as_ref()));
        let volume = volumes.pop().ok_or_else(|| ContentError::NoVolume(handle.into()))?;
        if !volumes.is_empty() {
            return Err(ContentError::SharedHandle(handle.into()).into());
        }
        let export = mounts.attending(&volume).await?;
        if let Some(class) = &content.class {
            let parameters =
                api.read_snapshot_class(class).await?.ok_or_else(|| ContentError::NoClass(class.clone()))?;
            check_class(class, &parameters, &mounts.identity.exports, export.named())?;
        }
        let claim = volume.bound_claim().ok_or(ReconcileError::Outdated)?;
        export.unless_hung(export.store().records.load()).await?;
        api.mark_being_created(content, true).await?;
        let snapshotter = Snapshotter::on(self.leadership, export);
        let progress = Arc::default();
        let snapshot = export
            .unless_hung(snapshotter.take(claim, &volume, &id, Occasion::Content(&content.name), &progress))
            .await?;
        for caveat in snapshot.caveats() {
            let owner = EventObject::volume_snapshot(&content.owner);
            self.leadership.events.warn(owner, "SnapshotWarning", &format!("when it was taken, {caveat}")).await;
        }
        Ok(snapshot)
    }

    async fn release(&self, content: &VolumeSnapshotContent) -> Result<(), ReconcileError> {
        let Leadership { mounts, api, .. } = self.leadership;
        let id = content.snapshot_id();
        let naming = mounts.cache.contents.naming(&id).ok_or_else(|| ContentError::Unlisted(id.as_str().into()))?;
        if content.erases_last(&naming) && self.erase(content, &id).await? {
            let gone = printable(&ContentError::NoSnapshot(id).explain().to_string());
            for other in naming.iter().filter(|other| other.uid != content.uid && !other.is_going() && other.is_ready) {
                api.publish_snapshot_error(other, &gone).await?;
            }
        }
        api.release_content(content).await
    }

    /// Returns whether the snapshot is gone. One that is not ours to erase stays, and does not hold up its content.
    async fn erase(&self, content: &VolumeSnapshotContent, id: &str) -> Result<bool, ReconcileError> {
        let keep = async |cause: String| {
            let note = format!("the content goes and erases nothing, because {cause}");
            self.leadership.events.warn(content, "SnapshotKept", &note).await;
            Ok(false)
        };
        let found = match self.find(id).await {
            Err(Unsearched::Closed(error)) => {
                return keep(format!("its snapshot is in no folder that the provisioner may read: {error}")).await;
            }
            found => found?,
        };
        let Some((export, snapshot)) = found else { return Ok(true) };
        let store = export.store();
        export.unless_hung(store.records.load()).await?;
        match check_erasable(&export.view, store, &snapshot) {
            Err(cause @ (SnapshotError::Foreign { .. } | SnapshotError::Unknown(_) | SnapshotError::Draining(_))) => {
                return keep(cause.to_string()).await;
            }
            checked => checked?,
        }
        export.unless_hung(snapshots::remove(store, &snapshot)).await?;
        tracing::info!(snapshot = ?store.server_path(&snapshot.tree()), "erasing the snapshot of a deleted VolumeSnapshotContent");
        Ok(true)
    }
}
