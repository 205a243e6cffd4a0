//! The next step for a record that has no PV. `docs/architecture.md` draws the states.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    proof::Proof,
    record::{Record, RecordKey, State},
};
use crate::model::paths::{
    exports::Mode,
    found::{Found, RenamedTo},
    names::is_unique,
};

/// What the export has of a record.
#[derive(Clone, Debug)]
pub struct Survey {
    /// What is where the record says that its data is.
    pub found: Found,
    pub renamed: Option<RenamedTo>,
    /// A restore has brought the record back, and may still be copying its directory.
    pub awaits_data: bool,
}

pub struct RecordFacts {
    pub mode: Mode,
    pub survey: Survey,
    /// Another volume is at the record's directory or inside it.
    pub is_shared: bool,
    /// Its PV has been made again under a new name, and that one is bound and has its record.
    pub is_renamed: bool,
    /// The record is of a cluster that no longer exists, whose live volumes wait for `recover`.
    pub is_of_former_cluster: bool,
    /// For a `left` record: ours that are near its path and have no PV either.
    pub neighbours: Vec<Arc<Record>>,
    /// The time until the archive is due, if it ever is.
    pub time_left: Option<Duration>,
    /// A claim waits for the archive, or lacks its own directory and may have no other data.
    pub is_needed: bool,
    /// Rule 21: a move has left the archive behind, and no other export is seen to have its data or its tombstone.
    pub is_only_copy: bool,
    pub now: Timestamp,
}

#[derive(Debug, PartialEq)]
pub enum RecordAction {
    Keep,
    Wait(Duration),
    Delete,
    Save(Box<Record>),
    /// One `left` record says all that many do.
    Merge {
        merged: Box<Record>,
        redundant: Vec<RecordKey>,
    },
    /// Rename the archive for erasing.
    Expire {
        inode: u64,
    },
    /// That rename, or the one of `archives delete`, has been made, and the record does not say so yet.
    ResumeErase,
    /// Empty the renamed archive.
    Erase,
    StopErase,
}

/// A record in the state `creating` of this cluster is for `undo_action` instead.
pub fn next_action(record: &Record, facts: &RecordFacts) -> RecordAction {
    let save = |changed| RecordAction::Save(Box::new(changed));
    match (record.state, facts.survey.found) {
        (State::Erasing, _) | (State::Archived, Found::Directory { .. }) if facts.mode == Mode::Draining => {
            RecordAction::Keep
        }
        (State::Erasing, _) if record.location.is_some() => RecordAction::Erase,
        (State::Archived | State::Retained | State::Left, Found::Nothing)
            if facts.survey.renamed == Some(RenamedTo::ForErasing) =>
        {
            RecordAction::ResumeErase
        }
        (_, Found::Nothing) if facts.survey.renamed.is_none() && facts.survey.awaits_data => RecordAction::Keep,
        (_, Found::Nothing) => {
            after_vanishing(record, facts.survey.renamed.as_ref(), facts.now).map_or(RecordAction::Delete, save)
        }
        (State::Live | State::Retained, _) if facts.is_renamed => RecordAction::Delete,
        (State::Live, _) if !facts.is_of_former_cluster => {
            // A static PV that only opened another's directory must not hold that for ever.
            let was_guest = facts.is_shared && record.spec.driver.is_some() && !is_unique(&record.pv);
            let state = if was_guest { State::Left } else { State::Retained };
            save(Record { released_at: record.released_at.or(Some(facts.now)), ..record.in_state(state) })
        }
        (State::Left, _) if record.path.is_root() => RecordAction::Delete,
        (State::Left, _) => merge_left(record, &facts.neighbours),
        // Its PV was removed by force, and a record alone permits no erasing.
        (State::Erasing, _) => RecordAction::StopErase,
        (State::Retained | State::Archived, _) if facts.is_shared && record.proof != Proof::Shared => {
            save(Record { proof: Proof::Shared, ..record.clone() })
        }
        (State::Archived, Found::Directory { inode }) => match facts.time_left {
            Some(Duration::ZERO) if !facts.is_needed && !facts.is_only_copy => RecordAction::Expire { inode },
            Some(Duration::ZERO) | None => RecordAction::Keep,
            Some(time) => RecordAction::Wait(time),
        },
        _ => RecordAction::Keep,
    }
}

/// Rule 13: the record of a directory that was renamed without a record of it, as on a full export. Nobody knows
/// what happened to the directory meanwhile, so it has no proof and never expires.
pub fn after_vanishing(record: &Record, renamed: Option<&RenamedTo>, now: Timestamp) -> Option<Record> {
    let ended = Record {
        proof: record.proof.max(Proof::None),
        released_at: Some(now),
        retention_seconds: None,
        source: None,
        copy_of: None,
        claim_metadata: None,
        ..record.clone()
    };
    match renamed? {
        RenamedTo::Archived(location) => {
            Some(Record { state: State::Archived, location: Some(location.clone()), ..ended })
        }
        RenamedTo::ForErasing => Some(ended.in_state(State::Leftover)),
    }
}

/// The record of a directory without a PV that has been renamed for erasing.
pub fn erasing(record: &Record) -> Record {
    let location = record.location.clone().or_else(|| Some(record.path.clone()));
    Record { location, claim_metadata: None, ..record.in_state(State::Erasing) }
}

