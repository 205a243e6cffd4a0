//! Reads a snapshot or an archive for `ls` and `cp`, an entry and a buffer at a time.

use std::{
    ffi::OsStr,
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::FileExt,
    },
};

use base64::prelude::{BASE64_STANDARD, Engine};
use nix::{errno::Errno, sys::stat::SFlag};

use super::{
    copy::{is_deleted_but_open, too_deep},
    dir::{Dir, Handle, Stat, errno, is_obstructed},
    error::FsError,
    root::{Export, os_name},
    walk::MAX_DEPTH,
};
use crate::model::{
    commands::files::{FileEntry, FileKind, Piece},
    paths::export_path::ExportPath,
};

/// A command's replies wait in a queue, so this bounds what a slow reader costs.
const BUFFER_BYTES: usize = 24 << 10;

struct Reader<'a> {
    export: &'a Export,
    /// Returns false when nobody listens any more.
    send: &'a dyn Fn(Piece) -> bool,
}

fn describe(dir: &Dir, name: &OsStr, stat: &Stat, depth: usize) -> nix::Result<Piece> {
    let (kind, target) = match stat.kind {
        SFlag::S_IFREG => (FileKind::File, None),
        SFlag::S_IFDIR => (FileKind::Directory, None),
        SFlag::S_IFLNK => (FileKind::Symlink, Some(dir.read_link(name)?.into_vec())),
        _ => (FileKind::Special, None),
    };
    let (Stat { mode, uid, gid, size, .. }, modified_at) = (*stat, stat.modified_at());
    let name = name.as_bytes().to_vec();
    Ok(Piece::Entry(Box::new(FileEntry { depth, name, kind, mode, uid, gid, size, modified_at, target })))
}

impl Reader<'_> {
    fn send(&self, piece: Piece) -> nix::Result<()> {
        if (self.send)(piece) { Ok(()) } else { Err(Errno::ECANCELED) }
    }

    fn cannot<'a>(&'a self, dir: &'a Dir, name: &'a OsStr) -> impl Fn(Errno) -> FsError + 'a {
        move |errno| self.export.cannot_reach("read", &dir.path.join(name), errno)
    }

    fn each_entry(&self, dir: &Dir, mut visit: impl FnMut(&OsStr) -> Result<(), FsError>) -> Result<(), FsError> {
        let cannot = self.cannot(dir, "".as_ref());
        for entry in dir.entries().map_err(&cannot)? {
            let name = entry.map_err(&cannot)?.name;
            if !dir.holds_snapshots(&name) && !is_deleted_but_open(name.as_bytes()) {
                visit(&name)?;
            }
        }
        Ok(())
    }

    fn send_row(&self, dir: &Dir, name: &OsStr) -> Result<(), FsError> {
        let row = dir.stat_entry(name).and_then(|stat| describe(dir, name, &stat, 0));
        row.and_then(|row| self.send(row)).map_err(self.cannot(dir, name))
    }

    fn send_data(&self, file: &Handle, size: u64) -> nix::Result<()> {
        let mut buffer = vec![0; BUFFER_BYTES];
        for offset in (0..size).step_by(BUFFER_BYTES) {
            let bytes =
                &mut buffer[..usize::try_from(size - offset).map_or(BUFFER_BYTES, |left| left.min(BUFFER_BYTES))];
            file.file().read_exact_at(bytes, offset).map_err(errno)?;
            // Now and then the command hears how far a long run of zeros has come, and we that it still listens.
            let has_data = *bytes != [0; BUFFER_BYTES][..bytes.len()];
            if has_data || (offset / BUFFER_BYTES as u64).is_multiple_of(1024) {
                self.send(Piece::Data {
                    offset,
                    base64: BASE64_STANDARD.encode(if has_data { &*bytes } else { &[] }),
                })?;
            }
        }
        Ok(())
    }

    fn send_whole(&self, dir: &Dir, name: &OsStr, depth: usize) -> Result<(), FsError> {
        let cannot = self.cannot(dir, name);
        let listed = dir.stat_entry(name).map_err(&cannot)?;
        let opened = match listed.kind {
            SFlag::S_IFDIR if depth >= MAX_DEPTH => return Err(too_deep(self.export, &dir.path.join(name), &listed)),
            SFlag::S_IFDIR => Some(dir.open_dir(name)),
            SFlag::S_IFREG => Some(dir.open_file(name)),
            _ => None,
        };
        let opened = opened.transpose().map_err(&cannot)?;
        // A pod may still have an archive mounted, so only what we hold open is sure to stay what it is.
        let stat = opened.as_ref().map_or(Ok(listed), Handle::stat).map_err(&cannot)?;
        describe(dir, name, &stat, depth).and_then(|entry| self.send(entry)).map_err(&cannot)?;
        match (opened, stat.kind) {
            (Some(below), SFlag::S_IFDIR) => self.each_entry(&below, |name| self.send_whole(&below, name, depth + 1)),
            (Some(file), SFlag::S_IFREG) => self.send_data(&file, stat.size).map_err(&cannot),
            _ => Ok(()),
        }
    }
}

impl Export {
    /// The folder that has this entry, and the entry's attributes. `None` if it is missing, or lies behind a symlink.
    fn reach(&self, path: &ExportPath) -> Result<Option<(Dir, Stat)>, FsError> {
        match self.descend(&path.parent())?.and_then(|dir| Ok((dir.stat_afresh(&os_name(path.name()))?, dir))) {
            Err(errno) if errno == Errno::ENOENT || is_obstructed(errno) => Ok(None),
            found => found.map(|(stat, dir)| Some((dir, stat))).map_err(self.cannot("look at", path)),
        }
    }

    /// Whether anything has this path.
    pub fn has(&self, path: &ExportPath) -> Result<bool, FsError> {
        Ok(self.reach(path)?.is_some())
    }

    /// Sends what `Reading` says of `path`, which is in `tree`. Returns false if there is nothing.
    pub fn browse(
        &self,
        tree: &ExportPath,
        path: &ExportPath,
        is_whole: bool,
        send: &dyn Fn(Piece) -> bool,
    ) -> Result<bool, FsError> {
        let (reader, top) = (Reader { export: self, send }, self.find(tree)?);
        let path = tree.join(path);
        let Some((dir, stat)) = self.reach(&path)? else { return Ok(false) };
        let (dir, name) = (dir.shunning_delegations().map_err(self.cannot("look at", &path))?, os_name(path.name()));
        if is_whole {
            reader.send_whole(&dir, &name, 0)?;
        } else if stat.kind == SFlag::S_IFDIR {
            let folder = dir.open_dir(&name).map_err(self.cannot("list", &path))?;
            reader.each_entry(&folder, |name| reader.send_row(&folder, name))?;
        } else {
            reader.send_row(&dir, &name)?;
        }
        // An erase starts with a rename, so a tree that is still in its place was whole throughout.
        if self.find(tree)? != top {
            return Err(FsError::new(
                Errno::ENOENT,
                format!("{} went while it was being read", self.server_path(tree)),
            ));
        }
        Ok(true)
    }
}
