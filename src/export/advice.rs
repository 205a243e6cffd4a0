//! What an administrator can do about a failed call.

use nix::{errno::Errno, unistd};

use super::dir::{Call, CallError, Stat};
use crate::model::{acting::Acting, text::shell_word};

const STICKY: u32 = 0o1000;
const RESTART: &str = "After a change of the export's options, run `kubectl rollout restart` on the provisioner's Deployment, since its node remembers a refusal";

pub fn our_identity() -> String {
    format!("The provisioner runs as uid {} and gid {}", unistd::geteuid(), unistd::getegid())
}

/// For a call of which nothing more is known.
pub fn general(error: CallError, acting: Acting) -> String {
    match (error.errno, error.call) {
        (Errno::EPERM, Call::Chown) => refused_chown("ask for no uid or gid", acting),
        (Errno::EINVAL, Call::Chown) => {
            "The server does not know that owner or group: check its NFSv4 id mapping, or use numeric ids".into()
        }
        (Errno::EPERM | Errno::EOPNOTSUPP, Call::Chmod) => format!(
            "{}, and the server refuses it a chmod. The file or directory has another owner, or the share's ACL \
             forbids a change of mode: allow it on the server",
            our_identity()
        ),
        (Errno::EPERM | Errno::EOPNOTSUPP, Call::Link) => {
            "The server refuses a hard link there: allow hard links on the share, or replace them with copies".into()
        }
        (Errno::EPERM, _) => format!(
            "{}, and the server forbids it this call. On the server, look for an ACL, or an immutable or append-only \
             flag, on that path and its parent",
            our_identity()
        ),
        (Errno::EACCES, _) if acting == Acting::AsOwner => format!(
            "The server refuses this to the provisioner, and to the owner too, who may be root. On the server, give the \
             entry another owner or mode, or {}. {RESTART}",
            acting.fix()
        ),
        (Errno::EACCES, _) => format!(
            "{}, which root_squash maps to the anonymous user if it is root. Give that user access on the server, or {}. {RESTART}",
            our_identity(),
            acting.fix()
        ),
        (Errno::EROFS, _) => "The export is read-only: export it with rw, and check the mount options".into(),
        (Errno::ENOSPC | Errno::EDQUOT, _) => {
            "The export is full. To see what takes the space, an administrator can run `nfs-provisioner volumes \
             --sort used` and `nfs-provisioner archives --sort used` on a workstation"
                .into()
        }
        (Errno::ESTALE, _) => {
            "The NFS file handle is stale. If this lasts, the export was replaced on the server, and the \
             provisioner's pod must be replaced: delete it, so that it mounts the export again"
                .into()
        }
        (Errno::ENOTDIR | Errno::ELOOP | Errno::EXDEV, _) => {
            "A file, a symlink or another mount is at that path or on the way to it: move it, or choose another path"
                .into()
        }
        (Errno::EMFILE, _) => "If this lasts, raise the container runtime's limit on open files".into(),
        (Errno::ENOSYS, _) => {
            "The provisioner needs Linux 5.6 or later, and a seccomp profile that allows openat2".into()
        }
        _ => "If this lasts, check the NFS server".into(),
    }
}

/// `alternative` is what makes the chown unnecessary.
pub fn refused_chown(alternative: &str, acting: Acting) -> String {
    let reason = if acting == Acting::AsOwner {
        "Even by acting as that owner, the provisioner cannot give it to root, to a directory that has files, or where \
         the server maps all users (all_squash)"
            .into()
    } else {
        format!(
            "{}, and the server lets only root change owners. It probably squashes root (root_squash or all_squash)",
            our_identity()
        )
    };
    format!("{reason}: {}, or {alternative}", acting.fix())
}

/// For a directory that we may not enter or write in.
pub fn closed_directory(server_path: &str, stat: &Stat, acting: Acting) -> String {
    let uid_on_server = if unistd::geteuid().is_root() { 65534 } else { unistd::geteuid().as_raw() };
    format!(
        "{server_path} has owner {}:{} and mode {:04o}. {}, and root_squash maps root to the anonymous user, usually 65534. On the server, run \
         `chown {uid_on_server} {}` and give that owner full access, or {}. {RESTART}",
        stat.uid,
        stat.gid,
        stat.mode,
        our_identity(),
        shell_word(server_path),
        acting.fix()
    )
}

/// For an entry that we may not rename or remove, if its parent's sticky bit explains that.
pub fn sticky_parent(server_path: &str, parent: &Stat, entry: &Stat) -> Option<String> {
    let us = unistd::geteuid();
    if parent.mode & STICKY == 0 || entry.uid == us.as_raw() {
        return None;
    }
    let judge = if parent.uid != us.as_raw() {
        "The node's kernel checks that itself, whatever the export's options, and the pod has no capability that \
         overrides the check"
    } else if us.is_root() {
        "The server checks that, and may treat root as its anonymous user"
    } else {
        return None;
    };
    Some(format!(
        "{server_path} has the sticky bit (mode {:04o}), so only its owner, uid {}, or the entry's, uid {}, may rename \
         or remove the entry. {judge}. On the server, run `chmod -t {}`",
        parent.mode,
        parent.uid,
        entry.uid,
        shell_word(server_path)
    ))
}
