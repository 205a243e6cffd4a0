//! Finds the installs of a cluster with nothing but a kubeconfig.

use anyhow::{Context, Result, anyhow, bail};
use k8s_openapi::api::apps::v1::Deployment;
use kube::{Api, Client, api::ListParams};

use crate::{
    cluster::{self, ApiError, exec::Container},
    doctor::{Workload, leading_container},
};

async fn list(api: Api<Deployment>) -> Result<Vec<Workload>, ApiError> {
    let parameters = ListParams::default().labels("app.kubernetes.io/name=nfs-provisioner");
    cluster::list_converted(&api, parameters, Workload::find).await
}

/// All of them, or the one that has this provisioner name.
pub async fn find(client: &Client, provisioner: Option<&str>) -> Result<Vec<Workload>> {
    let mut workloads = match list(Api::all(client.clone())).await {
        Err(forbidden) if forbidden.is_forbidden() => {
            let own = list(Api::default_namespaced(client.clone())).await.ok().filter(|own| !own.is_empty());
            own.ok_or(forbidden).context(
                "this command is for administrators: it looks for the provisioner among the Deployments, and then needs the \
                 right to exec in its pod",
            )?
        }
        listed => listed.context("cannot read the cluster")?,
    };
    let names: Vec<_> = workloads.iter().filter_map(Workload::provisioner).collect();
    workloads.retain(|workload| provisioner.is_none() || workload.provisioner().as_deref() == provisioner);
    match provisioner {
        _ if !workloads.is_empty() => Ok(workloads),
        Some(name) if !names.is_empty() => {
            bail!("no install has the provisioner name {name}, only: {}", names.join(", "))
        }
        _ => bail!(
            "the cluster has no install of nfs-provisioner. Check the kubeconfig's context. To read an export that is mounted \
             here, give --mount-path, --nfs-server and --nfs-path"
        ),
    }
}

pub async fn container(client: &Client, workload: &Workload) -> Result<Container> {
    let found = leading_container(client, workload).await;
    let found =
        found.with_context(|| format!("cannot find the pod of {}, in which this command runs", workload.object()))?;
    found.ok_or_else(|| anyhow!("{} has no running pod. `nfs-provisioner doctor` says why", workload.object()))
}
