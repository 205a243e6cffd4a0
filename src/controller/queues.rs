//! The work queue of each reconciler of one export.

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
    snapshots::schedule::Scheduled,
};

#[derive(Default)]
pub struct Queues {
    /// By `namespace/name`.
    pub claims: Queue<Arc<str>>,
    pub volumes: Queue<Arc<str>>,
    /// The claims, by `namespace/name`, that may no longer need their pin.
    pub pins: Queue<Arc<str>>,
    /// The PVs whose class has a schedule.
    pub schedules: Queue<Arc<str>>,
    /// Those whose class has one for backups.
    pub backups: Queue<Arc<str>>,
    pub snapshot_folders: Queue<ExportPath>,
    /// The PVs that may have or need a limit.
    pub limits: Queue<Arc<str>>,
    /// A PV or a record is gone whose wish for a limit may be left.
    pub volume_gone: Notify,
    pub records: Queue<RecordKey>,
    pub classes: Queue<String>,
    /// The Pending claims that a change to another volume may let through.
    blocked: Mutex<HashMap<Arc<str>, Dependencies>>,
}

impl Queues {
    pub fn scheduled(&self) -> [(Scheduled, &Queue<Arc<str>>); 2] {
        [(Scheduled::Snapshots, &self.schedules), (Scheduled::Backups, &self.backups)]
    }

    pub fn note_blocked(&self, plan: &ProvisionPlan) {
        if !plan.is_plain() {
            self.blocked.lock().insert(plan.claim.key(), Dependencies::of(plan));
        }
    }

    pub fn forget_blocked(&self, key: &str) {
        self.blocked.lock().remove(key);
    }

    /// Queues the claims that may depend on this volume. The others are spared, since there may be hundreds.
    pub fn wake_blocked(&self, volume: &ChangedVolume) {
        let mut claims = self.blocked.lock();
        claims.extract_if(|_, dependencies| dependencies.include(volume)).for_each(|(key, _)| self.claims.add(key));
    }
}
