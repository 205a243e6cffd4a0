//! The export: opens its root, finds paths below it, and names them in errors as the server does.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use nix::{errno::Errno, sys::statfs::NFS_SUPER_MAGIC};
use parking_lot::Mutex;

use super::{
    advice,
    dir::{Call, CallError, Dir, Stat, is_obstructed},
    entry_path::EntryPath,
    error::FsError,
    walkers::Walkers,
    write_gate::{WriteGate, WritesInFlight},
};
use crate::model::{
    acting::Acting,
    backups::call::Place,
    paths::{
        address::Address,
        export_path::{ExportPath, RESERVED, name_bytes},
        found::Found,
        names::{ARRIVAL_FOLDER, CUT_OVER_FOLDER, PIN_FOLDER, QUOTA_FOLDER},
    },
    text::abridged,
};

const MAX_SHOWN_BYTES: usize = 400;
/// The folders at the root that hold our own files, and no data of a volume.
pub(super) const OWN_FOLDERS: [&str; 5] = [RESERVED, ARRIVAL_FOLDER, CUT_OVER_FOLDER, PIN_FOLDER, QUOTA_FOLDER];

#[derive(Clone)]
pub struct Export {
    mount: Arc<Mount>,
    walkers: Arc<Walkers>,
    gate: WriteGate,
    acting: Acting,
}

struct Mount {
    path: PathBuf,
    address: Address,
    accept_local: bool,
    /// The device that was last seen to be NFS.
    nfs_device: AtomicU64,
    in_flight: WritesInFlight,
    /// The disks of which a job is asking a node for a copy.
    asked: Mutex<BTreeSet<ExportPath>>,
}

pub(super) fn os_name(name: &str) -> OsString {
    OsString::from_vec(name_bytes(name))
}

impl Export {
    /// The export is read-only until `behind` gives it a gate.
    pub fn new(path: PathBuf, address: Address, accept_local: bool) -> Self {
        let mount = Mount {
            path,
            address,
            accept_local,
            nfs_device: AtomicU64::new(u64::MAX),
            in_flight: WritesInFlight::default(),
            asked: Mutex::default(),
        };
        Self {
            mount: Arc::new(mount),
            walkers: Walkers::for_one_of(1).into(),
            gate: WriteGate::new(|| false),
            acting: Acting::default(),
        }
    }

    /// Leaves this export its part of the descriptors that `count` exports share. Earlier clones keep the whole.
    pub fn one_of(self, count: usize) -> Self {
        Self { walkers: Walkers::for_one_of(count).into(), ..self }
    }

    pub fn with_acting(self, acting: Acting) -> Self {
        Self { acting, ..self }
    }

    pub fn acting(&self) -> Acting {
        self.acting
    }

    pub(super) fn acts_as_owners(&self) -> bool {
        self.acting == Acting::AsOwner
    }

    /// A write counts on the export that it is made on, whichever export the gate came from.
    pub fn behind(&self, gate: WriteGate) -> Self {
        Self { gate: gate.counting_in(&self.mount.in_flight), ..self.clone() }
    }

    /// Waits until no write is in flight on this export. If every gate is closed by then, no write can follow.
    pub async fn settled(&self) {
        self.mount.in_flight.ended().await;
    }

    pub(super) fn asked(&self) -> &Mutex<BTreeSet<ExportPath>> {
        &self.mount.asked
    }

    pub(super) fn walkers(&self) -> &Walkers {
        &self.walkers
    }

    pub fn gate(&self) -> &WriteGate {
        &self.gate
    }

    pub(super) fn mount_path(&self) -> &Path {
        &self.mount.path
    }

    /// How the backup worker finds what has this path and inode.
    pub fn place_of(&self, path: &ExportPath, inode: u64) -> Place {
        let Mount { path: mount_path, address, accept_local, .. } = &*self.mount;
        Place {
            mount_path: mount_path.clone(),
            address: address.clone(),
            accepts_local: *accept_local,
            path: path.to_string(),
            inode,
        }
    }

    pub fn server_path(&self, path: &ExportPath) -> String {
        self.mount.address.server_path(path)
    }

