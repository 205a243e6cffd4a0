//! The backup repository, for as long as this replica leads: what it holds, and the turns that work on it takes.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{
            AtomicBool,
            Ordering::{Relaxed, SeqCst},
        },
    },
    time::Duration,
};

use tokio::{
    sync::{Mutex, Notify, RwLock, RwLockWriteGuard, watch},
    time::{Instant, timeout},
};

use super::{long_copy::CancelOnDrop, registry::Registry};
use crate::{
    export::{Progress, Threads, WriteGate},
    model::{
        backups::{
            call::Place,
            catalog::{Catalog, Listing},
            description::{Backup, Description},
            error::BackupError,
            failure::{ResticError, Trouble},
            node::{as_listed, from_top},
        },
        commands::files::FileEntry,
        error::{Explanation, ReconcileError},
        paths::export_path::ExportPath,
    },
    restic::Restic,
};

/// Only we add to this site's backups, so memory stays true. Each listing costs money at some providers.
const READ_PAUSE: Duration = Duration::from_mins(15);
/// The least time between two listings that nobody waits for.
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const WORKER_START: Duration = Duration::from_secs(15);
const FIRST_READ: Duration = Duration::from_secs(3);
/// A refusal to delete may have been a passing one.
const REFUSAL_PAUSE: Duration = Duration::from_hours(24);
const LONGEST_QUEUEING: Duration = Duration::from_mins(1);

#[derive(Clone)]
pub struct BackupSettings {
    pub site: Arc<str>,
    pub socket: PathBuf,
}

#[derive(Clone, Default)]
pub struct Known {
    /// From the last listing that has succeeded.
    pub catalog: Option<Arc<Catalog>>,
    /// Why the last one has failed.
    pub trouble: Option<ResticError>,
    /// When the last one began.
    pub read_at: Option<Instant>,
    /// What came of the last deletion, and when.
    pub deletion: Option<(Result<(), BackupError>, Instant)>,
    pub upkeep_trouble: Option<Explanation>,
}

pub struct Repository {
    pub settings: BackupSettings,
    gate: WriteGate,
    pub known: watch::Sender<Known>,
    /// A listing that ran beside a description's writing could lack it, and would then take it out of memory.
    listing: Mutex<()>,
    is_asked_for: Notify,
    /// Shared by backups and checks. restic deletes nothing while one runs, and nor may we take its files for litter.
    pub turns: RwLock<()>,
    /// The IDs of the backups that are being read, each with the claim that this is for.
    pub reading: Registry<(Arc<str>, Arc<str>)>,
    /// The keys of the claims that are being backed up.
    pub sending: Registry<Arc<str>>,
    pub upkeep_due: Notify,
    /// A backup has failed since the upkeep last listed the repository.
    pub may_have_litter: AtomicBool,
    /// A claim has had the event that deletions are refused.
    pub is_refusal_told: AtomicBool,
}

impl BackupSettings {
    /// restic is ended when the gate closes.
    pub(super) fn with_restic<T>(&self, gate: &WriteGate, progress: &Progress, work: impl FnOnce(Restic) -> T) -> T {
        let report = |files, bytes| {
            progress.files.store(files, Relaxed);
            progress.bytes.store(bytes, Relaxed);
        };
        work(Restic { socket: &self.socket, is_wanted: &|| gate.is_open(), report: &report })
    }
}

impl Repository {
    pub fn new(settings: BackupSettings, gate: WriteGate) -> Self {
        Self {
            settings,
            gate,
            known: watch::Sender::default(),
            listing: Mutex::default(),
            is_asked_for: Notify::new(),
            turns: RwLock::default(),
            reading: Registry::default(),
            sending: Registry::default(),
            upkeep_due: Notify::new(),
            may_have_litter: AtomicBool::new(false),
            is_refusal_told: AtomicBool::new(false),
        }
    }

