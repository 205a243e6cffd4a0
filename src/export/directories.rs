//! Makes and moves the directories of volumes.

use nix::errno::Errno;

use super::{
    caller::Owner,
    dir::{Call, Dir, is_obstructed},
    error::FsError,
    root::{Export, os_name},
};
use crate::model::{
    paths::{export_path::ExportPath, found::Found},
    settings::permissions::{DEFAULT_MODE, Permissions},
};

const PARENT_MODE: u32 = 0o755;

impl Export {
    pub(super) fn make_parent(&self, path: &ExportPath) -> Result<Dir, FsError> {
        let made =
            path.parent().names().try_fold(self.root_for(path)?, |dir, name| dir.open_or_make(name, PARENT_MODE));
        made.map_err(self.cannot("create", path))
    }

    /// Returns false, and changes nothing, if something is there already.
    pub fn make_directory(&self, path: &ExportPath, permissions: Permissions) -> Result<bool, FsError> {
        let parent = self.make_parent(path)?;
        match parent.mkdir(path.name().as_ref(), permissions.mode.unwrap_or(DEFAULT_MODE) & 0o777 | 0o700) {
            Err(Errno::EEXIST) => return Ok(false),
            made => made.map_err(self.cannot("create", path))?,
        }
        let dir = parent.open_dir(path.name().as_ref()).map_err(self.cannot("open", path))?;
        self.set_permissions_of(&dir, path, permissions)?;
        Ok(true)
    }

    pub fn set_permissions(&self, path: &ExportPath, permissions: Permissions) -> Result<(), FsError> {
        if permissions.uid.is_some() {
            self.drop_nursery(path)?;
        }
        self.set_permissions_of(&self.open(path)?, path, permissions)
    }

    /// Returns a warning if the server refuses, as it does on a share whose ACL decides who may write.
    pub fn try_default_mode(&self, path: &ExportPath) -> Result<Option<String>, FsError> {
        match self.set_permissions(path, Permissions { mode: Some(DEFAULT_MODE), ..Permissions::default() }) {
            Err(error) if matches!(error.errno, Errno::EPERM | Errno::EACCES | Errno::EOPNOTSUPP) => Ok(Some(format!(
                "{}. The share's own ACL therefore decides who may write in the directory. If that is what you \
                 want, set the class's annotation nfs-provisioner/mountPermissions to 0, and the provisioner no \
                 longer tries to set a mode",
                error.cause
            ))),
            set => set.map(|()| None),
        }
    }

    fn set_permissions_of(&self, dir: &Dir, path: &ExportPath, permissions: Permissions) -> Result<(), FsError> {
        let mut set = dir.set_permissions(permissions);
        if let Some(uid) =
            permissions.uid.filter(|_| set == Err(Call::Chown.failed(Errno::EPERM)) && dir.acts_as_owners())
        {
            let gid = dir.stat().map_err(self.cannot("look at", path))?.gid;
            self.remake_as(path, Owner { uid, gid: permissions.gid.unwrap_or(gid) })?;
            set = self.open(path)?.set_permissions(permissions);
        }
        set.map_err(|error| self.call_failed(&format!("set {permissions} on"), path, error))
    }

    /// A directory that we may not read counts as holding data.
    pub fn is_empty(&self, path: &ExportPath) -> Result<bool, FsError> {
        match self.descend(path)?.and_then(|dir| dir.entries()?.next().transpose()) {
            Err(Errno::EACCES) => Ok(false),
            first => Ok(first.map_err(self.cannot("list", path))?.is_none()),
        }
    }

    /// Returns whether the path is free now.
    pub fn remove_if_empty(&self, path: &ExportPath) -> Result<bool, FsError> {
        self.drop_nursery(path)?;
        match self.descend(&path.parent())?.and_then(|parent| parent.rmdir(path.name().as_ref())) {
            Ok(()) | Err(Errno::ENOENT) => Ok(true),
            Err(Errno::ENOTEMPTY | Errno::EEXIST | Errno::EBUSY) => Ok(false),
            Err(errno) if is_obstructed(errno) => Ok(false),
            Err(errno) => Err(self.cannot("remove", path)(errno)),
        }
    }

    /// Moves the directory with this inode, and replaces nothing.
    pub fn rename(&self, from: &ExportPath, inode: u64, to: &ExportPath) -> Result<(), FsError> {
        let refused = |errno, why: &str| {
            let message = format!("cannot rename {} to {}: {why}", self.server_path(from), self.server_path(to));
            FsError::new(errno, message)
        };
        let source = self.open(&from.parent())?;
        let target = self.make_parent(to)?;
        let before = source.stat_dir(&os_name(from.name())).map_err(self.cannot("rename", from))?;
        if before.inode != inode {
            return Err(refused(Errno::ESTALE, "another directory has taken its place"));
        }
        match target.stat_entry(to.name().as_ref()) {
            Err(Errno::ENOENT) => {}
            Ok(_) => {
                return Err(refused(Errno::EEXIST, "that name is taken")
                    .with_fix("On the server, move away what has that name"));
            }
            Err(errno) => return Err(self.cannot("look at", to)(errno)),
        }
        match source.rename(&os_name(from.name()), &target, to.name().as_ref()) {
            // If the reply was lost, the client sent the request again, and only the first one succeeded. Or the
            // rename was made, and the directory has not got its mode back.
            Err(_) if self.find(to) == Ok(Found::Directory { inode }) => match self.stat(to)?.mode {
                mode if mode == before.mode => Ok(()),
                _ => self.set_permissions(to, Permissions { mode: Some(before.mode), ..Permissions::default() }),
            },
            Err(Errno::EXDEV) => Err(refused(Errno::EXDEV, "the server has them in different projects or filesystems")
                .with_fix("Choose a path that is not inside a directory with a size limit, nor on another filesystem")),
            renamed => renamed.map_err(self.cannot("rename", from)),
        }
    }
}
