//! Fills a cluster and its export with copies of a real volume or archive, since making each would take minutes.

use std::fs;
use std::ops::Range;

use e2e::{TestEnv, Volume, eventually, put_in_etcd, text};
use serde_json::Value;

/// A volume that the controller has made and measured.
pub struct Original<'a> {
    env: &'a TestEnv,
    volume: Volume,
    cluster: String,
    pub record: Value,
    /// The claim and the PV, unless the volume is archived.
    objects: Vec<Value>,
}

impl<'a> Original<'a> {
    pub fn live(env: &'a TestEnv) -> Self {
        Self::make(env, "live", |_| {})
    }

    pub fn archived(env: &'a TestEnv) -> Self {
        Self::make(env, "archived", |volume| env.reclaim(volume))
    }

    fn make(env: &'a TestEnv, state: &str, reach_state: impl FnOnce(&Volume)) -> Self {
        let controller = env.controller().env("USAGE_INTERVAL", "1s").start();
        let volume = env.bound(&env.claim("original"));
        reach_state(&volume);
        let cluster = env.cluster.id();
        let is_measured = |record: &Value| text(&record["usage"]["measuredAt"]) > text(&record["releasedAt"]);
        let record = eventually("the volume to be measured", || {
            env.export.record(&cluster, &volume.name).filter(|record| record["state"] == state && is_measured(record))
        });
        controller.terminate();
        let objects =
            [volume.claim.api_path(), volume.api_path()].iter().filter_map(|path| env.api.get(path)).collect();
        Self { env, volume, cluster, record, objects }
    }

    /// Makes a directory and a record for each number, and a live volume's claim and PV. No controller may be running.
    pub fn copy(&self, numbers: Range<usize>) {
        let export = &self.env.export;
        let directory = self.record["location"].as_str().unwrap_or(&self.volume.path);
        let record_path = export.record_path(&self.cluster, &self.volume.name);
        let record = self.record.to_string();
        for number in numbers.clone() {
            fs::create_dir(export.path(&self.renamed(directory, number))).expect("a directory on the export");
            fs::write(export.path(&self.renamed(&record_path, number)), self.renamed(&record, number))
                .expect("a record on the export");
        }
        if !self.objects.is_empty() {
            let objects: Vec<_> = self.objects.iter().map(Value::to_string).collect();
            let copies = numbers.flat_map(|number| objects.iter().map(move |object| self.renamed(object, number)));
            put_in_etcd(&self.env.cluster, copies.map(|copy| serde_json::from_str(&copy).expect("JSON")));
        }
    }

    /// `text` with the name and UIDs of one copy.
    fn renamed(&self, text: &str, number: usize) -> String {
        let Volume { claim, uid, .. } = &self.volume;
        // Only the last group of a UID changes.
        let renumbered = |uid: &str| format!("{}{number:012}", &uid[..uid.len() - 12]);
        let text = text.replace(&claim.name, &format!("copy-{number}"));
        text.replace(&claim.uid, &renumbered(&claim.uid)).replace(uid, &renumbered(uid))
    }
}
