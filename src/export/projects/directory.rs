//! The quotas of the export's filesystem, and the project of one of its directories.

use nix::errno::Errno;

use crate::export::calls::{self, Attributes};
use crate::{
    export::{
        dir::{Dir, is_obstructed},
        root::{Export, os_name},
    },
    model::{
        paths::export_path::ExportPath,
        quota::{action::Quota, amount::Amount, status::Refusal},
    },
};

pub(super) fn failed(errno: Errno) -> Refusal {
    Refusal::Failed(format!("a call of the agent's has failed: {}", errno.desc()))
}

/// The projects of the whole filesystem, by their ids.
pub struct Quotas(Dir);

impl Quotas {
    pub fn get(&self, id: u32) -> Result<Quota, Refusal> {
        calls::quota(self.0.file(), id).map_err(failed)
    }

    pub fn first_from(&self, id: u32) -> Result<Option<(u32, Quota)>, Refusal> {
        calls::next_quota(self.0.file(), id).map_err(failed)
    }

    pub fn set_limit(&self, id: u32, limit: Amount) -> Result<(), Refusal> {
        self.0.change("limit", "".as_ref(), || calls::set_limit(self.0.file(), id, limit)).map_err(failed)
    }
}

/// A directory that stays the same one, whatever is renamed or swapped in on its path.
pub struct ProjectDir {
    pub(super) dir: Dir,
    /// Its project, or 0.
    pub id: u32,
    pub passes_id_on: bool,
    /// The first project on the way to it, or 0.
    pub id_above: u32,
}

impl ProjectDir {
    pub fn is_empty(&self) -> bool {
        self.dir.entries().is_ok_and(|mut entries| entries.next().is_none())
    }

    /// Puts the directory alone in a project. Nothing inherits that yet.
    pub fn join(&self, id: u32) -> Result<(), Refusal> {
        let join = || Attributes::of(self.dir.file())?.in_project(id, false).set(self.dir.file());
        self.dir.change("project", "".as_ref(), join).map_err(failed)
    }
}

impl Export {
    pub fn quotas(&self) -> Result<Quotas, Refusal> {
        self.root().map(Quotas).map_err(|error| failed(error.errno))
    }

    /// Opens the directory with this inode.
    pub fn open_project_dir(&self, path: &ExportPath, inode: u64) -> Result<ProjectDir, Refusal> {
        let project = |dir: &Dir| Attributes::of(dir.file()).map(|attributes| attributes.project).map_err(failed);
        let mut dir = self.quotas()?.0;
        let mut id_above = 0;
        for name in path.names() {
            if id_above == 0 {
                id_above = project(&dir)?;
            }
            dir = match dir.open_dir(&os_name(name)) {
                Err(errno) if errno == Errno::ENOENT || is_obstructed(errno) => return Err(Refusal::NotFound),
                opened => opened.map_err(failed)?,
            };
        }
        if dir.stat().map_err(failed)?.inode != inode {
            return Err(Refusal::NotFound);
        }
        let own = Attributes::of(dir.file()).map_err(failed)?;
        Ok(ProjectDir { id: own.project, passes_id_on: own.passes_project_on(), id_above, dir })
    }
}
