//! Why a backup is not taken, given or deleted.

use std::sync::Arc;

use jiff::Timestamp;

use crate::model::{
    error::{Explain, Retry},
    paths::names::RESTORE_FROM,
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BackupError {
    #[error("this install has no backup repository")]
    NotSet,
    #[error("waiting for the backup repository to be read")]
    Unread,
    #[error("a part of the backup repository cannot be read, and may have a newer backup: {0}")]
    Gap(String),
    #[error("an export still has the volume {pv} of this name, which is newer than its backup {backup}")]
    NewerVolume { pv: Arc<str>, backup: String },
    #[error(
        "an export has an archive of this name from the cluster {cluster}, which is newer than its backup {backup}"
    )]
    NewerArchive { cluster: Arc<str>, backup: String },
    #[error("the backups of this name are of several volumes, one of which may have started empty")]
    SeveralLineages(Vec<String>),
    #[error("this name's volume was restored at {at:.0}, and has had no backup since")]
    RestoredSince { at: Timestamp, choices: Vec<String> },
    #[error("the files of this name's newest backup, {lost}, were removed from the repository by another program")]
    FilesRemoved { lost: String, choices: Vec<String> },
    #[error("another backup of this volume is under way")]
    Busy,
    #[error("waiting for a backup of this name's last volume, which is still being sent")]
    BeingSent,
    #[error("the snapshot changed while it was being sent, so restic has read only {read} of its {bytes} bytes")]
    Short { read: u64, bytes: u64 },
    #[error("the backup {id} is of the site {site}, and only that site deletes it")]
    OtherSite { id: String, site: Arc<str> },
    #[error("the backup {id} is being restored, or the claim {claim} waits for it")]
    Needed { id: String, claim: Arc<str> },
    #[error("the repository refuses to delete, as an append-only one does ({0})")]
    RefusesDeletions(String),
    #[error("these claims wait for their backups, and would start empty with a new repository: {}", .0.join(", "))]
    ClaimsWait(Vec<String>),
    #[error("this site has no backup of {0}")]
    NoBackup(String),
}

impl Explain for BackupError {
    fn fix(&self) -> Option<String> {
        let choose = |choices: &[String]| {
            format!(
                "Set the claim's annotation {RESTORE_FROM} to the ID that you want, or to none for an empty volume. There are {}",
                if choices.is_empty() { "no other backups".into() } else { choices.join(", ") }
            )
        };
        let or_backup = format!("To take the backup all the same, set the claim's annotation {RESTORE_FROM} to its ID");
        Some(match self {
            Self::NotSet => "Set the chart's backup.repository, backup.secret and backup.name".into(),
            Self::Unread => "If this lasts, run `nfs-provisioner doctor`".into(),
            Self::Gap(_) => format!(
                "An administrator can run `nfs-provisioner backups verify`. A backup's ID in the claim's annotation {RESTORE_FROM} \
                 works meanwhile, and so does none, for an empty volume"
            ),
            Self::NewerVolume { .. } => format!(
                "An administrator can bring that volume back with `nfs-provisioner recover --include-retained`. {or_backup}"
            ),
            Self::NewerArchive { cluster, .. } => format!(
                "If that cluster is gone for good, add it to formerClusters (FORMER_CLUSTERS={cluster}). {or_backup}"
            ),
            Self::SeveralLineages(choices) | Self::RestoredSince { choices, .. } | Self::FilesRemoved { choices, .. } => choose(choices),
            Self::RefusesDeletions(_) => {
                "To free space, put keys that may delete in the Secret for a while, and run `nfs-provisioner backups delete`. \
                 Never run `restic forget` with a --keep option, which takes all volumes for one".into()
            }
            Self::ClaimsWait(_) => {
                "If their backups exist, correct backup.repository. Otherwise add --start-empty".into()
            }
            Self::NoBackup(_) => "`nfs-provisioner backups` lists what there is".into(),
            Self::Busy | Self::BeingSent | Self::Short { .. } | Self::OtherSite { .. } | Self::Needed { .. } => return None,
        })
    }

    fn retry(&self) -> Retry {
        if matches!(self, Self::Unread | Self::Busy | Self::BeingSent) { Retry::Wait } else { Retry::AfterChange }
    }
}
