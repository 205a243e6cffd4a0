//! The records on the export: what they say, and that nothing trusts them too far.

use std::fs;

use nix::errno::Errno;
use nix::sys::stat::Mode;

use crate::steps::*;

#[test]
fn a_record_describes_its_volume_and_lasts_as_long_as_the_data() {
    let (env, controller) = serving(json!({"pathPattern": BY_NAME}));
    let volume = env.volume("data");
    let expected = json!({
        "version": 1, "provisioner": env.class_provisioner(), "cluster": env.cluster.id(), "pv": volume.name,
        "claim": {"namespace": env.id, "name": "data", "uid": volume.claim.uid},
        "class": env.id, "path": "data", "size": "1Mi", "proof": "sole",
    });
    let record = env.record(&volume, "live");
    assert_eq!(merged(record.clone(), &expected), record);

    env.reclaim(&volume);
    let archive = env.place_of(&volume).unwrap();
    assert_eq!(env.record(&volume, "archived")["location"], *archive);

    controller.terminate();
    fs::remove_dir_all(env.export.path(&archive)).unwrap();
    let _controller = env.start();
    until("the record to be dropped", || !env.export.has(&env.record_path(&volume)));
}

#[test]
fn an_erased_volume_leaves_no_record() {
    let (env, _controller) = serving(json!({"onDelete": "delete"}));
    let volume = env.volume("data");
    env.record(&volume, "live");
    env.reclaim(&volume);
    until("no record", || env.export.record_files(&env.cluster.id()).is_empty());
}

