//! Whether `archives delete` may erase a directory that has no PV.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{
    error::ReclaimError,
    fate::{InUse, in_use},
};
use crate::model::{
    error::{Explain, Retry},
    kubernetes::identity::Identity,
    paths::{
        export_path::ExportPath,
        exports::Mode,
        found::Found,
        names::{self, ARCHIVED},
    },
    records::{
        holder::{Hold, Holder, is_shared},
        proof::Proof,
        record::{Record, State, VERSION},
    },
};

/// A directory that has an ID.
#[derive(Clone, Debug)]
pub enum Deletable {
    Recorded(Arc<Record>),
    /// It is named as an archive or a leftover is, and has no record.
    Unrecorded(ExportPath),
}

impl Deletable {
    /// Absent for the record of a volume that is in use, or may be.
    pub fn recorded(record: &Arc<Record>) -> Option<Self> {
        (!matches!(record.state, State::Creating | State::Live)).then(|| Self::Recorded(record.clone()))
    }

    /// Absent for a directory that no provisioner has named.
    pub fn unrecorded(path: &ExportPath) -> Option<Self> {
        let is_named = path.name().starts_with(ARCHIVED) || names::is_leftover(path.name());
        is_named.then(|| Self::Unrecorded(path.clone()))
    }

    pub fn id(&self) -> String {
        match self {
            Self::Recorded(record) => record.id(),
            Self::Unrecorded(path) => names::id("", path),
        }
    }

    pub fn record(&self) -> Option<&Arc<Record>> {
        if let Self::Recorded(record) = self { Some(record) } else { None }
    }

    pub fn directory(&self) -> ExportPath {
        match self {
            Self::Recorded(record) => record.directory(),
            Self::Unrecorded(path) => path.clone(),
        }
    }

    /// Whether an archive that has no record is named after this directory, by us or by the incumbent.
    pub fn is_named_after(&self, directory: &ExportPath) -> bool {
        matches!(self, Self::Unrecorded(path) if path.name().strip_prefix(ARCHIVED) == Some(directory.name()))
    }

    /// The PV whose data it is, as far as that is known.
    pub fn pv(&self) -> Option<&str> {
        match self {
            Self::Recorded(record) => Some(&record.pv),
            Self::Unrecorded(path) => names::volume_in(path.name()),
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Recorded(record) if record.state == State::Archived => "archive",
            Self::Recorded(record) if !record.has_left_its_path() => "retained directory",
            Self::Unrecorded(path) if path.name().starts_with(ARCHIVED) => "archive",
            _ => "leftover",
        }
    }
}

/// The record under which a directory without one is erased. `pv` is a name that no volume has.
pub fn record_for_erasing(directory: &ExportPath, pv: Arc<str>, identity: &Identity) -> Record {
    let path = if directory.is_recordable() { directory.clone() } else { directory.sibling("unrecorded") };
    Record {
        version: VERSION,
        provisioner: identity.provisioner.as_str().into(),
        cluster: identity.cluster.clone(),
        state: State::Erasing,
        location: Some(path.clone()),
        path,
        pv,
        ..Record::default()
    }
}

pub struct DeletionFacts<'a> {
    pub identity: &'a Identity,
    pub mode: Mode,
    pub target: &'a Deletable,
    pub found: Found,
    /// The others at, above and inside its directory.
    pub holders: &'a [Holder],
    /// The records of our own that the same command deletes.
    pub named_too: &'a [Arc<Record>],
    /// Its PV exists, or a record of some cluster says so.
    pub has_volume: bool,
    /// A claim that waits for this data or a copy of it, or that lacks its own directory.
    pub needed_by: Option<Arc<str>>,
    /// Rule 21: a move has left it behind, and no other export is seen to have its data or its tombstone.
    pub is_only_copy: bool,
    /// The path that it had, if it is somebody's directory that an unfinished move has taken over.
    pub taken_from: Option<String>,
    pub force: bool,
}

