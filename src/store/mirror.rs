//! The copy that a move keeps on the new export, under a reserved name, until the cut-over.
//!
//! A file beside its notes says that all in it is our own copy. Without that file nothing that somebody else has
//! put in it is removed or replaced, but set aside.

use std::sync::Arc;

use super::{handle::Store, lifecycle::set_aside, locks::PathGuard};
use crate::{
    export::{Copied, Export, FsError, Mirroring, Progress},
    model::{
        error::ReconcileError,
        moving::{destination::Destination, group::Group},
        paths::{
            export_path::ExportPath,
            found::Found,
            names::{is_of_move, move_paths},
        },
        records::record::Record,
    },
};

fn mark_of(path: &ExportPath) -> ExportPath {
    let [_, work] = move_paths(path);
    work.child("own")
}

async fn mark_as_own(store: &Store, path: &ExportPath) -> Result<(), FsError> {
    let mark = mark_of(path);
    store.mount.run(move |export| export.write_file(&mark, b"")).await
}

/// Frees the path. `archive` is the record for what is there, if that is to become an archive.
pub async fn begin(
    store: &Store,
    guard: &PathGuard<'_>,
    from: &Store,
    path: &ExportPath,
    destination: Destination,
    archive: &Record,
) -> Result<(), ReconcileError> {
    let [staging, work] = move_paths(path);
    if let Destination::Archive { inode } = destination {
        set_aside(store, guard, path, inode, archive).await?;
    }
    let (source_file, source) = (work.child("source"), from.export.place(path).into_bytes());
    if store.mount.find(&staging).await? != Found::Nothing {
        // What a stopped move has copied from another export may be all that is left of that, so it is not our own.
        let earlier = store.mount.run(move |export| export.read_file(&source_file)).await?;
        if earlier.is_some_and(|earlier| earlier != source) {
            store.clear(&work).await?;
        }
        return Ok(());
    }
    let (from, top) = (from.mount.export.clone(), path.clone());
    let make_parents =
        move |export: &Export, _: &Progress| export.make_parents_like(&top, &from.behind(export.gate().clone()), &top);
    store.run_in(&staging, true, &Arc::default(), make_parents).await?;
    store.clear(&work).await?;
    store.mount.run(move |export| export.write_file(&source_file, &source)).await?;
    if destination.starts_own_copy() {
        mark_as_own(store, path).await?;
    }
    if let Destination::Adopt { inode } = destination {
        store.rename(guard, path, inode, &staging).await?;
    }
    Ok(())
}

/// The server's path of the directory that a move has taken over, if `staging` is that.
pub async fn taken_from(store: &Store, staging: &ExportPath) -> Result<Option<String>, FsError> {
    if !is_of_move(staging.name()) {
        return Ok(None);
    }
    let work = staging.sibling(&format!("{}-notes", staging.name()));
    let read =
        move |export: &Export| Ok((export.read_file(&work.child("own"))?, export.read_file(&work.child("source"))?));
    let (None, Some(source)) = store.mount.run(read).await? else { return Ok(None) };
    Ok(String::from_utf8_lossy(&source).rsplit('/').next().map(|name| store.server_path(&staging.sibling(name))))
}

/// Makes only the copy's top directory, and returns its inode.
pub async fn postpone(store: &Store, path: &ExportPath) -> Result<u64, FsError> {
    let [staging, _] = move_paths(path);
    store.mount.run(move |export| export.make_staging(&staging)).await
}

/// Makes the copy equal to the group's directory on the export `from`. `aside` is the record for what is set aside.
pub async fn pass(
    store: &Store,
    from: &Export,
    aside: &Record,
    group: &Group,
    may_lose_owners: bool,
    progress: &Arc<Progress>,
) -> Result<Copied, ReconcileError> {
    let path = &group.top;
    let [staging, work] = move_paths(path);
    let mark = mark_of(path);
    let is_own = store.mount.run(move |export| export.read_file(&mark)).await?.is_some();
    let request = Mirroring {
        from: from.clone(),
        source: path.clone(),
        staging: staging.clone(),
        work,
        has_disk: group.has_disk() || group.is_only_a_disk(),
        may_lose_owners: may_lose_owners || group.is_only_a_disk(),
        aside: (!is_own).then(|| aside.directory()),
    };
    let mirror = move |export: &Export, progress: &Progress| {
        export.mirror(&Mirroring { from: request.from.behind(export.gate().clone()), ..request }, progress)
    };
    let copied = store.run_in(&staging, true, progress, mirror).await?;
    if !is_own && store.mount.find(&aside.directory()).await? != Found::Nothing {
        store.records.save(&store.lock([aside.directory()]).await, aside.clone()).await?;
    }
    Ok(copied)
}

/// Gives a finished copy its path, where no PV is waiting for it.
pub async fn rename_into_place(
    store: &Store,
    path: &ExportPath,
    inode: u64,
    records: &[Record],
) -> Result<(), ReconcileError> {
    let [staging, _] = move_paths(path);
    let guard = store.lock([path.clone()]).await;
    for record in records {
        store.records.save(&guard, record.clone()).await?;
    }
    store.rename(&guard, &staging, inode, path).await?;
    Ok(drop_notes(store, path).await?)
}

/// As `rename_into_place`, for a backup that has been restored to `staging`.
pub async fn give_path(
    store: &Store,
    guard: &PathGuard<'_>,
    staging: &ExportPath,
    inode: u64,
    path: &ExportPath,
) -> Result<(), ReconcileError> {
    store.rename(guard, staging, inode, path).await
}

/// Once the copy has its path.
pub async fn drop_notes(store: &Store, path: &ExportPath) -> Result<(), FsError> {
    let [_, work] = move_paths(path);
    store.clear(&work).await
}
