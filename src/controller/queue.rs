//! Runs a reconciler for each key that is asked for: a bounded number at once, and never one key twice.

use std::{
    collections::{HashMap, HashSet},
    hash::Hash,
    pin::pin,
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::{
    StreamExt,
    channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded},
    stream::FuturesUnordered,
};
use kube::runtime::scheduler::{ScheduleRequest, scheduler};
use tokio::time::Instant;

use crate::model::error::ReconcileError;

const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_secs(30))
    .without_max_times();
/// Changes wake what waits for them. These looks catch the rest, such as a change on the export.
const WAITING_PAUSE: Duration = Duration::from_secs(2);
const REFUSED_PAUSE: Duration = Duration::from_secs(10);

pub enum Next {
    Rest,
    After(Duration),
}

pub type Step = Result<Next, ReconcileError>;

#[derive(Clone)]
pub struct Queue<K>(UnboundedSender<ScheduleRequest<K>>);

pub struct Worker<K> {
    queue: Queue<K>,
    requests: UnboundedReceiver<ScheduleRequest<K>>,
}

pub fn queue<K: Clone>() -> (Queue<K>, Worker<K>) {
    let (sender, requests) = unbounded();
    (Queue(sender.clone()), Worker { queue: Queue(sender), requests })
}

impl<K> Queue<K> {
    pub fn add(&self, key: K) {
        self.add_after(key, Duration::ZERO);
    }

    pub fn add_after(&self, key: K, delay: Duration) {
        drop(self.0.unbounded_send(ScheduleRequest { message: key, run_at: Instant::now() + delay }));
    }
}

impl<K: Clone + Eq + Hash + Unpin> Worker<K> {
    pub async fn work(self, limit: usize, reconcile: impl AsyncFn(&K) -> Step) {
        let (mut due, mut running) = (pin!(scheduler(self.requests)), FuturesUnordered::new());
        let (mut busy, mut backoffs) = (HashSet::new(), HashMap::<K, ExponentialBackoff>::new());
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
                    running.push(async move { (reconcile(&key).await, key) });
                }
                Some((step, key)) = running.next() => {
                    busy.remove(&key);
                    let delay = match step {
                        Ok(Next::Rest) => backoffs.remove(&key).and(None),
                        Ok(Next::After(delay)) => Some(delay),
                        Err(ReconcileError::Waiting(_)) => Some(WAITING_PAUSE),
                        Err(ReconcileError::Refused(_)) => Some(REFUSED_PAUSE),
                        Err(_) => backoffs.entry(key.clone()).or_insert_with(|| BACKOFF.build()).next(),
                    };
                    delay.inspect(|delay| self.queue.add_after(key, *delay));
                }
            }
        }
    }
}
