//! Raising a claim's request.

use crate::steps::*;

#[track_caller]
fn assert_grows_to(env: &TestEnv, volume: &Volume, size: &str) {
    let status = || env.api.get(&volume.claim.api_path()).unwrap()["status"].take();
    until("the claim's capacity to follow", || status()["capacity"]["storage"] == size);
    assert_eq!(env.pv(&volume.name).unwrap()["spec"]["capacity"]["storage"], size);
    assert_eq!(status()["conditions"], Value::Null);
    env.event(&volume.claim.uid, "VolumeResizeSuccessful", &[size]);
}

#[test]
fn a_raised_request_reaches_the_pv_the_claims_status_and_the_record() {
    let (env, _controller) = serving(json!({}));
    let volume = env.volume("data");
    // In the order of their values, which is not that of their text.
    for size in ["900Mi", "1G", "1Gi", "1536Mi"] {
        env.api.patch(&volume.claim.api_path(), &requesting(size));
        assert_grows_to(&env, &volume, size);
    }
    until("the record to follow", || env.record(&volume, "live")["size"] == "1536Mi");
    assert_eq!(env.data_of(&volume), InPlace);
}

#[test]
fn an_inherited_volumes_waiting_expansion_is_finished() {
    let env = with_class(json!({}));
    let [waiting, half_done] = ["waiting", "half-done"].map(|name| env.inherited(name, None, json!({})));
    env.api.patch(&half_done.api_path(), &json!({"spec": {"capacity": {"storage": "5Gi"}}}));
    let resizing = json!({"status": {"conditions": [{"type": "Resizing", "status": "True"}]}});
    env.api.patch(&format!("{}/status", half_done.claim.api_path()), &resizing);
    for volume in [&waiting, &half_done] {
        env.api.patch(&volume.claim.api_path(), &requesting("5Gi"));
    }
    let _controller = env.start();
    assert_grows_to(&env, &waiting, "5Gi");
    assert_grows_to(&env, &half_done, "5Gi");
}

#[test]
fn another_provisioners_volume_is_not_expanded() {
    let env = with_class(json!({}));
    let theirs =
        env.inherited("data", None, annotations(json!({"pv.kubernetes.io/provisioned-by": "example.com/other"})));
    let _controller = env.start();
    env.api.patch(&theirs.claim.api_path(), &requesting("5Gi"));
    stays(A_WHILE, "the PV is as it was", || env.pv(&theirs.name).unwrap()["spec"] == theirs.pv["spec"]);
}
