//! A history's install and tenants, and what must be true of them after each step.

use std::collections::BTreeMap;

use e2e::{Claim, Export, TestEnv, eventually, source_of, text, until};
use fastrand::Rng;
use serde_json::{Value, json};

use super::ledger::Ledger;
use super::servers::Servers;
use crate::history::troubles::Replicas;
use crate::replica::Replica;
use crate::tenant::{NESTED, has_open_cut_over_on, read_mark, write_mark};

/// On a busy machine a leader can lose its Lease with no help from the test.
pub const ATTEMPTS: usize = 3;

pub struct Tenant {
    pub claim: Claim,
    pub pv: String,
    pub path: String,
    /// The index of the export that its PV must name.
    pub export: usize,
    /// What the claim must hold.
    pub mark: String,
    /// Its PV was made by somebody else, and has not been adopted.
    pub is_foreign: bool,
    /// The mark of each snapshot, by its ID.
    pub snapshots: BTreeMap<String, String>,
}

pub struct Site<'a> {
    pub env: &'a TestEnv,
    pub replicas: Replicas<'a>,
    pub servers: Servers,
    pub ledger: Ledger,
    pub tenants: Vec<Tenant>,
    /// The paths, as the server has them, to which the test has copied something.
    pub copied_ahead: Vec<String>,
    pub rng: Rng,
    claims_made: usize,
}

impl<'a> Site<'a> {
    pub fn new(env: &'a TestEnv, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        env.class(if rng.bool() { json!({"pathPattern": NESTED}) } else { json!({}) });
        let servers = Servers::new(env);
        let replicas = Replicas::with(env, |launch| servers.settings(launch));
        let (ledger, tenants, copied_ahead) = Default::default();
        let mut site = Self { env, replicas, servers, ledger, tenants, copied_ahead, rng, claims_made: 0 };
        site.make_claim(json!({}), None);
        site.make_claim(json!({}), None);
        site.make_foreign_volume();
        site
    }

