//! Backups with real restic: taking, restoring, looking inside, thinning and deleting.

use std::{
    ffi::OsStr,
    fs,
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, chown, symlink},
    },
    path::Path,
    process::Command,
};

use jiff::SignedDuration;
use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::{disks, steps::*};

/// An install with backups, on a server that squashes root.
pub struct Site {
    pub controller: Controller,
    pub worker: Controller,
    pub env: TestEnv,
}

impl Site {
    pub fn on(env: TestEnv, repository: &Repository, change: impl Fn(Launch) -> Launch) -> Self {
        let launch = change(env.controller().backing_up(repository).as_squashed_root());
        let (worker, controller) = (repository.worker(launch.clone()), launch.start());
        Self { controller, worker, env }
    }

    pub fn new(parameters: Value) -> (Self, Repository) {
        let repository = Repository::rest();
        (Self::on(with_class(parameters), &repository, |launch| launch), repository)
    }

    pub fn run(&self, arguments: &[&str]) -> Outcome {
        self.env.controller().run(arguments)
    }

    #[track_caller]
    pub fn back_up(&self, claim: &str) -> String {
        text(&self.run(&["backups", "create", claim, "--yes", "-o", "json"]).json()[0]["id"]).into()
    }

    #[track_caller]
    pub fn backups(&self) -> Vec<Value> {
        serde_json::from_value(self.run(&["backups", "-o", "json"]).json()).expect("a list")
    }

    pub fn ids(&self) -> Vec<String> {
        self.backups().iter().map(|row| text(&row["id"]).into()).collect()
    }

    /// The last snapshot that was sent would otherwise stand in for its backup.
    pub fn delete_snapshots(&self) {
        snapshot_ids(&self.env).iter().for_each(|id| drop(self.run(&["snapshots", "delete", id, "--yes"]).ok()));
    }

    pub fn shell(&self, volume: &Volume, script: &str) {
        run(Command::new("sh").args(["-ec", script]).current_dir(self.env.export.path(&volume.path))).ok();
    }

    #[track_caller]
    pub fn assert_tidy(&self) {
        until("no working folder to be left", || self.env.export.names(".nfs-provisioner-fetches").is_empty());
    }
}

/// All but the times of the top, which a backup does not keep.
pub fn contents(directory: &Path) -> Vec<String> {
    let without_time =
        |line: &str| if line.starts_with(". ") { line.rsplit_once(' ').unwrap().0 } else { line }.to_owned();
    picture(directory).lines().map(without_time).collect()
}

fn data_snapshot(repository: &Repository, id: &str) -> Value {
    repository.restic(&["snapshots", "--json", "--tag", &format!("id={id}")]).json()[0].take()
}

#[test]
fn a_backup_in_s3_comes_back_whole_by_a_claim_and_by_stock_restic() {
    let repository = Repository::s3("127.0.0.1");
    let site = Site::on(with_class(json!({})), &repository, |launch| launch);
    let (env, volume) = (&site.env, site.env.volume("data"));
    let top = env.export.path(&volume.path);
    plant_variety(&top);
    ODD_NAMES.iter().for_each(|name| fs::write(top.join(OsStr::from_bytes(name)), name).unwrap());
    env.chmod(&volume.path, 0o751);
    assert_says(&site.run(&["backups", "create", "data", "--yes"]).refused(), &["does not exist", "backups init"]);
    assert_says(&site.run(&["backups", "init"]).ok(), &["Made the repository"]);
    let id = site.back_up("data");
    env.event(&volume.claim.uid, "BackupTaken", &[&id]);
    assert_says(&site.run(&["backups", "init"]).ok(), &["exists already, and has 1 backup"]);
    assert!(row(&site.run(&["volumes", "-o", "json"]).json(), "claim", "data")["lastBackupAt"].is_string());
    assert_eq!(env.snapshots()[0]["kind"], "backup");
    site.delete_snapshots();

    let copy = env.bound(&env.claim_with("copy", restoring(&id)));
    env.event(&copy.claim.uid, "ProvisioningSucceeded", &[&format!("from the backup {id}")]);
    assert_eq!(contents(&env.export.path(&copy.path)), contents(&top));
    assert_eq!(env.stat(&copy.file("sparse")).blocks(), 0);
    site.assert_tidy();
    env.refused(&env.claim_in(&env.namespace("other"), "thief", restoring(&id)), &["no archive of that name"]);

    let target = scratch_dir("workstation");
    let tag = format!("claim={}/data", env.id);
    repository.restic(&["restore", "latest", "--tag", &tag, "--target", target.to_str().unwrap()]).ok();
    assert_eq!(contents(&target)[1..], contents(&top)[1..]);
}

