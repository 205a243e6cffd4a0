//! Measures volumes and archives, one at a time and at a slow pace.

use std::time::{Duration, Instant};

use bytesize::ByteSize;
use jiff::Timestamp;
use tokio::time::sleep;

use super::view::ClusterView;
use crate::{
    cluster::events::Events,
    export::{Pace, Progress, Threads},
    model::{
        error::ReconcileError,
        records::record::{Record, State, Usage},
        settings::{parameters::measures_usage, values::bytes},
    },
    store::handle::Store,
    telemetry::{
        health::Health,
        metrics::{Metrics, Operation},
    },
};

/// A new volume gets its first figure within about this time.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// An archive no longer changes, so it is measured once.
fn is_due(record: &Record, interval: Duration) -> bool {
    let measured_at = record.usage.map(|usage| usage.measured_at);
    match record.state {
        State::Live => measured_at.is_none_or(|at| Timestamp::now().duration_since(at).unsigned_abs() >= interval),
        State::Archived => measured_at < record.released_at,
        _ => false,
    }
}

pub struct UsageScanner<'a> {
    pub view: &'a ClusterView,
    pub store: &'a Store,
    pub events: &'a Events,
    pub metrics: &'a Metrics,
    pub health: &'a Health,
}

impl UsageScanner<'_> {
    /// Without an interval it measures nothing.
    pub async fn run(&self, interval: Option<Duration>) {
        let Some(interval) = interval else { return };
        let threads = Threads::background(1);
        loop {
            sleep(interval.min(LONGEST_PAUSE)).await;
            let is_wanted = |record: &Record| {
                self.view.own_class(&record.spec.class).is_none_or(|it| measures_usage(&it) == Ok(true))
            };
            let is_served = |record: &Record| record.is_moved() || self.view.cache.volume(&record.pv).is_some();
            for record in self
                .store
                .records
                .select(|it| is_due(it, interval) && self.view.identity.owns_record(it) && !it.path.is_root())
            {
                self.health.well().await;
                if self.store.records.cache().is_trusted() && is_wanted(&record) && is_served(&record) {
                    let started = Instant::now();
                    let measured = self.measure(&record, &threads).await;
                    self.metrics.count(Operation::Measure, measured.is_ok(), started.elapsed());
                    if let Err(error) = measured {
                        tracing::warn!(pv = ?record.pv, cause = %error, "cannot measure a volume");
                    }
                }
            }
        }
    }

    async fn measure(&self, record: &Record, threads: &Threads) -> Result<(), ReconcileError> {
        let export = self.store.mount.export.clone();
        let directory = record.directory();
        let usage = threads.run(move || export.measure(&directory, Pace::Gentle, &Progress::default())).await?;
        let guard = self.store.lock([record.directory()]).await;
        let Some(record) = self.store.records.get(&record.key()).filter(|now| now.state == record.state) else {
            return Ok(());
        };
        let usage = Usage { over_request: usage.bytes > bytes(&record.spec.size), ..usage };
        let has_crossed = usage.over_request && !record.usage.is_some_and(|earlier| earlier.over_request);
        if let Some(claim) =
            record.claim.as_deref().filter(|claim| has_crossed && self.view.cache.living_claim(claim).is_some())
        {
            let note = format!(
                "at {:.0} the volume held {}, more than the {} requested. NFS enforces no size: delete data, or raise the request",
                usage.measured_at,
                ByteSize(usage.bytes),
                record.spec.size
            );
            self.events.warn(claim, "VolumeOverRequest", &note).await;
        }
        self.store.records.save(&guard, Record { usage: Some(usage), ..Record::clone(&record) }).await
    }
}
