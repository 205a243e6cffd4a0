//! PVs that have not had, or will not get, what `onDelete` promises.

use crate::{
    doctor::{
        facts::Facts,
        finding::{Report, fault, warning},
        install::Install,
    },
    model::{settings::policy::Policy, text::counted},
};

pub fn check(facts: &Facts, install: &Install, report: &mut Report) {
    let identity = &install.identity;
    let ours = || facts.bound().map(|(_, volume)| volume).filter(|volume| identity.owns_volume(volume));
    for volume in ours().filter(|volume| volume.is_reclaimable()) {
        if let Err(cause) = Policy::promised(volume, None) {
            report.add(fault(
                "volume-policy",
                &format!("PersistentVolume {}", volume.name),
                format!("{cause}, so the PV will not be reclaimed"),
                format!("kubectl annotate --overwrite pv {} nfs-provisioner/onDelete=archive", volume.name),
            ));
        }
    }
    let mut foreign = ours().filter_map(|volume| Some((volume, identity.other_cluster(volume)?)));
    if let Some((first, cluster)) = foreign.next().filter(|_| !identity.cluster.is_empty()) {
        report.add(warning(
            "volume-cluster",
            &install.object(),
            format!(
                "{} of another cluster, such as PV {} of {cluster}. Their data will be neither archived nor erased",
                counted(1 + foreign.count(), "volume is", "volumes are"),
                first.name
            ),
            format!("If that cluster no longer exists, add it to formerClusters (FORMER_CLUSTERS={cluster})"),
        ));
    }

    let volumes = facts.storage.iter().filter(|_| facts.focus.is_none()).flat_map(|storage| &storage.volumes);
    for volume in volumes.filter(|volume| identity.owns_volume(volume) && volume.is_due()) {
        let object = format!("PersistentVolume {}", volume.name);
        let describe = format!("Read its events: kubectl describe pv {}", volume.name);
        let finding = match facts.warnings_of(&volume.uid, "VolumeFailedDelete").last() {
            Some(failure) => fault("reclaim-failed", &object, format!("its claim is gone, but {failure}"), describe),
            None => warning(
                "reclaim-waiting",
                &object,
                "its claim is gone, and its data has not been dealt with yet",
                format!("A large erase takes its time. {describe}"),
            ),
        };
        report.add(finding.on(install.tag(install.export_of(volume))));
    }
}
