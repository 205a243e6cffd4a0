//! Rule 13: the export or etcd goes back in time, or a record could not be written.

use std::fs;

use nix::errno::Errno;

use crate::steps::*;

fn annotate_volume(env: &TestEnv, volume: &Volume, policy: &str) {
    env.api.patch(&volume.api_path(), &annotations(json!({"nfs-provisioner/onDelete": policy})));
}

/// The first volume is archived, and the second takes its path. The backup is from before both.
fn path_taken_over(env: &TestEnv) -> (Volume, Volume, Backup) {
    let first = env.volume("data");
    annotate_volume(env, &first, "archive");
    until("the record to have the policy", || env.record(&first, "live")["onDelete"] == "archive");
    let backup = env.export.backup();
    assert_eq!(env.release(&first), Archived);
    let second = env.volume("data");
    env.record(&second, "live");
    (first, second, backup)
}

#[test]
fn data_that_a_rollback_brings_back_survives_the_next_volume_on_its_path() {
    for is_running in [true, false] {
        let (env, controller) = serving(json!({"pathPattern": BY_NAME, "onDelete": "delete"}));
        let (first, second, backup) = path_taken_over(&env);
        if !is_running {
            controller.terminate();
        }
        backup.restore();
        let _controller = (!is_running).then(|| env.start());
        env.reclaim(&second);
        assert_eq!(env.data_of(&first), InPlace);
        env.record(&first, "retained");
    }
}

#[test]
fn a_record_that_was_changed_in_place_is_read_before_anything_is_erased() {
    let (env, _controller) = serving(json!({"pathPattern": BY_NAME, "onDelete": "delete"}));
    let volume = env.volume("data");
    env.record(&volume, "live");
    // Long enough for the folder to count as unchanged, and for the first audit to have ended.
    stays(2 * A_WHILE, "the volume is in place", || env.data_of(&volume) == InPlace);
    env.edit_record(&volume, "live", json!({"createdAt": "2020-01-01T00:00:00Z"}));
    assert_eq!(env.release(&volume), Archived);
}

#[test]
fn another_volume_that_is_restored_over_a_directory_survives_it() {
    let (env, _controller) = serving(json!({"pathPattern": BY_NAME, "onDelete": "delete"}));
    let first = env.volume("data");
    let record = env.record(&first, "live");
    assert_eq!(env.release(&first), Erased);
    let second = env.volume("data");
    env.record(&second, "live");
    env.export.write(&first.file(&first.name), &first.name);
    env.export.write(&env.record_path(&first), &record.to_string());
    env.reclaim(&second);
    assert_eq!(env.data_of(&first), InPlace);
}

#[test]
fn an_archive_that_was_made_on_a_full_export_is_found_by_its_name() {
    for pattern in ["", BY_NAME] {
        let (env, faults, controller) = serving_with_faults(json!({"pathPattern": pattern, "autoRestore": "true"}));
        let [asked, unasked] = ["asked", "unasked"].map(|name| env.volume(name));
        [&asked, &unasked].iter().for_each(|volume| drop(env.record(volume, "live")));
        faults.intercept(|write| if write.operation == "write" { Answer::Fail(Errno::ENOSPC) } else { Answer::Go });
        assert_eq!([&asked, &unasked].map(|volume| env.release(volume)), [Archived, Archived]);
        controller.kill();
        let again = env.claim("asked");

        let _controller = env.start();
        assert_eq!(env.place_of(&asked).map(|_| env.bound(&again).path), env.place_of(&asked));
        let record = env.record(&unasked, "archived");
        assert_eq!([text(&record["location"]), text(&record["proof"])], [&env.place_of(&unasked).unwrap(), "none"]);
    }
}

