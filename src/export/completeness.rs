//! Finds out whether a snapshot's tree has lost files, as after an interrupted copy of the export.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use nix::{errno::Errno, sys::stat::SFlag};

use super::{
    dir::Stat,
    entry_path::EntryPath,
    error::FsError,
    measure::SCAN_THREADS,
    progress::Progress,
    root::Export,
    scan::{Scan, Sight, Survey},
};
use crate::model::{paths::export_path::ExportPath, snapshots::snapshot::Contents};

struct Counting<'a> {
    progress: &'a Progress,
    entries: AtomicU64,
    apparent_bytes: AtomicU64,
}

impl Survey for Counting<'_> {
    fn see(&self, sight: &Sight) -> nix::Result<()> {
        self.progress.files.fetch_add(1, Relaxed);
        self.entries.fetch_add(1, Relaxed);
        self.apparent_bytes.fetch_add(if sight.stat.kind == SFlag::S_IFREG { sight.stat.size } else { 0 }, Relaxed);
        Ok(())
    }

    fn miss(&self, _: &EntryPath, _: Option<&Stat>, errno: Errno) -> nix::Result<()> {
        Err(errno)
    }
}

impl Export {
    /// A tree that we may not read passes, since its copy says better where that fails.
    pub fn check_complete(&self, tree: &ExportPath, least: Contents, progress: &Progress) -> Result<(), FsError> {
        let survey = &Counting { progress, entries: 0.into(), apparent_bytes: 0.into() };
        let scan = Scan { survey, walker: &self.walkers().for_scan(SCAN_THREADS), stops_at_gate: true };
        match self.descend(tree)?.and_then(|top| scan.run(top, None)) {
            Err(Errno::EACCES | Errno::EPERM) => return Ok(()),
            scanned => scanned.map_err(self.cannot("count the files of", tree))?,
        }
        let found =
            Contents { entries: survey.entries.load(Relaxed), apparent_bytes: survey.apparent_bytes.load(Relaxed) };
        let has = match found {
            _ if found.covers(least) => return Ok(()),
            _ if found.entries < least.entries => format!("{} of its {} files", found.entries, least.entries),
            _ => format!("{} of its {} bytes", found.apparent_bytes, least.apparent_bytes),
        };
        let cause = format!("the snapshot {} is incomplete: it has only {has}", self.server_path(tree));
        let fix = "Choose another. If the export is being copied or restored, let that end. An administrator can give a \
            claim what is left with `nfs-provisioner restore --incomplete`";
        Err(FsError::new(Errno::EINVAL, cause).with_fix(fix))
    }
}
