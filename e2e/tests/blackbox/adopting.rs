//! `adopt`: PVs that were made by hand, by another provisioner, by csi-driver-nfs or by `recover --archive`.

use crate::steps::*;

const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";

/// A bound in-tree PV that is not ours, whose directory has a file with the claim's name in it. `spec` changes the PV.
fn foreign(env: &TestEnv, claim: &str, export: &Export, directory: &str, metadata: Value, spec: Value) -> Volume {
    let name = format!("{}-{claim}", env.id);
    let spec = merged(json!({"storageClassName": "", "nfs": {"path": export.on_server(directory)}}), &spec);
    let binding = json!({"spec": {"volumeName": name, "storageClassName": spec["storageClassName"]}});
    env.pv_with(&name, "", json!({"metadata": metadata, "spec": spec}));
    let volume = Volume { path: directory.into(), ..env.bound(&env.claim_with(claim, binding)) };
    export.write(&volume.file("file"), claim);
    volume
}

fn by_hand(env: &TestEnv, claim: &str, directory: &str) -> Volume {
    foreign(env, claim, &env.export, directory, json!({}), json!({}))
}

fn adopt(launch: &Launch, arguments: &[&str]) -> Outcome {
    launch.run(&[&["adopt", "--yes", "-n", &launch.environment().id], arguments].concat())
}

fn listed(launch: &Launch, claim: &str) -> Value {
    row(&launch.run(&["volumes", "-o", "json"]).json(), "claim", claim).clone()
}

/// Waits until the controller knows of a PV that is not its own.
fn await_unadopted(launch: &Launch, volume: &Volume) {
    let is_it = |row: &Value| row["volume"] == volume.name && row["state"] == "unadopted" && row["claim"].is_string();
    until("the PV to be listed", || {
        launch.run(&["volumes", "-o", "json"]).json().as_array().unwrap().iter().any(is_it)
    });
}

fn policy(env: &TestEnv, volume: &Volume) -> String {
    text(&env.pv(&volume.name).unwrap()["spec"]["persistentVolumeReclaimPolicy"]).into()
}

/// Takes a snapshot, spoils the file, and restores it.
fn survives_a_mistake(launch: &Launch, export: &Export, volume: &Volume) {
    let (claim, file) = (&*volume.claim.name, volume.file("file"));
    let before = export.read(&file).expect("the volume's file");
    let taken = launch.run(&["snapshots", "create", claim, "--yes", "-o", "json"]).json();
    export.write(&file, "spoilt");
    launch.run(&["restore", claim, "--from", text(&taken[0]["id"]), "--yes"]).ok();
    assert_eq!(export.read(&file), Some(before));
}

#[test]
fn in_tree_pvs_are_adopted_while_their_pods_run_and_are_then_volumes_like_any_other() {
    let env = with_class(json!({"onDelete": "delete", "snapshotEvery": "2s", "archiveRetention": "1s"}));
    let slow = env.extra_export("slow");
    let launch = env.controller().beside(&[("slow", &slow)]);
    let of_class = |suffix: &str, on_delete: &str| {
        let name = format!("{}-{suffix}", env.id);
        env.class_with(
            json!({"metadata": {"name": name}, "provisioner": "other/nfs", "parameters": {"onDelete": on_delete}}),
        );
        json!({"storageClassName": name, "persistentVolumeReclaimPolicy": "Delete"})
    };
    let theirs = json!({"annotations": {PROVISIONED_BY: "other/nfs"}});
    let media = by_hand(&env, "media", "library/media");
    let recycled = foreign(
        &env,
        "recycled",
        &env.export,
        "recycled",
        json!({}),
        json!({"persistentVolumeReclaimPolicy": "Recycle"}),
    );
    let erased = foreign(&env, "erased", &slow, "erased", theirs.clone(), of_class("erasing", "delete"));
    let kept = foreign(&env, "kept", &slow, "kept", theirs, of_class("keeping", "retain"));
    let pod = env.pod_using("player", &media.claim, json!({}));
    let controller = launch.clone().env("USAGE_INTERVAL", "1s").start();

    for (claim, export) in [("media", "default"), ("erased", "slow")] {
        let row = listed(&launch, claim);
        assert_eq!((text(&row["state"]), text(&row["exportName"])), ("unadopted", export));
    }
    assert_says(&launch.run(&["snapshots", "create", "media", "--yes"]).refused(), &["nfs-provisioner adopt"]);
    assert_says(&adopt(&launch, &["media", "--class", "absent"]).refused(), &["--class names absent"]);
    assert_says(&adopt(&launch, &["--dry-run"]).ok(), &["its PV and its data stay", "at most archived", "Recycle"]);
    assert_eq!(env.pv(&media.name).unwrap()["metadata"]["annotations"], media.pv["metadata"]["annotations"]);

    adopt(&launch, &["media"]).ok();
    let now = env.volume_of(&media.claim).unwrap();
    assert_eq!((&now.uid, &now.pv["spec"]), (&media.uid, &media.pv["spec"]));
    assert!(env.api.get(&pod).unwrap()["metadata"]["deletionTimestamp"].is_null());
    env.end_pod(&pod);
    // One that was adopted without a class gets it now.
    launch.run(&["adopt", "-A", "--yes", "--class", &env.id]).ok();
    assert_says(&adopt(&launch, &["media"]).ok(), &["nothing to do"]);
    for (claim, fate) in [("media", "keep"), ("recycled", "keep"), ("erased", "archive"), ("kept", "retain")] {
        until("a scheduled snapshot", || listed(&launch, claim)["lastSnapshotAt"].is_string());
        let row = listed(&launch, claim);
        assert_eq!([text(&row["state"]), text(&row["class"]), text(&row["fate"])], ["live", &env.id, fate]);
    }
    env.annotate_class("snapshotEvery", "never");
    assert_eq!([&media, &recycled, &erased].map(|it| policy(&env, it)), ["Retain", "Retain", "Delete"]);
    until("its usage", || controller.metric("volume_used_bytes", &[("persistentvolume", &erased.name)]).is_some());

    survives_a_mistake(&launch, &env.export, &media);
    launch.run(&["move", "media", "--to", "slow", "--yes"]).ok();
    assert_eq!(source_of(&env.bound(&media.claim).pv)["path"], slow.on_server(&media.path));
    assert_eq!(policy(&env, &media), "Retain");

    // Not even an administrator's annotation stands in for proof.
    env.api.patch(&erased.api_path(), &annotations(json!({"nfs-provisioner/onDelete": "delete"})));
    env.reclaim(&erased);
    env.reclaim(&kept);
    env.delete_claim(&media.claim);
    let archived = format!("archived-erased-{}/file", erased.name);
    stays(A_WHILE, "all data is there", || {
        [&*archived, "kept/file", "library/media/file"].iter().all(|file| slow.has(file))
            && env.export.has("library/media/file")
            && env.pv(&media.name).is_some()
    });
}

