//! The controller gets one volume of each kind, and is killed with work in hand.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};

use e2e::{Cluster, FaultServer, Proxy, TestEnv, Verdict, merged, until};
use serde_json::{Value, json};

use crate::data::{class, clone_of, fill, filled, is_midway, record_in, record_where, restore_from};
use crate::fixture;

pub fn play() -> String {
    let env = TestEnv::on(Cluster::start(), &[]);
    env.class(json!({}));
    let erasing = class(&env, "erasing", json!({"onDelete": "delete"}));
    let named = class(&env, "named", json!({"onDelete": "delete", "pathPattern": "${.PVC.namespace}/${.PVC.name}"}));
    measured_volumes(&env, &erasing, &named);
    unmeasured_volumes(&env, &erasing);
    unfinished_work(&env, &erasing, &named);
    fixture::capture(&env, &env.former_export())
}

fn measured_volumes(env: &TestEnv, erasing: &Value, named: &Value) {
    let inherited = env.claim_with("inherited", erasing.clone());
    let incumbents = json!({
        "metadata": {"annotations": {"pv.kubernetes.io/provisioned-by": env.provisioner}},
        "spec": {
            "persistentVolumeReclaimPolicy": "Delete",
            "claimRef": {"namespace": inherited.namespace, "name": inherited.name, "uid": inherited.uid},
        },
    });
    env.pv_with(&inherited.pv_name(), &inherited.default_directory(), merged(incumbents, erasing));
    fill(env, &inherited.default_directory(), "inherited");
    fill(env, &format!("{}/unproven", env.id), "older-data");

    let controller = env.controller().as_unsquashed_root().env("USAGE_INTERVAL", "1s").start();
    let volume = |name: &str, class: &Value| filled(env, &env.claim_with(name, class.clone()));
    let retaining = class(env, "retaining", json!({"onDelete": "retain"}));
    let live = [
        filled(env, &inherited),
        volume("plain", &json!({})),
        volume("erasable", erasing),
        volume("patterned", named),
        volume("unproven", named),
        volume("kept", &retaining),
        volume("grouped", &class(env, "groups", json!({"gidMin": "5000", "gidMax": "5009"}))),
    ];
    for volume in &live {
        record_where(env, &volume.name, |record| record["usage"].is_object());
    }

    let sharing = class(env, "sharing", json!({"onDelete": "delete", "pathPattern": "shared"}));
    let [left, ..] = ["left", "sharer", "last-sharer"].map(|name| volume(name, &sharing));
    let expiring = class(env, "expiring", json!({"archiveRetention": "30d", "pathPattern": "expiring/${.PVC.name}"}));
    let archives = [volume("archived", &json!({})), volume("expiring", &expiring)];
    for volume in archives.iter().chain([&left, &volume("retained", &retaining)]) {
        env.reclaim(volume);
    }
    for archive in &archives {
        record_where(env, &archive.name, |record| {
            record["usage"]["measuredAt"].as_str() > record["releasedAt"].as_str()
        });
    }
    controller.terminate();
}

/// Without capabilities, so that a tenant's private folder stops an erase.
fn unmeasured_volumes(env: &TestEnv, erasing: &Value) {
    let controller = env.start();
    for name in ["unmeasured", "deleted"] {
        env.reclaim(&filled(env, &env.claim(name)));
    }
    let leftover = filled(env, &env.claim_with("leftover", erasing.clone()));
    let private = env.export.path(&leftover.file("leftover"));
    chown(&private, Some(999), Some(999)).unwrap();
    fs::set_permissions(&private, Permissions::from_mode(0o700)).unwrap();
    env.reclaim(&leftover);
    record_in(env, &leftover.name, "leftover");
    controller.terminate();
}

fn unfinished_work(env: &TestEnv, erasing: &Value, named: &Value) {
    let proxy = Proxy::start(&env.cluster);
    let faults = FaultServer::start();
    let controller = env.controller().via(&proxy).with_faults(&faults).start();
    filled(env, &env.claim("source"));
    let half_erased = filled(env, &env.claim_with("half-erased", erasing.clone()));
    let unreclaimed = filled(env, &env.claim("unreclaimed"));

    proxy.intercept(|request, _| match request.method == "POST" && request.resource() == "persistentvolumes" {
        true => Verdict::Fail(503),
        false => Verdict::Pass,
    });
    for (name, patch) in [("new", json!({})), ("copied", clone_of("source")), ("undeleted", restore_from("deleted"))] {
        let pv = env.claim_with(name, merged(patch, named)).pv_name();
        until("an attempt to make the PV", || {
            proxy
                .requests()
                .iter()
                .any(|request| request.resource() == "persistentvolumes" && request.body.contains(&pv))
        });
    }

    let _never_opened = faults.hold(is_midway);
    env.delete_claim(&half_erased.claim);
    let half_copied = env.claim_with("half-copied", clone_of("source"));
    for pv in [&half_erased.name, &half_copied.pv_name()] {
        until("a job to be midway", || faults.writes().iter().any(|write| is_midway(write) && write.path.contains(pv)));
    }
    controller.kill();

    env.delete_claim(&unreclaimed.claim);
    until("the PV to be Released", || env.pv(&unreclaimed.name).unwrap()["status"]["phase"] == "Released");
}
