//! A claim whose `dataSource` is another claim.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, chown, lchown, symlink};
use std::time::{Duration, UNIX_EPOCH};

use nix::errno::Errno;

use crate::steps::*;

fn by_name() -> Value {
    json!({"pathPattern": BY_NAME, "onDelete": "delete"})
}

fn source(env: &TestEnv) {
    env.bound(&env.claim("source"));
    for file in ["a", "b/c", "b/midway", "d/e/f"] {
        env.export.write(&format!("source/{file}"), file);
    }
}

fn is_midway(write: &FsWrite) -> bool {
    write.path.ends_with("midway")
}

fn content(env: &TestEnv, directory: &str) -> Vec<(String, Option<String>)> {
    let inside = |(path, content): (String, _)| Some((path.strip_prefix(&format!("{directory}/"))?.into(), content));
    env.export.tree().into_iter().filter_map(inside).collect()
}

#[track_caller]
fn assert_whole(env: &TestEnv, clone: &Claim) {
    assert_eq!(content(env, &env.bound(clone).path), content(env, "source"));
    assert!(!env.export.names("").iter().any(|name| name.starts_with('.')), "a partial copy is left");
}

#[test]
fn a_clone_keeps_modes_times_links_and_holes() {
    let (env, _controller) = serving(by_name());
    source(&env);
    let outside = env.outside();
    let path = |name: &str| env.export.path(&format!("source/{name}"));
    symlink(&outside, path("out")).unwrap();
    fs::hard_link(path("a"), path("d/also-a")).unwrap();
    let odd_name = OsStr::from_bytes(b"\xff\n");
    fs::create_dir(path("d").join(odd_name)).unwrap();
    let sparse = File::create(path("sparse")).unwrap();
    sparse.write_all_at(b"middle", 2 << 20).and_then(|()| sparse.set_len(4 << 20)).unwrap();
    for (name, mode) in [("a", 0o4751), ("b/c", 0o400), ("b", 0o2555), ("d/e", 0o1777)] {
        File::open(path(name)).unwrap().set_modified(UNIX_EPOCH + Duration::new(1_000_000_000, 123)).unwrap();
        env.chmod(&format!("source/{name}"), mode);
    }

    assert_whole(&env, &env.claim_with("clone", clone_of("source")));
    for name in ["a", "b", "b/c", "d", "d/e", "out", "sparse"] {
        let [copy, original] = ["clone", "source"].map(|volume| env.stat(&format!("{volume}/{name}")));
        assert_eq!((copy.mode(), copy.modified().unwrap()), (original.mode(), original.modified().unwrap()), "{name}");
        assert_ne!(copy.ino(), original.ino());
    }
    assert_eq!(env.stat("clone/a").ino(), env.stat("clone/d/also-a").ino());
    assert_eq!(fs::read_link(env.export.path("clone/out")).unwrap(), outside);
    assert!(env.stat("clone/sparse").blocks() * 512 < 1 << 20);
    assert!(env.export.path("clone/d").join(odd_name).is_dir());
    assert_untouched(&outside);
}

#[test]
fn a_clone_keeps_owners() {
    if !has_root() {
        return;
    }
    let (env, _controller) = serving_as_owner_of_all(by_name());
    source(&env);
    symlink("a", env.export.path("source/link")).unwrap();
    let names = ["a", "b", "link"];
    names.iter().for_each(|name| lchown(env.export.path("source").join(name), Some(999), Some(70)).unwrap());
    env.chmod("source/a", 0o6755);
    assert_whole(&env, &env.claim_with("clone", clone_of("source")));
    assert_eq!(names.map(|name| env.owner(&format!("clone/{name}"))), [(999, 70); 3]);
    assert_eq!(env.mode("clone/a"), 0o6755);
}

#[test]
fn a_source_that_cannot_be_read_whole_gives_no_volume() {
    if !has_root() {
        return;
    }
    let env = with_class(by_name());
    let _controller = env.start();
    source(&env);
    chown(env.export.path("source/b"), Some(999), None).unwrap();
    env.chmod("source/b", 0o700);
    env.refused(&env.claim_with("clone", clone_of("source")), &[&env.export.on_server("source/b"), "squash"]);
}

#[test]
fn a_clone_is_a_volume_of_its_own_in_any_class() {
    let (env, _controller) = serving(by_name());
    source(&env);
    let class = env.other_class("plain", json!({"onDelete": "delete"}));
    let claims =
        [env.claim_with("same", clone_of("source")), env.claim_with("other", merged(class, &clone_of("source")))];
    let volumes = claims.each_ref().map(|claim| env.bound(claim));
    claims.iter().for_each(|claim| assert_whole(&env, claim));
    volumes.iter().for_each(|volume| env.reclaim(volume));
    assert_eq!((env.export.names(""), content(&env, "source").len()), (vec!["source".into()], 7));
}

#[test]
fn a_clone_waits_for_its_source() {
    let (env, _controller) = serving(by_name());
    env.export.write("source/file", "data");
    let clone = env.claim_with("clone", clone_of("source"));
    until("an event that names the source", || {
        env.events(&clone.uid).iter().any(|e| text(&e["note"]).contains("source"))
    });
    assert_eq!(env.pv(&clone.pv_name()), None);
    env.claim("source");
    assert_whole(&env, &clone);
}

