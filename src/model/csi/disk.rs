//! A volume that is one image file in its directory.

use std::{iter, ops::Range};

use serde::{Deserialize, Serialize};

use super::error::DiskError;
use crate::model::{
    settings::{permissions::Permissions, values::bytes},
    space::Space,
};

/// Rule 20: only an image with this name is ever formatted.
pub const UNFORMATTED: &str = "disk.new";
pub const IMAGE: &str = "disk.img";
/// In the order in which they are looked for, so that data always comes before a blank image.
pub const IMAGE_NAMES: [&str; 2] = [IMAGE, UNFORMATTED];

const BLOCK_BYTES: u64 = 4096;
/// A smaller ext4 would be little more than its journal.
const SMALLEST_FILESYSTEM: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum VolumeMode {
    #[default]
    Filesystem,
    Block,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Disk {
    pub volume_mode: VolumeMode,
    pub thin: bool,
    /// For the top directory of its ext4.
    pub owner: Permissions,
}

/// What a volume is, as far as that decides which data it can take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    /// Absent for a directory.
    pub disk: Option<VolumeMode>,
    pub bytes: u64,
}

impl Disk {
    pub fn first_name(self) -> &'static str {
        if self.volume_mode == VolumeMode::Block { IMAGE } else { UNFORMATTED }
    }

    pub fn image_bytes(self, size: &str) -> u64 {
        let smallest = if self.volume_mode == VolumeMode::Block { BLOCK_BYTES } else { SMALLEST_FILESYSTEM };
        bytes(size).max(smallest).div_ceil(BLOCK_BYTES).saturating_mul(BLOCK_BYTES)
    }
}

impl Shape {
    pub fn new(disk: Option<Disk>, bytes: u64) -> Self {
        Self { disk: disk.map(|disk| disk.volume_mode), bytes }
    }

    pub fn noun(self) -> &'static str {
        match self.disk {
            None => "directory",
            Some(VolumeMode::Filesystem) => "disk with ext4",
            Some(VolumeMode::Block) => "Block disk",
        }
    }

    /// Whether a volume of this shape can be given the data of `source`.
    pub fn check_source(self, source: Self, may_change_mode: bool) -> Result<(), DiskError> {
        match (self.disk, source.disk) {
            (None, None) => Ok(()),
            (Some(ours), Some(theirs)) if ours == theirs || may_change_mode => match source.bytes > self.bytes {
                true => Err(DiskError::SourceLarger { bytes: source.bytes }),
                false => Ok(()),
            },
            _ => Err(DiskError::OtherType { wanted: self.noun(), found: source.noun() }),
        }
    }
}

/// Whether `bytes` more can be reserved, and still leave the export's last hundredth for its other volumes.
pub fn has_room(space: Option<Space>, bytes: u64) -> bool {
    space.is_none_or(|space| bytes <= space.free.saturating_sub(space.size / 100))
}

/// The pieces in which an image's space is asked for, the new end first. ZFS and XFS refuse a request for more than is
/// free, even if the file has most of it already.
pub fn reservations(old_size: u64, size: u64, missing: u64, space: Option<Space>) -> impl Iterator<Item = Range<u64>> {
    let piece = missing.max(space.map_or(size, |space| space.size / 200)).max(BLOCK_BYTES);
    let earlier = (0..old_size.div_ceil(piece)).map(move |index| index * piece..old_size.min((index + 1) * piece));
    iter::once(old_size..size).filter(|end| !end.is_empty()).chain(earlier)
}

/// The runs of whole blocks that are not all zeros, and so cannot be holes in a copy.
pub fn runs_of_data(bytes: &[u8]) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    let blocks = (0..).step_by(BLOCK_BYTES as usize).zip(bytes.chunks(BLOCK_BYTES as usize));
    for (start, block) in blocks.filter(|(_, block)| block.iter().any(|byte| *byte != 0)) {
        match runs.last_mut().filter(|run| run.end == start) {
            Some(run) => run.end += block.len(),
            None => runs.push(start..start + block.len()),
        }
    }
    runs
}

/// Whether a disk that lacks space of its own must be warned of the export's.
pub fn is_at_risk(space: Option<Space>, lacks_own_space: bool) -> bool {
    lacks_own_space && space.is_some_and(|space| space.free < space.size / 5)
}

#[cfg(test)]
mod tests {
    use super::{VolumeMode::*, *};

    #[test]
    fn data_goes_only_to_a_volume_of_its_type_that_is_large_enough() {
        let shape = |disk, bytes| Shape { disk, bytes };
        let cases = [
            // the volume, its source, a change of mode is allowed, it fits
            (shape(None, 1), shape(None, 2), false, true),
            (shape(None, 2), shape(Some(Filesystem), 2), true, false),
            (shape(Some(Filesystem), 2), shape(None, 2), true, false),
            (shape(Some(Block), 2), shape(Some(Block), 2), false, true),
            (shape(Some(Block), 1), shape(Some(Block), 2), false, false),
            (shape(Some(Block), 2), shape(Some(Filesystem), 2), false, false),
            (shape(Some(Block), 2), shape(Some(Filesystem), 2), true, true),
        ];
        for (number, (volume, source, may_change_mode, fits)) in cases.into_iter().enumerate() {
            assert_eq!(volume.check_source(source, may_change_mode).is_ok(), fits, "case {number}");
        }
    }

    #[test]
    fn no_request_for_space_is_larger_than_what_is_missing_or_surely_free() {
        let space = Space::reported(200 << 20, 3 << 20);
        let pieces = Vec::from_iter(reservations(100 << 20, 101 << 20, 2 << 20, space));
        assert_eq!((&pieces[0], pieces.len()), (&(100 << 20..101 << 20), 51));
        assert!(pieces.iter().all(|piece| piece.end - piece.start <= 2 << 20));
        assert_eq!(pieces.iter().map(|piece| piece.end - piece.start).sum::<u64>(), 101 << 20);
    }

    #[test]
    fn an_image_has_whole_blocks_and_room_for_its_filesystem() {
        let block = Disk { volume_mode: Block, ..Disk::default() };
        assert_eq!(["1", "1G", "1Gi"].map(|size| block.image_bytes(size)), [4096, 1_000_001_536, 1 << 30]);
        assert_eq!(Disk::default().image_bytes("1Mi"), 16 << 20);
        assert!(block.image_bytes("100E") > 1 << 63);
    }
}
