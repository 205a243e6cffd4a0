//! Rule 19: a disk is copied under its lock, or by the server in one call, or by the node that has the lock.

use nix::errno::Errno;

use super::{
    job::Route,
    pass::{Copied, Pass, Purpose},
    room::Lack,
};
use crate::{
    export::{
        disks::DiskLock,
        error::FsError,
        node_files::{Asking, RESERVE_PERCENT},
        root::Export,
    },
    model::{csi::disk::IMAGE, paths::export_path::ExportPath, settings::permissions::Permissions},
};

impl Export {
    /// Comes before the pass.
    pub(super) fn lock_for(
        &self,
        pass: &mut Pass,
        source: &ExportPath,
        needs_lock: bool,
    ) -> Result<Option<DiskLock>, FsError> {
        let lock = needs_lock.then(|| self.lock_disk(source)).transpose()?;
        if matches!(lock, Some(DiskLock::NoImage)) {
            return Err(self.no_image(source));
        }
        pass.has_disk = needs_lock;
        pass.must_reflink = !matches!(lock, None | Some(DiskLock::Held(_)));
        Ok(lock)
    }

    /// Comes after it, on the export of the copy. Returns a copy that counts.
    pub(super) fn finish_disk(
        &self,
        pass: &Pass,
        (source, staging): (&ExportPath, &ExportPath),
        lock: Option<DiskLock>,
        copied: Result<Copied, FsError>,
    ) -> Result<Copied, FsError> {
        let (from, Some(lock)) = (pass.from, lock) else { return copied };
        let disk = from.server_path(source);
        let mut copied = match (copied, &lock) {
            (Err(FsError { errno: Errno::EBUSY, .. }), DiskLock::InUse) => self.copy_by_node(pass, source, staging)?,
            (Err(FsError { errno: Errno::EBUSY, .. }), DiskLock::Unfenced(why)) => {
                let cause = format!(
                    "the disk {disk} cannot be locked, since {why}, and the server cannot clone a file in one call"
                );
                return Err(FsError::new(Errno::EBUSY, cause)
                    .with_fix("Put hard, and the server's highest nfsvers, in the chart's nfs.mountOptions"));
            }
            (copied, _) => copied?,
        };
        if let DiskLock::Held(image) = &lock
            && !image.is_unchanged().map_err(from.cannot("look at the disk in", source))?
        {
            return Err(FsError::new(
                Errno::EBUSY,
                format!("the disk {disk} was written to while it was being copied"),
            ));
        }
        // In each way the image is of one moment.
        copied.summary.source_changed = false;
        Ok(copied)
    }

    fn copy_by_node(&self, failed: &Pass, source: &ExportPath, staging: &ExportPath) -> Result<Copied, FsError> {
        let from = failed.from;
        self.clear(staging)?;
        let asking = Asking::in_turn(from, source)?;
        let folder = asking.ask(failed.progress).map_err(|error| match error.errno {
            Errno::ENOSPC | Errno::EDQUOT => from.no_room(&from.server_path(source), RESERVE_PERCENT, Lack::Bytes),
            _ => error,
        })?;
        let mut pass = Pass::new(Purpose::Clone, from, failed.progress);
        (pass.has_disk, pass.may_lose_owners) = (true, true);
        if !std::ptr::eq(self, from) {
            let route = Route {
                source: &folder,
                staging,
                work: staging,
                is_between_exports: true,
                permissions: Permissions::default(),
                previous: None,
                notes: None,
                aside: None,
            };
            return self.make_pass(&pass, route);
        }
        // It is renamed, because a server before NFS 4.2 would send all of its holes as zeros.
        let inode = self.make_staging(staging)?;
        let (copy, cannot) = (self.open(staging)?, self.cannot("put the node's copy in", staging));
        self.open(&folder)?.rename(IMAGE.as_ref(), &copy, IMAGE.as_ref()).map_err(&cannot)?;
        copy.chmod(self.disk_directory_mode()).map_err(&cannot)?;
        let image = copy.stat_afresh(IMAGE.as_ref()).map_err(&cannot)?;
        pass.count_entry();
        pass.count_made(&image);
        pass.count_new(&image);
        Ok(Copied { inode, summary: pass.summary() })
    }
}
