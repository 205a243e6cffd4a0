//! Passes each FUSE request on to the storage.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, DirEntryExt, FileExt, MetadataExt, PermissionsExt, chown, lchown, symlink};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fuser::{
    BsdFileFlags, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, Generation, INodeNo, LockOwner, OpenFlags,
    Owner, RenameFlags, ReplyAttr, ReplyData, ReplyDirectory, ReplyEmpty, ReplyEntry, ReplyOpen, ReplyStatfs,
    ReplyWrite, Request, TimeOrNow, WriteFlags,
};
use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{Mode, SFlag, UtimensatFlags, mknod, utimensat};
use nix::sys::statvfs::statvfs;
use nix::sys::time::TimeSpec;

use crate::nodes::Nodes;

/// The kernel may cache nothing, because a change under one spelling changes all the others.
const NO_CACHE: Duration = Duration::ZERO;

type Listing = Vec<(INodeNo, FileType, OsString)>;

pub struct Casefold {
    nodes: Nodes,
    /// Each open directory's entries, read once, so that removing some does not shift the others.
    listings: Mutex<HashMap<u64, Listing>>,
}

/// Sends the error of a result, or else evaluates `$send` with its value.
macro_rules! answer {
    ($reply:ident, $result:expr, |$value:pat_param| $send:expr) => {
        match $result {
            Ok($value) => $send,
            Err(error) => $reply.error(io::Error::from(error).into()),
        }
    };
}

fn kind(stored: fs::FileType) -> FileType {
    FileType::from_std(stored).expect("a kind of file that Linux has")
}

fn attributes(inode: INodeNo, metadata: &Metadata) -> FileAttr {
    let modified = metadata.modified().unwrap_or(UNIX_EPOCH);
    FileAttr {
        ino: inode,
        size: metadata.size(),
        blocks: metadata.blocks(),
        atime: metadata.accessed().unwrap_or(UNIX_EPOCH),
        mtime: modified,
        ctime: UNIX_EPOCH + Duration::new(metadata.ctime() as u64, metadata.ctime_nsec() as u32),
        crtime: modified,
        kind: kind(metadata.file_type()),
        perm: (metadata.mode() & 0o7777) as u16,
        nlink: metadata.nlink() as u32,
        uid: metadata.uid(),
        gid: metadata.gid(),
        rdev: metadata.rdev() as u32,
        blksize: metadata.blksize() as u32,
        flags: 0,
    }
}

fn time_spec(time: Option<TimeOrNow>) -> TimeSpec {
    match time {
        None => TimeSpec::UTIME_OMIT,
        Some(TimeOrNow::Now) => TimeSpec::UTIME_NOW,
        Some(TimeOrNow::SpecificTime(time)) => time.duration_since(UNIX_EPOCH).unwrap_or_default().into(),
    }
}

impl Casefold {
    pub fn new(storage: PathBuf) -> Self {
        Self { nodes: Nodes::new(storage), listings: Mutex::default() }
    }

    fn send_entry(&self, path: io::Result<PathBuf>, reply: ReplyEntry) {
        answer!(reply, path.and_then(|path| self.nodes.remember(&path)), |metadata| {
            reply.entry(&NO_CACHE, &attributes(INodeNo(metadata.ino()), &metadata), Generation(0))
        });
    }

    /// Makes an entry, and gives it to the caller. A setgid parent has already given it its group.
    fn make(
        &self,
        owner: Owner,
        parent: INodeNo,
        name: &OsStr,
        make: impl FnOnce(&Path) -> io::Result<()>,
    ) -> io::Result<PathBuf> {
        let path = self.nodes.entry(parent, name)?;
        make(&path)?;
        let inherits_group = self.nodes.path(parent)?.metadata()?.mode() & Mode::S_ISGID.bits() != 0;
        lchown(&path, Some(owner.uid), (!inherits_group).then_some(owner.gid))?;
        Ok(path)
    }

    fn list(&self, inode: INodeNo) -> io::Result<Listing> {
        let entries = fs::read_dir(self.nodes.path(inode)?)?.flatten();
        Ok(entries
            .filter_map(|entry| Some((INodeNo(entry.ino()), kind(entry.file_type().ok()?), entry.file_name())))
            .collect())
    }

    fn open_to_write(&self, inode: INodeNo) -> io::Result<File> {
        File::options().write(true).open(self.nodes.path(inode)?)
    }
}