    pub fn leader(&self) -> &Replica<'a> {
        eventually("a leader", || self.replicas.leader())
    }

    pub fn export_of(&self, tenant: &Tenant) -> &Export {
        &self.servers.exports[tenant.export]
    }

    /// Starts the install afresh, with what `servers` says now.
    pub fn upgrade(&mut self) {
        let Servers { exports, default, is_other_draining, .. } = &self.servers;
        println!("  default is {}; the other is draining: {is_other_draining}", exports[*default].server_path);
        self.replicas.stop();
        self.replicas = Replicas::with(self.env, |launch| self.servers.settings(launch));
    }

    fn fresh_name(&mut self) -> String {
        self.claims_made += 1;
        format!("data-{}", self.claims_made)
    }

    /// The index of the export that the claim's PV names, and its path there.
    fn place_of(&self, claim: &Claim) -> (usize, String) {
        let source = source_of(&self.env.bound(claim).pv);
        let index = self.servers.having(&source["path"]).unwrap_or_else(|| panic!("{claim:?} is on {source}"));
        (index, self.servers.exports[index].place_of(&source).into())
    }

    fn move_in(&mut self, claim: Claim, mark: Option<String>, is_foreign: bool) {
        let (pv, (export, path)) = (self.env.bound(&claim).name, self.place_of(&claim));
        let mark = mark.unwrap_or_else(|| {
            let mark = self.ledger.new_mark(None);
            write_mark(&self.servers.exports[export], &path, &mark);
            mark
        });
        println!("  {} has {mark} at {}", claim.name, self.servers.exports[export].on_server(&path));
        self.tenants.push(Tenant { claim, pv, path, export, mark, is_foreign, snapshots: BTreeMap::new() });
    }

    /// `mark` is what it must start with, unless it starts empty.
    pub fn make_claim(&mut self, patch: Value, mark: Option<String>) {
        let name = self.fresh_name();
        self.move_in(self.env.claim_with(&name, patch), mark, false);
    }

    /// Its PV is in-tree, or csi-driver-nfs's.
    pub fn make_foreign_volume(&mut self) {
        let name = self.fresh_name();
        let (pv, path) = (format!("{}-{name}", self.env.id), format!("by-hand/{name}"));
        let export = &self.servers.exports[self.servers.default];
        std::fs::create_dir_all(export.path(&path)).unwrap();
        let share = export.on_server(&path);
        let mut spec = json!({"persistentVolumeReclaimPolicy": "Delete"});
        if self.rng.bool() {
            let attributes = json!({"server": "127.0.0.1", "share": share});
            spec["csi"] = json!({"driver": "nfs.csi.k8s.io", "volumeHandle": pv, "volumeAttributes": attributes});
        } else {
            spec["nfs"] = json!({"path": share});
        }
        self.env.pv_with(&pv, &path, json!({"spec": spec}));
        let claim = self.env.claim_with(&name, json!({"spec": {"storageClassName": "", "volumeName": pv}}));
        self.move_in(claim, None, true);
    }

    pub fn write(&mut self, index: usize) {
        let tenant = &mut self.tenants[index];
        let export = &self.servers.exports[tenant.export];
        tenant.mark = self.ledger.new_mark(Some(&tenant.mark));
        println!("{} gets {}", tenant.claim.name, tenant.mark);
        write_mark(export, &tenant.path, &tenant.mark);
        self.ledger.excuse(export);
    }

    pub fn write_somewhere(&mut self) {
        for index in 0..self.tenants.len() {
            if self.rng.u8(..3) == 0 {
                self.write(index);
            }
        }
    }

    /// Every claim must come to be Bound with no help.
    pub fn come_to_rest(&mut self) {
        let is_bound = |tenant: &Tenant| self.env.volume_of(&tenant.claim).is_some();
        let is_open = |export| has_open_cut_over_on(self.env, export);
        self.replicas
            .await_cut_overs(|| !self.servers.exports.iter().any(is_open) && self.tenants.iter().all(is_bound));
    }

    /// Gives a command, disturbs it or not, and says whether it reported success.
    pub fn order(&mut self, arguments: &[&str]) -> bool {
        let has_succeeded = self.replicas.order(arguments, &mut self.rng);
        self.come_to_rest();
        has_succeeded
    }

    /// Gives a command that must succeed, and does not disturb it.
    pub fn insist(&mut self, arguments: &[&str]) {
        assert!((0..ATTEMPTS).any(|_| self.order_in_peace(arguments)), "`{}` keeps failing", arguments.join(" "));
    }

    pub fn order_in_peace(&mut self, arguments: &[&str]) -> bool {
        let outcome = self.leader().command(&[arguments, &["--yes"]].concat());
        println!("{}, undisturbed\n{}{}", arguments.join(" "), outcome.stdout, outcome.stderr);
        self.come_to_rest();
        outcome.success
    }

    /// Notes where these tenants are, after a move that may have been made or not.
    pub fn follow(&mut self, indexes: &[usize]) {
        for &index in indexes {
            self.tenants[index].export = self.place_of(&self.tenants[index].claim).0;
        }
    }

    /// Checks that the tenant is on this export, and all its snapshots too.
    pub fn check_arrived(&self, index: usize, to: usize) {
        let tenant = &self.tenants[index];
        assert_eq!(tenant.export, to, "the move of {} was reported and not made", tenant.claim.name);
        let mut rows = self.leader().listed("snapshots");
        rows.retain(|row| self.servers.having(&row["path"]) == Some(to) && row["stale"] != true);
        for id in tenant.snapshots.keys() {
            assert!(rows.iter().any(|row| row["id"] == **id), "the snapshot {id} has not followed its volume");
        }
    }

    pub fn status(&self, index: usize) -> Value {
        let arguments = ["move", "--status", "--export", self.servers.name(index), "-o", "json"];
        eventually("the status", || Some(self.leader().command(&arguments)).filter(|it| it.success)).json()[0].take()
    }

    /// When `move --status` says that an export can be turned off, its list has every file that only it has.
    pub fn check_status(&mut self, index: usize) {
        let status = self.status(index);
        if status["canBeTurnedOff"] == true {
            let listed: Vec<_> = status["left"].as_array().unwrap().iter().map(|row| text(&row["path"])).collect();
            let exports = &self.servers.exports;
            let unlisted = self.ledger.unlisted(&exports[index], &exports[1 - index], &listed);
            assert!(
                unlisted.is_empty(),
                "turning the export off would lose {unlisted:#?}, unlike what this says: {status:#}"
            );
        }
    }

    pub fn check_files(&mut self) {
        for export in &self.servers.exports {
            // A directory may be renamed while the tree is read.
            until(&format!("{} to have lost nothing", export.server_path), || {
                let losses = self.ledger.losses(export);
                losses.iter().for_each(|loss| println!("  missing: {loss:?}"));
                losses.is_empty()
            });
        }
    }

    pub fn check(&mut self) {
        self.check_files();
        let snapshots = self.leader().listed("snapshots");
        for tenant in &self.tenants {
            assert_eq!(self.place_of(&tenant.claim), (tenant.export, tenant.path.clone()));
            assert_eq!(read_mark(self.export_of(tenant), &tenant.path), tenant.mark, "{}", tenant.path);
            for (id, mark) in &tenant.snapshots {
                let copies: Vec<_> = snapshots.iter().filter(|row| row["id"] == **id).collect();
                assert!(!copies.is_empty(), "the snapshot {id} is not listed");
                for row in copies {
                    let export = &self.servers.exports[self.servers.having(&row["path"]).expect("a known export")];
                    assert_eq!(read_mark(export, export.place_of(row)), *mark, "{row}");
                }
            }
        }
        (0..2).for_each(|index| self.check_status(index));
    }
}
