//! Reduces Kubernetes objects to the fields that decisions need.

use crate::model::{kubernetes::claim_metadata::ClaimMetadata, paths::names::BETA_MOUNT_OPTIONS};
use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::{
    api::{
        core::v1::{PersistentVolume, PersistentVolumeClaim, PersistentVolumeClaimSpec, PersistentVolumeSpec},
        storage::v1::StorageClass,
    },
    apimachinery::pkg::api::resource::Quantity,
};
use kube::ResourceExt;

use super::abridge::{abridge, shortened};
use crate::model::{
    csi::{
        attributes::{self, Attributes},
        disk::VolumeMode,
    },
    kubernetes::{
        identity::Identity,
        objects::{
            Claim, ClaimRef, Class, DataSourceRef, Phase, ReclaimPolicy, Request, ScheduleOverride, Volume, VolumeSpec,
        },
        purpose::{Owner, Purpose},
    },
    paths::names,
    records::{archive::means_restore, proof::Proof},
    settings::{
        lookup::{look_up, switch},
        policy,
        values::{boolean, bytes, clean},
    },
};

const BETA_CLASS: &str = "volume.beta.kubernetes.io/storage-class";
const PROVISIONER: [&str; 2] =
    ["volume.kubernetes.io/storage-provisioner", "volume.beta.kubernetes.io/storage-provisioner"];
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

fn or_empty<T: for<'a> From<&'a str>>(text: Option<&String>) -> T {
    text.map_or("", String::as_str).into()
}

fn storage(quantities: Option<&BTreeMap<String, Quantity>>) -> Option<&String> {
    quantities?.get("storage").map(|quantity| &quantity.0)
}

fn requested(claim: &PersistentVolumeClaim) -> Option<&String> {
    storage(claim.spec.as_ref()?.resources.as_ref()?.requests.as_ref())
}

fn annotations(object: &impl ResourceExt) -> BTreeMap<String, String> {
    let kept = object.annotations().iter().filter(|(key, _)| *key != LAST_APPLIED);
    kept.map(|(key, value)| (key.clone(), value.clone())).collect()
}

fn reclaim_policy(text: Option<&str>) -> ReclaimPolicy {
    match text {
        Some("Delete") => ReclaimPolicy::Delete,
        Some("Recycle") => ReclaimPolicy::Recycle,
        _ => ReclaimPolicy::Retain,
    }
}

pub fn class_name(claim: &PersistentVolumeClaim) -> Option<&str> {
    claim.annotations().get(BETA_CLASS).or_else(|| claim.spec.as_ref()?.storage_class_name.as_ref()).map(String::as_str)
}

/// The provisioner to which Kubernetes has offered the claim.
pub fn provisioner(claim: &PersistentVolumeClaim) -> Option<&str> {
    PROVISIONER.iter().find_map(|key| claim.annotations().get(*key)).map(String::as_str)
}

fn source(spec: &PersistentVolumeClaimSpec) -> Option<DataSourceRef> {
    let new = spec.data_source_ref.as_ref().map(|it| (&it.api_group, &it.kind, &it.name, it.namespace.clone()));
    let old = spec.data_source.as_ref().map(|it| (&it.api_group, &it.kind, &it.name, None));
    let (group, kind, name, namespace) = new.or(old)?;
    Some(DataSourceRef { group: group.clone().unwrap_or_default(), kind: kind.clone(), name: name.clone(), namespace })
}

fn purpose(claim: &PersistentVolumeClaim, is_copy: bool) -> Purpose {
    let owners = claim.owner_references().iter().map(|owner| Owner {
        api_version: &owner.api_version,
        kind: &owner.kind,
        name: &owner.name,
        is_controller: owner.controller == Some(true),
    });
    Purpose::of(&claim.name_any(), &owners.collect::<Vec<_>>(), is_copy)
}

pub fn request(claim: &PersistentVolumeClaim) -> Request {
    let blank = PersistentVolumeClaimSpec::default();
    let spec = claim.spec.as_ref().unwrap_or(&blank);
    Request {
        provisioner: provisioner(claim).unwrap_or_default().to_owned(),
        class: class_name(claim).unwrap_or_default().to_owned(),
        size: requested(claim).cloned().unwrap_or_default(),
        access_modes: spec.access_modes.clone().unwrap_or_default(),
        labels: claim.labels().clone(),
        annotations: annotations(claim),
        abridged_at: None,
        node_selected: claim.annotations().get(SELECTED_NODE).is_some_and(|node| !node.is_empty()),
        block: spec.volume_mode.as_deref() == Some("Block"),
        has_selector: spec.selector.is_some(),
        has_attributes_class: spec.volume_attributes_class_name.as_ref().is_some_and(|name| !name.is_empty()),
        purpose: purpose(claim, source(spec).is_some()),
        source: source(spec),
    }
}

