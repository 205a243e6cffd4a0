//! The worst that may have happened to each file, worked out from what the test did and from nothing that the
//! controller wrote. Where a step races with the controller, both outcomes are allowed.

use std::collections::BTreeMap;
use std::path::PathBuf;

use e2e::Claim;

use super::paths::contains;
use super::witness::{Fate, Witness};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Plain,
    Nested,
    /// The claim chooses its path.
    Chosen,
    /// The same, with `allowSharing`.
    Shared,
    Groups,
    /// Its archives expire at once, and its policy never changes.
    Expiring,
}

impl Kind {
    /// Whether two claims can get the same path.
    pub fn has_pattern(self) -> bool {
        matches!(self, Self::Nested | Self::Chosen | Self::Shared)
    }
}

pub struct Class {
    /// `None` while the class is deleted.
    pub policy: Option<Fate>,
    /// Since the last rest: what a stale cache may still say.
    pub harshest: Fate,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Empty,
    CloneOf(usize),
    RestoreOf(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Claimed,
    /// The claim is deleted, and a PV is or may be there.
    Released,
    Closed,
}

/// A claim, and the volume that it has or may get.
pub struct Tenancy {
    /// The index of its cluster.
    pub cluster: usize,
    pub claim: Claim,
    pub kind: Kind,
    pub path: String,
    pub origin: Origin,
    pub stage: Stage,
    pub was_bound: bool,
    pub mebibytes: u32,
    pub gid: Option<u32>,
    /// The harshest policy that may be on its PV.
    pub promise: Fate,
    /// Its PV's reclaim policy is Retain.
    pub is_pinned: bool,
    /// Another volume has lived at or inside its path.
    pub is_shared: bool,
    /// The controller has had time and room to record it as more than an attempt.
    pub is_recorded: bool,
    /// It was released on a full export, so its archive may have no record.
    pub met_full_export: bool,
    pub was_rolled_back: bool,
    /// A rollback has parted its PV from its data, so that PV's policy no longer applies to that data.
    pub is_displaced: bool,
    pub allowed: Fate,
    pub files: Vec<Witness>,
}

/// A file that belongs to no claim.
pub struct Bystander {
    pub path: String,
    /// One file, unless a rollback has taken it.
    pub files: Vec<Witness>,
    pub allowed: Fate,
    /// It has had a static PV.
    pub is_static: bool,
    /// The name of the static PV that is on it now.
    pub pv: Option<String>,
    /// Whether the controller has certainly seen that PV.
    pub is_known: bool,
}

#[derive(Default)]
pub struct Oracle {
    /// By the index of their cluster, and their kind.
    pub classes: BTreeMap<(usize, Kind), Class>,
    pub tenancies: Vec<Tenancy>,
    pub bystanders: Vec<Bystander>,
    pub is_export_full: bool,
}

impl Bystander {
    pub fn new(path: String, file: Witness, allowed: Fate, pv: Option<String>) -> Self {
        Self { path, files: vec![file], allowed, is_static: pv.is_some(), pv, is_known: false }
    }

    /// Gives the PV's name, if there was one.
    pub fn lose_pv(&mut self) -> Option<String> {
        let name = self.pv.take()?;
        // A PV that came and went unseen leaves only a file in another's volume.
        self.allowed = self.allowed.max(if self.is_known { Fate::Moved } else { Fate::Erased });
        Some(name)
    }

    pub fn regain_pv(&mut self, name: String) {
        self.pv = Some(name);
        if self.files.iter().all(|file| file.fate() == Fate::Kept) {
            self.allowed = Fate::Kept;
        }
    }
}

impl Tenancy {
    pub fn new(cluster: usize, claim: Claim, kind: Kind, path: String, origin: Origin) -> Self {
        Self {
            cluster,
            claim,
            kind,
            path,
            origin,
            stage: Stage::Claimed,
            was_bound: false,
            mebibytes: 1,
            gid: None,
            promise: Fate::Kept,
            is_pinned: false,
            is_shared: false,
            is_recorded: false,
            met_full_export: false,
            was_rolled_back: false,
            is_displaced: false,
            allowed: Fate::Kept,
            files: Vec::new(),
        }
    }