#[test]
fn csi_driver_nfs_loses_its_pvs_without_a_chance_to_erase_and_its_classes_go_on_working() {
    let name = "aliased.nfs.csi.k8s.io";
    let env = TestEnv::on(Cluster::shared(), &[WITH_PLUGIN, &format!("provisionerAliases={{{name}}}")]);
    let (theirs, slow) = (CsiDriverNfs::named(&env, name.into()), env.extra_export("slow"));
    let parameters = json!({
        "server": "127.0.0.1", "share": slow.on_server("k8s/"), "mountPermissions": "0", "onDelete": "delete",
        "subDir": "${pvc.metadata.namespace}/${pvc.metadata.name}",
    });
    env.class_with(json!({"metadata": {"name": theirs.name}, "provisioner": theirs.name, "parameters": parameters}));
    let csi =
        |handle: &str, attributes: Value| json!({"csi": {"volumeHandle": handle, "volumeAttributes": attributes}});
    let database = theirs.provision("database", &slow, "k8s/database", json!({}));
    let retaining = format!("{}retain", CsiDriverNfs::handle(&env.export, "kept"));
    let kept = theirs.provision("kept", &env.export, "kept", json!({"spec": csi(&retaining, json!({}))}));
    // Release 3.0 put the directory in the share.
    let share = env.export.on_server("old");
    let old = json!({"spec": csi(&format!("127.0.0.1{share}"), json!({"share": share, "subdir": null}))});
    let old = theirs.provision("old", &env.export, "old", old);
    let attributes = json!({"subdir": null, "subDir": "static/${pvc.metadata.name}", "mountOptions": "hard,noatime"});
    let spec = json!({"persistentVolumeReclaimPolicy": "Retain", "csi": {"readOnly": true}});
    let written = json!({"metadata": null, "spec": merged(csi("unique-volumeid", attributes), &spec)});
    let photos = theirs.provision("photos", &env.export, "static/photos", written);
    slow.write(&database.file("file"), "database");
    [&kept, &old, &photos].iter().for_each(|it| env.export.write(&it.file("file"), &it.claim.name));
    let pod = env.pod_using("database-0", &database.claim, json!({}));
    let launch = env.controller().beside(&[("slow", &slow)]);
    let controller = launch.start();

    assert_says(&adopt(&launch, &["database"]).refused(), &["database-0", "--restart"]);
    assert_eq!(policy(&env, &database), "Delete");
    let restarting =
        launch.clone().as_administrator().args(&["adopt", "database", "-n", &env.id, "--restart", "--yes"]);
    let command = restarting.spawn();
    env.evicted(&pod);
    env.end_pod(&pod);
    assert!(command.exited().success(), "{}", command.log());
    let now = env.rebound(&database).pv;
    assert_eq!((&now["spec"]["csi"]["driver"], policy(&env, &database)), (&json!(env.driver), "Delete".into()));
    assert_eq!(source_of(&now)["path"], slow.on_server("k8s/database"));
    survives_a_mistake(&launch, &slow, &database);

    // As an alias, its name makes its classes ours, and none of its PVs.
    controller.terminate();
    let launch = launch.env("PROVISIONER_ALIASES", &theirs.name);
    let _controller = launch.start();
    assert_eq!(listed(&launch, "old")["state"], "unadopted");
    assert_says(&adopt(&launch, &[]).ok(), &["an in-tree PV", "fsGroup", "GitOps"]);
    let spec = env.rebound(&photos).pv["spec"].take();
    assert_eq!(
        spec["nfs"],
        json!({"server": "127.0.0.1", "path": env.export.on_server(&photos.path), "readOnly": true})
    );
    assert_eq!(
        (&spec["mountOptions"], policy(&env, &photos)),
        (&json!(["nfsvers=4.1", "hard", "noatime"]), "Retain".into())
    );
    let new = env.bound(&env.claim_with("new", of_class(&theirs.name)));
    assert_eq!(source_of(&new.pv)["path"], slow.on_server(&format!("k8s/{}/new", env.id)));

    launch.run(&["move", "database", "--to", "default", "--yes"]).ok();
    [&database, &kept, &old].iter().for_each(|volume| env.reclaim(volume));
    assert_eq!(env.export.find("kept"), ["kept/file"]);
    assert_eq!(env.export.find("old"), [format!("archived-old-{}/file", old.name)]);
    assert!(slow.has("k8s/database/file") && env.export.has(&format!("k8s/archived-database-{}/file", database.name)));
}

