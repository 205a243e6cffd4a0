//! Bringing an archive back as a new claim.

use std::os::unix::fs::MetadataExt;

use crate::steps::*;

fn restoring(name: &str) -> Value {
    annotations(json!({"nfs-provisioner/restore-from": name}))
}

#[track_caller]
fn assert_restores(bed: &Bed, claim: &Claim, old: &Volume) -> Volume {
    let new = bed.bound(claim);
    assert_eq!(bed.place_of(old), Some(new.path.clone()));
    new
}

#[test]
fn a_restore_renames_the_newest_archive_of_a_claim_or_that_of_a_pv() {
    let (bed, _controller) = serving(json!({}));
    let [(oldest, _), (middle, _), (newest, archive)] = [(); 3].map(|()| bed.archived(&bed.claim("data")));
    bed.chmod(&archive, 0o750);
    let inode = bed.stat(&archive).ino();

    let restored = assert_restores(&bed, &bed.claim_with("by-claim", restoring(" Data\r\n")), &newest);
    assert_eq!((bed.stat(&restored.path).ino(), bed.mode(&restored.path)), (inode, 0o750));
    assert_restores(&bed, &bed.claim_with("by-pv", restoring(&oldest.name)), &oldest);
    let listed = bed.controller().run(&["archives", "-o", "json"]).json();
    assert_eq!((listed.as_array().unwrap().len(), text(&listed[0]["volume"])), (1, &*middle.name));
}

#[test]
fn a_name_that_matches_nothing_lists_what_could_be_restored() {
    let (bed, _controller) = serving(json!({}));
    let (old, _) = bed.archived(&bed.claim("data"));
    let claim = bed.claim_with("new", restoring("dtaa"));
    bed.refused(&claim, &["\"dtaa\"", "data", &old.name]);
    bed.api.patch(&claim.api_path(), &restoring("data"));
    assert_restores(&bed, &claim, &old);
}

#[test]
fn an_archive_is_reached_neither_from_another_namespace_nor_by_a_pattern() {
    let (bed, _controller) = serving(json!({"pathPattern": BY_ANNOTATION, "allowSharing": "true"}));
    let (old, archive) = bed.archived(&bed.claim_at("data", "data"));
    let other = bed.namespace("other");
    for name in ["data", &old.name] {
        bed.refused(&bed.claim_in(&other, name, restoring(name)), &["It has no archives"]);
    }
    bed.refused(&bed.claim_at("whole", &archive), &["restore-from"]);
    bed.refused(&bed.claim_at("part", &format!("{archive}/part")), &["restore-from"]);
    assert_eq!(bed.place_of(&old), Some(archive));
}

#[test]
fn another_cluster_cannot_restore_our_archive() {
    let (bed, _controller) = serving(json!({}));
    bed.archived(&bed.claim("data"));
    let twin = in_second_cluster(&bed, json!({}));
    let _second_controller = twin.start();
    twin.refused(&twin.claim_with("data", restoring("data")), &["It has no archives"]);
}

#[test]
fn of_two_claims_for_one_archive_one_gets_it_and_the_other_nothing() {
    let (bed, controller) = serving(json!({}));
    let (old, _) = bed.archived(&bed.claim("data"));
    controller.terminate();
    let claims = ["one", "two"].map(|name| bed.claim_with(name, restoring("data")));
    let _controller = bed.start();
    let winner = eventually("a winner", || claims.iter().position(|claim| bed.volume_of(claim).is_some()));
    assert_restores(&bed, &claims[winner], &old);
    bed.refused(&claims[1 - winner], &["no archive"]);
}

#[test]
fn auto_restore_waits_for_the_reclaim_of_a_claim_that_was_made_again() {
    for pattern in ["", BY_NAME] {
        let (bed, controller) = serving(json!({"autoRestore": "true", "pathPattern": pattern}));
        let old = bed.volume("data");
        controller.terminate();
        bed.delete_claim(&old.claim);
        let again = bed.claim("data");
        let _controller = bed.start();
        assert_restores(&bed, &again, &old);
        assert!(bed.export.names(&bed.bound(&bed.claim("other")).path).is_empty());
    }
}

