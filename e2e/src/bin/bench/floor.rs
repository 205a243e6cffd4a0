//! The least that any provisioner must do. It touches no filesystem, and writes no event and no finalizer.

use e2e::{TestEnv, Watch, text};
use serde_json::{Value, json};

use crate::load::{PVS, distinct};

/// Creates a PV for each of the next `count` claims that Kubernetes hands to the environment's provisioner.
pub fn provision(env: &TestEnv, claims: Watch, count: usize) {
    let asks = |event: &Value| {
        let claim = &event["object"];
        claim["metadata"]["annotations"]["volume.kubernetes.io/storage-provisioner"] == env.provisioner
            && claim["spec"]["volumeName"].is_null()
    };
    for claim in distinct(claims, asks).take(count) {
        let metadata = &claim["metadata"];
        let name = format!("pvc-{}", text(&metadata["uid"]));
        env.api.create(&json!({
            "apiVersion": "v1", "kind": "PersistentVolume",
            "metadata": {"name": name, "annotations": {"pv.kubernetes.io/provisioned-by": env.provisioner}},
            "spec": {
                "storageClassName": env.id, "persistentVolumeReclaimPolicy": "Delete",
                "accessModes": claim["spec"]["accessModes"], "capacity": claim["spec"]["resources"]["requests"],
                "claimRef": {"namespace": env.id, "name": metadata["name"], "uid": metadata["uid"]},
                "nfs": {"server": "127.0.0.1", "path": env.export.on_server(&name)},
            },
        }));
    }
}

/// Deletes each of the next `count` PVs that are released.
pub fn reclaim(env: &TestEnv, volumes: Watch, count: usize) {
    for volume in distinct(volumes, |event| event["object"]["status"]["phase"] == "Released").take(count) {
        env.api.delete(&format!("{PVS}/{}", text(&volume["metadata"]["name"])));
    }
}
