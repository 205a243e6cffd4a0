//! Makes, grows, reserves and locks the image of a disk.

use std::{fs::TryLockError, ops::Range};

use bytesize::ByteSize;
use nix::{
    errno::Errno,
    sys::{stat::SFlag, statfs::NFS_SUPER_MAGIC},
    unistd::geteuid,
};

use super::{
    dir::{Dir, Handle, Stat, errno, if_present, is_obstructed},
    error::FsError,
    mount_table::Mounted,
    probe::space,
    root::Export,
};
use crate::model::{
    acting::Acting,
    csi::{
        disk::{Disk, IMAGE, IMAGE_NAMES, UNFORMATTED, has_room, reservations},
        fence,
    },
    paths::export_path::ExportPath,
    space::Space,
};

/// Why an image is looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fitting {
    /// The volume is new, so a missing image is made.
    Create,
    /// Somebody waits for the size, so a lack of room is an error.
    Grow,
    /// The data exists, and is never withheld for lack of room. Its space is reserved if there is some.
    Maintain,
}

#[derive(Clone, Copy, Debug)]
pub struct Fitted {
    /// The part of the image that has no space of its own.
    pub unreserved_bytes: u64,
    pub space: Option<Space>,
}

/// Rule 19: what came of asking for a disk's lock.
pub enum DiskLock {
    Held(HeldImage),
    InUse,
    /// Nobody is known to use the disk, but this mount's locks would not show it. This says why.
    Unfenced(String),
    NoImage,
}

/// No node attaches the disk until this is dropped.
pub struct HeldImage {
    image: Option<Handle>,
    when_locked: Stat,
}

impl HeldImage {
    /// Whether the image is as it was when it was locked. The server may give a lock away while we are cut off.
    pub(super) fn is_unchanged(&self) -> nix::Result<bool> {
        let now = self.image.as_ref().ok_or(Errno::EBADF)?.stat_afresh("".as_ref())?;
        Ok(now.modified == self.when_locked.modified)
    }
}

impl Drop for HeldImage {
    /// Rule 10: closing a file waits for the server.
    fn drop(&mut self) {
        let image = self.image.take();
        drop(std::thread::Builder::new().spawn(move || drop(image)));
    }
}

fn find_image(dir: &Dir) -> nix::Result<Option<(&'static str, Stat)>> {
    for name in IMAGE_NAMES {
        match if_present(dir.stat_afresh(name.as_ref()))? {
            Some(stat) if stat.kind == SFlag::S_IFREG => return Ok(Some((name, stat))),
            Some(_) => return Err(Errno::EINVAL),
            None => {}
        }
    }
    Ok(None)
}

/// Returns the bytes that have space afterwards. ZFS reports success, and reserves nothing. The image never shrinks.
fn extend(image: Handle, from: u64, to: u64, pieces: impl Iterator<Item = Range<u64>>) -> nix::Result<u64> {
    for piece in pieces {
        match image.allocate(piece) {
            Err(Errno::EOPNOTSUPP) => break,
            allocated => allocated?,
        }
        if image.stat_afresh("".as_ref())?.allocated >= to {
            break;
        }
    }
    if to > from && image.stat_afresh("".as_ref())?.size < to {
        image.write(|file| file.set_len(to))?;
    }
    let allocated = image.stat_afresh("".as_ref())?.allocated;
    image.close().map(|()| allocated)
}

impl Export {
    /// Nodes come to a disk as root, and else as its owner. Only one that may do neither needs to be let in.
    pub fn disk_directory_mode(&self) -> u32 {
        if geteuid().is_root() || self.acting() != Acting::TurnedOff { 0o700 } else { 0o777 }
    }

    fn no_room_for_disk(&self, directory: &ExportPath, bytes: u64) -> FsError {
        let cause = format!(
            "the export has no room to reserve {} for the disk {}",
            ByteSize(bytes),
            self.server_path(directory)
        );
        FsError::new(Errno::ENOSPC, cause).with_fix(
            "Request less, or free space with `nfs-provisioner archives delete`. A class with thin: true reserves nothing",
        )
    }

    pub(super) fn no_image(&self, directory: &ExportPath) -> FsError {
        FsError::new(Errno::ENOENT, format!("the disk's image {} is gone", self.server_path(&directory.child(IMAGE))))
            .with_fix("Put it back on the server, or use `nfs-provisioner restore` with a snapshot")
    }

    pub fn check_image(&self, directory: &ExportPath) -> Result<(), FsError> {
        let found = find_image(&self.open(directory)?).map_err(self.cannot("find the disk's image in", directory))?;
        found.map(drop).ok_or_else(|| self.no_image(directory))
    }

    fn space_at(&self, dir: &Dir, directory: &ExportPath) -> Result<Option<Space>, FsError> {
        let Space { size, free } = space(&dir.filesystem().map_err(self.cannot("look at", directory))?);
        Ok(Space::reported(size, free))
    }

