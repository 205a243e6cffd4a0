//! What the other exports mean for a new claim. It gets its volume where its own data or its archive is. And it waits
//! while those, or its path, are on a draining export or may be on one that cannot be read, so that it never binds empty.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;

use super::undelete::archive_to_come;
use crate::{
    controller::{
        mounts::{MountedExport, Mounts},
        moved::has_moved,
        view::ClusterView,
    },
    model::{
        error::ReconcileError,
        kubernetes::objects::Volume,
        moving::error::MoveError,
        paths::{
            export_path::ExportPath,
            exports::{ExportId, NamedExport},
            found::Found,
            names::is_id,
        },
        provision::{
            error::UndeleteError,
            plan::{InitialData, ProvisionPlan},
        },
        records::record::{Record, State},
        settings::policy::Policy,
    },
};

/// A claim does not keep its worker for longer, if a draining export has only just begun to hang.
const DEADLINE: Duration = Duration::from_secs(2);

/// Rule 24. An ID is looked for everywhere in any case, and a path matters only where it is being left, or
/// where the class retains data.
fn must_know(export: &NamedExport, plan: &ProvisionPlan) -> bool {
    let is_by_name = match &plan.content {
        InitialData::RestoreFrom(name) => !is_id(name),
        other => *other == InitialData::UndeleteIfArchived,
    };
    let is_by_path = !plan.has_default_path && (export.is_draining() || plan.parameters.policy == Policy::Retain);
    is_by_name || is_by_path || plan.parameters.gid_range.is_some()
}

fn is_retained_for(record: &Record, plan: &ProvisionPlan) -> bool {
    matches!(record.state, State::Live | State::Retained)
        && record.path == plan.path
        && record.claim.as_ref().is_some_and(|claim| claim.key() == plan.claim.key())
}

fn archives_of(export: &MountedExport, plan: &ProvisionPlan) -> Vec<Arc<Record>> {
    let named = plan.archive_name().map(|name| export.store().records.named(&plan.claim.namespace, name));
    named.into_iter().flatten().filter(|record| record.state == State::Archived).collect()
}

fn awaited_volume(view: &ClusterView, plan: &ProvisionPlan) -> Option<Arc<Volume>> {
    let mut volumes = if plan.has_default_path { Vec::new() } else { view.volumes_near(&plan.path) };
    if let Some(name) = plan.archive_name() {
        let is_named =
            |volume: &Volume| *volume.name == *name || volume.claim.as_ref().is_some_and(|it| it.name == name);
        let named = view.cache.volumes(|it| it.namespace() == Some(&plan.claim.namespace) && is_named(it));
        volumes.extend(named.into_iter().filter(|volume| volume.is_reclaimable() && !view.has_living_claim(volume)));
    }
    volumes.into_iter().find(|volume| view.locate(volume).is_ok())
}

/// Rule 23: the archives whose volume somebody had copied to the claim's path before its claim was deleted.
async fn copied_ahead(
    draining: &MountedExport,
    target: &MountedExport,
    plan: &ProvisionPlan,
) -> Result<Vec<Arc<Record>>, ReconcileError> {
    let mut archives = draining.store().records.cache().index().once_near(&plan.path);
    let there = target.store().records.near(&plan.path);
    archives.retain(|it| it.state == State::Archived && there.iter().all(|other| other.key() == it.key()));
    let is_copy = !archives.is_empty()
        && target.view.volumes_near(&plan.path).is_empty()
        && target.unless_hung(target.store().mount.find(&plan.path)).await? != Found::Nothing;
    Ok(if is_copy { archives } else { Vec::new() })
}

