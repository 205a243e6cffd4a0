//! Today's binary opens what `scene.rs` has left. A volume's directory and the mark of its files are its claim's name.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use e2e::{
    Claim, Cluster, Export, Launch, SimulatedQuotas, TestEnv, Volume, WITH_PLUGIN, merged, source_of, stays, text,
    until,
};
use serde_json::{Value, json};

use super::scene::{disk, schedule, stages};
use crate::data::{holds, record_in, restore_from};
use crate::fixture::{self, WISHES};

const STATUS: &str = ".nfs-provisioner-quotas/status.json";
/// The volumes on the export that await no work.
const SETTLED: [&str; 7] = ["block", "csi", "limited", "moved", "restored", "scheduled", "unformatted"];
/// The claim and the kind of each snapshot, sorted.
const SNAPSHOTS: [[&str; 2]; 9] = [
    ["block", "manual"],
    ["closed-restore", "manual"],
    ["committed-restore", "manual"],
    ["csi", "manual"],
    ["moved", "manual"],
    ["restored", "manual"],
    ["scheduled", "manual"],
    ["scheduled", "scheduled"],
    ["scheduled", "scheduled"],
];

pub fn assert_opens_whole(fixture: &str) {
    let env = TestEnv::on(Cluster::start(), &[WITH_PLUGIN]);
    let former = fixture::load(&env, fixture);
    let quotas = SimulatedQuotas::on(&env.export);
    let launch = env.controller().leaving(&former).with_quotas(&quotas).as_owner_of_all();
    let loaded = Loaded { env: &env, former: &former, launch };
    assert_agent_grants_the_wish(&env, &quotas);
    assert_eq!(stages(&env), ["closed", "closed", "committed", "committed"]);
    let settled = loaded.settled();
    let left_behind = former.tree();

    let controller = loaded.launch.start();
    loaded.assert_cut_overs_end();
    stays(Duration::from_secs(3), "settled files and PVs are as they were", || {
        assert_eq!(loaded.settled(), settled);
        true
    });
    loaded.assert_volumes_are_listed();
    loaded.assert_the_move_goes_on();
    loaded.assert_snapshots_give_their_data();
    loaded.assert_archives_restore();
    loaded.assert_only_scheduled_snapshots_are_thinned();
    loaded.assert_reclaims();
    assert_eq!(former.tree(), left_behind);
    let log = controller.log();
    assert!(!log.contains("ignoring") && !log.contains("cannot understand"), "a file was not read");
}

/// A fixture has no quotas of the kernel, so today's agent sets them. Then the status of the earlier agent is put back,
/// since a server is upgraded apart from its cluster.
fn assert_agent_grants_the_wish(env: &TestEnv, quotas: &SimulatedQuotas) {
    let stored = env.export.read(STATUS).unwrap();
    let granted = quotas.status()["granted"].take();
    assert!(granted[0].is_string());
    fs::remove_file(env.export.path(STATUS)).unwrap();
    let agent = quotas.start_agent(env);
    until("the wish to be granted", || quotas.status()["granted"] == granted);
    assert_eq!(quotas.limit("limited"), Some(1));
    agent.terminate();
    env.export.write(STATUS, &stored);
}

struct Loaded<'a> {
    env: &'a TestEnv,
    former: &'a Export,
    launch: Launch<'a>,
}

