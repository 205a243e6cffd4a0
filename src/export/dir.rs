//! An open directory, and the system calls on its entries. `clippy.toml` keeps writes out of every other file.
#![expect(clippy::disallowed_methods)]

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
};

use nix::{
    dir::Type,
    errno::Errno,
    fcntl::{self, AtFlags, OFlag, OpenHow, ResolveFlag},
    sys::{
        stat::{self, FchmodatFlags, FileStat, Mode, SFlag, UtimensatFlags},
        statfs::{self, Statfs},
        time::TimeSpec,
    },
    unistd::{self, AccessFlags, Gid, Uid, UnlinkatFlags},
};

use rustix::fs::{self as rustix_fs, Statx, StatxAttributes, StatxFlags, StatxTimestamp};

use super::{entry_path::EntryPath, write_gate::WriteGate};
use crate::model::{paths::export_path::SNAPSHOTS, settings::permissions::Permissions};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    pub uid: u32,
    pub gid: u32,
    /// The permission bits alone.
    pub mode: u32,
    pub(super) kind: SFlag,
    pub(super) inode: u64,
    pub(super) device: u64,
    pub(super) special_device: u64,
    pub(super) links: u64,
    pub(super) size: u64,
    pub(super) allocated: u64,
    pub(super) accessed: TimeSpec,
    pub(super) modified: TimeSpec,
    /// The ctime, which no client can set.
    pub(super) changed: TimeSpec,
}

impl From<FileStat> for Stat {
    #[allow(clippy::useless_conversion, reason = "the link count has 32 bits on arm64")]
    fn from(stat: FileStat) -> Self {
        Self {
            uid: stat.st_uid,
            gid: stat.st_gid,
            mode: stat.st_mode & 0o7777,
            kind: SFlag::from_bits_truncate(stat.st_mode) & SFlag::S_IFMT,
            inode: stat.st_ino,
            device: stat.st_dev,
            special_device: stat.st_rdev,
            links: stat.st_nlink.into(),
            size: stat.st_size.unsigned_abs(),
            allocated: stat.st_blocks.unsigned_abs().saturating_mul(512),
            accessed: TimeSpec::new(stat.st_atime, stat.st_atime_nsec),
            modified: TimeSpec::new(stat.st_mtime, stat.st_mtime_nsec),
            changed: TimeSpec::new(stat.st_ctime, stat.st_ctime_nsec),
        }
    }
}

impl From<Statx> for Stat {
    fn from(stat: Statx) -> Self {
        let time = |time: StatxTimestamp| TimeSpec::new(time.tv_sec, time.tv_nsec.into());
        Self {
            uid: stat.stx_uid,
            gid: stat.stx_gid,
            mode: u32::from(stat.stx_mode) & 0o7777,
            kind: SFlag::from_bits_truncate(stat.stx_mode.into()) & SFlag::S_IFMT,
            inode: stat.stx_ino,
            device: stat::makedev(stat.stx_dev_major.into(), stat.stx_dev_minor.into()),
            special_device: stat::makedev(stat.stx_rdev_major.into(), stat.stx_rdev_minor.into()),
            links: stat.stx_nlink.into(),
            size: stat.stx_size,
            allocated: stat.stx_blocks.saturating_mul(512),
            accessed: time(stat.stx_atime),
            modified: time(stat.stx_mtime),
            changed: time(stat.stx_ctime),
        }
    }
}

impl Stat {
    pub fn modified_at(&self) -> Option<jiff::Timestamp> {
        jiff::Timestamp::from_second(self.modified.tv_sec()).ok()
    }
}

pub struct Entry {
    pub name: OsString,
    pub inode: u64,
    /// Some servers do not say.
    pub kind: Option<Type>,
}

/// An open directory or file.
pub struct Handle {
    file: File,
    /// For messages only.
    pub path: EntryPath,
    pub gate: WriteGate,
}

pub type Dir = Handle;

/// The calls that a server refuses for reasons of their own, which need their own fix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Chown,
    Chmod,
    Link,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallError {
    pub call: Call,
    pub errno: Errno,
}

impl Call {
    pub fn failed(self, errno: Errno) -> CallError {
        CallError { call: self, errno }
    }
}

impl From<Errno> for CallError {
    fn from(errno: Errno) -> Self {
        Call::Other.failed(errno)
    }
}

pub fn errno(error: impl Into<io::Error>) -> Errno {
    error.into().raw_os_error().map_or(Errno::EIO, Errno::from_raw)
}

pub fn if_present<T>(result: nix::Result<T>) -> nix::Result<Option<T>> {
    if matches!(result, Err(Errno::ENOENT)) { Ok(None) } else { result.map(Some) }
}

