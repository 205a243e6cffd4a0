//! Copies a volume under a reserved name. `create::rename_into_place` gives the copy its path once it is whole.

use std::sync::Arc;

use super::{
    erase::empty,
    fetch::{Fetch, fill},
    handle::Store,
    locks::PathGuard,
    notice::Notice,
};
use crate::{
    export::{Copied, CopyRequest, Erased, Export, Progress},
    model::{
        error::ReconcileError,
        paths::names::copy_path,
        provision::{error::CloneError, step::finished_copy},
        records::record::Record,
    },
};

/// Writes the record, and starts the copy in the background.
pub async fn start(
    store: &Store,
    guard: &PathGuard<'_>,
    record: Record,
    request: CopyRequest,
    backup: Option<Fetch>,
) -> Result<(), ReconcileError> {
    store.records.save(guard, record.clone()).await?;
    let pv = record.pv.clone();
    let notifier = store.notifier.clone();
    let when_ended = move || notifier.send(Notice::CopyEnded(Arc::new(record)));
    let copy = move |export: &Export, progress: &Progress| match request.from {
        Some(_) => export.behind(export.gate().unawaited()).copy(&request, progress),
        None => fill(export, request, backup, progress),
    };
    store.copies.start(&pv, copy, when_ended);
    Ok(())
}

/// The record of a whole copy, if there is one. `ended` is the result of a copy that has just been finished.
pub async fn record_finished(
    store: &Store,
    guard: &PathGuard<'_>,
    earlier: Option<&Record>,
    ended: Option<&Copied>,
) -> Result<Option<Record>, ReconcileError> {
    let copied = earlier.and_then(|earlier| finished_copy(earlier, ended.map(|copied| copied.inode)));
    if let Some(record) = &copied {
        store.records.save(guard, record.clone()).await?;
    }
    Ok(copied)
}

/// Stops a copy that nobody wants any more, and erases what it has made.
pub async fn remove(store: &Store, guard: &PathGuard<'_>, record: &Record) -> Result<(), ReconcileError> {
    if !store.copies.cancel(&record.pv) {
        return Err(CloneError::EarlierCopy.into());
    }
    match empty(store, guard, record, &copy_path(&record.path, &record.pv)).await? {
        Some(Erased::Wholly) => {}
        Some(Erased::Partly(what)) => tracing::warn!(what, "cannot remove all of an unfinished copy"),
        Some(Erased::Busy(_)) | None => return Err(CloneError::EarlierCopy.into()),
    }
    Ok(())
}
