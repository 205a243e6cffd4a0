//! Makes, checks, mounts and grows the filesystem of a disk.

use std::{io, os::fd::OwnedFd, path::Path, process::Command};

use rustix::{
    fs::{self, AtFlags, CWD, Gid, Mode, OFlags, Uid},
    io::Errno,
    mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags},
};

use super::{
    block_device::BlockDevice,
    error::{NodeError, Result, cannot},
    programs::{self, NO_DEADLINE},
};
use crate::model::settings::permissions::{DEFAULT_MODE, Permissions};

/// The mount options that are not the NFS client's, and so are meant for the pod's files.
const FLAGS: [(&str, MountAttrFlags); 5] = [
    ("ro", MountAttrFlags::MOUNT_ATTR_RDONLY),
    ("noexec", MountAttrFlags::MOUNT_ATTR_NOEXEC),
    ("nosuid", MountAttrFlags::MOUNT_ATTR_NOSUID),
    ("noatime", MountAttrFlags::MOUNT_ATTR_NOATIME),
    ("nodiratime", MountAttrFlags::MOUNT_ATTR_NODIRATIME),
];

/// Ends with all of the filesystem on the server.
pub fn format(device: &Path, owner: Permissions) -> Result<()> {
    // A discard, and the zeroing of tables, would each punch holes in the reserved image. It reads as zeros already.
    let mut mke2fs = Command::new("mke2fs");
    mke2fs.args(["-q", "-F", "-t", "ext4", "-b", "4096", "-m", "0", "-E", "nodiscard,assume_storage_prezeroed=1"]);
    programs::run("format the disk", mke2fs.arg(device), NO_DEADLINE)?;
    prepare_top(device, owner).map_err(cannot(format!("give the new disk {owner}")))
}

/// A mount that has no path yet, so that nothing of it is left if the plugin ends here.
fn open(device: &Path, options: &[String]) -> rustix::io::Result<OwnedFd> {
    let is_given = |name: &str| options.iter().flat_map(|item| item.split(',')).any(|option| option.trim() == name);
    let flags: MountAttrFlags = FLAGS.into_iter().filter(|(name, _)| is_given(name)).map(|(_, flag)| flag).collect();
    let context = mount::fsopen("ext4", FsOpenFlags::FSOPEN_CLOEXEC)?;
    mount::fsconfig_set_string(&context, "source", device)?;
    mount::fsconfig_set_string(&context, "errors", "remount-ro")?;
    mount::fsconfig_create(&context)?;
    mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags | MountAttrFlags::MOUNT_ATTR_NODEV)
}

fn prepare_top(device: &Path, owner: Permissions) -> rustix::io::Result<()> {
    let mount = open(device, &[])?;
    let top = fs::openat(&mount, ".", OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    // Databases refuse a directory that is not empty. e2fsck makes this one again if it needs it.
    fs::unlinkat(&top, "lost+found", AtFlags::REMOVEDIR)?;
    fs::fchown(&top, owner.uid.map(Uid::from_raw), owner.gid.map(Gid::from_raw))?;
    fs::fchmod(&top, Mode::from_raw_mode(owner.mode.unwrap_or(DEFAULT_MODE)))?;
    fs::syncfs(&top)
}

/// Replays the journal, and mends what needs no person if the filesystem has noted an error. `image` is for the message.
pub fn check(device: &Path, image: &str) -> Result<()> {
    let output = programs::finish("check the disk", Command::new("e2fsck").arg("-p").arg(device), NO_DEADLINE)?;
    match output.status.code() {
        Some(0) => {}
        // A full check makes this folder again.
        Some(1) => drop(open(device, &[]).and_then(|top| fs::unlinkat(top, "lost+found", AtFlags::REMOVEDIR))),
        _ => return Err(NodeError::Unmountable { image: image.into(), cause: programs::complaint(&output) }),
    }
    Ok(())
}

/// Each place gets a mount of its own and no bind mount, so that a mount on top of one does not spread to the others.
pub fn mount(device: &Path, target: &Path, options: &[String]) -> io::Result<()> {
    Ok(mount::move_mount(open(device, options)?, "", CWD, target, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

/// Makes a mounted ext4 refuse writes, as after an error of its own.
pub fn stop(device: &BlockDevice) {
    drop(std::fs::write(format!("/sys/fs/ext4/{}/trigger_fs_error", device.name), "a write to the image has failed"));
}

/// Unlike `takes_writes`, this leaves an idle disk at rest.
pub fn has_seen_errors(device: &BlockDevice) -> bool {
    std::fs::read_to_string(format!("/sys/fs/ext4/{}/errors_count", device.name)).is_ok_and(|count| count.trim() != "0")
}

/// For a mounted filesystem. It does nothing to one that fills its device.
pub fn grow(device: &Path) -> Result<()> {
    programs::run("grow the disk's filesystem", Command::new("resize2fs").arg(device), NO_DEADLINE).map(drop)
}

/// Whether no error has stopped it. Only a new file tells: some kernels show a stopped ext4 as `rw`, and even accept a
/// `chmod`. The file has no name, and goes when it is closed.
pub fn takes_writes(top: &Path) -> bool {
    let made = fs::open(top, OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty());
    !matches!(made, Err(Errno::IO | Errno::ROFS))
}
