//! Turns an error number into a cause and a fix, in the server's paths.

use std::path::PathBuf;

use nix::{errno::Errno, unistd};

use super::dir::Stat;
use crate::model::error::{Explain, Retry};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.explain())]
pub struct FsError {
    pub errno: Errno,
    pub cause: String,
    pub fix: Option<String>,
    /// Set if a copy cannot succeed until something changes.
    pub(super) blocker: Option<Box<Blocker>>,
}

/// The entry that stopped a copy, as it was before the copy tried it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Blocker {
    /// From the export's root. It may be longer than any one system call takes.
    pub path: PathBuf,
    pub stat: Stat,
}

impl Blocker {
    /// Writes to the entry do not count, or a busy file would restart the copy without end.
    pub fn is_same(&self, now: &Stat) -> bool {
        let access = |stat: &Stat| (stat.inode, stat.kind, stat.mode, stat.uid, stat.gid);
        // A new ACL shows only as a new ctime beside the old mtime.
        let has_new_metadata = now.changed != self.stat.changed && now.modified == self.stat.modified;
        access(now) == access(&self.stat) && !has_new_metadata
    }
}

/// Whether the same call on the same entry will fail again.
fn is_lasting(errno: Errno) -> bool {
    use Errno::{EACCES, EFBIG, EILSEQ, EINVAL, EMLINK, ENAMETOOLONG, EOPNOTSUPP, EPERM};
    matches!(errno, EACCES | EFBIG | EILSEQ | EINVAL | EMLINK | ENAMETOOLONG | EOPNOTSUPP | EPERM)
}

impl FsError {
    pub fn new(errno: Errno, cause: impl Into<String>) -> Self {
        Self { errno, cause: cause.into(), fix: None, blocker: None }
    }

    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }

    /// Names the entry whose copy failed. If the failure will last, the copy then waits for a change.
    pub(super) fn blocked_by(self, path: PathBuf, stat: &Stat) -> Self {
        if !is_lasting(self.errno) {
            return self;
        }
        let restart = "The copy starts again when that entry, the claim or its class changes";
        let fix = self.fix.as_ref().map_or_else(|| restart.into(), |fix| format!("{fix}. {restart}"));
        Self { blocker: Some(Box::new(Blocker { path, stat: *stat })), ..self.with_fix(fix) }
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
        if self.is_gate_closed() {
            Retry::Reread
        } else if self.blocker.is_some() {
            Retry::AfterChange
        } else {
            Retry::Backoff
        }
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
