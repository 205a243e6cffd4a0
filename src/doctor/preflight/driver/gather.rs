//! Finds the installs of csi-driver-nfs, and plans the takeover of each.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::api::{
    core::v1::{PersistentVolume, Pod},
    storage::v1::StorageClass,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};

use super::{
    exports::needed,
    facts::{Controller, Driver, NodePlugin, USUAL_NAME},
    plan::{Takeover, plan},
    successor::{Cluster, Successor},
};
use crate::{
    cluster::{self, ApiError},
    doctor::{
        gather::{list, volumes},
        install::{Variables, Workload},
        preflight::{commands::Target, nodes::NodeFacts},
    },
    model::cut_over::manifest::text,
};

/// The node plugin needs this minor version of Kubernetes.
const PLUGIN_SINCE: u32 = 29;

/// Each with its driver.
type OfDrivers = Result<Vec<(String, String)>, ApiError>;

fn driver_of(pv: &PersistentVolume) -> Option<&str> {
    Some(&pv.spec.as_ref()?.csi.as_ref()?.driver)
}

async fn snapshot_handles(client: &Client) -> OfDrivers {
    let kind = GroupVersionKind::gvk("snapshot.storage.k8s.io", "v1", "VolumeSnapshotContent");
    let api = Api::<DynamicObject>::all_with(client.clone(), &ApiResource::from_gvk(&kind));
    let keep = |content: &DynamicObject| {
        let handles = ["/status/snapshotHandle", "/spec/source/snapshotHandle"].map(|at| text(&content.data, at));
        let handle = handles.into_iter().find(|handle| !handle.is_empty())?;
        Some((text(&content.data, "/spec/driver").to_owned(), handle.to_owned()))
    };
    match cluster::list_converted(&api, ListParams::default(), keep).await {
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        listed => listed,
    }
}

async fn inline_users(client: &Client, names: &BTreeSet<&str>) -> OfDrivers {
    let keep = |pod: &Pod| {
        let mut inline = pod.spec.as_ref()?.volumes.iter().flatten().filter_map(|volume| volume.csi.as_ref());
        let driver = &inline.find(|csi| names.contains(&*csi.driver))?.driver;
        Some((driver.clone(), format!("{}/{}", pod.namespace()?, pod.name_any())))
    };
    list(client, None, keep).await
}

fn of_driver<'a>(listed: &'a OfDrivers, name: &str) -> Result<Vec<&'a str>, String> {
    let all = listed.as_ref().map_err(ToString::to_string)?;
    Ok(all.iter().filter(|(driver, _)| driver == name).map(|(_, item)| item.as_str()).collect())
}

async fn runs_plugin(client: &Client) -> bool {
    let minor = client.apiserver_version().await.ok().and_then(|it| it.minor.trim_end_matches('+').parse().ok());
    minor.is_none_or(|minor: u32| minor >= PLUGIN_SINCE)
}

/// `namespace` is that of the driver's controller.
pub async fn takeovers(
    client: &Client,
    namespace: Option<&str>,
    (cluster_id, given): (&Arc<str>, &Variables),
    workloads: &[Workload],
    nodes: Option<&[NodeFacts]>,
    target: &Target,
) -> Result<Vec<Takeover>, ApiError> {
    let controllers = list(client, None, Controller::find).await?;
    let meant = controllers.iter().filter(|controller| namespace.is_none_or(|only| controller.namespace == only));
    let mut names: BTreeSet<_> = meant.map(|controller| &*controller.driver).collect();
    names.extend(namespace.is_none().then_some(USUAL_NAME));
    let is_theirs = |name: Option<&str>| name.is_some_and(|name| names.contains(name));
    let classes = list(client, None, |it: &StorageClass| is_theirs(Some(&it.provisioner)).then(|| it.clone())).await?;
    let pvs = list(client, None, |pv| is_theirs(driver_of(pv)).then(|| pv.clone())).await?;
    names.retain(|name| {
        controllers.iter().any(|controller| controller.driver == *name)
            || classes.iter().any(|class| class.provisioner == *name)
            || pvs.iter().any(|pv| driver_of(pv) == Some(name))
    });
    if names.is_empty() {
        return Ok(Vec::new());
    }

    let plugins = list(client, None, NodePlugin::find).await?;
    let (snapshots, users) = (snapshot_handles(client).await, inline_users(client, &names).await);
    let ours = || workloads.iter().filter(|workload| workload.is_ours());
    let cluster = Cluster {
        id: cluster_id.clone(),
        installs: ours().filter_map(|workload| workload.install(given, cluster_id).ok()).collect(),
        has_ours: ours().next().is_some(),
        runs_plugin: runs_plugin(client).await,
    };
    let mut takeovers = Vec::new();
    for name in names {
        let driver = Driver {
            name,
            controllers: controllers.iter().filter(|controller| controller.driver == name).collect(),
            kubelet_dir: plugins.iter().find(|plugin| plugin.driver == name).map(|plugin| &*plugin.kubelet_dir),
            classes: classes.iter().filter(|class| class.provisioner == name).collect(),
            pvs: pvs.iter().filter(|pv| driver_of(pv) == Some(name)).collect(),
            snapshots: of_driver(&snapshots, name),
            inline_users: of_driver(&users, name),
        };
        let successor = Successor::choose(&driver, &needed(&driver), &cluster, target);
        let volumes = match &successor {
            Some(successor) => volumes(client, &successor.identity).await?,
            None => Vec::new(),
        };
        takeovers.push(plan(&driver, successor.as_ref(), &volumes, nodes, target));
    }
    Ok(takeovers)
}
