//! The records of every cluster on the export, in memory. Nothing here does I/O.
//!
//! The cache keeps two things apart: what each file held when it was last read or written, and the changes that we
//! have not written yet. Readers see the change if there is one, and otherwise the file.
//!
//! While we lead, nobody else should write our records. If one differs from what we remember, the export has
//! *diverged*, as after a restore. The cache then guarantees rule 13:
//!
//! - it takes the export's version, and drops our unsaved change;
//! - its generation grows, so that work which began earlier starts over;
//! - it asks for all records to be read again.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use super::{record_index::RecordIndex, record_map::RecordMap};
use crate::{
    export::ChangeStamp,
    model::{
        intern::Interner,
        kubernetes::{claim_metadata::ClaimMetadata, identity::Identity, objects::VolumeSpec},
        paths::export_path::ExportPath,
        records::{
            age::{LONGEST_WATCH, Seen},
            file::{RecordFile, after_divergence},
            record::{Origin, Record, RecordKey, State},
        },
    },
};

/// Times are counted in this unit, since an `Instant` for each of 100,000 records would take too much memory.
const TICK: Duration = Duration::from_millis(100);

struct File {
    /// Absent if the file is damaged or not understood.
    record: Option<Arc<Record>>,
    stamp: ChangeStamp,
    /// The last scan that listed it.
    listed: u32,
    /// When the record came to its present state, in `TICK`s since the cache was made.
    seen_at: u32,
}

/// How a file that was read compares with what the cache remembered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Observed {
    Same,
    /// It is another cluster's or another provisioner's, or we do not lead.
    News,
    Diverged,
}

pub struct RecordCache {
    identity: Arc<Identity>,
    files: RecordMap<File>,
    unsaved: HashMap<RecordKey, Arc<Record>>,
    /// The paths that each record holds that we cannot understand.
    unknown: HashMap<RecordKey, Vec<ExportPath>>,
    /// Records that came back with a restore, and when. Their directories may follow hours later.
    awaiting_data: HashMap<RecordKey, Instant>,
    index: RecordIndex,
    /// Most records have the same provisioner and spec, so each is kept once.
    provisioners: Interner<str>,
    specs: Interner<VolumeSpec>,
    claim_metadata: Interner<ClaimMetadata>,
    origins: Interner<Origin>,
    /// We lead, and have read the records since. Nobody else should write ours.
    is_trusted: bool,
    started: Instant,
    /// When we began to lead, or the export last diverged.
    watched_since: Instant,
    generation: u64,
    must_reread: bool,
    /// The files that are being read or written one by one.
    in_use: HashSet<RecordKey>,
    /// The files that have been in use since the present scan began. What it reads of them may be out of date.
    touched: HashSet<RecordKey>,
    /// The number of the present scan. One that hung and was overtaken changes nothing.
    scan: u32,
}

impl RecordCache {
    pub fn new(identity: Arc<Identity>) -> Self {
        Self {
            identity,
            files: RecordMap::new(),
            unsaved: HashMap::new(),
            unknown: HashMap::new(),
            awaiting_data: HashMap::new(),
            index: RecordIndex::default(),
            provisioners: Interner::default(),
            specs: Interner::default(),
            claim_metadata: Interner::default(),
            origins: Interner::default(),
            is_trusted: false,
            started: Instant::now(),
            watched_since: Instant::now(),
            generation: 0,
            must_reread: false,
            in_use: HashSet::new(),
            touched: HashSet::new(),
            scan: 0,
        }
    }

    pub fn get(&self, key: &RecordKey) -> Option<Arc<Record>> {
        self.unsaved.get(key).cloned().or_else(|| self.stored(key))
    }

    /// The record as the export has it.
    pub fn stored(&self, key: &RecordKey) -> Option<Arc<Record>> {
        self.files.get(key)?.record.clone()
    }

    pub fn stamp(&self, key: &RecordKey) -> Option<ChangeStamp> {
        self.files.get(key).map(|file| file.stamp)
    }

    pub fn unsaved(&self) -> &HashMap<RecordKey, Arc<Record>> {
        &self.unsaved
    }

    pub fn index(&self) -> &RecordIndex {
        &self.index
    }

    pub fn is_unknown(&self, key: &RecordKey) -> bool {
        self.unknown.contains_key(key)
    }

