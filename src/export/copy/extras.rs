//! Takes out of a mirror what its source does not have. What somebody else may have put there is set aside, not removed.

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    sync::Arc,
};

use nix::{errno::Errno, sys::stat::SFlag};
use parking_lot::Mutex;

use super::written::Written;
use crate::{
    export::dir::{Dir, Stat, if_present},
    model::paths::export_path::{ExportPath, MAX_NAME_BYTES},
};

/// Gives us the right to change a directory's entries, until the copy gives it its own mode again. The node's kernel
/// checks the sticky bit itself, whatever the server would allow.
pub fn unlock(parent: &Dir, name: &OsStr, stat: &Stat) -> nix::Result<()> {
    if stat.mode & 0o1700 == 0o700 { Ok(()) } else { parent.chmod_entry(name, stat.mode & !0o1000 | 0o700) }
}

pub enum Extras<'a> {
    /// Directories are moved to this one, which is erased after the pass.
    Remove(Arc<Dir>),
    SetAside {
        /// The directory that the mirror and the archive are in.
        parent: Dir,
        archive: ExportPath,
        /// What the group of its folders may do. Where we act as owners, each of them must be able to rename into it.
        group_bits: u32,
        /// Two threads must not choose one free name.
        turn: Mutex<()>,
        /// What we have written ourselves is removed all the same.
        written: Written<'a>,
    },
}

/// `name`, or `name` with a number, whichever is the first that is free or `fits`.
fn free_name(dir: &Dir, name: &OsStr, fits: impl Fn(&Stat) -> bool) -> nix::Result<OsString> {
    let stem = OsStr::from_bytes(name.as_bytes().get(..MAX_NAME_BYTES - 8).unwrap_or(name.as_bytes()));
    let numbered = (2..10_000).map(|number| OsString::from_iter([stem, format!("~{number}").as_ref()]));
    for name in [name.to_owned()].into_iter().chain(numbered) {
        if if_present(dir.stat_entry(&name))?.as_ref().is_none_or(&fits) {
            return Ok(name);
        }
    }
    Err(Errno::EEXIST)
}

impl Extras<'_> {
    pub fn written(&self) -> Option<&Written<'_>> {
        match self {
            Self::Remove(_) => None,
            Self::SetAside { written, .. } => Some(written),
        }
    }

    pub fn is_ours(&self, entry: &Stat) -> nix::Result<bool> {
        self.written().map_or(Ok(true), |written| written.has(entry))
    }

    pub fn take_out(&self, dir: &Dir, name: &OsStr, stat: &Stat) -> nix::Result<()> {
        if self.written().map_or(Ok(false), |written| written.remove(dir, name, stat))? {
            return Ok(());
        }
        let is_directory = stat.kind == SFlag::S_IFDIR;
        if is_directory {
            unlock(dir, name, stat)?;
        }
        match self {
            Self::Remove(trash) if is_directory => dir.rename(name, trash, stat.inode.to_string().as_ref()),
            Self::Remove(_) => dir.unlink(name),
            Self::SetAside { parent, archive, group_bits, turn, .. } => {
                let _turn = turn.lock();
                let mut aside = parent.open_or_make(archive.name(), 0o700)?;
                let mut is_top = true;
                // The mirror is as deep in the export as the archive is.
                for below in dir.path.to_path_buf().iter().skip(archive.names().count()) {
                    // An earlier pass may have set a read-only folder aside under this name.
                    let is_open = |found: &Stat| found.kind == SFlag::S_IFDIR && found.mode & 0o700 == 0o700;
                    let below = free_name(&aside, below, is_open)?;
                    aside = aside.open_or_make(&below, 0o755 | group_bits)?;
                    is_top = false;
                }
                let new_name = free_name(&aside, name, |_| false)?;
                if !is_top || *group_bits == 0 {
                    return dir.rename(name, &aside, &new_name);
                }
                // The top keeps all below it private, so it is open only for this one call.
                aside.chmod(0o700 | group_bits)?;
                dir.rename(name, &aside, &new_name).and(aside.chmod(0o700))
            }
        }
    }
}
