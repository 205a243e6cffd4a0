//! Classes and shares that worked with nfs-subdir-external-provisioner or csi-driver-nfs, and must go on working.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use nix::errno::Errno;

use crate::steps::*;

const WARNING: &str = "ProvisioningWarning";
const MODE_OF_THE_ACL: u32 = 0o770;

/// The warnings of a claim that has its volume.
fn warnings(env: &TestEnv, claim: &Claim) -> Vec<String> {
    env.event(&claim.uid, "ProvisioningSucceeded", &[]);
    // Warnings are sent in the background, and may follow that event.
    std::thread::sleep(A_WHILE / 8);
    let events = env.events(&claim.uid).into_iter().filter(|event| event["type"] == "Warning");
    events.map(|event| text(&event["note"]).into()).collect()
}

fn class_uid(env: &TestEnv, patch: &Value) -> String {
    let path = format!("/apis/storage.k8s.io/v1/storageclasses/{}", text(&patch["spec"]["storageClassName"]));
    text(&env.api.get(&path).unwrap()["metadata"]["uid"]).into()
}

/// A filled volume of this class, as the incumbent makes them.
fn inherited_in(env: &TestEnv, name: &str, class: &Value) -> Volume {
    let volume = env.inherited(name, None, json!({}));
    env.api.patch(&volume.api_path(), class);
    volume
}

#[test]
fn a_boolean_on_delete_is_ignored_with_a_warning_and_archive_on_delete_decides() {
    let env = TestEnv::new();
    let cases = [
        ("a", json!({"onDelete": "true"}), Archived),
        ("b", json!({"onDelete": "true", "archiveOnDelete": "true"}), Archived),
        ("c", json!({"onDelete": "true", "archiveOnDelete": "false"}), Erased),
        ("d", json!({"onDelete": "false", "archiveOnDelete": "true"}), Archived),
        ("e", json!({"onDelete": "False", "archiveOnDelete": "false"}), Erased),
    ];
    let cases = cases.map(|(name, parameters, expected)| {
        let class = env.other_class(name, parameters);
        (inherited_in(&env, &format!("old-{name}"), &class), env.claim_with(name, class.clone()), class, expected)
    });
    let _controller = env.start();
    for (old, claim, class, expected) in &cases {
        let new = env.filled(claim);
        env.event(&claim.uid, WARNING, &["onDelete", "archiveOnDelete"]);
        env.event(&class_uid(&env, class), "ClassWarning", &["onDelete", "archiveOnDelete"]);
        env.adopted(old);
        assert_eq!([&env.release(old), &env.release(&new)], [expected; 2], "{class}");
    }
}

#[test]
fn a_misspelt_policy_is_not_ignored_and_keeps_the_data() {
    let env = TestEnv::new();
    let cases = ["retian", "keep", "archived"].map(|policy| {
        let class = env.other_class(policy, json!({"onDelete": policy, "archiveOnDelete": "false"}));
        (policy, inherited_in(&env, &format!("old-{policy}"), &class), env.claim_with(policy, class))
    });
    let _controller = env.start();
    for (policy, old, claim) in &cases {
        env.refused(claim, &["onDelete", policy]);
        env.delete_claim(&old.claim);
        env.event(&old.uid, "VolumeFailedDelete", &[policy]);
        assert_eq!(env.data_of(old), InPlace);
    }
}

#[test]
fn a_field_that_the_incumbent_left_empty_is_empty_with_a_warning_but_a_slip_is_refused() {
    let (env, _controller) = serving(json!({}));
    let claim_of = |name: &str, variable: &str| {
        env.claim_with(name, env.other_class(name, json!({"pathPattern": format!("{BY_NAME}-{variable}x")})))
    };
    for (name, variable) in [("uid", "${.PVC.uid}"), ("upper", "${.PVC.UID}"), ("nested", "${.PVC.metadata.uid}")] {
        let claim = claim_of(name, variable);
        assert_eq!(env.bound(&claim).path, format!("{name}-x"));
        env.event(&claim.uid, WARNING, &[variable]);
    }
    for (name, variable) in [("slip", "${.PVC.nmae}"), ("label", "${.PVC.label.app}"), ("bare", "${uid}")] {
        env.refused(&claim_of(name, variable), &[variable]);
    }

    let alone = env.claim_with("alone", env.other_class("alone", json!({"pathPattern": "${.PVC.uid}"})));
    assert_eq!(env.bound(&alone).path, alone.default_directory());
}

