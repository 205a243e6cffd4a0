//! Today's binary opens what `scene.rs` has left. Volumes go by their claims' names.

use std::collections::BTreeMap;
use std::time::Duration;

use e2e::{Claim, Cluster, TestEnv, Volume, parse_yaml, stays, text, until};
use serde_json::{Value, json};

use crate::data::{Outcome, holds, outcome, record_in, restore_from};
use crate::fixture;

/// The live volumes, in the order in which they are deleted, and what must come of that.
const LIVE: [(&str, Outcome); 9] = [
    ("plain", Outcome::Archived),
    ("erasable", Outcome::Erased),
    ("patterned", Outcome::Erased),
    ("unproven", Outcome::Archived),
    ("inherited", Outcome::Erased),
    ("kept", Outcome::InPlace),
    ("grouped", Outcome::Archived),
    ("sharer", Outcome::InPlace),
    ("last-sharer", Outcome::Archived),
];
const ARCHIVES: [&str; 3] = ["archived", "expiring", "unmeasured"];
/// Data without a PV. Each claim was named after the state of its record.
const KEPT: [&str; 3] = ["left", "leftover", "retained"];
/// Claims that have a `creating` record, and whose files they must get.
const UNBOUND: [(&str, Option<&str>); 4] =
    [("new", None), ("copied", Some("source")), ("half-copied", Some("source")), ("undeleted", Some("deleted"))];

pub fn assert_opens_whole(fixture: &str) {
    let env = TestEnv::on(Cluster::start(), &[]);
    fixture::load(&env, fixture);
    let loaded = Loaded::read(&env);
    let settled = loaded.settled();
    let files = env.export.tree();
    loaded.assert_listed();

    let controller = env.controller().as_unsquashed_root().start();
    loaded.assert_work_finishes();
    stays(Duration::from_secs(3), "settled records and PVs are as they were", || {
        assert_eq!(loaded.settled(), settled);
        true
    });
    loaded.assert_listed();
    loaded.assert_nothing_lost(&files, &[]);

    loaded.assert_group_is_taken();
    loaded.assert_archives_restore();
    loaded.assert_reclaims();
    loaded.assert_nothing_lost(&files, &["erasable", "patterned", "inherited"]);
    assert!(!controller.log().contains("ignoring"), "a record was ignored");
}

struct Loaded<'a> {
    env: &'a TestEnv,
    /// As they were loaded, by the name of the claim.
    records: BTreeMap<String, Value>,
}

impl<'a> Loaded<'a> {
    fn read(env: &'a TestEnv) -> Self {
        let cluster = env.cluster.id();
        let files = env.export.record_files(&cluster);
        let records = files.iter().filter_map(|file| env.export.record(&cluster, file.strip_suffix(".json")?));
        Self { env, records: records.map(|record| (text(&record["claim"]["name"]).into(), record)).collect() }
    }

    fn claim(&self, name: &str) -> Claim {
        Claim {
            namespace: self.env.id.clone(),
            name: name.into(),
            uid: text(&self.records[name]["claim"]["uid"]).into(),
        }
    }

    fn pv_name(&self, name: &str) -> &str {
        text(&self.records[name]["pv"])
    }

    fn volume(&self, name: &str) -> Volume {
        self.env.bound(&self.claim(name))
    }

    /// The text of each record that awaits no work, and its PV if it has one.
    fn settled(&self) -> Vec<(String, Option<Value>)> {
        let cluster = self.env.cluster.id();
        let names = LIVE.map(|(name, _)| name).into_iter().chain(["source"]).chain(ARCHIVES).chain(KEPT);
        let record = |pv| self.env.export.read(&self.env.export.record_path(&cluster, pv)).expect("a settled record");
        names.map(|name| self.pv_name(name)).map(|pv| (record(pv), self.env.pv(pv))).collect()
    }

