//! A provisioner that runs on the node.

use std::sync::LazyLock;

use e2e::{Claim, Outcome, Reply, chart_dir, merged, run_with_input, text};
use serde_json::{Value, json};

use super::{
    API, BUSYBOX, Export, IMAGE, LEASE_DURATION, SERVER_NAME, StandIn, client, create_namespace, eventually, kubectl,
    until, workstation,
};

// Starting a pod is the slowest step, so tests that break nothing share these installs.
pub static OPEN_V4: LazyLock<Install> = LazyLock::new(|| shared("open-v4", Export::open, "4.2"));
pub static OPEN_V3: LazyLock<Install> = LazyLock::new(|| shared("open-v3", Export::open, "3"));
pub static SQUASHED_V4: LazyLock<Install> = LazyLock::new(|| shared("squashed-v4", Export::squashed, "4.2"));
pub static SQUASHED_V3: LazyLock<Install> = LazyLock::new(|| shared("squashed-v3", Export::squashed, "3"));
pub static APPLIANCE: LazyLock<Install> = LazyLock::new(|| {
    create_namespace("nas");
    Install::helm("nas", "nas", StandIn::APPLIANCE.export("nas"), json!({})).ready()
});

fn shared(name: &str, export: fn(&str) -> Export, version: &str) -> Install {
    create_namespace(name);
    let values = json!({"nfs": {"server": SERVER_NAME, "mountOptions": [format!("nfsvers={version}")]}});
    Install::helm(name, name, export(name), values).ready()
}

pub struct Install {
    pub namespace: String,
    /// The name of the release, of its Deployment, and of its class.
    pub name: String,
    pub export: Export,
}

impl Install {
    /// Installs the chart, with a merge patch over the lab's values, and waits for nothing.
    #[track_caller]
    pub fn helm(namespace: &str, name: &str, export: Export, values: Value) -> Self {
        let base = json!({
            "fullnameOverride": name, "storageClass": {"name": name},
            "nfs": {"server": export.server, "path": export.path},
            "image": {"repository": IMAGE, "tag": "lab"}, "tests": {"image": BUSYBOX},
            "leaderElection": {"leaseDuration": LEASE_DURATION},
        });
        let mut helm = client("helm");
        helm.args(["install", name]).arg(chart_dir()).args(["--namespace", namespace, "--values=-"]);
        run_with_input(&mut helm, &merged(base, &values).to_string()).ok();
        Self { namespace: namespace.into(), name: name.into(), export }
    }

    /// Makes `export` the install's export and the present one its former, and waits for the new pod.
    #[track_caller]
    pub fn change_export(&mut self, export: Export) {
        let values = json!({"nfs": {"path": export.path, "former": {"path": self.export.path}}});
        let mut helm = client("helm");
        helm.args(["upgrade", &self.name]).arg(chart_dir()).args([
            "--namespace",
            &self.namespace,
            "--reuse-values",
            "--values=-",
        ]);
        run_with_input(&mut helm, &values.to_string()).ok();
        self.export = export;
        let deployment = format!("deployment/{}", self.name);
        kubectl(&["rollout", "status", "-n", &self.namespace, &deployment, "--timeout=6m"]).ok();
    }

    /// Runs a command for this install from outside the cluster, and gives its output.
    #[track_caller]
    pub fn order(&self, arguments: &[&str]) -> String {
        let output = workstation(&[arguments, &["--provisioner-name", &self.provisioner()]].concat()).ok();
        println!("$ nfs-provisioner {}\n{output}", arguments.join(" "));
        output
    }

    /// Takes a snapshot, and gives its ID.
    #[track_caller]
    pub fn snapshot(&self, claim: &Claim) -> String {
        let taken = self.order(&["snapshots", "create", &claim.name, "-n", &claim.namespace, "--yes", "-o", "json"]);
        text(&serde_json::from_str::<Value>(&taken).expect("JSON")[0]["id"]).into()
    }

    /// Where a snapshot is on the server.
    pub fn snapshot_path(&self, claim: &Claim, id: &str) -> String {
        format!("{}/.nfs-provisioner-snapshots/{}/{}/{id}", self.export.path, claim.namespace, claim.name)
    }

    #[track_caller]
    pub fn ready(self) -> Self {
        self.await_ready();
        self
    }

    #[track_caller]
    pub fn await_ready(&self) {
        until(&format!("{} to be ready", self.name), || self.pod()["status"]["containerStatuses"][0]["ready"] == true);
    }

    /// The provisioner's pod, once it runs.
    #[track_caller]
    pub fn pod(&self) -> Value {
        let selector = format!("app.kubernetes.io/name=nfs-provisioner,release={}", self.name);
        let path = format!("/api/v1/namespaces/{}/pods?labelSelector={selector}", self.namespace);
        let runs = |pod: &Value| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null();
        eventually(&format!("the pod of {} to run", self.name), || API.list(&path).into_iter().find(runs))
    }

    pub fn http(&self, path: &str) -> Reply {
        let pod = self.pod();
        let name = text(&pod["metadata"]["name"]);
        API.request("GET", &format!("/api/v1/namespaces/{}/pods/{name}:8080/proxy{path}", self.namespace), None)
    }

    /// The value of a series that has no labels.
    pub fn metric(&self, name: &str) -> Option<f64> {
        let metrics = self.http("/metrics").ok();
        let start = format!("nfs_provisioner_{name} ");
        text(&metrics).lines().find_map(|line| line.strip_prefix(&start)?.parse().ok())
    }

    /// The `spec` of the one Lease in its namespace.
    pub fn lease(&self) -> Value {
        API.list(&format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", self.namespace))[0]["spec"].take()
    }

    /// Runs one of the binary's commands through `kubectl exec`.
    pub fn command(&self, arguments: &[&str]) -> Outcome {
        let deployment = format!("deployment/{}", self.name);
        kubectl(&[&["exec", "-n", &self.namespace, &deployment, "--", "nfs-provisioner"], arguments].concat())
    }

    pub fn provisioner(&self) -> String {
        format!("cluster.local/{}", self.name)
    }

    /// The StorageClass that the chart made.
    pub fn class(&self) -> Value {
        API.get(&format!("/apis/storage.k8s.io/v1/storageclasses/{}", self.name)).expect("the install made a class")
    }
}
