//! Taking over from nfs-subdir-external-provisioner: its PVs, its older names and its lock.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::steps::*;

#[test]
fn an_inherited_pv_gets_its_policy_finalizer_and_record() {
    let env = with_class(json!({"archiveOnDelete": "false"}));
    let volume = env.inherited("data", None, json!({}));
    env.chmod(&volume.path, 0o750);
    let _controller = env.start();
    let pv = env.adopted(&volume);
    assert_eq!((annotation(&pv, "onDelete"), annotation(&pv, "cluster")), ("delete", &*env.cluster.id()));
    assert_eq!(pv["metadata"]["labels"]["nfs-provisioner/provisioner"], *env.lock_name());
    assert_eq!(env.record(&volume, "live")["path"], *volume.path);
    assert_eq!((env.data_of(&volume), env.mode(&volume.path)), (InPlace, 0o750));
}

#[test]
fn an_inherited_volume_fares_no_worse_than_under_the_incumbent() {
    let cases = [
        (json!({"archiveOnDelete": "true"}), None, Archived),
        (json!({"archiveOnDelete": "false"}), None, Erased),
        (json!({"onDelete": "delete"}), None, Erased),
        (json!({"onDelete": "retain", "archiveOnDelete": "false"}), None, InPlace),
        (json!({"onDelete": "Delete", "archiveOnDelete": "true"}), None, Archived),
        (json!({"onDelete": "delete"}), Some("team/data"), Archived),
        (json!({"onDelete": "delete"}), Some(""), InPlace),
    ];
    for (parameters, path, expected) in cases {
        let env = with_class(parameters.clone());
        let volume = env.inherited("data", path, json!({}));
        let _controller = env.start();
        env.adopted(&volume);
        assert_eq!(env.release(&volume), expected, "{parameters} at {path:?}");
    }
}

#[test]
fn an_inherited_pv_that_is_already_released_or_has_no_class_is_archived() {
    let env = with_class(json!({"archiveOnDelete": "false"}));
    let released = env.inherited("released", None, json!({}));
    let classless = env.inherited("classless", None, json!({}));
    env.api.patch(&classless.api_path(), &of_class("long-gone"));
    env.delete_claim(&released.claim);
    env.stays_released(&released);

    let _controller = env.start();
    env.gone(&released);
    env.adopted(&classless);
    assert_eq!((env.data_of(&released), env.release(&classless)), (Archived, Archived));
}

#[test]
fn a_pv_of_another_server_is_left_alone_until_that_is_an_alias() {
    let env = with_class(json!({}));
    let volume = env.inherited("data", None, json!({"spec": {"nfs": {"server": OTHER_SERVER}}}));
    let controller = env.start();
    env.event(&volume.uid, "VolumeNotServed", &[OTHER_SERVER, "NFS_SERVER_ALIASES"]);
    env.delete_claim(&volume.claim);
    env.event(&volume.uid, "VolumeFailedDelete", &[OTHER_SERVER, "NFS_SERVER_ALIASES"]);
    env.stays_released(&volume);
    assert!(!has_finalizer(&env.pv(&volume.name).unwrap()));

    controller.terminate();
    let _controller = env.controller().env("NFS_SERVER_ALIASES", format!("localhost, {OTHER_SERVER},")).start();
    env.gone(&volume);
    assert_eq!(env.data_of(&volume), Archived);
}

#[test]
fn any_spelling_of_our_server_and_path_is_served() {
    let env = with_class(json!({}));
    let volumes = [("case", "LocalHost."), ("bare", "::1"), ("long", "[0:0:0:0:0:0:0:1]")].map(|(name, server)| {
        let volume = env.inherited(name, Some(&format!("/./{name}/")), json!({"spec": {"nfs": {"server": server}}}));
        Volume { path: name.into(), ..volume }
    });
    let _controller = env.controller().env("NFS_SERVER_ALIASES", "localhost,[::1]").start();
    assert_eq!(volumes.map(|volume| env.release(&volume)), [Archived, Archived, Archived]);
}

#[test]
fn an_older_provisioner_name_is_ours_only_as_an_alias() {
    let env = TestEnv::on(Cluster::shared(), &["provisionerAliases={fuseim.pri/ifs}"]);
    env.class_with(json!({"provisioner": "fuseim.pri/ifs"}));
    let volume = env.inherited("data", None, annotations(json!({"pv.kubernetes.io/provisioned-by": "fuseim.pri/ifs"})));
    let controller = env.start();
    env.delete_claim(&volume.claim);
    env.stays_released(&volume);

    controller.terminate();
    let _controller = env.controller().env("PROVISIONER_ALIASES", " fuseim.pri/ifs ").start();
    env.gone(&volume);
    assert_eq!(env.data_of(&volume), Archived);
    env.archived(&env.claim("new"));
}

fn lock(env: &TestEnv, renewed: Timestamp) -> Value {
    let time = renewed.strftime("%FT%TZ").to_string();
    let record = json!({"holderIdentity": "old-pod_1", "leaseDurationSeconds": 15, "renewTime": time});
    let annotations = json!({"control-plane.alpha.kubernetes.io/leader": record.to_string()});
    let metadata = json!({"name": env.lock_name(), "namespace": env.id, "annotations": annotations});
    json!({"apiVersion": "v1", "kind": "Endpoints", "metadata": metadata})
}

#[test]
fn we_wait_and_say_so_until_the_incumbents_lock_has_been_still() {
    let env = with_class(json!({}));
    let path = path_of(&env.create(&lock(&env, Timestamp::now())));
    let controller = env.controller().spawn();
    let claim = env.claim("data");
    controller.logged(&["old-pod_1"]);
    until("an event that names the holder", || {
        env.events(&claim.uid).iter().any(|e| text(&e["note"]).contains("old-pod_1"))
    });
    env.stays_pending(&claim);

    let renewed = Instant::now();
    env.api.patch(&path, &lock(&env, Timestamp::now()));
    env.bound(&claim);
    assert!(renewed.elapsed() >= Duration::from_secs(30), "it began after {:?}", renewed.elapsed());
}

#[test]
fn an_old_lock_delays_nothing_but_stops_us_when_it_is_renewed() {
    let env = with_class(json!({}));
    let path = path_of(&env.create(&lock(&env, Timestamp::now() - Duration::from_secs(3600))));
    let controller = env.controller().spawn();
    let claim = env.claim("first");
    within(Duration::from_secs(25), "a volume, with no wait for the lock", || env.volume_of(&claim));

    env.api.patch(&path, &lock(&env, Timestamp::now()));
    controller.logged(&["old-pod_1"]);
    env.stays_pending(&env.claim("second"));
}
