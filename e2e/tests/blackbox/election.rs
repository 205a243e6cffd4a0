//! One replica leads, and another takes over.

use std::time::{Duration, Instant};

use crate::steps::*;

/// The default. The bounds here only tell one mechanism from another; `--nocapture` shows the times.
const LEASE: Duration = Duration::from_secs(15);

fn standby(env: &TestEnv, name: &str) -> Controller {
    let controller = env.controller().env("POD_NAME", name).spawn();
    controller.logged(&["standing by"]);
    controller.ready();
    controller
}

fn holder(env: &TestEnv) -> String {
    text(&env.api.get(&env.lease_path()).expect("the Lease")["spec"]["holderIdentity"]).into()
}

/// The time from the start of `change` until a claim that is made after it is Bound.
fn time_to_bind(env: &TestEnv, what: &str, change: impl FnOnce()) -> Duration {
    let start = Instant::now();
    change();
    let claim = env.claim("after");
    // The usual waits slow down as they last, which would blur the figure.
    while env.volume_of(&claim).is_none() {
        assert!(start.elapsed() < PATIENCE, "no claim was bound after {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
    println!("A claim was Bound {:.2?} after {what}", start.elapsed());
    start.elapsed()
}

#[test]
fn only_the_leader_acts_and_a_standby_is_ready() {
    let (env, leader) = serving(json!({}));
    let proxy = Proxy::start(&env.cluster);
    let faults = FaultServer::start();
    let second = env.controller().env("POD_NAME", "replica-1").via(&proxy).with_faults(&faults).spawn();
    second.logged(&["standing by"]);
    second.ready();
    env.archived(&env.claim("data"));

    assert_eq!(holder(&env), "replica-0");
    assert_eq!([&leader, &second].map(|replica| replica.metric("leader", &[])), [Some(1.0), Some(0.0)]);
    let writes: Vec<_> = proxy.requests().into_iter().filter(Request::is_write).collect();
    assert!(writes.is_empty() && faults.writes().is_empty(), "{writes:?} {:?}", faults.writes());
}

#[test]
fn of_replicas_that_start_together_one_leads() {
    let env = with_class(json!({}));
    let replicas = ["a", "b", "c"].map(|name| env.controller().env("POD_NAME", name).spawn());
    let leaders = || replicas.iter().filter(|replica| replica.metric("leader", &[]) == Some(1.0)).count();
    env.volume("data");
    stays(A_WHILE, "one leader", || leaders() == 1);
}

#[test]
fn after_sigterm_a_standby_takes_over_at_once() {
    let (env, leader) = serving(json!({}));
    let _standby = standby(&env, "replica-1");
    let earlier = env.volume("before");
    let taken = time_to_bind(&env, "SIGTERM", || assert!(leader.terminate().success()));
    assert!(taken < LEASE / 2, "{taken:?}");
    assert_eq!((holder(&env), env.release(&earlier)), ("replica-1".into(), Archived));
}

#[test]
fn after_sigkill_a_standby_takes_over_when_the_lease_ends() {
    let (env, leader) = serving(json!({}));
    let _standby = standby(&env, "replica-1");
    // Right after a renewal is the worst moment.
    let lease = env.api.get(&env.lease_path());
    until("a renewal", || env.api.get(&env.lease_path()) != lease);
    let taken = time_to_bind(&env, "SIGKILL", || leader.kill());
    assert!(LEASE * 2 / 3 < taken && taken < LEASE * 2, "{taken:?}");
    assert_eq!(holder(&env), "replica-1");
}

#[test]
fn a_restarted_container_that_finds_its_own_name_resumes_at_once() {
    let env = with_class(json!({}));
    let launch = env.controller().env("LEASE_DURATION", "5m");
    launch.start().kill();
    let mut restarted = None;
    time_to_bind(&env, "a restart", || restarted = Some(launch.spawn()));
}

#[test]
fn a_leader_whose_lease_is_taken_stops_stays_up_and_campaigns_again() {
    let (env, controller) = serving(json!({}));
    env.api.patch(&env.lease_path(), &json!({"spec": {"holderIdentity": "another", "leaseDurationSeconds": 3600}}));
    controller.logged(&["lost the Lease"]);
    let claim = env.claim("data");
    env.stays_pending(&claim);
    env.api.patch(&env.lease_path(), &json!({"spec": {"holderIdentity": ""}}));
    env.bound(&claim);
}

#[test]
fn without_election_no_lease_and_no_right_to_one_is_needed() {
    let env = TestEnv::on(Cluster::shared(), &["leaderElection.enabled=false"]);
    env.class(json!({}));
    let controller = env.controller().env("ENABLE_LEADER_ELECTION", "False").start();
    env.archived(&env.claim("data"));
    controller.ready();
    assert_eq!(env.api.get(&env.lease_path()), None);
}

#[test]
fn a_hung_export_stalls_neither_the_lease_nor_http_nor_shutdown() {
    let (env, faults, controller) = serving_with_faults(json!({}));
    let gate = faults.hold(|_| true);
    (0..80).for_each(|number| drop(env.claim(&format!("data-{number}"))));
    gate.reached();
    let lease = env.api.get(&env.lease_path());
    until("a renewal", || env.api.get(&env.lease_path()) != lease);
    assert_eq!((controller.http("/healthz").0, controller.metric("leader", &[])), (200, Some(1.0)));
    assert!(controller.terminate().success());
}