/// The errors of a lookup that met a file, a symlink or another mount.
pub fn is_obstructed(errno: Errno) -> bool {
    matches!(errno, Errno::ENOTDIR | Errno::ELOOP | Errno::EXDEV)
}

fn bits(mode: u32) -> Mode {
    Mode::from_bits_truncate(mode)
}

impl Handle {
    pub fn root(mount: &Path, gate: WriteGate) -> nix::Result<Self> {
        let fd = fcntl::open(mount, OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty())?;
        Ok(Self { file: fd.into(), path: EntryPath::default(), gate })
    }

    fn open_fd(&self, name: &OsStr, flags: OFlag, mode: u32) -> nix::Result<OwnedFd> {
        let confined = ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS | ResolveFlag::RESOLVE_NO_XDEV;
        fcntl::openat2(
            &self.file,
            name,
            OpenHow::new().flags(flags | OFlag::O_CLOEXEC).mode(bits(mode)).resolve(confined),
        )
    }

    fn open(&self, name: &OsStr, flags: OFlag, mode: u32) -> nix::Result<Self> {
        Ok(Self { file: self.open_fd(name, flags, mode)?.into(), path: self.path.join(name), gate: self.gate.clone() })
    }

    pub fn open_dir(&self, name: &OsStr) -> nix::Result<Dir> {
        self.open(name, OFlag::O_RDONLY | OFlag::O_DIRECTORY, 0)
    }

