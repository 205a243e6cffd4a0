//! Bringing an archive back as a new claim.

use std::os::unix::fs::MetadataExt;

use crate::steps::*;

#[track_caller]
fn assert_restores(env: &TestEnv, claim: &Claim, old: &Volume) -> Volume {
    let new = env.bound(claim);
    assert_eq!(env.place_of(old), Some(new.path.clone()));
    new
}

#[test]
fn a_restore_renames_the_newest_archive_of_a_claim_or_that_of_a_pv() {
    let (env, _controller) = serving(json!({}));
    let [(oldest, _), (middle, _), (newest, archive)] = [(); 3].map(|()| env.archived(&env.claim("data")));
    env.chmod(&archive, 0o750);
    let inode = env.stat(&archive).ino();

    let restored = assert_restores(&env, &env.claim_with("by-claim", restoring(" Data\r\n")), &newest);
    assert_eq!((env.stat(&restored.path).ino(), env.mode(&restored.path)), (inode, 0o750));
    assert_restores(&env, &env.claim_with("by-pv", restoring(&oldest.name)), &oldest);
    let listed = env.controller().run(&["archives", "-o", "json"]).json();
    assert_eq!((listed.as_array().unwrap().len(), text(&listed[0]["volume"])), (1, &*middle.name));
}

#[test]
fn a_name_that_matches_nothing_lists_what_could_be_restored() {
    let (env, _controller) = serving(json!({}));
    let (old, _) = env.archived(&env.claim("data"));
    let claim = env.claim_with("new", restoring("dtaa"));
    env.refused(&claim, &["\"dtaa\"", "data", &old.name]);
    env.api.patch(&claim.api_path(), &restoring("data"));
    assert_restores(&env, &claim, &old);
}

#[test]
fn an_archive_is_reached_neither_from_another_namespace_nor_by_a_pattern() {
    let (env, _controller) = serving(json!({"pathPattern": BY_ANNOTATION, "allowSharing": "true"}));
    let (old, archive) = env.archived(&env.claim_at("data", "data"));
    let other = env.namespace("other");
    for name in ["data", &old.name] {
        env.refused(&env.claim_in(&other, name, restoring(name)), &["It has no archives"]);
    }
    env.refused(&env.claim_at("whole", &archive), &["restore-from"]);
    env.refused(&env.claim_at("part", &format!("{archive}/part")), &["restore-from"]);
    assert_eq!(env.place_of(&old), Some(archive));
}

#[test]
fn another_cluster_cannot_restore_our_archive() {
    let (env, _controller) = serving(json!({}));
    env.archived(&env.claim("data"));
    let twin = in_second_cluster(&env, json!({}));
    let _second_controller = twin.start();
    twin.refused(&twin.claim_with("data", restoring("data")), &["It has no archives"]);
}

#[test]
fn of_two_claims_for_one_archive_one_gets_it_and_the_other_nothing() {
    let (env, controller) = serving(json!({}));
    let (old, _) = env.archived(&env.claim("data"));
    controller.terminate();
    let claims = ["one", "two"].map(|name| env.claim_with(name, restoring("data")));
    let _controller = env.start();
    let winner = eventually("a winner", || claims.iter().position(|claim| env.volume_of(claim).is_some()));
    assert_restores(&env, &claims[winner], &old);
    env.refused(&claims[1 - winner], &["no archive"]);
}

#[test]
fn auto_restore_waits_for_the_reclaim_of_a_claim_that_was_made_again() {
    for pattern in ["", BY_NAME] {
        let (env, controller) = serving(json!({"autoRestore": "true", "pathPattern": pattern}));
        let old = env.volume("data");
        controller.terminate();
        env.delete_claim(&old.claim);
        let again = env.claim("data");
        let _controller = env.start();
        assert_restores(&env, &again, &old);
        assert!(env.export.names(&env.bound(&env.claim("other")).path).is_empty());
    }
}

#[test]
fn a_restore_waits_for_the_newest_data_and_takes_no_older_archive_meanwhile() {
    let (env, _controller) = serving(json!({}));
    env.archived(&env.claim("data"));
    let newest = env.volume("data");
    let promise = |policy| env.api.patch(&newest.api_path(), &annotations(json!({"nfs-provisioner/onDelete": policy})));
    promise("unreadable");
    env.delete_claim(&newest.claim);
    let claim = env.claim_with("new", restoring("data"));
    env.event(&claim.uid, "Provisioning", &[&newest.name]);
    promise("archive");
    assert_restores(&env, &claim, &newest);
}

