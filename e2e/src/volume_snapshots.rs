//! Minimal CRDs for VolumeSnapshots, and the part that a cluster's snapshot-controller plays.

use serde_json::{Value, json};

use crate::{Api, TestEnv, Volume, eventually, merged, path_of, text, until};

const GROUP: &str = "snapshot.storage.k8s.io";
const FINALIZER: &str = "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection";

pub fn install_snapshot_crds(api: &Api) {
    install_crd(api, GROUP, "VolumeSnapshot", "Namespaced", "v1");
    install_crd(api, GROUP, "VolumeSnapshotContent", "Cluster", "v1");
    install_crd(api, GROUP, "VolumeSnapshotClass", "Cluster", "v1");
}

impl Api {
    /// Gives the CRD's API path.
    pub fn install_group_snapshot_crd(&self, version: &str) -> String {
        install_crd(self, "groupsnapshot.storage.k8s.io", "VolumeGroupSnapshotContent", "Cluster", version)
    }
}

/// A CRD whose objects may have any field. Gives its API path.
fn install_crd(api: &Api, group: &str, kind: &str, scope: &str, version: &str) -> String {
    let plural = format!("{}{}", kind.to_lowercase(), if kind.ends_with('s') { "es" } else { "s" });
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"}},
        "spec": {
            "group": group, "scope": scope, "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
        },
    });
    // Another test may have made it.
    api.request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", Some(&definition));
    until("the CRD to be served", || {
        api.request("GET", &format!("/apis/{group}/{version}/{plural}"), None).status == 200
    });
    path_of(&definition)
}

/// A VolumeSnapshot and the content that it is bound to.
pub struct VolumeSnapshot<'a> {
    env: &'a TestEnv,
    pub path: String,
    pub content_path: String,
    pub content_uid: String,
}

impl TestEnv {
    /// One of a volume, with the policy Delete. `patch` changes its content.
    pub fn volume_snapshot(&self, name: &str, volume: &Volume, patch: Value) -> VolumeSnapshot<'_> {
        let source = json!({"spec": {"source": {"volumeHandle": volume.pv["spec"]["csi"]["volumeHandle"]}}});
        self.bound_snapshot(&volume.claim.namespace, name, Some(&volume.claim.name), merged(source, &patch))
    }

    /// A pre-provisioned one, with the policy Delete. `patch` changes its content.
    pub fn imported_snapshot(&self, namespace: &str, name: &str, id: &str, patch: Value) -> VolumeSnapshot<'_> {
        self.bound_snapshot(namespace, name, None, merged(json!({"spec": {"source": {"snapshotHandle": id}}}), &patch))
    }

    fn bound_snapshot(&self, namespace: &str, name: &str, claim: Option<&str>, patch: Value) -> VolumeSnapshot<'_> {
        let version = format!("{GROUP}/v1");
        let metadata = json!({"name": name, "namespace": namespace});
        let spec = json!({"source": {"persistentVolumeClaimName": claim}});
        let snapshot =
            self.create(&json!({"apiVersion": version, "kind": "VolumeSnapshot", "metadata": metadata, "spec": spec}));
        let content_name = format!("snapcontent-{}", text(&snapshot["metadata"]["uid"]));
        let content = json!({
            "apiVersion": version, "kind": "VolumeSnapshotContent", "metadata": {"name": content_name, "finalizers": [FINALIZER]},
            "spec": {
                "driver": self.driver, "deletionPolicy": "Delete",
                "volumeSnapshotRef": merged(metadata, &json!({"uid": snapshot["metadata"]["uid"]})),
            },
        });
        let content = self.create(&merged(content, &patch));
        let path = path_of(&snapshot);
        self.api.patch(&format!("{path}/status"), &json!({"status": {"boundVolumeSnapshotContentName": content_name}}));
        VolumeSnapshot {
            env: self,
            path,
            content_path: path_of(&content),
            content_uid: text(&content["metadata"]["uid"]).into(),
        }
    }
}

impl VolumeSnapshot<'_> {
    pub fn content(&self) -> Value {
        self.env.api.get(&self.content_path).unwrap_or_default()
    }

    pub fn is_being_created(&self) -> bool {
        self.content()["metadata"]["annotations"]["snapshot.storage.kubernetes.io/volumesnapshot-being-created"]
            == "yes"
    }

    pub fn is_ready(&self) -> bool {
        self.content()["status"]["readyToUse"] == true && !self.is_being_created()
    }

    /// Waits until the content is ready, copies its status to the VolumeSnapshot, and gives its handle.
    #[track_caller]
    pub fn ready(&self) -> String {
        until("the content to be ready", || self.is_ready());
        let status = self.content()["status"].take();
        let copied = json!({"status": {"readyToUse": true, "restoreSize": status["restoreSize"].to_string()}});
        self.env.api.patch(&format!("{}/status", self.path), &copied);
        text(&status["snapshotHandle"]).into()
    }

    /// Waits until the content has an error with these words.
    #[track_caller]
    pub fn failed(&self, words: &str) {
        let has_error = |status: &Value| text(&status["error"]["message"]).contains(words);
        let status = eventually(words, || Some(self.content()["status"].take()).filter(has_error));
        assert!(status["readyToUse"] == false && status["error"]["time"].is_string(), "{status}");
    }

    /// Deletes the VolumeSnapshot while a Pending claim names it. The snapshot-controller then keeps it, and neither
    /// updates its status nor deletes its content.
    pub fn delete_while_awaited(&self) {
        let finalizer = "snapshot.storage.kubernetes.io/volumesnapshot-as-source-protection";
        self.env.api.patch(&self.path, &json!({"metadata": {"finalizers": [finalizer]}}));
        self.env.api.delete(&self.path);
    }

    /// Waits until the content is gone, which lets the snapshot-controller release the deleted VolumeSnapshot.
    #[track_caller]
    pub fn given_up(&self) {
        self.gone();
        self.env.api.patch(&self.path, &json!({"metadata": {"finalizers": null}}));
    }

    /// Deletes both objects, and does not wait.
    pub fn delete(&self) {
        self.env.api.delete(&self.path);
        let mark = json!({"snapshot.storage.kubernetes.io/volumesnapshot-being-deleted": "yes"});
        self.env.api.patch(&self.content_path, &json!({"metadata": {"annotations": mark}}));
        self.env.api.delete(&self.content_path);
    }

    #[track_caller]
    pub fn gone(&self) {
        until("the content to be gone", || self.content().is_null());
    }
}
