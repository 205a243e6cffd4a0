//! What can go wrong in a move: the claim stays Bound, on the old data or on all of the new.

use std::fs;
use std::time::{Duration, Instant};

use nix::errno::Errno;

use crate::moving::Moving;
use crate::steps::*;

/// A volume on the former export with settled files, and the controller that leaves that export.
fn ready() -> (Moving, Volume) {
    let mut moving = Moving::new(json!({}));
    let volume = moving.volume("data");
    plant_variety(&moving.former.path(&volume.path));
    let_files_settle();
    moving.leave();
    (moving, volume)
}

fn draining(moving: &Moving, volume: &Volume, flags: &[&str]) -> (Controller, String) {
    let pod = moving.env.pod_using("db-0", &volume.claim, json!({}));
    let command = moving.command(&["-A", "--restart"]).args(flags).spawn();
    moving.env.evicted(&pod);
    (command, pod)
}

fn created_since(moving: &Moving, earlier: usize) -> Vec<String> {
    let writes = moving.faults.writes().into_iter().skip(earlier);
    let created = writes.filter(|write| {
        write.operation == "create" && write.path.contains("-move-") && !write.path.contains("-notes/")
    });
    created.map(|write| write.path.split_once('/').unwrap().1.to_owned()).collect()
}

#[test]
fn the_last_pass_copies_what_has_changed_and_only_that() {
    let (moving, volume) = ready();
    let (command, pod) = draining(&moving, &volume, &[]);
    let earlier = moving.faults.writes().len();
    let source = moving.former.path(&volume.path);
    rewrite_in_secret(&source.join("top"), "TOP\n");
    fs::remove_dir_all(source.join("inner/deep")).unwrap();
    fs::hard_link(source.join("twin"), source.join("triplet")).unwrap();
    moving.former.write(&volume.file("last"), "acknowledged");
    moving.env.end_pod(&pod);
    assert!(command.exited().success(), "{}", command.log());
    assert!(moving.is_moved(&volume));
    moving.assert_equal(&volume.path);
    let mut created = created_since(&moving, earlier);
    created.sort();
    assert_eq!(created, ["last", "top"]);
}

#[test]
fn a_move_that_is_cut_short_goes_on_where_it_was() {
    let (mut moving, volume) = ready();
    let gate = moving.proxy.hold(|request, _| request.method == "DELETE");
    let command = moving.command(&["-A"]).spawn();
    gate.reached();
    moving.controller.kill();
    assert!(!command.exited().success());
    assert_says(&command.log(), &["cut off"]);
    moving.proxy = Proxy::start(&moving.env.cluster);
    moving.leave();
    moving.env.event(&volume.claim.uid, "CutOverFailed", &["undone"]);
    until("the status", || moving.status()["left"][0]["state"] == "begun");
    let rows = moving.env.controller().run(&["volumes", "-o", "json"]).json();
    assert_eq!(rows.as_array().unwrap().iter().filter(|row| row["state"] == "moving").count(), 2, "{rows:#}");
    let earlier = moving.faults.writes().len();
    assert_says(&moving.move_all(&[]).ok(), &["goes on with it"]);
    assert_eq!(created_since(&moving, earlier), [""; 0]);
    moving.assert_equal(&volume.path);
}

#[test]
fn a_destination_that_fills_up_leaves_the_claim_where_it_was() {
    let (moving, volume) = ready();
    let (command, pod) = draining(&moving, &volume, &[]);
    moving.former.write(&volume.file("last"), "acknowledged");
    moving.faults.intercept(|write| match &*write.operation {
        "create" | "write" | "mkdir" if write.phase == Phase::Before => Answer::Fail(Errno::ENOSPC),
        _ => Answer::Go,
    });
    moving.env.end_pod(&pod);
    assert!(!command.exited().success());
    assert_says(&command.log(), &["No space left"]);
    assert!(!moving.is_moved(&volume) && !moving.env.export.has(&volume.path));
    moving.faults.intercept(|_| Answer::Go);
    moving.move_all(&[]).ok();
    moving.assert_equal(&volume.path);
}

#[test]
fn too_little_space_or_a_nested_mount_is_refused_before_the_pv_goes() {
    let mut moving = Moving::new(json!({}));
    let [large, nested] = ["large", "nested"].map(|name| moving.volume(name));
    moving.former.write(&large.file("large"), &"x".repeat(3 << 20));
    moving.former.write(&nested.file("mounted/hidden"), "");
    if !has_user_namespaces() {
        return;
    }
    let mounts = format!(
        "mount -t tmpfs -o size=2m none . && mount -t tmpfs none '{}'",
        moving.former.path(&nested.file("mounted")).display()
    );
    moving.leave_with(|launch| launch.after_mounting(&mounts));
    assert_says(&moving.move_all(&[]).refused(), &["the copy needs 3.0 MiB", "the mount point", "unmount it"]);
    assert!([&large, &nested].iter().all(|volume| moving.env.bound(&volume.claim).uid == volume.uid));
}

