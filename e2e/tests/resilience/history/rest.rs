//! What must be true once the controller has caught up.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use e2e::{FINALIZER, PATIENCE, TestEnv, stays, text, until, within};
use serde_json::Value;

use super::oracle::{Kind, Origin, Stage, Tenancy};
use super::paths::overlap;
use super::troubles::Replicas;
use super::world::{GIDS, World};
use crate::replica::Lull;
use crate::tenant::{pvs, record};

/// Longer than the pause between the controller's looks at what is waiting.
const STILLNESS: Duration = Duration::from_secs(12);

impl World<'_> {
    fn writes(&self) -> Vec<String> {
        self.all_replicas.iter().flat_map(Replicas::writes).collect()
    }

    fn env_of(&self, tenancy: &Tenancy) -> &TestEnv {
        &self.envs[tenancy.cluster]
    }

    fn lacks_directory(&self, tenancy: &Tenancy) -> bool {
        tenancy.is_live() && !self.env().export.has(&tenancy.path)
    }

    /// Waits until no replica has been in trouble for a while, `count` has stood still as long, and `is_done` holds.
    fn await_lull(&mut self, count: impl Fn(&Self) -> usize, is_done: impl Fn(&Self) -> bool) {
        let mut lull = Lull::default();
        within(3 * PATIENCE, "the controller to be well and to stop writing", || {
            self.observe();
            if !self.all_replicas.iter().all(Replicas::is_well) {
                lull = Lull::default();
            }
            (lull.has_lasted(count(self)) && is_done(self)).then_some(())
        });
    }

    /// Gives the leader time to act, and demands nothing of it. On a full export it may never stop trying to write.
    pub fn linger(&mut self) {
        self.await_lull(|_| 0, |_| true);
    }

    pub fn come_to_rest(&mut self) {
        self.make_room();
        let start = Instant::now();
        let is_finished = |world: &Self| {
            let unfinished = world.unfinished();
            assert!(unfinished.is_empty() || start.elapsed() < PATIENCE, "no rest: {unfinished:#?}");
            unfinished.is_empty()
        };
        self.await_lull(|world| world.writes().len(), is_finished);
        let envs = self.envs;
        self.oracle.rest(|tenancy| envs[tenancy.cluster].pv(&tenancy.claim.pv_name()).is_some());
        self.note("at rest".into());
    }

    pub fn stay_at_rest(&mut self) {
        self.come_to_rest();
        for (index, tenancy) in self.oracle.tenancies.iter().enumerate().filter(|(_, it)| self.lacks_directory(it)) {
            until(&format!("a warning that #{index} lacks its directory"), || {
                let events = self.env_of(tenancy).events(&tenancy.claim.uid);
                events.iter().any(|event| event["reason"] == "VolumeDirectoryMissing")
            });
        }
        let troubled = self.oracle.tenancies.iter().filter(|it| it.is_pending() || self.lacks_directory(it)).count();
        let drops = self.due_drops();
        let before = self.writes();
        stays(STILLNESS, "nothing is written at rest", || {
            self.observe();
            let mut new = self.writes();
            for old in &before {
                new.remove(new.iter().position(|write| write == old).expect("writes are only added"));
            }
            // A new leader, as a busy machine may bring about, tells again why claims wait.
            new.retain(|write| !write.contains("/events ") && !drops.contains(write));
            assert!(new.is_empty(), "written at rest: {new:#?}");
            self.writes().len() <= before.len() + 2 * troubled + drops.len()
        });
    }

    /// A record whose directory has gone with another volume's holds nothing, and waits for the next audit to drop it.
    fn due_drops(&self) -> Vec<String> {
        let drop_of = |tenancy: &Tenancy| {
            let (env, pv) = (self.env_of(tenancy), tenancy.claim.pv_name());
            let record = record(env, &pv);
            let directory = record["location"].as_str().or(record["path"].as_str())?;
            (!self.env().export.has(directory))
                .then(|| format!("unlink {}", env.export.record_path(&env.cluster.id(), &pv)))
        };
        self.oracle.tenancies.iter().filter(|it| it.stage == Stage::Closed).filter_map(drop_of).collect()
    }

    fn unfinished(&self) -> Vec<String> {
        let pvs: Vec<_> = self.envs.iter().flat_map(pvs).collect();
        let mut unfinished = self.debris();
        for (index, tenancy) in self.oracle.tenancies.iter().enumerate() {
            let own: Vec<_> = pvs.iter().filter(|pv| pv["spec"]["claimRef"]["uid"] == tenancy.claim.uid).collect();
            let fault = match own[..] {
                [] if tenancy.is_pending() => self.fault_of_waiting(index),
                [] if tenancy.is_live() => Some("has lost its PV"),
                [] => self.fault_of_closed(tenancy),
                [_] if tenancy.is_pending() => Some("has a PV, but is not Bound"),
                [pv] => self.fault_of_pv(tenancy, pv),
                _ => Some("has several PVs"),
            };
            unfinished.extend(fault.map(|fault| format!("#{index} {fault}")));
        }
        unfinished
    }

    fn fault_of_pv(&self, tenancy: &Tenancy, pv: &Value) -> Option<&'static str> {
        let is_held = pv["metadata"]["finalizers"].to_string().contains(FINALIZER);
        let is_terminating = pv["metadata"]["deletionTimestamp"].is_string();
        if tenancy.is_pinned && is_held {
            return Some("has a finalizer that it does not need");
        }
        if !tenancy.is_live() {
            let may_stay = (tenancy.is_pinned && !is_terminating) || self.has_pending_clone(tenancy);
            return (!may_stay).then_some("still has its PV");
        }
        let size = format!("{}Mi", tenancy.mebibytes);
        let status = self.env_of(tenancy).api.get(&tenancy.claim.api_path()).unwrap_or_default()["status"].take();
        if status["capacity"]["storage"] != size || pv["spec"]["capacity"]["storage"] != size {
            return Some("is not of the size asked for");
        }
        // A volume that a rollback has parted from its data may still be recorded as its archive.
        if tenancy.has_data_at_home() && record(self.env_of(tenancy), &tenancy.claim.pv_name())["state"] != "live" {
            return Some("has no live record");
        }
        (!tenancy.is_pinned && !is_held && !is_terminating).then_some("lacks the finalizer")
    }

    /// Rule 15 keeps the PV of a source whose copy may have begun.
    fn has_pending_clone(&self, source: &Tenancy) -> bool {
        let tenancies = &self.oracle.tenancies;
        let mut pending = tenancies.iter().filter(|other| other.is_pending());
        pending.any(|clone| matches!(clone.origin, Origin::CloneOf(named) if tenancies[named].is_namesake(source)))
    }

    /// At rest, only a clone can be the reason.
    fn awaits_reclaim(&self, tenancy: &Tenancy) -> bool {
        let is_due = tenancy.stage == Stage::Released && !tenancy.is_pinned;
        is_due && self.env_of(tenancy).pv(&tenancy.claim.pv_name()).is_some()
    }

    fn fault_of_closed(&self, tenancy: &Tenancy) -> Option<&'static str> {
        // Expiry needs a record with proof.
        let may_lack_proof =
            matches!(tenancy.origin, Origin::RestoreOf(_)) || tenancy.was_rolled_back || tenancy.met_full_export;
        let expires = tenancy.kind == Kind::Expiring && !may_lack_proof;
        // A claim of the same name that has no directory may yet be told to restore it.
        let mut namesakes = self.oracle.tenancies.iter().filter(|other| other.is_namesake(tenancy));
        let is_wanted = namesakes.any(|other| other.is_pending() || self.lacks_directory(other));
        let pv = tenancy.claim.pv_name();
        (expires && !is_wanted && self.env().export.names("").iter().any(|name| name.contains(&pv)))
            .then_some("has not expired")
    }

    fn fault_of_waiting(&self, index: usize) -> Option<&'static str> {
        let tenancy = &self.oracle.tenancies[index];
        self.oracle.classes[&(tenancy.cluster, tenancy.kind)].policy?;
        if !self.may_wait(index) {
            return Some("could be served, but is Pending");
        }
        self.env_of(tenancy).events(&tenancy.claim.uid).is_empty().then_some("waits without an event")
    }

    fn may_wait(&self, index: usize) -> bool {
        let tenancies = &self.oracle.tenancies;
        let tenancy = &tenancies[index];
        let holds = |other: &Tenancy| match other.stage {
            Stage::Claimed => other.was_bound || self.is_half_made(other),
            Stage::Released => true,
            Stage::Closed => self.has_trace(other),
        };
        let others = tenancies.iter().filter(|other| other.claim.uid != tenancy.claim.uid);
        let near: Vec<_> = others.filter(|other| overlap(&other.path, &tenancy.path) && holds(other)).collect();
        let mut statics = self.oracle.bystanders.iter().filter(|bystander| bystander.pv.is_some());
        let has_static = statics.any(|bystander| overlap(&bystander.path, &tenancy.path));
        let is_stranger =
            |other: &&Tenancy| other.cluster != tenancy.cluster || other.claim.namespace != tenancy.claim.namespace;
        let has_stranger = has_static || near.iter().any(is_stranger);
        let has_other_data = !tenancy.has_data_at_home() && !self.env().export.names(&tenancy.path).is_empty();
        let is_taken = has_static || !near.is_empty() || has_other_data;

        let lacks_data = match tenancy.origin {
            Origin::Empty if tenancy.has_data_at_home() => false,
            // After a restore of etcd, a claim needs nothing but its own data.
            _ if tenancy.has_data_at_home() || tenancy.is_archived() => is_taken,
            Origin::Empty => false,
            Origin::CloneOf(source) => is_taken || !self.can_be_copied(&tenancies[source]),
            Origin::RestoreOf(old) => {
                is_taken || !tenancies[old].is_archived() || tenancies[old].stage == Stage::Claimed
            }
        };
        lacks_data
            || near.iter().any(|other| self.awaits_reclaim(other))
            || (has_stranger && tenancy.kind != Kind::Shared)
            || (tenancy.kind == Kind::Groups && self.groups_in_use() == GIDS.count())
    }

    /// Whether a Pending claim keeps what an attempt has made, or what it had before a rollback.
    /// Only a claim that has cause to wait can stay so, which is checked apart.
    fn is_half_made(&self, tenancy: &Tenancy) -> bool {
        tenancy.is_pending() && !record(self.env_of(tenancy), &tenancy.claim.pv_name()).is_null()
    }

    /// A source that is kept for its clone counts, or else each could wait for the other for ever.
    fn can_be_copied(&self, source: &Tenancy) -> bool {
        (source.is_live() || self.awaits_reclaim(source)) && source.has_data_at_home()
    }

    fn has_trace(&self, tenancy: &Tenancy) -> bool {
        let pv = tenancy.claim.pv_name();
        self.env().export.has(&tenancy.path) || self.env().export.tree().keys().any(|path| path.contains(&pv))
    }

    fn groups_in_use(&self) -> usize {
        let groups =
            self.env().export.names("").into_iter().filter_map(|name| self.env().export.path(&name).metadata().ok());
        // A PV whose directory a rollback has taken still has its group.
        let of_pvs = self.oracle.tenancies.iter().filter(|it| it.stage != Stage::Closed).filter_map(|it| it.gid);
        groups.map(|found| found.gid()).chain(of_pvs).filter(|gid| GIDS.contains(gid)).collect::<BTreeSet<_>>().len()
    }

    /// Half-done work, directories that no record explains, and second directories of one volume.
    fn debris(&self) -> Vec<String> {
        let is_reserved = |path: &String| path.contains(".nfs-provisioner-");
        let mut paths: Vec<_> = self.env().export.tree().into_keys().collect();
        // Half-done work that a backup has brought back may be the only copy of its files, so it may stay.
        paths.retain(|path| !(is_reserved(path) && self.restored_paths.contains(path)));
        let mut debris: Vec<_> = paths.iter().filter(|path| is_reserved(path)).cloned().collect();
        let clusters: Vec<_> = self.envs.iter().map(|env| env.cluster.id()).collect();
        for tenancy in &self.oracle.tenancies {
            let pv = tenancy.claim.pv_name();
            if self.is_half_made(tenancy) {
                debris.retain(|path| !path.contains(&format!(".nfs-provisioner-copy-{pv}")));
                continue;
            }
            let named: Vec<_> = paths.iter().filter(|path| path.ends_with(&pv)).collect();
            let record = self.env().export.record(&clusters[tenancy.cluster], &pv).unwrap_or_default();
            // An erase stops when its policy turns gentler midway, and records what it left.
            if record["state"] == "leftover" {
                debris.retain(|path| !path.contains(&format!(".nfs-provisioner-erase-{pv}")));
            }
            // A clone of a volume has copies of the archives inside it, and an archive takes its contents along.
            let at_root = named.iter().filter(|path| !path.contains('/')).count();
            if at_root > usize::from(!record.is_null()) || matches!(text(&record["state"]), "creating" | "erasing") {
                debris.push(format!("{named:?} with the record {record}"));
            }
        }
        debris
    }
}
