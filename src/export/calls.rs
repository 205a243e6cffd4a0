//! The calls for project quotas and loop devices, which no well-kept crate wraps. This is the only module with `unsafe`.
#![expect(unsafe_code)]

use std::{
    fs::File,
    os::fd::{AsRawFd, RawFd},
};

use nix::{errno::Errno, libc};

use crate::model::quota::{action::Quota, amount::Amount};

const PRJQUOTA: u32 = 2;
const Q_GETQUOTA: u32 = 0x80_0007;
const Q_SETQUOTA: u32 = 0x80_0008;
const Q_GETNEXTQUOTA: u32 = 0x80_0009;
const Q_XGETQSTATV: u32 = 0x5808;
const QIF_LIMITS: u32 = 1 | 4;
const QUOTA_BLOCK_BYTES: u64 = 1024;
const FS_QUOTA_PDQ_ACCT: u16 = 0x10;
const FS_QUOTA_PDQ_ENFD: u16 = 0x20;
const FS_XFLAG_PROJINHERIT: u32 = 0x200;
const LOOP_CONFIGURE: libc::Ioctl = 0x4c0a;
const LO_FLAGS_AUTOCLEAR: u32 = 4;

/// `struct fsxattr`.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Attributes {
    flags: u32,
    extents: [u32; 2],
    pub project: u32,
    rest: [u32; 3],
}

/// `struct if_nextdqblk`. `struct if_dqblk` is the same, with padding in the place of `id`.
#[repr(C)]
#[derive(Default)]
struct QuotaBlock {
    block_hard_limit: u64,
    block_soft_limit: u64,
    bytes: u64,
    inode_hard_limit: u64,
    inode_soft_limit: u64,
    inodes: u64,
    grace_ends: [u64; 2],
    valid: u32,
    id: u32,
}

/// `struct fs_quota_statv`.
#[repr(C)]
#[derive(Default)]
struct QuotaState {
    version: i8,
    padding: u8,
    flags: u16,
    cached: u32,
    rest: [u64; 19],
}

/// `struct loop_config`, with the fields of its `loop_info64` in line.
#[repr(C)]
#[derive(Default)]
struct LoopConfig {
    descriptor: i32,
    block_size: u32,
    before_size_limit: [u64; 4],
    size_limit: u64,
    before_flags: [u32; 3],
    flags: u32,
    rest: [u64; 30],
}

/// The requests of loop devices that take no argument.
#[derive(Clone, Copy)]
pub enum LoopRequest {
    Detach = 0x4c01,
    RereadSize = 0x4c07,
    /// For `/dev/loop-control`. It returns the number of a free device.
    FindFree = 0x4c82,
}

const _: () = assert!(size_of::<LoopConfig>() == 304);
const _: () = assert!(size_of::<Attributes>() == 28 && size_of::<QuotaBlock>() == 72 && size_of::<QuotaState>() == 160);

impl Attributes {
    pub fn of(file: &File) -> nix::Result<Self> {
        let mut attributes = Self::default();
        let request = nix::request_code_read!(b'X', 31, size_of::<Self>());
        // SAFETY: FS_IOC_FSGETXATTR writes one `fsxattr`, and any bytes are a valid one.
        Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), request, &raw mut attributes) }).map(|_| attributes)
    }

    pub fn set(&self, file: &File) -> nix::Result<()> {
        let request = nix::request_code_write!(b'X', 32, size_of::<Self>());
        // SAFETY: FS_IOC_FSSETXATTR only reads one `fsxattr`.
        Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), request, std::ptr::from_ref(self)) }).map(drop)
    }

    /// Whether what is made in this directory gets its project.
    pub fn passes_project_on(&self) -> bool {
        self.flags & FS_XFLAG_PROJINHERIT != 0
    }

    pub fn in_project(self, project: u32, passes_it_on: bool) -> Self {
        Self {
            project,
            flags: self.flags & !FS_XFLAG_PROJINHERIT | if passes_it_on { FS_XFLAG_PROJINHERIT } else { 0 },
            ..self
        }
    }
}

