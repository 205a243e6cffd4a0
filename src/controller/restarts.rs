//! Rule 12: work that starts over is not worth an event, unless it goes on doing so.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use super::queue::ReconcileResult;
use crate::model::error::{Explain, ReconcileError, Retry};

/// With the queue's backoff, this many take about 6 seconds.
const TOLERATED: u32 = 7;

#[derive(Debug, thiserror::Error)]
#[error(
    "the work keeps starting over, because the cluster or the export does not agree with what the provisioner \
     last read from it"
)]
struct Restarting;

impl Explain for Restarting {
    fn fix(&self) -> Option<String> {
        Some(
            "If this lasts, look for another program that changes this object or the provisioner's files in \
             .nfs-provisioner on the export, and read the provisioner's log"
                .into(),
        )
    }

    fn retry(&self) -> Retry {
        Retry::Backoff
    }
}

/// How many times in a row each object's reconcile has ended as `Outdated`.
#[derive(Default)]
pub struct Restarts(Mutex<HashMap<Arc<str>, u32>>);

impl Restarts {
    /// Turns one `Outdated` too many into a failure that is reported.
    pub fn count(&self, key: &Arc<str>, result: ReconcileResult) -> ReconcileResult {
        let mut counts = self.0.lock();
        if result != Err(ReconcileError::Outdated) {
            counts.remove(key);
            return result;
        }
        let count = counts.entry(key.clone()).or_default();
        *count = count.saturating_add(1);
        if *count > TOLERATED { Err(Restarting.into()) } else { result }
    }

    pub fn forget(&self, key: &str) {
        self.0.lock().remove(key);
    }
}
