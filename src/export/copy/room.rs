//! Stops a snapshot before it takes the space or the inodes that are kept for the volumes.

use std::sync::{
    OnceLock,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use nix::{errno::Errno, sys::statfs::Statfs};

use crate::{
    export::{dir::Handle, probe::space},
    model::{quota::amount::Amount, space::Space},
};

/// Pods write too, so the server is asked again after this many bytes.
const BYTES_BETWEEN_LOOKS: u64 = 64 << 20;

pub struct Room {
    reserve: u64,
    allowed: u64,
    taken: AtomicU64,
    /// Absent if the server has no fixed number of them.
    inodes_allowed: Option<u64>,
    inodes_taken: AtomicU64,
    /// What there was too little of.
    lack: OnceLock<Lack>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lack {
    Bytes,
    Inodes,
}

impl Room {
    /// Absent if the server does not say how large it is.
    pub fn new(filesystem: &Statfs, reserve_percent: u64) -> Option<Self> {
        let (Space { size, free }, inodes) = (space(filesystem), filesystem.files());
        let reserve = size / 100 * reserve_percent;
        (size > 0).then(|| Self {
            reserve,
            allowed: free.saturating_sub(reserve),
            taken: 0.into(),
            inodes_allowed: (inodes > 0)
                .then(|| filesystem.files_free().saturating_sub(inodes / 100 * reserve_percent)),
            inodes_taken: 0.into(),
            lack: OnceLock::new(),
        })
    }

    /// `near` is any handle on the export.
    pub fn take(&self, wanted: Amount, near: &Handle) -> nix::Result<()> {
        let before = self.taken.fetch_add(wanted.bytes, Relaxed);
        let after = before.saturating_add(wanted.bytes);
        let inodes = self.inodes_taken.fetch_add(wanted.inodes, Relaxed) + wanted.inodes;
        let is_time_to_look = before / BYTES_BETWEEN_LOOKS != after / BYTES_BETWEEN_LOOKS;
        let lack = if self.inodes_allowed.is_some_and(|allowed| inodes > allowed) {
            Lack::Inodes
        } else if after > self.allowed
            || (is_time_to_look && space(&near.filesystem()?).free.saturating_sub(wanted.bytes) < self.reserve)
        {
            Lack::Bytes
        } else {
            return Ok(());
        };
        self.lack.get_or_init(|| lack);
        Err(Errno::ENOSPC)
    }

    pub fn lack(&self) -> Option<Lack> {
        self.lack.get().copied()
    }
}
