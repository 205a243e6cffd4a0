//! The records that a move writes on each of the two exports.

use std::sync::Arc;

use jiff::Timestamp;

use crate::model::{
    kubernetes::{
        identity::Identity,
        objects::{ClaimRef, Volume},
    },
    paths::{
        export_path::ExportPath,
        exports::Mode,
        names::{archive_paths, derived_volume_name},
    },
    records::{
        live::live_record,
        proof::Proof,
        record::{Record, State, VERSION},
        uid::Uid,
    },
};

/// For the new export. `known` is the record that the data comes with. A copy that we have not checked has no proof.
pub fn of_volume(
    volume: &Volume,
    path: &ExportPath,
    known: Option<&Record>,
    is_checked: bool,
    identity: &Identity,
) -> Record {
    let live = live_record(volume, path, known, identity);
    // Without a UID the record is taken for that of the PV which the cut-over makes.
    Record { pv_uid: Uid::Empty, proof: if is_checked { live.proof } else { live.proof.max(Proof::None) }, ..live }
}

/// For the new export, of data that has no PV.
pub fn carried(record: &Record, now: Timestamp) -> Record {
    let ended = Record { source: None, copy_of: None, released_at: record.released_at.or(Some(now)), ..record.clone() };
    match record.state {
        State::Creating | State::Live => ended.in_state(State::Retained),
        // An archive never changes, so its first copy is as good as any. That has become the only one, and is kept.
        State::Archived if record.is_moved_away => Record { is_moved_away: false, retention_seconds: None, ..ended },
        _ => ended,
    }
}

/// For the old export, once the new one has the data. A `left` directory is never reclaimed or recovered.
pub fn moved_away(record: &Record, mode: Mode, now: Timestamp) -> Record {
    let state = if record.state == State::Archived { State::Archived } else { State::Left };
    // A draining export may serve again, and is still the way back then.
    let retention_seconds = record.retention_seconds.filter(|_| mode == Mode::Serving);
    let released_at = if state == State::Archived || record.is_moved_away { record.released_at } else { Some(now) };
    Record {
        state,
        is_moved_away: true,
        retention_seconds,
        released_at,
        claim_metadata: None,
        source: None,
        ..record.clone()
    }
}

/// When a move left this directory, if that was in use or at its own path until then. Somebody may still write in it.
pub fn left_at(record: &Record) -> Option<Timestamp> {
    record.released_at.filter(|_| record.is_moved_away && (record.state == State::Left || record.left_by().is_some()))
}

/// Whether `record` only marks a directory that had no record.
pub fn is_of_unrecorded(record: &Record) -> bool {
    *record.pv == name_for_unrecorded(&record.path)
}

fn name_for_unrecorded(path: &ExportPath) -> String {
    derived_volume_name(&format!("moved {path}"))
}

/// Rule 21: whether the record that another export has of the same PV stands for the data of this marked one.
pub fn stands_for(theirs: &Record, marked: &Record, their_mode: Mode) -> bool {
    let is_same_stale_copy =
        their_mode == Mode::Serving && marked.state == State::Left && theirs.pv_uid == marked.pv_uid;
    !matches!(theirs.state, State::Erasing | State::Leftover) && (!theirs.is_moved_away || is_same_stale_copy)
}

/// For the old export, of a directory that had no record.
pub fn of_unrecorded(path: &ExportPath, identity: &Identity) -> Record {
    unproven(path, name_for_unrecorded(path).into(), identity)
}

fn unproven(path: &ExportPath, pv: Arc<str>, identity: &Identity) -> Record {
    let provisioner = identity.provisioner.as_str().into();
    Record {
        version: VERSION,
        provisioner,
        cluster: identity.cluster.clone(),
        pv,
        path: path.clone(),
        ..Record::default()
    }
}

/// The archive of what a move has found at `path` on the new export. Its name is not the claim's own, so that no claim
/// takes it for its earlier data. `pv` is a name that no volume has.
pub fn set_aside(
    path: &ExportPath,
    pv: Arc<str>,
    claim: Option<&ClaimRef>,
    identity: &Identity,
    now: Timestamp,
) -> Record {
    let claim =
        claim.map(|claim| ClaimRef { name: format!("{}-set-aside", claim.name).into(), ..claim.clone() }.into());
    let location = archive_paths(path, &pv).next();
    Record {
        state: State::Archived,
        location,
        claim,
        created_at: now,
        released_at: Some(now),
        ..unproven(path, pv, identity)
    }
}
