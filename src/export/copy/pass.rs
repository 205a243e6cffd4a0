//! What the threads of one walk over a source share.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use nix::sys::stat::SFlag;

use super::{
    clock::ServerClock,
    owners::{OwnerList, StoredOwners},
    room::Room,
    skipped::Skipped,
};
use crate::{
    export::{
        dir::{Dir, Stat},
        progress::Progress,
        root::Export,
    },
    model::{quota::amount::Amount, snapshots::snapshot::Contents},
};

/// About what an entry takes beside its data.
const ENTRY_BYTES: u64 = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Clone,
    Snapshot,
    /// The copy may exist already, and is made equal to the source.
    Mirror,
}

pub struct Pass<'a> {
    pub purpose: Purpose,
    /// The export that the source is on.
    pub from: &'a Export,
    pub progress: &'a Progress,
    /// The group of the source's volume, and the one that replaces it.
    pub regroup: Option<(u32, u32)>,
    /// The true owners of a source that is a snapshot.
    pub stored_owners: Option<StoredOwners>,
    /// An owner that the server refuses does not stop the copy.
    pub may_lose_owners: bool,
    /// Where a snapshot keeps those.
    pub owner_list: Option<OwnerList>,
    pub clock: Option<ServerClock>,
    pub room: Option<Room>,
    /// The source has a disk's image, whose reserved space counts as allocated, and need not be copied.
    pub has_disk: bool,
    /// Rule 19: the source is a disk that we could not lock, so only a reflink is a true copy of it.
    pub must_reflink: bool,
    pub skipped: Skipped,
    pub has_reflinks: AtomicBool,
    source_changed: AtomicBool,
    has_gaps: AtomicBool,
    entries: AtomicU64,
    made: AtomicU64,
    apparent_bytes: AtomicU64,
    new_bytes: AtomicU64,
    reused_bytes: AtomicU64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// Those of the source, also if they were left out.
    pub entries: u64,
    /// The sizes are those that the source had before it was read.
    pub made: Contents,
    /// The space that the copy takes, counted as if it shared none.
    pub bytes: u64,
    /// The part of that which an earlier pass had copied.
    pub reused_bytes: u64,
    pub has_reflinks: bool,
    /// Some entry was read in another state than it had when the pass began.
    pub source_changed: bool,
    /// Some part of the copy was not compared with the source, as when a directory vanished during the pass.
    pub has_gaps: bool,
    /// What the copy lacks, apart from devices.
    pub omission: Option<String>,
    /// Which entries have another owner than their source.
    pub lost_owners: Option<String>,
    /// What else was left out, with one warning for each kind.
    pub warnings: Vec<String>,
}

impl Summary {
    /// The owner of a disk's image says nothing about the owners inside it.
    pub fn warnings_for(&self, is_disk: bool) -> impl Iterator<Item = &String> {
        self.warnings.iter().chain(self.lost_owners.as_ref().filter(|_| !is_disk))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Copied {
    /// The inode of the staging directory, which now holds the whole copy.
    pub inode: u64,
    pub summary: Summary,
}

impl<'a> Pass<'a> {
    pub fn new(purpose: Purpose, from: &'a Export, progress: &'a Progress) -> Self {
        Self {
            purpose,
            from,
            progress,
            regroup: None,
            stored_owners: None,
            may_lose_owners: false,
            owner_list: None,
            clock: None,
            room: None,
            has_disk: false,
            must_reflink: false,
            skipped: Skipped::default(),
            has_reflinks: false.into(),
            source_changed: false.into(),
            has_gaps: false.into(),
            entries: 0.into(),
            made: 0.into(),
            apparent_bytes: 0.into(),
            new_bytes: 0.into(),
            reused_bytes: 0.into(),
        }
    }

    pub fn is_mirror(&self) -> bool {
        self.purpose == Purpose::Mirror
    }

    /// Looks at a file or directory of the source after it has been read, and says whether it is as it was `before`.
    pub fn is_still(&self, source: &Dir, before: &Stat) -> nix::Result<bool> {
        if self.purpose == Purpose::Clone {
            return Ok(true);
        }
        let version = |stat: &Stat| (stat.inode, stat.size, stat.modified, stat.changed);
        let is_same = version(&source.stat_afresh("".as_ref())?) == version(before);
        if !is_same || self.clock.as_ref().is_some_and(|clock| clock.has_changed_since_start(before)) {
            self.source_changed.store(true, Relaxed);
        }
        Ok(is_same)
    }

    pub fn note_gap(&self) {
        self.source_changed.store(true, Relaxed);
        self.has_gaps.store(true, Relaxed);
    }

    /// For a new entry.
    pub fn take_room(&self, bytes: u64, near: &Dir) -> nix::Result<()> {
        self.room.as_ref().map_or(Ok(()), |room| room.take(Amount { bytes: bytes + ENTRY_BYTES, inodes: 1 }, near))
    }

    /// A disk's image takes room only as its data turns up, since most of what it has reserved may be unused.
    pub fn take_room_in_image(&self, bytes: u64, near: &Dir) -> nix::Result<()> {
        self.room.as_ref().filter(|_| self.has_disk).map_or(Ok(()), |room| room.take(Amount { bytes, inodes: 0 }, near))
    }

    /// For each name that the copy has got.
    pub fn count_made(&self, stat: &Stat) {
        self.made.fetch_add(1, Relaxed);
        self.apparent_bytes.fetch_add(if stat.kind == SFlag::S_IFREG { stat.size } else { 0 }, Relaxed);
    }

    pub fn count_entry(&self) {
        self.entries.fetch_add(1, Relaxed);
        self.progress.files.fetch_add(1, Relaxed);
    }

    pub fn count_new(&self, stat: &Stat) {
        self.new_bytes.fetch_add(stat.allocated, Relaxed);
    }

    pub fn count_reused(&self, stat: &Stat) {
        self.reused_bytes.fetch_add(stat.allocated, Relaxed);
    }

    pub fn summary(&self) -> Summary {
        let reused_bytes = self.reused_bytes.load(Relaxed);
        Summary {
            entries: self.entries.load(Relaxed),
            made: Contents { entries: self.made.load(Relaxed), apparent_bytes: self.apparent_bytes.load(Relaxed) },
            bytes: self.new_bytes.load(Relaxed) + reused_bytes,
            reused_bytes,
            has_reflinks: self.has_reflinks.load(Relaxed),
            source_changed: self.source_changed.load(Relaxed),
            has_gaps: self.has_gaps.load(Relaxed),
            omission: self.skipped.omission(self.from),
            lost_owners: self.skipped.lost_owners(self.from),
            warnings: self.skipped.warnings(self.from),
        }
    }
}
