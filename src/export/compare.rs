//! Says how far a copy is from its source, by what listings and attributes show.
//!
//! One scan of the source finds what the copy lacks, and one of the copy finds what it has too much. What cannot be
//! read on the other side counts as absent there, so the figures err upwards.

use std::{
    os::unix::ffi::OsStrExt,
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use nix::{errno::Errno, sys::stat::SFlag};

use super::{
    copy::{is_deleted_but_open, mount_left_out, suggests_change, too_deep},
    dir::{Dir, Stat, if_present},
    entry_path::EntryPath,
    error::FsError,
    measure::{SCAN_THREADS, Total},
    progress::Progress,
    root::Export,
    scan::{Scan, Sight, Survey},
};
use crate::model::{paths::export_path::ExportPath, quota::amount::Amount};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Comparison {
    /// What the source takes, as `measure` counts it.
    pub source: Amount,
    /// The part of the source that the copy lacks, or has with another type, size, mtime or target.
    pub missing_bytes: u64,
    /// The entries of the copy that a mirror would remove or replace. It keeps those whose content proves equal.
    pub differing: Amount,
    /// Nothing is missing, differing or unreadable, and the modes and owners agree.
    pub is_equal: bool,
    /// The first entry of the source that a copy would fail on.
    pub unreadable: Option<FsError>,
}

/// A server, or the tool that made the copy, may keep only seconds, microseconds or tenths of those.
fn has_same_time(source: &Stat, copy: &Stat) -> bool {
    let (source, copy) = (source.modified, copy.modified);
    let is_cut_to = |unit: &i64| source.tv_nsec() / unit * unit == copy.tv_nsec();
    source.tv_sec() == copy.tv_sec() && [1, 100, 1000, 1_000_000_000].iter().any(is_cut_to)
}

fn is_alike(source: &Stat, copy: &Stat) -> bool {
    source.kind == copy.kind
        && match source.kind {
            SFlag::S_IFDIR | SFlag::S_IFLNK => true,
            SFlag::S_IFREG => source.size == copy.size && has_same_time(source, copy),
            _ => (source.mode, source.special_device) == (copy.mode, copy.special_device),
        }
}

fn has_same_access(source: &Stat, copy: &Stat) -> bool {
    source.owner() == copy.owner() && (source.mode == copy.mode || source.kind == SFlag::S_IFLNK)
}

/// Whether the entry is no symlink, or one that leads where its twin does.
fn has_same_target(sight: &Sight) -> nix::Result<bool> {
    if sight.stat.kind != SFlag::S_IFLNK {
        return Ok(true);
    }
    let target = sight.dir.read_link(sight.name)?;
    Ok(sight.twin.is_some_and(|twin| twin.read_link(sight.name) == Ok(target)))
}

struct SourceSurvey<'a> {
    from: &'a Export,
    progress: &'a Progress,
    whole: Total,
    missing: Total,
    is_equal: AtomicBool,
    unreadable: OnceLock<FsError>,
}

impl SourceSurvey<'_> {
    /// `copy` is the entry's copy, if it has one that is alike.
    fn count(&self, source: &Stat, copy: Option<&Stat>) {
        if copy.is_none() {
            self.missing.add(source);
        }
        self.is_equal.fetch_and(copy.is_some_and(|copy| has_same_access(source, copy)), Relaxed);
    }

    fn stop_at(&self, error: impl FnOnce() -> FsError) {
        self.is_equal.store(false, Relaxed);
        self.unreadable.get_or_init(error);
    }
}

impl Survey for SourceSurvey<'_> {
    const ASKS_SERVER: bool = true;
    const SEES_RESERVED: bool = true;

    fn see(&self, sight: &Sight) -> nix::Result<()> {
        let Sight { dir, name, stat, twin, is_reserved } = *sight;
        self.progress.files.fetch_add(1, Relaxed);
        if !is_reserved {
            self.whole.add(stat);
        }
        if is_deleted_but_open(name.as_bytes()) {
            return Ok(());
        }
        let has_target = has_same_target(sight)?;
        let copy = twin.and_then(|twin| twin.stat_afresh(name).ok());
        self.count(stat, copy.as_ref().filter(|copy| has_target && is_alike(stat, copy)));
        if stat.kind == SFlag::S_IFREG { dir.open_file(name).map(drop) } else { Ok(()) }
    }

    fn miss(&self, path: &EntryPath, stat: Option<&Stat>, errno: Errno) -> nix::Result<()> {
        let cannot_copy = || self.from.cannot_reach("copy", path, errno);
        match (errno, stat) {
            // The copier would try it again.
            _ if suggests_change(errno) => self.is_equal.store(false, Relaxed),
            (Errno::EXDEV, _) => self.stop_at(|| mount_left_out(self.from, path)),
            (Errno::ENAMETOOLONG, Some(stat)) => self.stop_at(|| too_deep(self.from, path, stat)),
            (_, Some(stat)) => self.stop_at(|| cannot_copy().blocked_by(path.to_path_buf(), stat)),
            (_, None) => self.stop_at(cannot_copy),
        }
        Ok(())
    }
}

