//! Why a call failed. Kubelet shows the text in an event on the pod, which is the plugin's only way to tell people.

use std::{io, path::PathBuf, time::Duration};

use tonic::{Code, Status};

use crate::model::{
    csi::error::DiskError,
    error::{Explain, InvalidSetting},
    paths::address::Unserved,
    text::{abridged, printable},
};

/// Kubelet's own words come first in its event, which has 1,024 bytes.
const MAX_MESSAGE_BYTES: usize = 800;

pub type Result<T> = std::result::Result<T, NodeError>;

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error("the request has no {0}")]
    Missing(&'static str),
    #[error("the request has no staging path, which a disk needs")]
    NotStaged,
    #[error(
        "the volume is for one pod at a time (ReadWriteOncePod), and is still mounted at {0:?}. The pod starts when that \
         mount is gone"
    )]
    SecondWriter(PathBuf),
    #[error("{0:?} is not a path inside {1:?}, which is KUBELET_DIR. Correct the chart's csi.kubeletDir")]
    OutsideKubelet(String, PathBuf),
    #[error(transparent)]
    Attribute(#[from] InvalidSetting),
    #[error("the PV is not mounted, because {0}. This plugin mounts only its own exports")]
    Unserved(#[from] Unserved),
    #[error("{0}")]
    Unsupported(&'static str),
    #[error("nothing is mounted at {0:?}")]
    NotMounted(PathBuf),
    #[error("an earlier call for this volume has not ended. If this lasts, check that the NFS server answers")]
    Busy,
    #[error("no answer came in {0:?}. Check that the NFS server runs, and that this node can reach it")]
    Late(Duration),
    #[error("cannot {action}: {error}")]
    System { action: String, error: io::Error },
    #[error("cannot {action}. Output: {output}")]
    Program { action: String, output: String },
    #[error(
        "cannot mount {0}: NFSv3 needs rpc.statd for its locks, and rpc.statd is not running on this node. Start it there, \
         or use nfsvers=4.2. The mount option nolock also works, but then a lock holds only within one node"
    )]
    NoStatd(String),
    #[error("{}", .0.explain())]
    Disk(#[from] DiskError),
    #[error(
        "the disk is in use: another node has {0} attached, or a snapshot, clone or move is copying it. The pod starts when \
         that has ended. The lock of a node that is dead ends with the server's lease"
    )]
    InUse(String),
    #[error(
        "the disk's image is not in {0}. Put it back on the server, or use `nfs-provisioner restore` with a snapshot"
    )]
    NoImage(String),
    #[error(
        "the disk {image} has no ext4 that can be mounted. It is never formatted again. Run e2fsck on a copy of it on \
         the server, or use `nfs-provisioner restore` with a snapshot. The cause: {cause}"
    )]
    Unmountable { image: String, cause: String },
    #[error(
        "the disk has stopped on this node, and cannot be attached again beside its pods, because {0}. Delete the other pods \
         that use it here, and it is attached afresh"
    )]
    Stopped(String),
    #[error("another node has had it since, or the export has refused its writes")]
    NotFree,
    #[error(
        "device-mapper is not under the disk. An earlier release has attached it, or the node lacks the module dm_mod, or the \
         node can clone a file through its mount and the provisioner cannot"
    )]
    NoMapper,
    #[error("the pod wrote more during the copy than there was room for, or the server has refused a write")]
    SnapshotSpoilt,
    #[error("the copy does not fit its budget")]
    NoRoom,
    #[error("some of the pod's own writes to the disk have failed: {0}")]
    WritesFailed(io::Error),
    #[error("{0}")]
    CopyEnded(&'static str),
    #[error("the disk's device {0:?} is still mounted or open on this node")]
    StillOpen(PathBuf),
    #[error("the disk's image has {has} bytes, and {wanted} are asked for")]
    NotGrown { has: u64, wanted: u64 },
    #[error(
        "the server refused to give {path} the pod's fsGroup {gid} ({error}), as it does under all_squash, or under \
         root_squash if root owns the directory or actAsOwner is off. The pod starts all the same, and the directory keeps its \
         group and mode. A disk gets its group on any server"
    )]
    GroupRefused { path: String, gid: u32, error: io::Error },
}

/// Makes the error of a system call.
pub fn cannot<E: Into<io::Error>>(action: impl Into<String>) -> impl FnOnce(E) -> NodeError {
    move |error| NodeError::System { action: action.into(), error: error.into() }
}

impl From<NodeError> for Status {
    /// After a final code kubelet sends no Unpublish or Unstage, so only what fails before any work has one.
    fn from(error: NodeError) -> Self {
        let code = match error {
            NodeError::Missing(_)
            | NodeError::OutsideKubelet(..)
            | NodeError::Attribute(_)
            | NodeError::Unsupported(_) => Code::InvalidArgument,
            NodeError::Unserved(_) | NodeError::NotStaged | NodeError::SecondWriter(_) => Code::FailedPrecondition,
            NodeError::NotMounted(_) => Code::NotFound,
            NodeError::Busy | NodeError::InUse(_) => Code::Aborted,
            NodeError::Late(_) => Code::DeadlineExceeded,
            _ => Code::Unavailable,
        };
        Self::new(code, abridged(&printable(&error.to_string()), MAX_MESSAGE_BYTES))
    }
}
