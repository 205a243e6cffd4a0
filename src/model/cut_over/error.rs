//! Why a cut-over does not start, or is undone.

use std::{sync::Arc, time::Duration};

use crate::model::{
    error::{Explain, Retry},
    paths::address::Unserved,
    snapshots::choice::choices_sentence,
    text::quoted,
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CutOverError {
    #[error("the pod {0} uses the claim")]
    InUse(String),
    #[error("the claim {0} is ephemeral, and would be deleted with its pod")]
    Ephemeral(Arc<str>),
    #[error("the pod {0} has no controller, so nothing would start it again")]
    BarePod(String),
    #[error("the pod {0} belongs to a Job, whose work would be cut short")]
    JobPod(String),
    #[error("{pods} pods would be evicted at once, and the PodDisruptionBudget {name} lets {allowed} go")]
    Budget { name: String, pods: usize, allowed: usize },
    #[error("the PV {pv} has the finalizer {}, so another program depends on it", quoted(.finalizer))]
    Finalizer { pv: Arc<str>, finalizer: String },
    #[error("the PV {0} is being deleted or reclaimed, or has been made again meanwhile")]
    VolumeChanged(Arc<str>),
    #[error("the claim {0} has been deleted")]
    ClaimGone(Arc<str>),
    #[error("another restore, move or adoption of {0} is under way")]
    Busy(String),
    #[error("somebody else has made the PV {0} again meanwhile")]
    Remade(Arc<str>),
    #[error("{what} after {}", humantime::format_duration(*.after))]
    TimedOut { what: String, after: Duration },
    #[error("the command has gone")]
    Abandoned,
    #[error("the provisioner was stopped or lost its lead in the middle of it")]
    Interrupted,
    #[error("the provisioner is stopping")]
    Stopping,
    #[error("{0} is no longer the directory that was copied")]
    DirectoryChanged(String),
}

impl Explain for CutOverError {
    fn fix(&self) -> Option<String> {
        let fix = match self {
            Self::InUse(_) => "Stop the claim's pods, or add --restart to have them evicted for a moment",
            Self::Ephemeral(_) => "Delete the pod. Its successor gets a new volume",
            Self::BarePod(_) => "Delete that pod yourself, and make it again afterwards",
            Self::JobPod(_) => "Wait until the Job has ended",
            Self::Budget { .. } => "Loosen that budget for now, or scale the workload down yourself",
            Self::Finalizer { .. } => "Have that program release the PV, or remove the finalizer",
            Self::Remade(_) => "If a GitOps tool manages that PV, suspend it first",
            Self::TimedOut { .. } => "Look for the cause, or give a longer --timeout",
            Self::Busy(_) | Self::Interrupted | Self::Stopping | Self::Abandoned | Self::DirectoryChanged(_) => {
                "Run the command again later"
            }
            Self::VolumeChanged(_) | Self::ClaimGone(_) => return None,
        };
        Some(fix.into())
    }

    fn retry(&self) -> Retry {
        if matches!(self, Self::Budget { .. }) { Retry::Wait } else { Retry::AfterChange }
    }
}

/// Why a claim cannot be given this snapshot or archive. Paths are as the server has them.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RestoreInPlaceError {
    #[error("the namespace {namespace} has no snapshot or recorded archive with the ID {id}")]
    UnknownId { namespace: String, id: String },
    #[error("the claim {claim} has no snapshot that fits the time {}", quoted(.time))]
    NoSnapshotThen { claim: String, time: String, snapshots: Vec<String> },
    #[error("the pod {0} uses it, and an app must not start while only some of its claims are restored")]
    InUseAmongSeveral(String),
    #[error("{0} exists already, and nothing is replaced")]
    Taken(String),
    #[error("the claim's volume cannot be restored, because {0}")]
    Unserved(Unserved),
    #[error("the claim's volume is the export's root, which holds all other volumes")]
    Root,
    #[error("{path} overlaps {holder}, whose data would be replaced too")]
    Shared { path: String, holder: String },
    #[error("a file, a symlink or another mount is at {0}")]
    Obstructed(String),
}

impl Explain for RestoreInPlaceError {
    fn fix(&self) -> Option<String> {
        Some(match self {
            Self::UnknownId { namespace, .. } => format!(
                "`nfs-provisioner snapshots -n {namespace}` and `archives -n {namespace}` list them. For one of another \
                 namespace, write --from NAMESPACE/ID"
            ),
            Self::NoSnapshotThen { snapshots, .. } => choices_sentence(snapshots),
            Self::Taken(_) => "Rename or remove it, or use `nfs-provisioner cp`".into(),
            Self::InUseAmongSeveral(_) => "Scale the app down, restore, and scale it up again".into(),
            Self::Unserved(cause) => return cause.fix(),
            Self::Root | Self::Shared { .. } => {
                "Take what you need from it with `restore --only PATH` or `cp`, or make a new claim with the ID in its \
                 annotation nfs-provisioner/restore-from"
                    .into()
            }
            Self::Obstructed(_) => "Move it away on the server".into(),
        })
    }

    fn retry(&self) -> Retry {
        Retry::AfterChange
    }
}
