//! Which work on one export each change in the cluster or in its store calls for.

use std::{sync::Arc, time::Duration};

use tokio::sync::mpsc::UnboundedReceiver;

use super::{mounts::MountedExport, queue::Queue, records::queue_expiring, scheduler::schedule_of};
use crate::{
    cluster::{cache::Changed, events::Events},
    model::{
        kubernetes::objects::{Claim, Class, Phase, Volume},
        paths::{export_path::ExportPath, names::volume_name},
        records::{proof::Proof, record::State},
        snapshots::snapshot::top_folder,
    },
    store::notice::Notice,
};

/// Keeps a record that cannot be written from being tried again at once.
const RECORD_PAUSE: Duration = Duration::from_millis(100);

pub struct Triggers<'a> {
    pub export: &'a MountedExport,
    pub events: &'a Events,
}

impl Triggers<'_> {
    pub async fn follow_store(&self, mut notices: UnboundedReceiver<Notice>) {
        let queues = &self.export.queues;
        while let Some(notice) = notices.recv().await {
            match notice {
                Notice::CopyEnded(record) => {
                    record.claim.iter().for_each(|claim| queues.claims.add(claim.key()));
                    queues.records.add(record.key());
                }
                Notice::EraseEnded(record) => {
                    queues.volumes.add(record.pv.clone());
                    queues.records.add(record.key());
                }
                Notice::RecordDue(key) => queues.records.add_after(key, RECORD_PAUSE),
                Notice::SnapshotRemains(folder) => queues.snapshot_folders.add(folder),
                Notice::RecordsReread => self.for_volumes(|_| true, &queues.volumes),
                Notice::RecordDeleted(record) => {
                    queues.wake_blocked(&(&*record).into());
                    self.export.store().limits.is_in_use().then(|| queues.volume_gone.notify_one());
                }
            }
        }
    }

    pub async fn follow_cluster(&self) {
        let MountedExport { view, queues, .. } = self.export;
        let mut changes = view.cache.listen();
        view.cache.claims(|_| true).iter().for_each(|claim| self.on_claim(claim));
        self.for_volumes(|_| true, &queues.volumes);
        queues.snapshot_folders.add(top_folder());
        view.cache.classes().iter().for_each(|class| self.queue_class(class));
        while let Some(changed) = changes.recv().await {
            match changed {
                Changed::Claim(claim) => self.on_claim(&claim),
                Changed::Volume(volume) => self.on_volume(&volume),
                Changed::Class(class) => self.on_class(&class),
            }
        }
    }

    fn for_volumes(&self, wanted: impl Fn(&Volume) -> bool, queue: &Queue<Arc<str>>) {
        let view = &self.export.view;
        view.cache
            .volumes(|it| wanted(it) && view.attends(it))
            .iter()
            .for_each(|volume| queue.add(volume.name.clone()));
    }

    fn may_have_limits(&self, class: &str) -> bool {
        self.export.store().limits.is_in_use() || self.export.view.enforces_size(class) == Some(true)
    }

    fn queue_class(&self, class: &Class) {
        let MountedExport { view, queues, .. } = self.export;
        let is_of_it = |volume: &Volume| *volume.spec.class == class.name;
        queues.classes.add(class.name.clone());
        for (kind, queue) in queues.scheduled() {
            if view.identity.owns_class(class) && matches!(kind.of_class(class), Ok(Some(_))) {
                self.for_volumes(is_of_it, queue);
            }
        }
        if self.may_have_limits(&class.name) {
            self.for_volumes(is_of_it, &queues.limits);
        }
    }

    fn on_claim(&self, claim: &Claim) {
        let MountedExport { view, queues, .. } = self.export;
        let store = self.export.store();
        let is_ours = claim.request.as_ref().is_some_and(|request| view.identity.answers_to(&request.provisioner));
        let needs_work = is_ours
            || claim.growth.is_some()
            || claim.has_ignored_annotation()
            || view.driver_missed_by(claim).is_some();
        if needs_work && view.attends_claim(claim) {
            queues.claims.add(claim.id.key());
        }
        let record = claim.volume.as_deref().and_then(|pv| store.records.of_volume(&pv.into()));
        if let Some(record) = record.filter(|record| record.claim_metadata != claim.metadata) {
            queues.volumes.add(record.pv.clone());
        }
        let key = store.records.key_of(&volume_name(&claim.id.uid).into());
        if is_ours && store.records.get(&key).is_some_and(|record| record.state == State::Creating) {
            queues.records.add(key);
        }
        if !store.pins.select(|pin| pin.claim == claim.id).is_empty() {
            queues.pins.add(claim.id.key());
        }
    }

    fn on_volume(&self, volume: &Volume) {
        let MountedExport { view, queues, .. } = self.export;
        let records = &self.export.store().records;
        let is_gone = view.cache.volume(&volume.name).is_none();
        let key = records.key_of(&volume.name);
        if view.attends(volume) {
            self.on_own_volume(volume, is_gone);
        } else if view.identity.owns_volume(volume) && records.get(&key).is_some() {
            queues.records.add(key);
        } else if is_gone && !view.identity.owns_volume(volume) && volume.cluster.is_some() {
            // Another install in this cluster keeps its records in the same folder as ours.
            records.list_own_folder_next();
        }
        if let Some(claim) = volume.bound_claim().filter(|_| view.snapshot_read_by(volume).is_some()) {
            queues.pins.add(claim.key());
        }
        if is_gone || volume.phase == Phase::Released {
            queues.wake_blocked(&volume.into());
        }
        view.held_by(volume).filter(|_| !is_gone).inspect(|path| self.queue_sharers(volume, path));
    }

    fn on_own_volume(&self, volume: &Volume, is_gone: bool) {
        let MountedExport { view, queues, .. } = self.export;
        self.events.hold_back_successes();
        if is_gone {
            queues.records.add(self.export.store().records.key_of(&volume.name));
        } else {
            queues.volumes.add(volume.name.clone());
            for (kind, queue) in queues.scheduled() {
                schedule_of(kind, view, volume).inspect(|_| queue.add(volume.name.clone()));
            }
        }
        if self.may_have_limits(&volume.spec.class) {
            queues.limits.add(volume.name.clone());
            is_gone.then(|| queues.volume_gone.notify_one());
        }
        let claim = volume.bound_claim().and_then(|claim| view.cache.living_claim(claim));
        claim.filter(|claim| is_gone || claim.growth.is_some()).inspect(|claim| queues.claims.add(claim.id.key()));
    }

    /// A volume whose directory contains this one's has lost its proof.
    fn queue_sharers(&self, volume: &Volume, path: &ExportPath) {
        let MountedExport { view, queues, .. } = self.export;
        let contains = |theirs: &ExportPath| theirs.folded().contains(&path.folded());
        for other in view.volumes_near(path) {
            if view.held_by(&other).is_some_and(contains)
                && other.name != volume.name
                && other.proof != Some(Proof::Shared)
            {
                queues.volumes.add(other.name.clone());
            }
        }
        for record in self.export.store().records.near(path) {
            if record.pv != volume.name && record.proof != Proof::Shared && contains(&record.directory()) {
                queues.records.add(record.key());
            }
        }
    }

    fn on_class(&self, class: &Class) {
        let MountedExport { view, queues, .. } = self.export;
        self.queue_class(class);
        let claims = view.cache.claims(|claim| claim.request.as_ref().is_some_and(|it| it.class == class.name));
        claims.iter().for_each(|claim| self.on_claim(claim));
        self.for_volumes(
            |it| *it.spec.class == class.name && (it.is_due() || it.spec.on_delete.is_none()),
            &queues.volumes,
        );
        queue_expiring(self.export);
    }
}
