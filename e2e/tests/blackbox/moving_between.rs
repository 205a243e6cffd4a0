//! `move --to` and `move --to-class`, between exports that both go on serving.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use crate::exports::Several;
use crate::steps::*;

fn move_to(several: &Several, claim: &str, export: &str) -> String {
    several.run(&["move", claim, "--to", export, "--yes"]).ok()
}

fn status_of(several: &Several, export: &str) -> Value {
    several.run(&["move", "--status", "--export", export, "-o", "json"]).json()[0].take()
}

#[test]
fn a_volume_moves_there_and_back_with_its_snapshots_and_leaves_archives() {
    let several =
        Several::new(json!({"pathPattern": BY_NAMESPACE_AND_NAME, "autoRestore": "true", "onDelete": "delete"}));
    let Several { env, fast, .. } = &several;
    let volume = env.volume("data");
    plant_variety(&env.export.path(&volume.path));
    env.chmod(&env.id, 0o750);
    let id = env.snapshot(&volume);
    let before = picture(&env.export.path(&volume.path));
    assert_eq!(status_of(&several, "default")["canBeTurnedOff"], false);

    let plan = several.run(&["move", "data", "--to", "fast", "--dry-run"]).ok();
    assert_says(&plan, &["KIND", "snapshot", "Total:", "free"]);
    assert_eq!(fast.names(""), [""; 0]);
    assert_says(&move_to(&several, "data", "fast"), &["Its old directory is the archive", "1 snapshot"]);
    assert!(several.is_on_fast(&volume.claim) && !env.export.has(&volume.path));
    assert_eq!(picture(&fast.path(&volume.path)), before);
    assert_eq!(picture(&env.export.path(env.export.place_of(&several.list("archives")[0]))), before);
    assert_eq!(fast.path(&env.id).metadata().unwrap().mode() & 0o777, 0o750);
    let status = status_of(&several, "default");
    assert_eq!((&status["canBeTurnedOff"], &status["left"]), (&json!(true), &json!([])));
    assert_says(&move_to(&several, "data", "fast"), &["nothing to do"]);

    fast.write(&volume.file("since"), "since");
    move_to(&several, "data", "default");
    assert_eq!(env.export.read(&volume.file("since")).as_deref(), Some("since"));
    assert_eq!(status_of(&several, "fast")["left"], json!([]));
    let first = row(&several.list("archives"), "exportName", "default")["id"].clone();
    assert!(!several.run(&["archives", "delete", text(&first), "--dry-run"]).ok().contains("Forcing"));
    several.run(&["restore", "data", "--from", &id, "--yes"]).ok();
    assert!(!env.export.has(&volume.file("since")));

    // Rule 23: two moves and a restore have left three archives, and none is the claim's last data.
    env.reclaim(&env.recorded_again(&volume));
    let archives = several.list("archives");
    assert_eq!(archives.as_array().unwrap().len(), 3, "{archives:#}");
    let again = env.bound(&env.claim("data"));
    assert_eq!(env.export.names(&again.path), [""; 0]);
    let by_id = env.claim_with("by-id", restoring(text(&row(&archives, "exportName", "fast")["id"])));
    assert!(fast.has(&env.bound(&by_id).file("since")));
}

