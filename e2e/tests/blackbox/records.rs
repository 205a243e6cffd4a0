//! The records on the export: what they say, and that nothing trusts them too far.

use std::fs;

use nix::errno::Errno;
use nix::sys::stat::Mode;

use crate::steps::*;

#[test]
fn a_record_describes_its_volume_and_lasts_as_long_as_the_data() {
    let (bed, controller) = serving(json!({"pathPattern": BY_NAME}));
    let volume = bed.volume("data");
    let expected = json!({
        "version": 1, "provisioner": bed.provisioner, "cluster": bed.cluster.id(), "pv": volume.name,
        "claim": {"namespace": bed.id, "name": "data", "uid": volume.claim.uid},
        "class": bed.id, "path": "data", "size": "1Mi", "proof": "sole",
    });
    let record = bed.record(&volume, "live");
    assert_eq!(merged(record.clone(), &expected), record);

    bed.reclaim(&volume);
    let archive = bed.place_of(&volume).unwrap();
    assert_eq!(bed.record(&volume, "archived")["location"], *archive);

    controller.terminate();
    fs::remove_dir_all(bed.export.path(&archive)).unwrap();
    let _controller = bed.start();
    until("the record to be dropped", || !bed.export.has(&bed.record_path(&volume)));
}

#[test]
fn an_erased_volume_leaves_no_record() {
    let (bed, _controller) = serving(json!({"onDelete": "delete"}));
    let volume = bed.volume("data");
    bed.record(&volume, "live");
    bed.reclaim(&volume);
    until("no record", || bed.export.record_files(&bed.cluster.id()).is_empty());
}

