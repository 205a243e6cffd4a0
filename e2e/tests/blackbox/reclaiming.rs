//! Which policy applies to a released volume, and what it does.

use std::fs;

use crate::steps::*;

#[test]
fn each_policy_does_what_it_says() {
    let (env, _controller) = serving(json!({}));
    let cases = [
        (json!({}), Archived, "VolumeArchived"),
        (json!({"archiveOnDelete": "true"}), Archived, "VolumeArchived"),
        (json!({"archiveOnDelete": "false"}), Erased, "VolumeErased"),
        (json!({"onDelete": "archive", "archiveOnDelete": "false"}), Archived, "VolumeArchived"),
        (json!({"onDelete": "delete", "archiveOnDelete": "true"}), Erased, "VolumeErased"),
        (json!({"onDelete": "Retain", "archiveOnDelete": "false"}), InPlace, "VolumeRetained"),
    ];
    for (number, (parameters, expected, reason)) in cases.into_iter().enumerate() {
        let volume = env.filled(&env.claim_with("data", env.other_class(&number.to_string(), parameters.clone())));
        assert_eq!(env.release(&volume), expected, "{parameters}");
        env.event(&volume.uid, reason, &[&env.export.server_path]);
    }
    assert_eq!(env.export.names("").len(), 4, "an erased volume leaves nothing");
}

#[test]
fn an_archive_is_named_after_its_directory_and_the_event_says_where_it_is() {
    let (env, _controller) = serving(json!({}));
    let (volume, archive) = env.archived(&env.claim("data"));
    assert_eq!(env.export.names(""), [format!("archived-{}", volume.path)]);
    env.event(&volume.uid, "VolumeArchived", &[&env.export.on_server(&archive)]);
}

#[test]
fn a_nested_volume_is_erased_and_its_namesake_at_the_root_is_not() {
    let (env, _controller) = serving(json!({"pathPattern": BY_NAMESPACE_AND_NAME, "onDelete": "delete"}));
    env.export.write("data/file", "unrelated");
    assert_eq!(env.release(&env.volume("data")), Erased);
    assert_eq!(env.export.tree().into_keys().collect::<Vec<_>>(), ["data", "data/file", &env.id]);
}

#[test]
fn a_claim_name_that_is_used_twice_gives_two_archives() {
    let (env, _controller) = serving(json!({"pathPattern": BY_NAMESPACE_AND_NAME}));
    let mut expected = [(); 2].map(|()| format!("archived-data-{}", env.archived(&env.claim("data")).0.name));
    expected.sort();
    assert_eq!(env.export.names(&env.id), expected);
}

#[test]
fn an_archive_replaces_nothing_that_has_its_name() {
    let (env, _controller) = serving(json!({}));
    let volume = env.volume("data");
    let taken = format!("archived-{}", volume.path);
    fs::create_dir(env.export.path(&taken)).unwrap();
    assert_eq!(env.release(&volume), Archived);
    assert!(env.export.has(&taken) && env.export.names(&taken).is_empty());
}

#[test]
fn a_directory_that_held_files_is_archived_and_one_that_was_empty_is_erased() {
    let (env, _controller) = serving(json!({"pathPattern": BY_NAME, "onDelete": "delete"}));
    env.export.write("photos/.hidden", "older than the claim");
    fs::create_dir(env.export.path("empty")).unwrap();
    let photos = env.volume("photos");
    assert_eq!((env.release(&photos), env.release(&env.volume("empty"))), (Archived, Erased));
    env.event(&photos.uid, "VolumeArchivedInstead", &["no proof"]);
    assert_eq!(env.export.find("older than the claim").len(), 1);
}

#[test]
fn a_misspelt_policy_on_the_pv_keeps_it_released_until_it_is_corrected() {
    let (env, controller) = serving(json!({"onDelete": "delete"}));
    let volume = env.volume("data");
    let promise = |policy| env.api.patch(&volume.api_path(), &annotations(json!({"nfs-provisioner/onDelete": policy})));
    promise("retian");
    env.delete_claim(&volume.claim);
    env.event(&volume.uid, "VolumeFailedDelete", &["\"retian\""]);
    env.stays_released(&volume);
    controller.metric_becomes("reclaims_waiting", &[], 1.0);

    promise(" Retain\r\n");
    env.gone(&volume);
    assert_eq!(env.data_of(&volume), InPlace);
    controller.metric_becomes("reclaims_waiting", &[], 0.0);
}

#[test]
fn a_misspelt_policy_on_the_class_keeps_the_pv_released_until_it_is_corrected() {
    let (env, _controller) = serving(json!({"onDelete": "delete"}));
    let volume = env.volume("data");
    env.annotate_class("onDelete", "archvie");
    env.delete_claim(&volume.claim);
    env.event(&volume.uid, "VolumeFailedDelete", &["\"archvie\""]);
    env.annotate_class("onDelete", "archive");
    env.gone(&volume);
    assert_eq!(env.data_of(&volume), Archived);
}

#[test]
fn the_gentler_of_the_pvs_and_the_classs_policy_wins() {
    let (env, _controller) = serving(json!({}));
    let promised_an_archive = env.volume("archive");
    env.annotate_class("onDelete", "delete");
    assert_eq!(env.release(&promised_an_archive), Archived);

    let promised_nothing = env.volume("delete");
    assert_eq!(annotation(&promised_nothing.pv, "onDelete"), "delete");
    env.annotate_class("onDelete", "retain");
    assert_eq!(env.release(&promised_nothing), InPlace);
}

