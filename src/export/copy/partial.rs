//! Puts one file or folder of a snapshot or an archive back into a volume that is in use, and replaces nothing.
//!
//! The copy is made inside the volume, where its tenant can rename things. So nothing there is opened twice by its name.

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::{OsStrExt, OsStringExt},
};

use nix::{errno::Errno, sys::stat::SFlag};

use super::{
    data::DataCopier,
    extras::unlock,
    file::FileCopier,
    job::Owners,
    links::LinkPool,
    pass::{Pass, Purpose, Summary},
    tree::{Directory, TreeCopier},
};
use crate::{
    export::{
        dir::{Dir, Stat, if_present, is_obstructed},
        error::FsError,
        nursery::Nursery,
        progress::Progress,
        root::{Export, os_name},
    },
    model::paths::{
        export_path::ExportPath,
        names::{partial_restore_path, restored_name},
    },
};

#[derive(Clone)]
pub struct PartialCopy {
    /// The export of the source, if it is another.
    pub from: Option<Export>,
    pub source: ExportPath,
    /// The ID of the source.
    pub id: String,
    pub volume: ExportPath,
    /// In both trees. It is not their top.
    pub path: ExportPath,
    /// The group of the source's volume, and the one that replaces it.
    pub regroup: Option<(u32, u32)>,
    pub owners: Owners,
}

/// Makes a private folder. Where we can give files away, one that a tenant has put in its place would get them any owner.
fn make_private(parent: &Dir, name: &str, we_are_root: bool) -> nix::Result<Dir> {
    let made = parent.open_or_make(name, 0o700)?;
    let Stat { uid, mode, .. } = made.stat()?;
    let is_trusted = !we_are_root || (uid == 0 && mode & 0o022 == 0 && made.entries()?.next().is_none());
    if is_trusted { made.shunning_delegations() } else { Err(Errno::EEXIST) }
}

/// Gives an entry of `staged` a name in `live`. Returns false, and replaces nothing, if that name is taken.
fn put(staged: &Dir, name: &OsStr, live: &Dir, new_name: &OsStr) -> nix::Result<bool> {
    let stat = staged.stat_afresh(name)?;
    if if_present(live.stat_afresh(new_name))?.is_some() {
        return Ok(false);
    }
    // A link replaces nothing, and a folder's rename only an empty folder. Only a file's owner may be allowed a link.
    let put = match (stat.kind != SFlag::S_IFDIR).then(|| live.link(new_name, staged, name)) {
        None | Some(Err(Errno::EPERM | Errno::EACCES | Errno::EOPNOTSUPP)) => staged.rename(name, live, new_name),
        Some(linked) => linked,
    };
    match put {
        // The reply was lost, and the call was sent again.
        Err(_) if live.stat_afresh(new_name).is_ok_and(|found| found.inode == stat.inode) => Ok(true),
        Err(Errno::EEXIST | Errno::ENOTEMPTY | Errno::ENOTDIR) => Ok(false),
        put => put.map(|()| true),
    }
}

impl Export {
    /// Returns the path in the volume that the copy has got. The caller erases `partial_restore_path` afterwards.
    /// `ours` is a folder that we have made and no tenant can reach, which shows whom the server takes us for.
    pub fn copy_partly(
        &self,
        request: &PartialCopy,
        ours: &ExportPath,
        progress: &Progress,
    ) -> Result<(ExportPath, Summary), FsError> {
        let (staged, summary) = self.stage(request, self.open(ours)?, progress)?;
        Ok((self.place(request, staged)?, summary))
    }

