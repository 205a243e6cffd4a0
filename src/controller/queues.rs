//! The work queue of each reconciler.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::queue::Queue;
use crate::model::{
    paths::export_path::ExportPath,
    provision::{
        dependencies::{ChangedVolume, Dependencies},
        plan::ProvisionPlan,
    },
    records::record::RecordKey,
};

pub struct Queues {
    /// By `namespace/name`.
    pub claims: Queue<Arc<str>>,
    pub volumes: Queue<Arc<str>>,
    /// The PVs that still name the former export.
    pub former_volumes: Queue<Arc<str>>,
    /// The PVs whose class has a schedule.
    pub schedules: Queue<Arc<str>>,
    pub snapshot_folders: Queue<ExportPath>,
    /// The PVs that may have or need a limit.
    pub limits: Queue<Arc<str>>,
    /// A PV or a record is gone whose wish for a limit may be left.
    pub volume_gone: Notify,
    pub records: Queue<RecordKey>,
    pub classes: Queue<String>,
    pub blocked: BlockedClaims,
}

/// The Pending claims that a change to another volume may let through.
pub struct BlockedClaims {
    queue: Queue<Arc<str>>,
    claims: Mutex<HashMap<Arc<str>, Dependencies>>,
}

impl BlockedClaims {
    pub fn new(queue: Queue<Arc<str>>) -> Self {
        Self { queue, claims: Mutex::default() }
    }

    pub fn insert(&self, plan: &ProvisionPlan) {
        if !plan.is_plain() {
            self.claims.lock().insert(plan.claim.key(), Dependencies::of(plan));
        }
    }

    pub fn remove(&self, key: &str) {
        self.claims.lock().remove(key);
    }

    /// Queues the claims that may depend on this volume. The others are spared, since there may be hundreds.
    pub fn wake(&self, volume: &ChangedVolume) {
        let mut claims = self.claims.lock();
        claims.extract_if(|_, dependencies| dependencies.include(volume)).for_each(|(key, _)| self.queue.add(key));
    }
}
