//! A leader loses its Lease in the middle of destructive work.

use e2e::{FsWrite, Phase, TestEnv, Verdict, Volume, until};
use serde_json::json;

use crate::replica::{Replica, lease_field};
use crate::tenant::{BY_NAME, filled, is_archived, is_erased, is_erasing, is_intact, is_moving};

/// Pauses the leader just before a write. The standby finishes the reclaim, and gives the path to a new claim.
fn wake_after_a_takeover(policy: &str, moment: fn(&FsWrite) -> bool, outcome: fn(&TestEnv, &Volume) -> bool) {
    let env = TestEnv::new();
    env.class(json!({"pathPattern": BY_NAME, "onDelete": policy}));
    let [sleeper, standby] = Replica::pair(&env);
    let old = filled(&env, "data");
    let gate = sleeper.faults.hold(moment);
    env.delete_claim(&old.claim);
    gate.reached();
    sleeper.process().pause();
    gate.open();

    env.gone(&old);
    assert_eq!(lease_field(&env, "holderIdentity"), standby.name);
    let new = filled(&env, "data");
    standby.lull();
    let tree = env.export.tree();
    let records = env.export.record_files(&env.cluster.id());
    let sent = sleeper.proxy.requests().len();
    sleeper.process().resume();
    sleeper.process().logged(&["lost the Lease"]);
    sleeper.lull();

    assert!(is_intact(&env, &new) && outcome(&env, &old));
    assert_eq!((env.export.tree(), env.export.record_files(&env.cluster.id())), (tree, records));
    let mut late = sleeper.proxy.requests().split_off(sent);
    late.retain(|request| request.is_write() && request.resource() == "persistentvolumes");
    assert!(late.is_empty(), "{late:#?}");

    // It has stayed a candidate.
    standby.process().terminate();
    env.bound(&env.claim("later"));
}

#[test]
fn a_leader_paused_before_archiving_moves_nothing_on_waking() {
    wake_after_a_takeover("archive", |write| is_moving(write, Phase::Before), is_archived);
}

#[test]
fn a_leader_paused_before_erasing_moves_nothing_on_waking() {
    wake_after_a_takeover("delete", |write| is_moving(write, Phase::Before), is_erased);
}

#[test]
fn a_leader_paused_in_an_erase_removes_nothing_on_waking() {
    wake_after_a_takeover("delete", is_erasing, is_erased);
}

#[test]
fn an_erase_stops_when_leadership_ends_and_resumes_after_a_restart() {
    let env = TestEnv::new();
    env.class(json!({"onDelete": "delete"}));
    let replica = Replica::new(&env, "only").with_short_lease();
    replica.start();
    let volume = filled(&env, "data");
    let gate = replica.faults.hold(is_erasing);
    env.delete_claim(&volume.claim);
    gate.reached();

    replica.proxy.intercept(|request, phase| {
        if phase == Phase::Before && request.resource() == "leases" { Verdict::Fail(500) } else { Verdict::Pass }
    });
    until("leadership to end", || replica.process().metric("leader", &[]) == Some(0.0));
    let tree = env.export.tree();
    gate.open();
    replica.lull();
    assert_eq!(env.export.tree(), tree);
    assert!(!is_erased(&env, &volume) && env.pv(&volume.name).is_some());

    replica.process().kill();
    replica.proxy.intercept(|_, _| Verdict::Pass);
    replica.start();
    env.gone(&volume);
    assert!(env.export.names("").is_empty());
}
