//! Why a directory is not archived or erased yet.

use std::sync::Arc;

use super::fate::KeepReason;
use crate::model::{
    error::{Explain, Retry},
    text::{quoted, shell_word},
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReclaimError {
    #[error("the volume is kept, with its PV, because {0}")]
    Stays(KeepReason),
    #[error("waiting to see whether the class {} is being replaced, since its policy could save the data", quoted(.0))]
    AwaitsClass(String),
    #[error("waiting until the claim {claim} has its copy of this directory")]
    BeingCopied { claim: Arc<str>, cluster: Option<Arc<str>> },
    #[error("nothing is erased on {0}, which is draining")]
    Draining(String),
    #[error("every name for an archive of {0} is taken")]
    NoArchiveName(String),
    #[error("erasing waits for {0}, which is still open")]
    StillOpen(String),
    #[error("waiting for a node to detach the disk {0}, whose lock it still holds")]
    Attached(String),
    #[error("cannot list the PVs, so the provisioner cannot tell who else uses the directory")]
    VolumesUnknown,
}

impl Explain for ReclaimError {
    fn fix(&self) -> Option<String> {
        match self {
            Self::BeingCopied { cluster: Some(cluster), .. } => Some(format!(
                "That claim is in cluster {cluster}. If that cluster no longer exists, add it to formerClusters \
                 (FORMER_CLUSTERS)"
            )),
            Self::BeingCopied { .. } => {
                Some("If this lasts, read that claim's events. Deleting that claim ends the wait".into())
            }
            Self::Draining(_) => {
                Some("It is the way back after a move. Erase what you do not need on the server".into())
            }
            Self::NoArchiveName(_) => Some("On the server, move the directories with those names away".into()),
            Self::StillOpen(_) => Some("Stop the pod or process that uses it".into()),
            Self::Attached(_) => Some(
                "If this lasts, a pod was deleted by force and still runs, or its node's plugin is down. The lock of a \
                 node that is dead ends with the server's lease"
                    .into(),
            ),
            Self::Stays(_) | Self::AwaitsClass(_) | Self::VolumesUnknown => None,
        }
    }

    fn retry(&self) -> Retry {
        match self {
            Self::Stays(KeepReason::ErasingInside(_)) | Self::AwaitsClass(_) | Self::BeingCopied { .. } => Retry::Wait,
            Self::Stays(_) | Self::NoArchiveName(_) | Self::Draining(_) => Retry::AfterChange,
            Self::StillOpen(_) | Self::Attached(_) | Self::VolumesUnknown => Retry::Backoff,
        }
    }
}

/// A Bound claim has no directory. Paths are as the server has them.
#[derive(Debug, thiserror::Error)]
#[error("the volume's directory {path} is missing, so no pod can mount it")]
pub struct DirectoryMissing {
    pub path: String,
    pub archive: Option<String>,
}

impl Explain for DirectoryMissing {
    fn fix(&self) -> Option<String> {
        let path = shell_word(&self.path);
        Some(match &self.archive {
            Some(archive) => {
                format!(
                    "Its data may be in an archive. To bring that back, run on the server: mv {} {path}",
                    shell_word(archive)
                )
            }
            None => "No archive of it was found. Restore the directory from a backup, or delete the claim".into(),
        })
    }

    fn retry(&self) -> Retry {
        Retry::AfterChange
    }
}

/// A Bound claim's directory was archived, and another has been made at its path since.
#[derive(Debug, thiserror::Error)]
#[error("the volume's data was archived as {archive}, and what is at {path} now may be another volume's")]
pub struct DirectoryReplaced {
    pub path: String,
    pub archive: String,
}

impl Explain for DirectoryReplaced {
    fn fix(&self) -> Option<String> {
        Some("Stop the claim's pods, and look at both directories on the server before you move either".into())
    }

    fn retry(&self) -> Retry {
        Retry::AfterChange
    }
}