    /// Whether none of its files has been moved or erased.
    pub fn is_at_home(&self) -> bool {
        self.files.iter().all(|file| file.fate() == Fate::Kept)
    }

    pub fn has_data_at_home(&self) -> bool {
        !self.files.is_empty() && self.is_at_home()
    }

    /// Whether its files are in an archive of its own, and not inside another's.
    pub fn is_archived(&self) -> bool {
        let is_own = |folder: String| folder.starts_with("archived-") && folder.contains(&self.claim.uid);
        self.files.first().is_some_and(|file| file.fate() == Fate::Moved && is_own(file.folder()))
    }

    /// Whether the two claims have one name in one namespace of one cluster.
    pub fn is_namesake(&self, other: &Self) -> bool {
        self.cluster == other.cluster && self.claim.api_path() == other.claim.api_path()
    }

    pub fn is_live(&self) -> bool {
        self.stage == Stage::Claimed && self.was_bound
    }

    pub fn is_pending(&self) -> bool {
        self.stage == Stage::Claimed && !self.was_bound
    }
}

impl Oracle {
    pub fn set_class(&mut self, cluster: usize, kind: Kind, policy: Option<Fate>) {
        let class = self.classes.entry((cluster, kind)).or_insert(Class { policy, harshest: Fate::Kept });
        *class = Class { policy, harshest: class.harshest.max(policy.unwrap_or(Fate::Kept)) };
    }

    /// Allows what the policies of this moment allow. It is called after every step, since a reclaim may come at any.
    pub fn widen(&mut self) {
        for index in 0..self.tenancies.len() {
            let tenancy = &mut self.tenancies[index];
            let class = &self.classes[&(tenancy.cluster, tenancy.kind)];
            if !tenancy.was_bound {
                tenancy.promise = tenancy.promise.max(class.harshest);
            }
            if tenancy.stage == Stage::Released && self.is_export_full {
                tenancy.met_full_export = true;
                // Retained data that has no record may go into the archive of a later volume.
                if !tenancy.is_recorded {
                    tenancy.allowed = tenancy.allowed.max(Fate::Moved);
                }
            }
            if tenancy.stage != Stage::Released || tenancy.is_pinned || tenancy.is_displaced {
                continue;
            }
            let by_proof = if tenancy.is_shared { Fate::Moved } else { Fate::Erased };
            let allowed = tenancy.promise.min(class.policy.unwrap_or(Fate::Erased)).min(by_proof);
            tenancy.allowed = tenancy.allowed.max(allowed);
            // A restore may have finished just before its claim was deleted.
            if let (Origin::RestoreOf(old), false) = (tenancy.origin, tenancy.was_bound) {
                let old = &mut self.tenancies[old];
                old.allowed = old.allowed.max(allowed);
            }
        }
    }

    /// Notes that a volume now lives at `path`, and tells whether another lives at or inside it.
    /// A volume of another cluster may come and go unnoticed, so only its own files speak for it.
    pub fn share(&mut self, cluster: usize, path: &str) -> bool {
        let mut has_lodger = false;
        for other in self.tenancies.iter_mut().filter(|other| other.is_live() && other.cluster == cluster) {
            other.is_shared |= contains(&other.path, path);
            has_lodger |= contains(path, &other.path);
        }
        has_lodger
    }

    /// The controller has seen everything, and done all that it will.
    pub fn rest(&mut self, has_pv: impl Fn(&Tenancy) -> bool) {
        self.classes.values_mut().for_each(|class| class.harshest = class.policy.unwrap_or(Fate::Kept));
        self.bystanders.iter_mut().for_each(|bystander| bystander.is_known = true);
        self.tenancies.iter_mut().for_each(|tenancy| tenancy.is_recorded = !tenancy.is_pending());
        let released = self.tenancies.iter_mut().filter(|tenancy| tenancy.stage == Stage::Released);
        released
            .filter(|tenancy| !tenancy.is_pinned && !has_pv(tenancy))
            .for_each(|tenancy| tenancy.stage = Stage::Closed);
    }

