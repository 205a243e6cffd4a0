//! Disks, as far as the controller has a part in them. A lock that the test holds stands for a node.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};

use crate::moving::Moving;
use crate::steps::*;

const MIB: u64 = 1 << 20;

pub fn with_disks(parameters: Value) -> TestEnv {
    let env = TestEnv::with_plugin();
    env.class(merged(json!({"volumeType": "disk"}), &parameters));
    env
}

fn serving_disks(parameters: Value) -> (TestEnv, Controller) {
    let env = with_disks(parameters);
    let controller = env.start();
    (env, controller)
}

/// A ReadWriteOnce claim of 16Mi.
pub fn disk_claim(env: &TestEnv, name: &str, patch: Value) -> Claim {
    env.claim_with(
        name,
        merged(merged(requesting("16Mi"), &json!({"spec": {"accessModes": ["ReadWriteOnce"]}})), &patch),
    )
}

pub fn block(patch: Value) -> Value {
    merged(json!({"spec": {"volumeMode": "Block"}}), &patch)
}

/// Does what a node does: it locks the image, gives it its final name, and writes. It lets go when the file is dropped.
pub fn attach(export: &Export, volume: &Volume, content: &str) -> File {
    let image = export.path(&volume.file("disk.img"));
    drop(fs::rename(export.path(&volume.file("disk.new")), &image));
    let file = File::options().write(true).open(image).unwrap();
    file.lock().unwrap();
    file.write_all_at(format!("{content:16}").as_bytes(), 0).unwrap();
    file
}

pub fn content(export: &Export, directory: &str) -> String {
    let mut start = [0; 16];
    File::open(export.path(directory).join("disk.img")).unwrap().read_exact_at(&mut start, 0).unwrap();
    String::from_utf8_lossy(&start).trim().into()
}

/// The one file's name, size and reserved space, in MiB.
fn image(env: &TestEnv, volume: &Volume) -> (String, u64, u64) {
    let [name] = &env.export.names(&volume.path)[..] else { panic!("{:?}", env.export.names(&volume.path)) };
    let stat = env.stat(&volume.file(name));
    (name.clone(), stat.len() / MIB, stat.blocks() * 512 / MIB)
}

fn image_of(name: &str, size: u64, reserved: u64) -> (String, u64, u64) {
    (name.into(), size, reserved)
}

/// A server that can clone copies a disk in use, which the node suite shows.
pub fn cannot_clone(env: &TestEnv) -> (FaultServer, Controller) {
    let faults = FaultServer::start();
    faults.intercept(|write| {
        if write.operation == "reflink" { Answer::Fail(nix::errno::Errno::EOPNOTSUPP) } else { Answer::Go }
    });
    let controller = env.controller().with_faults(&faults).start();
    (faults, controller)
}

#[test]
fn a_disk_is_one_image_that_is_reserved_unless_it_is_thin() {
    let (env, _controller) = serving_disks(json!({"uid": "999", "mountPermissions": "0750", "enforceSize": "true"}));
    let files = env.bound(&disk_claim(&env, "files", json!({})));
    let raw = env.bound(&disk_claim(&env, "raw", block(requesting("3Mi"))));
    let thin_class = env.other_class("thin", json!({"VolumeType": " Disk ", "thin": "Yes"}));
    let thin = env.bound(&disk_claim(&env, "thin", merged(thin_class, &requesting("1Ti"))));
    assert_eq!(image(&env, &files), image_of("disk.new", 16, 16));
    assert_eq!(image(&env, &raw), image_of("disk.img", 3, 3));
    assert_eq!(image(&env, &thin), image_of("disk.new", MIB, 0));
    let attributes = json!({
        "server": "127.0.0.1", "share": env.export.server_path, "subDir": files.path,
        "volumeType": "disk", "uid": "999", "mode": "0750",
    });
    assert_eq!(files.pv["spec"]["csi"]["volumeAttributes"], attributes);
    assert_eq!([&files.pv["spec"]["csi"]["driver"], &raw.pv["spec"]["volumeMode"]], [env.class_provisioner(), "Block"]);
    assert_eq!(env.record(&raw, "live")["disk"]["volumeMode"], "Block");
    let listed = env.controller().run(&["volumes", "-o", "json"]).json();
    assert_eq!(row(&listed, "claim", "raw")["volumeMode"], "Block");
}

