//! Why a claim gets no disk.

use bytesize::ByteSize;

use crate::model::error::{Explain, Retry};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DiskError {
    #[error("a claim with volumeMode: Block needs a disk, and class {0} makes directories")]
    BlockOnDirectory(String),
    #[error("class {class} has volumeType: disk, which only the node plugin can mount")]
    NeedsDriver { class: String, driver: Option<String> },
    #[error("a disk is for one node at a time, so a claim with the access mode {0} cannot have one")]
    ManyNodes(String),
    #[error("{0}, so nothing could keep a second node from writing to a disk")]
    CannotFence(String),
    #[error("the data is that of a {found}, and cannot be given to a {wanted}")]
    OtherType { wanted: &'static str, found: &'static str },
    #[error("the data is that of a disk of {}, and a disk cannot shrink", ByteSize(*.bytes))]
    SourceLarger { bytes: u64 },
    #[error("the claim has a group of its own, and the files inside that disk belong to another")]
    OtherGroup,
}

impl Explain for DiskError {
    fn fix(&self) -> Option<String> {
        Some(match self {
            Self::BlockOnDirectory(_) => {
                "Make the claim again with volumeMode: Filesystem, or in a class that has volumeType: disk, which needs \
                 the node plugin (the chart's csi.enabled)"
                    .into()
            }
            Self::NeedsDriver { driver: Some(driver), .. } => {
                format!("Make the class again with the provisioner {driver}, which in the chart is csi: true")
            }
            Self::NeedsDriver { driver: None, .. } => {
                "Set the chart's csi.enabled (CSI_DRIVER_NAME), and make the class again with csi: true".into()
            }
            Self::ManyNodes(_) => "Make the claim again with ReadWriteOnce, or in a class of directories".into(),
            Self::CannotFence(_) => "A disk needs NFS version 4, on a hard mount whose locks reach the server".into(),
            Self::OtherType { .. } => {
                "Use a claim whose class has the same volumeType, with the same volumeMode, or copy the files with a pod"
                    .into()
            }
            Self::OtherGroup => "Give the data to a new claim instead, which takes its group along".into(),
            Self::SourceLarger { bytes } => format!("Use a claim that requests at least {}Mi", bytes.div_ceil(1 << 20)),
        })
    }

    fn retry(&self) -> Retry {
        Retry::AfterChange
    }
}
