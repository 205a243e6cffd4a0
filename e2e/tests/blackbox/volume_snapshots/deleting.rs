//! No deletion waits for ever, and none erases what is not ours.

use std::process::Command;

use super::{from_snapshot, retained, with_crds};
use crate::steps::*;

#[test]
fn a_claim_that_waits_for_a_deleted_volume_snapshot_gets_its_data_so_that_it_can_go() {
    let env = with_crds(json!({}));
    let faults = FaultServer::start();
    let _controller = env.controller().with_faults(&faults).start();
    let volume = env.volume("data");
    plant_variety(&env.export.path(&volume.path));
    let gate = faults.hold(|write| write.operation == "mkdir" && write.path.ends_with("deep"));
    let snapshot = env.volume_snapshot("first", &volume, json!({}));
    gate.reached();
    snapshot.delete_while_awaited();
    let copy = env.claim_with("copy", from_snapshot("first"));
    env.event(&copy.uid, "Provisioning", &["to be ready"]);
    gate.open();
    assert_eq!(picture(&env.export.path(&env.bound(&copy).path)), picture(&env.export.path(&volume.path)));
    snapshot.delete();
    snapshot.gone();
    assert_eq!(snapshot_ids(&env), [""; 0]);
}

#[test]
fn a_failed_volume_snapshot_goes_although_a_claim_waits_for_it_and_the_claim_is_told() {
    let env = with_crds(json!({}));
    let _controller = env.start();
    let volume = env.volume("data");
    let unknown = || json!({"spec": {"source": {"volumeHandle": "vol-0123"}}});
    let failed = env.volume_snapshot("failed", &volume, unknown());
    let kept = env.volume_snapshot("kept", &volume, merged(unknown(), &retained()));
    let [first, second] = ["failed", "kept"].map(|name| env.claim_with(name, from_snapshot(name)));
    env.refused(&first, &["is not ready", "no bound volume"]);
    kept.delete_while_awaited();
    failed.delete_while_awaited();
    failed.given_up();
    env.event(&first.uid, "Provisioning", &["does not exist", "another data source"]);
    env.refused(&second, &["is being deleted", "Delete this claim"]);
    assert!(kept.content()["metadata"]["deletionTimestamp"].is_null() && !kept.content().is_null());
}

#[test]
fn a_content_whose_handle_is_not_ours_goes_and_erases_nothing() {
    let env = with_crds(json!({}));
    let _controller = env.start();
    let volume = env.volume("data");
    let id = env.snapshot(&volume);
    let tree = env.export.place_of(&env.snapshots()[0]).to_owned();
    let description = format!("{tree}.json");
    let own: Value = serde_json::from_str(&env.export.read(&description).unwrap()).unwrap();

    let owners = [
        ("cluster", json!({"cluster": OTHER_CLUSTER}), OTHER_CLUSTER),
        ("install", json!({"provisioner": "other.example.com"}), "other.example.com"),
        ("release", json!({"version": 99}), "newer release"),
    ];
    for (name, patch, words) in owners {
        env.export.write(&description, &merged(own.clone(), &patch).to_string());
        let foreign = env.imported_snapshot(&env.id, name, &id, json!({}));
        foreign.failed(words);
        foreign.delete();
        foreign.gone();
        assert!(env.export.has(&format!("{tree}/{}", volume.name)) && env.export.has(&description), "{name}");
    }

    // These are deleted without their VolumeSnapshots, so the snapshot-controller does not mark them.
    let tarball = env.imported_snapshot(&env.id, "tarball", "nas#share#snapshot-1#snapshot-1#pvc-1", json!({}));
    let other = env.volume_snapshot("other", &volume, json!({"spec": {"source": {"volumeHandle": "vol-0123"}}}));
    for (snapshot, words) in [(tarball, "a snapshot with the ID"), (other, "no bound volume")] {
        snapshot.failed(words);
        env.api.delete(&snapshot.content_path);
        snapshot.gone();
    }
}

#[test]
fn a_retained_content_is_no_longer_ready_once_another_has_erased_their_snapshot() {
    let env = with_crds(json!({}));
    let _controller = env.start();
    let kept = env.volume_snapshot("kept", &env.volume("data"), retained());
    let erasing = env.imported_snapshot(&env.id, "erasing", &kept.ready(), json!({}));
    erasing.ready();
    erasing.delete();
    erasing.gone();
    assert!(!kept.is_ready());
    kept.failed("a snapshot with the ID");
    env.refused(&env.claim_with("copy", from_snapshot("kept")), &["is not ready", "a snapshot with the ID"]);
    assert_eq!(snapshot_ids(&env), [""; 0]);
}

#[test]
fn another_users_private_snapshots_hold_up_no_content_and_no_archive() {
    if !has_root() {
        return;
    }
    let env = with_crds(json!({}));
    let theirs = format!(".nfs-provisioner-snapshots/{}/theirs", env.id);
    let file = format!("{theirs}/0123456789ab/file");
    env.export.write(&file, "theirs");
    run(Command::new("sh").args(["-ec", "chown -R 999 .; chmod 700 ."]).current_dir(env.export.path(&theirs))).ok();
    let _controller = env.start();

    let volume = env.volume("data");
    env.volume_snapshot("first", &volume, json!({})).ready();
    let imported = env.imported_snapshot(&env.id, "imported", "0123456789ab", json!({}));
    imported.failed("Permission denied");
    imported.delete();
    imported.gone();
    assert!(env.export.has(&file));
    assert_says(&env.controller().run(&["snapshots"]).stderr, &["left out", &theirs]);

    let old = env.volume("old");
    env.reclaim(&old);
    let archives = env.controller().run(&["archives", "-o", "json"]).json();
    let id = text(&archives[0]["id"]);
    env.controller().run(&["restore", "data", "--from", id, "--yes"]).ok();
    assert!(env.export.has(&volume.file(&old.name)));
    assert!(env.export.has(&env.bound(&env.claim_with("back", restoring(id))).file(&old.name)));
}
