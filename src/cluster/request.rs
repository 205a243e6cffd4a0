//! Deadlines and paging for requests to the API server.

use std::{fmt::Debug, time::Duration};

use kube::{Api, api::ListParams};
use serde::de::DeserializeOwned;

use super::error::ApiError;

/// An odd figure, so that this timeout can be told from any other.
const DEADLINE: Duration = Duration::from_secs(9);
/// Bounds the memory that a list takes.
pub(super) const PAGE: u32 = 250;

/// Every request goes through this, since the client itself would wait for minutes.
pub async fn timely<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    let late = |_| ApiError::Unreachable(format!("it gave no answer in {DEADLINE:?}"));
    // Boxed, since a request's future is large and would be part of every caller's.
    Ok(tokio::time::timeout(DEADLINE, Box::pin(request)).await.map_err(late)??)
}

/// Holds one page at a time, and keeps what `trim` makes of each object, if anything.
pub async fn list_trimmed<K: Clone + DeserializeOwned + Debug, T>(
    api: &Api<K>,
    parameters: ListParams,
    mut trim: impl FnMut(&K) -> Option<T>,
) -> Result<Vec<T>, ApiError> {
    let (mut all, mut parameters) = (Vec::new(), parameters.limit(PAGE));
    loop {
        let page = timely(api.list(&parameters)).await?;
        all.extend(page.items.iter().filter_map(&mut trim));
        parameters.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if parameters.continue_token.is_none() {
            return Ok(all);
        }
    }
}

pub async fn list_all<K: Clone + DeserializeOwned + Debug>(api: &Api<K>) -> Result<Vec<K>, ApiError> {
    list_trimmed(api, ListParams::default(), |object| Some(object.clone())).await
}
