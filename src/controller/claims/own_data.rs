//! A claim that is Pending although it has had a volume, as after a restore of etcd, meets its own record.

use std::sync::Arc;

use crate::{
    model::{
        error::ReconcileError,
        paths::found::Found,
        provision::error::PlacementError,
        records::record::{Record, State},
    },
    store::{handle::Store, lifecycle, locks::PathGuard},
};

/// Returns the lock on the claim's own directory, if that is still at its path. An own archive is restored like any
/// other, and what is left of an erase is got out of the way.
pub async fn lock_own_data<'a>(store: &'a Store, own: &Arc<Record>) -> Result<Option<PathGuard<'a>>, ReconcileError> {
    match own.state {
        State::Creating | State::Archived => return Ok(None),
        // An attempt that was undone leaves such a record too, for a path that the claim no longer asks for.
        State::Retained if own.pv_uid.is_empty() => return Ok(None),
        State::Erasing => {
            store.records.ask_for_a_look(own.key());
            let path = store.server_path(&own.directory());
            return Err(PlacementError::AwaitsReclaim { pv: own.pv.clone(), path }.into());
        }
        State::Leftover => {
            lifecycle::set_leftover_aside(store, own).await?;
            return Err(ReconcileError::Outdated);
        }
        State::Live | State::Retained | State::Left => {}
    }
    let guard = store.lock([own.path.clone()]).await;
    if store.records.get(&own.key()).as_ref() != Some(own) {
        return Err(ReconcileError::Outdated);
    }
    match store.mount.find(&own.path).await? {
        Found::Directory { .. } => Ok(Some(guard)),
        Found::Other => Err(PlacementError::Obstructed(store.server_path(&own.path)).into()),
        Found::Nothing => {
            lifecycle::drop_if_vanished(store, &guard, own).await?;
            Err(ReconcileError::Outdated)
        }
    }
}