impl DeletionFacts<'_> {
    /// Changes if another directory takes the path, or another volume leaves data in it. A yes holds only for the
    /// directory that was shown, and `force` would hide both.
    pub fn fingerprint(&self) -> String {
        let directory = self.target.directory();
        let inside = self.holders.iter().filter(|holder| holder.is_at_or_inside(&directory));
        let volumes: BTreeSet<_> = inside.map(|holder| &holder.pv).collect();
        names::digest(&format!("{:?} {volumes:?}", self.found))
    }
}

/// Whether `archives prune` selects an archive of this `age`.
pub fn is_prunable(archive: &Record, age: Duration, older_than: Duration, mode: Mode, identity: &Identity) -> bool {
    mode == Mode::Serving && identity.owns_record(archive) && age >= older_than
}

/// The claim that keeps a directory by rule 15.
pub fn copying_claim(error: ReclaimError) -> Option<Arc<str>> {
    if let ReclaimError::BeingCopied { claim, .. } = error { Some(claim) } else { None }
}

#[derive(Debug, PartialEq, Eq)]
pub enum DeletionStep {
    /// There is nothing to erase.
    Gone,
    Rename {
        inode: u64,
    },
    /// It has its reserved name already.
    Empty,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("it belongs to another cluster, {0}")]
    OtherCluster(Arc<str>),
    #[error("it belongs to another provisioner, {0}")]
    OtherProvisioner(Arc<str>),
    #[error("its export is draining, and nothing on such an export is erased")]
    Draining,
    #[error("its volume {0} still exists")]
    HasVolume(String),
    #[error("the claim {0} waits for this data, or has no other")]
    Needed(Arc<str>),
    #[error(transparent)]
    InUse(InUse),
    #[error("{0}, inside it, is still being erased")]
    ErasingInside(String),
    #[error("it has no record (the provisioner's file about a volume), so nothing proves whose data is in it")]
    Unrecorded,
    #[error(
        "it held data before its volume got it, or nobody knows whether it did, so some of that data may be \
         another's"
    )]
    Unproven,
    #[error("another volume has used it too, so some of its data may be another's")]
    Shared,
    #[error(
        "a move has left it behind, and it has changed since, or no other export is seen to have all of that data, so it may be the only copy"
    )]
    OnlyCopy,
    #[error("an unfinished move has taken it over, so it has the files that were at {0}, which may be the only copy")]
    TakenOver(String),
}

impl Explain for Refusal {
    fn fix(&self) -> Option<String> {
        let fix = match self {
            Self::OtherCluster(_) => {
                "Delete it from that cluster. If that cluster no longer exists, add its id to formerClusters \
                 (FORMER_CLUSTERS)"
            }
            Self::OtherProvisioner(_) => {
                "If that install no longer exists, add its name to provisionerAliases (PROVISIONER_ALIASES)"
            }
            Self::Draining => "It is the way back after a move. Erase what you do not need on the server",
            Self::HasVolume(_) => {
                "This may be that volume's only data. If it is not wanted, delete its claim and PV first"
            }
            Self::Needed(_) => "If that claim is not wanted either, delete it first",
            Self::InUse(InUse::Held(_) | InUse::Beneath(_)) => {
                "Delete that first. If it is retained data in the same directory, name both IDs in one command"
            }
            Self::InUse(_) => "It is never erased",
            Self::TakenOver(_) => {
                "Run the move again, or give it its old name back on the server. If you are sure that nobody needs it, run \
                 `archives delete` with its ID and --force"
            }
            Self::ErasingInside(_) => "Try again when that erase has ended",
            Self::Unrecorded | Self::Unproven | Self::Shared | Self::OnlyCopy => {
                "If you are sure that nobody needs it, run `archives delete` with its ID and --force"
            }
        };
        Some(fix.into())
    }

    fn retry(&self) -> Retry {
        Retry::AfterChange
    }
}

