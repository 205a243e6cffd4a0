//! The small files that we keep beside the records: those that describe a snapshot, a cut-over or a move.

use std::io::{Read, Write};

use nix::{errno::Errno, sys::stat::SFlag, unistd::geteuid};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    dir::{Dir, errno, if_present, is_obstructed},
    error::FsError,
    root::Export,
};
use crate::model::{
    paths::export_path::{ExportPath, is_reserved},
    settings::permissions::Permissions,
};

/// A cut-over's file has each of its PVs twice.
const MAX_BYTES: u64 = 8 << 20;
/// A file that is stale this many times in a row is not being replaced: the export is stale.
const REOPENINGS: usize = 20;

fn read_whole(file: Dir) -> nix::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.file().take(MAX_BYTES).read_to_end(&mut bytes).map_err(errno)?;
    Ok(bytes)
}

impl Export {
    /// Makes a folder at the root in which every cluster may write, whichever user it comes as.
    pub fn make_common_folder(&self, name: &str) -> Result<(), FsError> {
        let made = self.root()?.open_or_make(name, 0o1777);
        made.map(drop).map_err(self.cannot("create", &ExportPath::default().child(name)))
    }

    /// Makes a folder that only we can list, or closes one that exists. One of another user's stays as it is.
    pub fn make_private_folder(&self, folder: &ExportPath) -> Result<(), FsError> {
        let made = self.make_parent(folder)?.open_or_make(folder.name(), 0o700);
        let close = |dir: Dir| if dir.stat()?.mode & 0o066 == 0 { Ok(()) } else { dir.chmod(0o700) };
        match made.and_then(close) {
            Err(Errno::EPERM | Errno::EOPNOTSUPP) => Ok(()),
            made => made.map_err(self.cannot("create", folder)),
        }
    }

    /// Lets a node mount what is in a private folder, if it knows the name. Nodes come as root, and so as we mostly do.
    pub fn let_nodes_pass(&self, folder: &ExportPath) -> Result<(), FsError> {
        if geteuid().is_root() {
            return Ok(());
        }
        self.set_permissions(folder, Permissions { mode: Some(0o711), ..Permissions::default() })
    }

    /// The names in a folder, if it exists. We give none that is not UTF-8.
    pub fn names_in(&self, folder: &ExportPath) -> Result<Vec<String>, FsError> {
        let entries = match self.descend(folder)?.and_then(|dir| dir.entries()?.collect::<nix::Result<Vec<_>>>()) {
            Err(errno) if errno == Errno::ENOENT || is_obstructed(errno) => Vec::new(),
            listed => listed.map_err(self.cannot("list", folder))?,
        };
        Ok(entries.into_iter().filter_map(|entry| entry.name.into_string().ok()).collect())
    }

    /// Whether `path` is a directory with something in it.
    pub fn has_entries(&self, path: &ExportPath) -> Result<bool, FsError> {
        match self.descend(path)?.and_then(|dir| dir.entries()?.next().transpose()) {
            Err(errno) if errno == Errno::ENOENT || is_obstructed(errno) => Ok(false),
            // Its owner has closed it, so it is in use.
            Err(Errno::EACCES) => Ok(true),
            first => Ok(first.map_err(self.cannot("list", path))?.is_some()),
        }
    }

    pub fn read_file(&self, path: &ExportPath) -> Result<Option<Vec<u8>>, FsError> {
        let read = self.descend(&path.parent())?.and_then(|folder| folder.read_newest(path.name(), read_whole));
        if_present(read).map_err(self.cannot("read", path))
    }

    /// Readers see the old file or the new one, never a part.
    pub fn write_file(&self, path: &ExportPath, bytes: &[u8]) -> Result<(), FsError> {
        let cannot = self.cannot("write", path);
        if bytes.len() as u64 > MAX_BYTES {
            return Err(cannot(Errno::EFBIG));
        }
        self.make_parent(path)?.replace_file(path.name(), bytes).map(drop).map_err(cannot)
    }

