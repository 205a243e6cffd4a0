//! The owner, mode and times that a copy takes from its source.

use std::ffi::OsStr;

use crate::{
    export::dir::{Call, CallError, Dir, Handle, Stat},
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
    pub fn of_copy(source: &Stat, regroup: Option<(u32, u32)>) -> Self {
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

/// The times come first, since only a file's owner may set them.
pub fn finish(copy: &Handle, source: &Stat, permissions: impl Into<Permissions>) -> Result<(), CallError> {
    copy.set_times(source)?;
    copy.set_permissions(permissions.into())
}

/// For a symlink, a pipe, a socket or a device, which cannot be opened. It was made with its mode.
pub fn finish_entry(parent: &Dir, name: &OsStr, source: &Stat, access: Access) -> Result<(), CallError> {
    parent.set_entry_times(name, source)?;
    let made = parent.stat_entry(name)?;
    if made.uid == access.uid && made.gid == access.gid {
        return Ok(());
    }
    parent.chown_entry(name, access.uid, access.gid).map_err(|errno| Call::Chown.failed(errno))
}
