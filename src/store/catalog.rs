//! The snapshots of every cluster on the export, in memory.
//!
//! Rule 13: a snapshot's folder is read again before anything is decided that cannot be undone.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};
use nix::errno::Errno;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, RwLock};

use super::{
    locks::PathLocks,
    mount::Mount,
    notice::{Notice, Notifier},
};
use crate::{
    export::{Export, FsError},
    model::{
        kubernetes::identity::Identity,
        paths::{export_path::ExportPath, found::Found, names::is_id},
        snapshots::snapshot::{Snapshot, is_claim_folder, remainder_of, top_folder},
    },
};

const FOLDERS_AT_ONCE: usize = 4;

#[derive(Default)]
struct Index {
    by_folder: BTreeMap<ExportPath, Vec<Arc<Snapshot>>>,
    /// The folders in which each PV has snapshots.
    by_volume: BTreeMap<Arc<str>, Vec<ExportPath>>,
    /// A claim's folder is private, and another cluster may come to the server as another user.
    unreadable: BTreeMap<ExportPath, FsError>,
}

impl Index {
    fn replace(&mut self, folder: &ExportPath, snapshots: Vec<Arc<Snapshot>>) {
        for pv in BTreeSet::from_iter(self.by_folder.remove(folder).into_iter().flatten().map(|old| old.pv.clone())) {
            let rest: Vec<_> =
                self.by_volume.remove(&pv).into_iter().flatten().filter(|other| other != folder).collect();
            self.by_volume.extend((!rest.is_empty()).then_some((pv, rest)));
        }
        for snapshot in &snapshots {
            let folders = self.by_volume.entry(snapshot.pv.clone()).or_default();
            folders.extend((!folders.contains(folder)).then(|| folder.clone()));
        }
        self.by_folder.extend((!snapshots.is_empty()).then(|| (folder.clone(), snapshots)));
    }
}

pub struct Catalog {
    mount: Mount,
    identity: Identity,
    notifier: Notifier,
    index: Mutex<Index>,
    loaded: OnceCell<()>,
    /// Shared by the readers of folders. A change holds it alone, so that no reader sees half of one.
    pub(super) changes: RwLock<()>,
    /// A claim's folder has one unfinished snapshot of ours at a time.
    pub(super) folder_locks: PathLocks,
}

fn read_one(export: &Export, folder: &ExportPath, id: &str) -> Result<Option<Arc<Snapshot>>, FsError> {
    let Found::Directory { .. } = export.find(&folder.child(id))? else { return Ok(None) };
    let file = export.read_file(&folder.child(&format!("{id}.json")))?;
    Ok(Some(Arc::new(Snapshot::decode(folder, id, file.as_deref()))))
}

/// The snapshots in a claim's folder, and whether it needs tidying.
fn read_folder(
    export: &Export,
    folder: &ExportPath,
    identity: &Identity,
) -> Result<(Vec<Arc<Snapshot>>, bool), FsError> {
    let names = export.names_in(folder)?;
    let read = names.iter().filter(|name| is_id(name)).filter_map(|id| read_one(export, folder, id).transpose());
    let snapshots = read.collect::<Result<Vec<_>, _>>()?;
    // Earlier releases left the folder open to all.
    let is_exposed = snapshots.iter().any(|it| it.is_ours(identity)) && export.stat(folder)?.mode & 0o066 != 0;
    Ok((snapshots, is_exposed || names.is_empty() || names.iter().any(|name| remainder_of(name, identity).is_some())))
}

fn claim_folders(export: &Export, below: &ExportPath) -> Result<Vec<ExportPath>, FsError> {
    if is_claim_folder(below) {
        return Ok(vec![below.clone()]);
    }
    let inner = export.names_in(below)?.into_iter().map(|name| claim_folders(export, &below.child(&name)));
    Ok(inner.collect::<Result<Vec<_>, _>>()?.concat())
}

impl Catalog {
    pub(super) fn new(mount: Mount, identity: Identity, notifier: Notifier) -> Self {
        Self {
            mount,
            identity,
            notifier,
            index: Mutex::default(),
            loaded: OnceCell::new(),
            changes: RwLock::default(),
            folder_locks: PathLocks::default(),
        }
    }

    /// Reads all snapshots, unless that has been done. Without any it costs one lookup.
    pub async fn load(&self) -> Result<(), FsError> {
        self.loaded.get_or_try_init(async || self.reread(&top_folder()).await).await.map(drop)
    }

    pub fn is_loaded(&self) -> bool {
        self.loaded.initialized()
    }

    pub async fn reread_all(&self) -> Result<(), FsError> {
        if self.is_loaded() { self.reread(&top_folder()).await } else { self.load().await }
    }

    /// Reads the folder of all snapshots, of a namespace or of a claim.
    pub async fn reread(&self, below: &ExportPath) -> Result<(), FsError> {
        let listed = below.clone();
        let mut folders = self.mount.run(move |export| claim_folders(export, &listed)).await?;
        if !is_claim_folder(below) {
            let index = self.index.lock();
            folders.extend(
                index.by_folder.keys().chain(index.unreadable.keys()).filter(|known| below.contains(known)).cloned(),
            );
        }
        folders.sort();
        folders.dedup();
        let reread = async |folder| {
            let _shared = self.changes.read().await;
            self.reread_folder(&folder).await
        };
        stream::iter(folders).map(reread).buffer_unordered(FOLDERS_AT_ONCE).try_collect().await
    }

    /// The snapshot that has this one's place now. It reads no other, so that work on many stays linear.
    pub async fn afresh(&self, snapshot: &Snapshot) -> Result<Option<Arc<Snapshot>>, FsError> {
        let _shared = self.changes.read().await;
        self.reread_one(snapshot).await
    }

