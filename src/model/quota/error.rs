//! Why a volume's size is not a limit. Paths are as the server has them.

use jiff::Timestamp;

use super::{amount::Amount, status::Refusal, unfit::Unfit};
use crate::model::error::{Explain, Retry};

const START_AGENT: &str = "Start `nfs-provisioner quota-agent --path` with the exported directory on the NFS server, \
     and read its log if it runs already";
const DO_WITHOUT: &str = "To do without limits, set the class's annotation nfs-provisioner/enforceSize to false";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuotaError {
    #[error("the size cannot be enforced, because no quota agent has written its status on the export")]
    NoAgent,
    #[error("the quota agent has stopped, so no limit can be set or changed. It last wrote its status at {0:.0}")]
    Stopped(Timestamp),
    #[error("the quota agent's status is damaged, or of a newer release")]
    UnreadableStatus,
    #[error("the export cannot enforce sizes, because {0}")]
    Unfit(Unfit),
    #[error(
        "the size cannot be enforced, because the server does not squash root, and its filesystem is ext4, which does \
         not limit what root writes"
    )]
    RootNotLimited,
    #[error("waiting for the quota agent on the NFS server to answer")]
    Unanswered,
    #[error("waiting for the quota agent to count the files in {0}")]
    Counting(String),
    #[error("{path} does not get its limit, because {refusal}")]
    Refused { path: String, refusal: Refusal },
    #[error("the quota agent says that it has set the limit of {0}, but the NFS server does not show it")]
    NotShown(String),
    #[error("{0} has no limit, because the provisioner has not asked the quota agent for one")]
    NotAsked(String),
    #[error("{path} cannot have a limit of its own, because it overlaps {holder}")]
    Shared { path: String, holder: String },
    #[error("the export's root cannot have a limit, because it holds all other volumes")]
    Root,
    #[error("the volume is still on a draining export, where its limit cannot be changed")]
    Unmoved,
    #[error("the data to copy has {used}, and the claim's size allows {limit}")]
    SourceTooLarge { used: Amount, limit: Amount },
}

const ASK_FOR_MORE: &str = "Raise the claim's request. If the claim is Pending, make it again with a larger one";

fn fix_for(refusal: &Refusal) -> String {
    match refusal {
        Refusal::Unreadable => "Upgrade the agent to the provisioner's version".into(),
        Refusal::NotFound => {
            "Check that the agent's --path is the exported directory, and that no other filesystem is \
             mounted on the way"
                .into()
        }
        Refusal::InAdministratorsProject(_) | Refusal::HasOtherProject(_) => {
            format!(
                "Choose another path, or take those directories out of that project with `chattr -R -P -p 0` on the \
                 server. {DO_WITHOUT}"
            )
        }
        Refusal::Nested => format!("Choose another path. {DO_WITHOUT}"),
        Refusal::TooLarge { .. } => format!("{ASK_FOR_MORE}. Or delete some of those files"),
        Refusal::TooDeep => "Move the deepest folders up".into(),
        Refusal::NoFreeId => "Widen the agent's --ids, or delete archives".into(),
        Refusal::Failed(_) => "If this lasts, read the agent's log on the server".into(),
    }
}

impl QuotaError {
    /// Whether the trouble is with this one directory, and not with the agent.
    pub fn is_of_directory(&self) -> bool {
        matches!(self, Self::Refused { .. } | Self::Shared { .. } | Self::Root)
    }
}

impl Explain for QuotaError {
    fn fix(&self) -> Option<String> {
        Some(match self {
            Self::NoAgent => format!("{START_AGENT}. {DO_WITHOUT}"),
            Self::Stopped(_) => format!("{START_AGENT}. Its limits still hold, unless quotas have been turned off"),
            Self::UnreadableStatus => "Run the same version of the agent and of the provisioner".into(),
            Self::Unfit(unfit) => format!("{}. {DO_WITHOUT}", unfit.fix()?),
            Self::RootNotLimited => format!("On the server, export with root_squash, or use XFS. {DO_WITHOUT}"),
            Self::Unanswered => "If this lasts, check that it runs".into(),
            Self::Counting(_) => return None,
            Self::Refused { refusal, .. } => fix_for(refusal),
            Self::NotShown(_) => "On the server, run `nfs-provisioner quota-agent --check`, and check that the \
                 agent's --path is the exported directory and not a copy of it"
                .into(),
            Self::NotAsked(_) => "The claim's events say why. Its path may overlap another volume's".into(),
            Self::Shared { .. } | Self::Root => format!("Give each claim a path of its own. {DO_WITHOUT}"),
            Self::Unmoved => "Run `nfs-provisioner move` for it first".into(),
            Self::SourceTooLarge { .. } => ASK_FOR_MORE.into(),
        })
    }

    fn retry(&self) -> Retry {
        if matches!(self, Self::Unanswered | Self::Counting(_)) { Retry::Wait } else { Retry::AfterChange }
    }
}
