//! Clones, restores and moves whose claim, source or leader goes while they are under way.

use std::fs;

use e2e::{Claim, Gate, Phase, TestEnv, Verdict, Volume, kube_program, run, source_of, until};
use serde_json::json;

use crate::replica::Replica;
use crate::tenant::{
    self, clone_of, filled, has_open_cut_over, holds, is_archived, is_copying, is_intact, is_moving, left_nothing,
    read_mark, record, restore_from, write_mark,
};

fn copy_midway(env: &TestEnv, replica: &Replica, policy: &str) -> (Volume, Claim, Gate) {
    env.class(json!({"onDelete": policy}));
    let source = filled(env, "source");
    let gate = replica.faults.hold(is_copying);
    let copy = env.claim_with("copy", clone_of("source"));
    gate.reached();
    (source, copy, gate)
}

/// The claim either has all of the source's data, or is told why it waits and has no PV.
fn assert_whole_or_pending(env: &TestEnv, replica: &Replica, source: &Volume, copy: &Claim) {
    replica.lull();
    let is_warned = || env.events(&copy.uid).iter().any(|event| event["type"] == "Warning");
    until("a volume or a warning", || env.pv(&copy.pv_name()).is_some() || is_warned());
    replica.lull();
    if env.pv(&copy.pv_name()).is_some() {
        assert!(holds(env, &env.bound(copy).path, &source.name), "the clone is partial");
    } else {
        env.delete_claim(copy);
        until("the copy to be removed", || left_nothing(env, copy));
    }
}

#[test]
fn a_clone_whose_claim_is_deleted_midway_is_cleaned_up() {
    for crashes in [false, true] {
        let env = TestEnv::new();
        let replica = Replica::leading(&env);
        let (source, copy, gate) = copy_midway(&env, &replica, "archive");
        env.delete_claim(&copy);
        if crashes {
            replica.start();
        }
        replica.lull();
        gate.open();
        until("the copy to be removed", || left_nothing(&env, &copy));
        assert!(is_intact(&env, &source));
    }
}

#[test]
fn a_source_whose_claim_is_deleted_midway_outlasts_the_copy() {
    for (policy, crashes) in [("delete", false), ("archive", false), ("delete", true), ("retain", true)] {
        let env = TestEnv::new();
        let replica = Replica::leading(&env);
        let (source, copy, gate) = copy_midway(&env, &replica, policy);
        env.delete_claim(&source.claim);
        env.event(&source.uid, "VolumeReclaiming", &[&format!("{}/copy", env.id)]);
        if crashes {
            replica.start();
        }
        replica.lull();
        assert!(is_intact(&env, &source));
        gate.open();
        assert!(holds(&env, &env.bound(&copy).path, &source.name));
        env.gone(&source);
        assert_eq!([is_archived(&env, &source), is_intact(&env, &source)], [policy == "archive", policy == "retain"]);
    }
}

#[test]
fn a_source_is_reclaimed_once_the_claim_for_its_copy_is_gone_too() {
    let env = TestEnv::new();
    let replica = Replica::leading(&env);
    let (source, copy, gate) = copy_midway(&env, &replica, "archive");
    env.delete_claim(&source.claim);
    env.event(&source.uid, "VolumeReclaiming", &["copy"]);
    env.delete_claim(&copy);
    replica.lull();
    gate.open();
    env.gone(&source);
    until("the copy to be removed", || left_nothing(&env, &copy));
    assert!(is_archived(&env, &source));
}

#[test]
fn an_archive_that_is_being_copied_is_not_restored_meanwhile() {
    let env = TestEnv::new();
    let replica = Replica::leading(&env);
    let old = archived_then_erasing(&env);
    let view = env.claim_with("view", json!({"spec": {"volumeName": env.id}}));
    env.pv_with(&env.id, &tenant::archive_of(&old), json!({"spec": {"storageClassName": env.id}}));
    let view = env.bound(&view);
    let gate = replica.faults.hold(is_copying);
    let copy = env.claim_with("copy", clone_of("view"));
    gate.reached();
    env.api.delete(&view.api_path());
    env.reclaim(&view);
    let restored = env.claim_with("restored", restore_from("data"));
    env.event(&restored.uid, "Provisioning", &["has its copy"]);
    gate.open();
    assert!([copy, restored].iter().all(|claim| holds(&env, &env.bound(claim).path, &old.name)));
}

#[test]
fn a_copy_whose_record_is_rolled_back_meanwhile_is_made_again() {
    let env = TestEnv::new();
    let replica = Replica::leading(&env);
    env.class(json!({}));
    let source = filled(&env, "source");
    let gate = replica.faults.hold(|write| write.operation == "utimes" && write.path.ends_with("/inner"));
    let copy = env.claim_with("copy", clone_of("source"));
    gate.reached();
    // A restore that deletes what the backup lacks takes the record, and part of the copy.
    fs::remove_file(env.export.path(&env.export.record_path(&env.cluster.id(), &copy.pv_name()))).unwrap();
    fs::remove_file(env.export.path(&format!(".nfs-provisioner-copy-{}/inner/middle", copy.pv_name()))).unwrap();
    gate.open();
    assert!(holds(&env, &env.bound(&copy).path, &source.name));
}

