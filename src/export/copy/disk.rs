//! Rule 19: a disk is copied under its lock, or by the server in one call.

use nix::errno::Errno;

use super::pass::{Copied, Pass};
use crate::{
    export::{disks::DiskLock, error::FsError, root::Export},
    model::paths::export_path::ExportPath,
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

    /// Comes after it, and says whether its copy counts.
    pub(super) fn confirm_lock(
        &self,
        source: &ExportPath,
        lock: Option<DiskLock>,
        copied: Result<Copied, FsError>,
    ) -> Result<Copied, FsError> {
        let Some(lock) = lock else { return copied };
        let explained =
            |error: FsError| if error.errno == Errno::EBUSY { self.cannot_copy_disk(source, &lock) } else { error };
        let mut copied = copied.map_err(explained)?;
        if let DiskLock::Held(image) = &lock
            && !image.is_unchanged().map_err(self.cannot("look at the disk in", source))?
        {
            let cause = format!("the disk {} was written to while it was being copied", self.server_path(source));
            return Err(FsError::new(Errno::EBUSY, cause));
        }
        // Either way the image is of one moment.
        copied.summary.source_changed = false;
        Ok(copied)
    }
}
