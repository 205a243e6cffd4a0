//! Which policy applies to a released volume, and what it does.

use std::fs;

use crate::steps::*;

#[test]
fn each_policy_does_what_it_says() {
    let (bed, _controller) = serving(json!({}));
    let cases = [
        (json!({}), Archived, "VolumeArchived"),
        (json!({"archiveOnDelete": "true"}), Archived, "VolumeArchived"),
        (json!({"archiveOnDelete": "false"}), Erased, "VolumeErased"),
        (json!({"onDelete": "archive", "archiveOnDelete": "false"}), Archived, "VolumeArchived"),
        (json!({"onDelete": "delete", "archiveOnDelete": "true"}), Erased, "VolumeErased"),
        (json!({"onDelete": "Retain", "archiveOnDelete": "false"}), InPlace, "VolumeRetained"),
    ];
    for (number, (parameters, expected, reason)) in cases.into_iter().enumerate() {
        let volume = bed.filled(&bed.claim_with("data", bed.other_class(&number.to_string(), parameters.clone())));
        assert_eq!(bed.release(&volume), expected, "{parameters}");
        bed.event(&volume.uid, reason, &[&bed.export.server_path]);
    }
    assert_eq!(bed.export.names("").len(), 4, "an erased volume leaves nothing");
}

#[test]
fn an_archive_is_named_after_its_directory_and_the_event_says_where_it_is() {
    let (bed, _controller) = serving(json!({}));
    let (volume, archive) = bed.archived(&bed.claim("data"));
    assert_eq!(bed.export.names(""), [format!("archived-{}", volume.path)]);
    bed.event(&volume.uid, "VolumeArchived", &[&bed.export.on_server(&archive)]);
}

#[test]
fn a_nested_volume_is_erased_and_its_namesake_at_the_root_is_not() {
    let (bed, _controller) = serving(json!({"pathPattern": BY_NAMESPACE_AND_NAME, "onDelete": "delete"}));
    bed.export.write("data/file", "unrelated");
    assert_eq!(bed.release(&bed.volume("data")), Erased);
    assert_eq!(bed.export.tree().into_keys().collect::<Vec<_>>(), ["data", "data/file", &bed.id]);
}

#[test]
fn a_claim_name_that_is_used_twice_gives_two_archives() {
    let (bed, _controller) = serving(json!({"pathPattern": BY_NAMESPACE_AND_NAME}));
    let mut expected = [(); 2].map(|()| format!("archived-data-{}", bed.archived(&bed.claim("data")).0.name));
    expected.sort();
    assert_eq!(bed.export.names(&bed.id), expected);
}

#[test]
fn an_archive_replaces_nothing_that_has_its_name() {
    let (bed, _controller) = serving(json!({}));
    let volume = bed.volume("data");
    let taken = format!("archived-{}", volume.path);
    fs::create_dir(bed.export.path(&taken)).unwrap();
    assert_eq!(bed.release(&volume), Archived);
    assert!(bed.export.has(&taken) && bed.export.names(&taken).is_empty());
}

#[test]
fn a_directory_that_held_files_is_archived_and_one_that_was_empty_is_erased() {
    let (bed, _controller) = serving(json!({"pathPattern": BY_NAME, "onDelete": "delete"}));
    bed.export.write("photos/.hidden", "older than the claim");
    fs::create_dir(bed.export.path("empty")).unwrap();
    let photos = bed.volume("photos");
    assert_eq!((bed.release(&photos), bed.release(&bed.volume("empty"))), (Archived, Erased));
    bed.event(&photos.uid, "VolumeArchivedInstead", &["no proof"]);
    assert_eq!(bed.export.find("older than the claim").len(), 1);
}

#[test]
fn a_misspelt_policy_on_the_pv_keeps_it_released_until_it_is_corrected() {
    let (bed, controller) = serving(json!({"onDelete": "delete"}));
    let volume = bed.volume("data");
    let promise = |policy| bed.api.patch(&volume.api_path(), &annotations(json!({"nfs-provisioner/onDelete": policy})));
    promise("retian");
    bed.delete_claim(&volume.claim);
    bed.event(&volume.uid, "VolumeFailedDelete", &["\"retian\""]);
    bed.stays_released(&volume);
    controller.metric_becomes("reclaims_waiting", &[], 1.0);

    promise(" Retain\r\n");
    bed.gone(&volume);
    assert_eq!(bed.data_of(&volume), InPlace);
    controller.metric_becomes("reclaims_waiting", &[], 0.0);
}

#[test]
fn a_misspelt_policy_on_the_class_keeps_the_pv_released_until_it_is_corrected() {
    let (bed, _controller) = serving(json!({"onDelete": "delete"}));
    let volume = bed.volume("data");
    bed.annotate_class("onDelete", "archvie");
    bed.delete_claim(&volume.claim);
    bed.event(&volume.uid, "VolumeFailedDelete", &["\"archvie\""]);
    bed.annotate_class("onDelete", "archive");
    bed.gone(&volume);
    assert_eq!(bed.data_of(&volume), Archived);
}

#[test]
fn the_gentler_of_the_pvs_and_the_classs_policy_wins() {
    let (bed, _controller) = serving(json!({}));
    let promised_an_archive = bed.volume("archive");
    bed.annotate_class("onDelete", "delete");
    assert_eq!(bed.release(&promised_an_archive), Archived);

    let promised_nothing = bed.volume("delete");
    assert_eq!(annotation(&promised_nothing.pv, "onDelete"), "delete");
    bed.annotate_class("onDelete", "retain");
    assert_eq!(bed.release(&promised_nothing), InPlace);
}

