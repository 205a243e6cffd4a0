//! The drill: a web directory and PostgreSQL on the `appliance` are backed up on a schedule, and then all is lost.

use std::process::Command;

use e2e::{Repository, chart_dir, kube_program, merged, run, text};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::journey::{Instance, POSTGRESQL, WEB, assert_no_findings, listed};
use crate::lab::*;

/// This machine, as the lab's pods reach it.
const HOST: &str = "10.77.0.1";
const CLUSTER: &str = "/api/v1/namespaces/kube-system";

/// The same values and manifests for each life of the cluster.
fn apply<'a>(
    tenant: &'a Tenant,
    export: Export,
    repository: &Repository,
    values: &Value,
) -> (Install, [Instance<'a>; 2]) {
    let keys = json!({
        "RESTIC_PASSWORD": Repository::PASSWORD,
        "AWS_ACCESS_KEY_ID": Repository::KEY_ID, "AWS_SECRET_ACCESS_KEY": Repository::SECRET_KEY,
    });
    API.create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys", "namespace": tenant.name}, "stringData": keys}));
    let base = json!({
        "backup": {"repository": repository.url, "secret": "keys", "name": "home"},
        "storageClass": {"autoRestore": true, "backupEvery": "2min"},
    });
    let install = tenant.install(export, merged(base, values));
    if values["csi"]["enabled"] == true {
        tenant.disk_claim("data-db-0", "drill-on-a-disk", "64Mi", json!({}));
    }
    (install, [WEB, POSTGRESQL].map(|app| Instance::deploy(tenant, app, app.name.into())))
}

/// Both applications store a word, and get a backup that has it. Returns their owners.
fn back_up(install: &Install, apps: &[Instance; 2]) -> [String; 2] {
    install.await_ready();
    until("the worker to run", || {
        install.pod()["status"]["containerStatuses"].as_array().unwrap().iter().all(|it| it["ready"] == true)
    });
    install.order(&["backups", "init", "--start-empty"]);
    apps.iter().for_each(|app| app.goes_on_to(&["first"]));
    let stored_at = Timestamp::now();
    for app in apps {
        let has_it = |row: &Value| {
            row["claim"] == app.claim() && text(&row["takenAt"]).parse::<Timestamp>().unwrap() > stored_at
        };
        until("a scheduled backup", || {
            std::thread::sleep(std::time::Duration::from_secs(15));
            listed(install, &["backups"]).iter().any(has_it)
        });
    }
    install.order(&["backups"]);
    assert_no_findings(install);
    apps.each_ref().map(Instance::owners)
}

fn assert_back(apps: &[Instance; 2], owners: &[String; 2]) {
    apps.iter().for_each(|app| app.goes_on_to(&["first", "afterwards"]));
    assert_eq!(&apps.each_ref().map(Instance::owners), owners);
}

/// Gives the cluster another id until it is dropped.
struct NewId(Value);

impl NewId {
    fn put(namespace: &Value) {
        let stored = merged(namespace.clone(), &json!({"metadata": {"resourceVersion": null}})).to_string();
        run(Command::new(kube_program("etcdctl")).args([
            "--endpoints",
            "http://127.0.0.1:2379",
            "put",
            "/registry/namespaces/kube-system",
            &stored,
        ]))
        .ok();
        until("the cluster to have that id", || {
            API.get(CLUSTER).unwrap()["metadata"]["uid"] == namespace["metadata"]["uid"]
        });
    }

    fn give() -> Self {
        let old = API.get(CLUSTER).unwrap();
        Self::put(&merged(old.clone(), &json!({"metadata": {"uid": "00000000-0000-4000-8000-000000000001"}})));
        Self(old)
    }
}

impl Drop for NewId {
    fn drop(&mut self) {
        Self::put(&self.0);
    }
}

fn tenant(name: &str) -> Tenant {
    assert!(std::env::var_os("NODELAB_POSTGRESQL").is_some(), "this test needs NODELAB_POSTGRESQL=1");
    Tenant::alone(name)
}

#[test]
#[ignore = "slow"]
fn the_server_and_the_cluster_are_lost() {
    lose_all("drill", &json!({}));
}

#[test]
#[ignore = "slow"]
fn both_are_lost_with_postgresql_on_a_disk() {
    let class = json!({"name": "drill-on-a-disk", "csi": true, "volumeType": "disk", "autoRestore": true, "backupEvery": "2min"});
    lose_all("drill-disk", &json!({"csi": {"enabled": true}, "extraStorageClasses": [class]}));
}

fn lose_all(name: &str, values: &Value) {
    let (tenant, repository) = (tenant(name), Repository::s3(HOST));
    let (install, apps) = apply(&tenant, StandIn::APPLIANCE.export(name), &repository, values);
    let owners = back_up(&install, &apps);
    let worker = ["exec", &format!("deployment/{name}"), "-c", "backup", "--", "nfs-provisioner", "doctor"];
    assert!(tenant.kubectl(&worker).refused().contains("kubeconfig"), "the worker has a token");

    let volumes = apps.each_ref().map(Instance::volume);
    // Their pods end only while the node plugin is there.
    tenant.kubectl(&["delete", "statefulsets", "--all", "--cascade=foreground"]).ok();
    volumes.iter().filter(|volume| volume.is_disk()).for_each(|volume| install.await_detached(volume));
    helm(&["uninstall", name, "--namespace", name, "--wait"]).ok();
    kubectl(&["delete", "namespace", name, "--timeout=5m"]).ok();
    for volume in volumes {
        API.delete(&volume.api_path());
        API.patch(&volume.api_path(), &json!({"metadata": {"finalizers": null}}));
    }
    install.export.run("find . -mindepth 1 -delete");
    let _id = NewId::give();

    create_namespace(name);
    let (_install, apps) = apply(&tenant, install.export, &repository, values);
    assert_back(&apps, &owners);
}

#[test]
#[ignore = "slow"]
fn only_the_server_is_lost() {
    let (tenant, repository) = (tenant("drill-server"), Repository::s3(HOST));
    let name = &*tenant.name;
    let live = json!({"storageClass": {"backupFrom": "volume"}});
    let (install, apps) = apply(&tenant, StandIn::APPLIANCE.export(name), &repository, &live);
    let owners = back_up(&install, &apps);

    let new = StandIn::APPLIANCE.export(&format!("{name}-new"));
    let values = format!("nfs.path={},nfs.former.path={},nfs.former.lost=true", new.path, install.export.path);
    helm(&["upgrade", name, chart_dir().to_str().unwrap(), "--namespace", name, "--reuse-values", "--set", &values])
        .ok();
    tenant.kubectl(&["rollout", "status", &format!("deployment/{name}"), "--timeout=6m"]).ok();
    install.export.run("chmod 0 . *; find . -mindepth 1 -delete || true");
    until("the worker to run", || workstation(&["backups", "--provisioner-name", &install.provisioner()]).success);
    install.order(&["move", "-n", name, "--from-backups", "--restart", "--yes"]);
    assert_back(&apps, &owners);
    assert!(apps.iter().all(|app| app.volume().path.starts_with(&new.path)));
}
