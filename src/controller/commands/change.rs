//! Turns the request of each command that changes something into its tasks.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{delete, inventory::Inventory};
use crate::{
    controller::{
        backups::tasks::{CreateBackup, of_gone_volumes, offer_deletion},
        cut_over::{
            adopt::{Adopt, opened_archive},
            restore::RestoreInPlace,
            restore_only::RestoreOnly,
            restoring::Restoring,
        },
        leadership::Leadership,
        mounts::{MountedExport, Mounts},
        moving,
        replies::Replies,
        snapshots::tasks::{CreateSnapshot, DeleteSnapshot},
        task::{Conversation, describe},
    },
    model::{
        adoption::{self, AdoptionError},
        backups::description::Backup,
        commands::{
            files::InnerPath,
            protocol::{Change, Downtime, MoveOrder, MoveTarget, Reply, RestoreOrder, Selection},
        },
        error::{Explain, ReconcileError},
        kubernetes::objects::{ClaimRef, Volume},
        paths::exports::ExportId,
        snapshots::choice::spread_warning,
    },
};

const NOT_DRAINING: &str = "has no former export, and none that is draining. To send volumes to another of its exports, add \
     --to or --to-class. To leave one, name it in the chart's value nfs.former (FORMER_NFS_SERVER, FORMER_NFS_PATH), and \
     the new one in nfs.server and nfs.path";

/// The claim and its PV, whoever has made that, or why this install knows none of that name.
fn bound(mounts: &Mounts, key: &str) -> Result<(ClaimRef, Option<Arc<Volume>>), String> {
    let claim =
        mounts.cache.claim(key).ok_or_else(|| format!("there is no claim {key}. Give its namespace with -n"))?;
    match mounts.view_from(ExportId::DEFAULT).volume_bound_to(&claim) {
        _ if claim.terminating => Err(format!("the claim {key} is being deleted")),
        None if claim.volume.is_none() || claim.lost => {
            Err(format!("the claim {key} is not Bound. `nfs-provisioner doctor {key}` says why"))
        }
        volume => Ok((claim.id.clone(), volume)),
    }
}

/// As `bound`, for a volume of ours.
fn own(mounts: &Mounts, key: &str) -> Result<(ClaimRef, Arc<Volume>), String> {
    let identity = &mounts.identity;
    match bound(mounts, key)? {
        (claim, Some(volume)) if identity.owns_volume(&volume) => Ok((claim, volume)),
        (_, volume) => {
            let can_be_adopted = volume.is_some_and(|volume| adoption::locate(&volume, identity).is_ok());
            let hint = if can_be_adopted { ". `nfs-provisioner adopt` takes it over" } else { "" };
            Err(format!("the claim {key} has no volume of the provisioner {}{hint}", identity.provisioner))
        }
    }
}

/// The exports that can be asked, with their records as they are now. The command hears of the others.
async fn readable<'a>(talk: Conversation<'a>, named: Option<&str>) -> Result<Vec<&'a MountedExport>, ReconcileError> {
    let mounts = talk.leadership.mounts;
    let only = named.map(|name| mounts.identity.exports.named(name)).transpose()?;
    let mut exports = Vec::new();
    for export in mounts.searchable().filter(|export| only.is_none_or(|only| only.id == export.id)) {
        let read = async {
            let export = mounts.usable(export.id).await?;
            export.unless_hung(export.store().records.refresh()).await.map(|()| export)
        };
        match read.await {
            Ok(export) => exports.extend((!export.is_old_address()).then_some(export)),
            Err(error) if only.is_some() || mounts.searchable().count() == 1 => return Err(error),
            Err(_) if talk.agreed.is_some() => {}
            Err(error) => talk.replies.advise(format!("Warning: {}.", describe(&error))).await,
        }
    }
    Ok(exports)
}

async fn move_volumes(talk: Conversation<'_>, order: &MoveOrder) -> Result<(), ReconcileError> {
    let mounts = talk.leadership.mounts;
    let exports = &mounts.identity.exports;
    let obstacle = match &order.to {
        MoveTarget::OffDraining if !exports.iter().any(|export| export.is_draining()) => {
            Some(format!("{} {NOT_DRAINING}", mounts.identity.provisioner))
        }
        MoveTarget::Export(name) => exports.named(name).err().map(|unknown| unknown.to_string()),
        _ => None,
    };
    if let Some(cause) = obstacle.or(lacking_namespace(talk, &order.claims).await?) {
        talk.not_found(cause).await;
        return Ok(());
    }
    let offered = moving::offer(talk, order).await?;
    for key in order.claims.claims.iter().filter(|key| !offered.contains(*key) && talk.agreed.is_none()) {
        match own(mounts, key) {
            Ok((_, volume)) => talk.pass_over(vec![key.clone()], volume.locate(exports).err().map(Into::into)).await,
            Err(cause) => talk.not_found(cause).await,
        }
    }
    Ok(())
}

