//! Rule 10: long work runs beside the reconcilers, which only start it and collect its result.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use bytesize::ByteSize;
use parking_lot::Mutex;

use crate::export::{Export, FsError, Progress, Threads, WriteGate};

/// A job that ends sooner is not worth an event.
pub const FIRST_REPORT: Duration = Duration::from_secs(1);
const REPORT_PAUSE: Duration = Duration::from_secs(30);

struct Job<T> {
    asked_at: Instant,
    begun: AtomicBool,
    cancelled: AtomicBool,
    progress: Progress,
    reported_at: Mutex<Option<Instant>>,
    result: Mutex<Option<Result<T, FsError>>>,
}

pub struct Running {
    /// The job's progress, when another event about it is due.
    pub report: Option<String>,
    pub look_again: Duration,
}

/// Jobs of one kind. A PV has at most one, which its name identifies.
pub struct Jobs<T> {
    export: Export,
    gate: WriteGate,
    threads: Threads,
    jobs: Mutex<HashMap<Arc<str>, Arc<Job<T>>>>,
}

impl<T: Send + 'static> Jobs<T> {
    pub fn new(export: Export, gate: WriteGate, at_once: usize) -> Self {
        Self { export, gate, threads: Threads::background(at_once), jobs: Mutex::default() }
    }

    pub fn start(
        &self,
        pv: &Arc<str>,
        work: impl FnOnce(&Export, &Progress) -> Result<T, FsError> + Send + 'static,
        when_ended: impl FnOnce() + Send + 'static,
    ) {
        let job = Arc::new(Job {
            asked_at: Instant::now(),
            begun: AtomicBool::new(false),
            cancelled: AtomicBool::new(false),
            progress: Progress::default(),
            reported_at: Mutex::default(),
            result: Mutex::default(),
        });
        self.jobs.lock().insert(pv.clone(), job.clone());
        let gated = job.clone();
        let export = self.export.behind(self.gate.and(move || !gated.cancelled.load(SeqCst)));
        let threads = self.threads.clone();
        let working = job.clone();
        tokio::spawn(async move {
            let result = threads.run(move || {
                working.begun.store(true, SeqCst);
                work(&export, &working.progress)
            });
            let result = result.await;
            *job.result.lock() = Some(result);
            when_ended();
        });
    }

    pub fn has(&self, pv: &str) -> bool {
        self.jobs.lock().contains_key(pv)
    }

    /// The number of files that a running job has dealt with.
    pub fn files(&self, pv: &str) -> Option<u64> {
        let job = self.jobs.lock().get(pv).cloned().filter(|job| job.result.lock().is_none())?;
        Some(job.progress.files.load(SeqCst))
    }

    pub fn running(&self, pv: &str) -> Option<Running> {
        let job = self.jobs.lock().get(pv).cloned().filter(|job| job.result.lock().is_none())?;
        let age = job.asked_at.elapsed();
        let begun = job.begun.load(SeqCst);
        let mut reported_at = job.reported_at.lock();
        let is_time = match *reported_at {
            Some(at) => at.elapsed() >= REPORT_PAUSE.max(age / 4),
            None => age >= if begun { FIRST_REPORT } else { REPORT_PAUSE },
        };
        let report = is_time.then(|| {
            *reported_at = Some(Instant::now());
            match (job.progress.files.load(SeqCst), job.progress.bytes.load(SeqCst)) {
                _ if !begun => "it waits for others to end, since only a few run at once".to_owned(),
                (files, 0) => format!("{files} files so far"),
                (files, bytes) => format!("{files} files and {} so far", ByteSize(bytes)),
            }
        });
        Some(Running { report, look_again: age.clamp(FIRST_REPORT, REPORT_PAUSE) })
    }

    /// Forgets a job that has ended, and returns its result.
    pub fn collect(&self, pv: &str) -> Option<Result<T, FsError>> {
        let mut jobs = self.jobs.lock();
        let result = jobs.get(pv)?.result.lock().take()?;
        jobs.remove(pv);
        Some(result)
    }

    /// Like `collect`, but it leaves the result of a job that has succeeded.
    pub fn collect_failure(&self, pv: &str) -> Option<FsError> {
        let has_failed = self.jobs.lock().get(pv)?.result.lock().as_ref()?.is_err();
        if has_failed { self.collect(pv)?.err() } else { None }
    }

    /// Returns whether the job can write no more. If it still can, ask again.
    pub fn cancel(&self, pv: &str) -> bool {
        let mut jobs = self.jobs.lock();
        let is_over = jobs.get(pv).is_none_or(|job| {
            job.cancelled.store(true, SeqCst);
            !job.begun.load(SeqCst) || job.result.lock().is_some()
        });
        if is_over {
            jobs.remove(pv);
        }
        is_over
    }
}
