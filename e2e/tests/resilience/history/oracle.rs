//! The worst that may have happened to each file, worked out from what the test did and from nothing that the
//! controller wrote. Where a step races with the controller, both outcomes are allowed.

use std::collections::BTreeMap;
use std::path::Path;

use e2e::Claim;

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
    pub allowed: Fate,
    pub files: Vec<Witness>,
}

/// A file that belongs to no claim.
pub struct Bystander {
    pub path: String,
    pub file: Witness,
    pub allowed: Fate,
    /// The name of the static PV that is on it now.
    pub pv: Option<String>,
    /// Whether the controller has certainly seen that PV.
    pub is_known: bool,
}

#[derive(Default)]
pub struct Oracle {
    pub classes: BTreeMap<Kind, Class>,
    pub tenancies: Vec<Tenancy>,
    pub bystanders: Vec<Bystander>,
}

pub fn contains(outer: &str, inner: &str) -> bool {
    Path::new(inner).starts_with(outer)
}

pub fn overlap(one: &str, other: &str) -> bool {
    contains(one, other) || contains(other, one)
}

impl Tenancy {
    pub fn new(claim: Claim, kind: Kind, path: String, origin: Origin) -> Self {
        let (stage, promise, allowed, files) = (Stage::Claimed, Fate::Kept, Fate::Kept, Vec::new());
        let (was_bound, is_pinned, is_shared) = (false, false, false);
        let (mebibytes, gid) = (1, None);
        Self {
            claim,
            kind,
            path,
            origin,
            stage,
            was_bound,
            mebibytes,
            gid,
            promise,
            is_pinned,
            is_shared,
            allowed,
            files,
        }
    }

    pub fn is_live(&self) -> bool {
        self.stage == Stage::Claimed && self.was_bound
    }

    pub fn is_pending(&self) -> bool {
        self.stage == Stage::Claimed && !self.was_bound
    }
}

impl Oracle {
    pub fn set_class(&mut self, kind: Kind, policy: Option<Fate>) {
        let class = self.classes.entry(kind).or_insert(Class { policy, harshest: Fate::Kept });
        *class = Class { policy, harshest: class.harshest.max(policy.unwrap_or(Fate::Kept)) };
    }

    /// Allows what the policies of this moment allow. It is called after every step, since a reclaim may come at any.
    pub fn widen(&mut self) {
        for index in 0..self.tenancies.len() {
            let tenancy = &mut self.tenancies[index];
            let class = &self.classes[&tenancy.kind];
            if !tenancy.was_bound {
                tenancy.promise = tenancy.promise.max(class.harshest);
            }
            if tenancy.stage != Stage::Released || tenancy.is_pinned {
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
    pub fn share(&mut self, path: &str) -> bool {
        let mut has_lodger = false;
        for other in self.tenancies.iter_mut().filter(|other| other.is_live()) {
            other.is_shared |= contains(&other.path, path);
            has_lodger |= contains(path, &other.path);
        }
        has_lodger
    }

    /// The controller has seen everything, and done all that it will.
    pub fn rest(&mut self) {
        self.classes.values_mut().for_each(|class| class.harshest = class.policy.unwrap_or(Fate::Kept));
        self.bystanders.iter_mut().for_each(|bystander| bystander.is_known = true);
        let released = self.tenancies.iter_mut().filter(|tenancy| tenancy.stage == Stage::Released);
        released.filter(|tenancy| !tenancy.is_pinned).for_each(|tenancy| tenancy.stage = Stage::Closed);
    }

    fn files(&self) -> impl Iterator<Item = (&Witness, Fate)> {
        let of_tenants = self.tenancies.iter().flat_map(|owner| owner.files.iter().map(|file| (file, owner.allowed)));
        of_tenants.chain(self.bystanders.iter().map(|bystander| (&bystander.file, bystander.allowed)))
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

#[test]
fn the_oracle_objects_to_anything_harsher_than_the_policies_allow() {
    use Fate::{Erased, Kept, Moved};
    let (live, released) = (Stage::Claimed, Stage::Released);
    let cases = [
        // stage, promise, class, pinned, shared, the worst allowed
        (live, Erased, Some(Erased), false, false, Kept),
        (released, Erased, Some(Erased), false, false, Erased),
        (released, Erased, None, false, false, Erased),
        (released, Erased, Some(Erased), true, false, Kept),
        (released, Erased, Some(Erased), false, true, Moved),
        (released, Erased, Some(Kept), false, false, Kept),
        (released, Moved, Some(Erased), false, false, Moved),
    ];
    for (stage, promise, class, is_pinned, is_shared, worst) in cases {
        let directory = e2e::scratch_dir("oracle");
        let files = vec![Witness::place(&directory, "file".into())];
        let claim = Claim { namespace: "app".into(), name: "data".into(), uid: "uid".into() };
        let new = Tenancy::new(claim, Kind::Plain, "data".into(), Origin::Empty);
        let tenancy = Tenancy { stage, promise, is_pinned, is_shared, files, was_bound: true, ..new };
        let mut oracle = Oracle { tenancies: vec![tenancy], ..Oracle::default() };
        oracle.set_class(Kind::Plain, class);
        oracle.widen();
        assert!(oracle.losses().is_empty());
        std::fs::rename(directory.join("file"), directory.join("moved")).unwrap();
        assert_eq!(oracle.losses().is_empty(), worst >= Moved);
        // A copy in its place is not the file.
        std::fs::copy(directory.join("moved"), directory.join("file")).unwrap();
        std::fs::remove_file(directory.join("moved")).unwrap();
        assert_eq!(oracle.losses().is_empty(), worst == Erased);
    }
}