#[test]
fn a_source_that_is_removed_on_the_server_midway_gives_no_partial_clone() {
    let env = TestEnv::new();
    let replica = Replica::leading(&env);
    let (source, copy, gate) = copy_midway(&env, &replica, "archive");
    fs::remove_dir_all(env.export.path(&source.path)).unwrap();
    gate.open();
    assert_whole_or_pending(&env, &replica, &source, &copy);
}

/// The class erases, so that a restore wrongly taken for finished would lose the data.
fn archived_then_erasing(env: &TestEnv) -> Volume {
    env.class(json!({}));
    let old = filled(env, "data");
    env.reclaim(&old);
    env.api.patch(&env.class_path(), &tenant::annotated("nfs-provisioner/onDelete", "delete"));
    old
}

fn assert_renamed_back(env: &TestEnv, old: &Volume, claim: &Claim) {
    until("the archive to be back", || is_archived(env, old) && left_nothing(env, claim));
    assert_eq!(record(env, &old.name)["state"], "archived");
    let again = env.bound(&env.claim_with("again", restore_from("data")));
    assert!(holds(env, &again.path, &old.name));
}

#[test]
fn a_restore_whose_claim_is_deleted_after_a_crash_is_renamed_back() {
    let env = TestEnv::new();
    let replica = Replica::leading(&env);
    let old = archived_then_erasing(&env);
    let gate = replica.faults.hold(|write| is_moving(write, Phase::After));
    let claim = env.claim_with("restored", restore_from("data"));
    gate.reached();
    replica.process().kill();
    gate.open();
    assert!(!is_archived(&env, &old));
    env.delete_claim(&claim);
    replica.start();
    assert_renamed_back(&env, &old, &claim);
}

#[test]
fn an_archive_that_is_renamed_back_while_its_record_is_being_dropped_gets_that_record_again() {
    let env = TestEnv::new();
    let replica = Replica::leading(&env);
    let old = archived_then_erasing(&env);
    let gate = replica.faults.hold(|write| is_moving(write, Phase::After));
    let claim = env.claim_with("restored", restore_from("data"));
    gate.reached();
    replica.process().kill();
    gate.open();
    // Without its class the restore rests, and the next leader finds only a record whose archive has gone.
    env.api.delete(&env.class_path());
    let file = format!("{}.json", old.name);
    let gate = replica.faults.hold(move |write| write.operation == "unlink" && write.path.ends_with(&file));
    replica.start();
    gate.reached();
    env.delete_claim(&claim);
    replica.lull();
    gate.open();
    replica.lull();
    env.class(json!({}));
    assert_renamed_back(&env, &old, &claim);
}

#[test]
fn a_restore_whose_pv_is_refused_is_renamed_back() {
    let env = TestEnv::new();
    let replica = Replica::leading(&env);
    let old = archived_then_erasing(&env);
    replica.proxy.intercept(|request, _| {
        let is_refused = request.method == "POST" && request.body.contains("restored");
        if is_refused && request.resource() == "persistentvolumes" { Verdict::Fail(403) } else { Verdict::Pass }
    });
    let claim = env.claim_with("restored", restore_from("data"));
    env.event(&claim.uid, "ProvisioningFailed", &[]);
    env.delete_claim(&claim);
    assert_renamed_back(&env, &old, &claim);
}

#[test]
fn an_archive_does_not_expire_under_a_restore() {
    let env = TestEnv::new();
    env.class(json!({"archiveRetention": "5s"}));
    let replica = Replica::leading(&env);
    let old = filled(&env, "data");
    let clock = filled(&env, "clock");
    let claim = env.claim_with("restored", restore_from("data"));
    let name = claim.pv_name();
    let gate = replica.faults.hold(move |write| is_moving(write, Phase::Before) && write.path.contains(&name));
    env.delete_claim(&old.claim);
    gate.reached();
    // A younger archive shows when the time is up.
    env.reclaim(&clock);
    until("the younger archive to expire", || tenant::is_erased(&env, &clock));
    gate.open();
    assert!(holds(&env, &env.bound(&claim).path, &old.name));
}

#[test]
fn the_intent_of_a_move_whose_leader_was_killed_can_be_applied_by_hand() {
    let env = TestEnv::new();
    env.class(json!({"onDelete": "delete"}));
    let former = env.former_export();
    let on_former = env.controller().serving(&former).start();
    let volume = env.bound(&env.claim("data"));
    write_mark(&former, &volume.path, "old");
    on_former.terminate();

    let launch = env.controller().leaving(&former);
    let leader = launch.start();
    let pod = env.pod_using("db-0", &volume.claim, json!({}));
    let _command =
        env.controller().as_administrator().args(&["move", "data", "-n", &env.id, "--restart", "-y"]).spawn();
    env.evicted(&pod);
    leader.kill();
    env.end_pod(&pod);
    assert!(env.pv(&volume.name).is_none());

    let intent = env.export.path(&format!(".nfs-provisioner-cut-overs/{}/{}.json", env.cluster.id(), volume.name));
    run(env.cluster.command(&kube_program("kubectl")).args(["apply", "-f"]).arg(intent)).ok();
    assert_eq!(source_of(&env.bound(&volume.claim).pv), source_of(&volume.pv));
    write_mark(&former, &volume.path, "written since");

    let _next_leader = launch.start();
    until("the intent to be gone", || !has_open_cut_over(&env));
    launch.run(&["move", "data", "--yes"]).ok();
    assert_eq!(source_of(&env.bound(&volume.claim).pv)["path"], env.export.on_server(&volume.path));
    assert_eq!(read_mark(&env.export, &volume.path), "written since");
}
