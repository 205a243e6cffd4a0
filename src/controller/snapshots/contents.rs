//! Reconciles a VolumeSnapshotContent of our driver with the snapshot that it stands for.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use nix::errno::Errno;

use super::{
    following::needed_by,
    take::{Occasion, Snapshotter},
};
use crate::{
    cluster::writes::Writer,
    controller::queue::{ReconcileResult, Requeue},
    export::FsError,
    model::{
        error::{Explain, ReconcileError},
        paths::names::is_id,
        snapshots::{
            content::{AfterFailure, Content, ContentStep, check_class},
            content_error::ContentError,
            error::{SnapshotError, check_erasable, check_usable},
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
        if matches!(found, Err(ReconcileError::Refused(_) | ReconcileError::Waiting(_))) {
            self.give_up_if_deleted(&content).await?;
        }
        Ok(requeue)
    }

    async fn give_up_if_deleted(&self, failed: &Content) -> Result<(), ReconcileError> {
        let content = self.api.read_content(&failed.name).await?.filter(|now| now.uid == failed.uid);
        let Some(content) = content else { return Ok(()) };
        match content.after_failure(self.api.read_owner(&content).await?.as_ref()) {
            AfterFailure::TryAgain => Ok(()),
            AfterFailure::Delete => self.api.delete_content(&content).await,
            AfterFailure::Release => self.api.release_content(&content).await,
        }
    }

    /// The handle of a pre-provisioned content may be anything, and only an ID is worth a search.
    async fn find(&self, id: &str) -> Result<Option<Arc<Snapshot>>, FsError> {
        if is_id(id) { self.snapshotter.store.snapshots.find_anywhere(id).await } else { Ok(None) }
    }

    async fn look_up(&self, content: &Content) -> Result<Arc<Snapshot>, ReconcileError> {
        let id = content.snapshot_id();
        let snapshot = self.find(&id).await?.ok_or(ContentError::NoSnapshot(id))?;
        check_usable(&snapshot, &self.snapshotter.view.identity)?;
        Ok(snapshot)
    }

    async fn take(&self, content: &Content, handle: &str) -> Result<Arc<Snapshot>, ReconcileError> {
        let Snapshotter { view, store, .. } = *self.snapshotter;
        let id = content.snapshot_id();
        // The folder that is closed to us may be another claim's. If it is this one's, the copy fails.
        let earlier = store.snapshots.find(&content.owner.namespace, &id).await;
        if let Some(taken) =
            earlier.or_else(|error| if error.errno == Errno::EACCES { Ok(None) } else { Err(error) })?
        {
            check_usable(&taken, &view.identity)?;
            return Ok(taken);
        }
        if let Some(class) = &content.class {
            let parameters = self.api.read_snapshot_class(class).await?;
            check_class(
                class,
                &parameters.ok_or_else(|| ContentError::NoClass(class.clone()))?,
                &view.identity.address,
            )?;
        }
        let owner = self.api.read_owner(content).await?;
        let mut volumes = view.cache.volumes(|volume| content.may_be_of(volume, owner.as_ref()));
        let volume = volumes.pop().ok_or_else(|| ContentError::NoVolume(handle.into()))?;
        if !volumes.is_empty() {
            return Err(ContentError::SharedHandle(handle.into()).into());
        }
        let claim = volume.bound_claim().ok_or(ReconcileError::Outdated)?;
        store.records.load().await?;
        self.api.mark_being_created(content, true).await?;
        self.snapshotter.take(claim, &volume, &id, Occasion::Content(&content.name), &Arc::default()).await
    }

    async fn release(&self, content: &Content, erase: bool) -> Result<(), ReconcileError> {
        let id = content.snapshot_id();
        let naming = self.snapshotter.view.cache.contents.naming(&id);
        let mut others = naming.ok_or_else(|| ContentError::Unlisted(id.as_str().into()))?;
        others.retain(|other| other.uid != content.uid && !other.is_going());
        // Of several contents that would each erase one snapshot, the last does.
        if erase && !others.iter().any(|other| other.erases) && self.erase(content, &id).await? {
            let gone = printable(&ContentError::NoSnapshot(id).explain().to_string());
            for other in others.iter().filter(|other| other.is_ready) {
                self.api.publish_snapshot_error(other, &gone).await?;
            }
        }
        self.api.release_content(content).await
    }

    /// Returns whether the snapshot is gone. One that is not ours stays, and does not hold up its content.
    async fn erase(&self, content: &Content, id: &str) -> Result<bool, ReconcileError> {
        let Snapshotter { view, store, events, .. } = *self.snapshotter;
        let keep = async |cause: String| {
            events
                .warn(content, "SnapshotKept", &format!("the content goes and erases nothing, because {cause}"))
                .await;
            Ok(false)
        };
        let found = match self.find(id).await {
            Err(error) if error.errno == Errno::EACCES => {
                return keep(format!("its snapshot is in no folder that the provisioner may read: {error}")).await;
            }
            found => found?,
        };
        let Some(snapshot) = found else { return Ok(true) };
        store.records.load().await?;
        match check_erasable(&snapshot, &view.identity, needed_by(view, store, &snapshot)) {
            Err(cause @ (SnapshotError::Foreign { .. } | SnapshotError::Unknown(_))) => {
                return keep(cause.to_string()).await;
            }
            checked => checked?,
        }
        snapshots::remove(store, &snapshot).await?;
        tracing::info!(snapshot = ?store.server_path(&snapshot.tree()), "erasing the snapshot of a deleted VolumeSnapshotContent");
        Ok(true)
    }
}