#[test]
fn what_a_move_leaves_expires_only_while_the_destination_has_the_data_or_its_tombstone() {
    let mut several = Several::new(json!({"pathPattern": BY_NAME, "archiveRetention": "1h", "onDelete": "delete"}));
    let [lost, erased] = ["lost", "erased"].map(|name| several.env.volume(name));
    several.env.snapshot(&lost);
    several.run(&["move", "-A", "--to", "fast", "--yes"]).ok();
    several.env.reclaim(&several.env.bound(&erased.claim));

    // As if the new server had been set back to a state from before that move.
    several.controller.terminate();
    for path in [&*lost.path, ".nfs-provisioner-snapshots"] {
        fs::remove_dir_all(several.fast.path(path)).unwrap();
    }
    let (export, cluster) = (&several.env.export, several.env.cluster.id());
    for file in export.record_files(&cluster) {
        let pv = file.trim_end_matches(".json");
        let due = merged(export.record(&cluster, pv).unwrap(), &json!({"retentionSeconds": 1}));
        export.write(&export.record_path(&cluster, pv), &due.to_string());
    }
    several.restart(json!({}));
    let env = &several.env;
    env.annotate_class("archiveRetention", "1s");
    until("the erased volume's old copy to expire", || env.export.find(&erased.name).is_empty());
    stays(2 * A_WHILE, "the only copies stay", || env.export.find(&lost.name).len() == 2);
    let left = status_of(&several, "default")["left"].take();
    assert_eq!([&row(&left, "kind", "archive")["claim"], &row(&left, "kind", "snapshot")["claim"]], ["lost"; 2]);
    let id = text(&several.list("archives")[0]["id"]).to_owned();
    assert_says(&several.run(&["archives", "delete", &id, "--yes"]).refused(), &["has no other"]);
}

#[test]
fn what_no_copy_leaves_may_be_the_only_copy() {
    let several = Several::new(json!({}));
    let volume = several.env.volume("data");
    several.fast.write(&volume.file("from-the-backup"), "");
    several.run(&["move", "data", "--to", "fast", "--no-copy", "--yes"]).ok();
    assert_eq!(status_of(&several, "default")["left"][0]["state"], "uncompared");
    let id = several.list("archives")[0]["id"].take();
    assert_says(&several.run(&["archives", "delete", text(&id), "--yes"]).refused(), &["only copy"]);
    assert_eq!(several.env.data_of(&volume), Archived);
}

#[test]
fn a_stopped_move_from_another_export_is_set_aside_by_the_next_move_to_its_path() {
    let several = Several::new(json!({"pathPattern": BY_ANNOTATION}));
    let Several { env, fast, .. } = &several;
    let third = env.extra_export("third");
    several.controller.terminate();
    let _controller = env.controller().beside(&[("fast", fast), ("third", &third)]).start();
    let at = annotations(json!({"dir": "same"}));
    let stopped = env.filled(&env.claim_with("stopped", at.clone()));
    env.bound(&several.claim_on_fast("moved", at));
    let pod = env.pod_using("db-0", &stopped.claim, json!({}));
    let to_third =
        |claim| env.controller().as_administrator().args(&["move", claim, "-n", &env.id, "--to=third", "-y"]);
    to_third("stopped").run(&["--restart", "--timeout=1s"]).refused();
    env.end_pod(&pod);
    assert_eq!(third.find(&stopped.name).len(), 1);
    to_third("moved").run(&[]).ok();
    assert!(third.find(&stopped.name)[0].starts_with("archived-"));
}

#[test]
fn a_claim_that_is_made_again_finds_its_retained_data_where_that_was_moved() {
    let several = Several::new(json!({"pathPattern": BY_NAME, "onDelete": "retain"}));
    let volume = several.env.volume("data");
    move_to(&several, "data", "fast");
    several.env.reclaim(&several.env.bound(&volume.claim));
    assert!(several.is_on_fast(&several.env.claim("data")) && several.fast.has(&volume.file(&volume.name)));
}

#[test]
fn an_old_pv_that_comes_back_to_a_serving_export_is_reported() {
    let several = Several::new(json!({}));
    let env = &several.env;
    let pv = env.pv_with(&env.id, "media", json!({}));
    env.export.write("media/film", "film");
    let volume = env.bound(&env.claim_with("media", json!({"spec": {"storageClassName": "", "volumeName": env.id}})));
    several.run(&["adopt", "media", "--yes"]).ok();
    let adopted = env.pv(&volume.name).unwrap();
    move_to(&several, "media", "fast");
    assert!(env.export.has("media/film") && several.fast.has("media/film"));

    let from_git = merged(adopted, &json!({"metadata": {"uid": null, "resourceVersion": null}}));
    until("the old PV to be made again", || {
        env.api.delete(&path_of(&pv));
        env.api.request("PATCH", &path_of(&pv), Some(&json!({"metadata": {"finalizers": null}})));
        env.api.request("POST", "/api/v1/persistentvolumes", Some(&from_git)).status == 201
    });
    env.event(&volume.claim.uid, "VolumeStale", &["stale copy"]);
}

