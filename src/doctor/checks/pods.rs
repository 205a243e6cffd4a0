//! What the checks read from a pod.

use k8s_openapi::api::core::v1::{Pod, Volume};
use kube::ResourceExt;

/// The claim behind a pod's volume.
pub fn claim_name(pod: &Pod, volume: &Volume) -> Option<String> {
    let generated = || volume.ephemeral.as_ref().map(|_| format!("{}-{}", pod.name_any(), volume.name));
    volume.persistent_volume_claim.as_ref().map(|claim| claim.claim_name.clone()).or_else(generated)
}

pub fn pod_object(pod: &Pod) -> String {
    format!("Pod {}/{}", pod.namespace().unwrap_or_default(), pod.name_any())
}

/// Whether a pod's condition holds, and its message.
pub fn condition<'a>(pod: &'a Pod, kind: &str) -> Option<(bool, &'a str)> {
    let found = pod.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == kind)?;
    Some((found.status == "True", found.message.as_deref().unwrap_or_default()))
}

pub fn is_ready(pod: &Pod) -> bool {
    condition(pod, "Ready").is_some_and(|(holds, _)| holds)
}
