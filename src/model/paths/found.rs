//! The answer to looking at a path on the export.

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