#[test]
fn what_a_squashed_root_can_back_up_comes_back_with_its_owners() {
    if !has_root() {
        return;
    }
    let (site, _repository) = Site::new(json!({}));
    let env = &site.env;
    let private = "mkdir -m700 pg; echo a >pg/a; ln pg/a pg/b; ln -s a pg/c; chmod 600 pg/a; chown -hR 999:999 pg";
    let several = format!(
        "{private}; mkdir -m2755 web; echo w >web/$(printf '\\377'); chown -R 33:33 web; chmod 4755 web/*; chown 33:33 ."
    );
    for (name, script) in [("one", private), ("several", &several), ("empty", "chmod 750 .; chown 33:34 .")] {
        let volume = env.bound(&env.claim(name));
        site.shell(&volume, script);
        let id = site.back_up(name);
        site.delete_snapshots();
        let copy = env.bound(&env.claim_with(&format!("{name}-copy"), restoring(&id)));
        assert_eq!(contents(&env.export.path(&copy.path)), contents(&env.export.path(&volume.path)), "{name}");
    }
    site.assert_tidy();

    let volume = env.bound(&env.claim("two"));
    site.shell(&volume, &format!("{private}; echo s >secret; chmod 600 secret; chown 33 secret"));
    assert_says(
        &site.run(&["backups", "create", "two", "--yes"]).refused(),
        &["permission denied", "as one user", "no_root_squash"],
    );
    assert_eq!(site.ids().len(), 3);
}

#[test]
fn owners_that_cannot_be_set_are_kept_in_the_backup_and_never_changed_unasked() {
    if !has_root() {
        return;
    }
    let (env, repository) = (with_class(json!({})), Repository::rest());
    let launch = env.controller().backing_up(&repository);
    let (worker, controller) = (repository.worker(launch.clone()), launch.start());
    let volume = env.volume("data");
    chown(env.export.path(&volume.file(&volume.name)), Some(33), Some(34)).unwrap();
    let id = text(&launch.run(&["backups", "create", "data", "--yes", "-o", "json"]).json()[0]["id"]).to_owned();
    launch.run(&["snapshots", "delete", &id, "--yes"]).ok();
    let copy = env.claim_with("copy", restoring(&id));
    env.refused(&copy, &["ignore-owners"]);
    drop((controller, worker));
    let site = Site::on(env, &repository, |launch| launch.as_owner_of_all());
    assert_eq!(site.env.owner(&site.env.bound(&copy).file(&volume.name)), (33, 34));
}

#[test]
fn a_night_reads_only_what_has_changed_and_misses_nothing() {
    for from in ["snapshot", "volume"] {
        let (site, repository) = Site::new(json!({"backupFrom": from}));
        let (env, volume) = (&site.env, site.env.volume("data"));
        ["same", "secret"].iter().for_each(|name| env.export.write(&volume.file(name), "first"));
        let_files_settle();
        site.back_up("data");
        let summary = |id: &str| {
            let summary = data_snapshot(&repository, id)["summary"].take();
            ["files_unmodified", "files_changed", "files_new"].map(|count| summary[count].as_u64().unwrap())
        };
        assert_eq!(summary(&site.back_up("data")), [3, 0, 0], "{from}");
        rewrite_in_secret(&env.export.path(&volume.file("secret")), "other");
        let id = site.back_up("data");
        assert_eq!(summary(&id), [2, 1, 0], "{from}");
        assert_eq!(repository.restic(&["dump", text(&data_snapshot(&repository, &id)["id"]), "secret"]).ok(), "other");
        assert_eq!(snapshot_ids(env), Vec::from_iter((from == "snapshot").then_some(id)));
        assert_eq!(Vec::from_iter(site.backups().iter().map(|row| row["sourceChanged"] == true))[..2], [false; 2]);
        if from == "snapshot" {
            // Its inodes are free for other files then.
            site.delete_snapshots();
            assert_eq!(summary(&site.back_up("data")), [0, 0, 3]);
            env.annotate_class("onDelete", "delete");
            env.api.patch(&volume.api_path(), &annotations(json!({"nfs-provisioner/onDelete": "delete"})));
            env.reclaim(&volume);
            until("the base to go with its volume", || env.snapshots().is_empty());
            assert_eq!(site.ids().len(), 4);
        }
    }
}

