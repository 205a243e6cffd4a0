//! Probes, metrics and logs.

use std::fs;

use crate::steps::*;

#[test]
fn the_three_routes_answer_and_no_other() {
    let (_env, controller) = serving(json!({}));
    controller.ready();
    let statuses = ["/healthz", "/readyz", "/metrics", "/other"].map(|path| controller.http(path).0);
    assert_eq!(statuses, [200, 200, 200, 404]);
    let metrics = controller.http("/metrics").1;
    assert!(metrics.lines().all(|line| line.starts_with('#') || line.starts_with("nfs_provisioner_")), "{metrics}");
}

#[test]
fn metrics_count_operations_and_waiting_claims() {
    let (env, controller) = serving(json!({}));
    env.volume("kept");
    env.archived(&env.claim("gone"));
    for (operation, count) in [("provision", 2.0), ("reclaim", 1.0)] {
        controller.metric_becomes("operations_total", &[("operation", operation), ("result", "success")], count);
        controller.metric_becomes("operation_duration_seconds_count", &[("operation", operation)], count);
    }
    let block = env.claim_with("block", json!({"spec": {"volumeMode": "Block"}}));
    controller.metric_becomes("claims_waiting", &[], 1.0);
    env.delete_claim(&block);
    controller.metric_becomes("claims_waiting", &[], 0.0);

    controller.metric_becomes("export_healthy", &[], 1.0);
    let space = nix::sys::statvfs::statvfs(&env.export.dir).unwrap();
    let size = (space.blocks() * space.fragment_size()) as f64;
    assert_eq!(controller.metric("export_size_bytes", &[]), Some(size));
    assert!(controller.metric("export_free_bytes", &[]).is_some_and(|free| 0.0 < free && free <= size));
}

#[test]
fn a_failed_write_is_counted_told_and_retried() {
    let (env, faults, controller) = serving_with_faults(json!({}));
    faults.intercept(|_| Answer::Fail(nix::errno::Errno::EROFS));
    let claim = env.claim("data");
    env.refused(&claim, &["read-only", &env.export.server_path]);
    let failures = || controller.metric("operations_total", &[("operation", "provision"), ("result", "failure")]);
    until("a counted failure", || failures() >= Some(1.0));
    faults.intercept(|_| Answer::Go);
    env.bound(&claim);
}

#[test]
fn a_missing_mount_path_shows_in_readiness_and_metrics_until_it_is_there() {
    let env = with_class(json!({}));
    fs::remove_dir(&env.export.dir).unwrap();
    let controller = env.controller().spawn();
    let claim = env.claim("data");
    env.refused(&claim, &["MOUNT_PATH"]);
    assert_eq!((controller.http("/readyz").0, controller.metric("export_healthy", &[])), (503, Some(0.0)));
    fs::create_dir(&env.export.dir).unwrap();
    controller.ready();
    env.bound(&claim);
}

#[test]
fn every_line_of_a_json_log_is_an_object() {
    let env = with_class(json!({}));
    let controller = env.controller().env("LOG_FORMAT", "JSON").env("LOG_LEVEL", "debug").start();
    let (volume, _) = env.archived(&env.claim("data"));
    controller.logged(&[&volume.name, "archived"]);
    controller.terminate();
    for line in controller.log().lines() {
        let entry: Value = serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"));
        assert!(entry["level"].is_string() && entry["timestamp"].is_string(), "{line}");
    }
}

#[test]
fn a_tenants_text_cannot_forge_a_line_of_the_log() {
    let (env, controller) = serving(json!({"pathPattern": BY_ANNOTATION}));
    env.refused(&env.claim_at("data", "a\u{1b}[2J\nforged"), &[]);
    controller.logged(&["forged"]);
    assert!(!controller.log().contains('\u{1b}') && !controller.log().contains("\nforged"));
}

#[test]
fn a_warning_names_the_reconcile_that_it_comes_from_in_both_formats() {
    let env = with_class(json!({"onDelete": "unreadable"}));
    env.claim("data");
    let key = format!("{}/data", env.id);
    let warning = |format| {
        let controller = env.controller().env("LOG_FORMAT", format).env("LOG_LEVEL", "warn").spawn();
        controller.logged(&["ProvisioningFailed"])
    };
    assert_says(&warning("text"), &["reconcile{", &key]);
    let entry: Value = serde_json::from_str(&warning("json")).unwrap();
    assert_says(text(&entry["span"]["key"]), &[&key]);
    let fields = ["message", "kind", "name"].map(|field| text(&entry[field]));
    assert_eq!(fields, ["ProvisioningFailed", "PersistentVolumeClaim", "data"]);
}
