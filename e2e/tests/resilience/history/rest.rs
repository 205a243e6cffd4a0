//! What must be true once the controller has caught up.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use e2e::{FINALIZER, PATIENCE, stays, text, within};
use serde_json::Value;

use super::oracle::{Kind, Origin, Stage, Tenancy, overlap};
use super::witness::Fate;
use super::world::{GIDS, World};
use crate::replica::Lull;
use crate::tenant::{pvs, record};

/// Longer than the pause between the controller's looks at what is waiting.
const STILLNESS: Duration = Duration::from_secs(12);

impl World<'_> {
    pub fn come_to_rest(&mut self) {
        let (start, mut lull) = (Instant::now(), Lull::default());
        within(3 * PATIENCE, "the controller to stop writing", || {
            self.observe();
            if !self.replicas.is_well() {
                lull = Lull::default();
            }
            lull.has_lasted(self.replicas.writes().len()).then_some(())?;
            let unfinished = self.unfinished();
            assert!(unfinished.is_empty() || start.elapsed() < PATIENCE, "no rest: {unfinished:#?}");
            unfinished.is_empty().then_some(())
        });
        self.oracle.rest();
        self.note("at rest".into());
    }

    pub fn stay_at_rest(&mut self) {
        self.come_to_rest();
        let before = self.replicas.writes();
        stays(STILLNESS, "nothing is written at rest", || {
            self.observe();
            let mut new = self.replicas.writes();
            for old in &before {
                new.remove(new.iter().position(|write| write == old).expect("writes are only added"));
            }
            // A new leader, as a busy machine may bring about, tells again why claims wait.
            new.retain(|write| !write.contains("/events "));
            assert!(new.is_empty(), "written at rest: {new:#?}");
            self.replicas.writes().len()
                <= before.len() + 2 * self.oracle.tenancies.iter().filter(|t| t.is_pending()).count()
        });
    }

    fn unfinished(&self) -> Vec<String> {
        let pvs = pvs(self.env);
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
            return (!tenancy.is_pinned || is_terminating).then_some("still has its PV");
        }
        let size = format!("{}Mi", tenancy.mebibytes);
        let status = self.env.api.get(&tenancy.claim.api_path()).unwrap_or_default()["status"].take();
        if status["capacity"]["storage"] != size || pv["spec"]["capacity"]["storage"] != size {
            return Some("is not of the size asked for");
        }
        if record(self.env, &tenancy.claim.pv_name())["state"] != "live" {
            return Some("has no live record");
        }
        (!tenancy.is_pinned && !is_held && !is_terminating).then_some("lacks the finalizer")
    }

    fn fault_of_closed(&self, tenancy: &Tenancy) -> Option<&'static str> {
        // What a restore has brought may lack the proof that expiry needs.
        let expires = tenancy.kind == Kind::Expiring && !matches!(tenancy.origin, Origin::RestoreOf(_));
        // A Pending claim of the same name may yet be told to restore it.
        let is_namesake = |other: &Tenancy| other.claim.api_path() == tenancy.claim.api_path();
        let is_wanted = self.oracle.tenancies.iter().any(|other| other.is_pending() && is_namesake(other));
        let pv = tenancy.claim.pv_name();
        (expires && !is_wanted && self.env.export.names("").iter().any(|name| name.contains(&pv)))
            .then_some("has not expired")
    }

    fn fault_of_waiting(&self, index: usize) -> Option<&'static str> {
        let tenancy = &self.oracle.tenancies[index];
        self.oracle.classes[&tenancy.kind].policy?;
        if !self.may_wait(index) {
            return Some("could be served, but is Pending");
        }
        self.env.events(&tenancy.claim.uid).is_empty().then_some("waits without an event")
    }

    fn may_wait(&self, index: usize) -> bool {
        let tenancies = &self.oracle.tenancies;
        let tenancy = &tenancies[index];
        // A released volume holds its path only while it has a PV or a directory.
        let holds = |other: &Tenancy| other.stage != Stage::Closed || self.has_trace(other);
        let others = tenancies.iter().enumerate().filter(|(at, other)| *at != index && !other.is_pending());
        let near: Vec<_> = others
            .map(|(_, other)| other)
            .filter(|other| overlap(&other.path, &tenancy.path) && holds(other))
            .collect();
        let mut statics = self.oracle.bystanders.iter().filter(|bystander| bystander.pv.is_some());
        let has_static = statics.any(|bystander| overlap(&bystander.path, &tenancy.path));
        let has_stranger = has_static || near.iter().any(|other| other.claim.namespace != tenancy.claim.namespace);
        let is_taken = has_static || !near.is_empty() || !self.env.export.names(&tenancy.path).is_empty();

        let lacks_data = match tenancy.origin {
            Origin::Empty => false,
            Origin::CloneOf(source) => is_taken || !tenancies[source].is_live(),
            Origin::RestoreOf(old) => is_taken || !self.is_archived(&tenancies[old]),
        };
        lacks_data
            || (has_stranger && tenancy.kind != Kind::Shared)
            || (tenancy.kind == Kind::Groups && self.groups_in_use() == GIDS.count())
    }

    fn has_trace(&self, tenancy: &Tenancy) -> bool {
        let pv = tenancy.claim.pv_name();
        self.env.export.has(&tenancy.path) || self.env.export.tree().keys().any(|path| path.contains(&pv))
    }

    fn is_archived(&self, tenancy: &Tenancy) -> bool {
        tenancy
            .files
            .first()
            .is_some_and(|file| file.fate() == Fate::Moved && file.folder().contains(&tenancy.claim.uid))
    }

    fn groups_in_use(&self) -> usize {
        let groups =
            self.env.export.names("").into_iter().filter_map(|name| self.env.export.path(&name).metadata().ok());
        groups.map(|found| found.gid()).filter(|gid| GIDS.contains(gid)).collect::<BTreeSet<_>>().len()
    }

    /// Half-done work, directories that no record explains, and second directories of one volume.
    fn debris(&self) -> Vec<String> {
        let paths: Vec<_> = self.env.export.tree().into_keys().collect();
        let mut debris: Vec<_> = paths.iter().filter(|path| path.contains(".nfs-provisioner-")).cloned().collect();
        let cluster = self.env.cluster.id();
        for pv in self.oracle.tenancies.iter().map(|tenancy| tenancy.claim.pv_name()) {
            let named: Vec<_> = paths.iter().filter(|path| path.ends_with(&pv)).collect();
            let record = self.env.export.record(&cluster, &pv).unwrap_or_default();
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
