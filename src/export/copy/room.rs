//! Stops a snapshot before it takes the space that is kept for the volumes.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use nix::errno::Errno;

use crate::export::{dir::Handle, probe::space};

/// Pods write too, so the server is asked again after this many bytes.
const BYTES_BETWEEN_LOOKS: u64 = 64 << 20;

pub struct Room {
    reserve: u64,
    allowed: u64,
    taken: AtomicU64,
    is_used_up: AtomicBool,
}

impl Room {
    pub fn new(free: u64, reserve: u64) -> Self {
        Self { reserve, allowed: free.saturating_sub(reserve), taken: 0.into(), is_used_up: false.into() }
    }

    /// `near` is any handle on the export.
    pub fn take(&self, bytes: u64, near: &Handle) -> nix::Result<()> {
        let before = self.taken.fetch_add(bytes, Relaxed);
        let after = before.saturating_add(bytes);
        let is_time_to_look = before / BYTES_BETWEEN_LOOKS != after / BYTES_BETWEEN_LOOKS;
        if after > self.allowed
            || (is_time_to_look && space(&near.filesystem()?).free.saturating_sub(bytes) < self.reserve)
        {
            self.is_used_up.store(true, Relaxed);
            return Err(Errno::ENOSPC);
        }
        Ok(())
    }

    pub fn is_used_up(&self) -> bool {
        self.is_used_up.load(Relaxed)
    }
}
