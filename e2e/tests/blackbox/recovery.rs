//! `recover`: from the records on an export back to PVs and claims.

use crate::steps::*;

fn apply(env: &TestEnv, yaml: &str) {
    run_with_input(env.cluster.kubectl().args(["apply", "-f", "-"]), yaml).ok();
}

fn claims_in(yaml: &str) -> Vec<String> {
    let claims = parse_yaml(yaml).into_iter().filter(|object| object["kind"] == "PersistentVolumeClaim");
    claims.map(|claim| text(&claim["metadata"]["name"]).into()).collect()
}

#[test]
fn after_the_loss_of_a_cluster_a_new_one_serves_the_old_files() {
    let class = json!({"mountOptions": ["hard"], "parameters": {"pathPattern": BY_NAMESPACE_AND_NAME}});
    let old = TestEnv::on(Cluster::start(), &[]);
    old.class_with(class.clone());
    let controller = old.start();
    // YAML would read the second name as a boolean.
    let volumes = ["data", "no"].map(|name| old.filled(&old.claim_with(name, requesting("2Gi"))));
    volumes.iter().for_each(|volume| drop(old.record(volume, "live")));
    let (deleted, _) = old.archived(&old.claim("deleted"));
    let former = old.cluster.id();
    let env = old.twin_on(Cluster::shared());
    drop(controller);
    drop(old);

    let recovered = env.controller().env("KUBECONFIG", "/no/such/file").run(&["recover"]);
    assert_says(&recovered.stderr, &[&format!("FORMER_CLUSTERS={former}")]);
    env.class_with(class);
    let _controller = env.controller().env("FORMER_CLUSTERS", &former).start();
    apply(&env, &recovered.ok());
    for was in &volumes {
        let now = env.bound_by_name(&env.id, &was.claim.name);
        assert_eq!(env.export.read(&now.file(&was.name)), Some(was.name.clone()));
        for field in
            ["nfs", "capacity", "accessModes", "mountOptions", "storageClassName", "persistentVolumeReclaimPolicy"]
        {
            assert_eq!(now.pv["spec"][field], was.pv["spec"][field]);
        }
        env.adopted(&now);
        assert_eq!(env.release(&now), Archived);
    }
    let restored =
        env.bound(&env.claim_with("undeleted", annotations(json!({"nfs-provisioner/restore-from": "deleted"}))));
    assert_eq!(env.place_of(&deleted), Some(restored.path));
}

#[test]
fn recover_names_the_release_the_driver_and_the_classes_that_its_pvs_need() {
    let env = TestEnv::with_plugin();
    env.class(json!({}));
    let in_tree = format!("{}-in-tree", env.id);
    env.class_with(json!({"metadata": {"name": in_tree}, "provisioner": env.provisioner}));
    let controller = env.start();
    for volume in [env.volume("csi"), env.filled(&env.claim_with("nfs", of_class(&in_tree)))] {
        env.record(&volume, "live");
    }
    controller.terminate();

    let unnamed = env.controller().without("PROVISIONER_NAME").without("CSI_DRIVER_NAME");
    let recovered = unnamed.env("KUBECONFIG", "/no/such/file").run(&["recover"]);
    let (name, driver) = (&env.provisioner, env.class_provisioner());
    assert_says(
        &recovered.stderr,
        &[
            &format!("the Helm release {}.", env.id),
            &format!("{name} as its storageClass.provisionerName"),
            &format!("csi.enabled=true and csi.driverName={driver}"),
            &format!("{} (provisioner: {driver}), {in_tree} (provisioner: {name})", env.id),
        ],
    );
    assert_eq!(claims_in(&recovered.ok()), ["csi", "nfs"]);
}

#[test]
fn recover_narrows_to_a_namespace_and_takes_a_new_address() {
    let (env, _controller) = serving(json!({"onDelete": "retain"}));
    let other = env.namespace("other");
    let volumes = [env.volume("here"), env.filled(&env.claim_in(&other, "there", json!({})))];
    volumes.iter().for_each(|volume| drop(env.record(volume, "live")));
    env.reclaim(&env.volume("retained"));
    let recover = |arguments: &[&str]| env.controller().args(&["recover"]).run(arguments);

    assert_eq!(claims_in(&recover(&[]).ok()), ["here", "there"]);
    assert_eq!(claims_in(&recover(&["-n", &env.id, "--include-retained"]).ok()), ["here", "retained"]);
    let moved = parse_yaml(&recover(&["-n", &other, "--nfs-server", "::1", "--nfs-path", "/new: place/"]).ok());
    let expected = json!({"server": "[::1]", "path": format!("/new: place/{}", volumes[1].path)});
    assert_eq!((moved.len(), &source_of(row(&moved.clone().into(), "kind", "PersistentVolume"))), (2, &expected));
    assert_says(&recover(&["-n", "nowhere"]).refused(), &["nowhere"]);
}

