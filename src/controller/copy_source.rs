//! The data that a clone, a claim from a snapshot or a restore copies. It may be on any export.

use std::sync::Arc;

use nix::errno::Errno;

use super::mounts::{MountedExport, Mounts};
use crate::{
    export::{Export, FsError},
    model::{
        backups::{description::Backup, failure::Trouble},
        csi::disk::Shape,
        error::ReconcileError,
        kubernetes::objects::{ClaimRef, VolumeSpec},
        paths::{
            export_path::ExportPath,
            exports::{ExportId, NamedExport},
        },
        records::{
            record::{CopyOf, Record},
            uid::Uid,
        },
        snapshots::{
            error::check_usable,
            snapshot::{Snapshot, top_folder},
        },
    },
    store::{fetch::Fetch, registry::Registered},
};

pub struct CopySource<'a> {
    pub export: &'a MountedExport,
    /// The PV that it is, or is an archive or a snapshot of.
    pub pv: Arc<str>,
    pub directory: ExportPath,
    pub gid: Option<u32>,
    pub shape: Shape,
    pub snapshot: Option<Arc<Snapshot>>,
    /// Set if that snapshot is in the repository. `export` is then the one that it is to come to.
    pub backup: Option<Arc<Backup>>,
}

impl<'a> CopySource<'a> {
    pub fn of_directory(export: &'a MountedExport, pv: &Arc<str>, directory: ExportPath, spec: &VolumeSpec) -> Self {
        Self { export, pv: pv.clone(), directory, gid: spec.gid, shape: spec.shape(), snapshot: None, backup: None }
    }

    /// Fails unless a claim may be given it.
    pub fn of_snapshot(found: Found<'a>) -> Result<Self, ReconcileError> {
        check_usable(&found.1, &found.0.view.identity)?;
        Ok(Self::of_any_snapshot(found))
    }

    pub fn of_any_snapshot((export, snapshot): Found<'a>) -> Self {
        let (pv, directory, gid, shape) = (snapshot.pv.clone(), snapshot.tree(), snapshot.gid, snapshot.shape());
        Self { export, pv, directory, gid, shape, snapshot: Some(snapshot), backup: None }
    }

    pub fn of_backup(destination: &'a MountedExport, backup: &Arc<Backup>) -> Self {
        Self { backup: Some(backup.clone()), ..Self::of_any_snapshot((destination, backup.snapshot.clone())) }
    }

    /// The backup is not thinned until the result is dropped.
    pub fn fetch_for(&self, mounts: &Mounts, claim: Arc<str>) -> Option<Fetch> {
        Some(Fetch::new(self.export.store(), mounts.repository.as_ref()?, self.backup.as_ref()?, claim))
    }

    /// The lineage that a claim continues if it gets this snapshot or backup.
    pub fn lineage_for(&self, claim: &ClaimRef) -> Option<Arc<str>> {
        let snapshot =
            self.snapshot.as_ref().filter(|it| it.namespace() == claim.namespace && *it.claim == *claim.name)?;
        let noted = || self.export.store().records.of_volume(&snapshot.pv)?.lineage_for(claim);
        Some(self.backup.as_ref().map(|backup| backup.lineage.clone()).or_else(noted).unwrap_or(snapshot.pv.clone()))
    }

    /// Rule 15: it is neither renamed nor erased until the result is dropped.
    pub async fn keep_for(&self, claim: Arc<str>) -> Registered<(ExportPath, Arc<str>)> {
        let store = self.export.store();
        let _guard = store.lock([self.directory.clone()]).await;
        store.sources.add((self.directory.clone(), claim))
    }

    /// The export to read, if that is another than `destination`.
    pub fn other_than(&self, destination: &MountedExport) -> Option<Export> {
        (!self.export.shares_store_with(destination)).then(|| self.export.store().mount.export.clone())
    }

    /// What the record of a copy on `destination` says of it.
    pub fn origin(&self, destination: &MountedExport) -> CopyOf {
        let export = self.other_than(destination).map(|_| self.export.named().name.clone());
        match &self.snapshot {
            Some(snapshot) => CopyOf { export, ..CopyOf::snapshot(&snapshot.id) },
            None => CopyOf { pv: self.pv.clone(), path: self.directory.clone(), export },
        }
    }
}

pub type Found<'a> = (&'a MountedExport, Arc<Snapshot>);

/// Why a snapshot that was not found may exist all the same.
pub enum Unsearched {
    /// A claim's folder is another user's, which waiting does not change.
    Closed(FsError),
    Unavailable(ReconcileError),
}

impl From<Unsearched> for ReconcileError {
    fn from(unsearched: Unsearched) -> Self {
        match unsearched {
            Unsearched::Closed(error) => error.into(),
            Unsearched::Unavailable(error) => error,
        }
    }
}

