//! The leader measures each volume.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, symlink};

use crate::steps::*;

const MIB: usize = 1 << 20;

fn often(launch: Launch) -> Controller {
    launch.env("USAGE_INTERVAL", "1s").start()
}

fn figure(controller: &Controller, volume: &Volume, name: &str) -> Option<f64> {
    let claim = &volume.claim;
    let labels =
        [("namespace", &*claim.namespace), ("persistentvolumeclaim", &claim.name), ("persistentvolume", &volume.name)];
    controller.metric(&format!("volume_{name}"), &labels)
}

fn fill(env: &TestEnv, volume: &Volume, file: &str, mebibytes: usize) {
    env.export.write(&volume.file(file), &"x".repeat(mebibytes * MIB));
}

/// Directories and small files add a little, which depends on the filesystem.
#[track_caller]
fn await_usage(controller: &Controller, volume: &Volume, mebibytes: usize) {
    let whole = || figure(controller, volume, "used_bytes").map(|bytes| bytes as usize / MIB);
    until(&format!("{} to use {mebibytes} MiB", volume.claim.name), || whole() == Some(mebibytes));
}

#[test]
fn hard_links_are_split_and_holes_symlinks_and_the_servers_snapshots_do_not_count() {
    if !has_root() {
        return;
    }
    let env = with_class(json!({}));
    let controller = often(env.controller());
    let [volume, neighbour] = ["data", "neighbour"].map(|name| env.bound(&env.claim_with(name, requesting("1Gi"))));
    let path = |name: &str| env.export.path(&volume.file(name));
    fill(&env, &volume, "sub/.snapshot/a-tenants", 1);
    fill(&env, &volume, ".snapshot/hourly", 8);
    env.chmod(&volume.file(".snapshot"), 0o555);
    fill(&env, &neighbour, "linked", 4);
    fs::hard_link(env.export.path(&neighbour.file("linked")), path("linked")).unwrap();
    File::create(path("sparse")).unwrap().set_len(1 << 30).unwrap();
    symlink(env.export.path(&neighbour.path), path("link")).unwrap();

    await_usage(&controller, &volume, 3);
    await_usage(&controller, &neighbour, 2);
    until("the inodes of the whole tree", || figure(&controller, &volume, "used_inodes") == Some(7.0));
    assert_eq!(figure(&controller, &volume, "requested_bytes"), Some(f64::from(1 << 30)));
    assert_eq!(figure(&controller, &volume, "usage_partial"), Some(0.0));
}

#[test]
fn figures_survive_a_restart_and_go_with_their_volume() {
    let env = with_class(json!({}));
    let controller = often(env.controller());
    let volume = env.volume("data");
    fill(&env, &volume, "big", 2);
    until("a recorded figure", || env.record(&volume, "live")["usage"]["bytes"].as_u64() >= Some(2 << 20));
    controller.kill();
    fill(&env, &volume, "unseen", 1);

    let controller = env.controller().env("USAGE_INTERVAL", "6h").start();
    await_usage(&controller, &volume, 2);
    assert!(figure(&controller, &volume, "usage_age_seconds").is_some_and(|age| age < 600.0));
    env.reclaim(&volume);
    until("the series to go", || !controller.http("/metrics").1.contains(&volume.name));
    controller.metric_becomes("archives", &[], 1.0);
    assert!(controller.metric("archives_used_bytes", &[]) >= Some(f64::from(2 << 20)));
}

#[test]
fn a_volume_past_its_request_is_warned_once_for_each_crossing() {
    let env = with_class(json!({}));
    let controller = often(env.controller());
    let volume = env.volume("data");
    let warnings = || env.reasons(&volume.claim.uid).iter().filter(|reason| *reason == "VolumeOverRequest").count();
    fill(&env, &volume, "big", 2);
    until("a warning", || warnings() == 1);
    until("a recorded crossing", || env.record(&volume, "live")["usage"]["overRequest"] == true);
    controller.terminate();
    let controller = often(env.controller());
    fill(&env, &volume, "big", 3);
    await_usage(&controller, &volume, 3);
    assert_eq!(warnings(), 1);

    fill(&env, &volume, "big", 0);
    await_usage(&controller, &volume, 0);
    fill(&env, &volume, "big", 2);
    until("a second warning", || warnings() == 2);
}

#[test]
fn a_tree_that_is_only_partly_readable_is_marked_and_left_as_it_is() {
    let env = with_class(json!({}));
    let controller = often(env.controller());
    let volume = env.volume("data");
    fill(&env, &volume, "closed/big", 2);
    env.chmod(&volume.file("closed"), 0);
    until("a partial figure", || figure(&controller, &volume, "usage_partial") == Some(1.0));
    assert_eq!(env.stat(&volume.file("closed")).mode() & 0o777, 0);
}

#[test]
fn a_tree_past_the_depth_limit_is_marked_as_partly_measured() {
    let env = with_class(json!({}));
    let controller = often(env.controller());
    let (deep, too_deep) = (env.bound(&env.claim("deep")), env.bound(&env.claim("too-deep")));
    env.bury(&deep.path, 250);
    env.bury(&too_deep.path, 500);
    until("the inodes of the whole tree", || figure(&controller, &deep, "used_inodes") == Some(252.0));
    assert_eq!(figure(&controller, &deep, "usage_partial"), Some(0.0));
    until("a partial figure", || figure(&controller, &too_deep, "usage_partial") == Some(1.0));
}

#[test]
fn a_class_can_turn_measuring_off() {
    let env = with_class(json!({"measureUsage": "false"}));
    let controller = often(env.controller());
    let unmeasured = env.volume("unmeasured");
    await_usage(&controller, &env.bound(&env.claim_with("measured", env.other_class("on", json!({})))), 0);
    stays(A_WHILE, "no figure", || figure(&controller, &unmeasured, "used_bytes").is_none());
}