    fn assert_listed(&self) {
        let list = |command| self.env.controller().run(&[command, "-o", "json"]).json();
        let row = |rows: &Value, name: &str| {
            let found = rows.as_array().unwrap().iter().find(|row| row["volume"] == self.pv_name(name));
            found.unwrap_or_else(|| panic!("{name} is not in {rows:#}")).clone()
        };
        let volumes = list("volumes");
        for (name, state) in LIVE.map(|(name, _)| (name, "live")).into_iter().chain(KEPT.map(|name| (name, name))) {
            assert_eq!(row(&volumes, name)["state"], state, "{name}");
        }
        for name in UNBOUND.map(|(name, _)| name) {
            assert_eq!(row(&volumes, name)["claim"], name);
        }
        assert!(row(&volumes, "plain")["usedBytes"].is_u64());
        assert!(!volumes.to_string().contains("unexplained"), "{volumes:#}");

        let archives = list("archives");
        for (name, has_usage, expires) in
            [("archived", true, false), ("expiring", true, true), ("unmeasured", false, false)]
        {
            let row = row(&archives, name);
            assert_eq!(row["path"], self.env.export.on_server(text(&self.records[name]["location"])));
            assert_eq!([row["usedBytes"].is_u64(), row["expiresAt"].is_string()], [has_usage, expires], "{name}");
        }

        let recovered = parse_yaml(&self.env.controller().run(&["recover", "--include-retained"]).ok());
        for name in LIVE.map(|(name, _)| name).into_iter().chain(["retained"]) {
            let find = |name: &str| recovered.iter().find(|object| object["metadata"]["name"] == name).expect(name);
            let pv = find(text(&find(name)["spec"]["volumeName"]));
            assert_eq!(pv["spec"]["nfs"]["path"], self.env.export.on_server(text(&self.records[name]["path"])));
        }
    }

    fn assert_work_finishes(&self) {
        let env = self.env;
        for (name, source) in UNBOUND {
            assert_eq!(self.records[name]["state"], "creating", "{name}");
            let volume = self.volume(name);
            assert_eq!(volume.path, self.records[name]["path"]);
            assert_eq!(env.export.names(&volume.path), Vec::from_iter(source), "{name}");
            assert!(source.is_none_or(|source| holds(env, &volume.path, source)), "{name} is not whole");
            assert_eq!(record_in(env, &volume.name, "live")["proof"], "sole", "{name}");
        }
        for name in ["half-erased", "unreclaimed"] {
            until("a Released PV to go", || env.pv(self.pv_name(name)).is_none());
        }
        let archive = record_in(env, self.pv_name("unreclaimed"), "archived");
        assert!(holds(env, text(&archive["location"]), "unreclaimed"));
        let mut reserved = env.export.names("");
        reserved
            .retain(|name| name.starts_with(".nfs-provisioner-erase-") || name.starts_with(".nfs-provisioner-copy-"));
        assert_eq!(reserved, [format!(".nfs-provisioner-erase-{}", self.pv_name("leftover"))]);
    }

    /// Each file must still exist as often as it did, but those of the volumes that were to be erased.
    fn assert_nothing_lost(&self, files: &BTreeMap<String, Option<String>>, erased: &[&str]) {
        let is_erased =
            |content: &str| erased.iter().chain(&["half-erased"]).any(|name| content.ends_with(&format!(" of {name}")));
        // An unfinished copy may hold a file that has no content yet.
        for content in files.values().flatten().filter(|content| !content.is_empty() && !is_erased(content)) {
            let before = files.values().flatten().filter(|other| *other == content).count();
            assert!(self.env.export.find(content).len() >= before, "a file is lost: {content}");
        }
    }

    fn assert_group_is_taken(&self) {
        let class = json!({"spec": {"storageClassName": self.records["grouped"]["class"]}});
        let next = self.env.bound(&self.env.claim_with("next-group", class));
        assert_eq!(self.records["grouped"]["gid"], 5000);
        assert_eq!(next.pv["metadata"]["annotations"]["pv.beta.kubernetes.io/gid"], "5001");
    }

    fn assert_archives_restore(&self) {
        for name in ARCHIVES {
            let restored = self.env.bound(&self.env.claim_with(&format!("{name}-again"), restore_from(name)));
            assert!(holds(self.env, &restored.path, name), "{name} is not whole");
        }
    }

    fn assert_reclaims(&self) {
        for (name, expected) in LIVE {
            let volume = self.volume(name);
            self.env.reclaim(&volume);
            assert_eq!(outcome(self.env, &volume, name), expected, "{name}");
        }
    }
}