/// The directories of a draining export that memory says the claim may need.
async fn candidates(
    mounts: &Mounts,
    export: &MountedExport,
    plan: &ProvisionPlan,
) -> Result<Vec<ExportPath>, ReconcileError> {
    let store = export.store();
    let mut records = Vec::from_iter(store.records.of_volume(&plan.pv.as_str().into()));
    records.retain(|own| own.state != State::Creating || own.undeleting().is_some());
    let mut paths = Vec::new();
    if !plan.has_default_path {
        let near = store.records.near(&plan.path);
        let is_unmarked = |path: &ExportPath| !near.iter().any(|it| it.is_moved_away && it.directory().contains(path));
        let unrecorded = export.unrecorded.lock().clone().unwrap_or_default();
        let unrecorded =
            unrecorded.into_iter().filter(|it| it.is_recordable() && it.may_overlap(&plan.path) && is_unmarked(it));
        paths.extend(unrecorded.map(|path| if path.contains(&plan.path) { plan.path.clone() } else { path }));
        records.extend(near.iter().filter(|it| it.directory().is_recordable() && it.state != State::Creating).cloned());
        records.extend(copied_ahead(export, mounts.get(plan.parameters.location.export)?, plan).await?);
    }
    records.retain(|record| !record.is_moved_away);
    for archive in archives_of(export, plan) {
        let is_wanted = plan.may_mean(&Record { is_moved_away: false, ..Record::clone(&archive) });
        if is_wanted && has_moved(mounts, export, &archive).await != Ok(true) {
            records.push(archive);
        }
    }
    paths.extend(records.iter().map(|record| record.directory()));
    Ok(paths)
}

async fn hold_back(mounts: &Mounts, draining: &NamedExport, plan: &ProvisionPlan) -> Result<(), ReconcileError> {
    let awaited = |what| Err(MoveError::Awaited { what, export: draining.to_string() }.into());
    if let Some(volume) = awaited_volume(&mounts.view_from(draining.id), plan) {
        return awaited(format!("the data of PV {}", volume.name));
    }
    let Some(export) = mounts.get(draining.id).ok().filter(|export| export.check_read().is_ok()) else { return Ok(()) };
    for path in candidates(mounts, export, plan).await? {
        let find = export.store().mount.find(&path);
        if export.check().is_err() || timeout(DEADLINE, find).await != Ok(Ok(Found::Nothing)) {
            return awaited(draining.address.server_path(&path));
        }
    }
    Ok(())
}

/// The export on which the claim is to get its volume.
pub async fn home(mounts: &Mounts, plan: &ProvisionPlan) -> Result<ExportId, ReconcileError> {
    let named = plan.parameters.location.export;
    if mounts.identity.exports.iter().len() == 1 {
        return Ok(named);
    }
    mounts.await_start().await;
    for export in mounts.searchable() {
        if export.is_draining() {
            hold_back(mounts, export, plan).await?;
        }
        if export.id != named && must_know(export, plan) {
            mounts.get(export.id).and_then(MountedExport::check_read).map_err(MoveError::Unsearched)?;
        }
    }
    let pv = plan.pv.as_str().into();
    let has_own = |export: &&MountedExport| {
        let own = export.store().records.of_volume(&pv).filter(|own| !own.is_moved_away);
        own.is_some_and(|own| own.state != State::Creating || export.view.is_place_for(&own))
    };
    if let Some(export) = mounts.serving().filter(has_own).max_by_key(|export| export.id() == named) {
        return Ok(export.id());
    }
    // A move, or a change of its class, has put the data that an earlier claim has retained on another export.
    let has_retained = |export: &&MountedExport| {
        let near = if plan.has_default_path { Vec::new() } else { export.store().records.near(&plan.path) };
        near.iter().any(|it| is_retained_for(it, plan) && mounts.identity.owns_record(it))
    };
    if let Some(export) = mounts.serving().filter(has_retained).max_by_key(|export| export.id() == named) {
        return Ok(export.id());
    }
    if let Some(pv) = mounts.serving().find_map(|export| archive_to_come(&export.view, export.store(), plan)) {
        return Err(UndeleteError::AwaitsArchive(pv).into());
    }
    let newest = mounts.serving().filter_map(|export| {
        let records = &export.store().records;
        let archive = records.newest_archive(archives_of(export, plan).into_iter().filter(|it| plan.may_mean(it)))?;
        Some((!archive.is_moved_away, records.recency(&archive), export.id() == named, export.id()))
    });
    Ok(newest.max().map_or(named, |(.., export)| export))
}
