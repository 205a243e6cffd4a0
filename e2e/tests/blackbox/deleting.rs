//! `archives delete` and `archives prune`, run as in the controller's pod.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use nix::errno::Errno;

use crate::steps::*;

fn delete(env: &TestEnv, arguments: &[&str]) -> Outcome {
    env.controller().args(&["archives", "delete", "--yes"]).run(arguments)
}

fn prune(env: &TestEnv, arguments: &[&str]) -> Outcome {
    env.controller().args(&["archives", "prune"]).run(arguments)
}

/// Answers yes to `archives delete --force`, once `meanwhile` has run. Returns the output of the refusal.
fn refused_after(env: &TestEnv, id: &str, meanwhile: impl FnOnce()) -> String {
    let folder = scratch_dir("question");
    let answer = folder.join("answer");
    let script = format!(r#"(until [ -e {0} ]; do sleep 0.1; done; echo y) | "$@""#, answer.display());
    let command =
        env.controller().under(&["sh", "-c", &script, "sh"]).args(&["archives", "delete", id, "--force"]).spawn();
    command.logged(&["[y/N]"]);
    meanwhile();
    std::fs::write(answer, "").unwrap();
    assert!(!command.exited().success(), "{}", command.log());
    command.log()
}

#[test]
fn an_archive_is_erased_only_after_a_yes_and_leaves_an_event() {
    let (env, _controller) = serving(json!({}));
    let [(volume, archive), (other, _)] = ["data", "other"].map(|name| env.archived(&env.claim(name)));
    let id = env.id_of(&archive);
    let ask = |answer| env.controller().run_typing(&["archives", "delete", &id.to_uppercase()], answer);

    assert_says(&ask("").refused(), &["--yes"]);
    assert_says(&ask("n\n").refused(), &["1 directory", "nothing was erased"]);
    assert_says(&delete(&env, &[&id, "--dry-run"]).ok(), &[&id, "archive", "data"]);
    assert_says(&delete(&env, &[&id, "-n", "elsewhere"]).refused(), &["elsewhere"]);
    assert_says(&delete(&env, &[&id, "0123456789ab"]).refused(), &["0123456789ab", "Nothing was erased"]);
    assert_says(&delete(&env, &[&id, "data"]).refused(), &["\"data\"", "12 hexadecimal"]);
    assert_eq!(env.data_of(&volume), Archived);

    assert_says(&ask(" Yes\r\n").ok(), &[&format!("[1/1] {id} data erased")]);
    assert_eq!((env.data_of(&volume), env.data_of(&other)), (Erased, Archived));
    assert_eq!(env.export.record_files(&env.cluster.id()), [format!("{}.json", other.name)]);
    env.event(&volume.uid, "ArchiveDeleted", &[&env.export.on_server(&archive), &id]);
}

#[test]
fn without_proof_it_takes_force_and_what_nobody_has_named_has_no_id() {
    let (env, _controller) = serving(json!({"pathPattern": BY_NAME}));
    env.export.write("older/file", "older than the claim");
    let (_, unproven) = env.archived(&env.claim("older"));
    let leftover = ".nfs-provisioner-erase-pvc-00000000-0000-4000-8000-000000000001";
    for directory in ["archived-by-the-incumbent", leftover, "photos"] {
        env.export.write(&format!("{directory}/file"), "");
    }
    let latin = env.export.dir.join(OsStr::from_bytes(b"archived-caf\xe9"));
    std::fs::create_dir_all(latin.join("inside")).unwrap();
    let ids = [&unproven, "archived-by-the-incumbent", leftover, r"archived-caf\xe9"].map(|path| env.id_of(path));
    assert_eq!(
        row(&env.controller().run(&["volumes", "-o", "json"]).json(), "state", "unexplained")["id"],
        Value::Null
    );

    for id in &ids {
        assert_says(&delete(&env, &[id]).refused(), &[id, "--force"]);
    }
    assert_eq!(env.export.names("").len(), 5);
    let told = delete(&env, &[&ids.each_ref().map(String::as_str)[..], &["--force", "-o", "json"]].concat()).json();
    assert!(ids.iter().all(|id| row(&told, "id", id)["result"] == "erased"), "{told:#}");
    assert_eq!(env.export.names(""), ["photos"]);
    assert_eq!(env.export.record_files(&env.cluster.id()), [""; 0]);
}

#[test]
fn force_erases_nothing_that_is_in_use_or_another_clusters_or_wanted() {
    let (env, _controller) = serving(json!({}));
    let [opened, wanted, foreign] = ["opened", "wanted", "foreign"].map(|name| env.archived(&env.claim(name)));
    env.pv_with(&env.id, &format!("{}/inside", opened.1), json!({}));
    env.claim_with("wanted", of_class("absent"));
    env.claim_with("again", merged(restoring(&env.id_of(&wanted.1)), &of_class("absent")));
    let theirs = merged(env.record(&foreign.0, "archived"), &json!({"cluster": OTHER_CLUSTER}));
    env.export.write(&env.export.record_path(OTHER_CLUSTER, &foreign.0.name), &theirs.to_string());
    // As after a restore of etcd, when the directory of a Bound claim has been archived.
    let bound = env.volume("bound");
    env.record(&bound, "live");
    let only_copy = format!("archived-{}", bound.path);
    std::fs::rename(env.export.path(&bound.path), env.export.path(&only_copy)).unwrap();
    let before = env.export.tree();

    for (path, cause) in
        [(&opened.1, &*env.id), (&wanted.1, "waits"), (&foreign.1, OTHER_CLUSTER), (&only_copy, &bound.name)]
    {
        let id = env.id_of(path);
        eventually("the cache to have the obstacle", || {
            (!delete(&env, &[&id, "--force", "--dry-run"]).success).then_some(())
        });
        assert_says(&delete(&env, &[&id, "--force"]).refused(), &["cannot be erased", cause]);
    }
    assert_eq!(env.export.tree(), before);
}

#[test]
fn what_comes_into_use_while_the_question_waits_is_kept() {
    let (env, _controller) = serving(json!({"pathPattern": BY_NAME, "onDelete": "retain"}));
    let volume = env.volume("data");
    env.reclaim(&volume);
    let told = refused_after(&env, &env.id_of("data"), || drop(env.bound(&env.claim("data"))));
    assert_says(&told, &["was not erased", "in use"]);
    assert_eq!(env.data_of(&volume), InPlace);
}

#[test]
fn a_yes_holds_only_for_the_data_that_was_shown() {
    let (env, _controller) = serving(json!({"pathPattern": BY_NAME}));
    let first = env.volume("data");
    env.api.patch(&first.api_path(), &json!({"metadata": {"annotations": {"nfs-provisioner/onDelete": "retain"}}}));
    env.reclaim(&first);
    let told = refused_after(&env, &env.id_of("data"), || {
        let later = env.volume("data");
        env.export.write("data/later", "");
        env.reclaim(&later);
    });
    assert_says(&told, &["was not erased", "has changed meanwhile"]);
    assert!(env.export.has("data/later"));

    env.export.write("archived-photos/shown", "");
    let move_away = |to| std::fs::rename(env.export.path("archived-photos"), env.export.path(to)).unwrap();
    let told = refused_after(&env, &env.id_of("archived-photos"), || {
        move_away("elsewhere");
        env.export.write("archived-photos/unseen", "");
    });
    assert_says(&told, &["Forcing", "has no record", "has changed meanwhile"]);
    assert!(env.export.has("archived-photos/unseen"));

    let (_, archive) = env.archived(&env.claim("moved"));
    let told = refused_after(&env, &env.id_of(&archive), || {
        std::fs::rename(env.export.path(&archive), env.export.path("rescued")).unwrap();
    });
    assert_says(&told, &["was not erased", "no longer there"]);
}

#[test]
fn force_spares_a_rescued_leftover_and_the_only_copy_of_a_patterned_claim() {
    let (env, _controller) = serving(json!({"pathPattern": BY_NAME}));
    let leftover = ".nfs-provisioner-erase-pvc-00000000-0000-4000-8000-000000000001";
    env.export.write(&format!("{leftover}/file"), "");
    env.export.write(".nfs-provisioner.bak/file", "");
    env.record(&env.volume("bound"), "live");
    std::fs::rename(env.export.path("bound"), env.export.path("archived-bound")).unwrap();
    let ids = [leftover, "archived-bound"].map(|path| env.id_of(path));
    let listed = env.controller().run(&["volumes", "-o", "json"]).json();
    assert_eq!(row(&listed, "path", &env.export.on_server(".nfs-provisioner.bak"))["id"], Value::Null);
    env.pv_with(&env.id, leftover, json!({}));
    let before = env.export.tree();

    for (id, cause) in ids.iter().zip([format!("PV {}", env.id), format!("claim {}/bound", env.id)]) {
        until("the cache to have the obstacle", || !delete(&env, &[id, "--force", "--dry-run"]).success);
        assert_says(&delete(&env, &[id, "--force"]).refused(), &["cannot be erased", &cause]);
    }
    assert_eq!(env.export.tree(), before);
}

#[test]
fn the_plan_refuses_a_directory_that_is_being_copied() {
    let (env, faults, _controller) = serving_with_faults(json!({"onDelete": "retain"}));
    let source = env.volume("source");
    let gate = faults.hold(|write| write.path.contains(".nfs-provisioner-copy-") && write.operation != "mkdir");
    let clone =
        env.claim_with("clone", json!({"spec": {"dataSource": {"kind": "PersistentVolumeClaim", "name": "source"}}}));
    gate.reached();
    env.api.patch(&source.api_path(), &json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}));
    env.api.delete(&source.claim.api_path());
    env.api.delete(&source.api_path());
    env.record(&source, "retained");
    assert_says(&delete(&env, &[&env.id_of(&source.path), "--dry-run"]).refused(), &[&clone.name, "waits"]);
}

