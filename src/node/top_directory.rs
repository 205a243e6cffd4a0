//! Gives a volume's top directory a pod's `fsGroup`. Nothing below it is touched, so this takes no time at any size.

use std::{
    fs::{self, Permissions},
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{PermissionsExt, chown},
    },
    path::Path,
};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, Statx, StatxFlags, open, statx};

use crate::export::{Caller, Owner};

/// The group may do all, and what is made inside gets that group too.
const FOR_THE_GROUP: u32 = 0o2070;

/// Asks the server. Another mount on this node may have cached an owner or a mode that the directory no longer has.
fn stat_afresh(top: &Path) -> io::Result<Statx> {
    Ok(statx(CWD, top, AtFlags::STATX_FORCE_SYNC, StatxFlags::BASIC_STATS)?)
}

/// Asks only for what differs, since a squashing server refuses even a chown that changes nothing.
pub fn give_group(top: &Path, gid: u32) -> io::Result<()> {
    let now = stat_afresh(top)?;
    let mode = u32::from(now.stx_mode) & 0o7777;
    if now.stx_gid != gid {
        chown(top, None, Some(gid))?;
    }
    if now.stx_gid != gid || mode & FOR_THE_GROUP != FOR_THE_GROUP {
        fs::set_permissions(top, Permissions::from_mode(mode | FOR_THE_GROUP))?;
    }
    Ok(())
}

/// For a server that squashes root. An owner may give a directory a group that it is in itself.
pub fn give_group_as_owner(top: &Path, gid: u32) -> io::Result<()> {
    let owner = Owner { uid: stat_afresh(top)?.stx_uid, gid };
    // Only root may pass through kubelet's folders.
    let found = open(top, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    let shortcut = format!("/proc/self/fd/{}", found.as_raw_fd());
    Caller::Only(owner).call_once(|| Ok(give_group(shortcut.as_ref(), gid)))?
}
