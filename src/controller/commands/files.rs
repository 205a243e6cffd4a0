//! `ls` and `cp`: finds the snapshot, the archive or the backup that has an ID, and sends what is in it.

use std::sync::Arc;

use super::inventory::Inventory;
use crate::{
    controller::{
        copy_source::{CopySource, find_backup, find_snapshot},
        leadership::Leadership,
        mounts::{MountedExport, Mounts},
        replies::Replies,
        task::Conversation,
    },
    export::Threads,
    model::{
        backups::description::Backup,
        commands::{
            files::{BrowseError, InnerPath, Piece, Reading},
            protocol::Reply,
        },
        error::ReconcileError,
        kubernetes::objects::VolumeSpec,
        paths::exports::ExportId,
        snapshots::snapshot::Condition,
    },
    store::fetch::{self, Fetch},
};

struct Browsed<'a> {
    source: CopySource<'a>,
    /// The claim that it is of, as `namespace/name`.
    claim: Arc<str>,
    warnings: Vec<String>,
}

async fn snapshot<'a>(
    mounts: &'a Mounts,
    on: Option<ExportId>,
    id: &str,
) -> Result<Option<Browsed<'a>>, ReconcileError> {
    let Some((export, snapshot)) = find_snapshot(mounts, on, None, id).await? else { return Ok(None) };
    let mut warnings =
        Vec::from_iter(snapshot.caveats().map(|caveat| format!("when the snapshot was taken, {caveat}")));
    if snapshot.condition != Condition::Whole {
        warnings.push("this release cannot read the snapshot's description, so it may not be complete".into());
    }
    let claim = format!("{}/{}", snapshot.namespace(), snapshot.claim).into();
    Ok(Some(Browsed { source: CopySource::of_any_snapshot((export, snapshot)), claim, warnings }))
}

/// What a move has left behind counts only if there is no other.
async fn archive<'a>(
    mounts: &'a Mounts,
    on: Option<ExportId>,
    id: &str,
) -> Result<Option<Browsed<'a>>, ReconcileError> {
    let is_asked = |export: &&MountedExport| on.is_none_or(|on| on == export.id()) && export.check().is_ok();
    let mut found = Vec::new();
    for export in mounts.distinct().filter(is_asked) {
        export.unless_hung(export.store().records.refresh()).await?;
        let targets = export.unless_hung(Inventory::of(export).with_ids(&[id.into()])).await?;
        found.extend(targets.into_iter().map(|target| (export, target)));
    }
    let best = found.into_iter().min_by_key(|(_, target)| target.record().is_some_and(|record| record.is_moved_away));
    Ok(best.map(|(export, target)| {
        let (record, blank) = (target.record(), VolumeSpec::default());
        let spec = record.map_or(&blank, |record| &record.spec);
        let claim = record.and_then(|record| record.claim.as_ref()).map_or(id.into(), |claim| claim.key());
        Browsed {
            source: CopySource::of_directory(export, &id.into(), target.directory(), spec),
            claim,
            warnings: Vec::new(),
        }
    }))
}

/// `cp` restores into a folder of an export first, since restic hands out neither holes nor links in any other way.
async fn send_backup(talk: Conversation<'_>, backup: &Arc<Backup>, reading: &Reading) -> Result<(), ReconcileError> {
    let (mounts, Reading { id, path: InnerPath(path), is_whole, .. }) = (talk.leadership.mounts, reading.clone());
    let (repository, send) = (mounts.repository()?, talk.replies.blocking());
    if backup.snapshot.disk.is_some() {
        return Err(BrowseError::Disk(id).into());
    }
    let is_found = if is_whole {
        for caveat in backup.snapshot.caveats() {
            talk.replies.advise(format!("Warning: when the backup was taken, {caveat}.")).await;
        }
        let well = mounts.serving().find(|export| export.check().is_ok());
        let export = mounts.usable(well.map_or(ExportId::DEFAULT, MountedExport::id)).await?;
        let fetch = Fetch::new(export.store(), repository, backup, backup.claim_key().into());
        let send = move |piece| send(Reply::File(piece));
        let browse = async |progress: &_| {
            export.unless_hung(fetch::browse(export.store(), fetch, path.clone(), progress, send)).await
        };
        talk.run_with_progress("Downloading", browse).await?
    } else {
        repository.browse(backup, &path, move |entry| _ = send(Reply::File(Piece::Entry(entry.into())))).await?
    };
    if is_found { Ok(()) } else { Err(BrowseError::NoSuchPath { id, path: path.to_string() }.into()) }
}

/// Only the leader, which has `leadership`, reads backups.
pub async fn send(
    mounts: &Mounts,
    leadership: Option<Leadership<'_>>,
    reading: &Reading,
    replies: &Replies,
) -> Result<(), ReconcileError> {
    let Reading { id, path, is_whole, .. } = reading.clone();
    let on = match reading.export.as_deref().map(|name| mounts.identity.exports.named(name)).transpose() {
        Ok(named) => named.map(|export| export.id),
        Err(unknown) => {
            replies.send(Reply::NotFound(unknown.to_string())).await;
            return Ok(());
        }
    };
    // An export that cannot be searched for a snapshot matters only if no other has such an archive.
    let found = match snapshot(mounts, on, &id).await {
        Ok(Some(found)) => Ok(Some(found)),
        otherwise => archive(mounts, on, &id).await?.map_or(otherwise, |found| Ok(Some(found))),
    };
    if let Some(leadership) = leadership.filter(|_| !matches!(found, Ok(Some(_))))
        && let Some(backup) = find_backup(mounts, None, &id).await?
    {
        return send_backup(Conversation { leadership, replies, agreed: None }, &backup, reading).await;
    }
    let Some(Browsed { source, claim, warnings }) = found? else {
        let cause = format!(
            "no snapshot, archive or backup has the ID {id}. `snapshots`, `archives` and `backups` list the IDs"
        );
        replies.send(Reply::NotFound(cause)).await;
        return Ok(());
    };
    if source.shape.disk.is_some() {
        return Err(BrowseError::Disk(id).into());
    }
    for warning in warnings.iter().filter(|_| is_whole) {
        replies.advise(format!("Warning: {warning}.")).await;
    }
    if let Some(snapshot) = source.snapshot.as_ref().filter(|_| is_whole && path.0.is_root()) {
        let progress = Arc::default();
        let counted = source
            .export
            .unless_hung(async {
                Ok::<_, ReconcileError>(source.export.store().check_complete(snapshot, &progress).await)
            })
            .await?;
        if let Some(error) = counted.err().filter(|error| !error.is_gate_closed()) {
            replies.advise(format!("Warning: {}.", error.cause)).await;
        }
    }
    let _kept = source.keep_for(claim).await;
    let (export, tree, send) = (source.export.store().mount.export.clone(), source.directory, replies.blocking());
    let missing = BrowseError::NoSuchPath { id, path: path.0.to_string() };
    let browse = move || export.browse(&tree, &path.0, is_whole, &|piece| send(Reply::File(piece)));
    if source.export.unless_hung(Threads::background(1).run(browse)).await? { Ok(()) } else { Err(missing.into()) }
}