#[test]
fn ls_cp_and_both_kinds_of_restore_take_a_backup() {
    let (site, _repository) = Site::new(json!({}));
    let (env, volume) = (&site.env, site.env.volume("data"));
    ["a[1]*/file", "a1/file"].iter().for_each(|path| env.export.write(&volume.file(path), path));
    let id = site.back_up("data");
    site.delete_snapshots();
    let names = |path| {
        Vec::from_iter(
            site.run(&["ls", &id, path, "-o", "json"])
                .json()
                .as_array()
                .unwrap()
                .iter()
                .map(|it| text(&it["name"]).to_owned()),
        )
    };
    assert_eq!(
        [names("/"), names("a[1]*"), names("a1/file")],
        [vec!["a1", "a[1]*", &volume.name], vec!["file"], vec!["file"]]
    );
    let copy = scratch_dir("workstation").join("copy");
    site.run(&["cp", &format!("{id}:a[1]*"), copy.to_str().unwrap()]).ok();
    assert_eq!(fs::read_to_string(copy.join("file")).unwrap(), "a[1]*/file");
    for arguments in [
        &["ls", &id, "a2"][..],
        &["cp", &format!("{id}:a2"), "/nowhere"],
        &["restore", "data", "--from", &id, "--only", "a2", "--yes"],
    ] {
        assert_says(&site.run(arguments).refused(), &["has nothing at"]);
    }

    site.shell(&volume, "rm -r a*");
    site.run(&["restore", "data", "--from", &id, "--only", "a[1]*/file", "--yes"]).ok();
    assert_eq!(env.export.names(&volume.path), ["a[1]*", &volume.name]);
    assert_says(
        &site.run(&["restore", "data", "--at", "latest", "--yes"]).ok(),
        &[&format!("restored from the backup {id}")],
    );
    assert_eq!(env.export.read(&volume.file("a1/file")).as_deref(), Some("a1/file"));
    let read_only = merged(restoring("data@latest"), &json!({"spec": {"accessModes": ["ReadOnlyMany"]}}));
    assert!(env.export.has(&env.bound(&env.claim_with("reader", read_only)).file("a1/file")));
    site.assert_tidy();
}

#[test]
fn a_disk_comes_back_only_as_a_disk_and_with_its_holes() {
    let repository = Repository::rest();
    let site =
        Site::on(disks::with_disks(json!({"thin": "true", "backupFrom": "volume"})), &repository, |launch| launch);
    let env = &site.env;
    let volume = env.bound(&disks::disk_claim(env, "data", json!({})));
    drop(disks::attach(&env.export, &volume, "rows"));
    let id = site.back_up("data");
    site.delete_snapshots();
    let copy = env.bound(&disks::disk_claim(env, "copy", restoring(&id)));
    assert_eq!(disks::content(&env.export, &copy.path), "rows");
    let image = env.stat(&copy.file("disk.img"));
    assert!(image.len() == 16 << 20 && image.blocks() < 4096, "{image:?}");
    assert_says(&site.run(&["ls", &id]).refused(), &["of a disk"]);
    env.refused(&env.claim_with("directory", merged(env.other_class("plain", json!({})), &restoring(&id))), &["disk"]);
}

