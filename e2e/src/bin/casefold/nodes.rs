//! Finds the stored file behind an inode number, or behind any spelling of a name.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use fuser::INodeNo;
use nix::errno::Errno;
use nix::fcntl::{OFlag, open, readlinkat};
use nix::sys::stat::Mode;
use unicode_normalization::UnicodeNormalization;

/// The files that the kernel knows, by their inode numbers in the storage.
pub struct Nodes {
    /// Found by its path each time, since a rollback replaces it.
    root: PathBuf,
    known: Mutex<HashMap<u64, Node>>,
}

struct Node {
    /// Follows the file through renames, as an NFS handle does.
    handle: File,
    lookups: u64,
}

fn folded(name: &OsStr) -> Option<String> {
    Some(name.to_str()?.nfd().flat_map(char::to_lowercase).collect())
}

impl Nodes {
    pub fn new(root: PathBuf) -> Self {
        Self { root, known: Mutex::default() }
    }

    /// A path that leads to the file itself, even if that is a symlink.
    pub fn path(&self, inode: INodeNo) -> io::Result<PathBuf> {
        if inode == INodeNo::ROOT {
            return Ok(self.root.clone());
        }
        let known = self.known.lock().unwrap();
        Ok(format!("/proc/self/fd/{}", known.get(&inode.0).ok_or(Errno::ESTALE)?.handle.as_raw_fd()).into())
    }

    pub fn link_target(&self, inode: INodeNo) -> io::Result<PathBuf> {
        let known = self.known.lock().unwrap();
        Ok(readlinkat(&known.get(&inode.0).ok_or(Errno::ESTALE)?.handle, "")?.into())
    }

    /// The path of the entry that has this name in any spelling, or else of a new entry with this spelling.
    pub fn entry(&self, parent: INodeNo, name: &OsStr) -> io::Result<PathBuf> {
        let parent = self.path(parent)?;
        let exact = parent.join(name);
        let wanted = folded(name);
        if wanted.is_none() || exact.symlink_metadata().is_ok() {
            return Ok(exact);
        }
        let stored = fs::read_dir(parent)?.flatten().find(|entry| folded(&entry.file_name()) == wanted);
        Ok(stored.map_or(exact, |entry| entry.path()))
    }

    /// Counts a lookup of the file at `path`.
    pub fn remember(&self, path: &Path) -> io::Result<Metadata> {
        let handle = File::from(open(path, OFlag::O_PATH | OFlag::O_NOFOLLOW, Mode::empty())?);
        let metadata = handle.metadata()?;
        self.known.lock().unwrap().entry(metadata.ino()).or_insert(Node { handle, lookups: 0 }).lookups += 1;
        Ok(metadata)
    }

    pub fn forget(&self, inode: INodeNo, lookups: u64) {
        let mut known = self.known.lock().unwrap();
        let Some(node) = known.get_mut(&inode.0) else { return };
        node.lookups -= lookups;
        if node.lookups == 0 {
            known.remove(&inode.0);
        }
    }
}
