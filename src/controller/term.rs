//! One spell of leadership: its queues, its locks, and its right to write. All end together.

use std::{
    collections::HashSet,
    ops::Deref,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::Mutex;

use super::{
    classes::MountChecks,
    jobs::Jobs,
    locks::PathLocks,
    queue::{Queue, Step, queue},
    replica::Replica,
    view::View,
};
use crate::{
    cluster::{election::LeaseGuard, events::Events, writes::Writer},
    export::{Erased, FsError, WriteGate},
    model::{
        error::ReconcileError,
        paths::export_path::ExportPath,
        reclaim::error::ReclaimError,
        records::record::{Record, RecordKey},
    },
    telemetry::metrics::Operation,
};

const LIST_DEADLINE: Duration = Duration::from_secs(30);

pub struct Term {
    view: View,
    pub replica: Arc<Replica>,
    pub events: Events,
    pub writer: Writer,
    pub paths: PathLocks,
    record_files: PathLocks,
    pub erasures: Jobs<Erased>,
    /// Each gives the inode of its copy.
    pub copies: Jobs<u64>,
    pub mount_checks: MountChecks,
    pub claims: Queue<Arc<str>>,
    pub volumes: Queue<Arc<str>>,
    pub records: Queue<RecordKey>,
    pub classes: Queue<String>,
    /// The claims that a change elsewhere may let through.
    pub held_up: Mutex<HashSet<Arc<str>>>,
}

impl Deref for Term {
    type Target = View;

    fn deref(&self) -> &View {
        &self.view
    }
}

impl Term {
    /// Works until it is dropped.
    pub async fn serve(replica: &Arc<Replica>, view: &View, lease_guard: &LeaseGuard) {
        // A write of an earlier term could change what this one reads.
        WriteGate::settled().await;
        let ((claims, on_claims), (volumes, on_volumes)) = (queue(), queue());
        let ((records, on_records), (classes, on_classes)) = (queue(), queue());
        let (fenced, client) = (lease_guard.clone(), replica.settings.client.clone());
        let fence = WriteGate::new(move || fenced.holds());
        let term = Self {
            view: view.through(view.export.behind(fence.clone())),
            replica: replica.clone(),
            events: replica.events.clone(),
            writer: Writer { client, cache: view.cache.clone(), lease_guard: lease_guard.clone() },
            paths: PathLocks::default(),
            record_files: PathLocks::default(),
            erasures: Jobs::new(view.export.clone(), fence.clone(), 8),
            copies: Jobs::new(view.export.clone(), fence, 4),
            mount_checks: MountChecks::new(view.identity.address.host()),
            held_up: Mutex::default(),
            claims,
            volumes,
            records,
            classes,
        };
        tokio::join!(
            term.follow_changes(),
            on_claims.work(32, async |key| term.when_well(term.reconcile_claim(key)).await),
            on_volumes.work(16, async |name| term.when_well(term.reconcile_volume(name)).await),
            on_records.work(4, async |key| term.when_well(term.reconcile_record(key)).await),
            on_classes.work(2, async |name| term.reconcile_class(name).await),
            term.sweep_records(),
            term.measure_usage(),
        );
    }

    async fn when_well(&self, reconcile: impl Future<Output = Step>) -> Step {
        self.replica.health.well().await;
        reconcile.await
    }

    /// Reads what earlier leaders wrote, once.
    pub async fn load_records(&self) -> Result<(), FsError> {
        if !self.ledger.is_trusted() {
            self.refresh_records().await?;
            self.ledger.trust();
        }
        Ok(())
    }

    /// Before a step that rests on the absence of other PVs.
    pub async fn await_all_volumes(&self) -> Result<(), ReconcileError> {
        let listed = tokio::time::timeout(LIST_DEADLINE, self.cache.volumes_current()).await;
        listed.map_err(|_| ReclaimError::VolumesUnknown.into())
    }

    /// Counts from now on. If it cannot be written, that is tried again.
    pub async fn keep(&self, record: Record) -> Result<(), FsError> {
        let key = record.key();
        if self.ledger.get(&key).is_none_or(|known| *known != record) {
            self.ledger.put(Arc::new(record), false);
        }
        let saved = self.save(&key).await;
        saved.inspect_err(|_| self.records.add_after(key, Duration::from_millis(100)))
    }

    /// For a record whose loss must not hold up the work.
    pub async fn keep_eventually(&self, record: Record) {
        if let Err(fault) = self.keep(record).await {
            tracing::warn!(cause = %fault, "a record is not written yet");
        }
    }

    /// Writes the record, unless the export has it.
    pub async fn save(&self, key: &RecordKey) -> Result<(), FsError> {
        let _file = self.record_files.lock([ExportPath::default().child(&key.tag)]).await;
        let Some(record) = self.ledger.get(key).filter(|_| self.ledger.saved(key).is_none()) else { return Ok(()) };
        let written = record.clone();
        self.on_export(move |export| export.write_record(&written)).await?;
        if self.ledger.get(key).is_some_and(|newest| Arc::ptr_eq(&newest, &record)) {
            self.ledger.put(record, true);
        }
        Ok(())
    }

    /// An administrator may edit or remove an archive's record, to keep the archive. Returns whether one has.
    pub async fn take_edit(&self, archive: &Record) -> Result<bool, FsError> {
        let (key, read) = (archive.key(), archive.key());
        let _file = self.record_files.lock([ExportPath::default().child(&key.tag)]).await;
        let stored = self.on_export(move |export| export.read_record(&read)).await?;
        if self.ledger.saved(&key).is_none() || stored.as_ref() == Some(archive) {
            return Ok(false);
        }
        match stored {
            Some(stored) => self.ledger.put(stored.into(), true),
            None => self.ledger.remove(&key),
        }
        Ok(true)
    }

    pub async fn forget(&self, key: &RecordKey) -> Result<(), FsError> {
        let (_file, removed) = (self.record_files.lock([ExportPath::default().child(&key.tag)]).await, key.clone());
        self.on_export(move |export| export.remove_record(&removed)).await?;
        self.ledger.remove(key);
        self.wake_claims();
        Ok(())
    }

    pub async fn rename(&self, from: &ExportPath, inode: u64, to: &ExportPath) -> Result<(), FsError> {
        let (from, to) = (from.clone(), to.clone());
        self.on_export(move |export| export.rename(&from, inode, &to)).await
    }

    pub async fn remove_if_empty(&self, path: &ExportPath) -> Result<bool, FsError> {
        let path = path.clone();
        self.on_export(move |export| export.remove_if_empty(&path)).await
    }

    pub fn wake_claims(&self) {
        self.held_up.lock().drain().for_each(|key| self.claims.add(key));
    }

    /// `since` is when the work began, which may be several attempts ago.
    pub fn count_success(&self, operation: Operation, since: Timestamp) {
        let took = Timestamp::now().duration_since(since).try_into().unwrap_or_default();
        self.replica.metrics.count(operation, true, took);
    }

    pub async fn counting_failure(&self, operation: Operation, attempt: impl Future<Output = Step>) -> Step {
        let (started, step) = (Instant::now(), attempt.await);
        if matches!(step, Err(ReconcileError::Failed(_))) {
            self.replica.metrics.count(operation, false, started.elapsed());
        }
        step
    }
}
