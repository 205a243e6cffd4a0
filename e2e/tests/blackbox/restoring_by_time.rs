//! `CLAIM@TIME` for tenants, `restore --at`, and snapshots of several claims.

use crate::steps::*;

/// A snapshot of each of these dates, whose `file` has that date in it.
fn history<const N: usize>(env: &TestEnv, volume: &Volume, dates: [&str; N]) -> [String; N] {
    dates.map(|date| {
        env.export.write(&volume.file("file"), date);
        let id = env.snapshot(volume);
        edit_snapshot(env, volume, &id, json!({"takenAt": date}));
        id
    })
}

#[test]
fn a_tenant_names_a_snapshot_by_its_time_and_hears_what_there_is() {
    let (env, _controller) = serving(json!({"timeZone": "America/New_York"}));
    let volume = env.volume("data");
    let dates = ["2026-03-01T03:00:00.5Z", "2026-03-01T20:00:00Z", "2026-03-05T00:00:00Z"];
    let ids = history(&env, &volume, dates);
    let asked = ["data@2026-02-28", " Data@2026-03-01T03:00:00Z\n", "data@2026-03-01 15:00", "data@LATEST"];
    for (number, (text, date)) in asked.into_iter().zip([dates[0], dates[0], dates[1], dates[2]]).enumerate() {
        let copy = env.bound(&env.claim_with(&format!("copy-{number}"), restoring(text)));
        assert_eq!(env.export.read(&copy.file("file")).as_deref(), Some(date), "{text}");
    }
    let newest = format!("{} (data@2026-03-05T00:00:00Z)", ids[2]);
    for (name, text) in
        [("early", "data@2026-02-27"), ("slip", "dtaa@latest"), ("plain", "dtaa"), ("id", "0123456789ab")]
    {
        env.refused(&env.claim_with(name, restoring(text)), &[text, &newest, &ids[0]]);
    }
    env.refused(&env.claim_with("odd", restoring("data@yesterday")), &["data@yesterday", "CLAIM@latest"]);
    env.refused(&env.claim_in(&env.namespace("other"), "data", restoring("data@latest")), &["has no snapshots"]);

    // Rule 8: those of an earlier namespace of this name need their ID.
    ids.iter().for_each(|id| edit_snapshot(&env, &volume, id, json!({"namespaceUid": OTHER_CLUSTER})));
    let later = env.claim_with("later", restoring("data@latest"));
    env.refused(&later, &["has no snapshots"]);
    env.delete_claim(&later);
    assert_says(
        &env.controller().run(&["restore", "data", "--at", "latest", "--yes"]).refused(),
        &["has no snapshots"],
    );
    ids.iter().for_each(|id| edit_snapshot(&env, &volume, id, json!({"namespaceUid": null})));
    env.bound(&env.claim_with("known-by-its-record", restoring("data@latest")));
    ids.iter().for_each(|id| edit_snapshot(&env, &volume, id, json!({"pv": "pvc-erased"})));
    env.refused(&env.claim_with("unknown", restoring("data@latest")), &["has no snapshots"]);
    env.bound(&env.claim_with("by-id", restoring(&ids[0])));
}

#[test]
fn a_copy_of_the_latest_does_not_start_again_for_a_newer_snapshot() {
    let (env, faults, _controller) = serving_with_faults(json!({}));
    let volume = env.volume("data");
    history(&env, &volume, ["2026-03-01T00:00:00Z"]);
    let gate = faults.hold(|write| write.operation == "utimes" && write.path.contains("-copy-pvc-"));
    let claim = env.claim_with("copy", restoring("data@latest"));
    gate.reached();
    env.export.write(&volume.file("file"), "newer");
    env.snapshot(&volume);
    gate.open();
    assert_eq!(env.export.read(&env.bound(&claim).file("file")).as_deref(), Some("2026-03-01T00:00:00Z"));
}

