//! Answers questions from the listings of directories.

use std::{collections::BTreeSet, os::unix::ffi::OsStrExt};

use nix::errno::Errno;

use super::{
    dir::is_obstructed,
    error::FsError,
    probe::is_probe,
    root::{Export, OWN_FOLDERS},
};
use crate::model::paths::{
    export_path::{ExportPath, SNAPSHOTS},
    names::{FETCH_FOLDER, SNAPSHOT_FOLDER},
};

impl Export {
    /// Whether `parent` lists both names, byte for byte. A server that ignores letter case or Unicode form finds a
    /// directory under many spellings but lists only one, so this proves that two spellings are two entries.
    pub fn lists_both(&self, parent: &ExportPath, one: &str, other: &str) -> Result<bool, FsError> {
        let entries = match self.descend(parent)?.and_then(|dir| dir.entries()) {
            Err(errno) if errno == Errno::ENOENT || is_obstructed(errno) => return Ok(false),
            entries => entries.map_err(self.cannot("list", parent))?,
        };
        let mut has_one = false;
        let mut has_other = false;
        for entry in entries {
            let name = entry.map_err(self.cannot("list", parent))?.name;
            if name == one {
                has_one = true;
            } else if name == other {
                has_other = true;
            }
            if has_one && has_other {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The directories that are not in `explained`, but lie beside one that is, or beside one of its ancestors.
    pub fn strays(&self, explained: &BTreeSet<ExportPath>) -> Result<Vec<ExportPath>, FsError> {
        let parents = explained.iter().flat_map(ExportPath::ancestors).collect();
        Ok(self.strays_and_files(explained, &parents)?.0)
    }

    /// What is not in `explained`, and lies at the root or in one of `parents`: the directories, and all else.
    pub fn strays_and_files(
        &self,
        explained: &BTreeSet<ExportPath>,
        parents: &BTreeSet<ExportPath>,
    ) -> Result<(Vec<ExportPath>, Vec<ExportPath>), FsError> {
        let mut strays = Vec::new();
        let mut files = Vec::new();
        let mut unread = vec![ExportPath::default()];
        while let Some(parent) = unread.pop() {
            let dir = self.open(&parent)?;
            for entry in dir.entries().map_err(self.cannot("list", &parent))? {
                let entry = entry.map_err(self.cannot("list", &parent))?;
                let path = parent.listed_child(entry.name.as_bytes());
                let is_known = explained.contains(&path)
                    || OWN_FOLDERS.contains(&path.name())
                    || is_probe(path.name())
                    || [FETCH_FOLDER, SNAPSHOT_FOLDER, SNAPSHOTS, "lost+found"].contains(&path.name());
                match is_known {
                    true => {}
                    false if !dir.is_directory(&entry) => files.push(path),
                    false if parents.contains(&path) => unread.push(path),
                    false => strays.push(path),
                }
            }
        }
        Ok((strays, files))
    }
}