#[test]
fn what_cannot_have_a_disk_is_refused_before_anything_is_made() {
    let (env, _controller) = serving_disks(json!({}));
    let in_class = |name: &str, patch: Value| {
        let class = format!("{}-{name}", env.id);
        env.class_with(merged(json!({"metadata": {"name": class}, "parameters": {"volumeType": "disk"}}), &patch));
        disk_claim(&env, name, of_class(&class))
    };
    let cases = [
        (env.claim("many"), "ReadWriteMany"),
        (
            disk_claim(&env, "readers", json!({"spec": {"accessModes": ["ReadWriteOnce", "ReadOnlyMany"]}})),
            "ReadOnlyMany",
        ),
        (disk_claim(&env, "huge", requesting("100E")), "no room to reserve"),
        (disk_claim(&env, "block", block(env.other_class("directories", json!({})))), "volumeType: disk"),
        (in_class("old", json!({"mountOptions": ["hard", "nfsvers=3"]})), "nfsvers=3"),
        (in_class("soft", json!({"mountOptions": ["nfsvers=4.1,soft"]})), "second node"),
        (in_class("typo", json!({"parameters": {"volumeType": "dsik"}})), "directory or disk"),
        (in_class("in-tree", json!({"provisioner": env.provisioner})), env.class_provisioner()),
    ];
    for (claim, words) in &cases {
        env.refused(claim, &[words]);
    }
    assert_eq!(env.export.names(""), [""; 0]);
}

#[test]
fn a_disk_grows_in_the_order_that_kubelet_needs() {
    let env = with_disks(json!({}));
    let proxy = Proxy::start(&env.cluster);
    let _controller = env.controller().via(&proxy).start();
    let volume = env.bound(&disk_claim(&env, "data", json!({})));
    let _node = attach(&env.export, &volume, "rows");
    let status = || env.api.get(&volume.claim.api_path()).unwrap()["status"].take();
    for (size, mebibytes) in [("32Mi", 32), ("48Mi", 48)] {
        env.api.patch(&volume.claim.api_path(), &requesting(size));
        env.event(&volume.claim.uid, "FileSystemResizeRequired", &[size]);
        assert_eq!(image(&env, &volume), image_of("disk.img", mebibytes, mebibytes));
        assert_eq!(env.pv(&volume.name).unwrap()["spec"]["capacity"]["storage"], size);
        assert_eq!(
            [&status()["conditions"][0]["type"], &status()["capacity"]["storage"]],
            ["FileSystemResizePending", "16Mi"]
        );
    }
    let steps = || {
        let patches = proxy.requests().into_iter().filter(|request| request.method == "PATCH");
        let words = ["ControllerResizeInProgress", "capacity", "NodeResizePending"];
        let mut steps =
            Vec::from_iter(patches.filter_map(|request| words.into_iter().find(|word| request.body.contains(word))));
        steps.dedup();
        steps
    };
    let expected = ["ControllerResizeInProgress", "capacity", "NodeResizePending"].repeat(2);
    stays(A_WHILE, "each step is made once", || steps() == expected);

    env.api.patch(&volume.claim.api_path(), &requesting("1Pi"));
    env.event(&volume.claim.uid, "VolumeResizeFailed", &["no room"]);
    assert_eq!((image(&env, &volume).1, content(&env.export, &volume.path)), (48, "rows".into()));
}

#[test]
fn a_disk_is_copied_only_under_its_lock_and_only_to_one_of_its_type() {
    let env = with_disks(json!({}));
    let (_faults, _controller) = cannot_clone(&env);
    let source = env.bound(&disk_claim(&env, "source", requesting("20Mi")));
    let node = attach(&env.export, &source, "early");
    let copy = disk_claim(&env, "copy", merged(clone_of("source"), &requesting("24Mi")));
    env.refused(&copy, &["is attached to a node", "cannot clone"]);
    env.annotate_class("snapshotEvery", "1s");
    env.event(&source.claim.uid, "SnapshotFailed", &["is attached to a node"]);
    assert_eq!(env.snapshots().len(), 0);
    env.annotate_class("snapshotEvery", "never");
    node.write_all_at(b"late ", 0).unwrap();
    drop(node);
    let copy = env.bound(&copy);
    assert_eq!((image(&env, &copy), content(&env.export, &copy.path)), (image_of("disk.img", 24, 24), "late".into()));

    let id = env.snapshot(&source);
    let tree = env.export.place_of(row(&env.snapshots().into(), "id", &id)).to_owned();
    assert!(env.stat(&format!("{tree}/disk.img")).blocks() * 512 < MIB, "the reserved space was copied");
    let directories = env.other_class("directories", json!({}));
    env.filled(&env.claim_with("directory", directories.clone()));
    for (name, patch, words) in [
        ("smaller", clone_of("source"), "cannot shrink"),
        ("raw", block(merged(clone_of("source"), &requesting("1Gi"))), "cannot be given to a Block disk"),
        ("to-directory", merged(directories.clone(), &clone_of("source")), "cannot be given to a directory"),
        ("from-snapshot", merged(directories, &restoring(&id)), "cannot be given to a directory"),
        ("from-directory", clone_of("directory"), "that of a directory"),
    ] {
        env.refused(&disk_claim(&env, name, patch), &[words]);
    }
    let restore =
        env.controller().as_administrator().run(&["restore", "directory", "-n", &env.id, "--from", &id, "--yes"]);
    assert_says(&restore.refused(), &["cannot be given to a directory"]);
}

