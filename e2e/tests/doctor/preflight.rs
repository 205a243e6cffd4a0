//! `preflight`, on installs of a stand-in for the older chart.

use std::path::Path;

use e2e::{
    FINALIZER, Proxy, TestEnv, Volume, kube_program, merged, parse_yaml, repository, run, run_with_input, text, tool,
    until,
};
use serde_json::{Value, json};

use crate::fixture::paste;

const IMAGE: &str = "registry.test:5000/ours:1.10";

/// `helm VERB` of the older chart, with the environment's names and a merge patch for its values.
pub fn older(env: &TestEnv, helm: &Path, verb: &str, values: Value) -> String {
    let base = json!({
        "nfs": {"server": "127.0.0.1", "path": env.export.server_path},
        "storageClass": {"name": env.id, "provisionerName": env.provisioner},
    });
    let mut helm = env.cluster.command(helm);
    helm.args([verb, &format!("r{}", env.id)]).arg(repository().join("e2e/tests/chart/fixtures/older-chart"));
    run_with_input(helm.args(["--namespace", &env.id, "--values=-"]), &merged(base, &values).to_string()).ok()
}

/// A bound volume as the older provisioner makes them, at `path` or else its default name.
fn volume(env: &TestEnv, name: &str, path: Option<&str>, patch: Value) -> Volume {
    let class = patch["spec"]["storageClassName"].as_str().unwrap_or(&env.id);
    let claim = env.claim_with(name, json!({"spec": {"storageClassName": class}}));
    let pv = json!({
        "metadata": {"annotations": {"pv.kubernetes.io/provisioned-by": env.provisioner}},
        "spec": {
            "storageClassName": class, "persistentVolumeReclaimPolicy": "Delete",
            "claimRef": {"namespace": claim.namespace, "name": claim.name, "uid": claim.uid},
        },
    });
    env.pv_with(&claim.pv_name(), path.unwrap_or(&claim.default_directory()), merged(pv, &patch));
    let volume = env.bound(&claim);
    env.export.write(&volume.file(name), name);
    volume
}

pub fn preflight(env: &TestEnv, arguments: &[&str]) -> String {
    let launch = env.controller().as_administrator();
    launch.run(&[&["preflight", "--namespace", &env.id, "--image", IMAGE], arguments].concat()).ok()
}

pub fn plan(env: &TestEnv) -> Value {
    let mut report: Value = serde_json::from_str(&preflight(env, &["-o", "json"])).unwrap();
    assert_eq!(report["installs"].as_array().unwrap().len(), 1, "{report:#}");
    report["installs"][0].take()
}

/// The commands in the printed report, up to the way back.
pub fn printed_upgrade(env: &TestEnv) -> String {
    let printed = preflight(env, &[]);
    let lines = printed.lines().map(str::trim).filter(|line| !line.contains("xargs"));
    lines.filter(|line| line.starts_with("kubectl ") || line.starts_with("helm ")).collect::<Vec<_>>().join("\n")
}

pub fn deployments(env: &TestEnv) -> Vec<Value> {
    env.api.list(&format!("/apis/apps/v1/namespaces/{}/deployments", env.id))
}

pub fn warned(plan: &Value, check: &str) -> Vec<String> {
    let warnings = plan["warnings"].as_array().unwrap().iter().filter(|warning| warning["check"] == check);
    let mut objects: Vec<_> =
        warnings.map(|warning| text(&warning["object"]).replace("PersistentVolume ", "")).collect();
    objects.sort();
    objects
}