impl Filesystem for Casefold {
    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.send_entry(self.nodes.entry(parent, name), reply);
    }

    fn forget(&self, _: &Request, inode: INodeNo, lookups: u64) {
        self.nodes.forget(inode, lookups);
    }

    fn getattr(&self, _: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let metadata = self.nodes.path(inode).and_then(fs::metadata);
        answer!(reply, metadata, |metadata| reply.attr(&NO_CACHE, &attributes(inode, &metadata)));
    }

    fn setattr(
        &self,
        request: &Request,
        inode: INodeNo,
        mode: Option<u32>,
        uid: Option<u32>,
        gid: Option<u32>,
        size: Option<u64>,
        accessed: Option<TimeOrNow>,
        modified: Option<TimeOrNow>,
        _: Option<SystemTime>,
        _: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        _: bool,
        reply: ReplyAttr,
    ) {
        let changed = self.nodes.path(inode).and_then(|path| {
            if uid.is_some() || gid.is_some() {
                chown(&path, uid, gid)?;
            }
            if let Some(mode) = mode {
                fs::set_permissions(&path, Permissions::from_mode(mode))?;
            }
            if let Some(size) = size {
                self.open_to_write(inode)?.set_len(size)?;
            }
            Ok(utimensat(AT_FDCWD, &path, &time_spec(accessed), &time_spec(modified), UtimensatFlags::FollowSymlink)?)
        });
        answer!(reply, changed, |()| self.getattr(request, inode, None, reply));
    }

    fn readlink(&self, _: &Request, inode: INodeNo, reply: ReplyData) {
        answer!(reply, self.nodes.link_target(inode), |target| reply.data(target.as_os_str().as_bytes()));
    }

    /// The kernel makes regular files with this too, since `create` is not implemented.
    fn mknod(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        device: u32,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        let kind = SFlag::from_bits_truncate(mode);
        let make = |path: &Path| Ok(mknod(path, kind, Mode::from_bits_truncate(mode), device.into())?);
        self.send_entry(self.make(owner, parent, name, make), reply);
    }

    fn mkdir(&self, _: &Request, parent: INodeNo, name: &OsStr, mode: u32, _: u32, owner: Owner, reply: ReplyEntry) {
        self.send_entry(self.make(owner, parent, name, |path| DirBuilder::new().mode(mode).create(path)), reply);
    }

    fn symlink(&self, _: &Request, parent: INodeNo, name: &OsStr, target: &Path, owner: Owner, reply: ReplyEntry) {
        self.send_entry(self.make(owner, parent, name, |path| symlink(target, path)), reply);
    }

    fn link(&self, _: &Request, inode: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let linked = self.nodes.entry(parent, name).and_then(|path| {
            let follow = nix::fcntl::AtFlags::AT_SYMLINK_FOLLOW;
            nix::unistd::linkat(AT_FDCWD, &self.nodes.path(inode)?, AT_FDCWD, &path, follow)?;
            Ok(path)
        });
        self.send_entry(linked, reply);
    }

    fn unlink(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        answer!(reply, self.nodes.entry(parent, name).and_then(fs::remove_file), |()| reply.ok());
    }

    fn rmdir(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        answer!(reply, self.nodes.entry(parent, name).and_then(fs::remove_dir), |()| reply.ok());
    }

    fn rename(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        new_parent: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        // NFS has no flags for a rename.
        if !flags.is_empty() {
            return reply.error(fuser::Errno::EINVAL);
        }
        let from = self.nodes.entry(parent, name);
        let renamed = from.and_then(|from| fs::rename(from, self.nodes.entry(new_parent, new_name)?));
        answer!(reply, renamed, |()| reply.ok());
    }

    fn read(
        &self,
        _: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let mut buffer = vec![0; size as usize];
        let read = self.nodes.path(inode).and_then(|path| File::open(path)?.read_at(&mut buffer, offset));
        answer!(reply, read, |length| reply.data(&buffer[..length]));
    }

    fn write(
        &self,
        _: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        data: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let written = self.open_to_write(inode).and_then(|file| file.write_all_at(data, offset));
        answer!(reply, written, |()| reply.written(data.len() as u32));
    }

    fn opendir(&self, _: &Request, inode: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        answer!(reply, self.list(inode), |listing| {
            let handle = fastrand::u64(..);
            self.listings.lock().unwrap().insert(handle, listing);
            reply.opened(FileHandle(handle), FopenFlags::empty())
        });
    }

    fn readdir(&self, _: &Request, _: INodeNo, handle: FileHandle, offset: u64, mut reply: ReplyDirectory) {
        let listings = self.listings.lock().unwrap();
        for (next, (inode, kind, name)) in (1..).zip(&listings[&handle.0]).skip(offset as usize) {
            let is_full = reply.add(*inode, next, *kind, name);
            if is_full {
                break;
            }
        }
        reply.ok();
    }

    fn releasedir(&self, _: &Request, _: INodeNo, handle: FileHandle, _: OpenFlags, reply: ReplyEmpty) {
        self.listings.lock().unwrap().remove(&handle.0);
        reply.ok();
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        answer!(reply, self.nodes.path(INodeNo::ROOT).and_then(|root| Ok(statvfs(&root)?)), |space| reply.statfs(
            space.blocks(),
            space.blocks_free(),
            space.blocks_available(),
            space.files(),
            space.files_free(),
            space.block_size() as u32,
            space.name_max() as u32,
            space.fragment_size() as u32,
        ));
    }
}
