//! Which claims get a volume, and what the PV says.

use crate::steps::*;

#[test]
fn a_claim_gets_a_directory_a_pv_and_one_event() {
    let (bed, _controller) = serving(json!({}));
    let volume = bed.bound(&bed.claim_with("data", requesting("3Gi")));
    let (pv, directory) = (&volume.pv, volume.claim.default_directory());

    assert_eq!(volume.name, volume.claim.pv_name());
    assert_eq!(pv["spec"]["nfs"], json!({"server": "127.0.0.1", "path": bed.export.on_server(&directory)}));
    assert_eq!(pv["spec"]["capacity"]["storage"], "3Gi");
    assert_eq!(pv["spec"]["persistentVolumeReclaimPolicy"], "Delete");
    assert_eq!(pv["metadata"]["annotations"]["pv.kubernetes.io/provisioned-by"], *bed.provisioner);
    assert_eq!(pv["metadata"]["labels"]["nfs-provisioner/provisioner"], *bed.lock_name());
    assert_eq!((annotation(pv, "onDelete"), annotation(pv, "cluster")), ("archive", &*bed.cluster.id()));
    assert!(has_finalizer(pv));
    assert_eq!(bed.mode(&directory), 0o777);
    assert_eq!(bed.export.tree().into_keys().collect::<Vec<_>>(), [directory]);

    bed.event(&volume.claim.uid, "ProvisioningSucceeded", &[]);
    stays(A_WHILE, "one event", || bed.events(&volume.claim.uid).len() + bed.events(&volume.uid).len() == 1);
}

#[test]
fn the_beta_annotation_names_the_class_and_wins_over_the_field() {
    let (bed, _controller) = serving(json!({}));
    for (name, field) in [("alone", Value::Null), ("both", "elsewhere".into())] {
        let beta = annotations(json!({"volume.beta.kubernetes.io/storage-class": bed.id}));
        let volume = bed.bound(&bed.claim_with(name, merged(json!({"spec": {"storageClassName": field}}), &beta)));
        assert_eq!(volume.pv["spec"]["storageClassName"], *bed.id);
    }
}

#[test]
fn a_claim_with_no_class_binds_when_ours_is_the_default() {
    let bed = Bed::new();
    bed.class_with(annotations(json!({"storageclass.kubernetes.io/is-default-class": "true"})));
    let _controller = bed.start();
    let volume = bed.bound(&bed.claim_with("data", json!({"spec": {"storageClassName": null}})));
    assert_eq!(volume.pv["spec"]["accessModes"], json!(["ReadWriteMany"]));
}

#[test]
fn a_claim_made_before_its_class_or_the_controller_binds_when_they_are_there() {
    let bed = Bed::new();
    let early = bed.claim_with("before-the-controller", bed.other_class("first", json!({})));
    let classless = bed.claim("before-the-class");
    let _controller = bed.start();
    bed.bound(&early);
    assert_eq!(bed.pv(&classless.pv_name()), None);
    bed.class(json!({}));
    bed.bound(&classless);
}

#[test]
fn an_available_static_pv_is_bound_and_nothing_is_made() {
    let (bed, _controller) = serving(json!({}));
    let name = format!("{}-static", bed.id);
    bed.pv_with(&name, "static", of_class(&bed.id));
    until("the PV to be Available", || bed.pv(&name).is_some_and(|pv| pv["status"]["phase"] == "Available"));
    let claim = bed.claim("data");
    assert_eq!(bed.bound(&claim).name, name);
    bed.stays_pending(&claim);
    assert!(bed.export.tree().is_empty());
    assert!(!has_finalizer(&bed.pv(&name).unwrap()));
}

#[test]
fn another_provisioners_claim_is_ignored() {
    let bed = Bed::new();
    bed.class_with(json!({"provisioner": "example.com/other"}));
    let _controller = bed.start();
    let claim = bed.claim("data");
    bed.stays_pending(&claim);
    assert!(bed.events(&claim.uid).is_empty() && bed.export.tree().is_empty());
}

#[test]
fn wait_for_first_consumer_makes_nothing_until_a_node_is_selected() {
    let bed = Bed::new();
    bed.class_with(json!({"volumeBindingMode": "WaitForFirstConsumer"}));
    let _controller = bed.start();
    let claim =
        bed.claim_with("data", annotations(json!({"volume.kubernetes.io/storage-provisioner": bed.provisioner})));
    bed.stays_pending(&claim);
    assert!(bed.export.tree().is_empty());
    bed.api.patch(&claim.api_path(), &annotations(json!({"volume.kubernetes.io/selected-node": "node-1"})));
    bed.bound(&claim);
}

