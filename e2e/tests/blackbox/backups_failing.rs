//! A repository that is wrong, closed, full, locked or damaged. Each gets an event and a finding with its cause.

use std::{fs, process::Command};

use crate::{backups::Site, steps::*};

/// Waits for the event and the finding.
#[track_caller]
fn assert_reported(site: &Site, volume: &Volume, (reason, check): (&str, &str), words: &[&str]) {
    site.env.event(&volume.claim.uid, reason, words);
    let doctor = site.env.controller().as_administrator().env("BACKUP_NAME", "home");
    until(&format!("a finding {check} with {words:?}"), || {
        let report: Value =
            serde_json::from_str(&doctor.run(&["doctor", "-n", &site.env.id, "-o", "json"]).stdout).unwrap();
        let fits =
            |finding: &Value| finding["check"] == check && words.iter().all(|word| finding.to_string().contains(word));
        report["findings"].as_array().unwrap().iter().any(fits)
    });
}

const UNREADABLE: (&str, &str) = ("BackupFailed", "backup-repository");

fn scheduled() -> Value {
    json!({"backupEvery": "1s"})
}

#[test]
fn a_wrong_password_or_key_is_named_and_no_credential_gets_out() {
    let repository = Repository::s3("127.0.0.1");
    let site = Site::on(with_class(scheduled()), &repository, |launch| launch);
    site.run(&["backups", "init"]).ok();
    let volume = site.env.volume("data");
    let wrong = [
        ("RESTIC_PASSWORD", Repository::PASSWORD, "wrong password"),
        ("AWS_SECRET_ACCESS_KEY", Repository::SECRET_KEY, "signature"),
    ];
    for (key, right, cause) in wrong {
        repository.set_key(key, "mistyped-value");
        assert_reported(&site, &volume, UNREADABLE, &[cause, "backup.secret"]);
        site.controller.metric_becomes("backup_repository_healthy", &[], 0.0);
        repository.set_key(key, right);
    }
    site.controller.metric_becomes("backup_repository_healthy", &[], 1.0);
    let command_line = eventually("restic to run", || {
        fs::read_to_string(format!("/proc/{}/cmdline", site.worker.children().first()?)).ok()
    });
    let told = format!(
        "{command_line} {} {} {:?} {:?}",
        site.controller.log(),
        site.worker.log(),
        site.env.events(&volume.claim.uid),
        site.env.export.tree()
    );
    for secret in [Repository::PASSWORD, Repository::KEY_ID, Repository::SECRET_KEY, "mistyped-value"] {
        assert!(!told.contains(secret), "{secret} is in {told}");
    }
}

#[test]
fn a_wrong_url_or_a_dead_server_is_named_without_its_login() {
    let mut repository = Repository::rest();
    repository.stop();
    let with_login = repository.url.replace("//", "//me:hidden-word@");
    for (url, cause) in
        [(&*with_login, "connection refused"), ("backup.example.com/hidden-word", "kind of its back end")]
    {
        repository.url = url.into();
        let site = Site::on(with_class(scheduled()), &repository, |launch| launch);
        site.controller.ready();
        assert_reported(&site, &site.env.volume("data"), UNREADABLE, &[cause, "backup.repository"]);
        assert!(!(site.controller.log() + &site.worker.log()).contains("hidden-word"));
        assert!(site.env.snapshots().is_empty());
    }
}

#[test]
fn a_schedule_without_a_repository_or_a_worker_is_not_silent() {
    let (env, _controller) = serving(scheduled());
    env.event(&env.volume("data").claim.uid, "BackupFailed", &["no backup repository", "backup.repository"]);
    assert_says(&env.controller().run(&["backups"]).refused(), &["no backup repository"]);
    assert_says(&env.controller().as_administrator().run(&["doctor", "-n", &env.id]).stdout, &["has a backupEvery"]);
    let (site, _repository) = Site::new(scheduled());
    site.worker.kill_with_children();
    assert_reported(&site, &site.env.volume("data"), UNREADABLE, &["worker does not answer"]);
}

#[test]
fn a_repository_that_is_read_only_or_full_gets_no_backup_and_still_gives_them() {
    for (status, cause) in [("403 Forbidden", "may read and write"), ("507 Insufficient Storage", "Make room")] {
        let mut repository = Repository::rest();
        let wire = repository.behind_a_wire();
        let site = Site::on(with_class(json!({})), &repository, |launch| launch);
        let volume = site.env.volume("data");
        let id = site.back_up("data");
        site.delete_snapshots();
        wire.refuse("POST ", status);
        site.env.annotate_class("backupEvery", "1s");
        assert_reported(&site, &volume, ("BackupFailed", "backup-overdue"), &[&status[..3], cause]);
        assert_eq!(site.ids(), [&*id]);
        assert!(site.env.export.has(&site.env.bound(&site.env.claim_with("copy", restoring(&id))).file(&volume.name)));
    }
}

