//! Makes an entry as its owner, where the server would refuse us a chown.
//!
//! That owner may have no right to write where the entry belongs. It is then made in a nursery, which is a directory
//! that anyone may write in, inside one that nobody else can enter, and renamed from there.

use std::{
    ffi::{OsStr, OsString},
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use nix::errno::Errno;
use parking_lot::Mutex;
use rustix::thread::CapabilitySet;

use super::{
    caller::{Owner, has_capabilities},
    dir::{Dir, if_present},
    error::FsError,
    root::{Export, os_name},
};
use crate::model::paths::{
    export_path::{ExportPath, RESERVED},
    found::Found,
    names::digest,
};

pub struct Nursery {
    dir: Dir,
    made: AtomicU64,
    /// A rename replaces, and a server may take two names for one, so a name is checked and taken in one turn.
    turn: Mutex<()>,
    keeps_owners: OnceLock<nix::Result<bool>>,
}

impl Nursery {
    /// Whether we can give an entry its owner only by acting as that owner. `ours` is a directory that we have made.
    pub fn is_needed(ours: &Dir) -> nix::Result<bool> {
        let lacks_chown = || Ok::<_, Errno>(!has_capabilities(CapabilitySet::CHOWN) && !ours.is_on_nfs()?);
        Ok(ours.acts_as_owners() && (ours.stat()?.uid != 0 || lacks_chown()?))
    }

    pub fn inside(private: &Dir) -> nix::Result<Self> {
        Ok(Self {
            dir: private.open_or_make("open", 0o777)?,
            made: 0.into(),
            turn: Mutex::default(),
            keeps_owners: OnceLock::new(),
        })
    }

    /// False on a server that maps all users to one.
    pub fn keeps_owners(&self) -> nix::Result<bool> {
        const SOMEBODY: Owner = Owner { uid: 54321, gid: 54321 };
        let probe = || Ok(self.dir.only_as(SOMEBODY)?.open_or_make("probe", 0o700)?.stat()?.uid == SOMEBODY.uid);
        *self.keeps_owners.get_or_init(probe)
    }

    pub fn reopen(&self) -> nix::Result<Dir> {
        self.dir.open_dir(".".as_ref())
    }

    /// Has `owner` call `make`, so that `name` in `to` is what that call makes.
    pub fn make<T>(
        &self,
        owner: Owner,
        to: &Dir,
        name: &OsStr,
        make: impl Fn(&Dir, &OsStr) -> nix::Result<T>,
    ) -> nix::Result<T> {
        match make(&to.only_as(owner)?, name) {
            Err(Errno::EACCES) => {}
            made => return made,
        }
        let draft = OsString::from(format!("new-{}", self.made.fetch_add(1, Relaxed)));
        let made = make(&self.dir.only_as(owner)?, &draft)?;
        let _turn = self.turn.lock();
        if if_present(to.stat_entry(name))?.is_some() {
            return Err(Errno::EEXIST);
        }
        self.dir.rename(&draft, to, name).map(|()| made)
    }
}

const PRIVATE: &str = "new";

fn private_beside(path: &ExportPath) -> ExportPath {
    path.sibling(&format!("{RESERVED}-{PRIVATE}-{}", digest(path.name())))
}

impl Export {
    /// Replaces an empty directory that we have made by one that `owner` has made. Any other directory stays, and so
    /// does this one on a server that maps all users, so the caller must still set the owner.
    pub(super) fn remake_as(&self, path: &ExportPath, owner: Owner) -> Result<(), FsError> {
        self.drop_nursery(path)?;
        let parent = self.open(&path.parent())?;
        let name = os_name(path.name());
        let remake = || {
            let old = parent.stat_dir(&name)?;
            let private = parent.open_or_make(private_beside(path).name(), 0o700)?;
            let Nursery { dir, .. } = Nursery::inside(&private)?;
            let new = dir.only_as(owner)?.open_or_make("top", old.mode & 0o777)?.stat()?;
            let is_ours = old.uid == private.stat()?.uid;
            let has_owner = new.uid == owner.uid || owner == Owner::ROOT;
            if is_ours && has_owner { dir.rename("top".as_ref(), &parent, &name) } else { Ok(()) }
        };
        let remade = match remake() {
            Err(Errno::ENOTEMPTY | Errno::EEXIST | Errno::EBUSY) => Ok(()),
            remade => remade.map_err(self.cannot(&format!("give the owner {} to", owner.uid), path)),
        };
        remade.and(self.drop_nursery(path))
    }

    /// Nodes come to a disk as root, squashed or not, and never as an owner. In another user's folder we have made its
    /// directory as that user, so it is made again.
    pub(super) fn open_to_nodes(&self, path: &ExportPath) -> Result<(), FsError> {
        let is_open = || match self.open(path)?.only_as(Owner::ROOT).and_then(|dir| dir.open_dir(".".as_ref())) {
            Err(Errno::EACCES) => Ok(false),
            opened => opened.map(|_| true).map_err(self.cannot("open", path)),
        };
        if !self.acts_as_owners() || is_open()? {
            return self.drop_nursery(path);
        }
        self.remake_as(path, Owner::ROOT)?;
        let cause = format!("no node could open a disk in {}, which is another user's", self.server_path(path));
        let fix = "On the server, give that directory and its files to the user that root is squashed to";
        if is_open()? { Ok(()) } else { Err(FsError::new(Errno::EACCES, cause).with_fix(fix)) }
    }

    /// Erases what a crash in `remake_as` has left beside `path`.
    pub(super) fn drop_nursery(&self, path: &ExportPath) -> Result<(), FsError> {
        let is_named = |word| path.name().starts_with(&format!("{RESERVED}-{word}-"));
        let may_have_one = self.acts_as_owners() && !path.is_root() && !is_named(PRIVATE) && !is_named("erase");
        if may_have_one && matches!(self.find(&private_beside(path))?, Found::Directory { .. }) {
            self.clear(&private_beside(path))?;
        }
        Ok(())
    }
}
