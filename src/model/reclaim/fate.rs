//! Rules 3 to 6: what happens to a released volume, as one function of facts.

use std::fmt;

use crate::model::{
    error::{Explain, InvalidSetting},
    kubernetes::{
        identity::Identity,
        objects::{Class, ReclaimPolicy, Volume},
    },
    paths::{address::Unserved, export_path::ExportPath, exports::ExportId, found::Found, names},
    records::{
        blocking::{Purpose, blocker},
        holder::{Hold, Holder, is_shared},
        proof::Proof,
        record::Record,
    },
    settings::policy::Policy,
};

pub struct ReclaimFacts<'a> {
    pub identity: &'a Identity,
    /// The one that the other facts are of.
    pub export: ExportId,
    pub volume: &'a Volume,
    /// The live class of that name, whoever's it is.
    pub class: Option<&'a Class>,
    pub record: Option<&'a Record>,
    /// The others at, above and inside its path.
    pub holders: &'a [Holder],
    pub found: Found,
}

/// What happens to a released volume's directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate {
    /// The PV stays Released.
    Stay(KeepReason),
    Retain,
    Leave(InUse),
    Missing,
    Archive,
    ArchiveInstead(NoProofReason),
    Erase,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeepReason {
    #[error("its reclaim policy is {0:?}")]
    Policy(ReclaimPolicy),
    #[error("{}", .0.explain())]
    Unserved(Unserved),
    #[error(transparent)]
    InvalidSetting(InvalidSetting),
    #[error("{0}, inside its directory, is still being erased")]
    ErasingInside(String),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InUse {
    #[error("it is the export's root")]
    Root,
    #[error(
        "the PV belongs to cluster {0}. If that cluster no longer exists, add it to formerClusters (FORMER_CLUSTERS)"
    )]
    OtherCluster(String),
    #[error("it is in use by {0}")]
    Held(String),
    #[error("it lies inside {0}, and may hold that volume's data")]
    Beneath(String),
    #[error("a file, a symlink or another mount is in its place")]
    NotDirectory,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoProofReason {
    #[error("another volume has shared the directory")]
    Shared,
    #[error("there is no proof that the directory was empty before this volume had it")]
    Unproven,
    #[error("the PV was made again, and has not been bound since")]
    Remade,
}

pub fn has_default_path(volume: &Volume, path: &ExportPath) -> bool {
    volume.claim.as_ref().is_some_and(|claim| names::default_path(&claim.namespace, &claim.name, &volume.name) == *path)
}

/// Rule 5: what the PV, its record and the holders together prove of the directory.
pub fn proof(volume: &Volume, path: &ExportPath, record: Option<&Record>, holders: &[Holder]) -> Proof {
    let attested = |record: &Record| if record.predates(volume) { record.proof.max(Proof::None) } else { record.proof };
    let recorded = record.filter(|record| record.path == *path).map(attested);
    if is_shared(path, holders) {
        return Proof::Shared;
    }
    // The default name is proof unless something speaks against it. Any other needs both witnesses.
    let if_silent = if has_default_path(volume, path) { Proof::Sole } else { Proof::None };
    volume.proof.unwrap_or(if_silent).max(recorded.unwrap_or(if_silent))
}

/// Rule 4, as far as it depends on holders.
pub fn in_use(path: &ExportPath, proof: Proof, holders: &[Holder]) -> Option<InUse> {
    let holder = blocker(Purpose::Reclaim { has_proof: proof == Proof::Sole }, path, holders)?;
    Some(if holder.is_above(path) { InUse::Beneath(holder.describe()) } else { InUse::Held(holder.describe()) })
}

/// The record to judge by: the one on the export, unless memory knows worse. Once this PV's directory has been
/// moved, its record says nothing of what is at the path.
pub fn witness<'a>(volume: &Volume, stored: Option<&'a Record>, known: Option<&'a Record>) -> Option<&'a Record> {
    let doubting = known.filter(|record| record.proof != Proof::Sole);
    stored
        .into_iter()
        .chain(doubting)
        .filter(|it| !it.has_left_its_path() || it.predates(volume))
        .max_by_key(|record| record.proof)
}

