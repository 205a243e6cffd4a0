//! The leader's side of the files in a disk's directory: it asks a node for a copy, and reads where the disk has stopped.

use std::{sync::atomic::Ordering::Relaxed, thread::sleep, time::Duration};

use nix::errno::Errno;

use super::{dir::Dir, error::FsError, probe::space, progress::Progress, root::Export};
use crate::model::{
    csi::node_files::{ANSWER, Answer, COPY_PREFIX, HOLDER, Holder, REQUEST, Request, STOP_PREFIX, Stop},
    paths::{export_path::ExportPath, names::fresh_id},
    space::Space,
    text::{abridged, printable},
};

const PAUSE: Duration = Duration::from_millis(500);
/// Looks are counted and not timed, since a server that is away holds up the node as it does us.
const LOOKS_FOR_AN_ANSWER: u32 = 120;
const LOOKS_FOR_PROGRESS: u32 = 600;
/// The part of the export, in percent, that a node's copy leaves free. Its pod goes on writing, maybe to a thin disk.
pub(super) const RESERVE_PERCENT: u64 = 10;
const MAX_CAUSE_BYTES: usize = 400;

/// The one right to ask for a copy of a disk. When it is dropped, the request and its folder go.
pub(super) struct Asking<'a> {
    export: &'a Export,
    directory: &'a ExportPath,
}

impl Drop for Asking<'_> {
    fn drop(&mut self) {
        // What this leaves, `look_after_disk` finds.
        drop(self.erase_remains());
        self.export.asked().lock().remove(self.directory);
    }
}

impl<'a> Asking<'a> {
    fn unless_taken(export: &'a Export, directory: &'a ExportPath) -> Option<Self> {
        let is_free = export.asked().lock().insert(directory.clone());
        is_free.then(|| Self { export, directory })
    }

    pub fn in_turn(export: &'a Export, directory: &'a ExportPath) -> Result<Self, FsError> {
        loop {
            export.gate().check().map_err(export.cannot("copy", directory))?;
            match Self::unless_taken(export, directory) {
                Some(asking) => return asking.erase_remains().map(|()| asking),
                None => sleep(PAUSE),
            }
        }
    }

    fn erase_remains(&self) -> Result<(), FsError> {
        let Self { export, directory } = *self;
        export.remove_file(&directory.child(REQUEST))?;
        let names = export.names_in(directory)?;
        names
            .iter()
            .filter(|name| name.starts_with(COPY_PREFIX))
            .try_for_each(|name| export.clear(&directory.child(name)))
    }

    fn no_copy(&self, why: &str) -> FsError {
        let disk = self.export.server_path(self.directory);
        let cause =
            format!("the disk {disk} is attached to a node, the server cannot clone a file in one call, and {why}");
        FsError::new(Errno::EBUSY, cause)
            .with_fix("Try again. If it keeps failing, stop the disk's pods until it has been copied")
    }

    /// Returns the folder in which the node has made its copy of the image. `ENOSPC` says that the budget was too small.
    pub fn ask(&self, progress: &Progress) -> Result<ExportPath, FsError> {
        let Self { export, directory } = *self;
        let cannot = export.cannot("ask a node for a copy of", directory);
        let dir = export.open_afresh(directory)?;
        let Some(Holder { node, .. }) = dir.read_json(HOLDER).map_err(&cannot)? else {
            return Err(self.no_copy("that node's plugin is of an earlier release, which makes no copies"));
        };
        let node = shown(&node);
        let room = || {
            let Space { size, free } = space(&dir.filesystem().map_err(&cannot)?);
            let room = if size == 0 { u64::MAX } else { free.saturating_sub(size / 100 * RESERVE_PERCENT) };
            if room == 0 { Err(cannot(Errno::ENOSPC)) } else { Ok(room) }
        };
        let request = Request { id: fresh_id(), budget: room()? };
        let (folder, mode) = (directory.child(&request.folder()), export.disk_directory_mode());
        dir.open_or_make(folder.name(), mode).and_then(|made| made.chmod(mode)).map_err(&cannot)?;
        dir.write_json(REQUEST, &request).map_err(&cannot)?;
        let (mut last, mut looks) = (None, 0);
        loop {
            sleep(PAUSE);
            export.gate().check().map_err(&cannot)?;
            let answer = export.open_afresh(&folder)?.read_json(ANSWER).map_err(&cannot)?;
            looks = if answer == last { looks + 1 } else { 0 };
            match &answer {
                Some(Answer::Done) => return Ok(folder),
                Some(Answer::NoRoom) => return Err(cannot(Errno::ENOSPC)),
                Some(Answer::Failed(cause)) => {
                    return Err(self.no_copy(&format!("the node {node} has made no copy: {}", shown(cause))));
                }
                Some(Answer::Copying(bytes)) if looks < LOOKS_FOR_PROGRESS => progress.bytes.store(*bytes, Relaxed),
                None if looks < LOOKS_FOR_AN_ANSWER => {}
                _ => return Err(self.no_copy(&format!("the plugin on the node {node} does not answer"))),
            }
            // Pods and other copies take space too.
            room()?;
            last = answer;
        }
    }
}

fn shown(text: &str) -> String {
    abridged(&printable(text), MAX_CAUSE_BYTES).to_string()
}

impl Export {
    fn open_afresh(&self, path: &ExportPath) -> Result<Dir, FsError> {
        self.open(path)?.shunning_delegations().map_err(self.cannot("look at", path))
    }

    fn stops_among(&self, directory: &ExportPath, names: &[String]) -> Result<Vec<Stop>, FsError> {
        let mut stops = Vec::new();
        for name in names.iter().filter(|name| name.starts_with(STOP_PREFIX)) {
            let stop =
                self.open_afresh(directory)?.read_json::<Stop>(name).map_err(self.cannot("read in", directory))?;
            stops.extend(stop.filter(|stop| Stop::file(&stop.node) == *name));
        }
        Ok(stops)
    }

    pub fn disk_stops(&self, directory: &ExportPath) -> Result<Vec<Stop>, FsError> {
        self.stops_among(directory, &self.names_in(directory)?)
    }

    /// As `disk_stops`. It also erases a request for which no job waits.
    pub fn look_after_disk(&self, directory: &ExportPath) -> Result<Vec<Stop>, FsError> {
        let names = self.names_in(directory)?;
        if names.iter().any(|name| name.starts_with(COPY_PREFIX) || name.starts_with(REQUEST)) {
            drop(Asking::unless_taken(self, directory));
        }
        self.stops_among(directory, &names)
    }
}
