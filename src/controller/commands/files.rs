//! `ls` and `cp`: finds the snapshot or the archive that has an ID, and sends what is in it.

use std::sync::Arc;

use super::inventory::Inventory;
use crate::{
    controller::{
        copy_source::{CopySource, find_snapshot},
        mounts::{MountedExport, Mounts},
        replies::Replies,
    },
    export::Threads,
    model::{
        commands::{
            files::{BrowseError, Reading},
            protocol::Reply,
        },
        error::ReconcileError,
        kubernetes::objects::VolumeSpec,
        paths::exports::ExportId,
        snapshots::snapshot::Condition,
    },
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

pub async fn send(mounts: &Mounts, reading: &Reading, replies: &Replies) -> Result<(), ReconcileError> {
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
        Ok(Some(found)) => Some(found),
        otherwise => archive(mounts, on, &id).await?.map_or(otherwise, |found| Ok(Some(found)))?,
    };
    let Some(Browsed { source, claim, warnings }) = found else {
        let cause = format!("no snapshot or archive has the ID {id}. `snapshots` and `archives` list the IDs");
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
