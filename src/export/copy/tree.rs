//! Walks the source, and copies each entry by its kind.
//!
//! Pods may use the source meanwhile. An entry that one removes is left out, and a file that one replaces is copied
//! anew. `ESTALE` alone never proves that an entry is gone, since a whole export can be stale: only a lookup does.

use std::{
    ffi::{OsStr, OsString},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    os::unix::ffi::OsStrExt,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use nix::{errno::Errno, sys::stat::SFlag};

use super::{
    extras::{Extras, unlock},
    file::{Earlier, FileCopier, suggests_change},
    links::FinishError,
    metadata::Access,
    pass::Pass,
};
use crate::{
    export::{
        advice,
        dir::{Call, CallError, Dir, Entry, Stat, if_present, is_obstructed},
        entry_path::EntryPath,
        error::FsError,
        root::Export,
        walk::{Folder, MAX_DEPTH},
    },
    model::{csi::node_files::is_node_file, paths::export_path::is_reserved, snapshots::error::IGNORE_OWNERS},
};

/// How often an entry is tried if it keeps changing while it is copied.
const TRIES: usize = 4;

pub struct TreeCopier<'a> {
    pub pass: &'a Pass<'a>,
    pub files: FileCopier<'a>,
    /// The name and inode of the copy's top directory.
    pub own_top: (&'a OsStr, u64),
    /// The names on the way to the one entry that is to be copied. Without any, all is.
    pub only: &'a [OsString],
}

/// A directory of the source, and its counterparts.
pub struct Directory<'a> {
    pub stat: Stat,
    pub source: Folder<'a>,
    pub copy: Folder<'a>,
    /// The same directory in the previous snapshot.
    pub previous: Option<Folder<'a>>,
}

enum Outcome<'a> {
    LeftOut,
    Copied,
    /// A directory is only made, for the caller to fill. That keeps large frames off the recursion's stack.
    Entered(Box<Directory<'a>>),
}

/// The name under which an NFS client keeps a deleted file while it is open.
pub fn is_deleted_but_open(name: &[u8]) -> bool {
    name.strip_prefix(b".nfs").is_some_and(|rest| rest.len() >= 16 && rest.iter().all(u8::is_ascii_hexdigit))
}

/// Summed over a directory, this tells one set of names from another, in any order and with no memory.
fn weight(name: &OsStr) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(name)
}

/// Whether a lookup shows that `name` is no longer the directory with this inode.
fn is_gone(parent: &Folder, name: &OsStr, inode: u64) -> bool {
    match parent.dir().and_then(|parent| parent.open_dir(name)?.stat()) {
        Ok(now) => now.inode != inode,
        Err(errno) => errno == Errno::ENOENT || is_obstructed(errno),
    }
}

/// The error for the source entry at `path`, which was as `stat` says when its copy began.
pub fn cannot_copy(pass: &Pass, path: &EntryPath, stat: &Stat, error: CallError) -> FsError {
    let mut failure = pass.from.cannot_reach("copy", path, error);
    if error == Call::Chown.failed(Errno::EPERM) {
        let Access { uid, gid, .. } = pass.access(path, stat);
        failure.cause =
            format!("the copy of {} cannot be given its owner, {uid}:{gid}", pass.from.entry_on_server(path));
        failure = failure.with_fix(advice::refused_chown(IGNORE_OWNERS, pass.from.acting()));
    }
    failure.blocked_by(path.to_path_buf(), stat)
}

pub fn too_deep(from: &Export, path: &EntryPath, stat: &Stat) -> FsError {
    let shown = from.entry_on_server(path);
    FsError::new(Errno::ENAMETOOLONG, format!("cannot copy {shown}: it is more than {MAX_DEPTH} directories deep"))
        .with_fix("Move that directory higher, or remove it")
        .blocked_by(path.to_path_buf(), stat)
}

/// The two exports of a move can have two addresses, and yet lie one in the other.
fn copies_itself() -> FsError {
    FsError::new(Errno::EINVAL, "the new export lies inside the directory that is being copied".to_owned()).with_fix(
        "Leave that directory where it is. If the two exports are on one server, give both the same server name",
    )
}

