//! The two kinds of copy that build on an earlier one: a snapshot, and the mirror that a move keeps of a volume.

use bytesize::ByteSize;
use nix::errno::Errno;

use super::{
    clock::ServerClock,
    extras::unlock,
    job::Route,
    notes::{NOTES, Notes},
    owners::OwnerList,
    pass::{Copied, Pass, Purpose, Summary},
    room::{Lack, Room},
};
use crate::{
    export::{dir::Dir, error::FsError, progress::Progress, root::Export},
    model::{paths::export_path::ExportPath, settings::permissions::Permissions},
};

/// Makes a new tree whose unchanged files are those of the previous one.
#[derive(Clone)]
pub struct Increment {
    /// The export of the source, if it is another.
    pub from: Option<Export>,
    pub source: ExportPath,
    /// Both have reserved names, and the caller erases them after a failure.
    pub staging: ExportPath,
    pub work: ExportPath,
    /// The file for this tree's notes.
    pub notes: ExportPath,
    /// The file for the owners that the server refuses it, and the same of a source that is a snapshot.
    pub owner_list: ExportPath,
    pub source_owner_list: Option<ExportPath>,
    /// A tree, and the file of its notes.
    pub previous: Option<(ExportPath, ExportPath)>,
    /// The part of the export that must stay free, in percent.
    pub reserve_percent: u64,
    /// The source is a disk that a node may have attached.
    pub needs_lock: bool,
}

/// Makes a directory equal to a source on another export. It stays after a failure, for the next pass to go on with.
pub struct Mirroring {
    pub from: Export,
    pub source: ExportPath,
    /// Both have reserved names.
    pub staging: ExportPath,
    pub work: ExportPath,
    /// If set, only what such a pass has written is removed or replaced. All else moves to this directory beside `staging`.
    pub aside: Option<ExportPath>,
    pub has_disk: bool,
    pub may_lose_owners: bool,
}

impl Export {
    fn open_work(&self, work: &ExportPath) -> Result<Dir, FsError> {
        self.make_parent(work)?.open_or_make(work.name(), 0o700).map_err(self.cannot("create", work))
    }

    pub(super) fn no_room(&self, source: &str, reserve_percent: u64, lack: Lack) -> FsError {
        let free = match lack {
            Lack::Bytes => self.inspect().map(|status| ByteSize(status.free).to_string()).unwrap_or("little".into()),
            Lack::Inodes => "too few inodes".into(),
        };
        let cause = format!(
            "the export has too little room for a snapshot of {source}. The last {reserve_percent}% of it is kept for the volumes"
        );
        FsError::new(Errno::ENOSPC, cause).with_fix(format!(
            "It has {free} free. Delete snapshots or archives that are no longer needed, or enlarge the export"
        ))
    }

    pub fn copy_increment(&self, request: &Increment, progress: &Progress) -> Result<Copied, FsError> {
        let Increment { source, staging, reserve_percent, .. } = request;
        let from = request.from.as_ref().unwrap_or(self);
        let cannot_note = self.cannot("keep notes in", &request.work);
        let mut pass = Pass::new(Purpose::Snapshot, from, progress);
        let root = self.root()?;
        pass.room = Room::new(&root.filesystem().map_err(|errno| self.unusable(errno))?, *reserve_percent);
        let no_room = |room: &Option<Room>| {
            Some(self.no_room(&from.server_path(source), *reserve_percent, room.as_ref()?.lack()?))
        };
        pass.take_room(0, &root).map_err(|errno| no_room(&pass.room).unwrap_or_else(|| self.unusable(errno)))?;
        pass.clock =
            if request.from.is_some() { ServerClock::start(from).ok() } else { Some(ServerClock::start(self)?) };

        let lock = from.lock_for(&mut pass, source, request.needs_lock)?;
        let work = self.open_work(&request.work)?;
        pass.may_lose_owners = true;
        pass.stored_owners = request.source_owner_list.as_ref().map(|list| from.stored_owners(list)).transpose()?;
        pass.owner_list = Some(OwnerList::new(self.open(&request.work)?, source));
        let previous = request.previous.as_ref().and_then(|(tree, notes)| {
            Some((self.open(tree).ok()?, self.open(&notes.parent()).ok()?.open_file(notes.name().as_ref()).ok()?))
        });
        let (previous, earlier_notes) = previous.unzip();
        let notes = Notes::open(&work, earlier_notes).map_err(&cannot_note)?;
        let route = Route {
            source,
            staging,
            work: &request.work,
            is_between_exports: request.from.is_some(),
            permissions: Permissions::default(),
            previous,
            notes: Some(&notes),
            aside: None,
        };
        let copied = self.make_pass(&pass, route).map_err(|error| no_room(&pass.room).unwrap_or(error));
        let copied = self.finish_disk(&pass, (source, staging), lock, copied)?;
        notes.finish(&work).map_err(&cannot_note)?;
        let folder = self.open(&request.notes.parent())?;
        work.rename(NOTES.as_ref(), &folder, request.notes.name().as_ref()).map_err(&cannot_note)?;
        if let Some(list) = pass.owner_list.take().filter(|_| copied.summary.lost_owners.is_some()) {
            list.keep_as(&folder, request.owner_list.name()).map_err(self.cannot("write", &request.owner_list))?;
        }
        self.clear(&request.work).map(|()| copied)
    }

