//! A disk's image, seen through the node's own mount of its directory. Rule 19 is kept here.

use std::{
    fs::{self, TryLockError},
    io::{self, Write},
    path::PathBuf,
};

use nix::{
    errno::Errno,
    fcntl::{PosixFadviseAdvice, posix_fadvise},
    sys::stat::SFlag,
};
use rustix::fs::{OFlags, fcntl_setfl};

use super::{
    error::{NodeError, Result, cannot},
    mounts,
};
use crate::{
    export::{Dir, Handle},
    model::csi::{
        disk::{IMAGE, UNFORMATTED},
        error::DiskError,
        fence,
        node_files::COW,
    },
};

const RECOVER_LOST_LOCKS: &str = "/sys/module/nfs/parameters/recover_lost_locks";
/// More than the kernel caches in one piece.
const HEAD_BYTES: i64 = 4 << 20;
/// Rule 20 rests on the image's name, so no answer about a name may come from a cache. And each attachment has a page
/// cache of its own, so that no write of one that is dead can reach the server with those of its successor.
const OWN_OPTIONS: &str = "lookupcache=none,nosharecache,nodev";

/// Where the disk's directory is mounted.
pub struct ImageFolder {
    pub path: PathBuf,
    pub act_as_owner: bool,
}

pub struct LockedImage {
    pub file: Handle,
    pub is_unformatted: bool,
}

/// For a loop device, which must be buffered. With a mode, the file is new.
pub fn open_buffered(dir: &Dir, name: &str, new_mode: Option<u32>) -> io::Result<Handle> {
    let file = dir.open_image(name.as_ref(), new_mode)?;
    fcntl_setfl(file.file(), OFlags::empty())?;
    Ok(file)
}

/// Anything but a regular file is an error: opening a device or a pipe that somebody has put there could do harm.
fn has(dir: &Dir, name: &str) -> Result<bool> {
    match dir.stat_entry(name.as_ref()) {
        Ok(found) if found.kind == SFlag::S_IFREG => Ok(true),
        Ok(_) => Err(cannot(format!("use {name}"))(io::Error::other("it is not a regular file"))),
        Err(Errno::ENOENT) => Ok(false),
        Err(errno) => Err(cannot(format!("look for {name}"))(errno)),
    }
}

impl ImageFolder {
    /// Fails unless the server enforces the locks that are taken through the mount.
    pub fn mount(&self, source: &str, options: &[String]) -> Result<()> {
        fence::check_options(options)?;
        mounts::mount_nfs(source, &self.path, &[options, &[OWN_OPTIONS.into()]].concat())?;
        let mount = mounts::at(&self.path)?.filter(|mount| mount.filesystem == "nfs4");
        let mount = mount.ok_or_else(|| DiskError::CannotFence(format!("{source} is not served by NFS version 4")))?;
        fence::check_options(&mount.options)?;
        if fs::read_to_string(RECOVER_LOST_LOCKS).is_ok_and(|value| value.trim() == "Y") {
            return Err(DiskError::CannotFence("this node's NFS client has recover_lost_locks on".into()).into());
        }
        Ok(())
    }

    pub fn open(&self) -> Result<Dir> {
        let dir = Dir::mounted_at(&self.path).map_err(cannot("open the disk's directory"))?;
        Ok(if self.act_as_owner { dir.acting_as_owners() } else { dir })
    }

    /// `source` names the directory in messages.
    pub fn lock(&self, source: &str) -> Result<LockedImage> {
        let dir = self.open()?;
        let name = match (has(&dir, IMAGE)?, has(&dir, UNFORMATTED)?) {
            (true, _) => IMAGE,
            (false, true) => UNFORMATTED,
            (false, false) => return Err(NodeError::NoImage(source.into())),
        };
        let shown = format!("{source}/{name}");
        let file = open_buffered(&dir, name, None).map_err(cannot(format!("open {shown}")))?;
        match file.file().try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(NodeError::InUse(shown)),
            Err(TryLockError::Error(error)) => return Err(cannot(format!("lock {shown}"))(error)),
        }
        // Another node may have formatted this very file, and used it, between our look and our lock.
        if name == UNFORMATTED && (!has(&dir, UNFORMATTED)? || has(&dir, IMAGE)?) {
            return Err(NodeError::InUse(shown));
        }
        Ok(LockedImage { file, is_unformatted: name == UNFORMATTED })
    }

    pub fn mark_formatted(&self) -> Result<()> {
        let dir = self.open()?;
        dir.rename(UNFORMATTED.as_ref(), &dir, IMAGE.as_ref())
            .map_err(cannot(format!("rename {UNFORMATTED} to {IMAGE}")))
    }

    /// Tries it on a small file, since a clone of the image would share its reserved blocks.
    pub fn server_can_clone(&self) -> bool {
        let Ok(dir) = self.open() else { return false };
        let names = [format!("{COW}.source"), format!("{COW}.clone")];
        let clone = || {
            let source = open_buffered(&dir, &names[0], Some(0o600))?;
            source.write(|mut file| file.write_all(&[1; 4096]))?;
            io::Result::Ok(dir.create_anew(&names[1])?.reflink(&source)?)
        };
        let is_new_enough =
            mounts::at(&self.path).is_ok_and(|it| it.is_some_and(|it| it.options.contains(&"vers=4.2".into())));
        let can_clone = is_new_enough && clone().is_ok();
        names.iter().for_each(|name| _ = dir.remove_file(name));
        can_clone
    }

    /// Makes the next read of the image's start go to the server, which alone knows whether our lock still holds.
    pub fn uncache_start(&self) -> Result<()> {
        let image = self.open()?.open_file(IMAGE.as_ref()).map_err(cannot("open the image"))?;
        posix_fadvise(image.file(), 0, HEAD_BYTES, PosixFadviseAdvice::POSIX_FADV_DONTNEED)
            .map_err(cannot("read the image"))
    }

    /// Asks the server, which also updates the size that the loop device goes by.
    pub fn image_bytes(&self) -> Result<u64> {
        let image = self.open()?.open_image(IMAGE.as_ref(), None).map_err(cannot("open the image"))?;
        Ok(image.stat_afresh("".as_ref()).map_err(cannot("read the image's size"))?.size)
    }
}
