//! Runs every check.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::{
    abandoned, access, backups,
    causes::{Cause, put_causes_first},
    classes, export, limits, owners, pending, plugin,
    pods::claim_name,
    reclaim, schedules, server, snapshots,
    spelling::nearest,
    unused, upkeep, volume, workload,
};
use crate::{
    doctor::{
        facts::{Facts, Site, Storage},
        finding::{Finding, Report, explained, fault},
        install::Install,
    },
    model::{
        kubernetes::objects::{Volume, volumes_elsewhere},
        paths::exports::ExportId,
        text::quoted,
    },
};

pub fn diagnose(facts: &Facts, report: &mut Report) {
    let mut causes = Vec::new();
    for examined in facts.installs.iter().filter(|examined| !facts.is_beside_the_point(&examined.install)) {
        let install = &examined.install;
        report.installs.push(title(install));
        let first = report.findings.len();
        workload::check(facts, examined, report);
        access::check(facts, examined, report);
        abandoned::check(facts, install, report);
        report.findings.extend(plugin::check(facts, install));
        reclaim::check(facts, install, report);
        backups::check(facts, examined, report);
        let matters = |site: &&Site| site.named.mount_path.is_some() && !facts.follows_another(install, site.named.id);
        for site in examined.sites.iter().filter(matters) {
            let mut part = Report { findings: unused::check(examined, site), ..Report::default() };
            check_export(facts, install, site, &mut part);
            report.absorb(part, install.tag(site.named.id));
        }
        let mut counted = elsewhere(facts, install);
        for findings in [&mut report.findings[first..], &mut counted] {
            causes.extend(
                Cause::among(findings, install.tag(ExportId::DEFAULT)).into_iter().map(|cause| (install, cause)),
            );
        }
        report.findings.extend(counted);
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

fn title(install: &Install) -> String {
    let exports = install.exports().iter().map(|export| match install.tag(export.id) {
        Some(name) => format!("{} ({name})", export.address),
        None => export.address.to_string(),
    });
    format!("{} on {}", install.object(), Vec::from_iter(exports).join(", "))
}

fn check_export(facts: &Facts, install: &Install, site: &Site, report: &mut Report) {
    server::check(facts, install, site, report);
    export::check(install, site, report);
    if let Some(storage) = &facts.storage {
        report.findings.extend(snapshots::exposed(facts, storage, install, site));
        limits::check(facts, storage, install, site, report);
    }
    report.findings.extend(owners::of_volumes(facts, install, site));
    schedules::check(facts, install, site, report);
    upkeep::check(facts, install, site, report);
}

/// Counts the volumes on each export that does not serve, and those on none. The last explains the finding of each.
fn elsewhere(facts: &Facts, install: &Install) -> Vec<Finding> {
    let volumes = facts.storage.iter().filter(|_| facts.focus.is_none()).flat_map(|storage| &storage.volumes);
    let mut places = BTreeMap::<_, Vec<&Volume>>::new();
    for volume in volumes.filter(|volume| install.identity.owns_volume(volume)) {
        places.entry(install.export_of(volume)).or_default().push(volume);
    }
    let finding = |(export, volumes): (Option<ExportId>, Vec<&Volume>)| {
        let explanation = volumes_elsewhere(volumes.into_iter(), install.exports())?;
        let finding =
            explained(volume::VOLUME_SERVER, &install.object(), explanation, "Use another provisioner for them");
        // A move that is under way is no fault.
        let is_draining = export.is_some_and(|export| install.exports().get(export).is_draining());
        let finding = Finding { stands_alone: true, ..finding.on(install.tag(export)) };
        Some(if is_draining { finding.softened() } else { finding })
    };
    places.into_iter().filter_map(finding).collect()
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
        let mut installs = facts.installs.iter().map(|examined| &examined.install);
        let export =
            installs.find(|install| storage.is_of(claim, install)).and_then(|it| it.tag(storage.export_of(claim, it)));
        report.findings[first..].iter_mut().for_each(|finding| finding.export.clone_from(&export));
        for (_, cause) in causes.iter().filter(|(install, _)| storage.is_of(claim, install)) {
            cause.explain(&mut report.findings[first..]);
        }
    }
}