#[test]
fn a_claim_that_is_made_again_gets_the_data_of_a_restore_that_had_no_pv_yet() {
    for (parameters, patch) in
        [(json!({"autoRestore": "true"}), json!({})), (json!({"pathPattern": BY_NAME}), restoring("data"))]
    {
        let env = with_class(parameters);
        let proxy = Proxy::start(&env.cluster);
        let controller = env.controller().via(&proxy).start();
        let (old, _) = env.archived(&env.claim("data"));
        let makes_pv = |request: &Request| request.method == "POST" && request.resource() == "persistentvolumes";
        proxy.intercept(move |request, _| if makes_pv(request) { Verdict::Fail(500) } else { Verdict::Pass });
        let first = env.claim_with("data", patch.clone());
        env.refused(&first, &[]);
        controller.kill();
        env.delete_claim(&first);
        let again = env.claim_with("data", patch);

        let _controller = env.start();
        let path = env.bound(&again).path;
        assert_eq!(env.place_of(&old), Some(path));
    }
}

#[test]
fn after_a_restore_of_etcd_claims_get_their_own_data_or_are_told_where_it_is() {
    let env = TestEnv::on(Cluster::start(), &[]);
    env.class(json!({"onDelete": "delete", "archiveRetention": "1h"}));
    let archiving = env.other_class("archive", json!({}));
    let controller = env.start();
    let _source = env.volume("source");
    let (undeleted, _) = env.archived(&env.claim_with("old", archiving.clone()));
    let [bound, erased] = ["bound", "erased"].map(|name| env.volume(name));
    controller.terminate();
    let pending = [("clone", clone_of("source")), ("undelete", restoring("old")), ("archived", archiving)];
    let pending = pending.map(|(name, patch)| env.claim_with(name, patch));
    let backup = env.cluster.backup();

    let controller = env.start();
    let volumes = pending.each_ref().map(|claim| env.filled(claim));
    volumes.iter().for_each(|volume| drop(env.record(volume, "live")));
    annotate_volume(&env, &bound, "archive");
    assert_eq!([&volumes[2], &bound, &erased].map(|volume| env.release(volume)), [Archived, Archived, Erased]);
    let archive = env.place_of(&bound).unwrap();
    controller.terminate();
    env.cluster.restore(&backup);

    let _controller = env.start();
    for (claim, volume) in pending.iter().zip(&volumes) {
        assert_eq!(env.bound(claim).path, volume.path);
        assert_eq!(env.data_of(volume), InPlace, "{}", claim.name);
    }
    assert_eq!(env.place_of(&undeleted), Some(volumes[1].path.clone()));
    env.event(&bound.claim.uid, "VolumeDirectoryMissing", &["mv", &env.export.on_server(&archive)]);
    env.event(&erased.claim.uid, "VolumeDirectoryMissing", &["No archive", "backup"]);

    // An administrator makes the directory, and pods write there. Neither life of the volume is lost.
    env.export.write(&bound.file("new"), "second life");
    until("the record to let go of the PV", || env.record(&bound, "archived")["pvUid"] == "");
    env.reclaim(&bound);
    assert_eq!(env.record(&bound, "archived")["location"], *archive);
    let listed = env.controller().run(&["archives", "-o", "json"]).json();
    let second = env.export.on_server(env.export.find("second life")[0].trim_end_matches("/new"));
    assert_eq!(
        [&row(&listed, "path", &second)["claim"], &row(&listed, "volume", &bound.name)["claim"]],
        ["bound", "bound"]
    );
}

#[test]
fn a_claim_that_is_pending_again_leaves_its_data_to_one_that_has_restored_it() {
    let env = TestEnv::on(Cluster::start(), &[]);
    env.class(json!({}));
    let other = env.other_class("other", json!({}));
    let claim = env.claim("data");
    let backup = env.cluster.backup();
    let controller = env.start();
    let (old, _) = env.archived(&claim);
    controller.terminate();
    env.cluster.restore(&backup);

    // Without its class, the old claim loses the race for its archive.
    env.api.delete(&env.class_path());
    let _controller = env.start();
    let restorer = env.bound(&env.claim_with("restorer", merged(other, &restoring(&old.name))));
    env.class(json!({}));
    assert_eq!(env.bound(&claim).path, old.path);
    assert_eq!(env.place_of(&old), Some(restorer.path.clone()));
    env.release(&env.bound(&claim));
    assert_eq!(env.place_of(&old), Some(restorer.path));
}

