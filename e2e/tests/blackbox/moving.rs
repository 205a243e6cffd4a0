//! `move` in its four cases, and how claims are served while two exports are in use.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use crate::steps::*;

/// An environment whose volumes are made on a former export, until `leave`.
pub struct Moving {
    pub env: TestEnv,
    pub former: Export,
    pub proxy: Proxy,
    pub faults: FaultServer,
    pub controller: Controller,
}

impl Moving {
    pub fn new(parameters: Value) -> Self {
        Self::with(with_class(parameters), |_| {})
    }

    pub fn with(env: TestEnv, prepare: impl FnOnce(&mut Export)) -> Self {
        let mut former = env.former_export();
        prepare(&mut former);
        let controller = env.controller().serving(&former).start();
        Self { proxy: Proxy::start(&env.cluster), faults: FaultServer::start(), env, former, controller }
    }

    /// A recorded volume on the former export, with one file whose name and content are the PV's name.
    pub fn filled(&self, claim: &Claim) -> Volume {
        let volume = self.env.bound(claim);
        self.former.write(&volume.file(&volume.name), &volume.name);
        until("its record", || self.former_record(&volume)["state"] == "live");
        volume
    }

    pub fn volume(&self, name: &str) -> Volume {
        self.filled(&self.env.claim(name))
    }

    pub fn former_record(&self, volume: &Volume) -> Value {
        self.former.record(&self.env.cluster.id(), &volume.name).unwrap_or_default()
    }

    pub fn leave(&mut self) {
        self.leave_with(|launch| launch);
    }

    pub fn leave_with(&mut self, change: impl FnOnce(Launch) -> Launch) {
        self.controller.terminate();
        self.controller =
            change(self.env.controller().via(&self.proxy).with_faults(&self.faults).leaving(&self.former)).start();
    }

    pub fn command(&self, arguments: &[&str]) -> Launch<'_> {
        self.env.controller().as_administrator().args(&["move", "--yes"]).args(arguments)
    }

    pub fn move_all(&self, flags: &[&str]) -> Outcome {
        self.command(&["-A"]).run(flags)
    }

    pub fn status(&self) -> Value {
        self.env.controller().run(&["move", "--status", "-o", "json"]).json()[0].take()
    }

    /// The kinds of what is left, sorted.
    pub fn left(&self) -> Vec<String> {
        let mut kinds =
            Vec::from_iter(self.status()["left"].as_array().unwrap().iter().map(|row| text(&row["kind"]).to_owned()));
        kinds.sort();
        kinds
    }

    /// Waits until the claim is Bound, and says whether its PV names the new export.
    #[track_caller]
    pub fn is_moved(&self, volume: &Volume) -> bool {
        source_of(&self.env.bound(&volume.claim).pv)["path"] == self.env.export.on_server(&volume.path)
    }

    #[track_caller]
    pub fn assert_equal(&self, path: &str) {
        assert_eq!(picture(&self.env.export.path(path)), picture(&self.former.path(path)));
    }

    /// As `rsync -aH` would.
    pub fn copy_beforehand(&self, what: &str) {
        run(Command::new("cp").arg("-a").arg(self.former.path(what)).arg(&self.env.export.dir)).ok();
    }
}

