//! The PV, and the claim, that a record describes.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{
        CSIPersistentVolumeSource, NFSVolumeSource, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm,
        ObjectReference, PersistentVolume, PersistentVolumeClaim, PersistentVolumeClaimSpec, PersistentVolumeSpec,
        VolumeNodeAffinity, VolumeResourceRequirements,
    },
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::ObjectMeta},
};

use crate::model::{
    csi::{attributes, disk::VolumeMode},
    kubernetes::{
        claim_metadata::Entries,
        identity,
        objects::{ClaimRef, ReclaimPolicy, Topologies, VolumeSpec},
    },
    paths::{address::Address, names},
    records::record::Record,
};

fn storage(spec: &VolumeSpec) -> Option<BTreeMap<String, Quantity>> {
    Some([("storage".into(), Quantity(spec.size.to_string()))].into())
}

fn volume_mode(spec: &VolumeSpec) -> Option<String> {
    spec.disk.map(|disk| format!("{:?}", disk.volume_mode))
}

fn unless_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

fn affinity(topologies: &Topologies) -> Option<VolumeNodeAffinity> {
    let requirement = |(key, values): &(String, Vec<String>)| NodeSelectorRequirement {
        key: key.clone(),
        operator: "In".into(),
        values: Some(values.clone()),
    };
    let terms = topologies.iter().map(|term| NodeSelectorTerm {
        match_expressions: Some(term.iter().map(requirement).collect()),
        match_fields: None,
    });
    let required = Some(NodeSelector { node_selector_terms: terms.collect() });
    (!topologies.is_empty()).then_some(VolumeNodeAffinity { required })
}

/// A record that names no provisioner gives a static PV.
fn metadata(record: &Record) -> ObjectMeta {
    let spec = &record.spec;
    let name = Some(record.pv.to_string());
    let mut annotations = BTreeMap::from_iter(spec.gid.map(|gid| (names::GID.to_owned(), gid.to_string())));
    if record.provisioner.is_empty() {
        return ObjectMeta { name, annotations: spec.gid.and(Some(annotations)), ..ObjectMeta::default() };
    }
    let ours = [
        (names::PROVISIONED_BY, &*record.provisioner),
        (names::CLUSTER, &record.cluster),
        (names::PROOF, record.proof.as_str()),
    ];
    let policy = spec.on_delete.as_deref().map(|policy| (names::ON_DELETE, policy));
    let scratch = spec.is_scratch.then_some((names::SCRATCH, "true"));
    let adopted = spec.is_adopted.then_some((names::ADOPTED, "true"));
    annotations.extend(
        ours.into_iter()
            .chain(policy)
            .chain(scratch)
            .chain(adopted)
            .map(|(key, value)| (key.to_owned(), value.to_owned())),
    );
    let is_bound = record.claim.as_ref().is_some_and(|claim| !claim.uid.is_empty());
    let has_data = !names::is_snapshot_tree(&record.path);
    ObjectMeta {
        name,
        annotations: Some(annotations),
        labels: Some([(names::PROVISIONER_LABEL.into(), identity::label(&record.provisioner))].into()),
        finalizers: (is_bound && has_data && spec.reclaim_policy == ReclaimPolicy::Delete)
            .then(|| vec![names::FINALIZER.into()]),
        ..ObjectMeta::default()
    }
}

pub fn volume(record: &Record, address: &Address, topologies: &Topologies) -> PersistentVolume {
    let spec = &record.spec;
    let read_only = names::is_snapshot_tree(&record.path).then_some(true);
    let nfs = NFSVolumeSource { server: address.server.clone(), path: address.server_path(&record.path), read_only };
    let mut volume_attributes = attributes::write(address, &record.path, spec.disk, spec.gid);
    if spec.shape().disk == Some(VolumeMode::Block) && !spec.mount_options.is_empty() {
        volume_attributes.insert(attributes::MOUNT_OPTIONS.into(), spec.mount_options.join(","));
    }
    let csi = spec.driver.as_deref().map(|driver| CSIPersistentVolumeSource {
        driver: driver.into(),
        volume_handle: attributes::handle(&record.pv, &format!("{}:{}", nfs.server, nfs.path)),
        volume_attributes: Some(volume_attributes),
        read_only,
        ..CSIPersistentVolumeSource::default()
    });
    let pv_spec = PersistentVolumeSpec {
        access_modes: Some(spec.access_modes.to_vec()),
        capacity: storage(spec),
        claim_ref: record.claim.as_ref().map(|claim| ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("PersistentVolumeClaim".into()),
            namespace: Some(claim.namespace.to_string()),
            name: Some(claim.name.to_string()),
            uid: unless_empty(&claim.uid),
            ..ObjectReference::default()
        }),
        mount_options: (!spec.mount_options.is_empty()).then(|| spec.mount_options.to_vec()),
        nfs: spec.driver.is_none().then_some(nfs),
        csi,
        volume_mode: volume_mode(spec),
        node_affinity: affinity(topologies),
        persistent_volume_reclaim_policy: Some(format!("{:?}", spec.reclaim_policy)),
        storage_class_name: unless_empty(&spec.class),
        ..PersistentVolumeSpec::default()
    };
    PersistentVolume { metadata: metadata(record), spec: Some(pv_spec), status: None }
}

/// A claim that binds to the record's PV and no other, if it names one.
pub fn claim(record: &Record, id: &ClaimRef) -> PersistentVolumeClaim {
    let spec = PersistentVolumeClaimSpec {
        access_modes: Some(record.spec.access_modes.to_vec()),
        resources: Some(VolumeResourceRequirements { requests: storage(&record.spec), limits: None }),
        // Even if empty, since an absent one would become the default class.
        storage_class_name: Some(record.spec.class.to_string()),
        volume_mode: volume_mode(&record.spec),
        volume_name: unless_empty(&record.pv),
        ..PersistentVolumeClaimSpec::default()
    };
    let name = Some(id.name.to_string());
    let namespace = Some(id.namespace.to_string());
    let kept = record.claim_metadata.as_deref().cloned().map(Entries::from).unwrap_or_default();
    let [labels, annotations] = [kept.labels, kept.annotations].map(|map| (!map.is_empty()).then_some(map));
    PersistentVolumeClaim {
        metadata: ObjectMeta { name, namespace, labels, annotations, ..ObjectMeta::default() },
        spec: Some(spec),
        status: None,
    }
}
