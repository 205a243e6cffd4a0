//! Erasing copes with any tree that a tenant can make.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{chown, symlink};

use nix::errno::Errno;
use nix::sys::stat::Mode;

use crate::steps::*;

fn deleting() -> Value {
    json!({"pathPattern": BY_NAME, "onDelete": "delete"})
}

#[track_caller]
fn assert_leaves_nothing(env: &TestEnv, volume: &Volume) {
    env.gone(volume);
    env.event(&volume.uid, "VolumeErased", &[]);
    assert_eq!(env.export.names(""), [""; 0]);
}

fn is_erasing(write: &FsWrite) -> bool {
    write.phase == Phase::Before && write.operation == "unlink" && !write.is_of_records()
}

#[test]
fn a_tree_far_deeper_than_the_descriptor_limit_is_erased() {
    let env = with_class(deleting());
    let _controller = env.controller().under(&["prlimit", "--nofile=128"]).start();
    let volume = env.volume("data");
    env.bury(&volume.path, 3000);
    env.delete_claim(&volume.claim);
    assert_leaves_nothing(&env, &volume);
}

#[test]
fn odd_names_and_kinds_of_file_are_erased_and_links_are_not_followed() {
    let (env, _controller) = serving(deleting());
    let volume = env.volume("data");
    let outside = env.outside();
    let inside = |name: &[u8]| env.export.path("data").join(OsStr::from_bytes(name));
    for name in [&b"\xff\xfe"[..], b"line\nbreak", b"-rf", b"...", b".nfs-provisioner", &[b'x'; 255]] {
        fs::create_dir(inside(name)).unwrap();
        fs::write(inside(name).join(OsStr::from_bytes(name)), "").unwrap();
    }
    (0..3000).for_each(|number| env.export.write(&format!("data/wide/{number}"), ""));
    nix::unistd::mkfifo(&inside(b"fifo"), Mode::S_IRWXU).unwrap();
    fs::hard_link(outside.join("precious"), inside(b"hard")).unwrap();
    for (link, target) in [("out", &*outside), ("up", "..".as_ref()), ("loop", "loop".as_ref())] {
        symlink(target, inside(link.as_bytes())).unwrap();
    }
    env.delete_claim(&volume.claim);
    assert_leaves_nothing(&env, &volume);
    assert_untouched(&outside);
}

#[test]
fn our_own_directories_are_erased_whatever_their_mode() {
    let env = with_class(deleting());
    let _controller = env.start();
    let volume = env.volume("data");
    env.export.write("data/closed/read-only/unsearchable/file", "");
    for (path, mode) in
        [("/closed/read-only/unsearchable", 0o600), ("/closed/read-only", 0o555), ("/closed", 0), ("", 0)]
    {
        env.chmod(&format!("data{path}"), mode);
    }
    env.delete_claim(&volume.claim);
    assert_leaves_nothing(&env, &volume);
}

#[test]
fn a_tenants_private_directory_is_left_with_the_command_that_removes_it() {
    if !has_root() {
        return;
    }
    let env = with_class(deleting());
    let _controller = env.start();
    let volume = env.volume("data");
    env.export.write("data/pgdata/table", "private");
    chown(env.export.path("data/pgdata"), Some(999), Some(999)).unwrap();
    env.chmod("data/pgdata", 0o700);

    assert_eq!(env.release(&volume), Erased);
    let leftover = format!(".nfs-provisioner-erase-{}", volume.name);
    env.event(&volume.uid, "VolumeNotFullyErased", &["pgdata", "rm -rf", &env.export.on_server(&leftover)]);
    assert_eq!(env.export.find("private"), [format!("{leftover}/pgdata/table")]);
    assert!(env.export.names(&env.bound(&env.claim("data")).path).is_empty());
    let listed = env.controller().run(&["volumes", "-o", "json"]).json();
    assert_eq!(row(&listed, "volume", &volume.name)["state"], "leftover");
}

#[test]
fn an_open_file_is_retried_and_its_path_is_free_meanwhile() {
    let (env, faults, _controller) = serving_with_faults(deleting());
    let volume = env.volume("data");
    env.export.write("data/.nfs000000000000000100000001", "open");
    let is_open = |write: &FsWrite| is_erasing(write) && write.path.contains(".nfs0000");
    faults.intercept(move |write| if is_open(write) { Answer::Fail(Errno::EBUSY) } else { Answer::Go });
    env.delete_claim(&volume.claim);
    env.event(&volume.uid, "VolumeFailedDelete", &["open"]);
    let next = env.volume("data");
    assert!(env.pv(&volume.name).is_some());

    faults.intercept(|_| Answer::Go);
    env.gone(&volume);
    assert_eq!((env.export.names(""), env.data_of(&next)), (vec!["data".into()], InPlace));
}

