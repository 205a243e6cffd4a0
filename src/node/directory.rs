//! Mounts a directory for one pod. Each pod has a mount of its own, so none inherits a stale or an outdated one.

use std::{io::ErrorKind, path::Path, time::Duration};

use rustix::{fs::statfs, io::Errno};

use super::{
    error::{NodeError, Result},
    mounts,
    request::Wanted,
    top_directory::{give_group, give_group_as_owner},
    turns::{self, Work},
};

const LOOK_DEADLINE: Duration = Duration::from_secs(10);

/// A mount that does not answer is not stale: its server may come back.
fn is_stale(target: &Path) -> bool {
    let looked_at = target.to_owned();
    turns::run(Work::Look, target, LOOK_DEADLINE, move || Ok(statfs(looked_at).err() == Some(Errno::STALE)))
        .unwrap_or(false)
}

pub fn publish(wanted: &Wanted, target: &Path, read_only: bool, act_as_owner: bool) -> Result<()> {
    let is_repeated = mounts::at(target)?.is_some() && !is_stale(target);
    if !is_repeated {
        mounts::remove(target)?;
        let options: Vec<_> = wanted.mount_options.iter().cloned().chain(read_only.then(|| "ro".into())).collect();
        mounts::mount_nfs(&wanted.source, target, &options)?;
    }
    let Some(gid) = wanted.group.filter(|_| !read_only) else { return Ok(()) };
    let top = target.to_owned();
    let give = move || match give_group(&top, gid) {
        Err(error) if act_as_owner && error.kind() == ErrorKind::PermissionDenied => Ok(give_group_as_owner(&top, gid)),
        outcome => Ok(outcome),
    };
    match turns::run(Work::Look, target, LOOK_DEADLINE, give)? {
        // Only a failed call becomes an event. Kubelet repeats it at once, and then the pod starts.
        Err(error) if !is_repeated => Err(NodeError::GroupRefused { path: wanted.source.clone(), gid, error }),
        _ => Ok(()),
    }
}