    fn files(&self) -> impl Iterator<Item = (&Witness, Fate)> {
        let of_tenants = self.tenancies.iter().flat_map(|owner| owner.files.iter().map(|file| (file, owner.allowed)));
        of_tenants.chain(self.bystanders.iter().flat_map(|owner| owner.files.iter().map(|file| (file, owner.allowed))))
    }

    pub fn losses(&self) -> Vec<String> {
        let lost = self.files().filter(|(file, allowed)| file.fate() > *allowed);
        lost.map(|(file, allowed)| format!("{:?} may at worst be {allowed:?}, but is {:?}", file.home, file.location()))
            .collect()
    }

    pub fn summary(&self) -> String {
        let files = |fate| self.files().filter(|(file, _)| file.fate() == fate).count();
        let bound = || self.tenancies.iter().filter(|tenancy| tenancy.was_bound);
        format!(
            "{} claims, {} bound, {} cloned, {} restored, {} shared; files: {} kept, {} moved, {} erased",
            self.tenancies.len(),
            bound().count(),
            bound().filter(|tenancy| matches!(tenancy.origin, Origin::CloneOf(_))).count(),
            bound().filter(|tenancy| matches!(tenancy.origin, Origin::RestoreOf(_))).count(),
            bound().filter(|tenancy| tenancy.is_shared).count(),
            files(Fate::Kept),
            files(Fate::Moved),
            files(Fate::Erased),
        )
    }
}

/// An oracle with one live volume whose policy is `delete`, and the path of that volume's file.
pub fn sample() -> (Oracle, PathBuf) {
    let file = Witness::place(&e2e::scratch_dir("oracle"), "file".into());
    let path = file.home.clone();
    let claim = Claim { namespace: "app".into(), name: "data".into(), uid: "uid".into() };
    let new = Tenancy::new(0, claim, Kind::Plain, "data".into(), Origin::Empty);
    let tenancy = Tenancy { promise: Fate::Erased, files: vec![file], was_bound: true, ..new };
    let mut oracle = Oracle { tenancies: vec![tenancy], ..Oracle::default() };
    oracle.set_class(0, Kind::Plain, Some(Fate::Erased));
    (oracle, path)
}

#[test]
fn the_oracle_objects_to_anything_harsher_than_the_policies_allow() {
    use Fate::{Erased, Kept, Moved};
    use Stage::{Claimed, Released};
    let cases = [
        // stage, promise, class, pinned, shared, the worst allowed
        (Claimed, Erased, Some(Erased), false, false, Kept),
        (Released, Erased, Some(Erased), false, false, Erased),
        (Released, Erased, None, false, false, Erased),
        (Released, Erased, Some(Erased), true, false, Kept),
        (Released, Erased, Some(Erased), false, true, Moved),
        (Released, Erased, Some(Kept), false, false, Kept),
        (Released, Moved, Some(Erased), false, false, Moved),
    ];
    for (stage, promise, class, is_pinned, is_shared, worst) in cases {
        let (mut oracle, file) = sample();
        let tenancy = oracle.tenancies.remove(0);
        oracle.tenancies.push(Tenancy { stage, promise, is_pinned, is_shared, ..tenancy });
        oracle.set_class(0, Kind::Plain, class);
        oracle.widen();
        assert!(oracle.losses().is_empty());
        let moved = file.with_file_name("moved");
        std::fs::rename(&file, &moved).unwrap();
        assert_eq!(oracle.losses().is_empty(), worst >= Moved);
        // A copy in its place is not the file.
        std::fs::copy(&moved, &file).unwrap();
        std::fs::remove_file(&moved).unwrap();
        assert_eq!(oracle.losses().is_empty(), worst == Erased);
    }
}
