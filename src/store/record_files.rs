//! Moves records between the export and the cache. Every call blocks.
//!
//! Rule 13: no record is removed or overwritten unread.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Instant,
};

use parking_lot::Mutex;

use super::{
    folder_changes::FolderChanges,
    record_cache::{Observed, RecordCache},
};
use crate::{
    export::{ChangeStamp, Export, FsError, RawRecord, RecordFolder},
    model::{
        kubernetes::identity::Identity,
        records::{
            file::RecordFile,
            record::{Record, RecordKey, State},
        },
    },
};

/// How closely a scan looks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// Lists the folders that somebody else has changed, and reads the files that are new or replaced.
    Changes,
    /// Lists this cluster's folder in any case.
    OwnFolder,
    /// Lists all folders, and reads the files whose size or times have changed.
    Stamps,
    Everything,
}

pub struct RecordFiles {
    identity: Arc<Identity>,
    pub cache: Mutex<RecordCache>,
    /// Locked only on the export's threads, since a call to the server may be made under it.
    folders: Mutex<HashMap<Arc<str>, FolderChanges>>,
}

/// Keeps a scan from believing what it reads of a file, until it is dropped.
struct InUse<'a>(&'a RecordFiles, &'a RecordKey);

impl Drop for InUse<'_> {
    fn drop(&mut self) {
        self.0.cache.lock().set_in_use(self.1, false);
    }
}

impl RecordFiles {
    pub fn new(identity: Arc<Identity>) -> Self {
        Self { cache: Mutex::new(RecordCache::new(identity.clone())), folders: Mutex::default(), identity }
    }

    fn use_file<'a>(&'a self, key: &'a RecordKey) -> InUse<'a> {
        self.cache.lock().set_in_use(key, true);
        InUse(self, key)
    }

    /// `scan` is the number of the scan that has read the file, if a scan has.
    fn observe(&self, export: &Export, key: &RecordKey, raw: Option<&RawRecord>, scan: Option<u32>) -> Observed {
        let file = raw.map(|raw| (RecordFile::decode(key, &raw.bytes), raw.stamp));
        let mut cache = self.cache.lock();
        if scan.is_some_and(|scan| !cache.accepts(scan, key)) {
            return Observed::Same;
        }
        let path = || export.record_path(key);
        match &file {
            Some((_, stamp)) if cache.stamp(key) == Some(*stamp) => {}
            Some((RecordFile::Damaged { cause, .. }, _)) => {
                tracing::warn!(file = ?path(), ?cause, "ignoring a damaged record")
            }
            Some((RecordFile::Unknown(_), _)) => {
                tracing::warn!(file = ?path(), "cannot understand a record, so it and its directory are left alone");
            }
            _ => {}
        }
        let was_in_step = !cache.must_reread();
        let observed = cache.observe(key, file);
        if observed == Observed::Diverged && was_in_step {
            tracing::warn!(file = ?path(), "a record is not as we wrote it, so all are read again");
        }
        observed
    }

    pub fn verify(&self, export: &Export, key: &RecordKey) -> Result<Observed, FsError> {
        let _in_use = self.use_file(key);
        let raw = export.record_folder(&key.cluster)?.map(|folder| folder.read(key)).transpose()?.flatten();
        Ok(self.observe(export, key, raw.as_ref(), None))
    }

    fn changing<T>(&self, folder: &RecordFolder, change: impl FnOnce() -> T) -> T {
        let stamp = || folder.stamp().ok();
        self.folders.lock().entry(folder.cluster().clone()).or_default().begin_write(stamp, Instant::now());
        let changed = change();
        self.folders.lock().entry(folder.cluster().clone()).or_default().end_write(stamp);
        changed
    }

    /// Writes the unsaved change of a record, unless its file has diverged.
    pub fn write(&self, export: &Export, key: &RecordKey) -> Result<Observed, FsError> {
        let _in_use = self.use_file(key);
        let folder = export.make_record_folder(key)?;
        let old = folder.read(key)?;
        let observed = self.observe(export, key, old.as_ref(), None);
        let record = self.cache.lock().unsaved().get(key).cloned();
        let Some(record) = record.filter(|_| observed == Observed::Same) else { return Ok(observed) };
        // NFS can report a failure for a rename that it has made.
        let stamp = self.changing(&folder, || folder.write(&record, old.as_ref())).or_else(|error| {
            let is_ours =
                |raw: &RawRecord| RecordFile::decode(key, &raw.bytes) == RecordFile::Record(Record::clone(&record));
            folder.read(key).ok().flatten().filter(is_ours).map(|raw| raw.stamp).ok_or(error)
        })?;
        self.cache.lock().written(&record, stamp);
        Ok(Observed::Same)
    }