#[test]
fn restored_data_has_its_archives_proof() {
    let (env, _controller) = serving(json!({"pathPattern": BY_NAME}));
    env.export.write("unproven/file", "older than the claim");
    let deleting = env.other_class("delete", json!({"onDelete": "delete"}));
    for (name, erased) in [("proven", true), ("unproven", false)] {
        let (old, _) = env.archived(&env.claim(name));
        let claim = env.claim_with("restored", merged(restoring(name), &deleting));
        env.reclaim(&assert_restores(&env, &claim, &old));
        assert_eq!(env.place_of(&old).is_none(), erased, "{name}");
    }
}

#[test]
fn a_restore_replaces_no_data() {
    let (env, _controller) = serving(json!({"pathPattern": BY_NAME}));
    env.archived(&env.claim("data"));
    env.export.write("used/file", "older than the claim");
    let before = env.export.tree();
    env.refused(&env.claim_with("used", restoring("data")), &[&env.export.on_server("used")]);
    assert_eq!(env.export.tree(), before);
}

#[test]
fn a_restore_that_is_not_finished_is_renamed_back() {
    let env = with_class(json!({"onDelete": "archive"}));
    let proxy = Proxy::start(&env.cluster);
    let controller = env.controller().via(&proxy).start();
    let (old, archive) = env.archived(&env.claim("data"));
    let makes_pv = |request: &Request| request.method == "POST" && request.resource() == "persistentvolumes";
    proxy.intercept(move |request, _| if makes_pv(request) { Verdict::Fail(403) } else { Verdict::Pass });
    let claim = env.claim_with("new", restoring("data"));
    env.refused(&claim, &[]);
    controller.kill();
    env.delete_claim(&claim);

    let _controller = env.start();
    until("the archive to be back", || env.export.names("") == [&*archive]);
    assert_restores(&env, &env.claim_with("again", restoring("data")), &old);
}

#[test]
fn an_archive_that_a_symlink_has_replaced_is_named() {
    let (env, _controller) = serving(json!({}));
    let (_, archive) = env.archived(&env.claim("data"));
    let outside = env.outside();
    let link = env.export.path("link");
    std::os::unix::fs::symlink(&outside, &link).unwrap();
    std::fs::rename(env.export.path(&archive), env.export.path("elsewhere")).unwrap();
    std::fs::rename(link, env.export.path(&archive)).unwrap();
    env.refused(&env.claim_with("new", restoring("data")), &["symlink", &env.export.on_server(&archive)]);
    assert_untouched(&outside);
}

#[test]
fn a_mistyped_annotation_gives_no_empty_volume() {
    let (env, _controller) = serving(json!({}));
    for (number, key) in
        ["nfs-provisioner/restoreFrom", "nfs-provisioner/restore", "k8s-sigs.io/restore-from", "restore_from"]
            .iter()
            .enumerate()
    {
        let claim = env.claim_with(&format!("c{number}"), annotations(json!({*key: "data"})));
        env.refused(&claim, &[key, "nfs-provisioner/restore-from"]);
    }
    let misplaced = env.claim_with("misplaced", annotations(json!({"nfs-provisioner/onDelete": "retain"})));
    env.event(&misplaced.uid, "ProvisioningWarning", &["nfs-provisioner/onDelete", "no effect"]);
}

#[test]
fn a_restore_says_what_it_took_and_which_permissions_it_kept() {
    let (env, _controller) = serving(json!({}));
    let (_, archive) = env.archived(&env.claim("data"));
    let private = annotations(json!({"k8s-sigs.io/nfs-directory-mode": "0700"}));
    let claim = env.claim_with("new", merged(restoring("data"), &private));
    env.event(&claim.uid, "ProvisioningSucceeded", &[&env.export.on_server(&archive)]);
    env.event(&claim.uid, "ProvisioningWarning", &["keeps", "0777"]);
}

#[test]
fn a_refused_claim_is_not_warned_anew_for_each_archive_that_is_made() {
    let (env, _controller) = serving(json!({}));
    let claim = env.claim_with("new", restoring("typo"));
    env.refused(&claim, &["no archive"]);
    env.archived(&env.claim("data"));
    env.api.patch(&claim.api_path(), &annotations(json!({"look": "again"})));
    stays(A_WHILE, "one warning", || env.reasons(&claim.uid) == ["ProvisioningFailed"]);
}

#[test]
fn a_claim_that_names_a_live_one_is_told_of_its_snapshots() {
    let (env, _controller) = serving(json!({}));
    let volume = env.volume("data");
    let ids = [env.snapshot(&volume), env.snapshot(&volume)];
    let claim = env.claim_with("copy", restoring("data"));
    env.refused(&claim, &["has snapshots but no archive", &ids[0], &ids[1]]);
    env.api.patch(&claim.api_path(), &restoring(&ids[0]));
    assert!(env.export.has(&env.bound(&claim).file(&volume.name)));
}
