//! Finds the archive that a claim is to get, or says what it could have instead.

use std::{cmp::Reverse, sync::Arc};

use crate::{
    controller::{copy_source::snapshots_of, mounts::Mounts, view::ClusterView},
    model::{
        error::ReconcileError,
        kubernetes::objects::Volume,
        paths::names::RESTORE_FROM,
        provision::{
            error::UndeleteError,
            plan::{InitialData, ProvisionPlan},
        },
        records::record::{Record, State},
        snapshots::{choice::choices, snapshot::Snapshot},
        text::{cut, quoted},
    },
    store::handle::Store,
};

/// The number of archives that an event names.
const LISTED: usize = 8;

/// `known` is the record that the claim's own PV name has already.
pub async fn archive_to_restore(
    mounts: &Mounts,
    view: &ClusterView,
    store: &Store,
    plan: &ProvisionPlan,
    known: Option<&Arc<Record>>,
) -> Result<Option<Arc<Record>>, ReconcileError> {
    if let Some(archive) = known.and_then(|known| plan.archive_in(known)) {
        return Ok(Some(Arc::new(archive.clone())));
    }
    let Some(name) = plan.archive_name() else { return Ok(None) };
    let namespace = &*plan.claim.namespace;
    if let Some(pv) = archive_to_come(view, store, plan) {
        return Err(UndeleteError::AwaitsArchive(pv).into());
    }
    let (named, stale): (Vec<_>, Vec<_>) =
        store.records.named(namespace, name).into_iter().partition(|it| plan.may_mean(it));
    // An older archive never stands in for one that the claim may not have.
    let newest = store.records.newest_archive(named.iter().cloned());
    if newest.as_ref().map_or(plan.content == InitialData::UndeleteIfArchived, |it| plan.may_know(it, &view.identity)) {
        return Ok(newest);
    }
    store.snapshots.load().await?;
    let snapshots = known_snapshots(mounts, plan);
    let refusal = match newest {
        _ if snapshots.iter().any(|it| *it.claim == *name || *it.pv == *name) => {
            let name = snapshots.iter().find(|it| *it.pv == *name).map_or(name, |it| &it.claim).to_owned();
            UndeleteError::OnlySnapshots { snapshots: choices(snapshots, &name), name }
        }
        None => only_stale(store, plan, name, stale).unwrap_or_else(|| no_archive(mounts, store, plan, name)),
        Some(_) if plan.namespace_uid.is_none() => UndeleteError::NamespaceUnread(name.into()),
        Some(_) => UndeleteError::EarlierNamespace(name.into()),
    };
    Err(refusal.into())
}

fn only_stale(store: &Store, plan: &ProvisionPlan, name: &str, stale: Vec<Arc<Record>>) -> Option<UndeleteError> {
    let newest =
        store.records.newest_archive(stale.into_iter().filter(|it| plan.may_know(it, store.records.identity())))?;
    Some(UndeleteError::OnlyStale { name: name.into(), id: newest.id() })
}

/// Those of its namespace that the claim may hear of.
pub fn known_snapshots(mounts: &Mounts, plan: &ProvisionPlan) -> Vec<Arc<Snapshot>> {
    snapshots_of(mounts, &plan.claim.namespace, plan.namespace_uid.as_ref(), plan.parameters.auto_restore)
}

/// A warning that lists the archives which the claim's request fits besides the `chosen` one.
pub fn other_archives(store: &Store, plan: &ProvisionPlan, chosen: &Record) -> Option<String> {
    let name = plan.archive_name()?;
    let mut others = store.records.named(&plan.claim.namespace, name);
    others.retain(|record| record.state == State::Archived && record.key() != chosen.key());
    others.retain(|record| plan.may_mean(record) && plan.may_know(record, store.records.identity()));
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

/// A PV whose data may be about to become the newest archive that the claim asks for.
pub fn archive_to_come(view: &ClusterView, store: &Store, plan: &ProvisionPlan) -> Option<Arc<str>> {
    let name = plan.archive_name()?;
    let named = store.records.named(&plan.claim.namespace, name);
    let namespace = Some(&*plan.claim.namespace);
    let is_named =
        |volume: &Volume| *volume.name == *name || volume.claim.as_ref().is_some_and(|claim| *claim.name == *name);
    let volumes = view.cache.volumes(|volume| volume.namespace() == namespace && is_named(volume));
    let is_going = |volume: &&Arc<Volume>| {
        let exports = &view.identity.exports;
        let is_lost = volume.locate(exports).is_ok_and(|location| exports.get(location.export).is_lost);
        view.identity.owns_volume(volume) && volume.is_reclaimable() && !view.has_living_claim(volume) && !is_lost
    };
    if let Some(going) = volumes.iter().find(is_going) {
        return Some(going.name.clone());
    }

    // A record without its PV may hide an archive: one that was never recorded, or one whose restore is to be undone.
    let is_restoring_it = |record: &&Arc<Record>| {
        record.namespace() == namespace && record.undeleting().is_some_and(|archive| archive.is_named(name))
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
pub fn no_archive(mounts: &Mounts, store: &Store, plan: &ProvisionPlan, name: &str) -> UndeleteError {
    let namespace = &*plan.claim.namespace;
    let identity = store.records.identity();
    let snapshots = choices(known_snapshots(mounts, plan), name);
    let cache = store.records.cache();
    let initial = cut(name, 1);
    let before =
        cache.index().starting_at_claim(namespace, "").take_while(|record| record.claim_name() < Some(initial));
    let records = cache.index().starting_at_claim(namespace, initial).chain(before);
    let mut archives = records
        .filter(|record| {
            record.state == State::Archived
                && !record.is_stale_copy()
                && identity.owns_record(record)
                && plan.may_know(record, identity)
        })
        .map(|archive| format!("{} ({})", archive.claim_name().unwrap_or_default(), archive.pv));
    let listed = archives.by_ref().take(LISTED).collect();
    UndeleteError::NoArchive { name: name.to_owned(), choices: listed, has_more: archives.next().is_some(), snapshots }
}
