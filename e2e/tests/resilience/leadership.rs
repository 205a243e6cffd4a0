//! A leader loses its Lease in the middle of destructive work.

use e2e::{Bed, FsWrite, Phase, Verdict, Volume, until};
use serde_json::json;

use crate::replica::{Replica, lease_field};
use crate::tenant::{BY_NAME, filled, is_archived, is_erased, is_erasing, is_intact, is_moving};

/// Pauses the leader just before a write. The standby finishes the reclaim, and gives the path to a new claim.
fn wake_after_a_takeover(policy: &str, moment: fn(&FsWrite) -> bool, outcome: fn(&Bed, &Volume) -> bool) {
    let bed = Bed::new();
    bed.class(json!({"pathPattern": BY_NAME, "onDelete": policy}));
    let [sleeper, standby] = Replica::pair(&bed);
    let old = filled(&bed, "data");
    let gate = sleeper.faults.hold(moment);
    bed.delete_claim(&old.claim);
    gate.reached();
    sleeper.process().pause();
    gate.open();

    bed.gone(&old);
    assert_eq!(lease_field(&bed, "holderIdentity"), standby.name);
    let new = filled(&bed, "data");
    standby.lull();
    let (tree, records) = (bed.export.tree(), bed.export.record_files(&bed.cluster.id()));
    let sent = sleeper.proxy.requests().len();
    sleeper.process().resume();
    sleeper.process().logged(&["lost the Lease"]);
    sleeper.lull();

    assert!(is_intact(&bed, &new) && outcome(&bed, &old));
    assert_eq!((bed.export.tree(), bed.export.record_files(&bed.cluster.id())), (tree, records));
    let mut late = sleeper.proxy.requests().split_off(sent);
    late.retain(|request| request.is_write() && request.resource() == "persistentvolumes");
    assert!(late.is_empty(), "{late:#?}");

    // It has stayed a candidate.
    standby.process().terminate();
    bed.bound(&bed.claim("later"));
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
    let bed = Bed::new();
    bed.class(json!({"onDelete": "delete"}));
    let replica = Replica::new(&bed, "only").with_short_lease();
    replica.start();
    let volume = filled(&bed, "data");
    let gate = replica.faults.hold(is_erasing);
    bed.delete_claim(&volume.claim);
    gate.reached();

    replica.proxy.intercept(|request, phase| {
        if phase == Phase::Before && request.resource() == "leases" { Verdict::Fail(500) } else { Verdict::Pass }
    });
    until("leadership to end", || replica.process().metric("leader", &[]) == Some(0.0));
    let tree = bed.export.tree();
    gate.open();
    replica.lull();
    assert_eq!(bed.export.tree(), tree);
    assert!(!is_erased(&bed, &volume) && bed.pv(&volume.name).is_some());

    replica.process().kill();
    replica.proxy.intercept(|_, _| Verdict::Pass);
    replica.start();
    bed.gone(&volume);
    assert!(bed.export.names("").is_empty());
}
