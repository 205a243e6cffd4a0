//! What `preflight` foresees of nodes, stored values and patterns.

use e2e::{Cluster, TestEnv, kube_program, path_of, text};
use serde_json::{Value, json};

use crate::fixture::paste;
use crate::preflight::{deployments, older, plan, printed_upgrade, warned};

fn told(findings: &Value, check: &str) -> Vec<String> {
    let found = findings.as_array().unwrap().iter().filter(|finding| finding["check"] == check);
    found.map(|finding| format!("{} {}", text(&finding["cause"]), text(&finding["fix"]))).collect()
}

/// Nodes show in every install's plan, so this has a cluster of its own.
#[test]
fn it_fails_and_names_the_old_kernels_on_which_the_pod_may_run() {
    let env = TestEnv::on(Cluster::start(), &[]);
    older(&env, &kube_program("helm"), "install", json!({}));
    let nodes = [
        ("node-a", "4.18.0-553.el8_10.x86_64", "mixed"),
        ("node-b", "5.4.0-200-generic", "mixed"),
        ("node-c", "5.6.0", "mixed"),
        ("node-d", "6.1.0-28-amd64", "new"),
        ("node-e", "5.10.230+", "new"),
        ("node-f", "3.10.0-1160.el7.x86_64", "old"),
        ("node-g", "", "new"),
    ];
    for (name, kernel, pool) in nodes {
        env.create(&json!({
            "apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": {"pool": pool}},
            "status": {"nodeInfo": {"kernelVersion": kernel, "operatingSystem": "linux"}},
        }));
    }
    let deployment = e2e::merged(deployments(&env).remove(0), &json!({"apiVersion": "apps/v1", "kind": "Deployment"}));
    for (selector, expected) in [
        (Value::Null, &["node-a", "node-b", "node-f"][..]),
        (json!({"pool": "mixed"}), &["node-a", "node-b"]),
        (json!({"pool": "new"}), &[]),
    ] {
        env.api.patch(&path_of(&deployment), &json!({"spec": {"template": {"spec": {"nodeSelector": selector}}}}));
        for format in ["json", "table"] {
            let outcome = env.controller().as_administrator().run(&["preflight", "-o", format]);
            let named: Vec<_> = nodes.iter().map(|node| node.0).filter(|name| outcome.stdout.contains(name)).collect();
            assert_eq!((&named[..], outcome.success), (expected, expected.is_empty()), "{outcome:?}");
            assert_eq!(outcome.stdout.contains("old-kernel"), !outcome.success);
        }
    }
}

#[test]
fn values_that_the_older_chart_ignored_are_named_and_the_printed_command_works() {
    for helm in [e2e::tool("helm3", "helm"), kube_program("helm")] {
        let env = TestEnv::new();
        let values = json!({
            "storageClass": {"mountOptions": ["soft"], "onDelete": true}, "nfs": {"share": "/srv"},
            "stray": {"key": 1}, "a.b": "c",
        });
        older(&env, &helm, "install", values);
        let warnings = told(&plan(&env)["warnings"], "ignored-value");
        for key in ["storageClass.mountOptions", "nfs.share", "stray", r"a\.b"] {
            assert!(warnings.iter().any(|warning| warning.contains(key)), "{key}: {warnings:#?}");
        }
        assert_eq!(warnings.len(), 4, "{warnings:#?}");

        paste(&env.cluster, &helm, &printed_upgrade(&env));
        assert!(deployments(&env)[0].to_string().contains("/ours:"));
        assert_eq!(env.api.get(&env.class_path()).unwrap()["mountOptions"], json!(["soft"]));
    }
}

#[test]
fn each_pattern_that_will_behave_otherwise_is_named() {
    let env = TestEnv::new();
    older(&env, &kube_program("helm"), "install", json!({}));
    for (suffix, pattern) in [
        ("blank", "${.PVC.name}-${.PVC.uid}"),
        ("csi", "${pvc.metadata.name}"),
        ("pv", "${.PVC.name}-${.PV.name}"),
        ("stable", "${.PVC.namespace}/${.PVC.name}"),
        ("unknown", "${namespace}/${x}"),
    ] {
        let name = format!("{}-{suffix}", env.id);
        env.class_with(json!({"metadata": {"name": name}, "parameters": {"pathPattern": pattern}}));
    }
    let plan = plan(&env);
    for (check, suffixes) in [
        ("literal-variable", &["csi", "pv"][..]),
        ("stable-names", &["blank", "csi", "stable"]),
        ("class-parameter", &["blank", "unknown"]),
    ] {
        let classes: Vec<_> = suffixes.iter().map(|suffix| format!("StorageClass {}-{suffix}", env.id)).collect();
        assert_eq!(warned(&plan, check), classes, "{check}");
    }
    let former = format!("formerClusters={{{}}}", env.cluster.id());
    assert!(told(&plan["warnings"], "stable-names").iter().all(|warning| warning.contains(&former)), "{plan:#}");
    assert!(told(&plan["warnings"], "class-parameter").concat().contains("${namespace}"), "{plan:#}");
}
