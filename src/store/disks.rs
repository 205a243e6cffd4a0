//! The operations on a disk's image.

use std::time::Duration;

use super::{handle::Store, locks::PathGuard};
use crate::{
    export::{DiskLock, Fitted, Fitting, FsError},
    model::{
        csi::{disk::Disk, node_files::Stop},
        paths::export_path::ExportPath,
    },
};

const LOCK_PAUSE: Duration = Duration::from_millis(500);

pub async fn check_room(store: &Store, directory: &ExportPath, disk: Disk, size: &str) -> Result<(), FsError> {
    let directory = directory.clone();
    let bytes = disk.image_bytes(size);
    store.mount.run(move |export| export.check_room_for_disk(&directory, disk, bytes)).await
}

pub async fn check_image(store: &Store, directory: &ExportPath) -> Result<(), FsError> {
    let directory = directory.clone();
    store.mount.run(move |export| export.check_image(&directory)).await
}

/// Gives the image at least `size`, and reserves its space unless the disk is thin.
pub async fn fit(
    store: &Store,
    guard: &PathGuard<'_>,
    directory: &ExportPath,
    disk: Disk,
    size: &str,
    fitting: Fitting,
) -> Result<Fitted, FsError> {
    debug_assert!(guard.covers(directory));
    let directory = directory.clone();
    let bytes = disk.image_bytes(size);
    store.mount.run(move |export| export.fit_disk(&directory, disk, bytes, fitting)).await
}

pub async fn try_lock(store: &Store, directory: &ExportPath) -> Result<DiskLock, FsError> {
    let directory = directory.clone();
    store.mount.run(move |export| export.lock_disk(&directory)).await
}

pub async fn is_attached(store: &Store, directory: &ExportPath) -> Result<bool, FsError> {
    let directory = directory.clone();
    store.mount.run(move |export| export.is_attached(&directory)).await
}

/// The notes of the nodes on which the disk has stopped. It also erases what an earlier request for a copy has left.
pub async fn look_after(store: &Store, directory: &ExportPath) -> Result<Vec<Stop>, FsError> {
    let directory = directory.clone();
    store.mount.run(move |export| export.look_after_disk(&directory)).await
}

pub async fn forget_stop(store: &Store, directory: &ExportPath, stop: &Stop) -> Result<(), FsError> {
    let note = directory.child(&Stop::file(&stop.node));
    store.mount.run(move |export| export.remove_file(&note)).await
}

/// Waits until no node has the disk. A node writes its last data after the pods have ended, and only then lets go.
pub async fn await_lock(store: &Store, directory: &ExportPath) -> Result<DiskLock, FsError> {
    loop {
        match try_lock(store, directory).await? {
            DiskLock::InUse => tokio::time::sleep(LOCK_PAUSE).await,
            lock => return Ok(lock),
        }
    }
}
