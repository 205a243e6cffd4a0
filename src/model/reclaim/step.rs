//! Turns a volume's fate into the rename that carries it out, and into the record of the outcome.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    error::ReclaimError,
    fate::{self, Doubt, Fate, InUse, ReclaimFacts, Stay},
};
use crate::model::{
    kubernetes::{
        identity::Identity,
        objects::{Class, Volume},
    },
    paths::{
        export_path::ExportPath,
        found::{Found, Moved},
        names::volume_name,
    },
    records::{
        holder::is_shared,
        live::live_record,
        proof::Proof,
        record::{CopyOf, Record, State},
    },
    settings::{parameters, policy::Policy},
};

#[derive(Debug, PartialEq, Eq)]
pub enum ReclaimAction {
    Nothing,
    Archive { inode: u64 },
    StartErase { inode: u64 },
    AlreadyArchived(ExportPath),
}

/// The PV name under which the outcome is recorded, and which its archive gets. `earlier` is the record of what an
/// earlier life of this PV has left, as when a backup has brought the PV back. That keeps its record and its name.
pub fn outcome_name(volume: &Volume, earlier: Option<&Record>) -> Arc<str> {
    if earlier.is_some() { volume_name(&volume.uid).into() } else { volume.name.clone() }
}

/// An earlier attempt's rename stands, whatever the fate is now. `found` is what is at the volume's path.
pub fn reclaim_step(
    fate: Fate,
    found: Found,
    moved: Option<Moved>,
    earlier: Option<&Record>,
) -> Result<(Fate, ReclaimAction), Stay> {
    let earlier_archive = earlier.filter(|earlier| earlier.state == State::Archived && found == Found::Nothing);
    let moved = moved.or(earlier_archive.map(|archive| Moved::Archived(archive.directory())));
    let fate = if fate == Fate::Erase && earlier.is_some() { Fate::ArchiveInstead(Doubt::Remade) } else { fate };
    Ok(match (fate, moved, found) {
        (Fate::Stay(cause), ..) => return Err(cause),
        (fate @ Fate::Leave(InUse::OtherCluster(_)), ..) => (fate, ReclaimAction::Nothing),
        (_, Some(Moved::ForErasing), _) => (Fate::Erase, ReclaimAction::Nothing),
        (_, Some(Moved::Archived(location)), _) => (Fate::Archive, ReclaimAction::AlreadyArchived(location)),
        (Fate::Erase, None, Found::Directory { inode }) => (Fate::Erase, ReclaimAction::StartErase { inode }),
        (fate @ (Fate::Archive | Fate::ArchiveInstead(_)), None, Found::Directory { inode }) => {
            (fate, ReclaimAction::Archive { inode })
        }
        (fate, ..) => (fate, ReclaimAction::Nothing),
    })
}

/// Whether an erase that has begun may go on. `class` is the PV's, whoever's it is.
pub fn may_go_on_erasing(identity: &Identity, volume: &Volume, class: Option<&Class>) -> bool {
    matches!(fate::plan(identity, volume, class), Ok((_, Policy::Delete)))
}

/// The record to write once the fate has been carried out, if any. `known` is the record that the PV has now.
pub fn outcome_record(
    facts: &ReclaimFacts,
    path: &ExportPath,
    fate: &Fate,
    location: Option<ExportPath>,
    known: Option<&Record>,
    name: Arc<str>,
    now: Timestamp,
) -> Option<Record> {
    let is_second_life = name != facts.volume.name;
    let at_best = if is_second_life { Proof::None } else { Proof::Sole };
    let ended = |state| Record {
        state,
        pv: name.clone(),
        proof: fate::proof(facts.volume, path, facts.record, facts.holders).max(at_best),
        released_at: Some(now),
        ..live_record(facts.volume, path, known, facts.identity)
    };
    let has_own_directory = matches!(facts.found, Found::Directory { .. }) && !is_shared(path, facts.holders);
    let is_recorded = known.filter(|known| known.is_moved()).is_some_and(|known| match fate {
        Fate::Retain => !has_own_directory,
        _ => location.is_none() || location == known.location,
    });
    match fate {
        Fate::Erase => Some(ended(State::Erasing)),
        _ if is_recorded => None,
        Fate::Archive | Fate::ArchiveInstead(_) => {
            let class = facts.class.filter(|class| facts.identity.owns_class(class));
            let retention = class.and_then(|class| parameters::retention(class).ok()?);
            Some(Record { location, retention_seconds: retention.map(|time| time.as_secs()), ..ended(State::Archived) })
        }
        Fate::Retain => Some(ended(State::Retained)),
        Fate::Leave(_) => Some(Record { proof: Proof::Shared, ..ended(State::Left) }),
        Fate::Missing | Fate::Stay(_) => None,
    }
}

/// Rule 15: fails while one of the `creating` records is that of a copy whose source is `affected`.
pub fn spare_sources<'a>(
    creating: impl IntoIterator<Item = &'a Arc<Record>>,
    affected: impl Fn(&CopyOf) -> bool,
) -> Result<(), ReclaimError> {
    let Some(clone) = creating.into_iter().find(|record| record.copying().is_some_and(&affected)) else {
        return Ok(());
    };
    Err(ReclaimError::BeingCopied(clone.claim.as_ref().map_or_else(|| clone.pv.clone(), |claim| claim.key())))
}
