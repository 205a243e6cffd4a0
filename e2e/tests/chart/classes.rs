//! The chart's classes, as the controller and the cluster read them.

use std::os::unix::fs::MetadataExt;

use e2e::{TestEnv, Volume};
use serde_json::{Value, json};

use crate::release::Release;
use crate::rendered::assert_has;

/// A bound volume with a file that holds the claim's name.
fn volume(env: &TestEnv, name: &str, class: Value) -> Volume {
    let volume = env.bound(&env.claim_with(name, json!({"spec": {"storageClassName": class}})));
    env.export.write(&volume.file("file"), name);
    volume
}

#[test]
fn each_class_of_a_release_keeps_its_own_settings() {
    let env = TestEnv::new();
    let release = Release::new(&env);
    let [scratch, shared] = ["scratch", "shared"].map(|name| format!("{}-{name}", env.id));
    let values = [
        "log.format=JSON,log.level=Debug,leaderElection.leaseDuration=20S,usageInterval=1H,nfs.defaultMode=0775",
        "nfs.serverAliases={localhost},provisionerAliases={fuseim.pri/ifs},storageClass.archiveRetention=30D",
        &format!("extraStorageClasses[0].name={scratch},extraStorageClasses[0].archiveOnDelete=No"),
        &format!("extraStorageClasses[1].name={shared},extraStorageClasses[1].onDelete=Retain"),
        "extraStorageClasses[1].pathPattern=teams/${.PVC.name},extraStorageClasses[1].mountPermissions=02770",
    ];
    release.install(&values.join(",")).ok();
    let _controller = release.controller().start();

    let volumes = [("archived", &env.id), ("erased", &scratch), ("retained", &shared)];
    let volumes = volumes.map(|(name, class)| volume(&env, name, json!(class)));
    let modes = volumes.each_ref().map(|volume| env.export.path(&volume.path).metadata().unwrap().mode() & 0o7777);
    assert_eq!(modes, [0o775, 0o775, 0o2770]);
    volumes.iter().for_each(|volume| env.reclaim(volume));
    assert_eq!(env.export.names(""), [format!("archived-{}", volumes[0].path), "teams".into()]);
    assert_eq!(env.export.find("retained"), ["teams/retained/file"]);
}

#[test]
fn an_upgrade_to_a_gentler_policy_protects_existing_volumes() {
    let env = TestEnv::new();
    let release = Release::new(&env);
    release.install("storageClass.archiveOnDelete=false").ok();
    let _controller = release.controller().start();
    let volume = volume(&env, "precious", json!(env.id));

    release.upgrade("storageClass.archiveOnDelete=true", &[]).ok();
    env.reclaim(&volume);
    assert_eq!(env.export.find("precious"), [format!("archived-{}/file", volume.path)]);
}

/// The only test here that has a default class, since the whole cluster sees it.
#[test]
fn the_default_class_serves_claims_that_name_none_and_a_rival_is_named() {
    let env = TestEnv::new();
    let release = Release::new(&env);
    let rival = format!("{}-disks", env.id);
    let default = json!({"storageclass.kubernetes.io/is-default-class": "true"});
    env.class_with(json!({"metadata": {"name": rival, "annotations": default}, "provisioner": "e2e.test/disks"}));

    let notes = release.install("storageClass.defaultClass=true").ok();
    assert_has(&notes, &[&format!("{rival} is a default class too")]);
    release.paste(&notes, "kubectl annotate");
    assert!(!release.upgrade("", &[]).ok().contains("default class too"));

    let _controller = release.controller().start();
    assert_eq!(volume(&env, "data", Value::Null).pv["spec"]["storageClassName"], env.id);
}
