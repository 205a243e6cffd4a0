//! Reads and writes records, and keeps the cache in step with the export.

use std::sync::Arc;

use super::{
    locks::{PathGuard, PathLocks},
    mount::Mount,
    notice::{Notice, Notifier},
    record_cache::RecordCache,
};
use crate::{
    export::FsError,
    model::{
        error::ReconcileError,
        kubernetes::identity::Identity,
        paths::export_path::ExportPath,
        records::record::{Record, RecordKey},
    },
};

pub struct Records {
    identity: Arc<Identity>,
    mount: Mount,
    pub cache: Arc<RecordCache>,
    /// Held by the one scan that runs.
    scanning: Arc<tokio::sync::Mutex<()>>,
    /// A record's file is read or written by one task at a time.
    files: PathLocks,
    notifier: Notifier,
}

impl Records {
    pub(super) fn new(identity: Arc<Identity>, mount: Mount) -> Self {
        Self {
            identity,
            mount,
            cache: Arc::default(),
            scanning: Arc::default(),
            files: PathLocks::default(),
            notifier: Notifier::default(),
        }
    }

    pub(super) fn for_leader(&self, mount: Mount, notifier: Notifier) -> Self {
        Self {
            cache: self.cache.clone(),
            scanning: self.scanning.clone(),
            notifier,
            ..Self::new(self.identity.clone(), mount)
        }
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// Where this cluster keeps a PV's record.
    pub fn key_of(&self, pv: &Arc<str>) -> RecordKey {
        RecordKey::new(&self.identity.cluster, pv)
    }

    /// The records that former clusters of ours have of a PV.
    pub fn of_former_clusters(&self, pv: &Arc<str>) -> impl Iterator<Item = Arc<Record>> {
        let keys = self.identity.former_clusters.iter().map(|former| RecordKey::new(&former.as_str().into(), pv));
        keys.filter_map(|key| self.cache.get(&key)).filter(|record| self.identity.owns_record(record))
    }

    pub fn of_volume(&self, pv: &Arc<str>) -> Option<Arc<Record>> {
        self.cache.get(&self.key_of(pv)).or_else(|| self.of_former_clusters(pv).next())
    }

    /// Ends after a scan that began after the call. Callers that wait together share one.
    pub async fn refresh(&self) -> Result<(), FsError> {
        let (begun_before, _) = self.cache.scans();
        let _turn = self.scanning.lock().await;
        if self.cache.scans().1 > begun_before {
            return Ok(());
        }
        let cache = self.cache.clone();
        let identity = self.identity.clone();
        self.mount.run(move |export| cache.scan(export, &identity)).await
    }

    /// Reads what earlier leaders wrote, once.
    pub async fn load(&self) -> Result<(), FsError> {
        if !self.cache.is_trusted() {
            self.refresh().await?;
            self.cache.trust();
        }
        Ok(())
    }

    /// Has the controller reconcile a record soon.
    pub fn ask_for_a_look(&self, key: RecordKey) {
        self.notifier.send(Notice::RecordDue(key));
    }

    async fn lock_file(&self, key: &RecordKey) -> PathGuard<'_> {
        self.files.lock([ExportPath::default().child(&key.tag)]).await
    }

    /// Updates the cache at once, then writes the file. A write that fails is tried again later.
    pub async fn save(&self, record: Record) -> Result<(), ReconcileError> {
        let key = record.key();
        if self.cache.get(&key).is_none_or(|known| *known != record) {
            self.cache.put(Arc::new(record), false);
        }
        self.flush(&key).await.inspect_err(|_| self.notifier.send(Notice::RecordDue(key.clone())))
    }

    /// For work that a full export must not hold up.
    pub async fn save_eventually(&self, record: Record) {
        if let Err(error) = self.save(record).await {
            tracing::warn!(cause = %error, "a record is not written yet");
        }
    }

    /// Writes the record, unless the export has it already.
    pub async fn flush(&self, key: &RecordKey) -> Result<(), ReconcileError> {
        let _file = self.lock_file(key).await;
        let Some(record) = self.cache.get(key).filter(|_| self.cache.saved(key).is_none()) else { return Ok(()) };
        let written = record.clone();
        self.mount.run(move |export| export.write_record(&written)).await?;
        if self.cache.get(key).is_some_and(|newest| Arc::ptr_eq(&newest, &record)) {
            self.cache.put(record, true);
        }
        Ok(())
    }

    /// An administrator may edit or remove an archive's record, to keep the archive. Returns whether one has.
    pub async fn take_edit(&self, archive: &Record) -> Result<bool, FsError> {
        let key = archive.key();
        let _file = self.lock_file(&key).await;
        let read = key.clone();
        let stored = self.mount.run(move |export| export.read_record(&read)).await?;
        if self.cache.saved(&key).is_none() || stored.as_ref() == Some(archive) {
            return Ok(false);
        }
        match stored {
            Some(stored) => self.cache.put(stored.into(), true),
            None => self.cache.remove(&key),
        }
        Ok(true)
    }

    pub async fn delete(&self, key: &RecordKey) -> Result<(), ReconcileError> {
        let _file = self.lock_file(key).await;
        let removed = key.clone();
        self.mount.run(move |export| export.remove_record(&removed)).await?;
        self.cache.remove(key);
        self.notifier.send(Notice::RecordDeleted);
        Ok(())
    }
}
