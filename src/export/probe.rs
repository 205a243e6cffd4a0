//! Asks whether the export answers, how full it is, and whether we may write on it.

use nix::{
    errno::Errno,
    sys::statfs::{NFS_SUPER_MAGIC, Statfs},
};

use super::{
    dir::{Stat, if_present, is_obstructed},
    error::FsError,
    mount_table::Mounted,
    nursery::Nursery,
    root::Export,
    write_gate::WriteGate,
};
use crate::model::{
    paths::export_path::{ExportPath, RESERVED, components},
    space::Space,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExportStatus {
    pub size: u64,
    pub free: u64,
    /// `server:/path`, if the mount is NFS.
    pub source: Option<String>,
    /// The mount's options that make it see other nodes' changes late, such as `nocto` or `acdirmax=600`.
    pub caching_options: Vec<String>,
}

pub(super) fn space(filesystem: &Statfs) -> Space {
    let bytes = |blocks: u64| blocks.saturating_mul(u64::try_from(i128::from(filesystem.block_size())).unwrap_or(0));
    Space { size: bytes(filesystem.blocks()), free: bytes(filesystem.blocks_available()) }
}

fn probe_in(folder: &ExportPath) -> ExportPath {
    folder.child(&format!("{RESERVED}-probe-{}", uuid::Uuid::new_v4()))
}

/// A hang or a crash can leave a probe behind. It is nobody's data, and no later probe has its name.
pub(super) fn is_probe(name: &str) -> bool {
    name.strip_prefix(RESERVED).is_some_and(|rest| rest.starts_with("-probe-"))
}

impl Export {
    /// Whether `other` is this export's `folder` under another address.
    pub fn is_same_as(&self, folder: &ExportPath, other: &Self) -> Result<bool, FsError> {
        Ok(self.find_among(folder, other, [ExportPath::default()])?.is_some())
    }

    /// The folder of `other` that is this export's root, if any. Its path can only be an end of our path on the server.
    pub fn place_in(&self, other: &Self) -> Result<Option<ExportPath>, FsError> {
        let root = ExportPath::default();
        let server_path = self.server_path(&root);
        let names: Vec<_> = components(&server_path).collect();
        let suffix = |start| names.iter().skip(start).fold(root.clone(), |path, name| path.child(name));
        self.find_among(&root, other, (0..=names.len()).rev().map(suffix))
    }

    /// Which of the `places` on `other` is this export's `folder`. A copy can have all else in common with it, so the
    /// only proof is that a file with a new random name shows there.
    fn find_among(
        &self,
        folder: &ExportPath,
        other: &Self,
        places: impl IntoIterator<Item = ExportPath>,
    ) -> Result<Option<ExportPath>, FsError> {
        // Nothing is written until the other export answers, so that one which hangs leaves no file behind.
        let mut theirs = Vec::new();
        for place in places {
            match other.descend(&place)? {
                Err(errno) if errno == Errno::ENOENT || is_obstructed(errno) => {}
                dir => theirs.push((place, dir)),
            }
        }
        let path = probe_in(folder);
        let name = path.name().as_ref();
        let ours = self.open(folder)?;
        drop(ours.create(name, 0o600).map_err(self.cannot("create", &path))?);
        let looks: Vec<_> = theirs
            .into_iter()
            .map(|(place, dir)| (place, dir.and_then(|dir| if_present(dir.stat_afresh(name)))))
            .collect();
        ours.unlink(name).map_err(self.cannot("remove", &path))?;
        let mut found = Ok(None);
        for (place, look) in looks {
            match look {
                Ok(Some(_)) => return Ok(Some(place)),
                Ok(None) => {}
                // A folder that we cannot look in may be the one.
                Err(errno) => found = Err((place.child(path.name()), errno)),
            }
        }
        found.map_err(|(path, errno)| other.cannot("look at", &path)(errno))
    }

    /// Asks the server, and changes nothing.
    pub fn inspect(&self) -> Result<ExportStatus, FsError> {
        let root = self.root()?;
        let filesystem = root.filesystem().and_then(|found| root.stat_dir(".".as_ref()).and(Ok(found)));
        let filesystem = filesystem.map_err(|errno| self.unusable(errno))?;
        let Space { size, free } = space(&filesystem);
        let is_nfs = filesystem.filesystem_type() == NFS_SUPER_MAGIC;
        let mounted = if is_nfs { Mounted::at(self.mount_path()) } else { Mounted::default() };
        Ok(ExportStatus { size, free, source: mounted.source, caching_options: mounted.caching_options })
    }

    /// Makes a small file at the root, and removes it. The file's owner is the user that the server takes us for.
    pub fn probe_write(&self) -> Result<Stat, FsError> {
        let root = self.behind(WriteGate::new(|| true)).root()?;
        let path = probe_in(&ExportPath::default());
        let file = root.create(path.name().as_ref(), 0o600).map_err(self.cannot("create", &path))?;
        let written = file.write(|mut file| std::io::Write::write_all(&mut file, b"probe")).and_then(|()| file.stat());
        let closed = file.close();
        root.unlink(path.name().as_ref()).map_err(self.cannot("remove", &path))?;
        closed.and(written).map_err(self.cannot("write", &path))
    }

    /// Whether a file that we make as another user is that user's. It is not if the server maps all users to one.
    pub fn keeps_owners(&self) -> Result<bool, FsError> {
        if !self.acts_as_owners() {
            return Ok(false);
        }
        let export = self.behind(WriteGate::new(|| true));
        let path = probe_in(&ExportPath::default());
        let private = export.root_for(&path)?.open_or_make(path.name(), 0o700);
        let keeps = private.and_then(|private| Nursery::inside(&private)?.keeps_owners());
        export.clear(&path)?;
        keeps.map_err(self.cannot("create", &path))
    }
}
