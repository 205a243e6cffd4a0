//! Mounts and unmounts. Whether a path is mounted is read from the mount table, since a `stat` of it could hang.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use rustix::mount::{self, UnmountFlags};

use super::{
    error::{NodeError, Result, cannot},
    programs,
    turns::{self, Work},
};
use crate::export::{self, MountEntry};

const MOUNT_DEADLINE: Duration = Duration::from_secs(45);
const UNMOUNT_DEADLINE: Duration = Duration::from_secs(5);

pub fn all() -> Result<Vec<MountEntry>> {
    export::mounts().map_err(cannot("read the mount table"))
}

/// The topmost mount at this very path.
pub fn at(path: &Path) -> Result<Option<MountEntry>> {
    Ok(all()?.into_iter().rfind(|mount| mount.point == path))
}

pub fn make_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).map_err(cannot(format!("create {path:?}")))
}

/// Leaves no folder behind if it fails.
pub fn mount_nfs(source: &str, target: &Path, options: &[String]) -> Result<()> {
    // Kubelet does the retrying, and a helper that goes on in the background would report a mount that is not there.
    let options = options.iter().flat_map(|item| item.split(',')).filter(|option| *option != "bg");
    let options: Vec<_> = ["retry=0"].into_iter().chain(options).collect();
    make_folder(target)?;
    let mut helper = Command::new("mount.nfs");
    helper.arg(source).arg(target).args(["-n", "-o", &options.join(",")]);
    let Err(error) = programs::run(&format!("mount {source}"), &mut helper, MOUNT_DEADLINE) else { return Ok(()) };
    remove(target)?;
    Err(match error {
        NodeError::Program { output, .. } if output.contains("rpc.statd") => NodeError::NoStatd(source.into()),
        other => other,
    })
}

pub fn bind(source: &Path, target: &Path) -> Result<()> {
    mount::mount_bind(source, target).map_err(cannot(format!("mount {source:?} at {target:?}")))
}

fn try_unmount(work: Work, path: &Path, flags: UnmountFlags) -> Result<()> {
    let target = PathBuf::from(path);
    let unmount =
        move || mount::unmount(&target, flags | UnmountFlags::NOFOLLOW).map_err(cannot(format!("unmount {target:?}")));
    turns::run(work, path, UNMOUNT_DEADLINE, unmount)
}

/// Takes away whatever is mounted at the path, even if its server hangs, and then the empty folder or file itself.
pub fn remove(path: &Path) -> Result<()> {
    let count = || Ok::<_, NodeError>(all()?.iter().filter(|mount| mount.point == path).count());
    while let Some(mount) = at(path)? {
        let before = count()?;
        let mut outcome = try_unmount(Work::Unmount, path, UnmountFlags::empty());
        // Force fails the calls under way on every mount of that superblock, so it would cost other pods their writes.
        let is_alone = all()?.iter().filter(|other| other.device == mount.device).count() == 1;
        if count()? == before && is_alone && matches!(outcome, Err(NodeError::Late(_))) {
            outcome = try_unmount(Work::Force, path, UnmountFlags::FORCE);
        }
        if count()? == before {
            outcome = try_unmount(Work::Detach, path, UnmountFlags::DETACH);
        }
        if count()? >= before {
            return outcome.and(Err(NodeError::Busy));
        }
    }
    let removed = fs::remove_dir(path).or_else(|error| match error.kind() {
        ErrorKind::NotADirectory if fs::symlink_metadata(path)?.len() == 0 => fs::remove_file(path),
        _ => Err(error),
    });
    match removed {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(cannot(format!("remove {path:?}"))(error)),
        _ => Ok(()),
    }
}
