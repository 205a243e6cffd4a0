//! The records on the export, of every cluster, in memory.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{
    export::{ChangeStamp, Export, FsError},
    model::{
        kubernetes::identity::Identity,
        paths::{export_path::ExportPath, index::PathIndex},
        records::record::{Record, RecordKey, State},
    },
};

/// A server's clock may be this coarse, so a folder can change within it and keep its time.
const CLOCK_TICK: Duration = Duration::from_secs(2);

struct Entry {
    /// Absent for a damaged file.
    record: Option<Arc<Record>>,
    /// Of the file, if we read the record and did not write it.
    stamp: Option<ChangeStamp>,
    saved: bool,
    /// The last scan that listed the file.
    listed: u32,
}

struct Folder {
    stamp: ChangeStamp,
    since: Instant,
    /// It has been scanned after its time could last have stood still.
    settled: bool,
}

#[derive(Default)]
struct Contents {
    entries: HashMap<RecordKey, Entry>,
    paths: PathIndex<RecordKey>,
    folders: HashMap<Arc<str>, Folder>,
    /// The number of the scan that may still make changes.
    scan: u32,
    /// The last scan that came to its end.
    finished: u32,
    /// What we changed since that scan began, and know better than it does.
    touched: HashSet<RecordKey>,
    /// We lead, and have read our own records since. Nobody else writes them, so they need no second look.
    trusted: bool,
}

#[derive(Default)]
pub struct RecordCache(Mutex<Contents>);

impl Contents {
    fn set(&mut self, key: &RecordKey, entry: Option<Entry>) {
        let place = |entry: Option<&Entry>| Some(entry?.record.as_ref()?.directory());
        self.paths.relocate(key, place(self.entries.get(key)), place(entry.as_ref()));
        match entry {
            Some(entry) => self.entries.insert(key.clone(), entry),
            None => self.entries.remove(key),
        };
    }

    fn remove_where(&mut self, unwanted: impl Fn(&Self, &RecordKey, &Entry) -> bool) -> usize {
        let keys: Vec<_> =
            self.entries.iter().filter(|(key, it)| unwanted(self, key, it)).map(|it| it.0.clone()).collect();
        keys.iter().for_each(|key| self.set(key, None));
        keys.len()
    }

    /// The files of these entries are gone. That of a live volume of ours is to be written again.
    fn lose(&mut self, identity: &Identity, is_gone: impl Fn(&RecordKey, &Entry) -> bool) {
        self.remove_where(|contents, key, entry| is_gone(key, entry) && !contents.knows_best(key, identity));
        for (key, entry) in &mut self.entries {
            let is_live = entry.record.as_ref().is_some_and(|record| record.state == State::Live);
            entry.saved &= !(is_live && is_gone(key, entry) && !self.touched.contains(key));
        }
    }

    fn knows_best(&self, key: &RecordKey, identity: &Identity) -> bool {
        let is_own = |record: &Arc<Record>| key.cluster == identity.cluster && identity.owns_record(record);
        let entry = self.entries.get(key);
        self.touched.contains(key)
            || entry.is_some_and(|it| !it.saved || self.trusted && it.record.as_ref().is_some_and(is_own))
    }
}

impl RecordCache {
    pub fn get(&self, key: &RecordKey) -> Option<Arc<Record>> {
        self.0.lock().entries.get(key)?.record.clone()
    }

    /// The record, if the export has it as memory does.
    pub fn saved(&self, key: &RecordKey) -> Option<Arc<Record>> {
        self.0.lock().entries.get(key).filter(|entry| entry.saved)?.record.clone()
    }

    pub fn unsaved(&self) -> Vec<RecordKey> {
        self.0.lock().entries.iter().filter(|(_, entry)| !entry.saved).map(|(key, _)| key.clone()).collect()
    }

    pub fn select(&self, wanted: impl Fn(&Record) -> bool) -> Vec<Arc<Record>> {
        self.0
            .lock()
            .entries
            .values()
            .filter_map(|entry| entry.record.as_ref())
            .filter(|it| wanted(it))
            .cloned()
            .collect()
    }

