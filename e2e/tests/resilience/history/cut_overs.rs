//! Histories of snapshots, restores and moves over two exports, in which the leader or the command is troubled.
//!
//! These copy files, so the oracle goes by content: every write gives a volume's files a new mark.

use std::collections::{BTreeMap, BTreeSet};
use std::thread::sleep;
use std::time::Duration;

use e2e::{Clock, Export, TestEnv, Volume, eventually, text};
use fastrand::Rng;
use jiff::SignedDuration;
use serde_json::{Value, json};

use super::runs::{for_each_seed, random_seeds};
use super::troubles::Replicas;
use crate::tenant::{NESTED, has_open_cut_over, read_mark, write_mark};

const KEPT: usize = 2;

struct Tenant {
    volume: Volume,
    /// What the claim must hold.
    mark: String,
    /// What the former export must hold.
    former_mark: String,
    is_moved: bool,
}

struct History<'a> {
    env: &'a TestEnv,
    former: Export,
    clock: Clock,
    replicas: Replicas<'a>,
    rng: Rng,
    tenants: Vec<Tenant>,
    /// The mark of each snapshot that was asked for and not deleted, by its ID.
    snapshots: BTreeMap<String, String>,
    /// What each restore has replaced.
    archived: Vec<String>,
    nights: i64,
    done: BTreeSet<&'static str>,
}

impl<'a> History<'a> {
    fn new(env: &'a TestEnv, seed: u64) -> Self {
        let parameters = json!({"pathPattern": NESTED, "snapshotEvery": "1d", "snapshotsKept": KEPT.to_string()});
        env.class(parameters);
        let (former, clock) = (env.former_export(), Clock::right());
        let controller = env.controller().serving(&former).start();
        let tenant = |name: &str| {
            let volume = env.bound(&env.claim(name));
            write_mark(&former, &volume.path, name);
            Tenant { volume, mark: name.into(), former_mark: name.into(), is_moved: false }
        };
        let tenants = ["db", "web", "logs"].map(tenant).into();
        controller.terminate();
        let replicas = Replicas::with(env, |launch| launch.leaving(&former).with_clock(&clock));
        let (snapshots, archived, done) = Default::default();
        Self { env, former, clock, replicas, rng: Rng::with_seed(seed), tenants, snapshots, archived, nights: 0, done }
    }

    fn export(&self, is_new: bool) -> &Export {
        if is_new { &self.env.export } else { &self.former }
    }

    fn listed(&self, what: &str) -> Vec<Value> {
        let mut rows = eventually("a leader", || self.replicas.leader()).listed(what);
        rows.retain(|row| text(&row["export"]).ends_with(&self.env.export.server_path));
        rows
    }

    fn mark_of(&self, row: &Value) -> String {
        read_mark(&self.env.export, self.env.export.place_of(row))
    }

    /// Gives a command, disturbs it or not, and says whether it reported success.
    fn order(&mut self, arguments: &[&str]) -> bool {
        let has_succeeded = self.replicas.order(arguments, &mut self.rng);
        self.come_to_rest();
        has_succeeded
    }

    /// Every claim must come to be Bound with no help.
    fn come_to_rest(&mut self) {
        let is_bound = |tenant: &Tenant| self.env.volume_of(&tenant.volume.claim).is_some();
        self.replicas.await_cut_overs(|| !has_open_cut_over(self.env) && self.tenants.iter().all(is_bound));
    }

    fn write(&mut self, index: usize) {
        let mark = format!("mark {}", self.rng.u64(..));
        write_mark(self.export(self.tenants[index].is_moved), &self.tenants[index].volume.path, &mark);
        let tenant = &mut self.tenants[index];
        if !tenant.is_moved {
            tenant.former_mark = mark.clone();
        }
        tenant.mark = mark;
    }

    fn is_on_new_export(&self, Tenant { volume, .. }: &Tenant) -> bool {
        e2e::source_of(&self.env.bound(&volume.claim).pv)["path"] == self.env.export.on_server(&volume.path)
    }

    fn move_claim(&mut self, index: usize) {
        let has_succeeded = self.order(&["move", &self.tenants[index].volume.claim.name.clone()]);
        self.tenants[index].is_moved = self.is_on_new_export(&self.tenants[index]);
        assert!(self.tenants[index].is_moved || !has_succeeded, "the move was reported and not made");
        self.done.extend(has_succeeded.then_some("move"));
    }

    fn take_snapshot(&mut self, index: usize) {
        let has_succeeded = self.order(&["snapshots", "create", &self.tenants[index].volume.claim.name.clone()]);
        let mut new = self.listed("snapshots");
        new.retain(|row| row["kind"] == "manual" && !self.snapshots.contains_key(text(&row["id"])));
        assert!(new.len() == 1 || new.is_empty() && !has_succeeded, "{new:?}");
        self.snapshots.extend(new.iter().map(|row| (text(&row["id"]).into(), self.tenants[index].mark.clone())));
        self.done.extend(has_succeeded.then_some("snapshot"));
    }

