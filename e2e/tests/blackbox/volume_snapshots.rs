//! VolumeSnapshots as a second way to the snapshots. The tests play the cluster's snapshot-controller.

mod classes;
mod deleting;
mod groups;
mod sources;

use crate::disks::{attach, block, content, disk_claim, with_disks};
use crate::read_only::read_only;
use crate::snapshots::keep_changing;
use crate::steps::*;

fn with_crds(parameters: Value) -> TestEnv {
    let env = TestEnv::with_plugin();
    install_snapshot_crds(&env.api);
    env.class(parameters);
    env
}

fn from_snapshot(name: &str) -> Value {
    json!({"spec": {"dataSource": {"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": name}}})
}

fn retained() -> Value {
    json!({"spec": {"deletionPolicy": "Retain"}})
}

#[test]
fn a_volume_snapshot_is_taken_with_all_metadata_restored_and_deleted() {
    let env = with_crds(json!({}));
    let _controller = env.start();
    let volume = env.volume("data");
    plant_variety(&env.export.path(&volume.path));
    let before = picture(&env.export.path(&volume.path));
    let started = jiff::Timestamp::now().as_nanosecond();
    let early = env.claim_with("early", from_snapshot("first"));
    env.event(&early.uid, "Provisioning", &["VolumeSnapshot \"first\"", "does not exist"]);
    let snapshot = env.volume_snapshot("first", &volume, json!({}));
    let id = snapshot.ready();
    env.export.write(&volume.file("top"), "later");
    assert!(i128::from(snapshot.content()["status"]["creationTime"].as_i64().unwrap()) > started);
    assert_eq!(row(&env.snapshots().into(), "id", &id)["kind"], "volumesnapshot");
    assert_eq!(picture(&env.export.path(&env.bound(&early).path)), before);
    env.refused(&env.claim_with("small", merged(from_snapshot("first"), &requesting("1Ki"))), &["at least"]);
    assert_says(&env.controller().run(&["snapshots", "delete", &id, "--yes"]).refused(), &["VolumeSnapshotContent"]);

    snapshot.delete();
    snapshot.gone();
    until("the snapshot to be erased", || {
        env.export.names(&format!(".nfs-provisioner-snapshots/{}", env.id)).is_empty()
    });
    assert_eq!(env.export.read(&volume.file("top")).unwrap(), "later");
}

#[test]
fn the_restore_size_is_the_capacity_however_little_space_is_in_use() {
    let env = with_crds(json!({}));
    let _controller = env.start();
    let volume = env.bound(&env.claim_with("data", requesting("10Mi")));
    std::fs::File::create(env.export.path(&volume.file("image"))).unwrap().set_len(9 << 20).unwrap();
    let snapshot = env.volume_snapshot("first", &volume, json!({}));
    let imported = env.imported_snapshot(&env.id, "imported", &snapshot.ready(), json!({}));
    imported.ready();
    assert_eq!([snapshot, imported].map(|it| it.content()["status"]["restoreSize"].take()), [10 << 20; 2]);
}

#[test]
fn a_long_copy_has_no_handle_until_it_is_whole_and_outlasts_a_crash() {
    let env = with_crds(json!({}));
    let faults = FaultServer::start();
    let controller = env.controller().with_faults(&faults).start();
    let volume = env.volume("data");
    plant_variety(&env.export.path(&volume.path));
    let gate = faults.hold(|write| write.operation == "mkdir" && write.path.ends_with("deep"));
    let snapshot = env.volume_snapshot("slow", &volume, json!({}));
    gate.reached();
    stays(A_WHILE, "it is being created", || snapshot.is_being_created() && snapshot.content()["status"].is_null());
    env.volume("meanwhile");
    controller.kill();
    gate.open();
    let _controller = env.start();
    assert_eq!(vec![snapshot.ready()], snapshot_ids(&env));
    assert_eq!(
        picture(&env.export.path(env.export.place_of(&env.snapshots()[0]))),
        picture(&env.export.path(&volume.path))
    );
}

#[test]
fn a_claim_that_is_deleted_meanwhile_still_gets_its_snapshot_which_outlasts_the_driver() {
    let env = with_crds(json!({"onDelete": "delete"}));
    let controller = env.start();
    let finalizer = json!({"metadata": {"finalizers": ["snapshot.storage.kubernetes.io/pvc-as-source-protection"]}});
    let volume = env.filled(&env.claim_with("data", finalizer));
    env.api.delete(&volume.claim.api_path());
    let id = env.volume_snapshot("last", &volume, json!({})).ready();
    env.api.patch(&volume.claim.api_path(), &json!({"metadata": {"finalizers": null}}));
    env.gone(&volume);
    controller.terminate();
    let _controller = env.controller().without("CSI_DRIVER_NAME").start();
    assert_says(&env.controller().run(&["snapshots", "delete", &id, "--yes"]).refused(), &["csi.enabled"]);
    assert_eq!((snapshot_ids(&env), env.export.find(&volume.name).len()), (vec![id], 1));
}

