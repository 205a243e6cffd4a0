//! All filesystem I/O. Every call blocks, is relative to the export's open root, and follows no symlink.

mod copy;
mod dir;
mod directories;
mod erase;
mod error;
#[cfg(feature = "failpoints")]
mod failpoints;
mod measure;
mod probe;
mod records;
#[cfg(test)]
mod tests;
mod threads;
mod walk_pool;
mod write_gate;

use std::{
    collections::BTreeSet,
    path::PathBuf,
    sync::{Arc, atomic::AtomicU64},
};

use nix::errno::Errno;

use self::dir::Dir;
use crate::model::paths::{
    address::Address,
    export_path::{ExportPath, RESERVED, SNAPSHOTS},
    found::Found,
};

pub use self::{
    copy::CopyRequest, dir::Stat, erase::Erased, error::FsError, measure::Pace, records::ChangeStamp, threads::Threads,
    write_gate::WriteGate,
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
    gate: WriteGate,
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
    /// It cannot write until it is given a gate.
    pub fn new(path: PathBuf, address: Address, accept_local: bool) -> Self {
        let mount = Mount { path, address, accept_local, nfs_device: AtomicU64::new(u64::MAX) };
        Self { mount: Arc::new(mount), gate: WriteGate::new(|| false) }
    }

    pub fn behind(&self, gate: WriteGate) -> Self {
        Self { mount: self.mount.clone(), gate }
    }

    pub fn server_path(&self, path: &ExportPath) -> String {
        self.mount.address.server_path(path)
    }

    /// Opens each directory on the way, which makes the client ask the server instead of its cache.
    fn descend(&self, path: &ExportPath) -> Result<nix::Result<Dir>, FsError> {
        Ok(path.names().try_fold(self.root()?, |dir, name| dir.open_dir(name.as_ref())))
    }

    fn open(&self, path: &ExportPath) -> Result<Dir, FsError> {
        self.descend(path)?.map_err(self.cannot("open", path))
    }

    fn look_up(&self, path: &ExportPath) -> Result<nix::Result<Stat>, FsError> {
        let parent = self.descend(&path.parent())?;
        Ok(parent.and_then(|parent| if path.is_root() { parent.stat() } else { parent.stat_dir(path.name().as_ref()) }))
    }

    pub fn stat(&self, path: &ExportPath) -> Result<Stat, FsError> {
        self.look_up(path)?.map_err(self.cannot("look at", path))
    }

    pub fn find(&self, path: &ExportPath) -> Result<Found, FsError> {
        match self.look_up(path)? {
            Ok(stat) => Ok(Found::Directory { inode: stat.inode }),
            Err(Errno::ENOENT) => Ok(Found::Nothing),
            Err(errno) if is_obstructed(errno) => Ok(Found::Other),
            Err(errno) => Err(self.cannot("look at", path)(errno)),
        }
    }

    /// The directories that lie beside the explained ones, or beside their parents.
    pub fn strays(&self, explained: &BTreeSet<ExportPath>) -> Result<Vec<ExportPath>, FsError> {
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
    fn subdirectories(&self, path: &ExportPath) -> Result<Vec<ExportPath>, FsError> {
        let dir = self.open(path)?;
        let entries = dir.entries().and_then(Iterator::collect::<nix::Result<Vec<_>>>);
        let directories =
            entries.map_err(self.cannot("list", path))?.into_iter().filter(|entry| dir.is_directory(entry));
        Ok(directories.map(|entry| path.child(&entry.name.to_string_lossy())).collect())
    }
}