#[test]
fn what_it_foretells_is_what_the_controller_then_does() {
    let env = TestEnv::new();
    older(&env, &kube_program("helm"), "install", json!({"storageClass": {"archiveOnDelete": false}}));
    let capital = format!("{}-capital", env.id);
    env.class_with(
        json!({"metadata": {"name": capital}, "parameters": {"onDelete": "Retain", "archiveOnDelete": "false"}}),
    );
    let spec = |spec: Value| json!({"spec": spec});
    // Each volume has an outcome under the older provisioner, and one under ours.
    let cases = [
        (volume(&env, "default", None, json!({})), "erased", "erased"),
        (volume(&env, "named", Some("named"), json!({})), "erased", "archived"),
        (volume(&env, "nested", Some("team/nested"), json!({})), "left", "archived"),
        (volume(&env, "outer", Some("outer"), json!({})), "erased", "left"),
        (volume(&env, "twin", Some("shared"), json!({})), "erased", "left"),
        (volume(&env, "root", Some(""), json!({})), "left", "left"),
        (volume(&env, "capital", None, spec(json!({"storageClassName": capital}))), "erased", "left"),
        (volume(&env, "retained", None, spec(json!({"persistentVolumeReclaimPolicy": "Retain"}))), "kept", "kept"),
        (volume(&env, "moved", None, spec(json!({"nfs": {"server": "former.invalid"}}))), "erased", "kept"),
        (volume(&env, "released", None, json!({})), "erased", "archived"),
    ];
    let [inner, twin] =
        [("inner", "outer/inner"), ("other", "shared")].map(|(name, path)| volume(&env, name, Some(path), json!({})));
    let recycled = volume(&env, "recycled", None, spec(json!({"persistentVolumeReclaimPolicy": "Recycle"})));
    let orphan = volume(
        &env,
        "orphan",
        None,
        json!({"metadata": {"annotations": {"pv.kubernetes.io/provisioned-by": "fuseim.pri/ifs"}}}),
    );
    let released = &cases[9].0;
    env.delete_claim(&released.claim);
    until("the PV to be Released", || env.pv(&released.name).unwrap()["status"]["phase"] == "Released");

    let plan = plan(&env);
    let row =
        |volume: &Volume| plan["volumes"].as_array().unwrap().iter().find(|row| row["volume"] == volume.name).unwrap();
    for (volume, today, after) in &cases {
        let row = row(volume);
        assert_eq!((text(&row["today"]), text(&row["after"])), (*today, *after), "{row}");
        assert_eq!((&row["changed"], &row["released"]), (&json!(today != after), &json!(volume.name == released.name)));
    }
    assert_eq!(row(&recycled)["after"], "recycled");
    let expected = [
        ("shared-path", vec![&cases[4].0, &cases[5].0, &twin]),
        ("nested-path", vec![&cases[3].0, &inner]),
        ("volume-server", vec![&cases[8].0]),
        ("recycle", vec![&recycled]),
        ("older-name", vec![&orphan]),
    ];
    for (check, volumes) in expected {
        let mut names: Vec<_> = volumes.iter().map(|volume| volume.name.clone()).collect();
        names.sort();
        assert_eq!(warned(&plan, check), names, "{check}");
    }
    let printed = preflight(&env, &[]);
    let is_marked = |name| {
        printed.lines().find(|line| line.contains(&format!("{}/{name} ", env.id))).unwrap().trim().starts_with('*')
    };
    assert!(is_marked("named") && !is_marked("default"), "{printed}");

    let _controller = env.start();
    until("the PVs to be taken over", || env.pv(&cases[0].0.name).unwrap()["metadata"].to_string().contains(FINALIZER));
    for (volume, _, after) in &cases {
        env.delete_claim(&volume.claim);
        if *after == "kept" {
            until("the PV to be Released", || env.pv(&volume.name).unwrap()["status"]["phase"] == "Released");
        } else {
            env.gone(volume);
        }
    }
    for (volume, _, after) in &cases {
        let outcome = match &env.export.find(&volume.claim.name)[..] {
            [] => "erased",
            [path] if path.contains("archived-") => "archived",
            _ if env.pv(&volume.name).is_some() => "kept",
            _ => "left",
        };
        assert_eq!(outcome, *after, "{}", volume.claim.name);
    }
}

