//! Measures volumes and archives, one at a time: slowly as a rule, and at once when the export is filling.

use std::time::{Duration, Instant};

use bytesize::ByteSize;
use jiff::Timestamp;
use tokio::{sync::watch, time::sleep};

use super::{leadership::Leadership, mounts::MountedExport, view::ClusterView};
use crate::{
    cluster::events::Events,
    export::{Pace, Progress, Threads},
    model::{
        error::ReconcileError,
        records::record::{Record, State, Usage},
        settings::{parameters::measures_usage, values::bytes},
        space::{FillingWatch, Growth, Space, culprits},
    },
    store::handle::Store,
    telemetry::metrics::{Metrics, Operation},
};

/// A new volume gets its first figure within about this time.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const FILLING: &str = "ExportFilling";

/// An archive no longer changes, so it is measured once.
fn is_due(record: &Record, interval: Duration) -> bool {
    let measured_at = record.usage.map(|usage| usage.measured_at);
    match record.state {
        State::Live => measured_at.is_none_or(|at| Timestamp::now().duration_since(at).unsigned_abs() >= interval),
        State::Archived => measured_at < record.released_at,
        _ => false,
    }
}

struct UsageScanner<'a> {
    pub view: &'a ClusterView,
    pub store: &'a Store,
    pub events: &'a Events,
    pub metrics: &'a Metrics,
    pub export: &'a MountedExport,
}

/// Nothing is measured without an interval, nor on a draining export.
pub async fn serve(leadership: Leadership<'_>, export: &MountedExport, space: watch::Receiver<Option<Space>>) {
    let Leadership { settings, events, metrics, .. } = leadership;
    let scanner = UsageScanner { view: &export.view, store: export.store(), events, metrics, export };
    if let Some(interval) = settings.usage_interval.filter(|_| !export.named().is_draining()) {
        tokio::join!(scanner.scan_regularly(interval), scanner.scan_when_filling(space));
    }
}

impl UsageScanner<'_> {
    async fn scan_regularly(&self, interval: Duration) {
        let threads = Threads::background(1);
        loop {
            sleep(interval.min(LONGEST_PAUSE)).await;
            self.scan(|record| is_due(record, interval), Pace::Gentle, &threads).await;
        }
    }

    /// The regular figures may be hours old, and would not show who is filling the export.
    async fn scan_when_filling(&self, mut space: watch::Receiver<Option<Space>>) {
        let threads = Threads::background(1);
        let mut filling = FillingWatch::default();
        while space.changed().await.is_ok() {
            self.export.well().await;
            let seen = *space.borrow_and_update();
            let is_loaded = self.store.records.cache().is_trusted();
            if let Some(seen) = seen.filter(|seen| is_loaded && filling.calls_for_scan(*seen)) {
                let scanned = self.scan(|record| record.state == State::Live, Pace::Urgent, &threads).await;
                self.warn_of_filling(seen, &culprits(scanned)).await;
            }
        }
    }

    async fn warn_of_filling(&self, space: Space, culprits: &[Growth]) {
        let Self { view, events, .. } = *self;
        let state = format!(
            "the export {} has {} free of {}, and all its volumes share that space",
            view.address(),
            ByteSize(space.free),
            ByteSize(space.size)
        );
        let named: String = culprits.iter().map(|growth| format!(" The claim {}.", growth.describe())).collect();
        let fix = "To see what takes the space, run `nfs-provisioner volumes --sort used` and `nfs-provisioner \
             archives --sort used` on your workstation";
        for class in view.cache.classes().iter().filter(|class| view.serves_class(class)) {
            events.warn(&**class, FILLING, &format!("{state}.{named} {fix}")).await;
        }
        // A tenant is told of its own claim only.
        for growth in culprits.iter().filter(|growth| growth.bytes() > 0) {
            if let Some(claim) = view.cache.claim(&growth.claim) {
                let note =
                    format!("{state}. The claim {}. Delete the files in it that you do not need", growth.describe());
                events.warn(&claim.id, FILLING, &note).await;
            }
        }
    }

    async fn scan(&self, is_due: impl Fn(&Record) -> bool, pace: Pace, threads: &Threads) -> Vec<Growth> {
        let Self { view, store, .. } = *self;
        let is_wanted =
            |record: &Record| view.own_class(&record.spec.class).is_none_or(|it| measures_usage(&it) == Ok(true));
        let is_served = |record: &Record| {
            record.has_left_its_path() || view.cache.volume(&record.pv).is_some_and(|it| view.locate(&it).is_ok())
        };
        let mut scanned = Vec::new();
        for record in store.records.select(|it| is_due(it) && view.identity.owns_record(it) && !it.path.is_root()) {
            self.export.well().await;
            if !(store.records.cache().is_trusted() && is_wanted(&record) && is_served(&record)) {
                continue;
            }
            let started = Instant::now();
            let measured = self.measure(&record, pace, threads).await;
            self.metrics.count(Operation::Measure, measured.is_ok(), started.elapsed());
            match (measured, record.claim.as_ref().filter(|_| pace == Pace::Urgent)) {
                (Ok(now), Some(claim)) => {
                    let before = record.usage.map_or(0, |usage| usage.bytes);
                    scanned.push(Growth { claim: claim.key(), before, now });
                }
                (Ok(_), None) => {}
                (Err(error), _) => tracing::warn!(pv = ?record.pv, cause = %error, "cannot measure a volume"),
            }
        }
        scanned
    }

    /// Returns the bytes that it uses.
    async fn measure(&self, record: &Record, pace: Pace, threads: &Threads) -> Result<u64, ReconcileError> {
        let started = Timestamp::now();
        let export = self.store.mount.export.clone();
        let directory = record.directory();
        let usage = match self.store.limits.usage(&record.pv, &directory).await? {
            Some(counted) => counted,
            None => threads.run(move || export.measure(&directory, pace, &Progress::default())).await?,
        };
        keep(self.view, self.store, self.events, record, started, usage).await.map(|()| usage.bytes)
    }
}

/// Puts the figure of a scan that began at `started` in the record.
pub async fn keep(
    view: &ClusterView,
    store: &Store,
    events: &Events,
    record: &Record,
    started: Timestamp,
    usage: Usage,
) -> Result<(), ReconcileError> {
    let guard = store.lock([record.directory()]).await;
    let Some(record) = store.records.get(&record.key()).filter(|now| now.state == record.state) else { return Ok(()) };
    if record.usage.is_some_and(|other| (started..usage.measured_at).contains(&other.measured_at)) {
        // A quicker scan has overtaken this one.
        return Ok(());
    }
    let usage = Usage { over_request: usage.bytes > bytes(&record.spec.size) && record.spec.disk.is_none(), ..usage };
    let has_crossed = usage.over_request && !record.usage.is_some_and(|earlier| earlier.over_request);
    if let Some(claim) = record.claim.as_deref().filter(|claim| has_crossed && view.cache.living_claim(claim).is_some())
    {
        let note = format!(
            "at {:.0} the volume held {}, more than the {} requested. No limit stops it: delete data, or raise the request",
            usage.measured_at,
            ByteSize(usage.bytes),
            record.spec.size
        );
        events.warn(claim, "VolumeOverRequest", &note).await;
    }
    store.records.save_eventually(&guard, Record { usage: Some(usage), ..Record::clone(&record) }).await
}
