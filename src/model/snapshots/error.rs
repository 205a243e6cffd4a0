//! Why a snapshot is not taken, used or deleted.

use std::sync::Arc;

use super::snapshot::{Condition, Snapshot};
use crate::model::{
    error::{Explain, Retry},
    kubernetes::identity::Identity,
    paths::{address::Unserved, exports::Mode},
};

/// Rule 25: the way past an owner that cannot be kept, as a clause.
pub const IGNORE_OWNERS: &str =
    "accept other owners, with --ignore-owners or the claim's annotation nfs-provisioner/ignore-owners: \"true\"";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SnapshotError {
    #[error("no snapshot can be taken of the volume, because {0}")]
    Unserved(Unserved),
    #[error("no snapshot can be taken of the volume, because it is the export's root, which holds all snapshots")]
    Root,
    #[error("waiting for the restore or the move of the volume to end")]
    Busy,
    #[error("the snapshot {0} has no readable file that describes it, so it may not be complete")]
    Unrecorded(Arc<str>),
    #[error("the snapshot {0} is of a newer release")]
    Unknown(Arc<str>),
    #[error("the snapshot {id} belongs to the provisioner {provisioner} of the cluster {cluster}")]
    Foreign { id: Arc<str>, provisioner: Arc<str>, cluster: Arc<str> },
    #[error(
        "the snapshot {0} was taken without the owners of its files, so a pod may be unable to write in a copy of it"
    )]
    NoOwners(Arc<str>),
    #[error("the snapshot {0} is on a draining export, where nothing is erased")]
    Draining(Arc<str>),
    #[error("the claim {claim} waits for a copy of the snapshot {id}, or reads it in place")]
    Needed { id: Arc<str>, claim: Arc<str> },
}

impl Explain for SnapshotError {
    fn fix(&self) -> Option<String> {
        let fix = match self {
            Self::Unserved(cause) => return cause.fix(),
            Self::Root => {
                "Use the server's own snapshots for it, and annotate its claim with nfs-provisioner/snapshotEvery: never"
            }
            Self::Busy => return None,
            Self::Unrecorded(_) => "`nfs-provisioner ls` and `cp` give you what it has",
            Self::NoOwners(_) => return Some(format!("Choose a newer snapshot, or {IGNORE_OWNERS}")),
            Self::Draining(_) => "It is the way back after a move. Erase what you do not need on the server",
            Self::Unknown(_) => "Upgrade the provisioner",
            Self::Foreign { .. } => {
                "If that cluster no longer exists, add it to formerClusters (FORMER_CLUSTERS). If that install no longer \
                 exists, add its name to provisionerAliases (PROVISIONER_ALIASES)"
            }
            Self::Needed { .. } => "Wait until it has that copy, or delete that claim if nobody wants it",
        };
        Some(fix.into())
    }

    fn retry(&self) -> Retry {
        if matches!(self, Self::Busy | Self::Needed { .. }) { Retry::Wait } else { Retry::AfterChange }
    }
}

/// Whether a claim may be given a copy of it.
pub fn check_usable(snapshot: &Snapshot, identity: &Identity) -> Result<(), SnapshotError> {
    let Snapshot { id, provisioner, cluster, .. } = snapshot;
    match snapshot.condition {
        _ if snapshot.is_ours(identity) => Ok(()),
        Condition::Unrecorded => Err(SnapshotError::Unrecorded(id.clone())),
        Condition::Unknown => Err(SnapshotError::Unknown(id.clone())),
        Condition::Whole => {
            Err(SnapshotError::Foreign { id: id.clone(), provisioner: provisioner.clone(), cluster: cluster.clone() })
        }
    }
}

/// Rule 25: whether a copy of it can know its owners, or need not.
pub fn check_owners(snapshot: &Snapshot, are_ignored: bool) -> Result<(), SnapshotError> {
    if snapshot.has_lost_owners() && !are_ignored { Err(SnapshotError::NoOwners(snapshot.id.clone())) } else { Ok(()) }
}

/// Whether it may be erased. `needed_by` is a claim that names it, or is being given a copy of it.
pub fn check_erasable(
    snapshot: &Snapshot,
    identity: &Identity,
    mode: Mode,
    needed_by: Option<Arc<str>>,
) -> Result<(), SnapshotError> {
    if snapshot.condition != Condition::Unrecorded {
        check_usable(snapshot, identity)?;
    }
    if mode == Mode::Draining {
        return Err(SnapshotError::Draining(snapshot.id.clone()));
    }
    needed_by.map_or(Ok(()), |claim| Err(SnapshotError::Needed { id: snapshot.id.clone(), claim }))
}