#[test]
fn topologies_mount_options_and_access_modes_are_carried_to_the_pv() {
    let bed = Bed::new();
    let zones = json!([{"matchLabelExpressions": [{"key": "zone", "values": ["a", "b"]}]}]);
    bed.class_with(json!({"allowedTopologies": zones, "mountOptions": ["hard", "noatime"]}));
    let _controller = bed.start();
    // Older clusters refuse ReadWriteOncePod.
    let modes = if bed.cluster.minor_version() >= 27 { json!(["ReadWriteOncePod"]) } else { json!(["ReadWriteOnce"]) };
    let spec = bed.bound(&bed.claim_with("data", json!({"spec": {"accessModes": modes}}))).pv["spec"].take();

    assert_eq!((&spec["accessModes"], &spec["mountOptions"]), (&modes, &json!(["hard", "noatime"])));
    let terms = json!([{"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a", "b"]}]}]);
    assert_eq!(spec["nodeAffinity"]["required"]["nodeSelectorTerms"], terms);
}

#[test]
fn a_claim_that_cannot_be_served_gets_one_warning_and_no_directory() {
    let (bed, _controller) = serving(json!({}));
    let snapshot = json!({"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": "nightly"});
    let mut cases = vec![
        ("volumeMode", json!("Block")),
        ("selector", json!({"matchLabels": {"tier": "gold"}})),
        ("dataSource", snapshot),
    ];
    if bed.cluster.minor_version() >= 34 {
        cases.push(("volumeAttributesClassName", json!("fast")));
    }
    let claims: Vec<_> = cases
        .iter()
        .map(|(field, value)| bed.claim_with(&field.to_lowercase(), json!({"spec": {*field: value}})))
        .collect();
    for ((field, _), claim) in cases.iter().zip(&claims) {
        bed.refused(claim, &[field, "Make the claim again"]);
        bed.api.patch(&claim.api_path(), &json!({"metadata": {"labels": {"touched": "yes"}}}));
    }
    stays(A_WHILE, "one warning each", || claims.iter().all(|claim| bed.events(&claim.uid).len() == 1));
    assert!(bed.export.tree().is_empty());
}

#[test]
fn a_populators_claim_is_never_bound_empty() {
    let (bed, _controller) = serving(json!({}));
    let source = json!({"apiGroup": "example.com", "kind": "Filler", "name": "seed"});
    let claim = bed.claim_with("data", json!({"spec": {"dataSourceRef": source}}));
    bed.event(&claim.uid, "Provisioning", &["populator", "Filler"]);
    bed.stays_pending(&claim);
    assert!(bed.export.tree().is_empty());
}

#[test]
fn no_claim_binds_on_a_mount_path_that_is_not_nfs() {
    let bed = with_class(json!({}));
    let controller = bed.controller().without("LOCAL_EXPORT").spawn();
    bed.refused(&bed.claim("data"), &["not", "NFS", "LOCAL_EXPORT"]);
    controller.logged(&["not", "NFS"]);
    assert_eq!(controller.http("/readyz").0, 503);
    assert!(bed.export.tree().is_empty() && !bed.export.has(".nfs-provisioner"));
}

#[test]
fn an_export_that_we_cannot_write_is_explained_in_the_servers_terms() {
    let bed = with_class(json!({}));
    bed.chmod("", 0o555);
    let _controller = squashed(&bed).start();
    let claim = bed.claim("data");
    let identity = format!("uid {}", bed.owner("").0);
    let note = bed.refused(&claim, &[&bed.export.server_path, "555", &identity, "squash"]);
    assert!(!note.contains(bed.export.dir.to_str().unwrap()), "{note}");
    bed.chmod("", 0o755);
    bed.bound(&claim);
}

#[test]
fn a_claim_with_the_longest_name_binds_and_is_archived() {
    let (bed, _controller) = serving(json!({}));
    let by_name = bed.other_class("by-name", json!({"pathPattern": BY_NAME}));
    for (letter, class) in [("a", json!({})), ("b", by_name)] {
        let (volume, archive) = bed.archived(&bed.claim_with(&letter.repeat(253), class));
        assert!(archive.ends_with(&volume.name), "{archive}");
        bed.event(&volume.claim.uid, "ProvisioningSucceeded", &[]);
    }
}

#[test]
fn a_burst_of_claims_gets_one_directory_each() {
    let (bed, _controller) = serving(json!({}));
    let claims: Vec<_> = (0..40).map(|number| bed.claim(&format!("data-{number:02}"))).collect();
    let paths: Vec<_> = claims.iter().map(|claim| bed.bound(claim).path).collect();
    assert_eq!(bed.export.names(""), paths);
}
