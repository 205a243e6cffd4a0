//! What the leader says of the repository, for `backups`, `recover --from-backups` and `doctor`.

use std::time::Duration;

use crate::{
    controller::{
        backups::{self, tasks},
        copy_source::find_backup,
        mounts::Mounts,
        replies::Replies,
        task::Conversation,
    },
    model::{
        backups::{catalog::Catalog, description::Backup},
        commands::{
            protocol::{BackupRequest, BackupStatus, Outcome, Reply},
            rows::BackupRow,
        },
        error::ReconcileError,
    },
};

/// A list is answered from memory if the repository takes longer.
const LIST_PATIENCE: Duration = Duration::from_millis(1500);
const STATUS_PATIENCE: Duration = Duration::from_secs(12);

fn row(backup: &Backup) -> BackupRow {
    let snapshot = &backup.snapshot;
    BackupRow {
        id: backup.id().into(),
        namespace: backup.namespace.to_string(),
        claim: backup.claim().into(),
        volume: snapshot.pv.to_string(),
        site: backup.site.to_string(),
        lineage: backup.lineage.to_string(),
        kind: if snapshot.kept.is_some() { "scheduled" } else { "manual" }.into(),
        taken_at: snapshot.taken_at,
        files: snapshot.files,
        size_bytes: snapshot.bytes,
        source_changed: snapshot.source_changed,
        warnings: snapshot.omissions().map(String::from).collect(),
        restic_snapshot: backup.data.as_deref().map(String::from),
    }
}

/// With a fresh look at the repository, and the age of each volume's last backup.
pub async fn status(mounts: &Mounts) -> Option<BackupStatus> {
    mounts.repository.as_ref()?.reread_within(STATUS_PATIENCE).await;
    let catalog = mounts.backups();
    let ages = catalog.iter().flat_map(|catalog| mounts.serving().flat_map(|export| backups::ages(export, catalog)));
    Some(BackupStatus { ages: ages.map(|it| (it.pv, (it.age, it.interval))).collect(), ..backups::status(mounts)? })
}

async fn warn_of_gap(catalog: &Catalog, replies: &Replies) {
    if let Some(gap) = &catalog.gap {
        replies
            .advise(format!("Warning: a part of the repository cannot be read, so backups may be missing here: {gap}."))
            .await;
    }
}

async fn list(mounts: &Mounts, namespace: Option<&str>, replies: &Replies) -> Result<(), ReconcileError> {
    let repository = mounts.repository()?;
    let is_fresh = repository.reread_within(LIST_PATIENCE).await;
    let catalog = repository.catalog().await?;
    let age = repository
        .known
        .borrow()
        .read_at
        .map(|at| at.elapsed().as_secs() / 60)
        .filter(|minutes| !is_fresh && *minutes > 0);
    if let Some(minutes) = age {
        replies.advise(format!("The repository was read {minutes} min ago. What others have changed in it since shows in the next list.")).await;
    }
    warn_of_gap(&catalog, replies).await;
    for backup in catalog.all().iter().filter(|it| namespace.is_none_or(|namespace| it.namespace == namespace)) {
        replies.send(Reply::Backup(row(backup).into())).await;
    }
    Ok(())
}

/// A claim for each name that has a backup of this site, and that the cluster lacks.
async fn recover(mounts: &Mounts, namespace: Option<&str>, replies: &Replies) -> Result<(), ReconcileError> {
    let catalog = mounts.repository()?.read().await?;
    warn_of_gap(&catalog, replies).await;
    let own = Vec::from_iter(catalog.own().filter(|it| namespace.is_none_or(|namespace| it.namespace == namespace)));
    let mut namespaces = Vec::new();
    for named in own.chunk_by(|a, b| a.claim_key() == b.claim_key()) {
        let Some(newest) = named.last().filter(|newest| mounts.cache.claim(&newest.claim_key()).is_none()) else {
            continue;
        };
        if named.iter().any(|it| it.lineage != newest.lineage) || catalog.restore_after(newest).is_some() {
            let doubt = "has had several volumes, or was restored after its last backup";
            let (claim, backup) = (newest.claim_key(), newest.dated_id());
            replies
                .advise(format!(
                    "Warning: {claim} {doubt}. See in `nfs-provisioner backups` that {backup} is the one you want."
                ))
                .await;
        }
        namespaces.push(&*newest.namespace);
        replies.send(Reply::Recovered(newest.as_claim().into())).await;
    }
    namespaces.dedup();
    match &namespaces[..] {
        [] => {
            replies
                .send(Reply::NotFound(format!(
                    "the cluster lacks no claim of which the site {} has a backup",
                    catalog.site
                )))
                .await
        }
        _ => replies.advise(format!("Create these namespaces first: {}.", namespaces.join(", "))).await,
    }
    Ok(())
}

pub async fn answer(talk: Conversation<'_>, request: &BackupRequest) -> Result<(), ReconcileError> {
    let (mounts, replies) = (talk.leadership.mounts, talk.replies);
    let said = match request {
        BackupRequest::List { namespace } => return list(mounts, namespace.as_deref(), replies).await,
        BackupRequest::Recover { namespace } => return recover(mounts, namespace.as_deref(), replies).await,
        BackupRequest::Init { starts_empty } => tasks::init(mounts, *starts_empty).await?,
        BackupRequest::Verify { id: None } => tasks::verify(talk, None).await?,
        BackupRequest::Verify { id: Some(id) } => match find_backup(mounts, None, id).await? {
            Some(backup) => tasks::verify(talk, Some(backup)).await?,
            None => {
                talk.not_found(format!("no backup has the ID {id}. `backups` lists the IDs")).await;
                return Ok(());
            }
        },
    };
    replies.send(Reply::Finished { subject: String::new(), outcome: Outcome::Done(said) }).await;
    Ok(())
}
