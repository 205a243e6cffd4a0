//! The records as reconcilers use them: questions are answered from the cache, and changes go to the export.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Instant,
};

use jiff::Timestamp;
use parking_lot::MutexGuard;

use super::{
    locks::{PathGuard, PathLocks},
    mount::Mount,
    notice::{Notice, Notifier},
    record_cache::{Observed, RecordCache},
    record_files::{Depth, RecordFiles},
};
use crate::{
    export::{Export, FsError},
    model::{
        error::{Explain, ReconcileError, Retry},
        kubernetes::identity::Identity,
        paths::{export_path::ExportPath, names::is_id},
        records::{
            age,
            record::{Record, RecordKey, State},
        },
    },
};

const MAX_RECORDS: usize = 100_000;

/// Rule 14: the record of this PV is never changed.
#[derive(Debug, thiserror::Error)]
#[error(
    "the record {0}, which is the provisioner's file about a volume, is of a newer release, or has a value that \
     this release does not know"
)]
struct UnknownRecord(String);

impl Explain for UnknownRecord {
    fn fix(&self) -> Option<String> {
        Some(
            "That volume's directory is neither archived nor erased. Upgrade the provisioner, or correct that file"
                .into(),
        )
    }

    fn retry(&self) -> Retry {
        Retry::AfterChange
    }
}

/// Lets callers that wait together share one scan.
#[derive(Default)]
struct ScanTurns {
    begun: AtomicU64,
    /// The number of the last scan that ended well. The one scan that runs holds this lock.
    finished: tokio::sync::Mutex<u64>,
    /// Somebody else may have written to this cluster's folder while we did.
    must_list_own: AtomicBool,
}

pub struct Records {
    identity: Arc<Identity>,
    mount: Mount,
    files: Arc<RecordFiles>,
    scans: Arc<ScanTurns>,
    /// A record's file is read or written by one task at a time.
    file_locks: PathLocks,
    notifier: Notifier,
    leads: bool,
}

impl Records {
    pub(super) fn new(identity: Arc<Identity>, mount: Mount) -> Self {
        Self {
            files: Arc::new(RecordFiles::new(identity.clone())),
            scans: Arc::default(),
            file_locks: PathLocks::default(),
            notifier: Notifier::default(),
            leads: false,
            identity,
            mount,
        }
    }

    pub(super) fn for_leader(&self, mount: Mount, notifier: Notifier) -> Self {
        Self {
            identity: self.identity.clone(),
            files: self.files.clone(),
            scans: self.scans.clone(),
            file_locks: PathLocks::default(),
            leads: true,
            mount,
            notifier,
        }
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// The cache, locked. Do not keep it across an `await`.
    pub fn cache(&self) -> MutexGuard<'_, RecordCache> {
        self.files.cache.lock()
    }

    /// Where this cluster keeps a PV's record.
    pub fn key_of(&self, pv: &Arc<str>) -> RecordKey {
        RecordKey::new(&self.identity.cluster, pv)
    }

    pub fn get(&self, key: &RecordKey) -> Option<Arc<Record>> {
        self.cache().get(key)
    }

    /// The record, if the export has it as memory does.
    pub fn saved(&self, key: &RecordKey) -> Option<Arc<Record>> {
        let cache = self.cache();
        cache.stored(key).filter(|_| !cache.unsaved().contains_key(key))
    }

    /// Goes through all records, so it is not for the work of a single claim or reclaim.
    pub fn select(&self, wanted: impl Fn(&Record) -> bool) -> Vec<Arc<Record>> {
        self.cache().index().all().filter(|record| wanted(record)).cloned().collect()
    }

    /// The records whose data is at, above or inside a path.
    pub fn near(&self, path: &ExportPath) -> Vec<Arc<Record>> {
        self.cache().index().near(path)
    }

    /// The records that former clusters of ours have of a PV.
    pub fn of_former_clusters(&self, pv: &Arc<str>) -> impl Iterator<Item = Arc<Record>> {
        let keys = self.identity.adopted_clusters.iter().map(|former| RecordKey::new(&former.as_str().into(), pv));
        keys.filter_map(|key| self.get(&key)).filter(|record| self.identity.owns_record(record))
    }

    pub fn of_volume(&self, pv: &Arc<str>) -> Option<Arc<Record>> {
        self.get(&self.key_of(pv)).or_else(|| self.of_former_clusters(pv).next())
    }

