//! Connects to a cluster, and tells which one it is.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::Context;
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use super::{error::ApiError, request::timely};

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
