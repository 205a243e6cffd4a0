//! Which snapshots stay, and whose they are, when claims are deleted, made again, restored and undeleted.

use crate::steps::*;

fn owner_of(env: &TestEnv, id: &str) -> Option<String> {
    env.snapshots().iter().find(|row| row["id"] == id).map(|row| text(&row["volume"]).into())
}

#[test]
fn a_manual_snapshot_outlasts_the_erase_of_its_volume() {
    let (env, _controller) = serving(json!({"onDelete": "delete"}));
    let volume = env.volume("data");
    let [manual, _] = [env.snapshot(&volume), scheduled_snapshot(&env, &volume)];
    env.reclaim(&volume);
    until("the scheduled one to go", || snapshot_ids(&env) == [&*manual]);
    let again = env.bound(&env.claim_with("data", restoring("data@latest")));
    assert_eq!(env.export.read(&again.file(&volume.name)), Some(volume.name));
}

#[test]
fn a_claim_that_is_made_again_on_its_retained_directory_keeps_one_set_of_snapshots() {
    let env = TestEnv::new();
    env.class_with(json!({"reclaimPolicy": "Retain", "parameters": {"pathPattern": BY_NAME, "snapshotsKept": "2"}}));
    let _controller = env.start();
    let mut taken = Vec::new();
    for keeps_pv in [false, true] {
        let volume = env.volume("data");
        env.record(&volume, "live");
        taken.extend([(); 2].map(|()| scheduled_snapshot(&env, &volume)));
        env.delete_claim(&volume.claim);
        until("the PV to be Released", || env.pv(&volume.name).unwrap()["status"]["phase"] == "Released");
        if !keeps_pv {
            env.api.delete(&volume.api_path());
            env.gone(&volume);
        }
    }
    env.volume("data");
    env.annotate_class("snapshotEvery", "1d");
    until("two to be left", || snapshot_ids(&env) == taken[2..]);
}

/// A volume under `delete` that has been restored, a snapshot from before that and one from after, and the archive's ID.
fn restored(env: &TestEnv) -> (Volume, [String; 2], String) {
    let volume = env.volume("data");
    let before = scheduled_snapshot(env, &volume);
    env.controller().run(&["restore", "data", "--from", &before, "--yes"]).ok();
    let volume = env.recorded_again(&volume);
    let after = scheduled_snapshot(env, &volume);
    let replaced = text(&env.controller().run(&["archives", "-o", "json"]).json()[0]["id"]).into();
    (volume, [before, after], replaced)
}

#[test]
fn an_undelete_that_undoes_a_restore_takes_the_earlier_snapshots_along() {
    for policy in ["archive", "delete"] {
        let (env, _controller) = serving(json!({"onDelete": policy}));
        let (discarded, [before, after], replaced) = restored(&env);
        env.reclaim(&discarded);
        let undone = env.bound(&env.claim_with("data", restoring(&replaced)));
        until("the earlier snapshot to be its", || owner_of(&env, &before).as_ref() == Some(&undone.name));
        assert_eq!(owner_of(&env, &after), (policy == "archive").then_some(discarded.name));
    }
}

#[test]
fn what_a_restore_has_replaced_gets_the_earlier_snapshots_only_when_their_volume_is_erased() {
    let (env, _controller) = serving(json!({"onDelete": "delete"}));
    let (discarded, [before, _], replaced) = restored(&env);
    let beside = env.bound(&env.claim_with("beside", restoring(&replaced)));
    env.record(&beside, "live");
    assert_eq!(owner_of(&env, &before).as_ref(), Some(&discarded.name));
    env.reclaim(&discarded);
    assert_eq!((snapshot_ids(&env), owner_of(&env, &before)), (vec![before], Some(beside.name)));
}
