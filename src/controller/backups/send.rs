//! Takes one backup of a bound volume: a snapshot, its files, and last its description.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use bytesize::ByteSize;
use jiff::Timestamp;

use super::status::backups_of;
use crate::{
    controller::{
        copy_source::CopySource,
        leadership::Leadership,
        mounts::MountedExport,
        operations::{count_success, counting_failure},
        snapshots::{
            following::remove_unless_needed,
            take::{Occasion, Snapshotter},
        },
    },
    export::{Export, FsError, Progress, Surveyed},
    model::{
        backups::{
            call::Place,
            description::{Backup, Description, data_tags},
            error::BackupError,
        },
        error::{Explanation, ReconcileError},
        kubernetes::objects::{ClaimRef, Volume},
        paths::{export_path::ExportPath, found::Found, names::digest},
        settings::parameters::backs_up_live,
        snapshots::{
            snapshot::{SOURCE_CHANGED, Snapshot, next_number},
            tiers::Tiers,
        },
    },
    restic::{Restic, Sending, Sent},
    store::repository::Repository,
    telemetry::metrics::Operation,
};

/// What was written this long before a backup of the volume itself may still have been under way.
const SETTLING: Duration = Duration::from_secs(2);
const SECOND_COPY: &str = "A backup is sent from a snapshot, which is a second copy of the volume unless the server can clone \
                           files. With the class's backupFrom set to volume, a directory needs no room";

pub struct Sender<'a> {
    pub leadership: Leadership<'a>,
    pub export: &'a MountedExport,
    pub claim: &'a ClaimRef,
    pub volume: &'a Volume,
    pub id: &'a str,
    /// Absent for one that was asked for, which is never thinned.
    pub kept: Option<Tiers>,
}

fn with_advice_on_room(error: ReconcileError) -> ReconcileError {
    match error {
        ReconcileError::Failed(Explanation { cause, fix: Some(fix) }) if cause.contains("too little room") => {
            ReconcileError::Failed(Explanation { cause, fix: Some(format!("{fix}. {SECOND_COPY}")) })
        }
        other => other,
    }
}

