//! What memory says of the backups of a volume, and of the repository.

use std::sync::Arc;

use crate::{
    controller::{
        mounts::{MountedExport, Mounts},
        scheduler,
    },
    model::{
        backups::{
            catalog::{Catalog, snapshots_in},
            description::Backup,
            error::BackupError,
        },
        commands::protocol::BackupStatus,
        error::Explain,
        kubernetes::objects::Volume,
        snapshots::schedule::Scheduled,
    },
    store::{handle::Store, repository::Known},
    telemetry::metrics::ScheduleAge,
};

/// Those of its lineage, from the oldest.
pub fn backups_of(catalog: &Catalog, store: &Store, volume: &Volume) -> Vec<Arc<Backup>> {
    let record = store.records.of_volume(&volume.name);
    let noted = record.as_deref().and_then(|record| record.noted_lineage());
    volume.claim.as_ref().map(|claim| catalog.of_volume(claim, &volume.name, noted)).unwrap_or_default()
}

pub fn ages(export: &MountedExport, catalog: &Catalog) -> Vec<ScheduleAge> {
    let taken = |volume: &Volume| snapshots_in(&backups_of(catalog, export.store(), volume));
    scheduler::ages(Scheduled::Backups, &export.view, export.store(), taken)
}

pub fn status(mounts: &Mounts) -> Option<BackupStatus> {
    let Known { catalog, trouble, deletion, upkeep_trouble, .. } = mounts.repository.as_ref()?.known.borrow().clone();
    let unread =
        trouble.map(|trouble| trouble.explanation).or(catalog.is_none().then(|| BackupError::Unread.explain()));
    let gap = catalog.as_ref().and_then(|catalog| catalog.gap.clone()).map(|gap| BackupError::Gap(gap).explain());
    let check = catalog.as_ref().and_then(|catalog| catalog.last_check());
    Some(BackupStatus {
        trouble: unread.or(gap).or(upkeep_trouble),
        damage: check.and_then(|check| check.failure.clone()),
        checked_at: check.map(|check| check.at),
        refuses_deletions: matches!(deletion, Some((Err(_), _))),
        backups: catalog.iter().flat_map(|catalog| catalog.own()).count(),
        ages: Default::default(),
    })
}
