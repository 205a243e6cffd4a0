//! The operations on a disk's image.

use std::time::Duration;

use super::{handle::Store, locks::PathGuard};
use crate::{
    export::{DiskLock, Fitted, Fitting, FsError},
    model::{csi::disk::Disk, paths::export_path::ExportPath},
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

/// Waits until no node has the disk. A node writes its last data after the pods have ended, and only then lets go.
pub async fn await_lock(store: &Store, directory: &ExportPath) -> Result<DiskLock, FsError> {
    loop {
        match try_lock(store, directory).await? {
            DiskLock::InUse => tokio::time::sleep(LOCK_PAUSE).await,
            lock => return Ok(lock),
        }
    }
}
