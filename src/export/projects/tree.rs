//! Puts the files of a directory in its project, while its tenant may be changing them.
//!
//! The kernel refuses to rename a file into a directory that passes on another project. So every file gets the id
//! first, and only then do the directories begin to pass it on.

use std::{
    collections::{HashMap, HashSet},
    ffi::OsStr,
    hash::{BuildHasher, RandomState},
};

use nix::{errno::Errno, sys::time::TimeSpec};
use parking_lot::Mutex;

use super::directory::{ProjectDir, failed};
use crate::{
    export::calls::Attributes,
    export::{
        dir::{Dir, Entry, Handle, Stat, is_obstructed},
        walk::{Folder, MAX_DEPTH, Walker},
    },
    model::quota::{amount::Amount, status::Refusal},
};

const DESCRIPTOR_PERCENT: usize = 50;
/// Bounds the memory for files of which only some links have been seen. Further ones stay outside the project.
const MAX_PARTLY_SEEN: usize = 200_000;
/// A directory that is renamed during a pass can be missed, so passes go on until one finds nothing to do.
const MAX_LAST_PASSES: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    /// Changes nothing.
    Survey,
    GiveIds,
    /// Looks at files only in the directories that it changes.
    Inherit,
    /// Takes everything out of the project.
    Leave,
}

#[derive(Default)]
struct Tally {
    size: Amount,
    changes: u64,
    uncounted: u64,
    /// The links that have been seen of each file, by its inode and ctime. Any new or renamed link changes the ctime.
    partly_seen: HashMap<(u64, TimeSpec), HashSet<u64>>,
}

struct Walk {
    pass: Pass,
    id: u32,
    hasher: RandomState,
    tally: Mutex<Tally>,
}

/// An entry that has gone, or has become something else, is passed over. So is another mount.
fn unless_gone<T>(result: nix::Result<T>) -> Result<Option<T>, Refusal> {
    match result {
        Err(errno) if matches!(errno, Errno::ENOENT | Errno::ESTALE) || is_obstructed(errno) => Ok(None),
        result => result.map(Some).map_err(failed),
    }
}

impl Walk {
    /// Returns whether the handle's attributes have had to change.
    fn enrol(&self, handle: &Handle, attributes: Attributes, is_directory: bool) -> nix::Result<bool> {
        let wanted = match self.pass {
            Pass::Survey => attributes,
            Pass::GiveIds => attributes.in_project(self.id, attributes.passes_project_on()),
            Pass::Inherit => attributes.in_project(self.id, is_directory),
            Pass::Leave => attributes.in_project(0, false),
        };
        if wanted == attributes {
            return Ok(false);
        }
        match handle.change("project", "".as_ref(), || wanted.set(handle.file())) {
            // It is immutable.
            Err(Errno::EPERM) if handle.is_immutable() => self.tally.lock().uncounted += 1,
            set => set.map(|()| self.tally.lock().changes += 1)?,
        }
        Ok(true)
    }

    fn count(&self, stat: &Stat) {
        let size = &mut self.tally.lock().size;
        *size = Amount { bytes: size.bytes.saturating_add(stat.allocated), inodes: size.inodes + 1 };
    }

    /// A file with a link elsewhere may be another volume's, so it counts only when its last link is seen.
    fn is_last_link(&self, parent: u64, name: &OsStr, stat: &Stat) -> bool {
        let tally = &mut *self.tally.lock();
        let key = (stat.inode, stat.changed);
        if tally.partly_seen.len() >= MAX_PARTLY_SEEN && !tally.partly_seen.contains_key(&key) {
            tally.uncounted += 1;
            return false;
        }
        let seen = tally.partly_seen.entry(key).or_default();
        seen.insert(self.hasher.hash_one((parent, name)));
        seen.len() as u64 == stat.links && tally.partly_seen.remove(&key).is_some()
    }

    fn file(&self, dir: &Dir, parent: u64, name: &OsStr) -> nix::Result<()> {
        let Some(file) = dir.open_regular(name)? else { return Ok(()) };
        let stat = file.stat()?;
        let attributes = Attributes::of(file.file())?;
        if ![0, self.id].contains(&attributes.project) {
            self.tally.lock().uncounted += 1;
        } else if stat.links <= 1 || self.is_last_link(parent, name, &stat) {
            self.count(&stat);
            self.enrol(&file, attributes, false)?;
        }
        Ok(())
    }

    fn folder(&self, folder: &Folder) -> Result<(), Refusal> {
        let Some(dir) = unless_gone(folder.dir())? else { return Ok(()) };
        let stat = dir.stat().map_err(failed)?;
        let attributes = Attributes::of(dir.file()).map_err(failed)?;
        if ![0, self.id].contains(&attributes.project) {
            return Err(Refusal::HasOtherProject(attributes.project));
        }
        self.count(&stat);
        let keeps_id = self.pass == Pass::Leave && folder.depth == 0;
        let has_changed = !keeps_id && self.enrol(&dir, attributes, true).map_err(failed)?;
        drop(dir);
        let visit = |entry: &Entry| {
            let Some(dir) = unless_gone(folder.dir())? else { return Ok(()) };
            if !dir.is_directory(entry) {
                let is_wanted = has_changed || self.pass != Pass::Inherit;
                return if is_wanted {
                    unless_gone(self.file(&dir, stat.inode, &entry.name)).map(drop)
                } else {
                    Ok(())
                };
            }
            if folder.depth >= MAX_DEPTH {
                return Err(Refusal::TooDeep);
            }
            let below = unless_gone(dir.open_dir(&entry.name).and_then(|below| folder.enter(below)))?;
            drop(dir);
            below.map_or(Ok(()), |below| self.folder(&below))
        };
        unless_gone(folder.visit(visit))?.unwrap_or(Ok(()))
    }
}

impl ProjectDir {
    fn walk(&self, pass: Pass, id: u32) -> Result<Tally, Refusal> {
        let walk = Walk { pass, id, hasher: RandomState::new(), tally: Mutex::default() };
        let mut top = self.dir.open_dir(".".as_ref()).map_err(failed)?;
        top.path = self.dir.path.clone();
        walk.folder(&Walker::new(0, DESCRIPTOR_PERCENT, 1).top(top))?;
        Ok(walk.tally.into_inner())
    }

    /// What the directory would bring to a project. Fails if it cannot be one.
    pub fn survey(&self) -> Result<Amount, Refusal> {
        self.walk(Pass::Survey, self.id).map(|tally| tally.size)
    }

    /// The top keeps its id to the last, and has stopped passing it on, so that an interrupted leave is known as one.
    pub fn leave(&mut self) -> Result<(), Refusal> {
        self.join(self.id)?;
        self.walk(Pass::Leave, self.id)?;
        self.join(0).map(|()| self.id = 0)
    }

    /// Returns the number of files that have had to stay outside the project.
    pub fn enrol_files(&self, id: u32) -> Result<u64, Refusal> {
        let Tally { uncounted, partly_seen, .. } = self.walk(Pass::GiveIds, id)?;
        let uncounted = uncounted + partly_seen.len() as u64;
        drop(partly_seen);
        for _ in 0..MAX_LAST_PASSES {
            if self.walk(Pass::Inherit, id)?.changes == 0 {
                return Ok(uncounted);
            }
        }
        Err(Refusal::Failed("its directories keep changing while they are counted".into()))
    }
}
