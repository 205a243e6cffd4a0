//! `enforceSize` with the real agent, on simulated quotas. `tests/node/limits.rs` shows that the real ones stop writes.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use nix::errno::Errno;

use crate::moving::Moving;
use crate::steps::*;

const WISHES: &str = ".nfs-provisioner-quotas/wishes";

struct Scene {
    env: TestEnv,
    quotas: SimulatedQuotas,
    controller: Controller,
}

impl Scene {
    fn without_agent(parameters: Value) -> Self {
        let env = with_class(parameters);
        let quotas = SimulatedQuotas::on(&env.export);
        let controller = env.controller().with_quotas(&quotas).start();
        Self { env, quotas, controller }
    }

    fn enforcing(parameters: Value) -> (Self, Controller) {
        let env = with_class(merged(json!({"enforceSize": "true"}), &parameters));
        let quotas = SimulatedQuotas::on(&env.export);
        let agent = quotas.start_agent(&env);
        let controller = env.controller().with_quotas(&quotas).start();
        (Self { env, quotas, controller }, agent)
    }

    fn volume(&self, name: &str, size: &str, patch: Value) -> Volume {
        self.env.filled(&self.env.claim_with(name, merged(requesting(size), &patch)))
    }

    fn put(&self, volume: &Volume, mebibytes: usize) {
        self.env.export.write(&volume.file("folder/large"), &"x".repeat(mebibytes << 20));
    }

    fn capacity(&self, volume: &Volume) -> Value {
        self.env.api.get(&volume.claim.api_path()).unwrap()["status"]["capacity"]["storage"].take()
    }

    /// The limit is in force by the time that the claim has the size.
    #[track_caller]
    fn resize(&self, volume: &Volume, size: &str) -> Option<u64> {
        self.env.api.patch(&volume.claim.api_path(), &requesting(size));
        until("the resize to finish", || self.capacity(volume) == size);
        self.quotas.limit(&volume.path)
    }

    fn row(&self, volume: &Volume) -> Value {
        let listed = self.env.controller().with_quotas(&self.quotas).run(&["volumes", "-o", "json"]).json();
        row(&listed, "volume", &volume.name).clone()
    }

    #[track_caller]
    fn assert_pending(&self, claim: &Claim, words: &[&str]) {
        self.env.event(&claim.uid, "ProvisioningFailed", words);
        assert!(self.env.pv(&claim.pv_name()).is_none());
    }
}

#[test]
fn a_claim_waits_for_an_agent_and_binds_with_its_limit_in_force() {
    let scene = Scene::without_agent(json!({"EnforceSize": " Yes"}));
    let Scene { env, quotas, controller } = &scene;
    let claim = env.claim_with("data", requesting("20Mi"));
    scene.assert_pending(&claim, &["no quota agent", "quota-agent --path", "enforceSize to false"]);
    assert_eq!(env.export.names(""), [""; 0]);
    controller.metric_becomes("quota_agent_ready", &[], 0.0);

    let _agent = quotas.start_agent(env);
    let volume = env.bound(&claim);
    assert_eq!(quotas.limit(&volume.path), Some(20));
    let of_claim = [("persistentvolumeclaim", "data")];
    controller.metric_becomes("volume_limit_bytes", &of_claim, f64::from(20 << 20));
    controller.metric_becomes("quota_agent_ready", &[], 1.0);

    // Scans are off in these tests, so only the server can have counted this.
    scene.put(&volume, 19);
    let row = scene.row(&volume);
    assert!((19 << 20..20 << 20).contains(&row["usedBytes"].as_u64().unwrap()), "{row}");
    let limit = json!({"enforced": true, "bytes": 20 << 20, "inodes": 5777, "nearlyFull": true, "countsUsage": true, "reason": null});
    assert_eq!(row["limit"], limit);
    assert_says(&env.controller().with_quotas(quotas).run(&["volumes"]).ok(), &["LIMIT", " near "]);
    env.event(&claim.uid, "VolumeNearlyFull", &["19.0 MiB", "20.0 MiB", "raise the claim's request"]);
    assert!(controller.metric("volume_used_bytes", &of_claim) >= Some(f64::from(19 << 20)));
    assert_eq!(scene.resize(&volume, "1G"), Some(954));
}

