//! Makes a whole copy in a staging directory, or leaves none.

use std::sync::LazyLock;

use bytesize::ByteSize;
use nix::errno::Errno;

use super::{
    metadata::{self, Access},
    tree::TreeCopier,
};
use crate::{
    export::{
        dir::Stat,
        erase::Erased,
        error::FsError,
        measure::Pace,
        progress::Progress,
        root::Export,
        walk::{Folder, Walker},
    },
    model::{
        paths::{
            export_path::{ExportPath, RESERVED},
            found::Found,
        },
        settings::permissions::Permissions,
    },
};

const THREADS: usize = 24;
const DESCRIPTOR_PERCENT: usize = 25;
static WALKER: LazyLock<Walker> = LazyLock::new(|| Walker::new(THREADS, DESCRIPTOR_PERCENT));

pub struct CopyRequest {
    pub source: ExportPath,
    /// A reserved name. What an earlier try left there is erased.
    pub staging: ExportPath,
    /// For the top directory. What is not set here is taken from the source.
    pub permissions: Permissions,
    /// The group of the source's volume, and the one that replaces it.
    pub regroup: Option<(u32, u32)>,
    /// Measure first, so that a copy that cannot fit does not fill the export again and again.
    pub check_room: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Copied {
    /// The inode of the staging directory, which now holds the whole copy.
    pub inode: u64,
    /// What was left out, with one warning for each kind of entry.
    pub warnings: Vec<String>,
}

impl Export {
    /// A failed copy is erased, to give its room back.
    pub fn copy(&self, request: &CopyRequest, progress: &Progress) -> Result<Copied, FsError> {
        self.clear(&request.staging)?;
        if request.check_room {
            self.check_room(&request.source)?;
        }
        self.fill_staging(request, progress).inspect_err(|_| drop(self.clear(&request.staging)))
    }

    /// Whether the entry that stopped a copy is still as it was. False if it cannot be reached, and for other errors.
    pub fn is_unchanged(&self, error: &FsError) -> bool {
        let Some(blocker) = &error.blocker else { return false };
        let Ok(root) = self.root() else { return false };
        let mut names = blocker.path.iter();
        let name = names.next_back().unwrap_or(".".as_ref());
        root.open_below(names).and_then(|parent| parent.stat_entry(name)).is_ok_and(|now| blocker.is_same(&now))
    }

    /// Erases a directory that we filled ourselves.
    pub fn clear(&self, path: &ExportPath) -> Result<(), FsError> {
        match self.erase(path, &Progress::default())? {
            Erased::Wholly => Ok(()),
            Erased::Busy(what) | Erased::Partly(what) => {
                let message = format!("cannot remove {what}, which is part of an unfinished copy");
                Err(FsError::new(Errno::ENOTEMPTY, message).with_fix("Remove it on the server"))
            }
        }
    }

    fn check_room(&self, source: &ExportPath) -> Result<(), FsError> {
        let needed = self.measure(source, Pace::Full, &Progress::default())?.bytes;
        if needed > self.inspect()?.free {
            return Err(self.cannot(&format!("find {} for a copy of", ByteSize(needed)), source)(Errno::ENOSPC));
        }
        Ok(())
    }

    fn fill_staging(&self, request: &CopyRequest, progress: &Progress) -> Result<Copied, FsError> {
        let CopyRequest { source, staging, regroup, .. } = request;
        let cannot_create = self.cannot("create", staging);
        let blocked = |error: FsError, stat: &Stat| error.blocked_by(source.names().collect(), stat);

        let dir = match self.open(source) {
            Ok(dir) => dir,
            // The look comes before the second try, so that no chmod can slip in between unnoticed.
            Err(_) => self.stat(source).and_then(|stat| self.open(source).map_err(|error| blocked(error, &stat)))?,
        };
        let stat = dir.stat().map_err(self.cannot("look at", source))?;
        let from = WALKER.top(dir);
        let top = self.make_parent(staging)?.open_or_make(staging.name(), 0o700).map_err(&cannot_create)?;
        let pool_path = staging.child(&format!("{RESERVED}-links"));
        let pool = WALKER.top(top.open_or_make(pool_path.name(), 0o700).map_err(&cannot_create)?);
        let to = WALKER.top(top);

        let copied = TreeCopier::new(self, *regroup, pool, progress).copy(&from, &stat, &to);
        // The source's loss explains any other error.
        self.confirm_source(source, &from, stat.inode)?;
        let warnings = copied?;
        self.clear(&pool_path)?;

        let top = to.dir().map_err(&cannot_create)?;
        let permissions = request.permissions.or(Access::of_copy(&stat, *regroup).into());
        metadata::finish(&top, &stat, permissions).map_err(|error| {
            blocked(self.call_failed(&format!("set {permissions} on the copy of"), source, error), &stat)
        })?;
        Ok(Copied { inode: top.stat().map_err(&cannot_create)?.inode, warnings })
    }

    /// A reclaim starts with a rename, so a source that is still in its place was whole throughout.
    fn confirm_source(&self, path: &ExportPath, source: &Folder, inode: u64) -> Result<(), FsError> {
        if self.find(path)? != (Found::Directory { inode }) {
            let message = format!("the source {} vanished while it was being copied", self.server_path(path));
            return Err(FsError::new(Errno::ENOENT, message));
        }
        // A server may give a new directory the inode number of a removed one, whose handle is then stale.
        match source.dir().and_then(|dir| dir.open_dir(".".as_ref())) {
            Err(Errno::ESTALE) => Err(self.cannot("copy", path)(Errno::ESTALE)),
            _ => Ok(()),
        }
    }
}
