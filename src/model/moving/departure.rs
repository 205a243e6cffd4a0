//! What becomes of a volume's directory on the export that the volume has left. A move never erases it.

use std::{num::NonZero, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::records::moved_away;
use crate::model::{
    paths::{
        exports::Mode,
        found::Found,
        names::{archive_paths, derived_volume_name},
    },
    records::{
        blocking::{Purpose, blocker},
        holder::Holder,
        proof::Proof,
        record::{Origin, Record, State},
        uid::Uid,
    },
};

/// Where the PV of a record is, seen from the record's export.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whereabouts {
    /// Or it may be, since it is on a draining export, or on none that we know.
    Here,
    /// On another export that serves.
    Elsewhere,
    Gone,
}

pub struct DepartureFacts {
    pub mode: Mode,
    pub volume: Whereabouts,
    /// Another export has the receipt for the very PV that the record describes.
    pub has_receipt: bool,
    /// The record that a serving export has of the same PV.
    pub successor: Option<Arc<Record>>,
}

/// Whether the record's volume has been moved, and the record does not say so yet.
///
/// Without a receipt, a serving export's data may be the newer one: somebody may have made an old PV again. A draining
/// export needs none, since the mark changes nothing there.
pub fn has_departed(record: &Record, facts: &DepartureFacts) -> bool {
    // Each cut-over gives the PV another UID, so this is a later life of the volume and not a copied record.
    let is_later_life = |it: &Arc<Record>| {
        !it.is_moved_away && !matches!(it.state, State::Creating | State::Live) && it.pv_uid != record.pv_uid
    };
    let is_seen_elsewhere = match facts.volume {
        Whereabouts::Here => return false,
        Whereabouts::Elsewhere => true,
        Whereabouts::Gone => facts.successor.as_ref().is_some_and(is_later_life),
    };
    matches!(record.state, State::Live | State::Retained)
        && (facts.has_receipt || (facts.mode == Mode::Draining && is_seen_elsewhere))
}

#[derive(Debug, PartialEq)]
pub enum Departure {
    /// The directory stays where it is, and this is its record.
    Mark(Record),
    /// It becomes an archive, so that its path is free again.
    Archive { inode: u64, archive: Record },
}

/// The record of the archive that this volume would leave. It has a PV name of its own, since the volume may come back.
pub fn left_behind(record: &Record, successor: Option<&Record>, retention: Option<Duration>, now: Timestamp) -> Record {
    let pv: Arc<str> = derived_volume_name(&format!("left by {} {:?}", record.pv, record.pv_uid)).into();
    let origin = Origin { left_by: Some(record.pv.clone()), ..record.origin.as_deref().cloned().unwrap_or_default() };
    // After `--no-copy` nobody has compared the two, and the successor has no proof.
    let retention = retention.filter(|_| successor.is_some_and(|successor| successor.proof == Proof::Sole));
    Record {
        state: State::Archived,
        location: archive_paths(&record.path, &pv).next(),
        pv,
        pv_uid: Uid::Empty,
        origin: Some(origin.into()),
        released_at: Some(now),
        retention_seconds: retention.and_then(|time| NonZero::new(time.as_secs())),
        claim_metadata: None,
        is_moved_away: true,
        ..record.clone()
    }
}

pub fn departure(record: &Record, mode: Mode, found: Found, holders: &[Holder], archive: Record) -> Departure {
    let staying: Vec<_> = holders.iter().filter(|holder| !holder.is_moved_away).cloned().collect();
    let may_rename = mode == Mode::Serving
        && !record.spec.is_adopted
        && !record.path.is_root()
        && blocker(Purpose::Reclaim { has_proof: false }, &record.path, &staying).is_none();
    match found {
        Found::Directory { inode } if may_rename => {
            let proof = if holders.is_empty() { archive.proof } else { Proof::Shared };
            Departure::Archive { inode, archive: Record { proof, ..archive } }
        }
        _ => Departure::Mark(moved_away(record, mode, archive.released_at.unwrap_or_default())),
    }
}

#[cfg(test)]
mod tests {
    use super::{Mode::*, Whereabouts::*, *};
    use crate::model::{
        fixtures::{archive, holder, record},
        records::holder::Hold,
    };

    #[test]
    fn a_serving_export_gives_a_volume_up_only_for_a_receipt() {
        let ended = Some(Arc::new(Record { pv_uid: "later".into(), ..archive("a") }));
        let cases = [
            (Serving, Elsewhere, true, None, true),
            (Serving, Gone, true, None, true),
            (Serving, Elsewhere, false, None, false),
            (Serving, Gone, false, ended.clone(), false),
            (Draining, Elsewhere, false, None, true),
            (Draining, Gone, false, ended, true),
            (Draining, Gone, false, Some(archive("a").into()), false),
            (Draining, Here, true, None, false),
        ];
        for (number, (mode, volume, has_receipt, successor, expected)) in cases.into_iter().enumerate() {
            let facts = DepartureFacts { mode, volume, has_receipt, successor };
            assert_eq!(has_departed(&record("a"), &facts), expected, "case {number}");
            assert!(!has_departed(&archive("a"), &facts));
        }
    }

    #[test]
    fn the_old_directory_is_renamed_only_on_a_serving_export_and_only_if_it_is_ours_alone() {
        let own = record("a/b");
        let mut adopted = own.clone();
        Arc::make_mut(&mut adopted.spec).is_adopted = true;
        let stale = Holder { is_moved_away: true, ..holder(Hold::Archive, "a/b/c") };
        let cases = [
            (&own, Serving, vec![], Some(Proof::Sole)),
            (&own, Serving, vec![stale], Some(Proof::Shared)),
            (&own, Serving, vec![holder(Hold::Live, "a/b")], None),
            (&own, Serving, vec![holder(Hold::Live, "a")], None),
            (&own, Draining, vec![], None),
            (&adopted, Serving, vec![], None),
        ];
        for (number, (record, mode, holders, expected)) in cases.into_iter().enumerate() {
            let left = left_behind(record, None, None, Timestamp::UNIX_EPOCH);
            let proof = match departure(record, mode, Found::Directory { inode: 1 }, &holders, left) {
                Departure::Archive { archive, .. } => archive.check().ok().map(|()| archive.proof),
                Departure::Mark(_) => None,
            };
            assert_eq!(proof, expected, "case {number}");
        }
    }

    #[test]
    fn the_archive_expires_only_if_its_copy_was_checked_and_is_given_only_by_its_id() {
        let left =
            |successor| left_behind(&record("a"), successor, Some(Duration::from_secs(9)), Timestamp::UNIX_EPOCH);
        let [checked, unchecked] = [Proof::Sole, Proof::None].map(|proof| Record { proof, ..record("a") });
        assert_eq!(
            [Some(&checked), Some(&unchecked), None].map(|it| left(it).retention_seconds.is_some()),
            [true, false, false]
        );
        assert!(Record { is_moved_away: false, ..left(None) }.is_stale_copy() && !archive("a").is_stale_copy());
    }
}
