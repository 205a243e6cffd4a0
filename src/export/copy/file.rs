//! Gives a regular file its copy: that of an earlier pass if the file is unchanged, and otherwise a new one.

use std::ffi::OsStr;

use nix::{errno::Errno, sys::stat::SFlag};

use super::{
    data::DataCopier,
    extras::Extras,
    links::LinkPool,
    notes::{Note, Notes, note},
    pass::Pass,
    written::Written,
};
use crate::export::{
    dir::{CallError, Dir, Handle, Stat},
    entry_path::EntryPath,
    nursery::Nursery,
};

/// Whether a call may have failed because its entry was removed or replaced.
pub fn suggests_change(errno: Errno) -> bool {
    matches!(errno, Errno::ESTALE | Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP)
}

/// A file that may be a true copy already: the mirror's own, or that of the previous snapshot.
#[derive(Clone, Copy)]
pub struct Earlier<'a> {
    pub dir: &'a Dir,
    pub stat: Stat,
}

pub struct FileCopier<'a> {
    pub pass: &'a Pass<'a>,
    pub data: DataCopier<'a>,
    pub links: LinkPool<'a>,
    pub notes: Option<&'a Notes>,
    /// Only a mirror has this.
    pub extras: Option<Extras<'a>>,
}

impl FileCopier<'_> {
    /// The notes that an entry of the mirror belongs in, if we have just made it or `existing` was ours.
    pub fn written(&self, existing: Option<&Stat>) -> nix::Result<Option<&Written<'_>>> {
        let Some(written) = self.extras.as_ref().and_then(Extras::written) else { return Ok(None) };
        Ok(existing.map_or(Ok(true), |existing| written.has(existing))?.then_some(written))
    }

    fn note(&self, source: &Stat, copy: &Stat) -> Note {
        note(source, copy, self.pass.is_mirror() && source.links == 1)
    }

    fn is_unchanged(&self, source: &Stat, earlier: &Earlier) -> nix::Result<bool> {
        self.notes.map_or(Ok(false), |notes| notes.has(self.note(source, &earlier.stat)))
    }

    fn reused(&self, source: &Stat, earlier: &Earlier) -> nix::Result<()> {
        self.pass.count_reused(source);
        if let Some(written) = self.written(Some(&earlier.stat))? {
            written.add(&earlier.stat, source.links > 1, 0)?;
        }
        self.notes.map_or(Ok(()), |notes| notes.add(self.note(source, &earlier.stat), 0))
    }

    /// Returns true if the file needs nothing more, and so need not be opened.
    pub fn reuse(&self, source: &EntryPath, stat: &Stat, earlier: Earlier, to: &Dir) -> nix::Result<bool> {
        let name = source.name();
        let access = self.pass.access(source, stat);
        let has_owner = earlier.stat.owner() == access.owner();
        let can_do_better = || {
            let keeps_owners = |nursery: &Nursery| nursery.keeps_owners() != Ok(false);
            access.uid != 0 && access.gid != 0 && self.links.nursery.as_ref().is_some_and(keeps_owners)
        };
        let link = |dir: &Dir, new_name: &OsStr| dir.link(new_name, earlier.dir, name);
        // The kernel or the server may refuse a link, and the file is then copied.
        let is_reused = stat.links == 1
            && (has_owner || (self.pass.may_lose_owners && !can_do_better()))
            && self.is_unchanged(stat, &earlier)?
            && (self.pass.is_mirror() || self.links.make(access, to, name, link).is_ok());
        if is_reused && !has_owner {
            self.pass.lose_owner(source, access)?;
        }
        if is_reused { self.reused(stat, &earlier).map(|()| true) } else { Ok(false) }
    }

    pub fn copy(&self, source: &Handle, earlier: Option<Earlier>, to: &Dir) -> Result<(), CallError> {
        // The open has refreshed the attributes that the client had cached.
        let stat = source.stat()?;
        if stat.kind != SFlag::S_IFREG {
            return Err(Errno::ESTALE.into());
        }
        let name = source.path.name();
        let in_the_way = self.extras.as_ref().zip(earlier);
        let make_way = || in_the_way.map_or(Ok(()), |(extras, earlier)| extras.take_out(to, name, &earlier.stat));
        if stat.links <= 1 {
            if in_the_way.map_or(Ok(false), |(_, earlier)| self.adopt(source, &stat, earlier))? {
                return Ok(());
            }
            make_way()?;
            return self.create(source, &stat, to, name);
        }

        let access = self.pass.access(&source.path, &stat);
        let fill = |pool: &Dir, pooled: &OsStr| match earlier {
            Some(earlier) if self.pool_earlier(source, &stat, earlier, pool, pooled)? => Ok(()),
            _ => self.create(source, &stat, pool, pooled),
        };
        let pooled = self.links.fill(source, &stat, access, fill)?;
        // The pool knows none of a file's names by the time that it learns of a refusal.
        if self.pass.owner_list.is_some() && self.links.dir()?.stat_entry(&pooled)?.owner() != access.owner() {
            self.pass.store_owner(&source.path, access)?;
        }
        if let Some((_, earlier)) = in_the_way
            && self.links.dir()?.stat_entry(&pooled)?.inode == earlier.stat.inode
        {
            return Ok(());
        }
        make_way()?;
        self.links.link(&pooled, access, to, name)
    }

    /// Returns whether the earlier copy of a hard-linked file is in the pool now.
    fn pool_earlier(
        &self,
        source: &Handle,
        stat: &Stat,
        earlier: Earlier,
        pool: &Dir,
        pooled: &OsStr,
    ) -> Result<bool, CallError> {
        if pool.stat_entry(pooled).is_ok() {
            return Err(Errno::EEXIST.into());
        }
        let is_unchanged = self.is_unchanged(stat, &earlier)?;
        let is_true = is_unchanged || (self.pass.is_mirror() && self.adopt(source, stat, earlier)?);
        let is_pooled = is_true && pool.link(pooled, earlier.dir, source.path.name()).is_ok();
        if is_pooled && is_unchanged {
            self.reused(stat, &earlier)?;
        }
        Ok(is_pooled)
    }

    /// Keeps a mirror's file of which no note tells, if it has the source's content. Returns whether it has.
    fn adopt(&self, source: &Handle, stat: &Stat, earlier: Earlier) -> Result<bool, CallError> {
        // A link too many would tie the file to another. Our own copy with another time is not worth reading.
        let is_ours = self.extras.as_ref().map_or(Ok(false), |extras| extras.is_ours(&earlier.stat))?;
        let is_ours_and_old = is_ours && earlier.stat.modified.tv_sec() != stat.modified.tv_sec();
        if earlier.stat.size != stat.size || earlier.stat.links > stat.links || is_ours_and_old {
            return Ok(false);
        }
        let is_settled = self.is_settled(stat);
        let copy = match earlier.dir.open_file(source.path.name()) {
            Err(Errno::EACCES) => return Ok(false),
            copy => copy?,
        };
        if !self.data.are_equal([(source, stat), (&copy, &earlier.stat)])? {
            return Ok(false);
        }
        match self.pass.finish(source, stat, &copy, Some(self.pass.access(&source.path, stat))) {
            // It is another user's, and a new file may be made all the same.
            Err(error) if matches!(error.errno, Errno::EPERM | Errno::EACCES) => return Ok(false),
            finished => finished?,
        }
        self.pass.count_reused(stat);
        self.add_notes(source, stat, is_settled, is_ours, || copy.stat_afresh("".as_ref()))?;
        Ok(true)
    }

    fn is_settled(&self, stat: &Stat) -> bool {
        self.pass.clock.as_ref().is_some_and(|clock| clock.is_settled(stat))
    }

    /// `was_settled` is as of before the source was read.
    fn add_notes(
        &self,
        source: &Handle,
        stat: &Stat,
        was_settled: bool,
        is_ours: bool,
        copy: impl FnOnce() -> nix::Result<Stat>,
    ) -> nix::Result<()> {
        let is_true = self.pass.is_still(source, stat)? && was_settled;
        let (notes, written) = (self.notes.filter(|_| is_true), self.written(None)?.filter(|_| is_ours));
        if notes.is_none() && written.is_none() {
            return Ok(());
        }
        let copy = copy()?;
        // A copy is ours even if its source changed meanwhile, as those of a busy volume do.
        written.map_or(Ok(()), |written| written.add(&copy, stat.links > 1, stat.size))?;
        notes.map_or(Ok(()), |notes| notes.add(self.note(stat, &copy), stat.size))
    }

    /// Leaves no part of a file behind, so that the entry can be tried again or left out.
    fn create(&self, source: &Handle, stat: &Stat, dir: &Dir, name: &OsStr) -> Result<(), CallError> {
        let access = self.pass.access(&source.path, stat);
        let is_settled = self.is_settled(stat);
        let fill = |copy: Handle| -> Result<(), CallError> {
            self.data.copy(source, stat, &copy)?;
            // The pool gives a hard-linked file its owner and mode later.
            self.pass.finish(source, stat, &copy, (stat.links <= 1).then_some(access))?;
            copy.close()?;
            self.pass.count_new(stat);
            Ok(self.add_notes(source, stat, is_settled, true, || dir.stat_afresh(name))?)
        };
        match fill(self.links.make(access, dir, name, |dir, name| dir.create(name, access.first_mode()))?) {
            Ok(()) => Ok(()),
            Err(error) if suggests_change(error.errno) => Err(dir.unlink(name).map_or(Errno::EIO.into(), |()| error)),
            // Any other error ends the pass. A mirror stays, and must not keep the export full.
            Err(error) => {
                _ = self.pass.is_mirror() && dir.unlink(name).is_ok();
                Err(error)
            }
        }
    }
}
