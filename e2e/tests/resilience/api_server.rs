//! The API server is slow, overloaded, restored from a backup, or refuses events.

use std::net::TcpListener;
use std::time::{Duration, Instant};

use e2e::{Claim, Cluster, Phase, Proxy, Request, TestEnv, Verdict, path_of, stays, until, within};
use serde_json::{Value, json};

use crate::replica::Replica;
use crate::tenant::{archive_of, fill, filled, is_archived, is_erased, is_intact};

const PVS: &str = "persistentvolumes";

fn count(proxy: &Proxy, wanted: impl Fn(&Request) -> bool) -> usize {
    proxy.requests().iter().filter(|request| wanted(request)).count()
}

fn is_list_of_storage(request: &Request) -> bool {
    request.is_list() && request.resource().starts_with(PVS)
}

fn is_watch_of_pvs(request: &Request) -> bool {
    request.is_watch() && request.resource() == PVS
}

fn answer(proxy: &Proxy, verdict: Verdict, chosen: impl Fn(&Request) -> bool + Send + Sync + 'static) {
    proxy.intercept(
        move |request, phase| if phase == Phase::Before && chosen(request) { verdict } else { Verdict::Pass },
    );
}

/// Makes the creation and deletion of the environment's PVs wait for a webhook that never answers.
fn hang_webhook(env: &TestEnv) -> TcpListener {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let labels = json!({"nfs-provisioner/provisioner": env.lock_name()});
    env.create(&json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": env.id},
        "webhooks": [{
            "name": "hung.e2e.test", "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": "Ignore",
            "clientConfig": {"url": format!("https://{}/", listener.local_addr().unwrap())},
            "objectSelector": {"matchLabels": labels},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": [PVS], "operations": ["CREATE", "DELETE"]}],
        }],
    }));
    let trial = json!({
        "metadata": {"name": env.id, "labels": labels},
        "spec": {"accessModes": ["ReadWriteMany"], "capacity": {"storage": "1"}, "nfs": {"server": "127.0.0.1", "path": "/"}},
    });
    until("the webhook to take effect", || {
        let started = Instant::now();
        env.api.request("POST", "/api/v1/persistentvolumes?dryRun=All", Some(&trial)).ok();
        started.elapsed() >= Duration::from_secs(10)
    });
    listener
}

#[test]
fn a_hung_fail_open_webhook_only_delays_binding_and_reclaiming() {
    let env = TestEnv::new();
    env.class(json!({}));
    let _webhook = hang_webhook(&env);
    let replica = Replica::leading(&env);
    let volume = filled(&env, "data");
    env.reclaim(&volume);
    assert!(is_archived(&env, &volume));
    assert_eq!(count(&replica.proxy, |request| request.resource() == PVS && request.method == "POST"), 1);
}

/// Checks that what happens while `break_watches` lasts is caught up with, and that nothing is listed again.
fn resumes_without_a_list(break_watches: fn(&Proxy)) {
    let env = TestEnv::new();
    env.class(json!({}));
    let replica = Replica::leading(&env);
    let released = filled(&env, "released");
    replica.lull();
    let lists = count(&replica.proxy, is_list_of_storage);
    break_watches(&replica.proxy);
    until("the fault to show", || replica.process().http("/readyz").0 == 503);
    let claim = env.claim("new");
    env.delete_claim(&released.claim);
    replica.proxy.intercept(|_, _| Verdict::Pass);
    replica.proxy.come_back();
    env.bound(&claim);
    env.gone(&released);
    replica.process().ready();
    assert_eq!(count(&replica.proxy, is_list_of_storage), lists);
}

#[test]
fn a_watch_resumes_without_a_list_after_an_error() {
    resumes_without_a_list(|proxy| {
        answer(proxy, Verdict::Fail(500), Request::is_watch);
        proxy.fail_watches(500, "InternalError");
    });
}

#[test]
fn a_watch_resumes_without_a_list_after_a_broken_connection() {
    resumes_without_a_list(Proxy::go_away);
}

#[test]
fn a_throttled_watch_waits_as_long_as_it_is_told_and_lists_nothing() {
    let env = TestEnv::new();
    env.class(json!({}));
    let replica = Replica::leading(&env);
    replica.process().ready();
    let lists = count(&replica.proxy, is_list_of_storage);
    let watches = count(&replica.proxy, is_watch_of_pvs);
    answer(&replica.proxy, Verdict::Throttle(10), Request::is_watch);
    replica.proxy.fail_watches(429, "TooManyRequests");
    until("the watch to be tried again", || count(&replica.proxy, is_watch_of_pvs) > watches);
    stays(Duration::from_secs(7), "it waits", || count(&replica.proxy, is_watch_of_pvs) == watches + 1);
    replica.proxy.intercept(|_, _| Verdict::Pass);
    env.bound(&env.claim("data"));
    assert_eq!(count(&replica.proxy, is_list_of_storage), lists);
}

#[test]
fn a_watch_that_keeps_failing_backs_off() {
    for code in [410, 500] {
        let env = TestEnv::new();
        let replica = Replica::new(&env, "only");
        answer(&replica.proxy, Verdict::Fail(code), is_watch_of_pvs);
        replica.spawn();
        until("a first attempt", || count(&replica.proxy, is_watch_of_pvs) > 0);
        stays(Duration::from_secs(8), "attempts are few", || count(&replica.proxy, is_watch_of_pvs) <= 4);
    }
}

