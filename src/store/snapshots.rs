//! Takes, changes and removes snapshots.
//!
//! A snapshot is complete or absent. Its tree is made under a reserved name, and gets its ID in the last write. Its
//! removal starts by giving the tree a reserved name again. Whatever has such a name is a remainder, and is erased.

use std::sync::Arc;

use jiff::Timestamp;
use nix::errno::Errno;

use super::{handle::Store, notice::Notice};
use crate::{
    export::{Export, FsError, Increment, Progress, Summary},
    model::{
        error::ReconcileError,
        moving::receipt::Receipt,
        paths::{export_path::ExportPath, found::Found, names::SNAPSHOT_FOLDER},
        snapshots::snapshot::{Snapshot, remainder_of},
    },
};

pub struct SnapshotCopyOptions {
    /// The export that it is on, if that is another.
    pub export: Option<Export>,
    pub directory: ExportPath,
    pub reserve_percent: u64,
    /// It is a disk that a node may have attached.
    pub needs_lock: bool,
}

fn write(export: &Export, snapshot: &Snapshot) -> Result<(), FsError> {
    let bytes = serde_json::to_vec(snapshot).map_err(|error| FsError::new(Errno::EINVAL, error.to_string()))?;
    export.write_file(&snapshot.file(), &bytes)
}

fn remove_files(export: &Export, snapshot: &Snapshot) -> Result<(), FsError> {
    [snapshot.file(), snapshot.notes(), snapshot.owner_list()].iter().try_for_each(|file| export.remove_file(file))
}

/// Makes a change to one snapshot, and brings the catalog up to date whatever comes of it.
async fn changing(
    store: &Store,
    snapshot: &Snapshot,
    change: impl Future<Output = Result<(), ReconcileError>>,
) -> Result<(), ReconcileError> {
    let _alone = store.snapshots.changes.write().await;
    let changed = change.await;
    let reread = store.snapshots.reread_one(snapshot).await;
    changed.and(reread.map(drop).map_err(Into::into))
}

/// Has the controller erase what the work in a folder has left, however that ends, unless it is `done`.
struct TidyAfterwards<'a>(&'a Store, &'a ExportPath);

impl TidyAfterwards<'_> {
    fn done(self) {
        std::mem::forget(self);
    }
}

impl Drop for TidyAfterwards<'_> {
    fn drop(&mut self) {
        self.0.notifier.send(Notice::SnapshotRemains(self.1.clone()));
    }
}

/// `draft` has its place, ID and PV. `complete` gives it the rest, from the copy, the volume's previous snapshot,
/// and the time at which its turn came.
pub async fn take(
    store: &Store,
    draft: &Snapshot,
    source: SnapshotCopyOptions,
    progress: &Arc<Progress>,
    complete: impl FnOnce(Summary, Option<&Snapshot>, Timestamp) -> Snapshot,
) -> Result<Arc<Snapshot>, ReconcileError> {
    let folder = &draft.folder;
    let _turn = store.snapshots.folder_locks.lock([folder.clone()]).await;
    let (tidy, began) = (TidyAfterwards(store, folder), Timestamp::now());
    let mut earlier = match source.export {
        Some(_) => store.snapshots.of_volume(&draft.pv),
        None => store.snapshots.of_volume_afresh(&draft.pv).await?,
    };
    // A snapshot that a move brings shares its files with the one before it, and not with those taken since.
    earlier.retain(|other| source.export.is_none() || other.taken_at < draft.taken_at);
    let previous = earlier.pop();
    let [staging, work, aside] = draft.staging(store.records.identity());
    let request = Increment {
        from: source.export,
        source: source.directory,
        staging: staging.clone(),
        work,
        notes: draft.notes(),
        owner_list: draft.owner_list(),
        source_owner_list: draft.has_owner_list.then(|| draft.owner_list()),
        previous: previous.as_ref().map(|it| (it.tree(), it.notes())),
        reserve_percent: source.reserve_percent,
        needs_lock: source.needs_lock,
    };
    let reads_another = request.from.is_some();
    let copy = move |export: &Export, progress: &Progress| {
        export.make_common_folder(SNAPSHOT_FOLDER)?;
        // The volume may lie below a private folder, which its snapshot does not.
        export.make_private_folder(&request.staging.parent())?;
        [&request.staging, &request.work, &aside].into_iter().try_for_each(|path| export.clear(path))?;
        let from = request.from.map(|from| from.behind(export.gate().clone()));
        let request = Increment { from, ..request };
        let first = export.copy_increment(&request, progress)?;
        // What another export has is a snapshot already.
        match first.summary.source_changed && !reads_another {
            true => export.copy_changes(&request, first, &aside, progress),
            false => Ok(first),
        }
    };
    let copied = store.run_in(&staging, reads_another, progress, copy).await?;
    let snapshot = Arc::new(complete(copied.summary, previous.as_deref(), began));
    let finished = snapshot.clone();
    let tree = staging.clone();
    let finish = move |export: &Export, _: &Progress| {
        write(export, &finished).and_then(|()| export.rename(&tree, copied.inode, &finished.tree()))
    };
    changing(store, &snapshot, async { Ok(store.run_in(&staging, false, progress, finish).await?) }).await?;
    tidy.done();
    Ok(snapshot)
}

