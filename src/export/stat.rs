//! What the server says of an entry.

use nix::sys::{
    stat::{self, FileStat, SFlag},
    time::TimeSpec,
};
use rustix::fs::{Statx, StatxTimestamp};

use super::caller::Owner;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    pub uid: u32,
    pub gid: u32,
    /// The permission bits alone.
    pub mode: u32,
    pub kind: SFlag,
    pub(super) inode: u64,
    pub(super) device: u64,
    pub(super) special_device: u64,
    pub(super) links: u64,
    pub size: u64,
    pub(super) allocated: u64,
    pub(super) accessed: TimeSpec,
    pub(super) modified: TimeSpec,
    /// The ctime, which no client can set.
    pub(super) changed: TimeSpec,
}

impl From<FileStat> for Stat {
    #[allow(clippy::useless_conversion, reason = "the link count has 32 bits on arm64")]
    fn from(stat: FileStat) -> Self {
        Self {
            uid: stat.st_uid,
            gid: stat.st_gid,
            mode: stat.st_mode & 0o7777,
            kind: SFlag::from_bits_truncate(stat.st_mode) & SFlag::S_IFMT,
            inode: stat.st_ino,
            device: stat.st_dev,
            special_device: stat.st_rdev,
            links: stat.st_nlink.into(),
            size: stat.st_size.unsigned_abs(),
            allocated: stat.st_blocks.unsigned_abs().saturating_mul(512),
            accessed: TimeSpec::new(stat.st_atime, stat.st_atime_nsec),
            modified: TimeSpec::new(stat.st_mtime, stat.st_mtime_nsec),
            changed: TimeSpec::new(stat.st_ctime, stat.st_ctime_nsec),
        }
    }
}

impl From<Statx> for Stat {
    fn from(stat: Statx) -> Self {
        let time = |time: StatxTimestamp| TimeSpec::new(time.tv_sec, time.tv_nsec.into());
        Self {
            uid: stat.stx_uid,
            gid: stat.stx_gid,
            mode: u32::from(stat.stx_mode) & 0o7777,
            kind: SFlag::from_bits_truncate(stat.stx_mode.into()) & SFlag::S_IFMT,
            inode: stat.stx_ino,
            device: stat::makedev(stat.stx_dev_major.into(), stat.stx_dev_minor.into()),
            special_device: stat::makedev(stat.stx_rdev_major.into(), stat.stx_rdev_minor.into()),
            links: stat.stx_nlink.into(),
            size: stat.stx_size,
            allocated: stat.stx_blocks.saturating_mul(512),
            accessed: time(stat.stx_atime),
            modified: time(stat.stx_mtime),
            changed: time(stat.stx_ctime),
        }
    }
}

impl Stat {
    pub(super) fn owner(&self) -> Owner {
        Owner { uid: self.uid, gid: self.gid }
    }

    pub fn modified_at(&self) -> Option<jiff::Timestamp> {
        jiff::Timestamp::from_second(self.modified.tv_sec()).ok()
    }
}
