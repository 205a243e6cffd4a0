//! Rule 25: copies keep their owners where root may do no more than any user, as on an export with `root_squash`.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::Path,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use nix::errno::Errno;

use crate::{
    disks::{block, disk_claim, with_disks},
    moving::Moving,
    steps::*,
};

fn shell(directory: &Path, script: &str) {
    run(Command::new("sh").args(["-ec", script]).current_dir(directory)).ok();
}

/// A private top of one user, with every kind of entry of two, each also inside a private folder of the other.
pub fn plant_two_users(directory: &Path) {
    for folder in ["db", "web"] {
        fs::create_dir(directory.join(folder)).unwrap();
        plant_variety(&directory.join(folder));
    }
    let script = "mkdir -p db/guest/1/2/3/4/5/6/7/8 web/.snapshot; echo deep >db/guest/1/2/3/4/5/6/7/8/file
        echo own >web/.snapshot/file; echo visitor >db/visitor; ln db/visitor web/visitor; ln -s top db/guest-link
        chown -hR 999:998 .; chown -hR 33:34 web db/guest db/guest-link; chown -R 999:998 db/guest/1/2/3/4/5
        chown 999:4000 web/top web/empty; chmod -R go= .; chmod 2770 web/empty; chmod 4500 web/top
        chmod 555 web/.snapshot; chmod 1700 web/inner";
    shell(directory, script);
}

fn acting(parameters: Value) -> Option<(TestEnv, FaultServer, Controller)> {
    let env = has_root().then(|| with_class(parameters))?;
    let faults = FaultServer::start();
    faults.intercept(|write| if write.operation == "reflink" { Answer::Fail(Errno::EOPNOTSUPP) } else { Answer::Go });
    let controller = env.controller().as_squashed_root().with_faults(&faults).start();
    Some((env, faults, controller))
}

fn recorded(env: &TestEnv, name: &str) -> Volume {
    let volume = env.bound(&env.claim(name));
    env.record(&volume, "live");
    volume
}

fn restore(env: &TestEnv, id: &str, flags: &[&str]) -> Outcome {
    env.controller().as_administrator().args(&["restore", "data", "-n", &env.id, "--from", id, "--yes"]).run(flags)
}

fn snapshot_folder(env: &TestEnv) -> String {
    format!(".nfs-provisioner-snapshots/{}/data", env.id)
}

#[test]
fn snapshots_restores_and_clones_keep_every_owner_and_all_can_be_erased() {
    let Some((env, _faults, _controller)) = acting(json!({"onDelete": "delete"})) else { return };
    let volume = recorded(&env, "data");
    let directory = env.export.path(&volume.path);
    plant_two_users(&directory);
    let expected = picture(&directory);
    let listed = env.controller().run(&["volumes", "--measure", "-o", "json"]).json();
    assert!(listed[0]["usedInodes"].as_u64() > Some(30), "{listed}");

    let_files_settle();
    let first = env.snapshot(&volume);
    let tree = |id: &str| format!("{}/{id}", snapshot_folder(&env));
    assert_eq!(picture(&env.export.path(&tree(&first))), expected);
    let second = env.snapshot(&volume);
    let inode = |id| env.stat(&format!("{}/db/inner/deep/bottom", tree(id))).ino();
    assert_eq!(inode(&first), inode(&second));

    shell(&directory, "rm -r db/inner; echo changed >web/visitor");
    restore(&env, &second, &[]).ok();
    assert_eq!(picture(&directory), expected);
    let clone = env.bound(&env.claim_with("clone", clone_of("data")));
    assert_eq!(picture(&env.export.path(&clone.path)), expected);
    assert!(!env.reasons(&volume.claim.uid).contains(&"SnapshotWarning".into()));
    assert_eq!(env.snapshots()[0]["warnings"], json!([]));

    let archives = env.controller().run(&["archives", "-o", "json"]).json();
    env.controller().run(&["archives", "delete", text(&archives[0]["id"]), "--yes"]).ok();
    env.controller().run(&["snapshots", "delete", &first, &second, "--yes"]).ok();
    env.reclaim(&clone);
    env.reclaim(&env.bound(&volume.claim));
    until("all data to be erased", || {
        env.export.tree().iter().all(|(path, file)| file.is_none() || path.starts_with(".nfs-provisioner/"))
    });
    assert_eq!(env.export.names(""), [".nfs-provisioner-cut-overs", ".nfs-provisioner-snapshots"]);
}

