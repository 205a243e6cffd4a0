//! Snapshots and clones of PVs that we did not make.

use super::{from_snapshot, with_crds};
use crate::steps::*;

/// A filled volume in the directory `name`, with a PV as csi-driver-nfs's users write them. `csi` changes its source.
fn by_hand(env: &TestEnv, name: &str, csi: Value) -> Volume {
    let attributes = json!({"server": "127.0.0.1", "share": env.export.server_path, "subDir": name});
    let source =
        json!({"driver": env.driver, "volumeHandle": format!("server#share#{name}"), "volumeAttributes": attributes});
    let pv = format!("{}-{name}", env.id);
    env.export.write(&format!("{name}/{pv}"), &pv);
    env.pv_with(&pv, name, json!({"spec": {"csi": merged(source, &csi)}}));
    claim_of(env, name, &pv)
}

fn claim_of(env: &TestEnv, name: &str, pv: &str) -> Volume {
    env.bound(&env.claim_with(name, json!({"spec": {"storageClassName": "", "volumeName": pv}})))
}

/// The names in the volume of a claim that starts from a new VolumeSnapshot of this one.
#[track_caller]
fn names_in_snapshot(env: &TestEnv, volume: &Volume) -> Vec<String> {
    let name = format!("of-{}", volume.claim.name);
    env.volume_snapshot(&name, volume, json!({})).ready();
    env.export.names(&env.bound(&env.claim_with(&name, from_snapshot(&name))).path)
}

#[test]
fn a_snapshot_of_a_static_pv_holds_only_its_own_data_however_alike_the_handles_are() {
    let env = with_crds(json!({}));
    let handles = [
        ("photos", "server#share#photos"),
        ("mail", "server#share#mail"),
        ("twin", "server#share#mail"),
        ("short", "server"),
    ];
    let volumes = handles.map(|(name, handle)| by_hand(&env, name, json!({"volumeHandle": handle})));
    let unnamed = env.volume_snapshot("unnamed", &volumes[1], json!({}));
    env.api.delete(&unnamed.path);
    let _controller = env.start();
    for volume in &volumes {
        assert_eq!(names_in_snapshot(&env, volume), [&*volume.name]);
    }
    unnamed.failed("several bound volumes");
    env.volume_snapshot("gone", &volumes[0], json!({"spec": {"source": {"volumeHandle": "server#share#gone"}}}))
        .failed("no bound volume");
}

#[test]
fn a_pv_that_a_tool_made_again_without_annotations_gets_its_snapshot() {
    let env = with_crds(json!({}));
    let _controller = env.start();
    let old = env.volume("data");
    env.api.patch(&old.api_path(), &json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}));
    env.delete_claim(&old.claim);
    let name = format!("{}-again", env.id);
    env.pv_with(&name, &old.path, json!({"spec": {"csi": old.pv["spec"]["csi"]}}));
    assert_eq!(names_in_snapshot(&env, &claim_of(&env, "again", &name)), [old.name]);
}

#[test]
fn another_drivers_pv_on_our_export_is_cloned_and_stays_as_it_is() {
    let env = with_crds(json!({"onDelete": "delete"}));
    let _controller = env.start();
    let source = by_hand(&env, "theirs", json!({"driver": "nfs.csi.k8s.io"}));
    plant_variety(&env.export.path(&source.path));
    let state = || (picture(&env.export.path(&source.path)), env.pv(&source.name));
    let before = state();
    let copy = env.bound(&env.claim_with("copy", clone_of("theirs")));
    assert_eq!(picture(&env.export.path(&copy.path)), before.0);
    env.reclaim(&copy);
    assert_eq!(state(), before);
    assert_eq!(env.export.record(&env.cluster.id(), &source.name), None);

    // The same path on another server is other data.
    by_hand(&env, "far", json!({"driver": "nfs.csi.k8s.io", "volumeAttributes": {"server": OTHER_SERVER}}));
    env.refused(&env.claim_with("of-far", clone_of("far")), &["cannot be copied", OTHER_SERVER]);
}

#[test]
fn a_clone_does_not_bind_if_its_source_was_released_to_another_driver_during_the_copy() {
    let env = with_crds(json!({}));
    let faults = FaultServer::start();
    let _controller = env.controller().with_faults(&faults).start();
    let source = by_hand(&env, "theirs", json!({"driver": "nfs.csi.k8s.io"}));
    plant_variety(&env.export.path(&source.path));
    env.api.patch(&source.api_path(), &json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}));
    let gate = faults.hold(|write| write.operation == "mkdir" && write.path.ends_with("deep"));
    let copy = env.claim_with("copy", clone_of("theirs"));
    gate.reached();
    env.delete_claim(&source.claim);
    until("the PV to be Released", || env.pv(&source.name).unwrap()["status"]["phase"] == "Released");
    env.stays_pending(&copy);
    std::fs::remove_file(env.export.path(&source.file("inner/deep/bottom"))).unwrap();
    gate.open();
    env.event(&copy.uid, "Provisioning", &["claim \"theirs\"", "to exist and be Bound"]);
    env.stays_pending(&copy);
}
