//! A disk's image, seen through the node's own mount of its directory. Rule 19 is kept here.

use std::{
    fs::{self, File, OpenOptions, TryLockError},
    io::{self, ErrorKind},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use nix::{
    fcntl::{PosixFadviseAdvice, posix_fadvise},
    libc::{O_DIRECT, O_NOFOLLOW},
};
use rustix::fs::{AtFlags, OFlags, StatxFlags, fcntl_setfl, statx};

use super::{
    error::{NodeError, Result, cannot},
    mounts,
    request::Wanted,
};
use crate::model::csi::{
    disk::{IMAGE, UNFORMATTED},
    error::DiskError,
    fence,
};

const RECOVER_LOST_LOCKS: &str = "/sys/module/nfs/parameters/recover_lost_locks";
/// More than the kernel caches in one piece.
const HEAD_BYTES: i64 = 4 << 20;

/// Where the disk's directory is mounted.
pub struct ImageFolder(pub PathBuf);

pub struct LockedImage {
    pub file: File,
    pub is_unformatted: bool,
}

/// `O_DIRECT` makes the client ask for no delegation, under which it would keep its lock and the image's size to itself.
/// A server does not recall a delegation for another mount of the same client, such as the controller's on this node.
fn open_image(path: &Path) -> io::Result<File> {
    let file = OpenOptions::new().read(true).write(true).custom_flags(O_NOFOLLOW | O_DIRECT).open(path)?;
    // The loop device must be buffered.
    fcntl_setfl(&file, OFlags::empty())?;
    Ok(file)
}

impl ImageFolder {
    /// Fails unless the server enforces the locks that are taken through the mount.
    pub fn mount(&self, wanted: &Wanted) -> Result<()> {
        fence::check_options(&wanted.mount_options)?;
        // Rule 20 rests on the image's name, so no answer about a name may come from a cache.
        let options: Vec<_> = wanted.mount_options.iter().cloned().chain(["lookupcache=none".into()]).collect();
        mounts::mount_nfs(&wanted.source, &self.0, &options)?;
        let mount = mounts::at(&self.0)?.filter(|mount| mount.filesystem == "nfs4");
        let mount =
            mount.ok_or_else(|| DiskError::CannotFence(format!("{} is not served by NFS version 4", wanted.source)))?;
        fence::check_options(&mount.options)?;
        if fs::read_to_string(RECOVER_LOST_LOCKS).is_ok_and(|value| value.trim() == "Y") {
            return Err(DiskError::CannotFence("this node's NFS client has recover_lost_locks on".into()).into());
        }
        Ok(())
    }

    /// Anything but a regular file is an error: opening a device or a pipe that somebody has put there could do harm.
    fn has(&self, name: &str) -> Result<bool> {
        match fs::symlink_metadata(self.0.join(name)) {
            Ok(found) if found.is_file() => Ok(true),
            Ok(_) => Err(cannot(format!("use {name}"))(io::Error::other("it is not a regular file"))),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            Err(error) => Err(cannot(format!("look for {name}"))(error)),
        }
    }

    /// `source` names the directory in messages.
    pub fn lock(&self, source: &str) -> Result<LockedImage> {
        let name = match (self.has(IMAGE)?, self.has(UNFORMATTED)?) {
            (true, _) => IMAGE,
            (false, true) => UNFORMATTED,
            (false, false) => return Err(NodeError::NoImage(source.into())),
        };
        let shown = format!("{source}/{name}");
        let file = open_image(&self.0.join(name)).map_err(cannot(format!("open {shown}")))?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(NodeError::InUse(shown)),
            Err(TryLockError::Error(error)) => return Err(cannot(format!("lock {shown}"))(error)),
        }
        // Another node may have formatted this very file, and used it, between our look and our lock.
        if name == UNFORMATTED && (!self.has(UNFORMATTED)? || self.has(IMAGE)?) {
            return Err(NodeError::InUse(shown));
        }
        Ok(LockedImage { file, is_unformatted: name == UNFORMATTED })
    }

    pub fn mark_formatted(&self) -> Result<()> {
        fs::rename(self.0.join(UNFORMATTED), self.0.join(IMAGE))
            .map_err(cannot(format!("rename {UNFORMATTED} to {IMAGE}")))
    }

    /// Makes the next read of the image's start go to the server, which alone knows whether our lock still holds.
    pub fn uncache_start(&self) -> io::Result<()> {
        Ok(posix_fadvise(open_image(&self.0.join(IMAGE))?, 0, HEAD_BYTES, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?)
    }

    /// Asks the server, which also updates the size that the loop device goes by.
    pub fn image_bytes(&self) -> Result<u64> {
        let image = open_image(&self.0.join(IMAGE)).map_err(cannot("open the image"))?;
        let stat = statx(image, "", AtFlags::STATX_FORCE_SYNC | AtFlags::EMPTY_PATH, StatxFlags::SIZE);
        Ok(stat.map_err(cannot("read the image's size"))?.stx_size)
    }
}