#[test]
fn an_append_only_repository_is_reported_once_and_still_used() {
    let repository = Repository::served("127.0.0.1", &["--append-only"]);
    let site = Site::on(with_class(json!({"backupEvery": "1s", "backupsKept": "1"})), &repository, |launch| launch);
    let volume = site.env.volume("data");
    site.env.event(&volume.claim.uid, "BackupWarning", &["none is thinned", "append-only"]);
    until("more backups", || site.ids().len() >= 5);
    let reasons = site.env.reasons(&volume.claim.uid);
    assert_eq!(
        Vec::from_iter(reasons.iter().filter(|it| it.starts_with("Backup") && *it != "BackupTaken")),
        ["BackupWarning"]
    );
    assert_says(&site.run(&["backups", "delete", &site.ids()[0], "--yes"]).refused(), &["refuses to delete"]);
}

#[test]
fn a_lock_holds_backups_up_only_while_its_restic_may_be_running() {
    let mut repository = Repository::rest();
    let wire = repository.behind_a_wire();
    let site = Site::on(with_class(json!({})), &repository, |launch| launch);
    let volume = site.env.volume("data");
    site.back_up("data");
    let gate = Gate::default();
    let held = gate.clone();
    wire.intercept(move |request| {
        (request == "GET /data/").then(|| held.pass());
        true
    });
    let prune = Process::spawn(repository.restic_command().arg("prune"), &scratch_dir("prune").join("log"));
    gate.reached();
    site.env.annotate_class("backupEvery", "1s");
    assert_reported(&site, &volume, ("BackupFailed", "backup-overdue"), &["already locked", "stale"]);
    prune.kill();
    gate.open();
    until("backups to go on", || site.ids().len() > 1);
}

#[test]
fn damage_is_found_keeps_a_claim_from_binding_and_is_reported_until_it_is_mended() {
    let (site, repository) = Site::new(json!({"backupEvery": "1d"}));
    let (env, volume) = (&site.env, site.env.volume("data"));
    site.shell(&volume, "head -c 1M /dev/urandom >large");
    let id = site.back_up("data");
    site.delete_snapshots();
    assert_says(&site.run(&["backups", "verify", &id]).ok(), &["is whole"]);
    let pack =
        run(Command::new("find").arg(repository.dir.join("data")).args(["-size", "+1000k"])).ok().trim().to_owned();
    let whole = fs::read(&pack).unwrap();
    fs::write(&pack, [&whole[..500_000], b"damage", &whole[500_006..]].concat()).unwrap();

    let copy = env.claim_with("copy", restoring(&id));
    env.refused(&copy, &["cannot restore the backup", "is damaged"]);
    assert_says(&site.run(&["backups", "verify", &id]).refused(), &["is damaged"]);
    assert_says(&site.run(&["backups", "verify"]).refused(), &["is damaged"]);
    assert_reported(&site, &volume, ("BackupCheckFailed", "backup-damaged"), &["restic check --read-data"]);
    site.controller.metric_becomes("backup_check_failed", &[], 1.0);
    fs::write(&pack, whole).unwrap();
    site.run(&["backups", "verify"]).ok();
    site.controller.metric_becomes("backup_check_failed", &[], 0.0);
    assert_eq!(env.stat(&env.bound(&copy).file("large")).len(), 1 << 20);
}

#[test]
fn a_description_that_cannot_be_read_loses_no_files_and_lets_no_claim_start_empty() {
    let (site, repository) = Site::new(json!({"autoRestore": "true", "onDelete": "delete"}));
    let volume = site.env.volume("data");
    site.back_up("data");
    site.env.reclaim(&volume);
    let description = repository.snapshots().pop().unwrap();
    let Site { controller, worker, env } = site;
    controller.terminate();
    drop(worker);
    fs::write(repository.dir.join("snapshots").join(text(&description["id"])), "damage").unwrap();
    repository.forget_caches();
    let site = Site::on(env, &repository, |launch| launch);
    let claim = site.env.claim("data");
    site.env.refused(&claim, &["cannot be read", "may have a newer backup"]);
    site.env.stays_pending(&claim);
    assert_eq!(repository.snapshots().len(), 1);
}
