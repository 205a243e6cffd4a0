//! Keeps the metadata and the record of a PV true while it is not due for reclaim.

use std::sync::Arc;

use jiff::Timestamp;

use super::erase::stop_erasing;
use crate::{
    cluster::{events::Events, writes::Writer},
    controller::{
        departure::has_successor,
        disks,
        mounts::Mounts,
        queue::{Queue, ReconcileResult, Requeue},
        snapshots::following::pass_on,
        view::ClusterView,
    },
    model::{
        error::{Explain, ReconcileError},
        kubernetes::{
            metadata::metadata_patch,
            objects::{Phase, Volume},
        },
        moving::error::MoveError,
        paths::{
            export_path::ExportPath,
            found::{Found, RenamedTo},
        },
        provision::warnings::{shared_across_namespaces, strangers},
        reclaim::error::{DirectoryMissing, DirectoryReplaced},
        records::{
            live::{self, live_record},
            proof::Proof,
            record::{Origin, Record, RecordKey, State},
            uid::Uid,
        },
        settings::{ignored::overruled_policy, parameters::Parameters},
    },
    store::{handle::Store, locks::PathGuard, reclaim::survey},
};

pub struct VolumeSyncer<'a> {
    pub mounts: &'a Mounts,
    pub view: &'a ClusterView,
    pub store: &'a Store,
    pub api: &'a Writer,
    pub events: &'a Events,
    pub records: &'a Queue<RecordKey>,
}

/// Returns the PV as it is afterwards.
pub async fn sync_metadata(
    view: &ClusterView,
    api: &Writer,
    volume: &Arc<Volume>,
    is_shared: bool,
) -> Result<Arc<Volume>, ReconcileError> {
    match metadata_patch(volume, view.own_class(&volume.spec.class).as_deref(), is_shared, &view.identity) {
        Some(patch) => api.patch_metadata(volume, patch).await,
        None => Ok(volume.clone()),
    }
}