#[test]
fn an_archived_disk_comes_back_as_a_disk_and_never_as_a_blank_one() {
    let (env, _controller) = serving_disks(json!({}));
    let [old, emptied] = ["data", "emptied"].map(|name| env.bound(&disk_claim(&env, name, block(json!({})))));
    drop(attach(&env.export, &old, "rows"));
    fs::remove_file(env.export.path(&emptied.file("disk.img"))).unwrap();
    [&old, &emptied].iter().for_each(|volume| env.reclaim(volume));
    let wrong = disk_claim(&env, "wrong", restoring("data"));
    env.refused(&wrong, &["that of a Block disk"]);
    env.delete_claim(&wrong);
    env.refused(&disk_claim(&env, "hollow", block(restoring("emptied"))), &["disk.img is gone"]);

    let opened = env
        .controller()
        .run(&["recover", "--archive", &format!("archived-{}", old.path), "--into", &env.id, "-o", "json"])
        .ok();
    assert_says(&opened, &["\"Block\"", "ReadWriteOnce", env.class_provisioner()]);
    let again = env.bound(&disk_claim(&env, "again", block(merged(restoring("data"), &requesting("20Mi")))));
    assert_eq!((image(&env, &again), content(&env.export, &again.path)), (image_of("disk.img", 20, 20), "rows".into()));
}

#[test]
fn a_disk_shares_its_path_with_nothing_and_takes_over_only_a_retained_disk() {
    let (env, _controller) = serving_disks(json!({"pathPattern": BY_ANNOTATION, "onDelete": "retain"}));
    let at = |name, path: &str, patch| disk_claim(&env, name, merged(annotations(json!({"dir": path})), &patch));
    env.export.write("files/precious", "precious");
    env.refused(&at("on-files", "files", json!({})), &["holds data"]);
    let first = env.bound(&at("first", "db", json!({})));
    drop(attach(&env.export, &first, "rows"));
    let second = at("second", "db", json!({}));
    env.refused(&second, &["a disk shares its directory with no other"]);
    let directories = env.other_class("directories", json!({"pathPattern": BY_ANNOTATION}));
    env.bound(&at("team", "team", directories.clone()));
    for (name, path, patch) in
        [("on-disk", "db", &directories), ("in-disk", "db/in", &directories), ("in-team", "team/db", &json!({}))]
    {
        let claim = at(name, path, patch.clone());
        env.refused(&claim, &["a disk shares its directory with no other"]);
        env.delete_claim(&claim);
    }
    env.reclaim(&first);
    assert_eq!(image(&env, &env.bound(&second)), image_of("disk.img", 16, 16));
    assert_eq!((content(&env.export, "db"), env.export.names("files")), ("rows".into(), vec!["precious".into()]));
}

#[test]
fn recover_gives_a_disk_its_driver_type_and_mode() {
    let (env, controller) = serving_disks(json!({"thin": "true"}));
    let old = env.bound(&disk_claim(&env, "data", block(json!({}))));
    env.record(&old, "live");
    controller.terminate();
    let twin = in_second_cluster(&env, json!({"volumeType": "disk"}));
    let printed = twin.controller().run(&["recover", "--mount-path", &env.export.dir.to_string_lossy()]).ok();
    run_with_input(twin.cluster.kubectl().args(["apply", "-f", "-"]), &printed).ok();
    let new = twin.bound_by_name(&env.id, "data");
    assert_eq!([&new.pv["spec"]["csi"], &new.pv["spec"]["volumeMode"]], [&old.pv["spec"]["csi"], &json!("Block")]);
}

