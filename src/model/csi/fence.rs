//! Rule 19: whether the server enforces a lock that is taken through a mount.

use super::error::DiskError;
use crate::model::text::quoted;

fn defeats_locks(option: &str) -> bool {
    match option.split_once('=') {
        Some(("nfsvers" | "vers", version)) => !version.starts_with('4'),
        Some(("local_lock", scope)) => scope != "none",
        Some(_) => false,
        None => matches!(option, "v2" | "v3" | "nolock" | "soft" | "softerr"),
    }
}

/// For a class's or a PV's mount options, or those that the kernel shows for a mount.
pub fn check_options(options: &[impl AsRef<str>]) -> Result<(), DiskError> {
    let mut options = options.iter().flat_map(|item| item.as_ref().split(',')).map(str::trim);
    match options.find(|option| defeats_locks(option)) {
        Some(option) => Err(DiskError::CannotFence(format!("the mount options have {}", quoted(option)))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_hard_mount_of_version_4_with_the_servers_locks_can_fence() {
        for fencing in ["", "nfsvers=4.1, hard", "vers=4,local_lock=none", "v4.2", "softreval", "mountvers=3"] {
            assert_eq!(check_options(&[fencing]), Ok(()), "{fencing}");
        }
        for open in ["nfsvers=3", "hard, vers=3", "v3", "nolock", "local_lock=flock", "vers=4.2,soft", "softerr"] {
            assert!(check_options(&["noatime", open]).is_err(), "{open}");
        }
    }
}