    /// Removes a record, unless its file has changed or is not understood.
    pub fn remove(&self, export: &Export, key: &RecordKey) -> Result<Observed, FsError> {
        let _in_use = self.use_file(key);
        let folder = export.record_folder(&key.cluster)?;
        let old = folder.as_ref().map(|folder| folder.read(key)).transpose()?.flatten();
        let observed = self.observe(export, key, old.as_ref(), None);
        if observed != Observed::Same || self.cache.lock().is_unknown(key) {
            return Ok(observed);
        }
        if let Some(folder) = &folder {
            let is_gone = || matches!(folder.read(key), Ok(None));
            self.changing(folder, || folder.remove(key))
                .or_else(|error| if is_gone() { Ok(()) } else { Err(error) })?;
        }
        self.cache.lock().removed(key);
        Ok(Observed::Same)
    }

    /// Brings the cache up to date. `on_diverged` hears of each record of ours that was not as we wrote it.
    /// Returns false if a later scan has overtaken this one, as when a replica begins to lead in the middle of one.
    pub fn scan(&self, export: &Export, depth: Depth, on_diverged: impl Fn(RecordKey) + Sync) -> Result<bool, FsError> {
        let began_at = Instant::now();
        let scan = self.cache.lock().begin_scan();
        let is_newest = || self.cache.lock().is_newest(scan);
        let take = |key: &RecordKey, raw: Option<RawRecord>| {
            if self.observe(export, key, raw.as_ref(), Some(scan)) == Observed::Diverged {
                on_diverged(key.clone());
            }
        };
        let take_unlisted = |cluster: &Arc<str>| {
            let unlisted = self.cache.lock().unlisted(scan, cluster);
            for key in unlisted {
                // A listing can miss a file that is being replaced.
                take(&key, export.record_folder(cluster)?.map(|folder| folder.read(&key)).transpose()?.flatten());
            }
            Ok::<_, FsError>(())
        };

        let mut vanished: HashSet<_> = self.folders.lock().keys().cloned().collect();
        for folder in export.record_folders()? {
            let folder = folder?;
            let cluster = folder.cluster();
            vanished.remove(cluster);
            let has_changed =
                self.folders.lock().entry(cluster.clone()).or_default().needs_listing(|| folder.stamp().ok(), began_at);
            if has_changed
                || depth > Depth::OwnFolder
                || (depth == Depth::OwnFolder && *cluster == self.identity.cluster)
            {
                self.read_changed(&folder, depth, scan, take)?;
                if !is_newest() {
                    return Ok(false);
                }
                take_unlisted(cluster)?;
                if is_newest() {
                    self.folders.lock().entry(cluster.clone()).or_default().listed(began_at);
                }
            }
        }
        vanished.iter().try_for_each(take_unlisted)?;
        Ok(is_newest())
    }

    fn read_changed(
        &self,
        folder: &RecordFolder,
        depth: Depth,
        scan: u32,
        take: impl Fn(&RecordKey, Option<RawRecord>) + Sync,
    ) -> Result<(), FsError> {
        let is_wanted = |key: &RecordKey, inode: u64| {
            let mut cache = self.cache.lock();
            // A `creating` record is soon rewritten twice, which can give it its first inode again.
            let is_known = |(stamp, state): (ChangeStamp, _)| stamp.inode == inode && state != Some(State::Creating);
            let is_known = cache.listed(scan, key).is_some_and(is_known);
            cache.accepts(scan, key) && (depth >= Depth::Stamps || !is_known)
        };
        folder.visit(is_wanted, |key| {
            let known = self.cache.lock().stamp(key).filter(|_| depth < Depth::Everything);
            if known.is_none() || known != folder.stamp_of(key) {
                take(key, folder.read(key)?);
            }
            Ok(())
        })
    }
}