    /// Each path that a record holds that we cannot understand.
    pub fn unknown(&self) -> impl Iterator<Item = (&RecordKey, &ExportPath)> {
        self.unknown.iter().flat_map(|(key, paths)| paths.iter().map(move |path| (key, path)))
    }

    /// The file that follows `key`, for going through all of them slowly.
    pub fn next_key(&self, key: &RecordKey) -> Option<RecordKey> {
        self.files.key_after(key)
    }

    /// Rounded up, so that nothing seems to have been seen for longer than it has.
    fn ticks(&self) -> u32 {
        u32::try_from(self.started.elapsed().as_millis().div_ceil(TICK.as_millis())).unwrap_or(u32::MAX)
    }

    /// For how long, until `now`, a record has been known in its present state.
    pub fn seen(&self, key: &RecordKey, now: Instant) -> Seen {
        self.files.get(key).map(|file| self.seen_of(file, now)).unwrap_or_default()
    }

    fn seen_of(&self, file: &File, now: Instant) -> Seen {
        let at_all = now.duration_since(self.started).saturating_sub(TICK * file.seen_at);
        Seen { at_all, as_leader: at_all.min(now.duration_since(self.watched_since)) }
    }

    /// Each record as the export has it, and for how long it has been known.
    pub fn all_seen(&self, now: Instant) -> impl Iterator<Item = (&Record, Seen)> {
        self.files.values().filter_map(move |file| Some((file.record.as_deref()?, self.seen_of(file, now))))
    }

    /// Whether a restore has just brought this record back, and its directory has not been seen since.
    pub fn awaits_data(&self, key: &RecordKey) -> bool {
        self.awaiting_data.get(key).is_some_and(|since| since.elapsed() < LONGEST_WATCH)
    }

    pub(super) fn data_seen(&mut self, key: &RecordKey) {
        self.awaiting_data.remove(key);
    }

    pub fn is_trusted(&self) -> bool {
        self.is_trusted
    }

