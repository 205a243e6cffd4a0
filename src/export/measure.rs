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
    walk::{Folder, MAX_DEPTH},
};
use crate::model::{
    paths::export_path::{ExportPath, is_reserved},
    records::record::Usage,
};

/// Each link to a file counts for a share of its inode. This many shares make one, and any count up to 16 divides it.
const SHARES: u64 = 720_720;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// One call at a time, and at most 2,000 files a second. The scan stops when the gate closes.
    Gentle,
    /// As `Full`, but the scan stops when the gate closes.
    Urgent,
    Full,
}

struct Scan<'a> {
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

    fn walk(&self, folder: &Folder) -> nix::Result<()> {
        folder.visit(|entry| {
            let added = self.add(folder, entry);
            self.tolerate(added.and_then(|below| below.map_or(Ok(()), |below| self.walk(&folder.enter(below)?))))
        })?
    }

    /// Counts an entry, and opens it if it is a directory.
    fn add(&self, folder: &Folder, entry: &Entry) -> nix::Result<Option<Dir>> {
        let dir = folder.dir()?;
        if self.pace != Pace::Full {
            dir.gate.check()?;
        }
        if dir.holds_snapshots(&entry.name) || is_reserved(entry.name.as_bytes()) {
            return Ok(None);
        }
        let stat = dir.stat_entry(&entry.name)?;
        self.count(&stat);
        match stat.kind {
            SFlag::S_IFDIR if folder.depth >= MAX_DEPTH => Err(Errno::ENAMETOOLONG),
            SFlag::S_IFDIR => dir.open_dir(&entry.name).map(Some),
            _ => Ok(None),
        }
    }

    /// Only a closed gate ends a scan. What cannot be read makes its figure partial.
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
        let walker = self.walkers().for_scan(if pace == Pace::Gentle { 0 } else { 16 });
        let scan = Scan {
            pace,
            progress,
            bytes: AtomicU64::new(0),
            shares: AtomicU64::new(0),
            partial: AtomicBool::new(false),
        };
        scan.count(&self.stat(path)?);
        scan.tolerate(self.descend(path)?.and_then(|top| scan.walk(&walker.top(top))))
            .map_err(self.cannot("measure", path))?;
        Ok(Usage {
            bytes: scan.bytes.into_inner(),
            inodes: scan.shares.into_inner().div_ceil(SHARES),
            partial: scan.partial.into_inner(),
            over_request: false,
            measured_at: Timestamp::now(),
        })
    }
}
