//! What `ls` and `cp` ask for, and what they are sent.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{
    error::{Explain, Retry},
    paths::export_path::{ExportPath, PathError, name_bytes},
    text::quoted,
};

/// A path inside a snapshot or an archive. It travels as bytes, since its names may be in any encoding.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<u8>", into = "Vec<u8>")]
pub struct InnerPath(pub ExportPath);

impl TryFrom<Vec<u8>> for InnerPath {
    type Error = PathError;

    fn try_from(bytes: Vec<u8>) -> Result<Self, PathError> {
        ExportPath::of_typed(&bytes).map(Self)
    }
}

impl From<InnerPath> for Vec<u8> {
    fn from(path: InnerPath) -> Self {
        Vec::from_iter(path.0.names().map(name_bytes)).join(&b'/')
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reading {
    pub id: String,
    pub path: InnerPath,
    pub export: Option<String>,
    /// For `cp`: the entry itself, with its data and all that is below it. Otherwise only what a folder lists.
    pub is_whole: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FileKind {
    File,
    Directory,
    Symlink,
    /// A pipe, a socket or a device.
    Special,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileEntry {
    /// The number of folders between it and the entry that was asked for.
    pub depth: usize,
    pub name: Vec<u8>,
    pub kind: FileKind,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub size: u64,
    pub modified_at: Option<Timestamp>,
    pub target: Option<Vec<u8>>,
}

/// A folder comes before its entries, and a file before its data.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Piece {
    Entry(Box<FileEntry>),
    /// Of the last file. What is never sent is zeros.
    Data {
        offset: u64,
        base64: String,
    },
}

/// Why the files of a snapshot or an archive cannot be looked at.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BrowseError {
    #[error("{0} is of a disk, which is one image and has no files to list")]
    Disk(String),
    #[error("{id} has nothing at {}", quoted(.path))]
    NoSuchPath { id: String, path: String },
}

impl Explain for BrowseError {
    fn fix(&self) -> Option<String> {
        Some(match self {
            Self::Disk(id) => format!(
                "Make a new claim of the same class with the annotation nfs-provisioner/restore-from: \"{id}\", mount \
                 that in a pod, and take the files from there"
            ),
            Self::NoSuchPath { id, .. } => format!(
                "The path starts at the volume's top, and no symlink in it is followed. `nfs-provisioner ls {id}` lists \
                 that top"
            ),
        })
    }

    fn retry(&self) -> Retry {
        Retry::AfterChange
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_bytes_and_cannot_leave_its_tree() {
        let path = InnerPath::try_from(b"/./a b//\xff\n\x1b/".to_vec()).unwrap();
        let sent: InnerPath = serde_json::from_str(&serde_json::to_string(&path).unwrap()).unwrap();
        assert_eq!(Vec::from(sent), b"a b/\xff\n\x1b");
        for bytes in [&b"a/../b"[..], b"a\0.", &[b'a'; 256], &b"a/".repeat(3000)] {
            assert!(serde_json::from_value::<InnerPath>(bytes.into()).is_err(), "{bytes:?}");
        }
    }
}