#[test]
fn a_volume_becomes_what_its_class_says_now() {
    let several = Several::with(TestEnv::with_plugin(), json!({}));
    let env = &several.env;
    let name = format!("{}-changing", env.id);
    let class = |patch: Value| env.class_with(merged(json!({"metadata": {"name": name}}), &patch));
    let first = class(json!({"provisioner": env.provisioner}));
    let volume = env.filled(&env.claim_with("data", of_class(&name)));
    let to_class = || several.run(&["move", "data", "--to-class", "--yes"]).ok();
    assert_says(&to_class(), &["nothing to do"]);

    env.api.delete(&path_of(&first));
    let second = class(json!({"mountOptions": ["hard"]}));
    let inode = env.stat(&volume.path).ino();
    until("the class to be seen", || to_class().contains("nothing is copied"));
    let now = env.bound(&volume.claim);
    assert_eq!(
        (&now.pv["spec"]["csi"]["driver"], &now.pv["spec"]["mountOptions"]),
        (&json!(env.driver), &json!(["hard"]))
    );
    assert_eq!(env.stat(&now.path).ino(), inode);

    env.api.delete(&path_of(&second));
    class(json!({"provisioner": env.provisioner, "parameters": {"export": "fast", "onDelete": "delete"}}));
    until("the class to be seen", || to_class().contains("an in-tree PV"));
    let last = env.bound(&volume.claim);
    assert_eq!(last.pv["spec"]["nfs"]["path"], several.fast.on_server(&volume.path));
    assert!(several.fast.has(&volume.file(&volume.name)));
    env.reclaim(&last);
    assert_eq!(env.data_of(&volume), Archived);
}

#[test]
fn a_pod_with_two_claims_is_evicted_once_and_the_binder_is_not_waited_for() {
    let several = Several::new(json!({}));
    let env = &several.env;
    let volumes = ["one", "two"].map(|name| env.volume(name));
    let mounts = volumes
        .each_ref()
        .map(|it| json!({"name": it.claim.name, "persistentVolumeClaim": {"claimName": it.claim.name}}));
    let pod = env.pod_using("db-0", &volumes[0].claim, json!({"spec": {"volumes": mounts}}));
    let command = several
        .launch()
        .as_administrator()
        .args(&["move", "-n", &env.id, "--to", "fast", "--restart", "--yes"])
        .spawn();
    env.evicted(&pod);
    // Both are closed to pods before that one has ended.
    assert!(volumes.iter().all(|volume| env.pv(&volume.name).is_none()));
    let ended = Instant::now();
    env.end_pod(&pod);
    assert!(command.exited().success(), "{}", command.log());
    assert!(volumes.iter().all(|volume| several.is_on_fast(&volume.claim)));
    println!("from the pod's end to Bound: {:?}", ended.elapsed());
    assert!(ended.elapsed() < Duration::from_secs(10), "{:?}", ended.elapsed());
    assert_says(&several.run(&["move", "-n", "nowhere", "--to", "fast", "--yes"]).refused(), &["nowhere"]);
}

#[test]
fn a_suspended_command_closes_no_further_claim() {
    let several = Several::new(json!({}));
    let env = &several.env;
    let volumes = ["one", "two"].map(|name| env.volume(name));
    for volume in &volumes {
        env.pod_using(&volume.claim.name, &volume.claim, json!({}));
    }
    let gate = several.faults.hold(|write| write.path.contains("-move-"));
    let arguments = ["move", "-n", &env.id, "--to", "fast", "--restart", "--timeout=2s", "--yes"];
    let command = several.launch().as_administrator().args(&arguments).spawn();
    gate.reached();
    command.pause();
    gate.open();
    env.event(&volumes[0].claim.uid, "CutOverFailed", &["undone"]);
    stays(A_WHILE, "the second PV is untouched", || {
        env.pv(&volumes[1].name).is_some_and(|pv| pv["metadata"]["uid"] == volumes[1].uid)
    });
    command.resume();
    assert!(!command.exited().success());
    assert_says(&command.log(), &["was not begun"]);
}