impl VolumeSyncer<'_> {
    pub async fn sync(&self, volume: &Arc<Volume>) -> ReconcileResult {
        let Self { view, store, api, events, .. } = *self;
        let path = match view.locate(volume) {
            Ok(path) => path,
            Err(cause) => {
                let note = format!(
                    "this PV will not be reclaimed (its data will be neither archived nor erased): {}",
                    cause.explain()
                );
                events.warn(&**volume, "VolumeNotServed", &note).await;
                return sync_metadata(view, api, volume, false).await.map(|_| Requeue::Never);
            }
        };
        // The policy and the finalizer protect the data, so they are set even if the records cannot be read.
        let loaded = store.records.load().await;
        let guard = store.lock([path.clone()]).await;
        if view.cache.volume(&volume.name).is_none_or(|newest| newest.version != volume.version) {
            return Err(ReconcileError::Outdated);
        }
        stop_erasing(store, events, &guard, volume).await?;
        let is_shared = volume.proof == Some(Proof::Shared) || view.is_shared(store, &path, &volume.name).await?;
        let volume = sync_metadata(view, api, volume, is_shared).await?;
        loaded?;
        let marked = store.records.of_volume(&volume.name).filter(|it| it.is_moved_away && !it.has_left_its_path());
        if marked.is_some_and(|marked| view.export.is_draining() || has_successor(self.mounts, view.export.id, &marked))
        {
            let stale = MoveError::Stale { pv: volume.name.clone(), path: store.server_path(&path) }.explain();
            if let Some(claim) = volume.bound_claim() {
                events.report(claim, "VolumeStale", &stale).await;
            }
            return Ok(Requeue::Never);
        }
        self.warn_if_missing(&volume, &path).await?;
        self.warn_if_shared_by_passing(&volume, &path).await?;
        if !view.export.is_draining() {
            disks::maintain(store, events, &guard, &volume, &path).await;
        }
        self.sync_record(&guard, &volume, &path).await.map(|()| Requeue::Never)
    }

    /// Rule 8 is checked when a PV is made, and a tool can give the PV to another namespace afterwards.
    async fn warn_if_shared_by_passing(&self, volume: &Volume, path: &ExportPath) -> Result<(), ReconcileError> {
        let Self { view, store, events, .. } = *self;
        let Some(claim) = volume.bound_claim().filter(|_| volume.has_claim() && volume.has_passed_on()) else {
            return Ok(());
        };
        let parameters = view.own_class(&volume.spec.class).and_then(|class| Parameters::parse(&class).ok());
        if parameters.is_some_and(|parameters| parameters.may_share()) {
            return Ok(());
        }
        let holders = view.holders(store, path, &volume.name).await?;
        let stranger = strangers(&claim.namespace, &holders).find(|holder| Some(&*holder.pv) != volume.earlier_name());
        let Some(stranger) = stranger else { return Ok(()) };
        let note = shared_across_namespaces(&store.server_path(path), &volume.name, stranger).to_string();
        let theirs = view.cache.volume(&stranger.pv).filter(|it| it.has_claim() && !it.has_passed_on());
        for claim in theirs.as_ref().and_then(|it| it.bound_claim()).into_iter().chain([claim]) {
            events.warn(claim, "VolumeShared", &note).await;
        }
        Ok(())
    }

    /// A volume that has a new claim, or its first record, gets the UID of its namespace.
    async fn origin(
        &self,
        volume: &Volume,
        earlier: Option<&Record>,
        live: &Record,
    ) -> Result<Option<Arc<Origin>>, ReconcileError> {
        let is_new = earlier.is_none_or(|earlier| {
            let is_parted = earlier.undeleting().is_some_and(|archive| archive.parting().is_some());
            earlier.claim != volume.claim || earlier.has_left_its_path() || is_parted
        });
        let Some(claim) = volume.bound_claim().filter(|_| is_new && volume.has_claim()) else {
            return Ok(live.origin.clone());
        };
        let namespace_uid = self.api.namespace_uid(claim).await?.unwrap_or_default();
        let parted_from = earlier.and_then(|earlier| earlier.undeleting().unwrap_or(earlier).parting());
        let lineage = live.noted_lineage().cloned();
        Ok(Origin { namespace_uid, lineage, copied_from: live.copied_from().cloned(), left_by: None, parted_from }
            .unless_empty())
    }

    /// A backup of etcd, or Velero, can bring back a claim and its PV after the directory was archived or erased.
    async fn warn_if_missing(&self, volume: &Volume, path: &ExportPath) -> Result<(), ReconcileError> {
        let store = self.store;
        let claim = volume.bound_claim().filter(|_| volume.phase == Phase::Bound);
        let Some(claim) = claim.and_then(|claim| self.view.cache.living_claim(claim)) else { return Ok(()) };
        if store.mount.find(path).await? != Found::Nothing {
            let archive = store.records.of_volume(&volume.name).filter(|record| record.state == State::Archived);
            if let Some(archive) = archive.map(|archive| archive.directory())
                && store.mount.find(&archive).await? != Found::Nothing
            {
                let replaced =
                    DirectoryReplaced { path: store.server_path(path), archive: store.server_path(&archive) };
                self.events.warn(&claim.id, "VolumeDirectoryReplaced", &replaced.explain().to_string()).await;
            }
            return Ok(());
        }
        let archive = match survey(store, path, &volume.name).await? {
            (_, Some(RenamedTo::Archived(own))) => Some(own),
            _ => {
                let names = [Some(&*claim.id.name), claim.restore_from.as_deref()].into_iter().flatten();
                let named = names.flat_map(|name| store.records.named(&claim.id.namespace, name));
                let uid = self.api.namespace_uid(&claim.id).await?;
                let own = named.filter(|it| !it.is_of_earlier_namespace(&self.view.identity.cluster, uid.as_ref()));
                store.records.newest_archive(own).map(|archive| archive.directory())
            }
        };
        let missing = DirectoryMissing {
            path: store.server_path(path),
            archive: archive.map(|archive| store.server_path(&archive)),
        };
        self.events.warn(&claim.id, "VolumeDirectoryMissing", &missing.explain().to_string()).await;
        Ok(())
    }

    /// After a restore of etcd the very PV that we have reclaimed is Bound again, and will need another reclaim.
    async fn detach_archive(
        &self,
        guard: &PathGuard<'_>,
        volume: &Volume,
        record: &Record,
    ) -> Result<(), ReconcileError> {
        if volume.phase != Phase::Bound || !record.pv_uid.is(&volume.uid) {
            return Ok(());
        }
        self.api.confirm(volume).await?;
        self.store.records.save(guard, Record { pv_uid: Uid::Empty, ..record.clone() }).await
    }

    async fn warn_if_overruled(&self, volume: &Volume) {
        if let Some(cause) = overruled_policy(volume, self.view.own_class(&volume.spec.class).as_deref()) {
            let fix = "To free the space after the claim is gone, run `nfs-provisioner archives delete` on your \
                 workstation";
            self.events.warn(volume, "AnnotationIgnored", &format!("{cause}. {fix}")).await;
        }
    }

    async fn sync_record(
        &self,
        guard: &PathGuard<'_>,
        volume: &Volume,
        path: &ExportPath,
    ) -> Result<(), ReconcileError> {
        let store = self.store;
        let earlier = store.records.of_volume(&volume.name);
        if let Some(record) = &earlier {
            let (found, at_path) = match record.has_left_its_path() {
                true => (store.mount.find(&record.directory()).await?, store.mount.find(path).await?),
                false => (Found::Nothing, Found::Nothing),
            };
            if !live::replaces(volume, record, found, at_path) {
                return self.detach_archive(guard, volume, record).await;
            }
        }
        let released_at = earlier.as_ref().and_then(|record| record.released_at).unwrap_or_else(Timestamp::now);
        if earlier.as_ref().is_some_and(|record| record.spec.on_delete != volume.spec.on_delete) {
            self.warn_if_overruled(volume).await;
        }
        let renamed = volume.earlier_name().and_then(|name| store.records.of_volume(&name.into()));
        let is_replaced = |old: &&Record| {
            !old.has_left_its_path()
                && old.path == *path
                && old.namespace() == volume.namespace()
                && self.view.cache.volume(&old.pv).is_none()
        };
        if let Some(past) = earlier.as_deref().and_then(Record::undeleting).or(renamed.as_deref().filter(is_replaced)) {
            pass_on(self.view, store, past, volume).await?;
        }
        // A claim that is made again on its retained directory goes on with the snapshots of its earlier lives.
        let is_earlier_life = |old: &&Arc<Record>| {
            matches!(old.state, State::Live | State::Retained)
                && old.path == *path
                && old.namespace() == volume.namespace()
                && !self.view.cache.volume(&old.pv).is_some_and(|it| it.has_claim())
                && old.claim_name() == volume.bound_claim().map(|claim| &*claim.name)
                && self.view.identity.owns_record(old)
        };
        for past in store.records.near(path).iter().filter(is_earlier_life).filter(|_| volume.has_claim()) {
            pass_on(self.view, store, past, volume).await?;
        }
        let live = live_record(volume, path, earlier.as_deref(), &self.view.identity);
        let claim = volume.bound_claim().and_then(|claim| self.view.cache.living_claim(claim));
        let record = Record {
            origin: self.origin(volume, earlier.as_deref(), &live).await?,
            released_at: (volume.phase == Phase::Released).then_some(released_at),
            claim_metadata: claim.map_or(live.claim_metadata.clone(), |claim| claim.metadata.clone()),
            ..live
        };
        store.records.save(guard, record).await?;
        store.records.of_former_clusters(&volume.name).for_each(|former| self.records.add(former.key()));
        renamed.inspect(|record| self.records.add(record.key()));
        Ok(())
    }
}
