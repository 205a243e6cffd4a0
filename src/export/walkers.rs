//! The threads and descriptors that the walks on one export share, so that an export that hangs takes no other's.
//!
//! These are only counts. A thread is started for a walk, and ends with it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;

use super::{walk::Walker, walk_pool::WalkPool};

const COPY_THREADS: usize = 24;
/// For the copies within all exports together, and as much again for those between them.
const COPY_PERCENT: usize = 25;
const SCAN_PERCENT: usize = 5;

pub struct Walkers {
    pub erasing: WalkPool,
    pub records: WalkPool,
    copies: Arc<Walker>,
    /// A copy between exports hangs with either of them, so each source, known by its mount, has a walker of its own.
    arrivals: Mutex<BTreeMap<PathBuf, Arc<Walker>>>,
    exports: usize,
}

impl Walkers {
    pub fn for_one_of(exports: usize) -> Self {
        Self {
            erasing: WalkPool::new(16),
            records: WalkPool::new(8),
            copies: Walker::new(COPY_THREADS, COPY_PERCENT, exports).into(),
            arrivals: Mutex::default(),
            exports,
        }
    }

    /// `source` is the mount of the export that is read, if that is another.
    pub fn for_copy(&self, source: Option<&Path>) -> Arc<Walker> {
        let Some(source) = source else { return self.copies.clone() };
        let pairs = self.exports * self.exports.saturating_sub(1);
        let new = || Walker::new(COPY_THREADS, COPY_PERCENT, pairs).into();
        self.arrivals.lock().entry(source.into()).or_insert_with(new).clone()
    }

    /// For one job, which shares it with no other.
    pub fn for_scan(&self, threads: usize) -> Walker {
        Walker::new(threads, SCAN_PERCENT, self.exports)
    }
}