#[test]
fn an_app_with_two_claims_is_snapshotted_together_and_restored_to_one_time() {
    let (env, _controller) = serving(json!({}));
    let volumes = ["db", "uploads"].map(|name| env.volume(name));
    let write = |mark| volumes.iter().for_each(|volume| env.export.write(&volume.file("file"), mark));
    let marks = || volumes.each_ref().map(|volume| env.export.read(&volume.file("file")).unwrap());
    let run = |arguments: &[&str]| env.controller().run(&[arguments, &["--yes"]].concat());
    write("first");
    run(&["snapshots", "create", "-n", &env.id]).ok();
    let rows = env.snapshots();
    assert!(rows.len() == 2 && rows[0]["takenAt"] == rows[1]["takenAt"], "{rows:#?}");
    let then = format!("{}Z", &text(&rows[0]["takenAt"])[..19]);
    std::thread::sleep(std::time::Duration::from_secs(1));
    write("second");
    run(&["snapshots", "create", "db", "uploads", "db"]).ok();
    assert_says(&run(&["snapshots", "create", "db", "uplaods"]).refused(), &["no claim", "uplaods"]);
    assert_says(&run(&["snapshots", "create", "-n", "nowhere"]).refused(), &["nowhere has no claim"]);
    assert_eq!(env.snapshots().len(), 4);
    write("third");

    let both = ["db", "uploads"].map(|name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}}));
    let pod = env.pod_using("app", &volumes[0].claim, json!({"spec": {"volumes": both}}));
    let plan = |arguments: &[&str]| {
        env.controller().as_administrator().run(&[arguments, &["-n", &env.id, "--restart", "--dry-run"]].concat())
    };
    let wrong = plan(&["restore", "db", "--from", text(&rows[1]["id"])]).ok();
    assert_says(&wrong, &["of another claim, uploads", "pods also use uploads"]);
    assert_says(&plan(&["restore", "db", "uploads", "--at", &then]).refused(), &["/app uses it", "Scale the app down"]);
    env.end_pod(&pod);

    assert_says(&run(&["restore", "db", "uploads", "--at", "2020-01-01"]).refused(), &["no snapshot that fits", "db@"]);
    assert_says(&run(&["restore", "db", "uploads", "--at", "yesterday"]).refused(), &["--at", "2027-03-01"]);
    assert_says(&run(&["restore", "db", "uploads", "--from", text(&rows[0]["id"])]).refused(), &["--at"]);
    assert_eq!(marks(), ["third"; 2]);
    for (time, mark) in [(&*then, "first"), ("latest", "second")] {
        run(&["restore", "db", "uploads", "--at", time]).ok();
        assert_eq!(marks(), [mark; 2]);
    }
    std::thread::sleep(std::time::Duration::from_secs(1));
    run(&["snapshots", "create", "db"]).ok();
    assert_says(&run(&["restore", "db", "uploads", "--at", "latest", "--dry-run"]).stderr, &["not taken together"]);
}

#[test]
fn only_an_administrator_who_names_the_namespace_restores_across_it() {
    let (env, _controller) = serving(json!({}));
    let source = env.volume("data");
    let id = env.snapshot(&source);
    let staging = env.bound(&env.claim_in(&env.namespace("staging"), "data", json!({})));
    let claim = format!("{}/data", staging.claim.namespace);
    let restore = |from: &str| env.controller().run(&["restore", &claim, "--from", from, "--yes"]);
    assert_says(&restore(&id).refused(), &["NAMESPACE/ID"]);
    assert_says(&restore(&format!("{}/{id}", env.id)).ok(), &[&format!("another claim, {}/data", env.id)]);
    assert!(env.export.has(&staging.file(&source.name)));
}

#[test]
#[ignore = "slow"]
fn a_snapshot_that_waits_for_another_is_dated_when_its_turn_comes() {
    let (env, controller) = serving(json!({}));
    let volume = env.volume("data");
    env.export.write(&volume.file(&format!("{}file", "folder/".repeat(5))), "data");
    controller.terminate();
    let _controller = e2e::SlowExport::new(&env.export, 100).controller(&env).start();
    let commands = [(); 2].map(|()| env.controller().args(&["snapshots", "create", "data", "--yes"]).spawn());
    for command in &commands {
        assert!(e2e::within(std::time::Duration::from_mins(3), "a snapshot", || command.status()).success());
    }
    let rows = env.snapshots();
    let [one, other] = [0, 1].map(|row| text(&rows[row]["takenAt"]).parse::<jiff::Timestamp>().unwrap().as_second());
    assert!(one.abs_diff(other) >= 9, "{rows:#?}");
}
