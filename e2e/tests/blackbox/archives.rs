//! Listing archives, and their expiry.

use jiff::{SignedDuration, Timestamp};

use crate::steps::*;

#[test]
fn archives_lists_ours_and_the_incumbents_without_a_cluster() {
    let (env, _controller) = serving(json!({"pathPattern": BY_NAMESPACE_AND_NAME, "archiveRetention": "30d"}));
    let (volume, archive) = env.archived(&env.claim("data"));
    let other = env.namespace("other");
    env.archived(&env.claim_in(&other, "logs", json!({})));
    env.volume("live");
    env.export.write("archived-by-the-incumbent\u{1b}[2J/file", "old");
    env.export.write("archived-file", "not a directory");

    let offline = env.controller().env("KUBECONFIG", "/no/such/file").without("PROVISIONER_NAME");
    let listed = offline.run(&["archives", "-o", "json"]).json();
    assert_eq!(listed.as_array().unwrap().len(), 3, "{listed:#}");
    let ours = row(&listed, "path", &env.export.on_server(&archive));
    let expected = json!({
        "namespace": env.id, "claim": "data", "volume": volume.name, "cluster": env.cluster.id(), "recorded": true,
    });
    assert_eq!(merged(ours.clone(), &expected), *ours);
    let [archived_at, expires_at] =
        ["archivedAt", "expiresAt"].map(|field| text(&ours[field]).parse::<Timestamp>().unwrap());
    assert_eq!(expires_at.duration_since(archived_at), SignedDuration::from_hours(30 * 24));
    assert_eq!(row(&listed, "path", &env.export.on_server("archived-by-the-incumbent\u{1b}[2J"))["recorded"], false);

    let table = offline.run(&["archives", "-o", "wide"]).ok();
    assert_says(&table, &[&env.export.on_server(&archive), "archived-by-the-incumbent"]);
    assert!(!table.contains('\u{1b}'), "{table:?}");
    let narrowed = offline.run(&["archives", "-n", &other, "-o", "json"]).json();
    assert_eq!(narrowed, json!([row(&listed, "claim", "logs")]));
}

#[test]
fn a_command_names_a_mount_path_that_is_not_there() {
    let env = TestEnv::new();
    assert_eq!(env.controller().run(&["archives", "-o", "json"]).json(), json!([]));
    for command in ["archives", "recover", "volumes"] {
        assert_says(&env.controller().run(&[command, "--mount-path", "/no/such/mount"]).refused(), &["/no/such/mount"]);
    }
}

#[test]
fn an_archive_expires_only_with_proof_and_when_nothing_uses_it() {
    let (env, controller) = serving(json!({"pathPattern": BY_NAME, "archiveRetention": "1h"}));
    env.export.write("unproven/file", "older than the claim");
    env.export.write("archived-by-the-incumbent/file", "unrecorded");
    let [(due, _), (young, _), (unproven, _), (used, used_at)] =
        ["due", "young", "unproven", "used"].map(|name| env.archived(&env.claim(name)));
    env.pv_with(&format!("{}-reader", env.id), &used_at, json!({}));
    controller.terminate();
    for volume in [&due, &unproven, &used] {
        env.make_overdue(volume);
    }

    let controller = env.start();
    controller.metric_becomes("operations_total", &[("operation", "expire"), ("result", "success")], 1.0);
    assert_eq!(env.data_of(&due), Erased);
    assert!(!env.export.has(&env.record_path(&due)));
    stays(A_WHILE, "the others are there", || env.export.names("").len() == 4);
    assert_eq!([&young, &unproven, &used].map(|volume| env.data_of(volume)), [Archived, Archived, Archived]);
}

#[test]
fn the_longer_of_the_recorded_and_the_live_retention_applies() {
    let (env, _controller) = serving(json!({}));
    let forever = env.archived(&env.claim("forever")).0;
    let quick = env.other_class("quick", json!({"archiveRetention": "8s"}));
    env.annotate_class("archiveRetention", "8s");
    let extended = env.archived(&env.claim("extended")).0;
    env.annotate_class("archiveRetention", "1w");
    let expiring = env.archived(&env.claim_with("expiring", quick)).0;

    until("the last archive to expire", || env.data_of(&expiring) == Erased);
    assert_eq!(env.data_of(&extended), Archived);
    env.annotate_class("archiveRetention", "1s");
    until("the shortened archive to expire", || env.data_of(&extended) == Erased);
    assert_eq!(env.data_of(&forever), Archived);
}

