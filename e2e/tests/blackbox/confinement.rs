//! No symlink, mount or spelling of a path leads out of a volume's place.

use std::fs;
use std::os::unix::fs::symlink;

use crate::steps::*;

#[test]
fn a_symlink_or_file_at_or_on_the_way_to_a_path_keeps_the_claim_pending() {
    let (env, _controller) = serving(json!({"pathPattern": BY_ANNOTATION}));
    let outside = env.outside();
    env.export.write("real/file", "real");
    for (link, target) in [("out", &*outside), ("in", "real".as_ref()), ("dangling", "nowhere".as_ref())] {
        symlink(target, env.export.path(link)).unwrap();
    }
    let before = env.export.tree();
    for (number, path) in
        ["out", "out/below", "in", "in/below", "dangling", "real/file", "real/file/below"].iter().enumerate()
    {
        env.refused(&env.claim_at(&format!("data-{number}"), path), &[&env.export.server_path, "symlink"]);
    }
    assert_eq!(env.export.tree(), before);
    assert_untouched(&outside);
}

#[test]
fn a_symlink_that_replaced_a_volume_or_its_parent_is_not_followed() {
    let (env, _controller) = serving(json!({"pathPattern": "${.PVC.name}/inner", "onDelete": "delete"}));
    let victim = env.volume("victim");
    for (name, replaced, target) in [("itself", "itself/inner", "../victim/inner"), ("parent", "parent", "victim")] {
        let volume = env.volume(name);
        fs::remove_dir_all(env.export.path(replaced)).unwrap();
        symlink(target, env.export.path(replaced)).unwrap();
        env.reclaim(&volume);
        env.event(&volume.uid, "VolumeLeft", &["symlink"]);
        assert!(env.stat(replaced).is_symlink());
        assert_eq!(env.data_of(&victim), InPlace);
    }
}

#[test]
fn a_pv_whose_path_leaves_the_export_or_is_reserved_stays_released() {
    let env = with_class(json!({"onDelete": "delete"}));
    let volumes = [("up", "../beside"), ("around", "a/../b"), ("reserved", ".nfs-provisioner-x")]
        .map(|(name, path)| env.inherited(name, Some(path), json!({})));
    let _controller = env.start();
    for volume in &volumes {
        env.delete_claim(&volume.claim);
        env.event(&volume.uid, "VolumeFailedDelete", &[&volume.path]);
        assert!(env.pv(&volume.name).is_some() && env.export.has(&volume.file(&volume.name)));
    }
}

#[test]
fn a_pv_of_an_export_whose_path_merely_starts_like_ours_is_left_alone() {
    let (env, controller) = serving(json!({"onDelete": "delete"}));
    let volume = env.volume("data");
    controller.terminate();
    let _controller = env.controller().env("NFS_PATH", env.export.server_path.trim_end_matches("ort")).start();
    env.delete_claim(&volume.claim);
    env.event(&volume.uid, "VolumeFailedDelete", &["NFS_PATH"]);
    env.stays_released(&volume);
    env.api.delete(&volume.api_path());
    env.gone(&volume);
}

#[test]
fn a_symlink_in_place_of_the_records_is_not_followed() {
    let env = with_class(json!({}));
    let outside = env.outside();
    symlink(&outside, env.export.path(".nfs-provisioner")).unwrap();
    let _controller = env.start();
    env.archived(&env.claim("data"));
    assert_untouched(&outside);
}

#[test]
fn a_mount_inside_a_volume_is_never_entered() {
    let (env, controller) = serving(json!({"onDelete": "delete"}));
    let volume = env.volume("data");
    let outside = env.outside();
    controller.terminate();
    // A bind mount has the same device number as its surroundings.
    let mount = format!("mkdir {0} && mount --bind {1} {0}", volume.file("nested"), outside.display());
    let Some(launch) = after_mounting(&env, &mount) else { return };
    let _controller = launch.start();
    assert_eq!(env.release(&volume), Erased);
    env.event(&volume.uid, "VolumeNotFullyErased", &["nested"]);
    assert_untouched(&outside);
}
