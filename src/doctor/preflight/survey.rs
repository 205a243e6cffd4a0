//! Finds the installs of nfs-subdir-external-provisioner and csi-driver-nfs, and plans the replacement of each.

use anyhow::anyhow;
use kube::Client;
use serde::Serialize;

use super::{
    commands::Target,
    driver::{Takeover, takeovers},
    incumbent::Incumbent,
    nodes::NodeFacts,
    plan::{Plan, plan},
    release::IgnoredValues,
};
use crate::{
    cluster::{self, ApiError, convert},
    doctor::{
        finding::{Finding, fault},
        gather,
        install::Variables,
    },
    model::{kubernetes::identity, paths::names},
};

#[derive(Default, Serialize)]
pub struct Survey {
    pub installs: Vec<Plan>,
    /// Those of csi-driver-nfs.
    pub drivers: Vec<Takeover>,
    /// The installs whose settings cannot be read.
    pub unreadable: Vec<Finding>,
    pub replaced: Vec<Replaced>,
}

impl Survey {
    pub fn has_fault(&self) -> bool {
        !self.unreadable.is_empty()
            || self.installs.iter().any(|plan| !plan.faults.is_empty())
            || self.drivers.iter().any(|plan| !plan.faults.is_empty())
    }
}

/// An install of this provisioner.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Replaced {
    pub namespace: String,
    pub deployment: String,
    pub way_back: String,
}

fn explained(error: ApiError) -> anyhow::Error {
    let context =
        if error.is_forbidden() { "preflight needs an administrator's kubeconfig" } else { "cannot read the cluster" };
    anyhow!(error).context(context)
}

pub async fn survey(
    client: &Client,
    namespace: Option<&str>,
    given: &Variables,
    target: &Target,
) -> anyhow::Result<Survey> {
    let workloads = gather::workloads(client).await.map_err(explained)?;
    let cluster = cluster::cluster_id(client).await.map_err(explained)?;
    let classes = gather::list(client, None, |class| Some(convert::class(class))).await.map_err(explained)?;
    let nodes = gather::list(client, None, NodeFacts::of).await.ok();
    let drivers = takeovers(client, namespace, (&cluster, given), &workloads, nodes.as_deref(), target).await;
    let mut survey = Survey { drivers: drivers.map_err(explained)?, ..Survey::default() };
    for workload in workloads.iter().filter(|workload| namespace.is_none_or(|only| workload.namespace() == only)) {
        if workload.is_ours() {
            survey.replaced.extend(workload.provisioner().map(|name| Replaced {
                namespace: workload.namespace(),
                deployment: workload.name(),
                way_back: names::way_back(&identity::label(&name)),
            }));
            continue;
        }
        match workload.install(given, &cluster) {
            Ok(install) => {
                let volumes = gather::volumes(client, &install.identity).await.map_err(explained)?;
                let mut values = None;
                if let Some(release) = workload.release() {
                    let read = IgnoredValues::read(client, &workload.namespace(), release).await;
                    values = Some(read.map_err(|error| format!("{error:#}")));
                }
                let incumbent = Incumbent {
                    nodes: nodes.as_deref(),
                    values,
                    install: &install,
                    workload,
                    workloads: &workloads,
                    classes: &classes,
                    volumes: &volumes,
                };
                survey.installs.push(plan(&incumbent, target));
            }
            Err(error) => survey.unreadable.push(fault("setting", &workload.object(), error.to_string(), error.fix())),
        }
    }
    Ok(survey)
}