#[test]
fn a_directory_in_whose_name_the_incumbent_left_a_variable_is_named_to_its_claim() {
    let (env, _controller) = serving(json!({}));
    for (name, variable) in [("pv", "${.PV.name}"), ("csi", "${pvc.metadata.name}")] {
        let class =
            env.other_class(name, json!({"pathPattern": format!("{BY_NAME}-{variable}"), "onDelete": "retain"}));
        let old = format!("{name}-{variable}");
        env.export.write(&format!("{old}/file"), name);
        let again = env.bound(&env.claim_with(name, class.clone()));
        env.event(&again.claim.uid, WARNING, &[&env.export.on_server(&old), &env.export.on_server(&again.path)]);
        assert_eq!(env.export.find(name), [format!("{old}/file")]);

        assert_eq!(warnings(&env, &env.claim_with(&format!("new-{name}"), class)), [""; 0]);
    }
}

/// Stands for a share whose ACL gives each new directory its mode, and forbids changing it.
fn refuse_chmod(env: &TestEnv, faults: &FaultServer, errno: Errno) {
    let export = env.export.clone();
    faults.intercept(move |write| match (write.phase, &*write.operation) {
        (Phase::After, "mkdir") => {
            fs::set_permissions(export.path(&write.path), Permissions::from_mode(MODE_OF_THE_ACL)).unwrap();
            Answer::Go
        }
        (Phase::Before, "chmod") => Answer::Fail(errno),
        _ => Answer::Go,
    });
}

#[test]
fn a_share_that_refuses_chmod_serves_only_those_who_ask_for_no_mode() {
    let (env, faults, controller) = serving_with_faults(json!({}));
    let asking = env.other_class("asking", json!({"mountPermissions": "0777"}));
    for (name, errno) in [("eperm", Errno::EPERM), ("unsupported", Errno::EOPNOTSUPP), ("eacces", Errno::EACCES)] {
        refuse_chmod(&env, &faults, errno);
        let volume = env.volume(name);
        env.event(&volume.claim.uid, WARNING, &["mountPermissions"]);
        assert_eq!((warnings(&env, &volume.claim).len(), env.mode(&volume.path)), (1, MODE_OF_THE_ACL));
        env.record(&volume, "live");

        let own_mode = annotations(json!({"k8s-sigs.io/nfs-directory-mode": "0750"}));
        env.refused(&env.claim_with(&format!("{name}-claim"), own_mode), &["0750"]);
        env.refused(&env.claim_with(&format!("{name}-class"), asking.clone()), &["0777"]);
    }
    let clone = env.bound(&env.claim_with("clone", clone_of("eperm")));
    assert_eq!(env.export.names(&clone.path).len(), 1);

    controller.terminate();
    let _controller = env.controller().with_faults(&faults).env("NFS_DEFAULT_MODE", "0775").start();
    let claim = env.claim("default");
    env.refused(&claim, &["0775"]);
    env.stays_pending(&claim);
    env.annotate_class("mountPermissions", "0");
    env.bound(&claim);
}

#[test]
fn a_mode_of_zero_means_no_chmod() {
    let env = with_class(json!({}));
    let faults = FaultServer::start();
    let _controller = env.controller().with_faults(&faults).env("NFS_DEFAULT_MODE", "0700").start();
    let cases = [
        ("class", env.other_class("zero", json!({"mountPermissions": "0"}))),
        ("padded", env.other_class("padded", json!({"mountPermissions": "0000"}))),
        ("claim", annotations(json!({"k8s-sigs.io/nfs-directory-mode": "0"}))),
    ];
    for (name, patch) in &cases {
        let volume = env.filled(&env.claim_with(name, patch.clone()));
        assert_eq!((env.mode(&volume.path), warnings(&env, &volume.claim)), (0o777, vec![]), "{name}");
    }
    assert!(faults.writes().iter().all(|write| write.operation != "chmod"), "{:?}", faults.writes());

    for (name, patch) in cases {
        let clone = env.bound(&env.claim_with(&format!("{name}-clone"), merged(patch, &clone_of(name))));
        assert_eq!((env.mode(&clone.path), env.export.names(&clone.path).len()), (0o777, 1), "{name}");
    }
}

#[test]
fn after_a_change_of_server_the_class_counts_the_volumes_that_stay_behind() {
    let env = with_class(json!({}));
    let controller = env.controller().env("NFS_SERVER", OTHER_SERVER).start();
    let other = env.other_class("other", json!({}));
    for claim in [env.claim("one"), env.claim("two"), env.claim_with("three", other.clone())] {
        env.bound(&claim);
    }
    controller.terminate();

    let _controller = env.start();
    for (class, count) in [(of_class(&env.id), "2 volumes"), (other, "1 volume ")] {
        env.event(&class_uid(&env, &class), "ClassWarning", &[count, OTHER_SERVER, "nfs.serverAliases"]);
    }
}
