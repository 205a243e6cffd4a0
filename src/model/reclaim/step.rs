//! Turns a volume's fate into the rename that carries it out, and into the record of the outcome.

use std::{num::NonZero, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    error::ReclaimError,
    fate::{self, Fate, InUse, KeepReason, NoProofReason, ReclaimFacts},
};
use crate::model::{
    kubernetes::{
        identity::Identity,
        objects::{Class, Volume},
    },
    paths::{
        export_path::ExportPath,
        exports::ExportId,
        found::{Found, RenamedTo},
        names::{archive_paths, derived_volume_name, volume_name},
    },
    records::{
        holder::is_shared,
        live::live_record,
        proof::Proof,
        record::{CopyOf, Origin, Parting, Record, State},
        uid::Uid,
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

/// The record to write first if the PV has a directory at its path and another that was renamed for erasing. That one
/// is of an earlier life, and says nothing about the fate of this one.
pub fn unrecorded_leftover(live: Record, found: Found, renamed: Option<&RenamedTo>, now: Timestamp) -> Option<Record> {
    let has_both = matches!(found, Found::Directory { .. }) && renamed == Some(&RenamedTo::ForErasing);
    has_both.then(|| Record { pv_uid: Uid::Empty, released_at: Some(now), ..live.in_state(State::Leftover) })
}

/// An earlier attempt's rename stands, whatever the fate is now. `found` is what is at the volume's path.
pub fn reclaim_step(
    fate: Fate,
    found: Found,
    renamed: Option<RenamedTo>,
    earlier: Option<&Record>,
) -> Result<(Fate, ReclaimAction), KeepReason> {
    let earlier_archive = earlier.filter(|earlier| earlier.state == State::Archived && found == Found::Nothing);
    let renamed = renamed.or(earlier_archive.map(|archive| RenamedTo::Archived(archive.directory())));
    let fate =
        if fate == Fate::Erase && earlier.is_some() { Fate::ArchiveInstead(NoProofReason::Remade) } else { fate };
    Ok(match (fate, renamed, found) {
        (Fate::Stay(cause), ..) => return Err(cause),
        (fate @ Fate::Leave(InUse::OtherCluster(_)), ..) => (fate, ReclaimAction::Nothing),
        (_, Some(RenamedTo::ForErasing), _) => (Fate::Erase, ReclaimAction::Nothing),
        (_, Some(RenamedTo::Archived(location)), _) => (Fate::Archive, ReclaimAction::AlreadyArchived(location)),
        (Fate::Erase, None, Found::Directory { inode }) => (Fate::Erase, ReclaimAction::StartErase { inode }),
        (fate @ (Fate::Archive | Fate::ArchiveInstead(_)), None, Found::Directory { inode }) => {
            (fate, ReclaimAction::Archive { inode })
        }
        (fate, ..) => (fate, ReclaimAction::Nothing),
    })
}

/// Whether an erase that has begun may go on. `class` is the PV's, whoever's it is.
pub fn may_go_on_erasing(identity: &Identity, export: ExportId, volume: &Volume, class: Option<&Class>) -> bool {
    matches!(fate::plan(identity, export, volume, class), Ok((_, Policy::Delete)))
}

fn seconds(time: Duration) -> Option<NonZero<u64>> {
    NonZero::new(time.as_secs())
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
        claim_metadata: known.and_then(|known| known.claim_metadata.clone()).filter(|_| state == State::Retained),
        ..live_record(facts.volume, path, known, facts.identity)
    };
    let has_own_directory = matches!(facts.found, Found::Directory { .. }) && !is_shared(path, facts.holders);
    let is_recorded = known.filter(|known| known.has_left_its_path()).is_some_and(|known| match fate {
        Fate::Retain => !has_own_directory,
        _ => location.is_none() || location == known.location,
    });
    match fate {
        Fate::Erase => Some(ended(State::Erasing)),
        _ if is_recorded => None,
        Fate::Archive | Fate::ArchiveInstead(_) => {
            let class = facts.class.filter(|class| facts.identity.owns_class(class));
            let retention = class.and_then(|class| parameters::retention_for(class, &facts.volume.spec));
            Some(Record { location, retention_seconds: retention.and_then(seconds), ..ended(State::Archived) })
        }
        Fate::Retain => Some(ended(State::Retained)),
        Fate::Leave(_) => Some(Record { proof: Proof::Shared, ..ended(State::Left) }),
        Fate::Missing | Fate::Stay(_) => None,
    }
}

/// The record of the archive that `restore` makes of what a volume held. `name` is a PV name that no volume has, since
/// the volume lives on.
pub fn replaced_data(
    volume: &Volume,
    path: &ExportPath,
    known: Option<&Record>,
    class: Option<&Class>,
    name: Arc<str>,
    identity: &Identity,
    now: Timestamp,
) -> Record {
    let live = live_record(volume, path, known, identity);
    let parted_from = Some(Parting { pv: volume.name.clone(), at: now });
    Record {
        origin: Some(Origin { parted_from, ..live.origin.as_deref().cloned().unwrap_or_default() }.into()),
        state: State::Archived,
        location: archive_paths(path, &name).next(),
        pv: name,
        pv_uid: Uid::Empty,
        proof: fate::proof(volume, path, known.filter(|known| !known.has_left_its_path()), &[]),
        released_at: Some(now),
        retention_seconds: class.and_then(|class| parameters::retention(class).ok()?).and_then(seconds),
        claim_metadata: None,
        ..live
    }
}

/// The record of an archive under a PV name that no volume has, because its own PV lives again and needs that.
pub fn under_another_name(archive: &Record) -> Record {
    let pv: Arc<str> = derived_volume_name(&format!("outlived {}", archive.id())).into();
    Record { location: archive_paths(&archive.path, &pv).next(), pv, pv_uid: Uid::Empty, ..archive.clone() }
}

/// Rule 15: fails while one of the `creating` records is that of a copy whose source is `affected`. A cluster that no
/// longer exists copies nothing.
pub fn spare_sources<'a>(
    identity: &Identity,
    mut creating: impl Iterator<Item = &'a Arc<Record>>,
    affected: impl Fn(&CopyOf) -> bool,
) -> Result<(), ReclaimError> {
    let is_running = |record: &Record| record.cluster == identity.cluster || !identity.is_cluster(&record.cluster);
    let Some(clone) = creating
        .find(|record| record.copying().is_some_and(|it| it.export.is_none() && affected(it)) && is_running(record))
    else {
        return Ok(());
    };
    Err(ReclaimError::BeingCopied {
        claim: clone.claim.as_ref().map_or_else(|| clone.pv.clone(), |claim| claim.key()),
        cluster: Some(clone.cluster.clone()).filter(|cluster| *cluster != identity.cluster),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        fixtures::{PV, archive, class, holder, identity, path, record, volume},
        records::{holder::Hold, record::DataSource},
    };

    const DIRECTORY: Found = Found::Directory { inode: 1 };

    #[test]
    fn a_fate_has_one_rename_and_an_earlier_one_stands() {
        let earlier = archive("a");
        let location = earlier.directory();
        let archived = || Some(RenamedTo::Archived(location.clone()));
        let done = || Ok((Fate::Archive, ReclaimAction::AlreadyArchived(location.clone())));
        let remade = Fate::ArchiveInstead(NoProofReason::Remade);
        let theirs = || Fate::Leave(InUse::OtherCluster("id".into()));
        let stay = || KeepReason::ErasingInside("inner".into());
        let cases = [
            // fate, at the path, moved, an earlier life's archive, step
            (Fate::Erase, DIRECTORY, None, None, Ok((Fate::Erase, ReclaimAction::StartErase { inode: 1 }))),
            (Fate::Archive, DIRECTORY, None, None, Ok((Fate::Archive, ReclaimAction::Archive { inode: 1 }))),
            (Fate::Retain, DIRECTORY, None, None, Ok((Fate::Retain, ReclaimAction::Nothing))),
            (Fate::Missing, Found::Nothing, archived(), None, done()),
            (Fate::Erase, DIRECTORY, Some(RenamedTo::ForErasing), None, Ok((Fate::Erase, ReclaimAction::Nothing))),
            (theirs(), Found::Nothing, Some(RenamedTo::ForErasing), None, Ok((theirs(), ReclaimAction::Nothing))),
            (Fate::Stay(stay()), Found::Nothing, archived(), None, Err(stay())),
            (Fate::Missing, Found::Nothing, None, Some(&earlier), done()),
            (Fate::Erase, DIRECTORY, None, Some(&earlier), Ok((remade, ReclaimAction::Archive { inode: 1 }))),
        ];
        for (number, (fate, found, renamed, earlier, expected)) in cases.into_iter().enumerate() {
            assert_eq!(reclaim_step(fate, found, renamed, earlier), expected, "case {number}");
        }
    }

    #[test]
    fn an_outcome_never_takes_the_record_of_an_earlier_archive() {
        let live = record("a");
        let earlier = archive("a");
        let sharer = [holder(Hold::Live, "a")];
        let held = || Fate::Leave(InUse::Held("other".into()));
        let cases = [
            // fate, the PV's record, holders, location, outcome
            (Fate::Erase, &live, &[][..], None, Some((PV, State::Erasing, Proof::Sole))),
            (Fate::Archive, &live, &[], Some(path("new")), Some((PV, State::Archived, Proof::Sole))),
            (held(), &live, &sharer, None, Some((PV, State::Left, Proof::Shared))),
            (Fate::Missing, &live, &[], None, None),
            (Fate::Archive, &earlier, &[], earlier.location.clone(), None),
            (Fate::Archive, &earlier, &[], Some(path("new")), Some(("pvc-uid", State::Archived, Proof::None))),
            (Fate::Retain, &earlier, &[], None, Some(("pvc-uid", State::Retained, Proof::None))),
            (Fate::Retain, &earlier, &sharer, None, None),
            (held(), &earlier, &sharer, None, None),
        ];
        let volume = Volume { uid: "uid".into(), ..volume("a", None) };
        for (number, (fate, known, holders, location, expected)) in cases.into_iter().enumerate() {
            let facts = ReclaimFacts {
                identity: &identity(),
                export: ExportId::DEFAULT,
                volume: &volume,
                class: None,
                record: Some(&live),
                holders,
                found: DIRECTORY,
            };
            let name = outcome_name(&volume, Some(known).filter(|known| known.has_left_its_path()));
            let outcome = outcome_record(&facts, &path("a"), &fate, location, Some(known), name, Timestamp::UNIX_EPOCH);
            assert_eq!(
                outcome.as_ref().map(|record| (&*record.pv, record.state, record.proof)),
                expected,
                "case {number}"
            );
        }
    }

    #[test]
    fn a_copy_spares_its_source_unless_its_cluster_is_gone() {
        let identity = Identity { adopted_clusters: vec!["former".into()], ..identity() };
        let is_spared = |cluster: &str, source| {
            let copy_of = Some(Box::new(CopyOf { pv: "source".into(), path: path("a"), export: None }));
            let clone = Record {
                cluster: cluster.into(),
                source: Some(Box::new(source)),
                copy_of,
                ..record("b").in_state(State::Creating)
            };
            spare_sources(&identity, [Arc::new(clone)].iter(), |_| true).is_err()
        };
        assert_eq!(
            [&*identity.cluster, "other", "former"].map(|cluster| is_spared(cluster, DataSource::Copying)),
            [true, true, false]
        );
        assert!(!is_spared(&identity.cluster, DataSource::Copied { inode: 1 }));
    }

    #[test]
    fn an_erase_goes_on_only_while_both_policies_are_delete() {
        let goes_on = |on_pv, on_class| {
            may_go_on_erasing(
                &identity(),
                ExportId::DEFAULT,
                &volume("a", Some(on_pv)),
                Some(&class(&[("onDelete", on_class)])),
            )
        };
        assert_eq!(
            [goes_on("delete", "delete"), goes_on("archive", "delete"), goes_on("delete", "oops")],
            [true, false, false]
        );
    }
}
