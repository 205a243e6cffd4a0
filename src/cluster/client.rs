//! Connects to a cluster, and tells which one it is.

use std::{net::IpAddr, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use http::{Response, StatusCode, Uri, header::RETRY_AFTER};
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

const UNUSABLE: &str = "KUBECONFIG names no usable cluster";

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

/// As for kubectl, a file of the list may be missing.
fn read_kubeconfigs(list: &Path) -> anyhow::Result<Kubeconfig> {
    let files: Vec<_> = std::env::split_paths(list).filter(|file| file.try_exists().unwrap_or(true)).collect();
    ensure!(!files.is_empty(), "{} does not exist", list.display());
    Ok(files.iter().try_fold(Kubeconfig::default(), |all, file| all.merge(Kubeconfig::read_from(file)?))?)
}

/// kubectl takes a proxy without a scheme for HTTP, and does not use the one of HTTPS_PROXY for this machine itself.
fn proxy_as_kubectl(config: &Config, kubeconfig: &Kubeconfig) -> anyhow::Result<Option<Uri>> {
    let Some(proxy) = &config.proxy_url else { return Ok(None) };
    let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    let mut named = kubeconfig.clusters.iter().filter_map(|named| named.cluster.as_ref()?.proxy_url.as_ref());
    Ok(match proxy.scheme() {
        _ if is_local && !named.any(|url| url.parse::<Uri>().is_ok_and(|url| url == *proxy)) => None,
        Some(_) => Some(proxy.clone()),
        None => Some(format!("http://{proxy}").parse()?),
    })
}

async fn configure(list: Option<&Path>, context: Option<&str>) -> anyhow::Result<Config> {
    let kubeconfig = match list.map_or_else(|| Ok(Kubeconfig::read()?), read_kubeconfigs) {
        Err(error) if list.is_none() && context.is_none() => return Config::incluster().map_err(|_| error),
        read => read?,
    };
    if let Some(name) = context.filter(|name| kubeconfig.contexts.iter().all(|known| known.name != *name)) {
        let known: Vec<_> = kubeconfig.contexts.iter().map(|known| &*known.name).collect();
        bail!("it has no context named {name}, only: {}", known.join(", "));
    }
    let options = KubeConfigOptions { context: context.map(str::to_owned), ..KubeConfigOptions::default() };
    let mut config = Config::from_custom_kubeconfig(kubeconfig.clone(), &options).await?;
    config.proxy_url = proxy_as_kubectl(&config, &kubeconfig)?;
    Ok(config)
}

fn unusable(error: kube::Error) -> anyhow::Error {
    let error = anyhow::Error::from(error);
    let is_certificate = |cause| matches!(cause, Some(&rustls::Error::InvalidCertificate(_)));
    if !error.chain().any(|cause| is_certificate(cause.downcast_ref())) {
        return error.context(UNUSABLE);
    }
    anyhow!(
        "the kubeconfig's client certificate cannot be read. It is probably of X.509 version 1, as MicroK8s issues, and only \
         version 3 works here. Have it issued again as version 3, or use a token: docs/troubleshooting.md has the commands"
    )
}

/// `kubeconfig` may list several files, as `KUBECONFIG` does.
pub async fn connect(kubeconfig: Option<&Path>, context: Option<&str>) -> anyhow::Result<Client> {
    let mut config = configure(kubeconfig, context).await.context(UNUSABLE)?;
    // A retry inside the client could send a write after the Lease has ended.
    config.default_retry = false;
    // Longer than a watch lasts.
    config.read_timeout = Some(Duration::from_secs(310));
    let builder = ClientBuilder::try_from(config).map_err(unusable)?;
    Ok(builder.with_layer(&MapResponseLayer::new(keep_retry_after)).build())
}

pub async fn cluster_id(client: &Client) -> Result<Arc<str>, ApiError> {
    let namespaces = Api::<Namespace>::all(client.clone());
    let namespace = patiently(|| namespaces.get("kube-system")).await?;
    Ok(namespace.metadata.uid.unwrap_or_default().into())
}