/// Archives a volume for each name, and leaves them overdue with no controller running.
fn overdue<const N: usize>(env: &TestEnv, controller: Controller, names: [&str; N]) -> [Volume; N] {
    let volumes = names.map(|name| env.archived(&env.claim(name)).0);
    controller.terminate();
    volumes.iter().for_each(|volume| env.make_overdue(volume));
    volumes
}

#[test]
fn nothing_expires_while_the_class_is_being_replaced() {
    let (env, controller) = serving(json!({"archiveRetention": "1h"}));
    let [volume] = overdue(&env, controller, ["data"]);
    env.api.delete(&env.class_path());
    let _controller = env.start();
    stays(A_WHILE, "the archive is there", || env.data_of(&volume) == Archived);
    env.class(json!({"archiveRetention": "1s"}));
    until("the archive to expire", || env.data_of(&volume) == Erased);
}

#[test]
fn an_archive_outlasts_its_retention_while_a_claim_waits_for_it() {
    let (env, controller) = serving(json!({"archiveRetention": "1h"}));
    let [wanted, unwanted] = overdue(&env, controller, ["wanted", "unwanted"]);
    let restoring = annotations(json!({"nfs-provisioner/restoreFrom": "wanted"}));
    env.claim_with("new", merged(restoring, &of_class("not-there-yet")));
    let _controller = env.start();
    until("the other archive to expire", || env.data_of(&unwanted) == Erased);
    stays(A_WHILE, "the archive is there", || env.data_of(&wanted) == Archived);
}

#[test]
fn measuring_an_archive_brings_back_no_retention_that_was_removed() {
    let env = with_class(json!({"archiveRetention": "1h", "measureUsage": "false"}));
    let _controller = env.controller().env("USAGE_INTERVAL", "1s").start();
    let (volume, _) = env.archived(&env.claim("data"));
    env.edit_record(&volume, "archived", json!({"retentionSeconds": null}));
    env.annotate_class("measureUsage", "true");
    until("the archive to be measured", || env.record(&volume, "archived")["usage"].is_object());
    assert_eq!(env.record(&volume, "archived")["retentionSeconds"], Value::Null);
}

/// Holds a controller at its fresh read of the class, which comes once an archive has been found due and unused.
fn about_to_expire(env: &TestEnv, proxy: &Proxy) -> (Controller, Gate) {
    let class = env.class_path();
    let gate = proxy.hold(move |request, phase| phase == Phase::Before && request.path.starts_with(&class));
    let controller = env.controller().via(proxy).start();
    gate.reached();
    (controller, gate)
}

#[test]
fn a_pv_that_is_made_on_an_archive_at_the_last_moment_keeps_it() {
    let (env, controller) = serving(json!({"archiveRetention": "1h"}));
    let [volume] = overdue(&env, controller, ["data"]);
    let proxy = Proxy::start(&env.cluster);
    let (_controller, gate) = about_to_expire(&env, &proxy);
    env.pv_with(&env.id, &env.place_of(&volume).unwrap(), json!({}));
    stays(A_WHILE, "the controller waits at the gate", || env.data_of(&volume) == Archived);
    gate.open();
    until("the archive to lose its proof, or go", || {
        env.export.record(&env.cluster.id(), &volume.name).is_none_or(|record| record["proof"] == "shared")
    });
    assert_eq!(env.data_of(&volume), Archived);
}

#[test]
fn a_retention_that_is_removed_from_the_record_at_the_last_moment_keeps_the_archive() {
    let (env, controller) = serving(json!({"archiveRetention": "1h"}));
    let [volume] = overdue(&env, controller, ["data"]);
    let proxy = Proxy::start(&env.cluster);
    let (_controller, gate) = about_to_expire(&env, &proxy);
    env.edit_record(&volume, "archived", json!({"retentionSeconds": null}));
    gate.open();
    stays(A_WHILE, "the archive is there", || env.data_of(&volume) == Archived);
}

#[test]
fn a_due_archive_that_a_claim_keeps_costs_no_request() {
    let (env, controller) = serving(json!({"archiveRetention": "1h"}));
    let [volume] = overdue(&env, controller, ["data"]);
    env.claim_with("data", of_class("not-there-yet"));
    let proxy = Proxy::start(&env.cluster);
    let controller = env.controller().via(&proxy).env("LOG_LEVEL", "debug").start();
    controller.logged(&["advancing a record", "Keep", &volume.name]);
    assert!(!proxy.requests().iter().any(|request| request.path.starts_with(&env.class_path())));
    assert_eq!(env.data_of(&volume), Archived);
}
