//! Calls on the export that never wait long for it.

use std::time::{Duration, Instant};

use nix::errno::Errno;

use crate::export::{Export, FsError, Threads};

const DEADLINE: Duration = Duration::from_secs(10);
/// For a survey, whose work grows with the export.
const BUDGET: Duration = Duration::from_secs(30);
pub const CALLS_AT_ONCE: usize = 8;

pub struct Mount {
    export: Export,
    threads: Threads,
}

/// When a survey gives up.
#[derive(Clone, Copy)]
pub struct Budget(Instant);

impl Budget {
    pub fn start() -> Self {
        Self(Instant::now() + BUDGET)
    }

    pub fn check(self) -> Result<(), FsError> {
        let spent = || FsError::new(Errno::ECANCELED, format!("there is more than can be read in {BUDGET:?}"));
        if Instant::now() < self.0 { Ok(()) } else { Err(spent()) }
    }
}

impl Mount {
    pub fn new(export: Export) -> Self {
        Self { export, threads: Threads::new(CALLS_AT_ONCE) }
    }

    pub async fn ask<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Export) -> Result<T, FsError> + Send + 'static,
    ) -> Result<T, FsError> {
        self.survey(Budget(Instant::now()), call).await
    }

    /// `call` checks the budget between its steps, so only a step that hangs outlasts it for long.
    pub async fn survey<T: Send + 'static>(
        &self,
        budget: Budget,
        call: impl FnOnce(&Export) -> Result<T, FsError> + Send + 'static,
    ) -> Result<T, FsError> {
        let export = self.export.clone();
        let answer = self.threads.run(move || call(&export));
        tokio::time::timeout_at((budget.0 + DEADLINE).into(), answer).await.unwrap_or_else(|_| {
            let cause = format!("the export gave no answer within {} s", DEADLINE.as_secs());
            Err(FsError::new(Errno::ETIMEDOUT, cause)
                .with_fix("Bring the server or the network back, and work resumes"))
        })
    }
}
