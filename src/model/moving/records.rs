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
    if matches!(record.state, State::Creating | State::Live) { ended.in_state(State::Retained) } else { ended }
}

/// For the former export, once the new one has the data. No release reclaims or recovers a `left` directory, and no
/// archive without a retention expires.
pub fn stale(record: &Record) -> Record {
    let state = if record.state == State::Archived { State::Archived } else { State::Left };
    Record { state, is_stale: true, retention_seconds: None, claim_metadata: None, source: None, ..record.clone() }
}

/// For the former export, of a directory that had no record.
pub fn of_unrecorded(path: &ExportPath, identity: &Identity) -> Record {
    unproven(path, derived_volume_name(&format!("moved {path}")).into(), identity)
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
