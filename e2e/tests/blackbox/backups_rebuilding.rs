//! Rule 26: a rebuilt cluster, a dead server, and each case in which `autoRestore` waits.

use std::fs;

use e2e::Gate;

use crate::{backups::Site, steps::*};

fn auto_restoring() -> Value {
    json!({"autoRestore": "true", "onDelete": "delete"})
}

/// The same values and manifests in another cluster. The export stays, unless the caller empties it.
fn rebuilt(site: Site, repository: &Repository, meanwhile: impl FnOnce(&TestEnv)) -> (Site, TestEnv) {
    let Site { controller, worker, env } = site;
    drop((controller, worker));
    let twin = in_second_cluster(&env, auto_restoring());
    meanwhile(&twin);
    (Site::on(twin, repository, |launch| launch), env)
}

fn lose_the_export(env: &TestEnv) {
    fs::remove_dir_all(&env.export.dir).and_then(|()| fs::create_dir(&env.export.dir)).unwrap();
}

#[track_caller]
fn assert_gets(env: &TestEnv, claim: &Claim, names: &[&str]) -> Volume {
    let volume = env.bound(claim);
    assert_eq!(env.export.names(&volume.path), names, "{}", claim.name);
    volume
}

#[test]
fn a_rebuilt_cluster_gets_its_data_by_itself_and_goes_on_with_its_backups() {
    let (site, repository) = Site::new(auto_restoring());
    let [data, _, forgotten] = ["data", "fresh", "forgotten"]
        .map(|name| site.env.filled(&site.env.claim_with(name, json!({"metadata": {"labels": {"app": name}}}))));
    ["data", "data", "fresh", "forgotten"].iter().for_each(|name| drop(site.back_up(name)));
    let (site, _old) = rebuilt(site, &repository, lose_the_export);
    let env = &site.env;
    let again = assert_gets(env, &env.claim("data"), &[&data.name]);
    assert_gets(env, &env.claim("new"), &[]);
    assert_gets(env, &env.claim_with("fresh", restoring(" None")), &[]);

    let printed = parse_yaml(&site.run(&["recover", "--from-backups"]).ok());
    assert_eq!(Vec::from_iter(printed.iter().map(|claim| &claim["metadata"]["labels"]["app"])), ["forgotten"]);
    env.create(&printed[0]);
    assert_eq!(env.export.names(&env.bound_by_name(&env.id, "forgotten").path), [&*forgotten.name]);

    // One lineage, even across a life that had no backup of its own.
    env.reclaim(&again);
    let third = assert_gets(env, &env.claim("data"), &[&data.name]);
    env.export.write(&third.file("later"), "");
    site.back_up("data");
    assert!(site.backups().iter().filter(|row| row["claim"] == "data").all(|row| row["lineage"] == data.name));
    env.reclaim(&third);
    assert_gets(env, &env.claim("data"), &["later", &data.name]);
}

#[test]
fn a_claim_that_is_made_again_waits_for_a_backup_that_is_still_being_sent() {
    let mut repository = Repository::rest();
    let wire = repository.behind_a_wire();
    let site = Site::on(with_class(auto_restoring()), &repository, |launch| launch);
    let (env, old) = (&site.env, site.env.volume("data"));
    site.back_up("data");
    env.export.write(&old.file("new"), "new");
    let (gate, (arrival, arrived)) = (Gate::default(), std::sync::mpsc::channel());
    let held = gate.clone();
    wire.intercept(move |request| {
        if request.starts_with("POST /data") {
            _ = arrival.send(());
            held.pass();
        }
        true
    });
    let command = env.controller().args(&["backups", "create", "data", "--yes"]).spawn();
    arrived.recv().unwrap();
    env.delete_claim(&old.claim);
    let claim = env.claim("data");
    until("the claim to say why it waits", || {
        env.events(&claim.uid).iter().any(|event| text(&event["note"]).contains("still being sent"))
    });
    gate.open();
    assert!(command.exited().success(), "{}", command.log());
    assert_gets(env, &claim, &["new", &old.name]);
}

