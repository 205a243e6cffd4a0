//! Runs every check.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::{access, classes, export, pending, pods::claim_name, server, spelling::nearest, volume, workload};
use crate::{
    doctor::{
        facts::{Facts, Storage},
        finding::{Report, fault},
    },
    model::text::quoted,
};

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
