//! Finds the pod in which a command should run, and asks it.

use std::time::Duration;

use k8s_openapi::api::{coordination::v1::Lease, core::v1::Pod};
use kube::{Api, Client, ResourceExt, api::ListParams};
use tokio::time::timeout;

use super::install::Workload;
use crate::{
    cluster::{self, ApiError, exec::Container, patiently},
    model::{
        commands::protocol::{Reply, Request, Status},
        kubernetes::identity::lock_name,
    },
};

const STATUS_DEADLINE: Duration = Duration::from_secs(20);

fn is_running(workload: &Workload, pod: &Pod) -> bool {
    let mut statuses = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    let runs = statuses.any(|it| it.name == workload.container.name && it.state.iter().any(|it| it.running.is_some()));
    runs && workload.owns(pod) && pod.metadata.deletion_timestamp.is_none()
}

/// The provisioner's container, if it runs in this pod.
pub fn container_in(workload: &Workload, pod: &Pod) -> Option<Container> {
    let container =
        Container { namespace: workload.namespace(), pod: pod.name_any(), name: workload.container.name.clone() };
    is_running(workload, pod).then_some(container)
}

/// The leader's container, or else any that runs.
pub async fn leading_container(client: &Client, workload: &Workload) -> Result<Option<Container>, ApiError> {
    let namespace = workload.namespace();
    let selector: Vec<_> = workload.selector().iter().map(|(key, value)| format!("{key}={value}")).collect();
    let parameters = ListParams::default().labels(&selector.join(","));
    let pods = Api::<Pod>::namespaced(client.clone(), &namespace);
    let containers = cluster::list_converted(&pods, parameters, |pod| container_in(workload, pod)).await?;
    let mut holder = None;
    if let Some(name) = workload.provisioner().filter(|_| containers.len() > 1).map(|name| lock_name(&name)) {
        let leases = Api::<Lease>::namespaced(client.clone(), &namespace);
        holder = patiently(|| leases.get_opt(&name)).await?.and_then(|lease| lease.spec?.holder_identity);
    }
    Ok(containers.into_iter().max_by_key(|container| Some(&container.pod) == holder.as_ref()))
}

/// What a replica says of itself. The error says why it could not be asked.
pub async fn status_of(client: &Client, container: &Container) -> Result<Status, String> {
    let mut answer = Err(format!("the pod {} gave no answer", container.pod));
    let take = |reply| match reply {
        Reply::Status(status) => answer = Ok(status),
        Reply::Unavailable(cause) | Reply::Failed(cause) => answer = Err(cause),
        _ => {}
    };
    match timeout(STATUS_DEADLINE, container.exchange(client, "relay", &Request::Status, take)).await {
        Ok(Err(error)) => answer.or(Err(error.to_string())),
        Ok(Ok(())) | Err(_) => answer,
    }
}