#[test]
fn a_volume_moves_to_a_new_server_and_the_former_keeps_all() {
    let mut moving = Moving::new(json!({"onDelete": "delete", "pathPattern": BY_NAMESPACE_AND_NAME}));
    let [volume, other] = ["data", "other"].map(|name| moving.volume(name));
    plant_variety(&moving.former.path(&volume.path));
    moving.former.write(&volume.file(".nfs-provisioner-tenants-own"), "kept");
    let former_path = moving.former.server_path.clone();
    // Another server with the same path, as most people have it.
    moving.controller.terminate();
    moving.controller = moving
        .env
        .controller()
        .leaving(&moving.former)
        .env("NFS_SERVER", OTHER_SERVER)
        .env("NFS_PATH", &former_path)
        .env("FORMER_NFS_SERVER", "127.0.0.1")
        .start();
    let Moving { env, former, .. } = &moving;
    let command = |arguments: &[&str]| {
        env.controller().env("NFS_SERVER", OTHER_SERVER).env("NFS_PATH", &former_path).run(arguments)
    };
    env.api.patch(&env.class_path(), &json!({"mountOptions": ["port=1", "hard"]}));
    env.event(
        text(&env.api.get(&env.class_path()).unwrap()["metadata"]["uid"]),
        "ClassWarning",
        &["2 volumes", "nfs-provisioner move"],
    );
    let before = former.tree();

    assert_says(&command(&["move", "data", "--dry-run"]).ok(), &["copy", OTHER_SERVER, "from none to port=1,hard"]);
    assert_eq!(env.export.names(""), [""; 0]);
    assert_says(&command(&["move", "data", "--yes"]).ok(), &["moved to"]);
    let moved = env.volume_of(&volume.claim).expect("the claim is Bound when the command ends");
    assert_eq!(source_of(&moved.pv), json!({"server": OTHER_SERVER, "path": former.on_server(&volume.path)}));
    assert_eq!(moved.pv["spec"]["mountOptions"], json!(["port=1", "hard"]));
    moving.assert_equal(&volume.path);
    assert_eq!(env.export.names(&env.id), ["data"]);
    assert_eq!(moving.former_record(&volume)["state"], "left");
    assert_says(&command(&["move", "data", "--yes"]).ok(), &["nothing to do"]);
    assert_says(&command(&["move", "--status"]).ok(), &["other", "waiting", "1 PV still names"]);

    command(&["move", "-n", &env.id, "--yes"]).ok();
    assert_says(&command(&["move", "--status"]).ok(), &["can be turned off"]);
    // Its proof has come along, so its class's policy applies, but only to the new copy.
    until("the record to be the new PV's", || env.record(&moved, "live")["pvUid"] == moved.uid);
    env.reclaim(&moved);
    assert_eq!(env.export.names(&env.id), ["other"]);
    assert_eq!(former.tree(), before);
    assert!(env.export.has(&other.file(&other.name)));
    let recovered = env.controller().serving(former).env("POD_NAME", "none").run(&["recover"]).refused();
    assert_says(&recovered, &["no record of a live volume"]);
}

#[test]
fn data_that_was_copied_beforehand_is_brought_up_to_date() {
    for with_records in [true, false] {
        let mut moving = Moving::new(json!({}));
        let volume = moving.volume("data");
        let source = moving.former.path(&volume.path);
        plant_variety(&source);
        moving.former.write(&volume.file("large"), &"x".repeat(1 << 20));
        moving.copy_beforehand(if with_records { "." } else { &volume.path });
        let large = moving.env.stat(&volume.file("large"));
        rewrite_in_secret(&source.join("top"), "TOP\n");
        let changes =
            "rm -r inner/deep link pipe; mkdir link; ln -s twin pipe; rmdir empty; echo >empty; chmod 700 inner";
        run(Command::new("sh").args(["-ec", changes]).current_dir(&source)).ok();
        moving.leave();

        let said = moving.move_all(&[]).ok();
        assert!(moving.is_moved(&volume));
        moving.assert_equal(&volume.path);
        let env = &moving.env;
        assert_eq!(env.stat(&volume.file("large")).ino(), large.ino());
        let archives = env.controller().run(&["archives", "-o", "json"]).json();
        assert!(archives[0]["claim"] == "data-set-aside" && archives[0]["expiresAt"].is_null(), "{archives}");
        assert_says(&said, &["set aside", text(&archives[0]["id"])]);
        let aside = text(&archives[0]["path"]).rsplit('/').next().unwrap();
        assert_eq!(env.export.names(aside), ["empty", "inner", "link", "pipe", "top"]);
        assert_eq!(
            [env.export.find("top\n"), env.export.find("bottom\n")].concat(),
            [format!("{aside}/top"), format!("{aside}/inner/deep/bottom")]
        );
    }
}

#[test]
fn a_new_address_of_the_same_export_copies_nothing() {
    let env = with_class(json!({}));
    let same = env.export.dir.clone();
    let mut moving = Moving::with(env, |former| former.dir = same);
    let [volume, deleted] = ["data", "deleted"].map(|name| moving.volume(name));
    moving.leave();
    assert_eq!(moving.env.release(&deleted), Archived);
    let before = moving.env.stat(&volume.file(&volume.name));
    assert_says(&moving.move_all(&["--archives"]).ok(), &["nothing is copied"]);
    assert!(moving.is_moved(&volume));
    assert_eq!(moving.env.stat(&volume.file(&volume.name)).ino(), before.ino());
    let moved = moving.env.bound(&volume.claim);
    until("the record to be the new PV's", || moving.env.record(&moved, "live")["pvUid"] == moved.uid);
    assert_eq!((moving.env.record(&moved, "live")["proof"].take(), moving.left()), ("sole".into(), vec![]));
    assert_eq!(moving.env.data_of(&deleted), Archived);
    moving.env.bound(&moving.env.claim_with("deleted", restoring("deleted")));
}

