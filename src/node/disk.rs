//! A disk's place on this node: attaches it, gives it to pods, grows it and detaches it.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    path::{Path, PathBuf},
    thread::sleep,
    time::{Duration, Instant},
};

use rustix::mount::{UnmountFlags, unmount};

use super::{
    attached::Attached,
    copy,
    error::{NodeError, Result, cannot},
    ext4,
    image::ImageFolder,
    loops::{LoopDevice, Mark},
    mounts,
    request::Wanted,
    settings::Settings,
    top_directory::give_group,
};
use crate::{
    export::MountEntry,
    model::{
        csi::{
            disk::{Disk, IMAGE, VolumeMode},
            node_files::{HOLDER, Holder, Stop},
        },
        settings::permissions::Permissions,
    },
};

/// The kernel lets go of a device a moment after its last user has.
const DETACH_DEADLINE: Duration = Duration::from_secs(10);
const DETACH_PAUSE: Duration = Duration::from_millis(50);
/// A disk that heals gets the next mark after its last, while the old attachment stays under its dead mounts. So one
/// that keeps losing its lock must not heal for ever.
const MARKS: u64 = 64;

/// One volume's place on this node, whether or not it is attached. One caller at a time changes it.
#[derive(Clone)]
pub struct Attachment {
    mark: Mark,
    folders: PathBuf,
    pub node: String,
    act_as_owner: bool,
}

/// The folders in which disks' directories are mounted, each with its volume's first mark.
fn folders_in(folders: &Path) -> impl Iterator<Item = (Mark, PathBuf)> + use<> {
    let marked = |path: PathBuf| Some((Mark(path.file_stem()?.to_str()?.parse().ok()?), path));
    fs::read_dir(folders).into_iter().flatten().filter_map(move |entry| marked(entry.ok()?.path()))
}

impl Attachment {
    fn marked(settings: &Settings, mark: Mark) -> Self {
        Self {
            mark,
            folders: settings.disks_folder(),
            node: settings.node.clone(),
            act_as_owner: settings.act_as_owner,
        }
    }

    pub fn of(settings: &Settings, handle: &str) -> Self {
        Self::marked(settings, Mark::of(&settings.driver, handle))
    }

    pub fn all(settings: &Settings) -> Vec<Self> {
        let marks = BTreeSet::from_iter(folders_in(&settings.disks_folder()).map(|(mark, _)| mark));
        marks.into_iter().map(|mark| Self::marked(settings, mark)).collect()
    }

    pub fn place(&self) -> PathBuf {
        self.folders.join(self.mark.0.to_string())
    }

    pub fn folder(&self, mark: Mark) -> ImageFolder {
        let number = mark.0 - self.mark.0;
        let path = if number == 0 { self.place() } else { self.place().with_extension(number.to_string()) };
        ImageFolder { path, act_as_owner: self.act_as_owner }
    }

    pub fn mark_after(&self, last: Mark) -> Option<Mark> {
        Some(Mark(last.0 + 1)).filter(|next| next.0 - self.mark.0 < MARKS)
    }

    pub fn holder(&self) -> Holder {
        Holder { node: self.node.clone(), volume: self.mark.0.to_string() }
    }

    /// From the oldest. Only the last can work.
    pub fn attached(&self) -> Result<Vec<Attached>> {
        let is_ours = |(mark, _): &(Mark, _)| mark.0.checked_sub(self.mark.0).is_some_and(|number| number < MARKS);
        let ours = LoopDevice::all()?.filter(is_ours);
        let mut all = Vec::from_iter(ours.map(|(mark, device)| Attached { mark, folder: self.folder(mark), device }));
        all.sort_by_key(|attached| attached.mark);
        Ok(all)
    }

    pub fn current(&self) -> Result<Option<Attached>> {
        Ok(self.attached()?.pop())
    }

    /// The dead ones too.
    pub fn uses(&self) -> Result<Vec<MountEntry>> {
        let tops = Vec::from_iter(self.attached()?.iter().map(|attached| attached.top().is_source()));
        Ok(mounts::all()?.into_iter().filter(|mount| tops.iter().any(|is_source| is_source(mount))).collect())
    }

    pub fn has_pods(&self, staging: &Path) -> Result<bool> {
        Ok(self.uses()?.iter().any(|mount| mount.point != staging))
    }

    /// Leaves a disk that works as it is, and attaches any other afresh. No pod may have one that has stopped.
    pub fn stage(&self, wanted: &Wanted, disk: Disk, staging: &Path) -> Result<()> {
        if let Some(current) = self.current()?
            && (current.is_block() || current.is_at(staging)?)
            && !current.has_stopped()?
        {
            return Ok(());
        }
        self.unstage(staging)?;
        self.attach(wanted, disk, staging).inspect_err(|_| drop(self.unstage(staging)))
    }

