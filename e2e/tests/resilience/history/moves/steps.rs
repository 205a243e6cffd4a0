//! What the administrator does, and what befalls the servers.

use std::fs;
use std::process::Command;

use e2e::{Export, Phase, text, until};
use serde_json::{Value, json};

use super::site::{ATTEMPTS, Site, Tenant};
use crate::tenant::{read_mark, restore_from};
use crate::trap::{self, Fault};

/// About as many as the move of one volume makes.
const WRITES_OF_A_MOVE: u32 = 70;

#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// To the other export, which for a volume that has moved is the way back.
    Move,
    Snapshot,
    Adopt,
    DeleteClaim,
    CopyAhead,
    Exchange,
    RollBack,
    Evacuate,
    LoseDestination,
}

/// A history takes these in a random order, again and again.
pub const ROUND: [Step; 14] = {
    use Step::*;
    [
        Move,
        Move,
        Move,
        Snapshot,
        Snapshot,
        Adopt,
        DeleteClaim,
        CopyAhead,
        CopyAhead,
        Exchange,
        RollBack,
        RollBack,
        Evacuate,
        LoseDestination,
    ]
};

/// As `rsync -a` does it.
fn copy(from: &Export, to: &Export, path: &str) {
    let mut command = Command::new("cp");
    command.args(["--archive", "--parents", "--remove-destination", path]).arg(&to.dir).current_dir(&from.dir);
    e2e::run(&mut command).ok();
}