#[test]
fn a_class_gives_its_owner_and_group_in_a_parent_that_only_we_may_write_in() {
    let Some((env, _faults, _controller)) = acting(json!({"pathPattern": "team/${.PVC.name}"})) else { return };
    let cases = [
        ("both", json!({"uid": "999", "gid": "998", "mountPermissions": "0700"}), (999, 998), 0o700),
        ("user", json!({"uid": "33"}), (33, 0), 0o777),
        ("range", json!({"gidMin": "4100", "gidMax": "4100"}), (0, 4100), 0o2770),
    ];
    for (name, parameters, owner, mode) in cases {
        let class = env.other_class(name, merged(parameters, &json!({"pathPattern": "team/${.PVC.name}"})));
        let path = env.bound(&env.claim_with(name, class)).path;
        assert_eq!((env.owner(&path), env.mode(&path)), (owner, mode), "{name}");
    }
    assert_eq!(fs::read_dir(env.export.path("team")).unwrap().count(), 3);
}

#[test]
fn a_private_archive_is_undeleted_into_another_parent_with_its_mode() {
    let Some((env, _faults, _controller)) = acting(json!({"pathPattern": "${.PVC.name}/files"})) else { return };
    let volume = env.volume("old");
    shell(&env.export.path(&volume.path), "chown -R 999:998 .; chmod 700 .");
    let expected = picture(&env.export.path(&volume.path));
    assert_eq!(env.release(&volume), Archived);
    env.record(&volume, "archived");
    assert_eq!(env.bound(&env.claim_with("new", restoring("old"))).path, "new/files");
    assert_eq!(picture(&env.export.path("new/files")), expected);
}

#[test]
fn a_mode_that_was_lent_for_a_rename_is_taken_back_after_a_failure() {
    let Some((env, faults, _controller)) = acting(json!({"pathPattern": "${.PVC.name}/files"})) else { return };
    let volume = env.volume("old");
    shell(&env.export.path(&volume.path), "chown -R 999:998 .; chmod 700 .");
    assert_eq!(env.release(&volume), Archived);
    env.record(&volume, "archived");
    let chmods = Arc::new(AtomicUsize::new(0));
    let counted = chmods.clone();
    faults.intercept(move |write| {
        let is_chmod = write.operation == "chmod" && write.phase == Phase::Before;
        if is_chmod && counted.fetch_add(1, Relaxed) == 1 { Answer::Fail(Errno::EIO) } else { Answer::Go }
    });
    assert_eq!(env.mode(&env.bound(&env.claim_with("new", restoring("old"))).path), 0o700);
    assert_eq!(chmods.load(Relaxed), 3);
}

#[test]
fn a_disk_in_another_users_folder_is_made_and_cloned_as_the_user_that_nodes_are() {
    if !has_root() {
        return;
    }
    let env = with_disks(json!({"pathPattern": "team/${.PVC.name}"}));
    shell(&env.export.dir, "mkdir -m755 team; chown 999:998 team");
    let _controller = env.controller().as_squashed_root().start();
    let first = env.bound(&disk_claim(&env, "first", block(json!({}))));
    let copy = env.bound(&disk_claim(&env, "copy", block(clone_of("first"))));
    for volume in [first, copy] {
        assert_eq!((env.owner(&volume.path), env.mode(&volume.path)), ((0, 0), 0o700), "{}", volume.path);
        assert_eq!(env.owner(&volume.file("disk.img")).0, 0);
    }
    assert_eq!(fs::read_dir(env.export.path("team")).unwrap().count(), 2);
}

#[test]
fn a_move_keeps_every_owner_and_sets_aside_what_differs() {
    if !has_root() {
        return;
    }
    let mut moving = Moving::new(json!({}));
    let volume = moving.volume("data");
    let source = moving.former.path(&volume.path);
    plant_two_users(&source);
    let copy = moving.env.export.path(&volume.path);
    run(Command::new("cp").arg("-a").arg(&source).arg(&copy)).ok();
    shell(&source, "rm -r db/guest web; echo newer >db/top; mkdir -m700 db/late; chown 33:34 db/late");
    moving.leave_with(|launch| launch.as_squashed_root());
    assert_says(&moving.move_all(&[]).ok(), &["is the archive"]);
    assert_eq!(picture(&copy), picture(&source));
    let aside = moving.env.export.find("deep\n");
    assert!(matches!(&aside[..], [path] if path.starts_with("archived-")), "{aside:?}");
    assert_eq!(moving.env.mode(aside[0].split('/').next().unwrap()), 0o700);
}