pub fn claim(claim: &PersistentVolumeClaim) -> Claim {
    let meta = &claim.metadata;
    let volume = claim.spec.as_ref().and_then(|spec| spec.volume_name.as_deref()).filter(|name| !name.is_empty());
    let is_offered = provisioner(claim).is_some();
    let is_of_interest = volume.is_none() && (is_offered || claim.annotations().keys().any(|key| means_restore(key)));
    let phase = claim.status.as_ref().and_then(|status| status.phase.as_deref());
    let bound = claim.status.as_ref().filter(|_| phase == Some("Bound"));
    let restore_from = look_up(claim.annotations(), names::RESTORE_FROM);
    let sizes = requested(claim).zip(bound.and_then(|status| storage(status.capacity.as_ref())));
    Claim {
        id: ClaimRef {
            namespace: or_empty(meta.namespace.as_ref()),
            name: or_empty(meta.name.as_ref()),
            uid: or_empty(meta.uid.as_ref()),
        },
        terminating: meta.deletion_timestamp.is_some(),
        lost: phase == Some("Lost"),
        volume: volume.map(Box::from),
        restore_from: restore_from.map(|name| shortened(clean(name)).to_ascii_lowercase().into()),
        request: is_of_interest.then(|| Box::new(abridge(request(claim), meta.resource_version.as_deref()))),
        growth: sizes.filter(|(asked, has)| bytes(asked) > bytes(has)).map(|(asked, _)| asked.as_str().into()),
        metadata: ClaimMetadata::of(claim.labels(), claim.annotations()).map(Arc::new),
        has_policy: claim
            .annotations()
            .keys()
            .any(|key| key.contains("nfs") && names::resembles(key, names::ON_DELETE)),
        restores_too_late: false,
        snapshots: ScheduleOverride::of(claim.annotations(), names::SNAPSHOT_EVERY),
        backups: ScheduleOverride::of(claim.annotations(), names::BACKUP_EVERY),
        ignores_owners: switch(claim.annotations(), names::IGNORE_OWNERS) == Ok(true),
    }
}

/// What a PV for the node plugin, of this install or another, says of its volume.
fn own_attributes(spec: &PersistentVolumeSpec, has_our_driver: bool) -> Option<Attributes> {
    let mode = if spec.volume_mode.as_deref() == Some("Block") { VolumeMode::Block } else { VolumeMode::Filesystem };
    let map = spec.csi.as_ref()?.volume_attributes.as_ref()?;
    Attributes::read(map, mode).ok().filter(|_| has_our_driver || attributes::has_type(map))
}

/// Whoever gives the PV to another claim means to keep its data.
fn is_scratch(pv: &PersistentVolume, spec: &PersistentVolumeSpec) -> bool {
    let claim_uid = spec.claim_ref.as_ref().and_then(|claim| claim.uid.as_deref());
    pv.annotations().get(names::SCRATCH).is_some_and(|value| boolean(value) == Ok(true))
        && claim_uid.map(names::volume_name) == pv.metadata.name
}

fn volume_spec(pv: &PersistentVolume, spec: &PersistentVolumeSpec, own: Option<&Attributes>) -> VolumeSpec {
    let annotations = pv.annotations();
    let is_adopted = annotations.contains_key(names::ADOPTED);
    let beta_options = annotations.get(BETA_MOUNT_OPTIONS).map(|list| list.split(',').map(str::to_owned).collect());
    VolumeSpec {
        class: or_empty(
            annotations
                .get(names::CLASS)
                .filter(|_| is_adopted)
                .or(annotations.get(BETA_CLASS))
                .or(spec.storage_class_name.as_ref()),
        ),
        size: or_empty(storage(spec.capacity.as_ref())),
        access_modes: spec.access_modes.clone().unwrap_or_default().into(),
        mount_options: beta_options.or_else(|| spec.mount_options.clone()).unwrap_or_default().into(),
        reclaim_policy: reclaim_policy(spec.persistent_volume_reclaim_policy.as_deref()),
        on_delete: policy::annotated(annotations).map(Box::from),
        gid: annotations.get(names::GID).and_then(|gid| gid.trim().parse().ok()),
        driver: own.and(spec.csi.as_ref()).map(|csi| csi.driver.as_str().into()),
        disk: own.and_then(|own| own.disk),
        is_scratch: is_scratch(pv, spec),
        is_adopted,
    }
}

