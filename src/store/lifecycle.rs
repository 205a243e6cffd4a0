//! Carries out what `model::records::lifecycle` has chosen for a record without a PV.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    clone,
    erase::{erase, how_to_remove},
    handle::Store,
    locks::PathGuard,
    reclaim::{self, find_renamed},
};
use crate::{
    export::{Erased, Export, FsError},
    model::{
        csi::disk::UNFORMATTED,
        error::ReconcileError,
        paths::{
            export_path::ExportPath,
            found::Found,
            names::{erase_path, fresh_volume_name},
        },
        provision::error::PlacementError,
        reclaim::{error::ReclaimError, step::under_another_name},
        records::{
            lifecycle::{RecordAction, Survey, after_vanishing, erasing},
            record::{Record, State},
            undo::{UndoAction, put_back, undo_action},
        },
    },
};

/// What became of the action.
#[derive(PartialEq)]
pub enum Advanced {
    Done,
    /// The record has a new state that needs work of its own, or the time for that has not come.
    LookAgain(Duration),
    /// An expired archive is gone, and so is its record.
    Expired,
}

/// Looks at the directories that a record names.
pub async fn survey(store: &Store, record: &Arc<Record>) -> Result<Survey, FsError> {
    let key = record.key();
    let awaits_data = store.records.cache().awaits_data(&key);
    let record = record.clone();
    let survey = move |export: &Export| {
        let found = export.find(&record.directory())?;
        let renamed =
            if found == Found::Nothing { find_renamed(export, &record.path, &record.pv, found)? } else { None };
        Ok(Survey { found, renamed, awaits_data })
    };
    let survey = store.mount.run(survey).await?;
    if survey.found != Found::Nothing || survey.renamed.is_some() {
        store.records.cache().data_seen(&key);
    }
    Ok(survey)
}

pub async fn advance(
    store: &Store,
    guard: &PathGuard<'_>,
    record: &Record,
    action: RecordAction,
) -> Result<Advanced, ReconcileError> {
    tracing::debug!(?action, "advancing a record");
    match action {
        RecordAction::Keep => {}
        RecordAction::Wait(time) => return Ok(Advanced::LookAgain(time)),
        RecordAction::Delete => store.records.delete(guard, &record.key()).await?,
        RecordAction::Save(changed) => store.records.save(guard, *changed).await?,
        RecordAction::Merge { merged, redundant } => {
            store.records.save(guard, *merged).await?;
            for key in redundant {
                store.records.delete(guard, &key).await?;
            }
        }
        RecordAction::Expire { inode } => {
            store.rename(guard, &record.directory(), inode, &erase_path(&record.path, &record.pv)).await?;
            return mark_erasing(store, guard, record).await;
        }
        RecordAction::ResumeErase => return mark_erasing(store, guard, record).await,
        RecordAction::Erase => return erase_expired(store, guard, record).await,
        RecordAction::StopErase => {
            store.erases.cancel(&record.pv);
            store.records.save(guard, record.in_state(State::Leftover)).await?;
        }
    }
    Ok(Advanced::Done)
}

async fn mark_erasing(store: &Store, guard: &PathGuard<'_>, record: &Record) -> Result<Advanced, ReconcileError> {
    store.records.save_eventually(guard, erasing(record)).await?;
    Ok(Advanced::LookAgain(Duration::ZERO))
}

/// Drops a record whose directory is gone, unless its archive is found. Any other record is left as it is.
pub async fn drop_if_vanished(
    store: &Store,
    guard: &PathGuard<'_>,
    record: &Arc<Record>,
) -> Result<(), ReconcileError> {
    let Survey { found: Found::Nothing, renamed, awaits_data } = survey(store, record).await? else { return Ok(()) };
    match after_vanishing(record, renamed.as_ref(), Timestamp::now()) {
        Some(found) => store.records.save(guard, found).await,
        None if awaits_data => Err(data_missing(store, record).into()),
        None => store.records.delete(guard, &record.key()).await,
    }
}

pub fn data_missing(store: &Store, record: &Record) -> PlacementError {
    PlacementError::AwaitsData {
        directory: store.server_path(&record.directory()),
        record: store.mount.export.record_path(&record.key()),
    }
}

