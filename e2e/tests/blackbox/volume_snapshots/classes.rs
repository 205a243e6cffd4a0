//! The `server` and `share` of a VolumeSnapshotClass, as csi-driver-nfs's have them.

use super::with_crds;
use crate::steps::*;

fn class(env: &TestEnv, name: &str, parameters: Value) -> String {
    path_of(&env.create(&json!({
        "apiVersion": "snapshot.storage.k8s.io/v1", "kind": "VolumeSnapshotClass",
        "metadata": {"name": format!("{}-{name}", env.id)}, "driver": env.driver, "parameters": parameters,
    })))
}

#[test]
fn a_snapshot_goes_where_its_class_says_or_waits() {
    let env = with_crds(json!({}));
    let _controller = env.start();
    let volume = env.volume("data");
    let in_class = |name: &str| {
        env.volume_snapshot(name, &volume, json!({"spec": {"volumeSnapshotClassName": format!("{}-{name}", env.id)}}))
    };
    let elsewhere = class(&env, "server", json!({"server": OTHER_SERVER}));
    class(&env, "share", json!({"Share": "/backups"}));
    class(&env, "folder", json!({"server": "127.0.0.1", "share": env.export.on_server("snapshots")}));
    let [server, share, folder, late] = ["server", "share", "folder", "late"].map(in_class);
    server.failed(OTHER_SERVER);
    share.failed("127.0.0.1:/backups");
    folder.failed("only at the top of");
    late.failed("does not exist");
    assert_eq!(snapshot_ids(&env), [""; 0]);

    class(&env, "late", json!({"server": "127.0.0.1", "share": format!("{}/", env.export.server_path)}));
    env.api.patch(&elsewhere, &json!({"parameters": null}));
    assert_ne!(server.ready(), late.ready());
    assert_eq!(snapshot_ids(&env).len(), 2);
}
