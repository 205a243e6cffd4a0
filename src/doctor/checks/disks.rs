//! A disk's image and directory, and the pods for which it has stopped.

use k8s_openapi::api::core::v1::Pod;

use super::pods::pod_object;
use crate::{
    cluster::pods::disk_user,
    doctor::{
        facts::{ClaimFacts, ExportFacts},
        finding::{Finding, explained, warning},
    },
    model::{kubernetes::objects::Volume, text::shell_word},
};

/// `path` is the disk's directory on the server.
pub fn check(export: &ExportFacts, claim: &ClaimFacts, volume: &Volume, path: &str, pods: &[&Pod]) -> Vec<Finding> {
    let object = format!("PersistentVolume {}", volume.name);
    let lost = export.lost_images.get(&volume.name);
    let mut findings = Vec::from_iter(lost.map(|lost| explained("image-missing", &object, lost.clone(), "Restore it")));
    let mode = export.directories.get(&volume.name).and_then(|seen| seen.as_ref()?.mode);
    if mode.is_some_and(|mode| mode & 0o007 != 0) {
        let cause = format!("every user of the export can enter {path}, and may read or replace the disk's image");
        let fix = format!(
            "Make sure that actAsOwner is on, stop the claim's pods, and run on the server: chmod -R go= {}",
            shell_word(path)
        );
        findings.push(warning("disk-permissions", &object, cause, fix));
    }
    for stop in export.disk_stops.get(&volume.name).into_iter().flatten() {
        for pod in pods {
            let user = disk_user(pod, &claim.id.name).filter(|user| stop.strands(user));
            let told = user.map(|user| stop.explain(&claim.id.namespace, &user));
            findings.extend(told.map(|told| explained("disk-stopped", &pod_object(pod), told, "")));
        }
    }
    findings
}