/// # Safety
/// `T` must be the structure that the kernel reads or writes for `command`.
unsafe fn quotactl<T>(descriptor: RawFd, command: u32, id: u32, data: &mut T) -> nix::Result<()> {
    let data = std::ptr::from_mut(data);
    // SAFETY: `data` is valid for the whole call, and the caller answers for its type.
    Errno::result(unsafe { libc::syscall(libc::SYS_quotactl_fd, descriptor, command << 8 | PRJQUOTA, id, data) })
        .map(drop)
}

fn exchange(descriptor: RawFd, command: u32, id: u32, mut block: QuotaBlock) -> nix::Result<(u32, Quota)> {
    // SAFETY: this is called only with the three commands that take an `if_dqblk` or an `if_nextdqblk`.
    unsafe { quotactl(descriptor, command, id, &mut block) }?;
    let limit =
        Amount { bytes: block.block_hard_limit.saturating_mul(QUOTA_BLOCK_BYTES), inodes: block.inode_hard_limit };
    Ok((block.id, Quota { limit, used: Amount { bytes: block.bytes, inodes: block.inodes } }))
}

/// A filesystem without quotas and a kernel without the call give the same error, but not for a closed descriptor.
pub fn has_quotactl() -> bool {
    exchange(-1, Q_GETQUOTA, 0, QuotaBlock::default()).err() != Some(Errno::ENOSYS)
}

pub fn quota(file: &File, id: u32) -> nix::Result<Quota> {
    match exchange(file.as_raw_fd(), Q_GETQUOTA, id, QuotaBlock::default()) {
        Err(Errno::ENOENT) => Ok(Quota::default()),
        read => read.map(|(_, quota)| quota),
    }
}

/// The first project from `id` on that the filesystem knows.
pub fn next_quota(file: &File, id: u32) -> nix::Result<Option<(u32, Quota)>> {
    match exchange(file.as_raw_fd(), Q_GETNEXTQUOTA, id, QuotaBlock::default()) {
        Err(Errno::ENOENT) => Ok(None),
        read => read.map(Some),
    }
}

pub fn set_limit(file: &File, id: u32, limit: Amount) -> nix::Result<()> {
    let block = QuotaBlock {
        block_hard_limit: limit.bytes / QUOTA_BLOCK_BYTES,
        inode_hard_limit: limit.inodes,
        valid: QIF_LIMITS,
        ..QuotaBlock::default()
    };
    exchange(file.as_raw_fd(), Q_SETQUOTA, id, block).map(drop)
}

/// Whether the filesystem counts projects, and whether it enforces their limits.
pub fn counts_and_enforces(file: &File) -> nix::Result<(bool, bool)> {
    let mut state = QuotaState { version: 1, ..QuotaState::default() };
    // SAFETY: Q_XGETQSTATV takes an `fs_quota_statv`.
    match unsafe { quotactl(file.as_raw_fd(), Q_XGETQSTATV, 0, &mut state) } {
        Err(Errno::ENOSYS | Errno::EINVAL | Errno::ESRCH) => Ok((false, false)),
        read => read.map(|()| (state.flags & FS_QUOTA_PDQ_ACCT != 0, state.flags & FS_QUOTA_PDQ_ENFD != 0)),
    }
}

pub fn loop_request(device: &File, request: LoopRequest) -> nix::Result<i32> {
    // SAFETY: none of these requests reads or writes our memory.
    Errno::result(unsafe { libc::ioctl(device.as_raw_fd(), request as libc::Ioctl, 0) })
}

/// `ends_when_unused`: the kernel detaches the device when the last one that has it open or mounted lets go.
pub fn attach_loop(device: &File, image: &File, size_limit: u64, ends_when_unused: bool) -> nix::Result<()> {
    let flags = if ends_when_unused { LO_FLAGS_AUTOCLEAR } else { 0 };
    let config = LoopConfig { descriptor: image.as_raw_fd(), size_limit, flags, ..LoopConfig::default() };
    // SAFETY: LOOP_CONFIGURE only reads one `loop_config`.
    Errno::result(unsafe { libc::ioctl(device.as_raw_fd(), LOOP_CONFIGURE, &raw const config) }).map(drop)
}
