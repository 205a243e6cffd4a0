//! Keeps a ReadWriteOncePod volume to one pod. The mount table says who has it, so nothing is remembered.

use std::{ffi::OsStr, path::Path};

use super::{
    disk::Attachment,
    error::{NodeError, Result},
    messages::{SINGLE_NODE_SINGLE_WRITER, VolumeCapability},
    mounts,
    request::Wanted,
    turns::{self, Turn, Work},
};

/// ReadWriteOnce is another mode, which serves any number of pods on one node.
pub fn applies(capability: &VolumeCapability) -> bool {
    capability.access_mode.as_ref().is_some_and(|access| access.mode == SINGLE_NODE_SINGLE_WRITER)
}

/// Kubelet names the PV in a target's path.
fn pv_of(target: &Path) -> Option<&OsStr> {
    target.iter().skip_while(|name| *name != "kubernetes.io~csi").nth(1)
}

/// The table may give the server under the name by which another mount has reached it.
fn directory_of(source: &str) -> Option<&str> {
    source.split_once(":/").map(|(_, directory)| directory)
}

/// Fails if the volume is published anywhere. No other target is admitted until the turn is dropped.
pub fn admit(attachment: &Attachment, wanted: &Wanted, staging: Option<&Path>, target: &Path) -> Result<Turn> {
    let turn = turns::take(Work::SingleWriter, &attachment.place())?;
    let mut uses = mounts::all()?;
    if wanted.disk.is_some() {
        uses = attachment.uses()?;
    } else {
        // Several PVs may share a directory, and each of them has a writer of its own.
        uses.retain(|mount| {
            directory_of(&mount.source) == directory_of(&wanted.source) && pv_of(&mount.point) == pv_of(target)
        });
    }
    match uses.into_iter().find(|mount| mount.point != target && Some(&*mount.point) != staging) {
        Some(mount) => Err(NodeError::SecondWriter(mount.point)),
        None => Ok(turn),
    }
}
