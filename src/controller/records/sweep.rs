//! Nothing reports a change that is made on the server, so the records are looked at now and then.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tokio::time::sleep;

use crate::{
    controller::{
        mounts::{MountedExport, Mounts},
        unrecorded,
    },
    export::FsError,
    model::{
        kubernetes::objects::VolumeSpec,
        records::{
            age::{self, Seen},
            record::{Record, RecordKey, State},
        },
        settings::parameters,
    },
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
    pub mounts: &'a Mounts,
    pub export: &'a MountedExport,
}

impl RecordSweeper<'_> {
    pub async fn run(&self) {
        tokio::join!(self.sweep(), self.audit());
    }

    /// Nothing new is made on a draining export, so one look tells what a claim may have to wait for.
    async fn read(&self) -> Result<(), FsError> {
        let store = self.export.store();
        store.records.refresh().await?;
        if self.export.check_read().is_err() {
            unrecorded::survey(self.mounts, self.export).await?;
        }
        store.arrivals.load().await
    }

    async fn sweep(&self) {
        let MountedExport { view, queues, .. } = self.export;
        let records = &self.export.store().records;
        loop {
            self.export.well().await;
            records.list_own_folder_next();
            if let Err(error) = self.read().await {
                tracing::warn!(cause = %error, "cannot read the records");
            }
            let is_unsettled = |record: &Record| matches!(record.state, State::Creating | State::Live | State::Erasing);
            let is_orphan = |record: &Record| view.identity.owns_record(record) && !view.has_volume_of(record);
            for record in records.select(|record| is_unsettled(record) && is_orphan(record)) {
                queues.records.add(record.key());
            }
            records.cache().unsaved().keys().for_each(|key| queues.records.add(key.clone()));
            if records.limit_warning().is_some() {
                view.cache.classes().iter().for_each(|class| queues.classes.add(class.name.clone()));
            }
            queue_expiring(self.export);
            sleep(SWEEP_PAUSE).await;
        }
    }

    /// Reads every record again, slowly, and has the directories of ours looked at.
    async fn audit(&self) {
        let MountedExport { view, queues, .. } = self.export;
        let records = &self.export.store().records;
        loop {
            self.export.well().await;
            // The sweep reports what cannot be read.
            drop(records.load().await);
            let mut key = RecordKey::default();
            while let Some(next) = { records.cache().next_key(&key) } {
                key = next;
                self.export.well().await;
                drop(records.verify(&key).await);
                match records.get(&key).filter(|record| view.identity.owns_record(record)) {
                    Some(record) if view.has_volume_of(&record) => queues.volumes.add(record.pv.clone()),
                    Some(record) => queues.records.add(record.key()),
                    None => {}
                }
                sleep(AUDIT_PAUSE).await;
            }
            sleep(SWEEP_PAUSE).await;
        }
    }
}

/// Queues the archives that are due now or soon.
pub fn queue_expiring(export: &MountedExport) {
    let (view, store, queue) = (&export.view, export.store(), &export.queues.records);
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
