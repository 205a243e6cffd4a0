//! Why a directory is not archived or erased yet.

use super::fate::Stay;
use crate::model::error::{Explain, Retry};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReclaimError {
    #[error("the volume is kept, with its PV, because {0}")]
    Stays(Stay),
    #[error("every name for an archive of {0} is taken")]
    NoArchiveName(String),
    #[error("erasing waits for {0}, which is still open")]
    StillOpen(String),
    #[error("cannot list the PVs, so it is not known who else uses the directory")]
    VolumesUnknown,
}

impl Explain for ReclaimError {
    fn fix(&self) -> Option<String> {
        match self {
            Self::NoArchiveName(_) => Some("Move those directories away".into()),
            Self::StillOpen(_) => Some("Stop the pod or process that uses it".into()),
            Self::Stays(_) | Self::VolumesUnknown => None,
        }
    }

    fn retry(&self) -> Retry {
        match self {
            Self::Stays(Stay::ErasingInside(_)) => Retry::Wait,
            Self::Stays(_) | Self::NoArchiveName(_) => Retry::AfterChange,
            Self::StillOpen(_) | Self::VolumesUnknown => Retry::Backoff,
        }
    }
}
