//! Gathers the facts about a released volume, has its fate carried out, and lets its PV go.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    erase::{go_on_erasing, stop_erasing},
    sync::sync_metadata,
};
use crate::{
    cluster::{events::Events, writes::Writer},
    controller::{
        mounts::{MountedExport, Mounts},
        operations::count_success,
        queue::{ReconcileResult, Requeue},
        snapshots::following::remove_with,
        view::ClusterView,
    },
    model::{
        error::ReconcileError,
        kubernetes::objects::{Class, Volume},
        paths::{export_path::ExportPath, found::Found},
        reclaim::{
            error::ReclaimError,
            fate::{self, Fate, ReclaimFacts},
            step::{
                ReclaimAction, may_go_on_erasing, outcome_name, outcome_record, reclaim_step, spare_sources,
                unrecorded_leftover,
            },
        },
        records::{
            live::live_record,
            proof::Proof,
            record::{Record, State},
        },
        settings::{ignored::overruled_policy, policy::Policy},
    },
    store::{
        disks,
        handle::Store,
        locks::PathGuard,
        reclaim::{carry_out, survey},
    },
    telemetry::metrics::{Metrics, Operation},
};

pub struct Reclaimer<'a> {
    pub mounts: &'a Mounts,
    pub export: &'a MountedExport,
    pub view: &'a ClusterView,
    pub store: &'a Store,
    pub api: &'a Writer,
    pub events: &'a Events,
    pub metrics: &'a Metrics,
}

