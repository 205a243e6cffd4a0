//! The private folder into which restic restores a backup. What it leaves there is checked, and is then renamed into
//! place, or copied if only our copier can give it its owners.

use std::{
    io::{self, Write},
    os::unix::ffi::OsStrExt,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use nix::{errno::Errno, sys::stat::SFlag};
use parking_lot::Mutex;

use super::{
    job::{CopyRequest, Owners},
    metadata::Access,
    owners::{OwnerList, StoredOwners, below_top, key},
    pass::{Copied, Summary},
};
use crate::{
    export::{
        dir::{Call, Handle, Stat},
        entry_path::EntryPath,
        error::FsError,
        measure::SCAN_THREADS,
        nursery::Nursery,
        progress::Progress,
        root::Export,
        scan::{Scan, Sight, Survey},
    },
    model::{
        acting::Owner,
        backups::{
            call::Place,
            description::Backup,
            node::{Node, as_listed},
        },
        paths::{export_path::ExportPath, names::FETCH_FOLDER},
        settings::permissions::Permissions,
        snapshots::snapshot::Contents,
    },
};

const STORED_OWNERS: &str = "stored-owners";
const OWNER_LIST: &str = "wanted-owners";

pub struct Fetched {
    pub tree: ExportPath,
    /// The folder that has the tree. Anyone may write in it, and only we can reach it.
    pub folder: Place,
    /// Whom restic is to run as.
    pub writer: Option<Owner>,
    /// Whether restic can give each entry its owner.
    pub keeps_owners: bool,
    /// The owners that the tree should have and has not, once it has been checked.
    pub owner_list: Option<ExportPath>,
    pub warnings: Vec<String>,
}

/// The owners that restic lists, where they are not the usual one.
pub struct ListedOwners {
    usual: Owner,
    others: Vec<([u8; 8], Owner)>,
}

impl ListedOwners {
    pub fn new(usual: Owner) -> Self {
        Self { usual, others: Vec::new() }
    }

    pub fn add(&mut self, node: &Node) {
        self.others.extend((node.owner() != self.usual).then(|| (key(node.path.as_bytes()), node.owner())));
    }

    fn of(&self, below_top: &[u8]) -> Owner {
        let key = key(format!("/{}", as_listed(below_top)).as_bytes());
        self.others.binary_search_by_key(&key, |(key, _)| *key).map_or(self.usual, |found| self.others[found].1)
    }
}

struct Checking {
    depth: usize,
    stored: Option<StoredOwners>,
    listed: Option<ListedOwners>,
    list: OwnerList,
    is_listed: AtomicBool,
    found: Mutex<Contents>,
}

impl Checking {
    fn compare(&self, path: &EntryPath, stat: &Stat, wanted: Access) -> nix::Result<()> {
        if (stat.owner(), stat.mode) == (wanted.owner(), wanted.mode) {
            return Ok(());
        }
        self.is_listed.store(true, Relaxed);
        self.list.add(path, wanted)
    }

    fn stored(&self, path: &EntryPath) -> Option<Access> {
        self.stored.as_ref()?.of(path)
    }
}

impl Survey for Checking {
    fn see(&self, Sight { dir, name, stat, .. }: &Sight) -> nix::Result<()> {
        let mut found = self.found.lock();
        found.entries += 1;
        found.apparent_bytes += if stat.kind == SFlag::S_IFREG { stat.size } else { 0 };
        let path = dir.path.join(name);
        let listed = self.listed.as_ref().map(|listed| listed.of(below_top(&path, self.depth).as_os_str().as_bytes()));
        let Owner { uid, gid } = listed.unwrap_or(stat.owner());
        self.compare(&path, stat, self.stored(&path).unwrap_or(Access { uid, gid, mode: stat.mode }))
    }

    fn miss(&self, _: &EntryPath, _: Option<&Stat>, errno: Errno) -> nix::Result<()> {
        Err(errno)
    }
}

/// A file of ours, for what restic writes to its output.
struct Writing(Handle);

impl Write for Writing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(self.0.write(|mut file| file.write(bytes))?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Export {
    /// `work` is new, and has a reserved name.
    pub fn prepare_fetch(&self, work: &ExportPath, backup: &Backup) -> Result<Fetched, FsError> {
        self.make_common_folder(FETCH_FOLDER)?;
        let parent = self.open(&work.parent())?;
        let tree = work.child("open").child("tree");
        let prepare = || {
            let private =
                parent.mkdir(work.name().as_ref(), 0o700).and_then(|()| parent.open_dir(work.name().as_ref()))?;
            // A disk belongs to whomever the server takes the nodes for, and it takes us for the same.
            let acts = backup.snapshot.disk.is_none() && Nursery::is_needed(&private)?;
            let folder = private.open_or_make(tree.parent().name(), 0o777)?;
            if acts {
                folder.only_as(backup.top.owner)?.mkdir(tree.name().as_ref(), 0o777)
            } else {
                folder.mkdir(tree.name().as_ref(), 0o777)
            }?;
            Ok(Fetched {
                tree: tree.clone(),
                folder: self.place_of(&tree.parent(), folder.stat()?.inode),
                writer: Some(backup.usual_owner).filter(|owner| acts && owner.uid != 0),
                keeps_owners: !acts
                    && folder.set_permissions(Permissions { uid: Some(1), ..Permissions::default() }).is_ok(),
                owner_list: None,
                warnings: Vec::new(),
            })
        };
        prepare().map_err(self.cannot("create", work))
    }

    /// Keeps the list of owners that the backup's snapshot had.
    pub fn write_stored_owners(
        &self,
        fetched: &Fetched,
        fill: impl FnOnce(&mut dyn Write) -> Result<(), FsError>,
    ) -> Result<(), FsError> {
        let path = fetched.tree.sibling(STORED_OWNERS);
        let mut file = Writing(
            self.open(&path.parent())?.create(STORED_OWNERS.as_ref(), 0o600).map_err(self.cannot("create", &path))?,
        );
        fill(&mut file).and_then(|()| file.0.close().map_err(self.cannot("write", &path)))
    }

    /// Finishes the tree's top, and compares the tree with its description. Only a part of a backup has no `least`.
    pub fn check_fetched(
        &self,
        fetched: &mut Fetched,
        backup: &Backup,
        least: Option<Contents>,
        mut listed: Option<ListedOwners>,
    ) -> Result<(), FsError> {
        let (tree, has_owners) = (&fetched.tree.clone(), backup.snapshot.disk.is_none());
        let (folder, top, cannot) = (self.open(&tree.parent())?, self.open(tree)?, self.cannot("check", tree));
        listed.iter_mut().for_each(|listed| listed.others.sort_unstable());
        let has_stored = has_owners && backup.snapshot.has_owner_list;
        let survey = Checking {
            depth: tree.names().count(),
            stored: has_stored.then(|| self.stored_owners(&tree.sibling(STORED_OWNERS))).transpose()?,
            listed,
            list: OwnerList::new(self.open(&tree.parent())?, tree),
            is_listed: false.into(),
            found: Mutex::default(),
        };
        let scan = Scan { survey: &survey, walker: &self.walkers().for_scan(SCAN_THREADS), stops_at_gate: true };
        scan.run(self.open(tree)?, None).map_err(&cannot)?;
        let found = *survey.found.lock();
        if let Some(least) = least.filter(|least| !found.covers(*least)) {
            let [has, should] =
                [found, least].map(|it| format!("{} files and {} bytes", it.entries, it.apparent_bytes));
            let cause =
                format!("the backup {} is incomplete: restic has restored {has}, and it had {should}", backup.id());
            return Err(
                FsError::new(Errno::EINVAL, cause).with_fix("Choose another, and run `nfs-provisioner backups verify`")
            );
        }
        for (name, value) in backup.top.attributes.iter().rev() {
            if top.set_attribute(name.as_ref(), Some(&BASE64_STANDARD.decode(value).unwrap_or_default())).is_err() {
                fetched.warnings.push(format!("the server refused the attribute {name} on the volume's top directory"));
            }
        }
        let Owner { uid, gid } = if has_owners { backup.top.owner } else { top.stat().map_err(&cannot)?.owner() };
        let wanted = survey.stored(&top.path).unwrap_or(Access { uid, gid, mode: backup.top.mode });
        let finish = || {
            match top.set_permissions(wanted.into()) {
                Err(error) if error.call == Call::Other => return Err(error.errno),
                _ => survey.compare(&top.path, &top.stat()?, wanted)?,
            }
            survey.is_listed.load(Relaxed).then(|| survey.list.keep_as(&folder, OWNER_LIST)).transpose()
        };
        fetched.owner_list = finish().map_err(&cannot)?.map(|()| tree.sibling(OWNER_LIST));
        Ok(())
    }

    /// Does for a backup what `copy` does. The source and its owners in `request` play no part.
    pub fn take_fetched(
        &self,
        fetched: &Fetched,
        request: CopyRequest,
        progress: &Progress,
    ) -> Result<Copied, FsError> {
        let Fetched { tree, owner_list, warnings, .. } = fetched;
        let inode = self.stat(tree)?.inode;
        let rename = || {
            self.open(tree)?
                .set_permissions(request.permissions)
                .map_err(|error| self.call_failed("finish", tree, error))?;
            self.clear(&request.staging).and_then(|()| self.rename(tree, inode, &request.staging))
        };
        let is_ready = owner_list.is_none() && request.regroup.is_none_or(|(old, new)| old == new);
        let mut copied = match is_ready.then(rename) {
            Some(Err(error)) if !matches!(error.errno, Errno::EPERM | Errno::EXDEV) => return Err(error),
            Some(Ok(())) => Copied { inode, summary: Summary::default() },
            _ => {
                let owners = Owners { list: owner_list.clone(), ..request.owners };
                self.copy(
                    &CopyRequest { source: tree.clone(), owners, least: None, check_room: true, ..request },
                    progress,
                )?
            }
        };
        copied.summary.warnings.extend(warnings.iter().cloned());
        Ok(copied)
    }
}