#[test]
fn a_restore_waits_for_the_newest_data_and_takes_no_older_archive_meanwhile() {
    let (bed, _controller) = serving(json!({}));
    bed.archived(&bed.claim("data"));
    let newest = bed.volume("data");
    let promise = |policy| bed.api.patch(&newest.api_path(), &annotations(json!({"nfs-provisioner/onDelete": policy})));
    promise("unreadable");
    bed.delete_claim(&newest.claim);
    let claim = bed.claim_with("new", restoring("data"));
    bed.event(&claim.uid, "Provisioning", &[&newest.name]);
    promise("archive");
    assert_restores(&bed, &claim, &newest);
}

#[test]
fn restored_data_has_its_archives_proof() {
    let (bed, _controller) = serving(json!({"pathPattern": BY_NAME}));
    bed.export.write("unproven/file", "older than the claim");
    let deleting = bed.other_class("delete", json!({"onDelete": "delete"}));
    for (name, erased) in [("proven", true), ("unproven", false)] {
        let (old, _) = bed.archived(&bed.claim(name));
        let claim = bed.claim_with("restored", merged(restoring(name), &deleting));
        bed.reclaim(&assert_restores(&bed, &claim, &old));
        assert_eq!(bed.place_of(&old).is_none(), erased, "{name}");
    }
}

#[test]
fn a_restore_replaces_no_data() {
    let (bed, _controller) = serving(json!({"pathPattern": BY_NAME}));
    bed.archived(&bed.claim("data"));
    bed.export.write("used/file", "older than the claim");
    let before = bed.export.tree();
    bed.refused(&bed.claim_with("used", restoring("data")), &[&bed.export.on_server("used")]);
    assert_eq!(bed.export.tree(), before);
}

#[test]
fn a_restore_that_is_not_finished_is_renamed_back() {
    let bed = with_class(json!({"onDelete": "archive"}));
    let proxy = Proxy::start(&bed.cluster);
    let controller = bed.controller().via(&proxy).start();
    let (old, archive) = bed.archived(&bed.claim("data"));
    let makes_pv = |request: &Request| request.method == "POST" && request.resource() == "persistentvolumes";
    proxy.intercept(move |request, _| if makes_pv(request) { Verdict::Fail(403) } else { Verdict::Pass });
    let claim = bed.claim_with("new", restoring("data"));
    bed.refused(&claim, &[]);
    controller.kill();
    bed.delete_claim(&claim);

    let _controller = bed.start();
    until("the archive to be back", || bed.export.names("") == [&*archive]);
    assert_restores(&bed, &bed.claim_with("again", restoring("data")), &old);
}

#[test]
fn an_archive_that_a_symlink_has_replaced_is_named() {
    let (bed, _controller) = serving(json!({}));
    let (_, archive) = bed.archived(&bed.claim("data"));
    let outside = bed.outside();
    let link = bed.export.path("link");
    std::os::unix::fs::symlink(&outside, &link).unwrap();
    std::fs::rename(bed.export.path(&archive), bed.export.path("elsewhere")).unwrap();
    std::fs::rename(link, bed.export.path(&archive)).unwrap();
    bed.refused(&bed.claim_with("new", restoring("data")), &["symlink", &bed.export.on_server(&archive)]);
    assert_untouched(&outside);
}

#[test]
fn a_mistyped_annotation_gives_no_empty_volume() {
    let (bed, _controller) = serving(json!({}));
    for (number, key) in
        ["nfs-provisioner/restoreFrom", "nfs-provisioner/restore", "k8s-sigs.io/restore-from", "restore_from"]
            .iter()
            .enumerate()
    {
        let claim = bed.claim_with(&format!("c{number}"), annotations(json!({*key: "data"})));
        bed.refused(&claim, &[key, "nfs-provisioner/restore-from"]);
    }
    let misplaced = bed.claim_with("misplaced", annotations(json!({"nfs-provisioner/onDelete": "retain"})));
    bed.event(&misplaced.uid, "ProvisioningWarning", &["nfs-provisioner/onDelete", "no effect"]);
}

#[test]
fn a_restore_says_what_it_took_and_which_permissions_it_kept() {
    let (bed, _controller) = serving(json!({}));
    let (_, archive) = bed.archived(&bed.claim("data"));
    let private = annotations(json!({"k8s-sigs.io/nfs-directory-mode": "0700"}));
    let claim = bed.claim_with("new", merged(restoring("data"), &private));
    bed.event(&claim.uid, "ProvisioningSucceeded", &[&bed.export.on_server(&archive)]);
    bed.event(&claim.uid, "ProvisioningWarning", &["keeps", "0777"]);
}