/// The part of the decision that needs no look at the export. `class` is the live one, whoever's it is.
pub fn plan(
    identity: &Identity,
    export: ExportId,
    volume: &Volume,
    class: Option<&Class>,
) -> Result<(ExportPath, Policy), KeepReason> {
    if volume.spec.reclaim_policy != ReclaimPolicy::Delete {
        return Err(KeepReason::Policy(volume.spec.reclaim_policy));
    }
    let path = volume.locate_on(&identity.exports, export).map_err(KeepReason::Unserved)?;
    let policy = Policy::effective(volume, class.filter(|class| identity.owns_class(class)))
        .map_err(KeepReason::InvalidSetting)?;
    // A draining export is the way back.
    Ok((path, if identity.exports.get(export).is_draining() { policy.min(Policy::Archive) } else { policy }))
}

pub fn fate(facts: &ReclaimFacts) -> Fate {
    let ReclaimFacts { identity, volume, holders, .. } = *facts;
    let (path, policy) = match plan(identity, facts.export, volume, facts.class) {
        Ok((_, Policy::Retain)) => return Fate::Retain,
        Ok(plan) => plan,
        Err(cause) => return Fate::Stay(cause),
    };
    if path.is_root() {
        return Fate::Leave(InUse::Root);
    }
    if let Some(cluster) = identity.other_cluster(volume) {
        return Fate::Leave(InUse::OtherCluster(cluster.to_owned()));
    }
    match facts.found {
        Found::Nothing => return Fate::Missing,
        Found::Other => return Fate::Leave(InUse::NotDirectory),
        Found::Directory { .. } => {}
    }
    let proof = proof(volume, &path, facts.record, holders);
    if let Some(cause) = in_use(&path, proof, holders) {
        return Fate::Leave(cause);
    }
    if let Some(inner) = holders.iter().find(|holder| holder.hold == Hold::Erasing && holder.is_at_or_inside(&path)) {
        return Fate::Stay(KeepReason::ErasingInside(inner.describe()));
    }
    match (policy, proof) {
        (Policy::Delete, Proof::Sole) => Fate::Erase,
        (Policy::Delete, Proof::None) if facts.record.is_some_and(|record| record.predates(volume)) => {
            Fate::ArchiveInstead(NoProofReason::Remade)
        }
        (Policy::Delete, Proof::None) => Fate::ArchiveInstead(NoProofReason::Unproven),
        (Policy::Delete, Proof::Shared) => Fate::ArchiveInstead(NoProofReason::Shared),
        _ => Fate::Archive,
    }
}

impl Fate {
    /// For a column of a table.
    pub fn word(&self) -> &'static str {
        match self {
            Self::Stay(_) => "keep",
            Self::Retain => "retain",
            Self::Leave(_) => "leave",
            Self::Missing => "missing",
            Self::Archive | Self::ArchiveInstead(_) => "archive",
            Self::Erase => "erase",
        }
    }
}

