//! Taking over from nfs-subdir-external-provisioner: its PVs, its older names and its lock.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::steps::*;

#[test]
fn an_inherited_pv_gets_its_policy_finalizer_and_record() {
    let bed = with_class(json!({"archiveOnDelete": "false"}));
    let volume = bed.inherited("data", None, json!({}));
    bed.chmod(&volume.path, 0o750);
    let _controller = bed.start();
    let pv = bed.adopted(&volume);
    assert_eq!((annotation(&pv, "onDelete"), annotation(&pv, "cluster")), ("delete", &*bed.cluster.id()));
    assert_eq!(pv["metadata"]["labels"]["nfs-provisioner/provisioner"], *bed.lock_name());
    assert_eq!(bed.record(&volume, "live")["path"], *volume.path);
    assert_eq!((bed.data_of(&volume), bed.mode(&volume.path)), (InPlace, 0o750));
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
        let bed = with_class(parameters.clone());
        let volume = bed.inherited("data", path, json!({}));
        let _controller = bed.start();
        bed.adopted(&volume);
        assert_eq!(bed.release(&volume), expected, "{parameters} at {path:?}");
    }
}

#[test]
fn an_inherited_pv_that_is_already_released_or_has_no_class_is_archived() {
    let bed = with_class(json!({"archiveOnDelete": "false"}));
    let released = bed.inherited("released", None, json!({}));
    let classless = bed.inherited("classless", None, json!({}));
    bed.api.patch(&classless.api_path(), &of_class("long-gone"));
    bed.delete_claim(&released.claim);
    bed.stays_released(&released);

    let _controller = bed.start();
    bed.gone(&released);
    bed.adopted(&classless);
    assert_eq!((bed.data_of(&released), bed.release(&classless)), (Archived, Archived));
}

#[test]
fn a_pv_of_another_server_is_left_alone_until_that_is_an_alias() {
    let bed = with_class(json!({}));
    let volume = bed.inherited("data", None, json!({"spec": {"nfs": {"server": OTHER_SERVER}}}));
    let controller = bed.start();
    bed.event(&volume.uid, "VolumeNotServed", &[OTHER_SERVER, "NFS_SERVER_ALIASES"]);
    bed.delete_claim(&volume.claim);
    bed.event(&volume.uid, "VolumeFailedDelete", &[OTHER_SERVER, "NFS_SERVER_ALIASES"]);
    bed.stays_released(&volume);
    assert!(!has_finalizer(&bed.pv(&volume.name).unwrap()));

    controller.terminate();
    let _controller = bed.controller().env("NFS_SERVER_ALIASES", format!("localhost, {OTHER_SERVER},")).start();
    bed.gone(&volume);
    assert_eq!(bed.data_of(&volume), Archived);
}

#[test]
fn any_spelling_of_our_server_and_path_is_served() {
    let bed = with_class(json!({}));
    let volumes = [("case", "LocalHost."), ("bare", "::1"), ("long", "[0:0:0:0:0:0:0:1]")].map(|(name, server)| {
        let volume = bed.inherited(name, Some(&format!("/./{name}/")), json!({"spec": {"nfs": {"server": server}}}));
        Volume { path: name.into(), ..volume }
    });
    let _controller = bed.controller().env("NFS_SERVER_ALIASES", "localhost,[::1]").start();
    assert_eq!(volumes.map(|volume| bed.release(&volume)), [Archived, Archived, Archived]);
}

#[test]
fn an_older_provisioner_name_is_ours_only_as_an_alias() {
    let bed = Bed::on(Cluster::shared(), &["provisionerAliases={fuseim.pri/ifs}"]);
    bed.class_with(json!({"provisioner": "fuseim.pri/ifs"}));
    let volume = bed.inherited("data", None, annotations(json!({"pv.kubernetes.io/provisioned-by": "fuseim.pri/ifs"})));
    let controller = bed.start();
    bed.delete_claim(&volume.claim);
    bed.stays_released(&volume);

    controller.terminate();
    let _controller = bed.controller().env("PROVISIONER_ALIASES", " fuseim.pri/ifs ").start();
    bed.gone(&volume);
    assert_eq!(bed.data_of(&volume), Archived);
    bed.archived(&bed.claim("new"));
}

fn lock(bed: &Bed, renewed: Timestamp) -> Value {
    let time = renewed.strftime("%FT%TZ").to_string();
    let record = json!({"holderIdentity": "old-pod_1", "leaseDurationSeconds": 15, "renewTime": time});
    let annotations = json!({"control-plane.alpha.kubernetes.io/leader": record.to_string()});
    let metadata = json!({"name": bed.lock_name(), "namespace": bed.id, "annotations": annotations});
    json!({"apiVersion": "v1", "kind": "Endpoints", "metadata": metadata})
}

#[test]
fn we_wait_and_say_so_until_the_incumbents_lock_has_been_still() {
    let bed = with_class(json!({}));
    let path = path_of(&bed.create(&lock(&bed, Timestamp::now())));
    let controller = bed.controller().spawn();
    let claim = bed.claim("data");
    controller.logged(&["old-pod_1"]);
    until("an event that names the holder", || {
        bed.events(&claim.uid).iter().any(|e| text(&e["note"]).contains("old-pod_1"))
    });
    bed.stays_pending(&claim);

    let renewed = Instant::now();
    bed.api.patch(&path, &lock(&bed, Timestamp::now()));
    bed.bound(&claim);
    assert!(renewed.elapsed() >= Duration::from_secs(30), "it began after {:?}", renewed.elapsed());
}

#[test]
fn an_old_lock_delays_nothing_but_stops_us_when_it_is_renewed() {
    let bed = with_class(json!({}));
    let path = path_of(&bed.create(&lock(&bed, Timestamp::now() - Duration::from_secs(3600))));
    let controller = bed.controller().spawn();
    let claim = bed.claim("first");
    within(Duration::from_secs(25), "a volume, with no wait for the lock", || bed.volume_of(&claim));

    bed.api.patch(&path, &lock(&bed, Timestamp::now()));
    controller.logged(&["old-pod_1"]);
    bed.stays_pending(&bed.claim("second"));
}
