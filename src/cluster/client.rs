//! Connects to a cluster, and tells which one it is.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::Context;
use http::{Response, StatusCode, header::RETRY_AFTER};
use http_body_util::BodyExt;
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Client, Config,
    client::{Body, ClientBuilder, DynBody},
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::json;
use tower::util::MapResponseLayer;

use super::{error::ApiError, request::patiently};

/// Puts the Retry-After header of a 429 into its body, which is all that kube's error keeps.
fn keep_retry_after(response: Response<Box<DynBody>>) -> Response<Box<DynBody>> {
    let header = response.headers().get(RETRY_AFTER).filter(|_| response.status() == StatusCode::TOO_MANY_REQUESTS);
    let Some(seconds) = header.and_then(|value| value.to_str().ok()?.parse::<u32>().ok()) else {
        return response;
    };
    let status = json!({
        "code": 429,
        "message": "the API server has too many requests. Try again later",
        "details": {"retryAfterSeconds": seconds},
    });
    let body = Body::from(status.to_string().into_bytes()).map_err(Into::into);
    response.map(|_| Box::new(body) as Box<DynBody>)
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
    let builder = ClientBuilder::try_from(config).context("KUBECONFIG names no usable cluster")?;
    Ok(builder.with_layer(&MapResponseLayer::new(keep_retry_after)).build())
}

pub async fn cluster_id(client: &Client) -> Result<Arc<str>, ApiError> {
    let namespaces = Api::<Namespace>::all(client.clone());
    let namespace = patiently(|| namespaces.get("kube-system")).await?;
    Ok(namespace.metadata.uid.unwrap_or_default().into())
}