    /// Replaces any file at `to`, so both must be in folders of our own. A missing `from` counts as renamed.
    pub fn rename_file(&self, from: &ExportPath, to: &ExportPath) -> Result<(), FsError> {
        let cannot = self.cannot("rename", from);
        let is_ours = |path: &ExportPath| path.parent().names().any(|name| is_reserved(name.as_bytes()));
        if !is_ours(from) || !is_ours(to) {
            return Err(cannot(Errno::EINVAL));
        }
        let name = from.name().as_ref();
        let found = self.descend(&from.parent())?.and_then(|folder| Ok((folder.stat_afresh(name)?, folder)));
        let Some((stat, folder)) = if_present(found).map_err(&cannot)? else { return Ok(()) };
        if stat.kind != SFlag::S_IFREG {
            return Err(cannot(Errno::EINVAL));
        }
        match folder.rename(name, &self.make_parent(to)?, to.name().as_ref()) {
            // A request that was sent twice fails so, but also one whose target has lost its folder.
            Err(Errno::ENOENT) if folder.stat_afresh(name) == Err(Errno::ENOENT) => Ok(()),
            renamed => renamed.map_err(cannot),
        }
    }

    /// Also removes what an interrupted `write_file` has left.
    pub fn remove_file(&self, path: &ExportPath) -> Result<(), FsError> {
        let removed = self.descend(&path.parent())?.and_then(|folder| folder.remove_file(path.name()));
        if_present(removed).map(drop).map_err(self.cannot("remove", path))
    }
}

impl Dir {
    /// Reads a file that another machine may replace meanwhile. NFS then forgets the old one, even while it is open.
    pub(super) fn read_newest<T>(&self, name: &str, read: impl Fn(Self) -> nix::Result<T>) -> nix::Result<T> {
        let mut reads = (0..=REOPENINGS).map(|_| self.open_file(name.as_ref()).and_then(&read));
        reads.find(|read| !matches!(read, Err(Errno::ESTALE))).unwrap_or(Err(Errno::ESTALE))
    }

    /// What is not a regular file with such a value counts as absent.
    pub fn read_json<T: DeserializeOwned>(&self, name: &str) -> nix::Result<Option<T>> {
        if if_present(self.stat_entry(name.as_ref()))?.is_none_or(|stat| stat.kind != SFlag::S_IFREG) {
            return Ok(None);
        }
        Ok(if_present(self.read_newest(name, read_whole))?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    pub fn write_json(&self, name: &str, value: &impl Serialize) -> nix::Result<()> {
        self.replace_file(name, &serde_json::to_vec(value).map_err(errno)?).map(drop)
    }

    /// Returns the new file's inode.
    pub(super) fn replace_file(&self, name: &str, bytes: &[u8]) -> nix::Result<u64> {
        let draft = format!("{name}.new");
        let replace = || {
            let file = self.create_anew(&draft)?;
            let inode = file.stat()?.inode;
            file.write(|mut file| file.write_all(bytes)).and(file.close())?;
            self.rename(draft.as_ref(), self, name.as_ref()).map(|()| inode)
        };
        replace().inspect_err(|_| _ = self.unlink(draft.as_ref()))
    }

    /// Creates a file in the place of any that has this name.
    pub fn create_anew(&self, name: &str) -> nix::Result<Self> {
        let create = || self.create(name.as_ref(), 0o644);
        match create() {
            Err(Errno::EEXIST) => self.unlink(name.as_ref()).and_then(|()| create()),
            created => created,
        }
    }

    pub fn remove_file(&self, name: &str) -> nix::Result<()> {
        for name in [&format!("{name}.new"), name] {
            if self.stat_entry(name.as_ref()).err() != Some(Errno::ENOENT) {
                self.unlink(name.as_ref())?;
            }
        }
        Ok(())
    }
}
