//! Why something stays on the former export, and why a claim waits for it. Paths are as their server has them.

use std::sync::Arc;

use crate::model::error::{Explain, Retry};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MoveError {
    #[error("the former export cannot be used: {0}")]
    Unavailable(String),
    #[error("the former export is not mounted, so nothing can be copied from it")]
    Unmounted,
    #[error("waiting for {0}, which is still on the former export")]
    Awaited(String),
    #[error("the claim may have data on the former export, from which it would need a `move`, and {0}")]
    Unsearched(String),
    #[error("its directory is the same as that of {0}, or one lies inside the other")]
    Together(String),
    #[error("{0} uses the directory too, and is not this install's to move")]
    Foreign(String),
    #[error("the PV {0} spells the same directory in another way")]
    Spelling(Arc<str>),
    #[error("the volume is the export's root, which holds all other volumes")]
    Root,
    #[error("{0} is not a directory")]
    NoSource(String),
    #[error("no record can have the name of {0}")]
    Unrecordable(String),
    #[error("the PV {pv} names {path}, which has been a stale copy since the volume was moved")]
    Stale { pv: Arc<str>, path: String },
    #[error("on the new export, {path} overlaps {holder}")]
    Occupied { path: String, holder: String },
    #[error("on the new export, a file, a symlink or another mount is at {0} or on the way to it")]
    Obstructed(String),
    #[error("the new export has no directory {0}")]
    NoCopy(String),
    #[error("on the new export {0} is empty, and the volume has data on the former export")]
    EmptyCopy(String),
    #[error(
        "on the new export {0} is what an earlier move left behind, and the volume's present data is on the former export"
    )]
    StaleCopy(String),
    #[error("the former export's mount shows the new export, which has no directory {0}")]
    NotOnSameExport(String),
    #[error("on the new export, {0} is the former export itself")]
    IsFormerExport(String),
    #[error("the new export has only {staging}, which an unfinished move was writing and which may be a mixture")]
    Unfinished { staging: String, path: String },
    #[error("the copy is not complete: {0}")]
    Incomplete(String),
    #[error("something still writes in {0}")]
    StillWritten(String),
}

impl Explain for MoveError {
    fn fix(&self) -> Option<String> {
        const NO_COPY: &str = "copy it yourself, and run `nfs-provisioner move --no-copy`";
        Some(match self {
            Self::Unavailable(_) | Self::Unsearched(_) => {
                "Try again in a minute. If its server is dead, set nfs.former.mounted to false (unset FORMER_MOUNT_PATH), \
                 restore its backup on the new export, and run `nfs-provisioner move --no-copy`"
                    .into()
            }
            Self::Unmounted => {
                "Set nfs.former.mounted to true (FORMER_MOUNT_PATH). If its server is dead, restore its backup on the new \
                 export, and run `nfs-provisioner move --no-copy`"
                    .into()
            }
            Self::Awaited(_) => "An administrator can bring it over with `nfs-provisioner move --archives`".into(),
            Self::Together(_) => "They can only move together: name them all, or use -A".into(),
            Self::Foreign(_) => "Move or delete that first".into(),
            Self::Spelling(_) | Self::Root => format!("Stop its pods, {NO_COPY}"),
            Self::NoSource(_) => "If its data is on the new export, run `nfs-provisioner move --no-copy`".into(),
            Self::Unrecordable(_) => "Copy it yourself".into(),
            Self::Stale { .. } => {
                "Somebody has made the old PV again, as a GitOps tool would. Stop that, and then run `nfs-provisioner move \
                 --no-copy` to bind the claim to its data on the new export. What was written here meanwhile stays here"
                    .into()
            }
            Self::Occupied { .. } => "Nothing is ever copied into another volume's directory. Delete or archive that first".into(),
            Self::Obstructed(_) => "Move it away on the server".into(),
            Self::NoCopy(_) => "Restore the volume's backup there".into(),
            Self::EmptyCopy(_) | Self::StaleCopy(_) => "Leave out --no-copy, and the data is copied".into(),
            Self::NotOnSameExport(_) => {
                "Check that FORMER_MOUNT_PATH is where the former export is mounted. If the volume's directory is really \
                 gone, restore it there first"
                    .into()
            }
            Self::IsFormerExport(_) => "Move the volume to an export that does not have the former one in it".into(),
            Self::Unfinished { path, .. } => {
                format!("Restore the volume's backup at {path}. If you have none, rename that directory to it on the server")
            }
            Self::Incomplete(_) => format!("Put that right on the former export. Or stop the volume's pods, {NO_COPY}"),
            Self::StillWritten(_) => "Stop what writes there from outside this cluster".into(),
        })
    }

    fn retry(&self) -> Retry {
        if matches!(self, Self::Awaited(_)) { Retry::Wait } else { Retry::AfterChange }
    }
}
