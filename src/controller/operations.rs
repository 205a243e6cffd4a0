//! Counts the reconcilers' operations in the metrics.

use std::time::Instant;

use jiff::Timestamp;

use crate::{
    model::error::ReconcileError,
    telemetry::metrics::{Metrics, Operation},
};

/// `since` is when the work began, which may be several attempts ago.
pub fn count_success(metrics: &Metrics, operation: Operation, since: Timestamp) {
    let took = Timestamp::now().duration_since(since).try_into().unwrap_or_default();
    metrics.count(operation, true, took);
}

pub async fn counting_failure<T>(
    metrics: &Metrics,
    operation: Operation,
    attempt: impl Future<Output = Result<T, ReconcileError>>,
) -> Result<T, ReconcileError> {
    let started = Instant::now();
    let result = attempt.await;
    if matches!(result, Err(ReconcileError::Failed(_))) {
        metrics.count(operation, false, started.elapsed());
    }
    result
}