#[test]
fn a_directory_that_two_claims_have_left_goes_when_both_are_named() {
    let (env, _controller) = serving(json!({"pathPattern": BY_NAME, "onDelete": "retain"}));
    let volumes = [(); 2].map(|()| {
        let volume = env.volume("data");
        env.reclaim(&volume);
        env.record(&volume, "retained");
        volume
    });
    let listed = env.controller().run(&["volumes", "-o", "json"]).json();
    let [first, second] = volumes.each_ref().map(|volume| text(&row(&listed, "volume", &volume.name)["id"]));
    assert_says(&delete(&env, &[first, "--force"]).refused(), &[&volumes[1].name, "both IDs"]);
    delete(&env, &[first, second, "--force"]).ok();
    assert_eq!(env.export.names(""), [""; 0]);
    until("the records to go", || env.export.record_files(&env.cluster.id()).is_empty());
}

#[test]
fn what_the_server_keeps_is_a_leftover_with_the_same_id() {
    let (env, faults, _controller) = serving_with_faults(json!({}));
    let (volume, archive) = env.archived(&env.claim("data"));
    let id = env.id_of(&archive);
    faults.intercept(|write| {
        if write.operation == "unlink" && !write.is_of_records() { Answer::Fail(Errno::EROFS) } else { Answer::Go }
    });
    assert_says(&delete(&env, &[&id]).refused(), &["only partly erased", "rm -rf"]);
    assert_eq!(env.id_of(&env.place_of(&volume).unwrap()), id);
    faults.intercept(|_| Answer::Go);
    delete(&env, &[&id]).ok();
    assert_eq!(env.export.names(""), [""; 0]);
}

