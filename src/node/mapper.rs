//! The device-mapper layer over a disk's loop device, by which a disk in use gets a snapshot on a server that cannot clone.
//!
//! At rest it is a `linear` device, which passes each request on. It needs no udev.

use std::{fs::File, process::Command, time::Duration};

use parking_lot::RwLock;

use super::{
    block_device::BlockDevice,
    error::{NodeError, Result},
    loops::Mark,
    programs::{self, NO_DEADLINE},
};

/// 64 KiB.
const CHUNK_SECTORS: u32 = 128;
const EXIT_PATIENCE: Duration = Duration::from_secs(20);

/// It is read-locked while a device is suspended.
static SUSPENDING: RwLock<()> = RwLock::new(());

/// For a plugin that is told to end. The writes of a disk that it left suspended would wait for its successor.
pub fn stop_suspending() {
    std::mem::forget(SUSPENDING.try_write_for(EXIT_PATIENCE));
}

fn dmsetup(action: &str, arguments: &[&str]) -> Result<String> {
    programs::run(action, Command::new("dmsetup").env("DM_DISABLE_UDEV", "1").args(arguments), NO_DEADLINE)
}

/// The layer over this loop device, whether or not it exists.
pub struct Layer<'a> {
    below: &'a BlockDevice,
    name: String,
    snapshot: String,
}

impl<'a> Layer<'a> {
    pub fn over(below: &'a BlockDevice, mark: Mark) -> Self {
        let name = format!("nfs-provisioner-{}", mark.0);
        Self { below, snapshot: format!("{name}-snapshot"), name }
    }

    fn named(&self, name: &str) -> Option<BlockDevice> {
        let mut holders = BlockDevice::listed_in(&format!("/sys/block/{}/holders", self.below.name)).ok()?;
        holders.find(|device| device.attribute("dm/name").as_deref() == Some(name))
    }

    pub fn device(&self) -> Option<BlockDevice> {
        self.named(&self.name)
    }

    fn table(&self, sectors: u64, target: &str, rest: &str) -> String {
        format!("0 {sectors} {target} {} {rest}", self.below.path().display())
    }

    /// The returned file keeps the device in use.
    pub fn create(&self, ends_when_unused: bool) -> Result<File> {
        let action = "put device-mapper under the disk";
        // A plugin that was killed in the middle may have left the name taken.
        drop(dmsetup(action, &["remove", &self.name]));
        dmsetup(action, &["create", &self.name, "--table", &self.table(self.below.sectors(), "linear", "0")])?;
        let in_use = self.device().ok_or(NodeError::Busy)?.open()?;
        if ends_when_unused {
            dmsetup(action, &["remove", "--deferred", &self.name])?;
        }
        Ok(in_use)
    }

    /// Returns a device that stays as the disk is now. Suspending freezes an ext4. `rest` must follow, whatever comes of it.
    pub fn take_snapshot(&self, cow: &BlockDevice) -> Result<BlockDevice> {
        let sectors = self.device().ok_or(NodeError::NoMapper)?.sectors();
        let (action, no_target) = ("take a snapshot of the disk", "use the kernel's module dm_snapshot");
        let store = format!("{} N {CHUNK_SECTORS}", cow.path().display());
        // All that can be is done ahead, so that the pod's writes wait for two calls only.
        dmsetup(action, &["create", &self.snapshot, "--notable"])?;
        dmsetup(no_target, &["load", &self.snapshot, "--table", &self.table(sectors, "snapshot", &store)])?;
        dmsetup(no_target, &["load", &self.name, "--table", &self.table(sectors, "snapshot-origin", "")])?;
        let _suspending = SUSPENDING.read();
        dmsetup(action, &["suspend", &self.name])?;
        dmsetup(action, &["resume", &self.snapshot, &self.name])?;
        self.named(&self.snapshot).ok_or(NodeError::SnapshotSpoilt)
    }

    /// The kernel gives a snapshot up when its COW device is full or fails, and lets the pod's write through.
    pub fn check_snapshot(&self) -> Result<()> {
        let status = dmsetup("ask for the snapshot's state", &["status", &self.snapshot])?;
        let is_valid = status.split_whitespace().nth(3).is_some_and(|fill| fill.contains('/'));
        if is_valid { Ok(()) } else { Err(NodeError::SnapshotSpoilt) }
    }

    /// Ends any snapshot, resumes the device if it is suspended, and gives it the loop device's size.
    pub fn rest(&self) -> Result<()> {
        let action = "resume the disk";
        if self.device().is_some() {
            let _suspending = SUSPENDING.read();
            let loaded =
                dmsetup(action, &["load", &self.name, "--table", &self.table(self.below.sectors(), "linear", "0")]);
            dmsetup(action, &["resume", "--nolockfs", &self.name]).and(loaded)?;
            // Mostly there is none. One without a table does not show in sysfs.
            drop(dmsetup(action, &["remove", "--deferred", &self.snapshot]));
        }
        Ok(())
    }

    /// Each device goes as soon as nobody has it open.
    pub fn remove(&self) {
        for name in [&self.snapshot, &self.name].into_iter().filter(|name| self.named(name).is_some()) {
            drop(dmsetup("remove the disk's device", &["remove", "--deferred", name]));
        }
    }
}
