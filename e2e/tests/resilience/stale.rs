//! The controller's cache says something that is no longer true.

use e2e::{FINALIZER, Gate, Phase, TestEnv, Volume, text, until};
use serde_json::{Value, json};

use crate::replica::Replica;
use crate::tenant::{self, BY_NAME, annotated, filled, is_erased, is_intact, is_moving, left_nothing, phase};

const PVS: &str = "persistentvolumes";
const ON_DELETE: &str = "nfs-provisioner/onDelete";

fn erasing_by_name() -> TestEnv {
    let env = TestEnv::new();
    env.class(json!({"pathPattern": BY_NAME, "onDelete": "delete"}));
    env
}

/// Deletes the claim, lets the controller see the PV Released, and holds it at its next request about that PV.
fn freeze_at_release(env: &TestEnv, replica: &Replica, volume: &Volume) -> Gate {
    replica.lull();
    let path = volume.api_path();
    let gate = replica.proxy.hold(move |request, phase| phase == Phase::Before && request.path.starts_with(&path));
    env.delete_claim(&volume.claim);
    gate.reached();
    until("the PV to be Released", || phase(env, &volume.name) == "Released");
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
    let env = erasing_by_name();
    let replica = Replica::leading(&env);
    let volume = filled(&env, "data");
    let gate = freeze_at_release(&env, &replica, &volume);
    env.api.patch(&volume.api_path(), change);
    gate.open();
    catch_up(&replica);
    let is_held = |pv: Value| pv["metadata"]["finalizers"].to_string().contains(FINALIZER);
    until("the finalizer to go", || !env.pv(&volume.name).is_some_and(is_held));
    assert!(is_intact(&env, &volume));
    env.pv(&volume.name)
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
    let env = erasing_by_name();
    let replica = Replica::leading(&env);
    let volume = filled(&env, "data");
    let gate = freeze_at_release(&env, &replica, &volume);
    let heir = env.claim_with("heir", json!({"spec": {"volumeName": volume.name}}));
    env.api.patch(&volume.api_path(), &json!({"spec": {"claimRef": {"name": "heir", "uid": heir.uid}}}));
    env.bound(&heir);
    gate.open();
    catch_up(&replica);
    assert!(is_intact(&env, &volume));
    assert!(env.bound(&heir).pv["metadata"]["deletionTimestamp"].is_null());
}

#[test]
fn the_cache_says_delete_after_the_class_was_set_to_retain() {
    let env = erasing_by_name();
    let replica = Replica::leading(&env);
    let volume = filled(&env, "data");
    replica.proxy.hold_watches("storageclasses");
    env.api.patch(&env.class_path(), &annotated(ON_DELETE, "retain"));
    env.reclaim(&volume);
    assert!(is_intact(&env, &volume));
}

#[test]
fn the_cache_lacks_a_static_pv_inside_a_released_volume() {
    let env = erasing_by_name();
    let replica = Replica::leading(&env);
    let volume = filled(&env, "data");
    replica.proxy.hold_watches(PVS);
    env.pv_with(&env.id, "data/inner", json!({}));
    env.delete_claim(&volume.claim);
    until("the PV to be Released", || phase(&env, &volume.name) == "Released");
    // A claim for the same path makes the controller look at the old volume.
    env.claim("data");
    catch_up(&replica);
    env.gone(&volume);
    assert!(is_intact(&env, &volume));
}

#[test]
fn late_news_of_a_released_pv_spares_the_next_volume_on_its_path() {
    let env = erasing_by_name();
    let replica = Replica::leading(&env);
    let old = filled(&env, "data");
    freeze_at_release(&env, &replica, &old).open();
    env.gone(&old);
    let new = filled(&env, "data");
    catch_up(&replica);
    assert!(is_intact(&env, &new) && is_erased(&env, &old));
}

#[test]
fn a_standby_that_still_sees_a_released_pv_spares_the_next_volume_on_its_path() {
    let env = erasing_by_name();
    let [leader, standby] = Replica::pair(&env);
    let old = filled(&env, "data");
    let gate = leader.faults.hold(|write| is_moving(write, Phase::Before));
    env.delete_claim(&old.claim);
    gate.reached();
    standby.lull();
    standby.proxy.hold_watches(PVS);
    gate.open();
    env.gone(&old);
    let new = filled(&env, "data");
    leader.process().terminate();
    standby.process().logged(&["leading"]);
    catch_up(&standby);
    assert!(is_intact(&env, &new));
    assert_eq!(tenant::record(&env, &new.name)["proof"], "sole");
}

