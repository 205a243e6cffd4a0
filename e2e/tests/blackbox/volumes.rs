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
fn volumes_measures_sorts_and_narrows_and_writes_nothing() {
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
    assert_eq!(claims(&["--sort", "used", "--measure"]), "cab");
    assert_eq!(row(&list(&env, &["-n", &other]), "state", "live")["usedBytes"], Value::Null);

    let faults = FaultServer::start();
    let measured = env.controller().with_faults(&faults).run(&["volumes", "--measure", "-o", "json"]).json();
    assert_eq!(row(&measured, "claim", "c")["usedBytes"].as_u64().map(|bytes| bytes >> 20), Some(3));
    assert!(faults.writes().is_empty());
}
