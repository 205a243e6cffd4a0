//! Counts a scarce thing that walks share, such as threads or descriptors.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub struct Budget(AtomicUsize);

/// One unit of a budget, which is given back on drop.
pub struct Permit<'a>(&'a AtomicUsize);

impl Budget {
    pub const fn new(units: usize) -> Self {
        Self(AtomicUsize::new(units))
    }

    pub fn try_acquire(&self) -> Option<Permit<'_>> {
        self.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).ok().map(|_| Permit(&self.0))
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.0.fetch_add(1, Relaxed);
    }
}
