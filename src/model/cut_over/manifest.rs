//! The PV that a cut-over makes again. It is kept as JSON, so that no field is lost that this release does not know.

use serde_json::{Value, json};

use super::error::CutOverError;
use crate::model::{
    kubernetes::identity::Identity,
    paths::names::{FINALIZER, PROVISIONED_BY},
};

const PROTECTION: &str = "kubernetes.io/pv-protection";
const BETA_MOUNT_OPTIONS: &str = "volume.beta.kubernetes.io/mount-options";

pub fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

pub fn name(pv: &Value) -> &str {
    text(pv, "/metadata/name")
}

/// The server and the path.
pub fn source(pv: &Value) -> (&str, &str) {
    (text(pv, "/spec/nfs/server"), text(pv, "/spec/nfs/path"))
}

fn remove(object: &mut Value, pointer: &str, key: &str) {
    object.pointer_mut(pointer).and_then(Value::as_object_mut).map(|fields| fields.remove(key));
}

pub fn set(object: &mut Value, pointer: &str, key: &str, value: Value) {
    object.pointer_mut(pointer).and_then(Value::as_object_mut).map(|fields| fields.insert(key.into(), value));
}

/// A live PV as it can be created again.
pub fn reusable(pv: &Value) -> Result<Value, CutOverError> {
    let finalizers = pv["metadata"]["finalizers"].as_array().into_iter().flatten().filter_map(Value::as_str);
    if let Some(other) = finalizers.into_iter().find(|finalizer| ![FINALIZER, PROTECTION].contains(finalizer)) {
        return Err(CutOverError::Finalizer { pv: name(pv).into(), finalizer: other.into() });
    }
    let mut manifest =
        json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": pv["metadata"], "spec": pv["spec"]});
    for key in ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"] {
        remove(&mut manifest, "/metadata", key);
    }
    remove(&mut manifest, "/spec/claimRef", "resourceVersion");
    Ok(manifest)
}

/// `mount_options` replace the PV's own, if they are given.
pub fn relocated(manifest: &Value, server: &str, path: &str, mount_options: Option<&[String]>) -> Value {
    let mut manifest = manifest.clone();
    set(&mut manifest, "/spec/nfs", "server", server.into());
    set(&mut manifest, "/spec/nfs", "path", path.into());
    if let Some(options) = mount_options {
        remove(&mut manifest, "/metadata/annotations", BETA_MOUNT_OPTIONS);
        set(&mut manifest, "/spec", "mountOptions", options.into());
    }
    manifest
}

/// Whoever can write to the export can forge an intent, which must not get them a PV of any other kind or place.
pub fn is_ours(manifest: &Value, identity: &Identity) -> bool {
    let (server, path) = source(manifest);
    let mut exports = [&identity.address].into_iter().chain(identity.address.former.as_deref());
    let provisioner = manifest["metadata"]["annotations"][PROVISIONED_BY].as_str().unwrap_or_default();
    exports.any(|export| export.locate(server, path).is_ok()) && identity.answers_to(provisioner)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::identity;

    fn pv() -> Value {
        json!({
            "metadata": {
                "name": "a", "uid": "1", "resourceVersion": "2", "finalizers": [PROTECTION], "labels": {"team": "x"},
                "annotations": {PROVISIONED_BY: identity().provisioner, BETA_MOUNT_OPTIONS: "vers=3"},
            },
            "spec": {"nfs": {"server": "nas", "path": "/srv/nfs/a", "readOnly": true}, "claimRef": {"uid": "3"}, "new": 1},
            "status": {"phase": "Bound"},
        })
    }

    #[test]
    fn a_pv_keeps_all_but_its_place_and_its_identity() {
        let moved = relocated(&reusable(&pv()).unwrap(), "new", "/b", Some(&["vers=4".into()]));
        let metadata = json!({
            "name": "a", "finalizers": [PROTECTION], "labels": {"team": "x"}, "annotations": {PROVISIONED_BY: identity().provisioner},
        });
        let nfs = json!({"server": "new", "path": "/b", "readOnly": true});
        let spec = json!({"nfs": nfs, "claimRef": {"uid": "3"}, "new": 1, "mountOptions": ["vers=4"]});
        assert_eq!(moved, json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec}));
    }

    #[test]
    fn only_our_own_pv_on_our_own_export_is_made() {
        assert!(is_ours(&pv(), &identity()));
        assert!(!is_ours(&relocated(&pv(), "other", "/srv/nfs/a", None), &identity()));
        assert!(!is_ours(&relocated(&pv(), "nas", "/etc", None), &identity()));
        assert!(!is_ours(&json!({"metadata": pv()["metadata"], "spec": {"hostPath": {"path": "/"}}}), &identity()));
        assert!(!is_ours(&json!({"spec": pv()["spec"]}), &identity()) && !is_ours(&json!(5), &identity()));
    }
}
