//! Looks at the first entries of a volume, to see whose they are.

use std::collections::VecDeque;

use nix::{errno::Errno, sys::stat::SFlag};

use super::{error::FsError, root::Export};
use crate::model::paths::export_path::{ExportPath, SNAPSHOTS};

/// An app's files are nearly all of one user, so a few near the top tell.
const ENTRIES: usize = 64;

impl Export {
    /// The first owner that is wanted, of the directory or of an entry in it. What cannot be read is passed over.
    pub fn find_owner(&self, path: &ExportPath, is_wanted: impl Fn(u32) -> bool) -> Result<Option<u32>, FsError> {
        let top = self.stat(path)?;
        if is_wanted(top.uid) {
            return Ok(Some(top.uid));
        }
        let mut folders = match self.descend(path)? {
            Err(Errno::EACCES) => return Ok(None),
            opened => VecDeque::from([opened.map_err(self.cannot("open", path))?]),
        };
        let mut left = ENTRIES;
        while let Some(folder) = folders.pop_front().filter(|_| left > 0) {
            let entries = folder.entries().into_iter().flatten().map_while(Result::ok);
            for entry in entries.filter(|entry| entry.name != SNAPSHOTS).take(left) {
                left -= 1;
                match folder.stat_entry(&entry.name) {
                    Ok(stat) if is_wanted(stat.uid) => return Ok(Some(stat.uid)),
                    Ok(stat) if stat.kind == SFlag::S_IFDIR => folders.extend(folder.open_dir(&entry.name)),
                    _ => {}
                }
            }
        }
        Ok(None)
    }
}