    /// restic is ended when the future is dropped.
    pub async fn run<T: Send + 'static>(
        &self,
        progress: &Arc<Progress>,
        work: impl FnOnce(Restic) -> Result<T, ResticError> + Send + 'static,
    ) -> Result<T, ResticError> {
        let cancel = CancelOnDrop(Arc::default());
        let (is_cancelled, settings, progress) = (cancel.0.clone(), self.settings.clone(), progress.clone());
        let gate = self.gate.and(move || !is_cancelled.load(SeqCst));
        let ran = Threads::background(1).run(move || Ok(settings.with_restic(&gate, &progress, work))).await;
        ran.map_err(|error| ResticError::new(Trouble::Other, error.to_string()))?
    }

    /// What was last seen, even if the repository cannot be read now.
    pub fn last_seen(&self) -> Option<Arc<Catalog>> {
        self.known.borrow().catalog.clone()
    }

    pub async fn read(&self) -> Result<Arc<Catalog>, ResticError> {
        let _alone = self.listing.lock().await;
        let (read_at, last) =
            (Instant::now(), self.last_seen().unwrap_or_else(|| Catalog::new(self.settings.site.clone()).into()));
        let list = move |restic: Restic| {
            let mut listing = Listing::after(&last);
            let gap = restic.list(|listed| listing.add(listed))?;
            Ok(Arc::new(listing.finish(gap)))
        };
        let read = self.run(&Arc::default(), list).await;
        self.known.send_modify(|known| {
            match &read {
                Err(cause) if known.trouble.as_ref() != Some(cause) => {
                    tracing::warn!(%cause, "cannot use the backup repository")
                }
                Ok(_) if known.trouble.is_some() => tracing::info!("can use the backup repository"),
                _ => {}
            }
            known.catalog = read.clone().ok().or(known.catalog.take());
            (known.trouble, known.read_at) = (read.clone().err(), Some(read_at));
        });
        read
    }

    /// Reads it now and then, and when somebody asks. It never ends.
    pub async fn follow(&self) {
        // The worker's container starts a moment after ours, which is no fault to report.
        let give_up_at = Instant::now() + WORKER_START;
        while !self.settings.socket.exists() && Instant::now() < give_up_at {
            tokio::time::sleep(WORKER_START / 100).await;
        }
        let mut failures = 0;
        loop {
            failures = if self.read().await.is_ok() { 0 } else { (failures + 1).min(6) };
            let pause = if failures == 0 { READ_PAUSE } else { SHORTEST_PAUSE * (1 << (failures - 1)) };
            drop(timeout(pause, self.is_asked_for.notified()).await);
        }
    }

    /// Asks for a listing, unless one is recent.
    pub fn doubt(&self) {
        if self.known.borrow().read_at.is_some_and(|at| at.elapsed() >= SHORTEST_PAUSE) {
            self.is_asked_for.notify_one();
        }
    }

    /// Waits this long for a listing that began after the call. Returns whether it has come.
    pub async fn reread_within(&self, patience: Duration) -> bool {
        let (asked_at, mut known) = (Instant::now(), self.known.subscribe());
        self.is_asked_for.notify_one();
        timeout(patience, known.wait_for(|known| known.read_at >= Some(asked_at))).await.is_ok()
    }

    /// Ends once the first listing has, or after this time.
    pub async fn await_first_read(&self, patience: Duration) {
        drop(timeout(patience, self.known.subscribe().wait_for(|known| known.read_at.is_some())).await);
    }

    /// From memory. Rule 26: it fails unless the last listing has succeeded.
    pub async fn catalog(&self) -> Result<Arc<Catalog>, ReconcileError> {
        self.await_first_read(FIRST_READ).await;
        let Known { catalog, trouble, .. } = self.known.borrow().clone();
        match trouble {
            Some(trouble) => {
                self.doubt();
                Err(ReconcileError::Refused(trouble.explanation))
            }
            None => Ok(catalog.ok_or(BackupError::Unread)?),
        }
    }

    /// Gives `take` what a folder of a backup lists, or else the one entry. Returns false if nothing has that path.
    pub async fn browse(
        &self,
        backup: &Backup,
        path: &ExportPath,
        take: impl Fn(FileEntry) + Send + 'static,
    ) -> Result<bool, ResticError> {
        let (Some(data), path) = (backup.data.clone(), path.clone()) else { return Ok(path.is_root()) };
        let list = move |restic: Restic| {
            let (own_path, mut is_found) = (as_listed(&from_top(&path)), path.is_root());
            restic.nodes(&data, Some(&path), |node| {
                is_found = true;
                (node.path != own_path || !node.is_directory()).then(|| take(node.into()));
            })?;
            Ok(is_found)
        };
        self.run(&Arc::default(), list).await
    }

    /// Rule 26: for a backup this is the last write.
    pub async fn describe(&self, description: Description, owner_list: Option<Place>) -> Result<(), ResticError> {
        let _alone = self.listing.lock().await;
        let (site, written) = (self.settings.site.clone(), description.clone());
        let stored_as = self.run(&Arc::default(), move |restic| restic.describe(&site, &written, owner_list)).await?;
        self.known.send_modify(|known| {
            known.catalog = known.catalog.take().map(|it| Arc::unwrap_or_clone(it).with(stored_as, description).into());
        });
        Ok(())
    }

    /// Why nothing is deleted for now.
    pub fn refusal(&self) -> Option<BackupError> {
        self.known.borrow().deletion.clone().filter(|(_, at)| at.elapsed() < REFUSAL_PAUSE)?.0.err()
    }

    /// Later backups wait behind this, so it lets them pass now and then.
    pub async fn await_sole_turn(&self) -> RwLockWriteGuard<'_, ()> {
        loop {
            if let Ok(alone) = timeout(LONGEST_QUEUEING, self.turns.write()).await {
                return alone;
            }
        }
    }

    /// Removes restic snapshots, and sees by `is_left` that they are gone. Their data goes at the next prune.
    pub async fn forget(
        &self,
        _alone: &RwLockWriteGuard<'_, ()>,
        snapshots: Vec<Box<str>>,
        is_left: impl Fn(&Catalog) -> bool,
    ) -> Result<Arc<Catalog>, ReconcileError> {
        let said = self.run(&Arc::default(), move |restic| restic.forget(&snapshots)).await?;
        let catalog = self.read().await?;
        let deletion =
            if is_left(&catalog) { Err(BackupError::RefusesDeletions(said.unwrap_or_default())) } else { Ok(()) };
        self.known.send_modify(|known| known.deletion = Some((deletion.clone(), Instant::now())));
        Ok(deletion.map(|()| catalog)?)
    }

    /// Rule 26: the descriptions go first. The files are then litter, which the upkeep removes if this does not.
    pub async fn delete(
        &self,
        alone: &RwLockWriteGuard<'_, ()>,
        backups: &[Arc<Backup>],
    ) -> Result<(), ReconcileError> {
        let descriptions = backups.iter().map(|backup| backup.stored_as.clone()).collect();
        let is_left = |catalog: &Catalog| backups.iter().any(|backup| catalog.find(None, backup.id()).is_some());
        self.forget(alone, descriptions, is_left).await?;
        self.upkeep_due.notify_one();
        Ok(())
    }
}