#[test]
fn an_old_pv_that_comes_back_from_a_backup_spares_the_next_volume_on_its_path() {
    let env = erasing_by_name();
    let _replica = Replica::leading(&env);
    let old = filled(&env, "data");
    env.reclaim(&old);
    let new = filled(&env, "data");
    let back = env.create(&e2e::merged(old.pv.clone(), &json!({"metadata": {"uid": null, "resourceVersion": null}})));
    env.event(text(&back["metadata"]["uid"]), "VolumeLeft", &[&new.name]);
    env.gone(&old);
    assert!(is_intact(&env, &new));
}

#[test]
fn a_pv_that_the_cache_lacks_is_made_once_and_holds_its_path() {
    let env = erasing_by_name();
    let replica = Replica::leading(&env);
    replica.proxy.hold_watches(PVS);
    let volume = filled(&env, "data");
    let rival = env.claim_with("data", json!({"metadata": {"namespace": env.namespace("b")}}));
    env.event(&rival.uid, "ProvisioningFailed", &["allowSharing"]);
    catch_up(&replica);
    assert_eq!(replica.writes().iter().filter(|write| *write == "POST /api/v1/persistentvolumes").count(), 1);
    assert!(is_intact(&env, &volume));
}

#[test]
fn a_pv_that_the_cache_lacks_holds_its_gid() {
    if !e2e::has_root() {
        return;
    }
    let env = TestEnv::new();
    env.class(json!({"gidMin": "4000", "gidMax": "4000"}));
    let replica = Replica::new(&env, "only").with(e2e::Launch::as_unsquashed_root);
    replica.start();
    replica.proxy.hold_watches(PVS);
    env.bound(&env.claim("first"));
    let second = env.claim("second");
    env.event(&second.uid, "ProvisioningFailed", &["full"]);
    assert!(env.pv(&second.pv_name()).is_none());
}

#[test]
fn a_deleted_claim_that_the_cache_still_holds_leaves_nothing() {
    let env = TestEnv::new();
    env.class_with(annotated(ON_DELETE, "unreadable"));
    let replica = Replica::leading(&env);
    let claim = env.claim("data");
    env.event(&claim.uid, "ProvisioningFailed", &["unreadable"]);
    replica.proxy.hold_watches("persistentvolumeclaims");
    env.delete_claim(&claim);
    env.api.patch(&env.class_path(), &annotated(ON_DELETE, "delete"));
    catch_up(&replica);
    until("nothing to be left", || left_nothing(&env, &claim));
}

#[test]
fn a_pv_that_changes_just_before_its_finalizer_goes_or_its_deletion_stays() {
    for method in ["PATCH", "DELETE"] {
        let env = TestEnv::new();
        env.class(json!({"onDelete": "retain"}));
        let replica = Replica::leading(&env);
        let volume = filled(&env, "data");
        replica.lull();
        let gate = replica.proxy.hold(move |request, phase| phase == Phase::Before && request.method == method);
        env.delete_claim(&volume.claim);
        gate.reached();
        env.api.patch(&volume.api_path(), &json!({"spec": {"claimRef": null}}));
        gate.open();
        replica.lull();
        assert!(env.pv(&volume.name).is_some_and(|pv| pv["metadata"]["deletionTimestamp"].is_null()), "{method}");
    }
}

#[test]
fn a_released_volume_is_not_copied_for_a_claim_that_the_cache_still_holds() {
    let env = TestEnv::new();
    env.class_with(json!({"reclaimPolicy": "Retain"}));
    let replica = Replica::leading(&env);
    let source = filled(&env, "source");
    env.api.patch(&env.class_path(), &annotated(ON_DELETE, "unreadable"));
    replica.lull();
    let copy = env.claim_with("copy", tenant::clone_of("source"));
    env.event(&copy.uid, "ProvisioningFailed", &["unreadable"]);
    replica.proxy.hold_watches("persistentvolumeclaims");
    env.delete_claim(&source.claim);
    until("the record to say that it is released", || tenant::record(&env, &source.name)["releasedAt"].is_string());
    env.api.patch(&env.class_path(), &annotated(ON_DELETE, "archive"));
    env.event(&copy.uid, "Provisioning", &["to exist and be Bound"]);
}
