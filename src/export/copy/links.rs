//! Gives the names of a hard-linked file one copy.
//!
//! The copy is made in a pool, which is a directory so that memory does not grow with the tree, and each name is linked
//! to it. It gets its owner and mode only after the walk: the node's kernel (`fs.protected_hardlinks`) lets a process
//! without capabilities link another user's file only if it is writable, and neither setuid nor setgid.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::{OsStr, OsString},
    sync::Arc,
};

use nix::errno::Errno;
use parking_lot::{Condvar, Mutex};

use super::{metadata::Access, pass::Pass};
use crate::export::{
    dir::{Call, CallError, Dir, Entry, Handle, Stat},
    entry_path::EntryPath,
    nursery::Nursery,
    walk::Folder,
};

const MAX_EXAMPLES: usize = 64;

pub struct LinkPool<'a> {
    pool: Folder<'a>,
    /// Only where entries must be made by their owners. It is then the pool's directory too.
    pub nursery: Option<Nursery>,
    /// The inodes whose data is being copied now. Their other names wait, so that none is linked to half a file.
    filling: Mutex<BTreeSet<u64>>,
    filled: Condvar,
    /// One source file for each owner and group, to name if the server refuses them.
    examples: Mutex<BTreeMap<(u32, u32), (EntryPath, Stat)>>,
}

/// A pooled file could not get its owner or mode.
pub struct FinishError {
    pub error: CallError,
    /// A source file that has this owner.
    pub example: Option<Box<(EntryPath, Stat)>>,
}

/// The time tells a file from a later one that got its inode number. The rest is what `finish` needs.
fn pooled_name(source: &Stat, access: Access) -> OsString {
    let Access { uid, gid, mode } = access;
    format!("{}_{}.{}_{uid}_{gid}_{mode}", source.inode, source.modified.tv_sec(), source.modified.tv_nsec()).into()
}

fn access_in(pooled_name: &OsStr) -> Option<Access> {
    let mut numbers = pooled_name.to_str()?.split('_').skip(2).map(|number| number.parse().ok());
    Some(Access { uid: numbers.next()??, gid: numbers.next()??, mode: numbers.next()?? })
}

impl<'a> LinkPool<'a> {
    pub fn new(pool: Folder<'a>, nursery: Option<Nursery>) -> Self {
        Self { pool, nursery, filling: Mutex::default(), filled: Condvar::new(), examples: Mutex::default() }
    }

    /// Returns the name in the pool of the copy of `source`. For the first name of a file, `create` makes that copy, with
    /// its data and times, in the directory and under the name that it is given.
    pub fn fill(
        &self,
        source: &Handle,
        stat: &Stat,
        access: Access,
        create: impl FnOnce(&Dir, &OsStr) -> Result<(), CallError>,
    ) -> Result<OsString, CallError> {
        let pool = self.pool.dir()?;
        let pooled = pooled_name(stat, access);
        match self.alone_with(stat.inode, || create(&pool, &pooled)) {
            Ok(()) => self.remember(source, stat, access),
            Err(error) if error.errno == Errno::EEXIST => {}
            Err(error) => return Err(error),
        }
        Ok(pooled)
    }

    pub fn dir(&self) -> nix::Result<Arc<Dir>> {
        self.pool.dir()
    }

    /// Calls `make` for `name` in `to`, as the owner in `access` if the server would refuse us a chown.
    pub fn make<T>(
        &self,
        access: Access,
        to: &Dir,
        name: &OsStr,
        make: impl Fn(&Dir, &OsStr) -> nix::Result<T>,
    ) -> nix::Result<T> {
        match &self.nursery {
            Some(nursery) => nursery.make(access.owner(), to, name, make),
            None => make(to, name),
        }
    }

    /// Makes `name` in `to` a link to a file of the pool.
    pub fn link(&self, pooled: &OsStr, access: Access, to: &Dir, name: &OsStr) -> Result<(), CallError> {
        let pool = self.pool.dir()?;
        match self.make(access, to, name, |dir, name| dir.link(name, &pool, pooled)) {
            // The file has as many links as the server allows, so this name is its last, and takes the pool's link.
            Err(Errno::EMLINK) => {
                pool.open_file(pooled)?.set_permissions(access.into())?;
                Ok(pool.rename(pooled, to, name)?)
            }
            linked => linked.map_err(|errno| Call::Link.failed(errno)),
        }
    }

    fn alone_with<T>(&self, inode: u64, work: impl FnOnce() -> T) -> T {
        self.filled.wait_while(&mut self.filling.lock(), |filling| !filling.insert(inode));
        let result = work();
        self.filling.lock().remove(&inode);
        self.filled.notify_all();
        result
    }

    fn remember(&self, source: &Handle, stat: &Stat, access: Access) {
        let mut examples = self.examples.lock();
        if examples.len() < MAX_EXAMPLES {
            examples.entry((access.uid, access.gid)).or_insert_with(|| (source.path.clone(), *stat));
        }
    }

    /// Gives each pooled file its owner and mode, once all links are made. Closes the pool, which can then be erased.
    pub fn finish(self, pass: &Pass) -> Result<(), FinishError> {
        let finish_one = |entry: &Entry| {
            let Some(access) = access_in(&entry.name) else { return Ok(()) };
            let example = self.examples.lock().get(&(access.uid, access.gid)).cloned();
            let source = example.as_ref().map(|(path, _)| path.clone()).unwrap_or_default();
            let set = || pass.try_access(&self.pool.dir()?.open_file(&entry.name)?, access);
            if !set().map_err(|error| FinishError { error, example: example.map(Box::new) })? {
                pass.skipped.owners.add(source);
            }
            Ok(())
        };
        self.pool.visit(finish_one).map_err(|errno| FinishError { error: errno.into(), example: None })?
    }
}
