//! Listing archives, and their expiry.

use jiff::{SignedDuration, Timestamp};

use crate::steps::*;

#[test]
fn archives_lists_ours_and_the_incumbents_without_a_cluster() {
    let (bed, _controller) = serving(json!({"pathPattern": BY_NAMESPACE_AND_NAME, "archiveRetention": "30d"}));
    let (volume, archive) = bed.archived(&bed.claim("data"));
    let other = bed.namespace("other");
    bed.archived(&bed.claim_in(&other, "logs", json!({})));
    bed.volume("live");
    bed.export.write("archived-by-the-incumbent\u{1b}[2J/file", "old");
    bed.export.write("archived-file", "not a directory");

    let offline = bed.controller().env("KUBECONFIG", "/no/such/file").without("PROVISIONER_NAME");
    let listed = offline.run(&["archives", "-o", "json"]).json();
    assert_eq!(listed.as_array().unwrap().len(), 3, "{listed:#}");
    let ours = row(&listed, "path", &bed.export.on_server(&archive));
    let expected = json!({
        "namespace": bed.id, "claim": "data", "volume": volume.name, "cluster": bed.cluster.id(), "recorded": true,
    });
    assert_eq!(merged(ours.clone(), &expected), *ours);
    let [archived_at, expires_at] =
        ["archivedAt", "expiresAt"].map(|field| text(&ours[field]).parse::<Timestamp>().unwrap());
    assert_eq!(expires_at.duration_since(archived_at), SignedDuration::from_hours(30 * 24));
    assert_eq!(row(&listed, "path", &bed.export.on_server("archived-by-the-incumbent\u{1b}[2J"))["recorded"], false);

    let table = offline.run(&["archives"]).ok();
    assert_says(&table, &[&bed.export.on_server(&archive), "archived-by-the-incumbent"]);
    assert!(!table.contains('\u{1b}'), "{table:?}");
    let narrowed = offline.run(&["archives", "-n", &other, "-o", "json"]).json();
    assert_eq!(narrowed, json!([row(&listed, "claim", "logs")]));
}

#[test]
fn a_command_names_a_mount_path_that_is_not_there() {
    let bed = Bed::new();
    assert_eq!(bed.controller().run(&["archives", "-o", "json"]).json(), json!([]));
    for command in ["archives", "recover", "volumes"] {
        assert_says(&bed.controller().run(&[command, "--mount-path", "/no/such/mount"]).refused(), &["/no/such/mount"]);
    }
}

#[test]
fn an_archive_expires_only_with_proof_and_when_nothing_uses_it() {
    let (bed, controller) = serving(json!({"pathPattern": BY_NAME, "archiveRetention": "1h"}));
    bed.export.write("unproven/file", "older than the claim");
    bed.export.write("archived-by-the-incumbent/file", "unrecorded");
    let [(due, _), (young, _), (unproven, _), (used, used_at)] =
        ["due", "young", "unproven", "used"].map(|name| bed.archived(&bed.claim(name)));
    bed.pv_with(&format!("{}-reader", bed.id), &used_at, json!({}));
    controller.terminate();
    for volume in [&due, &unproven, &used] {
        bed.edit_record(volume, "archived", json!({"releasedAt": "2020-01-01T00:00:00Z"}));
    }

    let controller = bed.start();
    controller.metric_becomes("operations_total", &[("operation", "expire"), ("result", "success")], 1.0);
    assert_eq!(bed.data_of(&due), Erased);
    assert!(!bed.export.has(&bed.record_path(&due)));
    stays(A_WHILE, "the others are there", || bed.export.names("").len() == 4);
    assert_eq!([&young, &unproven, &used].map(|volume| bed.data_of(volume)), [Archived, Archived, Archived]);
}

#[test]
fn the_longer_of_the_recorded_and_the_live_retention_applies() {
    let (bed, _controller) = serving(json!({}));
    let forever = bed.archived(&bed.claim("forever")).0;
    let quick = bed.other_class("quick", json!({"archiveRetention": "8s"}));
    bed.annotate_class("archiveRetention", "8s");
    let extended = bed.archived(&bed.claim("extended")).0;
    bed.annotate_class("archiveRetention", "1w");
    let expiring = bed.archived(&bed.claim_with("expiring", quick)).0;

    until("the last archive to expire", || bed.data_of(&expiring) == Erased);
    assert_eq!(bed.data_of(&extended), Archived);
    bed.annotate_class("archiveRetention", "1s");
    until("the shortened archive to expire", || bed.data_of(&extended) == Erased);
    assert_eq!(bed.data_of(&forever), Archived);
}

/// Archives a volume for each name, and leaves them overdue with no controller running.
fn overdue<const N: usize>(bed: &Bed, controller: Controller, names: [&str; N]) -> [Volume; N] {
    let volumes = names.map(|name| bed.archived(&bed.claim(name)).0);
    controller.terminate();
    volumes.iter().for_each(|it| bed.edit_record(it, "archived", json!({"releasedAt": "2020-01-01T00:00:00Z"})));
    volumes
}

#[test]
fn nothing_expires_while_the_class_is_being_replaced() {
    let (bed, controller) = serving(json!({"archiveRetention": "1h"}));
    let [volume] = overdue(&bed, controller, ["data"]);
    bed.api.delete(&bed.class_path());
    let _controller = bed.start();
    stays(A_WHILE, "the archive is there", || bed.data_of(&volume) == Archived);
    bed.class(json!({"archiveRetention": "1h"}));
    until("the archive to expire", || bed.data_of(&volume) == Erased);
}

#[test]
fn an_archive_outlasts_its_retention_while_a_claim_waits_for_it() {
    let (bed, controller) = serving(json!({"archiveRetention": "1h"}));
    let [wanted, unwanted] = overdue(&bed, controller, ["wanted", "unwanted"]);
    let restoring = annotations(json!({"nfs-provisioner/restoreFrom": "wanted"}));
    bed.claim_with("new", merged(restoring, &of_class("not-there-yet")));
    let _controller = bed.start();
    until("the other archive to expire", || bed.data_of(&unwanted) == Erased);
    stays(A_WHILE, "the archive is there", || bed.data_of(&wanted) == Archived);
}

#[test]
fn measuring_an_archive_brings_back_no_retention_that_was_removed() {
    let bed = with_class(json!({"archiveRetention": "1h", "measureUsage": "false"}));
    let _controller = bed.controller().env("USAGE_INTERVAL", "1s").start();
    let (volume, _) = bed.archived(&bed.claim("data"));
    bed.edit_record(&volume, "archived", json!({"retentionSeconds": null}));
    bed.annotate_class("measureUsage", "true");
    until("the archive to be measured", || bed.record(&volume, "archived")["usage"].is_object());
    assert_eq!(bed.record(&volume, "archived")["retentionSeconds"], Value::Null);
}
