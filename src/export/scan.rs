//! Shows each entry of a tree to a survey, beside the same folder of a twin tree if there is one. It only reads.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

use nix::{errno::Errno, sys::stat::SFlag};

use super::{
    dir::{Dir, Entry, Stat},
    entry_path::EntryPath,
    walk::{Folder, MAX_DEPTH, Walker},
};
use crate::model::paths::export_path::is_reserved;

/// An entry that a scan has reached.
pub struct Sight<'a> {
    pub dir: &'a Dir,
    pub name: &'a OsStr,
    pub stat: &'a Stat,
    /// What `dir` is in the twin tree, if that has it and lets us in.
    pub twin: Option<&'a Dir>,
    /// Whether it has a reserved name, or lies below one.
    pub is_reserved: bool,
}

pub trait Survey: Sync {
    /// Whether the attributes must be the server's, and not those that the client has cached.
    const ASKS_SERVER: bool = false;
    const SEES_RESERVED: bool = false;

    fn see(&self, sight: &Sight) -> nix::Result<()>;

    /// For an entry that could not be read, or that `see` failed on. An error from here ends the scan.
    fn miss(&self, path: &EntryPath, stat: Option<&Stat>, errno: Errno) -> nix::Result<()>;
}

struct Place<'a> {
    folder: Folder<'a>,
    twin: Option<Folder<'a>>,
    is_reserved: bool,
}

pub struct Scan<'a, S> {
    pub survey: &'a S,
    pub walker: &'a Walker,
    pub stops_at_gate: bool,
}

impl<S: Survey> Scan<'_, S> {
    /// The survey is not shown the top itself, and is not told if that cannot be listed.
    pub fn run(&self, top: Dir, twin: Option<Dir>) -> nix::Result<()> {
        let twin = twin.map(|twin| self.walker.top(twin));
        self.walk(&Place { folder: self.walker.top(top), twin, is_reserved: false })
    }

    fn walk(&self, place: &Place) -> nix::Result<()> {
        place.folder.visit(|entry| {
            let mut stat = None;
            let below = self.show(place, entry, &mut stat);
            match below.and_then(|below| below.map_or(Ok(()), |below| self.walk(&below))) {
                Ok(()) | Err(Errno::ENOENT) => Ok(()),
                Err(Errno::ECANCELED) => Err(Errno::ECANCELED),
                Err(errno) => self.survey.miss(&place.folder.path.join(&entry.name), stat.as_ref(), errno),
            }
        })?
    }

    /// Enters the entry if it is a directory. `seen` keeps its attributes for an error.
    fn show<'f>(&self, place: &'f Place<'f>, entry: &Entry, seen: &mut Option<Stat>) -> nix::Result<Option<Place<'f>>> {
        let (dir, name) = (place.folder.dir()?, &*entry.name);
        if self.stops_at_gate {
            dir.gate.check()?;
        }
        let is_reserved = place.is_reserved || is_reserved(name.as_bytes());
        if dir.holds_snapshots(name) || (is_reserved && !S::SEES_RESERVED) {
            return Ok(None);
        }
        let stat = seen.insert(if S::ASKS_SERVER { dir.stat_afresh(name) } else { dir.stat_entry(name) }?);
        let twin = place.twin.as_ref().and_then(|twin| twin.dir().ok());
        self.survey.see(&Sight { dir: &dir, name, stat, twin: twin.as_deref(), is_reserved })?;
        match stat.kind {
            SFlag::S_IFDIR if place.folder.depth >= MAX_DEPTH => Err(Errno::ENAMETOOLONG),
            SFlag::S_IFDIR => Ok(Some(Place {
                folder: place.folder.enter(dir.open_dir(name)?)?,
                twin: place
                    .twin
                    .as_ref()
                    .zip(twin)
                    .and_then(|(folder, dir)| folder.enter(dir.open_dir(name).ok()?).ok()),
                is_reserved,
            })),
            _ => Ok(None),
        }
    }
}
