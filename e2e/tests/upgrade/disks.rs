//! A rollback to the released binary, which knows nothing of the node plugin.

use std::time::Duration;

use e2e::{TestEnv, merged, released_program, stays};
use serde_json::json;

use crate::data::{record_in, restore_from};

#[test]
#[ignore = "needs scripts/build-released.sh"]
fn disks_outlast_a_rollback_and_hold_their_paths_meanwhile() {
    let env = TestEnv::with_plugin();
    let by_annotation = json!({"pathPattern": "${.PVC.annotations.dir}"});
    env.class(merged(by_annotation.clone(), &json!({"volumeType": "disk"})));
    let in_tree = format!("{}-in-tree", env.id);
    let erasing = merged(by_annotation, &json!({"onDelete": "delete"}));
    env.class_with(json!({"metadata": {"name": in_tree}, "provisioner": env.provisioner, "parameters": erasing}));
    let at = |path: &str| json!({"metadata": {"annotations": {"dir": path}}});
    let block = |patch| merged(json!({"spec": {"volumeMode": "Block", "accessModes": ["ReadWriteOnce"]}}), &patch);

    let today = env.start();
    let [live, deleted, archived] = ["live", "deleted", "archived"]
        .map(|name| env.bound(&env.claim_with(name, block(at(&format!("team/{name}"))))));
    env.export.write(&archived.file("disk.img"), "rows");
    env.reclaim(&archived);
    let records =
        || [(&live, "live"), (&archived, "archived")].map(|(volume, state)| record_in(&env, &volume.name, state));
    let before = records();
    today.terminate();

    let released = env.controller().program(released_program()).start();
    let above =
        env.bound(&env.claim_with("above", merged(at("team"), &json!({"spec": {"storageClassName": in_tree}}))));
    env.delete_claim(&deleted.claim);
    env.reclaim(&above);
    stays(Duration::from_secs(2), "the disks are left alone", || {
        [&live, &deleted].iter().all(|volume| env.export.has(&volume.file("disk.img"))) && records() == before
    });
    assert!(!released.log().contains("ignoring"));
    released.terminate();

    let _today = env.start();
    env.gone(&deleted);
    let again = env.bound(&env.claim_with("again", block(merged(at("again"), &restore_from("archived")))));
    assert!(env.export.read(&again.file("disk.img")).unwrap().starts_with("rows"));
}
