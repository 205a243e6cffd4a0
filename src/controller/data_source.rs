//! Finds the volume that a claim is to copy.

use std::sync::Arc;

use super::{undelete::no_archive, view::ClusterView};
use crate::{
    model::{
        csi::disk::Shape,
        error::ReconcileError,
        kubernetes::objects::{Phase, ReclaimPolicy, Volume, VolumeSpec},
        paths::{export_path::ExportPath, names::is_id},
        provision::{
            error::CloneError,
            plan::{Content, ProvisionPlan},
        },
        records::record::{CopyOf, Record},
        snapshots::content_error::ContentError,
        snapshots::error::check_usable,
    },
    store::handle::Store,
};

#[derive(Clone)]
pub struct CloneSource {
    /// What the record says of it.
    pub origin: CopyOf,
    pub directory: ExportPath,
    pub gid: Option<u32>,
    pub shape: Shape,
    /// In what ways a snapshot is not a true picture of its volume.
    pub caveats: Vec<String>,
}

impl CloneSource {
    fn of_volume(pv: &Arc<str>, path: ExportPath, spec: &VolumeSpec) -> Self {
        let origin = CopyOf { pv: pv.clone(), path: path.clone() };
        Self { origin, directory: path, gid: spec.gid, shape: spec.shape(), caveats: Vec::new() }
    }
}

/// The ID in `restore-from`, if it is that of a snapshot in the claim's namespace. `known` is the claim's own record.
pub async fn snapshot_to_copy(
    view: &ClusterView,
    store: &Store,
    plan: &ProvisionPlan,
    known: Option<&Record>,
) -> Result<Option<String>, ReconcileError> {
    let Content::Restore(id) = &plan.content else { return Ok(None) };
    if !is_id(id) || known.is_some_and(|known| plan.archive_in(known).is_some()) {
        return Ok(None);
    }
    // A finished copy needs its snapshot no longer.
    if known.and_then(Record::snapshot) == Some(id) {
        return Ok(Some(id.clone()));
    }
    if store.records.archive(&plan.claim.namespace, id).is_some() {
        return Ok(None);
    }
    let snapshot = store.snapshots.find(&plan.claim.namespace, id).await?;
    Ok(snapshot.map(|snapshot| check_usable(&snapshot, &view.identity).map(|()| id.clone())).transpose()?)
}

pub async fn snapshot_source(store: &Store, plan: &ProvisionPlan, id: &str) -> Result<CloneSource, ReconcileError> {
    let namespace = &plan.claim.namespace;
    let snapshot = match plan.grant {
        Some(_) => store.snapshots.find_anywhere(id).await?.ok_or_else(|| ContentError::NoSnapshot(id.into()))?,
        None => store.snapshots.find(namespace, id).await?.ok_or_else(|| no_archive(store, plan, id))?,
    };
    check_usable(&snapshot, store.records.identity())?;
    let caveats = snapshot.caveats().map(|caveat| format!("when the snapshot {id} was taken, {caveat}")).collect();
    Ok(CloneSource {
        origin: CopyOf::snapshot(id),
        directory: snapshot.tree(),
        gid: snapshot.gid,
        shape: snapshot.shape(),
        caveats,
    })
}

/// The volume of the claim `name`. A copy that has begun keeps its source, even if that claim is gone by now.
pub fn source_to_clone(
    view: &ClusterView,
    store: &Store,
    plan: &ProvisionPlan,
    name: &str,
    earlier: Option<&Record>,
) -> Result<CloneSource, CloneError> {
    let is_the_source = |record: &Arc<Record>| {
        record.namespace() == Some(&plan.claim.namespace) && record.claim_name() == Some(name) && !record.is_moved()
    };
    let begun = earlier.and_then(Record::copying).and_then(|source| store.records.of_volume(&source.pv));
    match begun.filter(is_the_source) {
        Some(record) => Ok(CloneSource::of_volume(&record.pv, record.path.clone(), &record.spec)),
        None => bound_source(view, &plan.claim.namespace, name),
    }
}

fn bound_source(view: &ClusterView, namespace: &str, name: &str) -> Result<CloneSource, CloneError> {
    let address = &view.identity.address;
    let claim = view.cache.claim(&format!("{namespace}/{name}"));
    let claim = claim.filter(|claim| !claim.terminating && claim.volume.is_some());
    let claim = claim.ok_or_else(|| CloneError::SourceUnbound(name.into()))?;
    let volume = view.volume_bound_to(&claim);
    let volume = volume.ok_or_else(|| CloneError::OtherStorage { claim: name.into(), export: address.to_string() })?;
    // The cache of claims may lag behind that of PVs.
    if volume.phase == Phase::Released {
        return Err(CloneError::SourceUnbound(name.into()));
    }
    // A copy only reads, so its source may be another driver's.
    let foreign = volume.csi.as_deref().filter(|_| !view.identity.owns_volume(&volume));
    let located = foreign.map_or_else(|| volume.locate(address), |(server, path)| address.locate(server, path));
    let path = located.map_err(|cause| CloneError::Unserved { claim: name.into(), cause })?;
    Ok(CloneSource::of_volume(&volume.name, path, &volume.spec))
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
    let (Content::Clone(name), Some(source)) = (&plan.content, earlier.and_then(Record::copying)) else {
        return Ok(());
    };
    let is_safe = |volume: Arc<Volume>| volume.has_claim() || !is_erased_by_others(view, &volume);
    if view.cache.volume(&source.pv).map_or(!was_at_risk, is_safe) {
        return Ok(());
    }
    Err(CloneError::SourceUnbound(name.into()))
}
