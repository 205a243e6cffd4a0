//! One test's namespace, with its classes, claims and pods.

use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use e2e::{Claim, merged, text};
use serde_json::{Value, json};

use super::{API, Export, Install, create_namespace, eventually, kubectl, on_node, until};

static NODE: RwLock<()> = RwLock::new(());

enum NodeGuard {
    Shared { _guard: RwLockReadGuard<'static, ()> },
    Alone { _guard: RwLockWriteGuard<'static, ()> },
}

pub struct Tenant {
    pub name: String,
    _node: NodeGuard,
}

pub struct Volume {
    pub claim: Claim,
    pub uid: String,
    /// Its directory on the server.
    pub path: String,
    pub pv: Value,
}

impl Volume {
    pub fn api_path(&self) -> String {
        e2e::path_of(&self.pv)
    }

    /// Runs a script in its directory, on the server.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        on_node(&format!("cd {}\n{script}", self.path))
    }

    /// Deletes the claim and waits until the PV is gone.
    #[track_caller]
    pub fn reclaim(&self) {
        API.delete(&self.claim.api_path());
        self.gone();
    }

    #[track_caller]
    pub fn gone(&self) {
        until(&format!("the PV of {} to be gone", self.claim.name), || API.get(&self.api_path()).is_none());
    }

    /// Where its archive is on the server.
    pub fn archive(&self) -> String {
        let (parent, name) = self.path.rsplit_once('/').expect("the path is absolute");
        format!("{parent}/archived-{name}")
    }
}

impl Tenant {
    pub fn new(name: &str) -> Self {
        Self::with(name, NodeGuard::Shared { _guard: NODE.read().unwrap_or_else(PoisonError::into_inner) })
    }

    /// For a test that disturbs or times the whole node: no other runs meanwhile.
    pub fn alone(name: &str) -> Self {
        Self::with(name, NodeGuard::Alone { _guard: NODE.write().unwrap_or_else(PoisonError::into_inner) })
    }

    fn with(name: &str, node: NodeGuard) -> Self {
        create_namespace(name);
        Self { name: name.into(), _node: node }
    }

    /// A provisioner of its own, with the tenant's name, which may not be ready yet.
    #[track_caller]
    pub fn install(&self, export: Export, values: Value) -> Install {
        Install::helm(&self.name, &self.name, export, values)
    }

    /// Makes a class like the install's own but for its parameters, and gives its name.
    pub fn class(&self, install: &Install, parameters: Value) -> String {
        let model = install.class();
        let name = format!("{}-{}", self.name, fastrand::u32(..));
        API.create(&json!({
            "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name},
            "provisioner": model["provisioner"], "mountOptions": model["mountOptions"], "parameters": parameters,
        }));
        name
    }

    #[track_caller]
    pub fn claim(&self, name: &str, class: &str) -> Claim {
        self.claim_with(name, class, json!({}))
    }

    /// Creates a ReadWriteMany claim of 1Gi, changed by a merge patch.
    #[track_caller]
    pub fn claim_with(&self, name: &str, class: &str, patch: Value) -> Claim {
        let claim = json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name, "namespace": self.name},
            "spec": {
                "storageClassName": class, "accessModes": ["ReadWriteMany"],
                "resources": {"requests": {"storage": "1Gi"}},
            },
        });
        let uid = text(&API.create(&merged(claim, &patch))["metadata"]["uid"]).into();
        Claim { namespace: self.name.clone(), name: name.into(), uid }
    }

    #[track_caller]
    pub fn clone_of(&self, source: &Volume, name: &str) -> Claim {
        let from = json!({"spec": {"dataSource": {"kind": "PersistentVolumeClaim", "name": source.claim.name}}});
        self.claim_with(name, text(&source.pv["spec"]["storageClassName"]), from)
    }

    /// Creates a claim and waits until it is Bound.
    #[track_caller]
    pub fn volume(&self, name: &str, class: &str) -> Volume {
        self.claim(name, class);
        self.bound(name)
    }

    /// The claim's volume, if it is Bound now.
    pub fn volume_of(&self, name: &str) -> Option<Volume> {
        let mut claim = Claim { namespace: self.name.clone(), name: name.into(), uid: String::new() };
        let object = API.get(&claim.api_path()).filter(|object| object["status"]["phase"] == "Bound")?;
        claim.uid = text(&object["metadata"]["uid"]).into();
        let pv = API.get(&format!("/api/v1/persistentvolumes/{}", text(&object["spec"]["volumeName"])))?;
        let uid = text(&pv["metadata"]["uid"]).into();
        let path = text(&e2e::source_of(&pv)["path"]).into();
        Some(Volume { claim, uid, path, pv })
    }

    #[track_caller]
    pub fn bound(&self, name: &str) -> Volume {
        eventually(&format!("claim {name} to be Bound"), || self.volume_of(name))
    }

    pub fn kubectl(&self, arguments: &[&str]) -> e2e::Outcome {
        kubectl(&[&["--namespace", &self.name], arguments].concat())
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = ["logs", "--selector=app.kubernetes.io/name=nfs-provisioner", "--tail=40"];
            let plugins = ["logs", "--selector=app.kubernetes.io/name=nfs-provisioner-node", "--tail=40"];
            let state =
                [&["get", "pods,pvc"][..], &["events"], &logs, &plugins].map(|query| self.kubectl(query).stdout);
            eprintln!("--- namespace {}\n{}", self.name, state.join("\n"));
        }
        // Pods that are left running would slow the other tests.
        self.kubectl(&["delete", "deployments,statefulsets,pods", "--all", "--wait=false"]);
    }
}