#[test]
fn velero_finds_its_snapshot_after_the_volume_and_both_objects_are_gone() {
    let env = with_crds(json!({"onDelete": "delete"}));
    let _controller = env.start();
    let volume = env.volume("data");
    let backup = env.volume_snapshot("backup", &volume, retained());
    let id = backup.ready();
    backup.delete();
    backup.gone();
    env.reclaim(&volume);
    assert!(!env.export.has(&volume.path));

    let elsewhere = env.namespace("restored");
    let restored = env.imported_snapshot(&elsewhere, "backup", &id, retained());
    assert_eq!(restored.ready(), id);
    let copy = env.bound(&env.claim_in(&elsewhere, "data", from_snapshot("backup")));
    assert_eq!(env.export.read(&copy.file(&volume.name)).unwrap(), volume.name);

    // An expired backup is deleted through a content that is bound to nothing, and a second time if that was not seen to work.
    for name in ["expiry", "again"] {
        let unbound = json!({"spec": {"volumeSnapshotRef": {"namespace": "none", "uid": ""}}});
        let brief = env.imported_snapshot(&env.id, name, &id, unbound);
        env.api.delete(&brief.content_path);
        brief.gone();
        assert_eq!(snapshot_ids(&env), [""; 0]);
    }
    assert!(env.export.has(&copy.file(&volume.name)));
}

#[test]
fn a_snapshot_that_a_content_names_is_neither_thinned_nor_erased_before_the_last_one_goes() {
    let env = with_crds(json!({"onDelete": "delete"}));
    let _controller = env.start();
    let volume = env.volume("data");
    env.annotate_class("snapshotEvery", "1s");
    let id = eventually("a scheduled snapshot", || snapshot_ids(&env).into_iter().next());
    let [first, second] = ["first", "second"]
        .map(|name| env.imported_snapshot(&env.id, name, &format!(" {} ", id.to_uppercase()), json!({})));
    assert_eq!([first.ready(), second.ready()], [&*id, &id]);
    env.annotate_class("snapshotsKept", "1");
    let newer = eventually("a newer snapshot", || snapshot_ids(&env).into_iter().find(|other| *other != id));
    until("that one to be thinned", || !snapshot_ids(&env).contains(&newer));
    env.annotate_class("snapshotEvery", "never");
    stays(A_WHILE, "it is kept", || snapshot_ids(&env).contains(&id));
    env.reclaim(&volume);
    first.delete();
    first.gone();
    assert_eq!(snapshot_ids(&env), [&*id]);
    second.delete();
    second.gone();
    assert_eq!(snapshot_ids(&env), [""; 0]);
}

#[test]
fn a_snapshot_outlasts_the_copy_that_a_claim_has_begun() {
    let env = with_crds(json!({}));
    let faults = FaultServer::start();
    let _controller = env.controller().with_faults(&faults).start();
    let volume = env.volume("data");
    plant_variety(&env.export.path(&volume.path));
    let snapshot = env.volume_snapshot("first", &volume, json!({}));
    snapshot.ready();
    let gate = faults.hold(|write| write.operation == "mkdir" && write.path.ends_with("deep"));
    let copy = env.claim_with("copy", from_snapshot("first"));
    gate.reached();
    snapshot.delete();
    env.event(&snapshot.content_uid, "SnapshotDeleteError", &["copy"]);
    gate.open();
    assert_eq!(picture(&env.export.path(&env.bound(&copy).path)), picture(&env.export.path(&volume.path)));
    snapshot.gone();
}

#[test]
fn what_is_not_ours_or_not_there_is_an_error_and_gives_no_data() {
    let env = with_crds(json!({}));
    let _controller = env.start();
    let volume = env.volume("data");
    let foreign_volume =
        env.volume_snapshot("foreign", &volume, json!({"spec": {"source": {"volumeHandle": "vol-0123"}}}));
    foreign_volume.failed("no bound volume");
    let other = env.namespace("other");
    env.volume_snapshot("stolen", &volume, json!({"spec": {"volumeSnapshotRef": {"namespace": other}}}))
        .failed("no bound volume");
    env.imported_snapshot(&env.id, "typo", "../../data", json!({})).failed("a snapshot with the ID");
    let others = env.volume_snapshot("others", &volume, json!({"spec": {"driver": "other.example.com"}}));
    env.refused(&env.claim_with("of-other-driver", from_snapshot("others")), &["other.example.com"]);

    // A tenant's VolumeSnapshot can name any content.
    let real = env.volume_snapshot("real", &volume, json!({}));
    let id = real.ready();
    let forged = env.imported_snapshot(&other, "forged", "none", json!({}));
    let status = json!({"readyToUse": true, "boundVolumeSnapshotContentName": real.content()["metadata"]["name"]});
    env.api.patch(&format!("{}/status", forged.path), &json!({"status": status}));
    env.refused(&env.claim_in(&other, "thief", from_snapshot("forged")), &["belongs to another"]);

    foreign_volume.delete();
    foreign_volume.gone();
    // Deleting a content alone does not take the snapshot from its VolumeSnapshot.
    env.api.delete(&real.content_path);
    stays(A_WHILE, "the snapshot is kept", || snapshot_ids(&env) == [&*id] && others.content()["status"].is_null());
}

