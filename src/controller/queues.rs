//! The work queue of each reconciler.

use std::{collections::HashSet, sync::Arc};

use parking_lot::Mutex;

use super::queue::Queue;
use crate::model::records::record::RecordKey;

pub struct Queues {
    /// By `namespace/name`.
    pub claims: Queue<Arc<str>>,
    pub volumes: Queue<Arc<str>>,
    pub records: Queue<RecordKey>,
    pub classes: Queue<String>,
    pub blocked: BlockedClaims,
}

/// The Pending claims that a change to another volume may let through.
pub struct BlockedClaims {
    queue: Queue<Arc<str>>,
    keys: Mutex<HashSet<Arc<str>>>,
}

impl BlockedClaims {
    pub fn new(queue: Queue<Arc<str>>) -> Self {
        Self { queue, keys: Mutex::default() }
    }

    pub fn insert(&self, key: &Arc<str>) {
        self.keys.lock().insert(key.clone());
    }

    pub fn remove(&self, key: &str) {
        self.keys.lock().remove(key);
    }

    pub fn wake(&self) {
        self.keys.lock().drain().for_each(|key| self.queue.add(key));
    }
}
