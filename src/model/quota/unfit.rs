//! Why the filesystem behind an export cannot enforce limits, with what to do about it on the server.

use serde::{Deserialize, Serialize};

use crate::model::{
    error::{Explain, Retry},
    text::shell_word,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Filesystem {
    Xfs,
    Ext4,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
pub enum Unfit {
    #[error("it is on {0}, whose quotas the agent cannot set yet")]
    Unsupported(String),
    #[error("the agent sees it through NFS, and only the server can set a quota")]
    OnClient,
    #[error("the filesystem on {device} is not mounted with prjquota, so it enforces no project quota")]
    NotEnforcing { device: String },
    #[error("the ext4 filesystem on {device} lacks the features project and quota")]
    NoFeatures { device: String },
    #[error("it is inside the administrator's own project {0}, so no volume in it could be renamed")]
    InProject(u32),
    #[error("the agent is not allowed to set quotas")]
    NotPermitted,
    #[error("the server's kernel, or a seccomp filter, does not offer the call quotactl_fd")]
    OldKernel,
}

/// The quota options of a filesystem cannot be changed by a remount.
fn mount_again(device: &str, meanwhile: &str) -> String {
    format!(
        "On the server, add prjquota to that filesystem's options in /etc/fstab, stop the NFS server and the agent, and run \
         `umount -A {0}{meanwhile} && mount {0}`. For the root filesystem, boot with rootflags=prjquota",
        shell_word(device)
    )
}

impl Explain for Unfit {
    fn fix(&self) -> Option<String> {
        Some(match self {
            Self::Unsupported(_) => "Limits need an export on XFS or ext4".into(),
            Self::OnClient => "Run the agent on the NFS server, with the exported directory as its --path".into(),
            Self::NotEnforcing { device } => mount_again(device, ""),
            Self::NoFeatures { device } => {
                mount_again(device, &format!(" && tune2fs -O project,quota {}", shell_word(device)))
            }
            Self::InProject(_) => "Export a directory that is in no project, or take this one out of its project \
                 with `chattr -R -P -p 0` on the server"
                .into(),
            Self::NotPermitted => "Run it as root, outside any user namespace, with CAP_SYS_ADMIN, CAP_DAC_OVERRIDE, \
                 CAP_FOWNER and CAP_FSETID"
                .into(),
            Self::OldKernel => "The agent needs Linux 5.14 or later".into(),
        })
    }

    fn retry(&self) -> Retry {
        Retry::AfterChange
    }
}

/// Which filesystem a name from the mount table stands for.
pub fn filesystem_named(name: &str) -> Result<Filesystem, Unfit> {
    match name {
        "xfs" => Ok(Filesystem::Xfs),
        "ext4" => Ok(Filesystem::Ext4),
        "nfs" | "nfs4" => Err(Unfit::OnClient),
        "zfs" => Err(Unfit::Unsupported("ZFS".into())),
        other => Err(Unfit::Unsupported(other.into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filesystem_that_cannot_be_served_is_named() {
        for (name, said) in [("zfs", "on ZFS"), ("btrfs", "on btrfs"), ("tmpfs", "on tmpfs"), ("nfs4", "through NFS")] {
            assert!(filesystem_named(name).unwrap_err().to_string().contains(said), "{name}");
        }
    }
}
