//! A block device, as sysfs shows it. Only reading its data opens it, which could wait for a hung server.

use std::{
    fs::{self, File, OpenOptions},
    io,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::PathBuf,
};

use nix::libc::O_DIRECT;

use super::error::{Result, cannot};
use crate::export::MountEntry;

const PAGE_BYTES: usize = 4096;

#[derive(Clone)]
pub struct BlockDevice {
    pub name: String,
}

impl BlockDevice {
    /// Those that a folder of sysfs names.
    pub fn listed_in(folder: &str) -> Result<impl Iterator<Item = Self> + use<>> {
        let entries = fs::read_dir(folder).map_err(cannot("list the block devices"))?;
        Ok(entries.filter_map(|entry| Some(Self { name: entry.ok()?.file_name().into_string().ok()? })))
    }

    pub fn attribute(&self, name: &str) -> Option<String> {
        Some(fs::read_to_string(format!("/sys/block/{}/{name}", self.name)).ok()?.trim().to_owned())
    }

    pub fn path(&self) -> PathBuf {
        PathBuf::from("/dev").join(&self.name)
    }

    pub fn sectors(&self) -> u64 {
        self.attribute("size").and_then(|sectors| sectors.parse().ok()).unwrap_or(0)
    }

    pub fn sectors_written(&self) -> u64 {
        self.attribute("stat").and_then(|fields| fields.split_whitespace().nth(6)?.parse().ok()).unwrap_or(0)
    }

    pub fn bytes(&self) -> u64 {
        self.sectors().saturating_mul(512)
    }

    /// A test for the mounts of the device's filesystem, or of its node in `/dev`.
    pub fn is_source(&self) -> impl Fn(&MountEntry) -> bool + use<> {
        let (number, node) = (self.attribute("dev"), format!("/{}", self.name));
        move |mount| Some(&mount.device) == number.as_ref() || mount.filesystem.ends_with("tmpfs") && mount.root == node
    }

    pub fn open(&self) -> Result<File> {
        OpenOptions::new().read(true).write(true).open(self.path()).map_err(cannot(format!("open {:?}", self.path())))
    }

    pub fn reader(&self) -> io::Result<Reader> {
        Ok(Reader {
            device: OpenOptions::new().read(true).custom_flags(O_DIRECT).open(self.path())?,
            buffer: Vec::new(),
        })
    }

    pub fn is_readable(&self) -> bool {
        self.reader().is_ok_and(|mut reader| reader.read(0, PAGE_BYTES).is_ok())
    }
}

/// Reads past the device's own cache.
pub struct Reader {
    device: File,
    buffer: Vec<u8>,
}

impl Reader {
    pub fn read(&mut self, offset: u64, length: usize) -> io::Result<&[u8]> {
        self.buffer.resize(length + PAGE_BYTES, 0);
        let start = self.buffer.as_ptr().align_offset(PAGE_BYTES);
        let aligned = &mut self.buffer[start..start + length];
        self.device.read_exact_at(aligned, offset).map(|()| &*aligned)
    }
}
