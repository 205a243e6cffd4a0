//! The answer to looking at a path on the export.

use super::export_path::ExportPath;

/// What is at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    Directory {
        inode: u64,
    },
    Nothing,
    /// A file, a symlink or another mount, at the path or on the way to it.
    Other,
}

/// The name that a reclaim has given a volume's directory, as found on the export.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RenamedTo {
    Archived(ExportPath),
    ForErasing,
}
