//! Nothing reports a change that is made on the server, so the records are looked at now and then.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tokio::time::sleep;

use super::{queue::Queue, queues::Queues, view::ClusterView};
use crate::{
    model::{
        kubernetes::objects::VolumeSpec,
        records::{
            age::{self, Seen},
            record::{Record, RecordKey, State},
        },
        settings::parameters,
    },
    store::handle::Store,
    telemetry::health::Health,
};

/// How often the folders are listed, and the records that need work are queued.
const SWEEP_PAUSE: Duration = Duration::from_secs(30);
/// Archives that are due within this time are queued.
pub const EXPIRY_HORIZON: Duration = SWEEP_PAUSE.saturating_mul(2);
/// More archives than this are queued by later sweeps, which bounds the queue's memory.
const EXPIRIES_AT_ONCE: usize = 10_000;
/// Between two records that are read again, so that many put no more load on the server than a few.
const AUDIT_PAUSE: Duration = Duration::from_millis(50);

pub struct RecordSweeper<'a> {
    pub view: &'a ClusterView,
    pub store: &'a Store,
    pub queues: &'a Queues,
    pub health: &'a Health,
}

impl RecordSweeper<'_> {
    pub async fn run(&self) {
        tokio::join!(self.sweep(), self.audit());
    }

    async fn sweep(&self) {
        let records = &self.store.records;
        loop {
            self.health.well().await;
            records.list_own_folder_next();
            if let Err(error) = records.refresh().await {
                tracing::warn!(cause = %error, "cannot read the records");
            }
            let is_unsettled = |record: &Record| matches!(record.state, State::Creating | State::Live | State::Erasing);
            let is_orphan = |record: &Record| {
                self.view.identity.owns_record(record) && self.view.cache.volume(&record.pv).is_none()
            };
            for record in records.select(|record| is_unsettled(record) && is_orphan(record)) {
                self.queues.records.add(record.key());
            }
            records.cache().unsaved().keys().for_each(|key| self.queues.records.add(key.clone()));
            if records.limit_warning().is_some() {
                self.view.cache.classes().iter().for_each(|class| self.queues.classes.add(class.name.clone()));
            }
            queue_expiring(self.view, self.store, &self.queues.records);
            sleep(SWEEP_PAUSE).await;
        }
    }

    /// Reads every record again, slowly, and has the directories of ours looked at.
    async fn audit(&self) {
        let records = &self.store.records;
        loop {
            self.health.well().await;
            // The sweep reports what cannot be read.
            drop(records.load().await);
            let mut key = RecordKey::default();
            while let Some(next) = { records.cache().next_key(&key) } {
                key = next;
                self.health.well().await;
                drop(records.verify(&key).await);
                match records.get(&key).filter(|record| self.view.identity.owns_record(record)) {
                    Some(record) if self.view.cache.volume(&record.pv).is_some() => {
                        self.queues.volumes.add(record.pv.clone())
                    }
                    Some(record) => self.queues.records.add(record.key()),
                    None => {}
                }
                sleep(AUDIT_PAUSE).await;
            }
            sleep(SWEEP_PAUSE).await;
        }
    }
}

/// Queues the archives that are due now or soon.
pub fn queue_expiring(view: &ClusterView, store: &Store, queue: &Queue<RecordKey>) {
    let classes = view.cache.classes().into_iter().filter(|class| view.identity.owns_class(class));
    let kinds = [false, true].map(|is_scratch| VolumeSpec { is_scratch, ..VolumeSpec::default() });
    let retentions: HashMap<_, _> = classes
        .map(|class| (class.name.clone(), kinds.each_ref().map(|spec| parameters::retention_for(&class, spec))))
        .collect();
    let now = Timestamp::now();
    let is_due_soon = |(record, seen): &(&Record, Seen)| {
        let of_class = retentions.get(&*record.spec.class).and_then(|both| both[usize::from(record.spec.is_scratch)]);
        let left = age::time_left(record, of_class, now, *seen);
        left.is_some_and(|left| left <= EXPIRY_HORIZON) && view.identity.owns_record(record)
    };
    let cache = store.records.cache();
    cache
        .all_seen(Instant::now())
        .filter(is_due_soon)
        .take(EXPIRIES_AT_ONCE)
        .for_each(|(record, _)| queue.add(record.key()));
}
