//! Nothing reports a change that is made on the server, so the records are looked at now and then.

use std::time::Duration;

use tokio::time::sleep;

use super::{queues::Queues, view::ClusterView};
use crate::{
    model::records::record::{Record, RecordKey, State},
    store::handle::Store,
    telemetry::health::Health,
};

/// How often the folders are listed, and the records that need work are queued.
pub const SWEEP_PAUSE: Duration = Duration::from_secs(30);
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
