//! A Helm release on the shared control plane. No kubelet starts its pod, so the test runs the binary itself.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use e2e::{Launch, Outcome, TestEnv, chart_dir, kube_program, repository, run, text, tool, until};
use serde_json::{Value, json};

use crate::rendered::{file_with, name_of, pod_of, variables_of};

pub const IMAGE: &str = "registry.test/ours";

pub fn helm3() -> PathBuf {
    tool("helm3", "helm")
}

pub fn helm4() -> PathBuf {
    tool("kube", "helm")
}

pub fn fixture(name: &str) -> PathBuf {
    repository().join("e2e/tests/chart/fixtures").join(name)
}

/// A page of docs/ with each command on one line, and its placeholders filled in.
pub fn page(name: &str, placeholders: &[(&str, &str)]) -> String {
    let page = fs::read_to_string(repository().join("docs").join(name)).unwrap().replace("\\\n", "");
    let common = [("charts/nfs-provisioner", "CHART"), ("REGISTRY/nfs-provisioner", IMAGE)];
    common.iter().chain(placeholders).fold(page, |page, (placeholder, value)| page.replace(placeholder, value))
}

pub struct Release<'a> {
    pub env: &'a TestEnv,
    pub name: String,
    helm: PathBuf,
}

impl<'a> Release<'a> {
    pub fn new(env: &'a TestEnv) -> Self {
        Self::using(env, kube_program("helm"))
    }

    pub fn using(env: &'a TestEnv, helm: PathBuf) -> Self {
        Self { env, name: format!("r{}", env.id), helm }
    }

    /// `helm VERB RELEASE` in the environment's namespace.
    pub fn helm(&self, verb: &str) -> Command {
        let mut command = self.env.cluster.command(&self.helm);
        command.args([verb, &self.name, "--namespace", &self.env.id]);
        command
    }

    /// Like `helm VERB RELEASE`, with a chart, and the environment's export and class as values.
    pub fn with_chart(&self, verb: &str, chart: &Path) -> Command {
        let nfs = json!({"server": "127.0.0.1", "path": self.env.export.server_path});
        let values = json!({"nfs": nfs, "storageClass": {"name": self.env.id}});
        let mut command = self.helm(verb);
        command.arg(chart).arg("-f").arg(file_with(&values.to_string()));
        command
    }

    /// Installs our chart. `values` are as for `--set`.
    pub fn install(&self, values: &str) -> Outcome {
        run(self
            .with_chart("install", &chart_dir())
            .args([format!("--set=image.repository={IMAGE}"), format!("--set={values}")]))
    }

    /// Upgrades to our chart, keeping the release's values.
    pub fn upgrade(&self, values: &str, flags: &[&str]) -> Outcome {
        run(self.helm("upgrade").arg(chart_dir()).args(["--reset-then-reuse-values", "--set", values]).args(flags))
    }

    /// Upgrades as `upgrade` does, with the flags that a refusal says to add.
    #[track_caller]
    pub fn upgrade_as_told(&self, values: &str, refusal: &str) -> String {
        let flags = refusal.lines().find(|line| line.starts_with("  --set"));
        let flags = flags.unwrap_or_else(|| panic!("no flags to add:\n{refusal}"));
        let command = format!("helm upgrade {} CHART --namespace {}", self.name, self.env.id);
        self.paste(&format!("{command} --reset-then-reuse-values --set '{values}' {flags}"), "helm upgrade")
    }

    pub fn list(&self, group: &str, resource: &str) -> Vec<Value> {
        self.env
            .api
            .list(&format!("/{group}/namespaces/{}/{resource}?labelSelector=release={}", self.env.id, self.name))
    }

    #[track_caller]
    pub fn deployment(&self) -> Value {
        let mut deployments = self.list("apis/apps/v1", "deployments");
        assert_eq!(deployments.len(), 1, "the release's Deployments");
        deployments.remove(0)
    }

    pub fn class(&self) -> Value {
        self.env.api.get(&self.env.class_path()).expect("the release's class")
    }

    /// Waits until the claim that the pod mounts is Bound, and gives its PV.
    #[track_caller]
    pub fn root_volume(&self) -> Value {
        let deployment = self.deployment();
        let name = text(&pod_of(&deployment)["volumes"][0]["persistentVolumeClaim"]["claimName"]);
        let claim = e2e::Claim { namespace: self.env.id.clone(), name: name.into(), uid: String::new() };
        self.env.bound(&claim).pv
    }

    /// Waits until the release has exactly this many pods, all of this image.
    #[track_caller]
    pub fn await_pods(&self, count: usize, image: &str) {
        until(&format!("{count} pods of {image}"), || {
            let pods = self.list("api/v1", "pods");
            pods.len() == count && pods.iter().all(|pod| text(&pod["spec"]["containers"][0]["image"]).contains(image))
        });
    }

    pub fn controller(&self) -> Launch<'a> {
        controller_of(self.env, &self.deployment())
    }

    /// Runs the line of `message` that starts with `start` in a shell, as its reader would.
    #[track_caller]
    pub fn paste(&self, message: &str, start: &str) -> String {
        let line = message.lines().map(str::trim).find(|line| line.starts_with(start));
        let line = line.unwrap_or_else(|| panic!("no line starts with {start:?}:\n{message}"));
        let folders = [self.helm.clone(), kube_program("kubectl")].map(|program| program.with_file_name(""));
        let path = format!("{}:{}:/usr/bin:/bin", folders[0].display(), folders[1].display());
        let mut shell = self.env.cluster.command(Path::new("bash"));
        shell.env("PATH", path).env("CHART", chart_dir());
        run(shell.args(["-o", "pipefail", "-c", &line.replace(" CHART ", " \"$CHART\" ")])).ok()
    }
}

/// The binary with a Deployment's variables and ServiceAccount, on the environment's folder.
pub fn controller_of<'a>(env: &'a TestEnv, deployment: &Value) -> Launch<'a> {
    let namespace = text(&deployment["metadata"]["namespace"]);
    let token = env.cluster.token(namespace, text(&pod_of(deployment)["serviceAccountName"]));
    let launch = env
        .controller()
        .env("KUBECONFIG", env.cluster.kubeconfig_with(&env.api.url, &token, namespace))
        .env("POD_NAMESPACE", namespace)
        .env("POD_NAME", name_of(deployment));
    let variables = variables_of(deployment).into_iter().filter(|(name, _)| *name != "MOUNT_PATH");
    variables.fold(launch, |launch, (name, value)| launch.env(name, value))
}
