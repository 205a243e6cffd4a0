//! Checks the stand-ins for a misbehaving world. If one did nothing, the tests that use it would pass for no reason.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use e2e::{Clock, Cluster, Proxy, TestEnv, text, until};
use jiff::Timestamp;
use serde_json::json;

use crate::tenant::{LONG_AGO, clone_of, fill, filled, holds, is_erased, record};

#[test]
fn a_backup_brings_back_files_with_their_modes_and_times() {
    for env in [TestEnv::new()].into_iter().chain(e2e::has_fuse().then(TestEnv::ignoring_case)) {
        fill(&env, "old", "mark");
        let backup = env.export.backup();
        env.export.write("old/top", "changed");
        env.export.write("new/file", "");
        fs::set_permissions(env.export.path("old/inner/deep"), Permissions::from_mode(0o777)).unwrap();
        backup.restore();
        assert_eq!(env.export.names(""), ["old"]);
        assert!(holds(&env, "old", "mark"));
        let deep = env.export.path("old/inner/deep").metadata().unwrap();
        assert_eq!((deep.mode() & 0o777, deep.mtime()), (0o750, LONG_AGO));
    }
}

#[test]
fn an_export_can_ignore_case_and_unicode_form() {
    if !e2e::has_fuse() {
        return;
    }
    let env = TestEnv::ignoring_case();
    env.export.write("Caf\u{e9}/file", "content");
    assert_eq!(env.export.read("cafe\u{301}/FILE").as_deref(), Some("content"));
    assert!(fs::create_dir(env.export.path("CAF\u{c9}")).is_err());
    assert_eq!(env.export.names(""), ["Caf\u{e9}"]);

    env.class(json!({"onDelete": "delete"}));
    let controller = env.start();
    let source = filled(&env, "source");
    let copy = env.bound(&env.claim_with("copy", clone_of("source")));
    assert!(holds(&env, &copy.path.to_uppercase(), &source.name));
    env.reclaim(&copy);
    assert!(is_erased(&env, &copy));

    let mount_point = env.export.dir.display().to_string();
    drop((controller, env));
    assert!(!fs::read_to_string("/proc/self/mounts").unwrap().contains(&mount_point));
}

#[test]
fn the_clock_of_a_running_controller_can_be_set() {
    let env = TestEnv::new();
    env.class(json!({}));
    let proxy = Proxy::start(&env.cluster);
    let clock = Clock::right();
    let _controller = env.controller().via(&proxy).with_clock(&clock).start();
    clock.set_to(Timestamp::UNIX_EPOCH);
    let volume = env.bound(&env.claim("data"));
    until("a live record", || record(&env, &volume.name)["state"] == "live");
    until("a renewal in 1970", || {
        text(&env.api.get(&env.lease_path()).unwrap_or_default()["spec"]["renewTime"]).starts_with("1970-")
    });
}

#[test]
fn a_restore_of_etcd_brings_back_what_was_deleted_and_forgets_what_was_made() {
    let env = TestEnv::on(Cluster::start(), &[]);
    env.class(json!({}));
    let backup = env.cluster.backup();
    env.api.delete(&env.class_path());
    let forgotten = env.claim("forgotten");
    env.cluster.restore(&backup);
    assert!(env.api.get(&forgotten.api_path()).is_none());
    let _controller = env.start();
    env.bound(&env.claim("data"));
}