#[test]
fn any_archive_becomes_a_retain_volume_in_a_chosen_namespace() {
    let (env, _controller) = serving(json!({"onDelete": "archive"}));
    let (_, recorded) = env.archived(&env.claim("data"));
    let unrecorded = "archived-By the: incumbent";
    env.export.write(&format!("{unrecorded}/file"), "old");
    let into = env.namespace("audit");
    let before = env.export.tree();
    let recover = |path: &str, name: &str| {
        env.controller().run(&["recover", "--archive", path, "--into", &into, "--claim", name])
    };

    for (name, archive, typed) in [
        ("recorded", &*recorded, env.export.on_server(&recorded)),
        ("unrecorded", unrecorded, format!("{unrecorded}/")),
    ] {
        apply(&env, &recover(&typed, name).ok());
        let volume = env.bound_by_name(&into, name);
        assert_eq!((&*volume.path, text(&volume.pv["spec"]["persistentVolumeReclaimPolicy"])), (archive, "Retain"));
    }
    for wrong in ["archived-nothing", "../elsewhere", "/another/export/archived-x"] {
        assert_says(&recover(wrong, "wrong").refused(), &[wrong]);
    }
    assert_says(&recover(unrecorded, "Not A Name").refused(), &["Not A Name"]);
    assert_eq!(env.export.tree(), before);
}

#[test]
fn a_claim_whose_pv_was_removed_by_force_gets_it_back() {
    let (env, _controller) = serving(json!({"onDelete": "delete"}));
    let volume = env.volume("data");
    env.record(&volume, "live");
    env.api.delete(&volume.api_path());
    env.api.patch(&volume.api_path(), &json!({"metadata": {"finalizers": null}}));
    env.record(&volume, "retained");
    until("the claim to be Lost", || env.api.get(&volume.claim.api_path()).unwrap()["status"]["phase"] == "Lost");

    let lost = |name: &str| env.controller().run(&["recover", "--lost", &format!("{}/{name}", env.id)]);
    assert_says(&lost("other").refused(), &["no record", "/other"]);
    apply(&env, &lost("data").ok());
    assert_eq!(env.data_of(&env.bound(&volume.claim)), InPlace);
    env.record(&volume, "live");
}

#[test]
fn recover_keeps_a_claims_own_labels_and_annotations_and_knows_the_running_cluster() {
    let (env, controller) = serving(json!({}));
    let first = json!({"labels": {"app": "db", "gone": "soon"}, "annotations": {"note": "one: \"é\"\ntwo"}});
    let volume = env.filled(&env.claim_with("data", json!({"metadata": first})));
    env.record(&volume, "live");
    let later = json!({
        "labels": {"gone": null, "app.kubernetes.io/version": "1.10", "backup": "no"},
        "annotations": {"meta.helm.sh/release-name": "db", "kubectl.kubernetes.io/last-applied-configuration": "{}"},
    });
    env.api.patch(&volume.claim.api_path(), &json!({"metadata": later}));
    until("the record to have the change", || env.record(&volume, "live").to_string().contains("release-name"));

    let check = || {
        let recovered = env.controller().run(&["recover"]);
        assert!(!recovered.stderr.to_lowercase().contains("former"), "{recovered:?}");
        let objects = parse_yaml(&recovered.ok()).into();
        let metadata = &row(&objects, "kind", "PersistentVolumeClaim")["metadata"];
        assert_eq!(metadata["labels"], json!({"app": "db", "app.kubernetes.io/version": "1.10", "backup": "no"}));
        assert_eq!(metadata["annotations"], json!({"note": "one: \"é\"\ntwo", "meta.helm.sh/release-name": "db"}));
    };
    check();
    controller.terminate();
    check();
}