/// A namespace that has been deleted may still have data, so only one that nothing knows is taken for a slip.
async fn lacking_namespace(talk: Conversation<'_>, selection: &Selection) -> Result<Option<String>, ReconcileError> {
    let Leadership { mounts, api, .. } = talk.leadership;
    let Some(namespace) = selection.namespace.as_deref().filter(|_| selection.claims.is_empty()) else {
        return Ok(None);
    };
    let has_data = |export: &MountedExport| {
        export.store().records.cache().index().starting_at_claim(namespace, "").next().is_some()
            || !export.store().snapshots.all(Some(namespace)).is_empty()
    };
    mounts.await_start().await;
    let is_known = mounts.iter().any(has_data)
        || !mounts.cache.volumes(|volume| volume.namespace() == Some(namespace)).is_empty()
        || api.may_have_namespace(namespace).await?;
    Ok((!is_known).then(|| format!("there is no namespace {namespace}, and no export has data of one")))
}

async fn adopt(
    talk: Conversation<'_>,
    selection: &Selection,
    class: Option<&str>,
    downtime: Downtime,
) -> Result<(), ReconcileError> {
    let mounts = talk.leadership.mounts;
    let identity = &mounts.identity;
    if let Some(cause) = lacking_namespace(talk, selection).await? {
        talk.not_found(cause).await;
        return Ok(());
    }
    readable(talk, None).await?;
    let view = mounts.view_from(ExportId::DEFAULT);
    let is_to_do = |volume: &Volume| {
        let has_own_class = view.own_class(&volume.spec.class).is_some();
        !identity.owns_volume(volume)
            || class.is_some_and(|it| adoption::takes_class(volume, it, has_own_class, !selection.claims.is_empty()))
            // A crash may have come between the PV's patch and the record's removal.
            || mounts.iter().any(|export| opened_archive(export, volume).is_some())
    };
    let mut volumes = Vec::new();
    for key in &selection.claims {
        match bound(mounts, key) {
            Ok((_, Some(volume))) if is_to_do(&volume) => volumes.push(volume),
            Ok((_, Some(_))) => talk.pass_over(vec![key.clone()], None).await,
            Ok((_, None)) => {
                talk.not_found(format!("the claim {key} has no PV on an export of {}", identity.provisioner)).await
            }
            Err(cause) => talk.not_found(cause).await,
        }
    }
    if selection.claims.is_empty() {
        let mut selected = mounts.cache.volumes(|it| it.has_claim() && selection.includes_volume(it));
        selected.sort_by_key(|volume| volume.subject());
        for volume in selected.into_iter().filter(|volume| is_to_do(volume)) {
            match adoption::locate(&volume, identity) {
                // Nobody means these by "all": another install's PVs, and those that provisioners mount.
                Err(AdoptionError::OtherInstall(_) | AdoptionError::Root) => {}
                Err(AdoptionError::Unserved(_)) if talk.agreed.is_some() => {}
                // It may be another server's, or only lack an alias.
                Err(error @ AdoptionError::Unserved(_)) => {
                    talk.replies.advise(format!("Left out {}: {}.", volume.subject(), describe(&error.into()))).await
                }
                _ => volumes.push(volume),
            }
        }
    }
    let erasures = &talk.leadership.api.erasures(identity).await?;
    talk.offer(volumes.into_iter().map(|volume| Adopt { talk, volume, class, downtime, erasures })).await
}

/// Those of the claims that have a volume of ours. The command hears of the others.
async fn named_volumes(talk: Conversation<'_>, keys: &[String]) -> Vec<(ClaimRef, Arc<Volume>)> {
    let mut found = Vec::new();
    for key in keys {
        match own(talk.leadership.mounts, key) {
            Ok(bound) => found.push(bound),
            Err(cause) => talk.not_found(cause).await,
        }
    }
    found
}

/// The volumes that a command is to copy.
async fn selected_volumes(talk: Conversation<'_>, selection: &Selection) -> Vec<(ClaimRef, Arc<Volume>)> {
    let mounts = talk.leadership.mounts;
    let mut volumes = named_volumes(talk, &selection.claims).await;
    if selection.claims.is_empty() {
        let selected =
            mounts.cache.volumes(|it| it.has_claim() && it.snapshot_tree.is_none() && selection.includes_volume(it));
        volumes = selected.iter().filter_map(|volume| own(mounts, &volume.subject()).ok()).collect();
        volumes.sort_by_key(|(claim, _)| claim.key());
        if volumes.is_empty() {
            let place = selection.namespace.as_ref().map_or("the cluster".into(), |it| format!("the namespace {it}"));
            talk.not_found(format!("{place} has no claim of the provisioner {}", mounts.identity.provisioner)).await;
        }
    }
    volumes
}

/// Says so if this install has none, since another may. It waits for one that is being read for the first time.
pub async fn lacks_repository(talk: Conversation<'_>) -> bool {
    let repository = talk.leadership.mounts.repository();
    match &repository {
        Ok(repository) => repository.await_first_read(Duration::from_mins(2)).await,
        Err(lack) => talk.not_found(lack.explain().to_string()).await,
    }
    repository.is_err()
}

