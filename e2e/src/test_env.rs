//! One test's share of a cluster: a provisioner name, a namespace, a class and an export.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::{Api, Cluster, Controller, Export, Launch, eventually, merged, path_of, rbac, source_of, text, until};

const EXTRA: &str = "extra-";
const FORMER: &str = "former";
/// The chart's value for an environment whose classes give `csi` PVs.
pub const WITH_PLUGIN: &str = "csi.enabled=true";
const PVS: &str = "/api/v1/persistentvolumes";

pub struct TestEnv {
    /// The name of the namespace, and of the class that claims use unless they say otherwise.
    pub id: String,
    pub provisioner: String,
    /// The node plugin's name, if the environment's classes give `csi` PVs.
    pub driver: Option<String>,
    pub export: Export,
    /// An administrator's client.
    pub api: Api,
    pub cluster: Arc<Cluster>,
    /// The chart's ServiceAccount, roles and bindings, as they were created.
    pub rbac: Vec<Value>,
    pub(crate) token: String,
    /// The paths of what to delete afterwards, so that a shared cluster stays small.
    created: Mutex<Vec<String>>,
    /// The names and UIDs of the objects whose events to show on failure.
    observed: Mutex<Vec<(String, String)>>,
    /// The namespaces of what was created, by UID. Asking for events without one makes the API server read them all.
    namespaces: Mutex<HashMap<String, String>>,
}

#[derive(Clone, Debug)]
pub struct Claim {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl Claim {
    pub fn api_path(&self) -> String {
        format!("/api/v1/namespaces/{}/persistentvolumeclaims/{}", self.namespace, self.name)
    }

    /// The name of the PV that a provisioner makes for it.
    pub fn pv_name(&self) -> String {
        format!("pvc-{}", self.uid)
    }

    pub fn default_directory(&self) -> String {
        format!("{}-{}-{}", self.namespace, self.name, self.pv_name())
    }
}

#[derive(Clone, Debug)]
pub struct Volume {
    pub claim: Claim,
    pub name: String,
    pub uid: String,
    /// Its directory, relative to the export.
    pub path: String,
    /// The PV as it was when the claim was seen Bound.
    pub pv: Value,
}

impl Volume {
    pub fn api_path(&self) -> String {
        format!("{PVS}/{}", self.name)
    }

    /// A path in its directory, relative to the export.
    pub fn file(&self, name: &str) -> String {
        if self.path.is_empty() { name.into() } else { format!("{}/{name}", self.path) }
    }
}

impl Default for TestEnv {
    fn default() -> Self {
        Self::new()
    }
}

impl TestEnv {
    pub fn new() -> Self {
        Self::on(Cluster::shared(), &[])
    }

    /// One whose classes give `csi` PVs, as every environment's do while `PV_KIND` is `csi`.
    pub fn with_plugin() -> Self {
        Self::on(Cluster::shared(), &[WITH_PLUGIN])
    }

    /// One whose export ignores letter case and Unicode form. Needs `has_fuse`.
    #[track_caller]
    pub fn ignoring_case() -> Self {
        let mut env = Self::new();
        env.export.ignore_case();
        env
    }

    /// `chart_values` are arguments of `--set` for the chart, from which the RBAC is taken.
    pub fn on(cluster: Arc<Cluster>, chart_values: &[&str]) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let id = format!("t{:04}", COUNT.fetch_add(1, Ordering::Relaxed));
        Self::install(cluster, Export::new(&id, "export"), id, chart_values)
    }

    /// The same names and the same export in another cluster.
    pub fn twin_on(&self, cluster: Arc<Cluster>) -> Self {
        Self::install(
            cluster,
            self.export.clone(),
            self.id.clone(),
            self.driver.as_ref().map(|_| WITH_PLUGIN).as_slice(),
        )
    }

    fn install(cluster: Arc<Cluster>, export: Export, id: String, chart_values: &[&str]) -> Self {
        let api = cluster.api.clone();
        api.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": id}}));
        let is_for_all = std::env::var("PV_KIND").is_ok_and(|kind| kind == "csi");
        let chart_values = &[chart_values, is_for_all.then_some(WITH_PLUGIN).as_slice()].concat();
        let driver = chart_values.contains(&WITH_PLUGIN).then(|| format!("{id}.nfs-provisioner.csi"));
        let rbac: Vec<_> = rbac::render(&id, chart_values).iter().map(|object| api.create(object)).collect();
        let account = rbac.iter().find(|object| object["kind"] == "ServiceAccount").expect("a ServiceAccount");
        let token = cluster.token(&id, text(&account["metadata"]["name"]));
        let provisioner = rbac::provisioner_name(&id);
        Self {
            id,
            provisioner,
            driver,
            export,
            api,
            cluster,
            rbac,
            token,
            created: Mutex::default(),
            observed: Mutex::default(),
            namespaces: Mutex::default(),
        }
    }

    /// A second export on the same server, for a move.
    pub fn former_export(&self) -> Export {
        Export::new(&self.id, FORMER)
    }