/// Gives what an erase has left a PV name of its own, since a claim needs the old one again.
pub async fn set_leftover_aside(store: &Store, record: &Arc<Record>) -> Result<(), ReconcileError> {
    let guard = store.lock([record.directory()]).await;
    let aside = Record { pv: fresh_volume_name().into(), ..Record::clone(record) };
    match store.mount.find(&record.directory()).await? {
        Found::Directory { inode } => {
            store.rename(&guard, &record.directory(), inode, &aside.directory()).await?;
            store.records.save_eventually(&guard, aside).await?;
        }
        Found::Nothing | Found::Other => {}
    }
    store.records.delete(&guard, &record.key()).await
}

/// Makes a directory the archive that this record describes. A record whose rename has not followed is simply dropped.
pub async fn set_aside(
    store: &Store,
    guard: &PathGuard<'_>,
    directory: &ExportPath,
    inode: u64,
    archive: &Record,
) -> Result<(), ReconcileError> {
    store.records.save_eventually(guard, archive.clone()).await?;
    store.records.ask_for_a_look(archive.key());
    store.rename(guard, directory, inode, &archive.directory()).await
}

/// Gives an archive a PV name of its own, since its PV lives again and needs the record.
pub async fn give_way(store: &Store, archive: &Record) -> Result<(), ReconcileError> {
    let renamed = under_another_name(archive);
    let guard = store.lock([archive.directory(), renamed.directory()]).await;
    match store.mount.find(&archive.directory()).await? {
        Found::Directory { inode } => set_aside(store, &guard, &archive.directory(), inode, &renamed).await,
        Found::Nothing | Found::Other => Ok(()),
    }
}

async fn erase_expired(store: &Store, guard: &PathGuard<'_>, record: &Record) -> Result<Advanced, ReconcileError> {
    let archive = record.location.as_ref().map(|location| store.server_path(location));
    match erase(store, guard, record).await? {
        Some(Erased::Wholly) => {
            store.records.delete(guard, &record.key()).await?;
            tracing::info!(archive, "erased an archive");
            return Ok(Advanced::Expired);
        }
        Some(Erased::Partly(what)) => {
            tracing::warn!(archive, what, advice = how_to_remove(store, record), "cannot erase all of an archive");
            store.records.save(guard, record.in_state(State::Leftover)).await?;
        }
        Some(Erased::Busy(what)) => return Err(ReclaimError::StillOpen(what).into()),
        None => {}
    }
    Ok(Advanced::Done)
}

/// Undoes a volume that never got its PV. `is_shared`: another volume is at its path or inside it.
pub async fn undo(
    store: &Store,
    guard: &PathGuard<'_>,
    record: &Record,
    is_shared: bool,
) -> Result<(), ReconcileError> {
    if record.is_clone() {
        clone::remove(store, guard, record).await?;
    }
    let path = &record.path;
    let action = undo_action(record, store.mount.find(path).await?, is_shared, Timestamp::now());
    tracing::debug!(?action, "undoing an unfinished volume");
    let outcome = match action {
        UndoAction::Delete => None,
        UndoAction::Save(ended) => Some(ended),
        UndoAction::RemoveIfEmpty { otherwise } => {
            // Rule 20: an image of this name has never been used, and would only keep its space.
            if record.spec.disk.is_some() {
                let blank = path.child(UNFORMATTED);
                store.records.check_all_read(guard)?;
                store.mount.run(move |export| export.remove_file(&blank)).await?;
            }
            (!store.remove_if_empty(guard, path).await?).then_some(otherwise)
        }
        UndoAction::Archive { inode, archived } => {
            Some(Record { location: Some(reclaim::archive(store, guard, path, inode, &record.pv).await?), ..archived })
        }
        UndoAction::PutBack { inode, is_at_path, archive } => {
            if is_at_path {
                store.rename(guard, path, inode, &archive.directory()).await?;
            }
            if store.mount.find(&archive.directory()).await? == (Found::Directory { inode }) {
                let key = archive.key();
                let known = store.records.get(&key).filter(|known| known.state == State::Archived);
                store.records.save(guard, put_back(record, known.as_deref().unwrap_or(&archive))).await?;
                store.records.ask_for_a_look(key.clone());
                // A claim that was taking its own archive has no other record.
                if key == record.key() {
                    return Ok(());
                }
            }
            None
        }
    };
    // A PV may have come and gone, and been archived, while no record could be written.
    let (_, renamed) = reclaim::survey(store, path, &record.pv).await?;
    match outcome.or_else(|| after_vanishing(record, renamed.as_ref(), Timestamp::now())) {
        Some(ended) => store.records.save(guard, ended).await,
        None => store.records.delete(guard, &record.key()).await,
    }
}