#[test]
fn the_volumes_of_a_dead_server_are_bound_to_its_backup() {
    let mut moving = Moving::new(json!({"onDelete": "delete"}));
    let [saved, lost, unfinished] = ["saved", "lost", "unfinished"].map(|name| moving.volume(name));
    moving.leave();
    let gate = moving.faults.hold(|write| write.operation == "utimes");
    let command = moving.command(&["unfinished", "-n", &moving.env.id]).spawn();
    gate.reached();
    command.kill();
    moving.controller.kill();
    gate.open();
    moving.copy_beforehand(&saved.path);
    moving.leave_with(|launch| launch.without("FORMER_MOUNT_PATH"));
    let env = &moving.env;
    assert_says(&moving.move_all(&[]).refused(), &["not mounted", "--no-copy"]);

    // It hangs on the dead mount, and never ends.
    env.pod_using("db-0", &saved.claim, json!({"spec": {"terminationGracePeriodSeconds": 1}}));
    let outcome = moving.move_all(&["--no-copy", "--restart"]);
    assert_says(
        &outcome.refused(),
        &["lost: the new export has no directory", "an unfinished move was writing", "2 parts were skipped"],
    );
    assert_eq!([&saved, &lost, &unfinished].map(|volume| moving.is_moved(volume)), [true, false, false]);
    let status = moving.status();
    assert!(
        status["canBeTurnedOff"] == false
            && status["unseen"].is_string()
            && status["left"].to_string().contains("begun"),
        "{status}"
    );
    // Nobody has checked the backup, so it has no proof.
    assert_eq!(env.record(&saved, "live")["proof"], "none");
}

#[test]
fn a_deleted_claim_is_archived_on_the_former_export_where_nothing_expires() {
    let mut moving = Moving::new(json!({"onDelete": "delete", "archiveRetention": "1s"}));
    let volume = moving.volume("data");
    moving.leave();
    moving.env.annotate_class("snapshotEvery", "1s");
    moving.env.event(&volume.claim.uid, "SnapshotFailed", &["former export", "move"]);
    let fresh = moving.env.volume("fresh");
    assert!(moving.is_moved(&fresh));
    moving.env.reclaim(&volume);
    stays(2 * A_WHILE, "the archive stays", || {
        moving.former.find(&volume.name) == [format!("archived-{}/{}", volume.path, volume.name)]
    });
    assert_eq!((moving.status()["canBeTurnedOff"].take(), moving.left()), (true.into(), vec!["archive".into()]));
}

#[test]
fn claims_wait_for_what_is_still_on_the_former_export_and_get_it_after_the_move() {
    let mut moving = Moving::new(json!({"pathPattern": BY_ANNOTATION}));
    let env = &moving.env;
    let retaining = env.other_class("retaining", json!({"pathPattern": BY_NAME, "onDelete": "retain"}));
    let live = moving.filled(&env.claim_at("live", "live"));
    let archived = moving.filled(&env.claim_at("archived", "app/archived"));
    let retained = moving.filled(&env.claim_with("retained", retaining.clone()));
    moving.former.write(&live.file("large"), &"x".repeat(1 << 20));
    let_files_settle();
    let snapshot = || {
        text(
            &env.controller().serving(&moving.former).run(&["snapshots", "create", "live", "-y", "-o", "json"]).json()
                [0]["id"],
        )
        .to_owned()
    };
    let ids = [snapshot(), snapshot()];
    [&archived, &retained].iter().for_each(|volume| env.reclaim(volume));
    moving.former.write("older/unrecorded/file", "unrecorded");
    moving.former.write("loose-file", "");
    let_files_settle();
    moving.leave();

    let env = &moving.env;
    let waiting = [
        (env.claim_at("sharer", "live"), &*live.name, &*live.name),
        (env.claim_with("undeleted", restoring("archived")), &archived.name, &archived.name),
        (env.claim_with("retained", retaining), &retained.name, &retained.name),
        (env.claim_at("heir", "older/unrecorded"), "file", "unrecorded"),
    ];
    for (claim, ..) in &waiting {
        env.event(&claim.uid, "Provisioning", &["former export", "nfs-provisioner move"]);
        assert_eq!(env.pv(&claim.pv_name()), None);
    }
    env.bound(&env.claim_at("neighbour", "older/new"));
    assert!(env.export.has(&env.bound(&env.claim_with("from-snapshot", restoring(&ids[0]))).file(&live.name)));
    assert_eq!(moving.left(), ["archive", "file", "retained", "snapshot", "snapshot", "unrecorded", "volume"]);

    moving.move_all(&["--archives"]).ok();
    for (claim, file, content) in waiting {
        assert_eq!(env.export.read(&env.bound(&claim).file(file)).as_deref(), Some(content), "{}", claim.name);
    }
    assert_eq!(moving.left(), ["file"]);
    let rows = env.snapshots();
    assert_eq!(Vec::from_iter(rows.iter().filter(|row| row["stale"] == false).map(|row| text(&row["id"]))), ids);
    // Where the server cannot clone, they share their files as they did.
    let large = |export: &Export| {
        export.path(&format!(".nfs-provisioner-snapshots/{}/live/{}/large", env.id, ids[0])).metadata().unwrap().nlink()
    };
    assert_eq!(large(&env.export), large(&moving.former));
    assert_says(&moving.move_all(&["--archives"]).stderr, &["nothing to do"]);
}