#[test]
fn a_limited_volume_is_never_scanned() {
    let env = with_class(json!({"enforceSize": "true"}));
    let quotas = SimulatedQuotas::on(&env.export);
    let _agent = quotas.start_agent(&env);
    let launch = env.controller().with_quotas(&quotas);
    let _controller = launch.clone().env("USAGE_INTERVAL", "1s").start();
    let volume = env.bound(&env.claim("data"));
    // A scan passes over a folder of this name, and the server counts it.
    env.export.write(&volume.file(".snapshot/file"), "content");
    until("the record to have the server's figure", || env.record(&volume, "live")["usage"]["inodes"] == 3);
    assert_eq!(launch.run(&["volumes", "--measure", "-o", "json"]).json()[0]["usedInodes"], 3);
}

#[test]
fn while_the_agent_is_down_limits_hold_and_nothing_pretends() {
    let (scene, agent) = Scene::enforcing(json!({}));
    let Scene { env, quotas, controller } = &scene;
    let [kept, growing] = ["kept", "growing"].map(|name| scene.volume(name, "2Mi", json!({})));
    assert!(agent.terminate().success());
    controller.metric_becomes("quota_agent_ready", &[], 0.0);
    assert_eq!(scene.row(&kept)["limit"]["enforced"], true);
    assert_says(&env.controller().with_quotas(quotas).run(&["volumes"]).stderr, &["the quota agent has stopped"]);

    let claim = env.claim("new");
    scene.assert_pending(&claim, &["has stopped", "still hold"]);
    env.api.patch(&growing.claim.api_path(), &requesting("5Mi"));
    env.event(&growing.claim.uid, "VolumeResizeFailed", &["has stopped"]);
    assert_eq!(env.pv(&growing.name).unwrap()["spec"]["capacity"]["storage"], "2Mi");

    let _agent = quotas.start_agent(env);
    assert_eq!(scene.resize(&growing, "5Mi"), Some(5));
    assert_eq!([&env.bound(&claim), &kept].map(|volume| quotas.limit(&volume.path)), [Some(1), Some(2)]);
}

#[test]
fn a_killed_agent_keeps_a_claim_waiting_with_the_reason() {
    let (scene, agent) = Scene::enforcing(json!({}));
    agent.kill();
    let claim = scene.env.claim("data");
    scene.env.event(&claim.uid, "Provisioning", &["waiting for the quota agent", "check that it runs"]);
    assert!(scene.env.pv(&claim.pv_name()).is_none());
    scene.env.delete_claim(&claim);
    until("its directory and its wish to be gone", || {
        scene.env.export.names("") == [".nfs-provisioner-quotas"] && scene.env.export.names(WISHES).is_empty()
    });
}

#[test]
fn a_filesystem_that_does_not_enforce_is_named_with_its_fix() {
    let scene = Scene::without_agent(json!({"enforceSize": "true"}));
    let Scene { env, quotas, .. } = &scene;
    for (filesystem, words) in [
        ("ext4", &["/dev/sdb1", "prjquota", "/etc/fstab"][..]),
        ("zfs", &["ZFS", "XFS or ext4"]),
        ("btrfs", &["btrfs"]),
    ] {
        quotas.mount(filesystem, false);
        assert_says(&quotas.agent(env).run(&["--check"]).refused(), words);
        let _agent = quotas.start_agent(env);
        scene.assert_pending(&env.claim(filesystem), words);
    }
    assert_eq!((env.export.names(""), quotas.ids_in_use()), (vec![".nfs-provisioner-quotas".into()], 0));

    quotas.mount("ext4", true);
    assert_says(&quotas.agent(env).run(&["--check"]).ok(), &["can enforce sizes", "does not limit what root writes"]);
}

#[test]
fn on_ext4_a_claim_waits_until_the_server_squashes_root() {
    let scene = Scene::without_agent(json!({"enforceSize": "true"}));
    let Scene { env, quotas, .. } = &scene;
    quotas.mount("ext4", true);
    quotas.map_to(0);
    let _agent = quotas.start_agent(env);
    let claim = env.claim("data");
    scene.assert_pending(&claim, &["does not squash root", "ext4", "export with root_squash", "enforceSize to false"]);
    assert_eq!(quotas.ids_in_use(), 0);

    quotas.map_to(65534);
    let volume = env.bound(&claim);
    assert_eq!((quotas.limit(&volume.path), &scene.row(&volume)["limit"]["enforced"]), (Some(1), &json!(true)));
    assert!(!env.reasons(&claim.uid).contains(&"SizeLimitWarning".into()));
}

