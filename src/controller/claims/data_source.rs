//! Finds the volume or the snapshot that a claim is to copy.

use std::sync::Arc;

use super::undelete::{known_snapshots, no_archive};
use crate::{
    controller::{
        copy_source::{CopySource, find_snapshot, find_source, reread_snapshots_of},
        mounts::{MountedExport, Mounts},
        view::ClusterView,
    },
    model::{
        error::{InvalidSetting, ReconcileError},
        kubernetes::objects::{Class, Phase, ReclaimPolicy, Volume},
        paths::names::{RESTORE_FROM, is_id},
        provision::{
            error::{CloneError, PlanError, UndeleteError},
            plan::{InitialData, ProvisionPlan},
        },
        records::record::Record,
        snapshots::{
            choice::{ByTime, choices},
            content_error::ContentError,
            schedule::time_zone,
        },
    },
};

/// The ID of the snapshot that `CLAIM@TIME` means.
async fn snapshot_by_time(
    mounts: &Mounts,
    plan: &ProvisionPlan,
    asked: &str,
    choice: ByTime,
    known: Option<&Record>,
) -> Result<String, ReconcileError> {
    reread_snapshots_of(mounts, &plan.claim.namespace).await?;
    let mut snapshots = known_snapshots(mounts, plan);
    // A snapshot that is taken while the copy runs must not make it start again.
    if let Some((begun, id)) = known.and_then(|known| Some((known, known.snapshot()?))) {
        // A finished copy needs its snapshot no longer.
        if begun.copying().is_none() && snapshots.iter().all(|snapshot| *snapshot.id != *id) {
            return Ok(id.into());
        }
        snapshots.retain(|snapshot| *snapshot.id == *id || snapshot.taken_at <= begun.created_at);
    }
    match choice.among(&snapshots) {
        Some(chosen) => Ok(chosen.id.to_string()),
        None => {
            Err(UndeleteError::NoSnapshotThen { name: asked.into(), snapshots: choices(snapshots, &choice.claim) }
                .into())
        }
    }
}

/// The snapshot or the backup of the claim's namespace that `restore-from` names, if it names one. `known` is the claim's own record.
pub async fn snapshot_to_copy(
    mounts: &Mounts,
    export: &MountedExport,
    plan: &ProvisionPlan,
    class: &Class,
    known: Option<&Record>,
) -> Result<Option<String>, ReconcileError> {
    let InitialData::RestoreFrom(id) = &plan.content else { return Ok(None) };
    let has_own_archive = known.is_some_and(|known| plan.archive_in(known).is_some());
    if let Some(choice) = ByTime::parse(id, &time_zone(class).map_err(PlanError::from)?).filter(|_| !has_own_archive) {
        let setting = format!("the annotation {RESTORE_FROM}");
        let choice =
            choice.map_err(|expected| PlanError::from(InvalidSetting { setting, value: id.clone(), expected }))?;
        return snapshot_by_time(mounts, plan, id, choice, known).await.map(Some);
    }
    if !is_id(id) || has_own_archive {
        return Ok(None);
    }
    // A finished copy needs its snapshot no longer.
    if known.and_then(Record::snapshot) == Some(id) {
        return Ok(Some(id.clone()));
    }
    if export.store().records.archive(&plan.claim.namespace, id).is_some() {
        return Ok(None);
    }
    Ok(find_source(mounts, None, export, &plan.claim.namespace, id).await?.map(|_| id.clone()))
}

pub async fn snapshot_source<'a>(
    mounts: &'a Mounts,
    export: &'a MountedExport,
    plan: &ProvisionPlan,
    id: &str,
) -> Result<CopySource<'a>, ReconcileError> {
    if plan.grant.is_some() {
        let found = find_snapshot(mounts, None, None, id).await?;
        return CopySource::of_snapshot(found.ok_or_else(|| ContentError::NoSnapshot(id.into()))?);
    }
    let found = find_source(mounts, None, export, &plan.claim.namespace, id).await?;
    Ok(found.ok_or_else(|| no_archive(mounts, export.store(), plan, id))?)
}

/// The export from which a copy that has begun on `own` reads.
pub fn export_read_by<'a>(mounts: &'a Mounts, own: &'a MountedExport, copy: &Record) -> Option<&'a MountedExport> {
    match &copy.copying()?.export {
        Some(name) => mounts.iter().find(|export| export.named().name == *name),
        None => Some(own),
    }
}

/// The volume of the claim `name`. A copy that has begun keeps its source, even if that claim is gone by now.
pub async fn source_to_clone<'a>(
    mounts: &'a Mounts,
    own: &'a MountedExport,
    plan: &ProvisionPlan,
    name: &str,
    earlier: Option<&Record>,
) -> Result<CopySource<'a>, ReconcileError> {
    let is_the_source = |record: &Arc<Record>| {
        record.namespace() == Some(&plan.claim.namespace)
            && record.claim_name() == Some(name)
            && !record.has_left_its_path()
            && !record.is_moved_away
    };
    let begun = |earlier: &Record| {
        let export = export_read_by(mounts, own, earlier)?;
        let record = export.store().records.of_volume(&earlier.copying()?.pv).filter(is_the_source)?;
        Some(CopySource::of_directory(export, &record.pv, record.path.clone(), &record.spec))
    };
    let source =
        earlier.and_then(begun).map_or_else(|| bound_source(mounts, &own.view, &plan.claim.namespace, name), Ok)?;
    mounts.usable(source.export.id()).await?;
    Ok(source)
}

fn bound_source<'a>(
    mounts: &'a Mounts,
    view: &ClusterView,
    namespace: &str,
    name: &str,
) -> Result<CopySource<'a>, ReconcileError> {
    let claim = view.cache.claim(&format!("{namespace}/{name}"));
    let claim = claim.filter(|claim| !claim.terminating && claim.volume.is_some());
    let claim = claim.ok_or_else(|| CloneError::SourceUnbound(name.into()))?;
    let volume = view.volume_bound_to(&claim);
    let volume =
        volume.ok_or_else(|| CloneError::OtherStorage { claim: name.into(), export: view.address().to_string() })?;
    // The cache of claims may lag behind that of PVs.
    if volume.phase == Phase::Released {
        return Err(CloneError::SourceUnbound(name.into()).into());
    }
    let located = volume.locate_of_any_driver(&view.identity.exports);
    let location = located.map_err(|cause| CloneError::Unserved { claim: name.into(), cause })?;
    Ok(CopySource::of_directory(mounts.get(location.export)?, &volume.name, location.path, &volume.spec))
}

/// Whether another provisioner erases this PV's directory once it is released. Our own reclaim waits for a copy.
pub fn is_erased_by_others(view: &ClusterView, volume: &Volume) -> bool {
    !view.identity.owns_volume(volume) && volume.spec.reclaim_policy != ReclaimPolicy::Retain
}

/// Comes before a clone counts as whole. `was_at_risk` is `is_erased_by_others` of its source when the copy began.
pub fn check_source_lasted(
    view: &ClusterView,
    plan: &ProvisionPlan,
    earlier: Option<&Record>,
    was_at_risk: bool,
) -> Result<(), CloneError> {
    let (InitialData::Clone(name), Some(source)) = (&plan.content, earlier.and_then(Record::copying)) else {
        return Ok(());
    };
    let is_safe = |volume: Arc<Volume>| volume.has_claim() || !is_erased_by_others(view, &volume);
    if view.cache.volume(&source.pv).map_or(!was_at_risk, is_safe) {
        return Ok(());
    }
    Err(CloneError::SourceUnbound(name.into()))
}