    /// Copies once more the files that changed while `first` was made, and links the others. That tree waits at `aside`,
    /// a reserved name, and is the result if there is no room for a better one.
    pub fn copy_changes(
        &self,
        request: &Increment,
        first: Copied,
        aside: &ExportPath,
        progress: &Progress,
    ) -> Result<Copied, FsError> {
        let Increment { staging, work, notes, .. } = request;
        self.rename(staging, first.inode, aside)?;
        let again = Increment { previous: Some((aside.clone(), notes.clone())), ..request.clone() };
        let mut second = match self.copy_increment(&again, progress) {
            Err(error) if matches!(error.errno, Errno::ENOSPC | Errno::EDQUOT) => {
                self.clear(staging).and_then(|()| self.clear(work))?;
                return self.rename(aside, first.inode, staging).map(|()| first);
            }
            second => second?,
        };
        self.clear(aside)?;
        // Only what both have linked is shared with the previous snapshot.
        let Summary { bytes, reused_bytes, has_reflinks, .. } = &mut second.summary;
        *reused_bytes = first.summary.reused_bytes.saturating_sub(*bytes - *reused_bytes);
        *has_reflinks |= first.summary.has_reflinks;
        Ok(second)
    }

    /// Makes the directory for a disk's copy that no pass is making yet. Returns its inode.
    pub fn make_staging(&self, staging: &ExportPath) -> Result<u64, FsError> {
        self.open_work(staging)?;
        self.open_to_nodes(staging)?;
        Ok(self.stat(staging)?.inode)
    }

    pub fn mirror(&self, request: &Mirroring, progress: &Progress) -> Result<Copied, FsError> {
        let Mirroring { from, source, staging, .. } = request;
        let cannot_note = self.cannot("keep notes in", &request.work);
        let mut pass = Pass::new(Purpose::Mirror, from, progress);
        pass.has_disk = request.has_disk;
        pass.may_lose_owners = request.may_lose_owners;
        let clock = ServerClock::start(from);
        let undated = clock.as_ref().err().map(|error| {
            format!("{}. Without the server's time every file is read again while the pods are stopped", error.cause)
        });
        pass.clock = clock.ok();

        self.make_parents_like(staging, from, source)?;
        let work = self.open_work(&request.work)?;
        // The pool of a pass that was cut short may have half a file.
        self.clear(&Route::pool_in(&request.work))?;
        if let Ok(top) = self.look_up(staging)? {
            unlock(&self.open(&staging.parent())?, staging.name().as_ref(), &top)
                .map_err(self.cannot("write in", staging))?;
        }
        let notes = Notes::open(&work, None).map_err(&cannot_note)?;
        let route = Route {
            source,
            staging,
            work: &request.work,
            is_between_exports: true,
            permissions: Permissions::default(),
            previous: None,
            notes: Some(&notes),
            aside: request.aside.as_ref(),
        };
        let copied = self.make_pass(&pass, route);
        let is_whole = copied.as_ref().is_ok_and(|copied| !copied.summary.has_gaps);
        let noted = if is_whole { notes.finish(&work) } else { notes.suspend() };
        let mut copied = copied?;
        noted.map_err(&cannot_note)?;
        copied.summary.warnings.extend(undated);
        Ok(copied)
    }
}
