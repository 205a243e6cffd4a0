//! Why a claim gets no volume. Paths are as the server has them.

use std::{ops::RangeInclusive, sync::Arc};

use crate::model::{
    csi::error::DiskError,
    error::{Explain, InvalidSetting, Retry},
    paths::{address::Unserved, export_path::PathError, names::RESTORE_FROM},
    settings::parameters::ClassError,
    snapshots::choice::choices_sentence,
    text::quoted,
};

pub const GRANT_NAMESPACES: &str = "An administrator can upgrade the chart or the manifests, or give the provisioner's ClusterRole the verb get on all namespaces";

/// The claim, with its class, asks for something that cannot be served.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlanError {
    #[error("waiting for a StorageClass named {} whose provisioner is {provisioner}", quoted(.class))]
    NoClass { class: String, provisioner: String },
    #[error(transparent)]
    Class(#[from] ClassError),
    #[error(transparent)]
    Setting(#[from] InvalidSetting),
    #[error(transparent)]
    Disk(#[from] DiskError),
    /// Restore tools set one, and then bring the PV themselves.
    #[error("waiting for a PV that matches the claim's selector, since such a claim gets no new volume")]
    Selector,
    #[error("a claim with a volumeAttributesClassName cannot be given an NFS directory")]
    AttributesClass,
    #[error("the annotation {} is unknown", quoted(.0))]
    MistypedRestore(String),
    #[error("the claim has both a dataSource and {RESTORE_FROM}: remove one")]
    TwoSources,
    #[error("the dataSourceRef names another namespace")]
    OtherNamespace,
    #[error(
        "a dataSource of kind VolumeSnapshot needs a CSI driver, and the node plugin (the chart's csi.enabled) is off"
    )]
    VolumeSnapshot,
    #[error("waiting for the populator of kind {} that dataSourceRef names", quoted(.0))]
    Populator(String),
    #[error("pathPattern gives the path {}, which is refused because {cause}", quoted(.path))]
    PatternPath { path: String, cause: PathError },
    #[error("pathPattern gives the path {}, which is refused because it is the export's root", quoted(.0))]
    PatternRoot(String),
    #[error("the path {} is refused because {}", quoted(.0), PathError::LongPath)]
    LongPath(String),
    #[error("the path {} is refused because it overlaps {export}", quoted(.path))]
    InOtherExport { path: String, export: String },
    #[error("class {class} gives each volume a group from gidMin to gidMax: remove {setting}")]
    PermissionsWithGidRange { class: String, setting: String },
    #[error("class {class} has allowClaimPermissions set to false: remove {setting}")]
    PermissionsForbidden { class: String, setting: String },
}

impl Explain for PlanError {
    fn fix(&self) -> Option<String> {
        Some(match self {
            Self::NoClass { .. } => "Create that StorageClass".into(),
            Self::Class(error) => return error.fix(),
            Self::Disk(error) => return error.fix(),
            Self::Selector => {
                "Unless a tool or an administrator is to make that PV, make the claim again without the selector".into()
            }
            Self::AttributesClass => "Make the claim again without it, or in a class of another provisioner".into(),
            Self::MistypedRestore(_) => format!("Change it to {RESTORE_FROM}, or remove it"),
            Self::OtherNamespace => "Make the claim in the namespace of its source".into(),
            Self::VolumeSnapshot => format!(
                "Make the claim again with a PersistentVolumeClaim as its dataSource, or with the ID of one of \
                 `nfs-provisioner snapshots` in the annotation {RESTORE_FROM}"
            ),
            Self::Populator(_) => "If nothing happens, check that the populator is installed".into(),
            Self::PatternPath { .. } | Self::PatternRoot(_) | Self::InOtherExport { .. } => {
                "Change the name, label or annotation that the path comes from".into()
            }
            Self::LongPath(_) => "Shorten it".into(),
            Self::Setting(_)
            | Self::TwoSources
            | Self::PermissionsWithGidRange { .. }
            | Self::PermissionsForbidden { .. } => return None,
        })
    }

    fn retry(&self) -> Retry {
        match self {
            Self::NoClass { .. } | Self::Populator(_) | Self::Selector => Retry::Wait,
            _ => Retry::AfterChange,
        }
    }
}