#[test]
fn volumes_on_one_directory_move_together_or_not_at_all() {
    let mut moving = Moving::new(json!({"pathPattern": BY_ANNOTATION}));
    let volumes = [("one", "app"), ("two", "app"), ("inner", "app/inner")]
        .map(|(name, path)| moving.filled(&moving.env.claim_at(name, path)));
    let (archived, alone) = (
        moving.filled(&moving.env.claim_at("gone", "app/gone")),
        moving.filled(&moving.env.claim_at("alone", "app-2")),
    );
    moving.env.reclaim(&archived);
    moving.leave();
    let env = &moving.env;
    assert_says(
        &moving.command(&["-n", &env.id, "one", "two", "alone"]).run(&[]).refused(),
        &["/inner", "only move together", "Nothing was changed"],
    );
    assert!(!moving.is_moved(&alone));
    let viewer = env.pv_with(&env.id, "", json!({"spec": {"nfs": {"path": moving.former.on_server("app/inner")}}}));
    until("the static PV to count", || moving.status()["left"].to_string().contains("foreign"));
    assert_says(&moving.move_all(&[]).refused(), &[&format!("the PV {} uses the directory too", env.id)]);
    assert!(moving.is_moved(&alone) && !moving.is_moved(&volumes[0]));

    env.api.delete(&path_of(&viewer));
    until("the static PV to be gone", || !moving.status()["left"].to_string().contains("foreign"));
    moving.move_all(&[]).ok();
    assert!(volumes.iter().all(|volume| moving.is_moved(volume)));
    moving.assert_equal("app");
    assert_eq!((env.record(&archived, "archived")["path"].take(), moving.left()), ("app/gone".into(), vec![]));
}

#[test]
fn a_move_can_be_moved_back_and_the_stale_copy_is_never_synced_into() {
    let mut moving = Moving::new(json!({}));
    let volume = moving.volume("data");
    moving.leave();
    moving.move_all(&[]).ok();
    let Moving { env, former, controller, .. } = &moving;
    fs::remove_file(env.export.path(&volume.file(&volume.name))).unwrap();
    env.export.write(&volume.file("since"), "since");
    controller.terminate();
    let back = env.controller().serving(former).leaving(&env.export);
    let _controller = back.start();
    assert_says(&back.run(&["move", "data", "--yes"]).ok(), &["becomes an archive"]);
    assert!(!moving.is_moved(&volume));
    moving.assert_equal(&volume.path);
    assert!(former.find(&volume.name)[0].starts_with("archived-"));
}

#[test]
fn settings_that_would_hide_unmoved_volumes_are_refused() {
    let env = TestEnv::new();
    let alias = env.controller().env("FORMER_NFS_SERVER", OTHER_SERVER).env("NFS_SERVER_ALIASES", OTHER_SERVER);
    assert_says(&alias.run(&[]).refused(), &["would look moved", "NFS_SERVER_ALIASES"]);
    assert_says(&env.controller().env("FORMER_MOUNT_PATH", "/former").run(&[]).refused(), &["FORMER_NFS_SERVER"]);
    let _controller = env.start();
    for arguments in [&["move", "-A", "--yes"][..], &["move", "--status"], &["move", "data", "--yes"]] {
        assert_says(&env.controller().run(arguments).refused(), &["has no former export", "nfs.former"]);
    }
    assert_says(&env.controller().run(&["move", "--yes"]).refused(), &["-A"]);
    assert_says(&env.controller().run(&["move", "-n", "", "--yes"]).refused(), &["namespace"]);
}
