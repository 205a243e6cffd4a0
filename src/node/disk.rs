//! Attaches a disk to this node, gives it to pods, grows it and detaches it.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    thread::sleep,
    time::{Duration, Instant},
};

use rustix::mount::{UnmountFlags, unmount};

use super::{
    error::{NodeError, Result, cannot},
    ext4,
    image::ImageFolder,
    loops::{LoopDevice, Mark},
    mounts,
    request::Wanted,
    settings::Settings,
    top_directory::give_group,
};
use crate::model::{
    csi::disk::{Disk, IMAGE, VolumeMode},
    settings::permissions::Permissions,
};

/// The kernel lets go of a device a moment after its last user has.
const DETACH_DEADLINE: Duration = Duration::from_secs(10);
const DETACH_PAUSE: Duration = Duration::from_millis(50);

/// One volume's place on this node, whether or not it is attached. It has one caller at a time.
pub struct Attachment {
    mark: Mark,
    folder: ImageFolder,
}

impl Attachment {
    pub fn of(settings: &Settings, handle: &str) -> Self {
        let mark = Mark::of(&settings.driver, handle);
        Self { mark, folder: ImageFolder(settings.own_folder().join("disks").join(mark.0.to_string())) }
    }

    pub fn place(&self) -> PathBuf {
        self.folder.0.clone()
    }

    pub fn device(&self) -> Result<Option<LoopDevice>> {
        LoopDevice::find(self.mark)
    }

    /// Leaves a disk that works as it is. One that has stopped is attached afresh, once no pod has it.
    pub fn stage(&self, wanted: &Wanted, disk: Disk, staging: &Path) -> Result<()> {
        if let Some(device) = self.device()? {
            let uses = device.among(mounts::all()?);
            let is_whole = disk.volume_mode == VolumeMode::Block
                || (uses.iter().any(|mount| mount.point == staging) && ext4::takes_writes(staging));
            if is_whole && self.folder.uncache_start().is_ok() && device.is_readable() {
                return Ok(());
            }
            if uses.iter().any(|mount| mount.point != staging) {
                return Err(NodeError::Stopped);
            }
        }
        self.unstage(staging)?;
        self.attach(wanted, disk, staging).inspect_err(|_| drop(self.unstage(staging)))
    }

    fn attach(&self, wanted: &Wanted, disk: Disk, staging: &Path) -> Result<()> {
        self.folder.mount(wanted)?;
        let image = self.folder.lock(&wanted.source)?;
        let has_filesystem = disk.volume_mode == VolumeMode::Filesystem;
        if image.is_unformatted && !has_filesystem {
            return Err(NodeError::NoImage(wanted.source.clone()));
        }
        let (device, _in_use) = LoopDevice::attach(&image.file, self.mark, has_filesystem)?;
        tracing::info!(disk = ?wanted.source, device = ?device.path(), "attached a disk");
        if !has_filesystem {
            return Ok(());
        }
        if image.is_unformatted {
            ext4::format(&device.path(), disk.owner.or(Permissions::private_to(wanted.private_group)))?;
            image.file.sync_all().map_err(cannot("write the new filesystem"))?;
            self.folder.mark_formatted()?;
        }
        mounts::make_folder(staging)?;
        ext4::mount(&device.path(), staging)
            .map_err(|error| NodeError::Unmountable { image: format!("{}/{IMAGE}", wanted.source), error })?;
        // A clone or a restore may have more room than its source had.
        if let Err(error) = ext4::grow(&device.path()) {
            tracing::warn!(disk = ?wanted.source, cause = %error, "the disk keeps its earlier size");
        }
        Ok(())
    }

    /// It waits for the server, and detaches nothing by force: the disk's last writes must arrive.
    pub fn unstage(&self, staging: &Path) -> Result<()> {
        if let Some(device) = self.device()? {
            let uses = device.among(mounts::all()?);
            if uses.iter().any(|mount| mount.point != staging) {
                return Err(NodeError::StillOpen(device.path()));
            }
            for _ in uses {
                unmount(staging, UnmountFlags::NOFOLLOW).map_err(cannot("unmount the disk"))?;
            }
            if device.ends_when_unused() {
                // A container that mounts the node's files has its own copy of the mount, which goes only with the folder.
                drop(fs::remove_dir(staging));
            } else {
                device.detach()?;
            }
            let give_up_at = Instant::now() + DETACH_DEADLINE;
            while self.device()?.is_some() {
                if Instant::now() > give_up_at {
                    return Err(NodeError::StillOpen(device.path()));
                }
                sleep(DETACH_PAUSE);
            }
            tracing::info!(device = ?device.path(), "detached a disk");
        }
        mounts::remove(&self.folder.0)
    }

    /// Comes after `stage`, in the same turn.
    pub fn prepare_for_pod(&self, wanted: &Wanted, staging: &Path, read_only: bool) -> Result<()> {
        let gid = wanted.group.filter(|_| !read_only);
        gid.map_or(Ok(()), |gid| give_group(staging, gid).map_err(cannot(format!("give the disk the group {gid}"))))
    }

    /// This never waits for the server.
    pub fn bind(&self, disk: Disk, staging: &Path, target: &Path, read_only: bool) -> Result<()> {
        let device = self.device()?.ok_or(NodeError::Busy)?;
        if disk.volume_mode == VolumeMode::Block {
            target.parent().map_or(Ok(()), mounts::make_folder)?;
            File::create(target).map_err(cannot(format!("create {target:?}")))?;
            // Kubelet itself keeps a pod from writing to a read-only device.
            mounts::bind(&device.path(), target, false)?;
        } else {
            mounts::make_folder(target)?;
            mounts::bind(staging, target, read_only)?;
        }
        // Otherwise the pod would write to an empty folder of the node.
        if device.among(mounts::all()?).iter().any(|mount| mount.point == target) {
            Ok(())
        } else {
            mounts::remove(target).and(Err(NodeError::Busy))
        }
    }

    /// Returns the device's new size.
    pub fn grow(&self, device: &LoopDevice, wanted: u64) -> Result<u64> {
        let has = self.folder.image_bytes()?;
        if has < wanted {
            return Err(NodeError::NotGrown { has, wanted });
        }
        device.reread_size()?;
        if device.among(mounts::all()?).iter().any(|mount| mount.filesystem == "ext4") && device.ends_when_unused() {
            ext4::grow(&device.path())?;
        }
        Ok(device.bytes())
    }
}
