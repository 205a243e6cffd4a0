//! Walks a tree of any shape with a bounded number of descriptors, and bounded memory.
//!
//! A walk is recursive, and many threads may each be hundreds of directories deep. Two budgets bound what their
//! ancestors hold meanwhile:
//!
//! - **Descriptors.** A folder that gets no permit is closed while the walk is below it, and reopened by its path.
//! - **Wide folders**, which hold a page of names and perhaps an open listing. One that gets no permit waits for one.
//!   A single chain of nested folders may overdraw this budget, so some thread can always go on.

use std::{
    ffi::OsStr,
    iter,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use nix::errno::Errno;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};

use super::{
    budget::{Budget, Permit},
    dir::{Dir, Entry, is_obstructed},
    entry_path::EntryPath,
    walk_pool::WalkPool,
};

/// Bounds the stack of a walk.
pub const MAX_DEPTH: usize = 256;
/// A folder with more entries than this is wide.
const NARROW: usize = 16;
const WIDE_FOLDERS: usize = 128;

/// The budgets that all walks of one kind share.
pub struct Walker {
    threads: WalkPool,
    descriptors: Budget,
    wide_folders: Budget,
    overdraft: Budget,
}

impl Walker {
    /// Folders stay open on at most `percent` of the descriptors that this process may have, of which this walker
    /// gets one of so many `parts`.
    pub fn new(threads: usize, percent: usize, parts: usize) -> Self {
        let limit = getrlimit(Resource::Nofile).current.and_then(|limit| usize::try_from(limit).ok());
        Self::with_budgets(threads, limit.unwrap_or(usize::MAX) / 100 * percent / parts.max(1), WIDE_FOLDERS)
    }

    pub(super) fn with_budgets(threads: usize, descriptors: usize, wide_folders: usize) -> Self {
        Self {
            threads: WalkPool::new(threads),
            descriptors: Budget::new(descriptors),
            wide_folders: Budget::new(wide_folders),
            overdraft: Budget::new(1),
        }
    }

    /// The top of a walk always stays open.
    pub fn top(&self, dir: Dir) -> Folder<'_> {
        Folder::new(self, None, dir, Keep::Open { _permit: None })
    }
}

/// What becomes of a folder's descriptor while the walk is below it.
enum Keep<'a> {
    Open { _permit: Option<Permit<'a>> },
    Closed { inode: u64 },
}

struct Descriptor {
    dir: Option<Arc<Dir>>,
    /// The subfolders that are being walked now.
    children: usize,
}

/// A directory that a walk is in or below.
pub struct Folder<'a> {
    pub path: EntryPath,
    /// Zero for the top.
    pub depth: usize,
    walker: &'a Walker,
    parent: Option<&'a Folder<'a>>,
    keep: Keep<'a>,
    descriptor: Mutex<Descriptor>,
    is_overdrawn: AtomicBool,
    /// While this folder overdraws the budget of wide folders, one folder below it may do so too.
    overdraft: Budget,
}

impl<'a> Folder<'a> {
    fn new(walker: &'a Walker, parent: Option<&'a Self>, dir: Dir, keep: Keep<'a>) -> Self {
        Self {
            path: dir.path.clone(),
            depth: parent.map_or(0, |parent| parent.depth + 1),
            walker,
            parent,
            keep,
            descriptor: Mutex::new(Descriptor { dir: Some(Arc::new(dir)), children: 0 }),
            is_overdrawn: AtomicBool::new(false),
            overdraft: Budget::new(1),
        }
    }

    /// Goes down into `dir`, which is an entry of this folder.
    pub fn enter(&'a self, dir: Dir) -> nix::Result<Self> {
        let keep = match self.walker.descriptors.try_acquire() {
            Some(permit) => Keep::Open { _permit: Some(permit) },
            None => Keep::Closed { inode: dir.stat()?.inode },
        };
        let mut descriptor = self.descriptor.lock();
        descriptor.children += 1;
        if matches!(self.keep, Keep::Closed { .. }) {
            descriptor.dir = None;
        }
        Ok(Self::new(self.walker, Some(self), dir, keep))
    }

    /// The open directory, which the caller drops before it goes deeper. If the folder was closed, and has since been
    /// removed, moved or replaced, the error is `ESTALE`.
    pub fn dir(&self) -> nix::Result<Arc<Dir>> {
        if let Some(dir) = self.descriptor.lock().dir.clone() {
            return Ok(dir);
        }
        let dir = match self.reopen() {
            Err(errno) if errno == Errno::ENOENT || is_obstructed(errno) => return Err(Errno::ESTALE),
            dir => Arc::new(dir?),
        };
        if matches!(self.keep, Keep::Closed { inode } if inode != dir.stat()?.inode) {
            return Err(Errno::ESTALE);
        }
        let mut descriptor = self.descriptor.lock();
        if descriptor.children == 0 {
            descriptor.dir = Some(dir.clone());
        }
        Ok(dir)
    }

    /// Opens the path from the nearest ancestor that is open.
    fn reopen(&self) -> nix::Result<Dir> {
        let mut names: Vec<&OsStr> = vec![self.path.name()];
        for ancestor in self.ancestors() {
            let open = ancestor.descriptor.lock().dir.clone();
            if let Some(open) = open {
                let mut dir = open.open_below(names.into_iter().rev())?;
                dir.path = self.path.clone();
                return Ok(dir);
            }
            names.push(ancestor.path.name());
        }
        Err(Errno::EBADF)
    }

    fn ancestors(&self) -> impl Iterator<Item = &'a Self> {
        iter::successors(self.parent, |folder| folder.parent)
    }

    /// Stops at the first error. The outer result is the listing's, and the inner one a visit's.
    pub fn visit<E: Send>(&self, visit: impl Fn(&Entry) -> Result<(), E> + Sync) -> nix::Result<Result<(), E>> {
        let mut rest = self.dir()?.entries()?.fuse();
        let first = rest.by_ref().take(NARROW + 1).collect::<nix::Result<Vec<_>>>()?;
        let _permit = (first.len() > NARROW).then(|| self.wait_for_wide_permit());
        self.walker.threads.visit_these(first.into_iter().map(Ok).chain(rest), visit)
    }

    fn wait_for_wide_permit(&self) -> Permit<'a> {
        let overdrawn = self.ancestors().find(|folder| folder.is_overdrawn.load(Relaxed));
        let overdraft = overdrawn.map_or(&self.walker.overdraft, |folder| &folder.overdraft);
        loop {
            if let Some(permit) = self.walker.wide_folders.try_acquire() {
                return permit;
            }
            if let Some(permit) = overdraft.try_acquire() {
                self.is_overdrawn.store(true, Relaxed);
                return permit;
            }
            thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for Folder<'_> {
    fn drop(&mut self) {
        if let Some(parent) = self.parent {
            parent.descriptor.lock().children -= 1;
        }
    }
}
