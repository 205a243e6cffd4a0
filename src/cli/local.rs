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
        ClusterView,
        commands::{self, Answerer, Inventory, Replies, Role},
    },
    model::{
        commands::protocol::{Reply, Request},
        kubernetes::identity::Identity,
    },
    store::handle::Store,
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

async fn read_cluster(target: &Target, request: &Request) -> Result<ClusterView> {
    let address = target.export.address()?;
    if !matches!(request, Request::Volumes(_)) {
        let id = async { cluster::cluster_id(&target.cluster.connect().await.ok()?).await.ok() };
        let id = if matches!(request, Request::Recover(_)) {
            timeout(CLUSTER_DEADLINE, id).await.ok().flatten()
        } else {
            None
        };
        let identity = Identity {
            provisioner: String::new(),
            aliases: Vec::new(),
            driver: None,
            cluster: id.unwrap_or_default(),
            former_clusters: target.names.former_clusters.clone(),
            address,
            is_former: false,
        };
        return Ok(ClusterView { cache: Arc::new(Cache::new(identity.clone())), identity: Arc::new(identity) });
    }
    let identity = target.names.identity(address)?;
    let client = target.cluster.connect().await?;
    let cluster = cluster::cluster_id(&client).await.context("cannot read the cluster's id")?;
    let identity = Identity { cluster, ..identity };
    let cache = Arc::new(Cache::new(identity.clone()));
    cache.load(&client).await.context("cannot list the cluster's volumes")?;
    Ok(ClusterView { identity: Arc::new(identity), cache })
}

/// Reads the export as a standby would, and answers from that.
pub async fn ask_mount(target: &Target, request: &Request, mut take: impl FnMut(Reply)) -> Result<()> {
    let view = read_cluster(target, request).await?;
    let store = Store::read_only(view.identity.clone(), target.export.export()?);
    let answerer =
        Answerer { role: Role::Reader(Inventory { view: &view, store: &store }), health: &Health::default() };
    let (replies, mut receiver) = Replies::channel();
    let receive = async {
        while let Some(reply) = receiver.recv().await {
            take(reply);
        }
    };
    tokio::join!(answerer.answer(request.clone(), replies), receive);
    Ok(())
}
