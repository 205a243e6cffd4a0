//! Finds out whether anything in a tree has changed since some time.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, SystemTime},
};

use nix::{errno::Errno, sys::time::TimeSpec};

use super::{
    copy::ServerClock,
    dir::Stat,
    entry_path::EntryPath,
    error::FsError,
    measure::SCAN_THREADS,
    root::Export,
    scan::{Scan, Sight, Survey},
};
use crate::model::paths::export_path::ExportPath;

struct Watching {
    since: TimeSpec,
    has_changed: AtomicBool,
}

impl Watching {
    /// Ends the scan with an error. An mtime alone may be of the future, and a quota project changes only the ctime.
    fn look_at(&self, stat: &Stat) -> nix::Result<()> {
        let is_new = stat.modified > self.since && stat.changed > self.since;
        if self.has_changed.fetch_or(is_new, Relaxed) || is_new { Err(Errno::ECANCELED) } else { Ok(()) }
    }
}

impl Survey for Watching {
    fn see(&self, sight: &Sight) -> nix::Result<()> {
        self.look_at(sight.stat)
    }

    fn miss(&self, _: &EntryPath, _: Option<&Stat>, errno: Errno) -> nix::Result<()> {
        Err(errno)
    }
}

impl Export {
    /// Whether anything in `path` was written within this time, by the server's clock. Ours stands in for that on
    /// an export that is read-only.
    pub fn has_changed_within(&self, path: &ExportPath, time: Duration) -> Result<bool, FsError> {
        let now = ServerClock::start(self)
            .map_or_else(|_| SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().into(), |it| it.now());
        let survey = &Watching { since: now - time.into(), has_changed: false.into() };
        let scan = Scan { survey, walker: &self.walkers().for_scan(SCAN_THREADS), stops_at_gate: true };
        match self.descend(path)?.and_then(|top| survey.look_at(&top.stat()?).and_then(|()| scan.run(top, None))) {
            _ if survey.has_changed.load(Relaxed) => Ok(true),
            scanned => scanned.map(|()| false).map_err(self.cannot("look for changes in", path)),
        }
    }
}
