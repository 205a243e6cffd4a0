//! Snapshots: on demand and on a schedule, what they share, and when they go.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use nix::errno::Errno;

use crate::steps::*;

fn await_no_trace(env: &TestEnv) {
    until("all of the snapshots to be erased", || {
        env.export.names(&format!(".nfs-provisioner-snapshots/{}", env.id)).is_empty()
    });
}

/// So that the tests see hard links wherever they run.
fn serving_without_reflinks(parameters: Value) -> (TestEnv, FaultServer, Controller) {
    let (env, faults, controller) = serving_with_faults(parameters);
    faults.intercept(|write| if write.operation == "reflink" { Answer::Fail(Errno::EOPNOTSUPP) } else { Answer::Go });
    (env, faults, controller)
}

#[test]
fn a_snapshot_is_a_plain_tree_that_shares_only_unchanged_files_and_only_with_the_one_before() {
    let (env, _faults, controller) = serving_without_reflinks(json!({}));
    let volume = env.volume("data");
    let live = env.export.path(&volume.path);
    plant_variety(&live);
    env.export.write(&volume.file("large"), &"x".repeat(1 << 20));
    for name in ["swapped/a/file", "swapped/b/file", "secret"] {
        env.export.write(&volume.file(name), &name[name.len() - 6..]);
        fs::File::open(live.join(name)).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    let_files_settle();
    let before = picture(&live);
    let first = env.snapshot(&volume);
    assert_eq!(picture(&env.export.path(&tree(&volume, &first))), before);

    rewrite_in_secret(&live.join("secret"), "SECRET");
    for (from, to) in [("a", "c"), ("b", "a"), ("c", "b")] {
        fs::rename(live.join("swapped").join(from), live.join("swapped").join(to)).unwrap();
    }
    let second = env.snapshot(&volume);
    let inodes = |name: &str| {
        [volume.path.clone(), tree(&volume, &first), tree(&volume, &second)]
            .map(|at| env.stat(&format!("{at}/{name}")).ino())
    };
    for name in ["large", "inner/deep/bottom", "twin"] {
        let [live, old, new] = inodes(name);
        assert!(old == new && live != old, "{name}");
    }
    assert_eq!(inodes("twin"), inodes("inner/twin"));
    for (name, old, new) in [("secret", "secret", "SECRET"), ("swapped/a/file", "a/file", "b/file")] {
        assert_eq!(
            [&first, &second].map(|id| env.export.read(&format!("{}/{name}", tree(&volume, id))).unwrap()),
            [old, new]
        );
    }

    let rows = env.snapshots();
    assert_eq!(snapshot_ids(&env), [&*first, &second]);
    assert!(
        rows.iter().all(|row| row["sizeBytes"].as_u64() > Some(1 << 20) && row["ownBytes"].as_u64() < Some(100_000)),
        "{rows:#?}"
    );
    assert!(rows.iter().all(|row| row["kind"] == "manual" && row["sourceChanged"] == false), "{rows:#?}");
    assert_says(&env.controller().run(&["snapshots"]).ok(), &["OWN", &first, "manual", "Total: 2 snapshots"]);
    controller.metric_becomes("snapshots", &[], 2.0);
    env.event(&volume.claim.uid, "SnapshotTaken", &[&second]);

    env.controller().run(&["snapshots", "delete", &first, "--yes"]).ok();
    assert!(env.snapshots()[0]["ownBytes"].as_u64() > Some(1 << 20));
    assert_eq!(picture(&env.export.path(&tree(&volume, &second))), picture(&live));
    assert_eq!(env.controller().run(&["volumes", "-o", "json"]).json().as_array().unwrap().len(), 1);
}

#[test]
fn a_file_that_has_only_just_been_written_is_copied_again() {
    let (env, _faults, _controller) = serving_without_reflinks(json!({}));
    let volume = env.volume("data");
    // Its ctime stays in the present, however slow the machine is.
    let file = env.export.path(&volume.file(&volume.name));
    let first = std::iter::repeat_with(|| {
        let written = std::time::Instant::now();
        fs::write(&file, "fresh").unwrap();
        (env.snapshot(&volume), written.elapsed())
    })
    .take(20)
    .find_map(|(id, took)| (took < Duration::from_millis(1900)).then_some(id));
    let inodes = [first.unwrap(), env.snapshot(&volume)]
        .map(|id| env.stat(&format!("{}/{}", tree(&volume, &id), volume.name)).ino());
    assert_ne!(inodes[0], inodes[1]);
}

/// Has the volume's file rewritten just after each of the next copies of it has been read.
pub fn keep_changing(env: &TestEnv, faults: &FaultServer, volume: &Volume, times: usize) {
    let (file, name, count) = (env.export.path(&volume.file(&volume.name)), volume.name.clone(), AtomicUsize::new(0));
    faults.intercept(move |write| {
        let is_of_copy =
            write.phase == Phase::Before && write.operation == "utimes" && write.path.ends_with(&format!("/{name}"));
        if let Some(time) = is_of_copy.then(|| count.fetch_add(1, SeqCst)).filter(|time| *time < times) {
            fs::write(&file, format!("change {time}")).unwrap();
            // A coarse clock could date it like the start of the next pass.
            std::thread::sleep(Duration::from_millis(50));
        }
        Answer::Go
    });
}

#[test]
fn what_changes_during_a_snapshot_is_copied_once_more_and_only_a_second_change_marks_it() {
    let (env, faults, _controller) = serving_with_faults(json!({}));
    let volume = env.volume("data");
    env.export.write(&volume.file("quiet"), &"x".repeat(1 << 20));
    let_files_settle();
    let first = env.snapshot(&volume);
    for changes in [1, 2] {
        env.export.write(&volume.file(&volume.name), "new");
        keep_changing(&env, &faults, &volume, changes);
        let warnings = env.controller().run(&["snapshots", "create", "data", "--yes"]).stderr;
        let row = env.snapshots().pop().unwrap();
        let tree = tree(&volume, text(&row["id"]));
        assert_eq!(env.export.read(&format!("{tree}/{}", volume.name)).as_deref(), Some("change 0"));
        assert_eq!((warnings.contains("different moments"), &row["sourceChanged"]), (changes > 1, &json!(changes > 1)));
        assert!(row["ownBytes"].as_u64() < Some(100_000), "{row:#}");
    }
    assert_eq!(env.stat(&format!("{}/quiet", tree(&volume, &first))).nlink(), 3);
    assert!(env.export.names(&tree(&volume, "")).iter().all(|name| !name.starts_with('.')));
}

#[test]
fn a_snapshot_that_has_lost_files_or_bytes_is_restored_only_on_request() {
    let (env, _controller) = serving(json!({}));
    let volume = env.volume("data");
    plant_variety(&env.export.path(&volume.path));
    let [thinned, cut, decorated] = [(); 3].map(|()| env.snapshot(&volume));
    fs::remove_dir_all(env.export.path(&tree(&volume, &thinned)).join("inner")).unwrap();
    // As rsync leaves a file that it has not finished. The others may share the old one.
    let top = env.export.path(&tree(&volume, &cut)).join("top");
    fs::remove_file(&top).and_then(|()| fs::write(&top, "t")).unwrap();
    env.export.write(&format!("{}/@eaDir/top/thumbnail", tree(&volume, &decorated)), "the server's own");

    let restore = |id: &str, flag: &str| env.controller().run(&["restore", "data", "--from", id, "--yes", flag]);
    assert_says(&restore(&thinned, "--dry-run").refused(), &["incomplete", "7 of its 11 files", "--incomplete"]);
    assert_says(&restore(&cut, "--timeout=1m").refused(), &["incomplete", "bytes", "Nothing was changed"]);
    let claim = env.claim_with("copy", restoring(&thinned));
    env.refused(&claim, &["incomplete", "7 of its 11 files"]);
    let reader = env.bound(&env.claim_with("reader", crate::read_only::read_only(restoring(&thinned))));
    env.event(&reader.claim.uid, "SnapshotWarning", &["7 of its 11 files"]);
    let copied = env.controller().args(&["cp", &thinned]).arg(scratch_dir("workstation").join("copy")).run(&[]);
    assert!(copied.success && copied.stderr.contains("7 of its 11 files"), "{copied:?}");
    restore(&decorated, "--timeout=1m").ok();
    assert_says(&restore(&thinned, "--incomplete").ok(), &["Warning", "7 of its 11 files"]);
    assert!(env.export.has(&volume.file("top")) && !env.export.has(&volume.file("inner")));
    assert!(env.volume_of(&claim).is_none());
}

#[test]
fn a_scheduled_snapshot_leaves_the_last_tenth_of_the_inodes_alone() {
    let env = with_class(json!({}));
    let Some(launch) = after_mounting(&env, "mount -t tmpfs -o size=100m,nr_inodes=1000 none .") else { return };
    let controller = launch.start();
    let volume = env.bound(&env.claim("data"));
    let inside = format!("/proc/{}/root{}", controller.id(), env.export.path(&volume.path).display());
    (0..470).for_each(|number| fs::write(format!("{inside}/{number}"), "").unwrap());
    env.annotate_class("snapshotEvery", "1s");
    env.event(&volume.claim.uid, "SnapshotFailed", &["last 10%", "too few inodes"]);
    env.annotate_class("snapshotEvery", "never");
    env.snapshot(&volume);
}

#[test]
fn scheduled_snapshots_are_thinned_and_no_others() {
    let (env, controller) = serving(json!({"snapshotsKept": "2"}));
    let volume = env.volume("data");
    let opted_out =
        env.filled(&env.claim_with("opted-out", annotations(json!({"nfs-provisioner/snapshotEvery": " Never"}))));
    let manual = env.snapshot(&volume);
    env.annotate_class("snapshotEvery", "1s");
    let wanted = eventually("a scheduled snapshot", || snapshot_ids(&env).into_iter().nth(1));
    // It stays Pending, since its class does not exist.
    let waiting = env.claim_with("waiting", merged(restoring(&wanted), &of_class("absent")));
    let taken = || controller.metric("operations_total", &[("operation", "snapshot"), ("result", "success")]);
    until("six more", || taken() >= Some(7.0));
    let labels = [("persistentvolumeclaim", "data")];
    assert_eq!(controller.metric("volume_snapshot_interval_seconds", &labels), Some(1.0));
    assert!(controller.metric("volume_snapshot_age_seconds", &labels).is_some_and(|age| age < 30.0));
    assert_eq!(controller.metric("volume_snapshot_age_seconds", &[("persistentvolumeclaim", "opted-out")]), None);

    env.annotate_class("snapshotEvery", "1d");
    let kept = eventually("four to be left", || Some(snapshot_ids(&env)).filter(|ids| ids.len() == 4));
    assert_eq!(kept[..2], [&*manual, &wanted]);
    assert!(!env.export.has(&tree(&opted_out, "")));
    assert_says(
        &env.controller().run(&["snapshots", "delete", &wanted, "--yes"]).refused(),
        &["waiting", "Nothing was changed"],
    );
    env.delete_claim(&waiting);
    env.annotate_class("snapshotEvery", "2d");
    // A snapshot that was under way may have ended since.
    let is_thinned = |ids: Vec<String>| ids.len() == 3 && ids[0] == manual && !ids.contains(&wanted);
    until("the one that was wanted to be thinned", || {
        is_thinned(snapshot_ids(&env)) && snapshot_ids(&env).contains(&kept[3])
    });
}

#[test]
fn an_inherited_volume_gets_snapshots_and_one_that_cannot_is_told_why() {
    let env = with_class(json!({"snapshotEvery": "1s"}));
    let inherited = env.inherited("inherited", None, json!({}));
    let elsewhere = env.inherited("elsewhere", None, json!({"spec": {"nfs": {"server": OTHER_SERVER}}}));
    let closed = env.inherited("closed", None, json!({}));
    env.chmod(&closed.file(&closed.name), 0);
    let _controller = env.start();
    env.event(&inherited.claim.uid, "SnapshotTaken", &[]);
    env.event(&elsewhere.claim.uid, "SnapshotFailed", &[OTHER_SERVER, "move"]);
    env.event(&closed.claim.uid, "SnapshotFailed", &[&closed.name, "Permission denied"]);
    assert!(env.snapshots().iter().all(|row| row["claim"] == "inherited"));
    env.api.patch(&inherited.claim.api_path(), &annotations(json!({"nfs-provisioner/snapshotEvery": "1h"})));
    env.event(&inherited.claim.uid, "AnnotationIgnored", &["can only be never"]);
}

#[test]
fn files_whose_owner_the_server_refuses_are_kept_all_the_same() {
    if !has_root() {
        return;
    }
    let (env, _controller) = serving(json!({}));
    let volume = env.volume("data");
    let file = volume.file(&volume.name);
    std::os::unix::fs::chown(env.export.path(&file), Some(1000), Some(1000)).unwrap();
    env.chmod(&file, 0o4755);
    let id = env.snapshot(&volume);
    let copy = format!("{}/{}", tree(&volume, &id), volume.name);
    assert_eq!((env.export.read(&copy), env.mode(&copy)), (Some(volume.name.clone()), 0o755));
    env.event(&volume.claim.uid, "SnapshotWarning", &["owners", "root_squash"]);
    assert_says(&env.controller().run(&["restore", "data", "--from", &id, "--dry-run"]).ok(), &["owners"]);
}

#[test]
fn a_scheduled_snapshot_leaves_the_last_tenth_alone() {
    let env = with_class(json!({}));
    let Some(launch) = after_mounting(&env, "mount -t tmpfs -o size=10m none .") else { return };
    let controller = launch.start();
    let volume = env.bound(&env.claim("data"));
    let inside = format!("/proc/{}/root{}", controller.id(), env.export.path(&volume.path).display());
    fs::write(format!("{inside}/large"), vec![1; 4700 << 10]).unwrap();
    env.annotate_class("snapshotEvery", "1s");
    env.event(&volume.claim.uid, "SnapshotFailed", &["last 10%"]);
    env.annotate_class("snapshotEvery", "never");
    env.snapshot(&volume);
    fs::write(format!("{inside}/large"), vec![2; 4700 << 10]).unwrap();
    assert_says(
        &env.controller().run(&["snapshots", "create", "data", "-y"]).refused(),
        &["too little room", "Delete snapshots"],
    );
    let id = &snapshot_ids(&env)[0];
    assert_says(
        &env.controller().run(&["restore", "data", "--from", id, "-y"]).refused(),
        &["the copy needs", "Nothing was changed"],
    );
}

#[test]
fn a_new_claim_starts_from_a_snapshot_of_its_own_namespace_only() {
    let (env, _controller) = serving(json!({}));
    let volume = env.volume("data");
    plant_variety(&env.export.path(&volume.path));
    let then = picture(&env.export.path(&volume.path));
    let id = env.snapshot(&volume);
    env.export.write(&volume.file("later"), "");

    let stranger = env.claim_in(&env.namespace("other"), "data", restoring(&id));
    env.refused(&stranger, &["no snapshot"]);
    let copy = env.bound(&env.claim_with("copy", restoring(&format!(" {} ", id.to_uppercase()))));
    assert_eq!(picture(&env.export.path(&copy.path)), then);
    assert_eq!(env.stat(&copy.file("top")).nlink(), 1);
    env.event(&copy.claim.uid, "ProvisioningSucceeded", &["from the snapshot", &id]);
    assert_eq!(snapshot_ids(&env), [id]);
}

#[test]
fn a_claim_whose_annotation_changes_in_mid_copy_gets_the_other_snapshot() {
    let (env, faults, _controller) = serving_with_faults(json!({}));
    let volume = env.volume("data");
    let [first, second] = ["first", "second"].map(|content| {
        env.export.write(&volume.file("file"), content);
        env.snapshot(&volume)
    });
    let gate = faults.hold(|write| write.operation == "utimes");
    let claim = env.claim_with("copy", restoring(&first));
    gate.reached();
    env.api.patch(&claim.api_path(), &restoring(&second));
    env.controller().run(&["snapshots", "delete", &second, "--yes"]).refused();
    gate.open();
    assert_eq!(env.export.read(&env.bound(&claim).file("file")).as_deref(), Some("second"));
}

#[test]
fn snapshots_follow_a_volume_through_an_undelete_and_go_when_it_is_erased() {
    let (env, _controller) = serving(json!({}));
    let old = env.volume("data");
    let id = scheduled_snapshot(&env, &old);
    env.reclaim(&old);
    assert_eq!(snapshot_ids(&env), [&*id]);
    let erasing = env.other_class("erasing", json!({"onDelete": "delete"}));
    let new = env.bound(&env.claim_with("renamed", merged(restoring("data"), &erasing)));
    until("the snapshot to be the new volume's", || env.snapshots()[0]["volume"] == new.name);
    assert_eq!(env.snapshots()[0]["claim"], "renamed");
    env.reclaim(&new);
    await_no_trace(&env);
}

#[test]
fn snapshots_go_with_the_final_archive_and_stay_in_every_other_case() {
    let (env, _controller) = serving(json!({}));
    let retaining = env.other_class("retaining", json!({"onDelete": "retain"}));
    let erasing = env.other_class("erasing", json!({"onDelete": "delete"}));
    let [archived, expired, vanished] = ["archived", "expired", "vanished"].map(|name| env.volume(name));
    let retained = env.filled(&env.claim_with("retained", retaining));
    let missing = env.filled(&env.claim_with("missing", erasing.clone()));
    let wanted = env.filled(&env.claim_with("wanted", erasing));
    let all = [&archived, &expired, &vanished, &retained, &missing, &wanted];
    let taken = all.map(|volume| scheduled_snapshot(&env, volume));
    env.claim_with("waiting", merged(restoring(&taken[5]), &of_class("absent")));
    env.controller().run(&["snapshots", "delete", &taken[5], "--dry-run"]).refused();
    fs::remove_dir_all(env.export.path(&missing.path)).unwrap();
    all.iter().for_each(|volume| env.reclaim(volume));

    fs::remove_dir_all(env.export.path(&format!("archived-{}", vanished.path))).unwrap();
    let id = env.id_of(&format!("archived-{}", archived.path));
    assert_says(&env.controller().run(&["archives", "delete", &id, "--yes"]).ok(), &["1 snapshot of the same data"]);
    let long_ago = json!({"createdAt": "2020-01-01T00:00:00Z", "retentionSeconds": 1});
    env.edit_record(&expired, "archived", long_ago);
    env.annotate_class("archiveRetention", "1s");
    let claims = || Vec::from_iter(env.snapshots().iter().map(|row| text(&row["claim"]).to_owned()));
    until("two snapshots to go", || claims().len() == 4);
    stays(A_WHILE, "the others stay", || claims() == ["missing", "retained", "vanished", "wanted"]);
}

#[test]
fn a_source_outlasts_its_snapshot() {
    let (env, faults, _controller) = serving_with_faults(json!({}));
    let volume = env.volume("data");
    let gate = faults.hold(|write| write.operation == "utimes");
    let command = env.controller().args(&["snapshots", "create", "data", "--yes"]).spawn();
    gate.reached();
    env.delete_claim(&volume.claim);
    env.event(&volume.uid, "VolumeReclaiming", &["has its copy"]);
    gate.open();
    assert!(command.exited().success());
    env.gone(&volume);
    assert_eq!(env.export.find(&volume.name).len(), 2);
}

#[test]
fn snapshots_survive_the_loss_of_the_cluster() {
    let (env, controller) = serving(json!({}));
    let volume = env.volume("data");
    let id = env.snapshot(&volume);
    controller.kill();
    assert_eq!(snapshot_ids(&env), [&*id]);

    let twin = in_second_cluster(&env, json!({}));
    let stranger = twin.start();
    let claim = twin.claim_with("data", restoring(&id));
    twin.refused(&claim, &[&env.cluster.id(), "formerClusters"]);
    assert_says(&twin.controller().run(&["snapshots", "delete", &id, "--yes"]).refused(), &["formerClusters"]);
    stranger.kill();
    let _heir = twin.controller().env("FORMER_CLUSTERS", env.cluster.id()).start();
    assert_eq!(twin.export.read(&twin.bound(&claim).file(&volume.name)), Some(volume.name.clone()));
}

#[test]
fn a_tree_without_its_file_can_only_be_deleted_and_a_newer_one_not_even_that() {
    let (env, _controller) = serving(json!({}));
    let volume = env.volume("data");
    let [damaged, newer] = [env.snapshot(&volume), env.snapshot(&volume)];
    env.export.write(&format!("{}.json", tree(&volume, &damaged)), "{");
    env.export.write(&format!("{}.json", tree(&volume, &newer)), r#"{"version": 2}"#);
    let refusal = |arguments: &[&str]| env.controller().run(&[arguments, &["--yes"]].concat()).refused();
    assert_says(&refusal(&["restore", "data", "--from", &damaged]), &["may not be complete"]);
    assert_says(&refusal(&["snapshots", "delete", &damaged, &newer]), &["newer release", "Nothing was changed"]);
    assert_says(&refusal(&["snapshots", "delete", &damaged, "-n", "other"]), &["no snapshot has the ID"]);
    assert_says(&refusal(&["snapshots", "create", "dtaa"]), &["no claim", "dtaa"]);
    assert_says(&env.controller().run(&["snapshots", "delete", &damaged]).refused(), &["--yes"]);
    assert_eq!(snapshot_ids(&env).len(), 2);
    env.controller().run(&["snapshots", "delete", &damaged, "--yes"]).ok();
    assert_eq!(snapshot_ids(&env), [newer]);
}

#[test]
fn extended_attributes_and_acls_are_kept_or_said_to_be_lost() {
    let (env, faults, _controller) = serving_with_faults(json!({}));
    let volume = env.volume("data");
    // Owner, uid 1000, group, mask and others, in the kernel's form.
    let entries = [(1_u16, 6_u16, u32::MAX), (2, 4, 1000), (4, 0, u32::MAX), (0x10, 4, u32::MAX), (0x20, 0, u32::MAX)];
    let entries = entries
        .iter()
        .flat_map(|(tag, bits, id)| [&tag.to_le_bytes()[..], &bits.to_le_bytes(), &id.to_le_bytes()].concat());
    let acl: Vec<u8> = 2_u32.to_le_bytes().into_iter().chain(entries).collect();
    let attributes = [
        (&*volume.name, "user.note", &b"kept"[..]),
        (&volume.name, "system.posix_acl_access", &acl),
        ("", "system.posix_acl_default", &acl),
    ];
    for (file, name, value) in attributes {
        rustix::fs::setxattr(env.export.path(&volume.file(file)), name, value, rustix::fs::XattrFlags::empty())
            .unwrap();
    }
    let snapshot = tree(&volume, &env.snapshot(&volume));
    let clone = env.bound(&env.claim_with("copy", clone_of("data")));
    for (copy, (file, name, value)) in
        [&snapshot, &clone.path].into_iter().flat_map(|copy| attributes.map(|it| (copy, it)))
    {
        let mut found = [0; 100];
        let length = rustix::fs::getxattr(env.export.path(copy).join(file), name, &mut found);
        assert_eq!(length.map(|length| &found[..length]), Ok(value), "{name} in {copy}");
    }

    faults.intercept(|write| if write.operation == "xattr" { Answer::Fail(Errno::EOPNOTSUPP) } else { Answer::Go });
    let plain = env.bound(&env.claim_with("plain", clone_of("data")));
    env.event(&plain.claim.uid, "ProvisioningWarning", &["extended attributes or ACLs of 2 files"]);
}