async fn find_on<'a>(
    mounts: &'a Mounts,
    export: &NamedExport,
    namespace: Option<&str>,
    id: &str,
) -> Result<Option<Found<'a>>, Unsearched> {
    let export = mounts.usable(export.id).await.map_err(|cause| Unsearched::Unavailable(cause.into()))?;
    let catalog = &export.store().snapshots;
    let find = async {
        let found = match namespace {
            Some(namespace) => catalog.find(namespace, id).await,
            None => catalog.find_anywhere(id).await,
        };
        match found {
            Err(error) if error.errno == Errno::EACCES => Ok(Err(Unsearched::Closed(error))),
            found => found.map(|found| Ok(found.map(|snapshot| (export, snapshot)))),
        }
    };
    export.unless_hung(find).await.map_err(Unsearched::Unavailable)?
}

/// The snapshot with this ID, on one export or on any, and of one namespace or of any. What a move has left behind counts only if there is no other.
pub async fn find_snapshot<'a>(
    mounts: &'a Mounts,
    on: Option<ExportId>,
    namespace: Option<&str>,
    id: &str,
) -> Result<Option<Found<'a>>, Unsearched> {
    let mut exports: Vec<_> = mounts.searchable().filter(|export| on.is_none_or(|on| on == export.id)).collect();
    // Memory knows where it was, so no export that hangs is asked before that.
    let known = |export: &NamedExport| mounts.get(export.id).ok()?.store().snapshots.with_id(id);
    exports
        .sort_by_cached_key(|export| known(export).map_or((true, true), |it| (it.is_moved_away, export.is_draining())));
    let mut answer = Ok(None);
    for export in exports {
        match (find_on(mounts, export, namespace, id).await, &answer) {
            (Ok(Some(found)), _) if !found.1.is_moved_away => return Ok(Some(found)),
            (Ok(None), _) | (_, Ok(Some(_))) | (Err(_), Err(Unsearched::Unavailable(_))) => {}
            (other, _) => answer = other,
        }
    }
    answer
}

/// The backup with this ID, of one namespace or of any. `None` also if backups are off.
pub async fn find_backup(
    mounts: &Mounts,
    namespace: Option<&str>,
    id: &str,
) -> Result<Option<Arc<Backup>>, ReconcileError> {
    let Some(repository) = &mounts.repository else { return Ok(None) };
    let found = repository.catalog().await?.find(namespace, id).cloned();
    // Another site may have taken it since.
    found.is_none().then(|| repository.doubt());
    Ok(found)
}

/// What a claim of this namespace on `destination` may be given: the snapshot with this ID, or else its backup.
pub async fn find_source<'a>(
    mounts: &'a Mounts,
    on: Option<ExportId>,
    destination: &'a MountedExport,
    namespace: &str,
    id: &str,
) -> Result<Option<CopySource<'a>>, ReconcileError> {
    let local =
        async { find_snapshot(mounts, on, Some(namespace), id).await?.map(CopySource::of_snapshot).transpose() };
    match local.await {
        Ok(Some(source)) => Ok(Some(source)),
        otherwise => match find_backup(mounts, Some(namespace), id).await {
            Ok(Some(backup)) => Ok(Some(CopySource::of_backup(destination, &backup))),
            unfound => otherwise.and(unfound.map(|_| None)),
        },
    }
}

/// Our snapshots and backups of a namespace that need no ID, as far as memory knows. So none is what a move has left behind (rule
/// 23), or of an earlier namespace than that of `uid` (rule 8), unless the caller `trusts_earlier`.
pub fn snapshots_of(mounts: &Mounts, namespace: &str, uid: Option<&Uid>, trusts_earlier: bool) -> Vec<Arc<Snapshot>> {
    let identity = &mounts.identity;
    let may_know = |it: &Snapshot, record: Option<Arc<Record>>| {
        trusts_earlier || !it.may_be_of_earlier_namespace(record.as_deref(), &identity.cluster, uid)
    };
    let mut all = Vec::new();
    for store in mounts.distinct().map(MountedExport::store) {
        let counts = |it: &Arc<Snapshot>| {
            it.is_ours(identity) && !it.is_moved_away && may_know(it, store.records.of_volume(&it.pv))
        };
        all.extend(store.snapshots.all(Some(namespace)).into_iter().filter(counts));
    }
    let catalog = mounts.backups();
    let backups = catalog
        .iter()
        .flat_map(|catalog| catalog.own())
        .filter(|it| it.namespace == namespace && may_know(&it.snapshot, None));
    all.extend(backups.map(|backup| backup.snapshot.clone()));
    all
}

/// Comes before a choice by time, which an export that cannot be read would turn into that of an older snapshot.
pub async fn reread_snapshots_of(mounts: &Mounts, namespace: &str) -> Result<(), ReconcileError> {
    for export in mounts.searchable() {
        let export = mounts.usable(export.id).await?;
        export.unless_hung(export.store().snapshots.reread(&top_folder().child(namespace))).await?;
    }
    let Some(repository) = mounts.repository.as_ref().filter(|it| it.last_seen().is_none()) else { return Ok(()) };
    let read = repository.catalog().await;
    // A snapshot of the right time must not wait for `backups init`.
    let is_missing = repository.known.borrow().trouble.as_ref().is_some_and(|it| it.trouble == Trouble::NoRepository);
    if is_missing { Ok(()) } else { read.map(drop) }
}