#[test]
fn a_missing_or_damaged_record_blocks_nothing_and_proves_nothing() {
    let (env, controller) = serving(json!({"pathPattern": BY_NAME, "onDelete": "delete"}));
    let volumes = ["missing", "empty", "cut", "nested", "oversized", "misplaced", "fifo"].map(|name| env.volume(name));
    volumes.iter().for_each(|volume| drop(env.record(volume, "live")));
    controller.terminate();
    let [missing, empty, cut, nested, oversized, misplaced, fifo] = &volumes;
    for (volume, content) in [(empty, ""), (cut, r#"{"version":1,"pro"#), (nested, &"[".repeat(10_000))] {
        env.export.write(&env.record_path(volume), content);
    }
    env.edit_record(oversized, "live", json!({"padding": "x".repeat(16 * 1024)}));
    env.edit_record(misplaced, "live", json!({"path": "../misplaced"}));
    let file = |volume| env.export.path(&env.record_path(volume));
    [missing, fifo].map(file).iter().for_each(|path| fs::remove_file(path).unwrap());
    nix::unistd::mkfifo(&file(fifo), Mode::S_IRWXU).unwrap();

    let _controller = env.start();
    for volume in &volumes {
        assert_eq!(env.release(volume), Archived, "{}", volume.path);
    }
}

#[test]
fn a_forged_record_erases_nothing() {
    let (env, controller) = serving(json!({"pathPattern": BY_NAME, "archiveRetention": "1h"}));
    let live = env.volume("live");
    env.export.write("photos/cat.jpg", "cat");
    env.export.write("archived-photos/cat.jpg", "cat");
    let archives = ["a", "b", "c", "d", "e", "f", "honest"].map(|name| env.archived(&env.claim(name)));
    controller.terminate();
    let forgeries = [
        json!({"location": "photos"}),
        json!({"path": "photos", "location": "archived-photos"}),
        json!({"location": "live"}),
        json!({"location": ""}),
        json!({"state": "erasing", "path": "photos", "location": "photos"}),
        json!({"state": "creating", "path": "photos", "location": null}),
        json!({}),
    ];
    for ((volume, _), forgery) in archives.iter().zip(forgeries) {
        env.make_overdue(volume);
        env.edit_record(volume, "archived", forgery);
    }

    let _controller = env.start();
    until("the honest record's archive to expire", || !env.export.has(&archives[6].1));
    stays(A_WHILE, "all else is there", || env.export.find("cat").len() == 2 && env.export.has(&live.file(&live.name)));
}

#[test]
fn records_of_other_clusters_and_provisioners_are_never_cleaned_up() {
    let (env, controller) = serving(json!({"archiveRetention": "1h"}));
    let [(ours, ours_at), (theirs, _), (remote, _)] =
        ["ours", "theirs", "remote"].map(|name| env.archived(&env.claim(name)));
    controller.terminate();
    [&ours, &theirs, &remote].iter().for_each(|volume| env.make_overdue(volume));
    env.edit_record(&theirs, "archived", json!({"provisioner": "example.com/other"}));
    let cluster = OTHER_CLUSTER;
    env.edit_record(&remote, "archived", json!({"cluster": cluster}));
    let moved = env.export.record_path(cluster, &remote.name);
    env.export.write(&moved, &env.export.read(&env.record_path(&remote)).unwrap());
    fs::remove_file(env.export.path(&env.record_path(&remote))).unwrap();

    let _controller = env.start();
    until("our archive to expire", || !env.export.has(&ours_at));
    stays(A_WHILE, "the others are there", || {
        [&theirs, &remote].map(|volume| env.data_of(volume)) == [Archived, Archived]
    });
    assert!(env.export.has(&moved) && env.export.has(&env.record_path(&theirs)));
}

#[test]
fn an_unwritable_folder_of_records_is_an_event_and_blocks_nothing() {
    let env = with_class(json!({"onDelete": "delete"}));
    fs::create_dir(env.export.path(".nfs-provisioner")).unwrap();
    env.chmod(".nfs-provisioner", 0o555);
    let _controller = env.start();
    let volume = env.volume("data");
    env.event(&volume.claim.uid, "ProvisioningWarning", &[&env.export.on_server(".nfs-provisioner")]);
    assert_eq!(env.release(&volume), Erased);
}

#[test]
fn a_full_export_never_blocks_a_reclaim() {
    let (env, faults, _controller) = serving_with_faults(json!({}));
    let archived = env.volume("archived");
    let erased = env.filled(&env.claim_with("erased", env.other_class("delete", json!({"onDelete": "delete"}))));
    let needs_space = |write: &FsWrite| ["write", "mkdir"].contains(&&*write.operation);
    faults.intercept(move |write| if needs_space(write) { Answer::Fail(Errno::ENOSPC) } else { Answer::Go });
    env.refused(&env.claim("new"), &["full"]);
    assert_eq!((env.release(&archived), env.release(&erased)), (Archived, Erased));
}

#[test]
fn the_record_of_a_live_volume_is_written_again_without_proof_if_it_is_removed() {
    let (env, _controller) = serving(json!({}));
    let volume = env.volume("data");
    let record = env.record(&volume, "live");
    fs::remove_dir_all(env.export.path(".nfs-provisioner")).unwrap();
    assert_eq!(env.record(&volume, "live"), merged(record, &json!({"proof": "none"})));
}

/// A volume whose PV and claim have come back from a backup, and its overdue archive. No controller runs.
fn back_from_a_backup(env: &TestEnv) -> (Volume, String) {
    let controller = env.start();
    let volume = env.volume("data");
    let pv = env.pv(&volume.name).unwrap();
    env.reclaim(&volume);
    let archive = env.place_of(&volume).unwrap();
    controller.terminate();
    env.make_overdue(&volume);
    let backup = json!({
        "metadata": {"annotations": pv["metadata"]["annotations"]},
        "spec": merged(pv["spec"].clone(), &json!({"claimRef": null})),
    });
    env.pv_with(&volume.name, &volume.path, backup);
    let restored = env.bound(&env.claim_with("data", json!({"spec": {"volumeName": volume.name}})));
    (restored, archive)
}

#[test]
fn a_volume_that_was_moved_back_by_hand_is_recorded_as_live() {
    let env = with_class(json!({"archiveRetention": "1h"}));
    let (volume, archive) = back_from_a_backup(&env);
    let _controller = env.start();
    env.adopted(&volume);
    stays(A_WHILE, "the archive keeps its record", || env.record(&volume, "archived")["location"] == *archive);
    fs::rename(env.export.path(&archive), env.export.path(&volume.path)).unwrap();
    assert_eq!(env.record(&volume, "live")["claim"]["uid"], *volume.claim.uid);
}

#[test]
fn a_volume_that_was_moved_back_by_hand_gets_its_whole_retention_again() {
    let env = with_class(json!({"archiveRetention": "1h"}));
    let (volume, archive) = back_from_a_backup(&env);
    fs::rename(env.export.path(&archive), env.export.path(&volume.path)).unwrap();
    env.delete_claim(&volume.claim);
    until("the PV to be Released", || env.pv(&volume.name).unwrap()["status"]["phase"] == "Released");
    let _controller = env.start();
    env.gone(&volume);
    stays(A_WHILE, "the archive is there", || env.data_of(&volume) == Archived);
}

#[test]
fn a_record_that_another_cluster_has_only_just_written_holds_the_directory() {
    let (env, _controller) = serving(json!({"onDelete": "delete"}));
    let volume = env.volume("data");
    let cluster = OTHER_CLUSTER;
    let theirs = merged(env.record(&volume, "live"), &json!({"cluster": cluster, "pv": "theirs"}));
    env.export.write(&env.export.record_path(cluster, "theirs"), &theirs.to_string());
    assert_eq!(env.release(&volume), InPlace);
}

#[test]
fn a_record_that_is_not_understood_holds_its_paths_and_is_never_changed() {
    let (env, _controller) = serving(json!({"pathPattern": BY_NAME, "onDelete": "delete"}));
    let cases = [
        ("newer", json!({"version": 99})),
        ("oversized", json!({"padding": "x".repeat(16 * 1024)})),
        ("state", json!({"state": "moving"})),
        ("located", json!({"version": 2, "path": "elsewhere", "location": "located/inside"})),
    ];
    env.export.write("elsewhere/file", "theirs");
    for (name, patch) in cases {
        let volume = env.volume(name);
        env.export.write(&volume.file("inside/file"), "theirs");
        let theirs =
            merged(merged(env.record(&volume, "live"), &json!({"cluster": OTHER_CLUSTER, "pv": name})), &patch);
        env.export.write(&env.export.record_path(OTHER_CLUSTER, name), &theirs.to_string());
        assert_eq!(env.release(&volume), InPlace, "{name}");
        env.event(&volume.uid, "VolumeLeft", &["cannot read", OTHER_CLUSTER]);
        assert_eq!(env.export.record(OTHER_CLUSTER, name), Some(theirs));
    }
    env.refused(&env.claim("elsewhere"), &["cannot read"]);
}

#[test]
fn our_own_record_of_a_newer_version_is_never_changed() {
    let (env, controller) = serving(json!({"onDelete": "delete"}));
    let volume = env.volume("data");
    env.record(&volume, "live");
    controller.terminate();
    env.edit_record(&volume, "live", json!({"version": 2}));
    let newer = env.export.read(&env.record_path(&volume));
    let _controller = env.start();
    env.event(&volume.uid, "VolumeWarning", &["newer release", "Upgrade"]);
    assert_eq!(env.release(&volume), InPlace);
    stays(A_WHILE, "the record is as it was", || env.export.read(&env.record_path(&volume)) == newer);
}

#[test]
fn unknown_fields_survive_a_rewrite() {
    let (env, _controller) = serving(json!({}));
    let volume = env.volume("data");
    env.edit_record(&volume, "live", json!({"quota": {"id": 7}, "claim": {"labels": {"app": "db"}}}));
    env.reclaim(&volume);
    let record = env.record(&volume, "archived");
    assert_eq!(
        [&record["quota"]["id"], &record["claim"]["labels"]["app"], &record["proof"]],
        [&json!(7), &json!("db"), &json!("sole")]
    );
}

#[test]
fn a_fixed_shared_path_keeps_one_left_record() {
    let (env, _controller) = serving(json!({"pathPattern": "shared", "onDelete": "delete"}));
    let last = env.volume("last");
    let other = env.namespace("other");
    let volumes = [(&env.id, "a"), (&other, "b"), (&env.id, "c"), (&env.id, "d")]
        .map(|(namespace, name)| env.filled(&env.claim_in(namespace, name, json!({}))));
    volumes.iter().for_each(|volume| env.api.delete(&volume.claim.api_path()));
    volumes.iter().for_each(|volume| env.gone(volume));
    until("one live and one left record", || env.export.record_files(&env.cluster.id()).len() == 2);
    assert_eq!(env.release(&last), Archived);
}

#[test]
fn what_another_install_in_this_cluster_retains_while_we_write_holds_its_path() {
    let (env, faults, _controller) = serving_with_faults(json!({"pathPattern": BY_NAME}));
    let model = env.record(&env.volume("model"), "live");
    let annotated = annotations(json!({"nfs-provisioner/cluster": env.cluster.id()}));
    let pv = env.pv_with(&env.id, "theirs", annotated);
    env.export.write("theirs/file", "theirs");
    stays(2 * A_WHILE, "the folder of records comes to rest", || env.export.has("theirs"));
    env.volume("after-the-rest");

    // While a write of ours is under way, the folder's time cannot show theirs.
    let is_first = std::sync::atomic::AtomicBool::new(true);
    let gate =
        faults.hold(move |write| write.is_of_records() && is_first.swap(false, std::sync::atomic::Ordering::SeqCst));
    env.claim("held");
    gate.reached();
    let theirs = json!({"provisioner": "example.com/other", "pv": env.id, "path": "theirs", "state": "retained", "claim": {"namespace": "other"}});
    env.export.write(&env.export.record_path(&env.cluster.id(), &env.id), &merged(model, &theirs).to_string());
    env.api.delete(&path_of(&pv));
    until("their PV to be gone", || env.pv(&env.id).is_none());
    stays(A_WHILE, "the controller hears of it", || env.export.has("theirs"));
    env.refused(&env.claim("theirs"), &["retained data"]);
    gate.open();
}
