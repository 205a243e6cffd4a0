//! Reconciles a volume with the schedule of its class, and erases what is left of unfinished and deleted snapshots.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::Mutex;

use super::{
    following::remove_unless_needed,
    take::{Occasion, Snapshotter},
};
use crate::{
    controller::{
        mounts::MountedExport,
        queue::{ReconcileResult, Requeue},
        view::ClusterView,
    },
    model::{
        error::ReconcileError,
        kubernetes::objects::{ClaimRef, ScheduleOverride, Volume},
        paths::{export_path::ExportPath, names::fresh_id},
        snapshots::{
            schedule::{Schedule, last_date, time_since},
            snapshot::is_claim_folder,
        },
    },
    store::{handle::Store, snapshots::tidy},
    telemetry::metrics::SnapshotAge,
};

/// Nothing reports that a claim no longer opts out, or that the clock has been set.
const LONGEST_PAUSE: Duration = Duration::from_mins(5);
/// A copy that fails may have read the whole volume, so it is not tried again at once.
const RETRY_PAUSE: Duration = Duration::from_mins(15);
const REREAD_PAUSE: Duration = Duration::from_hours(1);

pub struct SnapshotScheduler<'a> {
    pub snapshotter: &'a Snapshotter<'a>,
    /// When each PV's last attempt failed.
    pub failures: Mutex<HashMap<Arc<str>, Instant>>,
}

pub fn schedule_of(view: &ClusterView, volume: &Volume) -> Option<Schedule> {
    let class = view.own_class(&volume.spec.class).filter(|_| view.identity.owns_volume(volume))?;
    Schedule::of_class(&class).ok()?
}

/// The volume's claim, unless that is gone, has opted out, or only reads a snapshot.
pub fn willing_claim(view: &ClusterView, volume: &Volume) -> Option<ClaimRef> {
    let claim = view.cache.living_claim(volume.bound_claim()?).filter(|_| volume.snapshot_tree.is_none())?;
    (claim.snapshots != ScheduleOverride::Never).then(|| claim.id.clone())
}

/// A cut-over gives the PV a new date, which its record does not take.
fn created_at(store: &Store, volume: &Volume) -> Timestamp {
    store.records.of_volume(&volume.name).map_or(volume.created_at, |record| record.created_at.min(volume.created_at))
}

/// For the metrics: each volume that has a schedule.
pub fn ages(view: &ClusterView, store: &Store) -> Vec<SnapshotAge> {
    let classes = view.cache.classes().into_iter().filter(|class| view.identity.owns_class(class));
    let schedules: HashMap<_, _> =
        classes.filter_map(|class| Some((class.name.clone(), Schedule::of_class(&class).ok()??))).collect();
    let volumes = view.cache.volumes(|volume| schedules.contains_key(&*volume.spec.class) && view.attends(volume));
    let age = |volume: &Arc<Volume>| {
        let last = last_date(&store.snapshots.of_volume(&volume.name), created_at(store, volume));
        Some(SnapshotAge {
            claim: willing_claim(view, volume)?,
            pv: volume.name.clone(),
            age: time_since(last, Timestamp::now()).unwrap_or_default(),
            interval: schedules.get(&*volume.spec.class)?.time_after(last),
        })
    };
    volumes.iter().filter_map(age).collect()
}

impl SnapshotScheduler<'_> {
    pub async fn reconcile(&self, name: &Arc<str>) -> ReconcileResult {
        let Snapshotter { view, events, .. } = *self.snapshotter;
        let scheduled = view
            .cache
            .volume(name)
            .filter(|it| view.attends(it))
            .and_then(|volume| Some((schedule_of(view, &volume)?, volume)));
        let Some((schedule, volume)) = scheduled else { return Ok(Requeue::Never) };
        let now = Timestamp::now();
        let Some(claim) = willing_claim(view, &volume) else {
            return Ok(Requeue::After(LONGEST_PAUSE.min(schedule.time_after(now))));
        };
        let retry_pause = |failed_at| RETRY_PAUSE.min(schedule.time_after(failed_at));
        self.failures.lock().retain(|_, at| at.elapsed() < RETRY_PAUSE);
        let passed = self.failures.lock().get(name).map(Instant::elapsed);
        if let Some(left) = passed.and_then(|passed| retry_pause(now - passed).checked_sub(passed)) {
            return Ok(Requeue::After(left));
        }
        match self.keep_schedule(&claim, &volume, &schedule).await {
            Err(ReconcileError::Failed(cause) | ReconcileError::Refused(cause)) => {
                events.report(&claim, "SnapshotFailed", &cause).await;
                self.failures.lock().insert(name.clone(), Instant::now());
                Ok(Requeue::After(retry_pause(Timestamp::now())))
            }
            other => other,
        }
    }

    async fn keep_schedule(&self, claim: &ClaimRef, volume: &Volume, schedule: &Schedule) -> ReconcileResult {
        let Snapshotter { view, store, .. } = *self.snapshotter;
        self.snapshotter.source(volume)?;
        store.records.load().await?;
        store.snapshots.load().await?;
        let known = || store.snapshots.of_volume(&volume.name);
        let time_left = || schedule.time_left(last_date(&known(), created_at(store, volume)), Timestamp::now());
        let taken = match time_left().is_zero() {
            true => self
                .snapshotter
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
