//! The PV that a cut-over makes again. It is kept as JSON, so that no field is lost that this release does not know.

use serde::Deserialize;
use serde_json::{Value, json};

use super::error::CutOverError;
use crate::model::{
    csi::{
        attributes::{self, AttributeMap},
        erasure::is_nfs_driver,
    },
    kubernetes::identity::Identity,
    paths::{
        address::{Address, Unserved},
        export_path::ExportPath,
        exports::Location,
        names::{BETA_MOUNT_OPTIONS, FINALIZER, PROVISIONED_BY, fresh_id},
    },
    snapshots::read_only::mount_options,
};

const PROTECTION: &str = "kubernetes.io/pv-protection";
pub const ATTRIBUTES: &str = "/spec/csi/volumeAttributes";

pub fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

pub fn name(pv: &Value) -> &str {
    text(pv, "/metadata/name")
}

/// The server and the path.
pub fn source(pv: &Value) -> (String, String) {
    let of_driver = pv.pointer(ATTRIBUTES).and_then(|map| attributes::source(&AttributeMap::deserialize(map).ok()?));
    of_driver.unwrap_or_else(|| (text(pv, "/spec/nfs/server").into(), text(pv, "/spec/nfs/path").into()))
}

pub fn remove(object: &mut Value, pointer: &str, key: &str) {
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
pub fn relocated(manifest: &Value, address: &Address, path: &ExportPath, mount_options: Option<&[String]>) -> Value {
    let mut manifest = manifest.clone();
    set(&mut manifest, "/spec/nfs", "server", address.server.as_str().into());
    set(&mut manifest, "/spec/nfs", "path", address.server_path(path).into());
    for (key, value) in attributes::place(address, path) {
        set(&mut manifest, ATTRIBUTES, key, value.into());
    }
    if let Some(options) = mount_options {
        remove(&mut manifest, "/metadata/annotations", BETA_MOUNT_OPTIONS);
        set(&mut manifest, "/spec", "mountOptions", options.into());
    }
    if manifest["spec"]["volumeMode"] == "Block" {
        let options = Vec::<String>::deserialize(&manifest["spec"]["mountOptions"]).unwrap_or_default();
        set(&mut manifest, ATTRIBUTES, attributes::MOUNT_OPTIONS, options.join(",").into());
    }
    manifest
}

/// No node may take the mount that it has of a `csi` PV for one of the new data.
pub fn with_fresh_handle(mut manifest: Value) -> Value {
    let handle = attributes::handle(name(&manifest), &fresh_id());
    set(&mut manifest, "/spec/csi", "volumeHandle", handle.into());
    manifest
}

/// Whoever can write to the export can forge an intent, which must not get them a PV of any other kind or place.
pub fn is_ours(manifest: &Value, identity: &Identity) -> bool {
    let (server, path) = source(manifest);
    let provisioner = manifest["metadata"]["annotations"][PROVISIONED_BY].as_str().unwrap_or_default();
    let has_our_name = match manifest["spec"]["csi"].is_null() {
        true => identity.answers_to(provisioner),
        false => identity.is_driver(text(manifest, "/spec/csi/driver")),
    };
    let is_on_an_export = match identity.exports.locate(&server, &path) {
        Err(Unserved::Snapshot(_)) => {
            Vec::deserialize(&manifest["spec"]["mountOptions"]).is_ok_and(|it| it == mount_options(&it))
        }
        located => located.is_ok(),
    };
    is_on_an_export && has_our_name
}

/// As `is_ours`, for the PV of another NFS driver that `adopt` may have to put back. That driver erases nothing of it.
pub fn is_disarmed(manifest: &Value, identity: &Identity) -> bool {
    let (server, path) = source(manifest);
    let is_plain = |(key, _): (&String, &Value)| !key.contains("Secret");
    identity.exports.locate(&server, &path).is_ok()
        && text(manifest, "/spec/persistentVolumeReclaimPolicy") == "Retain"
        && is_nfs_driver(text(manifest, "/spec/csi/driver"))
        && manifest["spec"]["csi"].as_object().is_some_and(|fields| fields.iter().all(is_plain))
}

/// A directory's PV as one of this `provisioner`: a `csi` PV if that is our driver, and otherwise an in-tree one.
pub fn of_kind(mut manifest: Value, provisioner: &str, identity: &Identity, at: &Location, gid: Option<u32>) -> Value {
    let address = &identity.exports.get(at.export).address;
    let is_read_only = ["nfs", "csi"].iter().any(|kind| manifest["spec"][kind]["readOnly"] == true);
    let (kind, mut source) = match identity.is_driver(provisioner) {
        true => {
            ("csi", json!({"driver": provisioner, "volumeAttributes": attributes::write(address, &at.path, None, gid)}))
        }
        false => ("nfs", json!({"server": address.server, "path": address.server_path(&at.path)})),
    };
    if is_read_only {
        source["readOnly"] = true.into();
    }
    ["nfs", "csi"].iter().for_each(|kind| remove(&mut manifest, "/spec", kind));
    set(&mut manifest, "/spec", kind, source);
    manifest["metadata"]["annotations"][PROVISIONED_BY] = provisioner.into();
    manifest
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{identity, path};

    fn export(server: &str, path: &str) -> Address {
        Address::new(server.into(), path.into(), Vec::new())
    }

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
        let moved = relocated(&reusable(&pv()).unwrap(), &export("new", "/"), &path("b"), Some(&["vers=4".into()]));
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
        assert!(!is_ours(&relocated(&pv(), &export("other", "/srv/nfs"), &path("a"), None), &identity()));
        assert!(!is_ours(&relocated(&pv(), &export("nas", "/"), &path("etc"), None), &identity()));
        let of_driver = |driver: &str| {
            let mut pv = if driver == "nfs.example.com" { json!({}) } else { pv() };
            pv["spec"] = json!({"csi": {"driver": driver, "volumeAttributes": {"server": "nas", "share": "/srv/nfs"}}});
            is_ours(&pv, &identity())
        };
        assert_eq!(["nfs.example.com", "hostpath.csi.k8s.io"].map(of_driver), [true, false]);
        assert!(!is_ours(&json!({"metadata": pv()["metadata"], "spec": {"hostPath": {"path": "/"}}}), &identity()));
        assert!(!is_ours(&json!({"spec": pv()["spec"]}), &identity()) && !is_ours(&json!(5), &identity()));
    }
}
