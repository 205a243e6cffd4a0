//! Copies a tree with its owners, modes, times, symlinks, hard links and holes.

use std::{
    ffi::OsStr,
    io::{self, Read, Seek, SeekFrom},
    os::unix::{ffi::OsStrExt, fs::FileExt},
    sync::atomic::Ordering::Relaxed,
};

use bytesize::ByteSize;
use nix::{
    errno::Errno,
    sys::stat::SFlag,
    unistd::{Whence, lseek},
};

use super::{
    dir::{Dir, Entry, Handle, Stat, errno},
    erase::Erased,
    error::FsError,
    measure::Pace,
    progress::Progress,
    root::Export,
    walk_pool::{MAX_DEPTH, WalkPool},
};
use crate::model::{
    paths::{
        export_path::{ExportPath, RESERVED, is_reserved},
        found::Found,
    },
    settings::permissions::Permissions,
};

/// The bytes copied between two looks at the gate.
const CHUNK: u64 = 32 << 20;
static WALK_POOL: WalkPool = WalkPool::new(24);

pub struct CopyRequest {
    pub source: ExportPath,
    /// A reserved name. What an earlier try left there is erased.
    pub staging: ExportPath,
    /// Wins over the source's own, for the top directory.
    pub permissions: Permissions,
    /// The group of the source's volume, and the one that replaces it.
    pub regroup: Option<(u32, u32)>,
    /// Measure first, so that a copy that cannot fit does not fill the export again and again.
    pub check_room: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Copied {
    /// The inode of the staging directory, which now holds the whole copy.
    pub inode: u64,
    /// What the claim's owner should know, in a few sentences.
    pub warnings: Vec<String>,
}

struct Copier<'a> {
    export: &'a Export,
    order: &'a CopyRequest,
    progress: &'a Progress,
    /// Holds each hard-linked file under its source's inode number, so that memory does not grow with the tree.
    pool: Dir,
}

/// The name under which an NFS client keeps a deleted file while it is open.
fn is_deleted_but_open(name: &[u8]) -> bool {
    name.strip_prefix(b".nfs").is_some_and(|rest| rest.len() >= 16 && rest.iter().all(u8::is_ascii_hexdigit))
}

impl Copier<'_> {
    fn permissions(&self, like: &Stat) -> Permissions {
        let gid = self.order.regroup.filter(|(old, _)| *old == like.gid).map_or(like.gid, |(_, new)| new);
        Permissions { mode: Some(like.mode), uid: Some(like.uid), gid: Some(gid) }
    }

    fn tree(&self, from: &Dir, stat: &Stat, to: &Dir, depth: usize) -> Result<(), FsError> {
        let visited = WALK_POOL.visit(from, |entry| self.entry(from, to, entry, depth));
        visited
            .map_err(|errno| self.export.cannot_reach("list", &from.path, errno).blocked_by(from.path.clone(), stat))?
    }

    fn entry(&self, from: &Dir, to: &Dir, entry: &Entry, depth: usize) -> Result<(), FsError> {
        let name = entry.name.as_os_str();
        let is_snapshots = from.holds_snapshots(name) && from.is_directory(entry);
        if is_snapshots || is_reserved(name.as_bytes()) || is_deleted_but_open(name.as_bytes()) {
            return Ok(());
        }
        let path = || from.path.join(name);
        let found = from.stat_entry(name);
        let cannot = |errno| {
            let error = self.export.cannot_reach("copy", &path(), errno);
            match &found {
                Ok(stat) => error.blocked_by(path(), stat),
                Err(_) => error,
            }
        };
        let opened = found.and_then(|stat| match stat.kind {
            SFlag::S_IFDIR => Ok((stat, Some(from.open_dir(name)?))),
            SFlag::S_IFREG => Ok((stat, Some(from.open_file(name)?))),
            _ => Ok((stat, None)),
        });
        let (stat, source) = match opened {
            // Its own pod has deleted it, or it is another mount.
            Err(Errno::ENOENT | Errno::EXDEV) => return Ok(()),
            opened => opened.map_err(cannot)?,
        };
        self.progress.files.fetch_add(1, Relaxed);
        match source {
            Some(_) if stat.kind == SFlag::S_IFDIR && depth >= MAX_DEPTH => {
                let source = self.export.server_path(&self.order.source);
                let message = format!("cannot copy {source}: it is more than {MAX_DEPTH} directories deep");
                Err(FsError::new(Errno::ENAMETOOLONG, message).blocked_by(path(), &stat))
            }
            Some(source) if stat.kind == SFlag::S_IFDIR => {
                let copy = to.mkdir(name, 0o700).and_then(|()| to.open_dir(name)).map_err(cannot)?;
                self.tree(&source, &stat, &copy, depth + 1)?;
                self.finish(&copy, &stat).map_err(cannot)
            }
            Some(source) => self.file(&source, &stat, to, name).map_err(cannot),
            None => self.special(from, &stat, to, name).map_err(cannot),
        }
    }

    fn finish(&self, copy: &Handle, like: &Stat) -> nix::Result<()> {
        copy.date(like)?;
        copy.set_permissions(self.permissions(like))
    }

    fn special(&self, from: &Dir, stat: &Stat, to: &Dir, name: &OsStr) -> nix::Result<()> {
        if stat.kind == SFlag::S_IFLNK {
            to.symlink(name, &from.read_link(name)?)?
        } else {
            to.make_special(name, stat)?
        }
        to.date_entry(name, stat)?;
        let (made, gid) = (to.stat_entry(name)?, self.permissions(stat).gid.unwrap_or(stat.gid));
        if (made.uid, made.gid) == (stat.uid, gid) { Ok(()) } else { to.chown_entry(name, stat.uid, gid) }
    }

    fn file(&self, source: &Handle, stat: &Stat, to: &Dir, name: &OsStr) -> nix::Result<()> {
        let mode = stat.mode & 0o777 | 0o600;
        let copy = if stat.links > 1 {
            let pooled = stat.inode.to_string();
            let first = match self.pool.create(pooled.as_ref(), mode) {
                Err(Errno::EEXIST) => None,
                created => Some(created?),
            };
            to.link(name, &self.pool, pooled.as_ref())?;
            let Some(first) = first else { return Ok(()) };
            first
        } else {
            to.create(name, mode)?
        };
        // Taken after the open, which refreshes what the client has cached.
        let stat = &source.stat()?;
        if stat.allocated < stat.size {
            self.sparse(source, &copy, stat.size)?
        } else {
            self.range(source, &copy, stat.size)?
        }
        self.finish(&copy, stat)?;
        copy.close()
    }

    /// From both files' offsets. `io::copy` uses the server's own copy where there is one.
    fn range(&self, source: &Handle, copy: &Handle, mut left: u64) -> nix::Result<()> {
        while left > 0 {
            let copied = copy.write(|mut copy| io::copy(&mut source.file().take(left.min(CHUNK)), &mut copy))?;
            self.progress.bytes.fetch_add(copied, Relaxed);
            left = if copied == 0 { 0 } else { left - copied };
        }
        Ok(())
    }

    fn sparse(&self, source: &Handle, copy: &Handle, size: u64) -> nix::Result<()> {
        let next = |from: u64, what| match lseek(source.file(), from.cast_signed(), what) {
            Err(Errno::ENXIO) => Ok(size),
            found => found.map(|offset| offset.unsigned_abs().min(size)),
        };
        let mut end = 0;
        if next(0, Whence::SeekHole)? == size {
            // Before version 4.2, NFS cannot tell where the holes are.
            self.skipping_zeros(source, copy, size)?;
            end = size;
        }
        while end < size {
            let start = next(end, Whence::SeekData)?;
            end = next(start, Whence::SeekHole)?.max(start + 1);
            for mut file in [source.file(), copy.file()] {
                file.seek(SeekFrom::Start(start)).map_err(errno)?;
            }
            self.range(source, copy, end.min(size) - start)?;
        }
        copy.write(|copy| copy.set_len(size))
    }

    fn skipping_zeros(&self, source: &Handle, copy: &Handle, size: u64) -> nix::Result<()> {
        let (mut buffer, mut offset) = (vec![0; 64 << 10], 0);
        while offset < size {
            source.gate.check()?;
            let read = source.file().read_at(&mut buffer, offset).map_err(errno)?;
            if buffer[..read].iter().any(|byte| *byte != 0) {
                copy.write(|copy| copy.write_all_at(&buffer[..read], offset))?;
                self.progress.bytes.fetch_add(read as u64, Relaxed);
            }
            offset = if read == 0 { size } else { offset + read as u64 };
        }
        Ok(())
    }
}