#[test]
fn owners_that_cannot_be_set_are_stored_and_only_ignored_on_request() {
    if !has_root() {
        return;
    }
    let env = with_class(json!({}));
    let controller = env.controller().as_squashed_root().env("ACT_AS_OWNER", "false").start();
    let volume = recorded(&env, "data");
    let directory = env.export.path(&volume.path);
    plant_variety(&directory);
    shell(&directory, "chown -hR 33:34 .; chmod -R a+rX .; chmod 4755 top");
    let expected = picture(&directory);
    let_files_settle();
    env.snapshot(&volume);
    // This one links to the files of the first.
    let id = env.snapshot(&volume);
    env.event(&volume.claim.uid, "SnapshotWarning", &["stored", "actAsOwner"]);
    assert_says(&env.snapshots()[1]["warnings"].to_string(), &["stored in a list"]);

    let refused = restore(&env, &id, &[]);
    assert!(!refused.success);
    assert_says(&(refused.stdout + &refused.stderr), &["33:34", "actAsOwner", "--ignore-owners"]);
    assert_eq!(picture(&directory), expected);
    let claim = env.claim_with("copy", restoring(&id));
    env.refused(&claim, &["33:34", "nfs-provisioner/ignore-owners"]);
    env.api.patch(&claim.api_path(), &annotations(json!({"nfs-provisioner/ignore-owners": "true"})));
    assert_eq!(env.mode(&env.bound(&claim).file("top")), 0o755);
    env.event(&claim.uid, "ProvisioningWarning", &["owner and group"]);
    restore(&env, &id, &["--ignore-owners"]).ok();
    assert_eq!(env.owner(&volume.file("top")), (0, 0));

    controller.terminate();
    let _controller = env.controller().as_squashed_root().start();
    restore(&env, &id, &[]).ok();
    assert_eq!(picture(&directory), expected);

    fs::remove_file(env.export.path(&format!("{}/{id}.owners", snapshot_folder(&env)))).unwrap();
    let refused = restore(&env, &id, &[]);
    assert!(!refused.success);
    assert_says(&(refused.stdout + &refused.stderr), &["list of owners", "--ignore-owners"]);
}

#[test]
fn a_snapshot_of_the_last_release_is_made_private_and_is_not_restored_without_the_owners_that_it_lost() {
    let (env, controller) = serving(json!({}));
    let id = env.snapshot(&recorded(&env, "data"));
    let folder = snapshot_folder(&env);
    assert_eq!(env.mode(&folder), 0o700);
    controller.terminate();
    let file = format!("{folder}/{id}.json");
    let described: Value = serde_json::from_str(&env.export.read(&file).unwrap()).unwrap();
    let warning = "the owner and group of /a could not be kept, because the server lets only root change owners";
    env.export.write(&file, &merged(described, &json!({"warnings": [warning]})).to_string());
    env.chmod(&folder, 0o755);

    let _controller = env.start();
    env.refused(&env.claim_with("copy", restoring(&id)), &["without the owners", "ignore-owners"]);
    until("the folder to be private", || env.mode(&folder) == 0o700);
    assert!(!restore(&env, &id, &[]).success);
    restore(&env, &id, &["--ignore-owners"]).ok();
}

#[test]
fn records_are_never_written_as_another_user() {
    let Some((env, _faults, _controller)) = acting(json!({})) else { return };
    let first = recorded(&env, "first");
    let records = env.export.path(&env.record_path(&first)).parent().unwrap().to_owned();
    shell(&records, "chown 999:998 .");
    let second = env.volume("second");
    env.event(&second.claim.uid, "ProvisioningWarning", &["record", "Permission denied"]);
    assert!(!env.export.has(&env.record_path(&second)));
}

#[test]
fn snapshots_that_we_may_not_read_stop_no_other_work_and_are_listed_before_their_export_is_turned_off() {
    if !has_root() {
        return;
    }
    let mut moving = Moving::new(json!({}));
    moving.volume("data");
    let theirs = ".nfs-provisioner-snapshots/other/data";
    moving.former.write(&format!("{theirs}/0123456789ab/file"), "theirs");
    shell(&moving.former.path(theirs), "chown -R 999:998 .; chmod 700 .");
    moving.env.controller().serving(&moving.former).run(&["snapshots", "create", "data", "--yes"]).ok();
    moving.leave_with(|launch| launch.env("ACT_AS_OWNER", "false"));
    let moved = moving.move_all(&["--archives"]);
    assert_says(&moved.stderr, &["left out", theirs]);
    moved.ok();
    row(&moving.env.snapshots().into(), "exportName", "default");
    assert_eq!(row(&moving.status()["left"], "kind", "snapshot")["path"], moving.former.on_server(theirs));
}

#[test]
fn deep_branches_of_two_users_are_cloned_with_few_descriptors() {
    if !has_root() {
        return;
    }
    let env = with_class(json!({}));
    let _controller = env.controller().as_squashed_root().under(&["prlimit", "--nofile=160"]).start();
    let directory = env.export.path(&env.volume("data").path);
    let script = r#"for depth in $(seq 60); do
        mkdir -m 700 d e; echo $depth >e/file; chown -R $((33 + depth % 2)):$((33 + depth % 2)) d e; cd d
    done"#;
    shell(&directory, script);
    let clone = env.bound(&env.claim_with("clone", clone_of("data")));
    assert_eq!(picture(&env.export.path(&clone.path)), picture(&directory));
}