#[test]
fn names_that_the_new_export_cannot_tell_apart_stop_the_move() {
    if !has_fuse() {
        return;
    }
    let env = TestEnv::ignoring_case();
    env.class(json!({}));
    let mut moving = Moving::with(env, |_| {});
    let volume = moving.volume("data");
    ["name", "NAME"].iter().for_each(|name| moving.former.write(&volume.file(name), name));
    moving.leave();
    assert_says(&moving.move_all(&[]).refused(), &["letter case"]);
    assert_eq!(moving.env.bound(&volume.claim).uid, volume.uid);
}

#[test]
fn a_writer_from_outside_the_cluster_stops_the_move() {
    let (moving, volume) = ready();
    let file = moving.former.path(&volume.file("top"));
    moving.faults.intercept(move |write| {
        if write.operation == "touch" && write.phase == Phase::After {
            fs::write(&file, format!("{:?}", Instant::now())).unwrap();
        }
        Answer::Go
    });
    assert_says(&moving.move_all(&[]).refused(), &["something still writes"]);
    assert!(!moving.is_moved(&volume));
}

#[test]
fn a_directory_that_another_pv_names_is_never_copied_into() {
    let (moving, volume) = ready();
    moving.env.export.write(&volume.file("theirs"), "theirs");
    moving.env.pv_with(&moving.env.id, &volume.path, json!({}));
    until("the refusal", || moving.move_all(&["--dry-run"]).stderr.contains("Nothing is ever copied into"));
    moving.move_all(&[]).refused();
    assert_eq!(moving.env.export.tree().len(), 2);
}

#[test]
fn an_old_pv_that_comes_back_from_git_is_not_taken_for_the_live_one() {
    let (moving, volume) = ready();
    let env = &moving.env;
    let from_git = merged(volume.pv.clone(), &json!({"metadata": {"uid": null, "resourceVersion": null}}));
    let (command, pod) = draining(&moving, &volume, &[]);
    env.api.create(&from_git);
    assert!(!command.exited().success());
    assert!(!moving.is_moved(&volume));
    env.end_pod(&pod);

    moving.move_all(&[]).ok();
    env.export.write(&volume.file("since"), "since");
    until("the old PV to be made again", || {
        env.api.delete(&volume.api_path());
        env.api.request("PATCH", &volume.api_path(), Some(&json!({"metadata": {"finalizers": null}})));
        env.api.request("POST", "/api/v1/persistentvolumes", Some(&from_git)).status == 201
    });
    env.event(&volume.claim.uid, "VolumeStale", &["stale copy", "--no-copy"]);
    env.bound(&volume.claim);
    assert_says(&moving.move_all(&[]).refused(), &["stale copy"]);
    moving.move_all(&["--no-copy"]).ok();
    assert!(moving.is_moved(&volume) && env.export.has(&volume.file("since")));
}

#[test]
fn a_claim_that_is_deleted_in_mid_cut_over_is_archived_on_the_former_export() {
    let (moving, volume) = ready();
    let (command, pod) = draining(&moving, &volume, &[]);
    moving.env.api.delete(&volume.claim.api_path());
    assert!(!command.exited().success());
    moving.env.end_pod(&pod);
    until("the archive", || moving.former_record(&volume)["state"] == "archived");
    assert!(moving.former.has(&format!("archived-{}/top", volume.path)));
}

#[test]
fn a_former_server_that_hangs_delays_nothing_on_the_new_export() {
    if !has_fuse() {
        return;
    }
    let mut moving = Moving::with(with_class(json!({"pathPattern": BY_NAME})), Export::ignore_case);
    let volume = moving.volume("data");
    let doomed = Vec::from_iter((0..20).map(|number| moving.volume(&format!("doomed-{number}"))));
    moving.former.write("unrecorded/file", "");
    moving.leave();
    let env = &moving.env;
    let (command, pod) = draining(&moving, &volume, &["--timeout=8s"]);
    moving.former.server().pause();
    env.end_pod(&pod);
    doomed.iter().for_each(|volume| env.api.delete(&volume.claim.api_path()));

    let started = Instant::now();
    let fresh = env.volume("fresh");
    env.snapshot(&fresh);
    env.bound(&env.claim_with("copy", clone_of("fresh")));
    env.reclaim(&fresh);
    // Not one of these steps may wait for the probe's verdict, let alone for the server.
    assert!(started.elapsed() < Duration::from_secs(30), "{:?}", started.elapsed());
    env.event(&env.claim("unrecorded").uid, "Provisioning", &["former export"]);
    env.event(&volume.claim.uid, "CutOverFailed", &["undone"]);
    assert!(!moving.is_moved(&volume));
    until("the status to say so", || text(&moving.status()["unseen"]).contains("does not answer"));
    assert_eq!(moving.controller.http("/readyz").0, 200);
    command.kill();
    moving.former.server().resume();
    doomed.iter().for_each(|volume| env.gone(volume));
}
