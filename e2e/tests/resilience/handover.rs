//! Rule 18: only a replica whose export works leads, if there is one.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use e2e::{Phase, TestEnv, scratch_dir, stays, until};
use serde_json::json;

use crate::replica::{Replica, SHORT_LEASE, lease_field};
use crate::tenant::{filled, is_archived, is_moving};

/// A replica with a mount path of its own, which is missing until `mount` is called.
struct Node<'a> {
    replica: Replica<'a>,
    mount_path: PathBuf,
    export: PathBuf,
}

impl<'a> Node<'a> {
    fn new(env: &'a TestEnv, name: &str, lease: Duration) -> Self {
        let mount_path = scratch_dir(name).join("mount");
        let replica = Replica::new(env, name).with(|launch| {
            launch.env("MOUNT_PATH", &mount_path).env("LEASE_DURATION", format!("{}s", lease.as_secs()))
        });
        Self { replica, mount_path, export: env.export.dir.clone() }
    }

    fn mount(&self) {
        symlink(&self.export, &self.mount_path).unwrap();
    }

    fn unmount(&self) {
        fs::remove_file(&self.mount_path).unwrap();
    }

    fn times_led(&self) -> usize {
        self.replica.process().log().matches("leading").count()
    }
}

fn leader_and_standby(env: &TestEnv, lease: Duration) -> [Node<'_>; 2] {
    env.class(json!({}));
    let nodes = ["first", "second"].map(|name| Node::new(env, name, lease));
    nodes.iter().for_each(Node::mount);
    nodes[0].replica.start();
    nodes[1].replica.spawn().logged(&["standing by"]);
    nodes
}

/// The time from the leader's stepping down until the standby leads.
fn gap(leader: &Node, standby: &Node) -> Duration {
    leader.replica.process().logged(&["stepping down"]);
    let stepped_down = Instant::now();
    standby.replica.process().logged(&["leading"]);
    stepped_down.elapsed()
}

#[test]
fn a_leader_whose_mount_goes_hands_over_at_once_and_can_take_over_again() {
    const LEASE: Duration = Duration::from_secs(10);
    let env = TestEnv::new();
    let [first, second] = leader_and_standby(&env, LEASE);
    let volume = filled(&env, "before");
    first.replica.lull();
    first.unmount();
    assert!(gap(&first, &second) < LEASE / 2);
    env.reclaim(&volume);
    assert!(is_archived(&env, &volume));

    first.mount();
    second.unmount();
    until("the first to lead again", || first.times_led() == 2);
    env.bound(&env.claim("after"));
}

#[test]
fn a_leader_whose_mount_hangs_hands_over() {
    let env = TestEnv::ignoring_case();
    env.class(json!({}));
    let hung = Replica::new(&env, "hung").with_short_lease();
    let well =
        Replica::new(&env, "well").with_short_lease().with(|launch| launch.env("MOUNT_PATH", env.export.storage()));
    hung.start();
    well.spawn().logged(&["standing by"]);
    env.export.server().pause();
    let claim = env.claim("data");
    // A failing test must not leave its own calls hanging.
    let bound = std::thread::scope(|scope| scope.spawn(|| env.bound(&claim)).join());
    env.export.server().resume();
    assert!(bound.is_ok(), "the claim was not bound");
    assert_eq!(lease_field(&env, "holderIdentity"), "well");
}

#[test]
fn after_a_write_that_has_not_returned_the_successor_waits_the_lease_out() {
    const LEASE: Duration = Duration::from_secs(8);
    let env = TestEnv::new();
    let [first, second] = leader_and_standby(&env, LEASE);
    let volume = filled(&env, "data");
    let gate = first.replica.faults.hold(|write| is_moving(write, Phase::After));
    env.delete_claim(&volume.claim);
    gate.reached();
    first.unmount();
    assert!(gap(&first, &second) > LEASE * 2 / 3);
    assert_eq!(first.times_led(), 1);
    env.gone(&volume);
    gate.open();
    assert!(is_archived(&env, &volume));
}

#[test]
fn a_failing_standby_leaves_a_free_lease_to_one_that_is_well() {
    let env = TestEnv::new();
    let [leader, well] = leader_and_standby(&env, Duration::from_secs(15));
    let failing = Node::new(&env, "third", Duration::from_secs(15));
    failing.replica.spawn().logged(&["standing by"]);
    // The failing one would otherwise win the race.
    well.replica.process().pause();
    leader.replica.process().terminate();
    stays(Duration::from_secs(1), "the Lease stays free", || lease_field(&env, "holderIdentity").is_empty());
    well.replica.process().resume();
    env.bound(&env.claim("data"));
    assert_eq!(failing.times_led(), 0);
}

#[test]
fn with_no_working_mount_one_replica_keeps_the_lease_and_tells_the_claims() {
    let env = TestEnv::new();
    env.class(json!({}));
    let [first, second] = ["first", "second"].map(|name| Node::new(&env, name, SHORT_LEASE));
    first.replica.start();
    second.replica.spawn().logged(&["standing by"]);
    let claim = env.claim("data");
    env.event(&claim.uid, "ProvisioningFailed", &["MOUNT_PATH"]);
    stays(2 * SHORT_LEASE, "nobody steps down", || !first.replica.process().log().contains("stepping down"));

    second.mount();
    env.bound(&claim);
    assert_eq!(lease_field(&env, "holderIdentity"), "second");
}