    /// Our records in a namespace that have this ID, or whose claim or PV has this name.
    pub fn named(&self, namespace: &str, name: &str) -> Vec<Arc<Record>> {
        let pv = name.into();
        let by_pv = self.get(&self.key_of(&pv)).into_iter().chain(self.of_former_clusters(&pv));
        let mut named: Vec<_> = by_pv.filter(|record| record.namespace() == Some(namespace)).collect();
        let cache = self.cache();
        let by_claim = cache.index().starting_at_claim(namespace, name);
        named.extend(by_claim.take_while(|record| record.claim_name() == Some(name)).cloned());
        if is_id(name) {
            named.extend(cache.index().starting_at_claim(namespace, "").filter(|record| record.id() == name).cloned());
        }
        named.retain(|record| self.identity.owns_record(record));
        named
    }

    /// Our archive of a namespace that has this ID. Ask this before the snapshots, some of which may be closed to us.
    pub fn archive(&self, namespace: &str, id: &str) -> Option<Arc<Record>> {
        self.named(namespace, id).into_iter().find(|record| record.state == State::Archived && record.id() == id)
    }

    /// Sorts the archives of one claim name from the oldest.
    pub fn recency(&self, archive: &Record) -> (Timestamp, Timestamp) {
        age::recency(archive, Timestamp::now(), self.cache().seen(&archive.key(), Instant::now()))
    }

    pub fn newest_archive(&self, records: impl IntoIterator<Item = Arc<Record>>) -> Option<Arc<Record>> {
        records.into_iter().filter(|record| record.state == State::Archived).max_by_key(|archive| self.recency(archive))
    }

    /// Past the limit everything still works, for as long as memory lasts.
    pub fn limit_warning(&self) -> Option<String> {
        (self.cache().index().len() > MAX_RECORDS).then(|| {
            format!(
                "the export has more than {MAX_RECORDS} records of volumes and archives, which is all that the chart's memory limit \
                 is sized for. Raise resources.limits.memory by 1 MiB for each 1,000 more, or remove archives"
            )
        })
    }

    /// Has the controller reconcile a record soon.
    pub fn ask_for_a_look(&self, key: RecordKey) {
        self.notifier.send(Notice::RecordDue(key));
    }

    /// Makes the next `refresh` list this cluster's folder, even if we seem to be the only one who writes there.
    pub fn list_own_folder_next(&self) {
        self.scans.must_list_own.store(true, SeqCst);
    }

    /// Another leader may write from now on.
    pub fn distrust(&self) {
        self.cache().distrust();
    }

    fn is_loaded(&self) -> bool {
        let cache = self.cache();
        cache.is_trusted() && !cache.must_reread()
    }

    /// Reads the records if a new leader has not yet, or if the export has diverged. Otherwise it costs nothing.
    pub async fn load(&self) -> Result<(), FsError> {
        if self.is_loaded() { Ok(()) } else { self.refresh().await }
    }

    /// Reads what others have changed. It ends after a scan that began after the call.
    pub async fn refresh(&self) -> Result<(), FsError> {
        let begun_before = self.scans.begun.load(SeqCst);
        let mut finished = self.scans.finished.lock().await;
        while *finished <= begun_before || (self.leads && !self.is_loaded()) {
            let number = self.scans.begun.fetch_add(1, SeqCst) + 1;
            if self.scan().await? {
                *finished = number;
            }
        }
        Ok(())
    }

    /// Returns whether the scan counts.
    async fn scan(&self) -> Result<bool, FsError> {
        let must_list_own = self.scans.must_list_own.swap(false, SeqCst);
        let depth = match self.cache() {
            cache if cache.must_reread() => Depth::Everything,
            cache if self.leads && !cache.is_trusted() => Depth::Stamps,
            _ if must_list_own => Depth::OwnFolder,
            _ => Depth::Changes,
        };
        let files = self.files.clone();
        let notifier = self.notifier.clone();
        let scan = move |export: &Export| files.scan(export, depth, |key| notifier.send(Notice::RecordDue(key)));
        let counts = self.mount.run(scan).await;
        if counts != Ok(true) {
            self.list_own_folder_next();
            return counts;
        }
        if depth == Depth::Everything {
            self.cache().reread_done();
            self.notifier.send(Notice::RecordsReread);
        }
        if self.leads {
            self.cache().trust();
        }
        Ok(true)
    }

