//! Empties a directory that a rename has given a reserved name.

use std::sync::Arc;

use super::{handle::Store, locks::PathGuard, notice::Notice};
use crate::{
    export::Erased,
    model::{
        error::ReconcileError, moving::receipt::Receipt, paths::export_path::ExportPath, records::record::Record,
        text::shell_word,
    },
};

/// Erases a record's data. It starts the job, or collects its result, and returns nothing while the job runs.
pub async fn erase(store: &Store, guard: &PathGuard<'_>, record: &Record) -> Result<Option<Erased>, ReconcileError> {
    store.check_may_erase()?;
    let erased = empty(store, guard, record, &record.directory()).await?;
    if erased == Some(Erased::Wholly) {
        store.arrivals.bury(Receipt::ending_with(record)).await?;
    }
    Ok(erased)
}

/// As `erase`, for any directory that has a reserved name.
pub(super) async fn empty(
    store: &Store,
    guard: &PathGuard<'_>,
    record: &Record,
    directory: &ExportPath,
) -> Result<Option<Erased>, ReconcileError> {
    if store.erases.has(&record.pv) {
        return Ok(store.erases.collect(&record.pv).transpose()?);
    }
    store.records.check_all_read(guard)?;
    // An empty directory needs no job. If this call fails, the job finds out why.
    if store.remove_if_empty(guard, directory).await == Ok(true) {
        return Ok(Some(Erased::Wholly));
    }
    let directory = directory.clone();
    let notifier = store.notifier.clone();
    let notice = Notice::EraseEnded(Arc::new(record.clone()));
    store.erases.start(
        &record.pv,
        move |export, progress| export.erase(&directory, progress),
        move || notifier.send(notice),
    );
    Ok(None)
}

pub fn how_to_remove(store: &Store, record: &Record) -> String {
    let directory = shell_word(&store.server_path(&record.directory()));
    format!(
        "If what is left is not wanted, unmount anything inside it. Then run `nfs-provisioner archives delete {}`, or on \
         the server: rm -rf {directory}",
        record.id()
    )
}