    /// As `afresh`, by the path of its tree.
    pub async fn at(&self, tree: &ExportPath) -> Result<Option<Arc<Snapshot>>, FsError> {
        self.afresh(&Snapshot { id: tree.name().into(), folder: tree.parent(), ..Snapshot::default() }).await
    }

    /// The caller holds `changes`.
    pub(super) async fn reread_one(&self, snapshot: &Snapshot) -> Result<Option<Arc<Snapshot>>, FsError> {
        let (folder, id) = (snapshot.folder.clone(), snapshot.id.clone());
        let now = self.mount.run(move |export| read_one(export, &folder, &id)).await?;
        let mut index = self.index.lock();
        let others =
            index.by_folder.get(&snapshot.folder).into_iter().flatten().filter(|other| other.id != snapshot.id);
        let all = others.cloned().chain(now.clone()).collect();
        index.replace(&snapshot.folder, all);
        Ok(now)
    }

    /// The caller holds `changes`.
    async fn reread_folder(&self, folder: &ExportPath) -> Result<(), FsError> {
        let listed = folder.clone();
        let identity = self.identity.clone();
        let (snapshots, has_remainders) =
            match self.mount.run(move |export| read_folder(export, &listed, &identity)).await {
                Err(error) if error.errno == Errno::EACCES && !self.index.lock().by_folder.contains_key(folder) => {
                    if self.index.lock().unreadable.insert(folder.clone(), error.clone()).is_none() {
                        tracing::warn!(%error, "cannot read the snapshots of a claim");
                    }
                    return Ok(());
                }
                read => read?,
            };
        self.index.lock().unreadable.remove(folder);
        if has_remainders {
            self.notifier.send(Notice::SnapshotRemains(folder.clone()));
        }
        self.index.lock().replace(folder, snapshots);
        Ok(())
    }

    /// Each folder that we may not read, and why it is closed to us.
    pub fn unreadable(&self) -> BTreeMap<ExportPath, FsError> {
        self.index.lock().unreadable.clone()
    }

    /// For a command whose answer would otherwise seem complete.
    pub fn omissions(&self) -> impl Iterator<Item = String> {
        self.unreadable().into_values().map(|error| format!("Warning: the snapshots of a claim are left out: {error}."))
    }

    /// Those of every namespace, or of one.
    pub fn all(&self, namespace: Option<&str>) -> Vec<Arc<Snapshot>> {
        let is_wanted = |snapshot: &&Arc<Snapshot>| namespace.is_none_or(|namespace| snapshot.namespace() == namespace);
        self.index.lock().by_folder.values().flatten().filter(is_wanted).cloned().collect()
    }

    pub fn get(&self, folder: &ExportPath, id: &str) -> Option<Arc<Snapshot>> {
        self.index.lock().by_folder.get(folder)?.iter().find(|snapshot| *snapshot.id == *id).cloned()
    }

    /// The snapshots of a PV, whoever's they are, from the oldest.
    pub fn of_any_owner(&self, pv: &str) -> Vec<Arc<Snapshot>> {
        let index = self.index.lock();
        let folders = index.by_volume.get(pv).into_iter().flatten().filter_map(|folder| index.by_folder.get(folder));
        let mut snapshots: Vec<_> = folders.flatten().filter(|snapshot| *snapshot.pv == *pv).cloned().collect();
        snapshots.sort_by_key(|snapshot| (snapshot.number, snapshot.taken_at));
        snapshots
    }

    /// Our own snapshots of a PV, from the oldest.
    pub fn of_volume(&self, pv: &str) -> Vec<Arc<Snapshot>> {
        self.of_any_owner(pv).into_iter().filter(|snapshot| snapshot.is_ours(&self.identity)).collect()
    }

    /// As `of_volume`, and as the export has them now. It reads nothing for a volume that has none.
    pub async fn of_volume_afresh(&self, pv: &str) -> Result<Vec<Arc<Snapshot>>, FsError> {
        self.load().await?;
        let folders = self.index.lock().by_volume.get(pv).cloned().unwrap_or_default();
        for folder in folders {
            self.reread(&folder).await?;
        }
        Ok(self.of_volume(pv))
    }

    /// From memory.
    pub fn with_id(&self, id: &str) -> Option<Arc<Snapshot>> {
        self.index.lock().by_folder.values().flatten().find(|snapshot| *snapshot.id == *id).cloned()
    }

    /// As `find`, in whichever namespace has it.
    pub async fn find_anywhere(&self, id: &str) -> Result<Option<Arc<Snapshot>>, FsError> {
        let known = || self.with_id(id);
        self.load().await?;
        match known() {
            Some(snapshot) => drop(self.afresh(&snapshot).await?),
            None => self.reread_all().await?,
        }
        // What cannot be read may have it.
        match (known(), self.unreadable().into_values().next()) {
            (None, Some(error)) => Err(error),
            (known, _) => Ok(known),
        }
    }

    /// The snapshot of a namespace that has this ID, as the export has it now.
    pub async fn find(&self, namespace: &str, id: &str) -> Result<Option<Arc<Snapshot>>, FsError> {
        let parent = top_folder().child(namespace);
        let name = id.to_owned();
        let search = move |export: &Export| {
            let mut refusal = None;
            for folder in claim_folders(export, &parent)? {
                match export.find(&folder.child(&name)) {
                    Ok(Found::Nothing) => {}
                    Err(error) if error.errno == Errno::EACCES => refusal = Some(error),
                    found => return found.map(|_| Some(folder)),
                }
            }
            refusal.map_or(Ok(None), Err)
        };
        let Some(folder) = self.mount.run(search).await? else { return Ok(None) };
        self.reread(&folder).await?;
        Ok(self.get(&folder, id))
    }
}