    /// Fails if the export has diverged since the lock was taken, because the work rests on what we knew then.
    pub(super) fn check(&self, guard: &PathGuard<'_>) -> Result<(), ReconcileError> {
        if self.cache().generation() == guard.generation { Ok(()) } else { Err(ReconcileError::Outdated) }
    }

    /// Comes before a rename or an erase.
    pub(super) fn check_all_read(&self, guard: &PathGuard<'_>) -> Result<(), ReconcileError> {
        if self.is_loaded() { self.check(guard) } else { Err(ReconcileError::Outdated) }
    }

    /// Fails with `Outdated` if the file was not as the cache had it.
    async fn on_file(
        &self,
        key: &RecordKey,
        call: fn(&RecordFiles, &Export, &RecordKey) -> Result<Observed, FsError>,
    ) -> Result<(), ReconcileError> {
        let _file = self.file_locks.lock([ExportPath::default().child(&key.tag)]).await;
        let files = self.files.clone();
        let moved_key = key.clone();
        match self.mount.run(move |export| call(&files, export, &moved_key)).await? {
            Observed::Same => return Ok(()),
            Observed::Diverged => self.ask_for_a_look(key.clone()),
            Observed::News => {}
        }
        Err(ReconcileError::Outdated)
    }

    /// Reads a record from the export, and fails with `Outdated` if it is not as the cache had it.
    pub async fn verify(&self, key: &RecordKey) -> Result<(), ReconcileError> {
        self.on_file(key, RecordFiles::verify).await
    }

    /// A restore can put an earlier volume's files back at its path, and overwrite its record in place, which no
    /// listing shows. So these records are read before a directory there is erased.
    pub async fn verify_earlier_volumes(&self, path: &ExportPath) -> Result<(), ReconcileError> {
        let earlier = self.cache().index().once_near(path);
        for record in earlier {
            self.verify(&record.key()).await?;
        }
        Ok(())
    }

    /// Comes before a path is given out again. Otherwise a crash could leave a record that claims the new directory.
    pub async fn flush_earlier_volumes(&self, path: &ExportPath) -> Result<(), ReconcileError> {
        let is_earlier = |record: &&Arc<Record>| record.has_left_its_path() && record.path.may_overlap(path);
        let keys: Vec<_> = self.cache().unsaved().values().filter(is_earlier).map(|record| record.key()).collect();
        for key in keys {
            self.flush(&key).await?;
        }
        Ok(())
    }

    /// Updates the cache at once, then writes the file. A write that fails is tried again later.
    pub async fn save(&self, guard: &PathGuard<'_>, record: Record) -> Result<(), ReconcileError> {
        let key = record.key();
        {
            let mut cache = self.cache();
            if cache.generation() != guard.generation {
                return Err(ReconcileError::Outdated);
            }
            if cache.is_unknown(&key) {
                return Err(UnknownRecord(self.mount.export.record_path(&key)).into());
            }
            cache.want(record);
        }
        self.flush(&key).await.inspect_err(|_| self.ask_for_a_look(key.clone()))
    }

    /// For work that a full export must not hold up. It fails only with `Outdated`.
    pub async fn save_eventually(&self, guard: &PathGuard<'_>, record: Record) -> Result<(), ReconcileError> {
        match self.save(guard, record).await {
            Err(ReconcileError::Outdated) => return Err(ReconcileError::Outdated),
            Err(error) => tracing::warn!(cause = %error, "a record is not written yet"),
            Ok(()) => {}
        }
        Ok(())
    }

    /// Writes the record, unless the export has it already.
    pub async fn flush(&self, key: &RecordKey) -> Result<(), ReconcileError> {
        if self.cache().unsaved().contains_key(key) { self.on_file(key, RecordFiles::write).await } else { Ok(()) }
    }

    pub async fn delete(&self, guard: &PathGuard<'_>, key: &RecordKey) -> Result<(), ReconcileError> {
        self.check_all_read(guard)?;
        let record = self.get(key);
        self.on_file(key, RecordFiles::remove).await?;
        record.into_iter().for_each(|record| self.notifier.send(Notice::RecordDeleted(record)));
        Ok(())
    }
}
