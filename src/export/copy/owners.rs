//! Rule 25: the owners that a snapshot's tree could not be given are kept in a list, for the copies that are made of it.
//!
//! Each entry of the list is `UID:GID:MODE PATH` and a zero byte. The mode is octal, and the path is from the tree's top.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Write},
    os::unix::ffi::OsStrExt,
    path::PathBuf,
};

use nix::errno::Errno;
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};

use super::metadata::Access;
use crate::{
    export::{
        dir::{Dir, Handle, errno},
        entry_path::EntryPath,
        error::FsError,
        root::Export,
    },
    model::paths::export_path::ExportPath,
};

const DRAFT: &str = "owners";
const WRITTEN_AT_ONCE: usize = 64 << 10;
/// Each takes 12 bytes of memory.
const MAX_ENTRIES: usize = 2_000_000;

/// `depth` is that of the tree's top.
pub fn below_top(path: &EntryPath, depth: usize) -> PathBuf {
    path.to_path_buf().iter().skip(depth).collect()
}

pub fn key(path: &[u8]) -> [u8; 8] {
    digest(&SHA256, path).as_ref().first_chunk().copied().unwrap_or_default()
}

fn parse(entry: &[u8]) -> Option<(Access, &[u8])> {
    let (numbers, path) = entry.strip_suffix(b"\0")?.split_at_checked(entry.iter().position(|byte| *byte == b' ')?)?;
    let mut numbers = str::from_utf8(numbers).ok()?.split(':');
    let mut next = |radix| u32::from_str_radix(numbers.next()?, radix).ok();
    Some((Access { uid: next(10)?, gid: next(10)?, mode: next(8)? & 0o7777 }, path.get(1..)?))
}

/// The list of a snapshot that is being taken. Most need none, so its file is made late.
pub struct OwnerList {
    work: Dir,
    depth: usize,
    unwritten: Mutex<(Vec<u8>, Option<Handle>)>,
}

impl OwnerList {
    pub fn new(work: Dir, source: &ExportPath) -> Self {
        Self { work, depth: source.names().count(), unwritten: Mutex::default() }
    }

    fn flush(&self, bytes: &mut Vec<u8>, file: Option<Handle>) -> nix::Result<Handle> {
        // It names the files of private folders.
        let file = file.map_or_else(|| self.work.create(DRAFT.as_ref(), 0o600), Ok)?;
        file.write(|mut file| file.write_all(&std::mem::take(bytes))).map(|()| file)
    }

    pub fn add(&self, source: &EntryPath, Access { uid, gid, mode }: Access) -> nix::Result<()> {
        let (bytes, file) = &mut *self.unwritten.lock();
        bytes.extend(format!("{uid}:{gid}:{mode:04o} ").bytes());
        bytes.extend(below_top(source, self.depth).as_os_str().as_bytes().iter().chain(b"\0"));
        if bytes.len() >= WRITTEN_AT_ONCE {
            *file = Some(self.flush(bytes, file.take())?);
        }
        Ok(())
    }

    pub fn keep_as(&self, folder: &Dir, name: &str) -> nix::Result<()> {
        let (bytes, file) = &mut *self.unwritten.lock();
        self.flush(bytes, file.take())?.close()?;
        self.work.rename(DRAFT.as_ref(), folder, name.as_ref())
    }
}

/// The list of a snapshot that is being copied.
pub struct StoredOwners {
    depth: usize,
    /// The key of each path, in order, and its place in `distinct`.
    paths: Vec<([u8; 8], u32)>,
    distinct: Vec<Access>,
}

impl StoredOwners {
    fn read(mut list: impl BufRead, depth: usize) -> nix::Result<Self> {
        let mut stored = Self { depth, paths: Vec::new(), distinct: Vec::new() };
        let mut places = BTreeMap::new();
        let mut entry = Vec::new();
        while list.read_until(0, &mut entry).map_err(errno)? > 0 {
            let (access, path) = parse(&entry).ok_or(Errno::EINVAL)?;
            let place = *places.entry(access).or_insert_with(|| {
                stored.distinct.push(access);
                stored.distinct.len() as u32 - 1
            });
            if stored.paths.len() == MAX_ENTRIES {
                return Err(Errno::EFBIG);
            }
            stored.paths.push((key(path), place));
            entry.clear();
        }
        stored.paths.sort_unstable();
        if stored.paths.is_empty() { Err(Errno::EINVAL) } else { Ok(stored) }
    }

    pub fn of(&self, source: &EntryPath) -> Option<Access> {
        let key = key(below_top(source, self.depth).as_os_str().as_bytes());
        let found = self.paths.binary_search_by_key(&key, |(key, _)| *key).ok()?;
        self.distinct.get(self.paths.get(found)?.1 as usize).copied()
    }
}

impl Export {
    /// `list` is beside its tree, and so as deep.
    pub(super) fn stored_owners(&self, list: &ExportPath) -> Result<StoredOwners, FsError> {
        let file = self.open(&list.parent())?.open_file(list.name().as_ref());
        file.and_then(|file| StoredOwners::read(BufReader::new(file.file()), list.names().count())).map_err(|errno| {
            let why = match errno {
                Errno::EINVAL => "it is damaged".into(),
                Errno::EFBIG => format!("it has more than {MAX_ENTRIES} entries"),
                errno => errno.desc().into(),
            };
            FsError::new(errno, format!("cannot read the snapshot's list of owners, {}: {why}", self.server_path(list)))
                .with_fix(format!("Put that file back, or {}", crate::model::snapshots::error::IGNORE_OWNERS))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_gives_each_path_its_owner_and_a_damaged_one_is_refused() {
        let stored = StoredOwners::read(&b"1:2:0755 \x003:4:4700 a b/\xff\n\0"[..], 1).unwrap();
        let top = EntryPath::default().join("tree".as_ref());
        let odd = top.join("a b".as_ref()).join(std::ffi::OsStr::from_bytes(b"\xff\n"));
        assert_eq!(stored.of(&top), Some(Access { uid: 1, gid: 2, mode: 0o755 }));
        assert_eq!(stored.of(&odd), Some(Access { uid: 3, gid: 4, mode: 0o4700 }));
        assert_eq!(stored.of(&top.join("a b".as_ref())), None);
        for damaged in ["", "1:2:0755 cut short", "1:2 a\0", "1:2:0799 a\0", "\0"] {
            assert!(StoredOwners::read(damaged.as_bytes(), 1).is_err(), "{damaged:?}");
        }
    }
}
