//! Clones and restores whose claim or source goes while they are under way.

use std::fs;

use e2e::{Bed, Claim, Gate, Phase, Verdict, Volume, until};
use serde_json::json;

use crate::replica::Replica;
use crate::tenant::{
    self, clone_of, filled, holds, is_archived, is_copying, is_intact, is_moving, left_nothing, record, restore_from,
};

fn copy_midway(bed: &Bed, replica: &Replica, policy: &str) -> (Volume, Claim, Gate) {
    bed.class(json!({"onDelete": policy}));
    let source = filled(bed, "source");
    let gate = replica.faults.hold(is_copying);
    let copy = bed.claim_with("copy", clone_of("source"));
    gate.reached();
    (source, copy, gate)
}

/// The claim either has all of the source's data, or is told why it waits and has no PV.
fn assert_whole_or_pending(bed: &Bed, replica: &Replica, source: &Volume, copy: &Claim) {
    replica.lull();
    let is_warned = || bed.events(&copy.uid).iter().any(|event| event["type"] == "Warning");
    until("a volume or a warning", || bed.pv(&copy.pv_name()).is_some() || is_warned());
    replica.lull();
    if bed.pv(&copy.pv_name()).is_some() {
        assert!(holds(bed, &bed.bound(copy).path, &source.name), "the clone is partial");
    } else {
        bed.delete_claim(copy);
        until("the copy to be removed", || left_nothing(bed, copy));
    }
}

#[test]
fn a_clone_whose_claim_is_deleted_midway_is_cleaned_up() {
    for crashes in [false, true] {
        let bed = Bed::new();
        let replica = Replica::leading(&bed);
        let (source, copy, gate) = copy_midway(&bed, &replica, "archive");
        bed.delete_claim(&copy);
        if crashes {
            replica.start();
        }
        replica.lull();
        gate.open();
        until("the copy to be removed", || left_nothing(&bed, &copy));
        assert!(is_intact(&bed, &source));
    }
}

#[test]
fn a_source_that_is_reclaimed_midway_gives_no_partial_clone() {
    for policy in ["delete", "archive"] {
        let bed = Bed::new();
        let replica = Replica::leading(&bed);
        let (source, copy, gate) = copy_midway(&bed, &replica, policy);
        bed.delete_claim(&source.claim);
        replica.lull();
        gate.open();
        bed.gone(&source);
        assert_whole_or_pending(&bed, &replica, &source, &copy);
        assert_eq!(is_archived(&bed, &source), policy == "archive");
    }
}

#[test]
fn a_source_that_is_removed_on_the_server_midway_gives_no_partial_clone() {
    let bed = Bed::new();
    let replica = Replica::leading(&bed);
    let (source, copy, gate) = copy_midway(&bed, &replica, "archive");
    fs::remove_dir_all(bed.export.path(&source.path)).unwrap();
    gate.open();
    assert_whole_or_pending(&bed, &replica, &source, &copy);
}

/// The class erases, so that a restore wrongly taken for finished would lose the data.
fn archived_then_erasing(bed: &Bed) -> Volume {
    bed.class(json!({}));
    let old = filled(bed, "data");
    bed.reclaim(&old);
    bed.api.patch(&bed.class_path(), &tenant::annotated("nfs-provisioner/onDelete", "delete"));
    old
}

fn assert_renamed_back(bed: &Bed, old: &Volume, claim: &Claim) {
    until("the archive to be back", || is_archived(bed, old) && left_nothing(bed, claim));
    assert_eq!(record(bed, &old.name)["state"], "archived");
    let again = bed.bound(&bed.claim_with("again", restore_from("data")));
    assert!(holds(bed, &again.path, &old.name));
}

#[test]
fn a_restore_whose_claim_is_deleted_after_a_crash_is_renamed_back() {
    let bed = Bed::new();
    let replica = Replica::leading(&bed);
    let old = archived_then_erasing(&bed);
    let gate = replica.faults.hold(|write| is_moving(write, Phase::After));
    let claim = bed.claim_with("restored", restore_from("data"));
    gate.reached();
    replica.process().kill();
    gate.open();
    assert!(!is_archived(&bed, &old));
    bed.delete_claim(&claim);
    replica.start();
    assert_renamed_back(&bed, &old, &claim);
}

#[test]
fn a_restore_whose_pv_is_refused_is_renamed_back() {
    let bed = Bed::new();
    let replica = Replica::leading(&bed);
    let old = archived_then_erasing(&bed);
    replica.proxy.intercept(|request, _| {
        let is_refused = request.method == "POST" && request.body.contains("restored");
        if is_refused && request.resource() == "persistentvolumes" { Verdict::Fail(403) } else { Verdict::Pass }
    });
    let claim = bed.claim_with("restored", restore_from("data"));
    bed.event(&claim.uid, "ProvisioningFailed", &[]);
    bed.delete_claim(&claim);
    assert_renamed_back(&bed, &old, &claim);
}

#[test]
fn an_archive_does_not_expire_under_a_restore() {
    let bed = Bed::new();
    bed.class(json!({"archiveRetention": "5s"}));
    let replica = Replica::leading(&bed);
    let (old, clock) = (filled(&bed, "data"), filled(&bed, "clock"));
    let claim = bed.claim_with("restored", restore_from("data"));
    let name = claim.pv_name();
    let gate = replica.faults.hold(move |write| is_moving(write, Phase::Before) && write.path.contains(&name));
    bed.delete_claim(&old.claim);
    gate.reached();
    // A younger archive shows when the time is up.
    bed.reclaim(&clock);
    until("the younger archive to expire", || tenant::is_erased(&bed, &clock));
    gate.open();
    assert!(holds(&bed, &bed.bound(&claim).path, &old.name));
}