    fn delete_snapshot(&mut self) {
        let Some(id) = self.rng.choice(self.snapshots.keys()).cloned() else { return };
        let has_succeeded = self.order(&["snapshots", "delete", &id]);
        if self.listed("snapshots").iter().all(|row| row["id"] != id) {
            self.snapshots.remove(&id);
        } else {
            assert!(!has_succeeded, "the deletion was reported and not made");
        }
    }

    /// The source may be of another claim, or what an earlier restore has replaced.
    fn restore(&mut self, index: usize) {
        let sources = [self.listed("snapshots"), self.listed("archives")].concat();
        let Some(source) = self.rng.choice(sources) else { return };
        let wanted = self.mark_of(&source);
        // A new mark tells the old data from any copy.
        self.write(index);
        let Volume { claim, path, .. } = self.tenants[index].volume.clone();
        let has_succeeded = self.order(&["restore", &claim.name, "--from", text(&source["id"])]);
        if read_mark(&self.env.export, &path) == wanted {
            self.archived.push(std::mem::replace(&mut self.tenants[index].mark, wanted));
            self.done.insert("restore");
        } else {
            assert!(!has_succeeded, "the restore was reported and not made");
        }
    }

    fn scheduled(&self, tenant: &Tenant) -> Vec<Value> {
        let mut rows = self.listed("snapshots");
        rows.retain(|row| row["kind"] == "scheduled" && row["volume"] == *tenant.volume.name);
        rows
    }

    /// Each volume on the new export gets a snapshot, and loses only those beyond the number that it keeps.
    fn pass_a_night(&mut self) {
        println!("a night passes");
        let before: Vec<_> = self.tenants.iter().map(|tenant| self.scheduled(tenant)).collect();
        self.nights += 1;
        // The second start stands for the long pause after a failed snapshot.
        for is_troubled in [true, false] {
            self.replicas.stop();
            self.clock.set_off_by(SignedDuration::from_hours(25 * self.nights));
            self.replicas.carry_on();
            if is_troubled {
                self.replicas.disturb(&mut self.rng);
                sleep(Duration::from_millis(self.rng.u64(..2000)));
            }
            self.come_to_rest();
        }
        for (tenant, before) in self.tenants.iter().zip(before).filter(|(tenant, _)| tenant.is_moved) {
            let new = eventually("a new snapshot, and the thinning", || {
                let now = Some(self.scheduled(tenant)).filter(|now| now.len() == KEPT.min(before.len() + 1))?;
                now.into_iter().find(|row| before.iter().all(|old| old["id"] != row["id"]))
            });
            assert_eq!(self.mark_of(&new), tenant.mark);
            self.done.extend((before.len() == KEPT).then_some("thinning"));
        }
    }

    fn check(&self) {
        for tenant in &self.tenants {
            let path = &tenant.volume.path;
            assert_eq!(self.is_on_new_export(tenant), tenant.is_moved, "{path}");
            assert_eq!(read_mark(self.export(tenant.is_moved), path), tenant.mark, "{path}");
            assert_eq!(read_mark(&self.former, path), tenant.former_mark, "{path} on the former export");
        }
        let mut asked_for = self.listed("snapshots");
        asked_for.retain(|row| row["kind"] != "scheduled");
        let marks = asked_for.iter().map(|row| (text(&row["id"]).to_owned(), self.mark_of(row)));
        assert_eq!(BTreeMap::from_iter(marks), self.snapshots);
        let archives = BTreeSet::from_iter(self.listed("archives").iter().map(|row| self.mark_of(row)));
        assert_eq!(archives, BTreeSet::from_iter(self.archived.iter().cloned()));
    }
}

/// It goes on past `steps` until each kind of work has succeeded.
fn live_through(seed: u64, steps: usize) {
    let env = TestEnv::new();
    let mut history = History::new(&env, seed);
    for step in 0.. {
        if step >= steps && history.done.len() == 4 {
            break;
        }
        assert!(step < steps + 100, "only these have succeeded: {:?}", history.done);
        let index = history.rng.usize(..history.tenants.len());
        if history.rng.bool() {
            history.write(index);
        }
        match history.rng.u8(..9) {
            _ if !history.tenants[index].is_moved => history.move_claim(index),
            0 | 1 => history.take_snapshot(index),
            2 => history.delete_snapshot(),
            3 | 4 => history.pass_a_night(),
            _ => history.restore(index),
        }
        history.check();
    }
}

#[test]
fn snapshots_restores_and_moves_lose_nothing() {
    for_each_seed(vec![5], |seed| live_through(seed, 20));
}

#[test]
#[ignore = "slow"]
fn many_histories_of_snapshots_restores_and_moves_lose_nothing() {
    for_each_seed(random_seeds(3), |seed| live_through(seed, 50));
}
