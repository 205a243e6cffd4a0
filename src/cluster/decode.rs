//! Decodes claims and PVs without their `managedFields`, which are half of their text and most of the work.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{
        core::v1::{
            Endpoints, PersistentVolume, PersistentVolumeClaim, PersistentVolumeClaimSpec, PersistentVolumeClaimStatus,
            PersistentVolumeSpec, PersistentVolumeStatus,
        },
        storage::v1::StorageClass,
    },
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference, Time},
};
use kube::Resource;
use serde::{Deserialize, de::DeserializeOwned};

/// A kind of object that we watch.
pub trait Watched: Resource<DynamicType = ()> + Clone {
    const IS_NAMESPACED: bool;
    /// The part of its JSON that we read.
    type Decoded: DeserializeOwned + Clone + Into<Self> + Send + 'static;
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
    finalizers: Option<Vec<String>>,
    owner_references: Option<Vec<OwnerReference>>,
}

#[derive(Clone, Deserialize)]
pub struct Object<Spec, Status> {
    metadata: Metadata,
    spec: Option<Box<Spec>>,
    status: Option<Status>,
}

impl From<Metadata> for ObjectMeta {
    fn from(metadata: Metadata) -> Self {
        Self {
            name: metadata.name,
            namespace: metadata.namespace,
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            creation_timestamp: metadata.creation_timestamp,
            deletion_timestamp: metadata.deletion_timestamp,
            labels: metadata.labels,
            annotations: metadata.annotations,
            finalizers: metadata.finalizers,
            owner_references: metadata.owner_references,
            ..Self::default()
        }
    }
}

impl From<Object<PersistentVolumeSpec, PersistentVolumeStatus>> for PersistentVolume {
    fn from(object: Object<PersistentVolumeSpec, PersistentVolumeStatus>) -> Self {
        Self { metadata: object.metadata.into(), spec: object.spec.map(|spec| *spec), status: object.status }
    }
}

impl From<Object<PersistentVolumeClaimSpec, PersistentVolumeClaimStatus>> for PersistentVolumeClaim {
    fn from(object: Object<PersistentVolumeClaimSpec, PersistentVolumeClaimStatus>) -> Self {
        Self { metadata: object.metadata.into(), spec: object.spec.map(|spec| *spec), status: object.status }
    }
}

impl Watched for PersistentVolume {
    const IS_NAMESPACED: bool = false;
    type Decoded = Object<PersistentVolumeSpec, PersistentVolumeStatus>;
}

impl Watched for PersistentVolumeClaim {
    const IS_NAMESPACED: bool = true;
    type Decoded = Object<PersistentVolumeClaimSpec, PersistentVolumeClaimStatus>;
}

impl Watched for StorageClass {
    const IS_NAMESPACED: bool = false;
    type Decoded = Self;
}

impl Watched for Endpoints {
    const IS_NAMESPACED: bool = true;
    type Decoded = Self;
}