#[test]
fn a_limit_that_root_can_pass_is_kept_up_but_not_called_enforced() {
    let (scene, agent) = Scene::enforcing(json!({}));
    let Scene { env, quotas, controller } = &scene;
    quotas.map_to(0);
    let volume = scene.volume("data", "2Mi", json!({}));
    controller.metric_becomes("volume_size_enforced", &[], 1.0);

    agent.terminate();
    quotas.mount("ext4", true);
    let _agent = quotas.start_agent(env);
    assert_eq!(scene.resize(&volume, "4Mi"), Some(4));
    env.event(&volume.claim.uid, "SizeNotEnforced", &["does not limit what root writes", "root_squash"]);
    controller.metric_becomes("volume_size_enforced", &[], 0.0);
    let limit = scene.row(&volume)["limit"].take();
    assert_eq!((&limit["enforced"], &limit["bytes"]), (&json!(false), &json!(4 << 20)));
    assert_says(text(&limit["reason"]), &["does not squash root"]);
}

#[test]
fn the_agent_follows_no_symlink_that_is_swapped_in_while_it_walks() {
    let env = TestEnv::new();
    let quotas = SimulatedQuotas::on(&env.export);
    let victims = ["victim", "victim/file", "victim/inner", "victim/inner/file"];
    env.export.write("victim/file", "another tenant's");
    env.export.write("victim/inner/file", "another tenant's");
    let folders = ["volume/a", "volume/b", "volume/c"];
    folders.iter().for_each(|folder| env.export.write(&format!("{folder}/file"), "its own"));
    env.export.write("volume/file", "its own");
    let (file, wish) = wish_file("volume", env.stat("volume").ino(), &json!({"bytes": 5 << 20}));
    env.export.write(&file, &wish);

    // By its first change inside the volume the agent has listed it, and takes each of these for a folder.
    let faults = FaultServer::start();
    let gate =
        faults.hold(|write| write.operation == "project" && write.path.trim_end_matches('/').contains("volume/"));
    let _agent = quotas.agent(&env).with_faults(&faults).spawn();
    gate.reached();
    for (path, target) in
        folders.map(|folder| (folder, "../victim")).into_iter().chain([("volume/file", "../victim/file")])
    {
        fs::rename(env.export.path(path), env.export.path(&format!("{path}-away"))).unwrap();
        symlink(target, env.export.path(path)).unwrap();
    }
    gate.open();
    until("the agent's answer", || {
        let status = quotas.status();
        status["granted"][0].is_string() || status["refused"].as_object().is_some_and(|all| !all.is_empty())
    });
    assert_eq!(victims.map(|path| quotas.project(path)), [None; 4]);
    assert_eq!(quotas.limit("volume"), Some(5));
    assert_eq!(quotas.project("volume/c-away"), quotas.project("volume"));
}

#[test]
fn the_agents_word_is_not_enough() {
    let env = with_class(json!({"enforceSize": "true"}));
    let _agent = SimulatedQuotas::on(&env.export).start_agent(&env);
    let _blind_to_quotas = env.start();
    let claim = env.claim("data");
    env.event(&claim.uid, "ProvisioningFailed", &["the NFS server does not show it"]);
    assert!(env.pv(&claim.pv_name()).is_none());
}

#[test]
fn a_path_that_cannot_have_a_project_of_its_own_gets_no_volume() {
    let (scene, _agent) = Scene::enforcing(json!({"pathPattern": BY_ANNOTATION}));
    let Scene { env, quotas, .. } = &scene;
    let first = env.bound(&env.claim_at("first", "a/b"));
    for (name, path) in [("same", "a/b"), ("inside", "a/b/c"), ("above", "a")] {
        scene.assert_pending(&env.claim_at(name, path), &["cannot have a limit of its own", &first.name]);
    }
    assert!(!env.export.has("a/b/c"));
    let at_root = env.other_class("root", json!({"enforceSize": "true", "pathPattern": "/"}));
    scene.assert_pending(&env.claim_with("root", at_root), &["the export's root cannot have a limit"]);

    quotas.make_project("team", 42);
    scene.assert_pending(&env.claim_at("theirs", "team/data"), &["administrator's own project 42"]);
    assert_eq!((quotas.limit("team"), quotas.project("team/data")), (Some(100), None));
}

