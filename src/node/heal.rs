//! Attaches a disk that has stopped afresh, and mounts it on top of its dead mounts.
//!
//! A running container keeps its dead mount, and one that restarts gets the new one. The dead attachment has lost its
//! lock, so the NFS client fails each of its writes. At no moment does a pod's path lead to the node's own folder.

use std::{fs::File, path::Path};

use jiff::Timestamp;
use nix::errno::Errno;

use super::{
    attached::Attached,
    disk::Attachment,
    error::{NodeError, Result, cannot},
    ext4,
    image::ImageFolder,
    mounts,
};
use crate::{
    export::{Dir, MountEntry},
    model::csi::{
        disk::IMAGE,
        node_files::{HOLDER, Holder, Stop},
    },
};

/// Kubelet makes its own bind mounts, for a `subPath` and for a Block volume, again by itself.
fn is_kubelets_own(point: &Path) -> bool {
    point.iter().any(|name| name == "volume-subpaths") || point.parent().is_some_and(|parent| parent.ends_with("dev"))
}

/// Where the disk has been staged or published, and an earlier attachment is on top.
fn dead_mounts(attachment: &Attachment, current: &Attached) -> Result<Vec<MountEntry>> {
    let mut uses = attachment.uses()?;
    let alive = Vec::from_iter(uses.iter().filter(|mount| current.top().is_source()(mount)).map(|it| it.point.clone()));
    uses.retain(|mount| !alive.contains(&mount.point) && !is_kubelets_own(&mount.point));
    uses.retain(|mount| current.is_block() || mount.root == "/");
    Ok(uses)
}

fn noted_stop(attachment: &Attachment, current: &Attached) -> Option<Stop> {
    current.folder.open().ok()?.read_json(&Stop::file(&attachment.node)).ok()?
}

fn note(attachment: &Attachment, current: &Attached, healed_at: Option<Timestamp>) {
    let stop = Stop { node: attachment.node.clone(), healed_at };
    if noted_stop(attachment, current).as_ref() == Some(&stop) {
        return;
    }
    let (place, name) = (attachment.place(), Stop::file(&stop.node));
    let write = |dir: Dir| match dir.write_json(&name, &stop) {
        // A full export may still take a link, and the holder's file reads as a note of a stop.
        Err(Errno::ENOSPC | Errno::EDQUOT) if healed_at.is_none() => dir.link(name.as_ref(), &dir, HOLDER.as_ref()),
        written => written,
    };
    if healed_at.is_none() {
        tracing::error!(?place, "a disk has stopped, and cannot be attached again");
    }
    if let Err(error) = current.folder.open().and_then(|dir| write(dir).map_err(cannot("tell the leader"))) {
        tracing::warn!(?place, cause = %error, "a disk's stop is not noted");
    }
}

fn holder_in(folder: &ImageFolder) -> Result<Option<Holder>> {
    folder.open()?.read_json(HOLDER).map_err(cannot("read who has attached the disk"))
}

/// Once another node has had the disk, it is no longer known to belong to the pods here.
fn attach_again(attachment: &Attachment, stopped: &Attached) -> Result<(Attached, File)> {
    let ours = Some(attachment.holder());
    // This first look keeps us from taking the lock between two pods of another node.
    if holder_in(&stopped.folder).is_ok_and(|holder| holder != ours) {
        return Err(NodeError::NotFree);
    }
    let MountEntry { source, options, .. } = mounts::at(&stopped.folder.path)?.ok_or(NodeError::NotFree)?;
    let mark = attachment.mark_after(stopped.mark).ok_or(NodeError::NotFree)?;
    let folder = attachment.folder(mark);
    let path = folder.path.clone();
    mounts::remove(&path)?;
    let attach = || {
        folder.mount(&source, &options)?;
        let image = match folder.lock(&source) {
            Err(NodeError::InUse(_)) => return Err(NodeError::NotFree),
            image => image?,
        };
        if image.is_unformatted || holder_in(&folder)? != ours {
            return Err(NodeError::NotFree);
        }
        Attached::new(mark, folder, &image, stopped.is_block())
    };
    attach().inspect_err(|_| drop(mounts::remove(&path)))
}

/// It writes nothing to a disk that works, and needs no turn.
pub fn is_needed(attachment: &Attachment, current: &Attached) -> Result<bool> {
    let is_noted = || noted_stop(attachment, current).is_some_and(|stop| stop.healed_at.is_none());
    Ok(current.may_have_stopped() || !dead_mounts(attachment, current)?.is_empty() || is_noted())
}

/// Goes on from wherever an earlier try has ended.
pub fn heal(attachment: &Attachment) -> Result<()> {
    let Some(mut current) = attachment.current()? else { return Ok(()) };
    if attachment.uses()?.is_empty() {
        return Ok(());
    }
    let mut _in_use = None;
    if current.has_stopped()? {
        let (fresh, in_use) = attach_again(attachment, &current).inspect_err(|_| note(attachment, &current, None))?;
        (current, _in_use) = (fresh, Some(in_use));
    }
    if !current.is_block() && current.uses()?.is_empty() {
        let source = mounts::at(&current.folder.path)?.map(|mount| mount.source).unwrap_or_default();
        ext4::check(&current.top().path(), &format!("{source}/{IMAGE}"))
            .inspect_err(|_| note(attachment, &current, None))?;
    }
    let dead = dead_mounts(attachment, &current)?;
    if dead.is_empty() {
        // The error has passed by itself.
        let is_noted = noted_stop(attachment, &current).is_some_and(|stop| stop.healed_at.is_none());
        let remove = |dir: Dir| dir.remove_file(&Stop::file(&attachment.node)).map_err(cannot("tell the leader"));
        return if is_noted { current.folder.open().and_then(remove) } else { Ok(()) };
    }
    // The first note is for a plugin that is killed after the last mount.
    note(attachment, &current, Some(Timestamp::now()));
    for MountEntry { point, flags, .. } in &dead {
        if !current.is_at(point)? {
            current.mount_at(point, flags)?;
        }
    }
    note(attachment, &current, Some(Timestamp::now()));
    tracing::warn!(place = ?attachment.place(), "a disk that had stopped is attached again");
    Ok(())
}
