//! What a PV of ours, and its record, must say while the volume lives.

use super::{
    identity::Identity,
    names::{CLUSTER, ON_DELETE, PROOF},
    objects::{Class, Volume},
    path::ExportPath,
    policy::Policy,
    reclaim,
    record::{Proof, Record, State, VERSION},
};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    pub annotations: Vec<(&'static str, String)>,
    pub label: Option<String>,
    /// Whether to add or remove our finalizer.
    pub finalizer: Option<bool>,
}

/// The changes that a PV's metadata needs, if any. `class` is the live one, if it is ours.
pub fn stamp(volume: &Volume, class: Option<&Class>, shared: bool, identity: &Identity) -> Option<Stamp> {
    let served = volume.locate(&identity.address).is_ok();
    let needs_finalizer = served && volume.is_reclaimable();
    let mut stamp =
        Stamp { finalizer: (needs_finalizer != volume.has_finalizer).then_some(needs_finalizer), ..Stamp::default() };
    if served {
        if let (None, Ok(policy)) = (&volume.offer.on_delete, Policy::promised(volume, class)) {
            stamp.annotations.push((ON_DELETE, policy.to_string()));
        }
        if identity.other_cluster(volume).is_none() && volume.cluster.as_deref() != Some(&identity.cluster) {
            stamp.annotations.push((CLUSTER, identity.cluster.to_string()));
        }
        if shared && volume.proof != Some(Proof::Shared) {
            stamp.annotations.push((PROOF, Proof::Shared.as_str().to_owned()));
        }
        stamp.label = Some(identity.label()).filter(|label| volume.label.as_deref() != Some(label));
    }
    (stamp != Stamp::default()).then_some(stamp)
}

/// The record of a living volume: the PV's facts, with what only its earlier record knows.
pub fn live_record(volume: &Volume, path: &ExportPath, earlier: Option<&Record>, identity: &Identity) -> Record {
    let earlier = earlier.filter(|record| record.path == *path && !record.is_moved());
    let proof = match earlier {
        Some(record) if record.state == State::Left || volume.proof == Some(Proof::Shared) => Proof::Shared,
        Some(record) => record.proof,
        None => reclaim::proof(volume, path, None, &[]),
    };
    Record {
        version: VERSION,
        provisioner: volume.provisioner.clone().unwrap_or_default(),
        cluster: identity.cluster.clone(),
        pv: volume.name.clone(),
        pv_uid: volume.uid.clone(),
        claim: volume.claim.clone().or_else(|| earlier?.claim.clone()),
        offer: volume.offer.clone(),
        path: volume.holds.clone().unwrap_or_else(|| path.clone()),
        state: State::Live,
        proof,
        created_at: earlier.map_or(volume.created_at, |record| record.created_at),
        usage: earlier.and_then(|record| record.usage),
        ..Record::default()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::{
        fixtures::{identity, path, record, volume},
        objects::{Offer, ReclaimPolicy},
    };

    fn finalizer(volume: &Volume) -> Option<bool> {
        stamp(volume, None, false, &identity()).and_then(|stamp| stamp.finalizer)
    }

    #[test]
    fn our_finalizer_holds_only_a_pv_that_needs_us() {
        let ours = volume("a", Some("delete"));
        assert_eq!(stamp(&ours, None, false, &identity()), None);
        assert_eq!(finalizer(&Volume { has_finalizer: false, ..ours.clone() }), Some(true));
        assert_eq!(finalizer(&Volume { has_finalizer: false, terminating: true, ..ours.clone() }), None);
        assert_eq!(finalizer(&Volume { claim: None, ..ours.clone() }), Some(false));
        assert_eq!(
            finalizer(&Volume { nfs: Some(("other".into(), "/srv/nfs/a".into())), ..ours.clone() }),
            Some(false)
        );
        let offer = Arc::new(Offer { reclaim_policy: ReclaimPolicy::Retain, ..Offer::default() });
        assert_eq!(finalizer(&Volume { offer, ..ours }), Some(false));
    }

    #[test]
    fn a_pv_remembers_that_it_was_shared() {
        let stamp = stamp(&volume("a", Some("delete")), None, true, &identity()).unwrap();
        assert_eq!(stamp.annotations, [(PROOF, "shared".to_owned())]);
    }

    #[test]
    fn a_lost_record_does_not_come_back_with_proof() {
        let proof = |earlier: Option<&Record>| live_record(&volume("a", None), &path("a"), earlier, &identity()).proof;
        assert_eq!(proof(Some(&record("a"))), Proof::Sole);
        assert_eq!(proof(None), Proof::None);
    }
}
