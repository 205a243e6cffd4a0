//! The chart's classes, as the controller and the cluster read them.

use std::os::unix::fs::MetadataExt;

use e2e::{Bed, Volume};
use serde_json::{Value, json};

use crate::release::Release;
use crate::rendered::assert_has;

/// A bound volume with a file that holds the claim's name.
fn volume(bed: &Bed, name: &str, class: Value) -> Volume {
    let volume = bed.bound(&bed.claim_with(name, json!({"spec": {"storageClassName": class}})));
    bed.export.write(&volume.file("file"), name);
    volume
}

#[test]
fn each_class_of_a_release_keeps_its_own_settings() {
    let bed = Bed::new();
    let release = Release::new(&bed);
    let [scratch, shared] = ["scratch", "shared"].map(|name| format!("{}-{name}", bed.id));
    let values = [
        "log.format=JSON,log.level=Debug,leaderElection.leaseDuration=20S,usageInterval=1H,nfs.defaultMode=0775",
        "nfs.serverAliases={localhost},provisionerAliases={fuseim.pri/ifs},storageClass.archiveRetention=30D",
        &format!("extraStorageClasses[0].name={scratch},extraStorageClasses[0].archiveOnDelete=No"),
        &format!("extraStorageClasses[1].name={shared},extraStorageClasses[1].onDelete=Retain"),
        "extraStorageClasses[1].pathPattern=teams/${.PVC.name},extraStorageClasses[1].mountPermissions=02770",
    ];
    release.install(&values.join(",")).ok();
    let _controller = release.controller().start();

    let volumes = [("archived", &bed.id), ("erased", &scratch), ("retained", &shared)];
    let volumes = volumes.map(|(name, class)| volume(&bed, name, json!(class)));
    let modes = volumes.each_ref().map(|volume| bed.export.path(&volume.path).metadata().unwrap().mode() & 0o7777);
    assert_eq!(modes, [0o775, 0o775, 0o2770]);
    volumes.iter().for_each(|volume| bed.reclaim(volume));
    assert_eq!(bed.export.names(""), [format!("archived-{}", volumes[0].path), "teams".into()]);
    assert_eq!(bed.export.find("retained"), ["teams/retained/file"]);
}

#[test]
fn an_upgrade_to_a_gentler_policy_protects_existing_volumes() {
    let bed = Bed::new();
    let release = Release::new(&bed);
    release.install("storageClass.archiveOnDelete=false").ok();
    let _controller = release.controller().start();
    let volume = volume(&bed, "precious", json!(bed.id));

    release.upgrade("storageClass.archiveOnDelete=true", &[]).ok();
    bed.reclaim(&volume);
    assert_eq!(bed.export.find("precious"), [format!("archived-{}/file", volume.path)]);
}

/// The only test here that has a default class, since the whole cluster sees it.
#[test]
fn the_default_class_serves_claims_that_name_none_and_a_rival_is_named() {
    let bed = Bed::new();
    let (release, rival) = (Release::new(&bed), format!("{}-disks", bed.id));
    let default = json!({"storageclass.kubernetes.io/is-default-class": "true"});
    bed.class_with(json!({"metadata": {"name": rival, "annotations": default}, "provisioner": "e2e.test/disks"}));

    let notes = release.install("storageClass.defaultClass=true").ok();
    assert_has(&notes, &[&format!("{rival} is a default class too")]);
    release.paste(&notes, "kubectl annotate");
    assert!(!release.upgrade("", &[]).ok().contains("default class too"));

    let _controller = release.controller().start();
    assert_eq!(volume(&bed, "data", Value::Null).pv["spec"]["storageClassName"], bed.id);
}