/// Rules 4 and 5. `force` stands in for proof, and for nothing else.
pub fn deletion_step(facts: &DeletionFacts) -> Result<DeletionStep, Refusal> {
    let DeletionFacts { identity, target, holders, .. } = *facts;
    let record = target.record();
    let directory = target.directory();
    if let Some(record) = record.filter(|record| !identity.owns_record(record)) {
        return Err(match identity.is_cluster(&record.cluster) {
            true => Refusal::OtherProvisioner(record.provisioner.clone()),
            false => Refusal::OtherCluster(record.cluster.clone()),
        });
    }
    if facts.has_volume {
        return Err(Refusal::HasVolume(target.pv().unwrap_or_default().to_owned()));
    }
    let inode = match facts.found {
        _ if directory.is_root() => return Err(Refusal::InUse(InUse::Root)),
        Found::Nothing => return Ok(DeletionStep::Gone),
        Found::Other => return Err(Refusal::InUse(InUse::NotDirectory)),
        Found::Directory { inode } => inode,
    };
    if facts.mode == Mode::Draining {
        return Err(Refusal::Draining);
    }
    if let Some(claim) = &facts.needed_by {
        return Err(Refusal::Needed(claim.clone()));
    }
    let doubt = match record {
        None => Some(facts.taken_from.clone().map_or(Refusal::Unrecorded, Refusal::TakenOver)),
        Some(record) if record.proof == Proof::Shared || is_shared(&directory, holders) => Some(Refusal::Shared),
        Some(record) => (!record.has_proof()).then_some(Refusal::Unproven),
    };
    // Claims that followed each other on one retained directory have a record each, and each holds it.
    let goes_too = |holder: &Holder| {
        let is_named = facts.named_too.iter().any(|other| other.pv == holder.pv);
        holder.hold == Hold::Retained && holder.cluster.is_none() && holder.path == directory && is_named
    };
    let others: Vec<_> = holders.iter().filter(|holder| !goes_too(holder)).cloned().collect();
    if let Some(cause) = in_use(&directory, if doubt.is_none() { Proof::Sole } else { Proof::None }, &others) {
        return Err(Refusal::InUse(cause));
    }
    if let Some(inner) = others.iter().find(|holder| holder.hold == Hold::Erasing && holder.is_at_or_inside(&directory))
    {
        return Err(Refusal::ErasingInside(inner.describe()));
    }
    match (
        doubt.or(facts.is_only_copy.then_some(Refusal::OnlyCopy)).filter(|_| !facts.force),
        record.map(|record| record.state),
    ) {
        (Some(doubt), _) => Err(doubt),
        (None, Some(State::Erasing | State::Leftover)) => Ok(DeletionStep::Empty),
        (None, _) => Ok(DeletionStep::Rename { inode }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{archive, holder, identity, path, record};

    /// The step or the refusal without `force`, and with it.
    fn steps(target: &Deletable, holders: &[Holder], change: impl Fn(&mut DeletionFacts)) -> [String; 2] {
        let identity = identity();
        let named_too = [Arc::new(Record { pv: "twin".into(), ..record("a/b") })];
        [false, true].map(|force| {
            let found = Found::Directory { inode: 1 };
            let mut facts = DeletionFacts {
                identity: &identity,
                target,
                found,
                holders,
                named_too: &named_too,
                has_volume: false,
                needed_by: None,
                is_only_copy: false,
                taken_from: None,
                mode: Mode::Serving,
                force,
            };
            change(&mut facts);
            let told = deletion_step(&facts).map_or_else(|refusal| format!("{refusal:?}"), |step| format!("{step:?}"));
            told.split(['(', ' ']).next().unwrap().to_owned()
        })
    }

    #[test]
    fn force_stands_in_for_proof_and_for_nothing_else() {
        let of = |record: Record| Deletable::Recorded(Arc::new(record));
        let retained = || record("a/b").in_state(State::Retained);
        let twin = |hold, at| Holder { pv: "twin".into(), ..holder(hold, at) };
        let cases = [
            (of(archive("a/b")), vec![], ["Rename", "Rename"]),
            (of(archive("a/b")), vec![holder(Hold::Live, "a")], ["Rename", "Rename"]),
            (of(Record { proof: Proof::None, ..archive("a/b") }), vec![], ["Unproven", "Rename"]),
            (of(Record { proof: Proof::None, ..archive("a/b") }), vec![holder(Hold::Live, "a")], ["InUse", "InUse"]),
            (of(Record { pv: "by-hand".into(), ..retained() }), vec![], ["Unproven", "Rename"]),
            (of(Record { proof: Proof::Shared, ..retained() }), vec![], ["Shared", "Rename"]),
            (of(retained()), vec![holder(Hold::Live, "a/b")], ["InUse", "InUse"]),
            (of(retained()), vec![holder(Hold::Archive, "a/b/c")], ["InUse", "InUse"]),
            (of(retained()), vec![holder(Hold::Unknown, "a/b")], ["InUse", "InUse"]),
            (of(retained()), vec![holder(Hold::Retained, "a/b")], ["InUse", "InUse"]),
            (of(retained()), vec![twin(Hold::Retained, "a/b")], ["Shared", "Rename"]),
            (of(retained()), vec![twin(Hold::Retained, "a/b/c")], ["InUse", "InUse"]),
            (of(retained()), vec![twin(Hold::Live, "a/b")], ["InUse", "InUse"]),
            (of(retained()), vec![holder(Hold::Left, "a/b/c")], ["Shared", "Rename"]),
            (of(retained()), vec![holder(Hold::Erasing, "a/b/c")], ["ErasingInside", "ErasingInside"]),
            (of(record("").in_state(State::Retained)), vec![], ["InUse", "InUse"]),
            (of(record("a").in_state(State::Leftover)), vec![], ["Empty", "Empty"]),
            (of(Record { cluster: "other".into(), ..archive("a") }), vec![], ["OtherCluster", "OtherCluster"]),
            (of(Record { provisioner: "b".into(), ..archive("a") }), vec![], ["OtherProvisioner", "OtherProvisioner"]),
            (Deletable::Unrecorded(path("archived-a")), vec![], ["Unrecorded", "Rename"]),
            (Deletable::Unrecorded(path("archived-a")), vec![holder(Hold::Live, "archived-a")], ["InUse", "InUse"]),
        ];
        for (number, (target, holders, expected)) in cases.iter().enumerate() {
            assert_eq!(steps(target, holders, |_| {}), *expected, "case {number}");
        }
        let plain = of(archive("a"));
        assert_eq!(steps(&plain, &[], |facts| facts.has_volume = true), ["HasVolume"; 2]);
        assert_eq!(steps(&plain, &[], |facts| facts.needed_by = Some("app/data".into())), ["Needed"; 2]);
        assert_eq!(steps(&plain, &[], |facts| facts.mode = Mode::Draining), ["Draining"; 2]);
        assert_eq!(steps(&plain, &[], |facts| facts.is_only_copy = true), ["OnlyCopy", "Rename"]);
        assert_eq!(steps(&plain, &[], |facts| facts.found = Found::Other), ["InUse"; 2]);
        assert_eq!(steps(&plain, &[], |facts| facts.found = Found::Nothing), ["Gone"; 2]);
    }

    #[test]
    fn only_data_without_a_volume_has_an_id_and_that_never_changes() {
        assert!(Deletable::recorded(&Arc::new(record("a"))).is_none());
        assert!(Deletable::unrecorded(&path("photos")).is_none());
        // People keep IDs in annotations and scripts.
        assert_eq!(archive("a").id(), "d5683186149b");
        for record in [archive("a"), record("a").in_state(State::Retained)] {
            assert_eq!(crate::model::records::lifecycle::erasing(&record).id(), record.id());
        }
    }
}