async fn restore(talk: Conversation<'_>, order: &RestoreOrder) -> Result<(), ReconcileError> {
    // All sources are chosen before the first claim changes.
    let mut all = Vec::new();
    for (claim, volume) in named_volumes(talk, &order.claims).await {
        let key = claim.key().to_string();
        match Restoring::new(talk, order, claim, volume).await {
            Ok(restoring) => all.push(restoring),
            Err(refusal) if talk.agreed.is_some() => return Err(refusal),
            Err(refusal) => talk.pass_over(vec![key], Some(refusal)).await,
        }
    }
    if let Some(warning) = spread_warning(all.iter().filter_map(|it| it.date)).filter(|_| talk.agreed.is_none()) {
        talk.replies.advise(warning).await;
    }
    match &order.only {
        Some(InnerPath(path)) => talk.offer(all.into_iter().map(|restoring| RestoreOnly { restoring, path })).await,
        None => talk.offer(all.into_iter().map(RestoreInPlace)).await,
    }
}

pub async fn offer(talk: Conversation<'_>, change: &Change) -> Result<(), ReconcileError> {
    let is_in =
        |namespace: &Option<String>, backup: &Backup| namespace.as_ref().is_none_or(|it| backup.namespace == it);
    match change {
        Change::DeleteArchives { ids, force, export } => {
            for export in readable(talk, export.as_deref()).await? {
                delete::offer(talk, export, Inventory::of(export).with_ids(ids).await?, *force).await?;
            }
        }
        Change::Prune { namespace, older_than, now, export } => {
            for export in readable(talk, export.as_deref()).await? {
                delete::offer(talk, export, delete::prunable(export, namespace.as_deref(), *older_than, *now), false)
                    .await?;
            }
        }
        Change::CreateSnapshots(selection) => {
            let (volumes, date) = (selected_volumes(talk, selection).await, Timestamp::now());
            talk.offer(volumes.into_iter().map(|(claim, volume)| CreateSnapshot { talk, claim, volume, date })).await?
        }
        Change::CreateBackups(_) | Change::DeleteBackups { .. } | Change::PruneBackups { .. }
            if lacks_repository(talk).await => {}
        Change::CreateBackups(selection) => {
            let volumes = selected_volumes(talk, selection).await;
            talk.offer(volumes.into_iter().map(|(claim, volume)| CreateBackup { talk, claim, volume })).await?
        }
        Change::DeleteBackups { ids, namespace } => {
            let catalog = talk.leadership.mounts.repository()?.read().await?;
            let is_named = |it: &&Arc<Backup>| ids.iter().any(|id| id == it.id()) && is_in(namespace, it);
            offer_deletion(talk, &Vec::from_iter(catalog.all().iter().filter(is_named).cloned())).await?
        }
        Change::PruneBackups { namespace, older_than, now } => {
            let mut backups = of_gone_volumes(talk.leadership.mounts, *older_than, *now).await?;
            backups.retain(|backup| is_in(namespace, backup));
            offer_deletion(talk, &backups).await?
        }
        Change::DeleteSnapshots { ids, namespace, export } => {
            let mut tasks = Vec::new();
            for export in readable(talk, export.as_deref()).await? {
                export.unless_hung(export.store().snapshots.reread_all()).await?;
                let named = export.store().snapshots.all(namespace.as_deref()).into_iter();
                let named = named.filter(|snapshot| ids.iter().any(|id| **id == *snapshot.id));
                tasks.extend(named.map(|snapshot| DeleteSnapshot { talk, export, snapshot }));
            }
            // What a move has left behind is meant only if there is no other, or --export names its place.
            let rank = |task: &DeleteSnapshot| (task.snapshot.is_moved_away, task.export.named().is_draining());
            tasks.sort_by_key(|task| (task.snapshot.tree(), rank(task)));
            tasks.dedup_by_key(|task| task.snapshot.tree());
            talk.offer(tasks).await?;
        }
        Change::Restore(order) => restore(talk, order).await?,
        Change::Move(order) => move_volumes(talk, order).await?,
        Change::Adopt { claims, class, downtime } => adopt(talk, claims, class.as_deref(), *downtime).await?,
    }
    Ok(())
}

pub async fn move_status(
    leadership: Leadership<'_>,
    named: Option<&str>,
    replies: &Replies,
) -> Result<(), ReconcileError> {
    let identity = &leadership.mounts.identity;
    let exports = match named {
        Some(name) => identity.exports.named(name).map(|export| vec![export]).map_err(|unknown| unknown.to_string()),
        None => Some(Vec::from_iter(identity.exports.iter().filter(|export| export.is_draining())))
            .filter(|draining| !draining.is_empty())
            .ok_or_else(|| format!("{} {NOT_DRAINING}", identity.provisioner)),
    };
    match exports {
        Ok(exports) => {
            for export in exports {
                replies.send(Reply::MoveStatus(Box::new(moving::status(leadership, export.id).await?))).await;
            }
        }
        Err(cause) => replies.send(Reply::NotFound(cause)).await,
    }
    Ok(())
}
