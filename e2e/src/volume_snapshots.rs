//! Minimal CRDs for VolumeSnapshots, and the part that a cluster's snapshot-controller plays.

use serde_json::{Value, json};

use crate::{Api, TestEnv, Volume, eventually, merged, path_of, text, until};

const GROUP: &str = "snapshot.storage.k8s.io";
const FINALIZER: &str = "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection";

pub fn install_snapshot_crds(api: &Api) {
    for (kind, scope) in [("VolumeSnapshot", "Namespaced"), ("VolumeSnapshotContent", "Cluster")] {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let definition = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{GROUP}"), "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"}},
            "spec": {
                "group": GROUP, "scope": scope, "names": {"kind": kind, "plural": plural},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
            },
        });
        // Another test may have made it.
        api.request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", Some(&definition));
        until("the CRD to be served", || api.request("GET", &format!("/apis/{GROUP}/v1/{plural}"), None).status == 200);
    }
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
        self.bound_snapshot(&volume.claim.namespace, name, merged(source, &patch))
    }

    /// A pre-provisioned one, with the policy Delete. `patch` changes its content.
    pub fn imported_snapshot(&self, namespace: &str, name: &str, id: &str, patch: Value) -> VolumeSnapshot<'_> {
        self.bound_snapshot(namespace, name, merged(json!({"spec": {"source": {"snapshotHandle": id}}}), &patch))
    }

    fn bound_snapshot(&self, namespace: &str, name: &str, patch: Value) -> VolumeSnapshot<'_> {
        let version = format!("{GROUP}/v1");
        let metadata = json!({"name": name, "namespace": namespace});
        let snapshot = self.create(&json!({"apiVersion": version, "kind": "VolumeSnapshot", "metadata": metadata}));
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