#[test]
fn the_pvs_policy_applies_when_the_class_is_gone_or_anothers() {
    let (bed, _controller) = serving(json!({"onDelete": "delete"}));
    let [first, second] = ["first", "second"].map(|name| bed.volume(name));
    bed.api.delete(&bed.class_path());
    assert_eq!(bed.release(&first), Erased);
    bed.class_with(json!({"provisioner": "example.com/other", "parameters": {"onDelete": "nonsense"}}));
    assert_eq!(bed.release(&second), Erased);
}

#[test]
fn a_pv_deleted_before_its_claim_keeps_its_data_while_the_claim_lives() {
    let (bed, _controller) = serving(json!({"onDelete": "delete"}));
    let volume = bed.volume("data");
    bed.api.delete(&volume.api_path());
    stays(A_WHILE, "the data is in place", || bed.data_of(&volume) == InPlace);
    assert_eq!(bed.release(&volume), Erased);
}

#[test]
fn reclaim_policy_retain_keeps_data_and_pv_until_it_is_changed() {
    let bed = Bed::new();
    bed.class_with(json!({"reclaimPolicy": "Retain", "parameters": {"archiveOnDelete": "true"}}));
    let _controller = bed.start();
    let volume = bed.volume("data");
    assert!(!has_finalizer(&volume.pv));
    bed.delete_claim(&volume.claim);
    bed.stays_released(&volume);

    bed.api.patch(&volume.api_path(), &json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}));
    bed.gone(&volume);
    assert_eq!(bed.data_of(&volume), Archived);
}

#[test]
fn our_finalizer_lets_go_of_a_pv_that_needs_nothing_from_us() {
    let (bed, _controller) = serving(json!({"onDelete": "delete"}));
    let volume = bed.volume("data");
    bed.api.patch(&volume.api_path(), &json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}));
    until("our finalizer to go", || !has_finalizer(&bed.pv(&volume.name).unwrap()));
    bed.api.delete(&volume.api_path());
    assert_eq!(bed.release(&volume), InPlace);
    bed.record(&volume, "retained");
}

#[test]
fn a_directory_that_was_removed_by_hand_gives_a_warning() {
    let (bed, _controller) = serving(json!({"pathPattern": "${.PVC.name}/inner"}));
    for (name, removed) in [("itself", "itself/inner"), ("parent", "parent")] {
        let volume = bed.volume(name);
        fs::remove_dir_all(bed.export.path(removed)).unwrap();
        bed.reclaim(&volume);
        bed.event(&volume.uid, "VolumeDirectoryMissing", &[&bed.export.on_server(&volume.path)]);
    }
}

#[test]
fn nothing_is_reclaimed_on_a_mount_path_that_is_not_nfs() {
    let (bed, controller) = serving(json!({"onDelete": "delete"}));
    let volume = bed.volume("data");
    controller.terminate();
    let _controller = bed.controller().without("LOCAL_EXPORT").env("MOUNT_PATH", scratch_dir("empty-dir")).spawn();
    bed.delete_claim(&volume.claim);
    bed.event(&volume.uid, "VolumeFailedDelete", &["not", "NFS"]);
    bed.stays_released(&volume);
}

#[test]
fn a_pv_that_was_rebound_to_another_claim_is_reclaimed_at_its_own_path() {
    let (bed, _controller) = serving(json!({"pathPattern": BY_NAME}));
    let volume = bed.volume("original");
    bed.export.write("restored/file", "unrelated");
    let set = |spec: Value| bed.api.patch(&volume.api_path(), &json!({"spec": spec}));
    set(json!({"persistentVolumeReclaimPolicy": "Retain"}));
    bed.delete_claim(&volume.claim);
    let claim = bed.claim_with("restored", json!({"spec": {"volumeName": volume.name}}));
    set(json!({"claimRef": {"name": claim.name, "uid": claim.uid, "resourceVersion": null}}));
    let rebound = bed.bound(&claim);
    set(json!({"persistentVolumeReclaimPolicy": "Delete"}));

    assert_eq!(bed.release(&rebound), Archived);
    assert_eq!(bed.export.find("unrelated"), ["restored/file"]);
}

#[test]
fn a_saved_pv_that_is_applied_again_does_not_erase_what_was_retained() {
    for pattern in ["", BY_NAME] {
        let (bed, _controller) = serving(json!({"onDelete": "delete", "pathPattern": pattern}));
        let volume = bed.volume("data");
        bed.api.patch(&volume.api_path(), &annotations(json!({"nfs-provisioner/onDelete": "retain"})));
        assert_eq!(bed.release(&volume), InPlace);
        let saved =
            merged(annotations(volume.pv["metadata"]["annotations"].clone()), &json!({"spec": volume.pv["spec"]}));
        let again = bed.pv_with(&volume.name, &volume.path, saved);
        bed.event(text(&again["metadata"]["uid"]), "VolumeArchivedInstead", &["made again"]);
        assert_eq!(bed.data_of(&volume), Archived);
    }
}

#[test]
fn a_class_protects_its_volumes_while_it_is_being_replaced() {
    let (bed, _controller) = serving(json!({"onDelete": "delete"}));
    let volume = bed.volume("data");
    bed.annotate_class("onDelete", "retian");
    bed.delete_claim(&volume.claim);
    bed.event(&volume.uid, "VolumeFailedDelete", &["retian"]);
    bed.api.delete(&bed.class_path());
    bed.stays_released(&volume);
    bed.class(json!({"onDelete": "retain"}));
    bed.gone(&volume);
    assert_eq!(bed.data_of(&volume), InPlace);
}
