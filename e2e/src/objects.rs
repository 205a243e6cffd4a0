//! Kubernetes objects as plain JSON.

use serde_json::Value;

pub const FINALIZER: &str = "external-provisioner.volume.kubernetes.io/finalizer";

/// `base` after a JSON merge patch, in which `null` removes a field.
pub fn merged(mut base: Value, patch: &Value) -> Value {
    json_patch::merge(&mut base, patch);
    base
}

/// A string field, or nothing if it is absent.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The `server` and `path` of a PV of either kind.
pub fn source_of(pv: &Value) -> Value {
    let Some(attributes) = pv.pointer("/spec/csi/volumeAttributes") else { return pv["spec"]["nfs"].clone() };
    let path = format!("{}/{}", text(&attributes["share"]), text(&attributes["subDir"]));
    serde_json::json!({"server": attributes["server"], "path": path.trim_end_matches('/')})
}

/// The documents of a YAML stream that are not empty.
#[track_caller]
pub fn parse_yaml(yaml: &str) -> Vec<Value> {
    let documents: Vec<Value> =
        serde_saphyr::from_multiple(yaml).unwrap_or_else(|error| panic!("not YAML ({error}):\n{yaml}"));
    documents.into_iter().filter(|document| !document.is_null()).collect()
}