impl Site<'_> {
    pub fn take(&mut self, step: Step) {
        let index = self.rng.usize(..self.tenants.len());
        match step {
            Step::Move => self.move_claim(index),
            Step::Snapshot => self.take_snapshot(index),
            Step::Adopt => self.adopt_another(),
            Step::DeleteClaim => self.replace_claim(index),
            Step::CopyAhead => self.copy_ahead(index),
            Step::Exchange => self.exchange(),
            Step::RollBack => self.roll_back(index),
            Step::Evacuate => self.evacuate(self.tenants[index].export),
            Step::LoseDestination => self.lose_destination(index),
        }
    }

    fn adopt(&mut self, index: usize) {
        if std::mem::take(&mut self.tenants[index].is_foreign) {
            let (env, name) = (self.env, self.tenants[index].claim.name.clone());
            let command = ["adopt", &name, "--class", &env.id];
            if !self.order(&command) {
                self.insist(&command);
            }
        }
    }

    fn adopt_another(&mut self) {
        (0..self.tenants.len()).for_each(|index| self.adopt(index));
        self.make_foreign_volume();
    }

    fn exchange(&mut self) {
        self.servers.default = 1 - self.servers.default;
        self.servers.is_other_draining = self.rng.bool();
        self.upgrade();
        self.come_to_rest();
    }

    /// Changes the settings if that export would take no data.
    fn let_serve(&mut self, export: usize) {
        if self.servers.is_draining(export) {
            self.exchange();
        }
    }

    /// The command that moves a claim to this export.
    fn prepare_move(&mut self, index: usize, to: usize) -> Vec<String> {
        self.adopt(index);
        self.let_serve(to);
        self.move_command(&[&self.tenants[index].claim.name], to)
    }

    fn move_command(&self, what: &[&str], to: usize) -> Vec<String> {
        let target = if self.servers.is_draining(1 - to) { &[][..] } else { &["--to", self.servers.name(to)] };
        [&["move"], what, target].concat().into_iter().map(String::from).collect()
    }

    /// A move that fails is left as it is, for later steps to find.
    fn move_claim(&mut self, index: usize) {
        let to = 1 - self.tenants[index].export;
        let command = self.prepare_move(index, to);
        let has_succeeded = self.order(&words(&command));
        self.follow(&[index]);
        if has_succeeded {
            self.check_arrived(index, to);
        }
    }

    fn take_snapshot(&mut self, index: usize) {
        self.adopt(index);
        self.let_serve(self.tenants[index].export);
        self.insist(&["snapshots", "create", &self.tenants[index].claim.name.clone()]);
        let rows = self.leader().listed("snapshots");
        let tenant = &mut self.tenants[index];
        for row in rows.iter().filter(|row| row["volume"] == *tenant.pv) {
            tenant.snapshots.entry(text(&row["id"]).into()).or_insert(tenant.mark.clone());
        }
    }

    /// Leaves an archive for later moves to bring.
    fn replace_claim(&mut self, index: usize) {
        self.adopt(index);
        let Tenant { claim, pv, .. } = self.tenants.remove(index);
        println!("  delete {}", claim.name);
        self.env.delete_claim(&claim);
        until("its PV to be gone", || self.env.pv(&pv).is_none());
        self.make_claim(json!({}), None);
    }

    /// Copies a volume to the other export, perhaps with its record and its snapshots, and then writes to it or not.
    fn copy_ahead(&mut self, index: usize) {
        let (env, rows) = (self.env, self.leader().listed("snapshots"));
        let tenant = &self.tenants[index];
        let (from, to) = (&self.servers.exports[tenant.export], &self.servers.exports[1 - tenant.export]);
        let mut paths = vec![tenant.path.clone()];
        if self.rng.bool() {
            paths.push(from.record_path(&env.cluster.id(), &tenant.pv));
            let is_its =
                |row: &&Value| row["volume"] == *tenant.pv && self.servers.having(&row["path"]) == Some(tenant.export);
            let trees = rows.iter().filter(is_its).map(|row| from.place_of(row));
            paths.extend(trees.flat_map(|tree| [tree.into(), format!("{tree}.json")]));
        }
        println!("  copy {paths:?} to {}", to.server_path);
        paths.iter().filter(|path| from.has(path)).for_each(|path| copy(from, to, path));
        self.copied_ahead.extend(paths.iter().map(|path| to.on_server(path)));
        self.ledger.excuse(to);
        if self.rng.bool() {
            self.write(index);
        }
        if self.rng.bool() {
            self.move_claim(index);
        }
    }

    /// The install dies in the middle of a move, and comes back with the destination draining.
    fn roll_back(&mut self, index: usize) {
        let from = self.tenants[index].export;
        let command = self.prepare_move(index, 1 - from);
        let mut writes = self.rng.u32(1..WRITES_OF_A_MOVE);
        println!("{}, and a crash after {writes} writes", command.join(" "));
        trap::set(self.leader(), move |_, phase| {
            (phase == Phase::After).then_some(())?;
            writes = writes.checked_sub(1)?;
            (writes == 0).then_some(Fault::CrashAfter)
        });
        self.leader().command(&[&words(&command)[..], &["--yes"]].concat());
        (self.servers.default, self.servers.is_other_draining) = (from, true);
        self.upgrade();
        self.come_to_rest();
        self.follow(&[index]);
        self.check();
        self.write(index);
        self.insist(&["move", &self.tenants[index].claim.name.clone()]);
        self.follow(&[index]);
        self.check_arrived(index, from);
    }

    /// Afterwards the export can be turned off, and has nothing left that a move would bring.
    fn evacuate(&mut self, from: usize) {
        let all: Vec<_> = (0..self.tenants.len()).collect();
        all.iter().for_each(|index| self.adopt(*index));
        self.let_serve(1 - from);
        let command = self.move_command(&["-A", "--archives", "--export", self.servers.name(from)], 1 - from);
        let mut has_succeeded = self.order(&words(&command));
        for attempt in 0.. {
            self.follow(&all);
            let status = self.status(from);
            // A copy that was made ahead is refused if the other export still has its original.
            let may_stay = |row: &Value| {
                row["kind"] == "leftover"
                    || row["state"] == "uncompared"
                    || self.copied_ahead.iter().any(|path| row["path"] == **path)
            };
            if status["canBeTurnedOff"] == true && status["left"].as_array().unwrap().iter().all(may_stay) {
                break;
            }
            assert!(!has_succeeded && attempt < ATTEMPTS, "the move has left more than it may: {status:#}");
            self.check();
            has_succeeded = self.order_in_peace(&words(&command));
        }
        all.iter().for_each(|index| self.check_arrived(*index, 1 - from));
    }

    /// Its server is gone for good, or comes back empty. Its tenants make do with what the other export has.
    fn lose_destination(&mut self, index: usize) {
        let survivor = self.tenants[index].export;
        self.evacuate(survivor);
        self.check();
        self.replicas.stop();
        let gone = 1 - survivor;
        if self.rng.bool() {
            println!("  {} is lost", self.servers.exports[gone].server_path);
            self.servers.replace(self.env, gone);
        } else {
            let export = &self.servers.exports[gone];
            println!("  {} is emptied", export.server_path);
            fs::remove_dir_all(&export.dir).and_then(|()| fs::create_dir(&export.dir)).unwrap();
            self.ledger.excuse(export);
        }
        (self.servers.default, self.servers.is_other_draining) = (survivor, self.rng.bool());
        self.upgrade();
        self.come_to_rest();
        assert_eq!(self.status(survivor)["canBeTurnedOff"], true);
        self.check_status(survivor);
        for tenant in std::mem::take(&mut self.tenants) {
            self.rescue(tenant, survivor);
        }
    }

    /// Binds the claim to the directory that it has left, or makes another from its archive.
    fn rescue(&mut self, mut tenant: Tenant, survivor: usize) {
        let export = self.servers.exports[survivor].clone();
        if export.has(&tenant.path) {
            self.insist(&["move", &tenant.claim.name, "--no-copy", "--to", "default"]);
            let files = export.tree();
            tenant.snapshots.retain(|id, _| files.keys().any(|path| path.ends_with(&format!("{id}.json"))));
            return self.tenants.push(Tenant { export: survivor, mark: read_mark(&export, &tenant.path), ..tenant });
        }
        self.env.delete_claim(&tenant.claim);
        let pv = format!("/api/v1/persistentvolumes/{}", tenant.pv);
        self.env.api.request("DELETE", &pv, None);
        self.env.api.request("PATCH", &pv, Some(&json!({"metadata": {"finalizers": null}})));
        let mut archives = self.leader().listed("archives");
        archives.retain(|row| row["claim"] == *tenant.claim.name);
        match self.rng.choice(archives) {
            Some(row) => {
                self.make_claim(restore_from(text(&row["id"])), Some(read_mark(&export, export.place_of(&row))))
            }
            None => self.make_claim(json!({}), None),
        }
    }
}

fn words(command: &[String]) -> Vec<&str> {
    command.iter().map(String::as_str).collect()
}