    /// The records whose data is at, above or inside a path.
    pub fn near(&self, path: &ExportPath) -> Vec<Arc<Record>> {
        let contents = self.0.lock();
        contents.paths.related(path).iter().filter_map(|key| contents.entries.get(key)?.record.clone()).collect()
    }

    pub fn put(&self, record: Arc<Record>, saved: bool) {
        let (mut contents, key) = (self.0.lock(), record.key());
        contents.set(&key, Some(Entry { record: Some(record), stamp: None, saved, listed: 0 }));
        contents.touched.insert(key);
    }

    pub fn remove(&self, key: &RecordKey) {
        let mut contents = self.0.lock();
        contents.set(key, None);
        contents.touched.insert(key.clone());
    }

    pub fn is_trusted(&self) -> bool {
        self.0.lock().trusted
    }

    pub fn trust(&self) {
        self.0.lock().trusted = true;
    }

    /// Another leader may write from now on.
    pub fn distrust(&self) {
        let mut contents = self.0.lock();
        contents.trusted = false;
        if contents.remove_where(|_, _, entry| !entry.saved) > 0 {
            contents.folders.clear();
        }
    }

    /// The numbers of the last scan that began, and of the last that ended well.
    pub fn scans(&self) -> (u32, u32) {
        let contents = self.0.lock();
        (contents.scan, contents.finished)
    }

    /// Reads what has changed on the export. Blocks.
    pub fn scan(&self, export: &Export, identity: &Identity) -> Result<(), FsError> {
        let scan = {
            let mut contents = self.0.lock();
            contents.touched = HashSet::new();
            contents.scan += 1;
            contents.scan
        };
        let folders = export.record_folders()?;
        for (cluster, stamp) in &folders {
            let known =
                self.0.lock().folders.get(cluster).filter(|it| it.stamp == *stamp).map(|it| (it.since, it.settled));
            let (since, settled) = known.unwrap_or((Instant::now(), false));
            if !settled {
                let folder = Folder { stamp: *stamp, since, settled: since.elapsed() > CLOCK_TICK };
                self.scan_folder(export, identity, cluster, scan)?;
                self.during(scan, |contents| _ = contents.folders.insert(cluster.clone(), folder));
            }
        }
        self.during(scan, |contents| {
            let exists = |cluster: &Arc<str>| folders.iter().any(|(found, _)| found == cluster);
            if !contents.folders.keys().chain([&identity.cluster]).all(exists) {
                contents.folders.retain(|cluster, _| exists(cluster));
                contents.lose(identity, |key, _| !exists(&key.cluster));
            }
            contents.finished = scan;
        });
        Ok(())
    }

    /// A scan that hung, and has been overtaken, changes nothing.
    fn during(&self, scan: u32, change: impl FnOnce(&mut Contents)) {
        let mut contents = self.0.lock();
        if contents.scan == scan {
            change(&mut contents);
        }
    }

    fn scan_folder(&self, export: &Export, identity: &Identity, cluster: &Arc<str>, scan: u32) -> Result<(), FsError> {
        let is_known = |key: &RecordKey, stamp: Option<ChangeStamp>| {
            let mut contents = self.0.lock();
            let entry = contents.entries.get_mut(key).map(|entry| {
                entry.listed = entry.listed.max(scan);
                entry.stamp
            });
            stamp.is_some() && entry == Some(stamp) || contents.knows_best(key, identity)
        };
        export.scan_records(cluster, is_known, |key, stamp, record| {
            self.during(scan, |contents| {
                if !contents.knows_best(&key, identity) {
                    // Keyed by the record's own text, which then is in memory once.
                    let key = record.as_ref().map_or(key, Record::key);
                    let entry = Entry { record: record.map(Arc::new), stamp: Some(stamp), saved: true, listed: scan };
                    contents.set(&key, Some(entry));
                }
            });
        })?;
        self.during(scan, |contents| {
            contents.lose(identity, |key, entry| entry.listed != scan && key.cluster == *cluster)
        });
        Ok(())
    }
}