    /// The root, on the way to `path`. We act as owners for the sake of volumes, and never in our own folders.
    pub(super) fn root_for(&self, path: &ExportPath) -> Result<Dir, FsError> {
        let is_own = path.names().next().is_some_and(|top| OWN_FOLDERS.contains(&top));
        let root = self.root()?;
        Ok(if self.acts_as_owners() && !is_own { root.acting_as_owners() } else { root })
    }

    /// Opens each directory on the way, which makes the client ask the server instead of its cache.
    pub(super) fn descend(&self, path: &ExportPath) -> Result<nix::Result<Dir>, FsError> {
        Ok(path.names().try_fold(self.root_for(path)?, |dir, name| dir.open_dir(&os_name(name))))
    }

    pub(super) fn open(&self, path: &ExportPath) -> Result<Dir, FsError> {
        self.descend(path)?.map_err(self.cannot("open", path))
    }

    pub(super) fn look_up(&self, path: &ExportPath) -> Result<nix::Result<Stat>, FsError> {
        let parent = self.descend(&path.parent())?;
        Ok(parent
            .and_then(|parent| if path.is_root() { parent.stat() } else { parent.stat_dir(&os_name(path.name())) }))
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

    /// Rule 2. The root is opened anew for each job, so that an export that was unmounted or replaced is noticed.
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
                let fix =
                    "Mount the export there, or set localExport (LOCAL_EXPORT=true) if this machine is the server";
                return Err(FsError::new(Errno::EMEDIUMTYPE, message).with_fix(fix));
            }
            mount.nfs_device.store(device, Relaxed);
        }
        Ok(root)
    }

    pub(super) fn unusable(&self, errno: Errno) -> FsError {
        if !matches!(errno, Errno::ENOENT | Errno::ENOTDIR) {
            return self.cannot_reach("open", &EntryPath::default(), errno);
        }
        let path = self.mount.path.display();
        let address = &self.mount.address;
        FsError::new(errno, format!("MOUNT_PATH {path} is not a directory"))
            .with_fix(format!("Mount {address} there, or correct mountPath (MOUNT_PATH)"))
    }

    /// Makes the error of a call on `path`, with the best fix that a look at its parents gives.
    pub(super) fn cannot<'a>(&'a self, action: &'a str, path: &'a ExportPath) -> impl Fn(Errno) -> FsError + 'a {
        move |errno| self.call_failed(action, path, errno.into())
    }

    pub(super) fn call_failed(&self, action: &str, path: &ExportPath, error: CallError) -> FsError {
        let diagnosis = match (error.errno, error.call) {
            (Errno::EACCES, Call::Other) => self.closed_ancestor(path),
            (Errno::EPERM, Call::Other) => self.sticky_parent(path),
            _ => None,
        };
        let cause = format!("cannot {action} {}: {}", self.server_path(path), error.errno.desc());
        FsError::new(error.errno, cause).with_fix(diagnosis.unwrap_or_else(|| advice::general(error, self.acting)))
    }

    /// Makes the error of a call on an entry inside a volume.
    pub(super) fn cannot_reach(&self, action: &str, path: &EntryPath, error: impl Into<CallError>) -> FsError {
        let error = error.into();
        let cause = format!("cannot {action} {}: {}", self.entry_on_server(path), error.errno.desc());
        FsError::new(error.errno, cause).with_fix(advice::general(error, self.acting))
    }

    /// A long path loses its middle, so that an event has room for the fix.
    pub(super) fn entry_on_server(&self, path: &EntryPath) -> String {
        let whole = Path::new(&self.mount.address.path).join(path.to_path_buf());
        abridged(&whole.components().as_path().to_string_lossy(), MAX_SHOWN_BYTES)
    }

    /// The deepest directory above `path` that we can see is the one that shut us out.
    fn closed_ancestor(&self, path: &ExportPath) -> Option<String> {
        path.ancestors().chain([ExportPath::default()]).find_map(|ancestor| {
            let stat = self.look_up(&ancestor).ok()?.ok()?;
            Some(advice::closed_directory(&self.server_path(&ancestor), &stat, self.acting))
        })
    }

    fn sticky_parent(&self, path: &ExportPath) -> Option<String> {
        let parent = self.descend(&path.parent()).ok()?.ok()?;
        let entry = parent.stat_entry(path.name().as_ref()).ok()?;
        advice::sticky_parent(&self.server_path(&path.parent()), &parent.stat().ok()?, &entry)
    }
}
