//! Loop devices, each marked with the volume that it serves.
//!
//! The mark is the device's size limit, set far above any real size. It is set in the call that attaches the device, and
//! sysfs shows it without opening the device, which could wait for another volume's hung server. The image's path would
//! not do: the kernel forgets it when the container that mounted the export ends.

use std::fs::{File, OpenOptions};

use nix::errno::Errno;

use super::{
    block_device::BlockDevice,
    error::{Result, cannot},
};
use crate::{
    export::calls::{LoopRequest, attach_loop, loop_request},
    model::paths::names::digest,
};

/// Others on the node take free devices too.
const ATTEMPTS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark(pub u64);

impl Mark {
    pub fn of(driver: &str, handle: &str) -> Self {
        Self(1 << 62 | u64::from_str_radix(&digest(&format!("{driver}/{handle}")), 16).unwrap_or_default() >> 2)
    }
}

pub struct LoopDevice(pub BlockDevice);

impl LoopDevice {
    pub fn all() -> Result<impl Iterator<Item = (Mark, Self)>> {
        let marked =
            |device: BlockDevice| Some((Mark(device.attribute("loop/sizelimit")?.parse().ok()?), Self(device)));
        Ok(BlockDevice::listed_in("/sys/block")?.filter_map(marked))
    }

    /// The device takes over the very open file, and so its lock. It is buffered: with direct I/O, a full export
    /// acknowledges writes that it has stored only in part. The returned file keeps the device in use.
    pub fn attach(image: &File, mark: Mark, ends_when_unused: bool) -> Result<(Self, File)> {
        let control = OpenOptions::new().read(true).write(true).open("/dev/loop-control");
        let control = control.map_err(cannot("open /dev/loop-control"))?;
        for _ in 0..ATTEMPTS {
            let number = loop_request(&control, LoopRequest::FindFree).map_err(cannot("find a free loop device"))?;
            let device = Self(BlockDevice { name: format!("loop{number}") });
            let file = device.0.open()?;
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

    pub fn reread_size(&self) -> Result<()> {
        loop_request(&self.0.open()?, LoopRequest::RereadSize).map(drop).map_err(cannot("grow the loop device"))
    }

    /// Only for a device that does not end by itself. Any other might be another volume's by now.
    pub fn detach(&self) -> Result<()> {
        let device = self.0.open()?;
        if let Err(error) = device.sync_all() {
            tracing::warn!(device = self.0.name, cause = %error, "a disk's last writes have failed");
        }
        loop_request(&device, LoopRequest::Detach).map(drop).map_err(cannot("detach the loop device"))
    }

    pub fn ends_when_unused(&self) -> bool {
        self.0.attribute("loop/autoclear").as_deref() != Some("0")
    }
}
