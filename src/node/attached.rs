//! One attachment of a disk's image: a mount of its directory, a loop device that holds the lock, and maybe a layer.

use std::{fs::File, path::Path};

use rustix::fs::syncfs;

use super::{
    block_device::BlockDevice,
    error::{Result, cannot},
    ext4,
    image::{ImageFolder, LockedImage},
    loops::{LoopDevice, Mark},
    mapper::Layer,
    mounts,
};
use crate::export::MountEntry;

pub struct Attached {
    pub mark: Mark,
    pub folder: ImageFolder,
    pub device: LoopDevice,
}

impl Attached {
    /// The returned file keeps a disk with a filesystem attached until that is mounted.
    pub fn new(mark: Mark, folder: ImageFolder, image: &LockedImage, is_block: bool) -> Result<(Self, File)> {
        let (device, mut in_use) = LoopDevice::attach(image.file.file(), mark, !is_block)?;
        let attached = Self { mark, folder, device };
        if !attached.folder.server_can_clone() {
            match attached.layer().create(!is_block) {
                Ok(layer) => in_use = layer,
                Err(error) => tracing::warn!(cause = %error, "the disk gets no snapshot while it is in use"),
            }
        }
        Ok((attached, in_use))
    }

    pub fn layer(&self) -> Layer<'_> {
        Layer::over(&self.device.0, self.mark)
    }

    /// The device that pods use.
    pub fn top(&self) -> BlockDevice {
        self.layer().device().unwrap_or_else(|| self.device.0.clone())
    }

    pub fn is_block(&self) -> bool {
        !self.device.ends_when_unused()
    }

    pub fn uses(&self) -> Result<Vec<MountEntry>> {
        Ok(mounts::all()?.into_iter().filter(self.top().is_source()).collect())
    }

    /// Whether a path leads to this attachment, and not to an earlier one or to the node's own folder.
    pub fn is_at(&self, path: &Path) -> Result<bool> {
        Ok(mounts::at(path)?.as_ref().is_some_and(self.top().is_source()))
    }

    /// Whatever is mounted there stays, hidden. `options` apply to a filesystem.
    pub fn mount_at(&self, target: &Path, options: &[String]) -> Result<()> {
        match self.is_block() {
            // Kubelet itself keeps a pod from writing to a read-only device.
            true => mounts::bind(&self.top().path(), target),
            false => ext4::mount(&self.top().path(), target, options).map_err(cannot("mount the disk")),
        }
    }

    /// Does nothing to a Block disk.
    pub fn flush(&self) -> Result<()> {
        let Some(mount) = self.uses()?.into_iter().find(|mount| mount.filesystem == "ext4") else { return Ok(()) };
        File::open(&mount.point).and_then(|top| Ok(syncfs(top)?)).map_err(cannot("flush the disk"))
    }

    /// Asks the server.
    pub fn holds_lock(&self) -> bool {
        self.folder.uncache_start().is_ok() && self.device.0.is_readable()
    }

    /// Unlike `has_stopped`, this writes nothing.
    pub fn may_have_stopped(&self) -> bool {
        ext4::has_seen_errors(&self.top()) || !self.holds_lock()
    }

    pub fn has_stopped(&self) -> Result<bool> {
        let is_writable = |mount: &MountEntry| mount.filesystem == "ext4" && mount.flags.contains(&"rw".into());
        let writable = self.uses()?.into_iter().find(is_writable);
        Ok(!self.holds_lock() || writable.is_some_and(|mount| !ext4::takes_writes(&mount.point)))
    }
}
