//! Finds the volume that a claim is to copy, or the archive that it is to get.

use std::{cmp::Reverse, sync::Arc, time::Instant};

use jiff::Timestamp;

use super::view::ClusterView;
use crate::{
    model::{
        csi::disk::Shape,
        error::ReconcileError,
        kubernetes::objects::{Phase, Volume, VolumeSpec},
        paths::{
            export_path::ExportPath,
            names::{RESTORE_FROM, is_id},
        },
        provision::{
            error::{CloneError, RestoreError},
            plan::{Content, ProvisionPlan},
        },
        records::{
            age::recency,
            record::{CopyOf, Record, State},
        },
        snapshots::content_error::ContentError,
        snapshots::error::check_usable,
        text::{cut, quoted},
    },
    store::handle::Store,
};

/// The number of archives that an event names.
const LISTED: usize = 8;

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
    let snapshot = store.snapshots.find(&plan.claim.namespace, id).await?;
    Ok(snapshot.map(|snapshot| check_usable(&snapshot, &view.identity).map(|()| id.clone())).transpose()?)
}

pub async fn snapshot_source(store: &Store, plan: &ProvisionPlan, id: &str) -> Result<CloneSource, ReconcileError> {
    let namespace = &plan.claim.namespace;
    let snapshot = match plan.grant {
        Some(_) => store.snapshots.find_anywhere(id).await?.ok_or_else(|| ContentError::NoSnapshot(id.into()))?,
        None => store.snapshots.find(namespace, id).await?.ok_or_else(|| no_archive(store, namespace, id))?,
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
    let path = volume.locate(address).map_err(|cause| CloneError::Unserved { claim: name.into(), cause })?;
    Ok(CloneSource::of_volume(&volume.name, path, &volume.spec))
}

/// `known` is the record that the claim's own PV name has already.
pub fn archive_to_restore(
    view: &ClusterView,
    store: &Store,
    plan: &ProvisionPlan,
    known: Option<&Arc<Record>>,
) -> Result<Option<Arc<Record>>, RestoreError> {
    if let Some(archive) = known.and_then(|known| plan.archive_in(known)) {
        return Ok(Some(Arc::new(archive.clone())));
    }
    let Some(name) = plan.archive_name() else { return Ok(None) };
    let namespace = &*plan.claim.namespace;
    let named = store.records.named(namespace, name);
    if let Some(pv) = archive_to_come(view, store, plan, name, &named) {
        return Err(RestoreError::AwaitsArchive(pv));
    }
    match newest_archive(store, named) {
        None if plan.content != Content::RestoreIfArchived => Err(no_archive(store, namespace, name)),
        newest => Ok(newest),
    }
}

pub fn newest_archive(store: &Store, records: impl IntoIterator<Item = Arc<Record>>) -> Option<Arc<Record>> {
    let now = Timestamp::now();
    let instant = Instant::now();
    let archives = records.into_iter().filter(|record| record.state == State::Archived);
    archives.max_by_key(|archive| recency(archive, now, store.records.cache().seen(&archive.key(), instant)))
}

/// A warning that lists the archives which the claim's request fits besides the `chosen` one.
pub fn other_archives(store: &Store, plan: &ProvisionPlan, chosen: &Record) -> Option<String> {
    let name = plan.archive_name()?;
    let mut others = store.records.named(&plan.claim.namespace, name);
    others.retain(|record| record.state == State::Archived && record.key() != chosen.key());
    others.sort_by_key(|record| Reverse(record.released_at));
    let describe = |record: &Record| format!("{} of {:.0}", record.id(), record.released_at.unwrap_or_default());
    let listed: Vec<_> = others.iter().take(LISTED).map(|record| describe(record)).collect();
    let more = if others.len() > LISTED { " and more" } else { "" };
    (!others.is_empty()).then(|| {
        format!(
            "several archives have the name {}, and the claim got the newest, {}. The others are {}{more}. To get one of \
             those, make a claim whose annotation {RESTORE_FROM} has its ID",
            quoted(name),
            describe(chosen),
            listed.join(", ")
        )
    })
}

/// A PV whose data may be about to become the newest archive of this name. `named` are the records of that name.
fn archive_to_come(
    view: &ClusterView,
    store: &Store,
    plan: &ProvisionPlan,
    name: &str,
    named: &[Arc<Record>],
) -> Option<Arc<str>> {
    let namespace = Some(&*plan.claim.namespace);
    let is_named =
        |volume: &Volume| *volume.name == *name || volume.claim.as_ref().is_some_and(|claim| *claim.name == *name);
    let volumes = view.cache.volumes(|volume| volume.namespace() == namespace && is_named(volume));
    let is_going = |volume: &&Arc<Volume>| {
        view.identity.owns_volume(volume) && volume.is_reclaimable() && !view.has_living_claim(volume)
    };
    if let Some(going) = volumes.iter().find(is_going) {
        return Some(going.name.clone());
    }

    // A record without its PV may hide an archive: one that was never recorded, or one whose restore is to be undone.
    let is_restoring_it = |record: &&Arc<Record>| {
        record.namespace() == namespace && record.restoring().is_some_and(|archive| archive.is_named(name))
    };
    let restoring: Vec<_> = store.records.cache().index().creating().filter(is_restoring_it).cloned().collect();
    let unsettled = named.iter().chain(&restoring).find(|record| {
        matches!(record.state, State::Creating | State::Live)
            && record.cluster == view.identity.cluster
            && view.identity.owns_record(record)
            && view.cache.volume(&record.pv).is_none()
            && !view.is_awaited(record)
    })?;
    store.records.ask_for_a_look(unsettled.key());
    Some(unsettled.pv.clone())
}

/// Lists a few of the namespace's archives, starting with those whose names begin like the one that was asked for.
fn no_archive(store: &Store, namespace: &str, name: &str) -> RestoreError {
    let cache = store.records.cache();
    let initial = cut(name, 1);
    let before =
        cache.index().starting_at_claim(namespace, "").take_while(|record| record.claim_name() < Some(initial));
    let records = cache.index().starting_at_claim(namespace, initial).chain(before);
    let mut choices = records
        .filter(|record| record.state == State::Archived && store.records.identity().owns_record(record))
        .map(|archive| format!("{} ({})", archive.claim_name().unwrap_or_default(), archive.pv));
    let listed = choices.by_ref().take(LISTED).collect();
    RestoreError::NoArchive { name: name.to_owned(), choices: listed, has_more: choices.next().is_some() }
}
