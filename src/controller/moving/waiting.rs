//! A new claim whose path, archive or snapshot is still on the former export waits, so that it never binds empty.

use std::time::Duration;

use tokio::time::timeout;

use super::former::{Former, Reach};
use crate::{
    model::{
        error::ReconcileError,
        kubernetes::objects::Volume,
        moving::error::MoveError,
        paths::{export_path::ExportPath, found::Found},
        provision::plan::ProvisionPlan,
        records::record::{Record, State},
    },
    store::handle::Store,
};

/// A claim does not keep its worker for longer, if the former export has only just begun to hang.
const DEADLINE: Duration = Duration::from_secs(2);

/// The directories that memory says the claim may need. Nothing new is made on a former export, so none is missed.
fn candidates(former: &Former, store: &Store, plan: &ProvisionPlan) -> Vec<ExportPath> {
    let namespace = &*plan.claim.namespace;
    let mut records = Vec::from_iter(store.records.of_volume(&plan.pv.as_str().into()));
    records.retain(|own| own.state != State::Creating || own.restoring().is_some());
    let mut paths = Vec::new();
    if let Some(name) = plan.archive_name() {
        records
            .extend(store.records.named(namespace, name).into_iter().filter(|record| record.state == State::Archived));
        let snapshots = store.snapshots.all(Some(namespace)).into_iter().filter(|it| *it.id == *name && !it.is_stale);
        paths.extend(
            snapshots.filter(|snapshot| snapshot.is_ours(&former.view.identity)).map(|snapshot| snapshot.tree()),
        );
    }
    if !plan.has_default_path {
        let is_data = |record: &Record| record.directory().is_recordable();
        records.extend(store.records.near(&plan.path).into_iter().filter(|record| is_data(record)));
        let unrecorded =
            former.unrecorded().into_iter().filter(|path| path.is_recordable() && path.may_overlap(&plan.path));
        paths.extend(unrecorded.map(|path| if path.contains(&plan.path) { plan.path.clone() } else { path }));
    }
    paths.extend(records.iter().filter(|record| !record.is_stale).map(|record| record.directory()));
    paths
}

fn awaited_volume(former: &Former, plan: &ProvisionPlan) -> Option<MoveError> {
    let view = &former.view;
    let mut volumes = if plan.has_default_path { Vec::new() } else { view.cache.volumes_near(&plan.path) };
    if let Some(name) = plan.archive_name() {
        let is_named =
            |volume: &Volume| *volume.name == *name || volume.claim.as_ref().is_some_and(|it| it.name == name);
        let named = view.cache.volumes(|it| it.namespace() == Some(&plan.claim.namespace) && is_named(it));
        volumes.extend(named.into_iter().filter(|volume| volume.is_reclaimable() && !view.has_living_claim(volume)));
    }
    let volume = volumes.iter().find(|volume| former.has(volume))?;
    Some(MoveError::Awaited(format!("the data of PV {}", volume.name)))
}

pub async fn hold_back(former: &Former<'_>, plan: &ProvisionPlan) -> Result<(), ReconcileError> {
    let reach = former.last_reach();
    if matches!(reach, Some(Reach::Same)) {
        return Ok(());
    }
    awaited_volume(former, plan).map_or(Ok(()), Err)?;
    let store = match reach {
        Some(Reach::Apart(store)) => store,
        None if !plan.has_default_path || plan.archive_name().is_some() => {
            let cause = former.unavailable().to_string();
            return Err(if former.is_starting() {
                ReconcileError::Outdated
            } else {
                MoveError::Unsearched(cause).into()
            });
        }
        _ => return Ok(()),
    };
    for path in candidates(former, store, plan) {
        let is_absent =
            former.reach().is_ok() && timeout(DEADLINE, store.mount.find(&path)).await == Ok(Ok(Found::Nothing));
        if !is_absent {
            return Err(MoveError::Awaited(store.server_path(&path)).into());
        }
    }
    Ok(())
}