#[test]
fn what_is_written_in_a_directory_after_its_move_is_listed_and_needs_force() {
    let several = Several::new(json!({}));
    let [written, quiet] = ["written", "quiet"].map(|name| several.env.volume(name));
    several.run(&["move", "-A", "--to", "fast", "--yes"]).ok();
    std::thread::sleep(A_WHILE + Duration::from_millis(200));
    let archives = several.list("archives");
    let [written, quiet] = [written, quiet].map(|volume| row(&archives, "claim", &volume.claim.name));
    several.env.export.write(&format!("{}/newer", several.env.export.place_of(written)), "only here");

    let left = status_of(&several, "default")["left"].take();
    assert_eq!((&row(&left, "state", "changed")["claim"], left.as_array().unwrap().len()), (&json!("written"), 1));
    let delete = |archive: &Value| several.run(&["archives", "delete", text(&archive["id"]), "--yes"]);
    assert_says(&delete(written).refused(), &["changed since", "--force"]);
    delete(quiet).ok();
}

#[test]
fn a_pod_without_a_claim_and_another_drivers_handle_stop_a_move() {
    let several = Several::new(json!({}));
    let Several { env, fast, .. } = &several;
    let volume = env.volume("data");
    let refusal = || several.run(&["move", "data", "--to", "fast", "--yes"]).refused();
    let mounting = |name: &str, path: String| {
        let inline = json!({"spec": {"volumes": [{"name": "data", "nfs": {"server": "127.0.0.1", "path": path}}]}});
        env.pod_using(name, &volume.claim, inline)
    };
    mounting("backup", env.export.server_path.clone());
    for (name, path) in
        [("source", env.export.on_server(&volume.file("inner"))), ("target", fast.on_server(&volume.path))]
    {
        let pod = mounting(name, path);
        assert_says(&refusal(), &[&format!("{}/{name}", env.id), "without a claim"]);
        env.end_pod(&pod);
    }
    let handle = format!("127.0.0.1#{}#", fast.server_path.trim_start_matches('/'));
    let csi = json!({"driver": "nfs.csi.k8s.io", "volumeHandle": handle});
    let spec = json!({"nfs": null, "csi": csi, "persistentVolumeReclaimPolicy": "Delete"});
    let pv = path_of(&env.pv_with(&format!("{}-theirs", env.id), "", json!({"spec": spec})));
    assert_says(&refusal(), &["-theirs", "Retain"]);
    env.api.patch(&pv, &json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}));
    move_to(&several, "data", "fast");
}

#[test]
fn a_directory_that_an_unfinished_move_has_taken_over_is_said_to_be_that() {
    let several = Several::new(json!({"pathPattern": BY_NAME}));
    several.env.volume("data");
    several.fast.write("data/other", "somebody's only copy");
    several.faults.intercept(|write| match write.operation == "create" && write.path.ends_with("-notes/log") {
        true => Answer::Fail(nix::errno::Errno::EIO),
        false => Answer::Go,
    });
    several.run(&["move", "data", "--to", "fast", "--yes"]).refused();
    let listed = several.run(&["volumes", "-o", "json"]);
    assert_says(&listed.stderr, &[&format!("the files that were at {}", several.fast.on_server("data"))]);
    let rows = listed.json();
    let has_it = |row: &&Value| row["state"] == "moving" && !text(&row["path"]).ends_with("-notes");
    let id = rows.as_array().unwrap().iter().find(has_it).unwrap()["id"].clone();
    let refusal = several.run(&["archives", "delete", text(&id), "--yes"]).refused();
    assert_says(&refusal, &[&several.fast.on_server("data"), "only copy", "old name"]);
}
