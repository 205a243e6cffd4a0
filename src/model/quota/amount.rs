//! The two things that a project quota counts, and the limit that a claim's size gives.

use std::fmt;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

/// An NFS client rounds the figures of `statfs` up to its transfer size, which is at most this.
pub const GRAIN: u64 = 1 << 20;
const MAX_BYTES: u64 = 1 << 60;
/// As `mkfs.ext4` has it, so that volumes that fit a filesystem's space also fit its inodes.
const BYTES_PER_INODE: u64 = 16 << 10;
const MIN_INODES: u64 = 5000;
/// Every inode limit of the agent's ends in these digits. That tells its projects from the administrator's, with no
/// file that a client could forge.
const SIGNATURE: u64 = 777;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount {
    pub bytes: u64,
    pub inodes: u64,
}

impl Amount {
    /// The limit of a project that is the agent's, and limits nothing. To the kernel, 0 is no limit.
    pub const UNLIMITED: Self = Self { bytes: 0, inodes: 1_000_000_000_000_000_000 + SIGNATURE };

    pub fn limit_for(size: u64) -> Self {
        let bytes = size.clamp(1, MAX_BYTES).next_multiple_of(GRAIN);
        Self { bytes, inodes: (bytes / BYTES_PER_INODE).max(MIN_INODES).next_multiple_of(1000) + SIGNATURE }
    }

    pub fn is_signed(self) -> bool {
        self.inodes % 1000 == SIGNATURE
    }

    pub fn fits(self, limit: Self) -> bool {
        self.bytes <= limit.bytes && self.inodes <= limit.inodes
    }

    /// Whether nine tenths of either limit are used.
    pub fn is_near(self, limit: Self) -> bool {
        self.bytes >= limit.bytes / 10 * 9 || self.inodes >= limit.inodes / 10 * 9
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} and {} files", ByteSize(self.bytes), self.inodes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_is_never_below_the_size_nor_absent() {
        for (size, bytes, inodes) in [
            (0, 1 << 20, 5777),
            (20 << 20, 20 << 20, 5777),
            (1_000_000_000, 954 << 20, 62_777),
            (1 << 30, 1 << 30, 66_777),
            (u64::MAX, 1 << 60, 70_368_744_178_777),
        ] {
            let limit = Amount::limit_for(size);
            assert_eq!(limit, Amount { bytes, inodes });
            assert!(limit.is_signed());
        }
        assert!(Amount::UNLIMITED.is_signed() && !Amount::default().is_signed());
    }

    #[test]
    fn either_limit_can_be_nearly_reached() {
        let limit = Amount { bytes: 100, inodes: 1000 };
        for (bytes, inodes, is_near) in [(89, 899, false), (90, 0, true), (0, 900, true)] {
            assert_eq!(Amount { bytes, inodes }.is_near(limit), is_near);
        }
    }
}
