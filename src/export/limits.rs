//! What a client can see of limits: the quota agent's files, and what `statfs` says of a directory.

use nix::{errno::Errno, sys::statfs::Statfs, unistd::geteuid};

use super::{
    dir::is_obstructed,
    error::FsError,
    probe::space,
    records::ChangeStamp,
    root::{Export, os_name},
};
use crate::model::{
    paths::export_path::ExportPath,
    quota::{
        amount::Amount,
        enforcement::{Agent, Capacity, Enforcement, Shown, judge},
        error::QuotaError,
        root::RootWrites,
        status::status_file,
        wish::{LimitRequest, file_name, wish_folder},
    },
};

fn capacity(filesystem: &Statfs) -> Capacity {
    let space = space(filesystem);
    Capacity {
        total: Amount { bytes: space.size, inodes: filesystem.files() },
        free: Amount { bytes: space.free, inodes: filesystem.files_free() },
    }
}

fn unless_absent<T>(result: nix::Result<T>) -> nix::Result<Option<T>> {
    match result {
        Err(errno) if errno == Errno::ENOENT || is_obstructed(errno) => Ok(None),
        result => result.map(Some),
    }
}

impl Export {
    /// Absent if there is no such directory. It need not be readable.
    pub fn shown(&self, directory: &ExportPath) -> Result<Option<Shown>, FsError> {
        let root = self.root()?;
        let look = self.descend(&directory.parent())?.and_then(|parent| {
            let (stat, filesystem) = parent.stat_dir_and_filesystem(&os_name(directory.name()))?;
            Ok(Shown { inode: stat.inode, directory: capacity(&filesystem), export: capacity(&root.filesystem()?) })
        });
        unless_absent(look).map_err(self.cannot("look at", directory))
    }

    /// Makes a small file, and removes it.
    pub fn root_on_ext4(&self) -> Result<RootWrites, FsError> {
        Ok(RootWrites::on_ext4(geteuid().as_raw(), self.probe_write()?.uid))
    }

    /// Of the whole filesystem.
    pub fn inodes_used(&self) -> Result<u64, FsError> {
        let filesystem = self.root()?.filesystem().map_err(|errno| self.unusable(errno))?;
        Ok(filesystem.files().saturating_sub(filesystem.files_free()))
    }

    /// Tells one status of the agent's from the next, without reading it.
    pub fn status_stamp(&self) -> Result<Option<ChangeStamp>, FsError> {
        let file = status_file();
        let stat = self.descend(&file.parent())?.and_then(|folder| folder.read_newest(file.name(), |it| it.stat()));
        Ok(unless_absent(stat).map_err(self.cannot("read", &file))?.as_ref().map(ChangeStamp::from))
    }

    /// The wish in the file of this name. A damaged one counts as absent.
    pub fn wish(&self, name: &str) -> Result<Option<LimitRequest>, FsError> {
        Ok(self.read_file(&wish_folder().child(name))?.and_then(|bytes| LimitRequest::decode(name, &bytes)))
    }

    /// How the last wish for a volume stands, for those who only look. `enforces` is its class's `enforceSize`.
    pub fn enforcement(
        &self,
        agent: &Agent,
        pv: &str,
        path: &ExportPath,
        enforces: Option<bool>,
    ) -> Result<Enforcement, FsError> {
        let unasked = |error| if enforces == Some(true) { Enforcement::Failing(error) } else { Enforcement::Off };
        if let Err(error) = agent.enforcing() {
            return Ok(unasked(error));
        }
        let wish = self.wish(&file_name(path))?.filter(|wish| *wish.pv == *pv);
        Ok(match (wish, self.shown(path).ok().flatten()) {
            (Some(wish), Some(shown)) => judge(&wish, agent, &shown, self.server_path(path)).under(enforces),
            _ if path.is_root() => unasked(QuotaError::Root),
            _ => unasked(agent.check_ready().err().unwrap_or_else(|| QuotaError::NotAsked(self.server_path(path)))),
        })
    }
}