#[test]
fn a_restore_waits_for_the_nodes_last_write_and_gives_the_pv_a_new_handle() {
    let (env, _controller) = serving_disks(json!({}));
    let volume = env.bound(&disk_claim(&env, "data", json!({})));
    drop(attach(&env.export, &volume, "old"));
    let id = env.snapshot(&volume);
    env.api.patch(&volume.claim.api_path(), &requesting("32Mi"));
    env.event(&volume.claim.uid, "FileSystemResizeRequired", &[]);
    let node = attach(&env.export, &volume, "new");
    let restore = env.controller().as_administrator().args(&["restore", "data", "-n", &env.id, "--from", &id, "--yes"]);
    assert_says(&restore.run(&["--timeout", "4s"]).refused(), &["4s", "to detach the disk"]);
    let volume = env.rebound(&volume);
    assert_eq!(content(&env.export, &volume.path), "new");

    let command = restore.spawn();
    until("the PV to be gone", || env.pv(&volume.name).is_none());
    stays(A_WHILE, "the disk is left to its node", || content(&env.export, &volume.path) == "new");
    drop(node);
    assert!(command.exited().success(), "{}", command.log());
    let restored = env.rebound(&volume);
    assert_eq!(
        (image(&env, &restored), content(&env.export, &restored.path)),
        (image_of("disk.img", 32, 32), "old".into())
    );
    assert_ne!(restored.pv["spec"]["csi"]["volumeHandle"], volume.pv["spec"]["csi"]["volumeHandle"]);
}

#[test]
fn a_move_copies_a_disk_in_use_only_after_its_node_has_let_go() {
    let mut moving = Moving::with(with_disks(json!({})), |_| {});
    let [idle, busy] = ["idle", "busy"].map(|name| moving.env.bound(&disk_claim(&moving.env, name, json!({}))));
    drop(attach(&moving.former, &idle, "idle"));
    let node = attach(&moving.former, &busy, "early");
    moving.leave();
    let env = &moving.env;
    let command = moving.command(&["-A"]).spawn();
    until("the PV to be gone", || env.pv(&busy.name).is_none());
    stays(A_WHILE, "the disk is not read", || {
        let copies = env.export.tree().into_values().flatten();
        copies.into_iter().all(|copy| !copy.starts_with("early"))
    });
    node.write_all_at(b"late ", 0).unwrap();
    drop(node);
    assert!(command.exited().success(), "{}", command.log());
    for (volume, expected) in [(&idle, "idle"), (&busy, "late")] {
        assert!(moving.is_moved(volume));
        assert_eq!(content(&env.export, &volume.path), expected);
        until("its space to be reserved", || image(env, volume) == image_of("disk.img", 16, 16));
    }
}

#[test]
fn a_disk_is_not_moved_to_where_no_node_would_attach_it() {
    let mut moving = Moving::with(with_disks(json!({})), |_| {});
    let volume = moving.env.bound(&disk_claim(&moving.env, "data", json!({})));
    moving.env.api.patch(&moving.env.class_path(), &json!({"mountOptions": ["nfsvers=3"]}));
    moving.leave();
    assert_says(&moving.move_all(&[]).refused(), &["nfsvers=3", "second node"]);
    assert_eq!(moving.env.bound(&volume.claim).uid, volume.uid);
}

#[test]
fn a_copy_of_a_disk_that_was_written_past_its_lock_does_not_count() {
    let env = with_disks(json!({}));
    let (faults, _controller) = cannot_clone(&env);
    let volume = env.bound(&disk_claim(&env, "data", json!({})));
    let node = attach(&env.export, &volume, "rows");
    node.unlock().unwrap();
    let gate = faults.hold(|write| write.operation == "utimes" && write.path.ends_with("disk.img"));
    let command = env.controller().args(&["snapshots", "create", "data", "--yes"]).spawn();
    gate.reached();
    node.write_all_at(b"late", 0).unwrap();
    gate.open();
    assert!(!command.exited().success());
    assert_says(&command.log(), &["written to while it was being copied"]);
    assert_eq!(env.snapshots().len(), 0);
}

