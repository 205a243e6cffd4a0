//! Answers questions from the listings of directories.

use std::collections::BTreeSet;

use super::{error::FsError, root::Export};
use crate::model::paths::export_path::{ExportPath, RESERVED, SNAPSHOTS};

impl Export {
    /// The directories that lie beside the explained ones, or beside their parents.
    pub fn strays(&self, explained: &BTreeSet<ExportPath>) -> Result<Vec<ExportPath>, FsError> {
        let parents: BTreeSet<_> = explained.iter().flat_map(ExportPath::ancestors).collect();
        let (mut strays, mut unread) = (Vec::new(), vec![ExportPath::default()]);
        while let Some(parent) = unread.pop() {
            for path in self.subdirectories(&parent)? {
                if !explained.contains(&path) && ![RESERVED, SNAPSHOTS, "lost+found"].contains(&path.name()) {
                    if parents.contains(&path) { &mut unread } else { &mut strays }.push(path);
                }
            }
        }
        Ok(strays)
    }

    /// One whose name is not UTF-8 is named approximately.
    fn subdirectories(&self, path: &ExportPath) -> Result<Vec<ExportPath>, FsError> {
        let dir = self.open(path)?;
        let entries = dir.entries().and_then(Iterator::collect::<nix::Result<Vec<_>>>);
        let directories =
            entries.map_err(self.cannot("list", path))?.into_iter().filter(|entry| dir.is_directory(entry));
        Ok(directories.map(|entry| path.child(&entry.name.to_string_lossy())).collect())
    }
}
