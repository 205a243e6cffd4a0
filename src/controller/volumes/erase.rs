//! Follows the erase of a released volume, and stops it if its PV no longer asks for that.

use crate::{
    cluster::events::Events,
    controller::queue::{ReconcileResult, Requeue},
    export::Erased,
    model::{
        error::ReconcileError,
        kubernetes::objects::Volume,
        reclaim::{error::ReclaimError, fate::Fate},
        records::record::{Record, State},
    },
    store::{
        erase::{erase, how_to_remove},
        handle::Store,
        jobs::FIRST_REPORT,
        locks::PathGuard,
    },
};

/// Returns `Requeue::Never` once the PV may go.
pub async fn go_on_erasing(
    store: &Store,
    events: &Events,
    guard: &PathGuard<'_>,
    volume: &Volume,
    record: &Record,
) -> ReconcileResult {
    let path = store.server_path(&record.path);
    match erase(store, guard, record).await? {
        Some(Erased::Wholly) => events.succeeded(volume, "VolumeErased", &format!("{path} was {}", Fate::Erase)).await,
        Some(Erased::Busy(what)) => return Err(ReclaimError::StillOpen(what).into()),
        Some(Erased::Partly(what)) => {
            record_leftover(store, events, guard, volume, record, &format!("the server keeps {what}")).await?
        }
        None => {
            let Some(running) = store.erases.running(&volume.name) else { return Ok(Requeue::After(FIRST_REPORT)) };
            if let Some(report) = running.report {
                events.note(volume, "VolumeReclaiming", &format!("erasing {path}: {report}")).await;
            }
            return Ok(Requeue::After(running.look_again));
        }
    }
    Ok(Requeue::Never)
}

/// Saves what can still be saved. It does nothing unless the volume is being erased.
pub async fn stop_erasing(
    store: &Store,
    events: &Events,
    guard: &PathGuard<'_>,
    volume: &Volume,
) -> Result<(), ReconcileError> {
    let record = store.records.of_volume(&volume.name);
    if let Some(record) = record.filter(|record| record.state == State::Erasing && record.pv_uid.is(&volume.uid)) {
        store.erases.cancel(&volume.name);
        record_leftover(store, events, guard, volume, &record, "the PV's policy or its binding changed meanwhile")
            .await?;
    }
    Ok(())
}

async fn record_leftover(
    store: &Store,
    events: &Events,
    guard: &PathGuard<'_>,
    volume: &Volume,
    record: &Record,
    cause: &str,
) -> Result<(), ReconcileError> {
    let path = store.server_path(&record.path);
    let note = format!("{path} was not fully erased: {cause}. {}", how_to_remove(store, record));
    events.warn(volume, "VolumeNotFullyErased", &note).await;
    store.records.save_eventually(guard, record.in_state(State::Leftover)).await
}
