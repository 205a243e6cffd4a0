//! Why something stays on its export, and why a claim waits for it. Paths are as their server has them.

use std::sync::Arc;

use crate::model::{
    error::{Explain, Retry},
    paths::exports::Unavailable,
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MoveError {
    #[error("waiting for {what}, which is still on {export}")]
    Awaited { what: String, export: String },
    #[error("the claim may have data on another export, and {0}")]
    Unsearched(Unavailable),
    #[error("its class {0} is not one of this install's")]
    NoClass(String),
    #[error("{0} is draining, and gets no new data")]
    ToDraining(String),
    #[error("no pod could mount it on the new export: {0}")]
    MountOptions(String),
    #[error("their volume has not moved")]
    VolumeStays,
    #[error("the snapshot {0}, which it reads, has not arrived")]
    SnapshotStays(String),
    #[error("on the new export, {path} would overlap {export}")]
    InOtherExport { path: String, export: String },
    #[error("its directory is the same as that of {0}, or one lies inside the other")]
    Together(String),
    #[error("{0} uses the directory too, and is not this install's to move")]
    Foreign(String),
    #[error("the pod {pod} mounts {path} without a claim, and would go on using what the move puts aside")]
    InlineMount { pod: String, path: String },
    #[error(
        "the volumeHandle of the PV {pv} names a directory that overlaps {path}, and its driver erases that with the PV"
    )]
    Doomed { pv: String, path: String },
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
    #[error("on the new export {0} is empty, and the volume has data on the old export")]
    EmptyCopy(String),
    #[error(
        "on the new export {0} is what an earlier move left behind, and the volume's present data is on the old export"
    )]
    StaleCopy(String),
    #[error("the old export's mount shows the new export, which has no directory {0}")]
    NotOnSameExport(String),
    #[error("on the new export, {0} is the old export itself")]
    IsOldExport(String),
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
            Self::Unsearched(cause) => return cause.fix(),
            Self::Awaited { .. } => "An administrator can bring it over with `nfs-provisioner move --archives`".into(),
            Self::NoClass(_) => "Make that class with this install's provisioner, or name the export with --to".into(),
            Self::ToDraining(_) => "Name another export".into(),
            Self::MountOptions(_) => "It gets the mount options of that export's classes, if they agree, or else of its own".into(),
            Self::SnapshotStays(_) => "Move that snapshot's own volume too. If the snapshot is lost, delete this claim".into(),
            Self::VolumeStays => "They follow it when you run the command again".into(),
            Self::InlineMount { .. } => "Stop that pod, and change its nfs volume before it starts again".into(),
            Self::Doomed { .. } => "Set that PV's reclaim policy to Retain first".into(),
            Self::Together(_) => "They can only move together: name them all, or use -A".into(),
            Self::Foreign(_) => "Move or delete that first".into(),
            Self::Spelling(_) | Self::Root => format!("Stop its pods, {NO_COPY}"),
            Self::NoSource(_) => "If its data is on the new export, run `nfs-provisioner move --no-copy`".into(),
            Self::Unrecordable(_) => "Copy it yourself".into(),
            Self::Stale { .. } => {
                "Somebody has made the old PV again, as a GitOps tool would. Stop that, and then run `nfs-provisioner move \
                 --no-copy --to EXPORT` to bind the claim to its data there. What was written here meanwhile stays here"
                    .into()
            }
            Self::Occupied { .. } => "Nothing is ever copied into another volume's directory. Delete or archive that first".into(),
            Self::Obstructed(_) => "Move it away on the server".into(),
            Self::NoCopy(_) => "Restore the volume's backup there".into(),
            Self::EmptyCopy(_) | Self::StaleCopy(_) => "Leave out --no-copy, and the data is copied".into(),
            Self::NotOnSameExport(_) => {
                "Check that its mountPath (such as FORMER_MOUNT_PATH) is where the old export is mounted. If the volume's directory is really \
                 gone, restore it there first"
                    .into()
            }
            Self::IsOldExport(_) | Self::InOtherExport { .. } => "Move the volume to an export that does not have the other in it".into(),
            Self::Unfinished { path, .. } => {
                format!("Restore the volume's backup at {path}. If you have none, rename that directory to it on the server")
            }
            Self::Incomplete(_) => format!("Put that right on the old export. Or stop the volume's pods, {NO_COPY}"),
            Self::StillWritten(_) => "Stop what writes there from outside this cluster".into(),
        })
    }

    fn retry(&self) -> Retry {
        if matches!(self, Self::Awaited { .. }) { Retry::Wait } else { Retry::AfterChange }
    }
}
