//! The export has no space left.

use e2e::{Answer, FsWrite, Phase, TestEnv, Volume, until};
use nix::errno::Errno;
use serde_json::json;

use crate::replica::Replica;
use crate::tenant::{BY_NAME, clone_of, filled, holds, is_archived, is_erased, is_intact, record};

/// Fails those of the chosen writes that need space.
fn fill_up(replica: &Replica, chosen: fn(&FsWrite) -> bool) {
    replica.faults.intercept(move |write| {
        let needs_space = !["rename", "unlink", "rmdir", "chmod", "chown"].contains(&&*write.operation);
        if write.phase == Phase::Before && needs_space && chosen(write) {
            Answer::Fail(Errno::ENOSPC)
        } else {
            Answer::Go
        }
    });
}

fn make_room(replica: &Replica) {
    replica.faults.intercept(|_| Answer::Go);
}

#[test]
fn a_claim_waits_for_space_and_says_so() {
    let env = TestEnv::new();
    env.class(json!({"pathPattern": BY_NAME}));
    let replica = Replica::leading(&env);
    fill_up(&replica, |_| true);
    let claim = env.claim("data");
    env.event(&claim.uid, "ProvisioningFailed", &["space"]);
    assert!(env.pv(&claim.pv_name()).is_none());
    make_room(&replica);
    let volume = env.bound(&claim);
    until("a record with proof", || record(&env, &volume.name)["proof"] == "sole");
}

#[test]
fn a_clone_that_runs_out_of_space_says_so_and_finishes_later() {
    let env = TestEnv::new();
    env.class(json!({}));
    let replica = Replica::leading(&env);
    let source = filled(&env, "source");
    fill_up(&replica, |write| write.path.ends_with("bottom"));
    let claim = env.claim_with("copy", clone_of("source"));
    env.event(&claim.uid, "ProvisioningFailed", &["space"]);
    assert!(env.pv(&claim.pv_name()).is_none());
    make_room(&replica);
    let copy = env.bound(&claim);
    assert!(holds(&env, &copy.path, &source.name) && is_intact(&env, &source));
    assert_eq!(env.export.names(""), [copy.path, source.path]);
}

fn reclaim_when_full(policy: &str, outcome: fn(&TestEnv, &Volume) -> bool, state: Option<&str>) {
    let env = TestEnv::new();
    env.class(json!({"pathPattern": BY_NAME, "onDelete": policy}));
    let replica = Replica::leading(&env);
    let volume = filled(&env, "data");
    replica.lull();
    fill_up(&replica, |_| true);
    env.reclaim(&volume);
    assert!(outcome(&env, &volume));
    make_room(&replica);
    until("the record to catch up", || record(&env, &volume.name)["state"].as_str() == state);
}

#[test]
fn a_full_export_does_not_block_an_erase() {
    reclaim_when_full("delete", is_erased, None);
}

#[test]
fn a_full_export_does_not_block_archiving() {
    reclaim_when_full("archive", is_archived, Some("archived"));
}

#[test]
fn a_full_export_does_not_block_retaining() {
    reclaim_when_full("retain", is_intact, Some("retained"));
}