/// The claim cannot have its path, or a group of its own.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlacementError {
    #[error("{0} is an archive, or part of one")]
    InArchive(String),
    #[error("{path} is the stale copy that PV {pv} left behind when it was moved")]
    StaleCopy { path: String, pv: Arc<str> },
    #[error("waiting for PV {pv} to be reclaimed, since it is still on {path}")]
    AwaitsReclaim { pv: Arc<str>, path: String },
    #[error("waiting for PV {pv} to go, since it is on {path} and another provisioner is about to erase its data")]
    AwaitsOtherProvisioner { pv: Arc<str>, path: String },
    #[error(
        "waiting for {directory}, which has a record (the provisioner's file about a volume) but is not on the \
         export"
    )]
    AwaitsData { directory: String, record: String },
    #[error("{path} overlaps {holder}, which belongs to another namespace")]
    OtherNamespace { path: String, holder: String },
    #[error("{path} overlaps {holder}")]
    OtherCluster { path: String, holder: String, cluster: String },
    #[error("{path} overlaps {holder}, and a disk shares its directory with no other volume")]
    SharesWithDisk { path: String, holder: String },
    #[error("a file, a symlink or another mount is at {0} or on the way to it")]
    Obstructed(String),
    #[error("{0} holds data or is another volume's, so nothing can be put in its place")]
    Occupied(String),
    #[error(
        "{path} still holds {holder}, because the onDelete of class {class} is retain, so nothing can be put in its place"
    )]
    Retained { path: String, holder: String, class: String },
    #[error(
        "the gid range {} to {} is full: volumes, retained data and archives have every group in it",
        .0.start(), .0.end()
    )]
    GidRangeFull(RangeInclusive<u32>),
}

impl Explain for PlacementError {
    fn fix(&self) -> Option<String> {
        const SHARE: &str = "Choose another path, or share on purpose by setting the class's annotation \
                             nfs-provisioner/allowSharing to true.";
        Some(match self {
            Self::InArchive(_) => format!(
                "Use the annotation {RESTORE_FROM} in the archive's namespace, or ask an administrator to run \
                 `nfs-provisioner recover --archive`"
            ),
            Self::StaleCopy { .. } => {
                "An administrator can free this path with `nfs-provisioner archives delete`, by the ID that `volumes` shows".into()
            }
            Self::AwaitsReclaim { .. } => {
                "If this lasts, stop any pod that still uses that PV's claim, and read that PV's events".into()
            }
            Self::AwaitsOtherProvisioner { .. } => {
                "If this lasts, read that PV's events. To keep its data, an administrator can set its reclaim policy to Retain".into()
            }
            Self::Retained { .. } => "Give claims that are made again and again, as a backup tool's are, a class whose onDelete is archive or delete. \
                 An administrator can free this path with `nfs-provisioner archives delete`".into(),
            Self::AwaitsData { record, .. } => {
                format!(
                    "If it is being restored from a backup, let that finish. Otherwise remove {record} on the server"
                )
            }
            Self::OtherNamespace { .. } => SHARE.into(),
            Self::OtherCluster { cluster, .. } => {
                format!(
                    "{SHARE} If that cluster no longer exists, add it to formerClusters (FORMER_CLUSTERS={cluster})."
                )
            }
            Self::Obstructed(_) => "Move it away on the server, or choose another path".into(),
            Self::Occupied(_) | Self::SharesWithDisk { .. } => "Choose another path".into(),
            Self::GidRangeFull(_) => {
                "Raise the class's annotation nfs-provisioner/gidMax, or remove data that is no longer needed".into()
            }
        })
    }

    fn retry(&self) -> Retry {
        if matches!(self, Self::AwaitsReclaim { .. } | Self::AwaitsOtherProvisioner { .. } | Self::AwaitsData { .. }) {
            Retry::Wait
        } else {
            Retry::AfterChange
        }
    }
}

