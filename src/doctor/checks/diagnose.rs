//! Runs every check.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::{
    abandoned, access,
    causes::{Cause, put_causes_first},
    classes, export, limits, owners, pending, plugin,
    pods::claim_name,
    reclaim, schedules, server, snapshots,
    spelling::nearest,
    upkeep, volume, workload,
};
use crate::{
    doctor::{
        facts::{Facts, Storage},
        finding::{Finding, Report, explained, fault},
        install::Install,
    },
    model::{kubernetes::objects::volumes_elsewhere, text::quoted},
};

pub fn diagnose(facts: &Facts, report: &mut Report) {
    let mut causes = Vec::new();
    for examined in facts.installs.iter().filter(|examined| !facts.is_beside_the_point(&examined.install)) {
        report.installs.push(format!("{} on {}", examined.install.object(), examined.install.address()));
        let first = report.findings.len();
        workload::check(facts, examined, report);
        access::check(facts, examined, report);
        server::check(facts, examined, report);
        export::check(examined, report);
        report.findings.extend(facts.storage.iter().flat_map(|storage| snapshots::exposed(facts, storage, examined)));
        facts.storage.iter().for_each(|storage| limits::check(facts, storage, examined, report));
        abandoned::check(facts, &examined.install, report);
        report.findings.extend(plugin::check(facts, &examined.install));
        report.findings.extend(owners::of_volumes(facts, examined));
        schedules::check(facts, examined, report);
        reclaim::check(facts, &examined.install, report);
        upkeep::check(facts, examined, report);
        causes.extend(Cause::among(&mut report.findings[first..]).into_iter().map(|cause| (&examined.install, cause)));
        if let Some(mut counted) = elsewhere(facts, &examined.install).map(|finding| [finding]) {
            causes.extend(Cause::among(&mut counted).into_iter().map(|cause| (&examined.install, cause)));
            report.findings.extend(counted);
        }
    }
    if let Some(storage) = &facts.storage {
        classes::check(facts, storage, report);
        follow_claims(facts, storage, &causes, report);
    }
    report.findings.sort();
    report.findings.dedup();
    put_causes_first(&mut report.findings);
    report.skipped.sort();
    report.skipped.dedup();
}

/// Counts the volumes that name another server, and so explains the finding of each.
fn elsewhere(facts: &Facts, install: &Install) -> Option<Finding> {
    let ours = facts.storage.as_ref().filter(|_| facts.focus.is_none())?.volumes.iter();
    let ours = ours.filter(|volume| install.identity.owns_volume(volume));
    let (unmoved, others): (Vec<_>, Vec<_>) = ours.partition(|volume| {
        matches!(
            volume.locate_serving(&install.identity.exports),
            Err(crate::model::paths::address::Unserved::Draining(_))
        )
    });
    let finding = |volumes: Vec<_>| {
        let explanation = volumes_elsewhere(volumes.into_iter(), &install.identity.exports)?;
        Some(explained(volume::VOLUME_SERVER, &install.object(), explanation, "Use another provisioner for them"))
    };
    // A move that is under way is no fault.
    finding(others).or_else(|| finding(unmoved).map(Finding::softened))
}

fn follow_claims(facts: &Facts, storage: &Storage, causes: &[(&Install, Cause)], report: &mut Report) {
    let focus = facts.focus.as_deref();
    if let Some(key) = focus.filter(|_| storage.followed(focus).next().is_none()) {
        let keys: Vec<_> = storage.claims.iter().map(|claim| claim.id.key()).collect();
        let fix = nearest(key, keys.iter().map(|key| &**key))
            .map_or("Look up its name with `kubectl get pvc --all-namespaces`".into(), |near| {
                format!("Check the spelling. The nearest name is {near}")
            });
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
        let first = report.findings.len();
        match &claim.volume {
            Some(_) => volume::check(facts, storage, claim, pods, report),
            None => report.findings.extend(pending::explain(facts, storage, claim, pods)),
        }
        for (_, cause) in causes.iter().filter(|(install, _)| storage.is_of(claim, install)) {
            cause.explain(&mut report.findings[first..]);
        }
    }
}