#[test]
fn what_an_export_still_has_is_newer_than_any_backup() {
    let (site, repository) = Site::new(auto_restoring());
    let volume = site.env.volume("data");
    let id = site.back_up("data");
    let (site, _old) = rebuilt(site, &repository, |_| {});
    let claim = site.env.claim("data");
    site.env.refused(&claim, &[&volume.name, "nfs-provisioner recover", &id]);
    site.env.api.patch(&claim.api_path(), &restoring(&id));
    assert_gets(&site.env, &claim, &[&volume.name]);
}

#[test]
fn the_newer_of_an_archive_and_a_backup_is_taken() {
    let (site, _repository) = Site::new(json!({"autoRestore": "true"}));
    let (env, volume) = (&site.env, site.env.volume("data"));
    site.back_up("data");
    env.export.write(&volume.file("later"), "");
    env.reclaim(&volume);
    let undeleted = assert_gets(env, &env.claim("data"), &["later", &volume.name]);
    site.back_up("data");
    assert!(site.backups().iter().all(|row| row["lineage"] == volume.name));
    env.export.write(&undeleted.file("only-in-the-archive"), "");
    env.reclaim(&undeleted);
    env.edit_record(&undeleted, "archived", json!({"releasedAt": "2020-01-01T00:00:00Z"}));
    site.run(&["archives"]).ok();
    assert_gets(env, &env.claim("data"), &["later", &volume.name]);
}

#[test]
fn several_lineages_or_a_later_restore_make_the_claim_wait_for_an_id() {
    let (site, repository) = Site::new(auto_restoring());
    let good = site.env.volume("twice");
    let first = site.back_up("twice");
    site.env.reclaim(&good);
    site.env.bound(&site.env.claim_with("twice", restoring("none")));
    let empty = site.back_up("twice");
    let volume = site.env.volume("restored");
    let before = site.back_up("restored");
    site.env.export.write(&volume.file("ransom-note"), "");
    let after = site.back_up("restored");
    site.run(&["restore", "restored", "--from", &before, "--yes"]).ok();
    until("the repository to know of the restore", || repository.snapshots().len() == 8);

    let (site, _old) = rebuilt(site, &repository, lose_the_export);
    let env = &site.env;
    assert_says(
        &site.run(&["recover", "--from-backups"]).stderr,
        &["/twice has had several", "/restored has had several"],
    );
    let [twice, restored] = ["twice", "restored"].map(|name| env.claim(name));
    env.refused(&twice, &["several volumes", &first, &empty]);
    env.refused(&restored, &["was restored at", &before, &after]);
    env.api.patch(&restored.api_path(), &restoring(&before));
    let again = assert_gets(env, &restored, &[&volume.name]);
    site.back_up("restored");
    env.reclaim(&again);
    assert_gets(env, &env.claim("restored"), &[&volume.name]);
}

#[test]
fn only_claims_that_may_have_a_backup_wait_for_the_repository() {
    let (site, repository) = Site::new(auto_restoring());
    let volume = site.env.volume("data");
    site.back_up("data");
    let password = repository.secret().join("RESTIC_PASSWORD");
    let (site, _old) = rebuilt(site, &repository, |env| {
        lose_the_export(env);
        fs::remove_file(&password).unwrap();
    });
    let env = &site.env;
    site.controller.ready();
    let [data, new] = ["data", "new"].map(|name| env.claim(name));
    env.refused(&data, &["Secret", "RESTIC_PASSWORD"]);
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "name": "job", "uid": "none", "controller": true});
    env.api.create(
        &json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "job", "namespace": env.id}}),
    );
    let running = json!({"serviceAccountName": "job", "containers": [{"name": "app", "image": "none"}]});
    let running = env.create(
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "job", "namespace": env.id}, "spec": running}),
    );
    let ephemeral =
        json!({"metadata": {"ownerReferences": [merged(pod, &json!({"uid": running["metadata"]["uid"]}))]}});
    let opted_out = annotations(json!({"nfs-provisioner/backupEvery": "never"}));
    let others = [
        ("job-tmp", ephemeral),
        ("minio", opted_out),
        ("blank", restoring("none")),
        ("plain", env.other_class("plain", json!({}))),
    ];
    others.into_iter().for_each(|(name, patch)| drop(assert_gets(env, &env.claim_with(name, patch), &[])));

    // As with a mistyped URL.
    let (config, hidden) = (repository.dir.join("config"), repository.dir.join("hidden"));
    fs::rename(&config, &hidden).unwrap();
    repository.set_key("RESTIC_PASSWORD", Repository::PASSWORD);
    assert_says(&site.run(&["backups", "init"]).refused(), &["/data, ", "/new", "--start-empty"]);
    env.refused(&new, &["repository does not exist", "backups init"]);
    fs::rename(&hidden, &config).unwrap();
    assert_gets(env, &data, &[&volume.name]);
    assert_gets(env, &new, &[]);
}

