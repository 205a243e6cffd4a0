//! A full filesystem may refuse even a rename, since the new name needs room in its directory.

use nix::{errno::Errno, sys::stat::SFlag};

use super::{dir::Dir, error::FsError, root::Export};
use crate::model::paths::export_path::ExportPath;

const ROOM_BYTES: u64 = 1 << 20;
const MAX_DEPTH: usize = 32;

/// Removes files until `freed` is enough. What cannot be removed is left for the erase to report.
fn remove_some(dir: &Dir, depth: usize, freed: &mut u64) {
    for entry in dir.entries().into_iter().flatten().map_while(Result::ok) {
        if *freed >= ROOM_BYTES {
            return;
        }
        match dir.stat_entry(&entry.name) {
            Ok(stat) if stat.kind == SFlag::S_IFREG && dir.unlink(&entry.name).is_ok() => {
                *freed += stat.allocated.max(1)
            }
            Ok(stat) if stat.kind == SFlag::S_IFDIR && depth < MAX_DEPTH && !dir.holds_snapshots(&entry.name) => {
                dir.open_dir(&entry.name).iter().for_each(|below| remove_some(below, depth + 1, freed));
            }
            _ => {}
        }
    }
}

impl Export {
    /// The inner error is the one of an export that has no room for the rename.
    pub fn rename_if_room(
        &self,
        from: &ExportPath,
        inode: u64,
        to: &ExportPath,
    ) -> Result<Result<(), FsError>, FsError> {
        match self.rename(from, inode, to) {
            Err(error) if matches!(error.errno, Errno::ENOSPC | Errno::EDQUOT) => Ok(Err(error)),
            renamed => renamed.map(Ok),
        }
    }

    /// Renames a directory whose erase an administrator has ordered, after removing as many of its files as that takes.
    /// This is the one exception to rule 7: without it, a full export could never be freed.
    pub fn rename_making_room(&self, from: &ExportPath, inode: u64, to: &ExportPath) -> Result<(), FsError> {
        while let Err(full) = self.rename_if_room(from, inode, to)? {
            let dir = self.open(from)?;
            let mut freed = 0;
            if dir.stat().is_ok_and(|stat| stat.inode == inode) {
                remove_some(&dir, 0, &mut freed);
            }
            if freed == 0 {
                return Err(full.with_fix(
                    "Removing its files has not made room either. If the server's snapshots hold the space, delete \
                     some of those. Then delete what is left of this directory",
                ));
            }
        }
        Ok(())
    }
}