#[test]
fn an_annotated_class_limits_the_volumes_that_fit_and_only_false_lifts_that() {
    let scene = Scene::without_agent(json!({}));
    let Scene { env, quotas, controller } = &scene;
    let [fitting, past] = ["fitting", "past"].map(|name| scene.volume(name, "2Mi", json!({})));
    scene.put(&fitting, 1);
    scene.put(&past, 3);
    assert!(!env.export.has(".nfs-provisioner-quotas") && scene.row(&past).get("limit").is_none());
    let _agent = quotas.start_agent(env);

    env.annotate_class("enforceSize", "true");
    env.event(&fitting.claim.uid, "SizeEnforced", &["2.0 MiB and 5777 files"]);
    let (id, _) = quotas.project(&fitting.path).unwrap();
    let projects = ["folder", "folder/large"].map(|path| quotas.project(&fitting.file(path)));
    assert_eq!(projects, [Some((id, true)), Some((id, false))]);
    env.event(&past.claim.uid, "SizeNotEnforced", &["it holds 3.0 MiB", "allows 2.0 MiB"]);
    assert_eq!(quotas.project(&past.path), None);
    assert_says(text(&scene.row(&past)["limit"]["reason"]), &["it holds 3.0 MiB"]);
    controller.metric_becomes("volume_size_enforced", &[("persistentvolumeclaim", "past")], 0.0);
    assert_eq!(scene.resize(&past, "3Mi"), None);
    assert_eq!(scene.resize(&past, "4Mi"), Some(4));

    env.api.patch(&env.class_path(), &annotations(json!({"nfs-provisioner/enforceSize": null})));
    fs::rename(env.export.path(WISHES), env.export.path("../lost")).unwrap();
    assert_eq!(scene.resize(&fitting, "6Mi"), Some(6));
    assert_eq!((quotas.limit(&past.path), quotas.limit(&scene.volume("new", "1Mi", json!({})).path)), (Some(4), None));

    assert_eq!(scene.resize(&past, "1Pi"), Some(1 << 30), "this is more than statfs can show");
    env.annotate_class("enforceSize", "false");
    [&fitting, &past].iter().for_each(|volume| quotas.limit_becomes(&volume.path, None));
    until("nothing to be left of the limits", || {
        env.export.names(WISHES).is_empty() && controller.metric("volume_size_enforced", &[]).is_none()
    });
    assert_eq!([&fitting, &past].map(|volume| env.data_of(volume)), [InPlace, InPlace]);
}

#[test]
fn a_copy_gets_a_limit_of_its_own_and_is_not_made_if_it_cannot_fit() {
    let (scene, _agent) = Scene::enforcing(json!({}));
    let Scene { env, quotas, .. } = &scene;
    let source = scene.volume("source", "9Mi", json!({}));
    scene.put(&source, 3);
    for (name, from) in [("clone", clone_of("source")), ("started", restoring(&env.snapshot(&source)))] {
        let small = env.claim_with(&format!("small-{name}"), merged(requesting("2Mi"), &from));
        scene.assert_pending(&small, &["the data to copy has 3.0 MiB", "allows 2.0 MiB"]);
        assert!(env.export.names("").iter().all(|name| !name.contains(&small.uid)));
        let copy = scene.volume(name, "5Mi", from);
        assert_eq!([&copy, &source].map(|volume| quotas.limit(&volume.path)), [Some(5), Some(9)]);
        assert_eq!(quotas.project(&copy.file("folder")), quotas.project(&copy.path));
    }
}

#[test]
fn a_limit_follows_its_data_into_the_archive_and_back_and_goes_with_it() {
    let (scene, _agent) = Scene::enforcing(json!({}));
    let Scene { env, quotas, .. } = &scene;
    let first = scene.volume("data", "9Mi", json!({}));
    scene.put(&first, 3);
    env.reclaim(&first);
    let archive = env.place_of(&first).unwrap();
    until("the wish to be withdrawn", || env.export.names(WISHES).is_empty());
    assert_eq!(quotas.limit(&archive), Some(9));

    let small = env.claim_with("small", merged(requesting("2Mi"), &restoring("data")));
    scene.assert_pending(&small, &["it holds 3.0 MiB", "allows 2.0 MiB"]);
    env.delete_claim(&small);
    until("the archive to be back", || {
        env.export.has(&archive) && env.export.record_files(&env.cluster.id()).len() == 1
    });

    // Its class asks for no limit, and must not leave it with the old one.
    let class = env.other_class("plain", json!({"onDelete": "delete"}));
    let second = scene.volume("second", "30Mi", merged(class, &restoring("data")));
    assert_eq!((quotas.limit(&second.path), quotas.ids_in_use()), (Some(30), 1));
    env.reclaim(&second);
    within(2 * PATIENCE, "the id to be freed", || (quotas.ids_in_use() == 0).then_some(()));
}

