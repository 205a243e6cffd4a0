//! A tenant's pod, which idles so that a test can run commands in it.

use e2e::{Outcome, merged, path_of, text};
use serde_json::{Value, json};

use super::{API, BUSYBOX, Tenant, Volume, kubectl, until};

pub struct Pod {
    pub namespace: String,
    name: String,
    path: String,
}

/// Mounts each volume at `/NAME`. It passes Pod Security `restricted` unless the user is root.
pub fn pod_spec(user: u32, volumes: &[&str]) -> Value {
    let mounts: Vec<_> = volumes.iter().map(|name| json!({"name": name, "mountPath": format!("/{name}")})).collect();
    json!({
        "terminationGracePeriodSeconds": 1, "automountServiceAccountToken": false,
        "securityContext": {
            "runAsUser": user, "runAsGroup": user, "runAsNonRoot": user != 0,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [{
            "name": "shell", "image": BUSYBOX, "volumeMounts": mounts,
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        }],
    })
}

impl Tenant {
    /// Creates a pod with each claim at `/NAME`, and does not wait for it.
    #[track_caller]
    pub fn pod(&self, name: &str, user: u32, claims: &[&str]) -> Pod {
        self.pod_with(name, user, claims, json!({}))
    }

    /// `patch` is a merge patch for the pod's `spec`.
    #[track_caller]
    pub fn pod_with(&self, name: &str, user: u32, claims: &[&str], patch: Value) -> Pod {
        self.pod_changed(name, user, claims, |spec| *spec = merged(spec.take(), &patch))
    }

    /// `change` is given the pod's `spec`.
    #[track_caller]
    pub fn pod_changed(&self, name: &str, user: u32, claims: &[&str], change: impl FnOnce(&mut Value)) -> Pod {
        let mut spec = pod_spec(user, claims);
        spec["volumes"] =
            claims.iter().map(|c| json!({"name": c, "persistentVolumeClaim": {"claimName": c}})).collect();
        change(&mut spec);
        let metadata = json!({"name": name, "namespace": self.name});
        API.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}));
        self.pod_named(name)
    }

    /// Its pods have a claim of this class at `/VOLUME`.
    pub fn stateful_set(&self, name: &str, replicas: u32, volume: &str, class: &str) {
        self.stateful_set_with(name, replicas, volume, class, |_| {});
    }

    /// `change` is given the pods' `spec`.
    pub fn stateful_set_with(
        &self,
        name: &str,
        replicas: u32,
        volume: &str,
        class: &str,
        change: impl FnOnce(&mut Value),
    ) {
        let labels = json!({"app": name});
        let mut spec = pod_spec(1000, &[volume]);
        change(&mut spec);
        API.create(&json!({
            "apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": name, "namespace": self.name},
            "spec": {
                "replicas": replicas, "podManagementPolicy": "Parallel", "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": spec},
                "volumeClaimTemplates": [{"metadata": {"name": volume}, "spec": {
                    "storageClassName": class, "accessModes": ["ReadWriteOnce"],
                    "resources": {"requests": {"storage": "1Gi"}},
                }}],
            },
        }));
    }

    pub fn pod_named(&self, name: &str) -> Pod {
        let path =
            path_of(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": self.name}}));
        Pod { namespace: self.name.clone(), name: name.into(), path }
    }
}

impl Pod {
    pub fn object(&self) -> Value {
        API.get(&self.path).unwrap_or_default()
    }

    /// Waits until the pod runs, and runs a script in it.
    #[track_caller]
    pub fn run(&self, script: &str) -> Outcome {
        until(&format!("pod {} to run", self.name), || self.object()["status"]["phase"] == "Running");
        kubectl(&["exec", "--namespace", &self.namespace, &self.name, "--", "sh", "-ec", script])
    }

    pub fn uid(&self) -> String {
        text(&self.object()["metadata"]["uid"]).into()
    }

    /// Where its node has mounted a volume of the node plugin for it.
    pub fn mount_of(&self, volume: &Volume) -> String {
        format!("/var/lib/kubelet/pods/{}/volumes/kubernetes.io~csi/{}/mount", self.uid(), volume.claim.pv_name())
    }

    /// Deletes it, and waits until it is gone or has been replaced. Kubelet unmounts its volumes before that.
    #[track_caller]
    pub fn end(&self) {
        let uid = self.uid();
        self.delete();
        until(&format!("pod {} to end", self.name), || self.uid() != uid);
    }

    /// Asks for deletion and does not wait.
    pub fn delete(&self) {
        API.delete(&self.path);
    }
}
