//! Filesystem calls that do not return.

use std::time::Duration;

use e2e::{Claim, Gate, TestEnv, stays, until, within};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::replica::{Replica, SHORT_LEASE, lease_field};
use crate::tenant::{NESTED, clone_of, filled, holds, is_copying, is_erased, is_erasing};

/// More than the controller has threads for.
const CROWD: usize = 40;
/// What Kubernetes gives a pod between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(30);

fn hang(env: &TestEnv, replica: &Replica) -> (Gate, Vec<Claim>) {
    env.class(json!({}));
    replica.start();
    let gate = replica.faults.hold(|_| true);
    let claims = (0..CROWD).map(|number| env.claim(&format!("data-{number}"))).collect();
    gate.reached();
    (gate, claims)
}

#[test]
fn a_hung_export_stalls_neither_the_lease_nor_http_and_work_resumes() {
    let env = TestEnv::new();
    let replica = Replica::new(&env, "only").with_short_lease();
    let (gate, claims) = hang(&env, &replica);
    let process = replica.process();
    stays(2 * SHORT_LEASE, "HTTP is served", || process.http("/healthz").0 == 200 && process.http("/metrics").0 == 200);
    for _ in 0..2 {
        let renewed = lease_field(&env, "renewTime");
        until("the Lease to be renewed", || lease_field(&env, "renewTime") != renewed);
    }
    assert!(claims.iter().all(|claim| env.pv(&claim.pv_name()).is_none()));
    gate.open();
    assert!(claims.iter().all(|claim| env.export.has(&env.bound(claim).path)));
}

#[test]
fn a_hung_export_does_not_stall_shutdown() {
    let env = TestEnv::new();
    let replica = Replica::new(&env, "only");
    let (gate, _) = hang(&env, &replica);
    replica.process().signal(Signal::SIGTERM);
    assert!(within(GRACE, "the controller to end", || replica.process().status()).success());
    gate.open();
}

#[test]
fn a_hung_second_export_holds_up_only_its_own_claims() {
    if !e2e::has_fuse() {
        return;
    }
    let env = TestEnv::new();
    let mut slow = env.extra_export("slow");
    slow.ignore_case();
    let slow_class = format!("{}-slow", env.id);
    env.class(json!({"onDelete": "delete", "pathPattern": NESTED}));
    env.class_with(json!({"metadata": {"name": slow_class}, "parameters": {"export": "slow"}}));
    let controller = env.controller().beside(&[("slow", &slow)]).start();
    let claim_on_slow = |name: &str| env.claim_with(name, json!({"spec": {"storageClassName": slow_class}}));
    let released = env.bound(&claim_on_slow("released"));

    slow.server().pause();
    env.delete_claim(&released.claim);
    let waiting: Vec<_> = (0..CROWD).map(|number| claim_on_slow(&format!("data-{number}"))).collect();
    let live_on_first = |name| {
        let volume = filled(&env, name);
        env.reclaim(&volume);
        assert!(is_erased(&env, &volume));
        assert_eq!(controller.http("/readyz").0, 200);
    };
    live_on_first("before-it-is-noticed");
    controller.logged(&[&slow.server_path, "does not answer"]);
    live_on_first("after-it-is-noticed");
    assert!(env.pv(&released.name).is_some() && waiting.iter().all(|claim| env.pv(&claim.pv_name()).is_none()));

    slow.server().resume();
    assert!(waiting.iter().all(|claim| slow.has(&env.bound(claim).path)));
    env.gone(&released);
}

#[test]
fn held_erases_do_not_delay_provisioning() {
    let env = TestEnv::new();
    env.class(json!({"onDelete": "delete", "pathPattern": NESTED}));
    let replica = Replica::leading(&env);
    let volumes: Vec<_> = (0..CROWD).map(|number| filled(&env, &format!("data-{number}"))).collect();
    let gate = replica.faults.hold(is_erasing);
    volumes.iter().for_each(|volume| env.api.delete(&volume.claim.api_path()));
    gate.reached();
    replica.lull();

    env.bound(&env.claim("fresh"));
    // Not even on a path whose last volume is still being erased.
    env.delete_claim(&volumes[0].claim);
    assert!(env.export.names(&env.bound(&env.claim("data-0")).path).is_empty());
    assert!(volumes.iter().all(|volume| env.pv(&volume.name).is_some()));

    gate.open();
    volumes.iter().for_each(|volume| env.gone(volume));
    assert!(volumes.iter().all(|volume| is_erased(&env, volume)));
}

#[test]
fn held_copies_do_not_delay_provisioning() {
    let env = TestEnv::new();
    env.class(json!({}));
    let replica = Replica::leading(&env);
    let source = filled(&env, "source");
    let gate = replica.faults.hold(is_copying);
    let copies: Vec<_> =
        (0..CROWD).map(|number| env.claim_with(&format!("copy-{number}"), clone_of("source"))).collect();
    gate.reached();
    replica.lull();

    env.bound(&env.claim("fresh"));
    assert!(copies.iter().all(|copy| env.pv(&copy.pv_name()).is_none()));

    gate.open();
    assert!(copies.iter().all(|copy| holds(&env, &env.bound(copy).path, &source.name)));
}
