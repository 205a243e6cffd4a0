//! Finds the moment when a disk's writes have ceased. ext4 counts a journal that has failed as an error only at the next
//! write, which may never come. So a disk is tried once after each time that it has written, and is otherwise left at rest.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::block_device::BlockDevice;

/// By the device's name. A plugin that has just started tries each disk once more.
static DISKS: Mutex<BTreeMap<String, Writes>> = Mutex::new(BTreeMap::new());

/// The device's count of written sectors.
#[derive(Default)]
struct Writes {
    at_last_look: u64,
    when_tried: u64,
}

impl Writes {
    fn have_ceased(&mut self, now: u64) -> bool {
        std::mem::replace(&mut self.at_last_look, now) == now && self.when_tried != now
    }
}

pub fn is_to_be_tried(device: &BlockDevice) -> bool {
    DISKS.lock().entry(device.name.clone()).or_default().have_ceased(device.sectors_written())
}

/// The caller has flushed its own write.
pub fn note_tried(device: &BlockDevice) {
    DISKS.lock().entry(device.name.clone()).or_default().when_tried = device.sectors_written();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_is_tried_when_its_writes_have_ceased_and_not_for_the_writes_of_the_try() {
        let mut writes = Writes::default();
        assert_eq!([8, 16, 16, 16].map(|now| writes.have_ceased(now)), [false, false, true, true]);
        writes.when_tried = 24;
        assert_eq!([24, 24, 32, 32].map(|now| writes.have_ceased(now)), [false, false, false, true]);
    }
}
