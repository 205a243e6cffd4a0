//! The UID of a claim's namespace, which tells it from an earlier one of the same name.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;

use super::{cache::Cache, shared_read::SharedReads};
use crate::model::{error::ReconcileError, kubernetes::objects::ClaimRef, records::uid::Uid};

/// Saves a burst of claims a request each. Kubernetes takes at least 5 seconds to remove a namespace.
const RECENT: Duration = Duration::from_secs(1);

/// `None` if we may not read namespaces, which stops no claim.
pub type NamespaceUid = Result<Option<Uid>, ReconcileError>;

#[derive(Default)]
pub struct Namespaces {
    reads: SharedReads<NamespaceUid>,
    /// A namespace outlasts its claims, so one that waits costs no further requests.
    by_claim: Mutex<HashMap<ClaimRef, Uid>>,
}

impl Namespaces {
    pub async fn uid(&self, claim: &ClaimRef, cache: &Cache, read: impl Future<Output = NamespaceUid>) -> NamespaceUid {
        if let Some(uid) = self.by_claim.lock().get(claim) {
            return Ok(Some(uid.clone()));
        }
        let Some(uid) = self.reads.read_within(&claim.namespace, RECENT, read).await? else { return Ok(None) };
        let mut by_claim = self.by_claim.lock();
        if by_claim.len() == by_claim.capacity() {
            by_claim.retain(|claim, _| cache.living_claim(claim).is_some_and(|claim| claim.is_waiting()));
        }
        by_claim.insert(claim.clone(), uid.clone());
        Ok(Some(uid))
    }
}