struct CopySurvey<'a> {
    export: &'a Export,
    differing: Total,
    entries: AtomicU64,
    is_partial: AtomicBool,
    failure: OnceLock<FsError>,
}

impl Survey for CopySurvey<'_> {
    const SEES_RESERVED: bool = true;

    /// The scan of the source has just refreshed the attributes of all that both trees have.
    fn see(&self, sight: &Sight) -> nix::Result<()> {
        let source = sight.twin.and_then(|twin| twin.stat_entry(sight.name).ok());
        let is_kept = source.is_some_and(|source| is_alike(&source, sight.stat)) && has_same_target(sight)?;
        if !is_kept && !is_deleted_but_open(sight.name.as_bytes()) {
            self.differing.add(sight.stat);
            self.entries.fetch_add(1, Relaxed);
        }
        Ok(())
    }

    /// The shape of a copy is no reason to fail, but the trouble of its server is.
    fn miss(&self, path: &EntryPath, _: Option<&Stat>, errno: Errno) -> nix::Result<()> {
        self.is_partial.store(true, Relaxed);
        if !suggests_change(errno) && !matches!(errno, Errno::EACCES | Errno::EXDEV | Errno::ENAMETOOLONG) {
            self.failure.get_or_init(|| self.export.cannot_reach("look at", path, errno));
        }
        Ok(())
    }
}

impl Export {
    /// Reads no file's content, and stops when this export's gate closes. `copy` need not exist, but `source` must.
    pub fn compare(
        &self,
        copy: &ExportPath,
        from: &Self,
        source: &ExportPath,
        progress: &Progress,
    ) -> Result<Comparison, FsError> {
        let from = &from.behind(self.gate().clone());
        let walker = &self.walkers().for_scan(SCAN_THREADS);
        let cannot_compare = self.cannot("compare", copy);
        let open_copy = || if_present(self.descend(copy)?).map_err(&cannot_compare);
        let open_source = || from.open(source)?.shunning_delegations().map_err(from.cannot("look at", source));
        let stat_of = |dir: &Dir| dir.stat_afresh("".as_ref());

        let ours = open_copy()?;
        let theirs = open_source();
        let top = match &theirs {
            Ok(dir) => stat_of(dir).map_err(from.cannot("look at", source))?,
            Err(_) => from.stat(source)?,
        };
        let lacking = SourceSurvey {
            from,
            progress,
            whole: Total::default(),
            missing: Total::default(),
            is_equal: true.into(),
            unreadable: OnceLock::new(),
        };
        lacking.whole.add(&top);
        lacking.count(&top, ours.as_ref().map(stat_of).transpose().map_err(&cannot_compare)?.as_ref());
        let scan = Scan { survey: &lacking, walker, stops_at_gate: true };
        match theirs.and_then(|theirs| scan.run(theirs, ours).map_err(from.cannot("copy", source))) {
            Err(error) if error.errno == Errno::EACCES => {
                lacking.stop_at(|| error.blocked_by(source.names().collect(), &top))
            }
            scanned => scanned?,
        }

        let surplus = CopySurvey {
            export: self,
            differing: Total::default(),
            entries: 0.into(),
            is_partial: false.into(),
            failure: OnceLock::new(),
        };
        if let Some(ours) = open_copy()? {
            let scan = Scan { survey: &surplus, walker, stops_at_gate: true };
            scan.run(ours, open_source().ok()).map_err(&cannot_compare)?;
        }
        // A source that has gone, or whose whole export is stale, must not pass for a small one.
        from.stat(source)?;
        surplus.failure.into_inner().map_or(Ok(()), Err)?;
        let differing = Amount { inodes: surplus.entries.into_inner(), ..surplus.differing.amount() };
        Ok(Comparison {
            source: lacking.whole.amount(),
            missing_bytes: lacking.missing.amount().bytes,
            differing,
            is_equal: lacking.is_equal.into_inner() && differing.inodes == 0 && !surplus.is_partial.into_inner(),
            unreadable: lacking.unreadable.into_inner(),
        })
    }
}
