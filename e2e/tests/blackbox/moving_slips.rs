//! An administrator's slips in a move, none of which may put a claim on the wrong data or hide the right data.

use std::fs;

use crate::moving::Moving;
use crate::steps::*;

fn leaving(parameters: Value) -> (Moving, Volume) {
    let mut moving = Moving::new(parameters);
    let volume = moving.volume("data");
    moving.leave();
    (moving, volume)
}

#[test]
fn no_copy_does_not_take_an_empty_directory_for_the_data() {
    let (mut moving, volume) = leaving(json!({}));
    fs::create_dir(moving.env.export.path(&volume.path)).unwrap();
    assert_says(&moving.move_all(&["--no-copy"]).refused(), &["is empty", "Leave out --no-copy"]);
    assert!(!moving.is_moved(&volume));
    moving.leave_with(|launch| launch.without("FORMER_MOUNT_PATH"));
    assert_says(&moving.move_all(&["--no-copy", "--dry-run"]).ok(), &["starts with no data"]);
}

#[test]
fn no_copy_does_not_go_back_to_a_stale_copy() {
    let (moving, volume) = leaving(json!({}));
    let Moving { env, former, .. } = &moving;
    moving.move_all(&[]).ok();
    moving.controller.terminate();
    let back = env.controller().serving(former).leaving(&env.export);
    let _controller = back.start();
    assert_says(&back.run(&["move", "-A", "--no-copy", "--yes"]).refused(), &["an earlier move left behind"]);
    assert!(moving.is_moved(&volume));
}

#[test]
fn the_folders_of_an_appliance_stay_where_they_are() {
    let (moving, volume) = leaving(json!({}));
    moving.former.write("#recycle/file", "old");
    moving.env.export.write("#recycle/file", "new");
    moving.move_all(&["--archives"]).ok();
    assert!(moving.is_moved(&volume));
    assert_eq!(moving.env.export.find("new"), ["#recycle/file"]);
    assert_eq!(row(&moving.status()["left"], "state", "foreign")["path"], moving.former.on_server("#recycle"));
}

#[test]
fn the_new_mount_given_as_the_former_moves_nothing() {
    let (mut moving, volume) = leaving(json!({}));
    let mount = moving.env.export.dir.clone();
    moving.leave_with(|launch| launch.env("FORMER_MOUNT_PATH", mount));
    assert_says(&moving.move_all(&[]).refused(), &["has no directory", "FORMER_MOUNT_PATH"]);
    assert!(!moving.is_moved(&volume));
}

#[test]
fn a_server_that_comes_back_does_not_replace_the_record_of_newer_data() {
    let (mut moving, volume) = leaving(json!({}));
    moving.copy_beforehand(&volume.path);
    moving.leave_with(|launch| launch.without("FORMER_MOUNT_PATH"));
    moving.move_all(&["--no-copy"]).ok();
    moving.env.export.write(&volume.file("newer"), "newer");
    moving.env.reclaim(&moving.env.bound(&volume.claim));

    moving.leave();
    until("the old copy to be marked", || moving.former_record(&volume)["stale"] == true);
    moving.move_all(&["--archives"]).ok();
    let env = &moving.env;
    let again = env.claim_with("data", json!({"metadata": {"annotations": {"nfs-provisioner/restore-from": "data"}}}));
    assert!(env.export.has(&env.bound(&again).file("newer")));
}

#[test]
fn a_snapshot_that_somebody_has_copied_badly_is_set_aside() {
    let mut moving = Moving::new(json!({}));
    moving.volume("data");
    let create = ["snapshots", "create", "data", "--yes", "-o", "json"];
    let id = moving.env.controller().serving(&moving.former).run(&create).json()[0]["id"].take();
    moving.leave();
    let command = moving.env.controller();
    assert_eq!(moving.env.snapshots()[0]["exportName"], "former");
    let restore = ["restore", "data", "--from", text(&id), "--yes"];

    // Somebody's own copy of the snapshot lacks the file.
    moving.copy_beforehand(".nfs-provisioner-snapshots");
    let tree = format!(".nfs-provisioner-snapshots/{}/data/{}", moving.env.id, text(&id));
    let file = format!("{tree}/{}", moving.env.export.names(&tree)[0]);
    fs::remove_file(moving.env.export.path(&file)).unwrap();
    moving.env.export.write(&format!("{tree}/theirs"), "theirs");
    assert_says(&moving.move_all(&[]).ok(), &["not equal", "is the archive"]);
    assert!(moving.env.export.has(&file) && moving.env.export.find("theirs")[0].starts_with("archived-"));
    command.run(&restore).ok();
}

#[test]
fn exports_that_lie_one_in_the_other_under_two_addresses_are_not_mixed_up() {
    for is_new_inside in [true, false] {
        let env = with_class(json!({"pathPattern": "${.PVC.name}"}));
        let (outer, inner) = (env.export.dir.clone(), env.export.path("inner"));
        fs::create_dir(&inner).unwrap();
        let (new, former) = if is_new_inside { (&inner, &outer) } else { (&outer, &inner) };
        let former_path = env.former_export().server_path;
        let first = env.controller().env("NFS_PATH", &former_path).env("MOUNT_PATH", former).start();
        let volume = env.bound(&env.claim("inner"));
        let file = former.join("inner/file");
        fs::write(&file, "precious").unwrap();
        first.terminate();

        let launch = env.controller().env("MOUNT_PATH", new);
        let _controller = launch.clone().env("FORMER_NFS_PATH", &former_path).env("FORMER_MOUNT_PATH", former).start();
        let cause = if is_new_inside { "lies inside the directory" } else { "is the old export itself" };
        assert_says(&launch.run(&["move", "inner", "--yes"]).refused(), &[cause]);
        assert_eq!(env.bound(&volume.claim).uid, volume.uid);
        assert_eq!(fs::read_to_string(file).unwrap(), "precious");
    }
}
