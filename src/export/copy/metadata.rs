//! The owner, mode, times and attributes that a copy takes from its source.

use std::ffi::OsStr;

use nix::{errno::Errno, sys::stat::SFlag};

use super::{attributes, pass::Pass};
use crate::{
    export::{
        caller::Owner,
        dir::{Call, CallError, Dir, Handle, Stat},
        entry_path::EntryPath,
    },
    model::settings::permissions::Permissions,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Access {
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
}

impl Access {
    pub fn owner(self) -> Owner {
        Owner { uid: self.uid, gid: self.gid }
    }

    /// With what is asked for in place of the source's.
    pub fn with(self, asked: Permissions) -> Self {
        Self {
            uid: asked.uid.unwrap_or(self.uid),
            gid: asked.gid.unwrap_or(self.gid),
            mode: asked.mode.unwrap_or(self.mode),
        }
    }

    /// The mode of a file until it is finished. Most files need no chmod after it.
    pub fn first_mode(self) -> u32 {
        self.mode & 0o777 | 0o600
    }
}

impl From<Access> for Permissions {
    fn from(access: Access) -> Self {
        Self { mode: Some(access.mode), uid: Some(access.uid), gid: Some(access.gid) }
    }
}

impl Pass<'_> {
    /// What the copy of the source's entry at `path` is to have.
    pub fn access(&self, path: &EntryPath, stat: &Stat) -> Access {
        let stored = self.stored_owners.as_ref().and_then(|stored| stored.of(path));
        let own = stored.unwrap_or(Access { uid: stat.uid, gid: stat.gid, mode: stat.mode });
        Access { gid: self.regroup.filter(|(old, _)| *old == own.gid).map_or(own.gid, |(_, new)| new), ..own }
    }

    fn may_lose_owner(&self, error: CallError) -> bool {
        self.may_lose_owners && error.call == Call::Chown && matches!(error.errno, Errno::EPERM | Errno::EINVAL)
    }

    pub fn store_owner(&self, source: &EntryPath, wanted: Access) -> nix::Result<()> {
        self.owner_list.as_ref().map_or(Ok(()), |list| list.add(source, wanted))
    }

    pub fn lose_owner(&self, source: &EntryPath, wanted: Access) -> nix::Result<()> {
        self.skipped.owners.add(source.clone());
        self.store_owner(source, wanted)
    }

    /// Returns whether the copy has its owner.
    pub fn try_access(&self, copy: &Handle, wanted: Access) -> Result<bool, CallError> {
        match copy.set_permissions(wanted.into()) {
            Err(error) if self.may_lose_owner(error) => {
                // A program must not come to run as another user than it did.
                let lost_bits = if copy.stat()?.kind == SFlag::S_IFDIR { 0 } else { 0o6000 };
                copy.set_permissions(Permissions { mode: Some(wanted.mode & !lost_bits), uid: None, gid: None })?;
                Ok(false)
            }
            set => set.map(|()| true),
        }
    }

    pub fn set_access(&self, copy: &Handle, wanted: Access, source: &EntryPath) -> Result<(), CallError> {
        if self.try_access(copy, wanted)? { Ok(()) } else { Ok(self.lose_owner(source, wanted)?) }
    }

    /// The owner comes last, since only a file's owner may set the rest.
    pub fn finish(&self, source: &Handle, stat: &Stat, copy: &Handle, wanted: Option<Access>) -> Result<(), CallError> {
        if !attributes::copy(source, copy, self.is_mirror())? {
            self.skipped.attributes.add(source.path.clone());
        }
        // A mirror's last pass is downtime, so it does not write what is right already.
        let is_dated = self.is_mirror() && stat.kind == SFlag::S_IFDIR && copy.stat()?.modified == stat.modified;
        if !is_dated {
            copy.set_times(stat)?;
        }
        wanted.map_or(Ok(()), |wanted| self.set_access(copy, wanted, &source.path))
    }

    /// For a symlink, a pipe, a socket or a device, which cannot be opened. It was made with its mode.
    pub fn finish_entry(&self, from: &Dir, name: &OsStr, stat: &Stat, to: &Dir) -> Result<(), CallError> {
        let source = from.path.join(name);
        let access = self.access(&source, stat);
        let made = to.stat_entry(name)?;
        if made.modified != stat.modified {
            to.set_entry_times(name, stat)?;
        }
        if made.owner() == access.owner() {
            return Ok(());
        }
        match to.chown_entry(name, access.uid, access.gid).map_err(|errno| Call::Chown.failed(errno)) {
            Err(error) if self.may_lose_owner(error) => Ok(self.lose_owner(&source, access)?),
            set => set,
        }
    }
}
