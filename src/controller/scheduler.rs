//! What the schedules of snapshots and of backups share: which volumes have one, and the pause after a failure.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::Mutex;

use super::{
    queue::{ReconcileResult, Requeue},
    view::ClusterView,
};
use crate::{
    cluster::events::Events,
    model::{
        error::ReconcileError,
        kubernetes::objects::{ClaimRef, Volume},
        snapshots::{
            schedule::{Schedule, Scheduled, last_date, time_since},
            snapshot::Snapshot,
        },
    },
    store::handle::Store,
    telemetry::metrics::ScheduleAge,
};

/// Nothing reports that a claim no longer opts out, or that the clock has been set.
pub const LONGEST_PAUSE: Duration = Duration::from_mins(5);
/// A copy that fails may have read the whole volume, so it is not tried again at once.
const RETRY_PAUSE: Duration = Duration::from_mins(15);

pub struct Scheduler<'a> {
    kind: Scheduled,
    view: &'a ClusterView,
    events: &'a Events,
    /// When each PV's last attempt failed.
    failures: Mutex<HashMap<Arc<str>, Instant>>,
}

pub fn schedule_of(kind: Scheduled, view: &ClusterView, volume: &Volume) -> Option<Schedule> {
    let class = view.own_class(&volume.spec.class).filter(|_| view.identity.owns_volume(volume))?;
    kind.of_class(&class).ok()?
}

/// The volume's claim, unless that is gone, has opted out, or only reads a snapshot.
pub fn willing_claim(kind: Scheduled, view: &ClusterView, volume: &Volume) -> Option<ClaimRef> {
    let claim = view.cache.living_claim(volume.bound_claim()?).filter(|_| volume.snapshot_tree.is_none())?;
    kind.is_wanted(&claim, &volume.spec).then(|| claim.id.clone())
}

/// A cut-over gives the PV a new date, which its record does not take.
pub fn created_at(store: &Store, volume: &Volume) -> Timestamp {
    store.records.of_volume(&volume.name).map_or(volume.created_at, |record| record.created_at.min(volume.created_at))
}

/// Each volume that has a schedule. `taken` gives what it has had.
pub fn ages(
    kind: Scheduled,
    view: &ClusterView,
    store: &Store,
    taken: impl Fn(&Volume) -> Vec<Arc<Snapshot>>,
) -> Vec<ScheduleAge> {
    let classes = view.cache.classes().into_iter().filter(|class| view.identity.owns_class(class));
    let schedules: HashMap<_, _> =
        classes.filter_map(|class| Some((class.name.clone(), kind.of_class(&class).ok()??))).collect();
    let volumes = view.cache.volumes(|volume| schedules.contains_key(&*volume.spec.class) && view.attends(volume));
    let age = |volume: &Arc<Volume>| {
        let last = last_date(&taken(volume), created_at(store, volume));
        Some(ScheduleAge {
            claim: willing_claim(kind, view, volume)?,
            pv: volume.name.clone(),
            age: time_since(last, Timestamp::now()).unwrap_or_default(),
            interval: schedules.get(&*volume.spec.class)?.time_after(last),
        })
    };
    volumes.iter().filter_map(age).collect()
}

impl<'a> Scheduler<'a> {
    pub fn new(kind: Scheduled, view: &'a ClusterView, events: &'a Events) -> Self {
        Self { kind, view, events, failures: Mutex::default() }
    }

    /// `keep` does what is due.
    pub async fn reconcile(
        &self,
        name: &Arc<str>,
        keep: impl AsyncFnOnce(&ClaimRef, &Volume, &Schedule) -> ReconcileResult,
    ) -> ReconcileResult {
        let Self { kind, view, events, .. } = *self;
        let scheduled = view
            .cache
            .volume(name)
            .filter(|it| view.attends(it))
            .and_then(|volume| Some((schedule_of(kind, view, &volume)?, volume)));
        let Some((schedule, volume)) = scheduled else { return Ok(Requeue::Never) };
        let now = Timestamp::now();
        let Some(claim) = willing_claim(kind, view, &volume) else {
            return Ok(Requeue::After(LONGEST_PAUSE.min(schedule.time_after(now))));
        };
        let retry_pause = |failed_at| RETRY_PAUSE.min(schedule.time_after(failed_at));
        self.failures.lock().retain(|_, at| at.elapsed() < RETRY_PAUSE);
        let passed = self.failures.lock().get(name).map(Instant::elapsed);
        if let Some(left) = passed.and_then(|passed| retry_pause(now - passed).checked_sub(passed)) {
            return Ok(Requeue::After(left));
        }
        self.failures.lock().remove(name);
        match keep(&claim, &volume, &schedule).await {
            Err(ReconcileError::Failed(cause) | ReconcileError::Refused(cause)) => {
                events.report(&claim, kind.reason_of_failure(), &cause).await;
                self.failures.lock().insert(name.clone(), Instant::now());
                Ok(Requeue::After(retry_pause(Timestamp::now())))
            }
            other => other,
        }
    }
}