#[test]
fn a_file_that_the_server_holds_open_is_retried() {
    let (env, faults, _controller) = serving_with_faults(deleting());
    for (name, errno) in [("busy", Errno::EBUSY), ("running", Errno::ETXTBSY)] {
        let volume = env.volume(name);
        env.export.write(&volume.file("inner/held"), "open");
        let is_open = |write: &FsWrite| is_erasing(write) && write.path.ends_with("/held");
        faults.intercept(move |write| if is_open(write) { Answer::Fail(errno) } else { Answer::Go });
        env.delete_claim(&volume.claim);
        env.event(&volume.uid, "VolumeFailedDelete", &["inner/held", "still open"]);
        faults.intercept(|_| Answer::Go);
        assert_leaves_nothing(&env, &volume);
    }
}

#[test]
fn a_file_that_is_a_mount_point_is_given_up() {
    let (env, controller) = serving(deleting());
    let volume = env.volume("data");
    let outside = env.outside();
    controller.terminate();
    let mount = format!("touch data/mounted && mount --bind {}/precious data/mounted", outside.display());
    let Some(launch) = after_mounting(&env, &mount) else { return };
    let _controller = launch.start();
    assert_eq!(env.release(&volume), Erased);
    env.event(&volume.uid, "VolumeNotFullyErased", &["mounted (another mount)"]);
    assert_untouched(&outside);
}

#[test]
fn a_directory_that_is_a_mount_point_on_the_server_is_given_up() {
    let (env, faults, _controller) = serving_with_faults(deleting());
    let volume = env.volume("data");
    fs::create_dir(env.export.path("data/covered")).unwrap();
    faults.intercept(|write| if write.path.ends_with("/covered") { Answer::Fail(Errno::EBUSY) } else { Answer::Go });
    assert_eq!(env.release(&volume), Erased);
    env.event(&volume.uid, "VolumeNotFullyErased", &["covered (another mount)"]);
}

#[test]
fn a_read_only_snapshot_folder_is_skipped() {
    let (env, faults, _controller) = serving_with_faults(deleting());
    let volume = env.volume("data");
    env.export.write("data/.snapshot/hourly/file", "yesterday");
    faults.intercept(|write| if write.path.contains(".snapshot") { Answer::Fail(Errno::EROFS) } else { Answer::Go });
    assert_eq!(env.release(&volume), Erased);
    assert_eq!(env.export.find("yesterday").len(), 1);
}

#[test]
fn an_erase_delays_no_claim_and_resumes_after_a_restart() {
    let (env, faults, controller) = serving_with_faults(deleting());
    let old = env.volume("data");
    let gate = faults.hold(is_erasing);
    env.delete_claim(&old.claim);
    gate.reached();
    let new = env.volume("data");
    assert_eq!(env.data_of(&old), Elsewhere(format!(".nfs-provisioner-erase-{}", old.name)));

    controller.kill();
    let _controller = env.start();
    env.gone(&old);
    assert_eq!((env.data_of(&old), env.data_of(&new)), (Erased, InPlace));
}

#[test]
fn a_volume_whose_erase_was_stopped_and_undone_is_reclaimed_afresh() {
    let (env, faults, _controller) = serving_with_faults(deleting());
    let volume = env.volume("data");
    let unlinks = |write: &FsWrite| is_erasing(write) && write.operation == "unlink";
    faults.intercept(move |write| if unlinks(write) { Answer::Fail(Errno::EIO) } else { Answer::Go });
    env.delete_claim(&volume.claim);
    env.event(&volume.uid, "VolumeFailedDelete", &[]);
    let rescue =
        merged(json!({"spec": {"claimRef": null}}), &annotations(json!({"nfs-provisioner/onDelete": "archive"})));
    env.api.patch(&volume.api_path(), &rescue);
    env.record(&volume, "leftover");
    let rebound = env.bound(&env.claim_with("again", json!({"spec": {"volumeName": volume.name}})));
    env.adopted(&rebound);
    let leftover = format!(".nfs-provisioner-erase-{}", volume.name);
    std::fs::rename(env.export.path(&leftover), env.export.path("data")).unwrap();
    assert_eq!(env.release(&rebound), Archived);
}
