//! Kubernetes I/O.

pub mod access;
pub mod cache;
pub mod convert;
pub mod election;
pub mod events;
pub mod incumbent;
pub mod manifests;
mod table;
mod watch;
pub mod writes;

use std::{fmt::Debug, path::Path, sync::Arc, time::Duration};

use anyhow::Context;
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Client, Config,
    api::ListParams,
    config::{KubeConfigOptions, Kubeconfig},
    core::Status,
};
use serde::de::DeserializeOwned;
use tokio::sync::Notify;

/// An odd figure, so that this timeout can be told from any other.
const DEADLINE: Duration = Duration::from_secs(9);
/// Bounds the memory that a list takes.
const PAGE: u32 = 250;

/// Rings when any request is forbidden, which calls for a new review of our access.
pub static FORBIDDEN: Notify = Notify::const_new();

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{}", .0.message)]
    Refused(Box<Status>),
    #[error("the API server cannot be reached: {0}")]
    Unreachable(String),
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        let kube::Error::Api(status) = error else {
            return Self::Unreachable(anyhow::Error::from(error).root_cause().to_string());
        };
        let mut causes = status.details.iter().flat_map(|details| &details.causes);
        if status.code == 403 && !causes.any(|cause| cause.reason == "NamespaceTerminating") {
            FORBIDDEN.notify_one();
        }
        Self::Refused(status)
    }
}

impl ApiError {
    fn has_code(&self, code: u16) -> bool {
        matches!(self, Self::Refused(status) if status.code == code)
    }

    pub fn is_forbidden(&self) -> bool {
        self.has_code(403)
    }

    pub fn is_not_found(&self) -> bool {
        self.has_code(404)
    }

    /// The object has changed, or exists already.
    pub fn is_conflict(&self) -> bool {
        self.has_code(409)
    }
}

/// Every request goes through this, since the client itself would wait for minutes.
pub async fn timely<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    let late = |_| ApiError::Unreachable(format!("it gave no answer in {DEADLINE:?}"));
    // Boxed, since a request's future is large and would be part of every caller's.
    Ok(tokio::time::timeout(DEADLINE, Box::pin(request)).await.map_err(late)??)
}

/// `kubeconfig` may list several files, as `KUBECONFIG` does.
pub async fn connect(kubeconfig: Option<&Path>) -> anyhow::Result<Client> {
    let config = async {
        let Some(list) = kubeconfig else { return Ok(Config::infer().await?) };
        let mut files = std::env::split_paths(list).filter(|file| !file.as_os_str().is_empty());
        let merged = files.try_fold(Kubeconfig::default(), |all, file| all.merge(Kubeconfig::read_from(file)?))?;
        anyhow::Ok(Config::from_custom_kubeconfig(merged, &KubeConfigOptions::default()).await?)
    };
    let mut config = config.await.context("KUBECONFIG names no usable cluster")?;
    // A retry inside the client could send a write after the Lease has ended.
    config.default_retry = false;
    // Longer than a watch lasts.
    config.read_timeout = Some(Duration::from_secs(310));
    Client::try_from(config).context("KUBECONFIG names no usable cluster")
}

pub async fn cluster_id(client: &Client) -> Result<Arc<str>, ApiError> {
    let namespace = timely(Api::<Namespace>::all(client.clone()).get("kube-system")).await?;
    Ok(namespace.metadata.uid.unwrap_or_default().into())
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
