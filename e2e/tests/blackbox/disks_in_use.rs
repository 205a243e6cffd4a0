//! What the leader does for a disk that a node has attached. The test plays the node, by its lock and its files.

use std::fs;
use std::thread;

use crate::disks::{attach, block, cannot_clone, content, disk_claim, with_disks};
use crate::steps::*;

const HOLDER: &str = ".nfs-provisioner-disk-holder";
/// The name has the digest of the node's name, which is `node`.
const STOP: &str = ".nfs-provisioner-disk-stop-545ea538461003ef";

/// Waits for a request, and returns its folder.
fn requested(env: &TestEnv, volume: &Volume) -> String {
    eventually("a request", || {
        env.export.read(&volume.file(".nfs-provisioner-disk-request"))?;
        let names = fs::read_dir(env.export.path(&volume.path)).ok()?.map(|entry| entry.unwrap().file_name());
        names.filter_map(|name| name.into_string().ok()).find(|name| name.contains("-copy-")).map(|it| volume.file(&it))
    })
}

fn answer(env: &TestEnv, volume: &Volume, image: &str, answer: Value) {
    let folder = requested(env, volume);
    env.export.write(&format!("{folder}/disk.img"), &format!("{image:4096}"));
    env.export.write(&format!("{folder}/.nfs-provisioner-disk-answer"), &answer.to_string());
}

fn is_tidy(env: &TestEnv, volume: &Volume) -> bool {
    fs::read_dir(env.export.path(&volume.path)).unwrap().count() == 2
}

#[test]
fn only_a_copy_that_its_node_calls_done_becomes_a_snapshot_or_a_clone_and_nothing_is_left() {
    let env = with_disks(json!({}));
    let (_faults, controller) = cannot_clone(&env);
    let volume = env.bound(&disk_claim(&env, "data", block(requesting("4Ki"))));
    let _node = attach(&env.export, &volume, "torn");
    env.export.write(&volume.file(HOLDER), r#"{"node": "node", "volume": "1"}"#);
    let snapshot_when = |said: Value| {
        thread::scope(|scope| {
            scope.spawn(|| answer(&env, &volume, "frozen", said));
            env.controller().run(&["snapshots", "create", "data", "-y"])
        })
    };
    assert_says(
        &snapshot_when(json!({"failed": "no \u{1b}module"})).refused(),
        &["has made no copy", r"no \u{1b}module"],
    );
    assert_says(&snapshot_when(json!("noRoom")).refused(), &["too little room"]);
    assert!(env.snapshots().is_empty() && is_tidy(&env, &volume));
    snapshot_when(json!("done")).ok();
    let [snapshot] = &env.snapshots()[..] else { panic!("there is not one snapshot") };
    assert_eq!(content(&env.export, env.export.place_of(snapshot)), "frozen");
    assert!(env.events(&volume.claim.uid).iter().all(|event| event["reason"] != "SnapshotWarning"));

    let clone = disk_claim(&env, "clone", block(merged(clone_of("data"), &requesting("8Ki"))));
    answer(&env, &volume, "cloned", json!("done"));
    assert_eq!(content(&env.export, &env.bound(&clone).path), "cloned");

    let _command = env.controller().args(&["snapshots", "create", "data", "-y"]).spawn();
    answer(&env, &volume, "half", json!({"copying": 1}));
    drop(controller);
    let _controller = env.start();
    until("the next leader to end the request", || is_tidy(&env, &volume));
    assert_eq!((env.snapshots().len(), content(&env.export, &volume.path)), (1, "torn".into()));
}

#[test]
fn a_pod_whose_disk_has_stopped_is_named_until_it_has_restarted_on_the_healed_one() {
    let env = with_disks(json!({}));
    let volume = {
        let _controller = env.start();
        env.bound(&disk_claim(&env, "data", json!({})))
    };
    let container = json!({"name": "app", "image": "none", "volumeMounts": [{"name": "data", "mountPath": "/data"}]});
    env.create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node"}}));
    let pod = env.pod_using("db", &volume.claim, json!({"spec": {"nodeName": "node", "containers": [container]}}));
    let start_at = |time: &str| {
        let state = json!({"name": "app", "image": "none", "imageID": "", "ready": true, "restartCount": 0,
            "state": {"running": {"startedAt": time}}});
        env.api.patch(&format!("{pod}/status"), &json!({"status": {"containerStatuses": [state]}}));
    };
    start_at("2020-01-01T00:00:00Z");
    env.export.write(&volume.file(STOP), r#"{"node": "node", "healedAt": "2020-01-02T00:00:00Z"}"#);
    let controller = env.start();
    let fix = format!("kubectl delete pod --namespace {} db", env.id);
    env.event(&volume.claim.uid, "DiskStopped", &[&fix]);
    controller.metric_becomes("volume_disk_stopped", &[("pod", "db")], 1.0);
    env.chmod(&volume.path, 0o777);
    let report = env.controller().as_administrator().run(&["doctor", "-n", &env.id]).stdout;
    assert_says(&report, &["disk-stopped", "kubectl delete pod", "disk-permissions"]);

    start_at("2020-01-03T00:00:00Z");
    until("the note to go", || env.export.read(&volume.file(STOP)).is_none());
    until("the metric to go", || controller.metric("volume_disk_stopped", &[]).is_none());
}

#[test]
fn a_reclaim_waits_until_the_node_has_let_go() {
    let env = with_disks(json!({"onDelete": "delete"}));
    let _controller = env.start();
    let volume = env.bound(&disk_claim(&env, "data", json!({})));
    let node = attach(&env.export, &volume, "rows");
    env.delete_claim(&volume.claim);
    until("the wait to be told", || {
        env.events(&volume.uid).iter().any(|event| text(&event["note"]).contains("to detach the disk"))
    });
    assert_eq!(content(&env.export, &volume.path), "rows");
    drop(node);
    until("the disk to be erased", || env.pv(&volume.name).is_none() && env.export.names("").is_empty());
}

#[test]
fn a_disk_is_never_over_its_request_and_a_block_pv_has_its_mount_options() {
    let env = TestEnv::with_plugin();
    env.class_with(json!({"parameters": {"volumeType": "disk"}, "mountOptions": ["hard", "timeo=100"]}));
    let controller = env.controller().env("USAGE_INTERVAL", "1s").start();
    let volume = env.bound(&disk_claim(&env, "data", block(requesting("1M"))));
    assert_eq!(volume.pv["spec"]["csi"]["volumeAttributes"]["mountOptions"], "hard,timeo=100");
    controller.metric_becomes("volume_used_bytes", &[], 1e6);
}
