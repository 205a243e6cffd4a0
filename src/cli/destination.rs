//! Writes what `cp` is sent. The names are a tenant's, so each entry is made anew in a folder that we hold open.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    os::unix::{ffi::OsStrExt, fs::FileExt},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::fs::{Mode, OFlags, RawMode, mkdirat, openat, symlinkat};

use crate::model::{
    commands::files::{FileEntry, FileKind, Piece},
    text::{escaped, quoted},
};

pub struct Destination {
    parent: File,
    name: OsString,
    /// The folders that are being filled, from the top, and perhaps a file.
    open: Vec<(File, FileEntry)>,
    pub entries: usize,
    pub left_out: usize,
    finished_bytes: u64,
    /// How far the open file has come.
    position: u64,
}

fn is_one_name(name: &[u8]) -> bool {
    !matches!(name, [] | b"." | b"..") && !name.contains(&b'/')
}

/// Returns a file or a folder, open. Nothing that exists is opened, so no symlink is followed.
fn make(folder: &File, name: &OsStr, entry: &FileEntry) -> rustix::io::Result<Option<File>> {
    let mode = Mode::from_bits_truncate((entry.mode & 0o777) as RawMode);
    let open = |flags| openat(folder, name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, mode).map(|fd| Some(fd.into()));
    match (entry.kind, &entry.target) {
        (FileKind::File, _) => open(OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL),
        (FileKind::Directory, _) => mkdirat(folder, name, mode | Mode::RWXU).and_then(|()| open(OFlags::DIRECTORY)),
        (_, target) => symlinkat(OsStr::from_bytes(target.as_deref().unwrap_or_default()), folder, name).map(|()| None),
    }
}

impl Destination {
    pub fn new(path: &Path) -> Result<Self> {
        let name = path.file_name().with_context(|| format!("{} has no name for the copy", path.display()))?;
        let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let parent = File::open(parent).with_context(|| format!("cannot open the folder {}", parent.display()))?;
        Ok(Self {
            parent,
            name: name.into(),
            open: Vec::new(),
            entries: 0,
            left_out: 0,
            finished_bytes: 0,
            position: 0,
        })
    }

    pub fn bytes(&self) -> u64 {
        self.finished_bytes.saturating_add(self.position)
    }

    pub fn take(&mut self, piece: Piece) -> Result<()> {
        match piece {
            Piece::Entry(entry) => self.add(*entry),
            Piece::Data { offset, base64 } => {
                let (file, entry) = self.open.last().context("data came before its file")?;
                self.position = offset;
                let written = file.write_all_at(&BASE64_STANDARD.decode(base64)?, offset);
                written.with_context(|| format!("cannot write {}", quoted(&escaped(&entry.name))))
            }
        }
    }

    fn add(&mut self, entry: FileEntry) -> Result<()> {
        let shown = quoted(&escaped(&entry.name));
        self.close_down_to(entry.depth)?;
        let is_in_order = entry.depth == self.open.len();
        ensure!(is_in_order && (entry.depth == 0 || is_one_name(&entry.name)), "{shown} has no place in the copy");
        if entry.kind == FileKind::Special {
            self.left_out += 1;
            return Ok(());
        }
        let (folder, name) = match self.open.last() {
            Some((folder, _)) => (folder, OsStr::from_bytes(&entry.name)),
            None => (&self.parent, &*self.name),
        };
        let made = make(folder, name, &entry).with_context(|| format!("cannot create the copy of {shown}"))?;
        self.entries += 1;
        self.open.extend(made.map(|made| (made, entry)));
        Ok(())
    }

    fn close_down_to(&mut self, depth: usize) -> Result<()> {
        for (file, entry) in self.open.split_off(depth.min(self.open.len())).into_iter().rev() {
            let cannot = || format!("cannot write {}", quoted(&escaped(&entry.name)));
            if entry.kind == FileKind::File {
                file.set_len(entry.size).with_context(cannot)?;
                (self.finished_bytes, self.position) = (self.finished_bytes.saturating_add(entry.size), 0);
            }
            entry.modified_at.map_or(Ok(()), |time| file.set_modified(time.into())).with_context(cannot)?;
        }
        Ok(())
    }

    pub fn finish(&mut self) -> Result<()> {
        self.close_down_to(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(depth: usize, name: &str, kind: FileKind, target: Option<&Path>) -> Piece {
        let (name, target) = (name.into(), target.map(|path| path.as_os_str().as_bytes().into()));
        Piece::Entry(Box::new(FileEntry {
            depth,
            name,
            kind,
            mode: 0o777,
            uid: 0,
            gid: 0,
            size: 1,
            modified_at: None,
            target,
        }))
    }

    #[test]
    fn no_stream_writes_outside_the_destination() {
        let outside = tempfile::tempdir().unwrap();
        let link = entry(1, "link", FileKind::Symlink, Some(outside.path()));
        let dangling = entry(1, "link", FileKind::Symlink, Some(&outside.path().join("new")));
        for (first, last) in [
            (&link, entry(1, "link/file", FileKind::File, None)),
            (&link, entry(2, "file", FileKind::File, None)),
            (&link, entry(1, "link", FileKind::Directory, None)),
            (&dangling, entry(1, "link", FileKind::File, None)),
            (&link, entry(1, "..", FileKind::Directory, None)),
            (&link, entry(0, "second", FileKind::File, None)),
        ] {
            let place = tempfile::tempdir().unwrap();
            let mut destination = Destination::new(&place.path().join("copy")).unwrap();
            destination.take(entry(0, "top", FileKind::Directory, None)).unwrap();
            destination.take(first.clone()).unwrap();
            assert!(destination.take(last.clone()).is_err(), "{last:?}");
            assert_eq!([place.path(), outside.path()].map(|folder| folder.read_dir().unwrap().count()), [1, 0]);
        }
    }
}
