//! PVs of our driver that a tool has made again, or that somebody has written by hand.

use crate::disks::{attach, block, disk_claim, with_disks};
use crate::steps::*;

/// Binds a new claim to a PV that has this `csi` source and the policy Delete. `patch` is for both.
fn bound_to(env: &TestEnv, name: &str, pv: &str, csi: &Value, metadata: Value, patch: Value) -> Volume {
    let spec = json!({"csi": csi, "storageClassName": env.id, "persistentVolumeReclaimPolicy": "Delete"});
    let sized = json!({"spec": {"capacity": {"storage": "16Mi"}}});
    env.pv_with(pv, "", merged(merged(json!({"metadata": metadata, "spec": spec}), &sized), &patch));
    env.bound(&env.claim_with(name, merged(json!({"spec": {"volumeName": pv}}), &patch)))
}

/// Removes a claim and its PV, and keeps the data, as a tool does before it makes the PV again.
fn take_apart(env: &TestEnv, volume: &Volume) {
    env.record(volume, "live");
    env.api.patch(&volume.api_path(), &json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}));
    env.delete_claim(&volume.claim);
    env.api.delete(&volume.api_path());
    env.gone(volume);
}

fn by_hand(env: &TestEnv, directory: &str) -> Value {
    let attributes = json!({"server": "127.0.0.1", "share": env.export.server_path, "subdir": directory});
    json!({"driver": env.driver, "volumeHandle": format!("server#share#{directory}"), "volumeAttributes": attributes})
}

fn grows(env: &TestEnv, volume: &Volume) {
    env.api.patch(&volume.claim.api_path(), &requesting("32Mi"));
    until("the PV to grow", || env.pv(&volume.name).unwrap()["spec"]["capacity"]["storage"] == "32Mi");
}

#[test]
fn a_pv_that_is_made_again_is_served_and_at_most_archived() {
    let env = TestEnv::with_plugin();
    env.class(json!({"onDelete": "delete"}));
    let _controller = env.start();
    // its new name, whether it keeps the annotations
    for (number, (is_renamed, is_annotated)) in [(true, false), (true, true), (false, false)].into_iter().enumerate() {
        let first = env.volume(&format!("data-{number}"));
        let earlier = env.snapshot(&first);
        take_apart(&env, &first);
        let name = if is_renamed { format!("{}-again-{number}", env.id) } else { first.name.clone() };
        let metadata = json!({"annotations": is_annotated.then_some(&first.pv["metadata"]["annotations"])});
        let again = bound_to(&env, &first.claim.name, &name, &first.pv["spec"]["csi"], metadata, json!({}));
        grows(&env, &again);
        env.snapshot(&again);
        until("the directory to have one record", || {
            !is_renamed || env.export.record(&env.cluster.id(), &first.name).is_none()
        });
        assert_eq!(row(&env.snapshots().into(), "id", &earlier)["volume"], name, "case {number}");
        env.reclaim(&again);
        let places = env.export.find(&first.name);
        assert!(places.iter().any(|place| place.starts_with("archived-")), "case {number}: {places:?}");
    }
}

#[test]
fn a_block_disk_that_is_made_again_as_a_filesystem_keeps_its_image_and_grows() {
    let env = with_disks(json!({}));
    let _controller = env.start();
    let first = env.bound(&disk_claim(&env, "raw", block(json!({}))));
    drop(attach(&env.export, &first, "restored"));
    take_apart(&env, &first);
    let once = json!({"spec": {"accessModes": ["ReadWriteOnce"]}});
    let again = bound_to(&env, "files", &format!("{}-again", env.id), &first.pv["spec"]["csi"], json!({}), once);
    grows(&env, &again);
    env.snapshot(&again);
    assert_eq!(env.export.names(&first.path), ["disk.img"]);
    assert_eq!(env.stat(&first.file("disk.img")).len(), 32 << 20);
    assert_eq!(crate::disks::content(&env.export, &first.path), "restored");
}

#[test]
fn a_static_pv_without_a_type_is_a_directory_only_for_our_driver() {
    let env = TestEnv::with_plugin();
    env.class(json!({"onDelete": "delete"}));
    let _controller = env.start();
    env.export.write("photos/one", "photo");
    env.export.write("mail/one", "letter");
    let theirs = merged(by_hand(&env, "mail"), &json!({"driver": "nfs.csi.k8s.io"}));
    let mail = bound_to(&env, "mail", &format!("{}-mail", env.id), &theirs, json!({}), json!({}));
    let photos =
        bound_to(&env, "photos", &format!("{}-photos", env.id), &by_hand(&env, "photos"), json!({}), json!({}));
    env.snapshot(&photos);
    assert_eq!(env.export.read(&format!("{}/one", env.export.place_of(&env.snapshots()[0]))).unwrap(), "photo");
    env.delete_claim(&mail.claim);
    env.reclaim(&photos);
    assert_eq!(env.export.read(&format!("archived-photos-{}/one", photos.name)).unwrap(), "photo");
    assert!(env.export.has("mail/one") && env.pv(&mail.name).is_some_and(|pv| !has_finalizer(&pv)));
}

#[test]
fn a_static_pv_that_has_gone_does_not_keep_the_volume_that_it_opened() {
    let env = TestEnv::with_plugin();
    env.class(json!({}));
    let _controller = env.start();
    let volume = env.volume("data");
    let view = bound_to(&env, "view", &format!("{}-view", env.id), &by_hand(&env, &volume.path), json!({}), json!({}));
    take_apart(&env, &view);
    env.record(&view, "left");
    assert_eq!(env.release(&volume), Archived);
}

#[test]
fn claims_are_told_when_the_plugin_that_they_need_is_turned_off() {
    let env = TestEnv::with_plugin();
    env.class(json!({}));
    let controller = env.start();
    let volume = env.volume("data");
    let in_tree = format!("{}-in-tree", env.id);
    env.class_with(json!({"metadata": {"name": in_tree}, "provisioner": env.provisioner}));
    let unaffected = env.filled(&env.claim_with("in-tree", of_class(&in_tree)));
    controller.terminate();
    let _controller = env.controller().without("CSI_DRIVER_NAME").start();
    for claim in [&volume.claim, &env.claim("pending")] {
        env.event(&claim.uid, "NodePluginMissing", &[env.class_provisioner(), "csi.enabled"]);
    }
    assert!(!env.reasons(&unaffected.claim.uid).contains(&"NodePluginMissing".into()));
}