    pub fn must_reread(&self) -> bool {
        self.must_reread
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub(super) fn trust(&mut self) {
        if !self.is_trusted {
            self.watched_since = Instant::now();
        }
        self.is_trusted = true;
    }

    /// Another leader may write from now on.
    pub(super) fn distrust(&mut self) {
        self.is_trusted = false;
        for key in Vec::from_iter(self.unsaved.keys().cloned()) {
            self.change(&key, |cache| drop(cache.unsaved.remove(&key)));
        }
    }

    /// Makes a change to one record, and keeps the index in step.
    fn change(&mut self, key: &RecordKey, change: impl FnOnce(&mut Self)) {
        self.get(key).inspect(|old| self.index.remove(old));
        change(self);
        self.get(key).inspect(|new| self.index.insert(new));
    }

    fn shared(&mut self, mut record: Record) -> Arc<Record> {
        self.provisioners.share(&mut record.provisioner);
        self.specs.share(&mut record.spec);
        record.claim_metadata.iter_mut().for_each(|metadata| self.claim_metadata.share(metadata));
        record.origin.iter_mut().for_each(|origin| self.origins.share(origin));
        Arc::new(record)
    }

    /// Notes a change that is still to be written.
    pub(super) fn want(&mut self, record: Record) {
        let key = record.key();
        let known = self.get(&key);
        let now = self.ticks();
        if let Some(file) =
            self.files.get_mut(&key).filter(|_| known.as_ref().is_none_or(|known| known.state != record.state))
        {
            file.seen_at = now;
        }
        if known.as_deref() != Some(&record) {
            let record = self.shared(record);
            self.change(&key, |cache| drop(cache.unsaved.insert(key.clone(), record)));
        }
    }

    /// Notes that we have written this record.
    pub(super) fn written(&mut self, record: &Arc<Record>, stamp: ChangeStamp) {
        let key = record.key();
        self.change(&key, |cache| {
            cache.set_file(key.clone(), Some(record.clone()), stamp);
            if cache.unsaved.get(&key) == Some(record) {
                cache.unsaved.remove(&key);
            }
        });
    }

    /// Notes that we have removed this record.
    pub(super) fn removed(&mut self, key: &RecordKey) {
        self.change(key, |cache| {
            cache.files.remove(key);
            cache.awaiting_data.remove(key);
            cache.unsaved.remove(key);
        });
    }

    fn set_file(&mut self, key: RecordKey, record: Option<Arc<Record>>, stamp: ChangeStamp) {
        // The old key is removed too, so that the PV's name is in memory only once.
        let old = self.files.remove(&key);
        // All that the first scan finds counts as seen at one moment.
        let seen_at =
            old.map_or_else(|| if self.scan <= 1 && !self.is_trusted { 0 } else { self.ticks() }, |old| old.seen_at);
        self.files.insert(key, File { record, stamp, listed: self.scan, seen_at });
    }

    /// Takes in what a file holds now, or that it is missing.
    pub(super) fn observe(&mut self, key: &RecordKey, file: Option<(RecordFile, ChangeStamp)>) -> Observed {
        let stamp = file.as_ref().map(|(_, stamp)| *stamp);
        let (record, unknown) = match file {
            Some((RecordFile::Record(record), _)) => (Some(record), None),
            Some((RecordFile::Unknown(paths), _)) => (None, Some(paths)),
            Some((RecordFile::Damaged { path, .. }, _)) if !self.identity.is_cluster(&key.cluster) => {
                (None, path.map(|path| vec![path]))
            }
            Some((RecordFile::Damaged { .. }, _)) | None => (None, None),
        };
        let known = self.stored(key);
        if known.as_deref() == record.as_ref() && self.unknown.get(key) == unknown.as_ref() {
            match stamp {
                Some(stamp) => self.set_file(known.as_ref().map_or(key.clone(), |known| known.key()), known, stamp),
                None => drop(self.files.remove(key)),
            }
            return Observed::Same;
        }

        let is_unsaved = self.unsaved.contains_key(key);
        let is_ours = known.as_deref().into_iter().chain(&record).any(|record| self.identity.owns_record(record));
        let has_diverged = is_unsaved || (self.is_trusted && is_ours);
        let remembered = self.get(key).filter(|_| has_diverged && unknown.is_none());
        let rewritten = remembered.and_then(|remembered| after_divergence(&remembered, is_unsaved, record.as_ref()));
        let has_come_back =
            record.as_ref().is_some_and(|record| known.is_none_or(|known| known.directory() != record.directory()));
        let record = record.map(|record| self.shared(record));
        self.removed(key);
        match unknown {
            Some(paths) => self.unknown.insert(key.clone(), paths),
            None => self.unknown.remove(key),
        };
        if let Some(stamp) = stamp {
            let own_key = record.as_ref().map_or(key.clone(), |record| record.key());
            self.change(key, |cache| cache.set_file(own_key, record, stamp));
        }
        if !has_diverged {
            return Observed::News;
        }
        rewritten.into_iter().for_each(|record| self.want(record));
        if has_come_back {
            self.awaiting_data.insert(key.clone(), Instant::now());
        }
        self.generation += 1;
        self.watched_since = Instant::now();
        self.must_reread = true;
        Observed::Diverged
    }

    pub(super) fn set_in_use(&mut self, key: &RecordKey, is_in_use: bool) {
        if is_in_use {
            self.in_use.insert(key.clone());
            self.touched.insert(key.clone());
        } else {
            self.in_use.remove(key);
        }
    }

    /// Returns the scan's number.
    pub(super) fn begin_scan(&mut self) -> u32 {
        self.touched = self.in_use.clone();
        self.scan = self.scan.wrapping_add(1);
        self.scan
    }

    pub(super) fn is_newest(&self, scan: u32) -> bool {
        scan == self.scan
    }

    /// Whether what this scan has read of a file may be believed.
    pub(super) fn accepts(&self, scan: u32, key: &RecordKey) -> bool {
        self.is_newest(scan) && !self.touched.contains(key)
    }

    /// Notes that a scan has listed the file. Returns its stamp and its record's state, if it is known.
    pub(super) fn listed(&mut self, scan: u32, key: &RecordKey) -> Option<(ChangeStamp, Option<State>)> {
        let file = self.files.get_mut(key)?;
        file.listed = file.listed.max(scan);
        Some((file.stamp, file.record.as_ref().map(|record| record.state)))
    }

    /// The files of a cluster that this scan has not listed.
    pub(super) fn unlisted(&self, scan: u32, cluster: &Arc<str>) -> Vec<RecordKey> {
        let unlisted = self.files.of_cluster(cluster).filter(|(_, file)| file.listed != scan);
        unlisted.map(|(tag, _)| RecordKey { cluster: cluster.clone(), tag: tag.clone() }).collect()
    }

    pub(super) fn reread_done(&mut self) {
        self.must_reread = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        fixtures::{archive, identity, path, record},
        records::proof::Proof,
    };

    fn observe(cache: &mut RecordCache, file: Option<RecordFile>) -> Observed {
        cache.observe(&record("a").key(), file.map(|file| (file, ChangeStamp::default())))
    }

    /// A leader's cache, with this record on the export.
    fn leading(stored: Record) -> RecordCache {
        let mut cache = RecordCache::new(Arc::new(identity()));
        assert_eq!(observe(&mut cache, Some(RecordFile::Record(stored))), Observed::News);
        cache.trust();
        cache
    }

    fn seen(cache: &RecordCache) -> Option<(State, Proof)> {
        let record = cache.get(&record("a").key());
        assert_eq!(Vec::from_iter(cache.index().all()), Vec::from_iter(&record));
        record.map(|record| (record.state, record.proof))
    }

    #[test]
    fn our_own_writes_are_no_divergence() {
        let mut cache = leading(record("a"));
        cache.want(archive("a"));
        assert_eq!(observe(&mut cache, Some(RecordFile::Record(record("a")))), Observed::Same);
        assert_eq!(seen(&cache), Some((State::Archived, Proof::Sole)));
        assert!(cache.index().near(&path("a")).is_empty());
        cache.written(&Arc::new(archive("a")), ChangeStamp::default());
        assert_eq!(observe(&mut cache, Some(RecordFile::Record(archive("a")))), Observed::Same);
        assert!(cache.unsaved().is_empty() && !cache.must_reread());
    }

    #[test]
    fn the_export_outranks_memory() {
        let cases = [
            (record("a"), None, Some((State::Live, Proof::None))),
            (
                record("a"),
                Some(RecordFile::Damaged { cause: String::new(), path: Some(path("a")) }),
                Some((State::Live, Proof::None)),
            ),
            (record("a"), Some(RecordFile::Unknown(vec![path("a")])), None),
            (archive("a"), Some(RecordFile::Record(record("a"))), Some((State::Live, Proof::None))),
            (archive("a"), None, None),
        ];
        for (remembered, file, expected) in cases {
            let mut cache = leading(remembered);
            assert_eq!(observe(&mut cache, file.clone()), Observed::Diverged);
            assert_eq!((seen(&cache), cache.generation(), cache.must_reread()), (expected, 1, true));
            assert_eq!(observe(&mut cache, file), Observed::Same);
        }
    }

    #[test]
    fn another_provisioners_change_is_only_news() {
        let theirs = |record| Record { provisioner: "other".into(), ..record };
        let mut cache = leading(theirs(record("a")));
        assert_eq!(observe(&mut cache, Some(RecordFile::Record(theirs(archive("a"))))), Observed::News);
        assert_eq!((seen(&cache), cache.generation()), (Some((State::Archived, Proof::Sole)), 0));
    }

    #[test]
    fn an_archive_is_watched_anew_by_each_leader_and_after_a_divergence() {
        let changes: [fn(&mut RecordCache); 2] = [
            |cache| {
                cache.distrust();
                cache.trust();
            },
            |cache| {
                let other = Record { pv: "other".into(), ..record("b") };
                cache.observe(&other.key(), Some((RecordFile::Record(other), ChangeStamp::default())));
            },
        ];
        for change in changes {
            let mut cache = leading(archive("a"));
            std::thread::sleep(TICK);
            let before = Instant::now();
            assert!(cache.seen(&archive("a").key(), before).as_leader >= TICK);
            change(&mut cache);
            let seen = cache.seen(&archive("a").key(), before);
            assert!(seen.at_all >= TICK && seen.as_leader.is_zero());
        }
    }

    #[test]
    fn a_former_leader_forgets_what_it_did_not_write() {
        let mut cache = leading(record("a"));
        cache.want(archive("a"));
        cache.distrust();
        assert_eq!(seen(&cache), Some((State::Live, Proof::Sole)));
    }

    #[test]
    fn a_scan_is_not_believed_about_a_file_in_use_nor_once_it_is_overtaken() {
        let mut cache = leading(record("a"));
        let key = record("a").key();
        cache.set_in_use(&key, true);
        let first = cache.begin_scan();
        cache.set_in_use(&key, false);
        assert!(!cache.accepts(first, &key));
        let second = cache.begin_scan();
        assert_eq!([first, second].map(|scan| cache.accepts(scan, &key)), [false, true]);
        assert_eq!(cache.unlisted(second, &key.cluster), [key]);
    }
}
