//! The findings, as pure functions of the facts.

mod access;
pub mod classes;
pub mod export;
mod mounting;
mod pending;
mod server;
mod volume;
mod workload;

use std::collections::HashMap;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::{
    facts::{Facts, Storage},
    finding::{Report, fault},
};
use crate::model::text::quoted;

pub fn diagnose(facts: &Facts, report: &mut Report) {
    for examined in &facts.installs {
        report.installs.push(format!("{} on {}", examined.install.object(), examined.install.address()));
        workload::check(facts, examined, report);
        access::check(facts, examined, report);
        server::check(facts, examined, report);
        export::check(examined, report);
    }
    if let Some(storage) = &facts.storage {
        classes::check(facts, storage, report);
        follow_claims(facts, storage, report);
    }
    report.findings.sort();
    report.findings.dedup();
    report.skipped.sort();
    report.skipped.dedup();
}

fn follow_claims(facts: &Facts, storage: &Storage, report: &mut Report) {
    let focus = facts.focus.as_deref();
    if let Some(key) = focus.filter(|_| storage.followed(focus).next().is_none()) {
        let keys: Vec<_> = storage.claims.iter().map(|claim| claim.id.key()).collect();
        let fix = nearest(key, keys.iter().map(|key| &**key))
            .map_or("See `kubectl get pvc --all-namespaces`".into(), |near| format!("The nearest name is {near}"));
        report.add(fault("claim-missing", "the cluster", format!("there is no claim {}", quoted(key)), fix));
    }
    let mut users: HashMap<String, Vec<&Pod>> = HashMap::new();
    for pod in facts.pods.iter().flatten() {
        let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
        for name in volumes.filter_map(|volume| claim_name(pod, volume)) {
            users.entry(format!("{}/{name}", pod.namespace().unwrap_or_default())).or_default().push(pod);
        }
    }
    for claim in storage.followed(focus).filter(|claim| focus.is_some() || !claim.terminating) {
        let pods = users.get(&*claim.id.key()).map_or(&[][..], Vec::as_slice);
        match &claim.volume {
            Some(_) => volume::check(facts, storage, claim, pods, report),
            None => report.findings.extend(pending::explain(facts, storage, claim, pods)),
        }
    }
}

/// The claim behind a pod's volume.
fn claim_name(pod: &Pod, volume: &k8s_openapi::api::core::v1::Volume) -> Option<String> {
    let generated = || volume.ephemeral.as_ref().map(|_| format!("{}-{}", pod.name_any(), volume.name));
    volume.persistent_volume_claim.as_ref().map(|claim| claim.claim_name.clone()).or_else(generated)
}

fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    known.min_by_key(|other| strsim::damerau_levenshtein(name, other))
}

fn pod_object(pod: &Pod) -> String {
    format!("Pod {}/{}", pod.namespace().unwrap_or_default(), pod.name_any())
}

/// Whether a pod's condition holds, and its message.
fn condition<'a>(pod: &'a Pod, kind: &str) -> Option<(bool, &'a str)> {
    let found = pod.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == kind)?;
    Some((found.status == "True", found.message.as_deref().unwrap_or_default()))
}

fn is_ready(pod: &Pod) -> bool {
    condition(pod, "Ready").is_some_and(|(holds, _)| holds)
}
