//! The chart's ServiceAccount and RBAC, which are the only access that the controller gets in tests.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Mutex;

use serde_json::Value;

use crate::{chart_dir, kube_program, parse_yaml, run, text};

const PLACEHOLDER: &str = "placeholder-id";
const KINDS: [&str; 5] = ["ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"];

pub fn provisioner_name(id: &str) -> String {
    format!("e2e.test/{id}")
}

/// The objects of a release named `id` in the namespace `id`. `values` are further arguments of `--set`.
pub fn render(id: &str, values: &[&str]) -> Vec<Value> {
    // Helm is slow to start, so each set of values is rendered once.
    static RENDERED: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());
    let provisioner = format!("storageClass.provisionerName={}", provisioner_name(PLACEHOLDER));
    let required = ["nfs.server=127.0.0.1", "nfs.path=/export", "image.repository=localhost/unused", &provisioner];
    let values = [&required, values].concat().join(",");
    let mut rendered = RENDERED.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
    let yaml = rendered.entry(values).or_insert_with_key(|values| {
        let mut helm = Command::new(kube_program("helm"));
        helm.args(["template", PLACEHOLDER]).arg(chart_dir()).args(["--namespace", PLACEHOLDER, "--set", values]);
        run(helm.env("KUBECONFIG", "/dev/null")).ok()
    });
    let mut objects = parse_yaml(&yaml.replace(PLACEHOLDER, id));
    // The node plugin has an account too.
    let is_provisioners = |object: &Value| object["metadata"]["labels"]["app.kubernetes.io/name"] == "nfs-provisioner";
    objects.retain(|object| KINDS.contains(&text(&object["kind"])) && is_provisioners(object));
    for object in objects.iter_mut().filter(|object| !text(&object["kind"]).starts_with("Cluster")) {
        object["metadata"]["namespace"] = id.into();
    }
    objects
}
