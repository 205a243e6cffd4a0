//! Which work each change in the cluster or the store calls for.

use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;

use super::{queues::Queues, record_sweep::queue_expiring, snapshots::schedule::schedule_of, view::ClusterView};
use crate::{
    cluster::{cache::Changed, events::Events},
    model::{
        kubernetes::objects::{Claim, Class, Phase, Volume},
        paths::names::volume_name,
        records::{proof::Proof, record::State},
        snapshots::{schedule::Schedule, snapshot::top_folder},
    },
    store::{handle::Store, notice::Notice},
};

/// Keeps a record that cannot be written from being tried again at once.
const RECORD_PAUSE: Duration = Duration::from_millis(100);

pub struct Triggers<'a> {
    pub view: &'a ClusterView,
    pub store: &'a Store,
    pub events: &'a Events,
    pub queues: &'a Queues,
}

impl Triggers<'_> {
    pub async fn follow_store(&self, mut notices: UnboundedReceiver<Notice>) {
        while let Some(notice) = notices.recv().await {
            match notice {
                Notice::CopyEnded(record) => {
                    record.claim.iter().for_each(|claim| self.queues.claims.add(claim.key()));
                    self.queues.records.add(record.key());
                }
                Notice::EraseEnded(record) => {
                    self.queues.volumes.add(record.pv.clone());
                    self.queues.records.add(record.key());
                }
                Notice::RecordDue(key) => self.queues.records.add_after(key, RECORD_PAUSE),
                Notice::SnapshotRemains(folder) => self.queues.snapshot_folders.add(folder),
                Notice::RecordsReread => self.queue_all_volumes(),
                Notice::RecordDeleted(record) => {
                    self.queues.blocked.wake(&(&*record).into());
                    self.store.limits.is_in_use().then(|| self.queues.volume_gone.notify_one());
                }
            }
        }
    }

    pub async fn follow_cluster(&self) {
        let mut changes = self.view.cache.listen();
        self.view.cache.claims(|_| true).iter().for_each(|claim| self.on_claim(claim));
        self.queue_all_volumes();
        self.queues.snapshot_folders.add(top_folder());
        for class in self.view.cache.classes() {
            self.queues.classes.add(class.name.clone());
            self.queue_schedules(&class);
            self.queue_limits(&class.name);
        }
        while let Some(changed) = changes.recv().await {
            match changed {
                Changed::Claim(claim) => self.on_claim(&claim),
                Changed::Volume(volume) => self.on_volume(&volume),
                Changed::Class(class) => self.on_class(&class),
            }
        }
    }

    fn queue_all_volumes(&self) {
        for volume in self.view.cache.volumes(|volume| self.view.identity.owns_volume(volume)) {
            self.queues.volumes.add(volume.name.clone());
        }
    }

    fn queue_schedules(&self, class: &Class) {
        if self.view.identity.owns_class(class) && matches!(Schedule::of_class(class), Ok(Some(_))) {
            let volumes = self.view.cache.volumes(|volume| *volume.spec.class == class.name);
            volumes.iter().for_each(|volume| self.queues.schedules.add(volume.name.clone()));
        }
    }

    fn may_have_limits(&self, class: &str) -> bool {
        self.store.limits.is_in_use() || self.view.enforces_size(class) == Some(true)
    }

    fn queue_limits(&self, class: &str) {
        if self.may_have_limits(class) {
            let volumes = self.view.cache.volumes(|volume| *volume.spec.class == *class);
            volumes.iter().for_each(|volume| self.queues.limits.add(volume.name.clone()));
        }
    }

    fn on_claim(&self, claim: &Claim) {
        let is_ours = claim.request.as_ref().is_some_and(|request| self.view.identity.answers_to(&request.provisioner));
        if is_ours
            || claim.growth.is_some()
            || claim.has_ignored_annotation()
            || self.view.driver_missed_by(claim).is_some()
        {
            self.queues.claims.add(claim.id.key());
        }
        let record = claim.volume.as_deref().and_then(|pv| self.store.records.of_volume(&pv.into()));
        if let Some(record) = record.filter(|record| record.claim_metadata != claim.metadata) {
            self.queues.volumes.add(record.pv.clone());
        }
        let key = self.store.records.key_of(&volume_name(&claim.id.uid).into());
        if is_ours && self.store.records.get(&key).is_some_and(|record| record.state == State::Creating) {
            self.queues.records.add(key);
        }
    }

    fn on_volume(&self, volume: &Volume) {
        let is_gone = self.view.cache.volume(&volume.name).is_none();
        if self.view.identity.owns_volume(volume) {
            self.events.hold_back_successes();
            if is_gone {
                self.queues.records.add(self.store.records.key_of(&volume.name));
            } else {
                self.queues.volumes.add(volume.name.clone());
                schedule_of(self.view, volume).inspect(|_| self.queues.schedules.add(volume.name.clone()));
            }
            if self.may_have_limits(&volume.spec.class) {
                self.queues.limits.add(volume.name.clone());
                is_gone.then(|| self.queues.volume_gone.notify_one());
            }
            let claim = volume.bound_claim().and_then(|claim| self.view.cache.living_claim(claim));
            claim
                .filter(|claim| is_gone || claim.growth.is_some())
                .inspect(|claim| self.queues.claims.add(claim.id.key()));
        }
        if is_gone && !self.view.identity.owns_volume(volume) && volume.cluster.is_some() {
            // Another install in this cluster keeps its records in the same folder as ours.
            self.store.records.list_own_folder_next();
        }
        if is_gone || volume.phase == Phase::Released {
            self.queues.blocked.wake(&volume.into());
        }
        // A volume whose directory contains this one's has lost its proof.
        let Some(path) = volume.holds.as_ref().filter(|_| !is_gone) else { return };
        for other in self.view.cache.volumes_near(path) {
            let contains = other.holds.as_ref().is_some_and(|theirs| theirs.folded().contains(&path.folded()));
            if contains && other.name != volume.name && other.proof != Some(Proof::Shared) {
                self.queues.volumes.add(other.name.clone());
            }
        }
        for record in self.store.records.near(path) {
            if record.pv != volume.name
                && record.proof != Proof::Shared
                && record.directory().folded().contains(&path.folded())
            {
                self.queues.records.add(record.key());
            }
        }
    }

    fn on_class(&self, class: &Class) {
        self.queues.classes.add(class.name.clone());
        self.queue_schedules(class);
        self.queue_limits(&class.name);
        let claims = self.view.cache.claims(|claim| claim.request.as_ref().is_some_and(|it| it.class == class.name));
        claims.iter().for_each(|claim| self.on_claim(claim));
        let depends = |it: &Volume| *it.spec.class == class.name && (it.is_due() || it.spec.on_delete.is_none());
        self.view.cache.volumes(depends).iter().for_each(|volume| self.queues.volumes.add(volume.name.clone()));
        queue_expiring(self.view, self.store, &self.queues.records);
    }
}
