//! Adds up what a tree takes on the server.

use std::{
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use jiff::Timestamp;
use nix::{errno::Errno, sys::stat::SFlag};

use super::{
    dir::Stat,
    entry_path::EntryPath,
    error::FsError,
    progress::Progress,
    root::Export,
    scan::{Scan, Sight, Survey},
};
use crate::model::{paths::export_path::ExportPath, quota::amount::Amount, records::record::Usage};

/// Each link to a file counts for a share of its inode. This many shares make one, and any count up to 16 divides it.
const SHARES: u64 = 720_720;
pub(super) const SCAN_THREADS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// One call at a time, and at most 2,000 files a second. The scan stops when the gate closes.
    Gentle,
    /// As `Full`, but the scan stops when the gate closes.
    Urgent,
    Full,
}

/// What the entries that were added take together.
#[derive(Default)]
pub(super) struct Total {
    bytes: AtomicU64,
    shares: AtomicU64,
}

impl Total {
    pub fn add(&self, stat: &Stat) {
        let links = if stat.kind == SFlag::S_IFDIR { 1 } else { stat.links.max(1) };
        self.bytes.fetch_add(stat.allocated / links, Relaxed);
        self.shares.fetch_add(SHARES / links, Relaxed);
    }

    pub fn amount(&self) -> Amount {
        Amount { bytes: self.bytes.load(Relaxed), inodes: self.shares.load(Relaxed).div_ceil(SHARES) }
    }
}

struct Measuring<'a> {
    pace: Pace,
    progress: &'a Progress,
    total: Total,
    partial: AtomicBool,
}

impl Measuring<'_> {
    fn count(&self, stat: &Stat) {
        self.total.add(stat);
        if self.progress.files.fetch_add(1, Relaxed) % 100 == 99 && self.pace == Pace::Gentle {
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Only a closed gate ends a scan. What cannot be read makes its figure partial.
    fn tolerate(&self, errno: Errno) -> nix::Result<()> {
        match errno {
            Errno::ENOENT | Errno::EXDEV => {}
            Errno::ECANCELED => return Err(errno),
            _ => self.partial.store(true, Relaxed),
        }
        Ok(())
    }
}

impl Survey for Measuring<'_> {
    fn see(&self, sight: &Sight) -> nix::Result<()> {
        self.count(sight.stat);
        Ok(())
    }

    fn miss(&self, _: &EntryPath, _: Option<&Stat>, errno: Errno) -> nix::Result<()> {
        self.tolerate(errno)
    }
}

impl Export {
    pub fn measure(&self, path: &ExportPath, pace: Pace, progress: &Progress) -> Result<Usage, FsError> {
        let walker = &self.walkers().for_scan(if pace == Pace::Gentle { 0 } else { SCAN_THREADS });
        let survey = &Measuring { pace, progress, total: Total::default(), partial: false.into() };
        survey.count(&self.stat(path)?);
        let scan = Scan { survey, walker, stops_at_gate: pace != Pace::Full };
        let scanned = self.descend(path)?.and_then(|top| scan.run(top, None));
        scanned.or_else(|errno| survey.tolerate(errno)).map_err(self.cannot("measure", path))?;
        let Amount { bytes, inodes } = survey.total.amount();
        let partial = survey.partial.load(Relaxed);
        Ok(Usage { bytes, inodes, partial, over_request: false, measured_at: Timestamp::now() })
    }
}
