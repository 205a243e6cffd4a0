//! Makes, mounts and grows the filesystem of a disk.

use std::{io, path::Path, process::Command, time::Duration};

use rustix::{
    fs::{self, AtFlags, Gid, Mode, OFlags, Uid},
    io::Errno,
    mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags},
};

use super::{
    error::{Result, cannot},
    programs,
};
use crate::model::settings::permissions::{DEFAULT_MODE, Permissions};

/// Neither program is safe to kill in the middle, and both only wait while the server does.
const NO_DEADLINE: Duration = Duration::MAX;

/// Ends with all of the filesystem on the server.
pub fn format(device: &Path, owner: Permissions) -> Result<()> {
    // A discard, and the zeroing of tables, would each punch holes in the reserved image. It reads as zeros already.
    let mut mke2fs = Command::new("mke2fs");
    mke2fs.args(["-q", "-F", "-t", "ext4", "-b", "4096", "-m", "0", "-E", "nodiscard,assume_storage_prezeroed=1"]);
    programs::run("format the disk", mke2fs.arg(device), NO_DEADLINE)?;
    prepare_top(device, owner).map_err(cannot(format!("give the new disk {owner}")))
}

/// The mount has no path, so nothing of it is left if the plugin ends here.
fn prepare_top(device: &Path, owner: Permissions) -> rustix::io::Result<()> {
    let context = mount::fsopen("ext4", FsOpenFlags::FSOPEN_CLOEXEC)?;
    mount::fsconfig_set_string(&context, "source", device)?;
    mount::fsconfig_create(&context)?;
    let mount = mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?;
    let top = fs::openat(&mount, ".", OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    // Databases refuse a directory that is not empty. e2fsck makes this one again if it needs it.
    fs::unlinkat(&top, "lost+found", AtFlags::REMOVEDIR)?;
    fs::fchown(&top, owner.uid.map(Uid::from_raw), owner.gid.map(Gid::from_raw))?;
    fs::fchmod(&top, Mode::from_raw_mode(owner.mode.unwrap_or(DEFAULT_MODE)))?;
    fs::syncfs(&top)
}

pub fn mount(device: &Path, target: &Path) -> io::Result<()> {
    Ok(mount::mount(device, target, "ext4", MountFlags::NODEV, c"errors=remount-ro")?)
}

/// For a mounted filesystem. It does nothing to one that fills its device.
pub fn grow(device: &Path) -> Result<()> {
    programs::run("grow the disk's filesystem", Command::new("resize2fs").arg(device), NO_DEADLINE)
}

/// Whether no error has stopped it. Only a new file tells: some kernels show a stopped ext4 as `rw`, and even accept a
/// `chmod`. The file has no name, and goes when it is closed.
pub fn takes_writes(top: &Path) -> bool {
    let made = fs::open(top, OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty());
    !matches!(made, Err(Errno::IO | Errno::ROFS))
}
