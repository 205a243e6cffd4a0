//! Connects to a cluster, and tells which one it is.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use http::{Response, StatusCode, header::RETRY_AFTER};
use http_body_util::BodyExt;
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Client, Config,
    client::{Body, ClientBuilder, DynBody},
    config::{ExecAuthCluster, Kubeconfig},
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::json;
use tower::util::MapResponseLayer;

use super::{error::ApiError, proxy::proxy_for, request::patiently};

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

/// As `Config::from_custom_kubeconfig`, which cannot be used: it fails on a NO_PROXY that ends in a comma.
fn of_context(kubeconfig: Kubeconfig, name: Option<&str>) -> anyhow::Result<Config> {
    let Kubeconfig { contexts, clusters, auth_infos, current_context, .. } = kubeconfig;
    let name = name.or(current_context.as_deref()).context("it has no current context. Name one with --context")?;
    let Some(context) = contexts.iter().find(|it| it.name == name).and_then(|it| it.context.clone()) else {
        let known: Vec<_> = contexts.iter().map(|known| &*known.name).collect();
        bail!("it has no context named {name}, only: {}", known.join(", "));
    };
    let cluster = clusters.into_iter().find(|it| it.name == context.cluster).and_then(|it| it.cluster);
    let cluster = cluster.with_context(|| format!("it has no cluster named {}", context.cluster))?;
    let user = auth_infos.into_iter().find(|it| Some(&it.name) == context.user.as_ref()).and_then(|it| it.auth_info);
    let loaded = ExecAuthCluster::try_from(&cluster)?;
    let authorities = loaded.certificate_authority_data.as_deref().map(|pem| {
        CertificateDer::pem_slice_iter(pem).map(|found| found.map(|der| der.to_vec())).collect::<Result<_, _>>()
    });

    let mut config = Config::new(cluster.server.context("its cluster has no server")?.parse()?);
    config.default_namespace = context.namespace.unwrap_or(config.default_namespace);
    config.root_cert = authorities.transpose().map_err(|error| anyhow!("its certificate authority: {error}"))?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
    config.disable_compression = cluster.disable_compression.unwrap_or(false);
    config.tls_server_name = cluster.tls_server_name;
    config.proxy_url = proxy_for(&config.cluster_url, cluster.proxy_url)?;
    config.auth_info = user.unwrap_or_default();
    if let Some(exec) = config.auth_info.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
        exec.cluster = Some(loaded);
    }
    Ok(config)
}

fn configure(list: Option<&Path>, context: Option<&str>) -> anyhow::Result<Config> {
    match list.map_or_else(|| Ok(Kubeconfig::read()?), read_kubeconfigs) {
        Err(error) if list.is_none() && context.is_none() => Config::incluster().map_err(|_| error),
        read => of_context(read?, context),
    }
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
    let mut config = configure(kubeconfig, context).context(UNUSABLE)?;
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
