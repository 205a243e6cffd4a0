//! Plays the controller of csi-driver-nfs, which is Kubernetes' external-provisioner. It makes PVs as that does, and sees
//! every state of each. It erases nothing: the test fails if it ever could have.

use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use serde_json::{Value, json};

use crate::{Export, FINALIZER, TestEnv, Volume, merged, text};

const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
const MIGRATED_TO: &str = "pv.kubernetes.io/migrated-to";

pub struct CsiDriverNfs<'a> {
    /// Each environment's is its own, since they share a cluster.
    pub name: String,
    env: &'a TestEnv,
    chances: Arc<Mutex<Vec<String>>>,
    watcher: Option<JoinHandle<()>>,
}

/// `isProvisionerForVolume` and `shouldDelete` of the external-provisioner's library.
fn calls_delete_volume(driver: &str, pv: &Value) -> bool {
    let metadata = &pv["metadata"];
    let maker = metadata["annotations"].get(PROVISIONED_BY).unwrap_or(&pv["spec"]["csi"]["driver"]);
    let has_finalizer = metadata["finalizers"].as_array().is_some_and(|all| all.contains(&FINALIZER.into()));
    (maker == driver || metadata["annotations"][MIGRATED_TO] == driver)
        && pv["status"]["phase"] == "Released"
        && pv["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
        && (metadata["deletionTimestamp"].is_null() || has_finalizer)
}

impl<'a> CsiDriverNfs<'a> {
    pub fn start(env: &'a TestEnv) -> Self {
        Self::named(env, format!("{}.nfs.csi.k8s.io", env.id))
    }

    pub fn named(env: &'a TestEnv, name: String) -> Self {
        let (driver, events) = (name.clone(), env.api.watch("/api/v1/persistentvolumes"));
        let chances = Arc::<Mutex<Vec<String>>>::default();
        let noted = chances.clone();
        let watcher = thread::spawn(move || {
            for event in events {
                let pv = text(&event["object"]["metadata"]["name"]).to_owned();
                if pv == driver {
                    return;
                }
                let mut chances = noted.lock().unwrap();
                if calls_delete_volume(&driver, &event["object"]) && !chances.contains(&pv) {
                    chances.push(pv);
                }
            }
            panic!("the watch of {driver} has ended early");
        });
        Self { name, env, chances, watcher: Some(watcher) }
    }

    /// The handle that release 4.3 and later give a directory.
    pub fn handle(export: &Export, directory: &str) -> String {
        format!("127.0.0.1#{}#{directory}##", export.server_path.trim_matches('/'))
    }

    /// A bound Delete volume as it provisions them, in a class of its own name. `patch` changes the PV.
    #[track_caller]
    pub fn provision(&self, claim: &str, export: &Export, directory: &str, patch: Value) -> Volume {
        let pv = format!("{}-{claim}", self.env.id);
        let offered = json!({"annotations": {"volume.kubernetes.io/storage-provisioner": self.name}});
        let spec = json!({"storageClassName": self.name, "volumeName": pv});
        let attributes = json!({
            "server": "127.0.0.1", "share": export.server_path, "subdir": directory, "csi.storage.k8s.io/pv/name": pv,
            "csi.storage.k8s.io/pvc/name": claim, "csi.storage.k8s.io/pvc/namespace": self.env.id,
            "storage.kubernetes.io/csiProvisionerIdentity": format!("1700000000000-8081-{}", self.name),
        });
        let annotations = json!({
            PROVISIONED_BY: self.name,
            "volume.kubernetes.io/provisioner-deletion-secret-name": "",
            "volume.kubernetes.io/provisioner-deletion-secret-namespace": "",
        });
        let made = json!({
            "metadata": {"annotations": annotations, "finalizers": [FINALIZER]},
            "spec": {
                "storageClassName": self.name, "persistentVolumeReclaimPolicy": "Delete", "mountOptions": ["nfsvers=4.1"],
                "csi": {"driver": self.name, "volumeHandle": Self::handle(export, directory), "volumeAttributes": attributes},
            },
        });
        std::fs::create_dir_all(export.path(directory)).expect("the volume's directory");
        self.env.pv_with(&pv, "", merged(made, &patch));
        let volume = self.env.bound(&self.env.claim_with(claim, json!({"metadata": offered, "spec": spec})));
        Volume { path: directory.into(), ..volume }
    }

    /// The PVs whose directories it could have erased, as far as it has seen.
    pub fn chances(&self) -> Vec<String> {
        self.chances.lock().unwrap().clone()
    }

    /// Stops it, and gives all its chances.
    pub fn stop(&mut self) -> Vec<String> {
        let Some(watcher) = self.watcher.take() else { return Vec::new() };
        // A watch keeps the order, so whoever has seen this PV has seen all that came before.
        self.env.pv_with(&self.name, "", json!({"spec": {"storageClassName": "none", "nfs": {"path": "/none"}}}));
        watcher.join().expect("the played controller has seen every change");
        self.chances()
    }
}

impl Drop for CsiDriverNfs<'_> {
    fn drop(&mut self) {
        if !thread::panicking() {
            assert_eq!(self.stop(), [""; 0], "csi-driver-nfs could have erased the directories of these PVs");
        }
    }
}
