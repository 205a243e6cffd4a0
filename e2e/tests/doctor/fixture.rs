//! Installs the chart in a test environment, and gives the ways to run `doctor` on it.

use std::sync::Arc;

use e2e::{
    Cluster, Controller, Launch, TestEnv, chart_dir, eventually, merged, parse_yaml, path_of, run_with_input, text,
};
use serde_json::{Value, json};

use crate::nfs_server::NfsServer;

pub struct DoctorFixture {
    pub env: TestEnv,
    pub server: NfsServer,
    deployment: Value,
}

impl DoctorFixture {
    /// An install whose pod has not started.
    pub fn new() -> Self {
        Self::on(Cluster::shared(), json!({}))
    }

    /// `values` is a merge patch for the chart's values. The RBAC is the environment's.
    pub fn on(cluster: Arc<Cluster>, values: Value) -> Self {
        Self::in_env(TestEnv::on(cluster, &[]), values)
    }

    pub fn in_env(env: TestEnv, values: Value) -> Self {
        let server = NfsServer::start(&env.export.server_path);
        let base = json!({
            "nfs": {"server": "127.0.0.1", "path": env.export.server_path, "mountOptions": server.options("4.1")},
            "storageClass": {"name": env.id, "provisionerName": env.provisioner},
            "image": {"repository": "registry.test/ours"}, "localExport": true,
        });
        let mut helm = env.cluster.helm();
        helm.args(["template", &env.id]).arg(chart_dir()).args(["--namespace", &env.id, "--no-hooks", "--values=-"]);
        let mut objects = parse_yaml(&run_with_input(&mut helm, &merged(base, &values).to_string()).ok());
        objects.retain(|object| !env.rbac.iter().any(|made| made["kind"] == object["kind"]));
        let made: Vec<_> = objects.iter().map(|object| env.create(object)).collect();
        for claim in made.iter().filter(|object| object["kind"] == "PersistentVolumeClaim") {
            e2e::until("the root's claim to be Bound", || {
                env.api.get(&path_of(claim)).unwrap()["status"]["phase"] == "Bound"
            });
        }
        let deployment = made.into_iter().find(|object| object["kind"] == "Deployment").unwrap();
        let fixture = Self { env, server, deployment };
        fixture.pod();
        fixture
    }

    /// As `start`, and the controller has this variable, which the Deployment may lack.
    pub fn start_with(&self, variable: &str, value: &str) -> Controller {
        let controller = self.env.controller().env(variable, value).start();
        self.set_status(&self.pod(), json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}));
        controller
    }

    pub fn annotate_class(&self, parameter: &str, value: &str) {
        let annotations = json!({format!("nfs-provisioner/{parameter}"): value});
        self.env.api.patch(&self.env.class_path(), &json!({"metadata": {"annotations": annotations}}));
    }

    /// An install with a leading controller, and a pod that stands for it.
    pub fn running() -> (Self, Controller) {
        let fixture = Self::new();
        let controller = fixture.start();
        (fixture, controller)
    }

    pub fn start(&self) -> Controller {
        let controller = self.env.start();
        self.set_status(&self.pod(), json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}));
        controller
    }

    pub fn deployment_path(&self) -> String {
        path_of(&self.deployment)
    }

    /// The provisioner's pod.
    pub fn pod(&self) -> Value {
        let path = format!("/api/v1/namespaces/{0}/pods?labelSelector=release={0}", self.env.id);
        let pod = eventually("the provisioner's pod", || self.env.api.list(&path).pop());
        merged(pod, &json!({"apiVersion": "v1", "kind": "Pod"}))
    }

    pub fn set_status(&self, pod: &Value, status: Value) {
        self.env.api.patch(&format!("{}/status", path_of(pod)), &json!({"status": status}));
    }

    /// A tenant's pod, with a merge patch for its `spec`.
    pub fn pod_using(&self, claim: &str, name: &str, patch: Value) -> Value {
        let spec = json!({
            "containers": [{"name": "app", "image": "unused", "volumeMounts": [{"name": "data", "mountPath": "/data"}]}],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}],
            "terminationGracePeriodSeconds": 0,
        });
        let metadata = json!({"name": name, "namespace": self.env.id});
        self.env.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": merged(spec, &patch)}))
    }

    /// A further class of the install, with a merge patch.
    pub fn class(&self, suffix: &str, patch: Value) -> String {
        let name = format!("{}-{suffix}", self.env.id);
        let base = json!({"metadata": {"name": name}, "mountOptions": self.server.options("4.1")});
        self.env.class_with(merged(base, &patch));
        name
    }

    pub fn key(&self, claim: &str) -> String {
        format!("{}/{claim}", self.env.id)
    }

    /// Runs as from a workstation: with an administrator's kubeconfig, and no setting but the provisioner's name.
    pub fn workstation(&self) -> Launch<'_> {
        let unset =
            ["NFS_SERVER", "NFS_PATH", "MOUNT_PATH", "LOCAL_EXPORT", "POD_NAMESPACE", "POD_NAME", "USAGE_INTERVAL"];
        unset.into_iter().fold(self.env.controller().as_administrator(), Launch::without)
    }

    /// Leaves out other tests' claims, which seem to have no class if they are listed while their environment is cleared.
    #[track_caller]
    pub fn doctor(&self, launch: &Launch, arguments: &[&str]) -> Report {
        let mut report = Report::of(launch, arguments);
        report
            .findings
            .retain(|found| found["check"] != "class-missing" || text(&found["object"]).contains(&self.env.id));
        report
    }

    pub fn outside(&self, arguments: &[&str]) -> Report {
        self.doctor(&self.workstation(), arguments)
    }

    /// As under `kubectl exec`: the pod's variables, mount and token.
    pub fn inside(&self, arguments: &[&str]) -> Report {
        self.doctor(&self.env.controller(), arguments)
    }

    /// From a workstation that has mounted the export.
    pub fn mounted(&self, arguments: &[&str]) -> Report {
        self.doctor(&self.workstation().env("MOUNT_PATH", &self.env.export.dir), arguments)
    }
}

