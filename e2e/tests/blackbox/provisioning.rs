//! Which claims get a volume, and what the PV says.

use crate::steps::*;

#[test]
fn a_claim_gets_a_directory_a_pv_and_one_event() {
    let (env, _controller) = serving(json!({}));
    let volume = env.bound(&env.claim_with("data", requesting("3Gi")));
    let pv = &volume.pv;
    let directory = volume.claim.default_directory();

    assert_eq!(volume.name, volume.claim.pv_name());
    assert_eq!(source_of(pv), json!({"server": "127.0.0.1", "path": env.export.on_server(&directory)}));
    assert_eq!(pv["spec"]["capacity"]["storage"], "3Gi");
    assert_eq!(pv["spec"]["persistentVolumeReclaimPolicy"], "Delete");
    assert_eq!(pv["metadata"]["annotations"]["pv.kubernetes.io/provisioned-by"], env.class_provisioner());
    assert_eq!(pv["metadata"]["labels"]["nfs-provisioner/provisioner"], *env.lock_name());
    assert_eq!((annotation(pv, "onDelete"), annotation(pv, "cluster")), ("archive", &*env.cluster.id()));
    assert!(has_finalizer(pv));
    assert_eq!(env.mode(&directory), 0o777);
    assert_eq!(env.export.tree().into_keys().collect::<Vec<_>>(), [directory]);

    env.event(&volume.claim.uid, "ProvisioningSucceeded", &[]);
    stays(A_WHILE, "one event", || env.events(&volume.claim.uid).len() + env.events(&volume.uid).len() == 1);
}

#[test]
fn the_beta_annotation_names_the_class_and_wins_over_the_field() {
    let (env, _controller) = serving(json!({}));
    for (name, field) in [("alone", Value::Null), ("both", "elsewhere".into())] {
        let beta = annotations(json!({"volume.beta.kubernetes.io/storage-class": env.id}));
        let volume = env.bound(&env.claim_with(name, merged(json!({"spec": {"storageClassName": field}}), &beta)));
        assert_eq!(volume.pv["spec"]["storageClassName"], *env.id);
    }
}

#[test]
fn a_claim_with_no_class_binds_when_ours_is_the_default() {
    let env = TestEnv::new();
    env.class_with(annotations(json!({"storageclass.kubernetes.io/is-default-class": "true"})));
    let _controller = env.start();
    let volume = env.bound(&env.claim_with("data", json!({"spec": {"storageClassName": null}})));
    assert_eq!(volume.pv["spec"]["accessModes"], json!(["ReadWriteMany"]));
}

#[test]
fn a_claim_made_before_its_class_or_the_controller_binds_when_they_are_there() {
    let env = TestEnv::new();
    let early = env.claim_with("before-the-controller", env.other_class("first", json!({})));
    let classless = env.claim("before-the-class");
    let _controller = env.start();
    env.bound(&early);
    assert_eq!(env.pv(&classless.pv_name()), None);
    env.class(json!({}));
    env.bound(&classless);
}

#[test]
fn an_available_static_pv_is_bound_and_nothing_is_made() {
    let (env, _controller) = serving(json!({}));
    let name = format!("{}-static", env.id);
    env.pv_with(&name, "static", of_class(&env.id));
    until("the PV to be Available", || env.pv(&name).is_some_and(|pv| pv["status"]["phase"] == "Available"));
    let claim = env.claim("data");
    assert_eq!(env.bound(&claim).name, name);
    env.stays_pending(&claim);
    assert!(env.export.tree().is_empty());
    assert!(!has_finalizer(&env.pv(&name).unwrap()));
}

#[test]
fn another_provisioners_claim_is_ignored() {
    let env = TestEnv::new();
    env.class_with(json!({"provisioner": "example.com/other"}));
    let _controller = env.start();
    let claim = env.claim("data");
    env.stays_pending(&claim);
    assert!(env.events(&claim.uid).is_empty() && env.export.tree().is_empty());
}

#[test]
fn wait_for_first_consumer_makes_nothing_until_a_node_is_selected() {
    let env = TestEnv::new();
    env.class_with(json!({"volumeBindingMode": "WaitForFirstConsumer"}));
    let _controller = env.start();
    let claim =
        env.claim_with("data", annotations(json!({"volume.kubernetes.io/storage-provisioner": env.provisioner})));
    env.stays_pending(&claim);
    assert!(env.export.tree().is_empty());
    env.api.patch(&claim.api_path(), &annotations(json!({"volume.kubernetes.io/selected-node": "node-1"})));
    env.bound(&claim);
}

