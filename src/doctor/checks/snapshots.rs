//! Snapshots lie in a folder at the export's root, so a volume of that root can read and change them all.

use k8s_openapi::api::core::v1::Volume as PodVolume;

use crate::{
    doctor::{
        facts::{Facts, Site, Storage},
        finding::{Finding, warning},
        install::Install,
    },
    model::{kubernetes::objects::Volume, snapshots::schedule::Scheduled},
};

fn is_mounted_by_a_provisioner(facts: &Facts, install: &Install, volume: &Volume) -> bool {
    let Some(claim) = &volume.claim else { return false };
    // The pod may not read Deployments, and has its own claim in its own namespace.
    if install.workload.is_none() && claim.namespace == install.namespace {
        return true;
    }
    let names_it =
        |used: &PodVolume| used.persistent_volume_claim.as_ref().is_some_and(|it| it.claim_name == claim.name);
    let mut neighbours = facts.workloads.iter().filter(|workload| workload.namespace() == claim.namespace);
    neighbours.any(|workload| workload.pod.volumes.iter().flatten().any(names_it))
}

pub fn exposed(facts: &Facts, storage: &Storage, install: &Install, site: &Site) -> Vec<Finding> {
    let mut classes = facts.classes_on(install, site.named.id);
    let has_snapshots = site.export.as_ref().is_some_and(|export| export.has_snapshots)
        || classes.any(|class| matches!(Scheduled::Snapshots.of_class(class), Ok(Some(_))));
    let is_root =
        |volume: &&Volume| install.locate(volume).is_ok_and(|it| it.export == site.named.id && it.path.is_root());
    let roots = storage.volumes.iter().filter(|_| has_snapshots && facts.focus.is_none()).filter(is_root);
    let finding = |volume: &Volume| {
        warning(
            "snapshots-exposed",
            &format!("PersistentVolume {}", volume.name),
            format!(
                "it is the root of {}, so its pods can read and change the snapshots of every namespace",
                site.named.address
            ),
            "Give its claim a directory of its own, unless those pods are meant to see all data, as a backup job is",
        )
    };
    roots.filter(|volume| !is_mounted_by_a_provisioner(facts, install, volume)).map(finding).collect()
}
