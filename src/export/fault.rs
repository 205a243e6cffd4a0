//! Turns an error number into a cause and a fix, in the server's paths.

use std::path::Path;

use nix::{errno::Errno, unistd};

use super::Export;
use crate::model::{obstacle::Obstacle, path::ExportPath, text::shell_word};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub errno: Errno,
    pub message: String,
}

impl Fault {
    pub fn is_fenced(&self) -> bool {
        self.errno == Errno::ECANCELED
    }
}

impl From<Fault> for Obstacle {
    fn from(fault: Fault) -> Self {
        if fault.is_fenced() { Self::Outdated } else { Self::Failed(fault.message) }
    }
}

fn our_identity() -> String {
    format!("The provisioner runs as uid {} and gid {}", unistd::geteuid(), unistd::getegid())
}

fn advice(errno: Errno) -> String {
    match errno {
        Errno::EPERM => format!(
            "{}, and the server lets only root change owners. It probably squashes root (root_squash or all_squash): \
             export with no_root_squash, or ask for no uid or gid",
            our_identity()
        ),
        Errno::EACCES => format!(
            "{}, which root_squash maps to 65534 if it is root. Give it access, or export with no_root_squash",
            our_identity()
        ),
        Errno::EROFS => "The export is read-only: export it with rw, and check the mount options".into(),
        Errno::ENOSPC | Errno::EDQUOT => "The export is full: free some space, or raise its quota".into(),
        Errno::ESTALE => "The handle is stale. If this lasts, the export was replaced on the server, and the \
                          provisioner's pod must be replaced: delete it"
            .into(),
        Errno::ENOTDIR | Errno::ELOOP | Errno::EXDEV => {
            "A file, a symlink or another mount is at that path or on the way to it: move it, or choose another path"
                .into()
        }
        Errno::ENOSYS => "The provisioner needs Linux 5.6 or later, and a seccomp profile that allows openat2".into(),
        _ => "If this lasts, check the server".into(),
    }
}

impl Export {
    pub(super) fn cannot<'a>(&'a self, action: &'a str, path: &'a ExportPath) -> impl Fn(Errno) -> Fault + 'a {
        move |errno| {
            let advice =
                (errno == Errno::EACCES).then(|| self.closed_door(path)).flatten().unwrap_or_else(|| advice(errno));
            Fault { errno, message: format!("cannot {action} {}: {}. {advice}", self.server_path(path), errno.desc()) }
        }
    }

    /// For a path inside a volume, which may be any bytes.
    pub(super) fn cannot_reach(&self, action: &str, path: &Path, errno: Errno) -> Fault {
        Fault { errno, message: format!("cannot {action} {}: {}. {}", self.shown(path), errno.desc(), advice(errno)) }
    }

    pub(super) fn shown(&self, path: &Path) -> String {
        Path::new(&self.mount.address.path).join(path).components().as_path().display().to_string()
    }

    /// Describes the deepest directory above `path` that we can see, which is the one that shut us out.
    fn closed_door(&self, path: &ExportPath) -> Option<String> {
        let mut above = path.ancestors().chain([ExportPath::default()]);
        let (door, stat) = above.find_map(|door| Some((self.server_path(&door), self.look_up(&door).ok()?.ok()?)))?;
        let us = if unistd::geteuid().is_root() { 65534 } else { unistd::geteuid().as_raw() };
        Some(format!(
            "{door} has owner {}:{} and mode {:04o}. {}, and root_squash maps root to 65534. On the server, run \
             `chown {us} {}` and give that owner full access, or run as root and export with no_root_squash",
            stat.uid,
            stat.gid,
            stat.mode,
            our_identity(),
            shell_word(&door)
        ))
    }
}
