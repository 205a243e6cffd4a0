//! What an install must be called, and which classes it must have, to serve the PVs that `recover` prints.

use std::collections::BTreeSet;

use crate::model::records::record::Record;

/// The chart's name, from which it derives the default names of the provisioner and the driver.
const CHART: &str = "nfs-provisioner";

/// The Helm release that has this provisioner or driver name by default.
fn release_of(name: &str) -> Option<&str> {
    let Some(full) = name.strip_prefix("cluster.local/") else {
        return name.strip_suffix(".csi")?.strip_suffix(CHART)?.strip_suffix('.');
    };
    let short = full.strip_suffix(CHART).and_then(|rest| rest.strip_suffix('-')).filter(|it| !it.contains(CHART));
    short.or(full.contains(CHART).then_some(full))
}

fn class(record: &Record) -> String {
    let disks = if record.spec.disk.is_some() { ", volumeType: disk" } else { "" };
    format!("{} (provisioner: {}{disks})", record.spec.class, record.provisioner)
}

/// A sentence for each need. A static PV has only that of its driver.
pub fn needs(records: &[Record]) -> Vec<String> {
    let served = || records.iter().filter(|record| !record.provisioner.is_empty());
    let drivers: BTreeSet<_> = records.iter().filter_map(|record| record.spec.driver.as_deref()).collect();
    let names: BTreeSet<_> = served().map(|it| &*it.provisioner).filter(|name| !drivers.contains(name)).collect();
    let releases: BTreeSet<_> = drivers.iter().chain(&names).filter_map(|name| release_of(name)).collect();
    let classes: BTreeSet<_> = served().filter(|record| !record.spec.class.is_empty()).map(class).collect();

    let release = releases.iter().map(|release| format!("These PVs are of the Helm release {release}."));
    let name = names.iter().map(|name| {
        format!("They need an install that has {name} as its storageClass.provisionerName, or in provisionerAliases.")
    });
    let driver = drivers.iter().map(|driver| {
        format!(
            "No pod can mount the csi PVs without the node plugin: set csi.enabled=true and csi.driverName={driver}."
        )
    });
    let classes = (!classes.is_empty()).then(|| {
        format!(
            "Make these classes again, with their schedules, limits and retention: {}.",
            Vec::from_iter(classes).join(", ")
        )
    });
    release.chain(name).chain(driver).chain(classes).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_is_named_only_if_its_defaults_give_the_name() {
        for (name, release) in [
            ("cluster.local/nas-nfs-provisioner", Some("nas")),
            ("cluster.local/nfs-provisioner", Some("nfs-provisioner")),
            ("cluster.local/nfs-provisioner-b", Some("nfs-provisioner-b")),
            ("nas.nfs-provisioner.csi", Some("nas")),
            ("cluster.local/nfs-subdir-external-provisioner", None),
            ("example.com/nfs", None),
        ] {
            assert_eq!(release_of(name), release, "{name}");
        }
    }
}
