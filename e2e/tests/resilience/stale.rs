//! The controller's cache says something that is no longer true.

use e2e::{Bed, FINALIZER, Gate, Phase, Volume, text, until};
use serde_json::{Value, json};

use crate::replica::Replica;
use crate::tenant::{self, BY_NAME, annotated, filled, is_erased, is_intact, is_moving, left_nothing, phase};

const PVS: &str = "persistentvolumes";
const ON_DELETE: &str = "nfs-provisioner/onDelete";

fn erasing_by_name() -> Bed {
    let bed = Bed::new();
    bed.class(json!({"pathPattern": BY_NAME, "onDelete": "delete"}));
    bed
}

/// Deletes the claim, lets the controller see the PV Released, and holds it at its next request about that PV.
fn freeze_at_release(bed: &Bed, replica: &Replica, volume: &Volume) -> Gate {
    replica.lull();
    let path = volume.api_path();
    let gate = replica.proxy.hold(move |request, phase| phase == Phase::Before && request.path.starts_with(&path));
    bed.delete_claim(&volume.claim);
    gate.reached();
    until("the PV to be Released", || phase(bed, &volume.name) == "Released");
    replica.proxy.hold_watches(PVS);
    gate
}

/// Lets the controller act on its stale view, and then on the true one.
fn catch_up(replica: &Replica) {
    replica.lull();
    replica.proxy.release_watches();
    replica.lull();
}

fn pv_after_a_late_change(change: &Value) -> Option<Value> {
    let bed = erasing_by_name();
    let replica = Replica::leading(&bed);
    let volume = filled(&bed, "data");
    let gate = freeze_at_release(&bed, &replica, &volume);
    bed.api.patch(&volume.api_path(), change);
    gate.open();
    catch_up(&replica);
    let is_held = |pv: Value| pv["metadata"]["finalizers"].to_string().contains(FINALIZER);
    until("the finalizer to go", || !bed.pv(&volume.name).is_some_and(is_held));
    assert!(is_intact(&bed, &volume));
    bed.pv(&volume.name)
}

#[test]
fn the_cache_says_delete_after_the_pv_was_set_to_retain() {
    let pv = pv_after_a_late_change(&json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}));
    assert!(pv.expect("the PV stays")["metadata"]["deletionTimestamp"].is_null());
}

#[test]
fn the_cache_says_delete_after_the_annotation_was_set_to_retain() {
    pv_after_a_late_change(&annotated(ON_DELETE, "retain"));
}

#[test]
fn the_cache_says_released_after_the_pv_was_bound_again() {
    let bed = erasing_by_name();
    let replica = Replica::leading(&bed);
    let volume = filled(&bed, "data");
    let gate = freeze_at_release(&bed, &replica, &volume);
    let heir = bed.claim_with("heir", json!({"spec": {"volumeName": volume.name}}));
    bed.api.patch(&volume.api_path(), &json!({"spec": {"claimRef": {"name": "heir", "uid": heir.uid}}}));
    bed.bound(&heir);
    gate.open();
    catch_up(&replica);
    assert!(is_intact(&bed, &volume));
    assert!(bed.bound(&heir).pv["metadata"]["deletionTimestamp"].is_null());
}

#[test]
fn the_cache_says_delete_after_the_class_was_set_to_retain() {
    let bed = erasing_by_name();
    let replica = Replica::leading(&bed);
    let volume = filled(&bed, "data");
    replica.proxy.hold_watches("storageclasses");
    bed.api.patch(&bed.class_path(), &annotated(ON_DELETE, "retain"));
    bed.reclaim(&volume);
    assert!(is_intact(&bed, &volume));
}

#[test]
fn the_cache_lacks_a_static_pv_inside_a_released_volume() {
    let bed = erasing_by_name();
    let replica = Replica::leading(&bed);
    let volume = filled(&bed, "data");
    replica.proxy.hold_watches(PVS);
    bed.pv_with(&bed.id, "data/inner", json!({}));
    bed.delete_claim(&volume.claim);
    until("the PV to be Released", || phase(&bed, &volume.name) == "Released");
    // A claim for the same path makes the controller look at the old volume.
    bed.claim("data");
    catch_up(&replica);
    bed.gone(&volume);
    assert!(is_intact(&bed, &volume));
}