/// Describes a tree that somebody else has copied, and that has been found equal to this snapshot's.
pub async fn accept(store: &Store, snapshot: Snapshot) -> Result<(), ReconcileError> {
    let described = snapshot.clone();
    let describe = move |export: &Export| {
        export.make_private_folder(&described.folder)?;
        // Notes that were copied with it are of the files of another export.
        export.remove_file(&described.notes()).and_then(|()| write(export, &described))
    };
    changing(store, &snapshot, async { Ok(store.mount.run(describe).await?) }).await
}

/// Fails with `Outdated` unless the export has the snapshot as it was judged. The caller holds `changes`.
async fn confirm(store: &Store, snapshot: &Snapshot) -> Result<(), ReconcileError> {
    let is_same = store.snapshots.reread_one(snapshot).await?.as_deref() == Some(snapshot);
    if is_same { Ok(()) } else { Err(ReconcileError::Outdated) }
}

/// Rewrites the file that describes a snapshot.
pub async fn change(store: &Store, old: &Snapshot, new: Snapshot) -> Result<(), ReconcileError> {
    let rewrite = async {
        confirm(store, old).await?;
        Ok(store.mount.run(move |export| write(export, &new)).await?)
    };
    changing(store, old, rewrite).await
}

/// Starts the removal. The controller then erases the remainder.
pub async fn remove(store: &Store, snapshot: &Arc<Snapshot>) -> Result<(), ReconcileError> {
    let doomed = snapshot.clone();
    let rename = move |export: &Export| {
        let Found::Directory { inode } = export.find(&doomed.tree())? else { return Ok(()) };
        if export.rename_if_room(&doomed.tree(), inode, &doomed.erase_path())?.is_err() {
            // A tree that lacks files must never be restored as if it were whole, even after a crash.
            remove_files(export, &doomed)?;
            export.rename_making_room(&doomed.tree(), inode, &doomed.erase_path())?;
        }
        Ok(())
    };
    let start = async {
        confirm(store, snapshot).await?;
        store.check_not_being_copied(&snapshot.tree())?;
        Ok(store.mount.run(rename).await?)
    };
    store.check_may_erase()?;
    let _pinning = store.lock([snapshot.tree()]).await;
    store.pins.refresh().await?;
    let _tidy = TidyAfterwards(store, &snapshot.folder);
    changing(store, snapshot, start).await?;
    let receipt = (!snapshot.is_moved_away).then(|| Receipt::of_snapshot(snapshot));
    Ok(store.arrivals.bury(Vec::from_iter(receipt)).await?)
}

/// Erases one remainder. The files of its snapshot go first, since only the remainder shows that they are ours to remove.
pub async fn erase_remainder(store: &Store, remainder: &ExportPath, id: &str) -> Result<(), FsError> {
    let snapshot = Snapshot { id: id.into(), folder: remainder.parent(), ..Snapshot::default() };
    let path = remainder.clone();
    let erase = move |export: &Export, _: &Progress| {
        if export.find(&path)? != Found::Nothing && export.find(&snapshot.tree())? == Found::Nothing {
            remove_files(export, &snapshot)?;
        }
        export.clear(&path)
    };
    store.run_in(remainder, false, &Arc::default(), erase).await
}

/// Erases all remainders in a claim's folder, and the folder if that leaves it empty. Otherwise it makes it private.
pub async fn tidy(store: &Store, folder: &ExportPath) -> Result<(), FsError> {
    let _turn = store.snapshots.folder_locks.lock([folder.clone()]).await;
    let listed = folder.clone();
    for name in store.mount.run(move |export| export.names_in(&listed)).await? {
        if let Some(id) = remainder_of(&name, store.records.identity()) {
            erase_remainder(store, &folder.child(&name), id).await?;
        }
    }
    let folder = folder.clone();
    let finish = move |export: &Export| match export.find(&folder)? {
        Found::Nothing => Ok(()),
        _ if export.names_in(&folder)?.is_empty() => export.remove_if_empty(&folder).map(drop),
        _ => export.make_private_folder(&folder),
    };
    store.mount.run(finish).await
}
