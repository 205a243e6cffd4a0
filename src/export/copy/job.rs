//! Makes a whole copy in a staging directory, or leaves none.

use bytesize::ByteSize;
use nix::errno::Errno;

use super::{
    data::DataCopier,
    extras::Extras,
    file::FileCopier,
    links::LinkPool,
    notes::Notes,
    pass::{Copied, Pass, Purpose},
    tree::{Directory, TreeCopier, cannot_copy},
    written::Written,
};
use crate::{
    export::{
        dir::{Call, Dir, Stat},
        erase::Erased,
        error::FsError,
        measure::{Pace, SCAN_THREADS},
        nursery::Nursery,
        progress::Progress,
        root::Export,
        walk::Folder,
    },
    model::{
        error::{Explain, Explanation},
        paths::{
            export_path::{ExportPath, RESERVED},
            found::Found,
        },
        quota::{amount::Amount, error::QuotaError},
        settings::permissions::Permissions,
        snapshots::snapshot::{Contents, Snapshot},
    },
};

/// Where a pass reads and writes.
pub(super) struct Route<'a> {
    pub source: &'a ExportPath,
    pub staging: &'a ExportPath,
    /// The directory that the pool of hard links is made in.
    pub work: &'a ExportPath,
    pub is_between_exports: bool,
    /// For the top directory. What is not set here is taken from the source.
    pub permissions: Permissions,
    /// The top of the previous snapshot.
    pub previous: Option<Dir>,
    pub notes: Option<&'a Notes>,
    /// The archive for what a mirror would otherwise remove. It needs `notes`.
    pub aside: Option<&'a ExportPath>,
}

impl Route<'_> {
    pub fn pool_in(work: &ExportPath) -> ExportPath {
        work.child(&format!("{RESERVED}-links"))
    }
}

/// Rule 25: where a copy learns its owners, and whether it may go without them.
#[derive(Clone, Default)]
pub struct Owners {
    /// The list of a source that is a snapshot, if it has one.
    pub list: Option<ExportPath>,
    pub may_be_lost: bool,
}

impl Owners {
    pub fn of(source: Option<&Snapshot>, may_be_lost: bool) -> Self {
        Self { list: source.filter(|it| it.has_owner_list).map(Snapshot::owner_list), may_be_lost }
    }

    pub(super) fn apply_to(&self, pass: &mut Pass) -> Result<(), FsError> {
        let Owners { list, may_be_lost } = self;
        pass.may_lose_owners = *may_be_lost;
        pass.stored_owners = match list.as_ref().map(|list| pass.from.stored_owners(list)).transpose() {
            Err(error)
                if *may_be_lost
                    && matches!(error.errno, Errno::ENOENT | Errno::EINVAL | Errno::EFBIG | Errno::EACCES) =>
            {
                None
            }
            stored => stored?,
        };
        Ok(())
    }
}

pub struct CopyRequest {
    /// The export of the source, if it is another.
    pub from: Option<Export>,
    pub source: ExportPath,
    /// A reserved name. What an earlier try left there is erased.
    pub staging: ExportPath,
    /// For the top directory. What is not set here is taken from the source.
    pub permissions: Permissions,
    /// The group of the source's volume, and the one that replaces it.
    pub regroup: Option<(u32, u32)>,
    pub owners: Owners,
    /// A source that is a snapshot, and has less than this, is not copied.
    pub least: Option<Contents>,
    /// Measure first, so that a copy that cannot fit does not fill the export again and again.
    pub check_room: bool,
    /// The limit that the copy is to get. A source that does not fit it is not copied.
    pub limit: Option<Amount>,
    /// The source is a disk that a node may have attached.
    pub needs_lock: bool,
}

impl Export {
    /// A failed copy is erased, to give its room back.
    pub fn copy(&self, request: &CopyRequest, progress: &Progress) -> Result<Copied, FsError> {
        let other = request.from.as_ref().map(|from| from.behind(self.gate().clone()));
        let from = other.as_ref().unwrap_or(self);
        self.clear(&request.staging)?;
        if let Some(least) = request.least {
            from.check_complete(&request.source, least, &Progress::default())?;
        }
        if request.check_room || request.limit.is_some() {
            self.check_room(from, &request.source, request.limit)?;
        }
        let CopyRequest { source, staging, permissions, regroup, .. } = request;
        let mut pass = Pass::new(Purpose::Clone, from, progress);
        pass.regroup = *regroup;
        request.owners.apply_to(&mut pass)?;
        let route = Route {
            source,
            staging,
            work: staging,
            is_between_exports: other.is_some(),
            permissions: *permissions,
            previous: None,
            notes: None,
            aside: None,
        };
        let lock = from.lock_for(&mut pass, source, request.needs_lock)?;
        self.finish_disk(&pass, (source, staging), lock, self.make_pass(&pass, route))
            .inspect_err(|_| drop(self.clear(&request.staging)))
    }

    /// Whether the entry that stopped a copy is still as it was. False if it cannot be reached, and for other errors.
    /// It is asked of the source's export.
    pub fn is_unchanged(&self, error: &FsError) -> bool {
        let Some(blocker) = &error.blocker else { return false };
        let Ok(root) = self.root_for(&ExportPath::default()) else { return false };
        let mut names = blocker.path.iter();
        let name = names.next_back().unwrap_or(".".as_ref());
        root.open_below(names).and_then(|parent| parent.stat_entry(name)).is_ok_and(|now| blocker.is_same(&now))
    }

