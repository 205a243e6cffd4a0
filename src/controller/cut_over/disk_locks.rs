//! Rule 19: a cut-over makes its last changes while it holds the lock of each disk.

use std::{pin::pin, time::Duration};

use parking_lot::Mutex;
use tokio::time::timeout;

use crate::{
    controller::replies::Replies,
    export::DiskLock,
    model::{error::ReconcileError, kubernetes::objects::Volume, paths::export_path::ExportPath},
    store::{disks, handle::Store},
};

const USUAL_DETACH: Duration = Duration::from_secs(1);

pub struct DiskLocks<'a> {
    store: &'a Store,
    directories: Vec<ExportPath>,
    held: Mutex<Vec<DiskLock>>,
}

impl<'a> DiskLocks<'a> {
    /// For those of the volumes that are disks. None is locked yet.
    pub fn of<'v>(store: &'a Store, volumes: impl IntoIterator<Item = (&'v Volume, &'v ExportPath)>) -> Self {
        let disks = volumes.into_iter().filter(|(volume, _)| volume.spec.disk.is_some());
        Self { store, directories: disks.map(|(_, path)| path.clone()).collect(), held: Mutex::default() }
    }

    /// For a plan, if a lock would not show that a node has let go.
    pub async fn warning(&self) -> Result<Option<String>, ReconcileError> {
        for directory in &self.directories {
            if let DiskLock::Unfenced(why) = disks::try_lock(self.store, directory).await? {
                return Ok(Some(format!(
                    "Warning: the disk cannot be locked, since {why}. If its node is slow to detach it, the last writes \
                     may stay behind. Stop its pods well beforehand, or put nfsvers=4.1 in that export's mountOptions."
                )));
            }
        }
        Ok(None)
    }

    /// Returns whether we hold every lock now.
    pub async fn try_all(&self) -> Result<bool, ReconcileError> {
        for directory in &self.directories {
            match disks::try_lock(self.store, directory).await? {
                DiskLock::InUse | DiskLock::Unfenced(_) => return Ok(false),
                lock => self.held.lock().push(lock),
            }
        }
        Ok(true)
    }

    pub async fn await_all(&self, replies: &Replies) -> Result<(), ReconcileError> {
        for directory in &self.directories {
            let mut waiting = pin!(disks::await_lock(self.store, directory));
            let lock = match timeout(USUAL_DETACH, &mut waiting).await {
                Ok(lock) => lock?,
                Err(_) => {
                    let disk = self.store.server_path(directory);
                    replies
                        .advise(format!("Waiting for a node to detach the disk {disk}, whose lock it still holds."))
                        .await;
                    waiting.await?
                }
            };
            self.held.lock().push(lock);
        }
        Ok(())
    }

    pub fn release(&self) {
        self.held.lock().clear();
    }
}
