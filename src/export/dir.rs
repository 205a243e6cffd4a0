//! An open directory, and the system calls on its entries. `clippy.toml` keeps writes out of every other file.
#![expect(clippy::disallowed_methods)]

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io,
    ops::Range,
    os::{fd::AsRawFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
};

use nix::{
    dir::Type,
    errno::Errno,
    fcntl::{self, AT_FDCWD, AtFlags, FcntlArg, OFlag, OpenHow, ResolveFlag},
    sys::{
        stat::{self, FchmodatFlags, Mode, SFlag, UtimensatFlags},
        statfs::{self, Statfs},
        time::TimeSpec,
    },
    unistd::{self, AccessFlags, Gid, Uid, UnlinkatFlags},
};

use rustix::fs::{self as rustix_fs, StatxAttributes, StatxFlags};

pub use super::stat::Stat;
use super::{
    caller::{Caller, Owner},
    entry_path::EntryPath,
    write_gate::WriteGate,
};
use crate::model::{paths::export_path::SNAPSHOTS, settings::permissions::Permissions};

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
    caller: Caller,
    /// The files below it are opened so that the client asks for no delegation.
    shuns_delegations: bool,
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
        Ok(Self {
            file: fd.into(),
            path: EntryPath::default(),
            gate,
            caller: Caller::Ourselves,
            shuns_delegations: false,
        })
    }

    /// For a node, which mounts a disk's directory by itself, and may not be allowed to read it as root.
    pub fn mounted_at(mount: &Path) -> nix::Result<Self> {
        use rustix_fs::AtFlags as Flags;
        let fd = fcntl::open(mount, OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty())?;
        let stat = rustix_fs::statx(&fd, "", Flags::EMPTY_PATH | Flags::STATX_DONT_SYNC, StatxFlags::empty());
        if !stat.map_err(errno)?.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
            return Err(Errno::ENODEV);
        }
        let (path, gate) = (EntryPath::default(), WriteGate::new(|| true));
        Ok(Self { file: fd.into(), path, gate, caller: Caller::Ourselves, shuns_delegations: true })
    }

    /// From here down, a call that the server refuses us is made as an owner.
    pub fn acting_as_owners(self) -> Self {
        Self { caller: Caller::any(), ..self }
    }

    pub fn acts_as_owners(&self) -> bool {
        self.caller.may_change()
    }

    /// This directory, for making an entry that is to be `owner`'s.
    pub fn only_as(&self, owner: Owner) -> nix::Result<Dir> {
        Ok(Self {
            caller: Caller::Only(owner),
            ..self.beside(self.file.try_clone().map_err(errno)?, self.path.clone())
        })
    }

    /// Rule 25. Under a delegation the client asks the server nothing about a file, and the server recalls none for a
    /// write from another mount of the same client, such as that of a pod on our node.
    pub fn shunning_delegations(self) -> nix::Result<Self> {
        Ok(Self { shuns_delegations: self.is_on_nfs()?, ..self })
    }

    fn beside(&self, file: File, path: EntryPath) -> Self {
        Self { file, path, gate: self.gate.clone(), caller: self.caller.passed_on(), ..*self }
    }

    /// Makes a call that takes a right of this directory or file.
    pub fn call<T>(&self, call: impl Fn() -> nix::Result<T>) -> nix::Result<T> {
        self.call_with(|| [], call)
    }

    /// Makes a call that may also take rights of the `others`.
    fn call_with<T, const N: usize>(
        &self,
        others: impl FnOnce() -> [nix::Result<Stat>; N],
        call: impl Fn() -> nix::Result<T>,
    ) -> nix::Result<T> {
        let owners = || [self.stat()].into_iter().chain(others()).flatten().map(|stat| stat.owner()).collect();
        self.caller.call(owners, call)
    }

    fn open(&self, name: &OsStr, flags: OFlag, mode: u32) -> nix::Result<Self> {
        let confined = ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS | ResolveFlag::RESOLVE_NO_XDEV;
        let how = OpenHow::new().flags(flags | OFlag::O_CLOEXEC).mode(bits(mode)).resolve(confined);
        match self.call_with(|| [self.stat_entry(name)], || fcntl::openat2(&self.file, name, how)) {
            // One user's file in another's private folder: the one may find it, and the other open it.
            Err(Errno::EACCES) if self.acts_as_owners() && !flags.intersects(OFlag::O_PATH | OFlag::O_CREAT) => {
                let place = self.place(name)?;
                let is_plain = matches!(place.stat()?.kind, SFlag::S_IFREG | SFlag::S_IFDIR);
                if is_plain { place.reopen(flags) } else { Err(Errno::EACCES) }
            }
            opened => Ok(self.beside(opened?.into(), self.path.join(name))),
        }
    }

    /// Holds an entry of any kind, without opening it.
    fn place(&self, name: &OsStr) -> nix::Result<Self> {
        self.open(name, OFlag::O_PATH | OFlag::O_NOFOLLOW, 0)
    }

    fn reopen(self, flags: OFlag) -> nix::Result<Self> {
        let file = self.call(|| fcntl::open(&*self.link_in_proc(), flags | OFlag::O_CLOEXEC, Mode::empty()))?;
        Ok(Self { file: file.into(), ..self })
    }

    /// `O_DIRECT` asks for no delegation. It is then cleared, since the page cache reads ahead and gathers writes.
    fn open_data(&self, name: &OsStr, flags: OFlag, mode: u32) -> nix::Result<Self> {
        if !self.shuns_delegations {
            return self.open(name, flags, mode);
        }
        let file = self.open(name, flags | OFlag::O_DIRECT, mode)?;
        fcntl::fcntl(&file.file, FcntlArg::F_SETFL(flags)).map(|_| file)
    }

    pub fn open_dir(&self, name: &OsStr) -> nix::Result<Dir> {
        self.open(name, OFlag::O_RDONLY | OFlag::O_DIRECTORY, 0)
    }

    /// Opens a directory at any depth below this one, with as few calls as the kernel's limit on a path allows.
    pub fn open_below<'a>(&self, names: impl IntoIterator<Item = &'a OsStr>) -> nix::Result<Dir> {
        let open = |from: &Dir, path: &Path| match from.open_dir(path.as_os_str()) {
            // Each directory on the way may take another identity.
            Err(Errno::EACCES) if from.acts_as_owners() => {
                path.iter().try_fold(from.open_dir(".".as_ref())?, |dir, name| dir.open_dir(name))
            }
            opened => opened,
        };
        let mut reached = None;
        let mut rest = PathBuf::from(".");
        for name in names {
            if rest.as_os_str().len() + 1 + name.len() >= nix::libc::PATH_MAX as usize {
                reached = Some(open(reached.as_ref().unwrap_or(self), &rest)?);
                rest.clear();
            }
            rest.push(name);
        }
        open(reached.as_ref().unwrap_or(self), &rest)
    }

    /// Does not block if the name turns out to be a pipe.
    pub fn open_file(&self, name: &OsStr) -> nix::Result<Self> {
        self.open_data(name, OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY, 0)
    }

    /// Opens nothing but a regular file. On the server, merely opening a device that a client has made could do harm.
    /// It waits while the server recalls a client's delegation.
    pub fn open_regular(&self, name: &OsStr) -> nix::Result<Option<Self>> {
        let place = self.place(name)?;
        (place.stat()?.kind == SFlag::S_IFREG).then(|| place.reopen(OFlag::O_RDONLY)).transpose()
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
        self.call(|| stat::fstatat(&self.file, name, AtFlags::AT_SYMLINK_NOFOLLOW)).map(Stat::from)
    }

    /// Asks the server, whatever the client has cached. An empty name stands for this handle.
    pub fn stat_afresh(&self, name: &OsStr) -> nix::Result<Stat> {
        use rustix_fs::AtFlags as Flags;
        let flags = Flags::STATX_FORCE_SYNC | Flags::SYMLINK_NOFOLLOW | Flags::EMPTY_PATH | Flags::NO_AUTOMOUNT;
        self.call(|| rustix_fs::statx(&self.file, name, flags, StatxFlags::BASIC_STATS).map_err(errno)).map(Stat::from)
    }

    /// Fails unless the name is a directory of this mount. It need not be readable.
    pub fn stat_dir(&self, name: &OsStr) -> nix::Result<Stat> {
        self.open(name, OFlag::O_PATH | OFlag::O_DIRECTORY, 0)?.stat()
    }

    pub fn stat_dir_and_filesystem(&self, name: &OsStr) -> nix::Result<(Stat, Statfs)> {
        let dir = self.open(name, OFlag::O_PATH | OFlag::O_DIRECTORY, 0)?;
        Ok((dir.stat()?, dir.filesystem()?))
    }

    /// Whether something is mounted on the entry, as this node sees it.
    pub fn is_mount_point(&self, name: &OsStr) -> bool {
        self.place(name).err() == Some(Errno::EXDEV)
    }

    pub fn filesystem(&self) -> nix::Result<Statfs> {
        statfs::fstatfs(&self.file)
    }

    pub fn is_on_nfs(&self) -> nix::Result<bool> {
        Ok(self.filesystem()?.filesystem_type() == statfs::NFS_SUPER_MAGIC)
    }

    pub fn is_directory(&self, entry: &Entry) -> bool {
        entry.kind.map_or_else(|| self.stat_dir(&entry.name).is_ok(), |kind| kind == Type::Directory)
    }

    /// Whether the entry is the server's `.snapshot`, in which nobody may write. A tenant's folder of that name may be
    /// read-only too, but then by its mode, which does not bind root.
    pub fn holds_snapshots(&self, name: &OsStr) -> bool {
        let is_the_servers = |dir: Self| {
            let Ok(stat) = dir.stat() else { return false };
            let is_asked_as_owner = self.acts_as_owners() || stat.uid == unistd::geteuid().as_raw();
            let should_allow = stat.uid == 0 || stat.mode & 0o002 != 0 || (is_asked_as_owner && stat.mode & 0o200 != 0);
            let may_write =
                || unistd::faccessat(AT_FDCWD, &*dir.link_in_proc(), AccessFlags::W_OK, AtFlags::AT_EACCESS);
            dir.call(may_write).is_err_and(|errno| errno == Errno::EROFS || should_allow)
        };
        let open = || self.open(name, OFlag::O_PATH | OFlag::O_DIRECTORY, 0);
        name == SNAPSHOTS && open().map_or_else(|errno| errno == Errno::EXDEV, is_the_servers)
    }

    pub fn entries(&self) -> nix::Result<impl Iterator<Item = nix::Result<Entry>> + use<>> {
        let listing = nix::dir::Dir::from_fd(self.open_dir(".".as_ref())?.file.into())?;
        let owned = |entry: nix::dir::Entry| Entry {
            name: OsStr::from_bytes(entry.file_name().to_bytes()).to_owned(),
            inode: entry.ino(),
            kind: entry.file_type(),
        };
        let entries = listing.into_iter().map(move |entry| entry.map(owned));
        Ok(entries.filter(|entry| !entry.as_ref().is_ok_and(|entry| entry.name == "." || entry.name == "..")))
    }

    pub fn read_link(&self, name: &OsStr) -> nix::Result<OsString> {
        self.call(|| fcntl::readlinkat(&self.file, name))
    }

    pub fn change<T>(&self, operation: &str, name: &OsStr, call: impl FnOnce() -> nix::Result<T>) -> nix::Result<T> {
        self.gate.write(|| format!("{operation} {}", self.path.join(name).to_path_buf().display()), call)
    }

    pub fn mkdir(&self, name: &OsStr, mode: u32) -> nix::Result<()> {
        self.change("mkdir", name, || self.call(|| stat::mkdirat(&self.file, name, bits(mode))))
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

    /// In a sticky directory that takes the entry's owner.
    fn remove(&self, operation: &str, name: &OsStr, flags: UnlinkatFlags) -> nix::Result<()> {
        let remove = || unistd::unlinkat(&self.file, name, flags);
        self.change(operation, name, || self.call_with(|| [self.stat_entry(name)], remove))
    }

    pub fn rmdir(&self, name: &OsStr) -> nix::Result<()> {
        self.remove("rmdir", name, UnlinkatFlags::RemoveDir)
    }

    pub fn unlink(&self, name: &OsStr) -> nix::Result<()> {
        self.remove("unlink", name, UnlinkatFlags::NoRemoveDir)
    }

    /// Replaces a file or an empty directory: NFS has no `RENAME_NOREPLACE`.
    pub fn rename(&self, name: &OsStr, to: &Dir, new_name: &OsStr) -> nix::Result<()> {
        let path = |dir: &Dir, name| dir.path.join(name).to_path_buf();
        let describe = || format!("rename {} -> {}", path(self, name).display(), path(to, new_name).display());
        let call = || fcntl::renameat(&self.file, name, &to.file, new_name);
        let rename = || self.gate.write(describe, || to.call_with(|| [self.stat(), self.stat_entry(name)], call));
        let renamed = rename();
        if renamed != Err(Errno::EACCES) || !to.acts_as_owners() {
            return renamed;
        }
        // A directory gets another parent only from someone who may write in all three. So for a moment its group may
        // write in it, or anyone if the parents take both the caller's user and its group.
        let (moved, old_parent, new_parent) = (self.place(name)?, self.stat()?, to.stat()?);
        let Stat { kind, mode, gid, .. } = moved.stat()?;
        let lent = mode | if old_parent.uid == new_parent.uid && gid != 0 { 0o220 } else { 0o222 };
        let may_help = kind == SFlag::S_IFDIR && old_parent.inode != new_parent.inode && lent != mode;
        if !may_help || moved.chmod_place(lent).is_err() {
            return renamed;
        }
        rename().and(moved.chmod_place(mode))
    }

    pub fn create(&self, name: &OsStr, mode: u32) -> nix::Result<Self> {
        self.change("create", name, || self.open_data(name, OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL, mode))
    }

    /// Opens a disk's image, or with a mode creates it, so that the client gives up any delegation and asks for none.
    ///
    /// Under a delegation the client keeps locks and sizes to itself. A server does not recall it for another mount of the
    /// same client, such as that of the node plugin on our own node.
    pub fn open_image(&self, name: &OsStr, new_mode: Option<u32>) -> nix::Result<Self> {
        let mut flags = OFlag::O_RDWR | OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
        flags.set(OFlag::O_DIRECT, self.is_on_nfs()?);
        match new_mode {
            Some(mode) => self.change("create", name, || self.open(name, flags | OFlag::O_CREAT | OFlag::O_EXCL, mode)),
            None => self.open(name, flags, 0),
        }
    }

    /// Gives the file space for these bytes, and so at least that size. Its data stays.
    pub fn allocate(&self, Range { start, end }: Range<u64>) -> nix::Result<()> {
        let flags = rustix_fs::FallocateFlags::empty();
        let allocate = || rustix_fs::fallocate(&self.file, flags, start, end - start).map_err(errno);
        self.change("allocate", "".as_ref(), || self.call(allocate))
    }

    pub fn link(&self, name: &OsStr, from: &Dir, old_name: &OsStr) -> nix::Result<()> {
        let link = || unistd::linkat(&from.file, old_name, &self.file, name, AtFlags::empty());
        self.change("link", name, || self.call_with(|| [from.stat_entry(old_name)], link))
    }

    pub fn symlink(&self, name: &OsStr, target: &OsStr) -> nix::Result<()> {
        self.change("symlink", name, || self.call(|| unistd::symlinkat(target, &self.file, name)))
    }

    pub fn make_special(&self, name: &OsStr, like: &Stat) -> nix::Result<()> {
        let make = || stat::mknodat(&self.file, name, like.kind, bits(like.mode), like.special_device);
        self.change("mknod", name, || self.call(make))
    }

    pub fn chmod_entry(&self, name: &OsStr, mode: u32) -> nix::Result<()> {
        self.place(name)?.chmod_place(mode)
    }

    fn chmod_place(&self, mode: u32) -> nix::Result<()> {
        if self.stat()?.kind == SFlag::S_IFLNK {
            return Err(Errno::EOPNOTSUPP);
        }
        self.set_mode(mode, || {
            stat::fchmodat(AT_FDCWD, &*self.link_in_proc(), bits(mode), FchmodatFlags::FollowSymlink)
        })
    }

    pub fn chmod(&self, mode: u32) -> nix::Result<()> {
        self.set_mode(mode, || stat::fchmod(&self.file, bits(mode)))
    }

    fn set_mode(&self, mode: u32, chmod: impl Fn() -> nix::Result<()>) -> nix::Result<()> {
        self.change("chmod", "".as_ref(), || {
            self.call(&chmod)?;
            // The server drops the setgid bit without a word, unless the caller is in the group.
            let is_dropped = self.acts_as_owners() && mode & 0o2000 != 0 && self.stat()?.mode & 0o2000 == 0;
            if is_dropped { Caller::Only(self.stat()?.owner()).call_once(&chmod) } else { Ok(()) }
        })
    }

    pub fn chown_entry(&self, name: &OsStr, uid: u32, gid: u32) -> nix::Result<()> {
        self.place(name)?.chown(Some(uid), Some(gid))
    }

    /// An owner may give a file any group that it is in.
    fn chown(&self, uid: Option<u32>, gid: Option<u32>) -> nix::Result<()> {
        let chown =
            || unistd::fchownat(&self.file, "", uid.map(Uid::from_raw), gid.map(Gid::from_raw), AtFlags::AT_EMPTY_PATH);
        let owner = || self.stat().iter().map(|now| Owner { uid: now.uid, gid: gid.unwrap_or(now.gid) }).collect();
        self.change("chown", "".as_ref(), || self.caller.call(owner, chown))
    }

    /// The path in `/proc` leads to a symlink itself, and no further.
    pub fn set_entry_times(&self, name: &OsStr, like: &Stat) -> nix::Result<()> {
        let entry = self.place(name)?;
        let flags = UtimensatFlags::FollowSymlink;
        let set = || stat::utimensat(AT_FDCWD, &*entry.link_in_proc(), &like.accessed, &like.modified, flags);
        self.change("utimes", name, || entry.call(set))
    }

    pub fn set_times(&self, like: &Stat) -> nix::Result<()> {
        self.change("utimes", "".as_ref(), || self.call(|| stat::futimens(&self.file, &like.accessed, &like.modified)))
    }

    /// Sets the times by the server's clock.
    pub fn touch(&self) -> nix::Result<()> {
        self.change("touch", "".as_ref(), || stat::futimens(&self.file, &TimeSpec::UTIME_NOW, &TimeSpec::UTIME_NOW))
    }

    /// Makes this file share the data of `source`, which takes one call and no space.
    pub fn reflink(&self, source: &Self) -> nix::Result<()> {
        let reflink = || rustix_fs::ioctl_ficlone(&self.file, &source.file).map_err(errno);
        self.change("reflink", "".as_ref(), || self.caller.call_once(reflink))
    }

    /// Sets an extended attribute, or removes it.
    pub fn set_attribute(&self, name: &OsStr, value: Option<&[u8]>) -> nix::Result<()> {
        let set = || match value {
            Some(value) => rustix_fs::fsetxattr(&self.file, name, value, rustix_fs::XattrFlags::empty()),
            None => rustix_fs::fremovexattr(&self.file, name),
        };
        self.change("xattr", "".as_ref(), || self.call(|| set().map_err(errno)))
    }

    /// Asks only for what differs, since a squashing server refuses even a chown that changes nothing.
    pub fn set_permissions(&self, wanted: Permissions) -> Result<(), CallError> {
        if wanted == Permissions::default() {
            return Ok(());
        }
        let now = self.stat()?;
        let uid = wanted.uid.filter(|uid| *uid != now.uid);
        let gid = wanted.gid.filter(|gid| *gid != now.gid);
        let reowned = uid.is_some() || gid.is_some();
        if reowned {
            self.chown(uid, gid).map_err(|errno| Call::Chown.failed(errno))?;
        }
        // A chown clears the setuid and setgid bits.
        let differs = |mode: &u32| *mode != now.mode || (reowned && mode & 0o6000 != 0);
        wanted.mode.filter(differs).map_or(Ok(()), |mode| self.chmod(mode)).map_err(|errno| Call::Chmod.failed(errno))
    }

    pub fn write<T>(&self, call: impl FnOnce(&File) -> io::Result<T>) -> nix::Result<T> {
        self.change("write", "".as_ref(), || self.caller.call_once(|| call(&self.file).map_err(errno)))
    }

    /// NFS may report a failed write only when the file is closed.
    pub fn close(self) -> nix::Result<()> {
        unistd::close(self.file)
    }
}