#[test]
fn what_others_can_reach_is_refused_with_the_reason_and_left_as_it_is() {
    let env = with_class(json!({}));
    let theirs = CsiDriverNfs::start(&env);
    let launch = env.controller();
    let handle = |directory| json!({"spec": {"csi": {"volumeHandle": CsiDriverNfs::handle(&env.export, directory)}}});
    let root = by_hand(&env, "root", "");
    let (outer, inner) = (by_hand(&env, "outer", "a"), theirs.provision("inner", &env.export, "a/b", json!({})));
    let missing = by_hand(&env, "missing", "missing");
    std::fs::remove_dir_all(env.export.path("missing")).unwrap();
    let far = foreign(&env, "far", &env.export, "far", json!({}), json!({"nfs": {"server": OTHER_SERVER}}));
    let labelled =
        json!({"labels": {"nfs-provisioner/provisioner": "second"}, "annotations": {PROVISIONED_BY: "second"}});
    let second = foreign(&env, "second", &env.export, "second", labelled, json!({}));
    // A copy of a PV that mounts another server, and still has the first one's handle.
    let original = theirs.provision("original", &env.export, "original", json!({}));
    let elsewhere = json!({"spec": {"csi": {"volumeAttributes": {"server": OTHER_SERVER, "share": "/elsewhere"}}}});
    let copy = theirs.provision("copy", &env.export, "copy", merged(handle("original"), &elsewhere));
    let _controller = launch.start();

    let cases = [
        (&root, "root"),
        (&outer, &*inner.name),
        (&inner, &outer.name),
        (&missing, "not a directory"),
        (&far, "serverAliases"),
        (&second, "another install"),
        (&original, &copy.name),
    ];
    let before = cases.map(|(volume, _)| env.pv(&volume.name));
    for (volume, reason) in cases {
        assert_says(&adopt(&launch, &[&volume.claim.name]).refused(), &[reason, "Nothing was changed"]);
    }
    assert_says(&adopt(&launch, &[]).refused(), &["4 parts were skipped", &format!("Left out {}/far", env.id)]);
    assert_eq!(cases.map(|(volume, _)| env.pv(&volume.name)), before);

    env.api.patch(&copy.api_path(), &json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}));
    assert_says(&adopt(&launch, &["original"]).ok(), &[&format!("keep the PV {} at Retain", copy.name), "adopted"]);
}

#[test]
fn an_archive_that_recover_has_opened_becomes_the_volume() {
    let (env, _controller) = serving(json!({}));
    let launch = env.controller();
    let first = env.bound(&env.claim("data"));
    env.export.write(&first.file("file"), "data");
    env.reclaim(&first);
    let archive = format!("archived-{}", first.path);
    let manifests = launch.run(&["recover", "--archive", &archive, "--into", &env.id, "--claim", "again"]).ok();
    parse_yaml(&manifests).iter().for_each(|object| drop(env.create(object)));
    let again = env.bound_by_name(&env.id, "again");
    await_unadopted(&launch, &again);

    assert_says(&adopt(&launch, &["again"]).ok(), &["becomes this volume"]);
    assert_eq!(env.record(&again, "live")["proof"], "none");
    assert_eq!(launch.run(&["archives", "-o", "json"]).json(), json!([]));
    survives_a_mistake(&launch, &env.export, &again);
}
