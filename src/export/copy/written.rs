//! Rule 22: tells what a move has written in its mirror from what somebody else has put there.
//!
//! An entry is ours only if a note says so, and it is still as we left it. Each pass notes again what it keeps.

use std::ffi::OsStr;

use nix::{errno::Errno, sys::stat::SFlag};

use super::notes::{Notes, written_note};
use crate::export::{
    dir::{Dir, Stat, is_obstructed},
    walk::{Folder, MAX_DEPTH, Walker},
};

pub struct Written<'a> {
    pub notes: &'a Notes,
    /// Not the pass's own, whose budgets the folders above may have used up.
    pub walker: Walker,
}

impl Written<'_> {
    /// Knows only of earlier passes.
    pub fn has(&self, entry: &Stat) -> nix::Result<bool> {
        Ok(self.notes.has(written_note(entry, true))? || self.notes.has(written_note(entry, false))?)
    }

    /// `gets_links`: the pool of hard links will yet change the entry's ctime.
    pub fn add(&self, entry: &Stat, gets_links: bool, effort: u64) -> nix::Result<()> {
        self.notes.add(written_note(entry, !gets_links), effort)
    }

    /// Removes as much of an entry as is ours. Returns whether that was all.
    pub fn remove(&self, dir: &Dir, name: &OsStr, stat: &Stat) -> nix::Result<bool> {
        if self.notes.is_first_pass() {
            return Ok(false);
        }
        self.remove_from(&self.walker.top(dir.open_dir(".".as_ref())?), name, stat)
    }

    fn remove_from(&self, folder: &Folder, name: &OsStr, stat: &Stat) -> nix::Result<bool> {
        let is_directory = stat.kind == SFlag::S_IFDIR;
        let remove = || {
            if is_directory && folder.depth < MAX_DEPTH {
                let below = folder.dir()?.open_dir(name)?;
                self.thin(&folder.enter(below)?)?;
            }
            if !self.has(stat)? {
                return Ok(false);
            }
            let dir = folder.dir()?;
            let remove = || if is_directory { dir.rmdir(name) } else { dir.unlink(name) };
            match remove() {
                // The folder has its source's mode, which may be read-only or sticky.
                Err(Errno::EACCES | Errno::EPERM) => {
                    dir.chmod(dir.stat()?.mode & !0o1000 | 0o700).and_then(|()| remove())
                }
                removed => removed,
            }
            .map(|()| true)
        };
        match remove() {
            Err(Errno::ENOTEMPTY | Errno::EEXIST | Errno::EACCES | Errno::EPERM) => Ok(false),
            Err(errno) if is_obstructed(errno) => Ok(false),
            removed => removed,
        }
    }

    fn thin(&self, folder: &Folder) -> nix::Result<()> {
        folder.visit(|entry| {
            let dir = folder.dir()?;
            dir.gate.check()?;
            if dir.holds_snapshots(&entry.name) {
                return Ok(());
            }
            let stat = dir.stat_afresh(&entry.name)?;
            drop(dir);
            self.remove_from(folder, &entry.name, &stat).map(drop)
        })?
    }
}