pub fn volume(pv: &PersistentVolume, identity: &Identity) -> Volume {
    let blank = PersistentVolumeSpec::default();
    let meta = &pv.metadata;
    let spec = pv.spec.as_ref().unwrap_or(&blank);
    let annotation = |key: &str| pv.annotations().get(key).map(String::as_str);
    let claim = spec.claim_ref.as_ref().map(|claim| ClaimRef {
        namespace: or_empty(claim.namespace.as_ref()),
        name: or_empty(claim.name.as_ref()),
        uid: or_empty(claim.uid.as_ref()),
    });
    let driver = spec.csi.as_ref().map(|csi| csi.driver.as_str());
    let our_driver = driver.filter(|driver| identity.is_driver(driver));
    let own = own_attributes(spec, our_driver.is_some());
    let made_by = annotation(names::PROVISIONED_BY);
    // An alias can make another driver's classes ours, but only `adopt` takes its PVs.
    let is_of_other_driver = driver.is_some() && own.is_none();
    let named = made_by.filter(|name| !(is_of_other_driver && identity.answers_to(name)));
    let proof = annotation(names::PROOF).map(Proof::read);
    let place =
        spec.nfs.as_ref().map(|nfs| (&nfs.server, &nfs.path)).or(own.as_ref().map(|own| (&own.server, &own.path)));
    let nfs = place.map(|(server, path)| (server.as_str().into(), path.as_str().into()));
    let others = spec.csi.as_ref().filter(|_| own.is_none()).and_then(|csi| csi.volume_attributes.as_ref());
    let csi: Option<(Arc<str>, Box<str>)> =
        others.and_then(attributes::source).map(|(server, path)| (server.into(), path.into()));
    Volume {
        name: or_empty(meta.name.as_ref()),
        uid: or_empty(meta.uid.as_ref()),
        version: or_empty(meta.resource_version.as_ref()),
        created_at: meta.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default(),
        provisioner: our_driver.or(named).or(own.as_ref().and(driver)).map(Arc::from),
        cluster: annotation(names::CLUSTER).map(Arc::from),
        // Rule 5. Whoever made this PV may have dropped an annotation that protected the data.
        proof: if our_driver.is_some() && made_by != our_driver { proof.max(Some(Proof::None)) } else { proof },
        phase: match pv.status.as_ref().and_then(|status| status.phase.as_deref()) {
            Some("Bound") => Phase::Bound,
            Some("Released") => Phase::Released,
            // Older Kubernetes fails a released PV that names no provisioner, for want of a plugin to delete it.
            Some("Failed") if our_driver.is_some() && made_by.is_none() => Phase::Released,
            Some("Failed") => Phase::Failed,
            _ => Phase::Unbound,
        },
        terminating: meta.deletion_timestamp.is_some(),
        has_finalizer: pv.finalizers().iter().any(|finalizer| finalizer == names::FINALIZER),
        label: pv.labels().get(names::PROVISIONER_LABEL).map(|label| label.as_str().into()),
        claim: claim.map(Arc::new),
        spec: Arc::new(volume_spec(pv, spec, own.as_ref())),
        holds: nfs
            .as_ref()
            .or(csi.as_ref())
            .map(|(server, path)| identity.exports.held_by(server, path))
            .unwrap_or_default(),
        snapshot_tree: place.and_then(|(server, path)| identity.exports.locate_snapshot(server, path)).map(Box::new),
        nfs,
        csi: csi.map(Box::new),
        handle: own.and(spec.csi.as_ref()).map(|csi| csi.volume_handle.as_str().into()),
    }
}

pub fn class(class: &StorageClass) -> Class {
    let terms = class.allowed_topologies.iter().flatten().map(|term| {
        let expressions = term.match_label_expressions.iter().flatten();
        expressions.map(|expression| (expression.key.clone(), expression.values.clone())).collect()
    });
    Class {
        name: class.name_any(),
        uid: class.uid().unwrap_or_default(),
        provisioner: class.provisioner.clone(),
        parameters: class.parameters.clone().unwrap_or_default(),
        annotations: annotations(class),
        reclaim_policy: reclaim_policy(class.reclaim_policy.as_deref()),
        mount_options: class.mount_options.clone().unwrap_or_default(),
        waits_for_consumer: class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer"),
        topologies: terms.collect(),
    }
}
