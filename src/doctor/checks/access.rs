//! The provisioner's RBAC and its Lease.

use k8s_openapi::api::rbac::v1::RoleBinding;
use kube::ResourceExt;

use super::pods::is_ready;
use crate::{
    cluster::access::Account,
    doctor::{
        facts::{Denial, Facts, InstallFacts, Leadership},
        finding::{Finding, Report, fault},
    },
    model::kubernetes::identity::lock_name,
};

pub fn check(facts: &Facts, examined: &InstallFacts, report: &mut Report) {
    let install = &examined.install;
    report.findings.extend(examined.denial.as_ref().map(|denial| denied(&install.object(), denial)));
    let cause = match &examined.lease {
        None | Some(Leadership::Held) => return,
        Some(Leadership::Vacant) => "nobody holds it".into(),
        Some(Leadership::Lapsed { holder }) => format!("nobody holds it: {holder} has stopped renewing it"),
    };
    let fix = match &install.workload {
        _ if examined.denial.is_some() => {
            "Grant the missing access, as the finding missing-access or rbac-namespace shows".into()
        }
        Some(workload) if !facts.pods_of(workload).any(is_ready) => {
            "Get the provisioner's pod running and ready".into()
        }
        Some(workload) => {
            format!("Read the provisioner's log, which says what it waits for: {}", workload.kubectl("logs"))
        }
        None => "Start the provisioner. If it runs, its log says what it waits for".into(),
    };
    let object = format!("Lease {}/{}", install.namespace, lock_name(&install.identity.provisioner));
    report.add(fault(
        "no-leader",
        &object,
        format!(
            "the provisioner works only while one of its pods holds this Lease. Now {cause}, so no volume is made or \
         reclaimed"
        ),
        fix,
    ));
}

fn denied(object: &str, denial: &Denial) -> Finding {
    let misplaced = |account| denial.bindings.iter().filter_map(move |binding| misplacement(binding, account, denial));
    let misplaced: Vec<_> = denial.account.iter().flat_map(misplaced).collect();
    let check = if misplaced.is_empty() { "missing-access" } else { "rbac-namespace" };
    let cause = [vec![denial.missing.describe()], misplaced].concat().join(". ");
    let fix = "Install the RBAC of the chart or of deploy/ in the namespace of the provisioner's pod, or give this to \
         `kubectl apply -f -`:";
    Finding { manifest: Some(denial.missing.remedy(denial.account.as_ref())), ..fault(check, object, cause, fix) }
}

/// How a binding that seems meant for the account misses it.
fn misplacement(binding: &RoleBinding, account: &Account, denial: &Denial) -> Option<String> {
    let name = binding.name_any();
    let home = &account.namespace;
    let place = binding.metadata.namespace.as_ref();
    if !denial.missing.lacks_in(place.is_some()) {
        return None;
    }
    let subjects = binding.subjects.iter().flatten().filter(|subject| subject.name == account.name);
    let named: Vec<_> = subjects.filter_map(|subject| subject.namespace.as_ref().or(place)).collect();
    let role = &binding.role_ref.name;
    let has_role = |namespace: &String| denial.roles.contains(&(namespace.clone(), role.clone()));
    match place {
        Some(place) if place != home => {
            Some(format!("The RoleBinding {name} is in namespace {place}, but the pod is in {home}"))
        }
        _ if !named.contains(&home) => {
            let kind = if place.is_some() { "RoleBinding" } else { "ClusterRoleBinding" };
            Some(format!(
                "The {kind} {name} names the ServiceAccount of namespace {}, but the pod is in {home}",
                named.first()?
            ))
        }
        Some(_) if binding.role_ref.kind == "Role" && !has_role(home) => {
            let (place, _) = denial.roles.iter().find(|(_, name)| name == role)?;
            Some(format!("The Role {role} is in namespace {place}, but its binding and the pod are in {home}"))
        }
        _ => None,
    }
}
