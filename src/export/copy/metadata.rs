//! The owner, mode, times and attributes that a copy takes from its source.

use std::ffi::OsStr;

use nix::{errno::Errno, sys::stat::SFlag};

use super::{
    attributes,
    pass::{Pass, Purpose},
};
use crate::{
    export::{
        dir::{Call, CallError, Dir, Handle, Stat},
        entry_path::EntryPath,
    },
    model::settings::permissions::Permissions,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
}

impl Access {
    /// `regroup` is a group of the source, and the one that replaces it.
    fn of_copy(source: &Stat, regroup: Option<(u32, u32)>) -> Self {
        let gid = regroup.filter(|(old, _)| *old == source.gid).map_or(source.gid, |(_, new)| new);
        Self { uid: source.uid, gid, mode: source.mode }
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
    pub fn access(&self, source: &Stat) -> Access {
        Access::of_copy(source, self.regroup)
    }

    fn may_lose_owner(&self, error: CallError) -> bool {
        self.purpose == Purpose::Snapshot
            && error.call == Call::Chown
            && matches!(error.errno, Errno::EPERM | Errno::EINVAL)
    }

    /// `source` names the entry in a warning.
    pub fn set_permissions(&self, copy: &Handle, wanted: Permissions, source: &EntryPath) -> Result<(), CallError> {
        match copy.set_permissions(wanted) {
            Err(error) if self.may_lose_owner(error) => {
                self.skipped.owners.add(source.clone());
                // A program must not come to run as another user than it did.
                let lost_bits = if copy.stat()?.kind == SFlag::S_IFDIR { 0 } else { 0o6000 };
                copy.set_permissions(Permissions {
                    mode: wanted.mode.map(|mode| mode & !lost_bits),
                    uid: None,
                    gid: None,
                })
            }
            set => set,
        }
    }

    /// The owner comes last, since only a file's owner may set the rest.
    pub fn finish(&self, source: &Handle, stat: &Stat, copy: &Handle, wanted: Permissions) -> Result<(), CallError> {
        if !attributes::copy(source, copy, self.is_mirror())? {
            self.skipped.attributes.add(source.path.clone());
        }
        // A mirror's last pass is downtime, so it does not write what is right already.
        let is_dated = self.is_mirror() && stat.kind == SFlag::S_IFDIR && copy.stat()?.modified == stat.modified;
        if !is_dated {
            copy.set_times(stat)?;
        }
        self.set_permissions(copy, wanted, &source.path)
    }

    /// For a symlink, a pipe, a socket or a device, which cannot be opened. It was made with its mode.
    pub fn finish_entry(&self, from: &Dir, name: &OsStr, stat: &Stat, to: &Dir) -> Result<(), CallError> {
        let access = self.access(stat);
        let made = to.stat_entry(name)?;
        if made.modified != stat.modified {
            to.set_entry_times(name, stat)?;
        }
        if made.uid == access.uid && made.gid == access.gid {
            return Ok(());
        }
        match to.chown_entry(name, access.uid, access.gid).map_err(|errno| Call::Chown.failed(errno)) {
            Err(error) if self.may_lose_owner(error) => {
                self.skipped.owners.add(from.path.join(name));
                Ok(())
            }
            set => set,
        }
    }
}