#[test]
fn it_works_where_there_is_no_room_for_a_record_or_even_a_rename() {
    let (env, faults, _controller) = serving_with_faults(json!({}));
    let (volume, archive) = env.archived(&env.claim("data"));
    env.export.write(&format!("{archive}/deep/large"), &"x".repeat(2 << 20));
    let (kept, _) = env.archived(&env.claim("kept"));
    let id = env.id_of(&archive);
    let large = env.export.path(&format!("{archive}/deep/large"));
    faults.intercept(move |write| match (write.phase, &*write.operation) {
        (Phase::Before, "create" | "mkdir" | "write") => Answer::Fail(Errno::ENOSPC),
        (Phase::Before, "rename") if large.exists() => Answer::Fail(Errno::EDQUOT),
        _ => Answer::Go,
    });
    delete(&env, &[&id]).ok();
    assert_eq!((env.data_of(&volume), env.data_of(&kept), env.export.names("").len()), (Erased, Archived, 1));
}

#[test]
fn an_archive_that_lost_files_to_make_room_is_never_restored_as_whole() {
    let (env, faults, _controller) = serving_with_faults(json!({}));
    let (volume, archive) = env.archived(&env.claim("data"));
    faults.intercept(|write| {
        let is_refused = write.operation == "rename" && !write.is_of_records();
        if is_refused { Answer::Fail(Errno::EDQUOT) } else { Answer::Go }
    });
    assert_says(&delete(&env, &[&env.id_of(&archive)]).refused(), &["only partly erased", "snapshots"]);
    env.event(&volume.uid, "ArchiveDeleted", &["partly erased"]);

    faults.intercept(|_| Answer::Go);
    let claim = env.claim_with("again", restoring("data"));
    env.event(&claim.uid, "ProvisioningFailed", &["archive"]);
    delete(&env, &[&env.id_of(&archive), "--force"]).ok();
    assert_eq!(env.export.names(""), [""; 0]);
}

