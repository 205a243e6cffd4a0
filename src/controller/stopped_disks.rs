//! Reads the nodes' notes of disks that have stopped, and names the pods that somebody must delete.

use std::time::Duration;

use tokio::time::sleep;

use super::{leadership::Leadership, mounts::MountedExport};
use crate::{
    model::{error::ReconcileError, kubernetes::objects::Volume, text::quoted},
    store::disks,
    telemetry::metrics::StrandedPod,
};

const PAUSE: Duration = Duration::from_secs(15);
const STOPPED: &str = "DiskStopped";

pub async fn watch(leadership: Leadership<'_>, export: &MountedExport) {
    while export.view.identity.driver.is_some() {
        export.well().await;
        let mut stranded = Vec::new();
        for volume in &export.view.cache.volumes(|it| it.spec.disk.is_some() && it.has_claim()) {
            match look_at(leadership, export, volume).await {
                Ok(pods) => stranded.extend(pods),
                Err(error) => tracing::debug!(pv = ?volume.name, cause = %error, "cannot look at a disk"),
            }
        }
        *export.stranded.lock() = stranded;
        sleep(PAUSE).await;
    }
}

async fn look_at(
    Leadership { api, events, .. }: Leadership<'_>,
    export: &MountedExport,
    volume: &Volume,
) -> Result<Vec<StrandedPod>, ReconcileError> {
    let (store, mut stranded) = (export.store(), Vec::new());
    let Some((claim, path)) = volume.bound_claim().zip(export.view.locate(volume).ok()) else { return Ok(stranded) };
    for stop in disks::look_after(store, &path).await? {
        let stopped = format!("the disk has stopped on the node {}", quoted(&stop.node));
        let mut pods = match api.disk_users(claim).await {
            Ok(pods) => pods,
            Err(error) => {
                events.warn(claim, STOPPED, &format!("{stopped}, and its pods are unknown: {error}")).await;
                continue;
            }
        };
        pods.retain(|pod| stop.strands(pod));
        if let Some(at) = stop.healed_at {
            let note = format!("{stopped}, as when the server forgets its clients. It was attached again at {at:.0}");
            events.note(claim, "DiskHealed", &note).await;
        }
        if pods.is_empty() {
            disks::forget_stop(store, &path, &stop).await?;
        }
        for pod in pods {
            events.report(claim, STOPPED, &stop.explain(&claim.namespace, &pod)).await;
            stranded.push(StrandedPod { claim: claim.clone(), pv: volume.name.clone(), pod: pod.name });
        }
    }
    Ok(stranded)
}