/// The claim's data source cannot be copied.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CloneError {
    #[error("waiting for the data source, claim {}, to exist and be Bound", quoted(.0))]
    SourceUnbound(String),
    #[error("the data source, claim {}, cannot be copied: {from} overlaps {to}", quoted(.claim))]
    Overlap { claim: String, from: String, to: String },
    #[error("the data source, claim {}, cannot be copied: {cause}", quoted(.claim))]
    Unserved { claim: String, cause: Unserved },
    #[error("the data source, claim {}, cannot be copied: it is not bound to a volume on {export}", quoted(.claim))]
    OtherStorage { claim: String, export: String },
    #[error("waiting for an earlier copy to be removed")]
    EarlierCopy,
}

impl Explain for CloneError {
    fn fix(&self) -> Option<String> {
        match self {
            Self::Overlap { .. } => Some("Choose another path".into()),
            Self::Unserved { cause, .. } => cause.fix(),
            Self::OtherStorage { .. } => Some("Copy its files with a pod instead".into()),
            Self::SourceUnbound(_) | Self::EarlierCopy => None,
        }
    }

    fn retry(&self) -> Retry {
        if matches!(self, Self::SourceUnbound(_) | Self::EarlierCopy) { Retry::Wait } else { Retry::AfterChange }
    }
}

/// The archive that the claim asks for cannot be given to it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UndeleteError {
    #[error("waiting for PV {0} to be archived or erased, since this claim may get its data")]
    AwaitsArchive(Arc<str>),
    /// `choices` has some of the namespace's archives, and `snapshots` the IDs and dates of its newest snapshots.
    #[error("{RESTORE_FROM} is {}, but this namespace has no archive of that name, and no snapshot", quoted(.name))]
    NoArchive { name: String, choices: Vec<String>, has_more: bool, snapshots: Vec<String> },
    #[error("{RESTORE_FROM} is {}, which has snapshots but no archive", quoted(.name))]
    OnlySnapshots { name: String, snapshots: Vec<String> },
    #[error("{RESTORE_FROM} is {}, but no snapshot fits that claim and time", quoted(.name))]
    NoSnapshotThen { name: String, snapshots: Vec<String> },
    #[error("{RESTORE_FROM} is {}, whose only archives are what a restore has replaced or a move has left behind", quoted(.name))]
    OnlyStale { name: String, id: String },
    #[error("the archive {} is of an earlier namespace of this name, so only its ID restores it", quoted(.0))]
    EarlierNamespace(String),
    #[error("the archive {} may be of an earlier namespace of this name, and the provisioner may not read namespaces", quoted(.0))]
    NamespaceUnread(String),
    #[error("a file, a symlink or another mount is in the place of the archive {0}")]
    Obstructed(String),
    #[error("the archive {archive} is in use by {holder}, so it cannot be moved")]
    InUse { archive: String, holder: String },
}

impl Explain for UndeleteError {
    fn fix(&self) -> Option<String> {
        Some(match self {
            Self::AwaitsArchive(_) => "If this lasts, read that PV's events".into(),
            Self::NoArchive { choices, has_more, snapshots, .. } => {
                let more = if *has_more { " and more" } else { "" };
                let archives = match choices.join(", ") {
                    none if none.is_empty() => "It has no archives".into(),
                    some => format!("The claim can restore {some}{more}"),
                };
                format!("{archives}. {}. Correct or remove the annotation", choices_sentence(snapshots))
            }
            Self::OnlySnapshots { name, snapshots } => {
                format!("Set the annotation to {name}@latest, or to an ID. {}", choices_sentence(snapshots))
            }
            Self::NoSnapshotThen { snapshots, .. } => {
                format!("{}. Correct or remove the annotation", choices_sentence(snapshots))
            }
            Self::OnlyStale { id, .. } => {
                format!("If you want that older data, set the annotation to its ID. The newest is {id}")
            }
            Self::EarlierNamespace(_) => format!(
                "Ask an administrator for the ID that `nfs-provisioner archives` shows, and put it in {RESTORE_FROM}. A class \
                 with autoRestore needs none"
            ),
            Self::NamespaceUnread(_) => GRANT_NAMESPACES.into(),
            Self::Obstructed(_) => "On the server, put the archive's directory back in its place".into(),
            Self::InUse { .. } => "Remove what uses the archive first".into(),
        })
    }

    fn retry(&self) -> Retry {
        if matches!(self, Self::AwaitsArchive(_)) { Retry::Wait } else { Retry::AfterChange }
    }
}