#[test]
fn an_archive_keeps_its_record_when_its_pv_comes_back_and_gets_a_new_directory() {
    let (env, _controller) = serving(json!({}));
    let (volume, archive) = env.archived(&env.claim("data"));
    let saved = json!({"metadata": {"annotations": volume.pv["metadata"]["annotations"]}, "spec": merged(volume.pv["spec"].clone(), &json!({"claimRef": null}))});
    env.pv_with(&volume.name, &volume.path, saved);
    let claim = env.claim_with("data", json!({"spec": {"volumeName": volume.name}}));
    env.event(&claim.uid, "VolumeDirectoryMissing", &[&env.export.on_server(&archive)]);
    fs::create_dir(env.export.path(&volume.path)).unwrap();
    annotate_volume(&env, &volume, "retain");
    env.event(&claim.uid, "VolumeDirectoryReplaced", &[&env.export.on_server(&archive)]);
    stays(A_WHILE, "the archive has its record", || {
        env.export.record(&env.cluster.id(), &volume.name).unwrap()["location"] == *archive
    });
}

#[test]
fn a_class_that_is_being_replaced_gets_its_time_after_a_start() {
    let (env, controller) = serving(json!({"onDelete": "delete"}));
    let volume = env.volume("data");
    env.annotate_class("onDelete", "retain");
    env.api.delete(&env.class_path());
    controller.terminate();
    env.delete_claim(&volume.claim);
    let _controller = env.start();
    env.event(&volume.uid, "VolumeReclaiming", &["being replaced"]);
    env.class(json!({"onDelete": "retain"}));
    env.gone(&volume);
    assert_eq!(env.data_of(&volume), InPlace);
}

#[test]
fn records_that_a_restore_brings_back_before_their_data_wait_for_it() {
    let (env, _controller) = serving(json!({"pathPattern": BY_NAME, "autoRestore": "true"}));
    let (archived, archive) = env.archived(&env.claim("archived"));
    let retained = env.volume("retained");
    annotate_volume(&env, &retained, "retain");
    env.reclaim(&retained);
    let records = [(&archived, "archived"), (&retained, "retained")]
        .map(|(volume, state)| (env.record_path(volume), env.record(volume, state)));
    fs::remove_dir_all(env.export.path(".nfs-provisioner")).unwrap();
    [&*archive, "retained"].iter().for_each(|directory| fs::remove_dir_all(env.export.path(directory)).unwrap());
    env.volume("meanwhile");

    records.iter().for_each(|(path, record)| env.export.write(path, &record.to_string()));
    let again = env.claim("archived");
    let stranger = env.claim_in(&env.namespace("other"), "retained", json!({}));
    for (claim, (record, _)) in [&again, &stranger].into_iter().zip(&records) {
        env.event(&claim.uid, "Provisioning", &["backup", &env.export.on_server(record)]);
        env.stays_pending(claim);
    }
    env.export.write(&format!("{archive}/{}", archived.name), &archived.name);
    env.export.write("retained/file", "data");
    let path = env.bound(&again).path;
    assert_eq!(env.place_of(&archived), Some(path));
    env.refused(&stranger, &["overlaps"]);
}

#[test]
fn a_directory_beside_what_an_earlier_erase_has_left_gets_its_own_fate() {
    let (env, _controller) = serving(json!({"pathPattern": BY_NAME}));
    let volume = env.volume("data");
    let left = format!(".nfs-provisioner-erase-{}/file", volume.name);
    env.export.write(&left, "of an earlier life");
    assert_eq!(env.release(&volume), Archived);
    env.record(&volume, "leftover");
    assert!(env.export.has(&left));
}

