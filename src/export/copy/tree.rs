//! Walks the source, and copies each entry by its kind.
//!
//! Pods may use the source meanwhile. An entry that one removes is left out, and a file that one replaces is copied
//! anew. `ESTALE` alone never proves that an entry is gone, since a whole export can be stale: only a lookup does.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, sync::atomic::Ordering::Relaxed};

use nix::{errno::Errno, sys::stat::SFlag};

use super::{
    data::DataCopier,
    links::{FinishError, LinkPool},
    metadata::{self, Access},
    skipped::Skipped,
};
use crate::{
    export::{
        advice,
        dir::{Call, CallError, Dir, Entry, Handle, Stat, is_obstructed},
        entry_path::EntryPath,
        error::FsError,
        progress::Progress,
        root::Export,
        walk::{Folder, MAX_DEPTH},
    },
    model::{paths::export_path::is_reserved, settings::permissions::Permissions},
};

/// How often an entry is tried if it keeps changing while it is copied.
const TRIES: usize = 4;

pub struct TreeCopier<'a> {
    export: &'a Export,
    regroup: Option<(u32, u32)>,
    progress: &'a Progress,
    data: DataCopier<'a>,
    links: LinkPool<'a>,
    skipped: Skipped,
}

/// A directory of the source, and its copy, which is still empty.
struct Subdirectory<'a> {
    stat: Stat,
    source: Folder<'a>,
    copy: Folder<'a>,
}

/// The name under which an NFS client keeps a deleted file while it is open.
fn is_deleted_but_open(name: &[u8]) -> bool {
    name.strip_prefix(b".nfs").is_some_and(|rest| rest.len() >= 16 && rest.iter().all(u8::is_ascii_hexdigit))
}

fn is_part_of_volume(dir: &Dir, entry: &Entry) -> bool {
    let is_snapshots = dir.holds_snapshots(&entry.name) && dir.is_directory(entry);
    !(is_snapshots || is_reserved(entry.name.as_bytes()) || is_deleted_but_open(entry.name.as_bytes()))
}

/// Whether a call may have failed because its entry was removed or replaced.
fn suggests_change(errno: Errno) -> bool {
    matches!(errno, Errno::ESTALE | Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP)
}

/// Whether a lookup shows that `name` is no longer the directory with this inode.
fn is_gone(parent: &Folder, name: &OsStr, inode: u64) -> bool {
    match parent.dir().and_then(|parent| parent.open_dir(name)?.stat()) {
        Ok(now) => now.inode != inode,
        Err(errno) => errno == Errno::ENOENT || is_obstructed(errno),
    }
}

/// The error for the source entry at `path`, which was as `stat` says when its copy began.
fn cannot_copy(export: &Export, path: &EntryPath, stat: &Stat, error: CallError) -> FsError {
    let mut failure = export.cannot_reach("copy", path, error);
    if error == Call::Chown.failed(Errno::EPERM) {
        let alternative = format!("give that entry, now {}:{}, the provisioner's owner and group", stat.uid, stat.gid);
        failure = failure.with_fix(advice::refused_chown(&alternative));
    }
    failure.blocked_by(path.to_path_buf(), stat)
}

impl<'a> TreeCopier<'a> {
    pub fn new(export: &'a Export, regroup: Option<(u32, u32)>, pool: Folder<'a>, progress: &'a Progress) -> Self {
        let data = DataCopier::new(progress);
        Self { export, regroup, progress, data, links: LinkPool::new(pool), skipped: Skipped::default() }
    }

    /// Fills `to` with what `from` holds, and returns the warnings. `stat` is that of `from`.
    pub fn copy(self, from: &Folder, stat: &Stat, to: &Folder) -> Result<Vec<String>, FsError> {
        self.copy_entries(from, stat, to)?;
        self.links.finish().map_err(|FinishError { error, example }| {
            let (path, stat) = example.map_or_else(|| (from.path.clone(), *stat), |example| *example);
            cannot_copy(self.export, &path, &stat, error)
        })?;
        Ok(self.skipped.warnings(self.export))
    }

    fn copy_entries(&self, from: &Folder, stat: &Stat, to: &Folder) -> Result<(), FsError> {
        let visited = from.visit(|entry| {
            let Some(below) = self.copy_entry(from, entry, to)? else { return Ok(()) };
            let filled = self.copy_entries(&below.source, &below.stat, &below.copy);
            self.finish_directory(from, &below, filled)
        });
        visited.unwrap_or_else(|errno| Err(cannot_copy(self.export, &from.path, stat, errno.into())))
    }

    /// A directory that was removed meanwhile keeps what had been copied of it.
    #[inline(never)]
    fn finish_directory(
        &self,
        parent: &Folder,
        dir: &Subdirectory,
        filled: Result<(), FsError>,
    ) -> Result<(), FsError> {
        if filled.as_ref().is_err_and(|error| !suggests_change(error.errno)) {
            return filled;
        }
        let finish = || metadata::finish(&*dir.copy.dir()?, &dir.stat, Access::of_copy(&dir.stat, self.regroup));
        finish().map_err(|error| cannot_copy(self.export, &dir.source.path, &dir.stat, error))?;
        filled
            .or_else(|error| if is_gone(parent, dir.source.path.name(), dir.stat.inode) { Ok(()) } else { Err(error) })
    }