#[test]
fn a_full_export_does_not_make_the_agent_count_again() {
    let env = TestEnv::new();
    let quotas = SimulatedQuotas::on(&env.export);
    env.export.write("data/large", &"x".repeat(2 << 20));
    let (file, wish) = wish_file("data", env.stat("data").ino(), &json!({"bytes": 1}));
    env.export.write(&file, &wish);
    let faults = FaultServer::start();
    faults.intercept(|_| Answer::Fail(Errno::ENOSPC));
    let agent = quotas.agent(&env).with_faults(&faults).spawn();
    until("three attempts at the status", || agent.log().matches("cannot answer now").count() >= 3);
    faults.intercept(|_| Answer::Go);
    until("the refusal", || quotas.status()["refused"].to_string().contains("tooLarge"));
    assert_eq!(agent.log().matches("left a directory as it is").count(), 1);
}

#[test]
fn a_restore_keeps_the_limit_and_refuses_what_does_not_fit_it() {
    let (scene, agent) = Scene::enforcing(json!({}));
    let Scene { env, quotas, .. } = &scene;
    let [large, volume] = [("large", "9Mi"), ("data", "2Mi")].map(|(name, size)| scene.volume(name, size, json!({})));
    scene.put(&large, 3);
    let [too_large, own] = [&large, &volume].map(|volume| env.snapshot(volume));
    let restore = |id: &str| env.controller().run(&["restore", "data", "--from", id, "--yes"]);
    let before = (env.export.tree(), quotas.project(&volume.path));
    assert_says(&restore(&too_large).refused(), &["3.0 MiB", "allows 2.0 MiB", "Raise the claim's request"]);
    assert_eq!(env.export.tree().keys().len(), before.0.len());

    restore(&own).ok();
    assert_eq!(quotas.limit(&volume.path), Some(2));
    assert_ne!(quotas.project(&volume.path), before.1);
    assert_eq!(scene.resize(&volume, "4Mi"), Some(4));
    agent.terminate();
    assert_says(&restore(&own).refused(), &["the quota agent has stopped"]);
}

#[test]
fn a_move_brings_the_limit_along_or_does_not_start() {
    let mut moving = Moving::new(json!({}));
    let volume = moving.volume("data");
    moving.env.annotate_class("enforceSize", "true");
    let quotas = SimulatedQuotas::on(&moving.env.export);
    moving.leave_with(|launch| launch.with_quotas(&quotas));
    assert_says(&moving.move_all(&[]).refused(), &["no quota agent"]);
    moving.env.api.patch(&volume.claim.api_path(), &requesting("3Mi"));
    moving.env.event(&volume.claim.uid, "VolumeResizeFailed", &["still on a draining export"]);

    let _agent = quotas.start_agent(&moving.env);
    let gate = moving.proxy.hold(|request, _| {
        request.method == "POST" && request.resource() == "persistentvolumes" && !request.path.contains("dryRun")
    });
    let command = moving.command(&["-A"]).spawn();
    gate.reached();
    assert_eq!(quotas.limit(&volume.path), Some(1), "the limit comes before the new PV");
    gate.open();
    assert!(command.exited().success() && moving.is_moved(&volume));
    quotas.limit_becomes(&volume.path, Some(3));
}

#[test]
fn a_move_says_when_a_limit_stays_behind() {
    let mut moving = Moving::new(json!({}));
    let quotas = SimulatedQuotas::on(&moving.former);
    let _agent = quotas.start_agent(&moving.env);
    moving.controller.terminate();
    moving.controller = moving.env.controller().serving(&moving.former).with_quotas(&quotas).start();
    moving.env.annotate_class("enforceSize", "true");
    quotas.limit_becomes(&moving.volume("data").path, Some(1));
    moving.env.api.patch(&moving.env.class_path(), &annotations(json!({"nfs-provisioner/enforceSize": null})));
    moving.leave_with(|launch| launch.with_quotas(&quotas));
    assert_says(&moving.move_all(&["--dry-run"]).ok(), &["It loses its size limit"]);
}

#[test]
fn a_mistyped_setting_of_the_agent_is_refused_and_a_second_agent_too() {
    let env = TestEnv::new();
    let quotas = SimulatedQuotas::on(&env.export);
    for ids in ["5", "0-9", "9-5", "1-4294967295", "a-b"] {
        assert_says(&quotas.agent(&env).run(&["--ids", ids]).refused(), &["--ids", "two numbers above 0"]);
    }
    assert_says(&env.controller().run(&["quota-agent", "--path", "/no/such"]).refused(), &["cannot open --path"]);
    assert_eq!(env.export.names(""), [""; 0]);
    let _first = quotas.start_agent(&env);
    assert_says(&quotas.agent(&env).run(&["--ids", " 7 - 9 "]).refused(), &["another quota agent serves"]);
    assert_eq!(quotas.status()["isStopped"], false);
}