#[test]
fn a_pending_claim_sets_aside_what_the_erase_of_its_earlier_volume_has_left() {
    let (env, controller) = serving(json!({"onDelete": "delete"}));
    let model = env.volume("model");
    let record = env.record(&model, "live");
    controller.terminate();
    let claim = env.claim("data");
    let pv = claim.pv_name();
    let leftover = merged(record, &json!({"pv": pv, "path": claim.default_directory(), "state": "leftover"}));
    env.export.write(&env.export.record_path(&env.cluster.id(), &pv), &leftover.to_string());
    env.export.write(&format!(".nfs-provisioner-erase-{pv}/file"), "left");

    let _controller = env.start();
    assert_eq!(env.release(&env.filled(&claim)), Erased);
    let place = env.export.find("left").remove(0);
    let new_name = place.trim_start_matches(".nfs-provisioner-erase-").trim_end_matches("/file");
    assert_eq!(env.export.record(&env.cluster.id(), new_name).unwrap()["state"], "leftover");
}

#[test]
fn a_claim_whose_path_is_corrected_does_not_get_the_data_at_the_mistaken_one() {
    let env = TestEnv::new();
    env.class_with(json!({"reclaimPolicy": "Retain", "parameters": {"pathPattern": BY_ANNOTATION}}));
    env.export.write("mistaken/file", "older than the claim");
    let proxy = Proxy::start(&env.cluster);
    let is_refused = |request: &Request| request.resource() == "persistentvolumes" && request.body.contains("mistaken");
    proxy.intercept(move |request, _| if is_refused(request) { Verdict::Fail(500) } else { Verdict::Pass });
    let _controller = env.controller().via(&proxy).start();
    let claim = env.claim_at("data", "mistaken");
    env.refused(&claim, &[]);
    env.api.patch(&claim.api_path(), &annotations(json!({"dir": "meant"})));
    assert_eq!(env.bound(&claim).path, "meant");
}

#[test]
fn work_that_keeps_starting_over_says_so() {
    let env = with_class(json!({"pathPattern": BY_NAME}));
    let proxy = Proxy::start(&env.cluster);
    // The cache has the claim, and a fresh read does not.
    proxy.intercept(|request, _| {
        if request.path.ends_with("/persistentvolumeclaims/data") { Verdict::Fail(404) } else { Verdict::Pass }
    });
    let _controller = env.controller().via(&proxy).start();
    env.refused(&env.claim("data"), &["starting over"]);
}

#[test]
fn an_archived_volume_that_is_copied_back_in_place_survives_the_next_volume_on_its_path() {
    let (env, _controller) = serving(json!({"pathPattern": BY_NAME, "onDelete": "delete"}));
    let first = env.volume("data");
    annotate_volume(&env, &first, "archive");
    let record = env.record(&first, "live");
    assert_eq!(env.release(&first), Archived);
    let second = env.volume("data");
    env.record(&second, "live");
    stays(2 * A_WHILE, "the volume is in place", || env.data_of(&second) == InPlace);
    env.export.write("data/precious", "only in the backup");
    env.export.write(&env.record_path(&first), &record.to_string());
    env.reclaim(&second);
    assert_eq!(env.export.find("only in the backup"), ["data/precious"]);
}

#[test]
fn a_path_is_not_given_out_again_until_its_archive_is_recorded() {
    let (env, faults, _controller) = serving_with_faults(json!({"pathPattern": BY_NAME}));
    let old = env.volume("data");
    env.record(&old, "live");
    let file = format!("{}.json.new", old.name);
    faults.intercept(move |write| {
        if write.operation == "write" && write.path.ends_with(&file) { Answer::Fail(Errno::ENOSPC) } else { Answer::Go }
    });
    assert_eq!(env.release(&old), Archived);
    let new = env.claim("data");
    env.refused(&new, &["full", &old.name]);
    faults.intercept(|_| Answer::Go);
    env.bound(&new);
    env.record(&old, "archived");
}

#[test]
fn a_restore_has_the_proof_that_the_archives_record_has_now() {
    let (env, _controller) = serving(json!({}));
    let (old, _) = env.archived(&env.claim("data"));
    stays(2 * A_WHILE, "the archive is there", || env.data_of(&old) == Archived);
    env.edit_record(&old, "archived", json!({"proof": "none"}));
    assert_eq!(annotation(&env.bound(&env.claim_with("data", restoring("data"))).pv, "proof"), "none");
}
