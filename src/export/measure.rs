//! Adds up what a tree takes on the server.

use std::{
    os::unix::ffi::OsStrExt,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use jiff::Timestamp;
use nix::{errno::Errno, sys::stat::SFlag};

use super::{
    dir::{Dir, Entry, Stat},
    error::FsError,
    progress::Progress,
    root::Export,
    walk_pool::{MAX_DEPTH, WalkPool},
};
use crate::model::{
    paths::export_path::{ExportPath, SNAPSHOTS, is_reserved},
    records::record::Usage,
};

/// The parts into which an inode is split between its links: every count up to 16 divides it.
const SHARES: u64 = 720_720;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// One call at a time, and at most 2,000 files a second. Stops when the gate shuts.
    Gentle,
    Full,
}

struct Scan<'a> {
    pool: WalkPool,
    pace: Pace,
    progress: &'a Progress,
    bytes: AtomicU64,
    shares: AtomicU64,
    partial: AtomicBool,
}

impl Scan<'_> {
    fn count(&self, stat: &Stat) {
        let links = if stat.kind == SFlag::S_IFDIR { 1 } else { stat.links.max(1) };
        self.bytes.fetch_add(stat.allocated / links, Relaxed);
        self.shares.fetch_add(SHARES / links, Relaxed);
        if self.progress.files.fetch_add(1, Relaxed) % 100 == 99 && self.pace == Pace::Gentle {
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    fn walk(&self, dir: &Dir, depth: usize) -> nix::Result<()> {
        self.pool.visit(dir, |entry| self.tolerate(self.add(dir, entry, depth)))?
    }

    fn add(&self, dir: &Dir, entry: &Entry, depth: usize) -> nix::Result<()> {
        if self.pace == Pace::Gentle {
            dir.gate.check()?;
        }
        if entry.name == SNAPSHOTS || is_reserved(entry.name.as_bytes()) {
            return Ok(());
        }
        let stat = dir.stat_entry(&entry.name)?;
        self.count(&stat);
        match stat.kind {
            SFlag::S_IFDIR if depth >= MAX_DEPTH => Err(Errno::ENAMETOOLONG),
            SFlag::S_IFDIR => self.walk(&dir.open_dir(&entry.name)?, depth + 1),
            _ => Ok(()),
        }
    }

    fn tolerate(&self, result: nix::Result<()>) -> nix::Result<()> {
        match result {
            Err(Errno::ENOENT | Errno::EXDEV) => {}
            Err(Errno::ECANCELED) => return result,
            Err(_) => self.partial.store(true, Relaxed),
            Ok(()) => {}
        }
        Ok(())
    }
}

impl Export {
    pub fn measure(&self, path: &ExportPath, pace: Pace, progress: &Progress) -> Result<Usage, FsError> {
        let pool = WalkPool::new(if pace == Pace::Full { 16 } else { 0 });
        let (bytes, shares, partial) = Default::default();
        let scan = Scan { pool, pace, progress, bytes, shares, partial };
        scan.count(&self.stat(path)?);
        scan.tolerate(self.descend(path)?.and_then(|top| scan.walk(&top, 0))).map_err(self.cannot("measure", path))?;
        Ok(Usage {
            bytes: scan.bytes.into_inner(),
            inodes: scan.shares.into_inner().div_ceil(SHARES),
            partial: scan.partial.into_inner(),
            over_request: false,
            measured_at: Timestamp::now(),
        })
    }
}
