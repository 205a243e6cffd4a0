//! What can be seen only from the provisioner's pod: its mount, and the server as the cluster's network reaches it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::{net::lookup_host, time::timeout};

use super::{
    facts::{ExportFacts, ServerFacts},
    finding::Skipped,
    mount_options::MountOptions,
};
use crate::model::paths::export_path::ExportPath;

const LOOKUP_DEADLINE: Duration = Duration::from_secs(3);

#[derive(Clone, Serialize, Deserialize)]
pub struct ExamineRequest {
    /// The export's name. A release that knows only one export gives none.
    #[serde(default)]
    pub export: Option<Arc<str>>,
    /// Nothing is written on it, not even a probe.
    #[serde(default)]
    pub is_draining: bool,
    /// Those of bound PVs, by the PV's name.
    pub directories: Vec<(Arc<str>, ExportPath)>,
    pub mount_options: Vec<MountOptions>,
    pub to_be_limited: BTreeSet<Arc<str>>,
    pub disks: BTreeSet<Arc<str>>,
    /// Those of the volumes' claims.
    pub namespaces: BTreeSet<String>,
    /// The ids and the names that the install has on the export. There is no id if the cluster's cannot be read.
    pub clusters: Vec<String>,
    pub provisioners: Vec<String>,
    /// Of each of its classes that has one.
    pub retentions: BTreeMap<String, Duration>,
    /// No claim is followed.
    pub is_of_all: bool,
}

impl ExamineRequest {
    pub fn is_ours(&self, cluster: &str, provisioner: &str) -> bool {
        self.clusters.iter().any(|id| id == cluster) && self.provisioners.iter().any(|name| name == provisioner)
    }
}

#[derive(Serialize, Deserialize)]
pub struct ExamineReply {
    /// As in the request, unless the pod's release knows only one export.
    #[serde(default)]
    pub name: Option<Arc<str>>,
    pub export: ExportFacts,
    pub server: ServerFacts,
    pub skipped: Vec<Skipped>,
}

/// Asks on each port that the options lead to.
pub async fn ask_server(host: &str, options: &[MountOptions]) -> ServerFacts {
    let servers = || options.iter().filter_map(|options| options.server(host));
    let by_port: BTreeMap<_, _> = servers().map(|server| (server.port(), server)).collect();
    let versions = join_all(
        by_port.iter().map(async |(port, server)| (*port, server.versions().await.map_err(|error| error.to_string()))),
    );
    let exports = async { servers().next()?.exports().await.ok() };
    let (versions, exports, lookup) =
        futures::join!(versions, exports, timeout(LOOKUP_DEADLINE, lookup_host((host, 0))));
    ServerFacts { versions: versions.into_iter().collect(), exports, is_unresolved: !matches!(lookup, Ok(Ok(_))) }
}