    fn attach(&self, wanted: &Wanted, disk: Disk, staging: &Path) -> Result<()> {
        let folder = self.folder(self.mark);
        folder.mount(&wanted.source, &wanted.mount_options)?;
        let image = folder.lock(&wanted.source)?;
        let is_block = disk.volume_mode == VolumeMode::Block;
        if image.is_unformatted && is_block {
            return Err(NodeError::NoImage(wanted.source.clone()));
        }
        let dir = folder.open()?;
        for name in [HOLDER, &Stop::file(&self.node)] {
            dir.remove_file(name).map_err(cannot(format!("remove {name}")))?;
        }
        // A reserved disk works on a full export too. The watch writes this file once there is room.
        _ = dir.write_json(HOLDER, &self.holder());
        let (attached, _in_use) = Attached::new(self.mark, folder, &image, is_block)?;
        let (device, shown) = (attached.top().path(), format!("{}/{IMAGE}", wanted.source));
        tracing::info!(disk = ?wanted.source, ?device, "attached a disk");
        if is_block {
            return Ok(());
        }
        if image.is_unformatted {
            ext4::format(&device, disk.owner.or(Permissions::private_to(wanted.private_group)))?;
            image.file.file().sync_all().map_err(cannot("write the new filesystem"))?;
            attached.folder.mark_formatted()?;
        } else {
            ext4::check(&device, &shown)?;
        }
        mounts::make_folder(staging)?;
        ext4::mount(&device, staging, &wanted.mount_options)
            .map_err(|error| NodeError::Unmountable { image: shown, cause: error.to_string() })?;
        // A clone or a restore may have more room than its source had.
        if let Err(error) = ext4::grow(&device) {
            tracing::warn!(disk = ?wanted.source, cause = %error, "the disk keeps its earlier size");
        }
        Ok(())
    }

    /// It waits for the server, and detaches nothing by force: the disk's last writes must arrive.
    pub fn unstage(&self, staging: &Path) -> Result<()> {
        if let Some(current) = self.current()? {
            let device = current.top().path();
            if self.has_pods(staging)? {
                return Err(NodeError::StillOpen(device));
            }
            let _no_copy = copy::end(&self.place())?;
            for _ in self.uses()? {
                unmount(staging, UnmountFlags::NOFOLLOW).map_err(cannot("unmount the disk"))?;
            }
            if !current.is_block() {
                // A container that mounts the node's files has its own copy of the mount, which goes only with the folder.
                drop(fs::remove_dir(staging));
            }
            for attached in self.attached()? {
                attached.layer().remove();
                if attached.is_block() {
                    attached.device.detach()?;
                }
            }
            let give_up_at = Instant::now() + DETACH_DEADLINE;
            while self.current()?.is_some() {
                if Instant::now() > give_up_at {
                    return Err(NodeError::StillOpen(device));
                }
                sleep(DETACH_PAUSE);
            }
            tracing::info!(?device, "detached a disk");
        }
        folders_in(&self.folders).filter(|(mark, _)| *mark == self.mark).try_for_each(|(_, path)| mounts::remove(&path))
    }

    /// Comes after `stage`, in the same turn.
    pub fn prepare_for_pod(&self, wanted: &Wanted, staging: &Path, read_only: bool) -> Result<()> {
        let gid = wanted.group.filter(|_| !read_only);
        gid.map_or(Ok(()), |gid| give_group(staging, gid).map_err(cannot(format!("give the disk the group {gid}"))))
    }

    pub fn publish(&self, wanted: &Wanted, target: &Path, read_only: bool) -> Result<()> {
        let current = self.current()?.ok_or(NodeError::Busy)?;
        if current.is_block() {
            target.parent().map_or(Ok(()), mounts::make_folder)?;
            File::create(target).map_err(cannot(format!("create {target:?}")))?;
        } else {
            mounts::make_folder(target)?;
        }
        current.mount_at(
            target,
            &Vec::from_iter(wanted.mount_options.iter().cloned().chain(read_only.then(|| "ro".into()))),
        )
    }

    /// Returns the device's new size.
    pub fn grow(&self, current: &Attached, wanted: u64) -> Result<u64> {
        let has = current.folder.image_bytes()?;
        if has < wanted {
            return Err(NodeError::NotGrown { has, wanted });
        }
        let _no_copy = copy::end(&self.place())?;
        current.device.reread_size()?;
        current.layer().rest()?;
        if !current.is_block() && !current.uses()?.is_empty() {
            ext4::grow(&current.top().path())?;
        }
        Ok(current.top().bytes())
    }
}