fn merge_left(record: &Record, neighbours: &[Arc<Record>]) -> RecordAction {
    let is_redundant = |other: &&Arc<Record>| {
        other.state == State::Left
            && other.path == record.path
            && other.spec.gid == record.spec.gid
            && other.key() != record.key()
    };
    let redundant: Vec<_> = neighbours.iter().filter(is_redundant).collect();
    if redundant.is_empty() {
        return RecordAction::Keep;
    }
    // Data that several namespaces have left belongs to none of them.
    let claim = record.claim.clone().filter(|_| redundant.iter().all(|other| other.namespace() == record.namespace()));
    RecordAction::Merge {
        merged: Box::new(Record { claim, ..record.clone() }),
        redundant: redundant.iter().map(|other| other.key()).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        fixtures::{archive, claim_ref, path, record},
        kubernetes::objects::ClaimRef,
    };

    const DIRECTORY: Found = Found::Directory { inode: 1 };

    fn facts(found: Found) -> RecordFacts {
        RecordFacts {
            survey: Survey { found, renamed: None, awaits_data: false },
            is_shared: false,
            is_renamed: false,
            is_of_former_cluster: false,
            neighbours: Vec::new(),
            time_left: None,
            is_needed: false,
            is_only_copy: false,
            mode: Mode::Serving,
            now: Timestamp::UNIX_EPOCH,
        }
    }

    fn renamed(found: Found, renamed: RenamedTo) -> RecordFacts {
        RecordFacts { survey: Survey { found, renamed: Some(renamed), awaits_data: false }, ..facts(found) }
    }

    fn summary(action: RecordAction) -> String {
        match action {
            RecordAction::Save(record) => format!("{:?} {:?}", record.state, record.proof),
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn each_state_has_its_next_action() {
        let live = record("a");
        let archived = archive("a");
        let by_name = || RenamedTo::Archived(archived.directory());
        let due = |found| RecordFacts { time_left: Some(Duration::ZERO), ..facts(found) };
        let cases = [
            (live.clone(), facts(DIRECTORY), "Retained Sole"),
            (live.clone(), RecordFacts { is_of_former_cluster: true, ..facts(DIRECTORY) }, "Keep"),
            (live.clone(), facts(Found::Nothing), "Delete"),
            (live.clone(), RecordFacts { is_renamed: true, ..facts(DIRECTORY) }, "Delete"),
            (archived.clone(), RecordFacts { is_renamed: true, ..facts(DIRECTORY) }, "Keep"),
            (live.clone(), RecordFacts { is_shared: true, ..facts(DIRECTORY) }, "Retained Sole"),
            (live.clone(), renamed(Found::Nothing, by_name()), "Archived None"),
            (live.clone(), renamed(Found::Nothing, RenamedTo::ForErasing), "Leftover None"),
            (live.clone(), renamed(DIRECTORY, by_name()), "Retained Sole"),
            (live.in_state(State::Retained), due(DIRECTORY), "Keep"),
            (archived.clone(), RecordFacts { mode: Mode::Draining, ..due(DIRECTORY) }, "Keep"),
            (archived.clone(), RecordFacts { is_only_copy: true, ..due(DIRECTORY) }, "Keep"),
            (live.in_state(State::Retained), renamed(Found::Nothing, by_name()), "Archived None"),
            (live.in_state(State::Retained), RecordFacts { is_shared: true, ..facts(DIRECTORY) }, "Retained Shared"),
            (live.in_state(State::Retained), renamed(Found::Nothing, RenamedTo::ForErasing), "ResumeErase"),
            (live.in_state(State::Retained), renamed(DIRECTORY, RenamedTo::ForErasing), "Keep"),
            (live.in_state(State::Left), facts(DIRECTORY), "Keep"),
            (record("").in_state(State::Left), facts(DIRECTORY), "Delete"),
            (live.in_state(State::Erasing), facts(DIRECTORY), "StopErase"),
            (live.in_state(State::Leftover), due(DIRECTORY), "Keep"),
            (live.in_state(State::Leftover), facts(Found::Nothing), "Delete"),
            (archived.clone(), facts(DIRECTORY), "Keep"),
            (archived.clone(), RecordFacts { time_left: Some(Duration::from_secs(5)), ..facts(DIRECTORY) }, "Wait(5s)"),
            (archived.clone(), due(DIRECTORY), "Expire { inode: 1 }"),
            (archived.clone(), due(Found::Other), "Keep"),
            (archived.clone(), RecordFacts { is_needed: true, ..due(DIRECTORY) }, "Keep"),
            (archived.clone(), RecordFacts { is_shared: true, ..due(DIRECTORY) }, "Archived Shared"),
            (archived.clone(), facts(Found::Nothing), "Delete"),
            (
                archived.clone(),
                RecordFacts {
                    survey: Survey { found: Found::Nothing, renamed: None, awaits_data: true },
                    ..facts(Found::Nothing)
                },
                "Keep",
            ),
            (archived.clone(), renamed(Found::Nothing, RenamedTo::ForErasing), "ResumeErase"),
            (archived.in_state(State::Erasing), facts(DIRECTORY), "Erase"),
        ];
        for (number, (record, facts, expected)) in cases.into_iter().enumerate() {
            assert_eq!(summary(next_action(&record, &facts)), expected, "case {number}");
        }
    }

    #[test]
    fn left_records_of_one_path_become_one_that_belongs_to_no_other_namespace() {
        let left = |pv: &str, at, namespace: &str| {
            let claim = Some(Arc::new(ClaimRef { namespace: namespace.into(), ..claim_ref() }));
            Arc::new(Record { pv: pv.into(), claim, path: path(at), ..record(at).in_state(State::Left) })
        };
        for (namespace, kept) in [("app", Some("app")), ("other", None)] {
            let neighbours = vec![left("own", "a", "app"), left("twin", "a", namespace), left("inner", "a/b", "app")];
            let action = next_action(&neighbours[0].clone(), &RecordFacts { neighbours, ..facts(DIRECTORY) });
            let RecordAction::Merge { merged, redundant } = action else { panic!("{action:?}") };
            assert_eq!((merged.namespace(), redundant), (kept, vec![left("twin", "a", "").key()]));
        }
    }
}