#[test]
fn a_clone_never_lands_on_data_or_inside_its_source() {
    let (env, _controller) = serving(json!({"pathPattern": BY_ANNOTATION}));
    env.filled(&env.claim_at("source", "source"));
    env.export.write("used/file", "older than the claim");
    let before = env.export.tree();
    for (name, path) in [("used", "used"), ("same", "source"), ("inside", "source/copy")] {
        let claim = env.claim_with(name, merged(clone_of("source"), &annotations(json!({"dir": path}))));
        env.refused(&claim, &[&env.export.on_server(path)]);
    }
    assert_eq!(env.export.tree(), before);
}

#[test]
fn a_slow_copy_reports_progress_delays_no_claim_and_survives_a_crash() {
    let (env, faults, controller) = serving_with_faults(by_name());
    source(&env);
    let gate = faults.hold(is_midway);
    let clone = env.claim_with("clone", clone_of("source"));
    gate.reached();
    env.volume("meanwhile");
    env.event(&clone.uid, "Provisioning", &["cop"]);
    assert!(env.pv(&clone.pv_name()).is_none() && !env.export.has("clone"));

    controller.kill();
    fs::remove_file(env.export.path("source/a")).unwrap();
    let _controller = env.start();
    assert_whole(&env, &clone);
}

#[test]
fn a_copy_is_cleaned_up_when_its_claim_is_deleted() {
    let (env, faults, _controller) = serving_with_faults(by_name());
    source(&env);
    let gate = faults.hold(is_midway);
    let clone = env.claim_with("clone", clone_of("source"));
    gate.reached();
    env.delete_claim(&clone);
    gate.open();
    until("only the source to be left", || {
        env.export.names("") == ["source"] && env.export.record_files(&env.cluster.id()).len() == 1
    });
    assert_eq!(env.pv(&clone.pv_name()), None);
}

#[test]
fn a_source_that_vanishes_midway_never_gives_a_partial_volume() {
    let (env, faults, _controller) = serving_with_faults(by_name());
    source(&env);
    // More than is copied at once, so that some are still to be read.
    (0..300).for_each(|number| env.export.write(&format!("source/many/{number}/file"), "data"));
    let gate = faults.hold(|write| write.path.contains("-copy-") && write.path.ends_with("/file"));
    let clone = env.claim_with("clone", clone_of("source"));
    gate.reached();
    fs::remove_dir_all(env.export.path("source")).unwrap();
    gate.open();
    env.refused(&clone, &["source"]);
    env.stays_pending(&clone);
}

#[test]
fn a_full_export_is_an_event_and_the_copy_ends_when_there_is_room() {
    let (env, faults, _controller) = serving_with_faults(by_name());
    source(&env);
    let is_refused = |write: &FsWrite| is_midway(write) && write.operation != "unlink";
    faults.intercept(move |write| if is_refused(write) { Answer::Fail(Errno::ENOSPC) } else { Answer::Go });
    let clone = env.claim_with("clone", clone_of("source"));
    env.refused(&clone, &["full"]);
    faults.intercept(|_| Answer::Go);
    assert_whole(&env, &clone);
}

#[test]
fn a_clone_leaves_out_the_servers_snapshots_and_keeps_a_tenants_files_of_that_name() {
    if !has_root() {
        return;
    }
    let (env, _controller) = serving(by_name());
    source(&env);
    for file in [".snapshot/hourly", "b/.snapshot", "d/.snapshot/own"] {
        env.export.write(&format!("source/{file}"), file);
    }
    env.chmod("source/.snapshot", 0o555);
    let clone = env.bound(&env.claim_with("clone", clone_of("source")));
    env.event(&clone.claim.uid, "ProvisioningWarning", &["source/.snapshot was not copied"]);
    let copied = [".snapshot", "b/.snapshot", "d/.snapshot/own"].map(|file| env.export.has(&format!("clone/{file}")));
    assert_eq!(copied, [false, true, true]);
}

#[test]
fn a_copy_that_cannot_succeed_is_made_again_only_after_a_change() {
    let (env, faults, _controller) = serving_with_faults(by_name());
    source(&env);
    env.chmod("source/d/e", 0o000);
    let clone = env.claim_with("clone", clone_of("source"));
    env.refused(&clone, &[&env.export.on_server("source/d/e"), "starts again"]);
    let copies = || {
        faults
            .writes()
            .iter()
            .filter(|write| write.operation == "mkdir" && write.path.ends_with(&clone.pv_name()))
            .count()
    };
    // Longer than the pause after which a refused claim is looked at again.
    stays(Duration::from_secs(12), "one copy and one warning", || {
        copies() == 1 && env.reasons(&clone.uid).iter().filter(|reason| *reason == "ProvisioningFailed").count() == 1
    });
    env.api.patch(&clone.api_path(), &annotations(json!({"try": "again"})));
    until("a second copy", || copies() == 2 && env.export.names("") == ["source"]);
    env.chmod("source/d/e", 0o755);
    assert_whole(&env, &clone);
}
