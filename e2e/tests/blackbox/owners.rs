//! The owner, group and mode of a new directory.

pub mod acting;

use crate::steps::*;

fn asking(what: &str, value: &str) -> Value {
    annotations(json!({format!("k8s-sigs.io/nfs-directory-{what}"): value}))
}

#[test]
fn the_claims_mode_wins_over_the_classs_which_wins_over_the_default() {
    let env = with_class(json!({}));
    let strict_umask = ["sh", "-c", r#"umask 077 && exec "$@""#, "sh"];
    let _controller = env.controller().env("NFS_DEFAULT_MODE", "0775").under(&strict_umask).start();
    let class = env.other_class("setgid", json!({"mountPermissions": "2770"}));
    let cases = [(json!({}), 0o775), (class.clone(), 0o2770), (merged(class, &asking("mode", "1700")), 0o1700)];
    for (patch, mode) in cases {
        assert_eq!(env.mode(&env.bound(&env.claim_with(&format!("data-{mode:o}"), patch)).path), mode);
    }
}

#[test]
fn the_claims_owner_wins_over_the_classs_which_wins_over_the_default() {
    if !has_root() {
        return;
    }
    let env = with_class(json!({}));
    let _controller =
        env.controller().as_owner_of_all().env("NFS_DEFAULT_UID", "10").env("NFS_DEFAULT_GID", "20").start();
    let class = env.other_class("openshift", json!({"uid": "1000680000", "mountPermissions": "6770"}));
    let cases = [
        ("default", json!({}), (10, 20), 0o777),
        ("class", class.clone(), (1_000_680_000, 20), 0o6770),
        ("uid", merged(class.clone(), &asking("uid", "999")), (999, 20), 0o6770),
        ("gid", merged(class, &asking("gid", "4294967294")), (1_000_680_000, u32::MAX - 1), 0o6770),
    ];
    for (name, patch, owner, mode) in cases {
        let path = env.bound(&env.claim_with(name, patch)).path;
        assert_eq!((env.owner(&path), env.mode(&path)), (owner, mode), "{name}");
    }
}

#[test]
fn no_chown_is_tried_unless_an_id_is_set() {
    let (env, faults, _controller) = serving_with_faults(json!({}));
    env.volume("data");
    let tried = |operation: &str| faults.writes().iter().any(|write| write.operation == operation);
    assert!(tried("mkdir") && !tried("chown"));
}

#[test]
fn a_mode_is_set_once_and_not_on_parents_or_on_a_directory_that_held_data() {
    let (env, controller) = serving(json!({"pathPattern": "team/${.PVC.name}", "mountPermissions": "0700"}));
    let fresh = env.volume("fresh");
    assert_eq!((env.mode("team/fresh"), env.mode("team") & 0o755), (0o700, 0o755));
    env.chmod(&fresh.path, 0o711);
    env.export.write("team/used/file", "older than the claim");
    env.chmod("team/used", 0o751);

    controller.kill();
    let _controller = env.start();
    env.volume("used");
    assert_eq!((env.mode("team/fresh"), env.mode("team/used")), (0o711, 0o751));
}

#[test]
fn a_claims_annotation_is_refused_if_unreadable_or_forbidden() {
    let (env, _controller) = serving(json!({}));
    env.refused(&env.claim_with("mode", asking("mode", "0999")), &["nfs-directory-mode", "\"0999\""]);
    env.refused(&env.claim_with("uid", asking("uid", "4294967295")), &["nfs-directory-uid", "4294967294"]);
    for (name, parameters) in [
        ("allowClaimPermissions", json!({"allowClaimPermissions": "false"})),
        ("gidMin", json!({"gidMin": "5000", "gidMax": "5001"})),
    ] {
        let suffix = name.to_lowercase();
        let patch = merged(env.other_class(&suffix, parameters), &asking("gid", "0"));
        env.refused(&env.claim_with(&suffix, patch), &[name, "nfs-directory-gid"]);
    }
    assert!(env.export.tree().is_empty());
}

#[test]
fn a_refused_chown_keeps_the_claim_pending_and_explains_squashing() {
    let env = with_class(json!({}));
    let _controller = env.start();
    let claim = env.claim_with("data", asking("uid", "54321"));
    env.refused(&claim, &["54321", "squash"]);
    env.delete_claim(&claim);
    until("nothing to be left", || env.export.tree().is_empty());
}

fn gid_of(env: &TestEnv, volume: &Volume) -> u32 {
    let gid = text(&volume.pv["metadata"]["annotations"]["pv.beta.kubernetes.io/gid"]).parse().expect("a gid");
    assert_eq!((env.owner(&volume.path).1, env.mode(&volume.path)), (gid, 0o2770));
    gid
}

#[test]
fn no_gid_is_given_twice_in_a_burst_or_after_a_restart() {
    if !has_root() {
        return;
    }
    let env = with_class(json!({"gidMin": "5000", "gidMax": "5019"}));
    let mut gids = Vec::new();
    for round in 0..2 {
        let claims: Vec<_> = (0..10).map(|number| env.claim(&format!("data-{round}-{number}"))).collect();
        let _controller = env.controller().as_unsquashed_root().start();
        gids.extend(claims.iter().map(|claim| gid_of(&env, &env.bound(claim))));
    }
    gids.sort_unstable();
    assert_eq!(gids, (5000..5020).collect::<Vec<_>>());
}

#[test]
fn a_gid_is_free_again_only_when_its_data_is_gone() {
    if !has_root() {
        return;
    }
    let env = with_class(json!({"gidMin": "6000", "gidMax": "6002", "onDelete": "delete"}));
    let launch = env.controller().as_unsquashed_root();
    let controller = launch.start();
    let [archived, retained, erased] = ["archive", "retain", "delete"].map(|policy| {
        let volume = env.volume(policy);
        env.api.patch(&volume.api_path(), &annotations(json!({"nfs-provisioner/onDelete": policy})));
        volume
    });
    let freed = gid_of(&env, &erased);
    assert_eq!((env.release(&archived), env.release(&retained)), (Archived, InPlace));
    controller.kill();
    let _controller = launch.start();

    let waiting = env.claim("waiting");
    env.refused(&waiting, &["6000 to 6002", "full", "gidMax"]);
    env.reclaim(&erased);
    assert_eq!(gid_of(&env, &env.bound(&waiting)), freed);
}

#[test]
fn the_controller_under_test_has_no_capabilities() {
    let (_env, controller) = serving(json!({}));
    let status = std::fs::read_to_string(format!("/proc/{}/status", controller.id())).unwrap();
    assert_says(&status, &["CapPrm:\t0000000000000000"]);
}
