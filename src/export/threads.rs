//! Rule 10: a filesystem call may never return, so it runs on one of a bounded number of threads.

use std::{sync::Arc, thread};

use nix::errno::Errno;
use tokio::sync::{Semaphore, oneshot};

use super::{error::FsError, walk_pool::STACK_BYTES};

#[derive(Clone)]
pub struct Threads {
    free: Arc<Semaphore>,
    background: bool,
}

impl Threads {
    pub fn new(limit: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(limit)), background: false }
    }

    /// For long jobs. They run at low priority, so other work goes first but cannot starve them.
    pub fn background(limit: usize) -> Self {
        Self { background: true, ..Self::new(limit) }
    }

    /// Dropping the future does not stop the call: only a gate does.
    pub async fn run<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> Result<T, FsError> + Send + 'static,
    ) -> Result<T, FsError> {
        let permit = self.free.clone().acquire_owned().await;
        let (sender, result) = oneshot::channel();
        let work = move || {
            drop(sender.send(call()));
            drop(permit);
        };
        if self.background {
            // The job gets a thread of its own, since a lowered priority cannot be raised again.
            drop(thread::Builder::new().stack_size(STACK_BYTES).spawn(|| {
                _ = rustix::process::nice(15);
                work();
            }));
        } else {
            tokio::task::spawn_blocking(work);
        }
        let no_thread = FsError::new(Errno::EAGAIN, "cannot start a thread");
        result.await.unwrap_or(Err(no_thread.with_fix("Raise the pod's limit on processes")))
    }
}
