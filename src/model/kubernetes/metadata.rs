//! The annotations, label and finalizer that a PV of ours must have.

use super::{
    identity::Identity,
    objects::{Class, Volume},
};
use crate::model::{
    paths::names::{CLUSTER, ON_DELETE, PROOF},
    records::proof::Proof,
    settings::policy::Policy,
};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct MetadataPatch {
    pub annotations: Vec<(&'static str, String)>,
    pub label: Option<String>,
    /// Whether to add or remove our finalizer.
    pub finalizer: Option<bool>,
}

/// The changes that a PV's metadata needs, if any. `class` is the live one, if it is ours.
pub fn metadata_patch(
    volume: &Volume,
    class: Option<&Class>,
    shared: bool,
    identity: &Identity,
) -> Option<MetadataPatch> {
    let served = volume.locate(&identity.exports).is_ok_and(|at| identity.exports.get(at.export).mount_path.is_some());
    let needs_finalizer = served && volume.is_reclaimable();
    let mut patch = MetadataPatch {
        finalizer: (needs_finalizer != volume.has_finalizer).then_some(needs_finalizer),
        ..MetadataPatch::default()
    };
    if served {
        if let (None, Ok(policy)) = (&volume.spec.on_delete, Policy::promised(volume, class)) {
            patch.annotations.push((ON_DELETE, policy.to_string()));
        }
        if identity.other_cluster(volume).is_none() && volume.cluster.as_deref() != Some(&identity.cluster) {
            patch.annotations.push((CLUSTER, identity.cluster.to_string()));
        }
        if shared && volume.proof != Some(Proof::Shared) {
            patch.annotations.push((PROOF, Proof::Shared.as_str().to_owned()));
        }
        patch.label = Some(identity.label()).filter(|label| volume.label.as_deref() != Some(label));
    }
    (patch != MetadataPatch::default()).then_some(patch)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::{
        fixtures::{identity, volume},
        kubernetes::objects::{ReclaimPolicy, VolumeSpec},
    };

    fn finalizer(volume: &Volume) -> Option<bool> {
        metadata_patch(volume, None, false, &identity()).and_then(|patch| patch.finalizer)
    }

    #[test]
    fn our_finalizer_holds_only_a_pv_that_needs_us() {
        let ours = volume("a", Some("delete"));
        assert_eq!(metadata_patch(&ours, None, false, &identity()), None);
        assert_eq!(finalizer(&Volume { has_finalizer: false, ..ours.clone() }), Some(true));
        assert_eq!(finalizer(&Volume { has_finalizer: false, terminating: true, ..ours.clone() }), None);
        assert_eq!(finalizer(&Volume { claim: None, ..ours.clone() }), Some(false));
        assert_eq!(
            finalizer(&Volume { nfs: Some(("other".into(), "/srv/nfs/a".into())), ..ours.clone() }),
            Some(false)
        );
        let spec = Arc::new(VolumeSpec { reclaim_policy: ReclaimPolicy::Retain, ..VolumeSpec::default() });
        assert_eq!(finalizer(&Volume { spec, ..ours }), Some(false));
    }

    #[test]
    fn a_pv_remembers_that_it_was_shared() {
        let patch = metadata_patch(&volume("a", Some("delete")), None, true, &identity()).unwrap();
        assert_eq!(patch.annotations, [(PROOF, "shared".to_owned())]);
    }
}