#[derive(Debug)]
pub struct Report {
    pub findings: Vec<Value>,
    pub notes: String,
    pub skipped: String,
    pub success: bool,
}

impl Report {
    #[track_caller]
    fn of(launch: &Launch, arguments: &[&str]) -> Self {
        let outcome = launch.run(&[&["doctor", "-o", "json"], arguments].concat());
        let report: Value = serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("no report: {outcome:?}"));
        let findings = report["findings"].as_array().unwrap().clone();
        assert_eq!(outcome.success, findings.iter().all(|finding| finding["severity"] == "warning"), "{report:#}");
        assert!(findings.iter().all(|finding| !text(&finding["fix"]).is_empty()), "{report:#}");
        Self {
            findings,
            notes: report["notes"].to_string(),
            skipped: report["skipped"].to_string(),
            success: outcome.success,
        }
    }

    /// Asserts that exactly these checks found something.
    #[track_caller]
    pub fn only(&self, checks: &[&str]) -> &Self {
        let mut found: Vec<_> = self.findings.iter().map(|finding| text(&finding["check"])).collect();
        found.sort_unstable();
        found.dedup();
        assert_eq!(found, checks, "{:#?}", self.findings);
        self
    }

    #[track_caller]
    pub fn fault(&self, check: &str, words: &[&str]) -> &Value {
        self.finding("fault", check, words)
    }

    #[track_caller]
    pub fn warning(&self, check: &str, words: &[&str]) -> &Value {
        self.finding("warning", check, words)
    }

    #[track_caller]
    fn finding(&self, severity: &str, check: &str, words: &[&str]) -> &Value {
        let found = self.findings.iter().find(|finding| {
            let told = ["object", "cause", "fix"].map(|field| text(&finding[field])).join(" ");
            finding["severity"] == severity && finding["check"] == check && words.iter().all(|word| told.contains(word))
        });
        found.unwrap_or_else(|| panic!("no {severity} {check} with {words:?} in {:#?}", self.findings))
    }
}

/// Runs printed commands in a shell, as their reader would.
#[track_caller]
pub fn paste(cluster: &Cluster, helm: &std::path::Path, commands: &str) {
    let folders = [helm, &e2e::kube_program("kubectl")].map(|program| program.with_file_name("").display().to_string());
    let mut shell = cluster.command("bash".as_ref());
    shell.env("PATH", format!("{}:/usr/bin:/bin", folders.join(":"))).current_dir(e2e::repository());
    run_with_input(shell.args(["-e", "-o", "pipefail"]), commands).ok();
}

impl DoctorFixture {
    /// Runs the kubectl command at the end of a finding's fix.
    #[track_caller]
    pub fn apply_fix(&self, finding: &Value) {
        let fix = text(&finding["fix"]);
        paste(&self.env.cluster, &e2e::kube_program("helm"), &fix[fix.find("kubectl ").expect("a command")..]);
    }
}