    /// Comes before the first write for a disk, so that one which cannot fit leaves nothing behind.
    pub fn check_room_for_disk(&self, directory: &ExportPath, disk: Disk, bytes: u64) -> Result<(), FsError> {
        let fits = disk.thin || has_room(self.space_at(&self.root()?, directory)?, bytes);
        if fits { Ok(()) } else { Err(self.no_room_for_disk(directory, bytes)) }
    }

    /// Gives the image in `directory` at least this size, with its space reserved unless the disk is thin.
    pub fn fit_disk(
        &self,
        directory: &ExportPath,
        disk: Disk,
        bytes: u64,
        fitting: Fitting,
    ) -> Result<Fitted, FsError> {
        if fitting == Fitting::Create {
            self.open_to_nodes(directory)?;
        }
        let dir = self.open(directory)?;
        let cannot = self.cannot("make room for the disk in", directory);
        let found = find_image(&dir).map_err(self.cannot("find the disk's image in", directory))?;
        let (name, size, mut allocated) = match found {
            Some((name, stat)) => (name, stat.size, stat.allocated),
            None if fitting == Fitting::Create => (disk.first_name(), 0, 0),
            None => return Err(self.no_image(directory)),
        };
        let bytes = bytes.max(size);
        let space = self.space_at(&dir, directory)?;
        let missing = bytes.saturating_sub(allocated);
        let wants_space = !disk.thin && missing > 0;
        let reserves = wants_space && has_room(space, missing);
        if wants_space && !reserves && fitting != Fitting::Maintain {
            return Err(self.no_room_for_disk(directory, bytes));
        }
        if reserves || bytes > size {
            let image = dir.open_image(name.as_ref(), found.is_none().then(|| self.disk_directory_mode() & 0o666));
            let pieces = reservations(size, bytes, missing, space).take_while(|_| reserves);
            let extended = extend(image.map_err(&cannot)?, size, bytes, pieces);
            // Half a reservation must not keep the export full.
            allocated =
                extended.inspect_err(|_| _ = found.is_none() && dir.unlink(name.as_ref()).is_ok()).map_err(&cannot)?;
        }
        // A snapshot of a disk that was never formatted has become a Block volume.
        if name == UNFORMATTED && disk.first_name() == IMAGE {
            dir.rename(name.as_ref(), &dir, IMAGE.as_ref()).map_err(&cannot)?;
        }
        Ok(Fitted { unreserved_bytes: bytes.saturating_sub(allocated), space })
    }

    /// The lock is shared, so that two copies can be made at once. A node needs it alone.
    pub fn lock_disk(&self, directory: &ExportPath) -> Result<DiskLock, FsError> {
        let cannot = self.cannot("lock the disk in", directory);
        let Some(dir) = if_present(self.descend(directory)?).map_err(&cannot)? else { return Ok(DiskLock::NoImage) };
        let Some((name, _)) = find_image(&dir).map_err(&cannot)? else { return Ok(DiskLock::NoImage) };
        let image = match dir.open_image(name.as_ref(), None) {
            // A former export may have been made read-only.
            Err(Errno::EROFS) => dir.open_file(name.as_ref()),
            opened => opened,
        };
        let image = image.map_err(&cannot)?;
        match image.file().try_lock_shared() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(DiskLock::InUse),
            Err(TryLockError::Error(error)) => match errno(error) {
                Errno::ENOLCK => return Ok(DiskLock::Unfenced("the server gives no locks".into())),
                errno => return Err(cannot(errno)),
            },
        }
        let is_nfs = dir.filesystem().map_err(&cannot)?.filesystem_type() == NFS_SUPER_MAGIC;
        match is_nfs.then(|| fence::check_options(&Mounted::at(self.mount_path()).options)) {
            Some(Err(_)) => {
                Ok(DiskLock::Unfenced("the provisioner's own mount is soft, has local locks, or is not NFSv4".into()))
            }
            _ => {
                let when_locked = image.stat_afresh("".as_ref()).map_err(&cannot)?;
                Ok(DiskLock::Held(HeldImage { image: Some(image), when_locked }))
            }
        }
    }

    /// What is in the way of the image, or closed to us, is nothing that a node could have attached.
    pub fn is_attached(&self, directory: &ExportPath) -> Result<bool, FsError> {
        match self.lock_disk(directory) {
            // It is closed here and now, because an open file cannot be erased.
            Ok(DiskLock::Held(mut held)) => {
                drop(held.image.take());
                Ok(false)
            }
            Ok(lock) => Ok(matches!(lock, DiskLock::InUse)),
            Err(FsError { errno, .. }) if is_obstructed(errno) || matches!(errno, Errno::EINVAL | Errno::EACCES) => {
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }
}
