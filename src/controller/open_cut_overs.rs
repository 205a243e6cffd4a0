//! The restores, moves and adoptions that are under way on this replica.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{
    model::cut_over::error::CutOverError,
    store::registry::{Registered, Registry},
};

/// Within the 30 seconds that Kubernetes gives a pod to stop.
const UNDO_DEADLINE: Duration = Duration::from_secs(20);

/// How soon a reconciler looks again at a PV that it has left alone.
pub const CUT_OVER_PAUSE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct OpenCutOvers {
    /// The PVs that a command is working on.
    pub reserved: Registry<Arc<str>>,
    /// Those of them that may be gone. Their reconcilers and their records wait.
    pub closed: Registry<Arc<str>>,
    stopping: watch::Sender<bool>,
}

impl OpenCutOvers {
    pub fn reserve(
        &self,
        names: impl IntoIterator<Item = Arc<str>>,
    ) -> Result<Vec<Registered<Arc<str>>>, CutOverError> {
        let reserve =
            |name: Arc<str>| self.reserved.add_alone(name.clone()).ok_or_else(|| CutOverError::Busy(name.to_string()));
        names.into_iter().map(reserve).collect()
    }

    pub fn is_stopping(&self) -> bool {
        *self.stopping.borrow()
    }

    pub async fn stopping(&self) {
        drop(self.stopping.subscribe().wait_for(|is_stopping| *is_stopping).await);
    }

    /// Ends when every claim has a PV again, so that none is Lost until the next leader starts.
    pub async fn wind_down(&self) {
        self.stopping.send_replace(true);
        let all_ended = async {
            while !self.closed.is_empty() {
                sleep(Duration::from_millis(20)).await;
            }
        };
        if timeout(UNDO_DEADLINE, all_ended).await.is_err() {
            tracing::warn!("a cut-over is still open, and the next leader will finish or undo it");
        }
    }
}
