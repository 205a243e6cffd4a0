//! Removes a tree that a tenant made, whatever its shape.

use std::{
    ffi::OsStr,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use nix::{dir::Type, errno::Errno};
use parking_lot::Mutex;

use super::{
    dir::{Dir, Entry, is_obstructed},
    error::FsError,
    progress::Progress,
    root::Export,
};
use crate::model::paths::export_path::{ExportPath, RESERVED};

/// A deeper directory is moved to the top, for the next pass. This bounds descriptors and stack.
const HOIST_DEPTH: usize = 6;

#[derive(Debug, PartialEq, Eq)]
pub enum Erased {
    Wholly,
    /// Something in it is still open, so it is worth trying again.
    Busy(String),
    /// The first thing that the server will not let us remove, and why.
    Partly(String),
}

/// One walk over what is left of the tree.
struct Pass<'a> {
    export: &'a Export,
    top: &'a Dir,
    progress: &'a Progress,
    advanced: AtomicBool,
    busy: Mutex<Option<String>>,
    refused: Mutex<Option<String>>,
}

/// A tenant may have closed a directory, or made it sticky. If `call` is refused, `unlock` changes that mode, and `call`
/// is tried once more.
fn with_unlock<T>(call: impl Fn() -> nix::Result<T>, unlock: impl Fn() -> nix::Result<()>) -> nix::Result<T> {
    match call() {
        Err(Errno::EACCES | Errno::EPERM) if unlock().is_ok() => call(),
        result => result,
    }
}

impl Pass<'_> {
    fn empty(&self, dir: &Dir, depth: usize) -> nix::Result<Result<(), FsError>> {
        let pool = &self.export.walkers().erasing;
        with_unlock(|| pool.visit(dir, |entry| self.remove(dir, entry, depth)), || dir.chmod(0o700))
    }

    fn remove(&self, dir: &Dir, entry: &Entry, depth: usize) -> Result<(), FsError> {
        let name = entry.name.as_os_str();
        let unlock = || dir.chmod(0o700);
        if entry.kind != Some(Type::Directory) {
            match with_unlock(|| dir.unlink(name), unlock) {
                Err(Errno::EISDIR) => {}
                // A server may refuse to remove a file that one of its clients has open.
                Err(Errno::EBUSY | Errno::ETXTBSY) if !dir.is_mount_point(name) => {
                    self.busy.lock().get_or_insert_with(|| self.export.entry_on_server(&dir.path.join(name)));
                    return Ok(());
                }
                result => return self.note(dir, name, result),
            }
        }
        if dir.holds_snapshots(name) {
            return self.note(dir, name, Err(Errno::EROFS));
        }
        let child = match with_unlock(|| dir.open_dir(name), || dir.chmod_entry(name, 0o700)) {
            Ok(child) => child,
            // An empty directory can be removed unread.
            Err(Errno::EACCES) => return self.note(dir, name, dir.rmdir(name).or(Err(Errno::EACCES))),
            Err(Errno::EMFILE) if depth > 0 => return Ok(()),
            Err(errno) => return self.note(dir, name, Err(errno)),
        };
        let result = if depth >= HOIST_DEPTH {
            self.hoist(dir, name, &child)
        } else {
            match self.empty(&child, depth + 1) {
                Ok(visited) => visited.map(|()| with_unlock(|| dir.rmdir(name), unlock))?,
                Err(Errno::EMFILE) if depth > 0 => self.hoist(dir, name, &child),
                Err(errno) => Err(errno),
            }
        };
        self.note(dir, name, result)
    }

    fn hoist(&self, dir: &Dir, name: &OsStr, child: &Dir) -> nix::Result<()> {
        let new_name = format!("{RESERVED}-deep-{}", child.stat()?.inode);
        // Three users may own the three directories. Once the top is private, the parent can be open to all.
        let unlock = || {
            let closed = self.top.chmod(0o700);
            [dir.chmod(if closed.is_ok() { 0o777 } else { 0o700 }), child.chmod(0o700)]
                .into_iter()
                .fold(closed, Result::or)
        };
        with_unlock(|| dir.rename(name, self.top, new_name.as_ref()), unlock)
    }

    /// Counts a removal, or remembers why it failed. An error that may pass ends the erase.
    fn note(&self, dir: &Dir, name: &OsStr, result: nix::Result<()>) -> Result<(), FsError> {
        let server_path = || self.export.entry_on_server(&dir.path.join(name));
        let refuse = |why: &str| _ = self.refused.lock().get_or_insert_with(|| format!("{} ({why})", server_path()));
        match result {
            Ok(()) => {
                self.advanced.store(true, Relaxed);
                self.progress.files.fetch_add(1, Relaxed);
            }
            // Somebody else changed the entry, or it holds something that has been noted already.
            Err(Errno::ENOENT | Errno::ENOTEMPTY | Errno::EEXIST | Errno::ENOTDIR | Errno::ELOOP) => {}
            // A mount point on the server looks like any directory from here, until its removal fails.
            Err(Errno::EBUSY | Errno::EXDEV) => refuse("another mount"),
            Err(errno @ (Errno::EACCES | Errno::EPERM | Errno::EROFS)) => refuse(errno.desc()),
            Err(errno) => return Err(self.export.cannot_reach("remove", &dir.path.join(name), errno)),
        }
        Ok(())
    }
}

impl Export {
    /// Only a directory with a reserved name is ever erased: nothing gets such a name but by our decision.
    pub fn erase(&self, path: &ExportPath, progress: &Progress) -> Result<Erased, FsError> {
        let cannot = self.cannot("erase", path);
        let name = OsStr::new(path.name());
        if !path.name().starts_with(&format!("{RESERVED}-")) {
            return Err(cannot(Errno::EINVAL));
        }
        self.drop_nursery(path)?;
        let partly = |errno: Errno| Ok(Erased::Partly(format!("{} ({})", self.server_path(path), errno.desc())));
        let parent = match self.descend(&path.parent())? {
            Err(Errno::ENOENT) => return Ok(Erased::Wholly),
            parent => parent.map_err(&cannot)?,
        };
        let top = match with_unlock(|| parent.open_dir(name), || parent.chmod_entry(name, 0o700)) {
            Ok(top) => top,
            Err(Errno::ENOENT) => return Ok(Erased::Wholly),
            Err(Errno::EACCES) if parent.rmdir(name).is_ok() => return Ok(Erased::Wholly),
            Err(errno) if errno == Errno::EACCES || is_obstructed(errno) => return partly(errno),
            Err(errno) => return Err(cannot(errno)),
        };
        loop {
            let pass = Pass {
                export: self,
                top: &top,
                progress,
                advanced: AtomicBool::new(false),
                busy: Mutex::new(None),
                refused: Mutex::new(None),
            };
            match pass.empty(&top, 0) {
                Err(Errno::EACCES) => return partly(Errno::EACCES),
                listed => listed.map_err(&cannot)??,
            }
            match parent.rmdir(name) {
                Ok(()) | Err(Errno::ENOENT) => return Ok(Erased::Wholly),
                Err(Errno::ENOTEMPTY | Errno::EEXIST) if pass.advanced.load(Relaxed) => {}
                Err(Errno::ENOTEMPTY | Errno::EEXIST) => {
                    let known =
                        pass.busy.into_inner().map(Erased::Busy).or(pass.refused.into_inner().map(Erased::Partly));
                    return Ok(known.unwrap_or_else(|| Erased::Busy(self.server_path(path))));
                }
                Err(errno @ (Errno::EACCES | Errno::EPERM)) => return partly(errno),
                Err(errno) => return Err(cannot(errno)),
            }
        }
    }
}
