//! Whether the filesystem behind the export enforces project quotas.

use nix::errno::Errno;
use rustix::thread::{CapabilitySet, capabilities};

use crate::export::calls::{self, Attributes};
use crate::{
    export::{error::FsError, mount_table::Mounted, root::Export},
    model::{
        paths::export_path::ExportPath,
        quota::unfit::{Filesystem, Unfit, filesystem_named},
    },
};

/// Without `FSETID`, XFS would take the setgid bit from each file that gets a project.
fn has_capabilities() -> bool {
    let needed = CapabilitySet::SYS_ADMIN | CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER | CapabilitySet::FSETID;
    capabilities(None).is_ok_and(|held| held.effective.contains(needed))
}

impl Export {
    /// Asks the kernel, since ext4 shows a limit in `statfs` even where it only counts.
    pub fn fitness(&self) -> Result<Result<Filesystem, Unfit>, FsError> {
        let root = self.root()?;
        let mounted = Mounted::at(self.mount_path());
        let filesystem = match filesystem_named(mounted.filesystem.as_deref().unwrap_or("an unknown filesystem")) {
            Ok(_) if !has_capabilities() => return Ok(Err(Unfit::NotPermitted)),
            Ok(_) if !calls::has_quotactl() => return Ok(Err(Unfit::OldKernel)),
            Ok(filesystem) => filesystem,
            Err(unfit) => return Ok(Err(unfit)),
        };
        let device = mounted.device.unwrap_or_default();
        let ask = || {
            Ok(match calls::counts_and_enforces(root.file())? {
                (false, _) if filesystem == Filesystem::Ext4 => Err(Unfit::NoFeatures { device }),
                (_, false) => Err(Unfit::NotEnforcing { device }),
                // Reading a project's quota takes the same right as setting it.
                _ => match calls::quota(root.file(), 0).and(Attributes::of(root.file()))?.project {
                    0 => Ok(filesystem),
                    id => Err(Unfit::InProject(id)),
                },
            })
        };
        match ask() {
            Err(Errno::EPERM) => Ok(Err(Unfit::NotPermitted)),
            asked => asked.map_err(self.cannot("ask for the quotas of", &ExportPath::default())),
        }
    }
}
