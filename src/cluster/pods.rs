//! The pods that use some claims. The leader lists them for a cut-over, and the command evicts them.

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::api::{
    core::v1::{Container, Pod},
    policy::v1::PodDisruptionBudget,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, PostParams},
    core::{Request, Selector, SelectorExt},
};
use serde_json::json;

use super::{error::ApiError, list::list_converted, request::admitted, watch::name_selector, writes::Writer};
use crate::model::{
    csi::node_files::DiskUser,
    cut_over::check::{Budget, PodRef, User},
    error::{Explain, ReconcileError, Retry},
    kubernetes::objects::ClaimRef,
    moving::bystanders::InlineMount,
};

const EVICTION_PAUSE: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
#[error("cannot list the {0}: {1}")]
struct ListError(&'static str, ApiError);

impl Explain for ListError {
    fn fix(&self) -> Option<String> {
        let fix = "Only `restore`, `move`, `adopt` and a disk that has stopped need that right. Give the provisioner's ClusterRole the verb list on pods and on \
                   poddisruptionbudgets, as the chart does";
        self.1.lacks_access().then(|| fix.into())
    }

    fn retry(&self) -> Retry {
        if self.1.lacks_access() { Retry::AfterChange } else { Retry::Backoff }
    }
}

fn claim_names(pod: &Pod) -> impl Iterator<Item = &str> {
    let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    volumes.filter_map(|volume| Some(&*volume.persistent_volume_claim.as_ref()?.claim_name))
}

/// `budgets` are those of the pod's namespace, each with its selector.
fn user(pod: &Pod, budgets: &[(Budget, Selector)]) -> Option<User> {
    let status = pod.status.as_ref();
    let phase = status.and_then(|status| status.phase.as_deref());
    pod.spec
        .as_ref()?
        .node_name
        .as_ref()
        .filter(|node| !node.is_empty() && !matches!(phase, Some("Succeeded" | "Failed")))?;
    let mut conditions = status.iter().flat_map(|status| status.conditions.iter().flatten());
    let is_ready = conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True");
    let budgets = budgets.iter().filter(|(_, selector)| is_ready && selector.matches(pod.labels()));
    Some(User {
        pod: PodRef { namespace: pod.namespace()?, name: pod.name_any(), uid: pod.uid()? },
        claims: claim_names(pod).map(String::from).collect(),
        controller: pod
            .owner_references()
            .iter()
            .find(|owner| owner.controller == Some(true))
            .map(|it| it.kind.clone()),
        deleted_by: pod.metadata.deletion_timestamp.as_ref().map(|time| time.0),
        budgets: budgets.map(|(budget, _)| budget.name.clone()).collect(),
    })
}

/// The pod as a user of this claim's disk, if it has started and has it.
pub fn disk_user(pod: &Pod, claim: &str) -> Option<DiskUser> {
    let (spec, status) = (pod.spec.as_ref()?, pod.status.as_ref()?);
    // An init container may be the one that fails.
    let is_in_init = || status.init_container_statuses.iter().flatten().any(|it| it.container_id.is_some());
    status.phase.as_deref().filter(|phase| *phase == "Running" || *phase == "Pending" && is_in_init())?;
    let volumes = spec.volumes.iter().flatten().filter(|volume| match &volume.persistent_volume_claim {
        Some(named) => named.claim_name == claim,
        None => volume.ephemeral.is_some() && format!("{}-{}", pod.name_any(), volume.name) == claim,
    });
    let volumes = Some(Vec::from_iter(volumes.map(|volume| &volume.name))).filter(|names| !names.is_empty())?;
    let has_disk = |container: &&Container| {
        let devices = container.volume_devices.iter().flatten().map(|device| &device.name);
        container.volume_mounts.iter().flatten().map(|mount| &mount.name).chain(devices).any(|it| volumes.contains(&it))
    };
    let users = Vec::from_iter(spec.containers.iter().chain(spec.init_containers.iter().flatten()).filter(has_disk));
    let states = status.container_statuses.iter().chain(&status.init_container_statuses).flatten();
    let starts = states
        .filter(|state| users.iter().any(|container| container.name == state.name))
        .filter_map(|state| Some(state.state.as_ref()?.running.as_ref()?.started_at.as_ref()?.0));
    Some(DiskUser { name: pod.name_any(), node: spec.node_name.clone()?, running_since: starts.min() })
}

fn budget(budget: &PodDisruptionBudget) -> Option<(Budget, Selector)> {
    let selector = budget.spec.as_ref()?.selector.clone()?.try_into().ok()?;
    let allowed = budget.status.as_ref().and_then(|status| usize::try_from(status.disruptions_allowed).ok());
    Some((
        Budget { name: format!("{}/{}", budget.namespace()?, budget.name_any()), allowed: allowed.unwrap_or(0) },
        selector,
    ))
}

impl Writer {
    /// Asks the API server, past any cache. Budgets are read only if they are wanted.
    pub async fn users_of(
        &self,
        claims: &[ClaimRef],
        wants_budgets: bool,
    ) -> Result<(Vec<User>, Vec<Budget>), ReconcileError> {
        let mut users = Vec::new();
        let mut all_budgets = Vec::new();
        for namespace in BTreeSet::from_iter(claims.iter().map(|claim| &*claim.namespace)) {
            let mut budgets = Vec::new();
            if wants_budgets {
                let listed =
                    list_converted(&Api::namespaced(self.client.clone(), namespace), ListParams::default(), budget)
                        .await;
                budgets = listed.map_err(|error| ListError("PodDisruptionBudgets", error))?;
            }
            let is_wanted = |name: &str| claims.iter().any(|claim| claim.namespace == namespace && claim.name == name);
            let convert = |pod: &Pod| claim_names(pod).any(is_wanted).then(|| user(pod, &budgets))?;
            let listed =
                list_converted(&Api::namespaced(self.client.clone(), namespace), ListParams::default(), convert).await;
            users.extend(listed.map_err(|error| ListError("pods", error))?);
            all_budgets.extend(budgets.into_iter().map(|(budget, _)| budget));
        }
        Ok((users, all_budgets))
    }

    pub async fn disk_users(&self, claim: &ClaimRef) -> Result<Vec<DiskUser>, ReconcileError> {
        let pods = Api::namespaced(self.client.clone(), &claim.namespace);
        let listed = list_converted(&pods, ListParams::default(), |pod| disk_user(pod, &claim.name)).await;
        Ok(listed.map_err(|error| ListError("pods", error))?)
    }

    /// Of the pods of all namespaces that may have something mounted.
    pub async fn inline_mounts(&self) -> Result<Vec<InlineMount>, ReconcileError> {
        let mounts_of = |pod: &Pod| {
            let key = user(pod, &[])?.pod.key();
            let inline = pod.spec.as_ref()?.volumes.iter().flatten().filter_map(|volume| volume.nfs.as_ref());
            let mounts =
                inline.map(|nfs| InlineMount { pod: key.clone(), server: nfs.server.clone(), path: nfs.path.clone() });
            Some(Vec::from_iter(mounts)).filter(|mounts| !mounts.is_empty())
        };
        let listed = list_converted(&Api::all(self.client.clone()), ListParams::default(), mounts_of).await;
        Ok(listed.map_err(|error| ListError("pods", error))?.concat())
    }

    /// The pod as it is now, unless it has ended. A list needs no further right.
    pub async fn reread_user(&self, pod: &PodRef) -> Result<Option<User>, ReconcileError> {
        let parameters = ListParams::default().fields(&name_selector(&pod.name));
        let listed =
            list_converted(&Api::namespaced(self.client.clone(), &pod.namespace), parameters, |it| user(it, &[])).await;
        Ok(listed.map_err(|error| ListError("pods", error))?.into_iter().find(|user| user.pod == *pod))
    }
}

/// A pod that is gone, or whose name is another's by now, needs no eviction.
pub async fn evict(client: &Client, pod: &PodRef, dry_run: bool) -> Result<(), ApiError> {
    let eviction = json!({
        "apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": {"preconditions": {"uid": pod.uid}, "dryRun": Vec::from_iter(dry_run.then_some("All"))},
    });
    let pods = Api::<Pod>::namespaced(client.clone(), &pod.namespace);
    let parameters = PostParams { dry_run, field_manager: None };
    let request = Request::new(pods.resource_url()).create_subresource(
        "eviction",
        &pod.name,
        &parameters,
        eviction.to_string().into(),
    );
    match admitted(async { client.request_text(request.map_err(kube::Error::BuildRequest)?).await }).await {
        Err(error) if error.is_not_found() || error.is_conflict() => Ok(()),
        evicted => evicted.map(drop),
    }
}

/// A disruption budget may let the pod go later, so this ends only with the eviction. `tell` hears of the first refusal.
pub async fn evict_persistently(client: &Client, pod: &PodRef, tell: impl FnOnce(ApiError)) {
    let mut tell = Some(tell);
    while let Err(error) = evict(client, pod, false).await {
        tell.take().into_iter().zip([error]).for_each(|(tell, error)| tell(error));
        tokio::time::sleep(EVICTION_PAUSE).await;
    }
}
