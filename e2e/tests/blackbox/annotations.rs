//! Annotations that do less than their author expects, and the events that say so.

use crate::steps::*;

const IGNORED: &str = "AnnotationIgnored";

fn on_delete(policy: &str) -> Value {
    annotations(json!({"nfs-provisioner/onDelete": policy}))
}

#[test]
fn a_restore_lists_the_other_archives_whose_ids_work_in_their_namespace_only() {
    let (env, _controller) = serving(json!({}));
    let other = env.namespace("other");
    let (foreign, _) = env.archived(&env.claim_in(&other, "data", json!({})));
    let [oldest, middle, newest] = [(); 3].map(|()| env.archived(&env.claim("data")).0);
    env.record(&newest, "archived");
    let listed = env.controller().run(&["archives", "-o", "json"]).json();
    let id = |volume: &Volume| text(&row(&listed, "volume", &volume.name)["id"]);

    let first = env.bound(&env.claim_with("first", restoring("data")));
    assert_eq!(env.place_of(&newest), Some(first.path));
    let note = env.event(&first.claim.uid, "ProvisioningWarning", &[id(&oldest), id(&middle)]);
    assert!(!note.contains(id(&foreign)), "{note}");

    let note = env.refused(&env.claim_in(&other, "across", restoring(id(&oldest))), &[id(&oldest)]);
    assert!(!note.contains(&oldest.name), "{note}");
    assert_eq!(env.data_of(&oldest), Archived);

    let typed = format!(" {}\n", id(&middle).to_uppercase());
    for (name, id, old) in [("oldest", id(&oldest), &oldest), ("middle", &typed, &middle)] {
        let new = env.bound(&env.claim_with(name, restoring(id)));
        assert_eq!(env.place_of(old), Some(new.path));
        env.event(&new.claim.uid, "ProvisioningSucceeded", &[]);
        assert!(!env.reasons(&new.claim.uid).contains(&"ProvisioningWarning".into()));
    }
}

#[test]
fn restore_from_on_a_bound_claim_is_said_to_be_ignored_unless_it_was_obeyed() {
    let (env, controller) = serving(json!({}));
    env.archived(&env.claim("first"));
    let (archive, _) = env.archived(&env.claim("second"));
    let restored = env.bound(&env.claim_with("restored", restoring("first")));
    let [late, later] = ["late", "later"].map(|name| env.volume(name));
    let is_ignored = |volume: &Volume| {
        env.api.patch(&volume.claim.api_path(), &restoring("second"));
        env.event(&volume.claim.uid, IGNORED, &["restore-from"]);
    };
    let before = env.export.tree();
    is_ignored(&late);

    controller.terminate();
    let _controller = env.start();
    env.api.patch(&restored.claim.api_path(), &json!({"metadata": {"labels": {"touched": "yes"}}}));
    is_ignored(&later);
    stays(A_WHILE, "the restored claim has no warning", || !env.reasons(&restored.claim.uid).contains(&IGNORED.into()));

    is_ignored(&restored);
    assert_eq!((env.export.tree(), env.data_of(&archive)), (before, Archived));
}

#[test]
fn a_policy_on_a_pv_that_its_class_overrules_is_explained_at_once_and_at_the_end() {
    let (env, _controller) = serving(json!({}));
    let retaining = env.other_class("retaining", json!({"onDelete": "retain"}));
    let cases = [
        (env.volume("archived"), "delete", "VolumeArchived", Archived),
        (env.filled(&env.claim_with("retained", retaining)), "archive", "VolumeRetained", InPlace),
    ];
    for (volume, policy, reason, expected) in cases {
        env.record(&volume, "live");
        env.api.patch(&volume.api_path(), &on_delete(policy));
        let words = ["nfs-provisioner/onDelete", policy, "class"];
        env.event(&volume.uid, IGNORED, &words);
        assert_eq!(env.release(&volume), expected);
        env.event(&volume.uid, reason, &words);
    }

    let obeyed = env.volume("obeyed");
    env.api.patch(&obeyed.api_path(), &on_delete("retain"));
    assert_eq!(env.release(&obeyed), InPlace);
    assert!(!env.event(&obeyed.uid, "VolumeRetained", &[]).contains("onDelete"));
    assert!(!env.reasons(&obeyed.uid).contains(&IGNORED.into()));
}

#[test]
fn a_policy_on_a_bound_claim_is_said_to_be_ignored() {
    let (env, _controller) = serving(json!({}));
    let cases = [
        ("delete", on_delete("delete")),
        ("retain", on_delete("retain")),
        ("lower", annotations(json!({"nfs-provisioner/ondelete": "delete"}))),
    ];
    for (name, patch) in cases {
        let volume = env.volume(name);
        env.api.patch(&volume.claim.api_path(), &patch);
        env.event(&volume.claim.uid, IGNORED, &["onDelete", &volume.name]);
        assert_eq!(env.release(&volume), Archived);
    }
}
