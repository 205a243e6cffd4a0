//! Loop devices, each marked with the volume that it serves.
//!
//! The mark is the device's size limit, set far above any real size. It is set in the call that attaches the device, and
//! sysfs shows it without opening the device, which could wait for another volume's hung server. The image's path would
//! not do: the kernel forgets it when the container that mounted the export ends.

use std::{
    fs::{self, File, OpenOptions},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::PathBuf,
};

use nix::{errno::Errno, libc::O_DIRECT};

use super::error::{Result, cannot};
use crate::{
    export::{
        MountEntry,
        calls::{LoopRequest, attach_loop, loop_request},
    },
    model::paths::names::digest,
};

const PAGE_BYTES: usize = 4096;
/// Others on the node take free devices too.
const ATTEMPTS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Mark(pub u64);

impl Mark {
    pub fn of(driver: &str, handle: &str) -> Self {
        Self(1 << 62 | u64::from_str_radix(&digest(&format!("{driver}/{handle}")), 16).unwrap_or_default() >> 2)
    }
}

pub struct LoopDevice {
    name: String,
}

fn open(path: &PathBuf) -> Result<File> {
    OpenOptions::new().read(true).write(true).open(path).map_err(cannot(format!("open {path:?}")))
}

impl LoopDevice {
    pub fn find(mark: Mark) -> Result<Option<Self>> {
        let devices = fs::read_dir("/sys/block").map_err(cannot("list the block devices"))?;
        let mut devices = devices.filter_map(|entry| Some(Self { name: entry.ok()?.file_name().into_string().ok()? }));
        Ok(devices.find(|device| device.attribute("loop/sizelimit") == Some(mark.0.to_string())))
    }

    /// The device takes over the very open file, and so its lock. It is buffered: with direct I/O, a full export
    /// acknowledges writes that it has stored only in part. The returned file keeps the device in use.
    pub fn attach(image: &File, mark: Mark, ends_when_unused: bool) -> Result<(Self, File)> {
        let control = open(&"/dev/loop-control".into())?;
        for _ in 0..ATTEMPTS {
            let number = loop_request(&control, LoopRequest::FindFree).map_err(cannot("find a free loop device"))?;
            let device = Self { name: format!("loop{number}") };
            let file = open(&device.path())?;
            match attach_loop(&file, image, mark.0, ends_when_unused) {
                Err(Errno::EBUSY) => {}
                attached => {
                    return attached
                        .map(|()| (device, file))
                        .map_err(cannot("attach a loop device, which takes Linux 5.8"));
                }
            }
        }
        Err(cannot("find a free loop device")(Errno::EBUSY))
    }

    fn attribute(&self, name: &str) -> Option<String> {
        Some(fs::read_to_string(format!("/sys/block/{}/{name}", self.name)).ok()?.trim().to_owned())
    }

    pub fn path(&self) -> PathBuf {
        PathBuf::from("/dev").join(&self.name)
    }

    pub fn bytes(&self) -> u64 {
        self.attribute("size").and_then(|sectors| sectors.parse::<u64>().ok()).unwrap_or(0).saturating_mul(512)
    }

    /// The mounts of the device's filesystem, or of its node in `/dev`.
    pub fn among(&self, mounts: Vec<MountEntry>) -> Vec<MountEntry> {
        let number = self.attribute("dev");
        let is_node =
            |mount: &MountEntry| mount.filesystem.ends_with("tmpfs") && mount.root == format!("/{}", self.name);
        mounts.into_iter().filter(|mount| Some(&mount.device) == number.as_ref() || is_node(mount)).collect()
    }

    /// Reads past the device's own cache.
    pub fn is_readable(&self) -> bool {
        let mut buffer = [0; 2 * PAGE_BYTES];
        let start = buffer.as_ptr().align_offset(PAGE_BYTES);
        let device = OpenOptions::new().read(true).custom_flags(O_DIRECT).open(self.path());
        device.and_then(|device| device.read_exact_at(&mut buffer[start..start + PAGE_BYTES], 0)).is_ok()
    }

    pub fn reread_size(&self) -> Result<()> {
        loop_request(&open(&self.path())?, LoopRequest::RereadSize).map(drop).map_err(cannot("grow the loop device"))
    }

    /// Only for a device that does not end by itself. Any other might be another volume's by now.
    pub fn detach(&self) -> Result<()> {
        let device = open(&self.path())?;
        if let Err(error) = device.sync_all() {
            tracing::warn!(device = self.name, cause = %error, "a disk's last writes have failed");
        }
        loop_request(&device, LoopRequest::Detach).map(drop).map_err(cannot("detach the loop device"))
    }

    pub fn ends_when_unused(&self) -> bool {
        self.attribute("loop/autoclear").as_deref() != Some("0")
    }
}
