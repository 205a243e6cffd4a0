//! The entries of a backup as `restic ls` lists them, and the patterns by which restic is told of one.

use jiff::Timestamp;
use serde::Deserialize;

use crate::model::{
    acting::Owner,
    commands::files::{FileEntry, FileKind},
    paths::export_path::{ExportPath, name_bytes},
};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Node {
    /// From the top, with a leading slash. The line that describes the restic snapshot has none.
    pub path: String,
    name: String,
    #[serde(rename = "type")]
    kind: String,
    uid: u32,
    gid: u32,
    /// As Go has it.
    mode: u32,
    size: u64,
    mtime: Option<Timestamp>,
}

impl Node {
    pub fn owner(&self) -> Owner {
        Owner { uid: self.uid, gid: self.gid }
    }

    pub fn is_directory(&self) -> bool {
        self.kind == "dir"
    }
}

impl From<Node> for FileEntry {
    fn from(Node { name, kind, uid, gid, mode, size, mtime, .. }: Node) -> Self {
        let kind = match &*kind {
            "file" => FileKind::File,
            "dir" => FileKind::Directory,
            "symlink" => FileKind::Symlink,
            _ => FileKind::Special,
        };
        let special = [(23, 0o4000), (22, 0o2000), (20, 0o1000)].map(|(place, bit)| (mode >> place & 1) * bit);
        let mode = mode & 0o777 | special.iter().sum::<u32>();
        Self { depth: 0, name: name.into_bytes(), kind, mode, uid, gid, size, modified_at: mtime, target: None }
    }
}

/// A path as restic takes it.
pub fn from_top(path: &ExportPath) -> Vec<u8> {
    [b"/".to_vec(), Vec::from_iter(path.names().map(name_bytes)).join(&b'/')].concat()
}

/// A path as restic lists it, with a replacement character for each byte that is not UTF-8.
pub fn as_listed(path: &[u8]) -> String {
    let parts = path.utf8_chunks().map(|chunk| chunk.valid().to_owned() + &"\u{fffd}".repeat(chunk.invalid().len()));
    parts.collect()
}

/// The pattern that means this path and no other.
pub fn pattern_for(path: &ExportPath) -> Vec<u8> {
    from_top(path)
        .into_iter()
        .flat_map(|byte| b"\\*?[".contains(&byte).then_some(b'\\').into_iter().chain([byte]))
        .collect()
}
