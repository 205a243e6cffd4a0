//! `move --from-backups`: puts a group's newest backup at its path on the new export, for the claims to be bound to.

use std::sync::Arc;

use bytesize::ByteSize;

use super::{mover::Mover, plan::Estimate};
use crate::{
    controller::copy_source::CopySource,
    export::{CopyRequest, Owners},
    model::{
        backups::{description::Backup, error::BackupError},
        error::ReconcileError,
        moving::{destination::Destination, group::Group},
        paths::names::{copy_path, derived_volume_name, fresh_volume_name},
        records::record::Record,
        settings::permissions::Permissions,
    },
    store::{lifecycle, mirror},
};

impl Mover<'_> {
    /// The backup of a volume has those that lie inside it. The second part is what a plan must say of it.
    async fn newest_backup(&self, group: &Group) -> Result<(Arc<Backup>, Vec<String>), ReconcileError> {
        let catalog = self.talk.leadership.mounts.repository()?.catalog().await?;
        catalog.gap.clone().map_or(Ok(()), |gap| Err(BackupError::Gap(gap)))?;
        let mut candidates = Vec::new();
        for (volume, _) in group.volumes().filter(|(_, path)| **path == group.top) {
            let Some(claim) = &volume.claim else { continue };
            // Only its record says whose data a volume began with, and that is on the export which is gone.
            let own = catalog.of_volume(claim, &volume.name, None).pop().map(|backup| (true, backup));
            let named = || catalog.of_name(&claim.namespace, &claim.name).pop().map(|backup| (false, backup.clone()));
            candidates.extend(
                own.or_else(named)
                    .filter(|(_, it)| volume.spec.shape().check_source(it.snapshot.shape(), false).is_ok()),
            );
        }
        let newest = candidates.into_iter().max_by_key(|(is_own, backup)| (*is_own, backup.snapshot.taken_at));
        let (is_own, backup) = newest.ok_or_else(|| BackupError::NoBackup(group.subjects().join(", ")))?;
        let mut notes = vec![format!(
            "It gets the backup {} ({}). What was written after that stays behind.",
            backup.dated_id(),
            ByteSize(backup.snapshot.bytes)
        )];
        notes.extend((!is_own).then(|| {
            "Warning: this volume has had no backup, and that one is of an earlier claim of its name.".into()
        }));
        notes.extend(
            catalog
                .restore_after(&backup)
                .map(|at| format!("Warning: that backup is from before the claim was restored at {at:.0}.")),
        );
        notes.extend(backup.snapshot.caveats().map(|caveat| format!("When the backup was taken, {caveat}.")));
        Ok((backup, notes))
    }

    /// The inode of the directory that is at the group's path, if there is one.
    async fn in_the_way(&self, group: &Group) -> Result<Option<u64>, ReconcileError> {
        Ok(match self.decide(group, &group.top, |facts| facts.for_copying()).await? {
            Destination::Adopt { inode } | Destination::Archive { inode } => Some(inode),
            Destination::Empty | Destination::Resume => None,
        })
    }

    pub(super) async fn plan_from_backups(&self, group: &Group, estimate: &mut Estimate) -> Result<(), ReconcileError> {
        let (backup, notes) = self.newest_backup(group).await?;
        estimate.size_bytes += backup.snapshot.bytes;
        estimate.notes.extend(notes);
        estimate.notes.extend(
            self.in_the_way(group).await?.and_then(|inode| Destination::Archive { inode }.describe()).map(String::from),
        );
        let answers = self.source().is_some_and(|source| source.check().is_ok());
        estimate.notes.extend(
            answers.then(|| {
                "Warning: the old export answers, so without --from-backups nothing would stay behind.".into()
            }),
        );
        Ok(())
    }

    /// Returns the archive of what was at the path.
    pub(super) async fn restore_from_backups(&self, group: &Group) -> Result<Option<Record>, ReconcileError> {
        let (store, top, (backup, _)) = (self.to.store(), &group.top, self.newest_backup(group).await?);
        // A second attempt erases what the first has left.
        let staging = copy_path(top, &derived_volume_name(&format!("backup of {top}")));
        let request = CopyRequest {
            from: None,
            source: top.clone(),
            staging: staging.clone(),
            permissions: Permissions::default(),
            regroup: None,
            owners: Owners::of(None, self.may_lose_owners(group) || group.is_only_a_disk()),
            least: Some(backup.contents),
            check_room: false,
            limit: None,
            needs_lock: false,
        };
        let fetch =
            CopySource::of_backup(self.to, &backup).fetch_for(self.talk.leadership.mounts, backup.claim_key().into());
        let copy = async |progress: &_| self.to.unless_hung(store.copy(request, fetch, progress)).await;
        let copied = self.talk.run_with_progress(&format!("Restoring {}", backup.claim_key()), copy).await?;
        for warning in copied.summary.warnings_for(group.is_only_a_disk()) {
            self.talk.replies.advise(format!("Warning: {warning}.")).await;
        }
        let archive = self.archive_at(top, group, fresh_volume_name());
        let guard = store.lock([top.clone(), archive.directory()]).await;
        let in_the_way = self.in_the_way(group).await?;
        if let Some(inode) = in_the_way {
            lifecycle::set_aside(store, &guard, top, inode, &archive).await?;
            self.drop_records_in(&guard, top).await?;
        }
        mirror::give_path(store, &guard, &staging, copied.inode, top).await?;
        Ok(in_the_way.map(|_| archive))
    }
}