impl fmt::Display for Fate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stay(cause) => write!(f, "kept, with its PV, because {cause}"),
            Self::Retain => write!(f, "retained"),
            Self::Leave(cause) => write!(f, "left in place, because {cause}"),
            Self::Missing => write!(f, "already gone"),
            Self::Archive => write!(f, "archived"),
            Self::ArchiveInstead(doubt) => write!(f, "archived instead of erased, because {doubt}"),
            Self::Erase => write!(f, "erased"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{PV, class, holder, identity, record, volume};

    fn decide(volume: &Volume, record: Option<&Record>, holders: &[Holder]) -> Fate {
        fate(&ReclaimFacts {
            identity: &identity(),
            export: ExportId::DEFAULT,
            volume,
            class: None,
            record,
            holders,
            found: Found::Directory { inode: 1 },
        })
    }

    fn deleting(path: &str) -> Volume {
        volume(path, Some("delete"))
    }

    #[test]
    fn erasing_needs_the_default_name_or_both_witnesses() {
        let unproven = Fate::ArchiveInstead(NoProofReason::Unproven);
        let default = format!("app-data-{PV}");
        assert_eq!(decide(&Volume { proof: None, ..deleting(&default) }, None, &[]), Fate::Erase);
        assert_eq!(decide(&Volume { proof: None, ..deleting(&format!("x/{default}")) }, None, &[]), unproven);
        assert_eq!(decide(&Volume { proof: Some(Proof::None), ..deleting(&default) }, None, &[]), unproven);
        assert_eq!(decide(&deleting("a"), Some(&record("a")), &[]), Fate::Erase);
        assert_eq!(decide(&deleting("a"), None, &[]), unproven);
        assert_eq!(decide(&deleting("a"), Some(&record("b")), &[]), unproven);
        assert_eq!(decide(&Volume { proof: None, ..deleting("a") }, Some(&record("a")), &[]), unproven);
    }

    #[test]
    fn a_directory_in_use_is_left() {
        for hold in [Hold::Live, Hold::AwaitsReclaim, Hold::Retained, Hold::Archive] {
            for place in ["a/b", "a/b/c"] {
                let fate = decide(&deleting("a/b"), Some(&record("a/b")), &[holder(hold, place)]);
                assert!(matches!(fate, Fate::Leave(InUse::Held(_))), "{hold:?} {place}");
            }
        }
        assert_eq!(decide(&deleting(""), Some(&record("")), &[]), Fate::Leave(InUse::Root));
        let copy = Volume { cluster: Some("other".into()), ..deleting("a") };
        assert!(matches!(decide(&copy, Some(&record("a")), &[]), Fate::Leave(InUse::OtherCluster(_))));
    }

    #[test]
    fn a_directory_waits_for_an_erase_inside_it() {
        let fate = decide(&deleting("a"), Some(&record("a")), &[holder(Hold::Erasing, "a/b")]);
        assert!(matches!(fate, Fate::Stay(KeepReason::ErasingInside(_))), "{fate:?}");
    }

    #[test]
    fn a_volume_above_matters_only_without_proof() {
        let above = [holder(Hold::Live, "a")];
        assert_eq!(decide(&deleting("a/b"), Some(&record("a/b")), &above), Fate::Erase);
        assert!(matches!(decide(&deleting("a/b"), None, &above), Fate::Leave(InUse::Beneath(_))));
    }

    #[test]
    fn past_sharing_voids_the_proof() {
        let shared = Fate::ArchiveInstead(NoProofReason::Shared);
        assert_eq!(decide(&deleting("a"), Some(&record("a")), &[holder(Hold::Left, "a/b")]), shared);
        assert_eq!(decide(&deleting("a"), Some(&Record { proof: Proof::Shared, ..record("a") }), &[]), shared);
        assert_eq!(decide(&Volume { proof: Some(Proof::Shared), ..deleting("a") }, Some(&record("a")), &[]), shared);
    }

    #[test]
    fn retain_comes_before_holders_and_another_provisioners_class_is_absent() {
        assert_eq!(decide(&volume("a", Some("retain")), None, &[holder(Hold::Live, "a")]), Fate::Retain);
        let theirs = Class { provisioner: "other".into(), ..class(&[("onDelete", "nonsense")]) };
        let identity = identity();
        let volume = volume("a", None);
        let found = Found::Directory { inode: 1 };
        let facts = ReclaimFacts {
            identity: &identity,
            export: ExportId::DEFAULT,
            volume: &volume,
            class: Some(&theirs),
            record: None,
            holders: &[],
            found,
        };
        assert_eq!(fate(&facts), Fate::Archive);
    }
}