#[test]
fn late_news_of_a_released_pv_spares_the_next_volume_on_its_path() {
    let bed = erasing_by_name();
    let replica = Replica::leading(&bed);
    let old = filled(&bed, "data");
    freeze_at_release(&bed, &replica, &old).open();
    bed.gone(&old);
    let new = filled(&bed, "data");
    catch_up(&replica);
    assert!(is_intact(&bed, &new) && is_erased(&bed, &old));
}

#[test]
fn a_standby_that_still_sees_a_released_pv_spares_the_next_volume_on_its_path() {
    let bed = erasing_by_name();
    let [leader, standby] = Replica::pair(&bed);
    let old = filled(&bed, "data");
    let gate = leader.faults.hold(|write| is_moving(write, Phase::Before));
    bed.delete_claim(&old.claim);
    gate.reached();
    standby.lull();
    standby.proxy.hold_watches(PVS);
    gate.open();
    bed.gone(&old);
    let new = filled(&bed, "data");
    leader.process().terminate();
    standby.process().logged(&["leading"]);
    catch_up(&standby);
    assert!(is_intact(&bed, &new));
    assert_eq!(tenant::record(&bed, &new.name)["proof"], "sole");
}

#[test]
fn an_old_pv_that_comes_back_from_a_backup_spares_the_next_volume_on_its_path() {
    let bed = erasing_by_name();
    let _replica = Replica::leading(&bed);
    let old = filled(&bed, "data");
    bed.reclaim(&old);
    let new = filled(&bed, "data");
    let back = bed.create(&e2e::merged(old.pv.clone(), &json!({"metadata": {"uid": null, "resourceVersion": null}})));
    bed.event(text(&back["metadata"]["uid"]), "VolumeLeft", &[&new.name]);
    bed.gone(&old);
    assert!(is_intact(&bed, &new));
}

#[test]
fn a_pv_that_the_cache_lacks_is_made_once_and_holds_its_path() {
    let bed = erasing_by_name();
    let replica = Replica::leading(&bed);
    replica.proxy.hold_watches(PVS);
    let volume = filled(&bed, "data");
    let rival = bed.claim_with("data", json!({"metadata": {"namespace": bed.namespace("b")}}));
    bed.event(&rival.uid, "ProvisioningFailed", &["allowSharing"]);
    catch_up(&replica);
    assert_eq!(replica.writes().iter().filter(|write| *write == "POST /api/v1/persistentvolumes").count(), 1);
    assert!(is_intact(&bed, &volume));
}

#[test]
fn a_pv_that_the_cache_lacks_holds_its_gid() {
    let bed = Bed::new();
    let gid = if tenant::is_root() { "4000".into() } else { nix::unistd::getegid().to_string() };
    bed.class(json!({"gidMin": gid, "gidMax": gid}));
    let replica = Replica::leading(&bed);
    replica.proxy.hold_watches(PVS);
    bed.bound(&bed.claim("first"));
    let second = bed.claim("second");
    bed.event(&second.uid, "ProvisioningFailed", &["full"]);
    assert!(bed.pv(&second.pv_name()).is_none());
}

#[test]
fn a_deleted_claim_that_the_cache_still_holds_leaves_nothing() {
    let bed = Bed::new();
    bed.class_with(annotated(ON_DELETE, "unreadable"));
    let replica = Replica::leading(&bed);
    let claim = bed.claim("data");
    bed.event(&claim.uid, "ProvisioningFailed", &["unreadable"]);
    replica.proxy.hold_watches("persistentvolumeclaims");
    bed.delete_claim(&claim);
    bed.api.patch(&bed.class_path(), &annotated(ON_DELETE, "delete"));
    catch_up(&replica);
    until("nothing to be left", || left_nothing(&bed, &claim));
}

#[test]
fn a_pv_that_changes_just_before_its_deletion_stays() {
    let bed = Bed::new();
    bed.class(json!({"onDelete": "retain"}));
    let replica = Replica::leading(&bed);
    let volume = filled(&bed, "data");
    let gate = replica.proxy.hold(|request, phase| phase == Phase::Before && request.method == "DELETE");
    bed.delete_claim(&volume.claim);
    gate.reached();
    bed.api.patch(&volume.api_path(), &json!({"spec": {"claimRef": null}}));
    gate.open();
    replica.lull();
    assert!(bed.pv(&volume.name).is_some_and(|pv| pv["metadata"]["deletionTimestamp"].is_null()));
}