fn the_printed_commands_upgrade_a_release(helm: &Path) {
    let env = TestEnv::new();
    let nfs = json!({"mountOptions": ["hard"], "reclaimPolicy": "Recycle"});
    older(&env, helm, "install", json!({"nameOverride": "storage", "nfs": nfs}));
    let root = format!("pv-r{}-storage", env.id);
    until("the root's PV to be Bound", || env.pv(&root).unwrap()["status"]["phase"] == "Bound");
    let data = volume(&env, "data", None, json!({}));
    let before = deployments(&env);
    let plan = plan(&env);
    assert_eq!(warned(&plan, "recycle"), [root.as_str()]);

    paste(&env.cluster, helm, &printed_upgrade(&env));
    let after = deployments(&env);
    assert_eq!((after.len(), &after[0]["metadata"]["uid"]), (1, &before[0]["metadata"]["uid"]));
    assert_eq!(after[0]["spec"]["template"]["spec"]["containers"][0]["image"], IMAGE);
    assert!(env.pv(&root).is_none_or(|pv| pv["spec"]["persistentVolumeReclaimPolicy"] == "Retain"));

    let has_finalizer = || env.pv(&data.name).unwrap()["metadata"]["finalizers"].to_string().contains(FINALIZER);
    let controller = env.start();
    until("the PV to be taken over", has_finalizer);
    controller.terminate();
    let way_back = text(&plan["wayBack"]);
    assert!(preflight(&env, &[]).contains(way_back), "it still prints the way back after the upgrade");
    paste(&env.cluster, helm, way_back);
    assert!(!has_finalizer());
}

#[test]
fn the_printed_commands_work_with_helm_3() {
    the_printed_commands_upgrade_a_release(&tool("helm3", "helm"));
}

#[test]
fn the_printed_commands_work_with_helm_4() {
    the_printed_commands_upgrade_a_release(&tool("kube", "helm"));
}

#[test]
fn the_printed_commands_replace_plain_manifests() {
    let env = TestEnv::new();
    let helm = kube_program("helm");
    let path = format!("{}/it's a,b", env.export.server_path);
    let values =
        json!({"nfs": {"path": "/placeholder", "mountOptions": ["hard"]}, "podSecurityContext": {"runAsUser": 1234}});
    let rendered =
        json!(parse_yaml(&older(&env, &helm, "template", values))).to_string().replace("/placeholder", &path);
    let mut objects: Vec<Value> = serde_json::from_str(&rendered).unwrap();
    let apply = |objects: &[Value]| {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
        run_with_input(env.cluster.kubectl().args(["apply", "--namespace", &env.id, "-f", "-"]), &list).ok();
    };
    apply(&objects);
    let rendered = plan(&env);
    assert!(
        rendered["upgrade"] == json!([]) && rendered["notes"].to_string().contains("nameOverride="),
        "{rendered:#}"
    );

    objects.retain(|object| object["kind"] == "Deployment");
    objects[0]["metadata"]["labels"] = json!({});
    apply(&objects);
    run(env.cluster.kubectl().args(["wait", "pvc", "--all", "--for=jsonpath={.status.phase}=Bound", "-n", &env.id]))
        .ok();
    paste(&env.cluster, &helm, &printed_upgrade(&env));
    let (ours, theirs): (Vec<_>, Vec<_>) =
        deployments(&env).into_iter().partition(|found| found.to_string().contains(IMAGE));
    assert_eq!(theirs[0]["spec"]["replicas"], 0);
    let pod = &ours[0]["spec"]["template"]["spec"];
    assert_eq!(pod["securityContext"]["runAsUser"], 1234);
    assert!(
        pod["containers"][0]["env"]
            .as_array()
            .unwrap()
            .contains(&json!({"name": "PROVISIONER_NAME", "value": env.provisioner}))
    );
    let root = env.pv(text(&pod["volumes"][0]["persistentVolumeClaim"]["claimName"])).unwrap();
    assert_eq!((&root["spec"]["nfs"]["path"], &root["spec"]["mountOptions"]), (&json!(path), &json!(["hard"])));
}

#[test]
fn it_only_reads() {
    let env = TestEnv::new();
    assert!(preflight(&env, &[]).contains("No install"));
    older(&env, &kube_program("helm"), "install", json!({}));
    volume(&env, "data", None, json!({}));
    assert!(env.controller().run(&["preflight"]).refused().contains("administrator"));

    let config: Value = serde_json::from_slice(&std::fs::read(&env.cluster.kubeconfig).unwrap()).unwrap();
    let proxy = Proxy::start(&env.cluster);
    let kubeconfig = env.cluster.kubeconfig_with(&proxy.url, text(&config["users"][0]["user"]["token"]), "default");
    let printed = env.controller().env("KUBECONFIG", kubeconfig).run(&["preflight"]).ok();
    assert!(printed.contains(&format!("{}/data", env.id)), "{printed}");
    assert!(proxy.requests().iter().all(|request| request.method == "GET"), "{:?}", proxy.requests());
}