impl Reclaimer<'_> {
    pub async fn reclaim(&self, volume: &Arc<Volume>) -> ReconcileResult {
        let Self { view, store, api, events, .. } = *self;
        let started = Timestamp::now();
        let cached_class = view.cache.class(&volume.spec.class);
        let (path, policy) = match fate::plan(&view.identity, view.export.id, volume, cached_class.as_deref()) {
            Ok(plan) => plan,
            Err(cause) => {
                stop_erasing(store, events, &store.lock(view.held_by(volume).cloned()).await, volume).await?;
                sync_metadata(view, api, volume, false).await?;
                return Err(ReclaimError::Stays(cause).into());
            }
        };
        if policy != Policy::Retain && view.cache.class_grace(&volume.spec.class).is_some() {
            return Err(ReclaimError::AwaitsClass(volume.spec.class.to_string()).into());
        }
        store.records.load().await?;
        let guard = store.lock([path.clone()]).await;
        // The PV stays too, whatever its policy, so that people can see what the directory is waiting for.
        spare_sources(&view.identity, store.records.cache().index().creating(), |source| source.pv == volume.name)?;
        let outcome = || store.records.of_volume(&volume.name).filter(|record| record.has_reclaimed(volume));
        let class = match outcome() {
            None => self.rename_for_reclaim(&guard, volume, &path).await?,
            Some(record) if record.state == State::Erasing && !store.erases.has(&volume.name) => {
                self.reread(volume).await?
            }
            Some(_) => cached_class.as_deref().cloned(),
        };
        let record = outcome();
        if let Some(record) = record.as_ref().filter(|record| record.state == State::Erasing) {
            if !may_go_on_erasing(&view.identity, view.export.id, volume, class.as_ref()) {
                stop_erasing(store, events, &guard, volume).await?;
            } else if let Requeue::After(pause) = go_on_erasing(store, events, &guard, volume, record).await? {
                return Ok(Requeue::After(pause));
            }
        }
        if let Some(erased) = outcome().filter(|record| record.state == State::Erasing) {
            remove_with(self.mounts, self.export, &erased).await?;
        }
        api.delete(volume).await?;
        let since = record.and_then(|record| record.released_at).unwrap_or(started).min(started);
        count_success(self.metrics, Operation::Reclaim, since);
        if let Some(erased) = outcome().filter(|record| record.state == State::Erasing) {
            store.records.delete(&guard, &erased.key()).await?;
        }
        Ok(Requeue::Never)
    }

    /// Rule 3. Returns the PV's class, whoever's it is. One that may be in the middle of being replaced still counts.
    async fn reread(&self, volume: &Volume) -> Result<Option<Class>, ReconcileError> {
        let name = &volume.spec.class;
        let ((), class) = tokio::try_join!(self.api.confirm(volume), self.api.read_class(name))?;
        Ok(class.or_else(|| self.view.cache.recent_class(name).as_deref().cloned()))
    }

    /// The record of the archive or leftover that an earlier life of this PV has left, if that still exists.
    async fn earlier_outcome(
        &self,
        guard: &PathGuard<'_>,
        volume: &Volume,
        path: &ExportPath,
    ) -> Result<Option<Arc<Record>>, ReconcileError> {
        let store = self.store;
        let Some(record) = store.records.of_volume(&volume.name).filter(|record| record.has_left_its_path()) else {
            return Ok(None);
        };
        if store.mount.find(&record.directory()).await? != Found::Nothing {
            return Ok(Some(record));
        }
        // An administrator has renamed the archive back. Its date and retention must not pass to the next archive.
        if store.mount.find(path).await? != Found::Nothing {
            let live = live_record(volume, path, None, &self.view.identity);
            store.records.save(guard, Record { proof: live.proof.max(Proof::None), ..live }).await?;
        }
        Ok(None)
    }

    /// Decides the volume's fate, makes its one rename, and records that. Returns the class as the decision saw it.
    async fn rename_for_reclaim(
        &self,
        guard: &PathGuard<'_>,
        volume: &Volume,
        path: &ExportPath,
    ) -> Result<Option<Class>, ReconcileError> {
        let Self { view, store, .. } = *self;
        if volume.spec.disk.is_some() && disks::is_attached(store, path).await? {
            return Err(ReclaimError::Attached(store.server_path(path)).into());
        }
        store.records.refresh().await?;
        let earlier = self.earlier_outcome(guard, volume, path).await?;
        let name = outcome_name(volume, earlier.as_deref());
        let known = store.records.of_volume(&volume.name);
        let key = known.as_ref().map_or_else(|| store.records.key_of(&volume.name), |record| record.key());
        let (found, renamed) = survey(store, path, &name).await?;
        let live = live_record(volume, path, known.as_deref(), &view.identity);
        if let Some(leftover) =
            unrecorded_leftover(live, found, renamed.as_ref(), Timestamp::now()).filter(|_| earlier.is_none())
        {
            store.records.save(guard, leftover).await?;
            return Err(ReconcileError::Outdated);
        }
        view.await_all_volumes().await?;
        let class = self.reread(volume).await?;
        // The record is read after the directory was looked at, so that a rollback before that look shows here. One
        // after it gives the directory another inode, which the rename refuses.
        store.records.verify(&key).await?;
        let stored = store.records.cache().stored(&key);
        let facts = ReclaimFacts {
            identity: &view.identity,
            export: view.export.id,
            volume,
            class: class.as_ref(),
            record: fate::witness(volume, stored.as_deref(), known.as_deref()),
            holders: &view.holders(store, path, &volume.name).await?,
            found,
        };
        let (fate, action) =
            reclaim_step(fate::fate(&facts), found, renamed, earlier.as_deref()).map_err(ReclaimError::Stays)?;
        if matches!(action, ReclaimAction::StartErase { .. }) {
            store.records.verify_earlier_volumes(path).await?;
        }
        let location = carry_out(store, guard, path, &name, action).await?;
        self.announce(&facts, path, &fate, location.as_ref()).await;
        if let Some(outcome) = outcome_record(&facts, path, &fate, location, known.as_deref(), name, Timestamp::now()) {
            store.records.save_eventually(guard, outcome).await?;
            self.export.queues.wake_blocked(&volume.into());
        }
        Ok(class)
    }

    async fn announce(&self, facts: &ReclaimFacts<'_>, path: &ExportPath, fate: &Fate, archive: Option<&ExportPath>) {
        let volume = facts.volume;
        let class = facts.class.filter(|class| facts.identity.owns_class(class));
        let why = overruled_policy(volume, class).filter(|_| matches!(fate, Fate::Archive | Fate::Retain));
        let why = why.map(|cause| format!(", because {cause}")).unwrap_or_default();
        let now_at = archive.map(|archive| format!(". It is now {}", self.store.server_path(archive)));
        let note = format!("{} was {fate}{why}{}", self.store.server_path(path), now_at.unwrap_or_default());
        match fate {
            Fate::Archive => self.events.succeeded(volume, "VolumeArchived", &note).await,
            Fate::Retain => self.events.succeeded(volume, "VolumeRetained", &note).await,
            Fate::ArchiveInstead(_) => self.events.warn(volume, "VolumeArchivedInstead", &note).await,
            Fate::Leave(_) => self.events.warn(volume, "VolumeLeft", &note).await,
            Fate::Missing => self.events.warn(volume, "VolumeDirectoryMissing", &note).await,
            Fate::Erase | Fate::Stay(_) => {}
        }
    }
}
