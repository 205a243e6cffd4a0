//! All filesystem I/O. Every call blocks, is relative to the export's open root, and follows no symlink.

mod copy;
mod crew;
mod dir;
mod directories;
mod erase;
#[cfg(feature = "failpoints")]
mod failpoints;
mod fault;
mod fence;
mod measure;
mod probe;
mod records;
#[cfg(test)]
mod tests;
mod threads;

use std::{
    collections::BTreeSet,
    path::PathBuf,
    sync::{Arc, atomic::AtomicU64},
};

use nix::errno::Errno;

use self::dir::Dir;
pub use self::{
    copy::CopyOrder, dir::Stat, erase::Erased, fault::Fault, fence::Fence, measure::Pace, records::Stamp,
    threads::Threads,
};
use crate::model::{
    address::Address,
    path::{ExportPath, RESERVED, SNAPSHOTS},
    reclaim::Found,
};

/// What a long job has done so far.
#[derive(Default)]
pub struct Progress {
    pub files: AtomicU64,
    pub bytes: AtomicU64,
}

#[derive(Clone)]
pub struct Export {
    mount: Arc<Mount>,
    fence: Fence,
}

struct Mount {
    path: PathBuf,
    address: Address,
    accept_local: bool,
    /// The device that was last seen to be NFS.
    nfs_device: AtomicU64,
}

/// The errors of a lookup that met a file, a symlink or another mount.
fn is_obstructed(errno: Errno) -> bool {
    matches!(errno, Errno::ENOTDIR | Errno::ELOOP | Errno::EXDEV)
}

impl Export {
    /// It cannot write until it is given a fence.
    pub fn new(path: PathBuf, address: Address, accept_local: bool) -> Self {
        let mount = Mount { path, address, accept_local, nfs_device: AtomicU64::new(u64::MAX) };
        Self { mount: Arc::new(mount), fence: Fence::new(|| false) }
    }

    pub fn behind(&self, fence: Fence) -> Self {
        Self { mount: self.mount.clone(), fence }
    }

    pub fn server_path(&self, path: &ExportPath) -> String {
        self.mount.address.server_path(path)
    }

    /// Opens each directory on the way, which makes the client ask the server instead of its cache.
    fn descend(&self, path: &ExportPath) -> Result<nix::Result<Dir>, Fault> {
        Ok(path.names().try_fold(self.root()?, |dir, name| dir.open_dir(name.as_ref())))
    }

    fn open(&self, path: &ExportPath) -> Result<Dir, Fault> {
        self.descend(path)?.map_err(self.cannot("open", path))
    }

    fn look_up(&self, path: &ExportPath) -> Result<nix::Result<Stat>, Fault> {
        let parent = self.descend(&path.parent())?;
        Ok(parent.and_then(|parent| if path.is_root() { parent.stat() } else { parent.stat_dir(path.name().as_ref()) }))
    }

    pub fn stat(&self, path: &ExportPath) -> Result<Stat, Fault> {
        self.look_up(path)?.map_err(self.cannot("look at", path))
    }

    pub fn find(&self, path: &ExportPath) -> Result<Found, Fault> {
        match self.look_up(path)? {
            Ok(stat) => Ok(Found::Directory { inode: stat.inode }),
            Err(Errno::ENOENT) => Ok(Found::Nothing),
            Err(errno) if is_obstructed(errno) => Ok(Found::Other),
            Err(errno) => Err(self.cannot("look at", path)(errno)),
        }
    }

    /// The directories that lie beside the explained ones, or beside their parents.
    pub fn strays(&self, explained: &BTreeSet<ExportPath>) -> Result<Vec<ExportPath>, Fault> {
        let parents: BTreeSet<_> = explained.iter().flat_map(ExportPath::ancestors).collect();
        let (mut strays, mut unread) = (Vec::new(), vec![ExportPath::default()]);
        while let Some(parent) = unread.pop() {
            for path in self.subdirectories(&parent)? {
                if !explained.contains(&path) && ![RESERVED, SNAPSHOTS, "lost+found"].contains(&path.name()) {
                    if parents.contains(&path) { &mut unread } else { &mut strays }.push(path);
                }
            }
        }
        Ok(strays)
    }

    /// One whose name is not UTF-8 is named approximately.
    fn subdirectories(&self, path: &ExportPath) -> Result<Vec<ExportPath>, Fault> {
        let dir = self.open(path)?;
        let entries = dir.entries().and_then(Iterator::collect::<nix::Result<Vec<_>>>);
        let directories =
            entries.map_err(self.cannot("list", path))?.into_iter().filter(|entry| dir.is_directory(entry));
        Ok(directories.map(|entry| path.child(&entry.name.to_string_lossy())).collect())
    }
}