#[test]
fn a_missing_or_damaged_record_blocks_nothing_and_proves_nothing() {
    let (bed, controller) = serving(json!({"pathPattern": BY_NAME, "onDelete": "delete"}));
    let volumes =
        ["missing", "empty", "cut", "nested", "oversized", "newer", "misplaced", "fifo"].map(|name| bed.volume(name));
    volumes.iter().for_each(|volume| drop(bed.record(volume, "live")));
    controller.terminate();
    let [missing, empty, cut, nested, oversized, newer, misplaced, fifo] = &volumes;
    for (volume, content) in [(empty, ""), (cut, r#"{"version":1,"pro"#), (nested, &"[".repeat(10_000))] {
        bed.export.write(&bed.record_path(volume), content);
    }
    bed.edit_record(oversized, "live", json!({"padding": "x".repeat(16 * 1024)}));
    bed.edit_record(newer, "live", json!({"version": 2}));
    bed.edit_record(misplaced, "live", json!({"path": "../misplaced"}));
    let file = |volume| bed.export.path(&bed.record_path(volume));
    [missing, fifo].map(file).iter().for_each(|path| fs::remove_file(path).unwrap());
    nix::unistd::mkfifo(&file(fifo), Mode::S_IRWXU).unwrap();

    let _controller = bed.start();
    for volume in &volumes {
        assert_eq!(bed.release(volume), Archived, "{}", volume.path);
    }
}

#[test]
fn a_forged_record_erases_nothing() {
    let (bed, controller) = serving(json!({"pathPattern": BY_NAME, "archiveRetention": "1h"}));
    let live = bed.volume("live");
    bed.export.write("photos/cat.jpg", "cat");
    bed.export.write("archived-photos/cat.jpg", "cat");
    let archives = ["a", "b", "c", "d", "e", "f", "honest"].map(|name| bed.archived(&bed.claim(name)));
    controller.terminate();
    let forgeries = [
        json!({"location": "photos"}),
        json!({"path": "photos", "location": "archived-photos"}),
        json!({"location": "live"}),
        json!({"location": ""}),
        json!({"state": "erasing", "path": "photos", "location": "photos"}),
        json!({"state": "creating", "path": "photos", "location": null}),
        json!({}),
    ];
    for ((volume, _), forgery) in archives.iter().zip(forgeries) {
        bed.edit_record(volume, "archived", merged(forgery, &json!({"releasedAt": "2020-01-01T00:00:00Z"})));
    }

    let _controller = bed.start();
    until("the honest record's archive to expire", || !bed.export.has(&archives[6].1));
    stays(A_WHILE, "all else is there", || bed.export.find("cat").len() == 2 && bed.export.has(&live.file(&live.name)));
}

#[test]
fn records_of_other_clusters_and_provisioners_are_never_cleaned_up() {
    let (bed, controller) = serving(json!({"archiveRetention": "1h"}));
    let [(ours, ours_at), (theirs, _), (remote, _)] =
        ["ours", "theirs", "remote"].map(|name| bed.archived(&bed.claim(name)));
    controller.terminate();
    let overdue = json!({"releasedAt": "2020-01-01T00:00:00Z"});
    bed.edit_record(&ours, "archived", overdue.clone());
    bed.edit_record(&theirs, "archived", merged(json!({"provisioner": "example.com/other"}), &overdue));
    let cluster = "00000000-0000-4000-8000-000000000000";
    bed.edit_record(&remote, "archived", merged(json!({"cluster": cluster}), &overdue));
    let moved = bed.export.record_path(cluster, &remote.name);
    bed.export.write(&moved, &bed.export.read(&bed.record_path(&remote)).unwrap());
    fs::remove_file(bed.export.path(&bed.record_path(&remote))).unwrap();

    let _controller = bed.start();
    until("our archive to expire", || !bed.export.has(&ours_at));
    stays(A_WHILE, "the others are there", || {
        [&theirs, &remote].map(|volume| bed.data_of(volume)) == [Archived, Archived]
    });
    assert!(bed.export.has(&moved) && bed.export.has(&bed.record_path(&theirs)));
}

#[test]
fn an_unwritable_folder_of_records_is_an_event_and_blocks_nothing() {
    let bed = with_class(json!({"onDelete": "delete"}));
    fs::create_dir(bed.export.path(".nfs-provisioner")).unwrap();
    bed.chmod(".nfs-provisioner", 0o555);
    let _controller = squashed(&bed).start();
    let volume = bed.volume("data");
    bed.event(&volume.claim.uid, "ProvisioningWarning", &[&bed.export.on_server(".nfs-provisioner")]);
    assert_eq!(bed.release(&volume), Erased);
}

#[test]
fn a_full_export_never_blocks_a_reclaim() {
    let (bed, faults, _controller) = serving_with_faults(json!({}));
    let archived = bed.volume("archived");
    let erased = bed.filled(&bed.claim_with("erased", bed.other_class("delete", json!({"onDelete": "delete"}))));
    let needs_space = |write: &FsWrite| ["write", "mkdir"].contains(&&*write.operation);
    faults.intercept(move |write| if needs_space(write) { Answer::Fail(Errno::ENOSPC) } else { Answer::Go });
    bed.refused(&bed.claim("new"), &["full"]);
    assert_eq!((bed.release(&archived), bed.release(&erased)), (Archived, Erased));
}

#[test]
fn the_record_of_a_live_volume_is_written_again_if_it_is_removed() {
    let (bed, _controller) = serving(json!({}));
    let volume = bed.volume("data");
    let record = bed.record(&volume, "live");
    fs::remove_dir_all(bed.export.path(".nfs-provisioner")).unwrap();
    assert_eq!(bed.record(&volume, "live"), record);
}

/// A volume whose PV and claim have come back from a backup, and its overdue archive. No controller runs.
fn back_from_a_backup(bed: &Bed) -> (Volume, String) {
    let controller = bed.start();
    let volume = bed.volume("data");
    let pv = bed.pv(&volume.name).unwrap();
    bed.reclaim(&volume);
    let archive = bed.place_of(&volume).unwrap();
    controller.terminate();
    bed.edit_record(&volume, "archived", json!({"releasedAt": "2020-01-01T00:00:00Z"}));
    let backup = json!({
        "metadata": {"annotations": pv["metadata"]["annotations"]},
        "spec": merged(pv["spec"].clone(), &json!({"claimRef": null})),
    });
    bed.pv_with(&volume.name, &volume.path, backup);
    let restored = bed.bound(&bed.claim_with("data", json!({"spec": {"volumeName": volume.name}})));
    (restored, archive)
}

#[test]
fn a_volume_that_was_moved_back_by_hand_is_recorded_as_live() {
    let bed = with_class(json!({"archiveRetention": "1h"}));
    let (volume, archive) = back_from_a_backup(&bed);
    let _controller = bed.start();
    bed.adopted(&volume);
    stays(A_WHILE, "the archive keeps its record", || bed.record(&volume, "archived")["location"] == *archive);
    fs::rename(bed.export.path(&archive), bed.export.path(&volume.path)).unwrap();
    assert_eq!(bed.record(&volume, "live")["claim"]["uid"], *volume.claim.uid);
}

#[test]
fn a_volume_that_was_moved_back_by_hand_gets_its_whole_retention_again() {
    let bed = with_class(json!({"archiveRetention": "1h"}));
    let (volume, archive) = back_from_a_backup(&bed);
    fs::rename(bed.export.path(&archive), bed.export.path(&volume.path)).unwrap();
    bed.delete_claim(&volume.claim);
    until("the PV to be Released", || bed.pv(&volume.name).unwrap()["status"]["phase"] == "Released");
    let _controller = bed.start();
    bed.gone(&volume);
    stays(A_WHILE, "the archive is there", || bed.data_of(&volume) == Archived);
}

#[test]
fn a_record_that_another_cluster_has_only_just_written_holds_the_directory() {
    let (bed, _controller) = serving(json!({"onDelete": "delete"}));
    let volume = bed.volume("data");
    let cluster = "00000000-0000-4000-8000-000000000000";
    let theirs = merged(bed.record(&volume, "live"), &json!({"cluster": cluster, "pv": "theirs"}));
    bed.export.write(&bed.export.record_path(cluster, "theirs"), &theirs.to_string());
    assert_eq!(bed.release(&volume), InPlace);
}
