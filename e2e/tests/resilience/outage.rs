//! The API server is away for longer than the Lease lasts.

use std::time::Duration;

use e2e::{Gate, Phase, TestEnv, stays, until};
use serde_json::json;

use crate::replica::{Replica, SHORT_LEASE};
use crate::tenant::{filled, is_archived, is_intact};

/// `begin` starts the outage, and gives what ends it.
fn survive<'a>(
    env: &TestEnv,
    replica: &'a Replica,
    period: Duration,
    begin: fn(&'a Replica) -> Box<dyn FnOnce() + 'a>,
) {
    env.class(json!({}));
    replica.start();
    let kept = filled(env, "kept");
    let released = filled(env, "released");
    replica.lull();

    let end = begin(replica);
    let claim = env.claim("new");
    env.delete_claim(&released.claim);
    let process = replica.process();
    stays(period, "the controller stays up, and moves nothing", || {
        process.http("/healthz").0 == 200 && is_intact(env, &released)
    });
    until("the outage to show", || process.metric("leader", &[]) == Some(0.0) && process.http("/readyz").0 == 503);

    end();
    env.bound(&claim);
    env.gone(&released);
    process.ready();
    assert!(is_archived(env, &released) && is_intact(env, &kept));
}

fn refusing<'a>(replica: &'a Replica) -> Box<dyn FnOnce() + 'a> {
    replica.proxy.go_away();
    Box::new(|| replica.proxy.come_back())
}

/// Requests are taken and never answered, even once the server is back.
fn silent<'a>(replica: &'a Replica) -> Box<dyn FnOnce() + 'a> {
    let _never_opened: Gate = replica.proxy.hold(|_, phase| phase == Phase::Before);
    ["persistentvolumes", "persistentvolumeclaims"].iter().for_each(|resource| replica.proxy.hold_watches(resource));
    Box::new(|| {
        replica.proxy.intercept(|_, _| e2e::Verdict::Pass);
        replica.proxy.release_watches();
    })
}

#[test]
fn work_resumes_after_the_api_server_refused_connections() {
    let env = TestEnv::new();
    survive(&env, &Replica::new(&env, "only").with_short_lease(), 2 * SHORT_LEASE, refusing);
}

#[test]
fn work_resumes_after_the_api_server_was_silent() {
    let env = TestEnv::new();
    survive(&env, &Replica::new(&env, "only").with_short_lease(), 2 * SHORT_LEASE, silent);
}

#[test]
#[ignore = "slow"]
fn work_resumes_after_a_minute_without_the_api_server() {
    let env = TestEnv::new();
    survive(&env, &Replica::new(&env, "only"), Duration::from_secs(60), refusing);
}

#[test]
fn a_controller_that_starts_during_an_outage_waits_for_its_end() {
    let env = TestEnv::new();
    env.class(json!({}));
    let replica = Replica::new(&env, "only");
    replica.proxy.go_away();
    let process = replica.spawn();
    stays(SHORT_LEASE, "it is up and not ready", || process.http("/readyz").0 == 503);
    replica.proxy.come_back();
    env.bound(&env.claim("data"));
}