    /// A further export on the same server, for `Launch::beside`.
    pub fn extra_export(&self, name: &str) -> Export {
        Export::new(&self.id, &format!("{EXTRA}{name}"))
    }

    /// A controller with this environment's settings, to be adjusted and started.
    pub fn controller(&self) -> Launch<'_> {
        Launch::new(self)
    }

    /// A controller with this environment's settings that leads.
    #[track_caller]
    pub fn start(&self) -> Controller {
        self.controller().start()
    }

    /// The name of the Lease. The older provisioner's lock has the same.
    pub fn lock_name(&self) -> String {
        self.provisioner.replace('/', "-")
    }

    pub fn lease_path(&self) -> String {
        format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases/{}", self.id, self.lock_name())
    }

    /// Creates any object, and deletes it when the environment is dropped.
    #[track_caller]
    pub fn create(&self, object: &Value) -> Value {
        let created = self.api.create(object);
        let metadata = &created["metadata"];
        self.created.lock().unwrap().push(path_of(&created));
        self.observed.lock().unwrap().push((text(&metadata["name"]).into(), text(&metadata["uid"]).into()));
        if let Some(namespace) = metadata["namespace"].as_str() {
            self.namespaces.lock().unwrap().insert(text(&metadata["uid"]).into(), namespace.into());
        }
        created
    }

    /// Makes a further namespace and gives its name.
    pub fn namespace(&self, suffix: &str) -> String {
        let name = format!("{}-{suffix}", self.id);
        self.api.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
        name
    }

    #[track_caller]
    pub fn class(&self, parameters: Value) -> Value {
        self.class_with(json!({"parameters": parameters}))
    }

    /// Creates the environment's class, changed by a merge patch.
    #[track_caller]
    pub fn class_with(&self, patch: Value) -> Value {
        let class = json!({
            "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": self.id},
            "provisioner": self.class_provisioner(), "allowVolumeExpansion": true,
        });
        self.create(&merged(class, &patch))
    }

    pub fn class_provisioner(&self) -> &str {
        self.driver.as_ref().unwrap_or(&self.provisioner)
    }

    pub fn class_path(&self) -> String {
        format!("/apis/storage.k8s.io/v1/storageclasses/{}", self.id)
    }

    #[track_caller]
    pub fn claim(&self, name: &str) -> Claim {
        self.claim_with(name, json!({}))
    }

    /// A ReadWriteMany claim of 1Mi of the environment's class.
    pub fn claim_manifest(&self, name: &str) -> Value {
        json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name, "namespace": self.id},
            "spec": {
                "storageClassName": self.id, "accessModes": ["ReadWriteMany"],
                "resources": {"requests": {"storage": "1Mi"}},
            },
        })
    }

    /// Creates that claim, changed by a merge patch.
    #[track_caller]
    pub fn claim_with(&self, name: &str, patch: Value) -> Claim {
        let metadata = self.create(&merged(self.claim_manifest(name), &patch))["metadata"].take();
        Claim { namespace: text(&metadata["namespace"]).into(), name: name.into(), uid: text(&metadata["uid"]).into() }
    }

    /// Creates a PV at `path` of the export, changed by a merge patch. It has no class and no provisioner.
    #[track_caller]
    pub fn pv_with(&self, name: &str, path: &str, patch: Value) -> Value {
        let pv = json!({
            "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name},
            "spec": {
                "accessModes": ["ReadWriteMany"], "capacity": {"storage": "1Mi"},
                "nfs": {"server": "127.0.0.1", "path": self.export.on_server(path)},
            },
        });
        let is_csi = patch["spec"]["csi"].is_object();
        let pv = if is_csi { merged(pv, &json!({"spec": {"nfs": null}})) } else { pv };
        self.create(&merged(pv, &patch))
    }

    /// Creates a running pod that uses a claim, changed by a merge patch, and gives its API path. No kubelet ends it, so
    /// after an eviction it stays until `end_pod`.
    #[track_caller]
    pub fn pod_using(&self, name: &str, claim: &Claim, patch: Value) -> String {
        // The garbage collector leaves a pod alone whose owner is of an unknown kind, and whose node exists.
        let owner = json!({"apiVersion": "e2e.test/v1", "kind": "Database", "name": "owner", "uid": "none", "controller": true});
        let node = format!("{}-{name}", claim.namespace);
        self.create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}}));
        let pod = json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": name, "namespace": claim.namespace, "labels": {"app": "user"}, "ownerReferences": [owner]},
            "spec": {
                "nodeName": node, "automountServiceAccountToken": false, "containers": [{"name": "app", "image": "none"}],
                "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim.name}}],
            },
        });
        until("the namespace's ServiceAccount", || {
            self.api.get(&format!("/api/v1/namespaces/{}/serviceaccounts/default", claim.namespace)).is_some()
        });
        let path = path_of(&self.create(&merged(pod, &patch)));
        let status = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
        self.api.patch(&format!("{path}/status"), &status);
        path
    }

    /// Waits until the pod at this API path has been evicted.
    #[track_caller]
    pub fn evicted(&self, pod: &str) {
        until("the pod to be evicted", || {
            self.api.get(pod).is_some_and(|pod| pod["metadata"]["deletionTimestamp"].is_string())
        });
    }

    pub fn end_pod(&self, pod: &str) {
        self.api.delete(&format!("{pod}?gracePeriodSeconds=0"));
    }

    pub fn pv(&self, name: &str) -> Option<Value> {
        self.api.get(&format!("{PVS}/{name}"))
    }

    /// The claim's volume, if it is Bound now.
    pub fn volume_of(&self, claim: &Claim) -> Option<Volume> {
        let object = self.api.get(&claim.api_path()).filter(|object| object["status"]["phase"] == "Bound")?;
        let name = text(&object["spec"]["volumeName"]).to_owned();
        let pv = self.pv(&name)?;
        let uid = text(&pv["metadata"]["uid"]).to_owned();
        let source = source_of(&pv);
        let path = text(&source["path"]);
        let path = path
            .strip_prefix(&self.export.server_path)
            .or(path.strip_prefix(&format!("/srv/{}/{FORMER}", self.id)))
            .or(path.strip_prefix(&format!("/srv/{}/{EXTRA}", self.id)).and_then(|it| Some(it.split_once('/')?.1)))
            .unwrap_or(path)
            .trim_start_matches('/')
            .to_owned();
        self.observed.lock().unwrap().push((name.clone(), uid.clone()));
        Some(Volume { claim: claim.clone(), name, uid, path, pv })
    }

    #[track_caller]
    pub fn bound(&self, claim: &Claim) -> Volume {
        eventually(&format!("claim {} to be Bound", claim.name), || self.volume_of(claim))
    }

    /// Deletes a claim and waits until it is gone.
    #[track_caller]
    pub fn delete_claim(&self, claim: &Claim) {
        self.api.delete(&claim.api_path());
        until(&format!("claim {} to be gone", claim.name), || self.api.get(&claim.api_path()).is_none());
    }

    /// Deletes a volume's claim and waits until its PV is gone.
    #[track_caller]
    pub fn reclaim(&self, volume: &Volume) {
        self.delete_claim(&volume.claim);
        self.gone(volume);
    }

    #[track_caller]
    pub fn gone(&self, volume: &Volume) {
        until(&format!("the PV of {} to be gone", volume.claim.name), || self.pv(&volume.name).is_none());
    }

    /// The provisioner's events on the object with this UID. Kubernetes' own have no `action`, and are left out.
    pub fn events(&self, uid: &str) -> Vec<Value> {
        let scope =
            self.namespaces.lock().unwrap().get(uid).map(|name| format!("/namespaces/{name}")).unwrap_or_default();
        let mut events =
            self.api.list(&format!("/apis/events.k8s.io/v1{scope}/events?fieldSelector=regarding.uid={uid}"));
        events.retain(|event| event["action"].is_string());
        events
    }

    /// Waits for an event whose note has all of `words`, and gives the note.
    #[track_caller]
    pub fn event(&self, uid: &str, reason: &str, words: &[&str]) -> String {
        eventually(&format!("an event {reason} with {words:?}"), || {
            let events = self.events(uid);
            let mut notes = events.iter().filter(|event| event["reason"] == reason).map(|event| text(&event["note"]));
            notes.find(|note| words.iter().all(|word| note.contains(word))).map(String::from)
        })
    }

    fn show_state(&self) {
        let mut observed = self.observed.lock().unwrap().clone();
        observed.dedup();
        eprintln!("--- events of {}", self.id);
        for (name, uid) in observed.iter().rev().take(20).rev() {
            for event in self.events(uid) {
                eprintln!("{name}: {} {}", text(&event["reason"]), text(&event["note"]));
            }
        }
        eprintln!("--- export: {:#?}", self.export.paths().keys().take(40).collect::<Vec<_>>());
    }

    fn clean_up(&self) {
        let uids = self.observed.lock().unwrap().clone();
        let mut paths = self.created.lock().unwrap().clone();
        paths.extend(uids.iter().filter(|(name, _)| name.starts_with("pvc-")).map(|(name, _)| format!("{PVS}/{name}")));
        // The API server reads every ClusterRoleBinding to authorize each request.
        paths.extend(self.rbac.iter().filter(|object| object["kind"] == "ClusterRoleBinding").map(path_of));
        paths.sort();
        paths.dedup();
        for path in paths {
            let reply = self.api.request("DELETE", &path, None);
            if reply.body["metadata"]["finalizers"].is_array() {
                self.api.request("PATCH", &path, Some(&json!({"metadata": {"finalizers": null}})));
            }
        }
    }
}

impl Drop for TestEnv {
    fn drop(&mut self) {
        // A second panic would abort the other tests.
        if self.api.try_request("GET", "/version", None).is_err() {
            return;
        }
        if std::thread::panicking() { self.show_state() } else { self.clean_up() }
    }
}
