//! Deadlines for requests to the API server. The client by itself would wait for minutes.

use std::time::{Duration, Instant};

use kube::runtime::watcher::DefaultBackoff;
use tokio::time::{sleep, timeout};

use super::error::ApiError;

/// An odd figure, so that this timeout can be told from any other.
pub(super) const DEADLINE: Duration = Duration::from_secs(9);
/// An admission webhook may take 30 s, and the API server itself gives a write up after 34 s.
const ADMISSION_DEADLINE: Duration = Duration::from_secs(35);
/// How long a read waits for a busy server.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) async fn within<T>(
    deadline: Duration,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, ApiError> {
    let late = |_| ApiError::Unreachable(format!("it gave no answer in {deadline:?}"));
    // Boxed, since a request's future is large and would be part of every caller's.
    Ok(timeout(deadline, Box::pin(request)).await.map_err(late)??)
}

/// Sends a read, or a write of the Lease, once.
pub(super) async fn timely<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    within(DEADLINE, request).await
}

/// Sends a write once, and leaves time for admission webhooks.
pub(super) async fn admitted<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    within(ADMISSION_DEADLINE, request).await
}

/// Sends a read, and repeats it for a while if the server is busy.
pub async fn patiently<T, F>(mut request: impl FnMut() -> F) -> Result<T, ApiError>
where
    F: Future<Output = kube::Result<T>>,
{
    let give_up_at = Instant::now() + PATIENCE;
    let mut backoff = DefaultBackoff::default();
    loop {
        let error = match timely(request()).await {
            Err(error) if error.is_busy() => error,
            outcome => return outcome,
        };
        let left = give_up_at.saturating_duration_since(Instant::now());
        if error.retry_after() >= left {
            return Err(error);
        }
        sleep(backoff.next().unwrap_or(left).clamp(error.retry_after(), left)).await;
    }
}
