//! Puts objects straight into etcd. Unlike the API server, that keeps their UIDs and status, and it is much faster.

use std::process::Command;

use serde_json::Value;

use crate::{Cluster, kube_program, path_of, run_with_input, text};

/// The most that etcd takes in one transaction.
const WRITES_AT_ONCE: usize = 128;

/// Stores PVs, claims or StorageClasses, as the API server gave them.
pub fn put_in_etcd(cluster: &Cluster, objects: impl IntoIterator<Item = Value>) {
    let mut writes = objects.into_iter().map(put_command).peekable();
    // The binder would take a claim that it saw before its PV for lost.
    cluster.without_controller_manager(|| {
        while writes.peek().is_some() {
            let batch: String = writes.by_ref().take(WRITES_AT_ONCE).collect();
            let mut etcdctl = Command::new(kube_program("etcdctl"));
            run_with_input(etcdctl.args(["--endpoints", &cluster.etcd_url, "txn"]), &format!("\n{batch}\n\n")).ok();
        }
    });
}

fn put_command(mut object: Value) -> String {
    object["metadata"]["resourceVersion"] = Value::Null;
    let api_path = path_of(&object);
    let resource = api_path.rsplit('/').nth(1).expect("a resource before the name");
    let namespace = object["metadata"]["namespace"].as_str().map(|name| format!("{name}/")).unwrap_or_default();
    let name = text(&object["metadata"]["name"]);
    let quoted = Value::from(object.to_string());
    format!("put /registry/{resource}/{namespace}{name} {quoted}\n")
}