#[test]
fn data_that_exists_binds_without_a_reservation_and_a_blank_image_is_not_left_behind() {
    let env = with_disks(json!({}));
    let proxy = Proxy::start(&env.cluster);
    let _controller = env.controller().via(&proxy).start();
    let old = env.bound(&disk_claim(&env, "data", json!({})));
    drop(attach(&env.export, &old, "rows"));
    env.reclaim(&old);
    let again = env.bound(&disk_claim(&env, "again", merged(restoring("data"), &requesting("8Ti"))));
    env.event(&again.claim.uid, "ProvisioningWarning", &["not reserved"]);
    assert_eq!(content(&env.export, &again.path), "rows");

    proxy.intercept(|request, _| {
        if request.method == "POST" && request.resource() == "persistentvolumes" {
            Verdict::Fail(403)
        } else {
            Verdict::Pass
        }
    });
    let refused = disk_claim(&env, "refused", json!({}));
    env.refused(&refused, &["cannot create the PV"]);
    env.delete_claim(&refused);
    until("its image to go", || env.export.names("") == [&*again.path]);
}

#[test]
fn a_disk_with_a_group_of_its_own_takes_no_other_groups_files() {
    let (env, _controller) = serving_disks(json!({"gidMin": "4000", "gidMax": "4009"}));
    let [first, _] = ["first", "second"].map(|name| env.bound(&disk_claim(&env, name, json!({}))));
    let id = env.snapshot(&first);
    let restore =
        env.controller().as_administrator().run(&["restore", "second", "-n", &env.id, "--from", &id, "--yes"]);
    assert_says(&restore.refused(), &["belong to another"]);
    let copy = env.bound(&disk_claim(&env, "copy", restoring(&id)));
    assert_eq!(copy.pv["spec"]["csi"]["volumeAttributes"]["privateGroup"], "4000");
}

#[test]
fn space_that_a_discard_gave_up_is_reserved_again_and_a_lost_image_is_told() {
    let (env, controller) = serving_disks(json!({}));
    let [trimmed, lost] = ["trimmed", "lost"].map(|name| env.bound(&disk_claim(&env, name, json!({}))));
    controller.terminate();
    let node = attach(&env.export, &trimmed, "rows");
    node.set_len(4096).and_then(|()| node.set_len(16 * MIB)).unwrap();
    fs::remove_file(env.export.path(&lost.file("disk.new"))).unwrap();
    let _controller = env.start();
    until("the space to be reserved", || image(&env, &trimmed) == image_of("disk.img", 16, 16));
    env.event(&lost.claim.uid, "DiskWarning", &["disk.img is gone"]);
    env.refused(&disk_claim(&env, "copy", clone_of("lost")), &["disk.img is gone"]);
    assert_eq!((content(&env.export, &trimmed.path), env.export.names(&lost.path).len()), ("rows".into(), 0));
    drop(node);
    let id = env.snapshot(&trimmed);
    env.controller().as_administrator().run(&["restore", "lost", "-n", &env.id, "--from", &id, "--yes"]).ok();
    assert_eq!(content(&env.export, &lost.path), "rows");
}

#[test]
fn a_reserved_disks_snapshot_needs_room_only_for_what_it_holds() {
    let env = TestEnv::with_plugin();
    env.class(json!({"volumeType": "disk"}));
    let Some(launch) = after_mounting(&env, "mount -t tmpfs -o size=25m none .") else { return };
    let controller = launch.start();
    let volume = env.bound(&disk_claim(&env, "data", json!({})));
    let inside = format!("/proc/{}/root{}", controller.id(), env.export.path(&volume.path).display());
    fs::rename(format!("{inside}/disk.new"), format!("{inside}/disk.img")).unwrap();
    let image = File::options().write(true).open(format!("{inside}/disk.img")).unwrap();
    image.write_all_at(&vec![1; MIB as usize], 0).unwrap();
    let id = env.snapshot(&volume);
    let commands: [&[&str]; 3] =
        [&["ls", &id], &["cp", &id, "/nowhere"], &["restore", "data", "--from", &id, "--only", "a", "-y"]];
    for command in commands {
        assert_says(&env.controller().run(command).refused(), &["no files to list", "restore-from"]);
    }
    image.write_all_at(&vec![2; 12 * MIB as usize], 0).unwrap();
    assert_says(&env.controller().run(&["snapshots", "create", "data", "-y"]).refused(), &["too little room"]);
}