impl TreeCopier<'_> {
    /// Fills the top directory. The caller gives it its own metadata.
    pub fn copy(self, top: &Directory) -> Result<(), FsError> {
        self.copy_entries(top)?;
        self.files.links.finish(self.pass).map_err(|FinishError { error, example }| {
            let (path, stat) = example.map_or_else(|| (top.source.path.clone(), top.stat), |example| *example);
            cannot_copy(self.pass, &path, &stat, error)
        })
    }

    /// A move takes reserved names along, since nothing of the volume may stay behind.
    fn is_part_of_volume(&self, dir: &Dir, entry: &Entry) -> bool {
        let name = entry.name.as_bytes();
        !(dir.holds_snapshots(&entry.name)
            || is_deleted_but_open(name)
            || (is_reserved(name) && !self.pass.is_mirror()))
    }

    fn copy_entries(&self, dir: &Directory) -> Result<(), FsError> {
        let copied = AtomicU64::new(0);
        let visit = |entry: &Entry| {
            match self.copy_entry(dir, entry)? {
                Outcome::LeftOut => return Ok(()),
                Outcome::Copied => {}
                Outcome::Entered(below) if (&*entry.name, below.stat.inode) == self.own_top => {
                    return Err(copies_itself());
                }
                Outcome::Entered(below) => self.finish_directory(&dir.source, &below, self.copy_entries(&below))?,
            }
            copied.fetch_add(weight(&entry.name), Relaxed);
            Ok(())
        };
        let visited = match self.only.get(dir.source.depth) {
            Some(name) => Ok(visit(&Entry { name: name.clone(), inode: 0, kind: None })),
            None => dir.source.visit(visit),
        };
        let cannot = |errno: Errno| cannot_copy(self.pass, &dir.source.path, &dir.stat, errno.into());
        visited.map_err(cannot)??;
        self.close_directory(dir, copied.into_inner()).map_err(cannot)
    }

    /// `copied` is the weight of the names that this pass has given the copy.
    #[inline(never)]
    fn close_directory(&self, dir: &Directory, copied: u64) -> nix::Result<()> {
        let listed = || {
            let copy = dir.copy.dir()?;
            copy.entries()?.try_fold(0, |sum: u64, entry| {
                let entry = entry?;
                nix::Result::Ok(if self.is_part_of_volume(&copy, &entry) {
                    sum.wrapping_add(weight(&entry.name))
                } else {
                    sum
                })
            })
        };
        let mut is_alike = true;
        if let Some(extras) = &self.files.extras
            && listed()? != copied
        {
            dir.copy.visit(|entry| self.take_out_if_extra(extras, dir, entry))??;
            is_alike = listed()? == copied;
        }
        match (is_alike, self.pass.is_still(&*dir.source.dir()?, &dir.stat)?) {
            (true, _) => {}
            (false, true) => self.pass.skipped.names.add(dir.source.path.clone()),
            (false, false) => self.pass.note_gap(),
        }
        Ok(())
    }

    fn take_out_if_extra(&self, extras: &Extras, dir: &Directory, entry: &Entry) -> nix::Result<()> {
        let copy = dir.copy.dir()?;
        let source = dir.source.dir()?;
        if !self.is_part_of_volume(&copy, entry) || if_present(source.stat_entry(&entry.name))?.is_some() {
            return Ok(());
        }
        let stat = copy.stat_afresh(&entry.name)?;
        match extras.written() {
            // This very pass may have written it, which only the notes of the next one can tell.
            Some(written) if !self.pass.is_still(&source, &dir.stat)? => {
                written.remove(&copy, &entry.name, &stat).map(drop)
            }
            _ => extras.take_out(&copy, &entry.name, &stat),
        }
    }

    /// A directory that was removed meanwhile keeps what had been copied of it.
    #[inline(never)]
    fn finish_directory(&self, parent: &Folder, dir: &Directory, filled: Result<(), FsError>) -> Result<(), FsError> {
        let access = self.pass.access(&dir.source.path, &dir.stat);
        let cannot = |error| cannot_copy(self.pass, &dir.source.path, &dir.stat, error);
        let finish = || self.pass.finish(&*dir.source.dir()?, &dir.stat, &*dir.copy.dir()?, Some(access));
        match filled.and_then(|()| finish().map_err(cannot)) {
            Err(error) if suggests_change(error.errno) && is_gone(parent, dir.source.path.name(), dir.stat.inode) => {
                self.pass.note_gap();
                let finish = |copy: &Dir| -> Result<(), CallError> {
                    copy.set_times(&dir.stat)?;
                    self.pass.set_access(copy, access, &dir.source.path)
                };
                dir.copy.dir().map_err(CallError::from).and_then(|copy| finish(&copy)).map_err(cannot)
            }
            finished => finished,
        }
    }

    #[inline(never)]
    fn copy_entry<'f>(&self, parent: &'f Directory<'f>, entry: &Entry) -> Result<Outcome<'f>, FsError> {
        let export = self.pass.from;
        let path = || parent.source.path.join(&entry.name);
        let cannot_reach = |errno| export.cannot_reach("copy", &path(), errno);
        let dir = parent.source.dir().map_err(cannot_reach)?;
        if !self.is_part_of_volume(&dir, entry) {
            let is_own_work = parent.source.depth == 0 && entry.name == self.own_top.0;
            let is_of_node = self.pass.has_disk && is_node_file(entry.name.as_bytes());
            if !is_deleted_but_open(entry.name.as_bytes()) && !is_own_work && !is_of_node {
                self.pass.skipped.not_of_volume.add(path());
            }
            return Ok(Outcome::LeftOut);
        }
        dir.gate.check().map_err(cannot_reach)?;
        self.pass.count_entry();
        let mut tries_left = TRIES;
        loop {
            tries_left -= 1;
            let stat = match dir.stat_afresh(&entry.name) {
                Err(Errno::ENOENT) => return Ok(Outcome::LeftOut),
                Err(Errno::ESTALE) if tries_left > 0 => continue,
                stat => stat.map_err(cannot_reach)?,
            };
            if stat.kind == SFlag::S_IFDIR && parent.source.depth >= MAX_DEPTH {
                return Err(too_deep(export, &path(), &stat));
            }
            match self.try_entry(parent, &dir, &entry.name, &stat) {
                Err(error) if suggests_change(error.errno) && tries_left > 0 => {}
                Err(error) => return Err(cannot_copy(self.pass, &path(), &stat, error)),
                Ok(Outcome::LeftOut) => return Ok(Outcome::LeftOut),
                Ok(copied) => {
                    self.pass.count_made(&stat);
                    return Ok(copied);
                }
            }
        }
    }

    /// What a mirror has under this name, if it can become the copy. Anything else is taken out.
    fn existing(&self, to: &Dir, name: &OsStr, kind: SFlag, access: Access) -> nix::Result<Option<Stat>> {
        let Some(extras) = &self.files.extras else { return Ok(None) };
        let Some(found) = if_present(to.stat_afresh(name))? else { return Ok(None) };
        // Without a chown only a new entry gets another owner. A file sees to that itself, and a directory that
        // somebody else has filled is not worth it.
        let needs_owner = found.uid != access.uid && self.files.links.nursery.is_some() && !self.pass.may_lose_owners;
        let is_replaced =
            needs_owner && kind != SFlag::S_IFREG && (kind != SFlag::S_IFDIR || extras.is_ours(&found)?);
        if found.kind != kind || is_replaced {
            extras.take_out(to, name, &found).map(|()| None)
        } else {
            Ok(Some(found))
        }
    }

    /// For an entry that is no regular file. `existing` is how it was before this pass, unless this pass has made it.
    fn note_if_ours(&self, existing: Option<&Stat>, now: impl FnOnce() -> nix::Result<Stat>) -> nix::Result<()> {
        self.files.written(existing)?.map_or(Ok(()), |written| written.add(&now()?, false, 0))
    }

    /// `from` is the open source of `parent`.
    fn try_entry<'f>(
        &self,
        parent: &'f Directory<'f>,
        from: &Dir,
        name: &OsStr,
        stat: &Stat,
    ) -> Result<Outcome<'f>, CallError> {
        let to = parent.copy.dir()?;
        let path = from.path.join(name);
        let access = self.pass.access(&path, stat);
        let existing = self.existing(&to, name, stat.kind, access)?;
        // The previous snapshot only saves space, so nothing depends on its being readable.
        let previous = parent.previous.as_ref().and_then(|folder| folder.dir().ok());
        let linkable = || {
            let dir = previous.as_deref().filter(|_| stat.kind == SFlag::S_IFREG)?;
            Some(Earlier { dir, stat: dir.stat_entry(name).ok().filter(|found| found.kind == stat.kind)? })
        };
        let earlier = existing.map(|stat| Earlier { dir: &to, stat }).or_else(linkable);
        let opened = match (stat.kind, earlier) {
            (SFlag::S_IFDIR, _) => from.open_dir(name),
            (SFlag::S_IFREG, Some(earlier)) if self.files.reuse(&path, stat, earlier, &to)? => {
                return Ok(Outcome::Copied);
            }
            (SFlag::S_IFREG, _) => from.open_file(name),
            _ => return self.copy_special(from, name, stat, &to, existing),
        };
        let source = match opened {
            Err(Errno::ENOENT) => return Ok(Outcome::LeftOut),
            Err(Errno::EXDEV) => {
                self.pass.skipped.mounts.add(path);
                return Ok(Outcome::LeftOut);
            }
            opened => opened?,
        };
        if stat.kind == SFlag::S_IFREG {
            return self.files.copy(&source, earlier, &to).map(|()| Outcome::Copied);
        }
        let source = parent.source.enter(source)?;
        self.pass.take_room(stat.allocated, &to)?;
        self.pass.count_new(stat);
        let make = || self.files.links.make(access, &to, name, |dir, name| dir.mkdir(name, 0o700));
        existing.map_or_else(make, |existing| unlock(&to, name, &existing))?;
        let copy = to.open_dir(name)?;
        self.note_if_ours(existing.as_ref(), || copy.stat())?;
        let previous = parent.previous.as_ref().zip(previous);
        Ok(Outcome::Entered(Box::new(Directory {
            stat: *stat,
            source,
            copy: parent.copy.enter(copy)?,
            previous: previous.and_then(|(folder, dir)| folder.enter(dir.open_dir(name).ok()?).ok()),
        })))
    }

    fn copy_special<'f>(
        &self,
        from: &Dir,
        name: &OsStr,
        stat: &Stat,
        to: &Dir,
        existing: Option<Stat>,
    ) -> Result<Outcome<'f>, CallError> {
        let target = match (stat.kind == SFlag::S_IFLNK).then(|| from.read_link(name)).transpose() {
            Err(Errno::ENOENT) => return Ok(Outcome::LeftOut),
            target => target?,
        };
        let finish = |existing: Option<&Stat>| {
            self.pass.finish_entry(from, name, stat, to)?;
            self.note_if_ours(existing, || to.stat_afresh(name))?;
            Ok(Outcome::Copied)
        };
        if let Some((extras, existing)) = self.files.extras.as_ref().zip(existing) {
            let is_same = match &target {
                Some(target) => to.read_link(name)? == *target,
                None => (existing.mode, existing.special_device) == (stat.mode, stat.special_device),
            };
            if is_same {
                return finish(Some(&existing));
            }
            extras.take_out(to, name, &existing)?;
        }
        self.pass.take_room(0, to)?;
        let made = self.files.links.make(self.pass.access(&from.path.join(name), stat), to, name, |dir, name| {
            target.as_ref().map_or_else(|| dir.make_special(name, stat), |target| dir.symlink(name, target))
        });
        let is_device = matches!(stat.kind, SFlag::S_IFCHR | SFlag::S_IFBLK);
        if is_device && matches!(made, Err(Errno::EPERM | Errno::EACCES | Errno::EOPNOTSUPP)) {
            self.pass.skipped.devices.add(from.path.join(name));
            return Ok(Outcome::LeftOut);
        }
        made?;
        self.pass.count_new(stat);
        finish(None)
    }
}