impl Loaded<'_> {
    #[track_caller]
    fn volume(&self, name: &str) -> Volume {
        let claim = Claim { namespace: self.env.id.clone(), name: name.into(), uid: String::new() };
        let uid = text(&self.env.api.get(&claim.api_path()).expect(name)["metadata"]["uid"]).into();
        self.env.bound(&Claim { uid, ..claim })
    }

    #[track_caller]
    fn list(&self, command: &str) -> Vec<Value> {
        let mut rows: Vec<Value> = serde_json::from_value(self.launch.run(&[command, "-o", "json"]).json()).unwrap();
        rows.retain(|row| text(&row["path"]).starts_with(&self.env.export.server_path));
        rows
    }

    /// The settled volumes' PVs, records and files, every snapshot, and the wishes.
    fn settled(&self) -> (Vec<Value>, BTreeMap<String, Option<String>>) {
        let Self { env, .. } = self;
        let mut files = env.export.tree();
        let tops = [&SETTLED[..], &[".nfs-provisioner-snapshots", WISHES]].concat();
        files.retain(|path, _| tops.iter().any(|top| path.starts_with(top)));
        let volumes = SETTLED.map(|name| self.volume(name));
        let records = volumes.iter().map(|volume| env.export.record_path(&env.cluster.id(), &volume.name));
        files.extend(records.map(|path| (path.clone(), Some(env.export.read(&path).expect("a record")))));
        (volumes.map(|volume| volume.pv).into(), files)
    }

    fn assert_is_on(&self, export: &Export, name: &str) {
        assert_eq!(source_of(&self.volume(name).pv)["path"], export.on_server(name));
    }

    /// The closed ones are undone, and the committed ones finished.
    fn assert_cut_overs_end(&self) {
        let env = self.env;
        until("the cut-overs to end", || stages(env).is_empty());
        for (name, has_later_files) in [("closed-restore", true), ("committed-restore", false)] {
            self.assert_is_on(&env.export, name);
            assert_eq!([holds(env, name, name), holds(env, name, "later")], [true, has_later_files], "{name}");
        }
        self.assert_is_on(self.former, "closed-move");
        assert!(!env.export.has("closed-move"));
        self.assert_is_on(&env.export, "committed-move");
        assert!(holds(env, "committed-move", "committed-move"));
    }

    fn assert_volumes_are_listed(&self) {
        let rows = self.list("volumes");
        let row = |name: &str| {
            rows.iter().find(|row| row["claim"] == name).unwrap_or_else(|| panic!("{name} is not in {rows:#?}"))
        };
        for name in SETTLED {
            assert_eq!(row(name)["state"], "live", "{name}");
        }
        let limit = &row("limited")["limit"];
        assert!(limit["enforced"] == true && limit["bytes"] == 1 << 20, "{limit}");
        assert!(rows.iter().all(|row| row["state"] != "unexplained"), "{rows:#?}");
    }

    /// What has been moved is not moved again.
    fn assert_the_move_goes_on(&self) {
        let left = || {
            let status = self.launch.run(&["move", "--status", "-o", "json"]).json();
            let rows = status[0]["left"].as_array().unwrap().iter();
            let mut claims: Vec<_> = rows.map(|row| text(&row["claim"]).to_owned()).collect();
            claims.sort();
            claims
        };
        until("only two volumes to be left on the former export", || left() == ["closed-move", "unmoved"]);
        self.launch.run(&["move", "-n", &self.env.id, "--archives", "--yes"]).ok();
        for name in ["moved", "closed-move", "unmoved"] {
            self.assert_is_on(&self.env.export, name);
            assert!(holds(self.env, name, name), "{name} is not whole");
        }
        assert_eq!(left(), [""; 0]);
    }

    fn assert_snapshots_give_their_data(&self) {
        let env = self.env;
        let rows = self.list("snapshots");
        let mut listed: Vec<_> = rows.iter().map(|row| [text(&row["claim"]), text(&row["kind"])]).collect();
        listed.sort_unstable();
        assert_eq!(listed, SNAPSHOTS);
        for row in &rows {
            let (id, name) = (text(&row["id"]), text(&row["claim"]));
            let kind = if name == "block" { disk(env, "Block", "4Ki") } else { json!({}) };
            let copy = env.bound(&env.claim_with(&format!("from-{id}"), merged(restore_from(id), &kind)));
            let has_rows = env.export.read(&copy.file("disk.img")).is_some_and(|image| image.starts_with("rows"));
            assert!(if name == "block" { has_rows } else { holds(env, &copy.path, name) }, "{row}");
        }
    }

    /// One was moved, and two are what a restore has replaced.
    fn assert_archives_restore(&self) {
        let env = self.env;
        let rows = self.list("archives");
        assert_eq!(rows.len(), 3, "{rows:#?}");
        for (name, mark) in [("moved", "deleted"), ("restored", "later"), ("committed-restore", "later")] {
            let id = text(&rows.iter().find(|row| row["claim"] == name).expect(name)["id"]);
            let undeleted = env.bound(&env.claim_with(&format!("undeleted-{name}"), restore_from(id)));
            assert!(holds(env, &undeleted.path, mark), "{name} is not whole");
        }
    }

    fn assert_only_scheduled_snapshots_are_thinned(&self) {
        let mut stored = self.list("snapshots");
        stored.retain(|row| row["claim"] == "scheduled");
        let is_there = |row: &Value| self.env.export.has(self.env.export.place_of(row));
        schedule(self.env, "1s");
        until("only the manual one to stay", || stored.iter().all(|row| is_there(row) == (row["kind"] == "manual")));
        schedule(self.env, "1d");
    }

    /// Each has the policy delete, so it is erased only if its proof has been read.
    fn assert_reclaims(&self) {
        let env = self.env;
        assert_eq!(env.export.names("unformatted"), ["disk.new"]);
        for name in SETTLED.into_iter().chain(["closed-restore", "committed-restore", "committed-move"]) {
            let volume = self.volume(name);
            record_in(env, &volume.name, "live");
            env.reclaim(&volume);
            assert!(!env.export.has(name), "{name} is still there");
        }
        assert_eq!(self.list("archives"), [Value::Null; 0]);
        until("the wish to go", || env.export.names(WISHES).is_empty());
    }
}
