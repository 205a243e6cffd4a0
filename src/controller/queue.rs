//! Runs a reconciler for each key that is asked for: a bounded number at once, and never one key twice.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    hash::Hash,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::{
    StreamExt,
    channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded},
    stream::FuturesUnordered,
};
use kube::runtime::scheduler::{ScheduleRequest, scheduler};
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::Instrument;

use crate::model::error::ReconcileError;

const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_secs(30))
    .without_max_times();
/// A change in the cluster wakes what waits for it. These pauses are for changes that nothing reports, as on the export.
const WAITING_PAUSE: Duration = Duration::from_secs(2);
const REFUSED_PAUSE: Duration = Duration::from_secs(10);

/// When a reconciler wants to see an object again, even if it does not change.
#[derive(Debug, PartialEq)]
pub enum Requeue {
    Never,
    After(Duration),
}

pub type ReconcileResult = Result<Requeue, ReconcileError>;

pub struct Queue<K> {
    sender: UnboundedSender<ScheduleRequest<K>>,
    /// Until `work` takes them.
    requests: Arc<Mutex<Option<UnboundedReceiver<ScheduleRequest<K>>>>>,
}

impl<K> Clone for Queue<K> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), requests: self.requests.clone() }
    }
}

impl<K> Default for Queue<K> {
    fn default() -> Self {
        let (sender, requests) = unbounded();
        Self { sender, requests: Arc::new(Some(requests).into()) }
    }
}

impl<K> Queue<K> {
    pub fn add(&self, key: K) {
        self.add_after(key, Duration::ZERO);
    }

    pub fn add_after(&self, key: K, delay: Duration) {
        drop(self.sender.unbounded_send(ScheduleRequest { message: key, run_at: Instant::now() + delay }));
    }
}

impl<K: Clone + Eq + Hash + Unpin + fmt::Display> Queue<K> {
    /// `kind` names the span in which each reconcile is logged.
    pub async fn work(&self, kind: &'static str, limit: usize, reconcile: impl AsyncFn(&K) -> ReconcileResult) {
        let Some(requests) = self.requests.lock().take() else { return };
        let mut due = pin!(scheduler(requests));
        let mut running = FuturesUnordered::new();
        let mut busy = HashSet::new();
        let mut backoffs = HashMap::<K, ExponentialBackoff>::new();
        let reconcile = &reconcile;
        loop {
            let next = async {
                if busy.len() < limit {
                    due.as_mut().hold_unless(|key| !busy.contains(key)).next().await
                } else {
                    due.as_mut().hold().next().await
                }
            };
            tokio::select! {
                Some(key) = next => {
                    busy.insert(key.clone());
                    let span = tracing::info_span!("reconcile", kind, key = ?key.to_string());
                    let attempt = async move {
                        // Many reconciles that never wait must not keep the Lease from being renewed.
                        tokio::task::yield_now().await;
                        let result = reconcile(&key).await;
                        tracing::debug!(?result, "reconciled");
                        (result, key)
                    };
                    running.push(attempt.instrument(span));
                }
                Some((result, key)) = running.next() => {
                    busy.remove(&key);
                    let delay = match result {
                        Ok(Requeue::Never) => backoffs.remove(&key).and(None),
                        Ok(Requeue::After(delay)) => Some(delay),
                        Err(ReconcileError::Waiting(_)) => Some(WAITING_PAUSE),
                        Err(ReconcileError::Refused(_)) => Some(REFUSED_PAUSE),
                        Err(_) => backoffs.entry(key.clone()).or_insert_with(|| BACKOFF.build()).next(),
                    };
                    delay.inspect(|delay| self.add_after(key, *delay));
                }
            }
        }
    }
}