    /// Opens a directory at any depth below this one, with as few calls as the kernel's limit on a path allows.
    pub fn open_below<'a>(&self, names: impl IntoIterator<Item = &'a OsStr>) -> nix::Result<Dir> {
        let mut reached = None;
        let mut rest = PathBuf::from(".");
        for name in names {
            if rest.as_os_str().len() + 1 + name.len() >= nix::libc::PATH_MAX as usize {
                reached = Some(reached.as_ref().unwrap_or(self).open_dir(rest.as_os_str())?);
                rest.clear();
            }
            rest.push(name);
        }
        reached.as_ref().unwrap_or(self).open_dir(rest.as_os_str())
    }

    /// Does not block if the name turns out to be a pipe.
    pub fn open_file(&self, name: &OsStr) -> nix::Result<Self> {
        self.open(name, OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY, 0)
    }

    /// Opens nothing but a regular file. On the server, merely opening a device that a client has made could do harm.
    /// It waits while the server recalls a client's delegation.
    pub fn open_regular(&self, name: &OsStr) -> nix::Result<Option<Self>> {
        let place = self.open(name, OFlag::O_PATH | OFlag::O_NOFOLLOW, 0)?;
        if place.stat()?.kind != SFlag::S_IFREG {
            return Ok(None);
        }
        let file = fcntl::open(&*place.link_in_proc(), OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())?;
        Ok(Some(Self { file: file.into(), ..place }))
    }

    /// A path that leads to this very file, whatever becomes of its name.
    pub fn link_in_proc(&self) -> String {
        format!("/proc/self/fd/{}", self.file.as_raw_fd())
    }

    pub fn is_immutable(&self) -> bool {
        let stat = rustix_fs::statx(&self.file, "", rustix_fs::AtFlags::EMPTY_PATH, StatxFlags::empty());
        stat.is_ok_and(|stat| stat.stx_attributes.intersects(StatxAttributes::IMMUTABLE | StatxAttributes::APPEND))
    }

    /// For reading only. Writes go through `write`.
    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn stat(&self) -> nix::Result<Stat> {
        stat::fstat(&self.file).map(Stat::from)
    }

    pub fn stat_entry(&self, name: &OsStr) -> nix::Result<Stat> {
        stat::fstatat(&self.file, name, AtFlags::AT_SYMLINK_NOFOLLOW).map(Stat::from)
    }

    /// Asks the server, whatever the client has cached. An empty name stands for this handle.
    pub fn stat_afresh(&self, name: &OsStr) -> nix::Result<Stat> {
        use rustix_fs::AtFlags as Flags;
        let flags = Flags::STATX_FORCE_SYNC | Flags::SYMLINK_NOFOLLOW | Flags::EMPTY_PATH | Flags::NO_AUTOMOUNT;
        rustix_fs::statx(&self.file, name, flags, StatxFlags::BASIC_STATS).map(Stat::from).map_err(errno)
    }

    /// Fails unless the name is a directory of this mount. It need not be readable.
    pub fn stat_dir(&self, name: &OsStr) -> nix::Result<Stat> {
        stat::fstat(self.open_fd(name, OFlag::O_PATH | OFlag::O_DIRECTORY, 0)?).map(Stat::from)
    }

    pub fn stat_dir_and_filesystem(&self, name: &OsStr) -> nix::Result<(Stat, Statfs)> {
        let dir = self.open_fd(name, OFlag::O_PATH | OFlag::O_DIRECTORY, 0)?;
        Ok((stat::fstat(&dir)?.into(), statfs::fstatfs(&dir)?))
    }

    /// Whether something is mounted on the entry, as this node sees it.
    pub fn is_mount_point(&self, name: &OsStr) -> bool {
        self.open_fd(name, OFlag::O_PATH | OFlag::O_NOFOLLOW, 0).err() == Some(Errno::EXDEV)
    }

    pub fn filesystem(&self) -> nix::Result<Statfs> {
        statfs::fstatfs(&self.file)
    }

    pub fn is_directory(&self, entry: &Entry) -> bool {
        entry.kind.map_or_else(|| self.stat_dir(&entry.name).is_ok(), |kind| kind == Type::Directory)
    }

    /// Whether the entry is the server's `.snapshot`. That one is read-only, unlike a tenant's folder of the same name.
    pub fn holds_snapshots(&self, name: &OsStr) -> bool {
        let is_writable = || {
            self.stat_dir(name).is_ok_and(|stat| stat.mode & 0o222 != 0)
                && unistd::faccessat(&self.file, name, AccessFlags::W_OK, AtFlags::empty()).is_ok()
        };
        name == SNAPSHOTS && !is_writable()
    }

    pub fn entries(&self) -> nix::Result<impl Iterator<Item = nix::Result<Entry>> + use<>> {
        let listing = nix::dir::Dir::from_fd(self.open_fd(".".as_ref(), OFlag::O_RDONLY | OFlag::O_DIRECTORY, 0)?)?;
        let owned = |entry: nix::dir::Entry| Entry {
            name: OsStr::from_bytes(entry.file_name().to_bytes()).to_owned(),
            inode: entry.ino(),
            kind: entry.file_type(),
        };
        let entries = listing.into_iter().map(move |entry| entry.map(owned));
        Ok(entries.filter(|entry| !entry.as_ref().is_ok_and(|entry| entry.name == "." || entry.name == "..")))
    }

    pub fn read_link(&self, name: &OsStr) -> nix::Result<OsString> {
        fcntl::readlinkat(&self.file, name)
    }

    pub fn change<T>(&self, operation: &str, name: &OsStr, call: impl FnOnce() -> nix::Result<T>) -> nix::Result<T> {
        self.gate.write(|| format!("{operation} {}", self.path.join(name).to_path_buf().display()), call)
    }

    pub fn mkdir(&self, name: &OsStr, mode: u32) -> nix::Result<()> {
        self.change("mkdir", name, || stat::mkdirat(&self.file, name, bits(mode)))
    }

    pub fn open_or_make(&self, name: &(impl AsRef<OsStr> + ?Sized), mode: u32) -> nix::Result<Dir> {
        match self.open_dir(name.as_ref()) {
            Err(Errno::ENOENT) => match self.mkdir(name.as_ref(), mode) {
                Ok(()) | Err(Errno::EEXIST) => self.open_dir(name.as_ref()),
                Err(errno) => Err(errno),
            },
            opened => opened,
        }
    }

    pub fn rmdir(&self, name: &OsStr) -> nix::Result<()> {
        self.change("rmdir", name, || unistd::unlinkat(&self.file, name, UnlinkatFlags::RemoveDir))
    }

    pub fn unlink(&self, name: &OsStr) -> nix::Result<()> {
        self.change("unlink", name, || unistd::unlinkat(&self.file, name, UnlinkatFlags::NoRemoveDir))
    }

    /// Replaces a file or an empty directory: NFS has no `RENAME_NOREPLACE`.
    pub fn rename(&self, name: &OsStr, to: &Dir, new_name: &OsStr) -> nix::Result<()> {
        let path = |dir: &Dir, name| dir.path.join(name).to_path_buf();
        let describe = || format!("rename {} -> {}", path(self, name).display(), path(to, new_name).display());
        self.gate.write(describe, || fcntl::renameat(&self.file, name, &to.file, new_name))
    }

    pub fn create(&self, name: &OsStr, mode: u32) -> nix::Result<Self> {
        self.change("create", name, || self.open(name, OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL, mode))
    }

    /// Opens a disk's image, or with a mode creates it, so that the client gives up any delegation and asks for none.
    ///
    /// Under a delegation the client keeps locks and sizes to itself. A server does not recall it for another mount of the
    /// same client, such as that of the node plugin on our own node.
    pub fn open_image(&self, name: &OsStr, new_mode: Option<u32>) -> nix::Result<Self> {
        let mut flags = OFlag::O_RDWR | OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
        flags.set(OFlag::O_DIRECT, self.filesystem()?.filesystem_type() == statfs::NFS_SUPER_MAGIC);
        match new_mode {
            Some(mode) => self.change("create", name, || self.open(name, flags | OFlag::O_CREAT | OFlag::O_EXCL, mode)),
            None => self.open(name, flags, 0),
        }
    }

    /// Gives the file at least this size, and space for all of it. Its data stays.
    pub fn allocate(&self, bytes: u64) -> nix::Result<()> {
        let allocate = || rustix_fs::fallocate(&self.file, rustix_fs::FallocateFlags::empty(), 0, bytes).map_err(errno);
        self.change("allocate", "".as_ref(), allocate)
    }

    pub fn link(&self, name: &OsStr, from: &Dir, old_name: &OsStr) -> nix::Result<()> {
        self.change("link", name, || unistd::linkat(&from.file, old_name, &self.file, name, AtFlags::empty()))
    }

    pub fn symlink(&self, name: &OsStr, target: &OsStr) -> nix::Result<()> {
        self.change("symlink", name, || unistd::symlinkat(target, &self.file, name))
    }

    pub fn make_special(&self, name: &OsStr, like: &Stat) -> nix::Result<()> {
        self.change("mknod", name, || stat::mknodat(&self.file, name, like.kind, bits(like.mode), like.special_device))
    }

    pub fn chmod_entry(&self, name: &OsStr, mode: u32) -> nix::Result<()> {
        self.change("chmod", name, || stat::fchmodat(&self.file, name, bits(mode), FchmodatFlags::NoFollowSymlink))
    }

    pub fn chown_entry(&self, name: &OsStr, uid: u32, gid: u32) -> nix::Result<()> {
        let uid = Some(Uid::from_raw(uid));
        let gid = Some(Gid::from_raw(gid));
        self.change("chown", name, || unistd::fchownat(&self.file, name, uid, gid, AtFlags::AT_SYMLINK_NOFOLLOW))
    }

    pub fn set_entry_times(&self, name: &OsStr, like: &Stat) -> nix::Result<()> {
        let flags = UtimensatFlags::NoFollowSymlink;
        self.change("utimes", name, || stat::utimensat(&self.file, name, &like.accessed, &like.modified, flags))
    }

    pub fn set_times(&self, like: &Stat) -> nix::Result<()> {
        self.change("utimes", "".as_ref(), || stat::futimens(&self.file, &like.accessed, &like.modified))
    }

    /// Sets the times by the server's clock.
    pub fn touch(&self) -> nix::Result<()> {
        self.change("touch", "".as_ref(), || stat::futimens(&self.file, &TimeSpec::UTIME_NOW, &TimeSpec::UTIME_NOW))
    }

    /// Makes this file share the data of `source`, which takes one call and no space.
    pub fn reflink(&self, source: &Self) -> nix::Result<()> {
        self.change("reflink", "".as_ref(), || rustix_fs::ioctl_ficlone(&self.file, &source.file).map_err(errno))
    }

    /// Sets an extended attribute, or removes it.
    pub fn set_attribute(&self, name: &OsStr, value: Option<&[u8]>) -> nix::Result<()> {
        let set = || match value {
            Some(value) => rustix_fs::fsetxattr(&self.file, name, value, rustix_fs::XattrFlags::empty()),
            None => rustix_fs::fremovexattr(&self.file, name),
        };
        self.change("xattr", "".as_ref(), || set().map_err(errno))
    }

    pub fn chmod(&self, mode: u32) -> nix::Result<()> {
        self.change("chmod", "".as_ref(), || stat::fchmod(&self.file, bits(mode)))
    }

    /// Asks only for what differs, since a squashing server refuses even a chown that changes nothing.
    pub fn set_permissions(&self, wanted: Permissions) -> Result<(), CallError> {
        if wanted == Permissions::default() {
            return Ok(());
        }
        let now = self.stat()?;
        let uid = wanted.uid.filter(|uid| *uid != now.uid).map(Uid::from_raw);
        let gid = wanted.gid.filter(|gid| *gid != now.gid).map(Gid::from_raw);
        let reowned = uid.is_some() || gid.is_some();
        if reowned {
            self.change("chown", "".as_ref(), || unistd::fchown(&self.file, uid, gid))
                .map_err(|errno| Call::Chown.failed(errno))?;
        }
        // A chown clears the setuid and setgid bits.
        let differs = |mode: &u32| *mode != now.mode || (reowned && mode & 0o6000 != 0);
        wanted.mode.filter(differs).map_or(Ok(()), |mode| self.chmod(mode)).map_err(|errno| Call::Chmod.failed(errno))
    }

    pub fn write<T>(&self, call: impl FnOnce(&File) -> io::Result<T>) -> nix::Result<T> {
        self.change("write", "".as_ref(), || call(&self.file).map_err(errno))
    }

    /// NFS may report a failed write only when the file is closed.
    pub fn close(self) -> nix::Result<()> {
        unistd::close(self.file)
    }
}