    /// Erases a directory that we filled ourselves.
    pub fn clear(&self, path: &ExportPath) -> Result<(), FsError> {
        match self.erase(path, &Progress::default())? {
            Erased::Wholly => Ok(()),
            Erased::Busy(what) | Erased::Partly(what) => {
                let message = format!("cannot remove {what}, which is part of an unfinished copy");
                Err(FsError::new(Errno::ENOTEMPTY, message).with_fix("Remove it on the server"))
            }
        }
    }

    fn check_room(&self, from: &Self, source: &ExportPath, limit: Option<Amount>) -> Result<(), FsError> {
        let used = Amount::from(from.measure(source, Pace::Full, &Progress::default())?);
        if let Some(limit) = limit.filter(|limit| !used.fits(*limit)) {
            let Explanation { cause, fix } = QuotaError::SourceTooLarge { used, limit }.explain();
            let blocked = FsError::new(Errno::EFBIG, cause).blocked_by(source.names().collect(), &from.stat(source)?);
            return Err(FsError { fix, ..blocked });
        }
        let needed = used.bytes;
        if needed > self.inspect()?.free {
            return Err(from.cannot(&format!("find {} for a copy of", ByteSize(needed)), source)(Errno::ENOSPC));
        }
        Ok(())
    }

    pub(super) fn make_pass(&self, pass: &Pass, route: Route) -> Result<Copied, FsError> {
        let Route { source, staging, notes, .. } = route;
        let from = pass.from;
        let walker = self.walkers().for_copy(route.is_between_exports.then(|| from.mount_path()));
        let cannot_create = self.cannot("create", staging);
        let blocked = |error: FsError, stat: &Stat| error.blocked_by(source.names().collect(), stat);
        let dir = match from.open(source) {
            Ok(dir) => dir,
            // The look comes before the second try, so that no chmod can slip in between unnoticed.
            Err(_) => from.stat(source).and_then(|stat| from.open(source).map_err(|error| blocked(error, &stat)))?,
        };
        let dir = dir.shunning_delegations().map_err(from.cannot("look at", source))?;
        let stat = dir.stat_afresh("".as_ref()).map_err(from.cannot("look at", source))?;
        let access = pass.access(&dir.path, &stat).with(route.permissions);
        pass.count_new(&stat);
        let parent = self.make_parent(staging)?;
        let made = parent.open_or_make(staging.name(), 0o700).and_then(|made| made.stat()).map_err(&cannot_create)?;
        // A disk belongs to whomever the server takes the nodes for, and it takes us for the same.
        let acts_as_owners = !pass.has_disk && Nursery::is_needed(&self.open(route.work)?).map_err(&cannot_create)?;
        if pass.has_disk {
            self.open_to_nodes(staging)?;
        } else if acts_as_owners && made.uid != access.uid {
            self.remake_as(staging, access.owner())?;
        }
        let open = |path| self.open(path)?.shunning_delegations().map_err(&cannot_create);
        let copy = open(staging)?;
        let inode = copy.stat().map_err(&cannot_create)?.inode;
        let pool_path = Route::pool_in(route.work);
        let pool = open(route.work)?.open_or_make(pool_path.name(), 0o700).map_err(&cannot_create)?;
        let nursery = acts_as_owners.then(|| Nursery::inside(&pool)).transpose().map_err(&cannot_create)?;
        let pool = nursery.as_ref().map_or(Ok(pool), Nursery::reopen).map_err(&cannot_create)?;
        let links = LinkPool::new(walker.top(pool), nursery);
        let group_bits = if acts_as_owners { 0o030 } else { 0 };
        let extras = match route.aside.zip(notes) {
            _ if !pass.is_mirror() => None,
            Some((archive, notes)) => {
                let written = Written { notes, walker: self.walkers().for_scan(SCAN_THREADS) };
                Some(Extras::SetAside {
                    parent,
                    archive: archive.clone(),
                    group_bits,
                    turn: Default::default(),
                    written,
                })
            }
            None => Some(Extras::Remove(links.dir().map_err(&cannot_create)?)),
        };
        let previous = route.previous.map(|dir| walker.top(dir));
        let top = Directory { stat, source: walker.top(dir), copy: walker.top(copy), previous };

        let files = FileCopier { pass, data: DataCopier::new(pass), links, notes, extras };
        let copied = TreeCopier { pass, files, own_top: (staging.name().as_ref(), inode), only: &[] }.copy(&top);
        // The source's loss explains any other error.
        from.confirm_source(source, &top.source, stat.inode)?;
        copied?;
        self.clear(&pool_path)?;
        let copy = top.copy.dir().map_err(&cannot_create)?;
        pass.finish(&*top.source.dir().map_err(&cannot_create)?, &stat, &copy, Some(access)).map_err(|error| {
            if error.call == Call::Chown && route.permissions.uid.or(route.permissions.gid).is_none() {
                return cannot_copy(pass, &top.source.path, &stat, error);
            }
            blocked(
                from.call_failed(&format!("set {} on the copy of", Permissions::from(access)), source, error),
                &stat,
            )
        })?;
        Ok(Copied { inode, summary: pass.summary() })
    }

    /// A reclaim starts with a rename, so a source that is still in its place was whole throughout.
    pub(super) fn confirm_source(&self, path: &ExportPath, source: &Folder, inode: u64) -> Result<(), FsError> {
        if self.find(path)? != (Found::Directory { inode }) {
            let message = format!("the source {} vanished while it was being copied", self.server_path(path));
            return Err(FsError::new(Errno::ENOENT, message));
        }
        // A server may give a new directory the inode number of a removed one, whose handle is then stale.
        match source.dir().and_then(|dir| dir.open_dir(".".as_ref())) {
            Err(Errno::ESTALE) => Err(self.cannot("copy", path)(Errno::ESTALE)),
            _ => Ok(()),
        }
    }
}
