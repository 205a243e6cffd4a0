//! Rule 2: is the mount path the export, and does it answer?

use std::path::Path;

use nix::sys::statfs::NFS_SUPER_MAGIC;

use super::{dir::Stat, error::FsError, root::Export, write_gate::WriteGate};
use crate::model::paths::export_path::{ExportPath, RESERVED};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExportStatus {
    pub size: u64,
    pub free: u64,
    /// `server:/path`, if the mount is NFS.
    pub source: Option<String>,
}

/// The source of the mount that holds `path`, from the text of `/proc/self/mountinfo`.
fn source_of(path: &Path, mountinfo: &str) -> Option<String> {
    let unescaped = |field: &str| field.replace("\\040", " ").replace("\\134", "\\");
    let mounts = mountinfo.lines().filter_map(|line| {
        let (mount, filesystem) = line.split_once(" - ")?;
        let below = path.strip_prefix(unescaped(mount.split(' ').nth(4)?)).ok()?;
        Some((below, unescaped(filesystem.split(' ').nth(1)?)))
    });
    // Of two mounts at one place, the later one is on top.
    let (below, source) = mounts.rev().min_by_key(|(below, _)| below.components().count())?;
    Some(if below.as_os_str().is_empty() { source } else { Path::new(&source).join(below).display().to_string() })
}

impl Export {
    /// Asks the server, and changes nothing.
    pub fn inspect(&self) -> Result<ExportStatus, FsError> {
        let root = self.root()?;
        let filesystem = root.filesystem().and_then(|found| root.stat_dir(".".as_ref()).and(Ok(found)));
        let filesystem = filesystem.map_err(|errno| self.unusable(errno))?;
        let bytes =
            |blocks: u64| blocks.saturating_mul(u64::try_from(i128::from(filesystem.block_size())).unwrap_or(0));
        let source = || {
            source_of(&self.mount_path().canonicalize().ok()?, &std::fs::read_to_string("/proc/self/mountinfo").ok()?)
        };
        Ok(ExportStatus {
            size: bytes(filesystem.blocks()),
            free: bytes(filesystem.blocks_available()),
            source: (filesystem.filesystem_type() == NFS_SUPER_MAGIC).then(source).flatten(),
        })
    }

    /// Makes a small file at the root, and removes it. Returns who the server takes us for.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_source_is_that_of_the_nearest_mount() {
        let mountinfo = "1 0 8:1 / / rw - ext4 /dev/sda rw\n\
                         2 1 0:9 / /mnt/my\\040nas rw - nfs old:/a rw\n\
                         3 2 0:9 / /mnt/my\\040nas rw shared:1 - nfs4 nas:/srv rw";
        assert_eq!(source_of(Path::new("/mnt/my nas"), mountinfo).as_deref(), Some("nas:/srv"));
        assert_eq!(source_of(Path::new("/mnt/my nas/k8s"), mountinfo).as_deref(), Some("nas:/srv/k8s"));
    }
}
