//! Fills a cluster with copies of a real volume. They go straight into etcd, since binding them would take minutes.

use std::fs;
use std::ops::Range;
use std::process::Command;

use e2e::{TestEnv, Volume, eventually, kube_program, run_with_input};
use serde_json::Value;

/// etcd takes 128 writes in a transaction.
const VOLUMES_AT_ONCE: usize = 64;

/// A volume that the controller has made and measured, as JSON text.
pub struct Original<'a> {
    env: &'a TestEnv,
    volume: Volume,
    /// This and `pv` are quoted once more, for etcdctl.
    claim: String,
    pv: String,
    record: String,
}

impl<'a> Original<'a> {
    pub fn make(env: &'a TestEnv) -> Self {
        let controller = env.controller().env("USAGE_INTERVAL", "1s").start();
        let (volume, cluster) = (env.bound(&env.claim("original")), env.cluster.id());
        let measured = || env.export.record(&cluster, &volume.name).filter(|record| record["usage"].is_object());
        let record = eventually("the volume to be measured", measured).to_string();
        controller.terminate();
        let [claim, pv] = [volume.claim.api_path(), volume.api_path()].map(|path| {
            let mut object = env.api.get(&path).expect("the volume is there");
            object["metadata"]["resourceVersion"] = Value::Null;
            Value::from(object.to_string()).to_string()
        });
        Self { env, volume, claim, pv, record }
    }

    /// Makes a claim, a PV, a directory and a record for each number. No controller may be running.
    pub fn copy(&self, numbers: Range<usize>) {
        let (cluster, numbers) = (&self.env.cluster, Vec::from_iter(numbers));
        let id = cluster.id();
        // The binder would take a claim that it saw before its PV for lost.
        cluster.without_controller_manager(|| {
            for batch in numbers.chunks(VOLUMES_AT_ONCE) {
                let writes: String = batch.iter().map(|&number| self.copy_on_export(&id, number)).collect();
                let mut etcdctl = Command::new(kube_program("etcdctl"));
                run_with_input(etcdctl.args(["--endpoints", &cluster.etcd_url, "txn"]), &format!("\n{writes}\n\n"))
                    .ok();
            }
        });
    }

    /// Gives the writes that etcd needs for the same copy.
    fn copy_on_export(&self, cluster: &str, number: usize) -> String {
        let (export, Volume { claim, uid, name, path, .. }) = (&self.env.export, &self.volume);
        // Only the last group of a UID changes.
        let renumbered = |uid: &str| format!("{}{number:012}", &uid[..uid.len() - 12]);
        let copy = |text: &str| {
            let text = text.replace(&claim.name, &format!("copy-{number}"));
            text.replace(&claim.uid, &renumbered(&claim.uid)).replace(uid, &renumbered(uid))
        };
        fs::create_dir(export.path(&copy(path))).expect("a directory on the export");
        export.write(&export.record_path(cluster, &copy(name)), &copy(&self.record));
        copy(&format!(
            "put /registry/persistentvolumeclaims/{}/{} {}\nput /registry/persistentvolumes/{name} {}\n",
            claim.namespace, claim.name, self.claim, self.pv
        ))
    }
}
