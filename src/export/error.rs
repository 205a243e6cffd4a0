//! The error of every filesystem call, and when its work is worth another attempt.

use std::path::PathBuf;

use nix::errno::Errno;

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
        Self { blocker: Some(Box::new(Blocker { path, stat: *stat })), ..self }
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
