//! VolumeGroupSnapshots, which the driver does not take.

use crate::steps::*;

const GROUP: &str = "groupsnapshot.storage.k8s.io";
const PROTECTION: &str = "groupsnapshot.storage.kubernetes.io/volumegroupsnapshotcontent-bound-protection";

#[test]
fn a_group_snapshot_fails_and_can_be_deleted_whenever_and_in_whichever_version_its_crd_comes() {
    let env = TestEnv::on(Cluster::start(), &[WITH_PLUGIN]);
    let proxy = Proxy::start(&env.cluster);
    let controller = env.controller().via(&proxy).start();
    let asked = || proxy.requests().into_iter().filter(|request| request.path.contains(GROUP)).collect::<Vec<_>>();
    until("a look for the CRD", || !asked().is_empty());
    stays(A_WHILE, "looks are rare, and need no rights", || {
        asked().len() <= 3 && asked().iter().all(|request| request.resource().is_empty())
    });

    for version in ["v1beta1", "v1"] {
        let crd = env.api.install_group_snapshot_crd(version);
        let [others, ours] =
            [("others", json!("other.example.com")), ("ours", json!(env.driver))].map(|(name, driver)| {
                path_of(&env.api.create(&json!({
                    "apiVersion": format!("{GROUP}/{version}"), "kind": "VolumeGroupSnapshotContent",
                    "metadata": {"name": name, "finalizers": [PROTECTION]}, "spec": {"driver": driver},
                })))
            });
        let failed = || Some(env.api.get(&ours)?["status"].take()).filter(Value::is_object);
        let status = eventually("the content to fail", failed);
        assert_says(text(&status["error"]["message"]), &["no VolumeGroupSnapshots", "a VolumeSnapshot of each claim"]);
        assert!(status["readyToUse"] == false && status["error"]["time"].is_string(), "{status}");

        env.api.delete(&others);
        env.api.delete(&ours);
        until("the content to be gone", || env.api.get(&ours).is_none());
        assert!(env.api.get(&others).unwrap()["status"].is_null());
        env.api.patch(&others, &json!({"metadata": {"finalizers": null}}));
        env.api.delete(&crd);
        until("the CRD to be gone", || env.api.get(&crd).is_none());
    }
    assert_eq!(asked().iter().filter(|request| request.is_write()).count(), 4);
    assert!(!controller.log().contains("cannot answer"), "{}", controller.log());
}
