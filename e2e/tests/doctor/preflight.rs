//! `preflight`, on installs of a stand-in for the older chart.

use std::path::Path;

use e2e::{
    Bed, FINALIZER, Proxy, Volume, kube_program, merged, parse_yaml, repository, run, run_with_input, text, tool, until,
};
use serde_json::{Value, json};

use crate::clinic::paste;

const IMAGE: &str = "registry.test:5000/ours:1.10";

/// `helm VERB` of the older chart, with the bed's names and a merge patch for its values.
fn older(bed: &Bed, helm: &Path, verb: &str, values: Value) -> String {
    let base = json!({
        "nfs": {"server": "127.0.0.1", "path": bed.export.server_path},
        "storageClass": {"name": bed.id, "provisionerName": bed.provisioner},
    });
    let mut helm = bed.cluster.command(helm);
    helm.args([verb, &format!("r{}", bed.id)]).arg(repository().join("e2e/tests/chart/fixtures/older-chart"));
    run_with_input(helm.args(["--namespace", &bed.id, "--values=-"]), &merged(base, &values).to_string()).ok()
}

/// A bound volume as the older provisioner makes them, at `path` or else its default name.
fn volume(bed: &Bed, name: &str, path: Option<&str>, patch: Value) -> Volume {
    let class = patch["spec"]["storageClassName"].as_str().unwrap_or(&bed.id);
    let claim = bed.claim_with(name, json!({"spec": {"storageClassName": class}}));
    let pv = json!({
        "metadata": {"annotations": {"pv.kubernetes.io/provisioned-by": bed.provisioner}},
        "spec": {
            "storageClassName": class, "persistentVolumeReclaimPolicy": "Delete",
            "claimRef": {"namespace": claim.namespace, "name": claim.name, "uid": claim.uid},
        },
    });
    bed.pv_with(&claim.pv_name(), path.unwrap_or(&claim.default_directory()), merged(pv, &patch));
    let volume = bed.bound(&claim);
    bed.export.write(&volume.file(name), name);
    volume
}

fn preflight(bed: &Bed, arguments: &[&str]) -> String {
    let launch = bed.controller().as_administrator();
    launch.run(&[&["preflight", "--namespace", &bed.id, "--image", IMAGE], arguments].concat()).ok()
}

fn plan(bed: &Bed) -> Value {
    let mut report: Value = serde_json::from_str(&preflight(bed, &["-o", "json"])).unwrap();
    assert_eq!(report["installs"].as_array().unwrap().len(), 1, "{report:#}");
    report["installs"][0].take()
}

/// The commands in the printed report, up to the way back.
fn printed_upgrade(bed: &Bed) -> String {
    let printed = preflight(bed, &[]);
    let lines = printed.lines().map(str::trim).filter(|line| !line.contains("xargs"));
    lines.filter(|line| line.starts_with("kubectl ") || line.starts_with("helm ")).collect::<Vec<_>>().join("\n")
}

fn deployments(bed: &Bed) -> Vec<Value> {
    bed.api.list(&format!("/apis/apps/v1/namespaces/{}/deployments", bed.id))
}

fn warned(plan: &Value, check: &str) -> Vec<String> {
    let warnings = plan["warnings"].as_array().unwrap().iter().filter(|warning| warning["check"] == check);
    let mut objects: Vec<_> =
        warnings.map(|warning| text(&warning["object"]).replace("PersistentVolume ", "")).collect();
    objects.sort();
    objects
}

#[test]
fn what_it_foretells_is_what_the_controller_then_does() {
    let bed = Bed::new();
    older(&bed, &kube_program("helm"), "install", json!({"storageClass": {"archiveOnDelete": false}}));
    let capital = format!("{}-capital", bed.id);
    bed.class_with(
        json!({"metadata": {"name": capital}, "parameters": {"onDelete": "Retain", "archiveOnDelete": "false"}}),
    );
    let spec = |spec: Value| json!({"spec": spec});
    // Each with its outcome today, and afterwards.
    let cases = [
        (volume(&bed, "default", None, json!({})), "erased", "erased"),
        (volume(&bed, "named", Some("named"), json!({})), "erased", "archived"),
        (volume(&bed, "nested", Some("team/nested"), json!({})), "left", "archived"),
        (volume(&bed, "outer", Some("outer"), json!({})), "erased", "left"),
        (volume(&bed, "twin", Some("shared"), json!({})), "erased", "left"),
        (volume(&bed, "root", Some(""), json!({})), "left", "left"),
        (volume(&bed, "capital", None, spec(json!({"storageClassName": capital}))), "erased", "left"),
        (volume(&bed, "retained", None, spec(json!({"persistentVolumeReclaimPolicy": "Retain"}))), "kept", "kept"),
        (volume(&bed, "moved", None, spec(json!({"nfs": {"server": "former.invalid"}}))), "erased", "kept"),
        (volume(&bed, "released", None, json!({})), "erased", "archived"),
    ];
    let [inner, twin] =
        [("inner", "outer/inner"), ("other", "shared")].map(|(name, path)| volume(&bed, name, Some(path), json!({})));
    let recycled = volume(&bed, "recycled", None, spec(json!({"persistentVolumeReclaimPolicy": "Recycle"})));
    let orphan = volume(
        &bed,
        "orphan",
        None,
        json!({"metadata": {"annotations": {"pv.kubernetes.io/provisioned-by": "fuseim.pri/ifs"}}}),
    );
    let released = &cases[9].0;
    bed.delete_claim(&released.claim);
    until("the PV to be Released", || bed.pv(&released.name).unwrap()["status"]["phase"] == "Released");

    let plan = plan(&bed);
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
    let printed = preflight(&bed, &[]);
    let is_marked = |name| {
        printed.lines().find(|line| line.contains(&format!("{}/{name} ", bed.id))).unwrap().trim().starts_with('*')
    };
    assert!(is_marked("named") && !is_marked("default"), "{printed}");

    let _controller = bed.start();
    until("the PVs to be taken over", || bed.pv(&cases[0].0.name).unwrap()["metadata"].to_string().contains(FINALIZER));
    for (volume, _, after) in &cases {
        bed.delete_claim(&volume.claim);
        if *after == "kept" {
            until("the PV to be Released", || bed.pv(&volume.name).unwrap()["status"]["phase"] == "Released");
        } else {
            bed.gone(volume);
        }
    }
    for (volume, _, after) in &cases {
        let outcome = match &bed.export.find(&volume.claim.name)[..] {
            [] => "erased",
            [path] if path.contains("archived-") => "archived",
            _ if bed.pv(&volume.name).is_some() => "kept",
            _ => "left",
        };
        assert_eq!(outcome, *after, "{}", volume.claim.name);
    }
}

