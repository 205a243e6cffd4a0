//! The export: opens its root, finds paths below it, and names them in errors as the server does.

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use nix::{errno::Errno, sys::statfs::NFS_SUPER_MAGIC, unistd};

use super::{
    dir::{Dir, Stat, is_obstructed},
    error::{FsError, advice, our_identity},
    write_gate::WriteGate,
};
use crate::model::{
    paths::{address::Address, export_path::ExportPath, found::Found},
    text::shell_word,
};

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

impl Export {
    /// It cannot write until it is given a gate.
    pub fn new(path: PathBuf, address: Address, accept_local: bool) -> Self {
        let mount = Mount { path, address, accept_local, nfs_device: AtomicU64::new(u64::MAX) };
        Self { mount: Arc::new(mount), gate: WriteGate::new(|| false) }
    }

    pub fn behind(&self, gate: WriteGate) -> Self {
        Self { mount: self.mount.clone(), gate }
    }

    pub(super) fn mount_path(&self) -> &Path {
        &self.mount.path
    }

    pub fn server_path(&self, path: &ExportPath) -> String {
        self.mount.address.server_path(path)
    }

    /// Opens each directory on the way, which makes the client ask the server instead of its cache.
    pub(super) fn descend(&self, path: &ExportPath) -> Result<nix::Result<Dir>, FsError> {
        Ok(path.names().try_fold(self.root()?, |dir, name| dir.open_dir(name.as_ref())))
    }

    pub(super) fn open(&self, path: &ExportPath) -> Result<Dir, FsError> {
        self.descend(path)?.map_err(self.cannot("open", path))
    }

    pub(super) fn look_up(&self, path: &ExportPath) -> Result<nix::Result<Stat>, FsError> {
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

    /// Whether the entry that stopped a copy is still as it was. False if it cannot be reached, and for other errors.
    pub fn is_unchanged(&self, error: &FsError) -> bool {
        let Some(blocker) = &error.blocker else { return false };
        let Ok(root) = self.root() else { return false };
        let mut names = blocker.path.iter();
        let name = names.next_back().unwrap_or(".".as_ref());
        let now = names.try_fold(root, |dir, name| dir.open_dir(name)).and_then(|parent| parent.stat_entry(name));
        now.is_ok_and(|now| blocker.is_same(&now))
    }

    /// Opened anew for each job, so that an export that was unmounted or replaced is noticed.
    pub(super) fn root(&self) -> Result<Dir, FsError> {
        let mount = &self.mount;
        let root = Dir::root(&mount.path, self.gate.clone()).map_err(|errno| self.unusable(errno))?;
        if mount.accept_local {
            return Ok(root);
        }
        let device = root.stat().map_err(|errno| self.unusable(errno))?.device;
        if device != mount.nfs_device.load(Relaxed) {
            if root.filesystem().map_err(|errno| self.unusable(errno))?.filesystem_type() != NFS_SUPER_MAGIC {
                let message = format!(
                    "MOUNT_PATH {} is not NFS, so data put there would not be on {}",
                    mount.path.display(),
                    mount.address
                );
                let fix = "Mount the export there, or set LOCAL_EXPORT=true if this machine is the server";
                return Err(FsError::new(Errno::EMEDIUMTYPE, message).with_fix(fix));
            }
            mount.nfs_device.store(device, Relaxed);
        }
        Ok(root)
    }

    pub(super) fn unusable(&self, errno: Errno) -> FsError {
        if !matches!(errno, Errno::ENOENT | Errno::ENOTDIR) {
            return self.cannot_reach("open", Path::new(""), errno);
        }
        let (path, address) = (self.mount.path.display(), &self.mount.address);
        FsError::new(errno, format!("MOUNT_PATH {path} is not a directory")).with_fix(format!("Mount {address} there"))
    }

    pub(super) fn cannot<'a>(&'a self, action: &'a str, path: &'a ExportPath) -> impl Fn(Errno) -> FsError + 'a {
        move |errno| {
            let advice =
                (errno == Errno::EACCES).then(|| self.closed_door(path)).flatten().unwrap_or_else(|| advice(errno));
            FsError::new(errno, format!("cannot {action} {}: {}", self.server_path(path), errno.desc()))
                .with_fix(advice)
        }
    }

    /// For a path inside a volume, which may be any bytes.
    pub(super) fn cannot_reach(&self, action: &str, path: &Path, errno: Errno) -> FsError {
        FsError::new(errno, format!("cannot {action} {}: {}", self.shown(path), errno.desc())).with_fix(advice(errno))
    }

    pub(super) fn shown(&self, path: &Path) -> String {
        Path::new(&self.mount.address.path).join(path).components().as_path().display().to_string()
    }

    /// Describes the deepest directory above `path` that we can see, which is the one that shut us out.
    fn closed_door(&self, path: &ExportPath) -> Option<String> {
        let mut above = path.ancestors().chain([ExportPath::default()]);
        let (door, stat) = above.find_map(|door| Some((self.server_path(&door), self.look_up(&door).ok()?.ok()?)))?;
        let us = if unistd::geteuid().is_root() { 65534 } else { unistd::geteuid().as_raw() };
        Some(format!(
            "{door} has owner {}:{} and mode {:04o}. {}, and root_squash maps root to 65534. On the server, run \
             `chown {us} {}` and give that owner full access, or run as root and export with no_root_squash",
            stat.uid,
            stat.gid,
            stat.mode,
            our_identity(),
            shell_word(&door)
        ))
    }
}