impl Export {
    /// A failed copy is erased, to give its room back.
    pub fn copy(&self, order: &CopyRequest, progress: &Progress) -> Result<Copied, FsError> {
        self.clear(&order.staging)?;
        if order.check_room {
            let (needed, free) =
                (self.measure(&order.source, Pace::Full, &Progress::default())?.bytes, self.inspect()?.free);
            if needed > free {
                let action = format!("find {} for a copy of", ByteSize(needed));
                return Err(self.cannot(&action, &order.source)(Errno::ENOSPC));
            }
        }
        self.copy_afresh(order, progress).inspect_err(|_| drop(self.clear(&order.staging)))
    }

    /// Erases a directory that we filled ourselves.
    pub fn clear(&self, path: &ExportPath) -> Result<(), FsError> {
        match self.erase(path, &Progress::default())? {
            Erased::Wholly => Ok(()),
            Erased::Busy(what) | Erased::Partly(what) => {
                let message = format!("cannot remove {what}, which is part of an unfinished copy");
                Err(FsError::new(Errno::ENOTEMPTY, message).with_fix("Remove it on the server"))
            }
        }
    }

    fn copy_afresh(&self, order: &CopyRequest, progress: &Progress) -> Result<Copied, FsError> {
        let cannot = self.cannot("create", &order.staging);
        let before = self.stat(&order.source)?;
        let blocked = |error: FsError| error.blocked_by(order.source.names().collect(), &before);
        let source = self.open(&order.source).map_err(blocked)?;
        let stat = source.stat().map_err(self.cannot("look at", &order.source))?;
        let top = self.make_parent(&order.staging)?.open_or_make(order.staging.name(), 0o700).map_err(&cannot)?;
        let pool = order.staging.child(&format!("{RESERVED}-links"));
        let copier =
            Copier { export: self, order, progress, pool: top.open_or_make(pool.name(), 0o700).map_err(&cannot)? };
        copier.tree(&source, &stat, &top, 0)?;
        // A reclaim starts with a rename, so a source that is still in its place was whole throughout.
        if self.find(&order.source)? != (Found::Directory { inode: stat.inode }) {
            let message = format!("the source {} vanished while it was being copied", self.server_path(&order.source));
            return Err(FsError::new(Errno::ENOENT, message));
        }
        self.clear(&pool)?;
        let finished =
            top.date(&stat).and_then(|()| top.set_permissions(order.permissions.or(copier.permissions(&stat))));
        finished.map_err(self.cannot("set the owner and mode of", &order.staging)).map_err(blocked)?;
        Ok(Copied { inode: top.stat().map_err(&cannot)?.inode, warnings: Vec::new() })
    }
}