fn the_printed_commands_upgrade_a_release(helm: &Path) {
    let bed = Bed::new();
    let nfs = json!({"mountOptions": ["hard"], "reclaimPolicy": "Recycle"});
    older(&bed, helm, "install", json!({"nameOverride": "storage", "nfs": nfs}));
    let root = format!("pv-r{}-storage", bed.id);
    until("the root's PV to be Bound", || bed.pv(&root).unwrap()["status"]["phase"] == "Bound");
    let (data, before) = (volume(&bed, "data", None, json!({})), deployments(&bed));
    let plan = plan(&bed);
    assert_eq!(warned(&plan, "recycle"), [root.as_str()]);

    paste(&bed.cluster, helm, &printed_upgrade(&bed));
    let after = deployments(&bed);
    assert_eq!((after.len(), &after[0]["metadata"]["uid"]), (1, &before[0]["metadata"]["uid"]));
    assert_eq!(after[0]["spec"]["template"]["spec"]["containers"][0]["image"], IMAGE);
    assert!(bed.pv(&root).is_none_or(|pv| pv["spec"]["persistentVolumeReclaimPolicy"] == "Retain"));

    let has_finalizer = || bed.pv(&data.name).unwrap()["metadata"]["finalizers"].to_string().contains(FINALIZER);
    let controller = bed.start();
    until("the PV to be taken over", has_finalizer);
    controller.terminate();
    let way_back = text(&plan["wayBack"]);
    assert!(preflight(&bed, &[]).contains(way_back), "it still prints the way back after the upgrade");
    paste(&bed.cluster, helm, way_back);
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
    let (bed, helm) = (Bed::new(), kube_program("helm"));
    let path = format!("{}/it's a,b", bed.export.server_path);
    let values =
        json!({"nfs": {"path": "/placeholder", "mountOptions": ["hard"]}, "podSecurityContext": {"runAsUser": 1234}});
    let rendered =
        json!(parse_yaml(&older(&bed, &helm, "template", values))).to_string().replace("/placeholder", &path);
    let mut objects: Vec<Value> = serde_json::from_str(&rendered).unwrap();
    let apply = |objects: &[Value]| {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
        run_with_input(bed.cluster.kubectl().args(["apply", "--namespace", &bed.id, "-f", "-"]), &list).ok();
    };
    apply(&objects);
    let rendered = plan(&bed);
    assert!(
        rendered["upgrade"] == json!([]) && rendered["notes"].to_string().contains("nameOverride="),
        "{rendered:#}"
    );

    objects.retain(|object| object["kind"] == "Deployment");
    objects[0]["metadata"]["labels"] = json!({});
    apply(&objects);
    run(bed.cluster.kubectl().args(["wait", "pvc", "--all", "--for=jsonpath={.status.phase}=Bound", "-n", &bed.id]))
        .ok();
    paste(&bed.cluster, &helm, &printed_upgrade(&bed));
    let (ours, theirs): (Vec<_>, Vec<_>) =
        deployments(&bed).into_iter().partition(|found| found.to_string().contains(IMAGE));
    assert_eq!(theirs[0]["spec"]["replicas"], 0);
    let pod = &ours[0]["spec"]["template"]["spec"];
    assert_eq!(pod["securityContext"]["runAsUser"], 1234);
    assert!(
        pod["containers"][0]["env"]
            .as_array()
            .unwrap()
            .contains(&json!({"name": "PROVISIONER_NAME", "value": bed.provisioner}))
    );
    let root = bed.pv(text(&pod["volumes"][0]["persistentVolumeClaim"]["claimName"])).unwrap();
    assert_eq!((&root["spec"]["nfs"]["path"], &root["spec"]["mountOptions"]), (&json!(path), &json!(["hard"])));
}

#[test]
fn it_only_reads() {
    let bed = Bed::new();
    assert!(preflight(&bed, &[]).contains("No install"));
    older(&bed, &kube_program("helm"), "install", json!({}));
    volume(&bed, "data", None, json!({}));
    assert!(bed.controller().run(&["preflight"]).refused().contains("administrator"));

    let config: Value = serde_json::from_slice(&std::fs::read(&bed.cluster.kubeconfig).unwrap()).unwrap();
    let proxy = Proxy::start(&bed.cluster);
    let kubeconfig = bed.cluster.kubeconfig_with(&proxy.url, text(&config["users"][0]["user"]["token"]), "default");
    let printed = bed.controller().env("KUBECONFIG", kubeconfig).run(&["preflight"]).ok();
    assert!(printed.contains(&format!("{}/data", bed.id)), "{printed}");
    assert!(proxy.requests().iter().all(|request| request.method == "GET"), "{:?}", proxy.requests());
}
