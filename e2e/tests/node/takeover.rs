//! Replacing nfs-subdir-external-provisioner under a running pod, and the way back.

use e2e::{FINALIZER, chart_dir, repository, run, text};
use serde_json::json;

use crate::lab::*;

const OLDER: &str = "nfs-subdir-external-provisioner";

/// A bound volume as the older provisioner makes them.
fn older_volume(tenant: &Tenant, install: &Install, name: &str) -> Volume {
    let claim = tenant.claim(name, &install.name);
    let path = install.export.run(&format!("mkdir -m777 {0}; realpath {0}", claim.default_directory()));
    API.create(&json!({
        "apiVersion": "v1", "kind": "PersistentVolume",
        "metadata": {
            "name": claim.pv_name(),
            "annotations": {"pv.kubernetes.io/provisioned-by": install.class()["provisioner"]},
        },
        "spec": {
            "storageClassName": install.name, "persistentVolumeReclaimPolicy": "Delete",
            "accessModes": ["ReadWriteMany"], "capacity": {"storage": "1Gi"}, "nfs": {"server": SERVER, "path": path},
            "claimRef": {"namespace": claim.namespace, "name": claim.name, "uid": claim.uid},
        },
    }));
    tenant.bound(name)
}

#[test]
#[ignore = "slow"]
fn a_pod_keeps_its_mount_through_a_takeover_and_a_rollback() {
    let tenant = Tenant::new("takeover");
    let name = tenant.name.as_str();
    let install = Install { namespace: name.into(), name: name.into(), export: Export::open(name) };
    let release = |verb: &str, arguments: &[&str]| {
        helm(&[&[verb, name, "--namespace", name, "--wait", "--timeout=6m"], arguments].concat()).ok()
    };
    // The older chart's pod does nothing but mount the export. With mount options, it does so through a claim.
    let older_chart = repository().join("e2e/tests/chart/fixtures/older-chart").display().to_string();
    let values = format!(
        "fullnameOverride={name},storageClass.name={name},nfs.server={SERVER},nfs.path={},\
         nfs.mountOptions={{nfsvers=4.1}},image.repository=localhost/busybox,image.tag=lab",
        install.export.path
    );
    release("install", &[&older_chart, "--set", &values]);
    let [kept, dropped] = ["kept", "dropped"].map(|claim| older_volume(&tenant, &install, claim));
    dropped.run("echo dropped >note");
    let pod = tenant.pod("user", 1000, &["kept"]);
    pod.run("echo before >/kept/note").ok();

    let values = format!("nameOverride={OLDER},image.repository={IMAGE},image.tag=lab");
    let notes =
        release("upgrade", &[&chart_dir().display().to_string(), "--reset-then-reuse-values", "--set", &values]);
    let held = || API.get(&kept.api_path()).unwrap()["metadata"]["finalizers"].to_string().contains(FINALIZER);
    until("the older volume to be inherited", held);
    pod.run("echo during >>/kept/note").ok();
    dropped.reclaim();
    assert_eq!(on_node(&format!("cat {}/note", dropped.archive())), "dropped");
    let fresh = tenant.volume("fresh", name);
    assert_eq!(fresh.pv["spec"]["mountOptions"], json!(["nfsvers=4.1"]));

    release("rollback", &[]);
    let pods = || API.list(&format!("/api/v1/namespaces/{name}/pods?labelSelector=release={name}"));
    until(
        "only the older pod to run",
        || matches!(&pods()[..], [pod] if text(&pod["spec"]["containers"][0]["name"]) == OLDER && pod["status"]["phase"] == "Running"),
    );
    let way_back = notes.lines().map(str::trim).find(|line| line.starts_with("kubectl get pv -l"));
    run(client("bash").args(["-o", "pipefail", "-c", way_back.expect("the notes give the way back")])).ok();
    assert!(!held());
    assert_eq!(pod.run("echo after >>/kept/note; cat /kept/note").ok(), "before\nduring\nafter\n");
    assert_eq!(pod.object()["status"]["containerStatuses"][0]["restartCount"], 0);
}
