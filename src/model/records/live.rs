//! The record of a volume that has a PV.

use super::{
    age::CLOCK_SKEW,
    proof::Proof,
    record::{Record, State, VERSION},
};
use crate::model::{
    kubernetes::{
        identity::Identity,
        objects::{Phase, Volume},
    },
    paths::{export_path::ExportPath, found::Found},
    reclaim::fate,
};

/// The record of a living volume: the PV's facts, with what only its earlier record knows.
pub fn live_record(volume: &Volume, path: &ExportPath, earlier: Option<&Record>, identity: &Identity) -> Record {
    let earlier = earlier.filter(|record| record.path == *path && !record.has_left_its_path());
    let proof = match earlier {
        Some(record) if record.state == State::Left || volume.proof == Some(Proof::Shared) => Proof::Shared,
        Some(record) => record.proof,
        None => fate::proof(volume, path, None, &[]),
    };
    // Archives are put in order by their dates, so the API server's clock corrects ours if it was wrong.
    let is_dated_well = |record: &&Record| {
        record.state != State::Creating || record.created_at.duration_since(volume.created_at).abs() < CLOCK_SKEW
    };
    let is_of_this_namespace = |record: &&Record| {
        record.cluster == identity.cluster && volume.namespace().is_none_or(|name| record.namespace() == Some(name))
    };
    Record {
        version: VERSION,
        provisioner: volume.provisioner.as_deref().unwrap_or_default().into(),
        cluster: identity.cluster.clone(),
        pv: volume.name.clone(),
        pv_uid: (*volume.uid).into(),
        claim: volume.claim.clone().or_else(|| earlier?.claim.clone()),
        origin: earlier.filter(is_of_this_namespace).and_then(|record| record.origin.clone()),
        spec: volume.spec.clone(),
        path: volume.holds.iter().map(|held| &held.path).find(|held| *held == path).unwrap_or(path).clone(),
        state: State::Live,
        proof,
        created_at: earlier.filter(is_dated_well).map_or(volume.created_at, |record| record.created_at),
        usage: earlier.and_then(|record| record.usage),
        claim_metadata: earlier.and_then(|record| record.claim_metadata.clone()),
        ..Record::default()
    }
}

/// Whether the live record of a PV may take the place of the one that it has. `found` is what is where that record
/// says, and `at_path` what is at the PV's path.
pub fn replaces(volume: &Volume, record: &Record, found: Found, at_path: Found) -> bool {
    // A PV that was made again takes the data over only when a claim does.
    if record.predates(volume) && volume.phase != Phase::Bound {
        return false;
    }
    // While the archive exists it keeps its record, even if somebody has made a new directory at the path.
    !record.has_left_its_path() || (found == Found::Nothing && at_path != Found::Nothing)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{identity, path, record, volume};

    #[test]
    fn a_lost_record_does_not_come_back_with_proof() {
        let proof = |earlier: Option<&Record>| live_record(&volume("a", None), &path("a"), earlier, &identity()).proof;
        assert_eq!(proof(Some(&record("a"))), Proof::Sole);
        assert_eq!(proof(None), Proof::None);
    }

    #[test]
    fn the_api_servers_clock_corrects_the_date_of_a_new_volume() {
        let date = |text: &str| text.parse().unwrap();
        let volume = Volume { created_at: date("2026-05-01T12:00:00Z"), ..volume("a", None) };
        for (state, ours, kept) in [
            (State::Creating, "2026-05-01T11:59:00Z", true),
            (State::Creating, "1970-01-02T00:00:00Z", false),
            (State::Creating, "2027-05-01T12:00:00Z", false),
            (State::Live, "2020-01-01T00:00:00Z", true),
        ] {
            let earlier = Record { state, created_at: date(ours), ..record("a") };
            let created_at = live_record(&volume, &path("a"), Some(&earlier), &identity()).created_at;
            assert_eq!(created_at, if kept { date(ours) } else { volume.created_at }, "{state:?} {ours}");
        }
    }
}