#[test]
fn a_command_waits_for_a_busy_server_but_not_for_ever() {
    let env = TestEnv::new();
    let proxy = Proxy::start(&env.cluster);
    for command in ["volumes", "doctor"] {
        let busy_until = Instant::now() + Duration::from_secs(2);
        answer(&proxy, Verdict::Throttle(1), move |_| Instant::now() < busy_until);
        let outcome = env.controller().via(&proxy).run(&[command, "--output", "json"]);
        assert!(serde_json::from_str::<Value>(&outcome.stdout).is_ok(), "{command}: {}", outcome.stderr);
        assert!(!outcome.stdout.contains("many requests"), "{}", outcome.stdout);
    }
    answer(&proxy, Verdict::Throttle(3600), |_| true);
    assert!(env.controller().via(&proxy).run(&["volumes"]).refused().contains("too many requests"));
}

/// Makes writes that have nothing to do with storage, so that etcd's revision advances.
fn advance_revision(env: &TestEnv, writes: usize) {
    for _ in 0..writes {
        let metadata = json!({"generateName": "filler-", "namespace": env.id});
        env.api.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}));
    }
}

#[test]
fn a_restore_of_etcd_is_noticed_whether_its_revision_is_behind_ours_or_has_passed_it() {
    let env = TestEnv::on(Cluster::start(), &[]);
    env.class(json!({}));
    let claim = env.claim("data");
    let backup = env.cluster.backup();
    let replica = Replica::new(&env, "only").with(|launch| launch.env("ENABLE_LEADER_ELECTION", "false"));
    replica.start();
    let volume = env.bound(&claim);
    fill(&env, &volume.path, &volume.name);
    // A paused process sees no outage, only that its watches have ended.
    let restore_and_rebind = |later_writes| {
        replica.lull();
        replica.process().pause();
        env.cluster.restore(&backup);
        advance_revision(&env, later_writes);
        replica.process().resume();
        env.bound(&claim);
        assert!(is_intact(&env, &volume));
    };
    restore_and_rebind(200);

    // A process that has seen no change since its list has only the list's revision to go by.
    advance_revision(&env, 200);
    replica.start();
    replica.process().ready();
    restore_and_rebind(0);
}

#[test]
fn a_restore_of_etcd_that_only_the_outage_reveals_is_noticed() {
    let env = TestEnv::on(Cluster::start(), &[]);
    env.class(json!({}));
    let claim = env.claim("data");
    let backup = env.cluster.backup();
    let replica = Replica::new(&env, "only").with(|launch| launch.env("ENABLE_LEADER_ELECTION", "false"));
    replica.start();
    env.bound(&claim);
    replica.lull();
    // The new process sees no change after its list, and etcd passes that list's revision before it is back.
    advance_revision(&env, 100);
    replica.start();
    replica.process().ready();
    replica.proxy.go_away();
    env.cluster.restore(&backup);
    advance_revision(&env, 200);
    // The API server's cache of each kind advances only with a change of that kind.
    env.pv_with("unrelated", "unrelated", json!({}));
    env.claim_with("unrelated", json!({"spec": {"storageClassName": "none"}}));
    replica.proxy.come_back();
    env.bound(&claim);
}

#[test]
fn a_claim_is_told_again_why_it_waits_after_a_restore_of_etcd_has_lost_the_event() {
    let env = TestEnv::on(Cluster::start(), &[]);
    env.class(json!({"onDelete": "shred"}));
    let claim = env.claim("data");
    let backup = env.cluster.backup();
    let replica = Replica::new(&env, "only").with(|launch| launch.env("ENABLE_LEADER_ELECTION", "false"));
    replica.start();
    env.event(&claim.uid, "ProvisioningFailed", &["shred"]);
    replica.proxy.go_away();
    env.cluster.restore(&backup);
    assert!(env.events(&claim.uid).iter().all(|event| event["reason"] != "ProvisioningFailed"));
    replica.proxy.come_back();
    env.event(&claim.uid, "ProvisioningFailed", &["shred"]);
}

#[test]
fn a_silent_watch_does_not_let_an_archive_expire_under_a_new_pv() {
    let env = TestEnv::new();
    env.class(json!({"archiveRetention": "10s"}));
    let replica = Replica::new(&env, "only").with(|launch| launch.env("NFS_PROVISIONER_WATCH_SILENCE", "2s"));
    replica.start();
    let held = filled(&env, "held");
    let control = filled(&env, "control");
    env.reclaim(&held);
    env.reclaim(&control);
    replica.proxy.hold_watches(PVS);
    env.pv_with(&env.id, &archive_of(&held), json!({}));
    until("the later archive to expire", || is_erased(&env, &control));
    replica.lull();
    assert!(is_archived(&env, &held));
}

#[test]
fn refused_events_are_retried_slowly_and_arrive_once_they_are_allowed() {
    const CLAIMS: usize = 20;
    let env = TestEnv::new();
    env.class(json!({}));
    let role = env.rbac.iter().find(|object| object["kind"] == "ClusterRole").unwrap();
    let mut rules = role["rules"].as_array().unwrap().clone();
    rules.retain(|rule| rule["resources"][0] != "events");
    env.api.patch(&path_of(role), &json!({"rules": rules}));
    let claims: Vec<_> = (0..CLAIMS).map(|number| env.claim(&format!("data-{number}"))).collect();
    let replica = Replica::new(&env, "only");
    replica.spawn().logged(&["create events"]);

    let attempts = || count(&replica.proxy, |request| request.resource() == "events");
    until("an attempt for each claim", || attempts() >= CLAIMS);
    stays(Duration::from_secs(8), "further attempts are few", || attempts() <= CLAIMS + 6);
    env.api.patch(&path_of(role), &json!({"rules": role["rules"]}));
    let is_told = |claim: &Claim| env.events(&claim.uid).iter().any(|event| event["reason"] == "ProvisioningFailed");
    within(Duration::from_secs(20), "every claim to be told", || claims.iter().all(is_told).then_some(()));
}
