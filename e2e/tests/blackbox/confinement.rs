//! No symlink, mount or spelling of a path leads out of a volume's place.

use std::fs;
use std::os::unix::fs::symlink;

use crate::steps::*;

#[test]
fn a_symlink_or_file_at_or_on_the_way_to_a_path_keeps_the_claim_pending() {
    let (bed, _controller) = serving(json!({"pathPattern": BY_ANNOTATION}));
    let outside = bed.outside();
    bed.export.write("real/file", "real");
    for (link, target) in [("out", &*outside), ("in", "real".as_ref()), ("dangling", "nowhere".as_ref())] {
        symlink(target, bed.export.path(link)).unwrap();
    }
    let before = bed.export.tree();
    for (number, path) in
        ["out", "out/below", "in", "in/below", "dangling", "real/file", "real/file/below"].iter().enumerate()
    {
        bed.refused(&bed.claim_at(&format!("data-{number}"), path), &[&bed.export.server_path, "symlink"]);
    }
    assert_eq!(bed.export.tree(), before);
    assert_untouched(&outside);
}

#[test]
fn a_symlink_that_replaced_a_volume_or_its_parent_is_not_followed() {
    let (bed, _controller) = serving(json!({"pathPattern": "${.PVC.name}/inner", "onDelete": "delete"}));
    let victim = bed.volume("victim");
    for (name, replaced, target) in [("itself", "itself/inner", "../victim/inner"), ("parent", "parent", "victim")] {
        let volume = bed.volume(name);
        fs::remove_dir_all(bed.export.path(replaced)).unwrap();
        symlink(target, bed.export.path(replaced)).unwrap();
        bed.reclaim(&volume);
        bed.event(&volume.uid, "VolumeLeft", &["symlink"]);
        assert!(bed.stat(replaced).is_symlink());
        assert_eq!(bed.data_of(&victim), InPlace);
    }
}

#[test]
fn a_pv_whose_path_leaves_the_export_or_is_reserved_stays_released() {
    let bed = with_class(json!({"onDelete": "delete"}));
    let volumes = [("up", "../beside"), ("around", "a/../b"), ("reserved", ".nfs-provisioner-x")]
        .map(|(name, path)| bed.inherited(name, Some(path), json!({})));
    let _controller = bed.start();
    for volume in &volumes {
        bed.delete_claim(&volume.claim);
        bed.event(&volume.uid, "VolumeFailedDelete", &[&volume.path]);
        assert!(bed.pv(&volume.name).is_some() && bed.export.has(&volume.file(&volume.name)));
    }
}

#[test]
fn a_pv_of_an_export_whose_path_merely_starts_like_ours_is_left_alone() {
    let (bed, controller) = serving(json!({"onDelete": "delete"}));
    let volume = bed.volume("data");
    controller.terminate();
    let _controller = bed.controller().env("NFS_PATH", bed.export.server_path.trim_end_matches("ort")).start();
    bed.delete_claim(&volume.claim);
    bed.event(&volume.uid, "VolumeFailedDelete", &["NFS_PATH"]);
    bed.stays_released(&volume);
    bed.api.delete(&volume.api_path());
    bed.gone(&volume);
}

#[test]
fn a_symlink_in_place_of_the_records_is_not_followed() {
    let bed = with_class(json!({}));
    let outside = bed.outside();
    symlink(&outside, bed.export.path(".nfs-provisioner")).unwrap();
    let _controller = bed.start();
    bed.archived(&bed.claim("data"));
    assert_untouched(&outside);
}

#[test]
fn a_mount_inside_a_volume_is_never_entered() {
    let (bed, controller) = serving(json!({"onDelete": "delete"}));
    let (volume, outside) = (bed.volume("data"), bed.outside());
    controller.terminate();
    // A bind mount has the same device number as its surroundings.
    let mount = format!("mkdir {0} && mount --bind {1} {0}", volume.file("nested"), outside.display());
    let Some(launch) = after_mounting(&bed, &mount) else { return };
    let _controller = launch.start();
    assert_eq!(bed.release(&volume), Erased);
    bed.event(&volume.uid, "VolumeNotFullyErased", &["nested"]);
    assert_untouched(&outside);
}
