//! `helm template` and then an apply, as Argo CD does. The chart cannot see the class that exists.

use e2e::{Outcome, TestEnv, merged, run_with_input};
use serde_json::{Value, json};

use crate::rendered::{assert_has, template};

/// Applies the class that these values of `storageClass` render, for the environment's controller.
fn sync(env: &TestEnv, values: Value) -> Outcome {
    let class = merged(json!({"name": env.id, "provisionerName": env.provisioner}), &values);
    let manifest = template(&json!({"storageClass": class}).to_string(), &["-s", "templates/storageclasses.yaml"]).ok();
    run_with_input(env.cluster.kubectl().args(["apply", "-f", "-"]), &manifest)
}

/// Where a file is after its claim has been deleted.
fn fate(env: &TestEnv, name: &str) -> &'static str {
    let volume = env.bound(&env.claim(name));
    env.export.write(&volume.file("file"), name);
    env.reclaim(&volume);
    match &env.export.find(name)[..] {
        [] => "erased",
        [file] if *file == volume.file("file") => "retained",
        [file] if *file == format!("archived-{}/file", volume.path) => "archived",
        others => panic!("{others:?}"),
    }
}

#[test]
fn a_policy_changes_on_a_class_with_the_default_parameters() {
    let env = TestEnv::new();
    env.class_with(json!({"parameters": {"archiveOnDelete": "true"}}));
    for (values, name, expected) in [
        (json!({"archiveOnDelete": false}), "first", "erased"),
        (json!({"onDelete": "Retain"}), "second", "retained"),
        (json!({}), "third", "archived"),
    ] {
        sync(&env, values).ok();
        // One that starts now cannot have the earlier class in its cache.
        let controller = env.start();
        assert_eq!(fate(&env, name), expected);
        controller.terminate();
    }
}

#[test]
fn a_class_that_has_its_policy_as_a_parameter_is_kept_by_adding_the_annotation() {
    let env = TestEnv::new();
    env.class_with(
        json!({"parameters": {"archiveOnDelete": "false", "onDelete": "delete", "pathPattern": "${.PV.name}"}}),
    );
    let values = json!({"archiveOnDelete": false, "onDelete": "delete", "pathPattern": "${.PV.name}"});
    assert_has(&sync(&env, values.clone()).refused(), &["parameters"]);

    for policy in ["delete", "retain"] {
        sync(&env, merged(values.clone(), &json!({"annotations": {"nfs-provisioner/onDelete": policy}}))).ok();
    }
    let _controller = env.start();
    assert_eq!(fate(&env, "kept"), "retained");
}