    /// Copies the entry, and the folders on the way to it without their other entries.
    fn stage(&self, request: &PartialCopy, ours: Dir, progress: &Progress) -> Result<(Dir, Summary), FsError> {
        let work = &partial_restore_path(&request.volume);
        self.clear(work)?;
        let other = request.from.as_ref().map(|from| from.behind(self.gate().clone()));
        let (from, source) = (other.as_ref().unwrap_or(self), &request.source);
        let mut pass = Pass::new(Purpose::Clone, from, progress);
        pass.regroup = request.regroup;
        request.owners.apply_to(&mut pass)?;
        let pass = &pass;
        let top = from.open(source)?.shunning_delegations().map_err(from.cannot("look at", source))?;
        let stat = top.stat().map_err(from.cannot("look at", source))?;

        let cannot = self.cannot("create", work);
        let ours = if self.acts_as_owners() { ours.acting_as_owners() } else { ours };
        let acts_as_owners = Nursery::is_needed(&ours).map_err(&cannot)?;
        let we_are_root = !acts_as_owners && ours.stat().map_err(&cannot)?.uid == 0;
        let work_dir = make_private(&self.open(&request.volume)?, work.name(), we_are_root).map_err(&cannot)?;
        let staged = make_private(&work_dir, "tree", we_are_root).map_err(&cannot)?;
        let pool = make_private(&work_dir, "links", we_are_root).map_err(&cannot)?;
        let nursery = acts_as_owners.then(|| Nursery::inside(&pool)).transpose().map_err(&cannot)?;
        let pool = nursery.as_ref().map_or(Ok(pool), Nursery::reopen).map_err(&cannot)?;
        // The owners of what is copied must be able to rename it out of here.
        staged.chmod(0o777).map_err(&cannot)?;

        let walker = self.walkers().for_copy(other.is_some().then(|| from.mount_path()));
        let links = LinkPool::new(walker.top(pool), nursery);
        let files = FileCopier { pass, data: DataCopier::new(pass), links, notes: None, extras: None };
        let copy = walker.top(staged.open_dir(".".as_ref()).map_err(&cannot)?);
        let top = Directory { stat, source: walker.top(top), copy, previous: None };
        let only = Vec::from_iter(request.path.names().map(os_name));
        let copied = TreeCopier { pass, files, own_top: (work.name().as_ref(), 0), only: &only }.copy(&top);
        from.confirm_source(source, &top.source, stat.inode)?;
        copied.map(|()| (staged, pass.summary()))
    }

    /// Goes down both trees, and brings over the first entry that the volume lacks.
    fn place(&self, request: &PartialCopy, mut staged: Dir) -> Result<ExportPath, FsError> {
        let PartialCopy { volume, path, id, .. } = request;
        let whole = volume.join(path);
        let cannot = |errno| match self.cannot("put the copy at", &whole)(errno) {
            error if errno == Errno::EACCES => error.with_fix("If its folder is read-only, restore that whole folder"),
            error => error,
        };
        let mut live = self.open(volume)?;
        for name in path.parent().names().map(os_name) {
            if put(&staged, &name, &live, &name).map_err(cannot)? {
                return Ok(path.clone());
            }
            live = live.open_dir(&name).map_err(|errno| match is_obstructed(errno) {
                true => self.in_the_way(&live, &name, "is no longer a folder"),
                false => cannot(errno),
            })?;
            let unlocked = staged.stat_afresh(&name).and_then(|stat| unlock(&staged, &name, &stat));
            staged = unlocked.and_then(|()| staged.open_dir(&name)).map_err(cannot)?;
        }
        let name = os_name(path.name());
        let beside = OsString::from_vec(restored_name(name.as_bytes(), id));
        for new_name in [&name, &beside] {
            if put(&staged, &name, &live, new_name).map_err(cannot)? {
                return Ok(path.parent().listed_child(new_name.as_bytes()));
            }
        }
        Err(self.in_the_way(&live, &beside, "exists already"))
    }

    fn in_the_way(&self, live: &Dir, name: &OsStr, trouble: &str) -> FsError {
        let cause = format!("{} {trouble}, and nothing is replaced", self.entry_on_server(&live.path.join(name)));
        FsError::new(Errno::EEXIST, cause).with_fix("Rename or remove it, or use `nfs-provisioner cp`")
    }
}