#[test]
fn the_next_leader_finishes_an_erase_that_no_record_tells_of() {
    let (env, faults, controller) = serving_with_faults(json!({"onDelete": "retain"}));
    let volume = env.volume("data");
    env.reclaim(&volume);
    let id = env.id_of(&volume.path);
    let gate =
        faults.hold(|write| write.phase == Phase::After && write.operation == "rename" && !write.is_of_records());
    let command = env.controller().args(&["archives", "delete", "-y", &id]).spawn();
    gate.reached();
    controller.kill();
    assert!(!command.exited().success());
    let _controller = env.start();
    until("the erase to end", || env.export.names("").is_empty());
}

#[test]
fn prune_takes_only_old_archives_with_proof_and_a_possible_date() {
    let (env, controller) = serving(json!({}));
    let elsewhere = env.namespace("other");
    let [old, young, unproven, undated] =
        ["old", "young", "unproven", "undated"].map(|name| env.archived(&env.claim(name)).0);
    let (neighbour, _) = env.archived(&env.claim_in(&elsewhere, "neighbour", json!({})));
    env.export.write("archived-unrecorded/file", "");
    controller.terminate();
    let long_ago = json!({"createdAt": "2020-01-01T00:00:00Z", "releasedAt": "2020-02-01T00:00:00Z"});
    env.edit_record(&old, "archived", long_ago.clone());
    env.edit_record(&neighbour, "archived", long_ago.clone());
    env.edit_record(&unproven, "archived", merged(long_ago, &json!({"proof": "none"})));
    env.edit_record(
        &undated,
        "archived",
        json!({"createdAt": "1970-01-01T00:00:00Z", "releasedAt": "1970-01-02T00:00:00Z"}),
    );
    let _controller = env.start();

    for wrong in ["30", "30m", "0d", "forever"] {
        assert_says(&prune(&env, &["--older-than", wrong, "-y"]).refused(), &["--older-than", "such as 30d"]);
    }
    assert_says(&prune(&env, &["--older-than", "30d", "-n", "", "-y"]).refused(), &["--namespace"]);
    let plan = prune(&env, &["--older-than", "30d", "--dry-run", "-o", "json"]).json();
    let results = ["old", "neighbour", "unproven"].map(|claim| text(&row(&plan, "claim", claim)["result"]));
    assert_eq!((results, plan.as_array().unwrap().len()), (["planned", "planned", "skipped"], 3));

    let pruned = prune(&env, &["--older-than=30D", "-n", &env.id, "--yes"]);
    assert_says(&pruned.stderr, &["Skipping", "--force"]);
    pruned.ok();
    assert_eq!(
        [&old, &young, &unproven, &undated, &neighbour].map(|it| env.data_of(it)),
        [Erased, Archived, Archived, Archived, Archived]
    );
    assert!(env.export.has("archived-unrecorded"));
}

#[test]
fn only_the_leader_deletes() {
    let (env, leader) = serving(json!({}));
    let (volume, archive) = env.archived(&env.claim("data"));
    let id = env.id_of(&archive);
    let in_standby = env.controller().env("POD_NAME", "replica-1");
    let standby = in_standby.spawn();
    standby.ready();
    assert_says(&in_standby.run(&["archives"]).ok(), &[&id]);
    assert_says(&in_standby.run(&["archives", "delete", "-y", &id]).refused(), &["does not lead"]);
    leader.terminate();
    assert_says(&delete(&env, &[&id]).refused(), &["does not run here"]);
    assert_eq!(env.data_of(&volume), Archived);
    standby.logged(&["leading"]);
    in_standby.run(&["archives", "delete", "-y", &id]).ok();
}
