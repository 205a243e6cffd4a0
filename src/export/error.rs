//! Turns an error number into a cause and a fix, in the server's paths.

use nix::{errno::Errno, unistd};

use crate::model::error::{Explain, Retry};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.explain())]
pub struct FsError {
    pub errno: Errno,
    pub cause: String,
    pub fix: Option<String>,
}

impl FsError {
    pub fn new(errno: Errno, cause: impl Into<String>) -> Self {
        Self { errno, cause: cause.into(), fix: None }
    }

    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }

    /// Whether the write was not made because we no longer lead, or its job was cancelled.
    pub fn is_gate_closed(&self) -> bool {
        self.errno == Errno::ECANCELED
    }
}

impl Explain for FsError {
    fn fix(&self) -> Option<String> {
        self.fix.clone()
    }

    fn cause(&self) -> String {
        self.cause.clone()
    }

    fn retry(&self) -> Retry {
        if self.is_gate_closed() { Retry::Reread } else { Retry::Backoff }
    }
}

pub(super) fn our_identity() -> String {
    format!("The provisioner runs as uid {} and gid {}", unistd::geteuid(), unistd::getegid())
}

pub(super) fn advice(errno: Errno) -> String {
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
