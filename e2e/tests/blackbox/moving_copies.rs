//! Rules 21 to 23: a move meets copies that others have made, and its own from earlier moves.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::moving::Moving;
use crate::steps::*;

fn snapshot_on_former(moving: &Moving, claim: &str) -> String {
    let create = ["snapshots", "create", claim, "--yes", "-o", "json"];
    text(&moving.env.controller().serving(&moving.former).run(&create).json()[0]["id"]).into()
}

#[test]
fn all_arrives_on_a_third_export_after_a_move_and_a_move_back() {
    let mut moving = Moving::new(json!({}));
    let [live, archived] = ["live", "archived"].map(|name| moving.volume(name));
    snapshot_on_former(&moving, "live");
    moving.env.reclaim(&archived);
    moving.former.write("folder/file", "unrecorded");
    moving.leave();
    moving.move_all(&["--archives"]).ok();
    moving.controller.terminate();

    let Moving { env, former, .. } = &moving;
    let third = env.extra_export("third");
    for (to, from) in [(former, &env.export), (&third, former)] {
        let launch = env.controller().serving(to).leaving(from);
        let controller = launch.start();
        let left = || launch.run(&["move", "--status", "-o", "json"]).json()[0]["left"].take();
        if std::ptr::eq(to, &third) {
            ["archive", "snapshot", "unrecorded", "volume"]
                .iter()
                .for_each(|kind| assert_says(&left().to_string(), &[kind]));
        }
        launch.run(&["move", "-A", "--archives", "--yes"]).ok();
        assert_eq!(left(), json!([]));
        controller.terminate();
    }
    let copies = third.find(&live.name);
    assert!(
        copies.contains(&live.file(&live.name)) && copies.iter().any(|it| it.contains("-snapshots/")),
        "{copies:?}"
    );
    assert!(third.has(&format!("archived-{}", archived.file(&archived.name))) && third.has("folder/file"));
}

#[test]
fn a_copy_that_was_made_ahead_may_be_the_only_good_one() {
    let mut moving = Moving::new(json!({}));
    let volume = moving.volume("data");
    moving.copy_beforehand(".");
    fs::remove_file(moving.former.path(&volume.file(&volume.name))).unwrap();
    moving.leave();
    assert_says(&moving.move_all(&[]).ok(), &["set aside", "1 file or folder"]);
    assert!(moving.is_moved(&volume));
    assert_eq!(moving.env.data_of(&volume), Archived);
}

#[test]
fn a_claim_that_is_made_again_never_gets_the_copy_that_was_made_ahead() {
    for (is_made_before_the_move, auto_restore) in [(false, false), (false, true), (true, true)] {
        let mut moving = Moving::new(json!({"pathPattern": BY_NAME, "autoRestore": auto_restore.to_string()}));
        let volume = moving.volume("data");
        moving.copy_beforehand(".");
        moving.former.write("data/friday", "friday");
        if !is_made_before_the_move {
            moving.leave();
        }
        moving.env.reclaim(&volume);
        let again = moving.env.claim("data");
        if is_made_before_the_move {
            moving.env.bound(&again);
            moving.leave();
        } else {
            moving.env.event(&again.uid, "Provisioning", &["former export", "move"]);
        }
        moving.command(&[&format!("{}/data", moving.env.id), "--archives"]).run(&[]).ok();
        let again = moving.env.bound(&again);
        assert!(moving.is_moved(&again));
        let expected = if auto_restore { vec!["friday", &volume.name] } else { vec![] };
        assert_eq!(moving.env.export.names("data"), expected, "{is_made_before_the_move}");
    }
}

#[test]
fn snapshots_leave_a_full_export_and_need_no_room_if_they_were_copied_ahead() {
    let mut moving = Moving::new(json!({}));
    let volume = moving.volume("data");
    let ahead = snapshot_on_former(&moving, "data");
    moving.copy_beforehand(".nfs-provisioner-snapshots");
    let ids = [ahead.clone(), snapshot_on_former(&moving, "data"), snapshot_on_former(&moving, "data")];
    let file = format!(".nfs-provisioner-snapshots/{}/data/{ahead}/{}", moving.env.id, volume.name);
    let inode = moving.env.stat(&file).ino();
    if !has_user_namespaces() {
        return;
    }
    // It takes no write at all, which is the worst that a full export does.
    let read_only = format!("mount --bind -o ro '{0}' '{0}'", moving.former.dir.display());
    moving.leave_with(|launch| launch.after_mounting(&read_only));
    assert_says(&moving.move_all(&[]).ok(), &["1 is there already", "copied 3 snapshots"]);
    let rows = moving.env.snapshots();
    assert_eq!(
        Vec::from_iter(rows.iter().filter(|row| row["exportName"] == "default").map(|row| text(&row["id"]))),
        ids
    );
    assert_eq!((moving.env.stat(&file).ino(), moving.left()), (inode, vec![]));
}

#[test]
fn an_export_with_another_clusters_volume_cannot_be_turned_off() {
    let mut moving = Moving::new(json!({}));
    let volume = moving.volume("data");
    let theirs =
        merged(moving.former_record(&volume), &json!({"cluster": OTHER_CLUSTER, "pv": "theirs", "path": "theirs"}));
    moving.former.write(&moving.former.record_path(OTHER_CLUSTER, "theirs"), &theirs.to_string());
    moving.former.write("theirs/file", "");
    moving.leave();
    moving.move_all(&[]).ok();
    let status = moving.status();
    assert_eq!(
        (&status["canBeTurnedOff"], &row(&status["left"], "state", "foreign")["volume"]),
        (&json!(false), &json!("theirs"))
    );
}

#[test]
fn a_cut_over_is_finished_although_the_exports_were_exchanged_meanwhile() {
    let mut moving = Moving::new(json!({}));
    let volume = moving.volume("data");
    moving.leave();
    let pod = moving.env.pod_using("db-0", &volume.claim, json!({}));
    let command = moving.command(&["-A", "--restart"]).spawn();
    moving.env.evicted(&pod);
    moving.controller.kill();
    command.kill();
    let _controller = moving.env.controller().serving(&moving.former).leaving(&moving.env.export).start();
    moving.env.rebound(&volume);
    assert!(!moving.is_moved(&volume));
}

#[test]
fn a_clone_that_was_under_way_does_not_keep_its_source_for_ever() {
    let mut moving = Moving::new(json!({}));
    let source = moving.volume("source");
    moving.controller.terminate();
    moving.controller = moving.env.controller().serving(&moving.former).with_faults(&moving.faults).start();
    let file = source.name.clone();
    let gate =
        moving.faults.hold(move |write| write.operation == "create" && write.path.ends_with(&format!("/{file}")));
    let clone = moving.env.claim_with("clone", clone_of("source"));
    gate.reached();
    moving.controller.kill();
    gate.open();
    [&clone, &source.claim].iter().for_each(|claim| moving.env.delete_claim(claim));
    moving.leave();
    moving.env.gone(&source);
    assert!(moving.former.has(&format!("archived-{}", source.file(&source.name))));
}

#[test]
fn a_plan_finds_the_files_that_cannot_be_read() {
    let mut moving = Moving::new(json!({}));
    let volume = moving.volume("data");
    fs::set_permissions(
        moving.former.path(&volume.file(&volume.name)),
        std::os::unix::fs::PermissionsExt::from_mode(0o0),
    )
    .unwrap();
    moving.leave();
    assert_says(&moving.move_all(&["--dry-run"]).refused(), &[&volume.name, "denied"]);
}