#[test]
fn a_listing_that_is_refused_is_not_an_empty_repository() {
    let mut repository = Repository::rest();
    let wire = repository.behind_a_wire();
    let site = Site::on(with_class(auto_restoring()), &repository, |launch| launch);
    site.env.volume("data");
    site.back_up("data");
    wire.refuse("GET /snapshots/ ", "403 Forbidden");
    let (site, _old) = rebuilt(site, &repository, lose_the_export);
    site.env.refused(&site.env.claim("data"), &["could not load snapshots", "may read and write"]);
}

#[test]
fn a_claim_waits_whose_backups_files_another_program_has_removed() {
    let (site, repository) = Site::new(auto_restoring());
    let [lost, _] = ["lost", "kept"].map(|name| (site.env.volume(name), site.back_up(name)).1);
    repository.restic(&["forget", "--tag", "nfs-provisioner", "--keep-last", "1"]).ok();
    let (site, _old) = rebuilt(site, &repository, lose_the_export);
    site.env.refused(&site.env.claim("lost"), &["by another program", &lost, "no other backups"]);
}

#[test]
fn a_retained_directory_that_is_gone_does_not_stand_in_for_the_backup() {
    let (site, _repository) =
        Site::new(json!({"autoRestore": "true", "onDelete": "retain", "pathPattern": "${.PVC.name}"}));
    let (env, volume) = (&site.env, site.env.volume("data"));
    site.back_up("data");
    site.delete_snapshots();
    env.reclaim(&volume);
    fs::remove_dir_all(env.export.path(&volume.path)).unwrap();
    let again = assert_gets(env, &env.claim("data"), &[&volume.name]);

    env.reclaim(&again);
    fs::remove_dir_all(env.export.path(&volume.path)).unwrap();
    let empty = assert_gets(env, &env.claim_with("data", restoring("none")), &[]);
    let id = site.back_up("data");
    assert_eq!(row(&site.backups().into(), "id", &id)["lineage"], empty.name);
}

#[test]
fn a_move_from_backups_brings_the_volumes_of_a_dead_server() {
    let (env, repository) = (with_class(json!({})), Repository::rest());
    let former = env.former_export();
    let site = Site::on(env, &repository, |launch| launch.serving(&former));
    let [volume, _] = ["data", "unsaved"].map(|name| site.env.bound(&site.env.claim(name)));
    former.write(&volume.file("file"), "saved");
    site.env.controller().serving(&former).run(&["backups", "create", "data", "--yes"]).ok();
    let Site { controller, worker, env } = site;
    controller.terminate();
    drop(worker);
    env.export.write(&volume.file("file"), "somebody's own copy");
    let site = Site::on(env, &repository, |launch| launch.env("FORMER_NFS_PATH", &former.server_path));
    let moved = site.env.controller().as_administrator().run(&["move", "-A", "--from-backups", "--yes"]);
    assert_says(&moved.stdout, &["It gets the backup", "What was there before is the archive"]);
    assert_says(&moved.refused(), &["no backup of", "/unsaved"]);
    let env = &site.env;
    assert_eq!(source_of(&env.rebound(&volume).pv)["path"], env.export.on_server(&volume.path));
    assert_eq!(env.export.read(&volume.file("file")).as_deref(), Some("saved"));
    assert_eq!(env.export.find("somebody's own copy").len(), 1);
    site.back_up("data");
    assert!(site.backups().iter().all(|row| row["lineage"] == volume.name));
}
