//! Why the provisioner's own pod cannot mount an export. Kubelet starts no pod until all its volumes are mounted.

use k8s_openapi::api::core::v1::Pod;

use super::{
    mounting::{self, Failure},
    pods::pod_object,
    values::unmount,
};
use crate::{
    doctor::{
        facts::Facts,
        finding::{Finding, fault},
        install::Install,
    },
    model::paths::exports::{ExportId, NamedExport},
};

/// Whether a message of kubelet is about the export at this address, which is this volume of the pod.
fn names(message: &str, address: &str, volume: Option<&str>) -> bool {
    let unmounted = message.split_once("unmounted volumes=[").and_then(|(_, rest)| rest.split(']').next());
    message.contains(&format!(" {address} "))
        || unmounted.is_some_and(|list| list.split(' ').any(|it| Some(it) == volume))
}

/// A message that names no export counts for `default`.
pub fn failure(facts: &Facts, install: &Install, pod: &Pod, export: &NamedExport) -> Option<Failure> {
    let is_about = |message: &str, export: &NamedExport| {
        let mount = install.workload.as_ref().and_then(|workload| workload.mount_of(export));
        names(message, &export.address.to_string(), mount.map(|(mount, _)| &*mount.name))
    };
    export.mount_path.as_ref()?;
    mounting::read(facts, pod, false, |message| {
        is_about(message, export)
            || export.id == ExportId::DEFAULT && !install.exports().iter().any(|other| is_about(message, other))
    })
}

/// One for each export that keeps the pod from starting.
pub fn findings(facts: &Facts, install: &Install, pod: &Pod) -> Vec<Finding> {
    let finding = |export: &NamedExport| {
        let failure = failure(facts, install, pod, export)?;
        let Some(unmount) = unmount(install, export) else {
            return Some(failure.finding(pod, &export.address.to_string()));
        };
        let check = if export.is_draining() { "former-mount" } else { "export-mount" };
        let cause = format!("the provisioner cannot start, because its node cannot mount {export}: {}", failure.cause);
        Some(fault(check, &pod_object(pod), cause, format!("{}. {unmount}", failure.fix)))
    };
    install.exports().iter().filter_map(|export| Some(finding(export)?.on(install.tag(export.id)))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_names_an_export_by_its_whole_address_or_its_whole_volume() {
        let cases = [
            ("Mounting arguments: -t nfs nas:/a /var/lib", true),
            ("Mounting arguments: -t nfs old-nas:/a /var/lib", false),
            ("Mounting arguments: -t nfs nas:/a/b /var/lib", false),
            ("unmounted volumes=[export-b export-a], unattached volumes=[]", true),
            ("unmounted volumes=[export-ab], unattached volumes=[export-a]", false),
        ];
        for (message, expected) in cases {
            assert_eq!(names(message, "nas:/a", Some("export-a")), expected, "{message}");
        }
    }
}