impl Sender<'_> {
    pub async fn back_up(&self, progress: &Arc<Progress>) -> Result<Backup, ReconcileError> {
        let Leadership { mounts, metrics, events, .. } = self.leadership;
        let repository = mounts.repository()?;
        let _alone = repository.sending.add_alone(self.claim.key()).ok_or(BackupError::Busy)?;
        let turn = repository.turns.read().await;
        let started = Timestamp::now();
        let sent = counting_failure(metrics, Operation::Backup, Box::pin(self.send(repository, progress))).await;
        if sent.is_err() {
            // It may have left files without a description, or have failed for something that only a listing shows.
            repository.doubt();
            repository.may_have_litter.store(true, Relaxed);
        }
        drop(turn);
        repository.upkeep_due.notify_one();
        if let Err(cause) = self.remove_spare_snapshots().await {
            tracing::warn!(%cause, "cannot remove the snapshot of an earlier backup");
        }
        let backup = sent?;
        count_success(metrics, Operation::Backup, started);
        let Snapshot { id, files, bytes, source_changed, .. } = &*backup.snapshot;
        let caveat = if *source_changed { format!(", but {SOURCE_CHANGED}") } else { String::new() };
        events
            .note(
                self.claim,
                "BackupTaken",
                &format!("took the backup {id}, of {files} files and {}{caveat}", ByteSize(*bytes)),
            )
            .await;
        Ok(backup)
    }

    fn tree_of(&self, inode: u64) -> Box<str> {
        digest(&format!("{} {inode}", self.export.named().address)).into()
    }

    /// The snapshot from which `last` was sent, if its files are still the very ones.
    async fn base_of(&self, last: &Backup) -> Result<Option<CopySource<'_>>, ReconcileError> {
        let store = self.export.store();
        let Some(base) = store.snapshots.with_id(last.id()) else { return Ok(None) };
        let is_same = matches!(store.mount.find(&base.tree()).await?, Found::Directory { inode } if last.tree == Some(self.tree_of(inode)));
        Ok(is_same.then(|| CopySource::of_any_snapshot((self.export, base))))
    }

    async fn send(&self, repository: &Repository, progress: &Arc<Progress>) -> Result<Backup, ReconcileError> {
        let Self { leadership, export, claim, volume, id, kept } = *self;
        let (view, store, snapshotter) = (&export.view, export.store(), Snapshotter::on(leadership, export));
        store.records.load().await?;
        let catalog = repository.catalog().await?;
        let last = backups_of(&catalog, store, volume).pop();
        let is_live = volume.spec.disk.is_none()
            && view.own_class(&volume.spec.class).is_some_and(|it| backs_up_live(&it) == Ok(true));
        let (snapshot, directory, _kept) = if is_live {
            let (directory, kept) = snapshotter.keep_source(claim, volume, Occasion::Backup).await?;
            (snapshotter.draft(claim, volume, id, Occasion::Backup).await?, directory, kept)
        } else {
            let taken =
                snapshotter.take(claim, volume, id, Occasion::Backup, progress).await.map_err(with_advice_on_room)?;
            (
                Snapshot::clone(&taken),
                taken.tree(),
                CopySource::of_any_snapshot((export, taken)).keep_for(claim.key()).await,
            )
        };
        let (mut parent, mut _base) = (last.as_ref().filter(|_| is_live), None);
        if let Some(last) = last.as_ref().filter(|_| !is_live)
            && let Some(base) = self.base_of(last).await?
        {
            _base = Some(base.keep_for(claim.key()).await);
            parent = self.base_of(last).await?.and(Some(last));
        }
        let surveyed = export.unless_hung(store.survey_for_backup(&directory)).await?;
        let sent = self
            .send_files(repository, &snapshot, &surveyed, parent.and_then(|it| it.data.clone()), is_live, progress)
            .await?;
        let contents = sent.as_ref().map(|sent| sent.contents).unwrap_or_default();
        let owner_list = export.unless_hung(self.confirm(&directory, &surveyed, &snapshot)).await?;
        let snapshot = match snapshot.apparent_bytes {
            _ if is_live => {
                let time = Timestamp::now().duration_since(snapshot.taken_at).unsigned_abs() + SETTLING;
                let source_changed = export.unless_hung(store.has_changed_within(directory, time)).await != Ok(false);
                Snapshot { files: contents.entries, bytes: surveyed.bytes, source_changed, ..snapshot }
            }
            Some(bytes) if contents.apparent_bytes < bytes => {
                return Err(BackupError::Short { read: contents.apparent_bytes, bytes }.into());
            }
            _ => snapshot,
        };
        let record = store.records.of_volume(&volume.name);
        let backup = Backup {
            site: catalog.site.clone(),
            namespace: claim.namespace.clone(),
            lineage: catalog.lineage(claim, &volume.name, record.as_deref().and_then(|it| it.noted_lineage())),
            snapshot: Snapshot {
                kept,
                number: next_number(last.as_ref().map(|it| &*it.snapshot), snapshot.taken_at),
                ..snapshot
            }
            .into(),
            data: sent.map(|sent| sent.stored_as),
            contents,
            usual_owner: surveyed.usual_owner,
            tree: (!is_live).then(|| self.tree_of(surveyed.place.inode)),
            top: surveyed.top,
            spec: volume.spec.clone(),
            claim_metadata: view.cache.living_claim(claim).and_then(|claim| claim.metadata.clone()),
            stored_as: Box::default(),
        };
        repository.describe(Description::Backup(backup.clone().into()), owner_list).await?;
        Ok(backup)
    }

    /// restic refuses a tree that is empty.
    async fn send_files(
        &self,
        repository: &Repository,
        snapshot: &Snapshot,
        surveyed: &Surveyed,
        parent: Option<Box<str>>,
        is_live: bool,
        progress: &Arc<Progress>,
    ) -> Result<Option<Sent>, ReconcileError> {
        let (site, tags) = (repository.settings.site.clone(), data_tags(snapshot));
        let (directory, user, has_server_snapshots) =
            (surveyed.place.clone(), surveyed.reader, surveyed.has_server_snapshots);
        let send = move |restic: Restic| {
            restic.send(Sending {
                site: &site,
                tags,
                directory,
                user,
                parent: parent.as_deref(),
                is_live,
                has_server_snapshots,
            })
        };
        if surveyed.is_empty {
            Ok(None)
        } else {
            self.export.unless_hung(repository.run(progress, send)).await.map(Some)
        }
    }

    /// An erase starts with a rename, so a tree that is still in its place was whole throughout. Returns its list of owners.
    async fn confirm(
        &self,
        directory: &ExportPath,
        surveyed: &Surveyed,
        snapshot: &Snapshot,
    ) -> Result<Option<Place>, FsError> {
        let (directory, inode, list) =
            (directory.clone(), surveyed.place.inode, snapshot.has_owner_list.then(|| snapshot.owner_list()));
        let look = move |export: &Export| {
            export.confirm_place(&directory, inode)?;
            list.map(|list| export.place_at(&list)).transpose()
        };
        self.export.store().mount.run(look).await
    }

    /// The snapshot that was last sent stays as the base of the next, and the newest for the next to link to.
    async fn remove_spare_snapshots(&self) -> Result<(), ReconcileError> {
        let (view, store) = (&self.export.view, self.export.store());
        let sent = self.leadership.mounts.backups().and_then(|catalog| backups_of(&catalog, store, self.volume).pop());
        let mut spare = store.snapshots.of_volume(&self.volume.name);
        spare.retain(|snapshot| snapshot.is_for_backup);
        // Its erase has passed over a snapshot that was being sent.
        let is_erased =
            store.records.of_volume(&self.volume.name).is_none() && view.cache.volume(&self.volume.name).is_none();
        let newest = spare
            .last()
            .filter(|newest| sent.as_ref().is_none_or(|sent| sent.snapshot.taken_at < newest.taken_at))
            .cloned();
        spare.retain(|it| {
            is_erased || (Some(it) != newest.as_ref() && sent.as_ref().is_none_or(|sent| sent.id() != &*it.id))
        });
        for snapshot in spare {
            remove_unless_needed(view, store, &snapshot).await?;
        }
        Ok(())
    }
}
