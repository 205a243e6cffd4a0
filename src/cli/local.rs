//! The two sources that need Linux: the controller in this very pod, and an export that is mounted here.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
    time::timeout,
};

use super::settings::Target;
use crate::{
    cluster::{self, cache::Cache},
    controller::{
        Mounts, Replies,
        commands::{self, Answerer, Role},
    },
    model::{
        commands::protocol::{Reply, Request},
        kubernetes::identity::Identity,
    },
    telemetry::health::Health,
};

/// `recover` is for when the cluster may be gone, so it does not wait long for one.
const CLUSTER_DEADLINE: Duration = Duration::from_secs(3);

pub async fn connect(target: &Target) -> Result<UnixStream> {
    let socket = target.export.socket(&target.names, target.pod_name.as_deref())?;
    commands::connect(&socket).await.context("the controller in this pod does not answer")
}

pub async fn ask_controller(mut stream: UnixStream, request: &Request, mut take: impl FnMut(Reply)) -> Result<()> {
    // A controller that refuses us says why, and does not read.
    drop(stream.write_all((serde_json::to_string(request)? + "\n").as_bytes()).await);
    let mut lines = BufReader::new(stream).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        let Ok(reply) = serde_json::from_str(&line) else { break };
        take(reply);
    }
    Ok(())
}

async fn read_cluster(target: &Target, request: &Request) -> Result<(Identity, Cache)> {
    let exports = target.export.alone()?;
    if !matches!(request, Request::Volumes(_)) {
        let id = async { cluster::cluster_id(&target.cluster.connect().await.ok()?).await.ok() };
        let id = if matches!(request, Request::Recover { .. }) {
            timeout(CLUSTER_DEADLINE, id).await.ok().flatten()
        } else {
            None
        };
        let identity = Identity {
            provisioner: String::new(),
            aliases: Vec::new(),
            driver: None,
            cluster: id.unwrap_or_default(),
            adopted_clusters: target.names.former_clusters.clone(),
            exports,
        };
        return Ok((identity.clone(), Cache::new(identity)));
    }
    let identity = target.names.identity(exports)?;
    let client = target.cluster.connect().await?;
    let cluster = cluster::cluster_id(&client).await.context("cannot read the cluster's id")?;
    let identity = Identity { cluster, ..identity };
    let cache = Cache::new(identity.clone());
    cache.load(&client).await.context("cannot list the cluster's volumes")?;
    Ok((identity, cache))
}

/// Reads the export as a standby would, and answers from that.
pub async fn ask_mount(target: &Target, request: &Request, mut take: impl FnMut(Reply)) -> Result<()> {
    let (identity, cache) = read_cluster(target, request).await?;
    let (exports, health) = (target.export.mounted(&identity.exports), &Health::default());
    let mounts = Mounts::read_only(Arc::new(identity), Arc::new(cache), &exports, health);
    let answerer = Answerer { role: Role::Reader(&mounts), health };
    let (replies, mut receiver) = Replies::channel();
    let receive = async {
        while let Some(reply) = receiver.recv().await {
            take(reply);
        }
    };
    tokio::join!(answerer.answer(request.clone(), replies), receive);
    Ok(())
}
