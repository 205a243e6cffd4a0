//! `volumes`: what is on the export, and what deleting it would do.

use crate::steps::*;

fn list(env: &TestEnv, arguments: &[&str]) -> Value {
    env.controller().args(&["volumes", "-o", "json"]).run(arguments).json()
}

#[test]
fn volumes_says_what_deleting_each_would_do_and_what_else_is_there() {
    let (env, _controller) = serving(json!({"pathPattern": BY_ANNOTATION, "onDelete": "delete"}));
    env.export.write("team/used/file", "older than the claim");
    env.export.write("team/stray\u{1b}[2J/file", "nobody's");
    let at = |name: &str, path: &str| env.filled(&env.claim_at(name, path));
    let live = [at("own", "team/own"), at("used", "team/used"), at("one", "shared"), at("two", "shared")];
    let left = at("left", "shared");
    env.reclaim(&left);
    let retained = env.filled(&env.claim_with("retained", env.other_class("retain", json!({"onDelete": "retain"}))));
    env.reclaim(&retained);
    live.iter().for_each(|volume| drop(env.record(volume, "live")));

    let listed = list(&env, &[]);
    for (volume, fate) in live.iter().zip(["erased", "archived instead", "left in place", "left in place"]) {
        let row = row(&listed, "volume", &volume.name);
        let expected = json!({
            "state": "live", "namespace": env.id, "claim": volume.claim.name,
            "path": env.export.on_server(&volume.path), "requestedBytes": 1 << 20,
        });
        assert!(expected.as_object().unwrap().iter().all(|(field, value)| row[field] == *value), "{row:#}");
        assert!(text(&row["onDelete"]).starts_with(fate), "{row:#}");
    }
    assert_eq!(row(&listed, "state", "left")["volume"], *left.name);
    assert_eq!(row(&listed, "state", "retained")["volume"], *retained.name);
    assert_eq!(row(&listed, "state", "unexplained")["path"], env.export.on_server("team/stray\u{1b}[2J"));

    let table = env.controller().run(&["volumes", "-o", "wide"]).ok();
    assert_says(&table, &[&env.export.on_server("team/own"), "retained", "unexplained"]);
    assert!(!table.contains('\u{1b}'), "{table:?}");
}

#[test]
fn volumes_measures_sorts_and_narrows_and_only_the_leader_writes() {
    let (env, _controller) = serving(json!({}));
    let other = env.namespace("other");
    for (namespace, name, request, used) in
        [(&env.id, "a", "900Mi", 2), (&env.id, "b", "2Gi", 1), (&other, "c", "1Gi", 3)]
    {
        let volume = env.bound(&env.claim_in(namespace, name, requesting(request)));
        env.export.write(&volume.file("big"), &"x".repeat(used << 20));
        env.record(&volume, "live");
    }
    let claims =
        |arguments| list(&env, arguments).as_array().unwrap().iter().map(|row| text(&row["claim"])).collect::<String>();
    assert_eq!(claims(&["--sort", "claim"]), "abc");
    assert_eq!(claims(&["--sort", "requested"]), "bca");
    assert_eq!(row(&list(&env, &["-n", &other]), "state", "live")["usedBytes"], Value::Null);
    assert_eq!(claims(&["--sort", "used", "--measure"]), "cab");

    let faults = FaultServer::start();
    let measured = env.controller().with_faults(&faults).run(&["volumes", "--measure", "-o", "json"]).json();
    assert_eq!(row(&measured, "claim", "c")["usedBytes"].as_u64().map(|bytes| bytes >> 20), Some(3));
    assert!(faults.writes().is_empty());
}

#[test]
fn a_measured_figure_is_kept_and_a_partial_one_marks_its_total() {
    let (env, controller) = serving(json!({}));
    let [whole, closed, deleted] = ["whole", "closed", "deleted"].map(|name| env.volume(name));
    for volume in [&whole, &closed, &deleted] {
        env.export.write(&volume.file("folder/big"), &"x".repeat(2 << 20));
        env.record(volume, "live");
    }
    env.reclaim(&deleted);
    let print = |arguments: &[&str]| env.controller().run(arguments).ok();
    for command in ["volumes", "archives"] {
        assert_says(&print(&[command]), &["not measured"]);
        assert!(!print(&[command, "--measure"]).contains('+'));
        assert_says(&print(&[command]), &["Mi at the last scan"]);
    }
    env.chmod(&closed.file("folder"), 0);
    print(&["volumes", "--measure"]);
    env.chmod(&closed.file("folder"), 0o755);
    controller.terminate();
    let _controller = env.start();
    assert_eq!(row(&list(&env, &[]), "claim", "whole")["usedBytes"].as_u64().map(|bytes| bytes >> 20), Some(2));
    assert_says(&print(&["volumes"]), &["Total: 2 volumes", "Mi+ at the last scan"]);
}

/// A claim's cell of the table.
#[track_caller]
fn cell(env: &TestEnv, claim: &str, header: &str) -> String {
    let table = env.controller().run(&["volumes", "-o", "wide"]).ok();
    let mut lines = table.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    let column = lines.next().unwrap().iter().position(|it| *it == header).expect(&table);
    lines.find(|cells| cells.get(1) == Some(&claim)).expect(&table)[column].into()
}

#[test]
fn volumes_shows_each_ones_kind_and_the_age_of_its_last_snapshot() {
    let env = TestEnv::with_plugin();
    env.class(json!({}));
    let in_tree = format!("{}-in-tree", env.id);
    env.class_with(json!({"metadata": {"name": in_tree}, "provisioner": env.provisioner}));
    let controller = env.start();
    let saved = env.volume("saved");
    env.bound(&env.claim_with("bare", of_class(&in_tree)));
    env.snapshot(&saved);
    let newest = env.snapshot(&saved);
    let taken_at = row(&env.snapshots().into(), "id", &newest)["takenAt"].clone();
    let check = || {
        let listed = list(&env, &[]);
        assert_eq!(
            ["saved", "bare"].map(|claim| &row(&listed, "claim", claim)["lastSnapshotAt"]),
            [&taken_at, &Value::Null]
        );
    };
    check();
    assert!(cell(&env, "saved", "SNAPSHOT").starts_with(|c: char| c.is_ascii_digit()));
    assert_eq!(cell(&env, "bare", "SNAPSHOT"), "-");
    assert_eq!(["saved", "bare"].map(|claim| cell(&env, claim, "KIND")), ["csi", "nfs"]);
    controller.terminate();
    check();
}
