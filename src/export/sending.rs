//! Looks at a tree that is to be backed up, and opens it for restic.

use std::{fs::File, sync::atomic::Ordering::Relaxed};

use base64::{Engine, prelude::BASE64_STANDARD};
use nix::{errno::Errno, sys::stat::SFlag};
use parking_lot::Mutex;

use super::{
    copy::read_attributes,
    dir::{Dir, Stat, errno},
    entry_path::EntryPath,
    error::FsError,
    measure::SCAN_THREADS,
    progress::Progress,
    root::{Export, os_name},
    scan::{Scan, Sight, Survey},
};
use crate::model::{
    acting::Owner,
    backups::{
        call::Place,
        description::Top,
        reader::{Guarded, Tally},
    },
    paths::{
        export_path::{ExportPath, SNAPSHOTS},
        found::Found,
    },
};

pub struct Surveyed {
    pub place: Place,
    pub top: Top,
    /// It has nothing that restic would keep.
    pub is_empty: bool,
    pub reader: Option<Owner>,
    pub usual_owner: Owner,
    pub has_server_snapshots: bool,
    /// The space that it takes.
    pub bytes: u64,
}

struct Tallying<'a> {
    progress: &'a Progress,
    tally: Mutex<Tally>,
}

fn guarded(stat: &Stat) -> Guarded {
    let mode = if matches!(stat.kind, SFlag::S_IFREG | SFlag::S_IFDIR) { stat.mode } else { 0o777 };
    Guarded { owner: stat.owner(), mode, is_directory: stat.kind == SFlag::S_IFDIR }
}

impl Survey for Tallying<'_> {
    /// Rule 25: restic then finds the server's attributes in the client's cache.
    const ASKS_SERVER: bool = true;

    fn see(&self, sight: &Sight) -> nix::Result<()> {
        self.progress.files.fetch_add((sight.stat.kind != SFlag::S_IFSOCK).into(), Relaxed);
        self.progress.bytes.fetch_add(
            sight.stat.allocated / if sight.stat.kind == SFlag::S_IFREG { sight.stat.links.max(1) } else { 1 },
            Relaxed,
        );
        self.tally.lock().add(guarded(sight.stat));
        Ok(())
    }

    /// restic meets it too, and says why.
    fn miss(&self, _: &EntryPath, _: Option<&Stat>, _: Errno) -> nix::Result<()> {
        self.progress.files.fetch_add(1, Relaxed);
        Ok(())
    }
}

impl Export {
    pub fn survey_for_backup(&self, tree: &ExportPath) -> Result<Surveyed, FsError> {
        let (top, cannot) = (self.open(tree)?, self.cannot("read", tree));
        let stat = top.stat_afresh("".as_ref()).map_err(&cannot)?;
        let encode = |(name, value): (Vec<u8>, Vec<u8>)| {
            (String::from_utf8_lossy(&name).into_owned(), BASE64_STANDARD.encode(value))
        };
        let attributes = read_attributes(&top).map_err(&cannot)?.into_iter().map(encode).collect();
        let has_server_snapshots = top.holds_snapshots(SNAPSHOTS.as_ref());
        let survey = Tallying { progress: &Progress::default(), tally: Mutex::default() };
        Scan { survey: &survey, walker: &self.walkers().for_scan(SCAN_THREADS), stops_at_gate: true }
            .run(top, None)
            .map_err(&cannot)?;
        let mut tally = survey.tally.into_inner();
        let usual_owner = tally.usual_owner();
        tally.add(guarded(&stat));
        Ok(Surveyed {
            place: self.place_of(tree, stat.inode),
            top: Top { owner: stat.owner(), mode: stat.mode, attributes },
            is_empty: survey.progress.files.load(Relaxed) == 0,
            reader: tally.reader().filter(|_| self.acts_as_owners()),
            usual_owner,
            bytes: survey.progress.bytes.load(Relaxed),
            has_server_snapshots,
        })
    }

    pub fn confirm_place(&self, tree: &ExportPath, inode: u64) -> Result<(), FsError> {
        let cause = format!("{} went while it was being sent", self.server_path(tree));
        if self.find(tree)? == (Found::Directory { inode }) { Ok(()) } else { Err(FsError::new(Errno::ENOENT, cause)) }
    }

    /// Of a file or a directory that exists.
    pub fn place_at(&self, path: &ExportPath) -> Result<Place, FsError> {
        let stat =
            self.open(&path.parent())?.stat_afresh(&os_name(path.name())).map_err(self.cannot("look at", path))?;
        Ok(self.place_of(path, stat.inode))
    }

    pub fn open_place(&self, place: &Place) -> Result<File, FsError> {
        let path = ExportPath::parse_allowing_reserved(&place.path)
            .map_err(|cause| FsError::new(Errno::EINVAL, cause.to_string()))?;
        let open = |parent: Dir| {
            let opened = parent.open_file(&os_name(path.name()))?;
            if opened.stat()?.inode == place.inode {
                opened.file().try_clone().map_err(errno)
            } else {
                Err(Errno::ESTALE)
            }
        };
        open(self.open(&path.parent())?).map_err(self.cannot("let restic into", &path))
    }
}
