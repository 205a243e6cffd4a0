//! Asks whether the export answers, how full it is, and whether we may write on it.

use nix::sys::statfs::NFS_SUPER_MAGIC;

use super::{dir::Stat, error::FsError, mount_table::Mounted, root::Export, write_gate::WriteGate};
use crate::model::paths::export_path::{ExportPath, RESERVED};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExportStatus {
    pub size: u64,
    pub free: u64,
    /// `server:/path`, if the mount is NFS.
    pub source: Option<String>,
    /// The mount's options that make it see other nodes' changes late, such as `nocto` or `acdirmax=600`.
    pub caching_options: Vec<String>,
}

impl Export {
    /// Asks the server, and changes nothing.
    pub fn inspect(&self) -> Result<ExportStatus, FsError> {
        let root = self.root()?;
        let filesystem = root.filesystem().and_then(|found| root.stat_dir(".".as_ref()).and(Ok(found)));
        let filesystem = filesystem.map_err(|errno| self.unusable(errno))?;
        let bytes =
            |blocks: u64| blocks.saturating_mul(u64::try_from(i128::from(filesystem.block_size())).unwrap_or(0));
        let is_nfs = filesystem.filesystem_type() == NFS_SUPER_MAGIC;
        let mounted = if is_nfs { Mounted::at(self.mount_path()) } else { Mounted::default() };
        Ok(ExportStatus {
            size: bytes(filesystem.blocks()),
            free: bytes(filesystem.blocks_available()),
            source: mounted.source,
            caching_options: mounted.caching_options,
        })
    }

    /// Makes a small file at the root, and removes it. The file's owner is the user that the server takes us for.
    pub fn probe_write(&self) -> Result<Stat, FsError> {
        let root = self.behind(WriteGate::new(|| true)).root()?;
        let path = ExportPath::default().child(&format!("{RESERVED}-probe-{}", uuid::Uuid::new_v4()));
        let file = root.create(path.name().as_ref(), 0o600).map_err(self.cannot("create", &path))?;
        let written = file.write(|mut file| std::io::Write::write_all(&mut file, b"probe")).and_then(|()| file.stat());
        let closed = file.close();
        root.unlink(path.name().as_ref()).map_err(self.cannot("remove", &path))?;
        closed.and(written).map_err(self.cannot("write", &path))
    }
}