#[test]
fn topologies_mount_options_and_access_modes_are_carried_to_the_pv() {
    let env = TestEnv::new();
    let zones = json!([{"matchLabelExpressions": [{"key": "zone", "values": ["a", "b"]}]}]);
    env.class_with(json!({"allowedTopologies": zones, "mountOptions": ["hard", "noatime"]}));
    let _controller = env.start();
    // Older clusters refuse ReadWriteOncePod.
    let modes = if env.cluster.minor_version() >= 27 { json!(["ReadWriteOncePod"]) } else { json!(["ReadWriteOnce"]) };
    let spec = env.bound(&env.claim_with("data", json!({"spec": {"accessModes": modes}}))).pv["spec"].take();

    assert_eq!((&spec["accessModes"], &spec["mountOptions"]), (&modes, &json!(["hard", "noatime"])));
    let terms = json!([{"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a", "b"]}]}]);
    assert_eq!(spec["nodeAffinity"]["required"]["nodeSelectorTerms"], terms);
}

#[test]
fn a_claim_that_cannot_be_served_gets_one_warning_and_no_directory() {
    let (env, _controller) = serving(json!({}));
    let snapshot = json!({"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": "nightly"});
    let mut cases = vec![("volumeMode", json!("Block"))];
    cases.extend(env.driver.is_none().then_some(("dataSource", snapshot)));
    if env.cluster.minor_version() >= 34 {
        cases.push(("volumeAttributesClassName", json!("fast")));
    }
    let claims: Vec<_> = cases
        .iter()
        .map(|(field, value)| env.claim_with(&field.to_lowercase(), json!({"spec": {*field: value}})))
        .collect();
    for ((field, _), claim) in cases.iter().zip(&claims) {
        env.refused(claim, &[field, "Make the claim again"]);
        env.api.patch(&claim.api_path(), &json!({"metadata": {"labels": {"touched": "yes"}}}));
    }
    stays(A_WHILE, "one warning each", || claims.iter().all(|claim| env.events(&claim.uid).len() == 1));
    assert!(env.export.tree().is_empty());
}

#[test]
fn a_populators_claim_is_never_bound_empty() {
    let (env, _controller) = serving(json!({}));
    let source = json!({"apiGroup": "example.com", "kind": "Filler", "name": "seed"});
    let claim = env.claim_with("data", json!({"spec": {"dataSourceRef": source}}));
    env.event(&claim.uid, "Provisioning", &["populator", "Filler"]);
    env.stays_pending(&claim);
    assert!(env.export.tree().is_empty());
}

#[test]
fn no_claim_binds_on_a_mount_path_that_is_not_nfs() {
    let env = with_class(json!({}));
    let controller = env.controller().without("LOCAL_EXPORT").spawn();
    env.refused(&env.claim("data"), &["not", "NFS", "LOCAL_EXPORT"]);
    controller.logged(&["not", "NFS"]);
    assert_eq!(controller.http("/readyz").0, 503);
    assert!(env.export.tree().is_empty() && !env.export.has(".nfs-provisioner"));
}

#[test]
fn an_export_that_we_cannot_write_is_explained_in_the_servers_terms() {
    let env = with_class(json!({}));
    env.chmod("", 0o555);
    let _controller = env.start();
    let claim = env.claim("data");
    let identity = format!("uid {}", env.owner("").0);
    let note = env.refused(&claim, &[&env.export.server_path, "555", &identity, "squash"]);
    assert!(!note.contains(env.export.dir.to_str().unwrap()), "{note}");
    env.chmod("", 0o755);
    env.bound(&claim);
}

#[test]
fn a_claim_with_the_longest_name_binds_and_is_archived() {
    let (env, _controller) = serving(json!({}));
    let by_name = env.other_class("by-name", json!({"pathPattern": BY_NAME}));
    for (letter, class) in [("a", json!({})), ("b", by_name)] {
        let (volume, archive) = env.archived(&env.claim_with(&letter.repeat(253), class));
        assert!(archive.ends_with(&volume.name), "{archive}");
        env.event(&volume.claim.uid, "ProvisioningSucceeded", &[]);
    }
}

#[test]
fn a_burst_of_claims_gets_one_directory_each() {
    let (env, _controller) = serving(json!({}));
    let claims: Vec<_> = (0..40).map(|number| env.claim(&format!("data-{number:02}"))).collect();
    let paths: Vec<_> = claims.iter().map(|claim| env.bound(claim).path).collect();
    assert_eq!(env.export.names(""), paths);
}
