//! Reconciles a volume with the schedule of its class, and erases what is left of unfinished and deleted snapshots.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    following::remove_unless_needed,
    take::{Occasion, Snapshotter},
};
use crate::{
    controller::{
        mounts::MountedExport,
        queue::{ReconcileResult, Requeue},
        scheduler::{LONGEST_PAUSE, created_at},
    },
    model::{
        kubernetes::objects::{ClaimRef, Volume},
        paths::{export_path::ExportPath, names::fresh_id},
        snapshots::{
            schedule::{Schedule, last_date},
            snapshot::is_claim_folder,
        },
    },
    store::snapshots::tidy,
};

const REREAD_PAUSE: Duration = Duration::from_hours(1);

impl Snapshotter<'_> {
    pub async fn keep_schedule(&self, claim: &ClaimRef, volume: &Volume, schedule: &Schedule) -> ReconcileResult {
        let Snapshotter { view, store, .. } = *self;
        self.source(volume)?;
        store.records.load().await?;
        store.snapshots.load().await?;
        let known = || store.snapshots.of_volume(&volume.name);
        let time_left = || schedule.time_left(last_date(&known(), created_at(store, volume)), Timestamp::now());
        let taken = match time_left().is_zero() {
            true => self
                .take(claim, volume, &fresh_id(), Occasion::Schedule { kept: schedule.kept }, &Arc::default())
                .await
                .map(drop),
            false => Ok(()),
        };
        if !schedule.to_thin(&known()).is_empty() {
            for snapshot in schedule.to_thin(&store.snapshots.of_volume_afresh(&volume.name).await?) {
                remove_unless_needed(view, store, &snapshot).await?;
            }
        }
        taken.map(|()| Requeue::After(time_left().min(LONGEST_PAUSE)))
    }
}

/// For a claim's folder, or for the folder of all snapshots. Reading that one finds the others that need it.
pub async fn reconcile_folder(export: &MountedExport, folder: &ExportPath) -> ReconcileResult {
    let store = export.store();
    let result = match is_claim_folder(folder) {
        true if export.named().is_draining() => Ok(Requeue::Never),
        true => tidy(store, folder).await.map(|()| Requeue::Never),
        false => store.snapshots.reread_all().await.map(|()| Requeue::After(REREAD_PAUSE)),
    };
    Ok(result.inspect_err(|error| tracing::warn!(cause = %error, "cannot look after the snapshots"))?)
}