#[test]
fn a_schedule_thins_only_its_own_lineage_and_site_and_prune_only_what_is_gone() {
    let (site, repository) = Site::new(json!({"backupsKept": "2", "onDelete": "delete"}));
    let cabin = Site::on(with_class(json!({})), &repository, |launch| launch.env("BACKUP_NAME", "cabin"));
    cabin.env.filled(&cabin.env.claim_in(&site.env.id, "theirs", json!({})));
    let theirs = [0, 1].map(|_| cabin.back_up(&format!("{}/theirs", site.env.id)));
    let env = &site.env;
    let scheduled = |volume: &Volume| {
        Vec::from_iter(site.backups().into_iter().filter(|it| it["volume"] == volume.name && it["kind"] == "scheduled"))
    };
    let taken = |volume: &Volume| env.reasons(&volume.claim.uid).iter().filter(|it| *it == "BackupTaken").count();
    let first = env.volume("data");
    let opted_out = env.bound(&env.claim_with("cache", annotations(json!({"nfs-provisioner/backupEvery": "never"}))));
    let manual = site.back_up("data");
    env.annotate_class("backupEvery", "1s");
    until("some to be thinned", || taken(&first) >= 5 && scheduled(&first).len() == 2);
    env.reclaim(&first);
    let second = env.volume("data");
    until("some of the new volume's to be thinned", || taken(&second) >= 4 && scheduled(&second).len() == 2);
    env.annotate_class("backupEvery", "never");
    assert!(scheduled(&first).len() >= 2 && scheduled(&opted_out).is_empty() && site.ids().contains(&manual));

    assert_says(&site.run(&["backups", "delete", &theirs[0], "--yes"]).refused(), &["of the site cabin"]);
    assert_says(&site.run(&["backups", "prune", "--older-than", "90d", "--yes"]).stderr, &["nothing to do"]);
    site.run(&["backups", "prune", "--older-than", "1s", "--yes"]).ok();
    assert!(scheduled(&first).is_empty() && scheduled(&second).len() >= 2 && !site.ids().contains(&manual));
    assert!(theirs.iter().all(|id| site.ids().contains(id)));
    until("the files of what is gone to go", || repository.snapshots().len() == 2 * site.ids().len());
    let copy = env.bound(&env.claim_with("by-id", restoring(&theirs[0])));
    assert_eq!(env.export.names(&copy.path).len(), 1);
    env.refused(&env.claim_with("by-time", restoring("theirs@latest")), &["no snapshot fits"]);
}

#[test]
fn each_week_a_part_is_read_back_and_what_was_deleted_is_pruned() {
    let (env, repository, clock) = (with_class(json!({})), Repository::rest(), Clock::right());
    let proxy = Proxy::start(&env.cluster);
    let site = Site::on(env, &repository, |launch| launch.via(&proxy).with_clock(&clock));
    let volume = site.env.volume("data");
    site.shell(&volume, "head -c 3M /dev/urandom >large");
    let large = site.back_up("data");
    site.shell(&volume, "rm large");
    site.back_up("data");
    site.run(&["backups", "delete", &large, "--yes"]).ok();
    let size = || {
        run(Command::new("du").arg("-sm").arg(&repository.dir))
            .stdout
            .split('\t')
            .next()
            .unwrap()
            .parse::<u32>()
            .unwrap()
    };
    assert!(size() >= 3);
    clock.set_off_by(SignedDuration::from_hours(8 * 24));
    site.backups();
    site.controller.logged(&["pruned the backup repository"]);
    assert!(size() < 3);
    assert_eq!(repository.snapshots().len(), 3);
    assert_says(&site.run(&["backups", "verify"]).ok(), &["is whole"]);
}

#[test]
fn a_tenant_who_swaps_a_folder_for_a_symlink_gets_nothing_of_another_volume() {
    let (site, repository) = Site::new(json!({"backupFrom": "volume"}));
    let (env, [thief, victim]) = (&site.env, ["thief", "victim"].map(|name| site.env.volume(name)));
    let names = || (0..300).map(|number| format!("{number:03}"));
    names().for_each(|name| env.export.write(&victim.file(&name), "the victim's"));
    names().for_each(|name| env.export.write(&thief.file(&format!("folder/{name}")), "own"));
    let (folder, link) = (env.export.path(&thief.file("folder")), env.export.path(&thief.file("link")));
    symlink(format!("../{}", victim.path), &link).unwrap();
    let command = || env.controller().args(&["backups", "create", "thief", "--yes"]).spawn();
    // Each attempt is a race, and restic is seen to lose one by what the kernel has refused it.
    until("restic to be led into the other volume", || {
        let backup = command();
        while backup.status().is_none() {
            renameat_with(CWD, &folder, CWD, &link, RenameFlags::EXCHANGE).unwrap();
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        backup.log().contains("permission denied")
    });
    let blobs = repository.restic(&["list", "blobs", "--no-lock"]).ok();
    let hash = |content: &str| run_with_input(&mut Command::new("sha256sum"), content).ok()[..64].to_owned();
    assert!(blobs.contains(&hash(&thief.name)) && !blobs.contains(&hash("the victim's")));
}