#[test]
fn the_pvs_policy_applies_when_the_class_is_gone_or_anothers() {
    let (env, _controller) = serving(json!({"onDelete": "delete"}));
    let [first, second] = ["first", "second"].map(|name| env.volume(name));
    env.api.delete(&env.class_path());
    assert_eq!(env.release(&first), Erased);
    env.class_with(json!({"provisioner": "example.com/other", "parameters": {"onDelete": "nonsense"}}));
    assert_eq!(env.release(&second), Erased);
}

#[test]
fn a_pv_deleted_before_its_claim_keeps_its_data_while_the_claim_lives() {
    let (env, _controller) = serving(json!({"onDelete": "delete"}));
    let volume = env.volume("data");
    env.api.delete(&volume.api_path());
    stays(A_WHILE, "the data is in place", || env.data_of(&volume) == InPlace);
    assert_eq!(env.release(&volume), Erased);
}

#[test]
fn reclaim_policy_retain_keeps_data_and_pv_until_it_is_changed() {
    let env = TestEnv::new();
    env.class_with(json!({"reclaimPolicy": "Retain", "parameters": {"archiveOnDelete": "true"}}));
    let _controller = env.start();
    let volume = env.volume("data");
    assert!(!has_finalizer(&volume.pv));
    env.delete_claim(&volume.claim);
    env.stays_released(&volume);

    env.api.patch(&volume.api_path(), &json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}));
    env.gone(&volume);
    assert_eq!(env.data_of(&volume), Archived);
}

#[test]
fn our_finalizer_lets_go_of_a_pv_that_needs_nothing_from_us() {
    let (env, _controller) = serving(json!({"onDelete": "delete"}));
    let volume = env.volume("data");
    env.api.patch(&volume.api_path(), &json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}));
    until("our finalizer to go", || !has_finalizer(&env.pv(&volume.name).unwrap()));
    env.api.delete(&volume.api_path());
    assert_eq!(env.release(&volume), InPlace);
    env.record(&volume, "retained");
}

#[test]
fn a_directory_that_was_removed_by_hand_gives_a_warning() {
    let (env, _controller) = serving(json!({"pathPattern": "${.PVC.name}/inner"}));
    for (name, removed) in [("itself", "itself/inner"), ("parent", "parent")] {
        let volume = env.volume(name);
        fs::remove_dir_all(env.export.path(removed)).unwrap();
        env.reclaim(&volume);
        env.event(&volume.uid, "VolumeDirectoryMissing", &[&env.export.on_server(&volume.path)]);
    }
}

#[test]
fn nothing_is_reclaimed_on_a_mount_path_that_is_not_nfs() {
    let (env, controller) = serving(json!({"onDelete": "delete"}));
    let volume = env.volume("data");
    controller.terminate();
    let _controller = env.controller().without("LOCAL_EXPORT").env("MOUNT_PATH", scratch_dir("empty-dir")).spawn();
    env.delete_claim(&volume.claim);
    env.event(&volume.uid, "VolumeFailedDelete", &["not", "NFS"]);
    env.stays_released(&volume);
}

#[test]
fn a_pv_that_was_rebound_to_another_claim_is_reclaimed_at_its_own_path() {
    let (env, _controller) = serving(json!({"pathPattern": BY_NAME}));
    let volume = env.volume("original");
    env.export.write("restored/file", "unrelated");
    let set = |spec: Value| env.api.patch(&volume.api_path(), &json!({"spec": spec}));
    set(json!({"persistentVolumeReclaimPolicy": "Retain"}));
    env.delete_claim(&volume.claim);
    let claim = env.claim_with("restored", json!({"spec": {"volumeName": volume.name}}));
    set(json!({"claimRef": {"name": claim.name, "uid": claim.uid, "resourceVersion": null}}));
    let rebound = env.bound(&claim);
    set(json!({"persistentVolumeReclaimPolicy": "Delete"}));

    assert_eq!(env.release(&rebound), Archived);
    assert_eq!(env.export.find("unrelated"), ["restored/file"]);
}

#[test]
fn a_saved_pv_that_is_applied_again_does_not_erase_what_was_retained() {
    for pattern in ["", BY_NAME] {
        let (env, _controller) = serving(json!({"onDelete": "delete", "pathPattern": pattern}));
        let volume = env.volume("data");
        env.api.patch(&volume.api_path(), &annotations(json!({"nfs-provisioner/onDelete": "retain"})));
        assert_eq!(env.release(&volume), InPlace);
        let saved =
            merged(annotations(volume.pv["metadata"]["annotations"].clone()), &json!({"spec": volume.pv["spec"]}));
        let again = env.pv_with(&volume.name, &volume.path, saved);
        env.event(text(&again["metadata"]["uid"]), "VolumeArchivedInstead", &["made again"]);
        assert_eq!(env.data_of(&volume), Archived);
    }
}

#[test]
fn a_class_protects_its_volumes_while_it_is_being_replaced() {
    let (env, _controller) = serving(json!({"onDelete": "delete"}));
    let volume = env.volume("data");
    env.annotate_class("onDelete", "retian");
    env.delete_claim(&volume.claim);
    env.event(&volume.uid, "VolumeFailedDelete", &["retian"]);
    env.api.delete(&env.class_path());
    env.stays_released(&volume);
    env.class(json!({"onDelete": "retain"}));
    env.gone(&volume);
    assert_eq!(env.data_of(&volume), InPlace);
}