    /// A directory is only made, and returned for the caller to fill. That keeps this frame off the recursion's stack.
    #[inline(never)]
    fn copy_entry<'f>(
        &self,
        from: &'f Folder<'f>,
        entry: &Entry,
        to: &'f Folder<'f>,
    ) -> Result<Option<Box<Subdirectory<'f>>>, FsError> {
        let path = || from.path.join(&entry.name);
        let cannot_reach = |errno| self.export.cannot_reach("copy", &path(), errno);
        let dir = from.dir().map_err(cannot_reach)?;
        if !is_part_of_volume(&dir, entry) {
            return Ok(None);
        }
        self.progress.files.fetch_add(1, Relaxed);
        let mut tries_left = TRIES;
        loop {
            tries_left -= 1;
            let stat = match dir.stat_entry(&entry.name) {
                Err(Errno::ENOENT) => return Ok(None),
                Err(Errno::ESTALE) if tries_left > 0 => continue,
                stat => stat.map_err(cannot_reach)?,
            };
            if stat.kind == SFlag::S_IFDIR && from.depth >= MAX_DEPTH {
                return Err(self.too_deep(&path(), &stat));
            }
            match self.try_entry(from, &dir, &entry.name, &stat, to) {
                Err(error) if suggests_change(error.errno) && tries_left > 0 => {}
                copied => return copied.map_err(|error| cannot_copy(self.export, &path(), &stat, error)),
            }
        }
    }

    fn too_deep(&self, path: &EntryPath, stat: &Stat) -> FsError {
        let shown = self.export.entry_on_server(path);
        FsError::new(Errno::ENAMETOOLONG, format!("cannot copy {shown}: it is more than {MAX_DEPTH} directories deep"))
            .with_fix("Move that directory higher, or remove it")
            .blocked_by(path.to_path_buf(), stat)
    }

    /// `dir` is the open directory of `from`.
    fn try_entry<'f>(
        &self,
        from: &'f Folder<'f>,
        dir: &Dir,
        name: &OsStr,
        stat: &Stat,
        to: &'f Folder<'f>,
    ) -> Result<Option<Box<Subdirectory<'f>>>, CallError> {
        let target = to.dir()?;
        let opened = match stat.kind {
            SFlag::S_IFDIR => dir.open_dir(name),
            SFlag::S_IFREG => dir.open_file(name),
            _ => return self.copy_special(dir, name, stat, &target).map(|()| None),
        };
        let source = match opened {
            Err(Errno::ENOENT) => return Ok(None),
            Err(Errno::EXDEV) => {
                self.skipped.mounts.add(dir.path.join(name));
                return Ok(None);
            }
            opened => opened?,
        };
        if stat.kind == SFlag::S_IFREG {
            return self.copy_file(&source, &target).map(|()| None);
        }
        let source = from.enter(source)?;
        target.mkdir(name, 0o700)?;
        Ok(Some(Box::new(Subdirectory { stat: *stat, source, copy: to.enter(target.open_dir(name)?)? })))
    }

    fn copy_file(&self, source: &Handle, to: &Dir) -> Result<(), CallError> {
        // The open has refreshed the attributes that the client had cached.
        let stat = source.stat()?;
        if stat.kind != SFlag::S_IFREG {
            return Err(Errno::ESTALE.into());
        }
        let access = Access::of_copy(&stat, self.regroup);
        let create = |dir: &Dir, name: &OsStr| self.create_file(source, &stat, dir, name);
        if stat.links > 1 { self.links.link(source, &stat, access, to, create) } else { create(to, source.path.name()) }
    }

    /// Leaves no part of a file behind, so that the entry can be tried again or left out.
    fn create_file(&self, source: &Handle, stat: &Stat, dir: &Dir, name: &OsStr) -> Result<(), CallError> {
        let access = Access::of_copy(stat, self.regroup);
        let fill = |copy: Handle| -> Result<(), CallError> {
            self.data.copy(source, stat, &copy)?;
            // The pool gives a hard-linked file its owner and mode later.
            let permissions = if stat.links > 1 { Permissions::default() } else { access.into() };
            metadata::finish(&copy, stat, permissions)?;
            Ok(copy.close()?)
        };
        match fill(dir.create(name, access.first_mode())?) {
            // Any other error ends the whole copy, which is then erased.
            Err(error) if suggests_change(error.errno) => Err(dir.unlink(name).map_or(Errno::EIO.into(), |()| error)),
            filled => filled,
        }
    }

    fn copy_special(&self, from: &Dir, name: &OsStr, stat: &Stat, to: &Dir) -> Result<(), CallError> {
        let made = match stat.kind {
            SFlag::S_IFLNK => match from.read_link(name) {
                Err(Errno::ENOENT) => return Ok(()),
                target => to.symlink(name, &target?),
            },
            _ => to.make_special(name, stat),
        };
        let is_device = matches!(stat.kind, SFlag::S_IFCHR | SFlag::S_IFBLK);
        if is_device && matches!(made, Err(Errno::EPERM | Errno::EACCES | Errno::EOPNOTSUPP)) {
            self.skipped.devices.add(from.path.join(name));
            return Ok(());
        }
        made?;
        metadata::finish_entry(to, name, stat, Access::of_copy(stat, self.regroup))
    }
}