#[test]
fn a_disks_snapshot_is_tried_again_and_changes_its_mode_only_if_the_content_allows() {
    let env = with_disks(json!({}));
    install_snapshot_crds(&env.api);
    let (_faults, _controller) = crate::disks::cannot_clone(&env);
    let volume = env.bound(&disk_claim(&env, "data", json!({})));
    let node = attach(&env.export, &volume, "rows");
    let snapshot = env.volume_snapshot("first", &volume, json!({}));
    snapshot.failed("is attached to a node");
    env.event(&snapshot.content_uid, "SnapshotCreationFailed", &["is attached"]);
    drop(node);
    snapshot.ready();
    let status = snapshot.content()["status"].take();
    assert_eq!([&status["restoreSize"], &status["error"]], [&json!(16 << 20), &Value::Null]);

    let raw = disk_claim(&env, "raw", block(from_snapshot("first")));
    env.refused(&raw, &["cannot be given to a Block disk"]);
    env.api.patch(
        &snapshot.content_path,
        &annotations(json!({"snapshot.storage.kubernetes.io/allow-volume-mode-change": "true"})),
    );
    assert_eq!(content(&env.export, &env.bound(&raw).path), "rows");
}

#[test]
fn without_the_crds_or_the_rights_all_else_works_and_the_log_is_quiet() {
    let env = TestEnv::on(Cluster::start(), &[WITH_PLUGIN]);
    env.class(json!({"onDelete": "delete"}));
    let role = env.rbac.iter().find(|object| object["kind"] == "ClusterRole").unwrap();
    let mut released = role["rules"].as_array().unwrap().clone();
    released.retain(|rule| rule["apiGroups"][0] != "snapshot.storage.k8s.io");
    env.api.patch(&path_of(role), &json!({"rules": released}));
    let controller = env.start();
    let [volume, doomed] = ["data", "doomed"].map(|name| env.volume(name));
    controller.logged(&["cannot watch the VolumeSnapshotContents", "forbidden"]);
    controller.ready();

    env.api.patch(&path_of(role), &json!({"rules": role["rules"]}));
    scheduled_snapshot(&env, &doomed);
    assert_eq!(env.release(&doomed), Erased);
    let mentions = || controller.log().lines().filter(|line| line.contains("cannot watch")).count();
    stays(A_WHILE * 6, "nothing is logged again", || mentions() == 1);

    install_snapshot_crds(&env.api);
    assert_eq!(vec![env.volume_snapshot("first", &volume, json!({})).ready()], snapshot_ids(&env));
}

#[test]
fn a_read_only_claim_reads_a_volume_snapshot_in_place_in_the_namespace_that_its_content_allows() {
    let env = with_crds(json!({}));
    let _controller = env.start();
    let volume = env.volume("data");
    let snapshot = env.volume_snapshot("first", &volume, json!({}));
    let id = snapshot.ready();
    let other = env.namespace("backup");
    let imported = env.imported_snapshot(&other, "imported", &id, retained());
    imported.ready();
    let reader = env.bound(&env.claim_in(&other, "reader", read_only(from_snapshot("imported"))));
    assert_eq!((&reader.path, &reader.pv["spec"]["csi"]["readOnly"]), (&tree(&volume, &id), &json!(true)));
    imported.delete();
    imported.gone();
    snapshot.delete();
    env.event(&snapshot.content_uid, "SnapshotDeleteError", &["reader", "in place"]);
    assert!(env.export.has(&reader.file(&volume.name)));
    env.reclaim(&reader);
    snapshot.gone();
}

#[test]
fn a_volume_snapshot_of_a_volume_that_keeps_changing_gets_a_warning() {
    let env = with_crds(json!({}));
    let faults = FaultServer::start();
    let _controller = env.controller().with_faults(&faults).start();
    let volume = env.volume("data");
    keep_changing(&env, &faults, &volume, usize::MAX);
    let snapshot = env.volume_snapshot("torn", &volume, json!({}));
    snapshot.ready();
    let selector = "fieldSelector=regarding.kind=VolumeSnapshot,reason=SnapshotWarning";
    let events = format!("/apis/events.k8s.io/v1/namespaces/{}/events?{selector}", env.id);
    assert_says(text(&eventually("a warning", || env.api.list(&events).pop())["note"]), &["different moments"]);
}
