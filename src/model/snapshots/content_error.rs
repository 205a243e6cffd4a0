//! Why a VolumeSnapshot is not taken, or gives a claim no data.

use std::sync::Arc;

use crate::model::{
    error::{Explain, Retry},
    settings::location::Elsewhere,
    text::quoted,
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ContentError {
    #[error("this driver has no bound volume with the handle {} in the namespace of the VolumeSnapshot", quoted(.0))]
    NoVolume(String),
    #[error("several bound volumes have the handle {}, and no VolumeSnapshot says which is meant", quoted(.0))]
    SharedHandle(String),
    #[error("the VolumeSnapshotClass {} does not exist", quoted(.0))]
    NoClass(String),
    #[error("in the VolumeSnapshotClass {class}, {cause}")]
    Elsewhere { class: String, cause: Elsewhere },
    #[error("the VolumeSnapshotClass {class} names the folder {}, but snapshots are kept only at the top of their volume's export", quoted(.folder))]
    InFolder { class: String, folder: String, export: String },
    #[error("this driver takes no VolumeGroupSnapshots, since it cannot copy several volumes at one moment")]
    Group,
    #[error("no export has a snapshot with the ID {}", quoted(.0))]
    NoSnapshot(String),
    #[error("waiting for the data source, VolumeSnapshot {}, which does not exist", quoted(.0))]
    Absent(String),
    #[error("waiting for the data source, VolumeSnapshot {}, to be ready", quoted(.0))]
    NotReady(String),
    #[error("the data source, VolumeSnapshot {}, is not ready: {error}", quoted(.snapshot))]
    Failed { snapshot: String, error: String },
    #[error("the data source, VolumeSnapshot {}, is being deleted", quoted(.0))]
    Terminating(String),
    #[error("the data source, VolumeSnapshot {}, names the content {content}, which belongs to another", quoted(.snapshot))]
    Misbound { snapshot: String, content: Arc<str> },
    #[error("the data source, VolumeSnapshot {}, is of the driver {}", quoted(.snapshot), quoted(.driver))]
    OtherDriver { snapshot: String, driver: String },
    #[error("the data source, VolumeSnapshot {}, needs a claim of at least {bytes} bytes", quoted(.snapshot))]
    TooSmall { snapshot: String, bytes: u64 },
    #[error("the VolumeSnapshotContents cannot be read yet, and one of them may name the snapshot {0}")]
    Unlisted(Arc<str>),
    #[error(
        "the snapshot {0} was taken for a VolumeSnapshot, and while the node plugin is off nothing shows whether that is gone"
    )]
    DriverOff(Arc<str>),
    #[error("the VolumeSnapshotContent {content} names the snapshot {id}")]
    Named { id: Arc<str>, content: Arc<str> },
}

impl Explain for ContentError {
    fn fix(&self) -> Option<String> {
        let fix = match self {
            Self::NoVolume(_) => "Use a VolumeSnapshotClass whose driver is that of the claim's PV",
            Self::SharedHandle(_) => "Make a new VolumeSnapshot of the claim",
            Self::NoClass(_) => "Create it, or make the VolumeSnapshot again in another class",
            Self::Elsewhere { cause, .. } => return cause.fix(),
            Self::InFolder { export, .. } => {
                return Some(format!("Remove its parameter share, or set that to {export}"));
            }
            Self::Group => "Delete it, and make a VolumeSnapshot of each claim while their pods are stopped",
            Self::Absent(_) => "If it has been deleted, make the claim again with another data source",
            Self::Failed { .. } => return None,
            Self::Terminating(_) => {
                "Delete this claim, which may keep it from going, and make it again with another data source"
            }
            Self::NoSnapshot(_) => "`nfs-provisioner snapshots` lists the IDs",
            Self::NotReady(_) => "If this lasts, read that VolumeSnapshot's status and events",
            Self::Misbound { .. } => "Make the claim again with another data source",
            Self::OtherDriver { .. } => "Make the claim again in a class of that driver",
            Self::TooSmall { .. } => "Make the claim again with a larger request",
            Self::Unlisted(_) => "If this lasts, read the provisioner's log, which says why",
            Self::DriverOff(_) => "Set the chart's csi.enabled (CSI_DRIVER_NAME) again, and then delete it",
            Self::Named { .. } => "Delete its VolumeSnapshot, or that content",
        };
        Some(fix.into())
    }

    fn retry(&self) -> Retry {
        if matches!(self, Self::Absent(_) | Self::NotReady(_) | Self::Unlisted(_)) {
            Retry::Wait
        } else {
            Retry::AfterChange
        }
    }
}
