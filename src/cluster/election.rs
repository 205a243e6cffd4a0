//! Leader election on a Lease. Expiry is judged by when we saw it change, never by another machine's clock.

use std::{
    collections::BTreeMap,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use kube::{
    Api, ResourceExt,
    api::PostParams,
    runtime::watcher::{self, DefaultBackoff, Event, watcher},
};
use parking_lot::Mutex;
use tokio::time::{sleep, sleep_until, timeout_at};

use super::{error::ApiError, handover, request::timely, watch::name_selector};
use crate::{
    model::paths::exports::ExportId,
    telemetry::health::{Area, Health},
};

const PAUSE: Duration = Duration::from_millis(500);

/// Says whether this replica may still act as the leader. Once it says no, it always does.
#[derive(Clone)]
pub struct LeaseGuard(Arc<Mutex<Instant>>);

impl LeaseGuard {
    /// For an install without election.
    pub fn unlimited() -> Self {
        Self(Arc::new(Mutex::new(Instant::now() + Duration::from_secs(u32::MAX.into()))))
    }

    pub fn holds(&self) -> bool {
        Instant::now() < self.deadline()
    }

    pub fn end(&self) {
        *self.0.lock() = Instant::now();
    }

    fn deadline(&self) -> Instant {
        *self.0.lock()
    }

    fn extend(&self, until: Instant) {
        let mut deadline = self.0.lock();
        if Instant::now() < *deadline {
            *deadline = until;
        }
    }
}

/// Why a leadership ended.
pub enum Ending {
    Lost,
    /// Our export fails, and a standby has offered to lead.
    HandOver,
}

pub struct Election {
    api: Api<Lease>,
    name: String,
    holder: String,
    duration: Duration,
    health: Health,
    /// As last seen. Absent if there is no Lease.
    lease: Option<Lease>,
    /// The last content seen. It is kept when the Lease is deleted, since the holder may still be at work.
    spec: LeaseSpec,
    /// When we saw `spec` change.
    changed_at: Instant,
    /// Tells our leadership from that of another process with our name. Absent until we have led.
    acquired_at: Option<MicroTime>,
}

fn now() -> Option<MicroTime> {
    Timestamp::from_microsecond(Timestamp::now().as_microsecond()).ok().map(MicroTime)
}

fn watch_error(error: watcher::Error) -> ApiError {
    use watcher::Error::*;
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error.into(),
        WatchError(status) => kube::Error::Api(status).into(),
        other => ApiError::Unreachable(other.to_string()),
    }
}

impl Election {
    pub fn new(api: Api<Lease>, name: String, holder: String, duration: Duration, health: Health) -> Self {
        Self {
            api,
            name,
            holder,
            duration,
            health,
            lease: None,
            spec: LeaseSpec::default(),
            changed_at: Instant::now(),
            acquired_at: None,
        }
    }

    fn observe(&mut self, lease: Option<Lease>) {
        if let Some(spec) = lease.as_ref().and_then(|lease| lease.spec.clone()).filter(|spec| *spec != self.spec) {
            self.spec = spec;
            self.changed_at = Instant::now();
        }
        self.lease = lease;
    }

    async fn read(&mut self) -> Result<(), ApiError> {
        let lease = timely(self.api.get_opt(&self.name)).await?;
        self.observe(lease);
        Ok(())
    }

    /// Fails with a conflict if the Lease has changed since we saw it.
    async fn write(
        &mut self,
        spec: LeaseSpec,
        annotate: impl FnOnce(&mut BTreeMap<String, String>),
    ) -> Result<(), ApiError> {
        let new = || ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
        let mut lease =
            Lease { metadata: self.lease.clone().map_or_else(new, |lease| lease.metadata), spec: Some(spec) };
        annotate(lease.annotations_mut());
        let written = match self.lease {
            Some(_) => timely(self.api.replace(&self.name, &PostParams::default(), &lease)).await?,
            None => timely(self.api.create(&PostParams::default(), &lease)).await?,
        };
        self.observe(Some(written));
        Ok(())
    }

    /// A restarted container finds its own name, and need not wait for the process that it replaces.
    fn is_ours(&self) -> bool {
        self.spec.holder_identity.as_ref() == Some(&self.holder)
            && (self.acquired_at.is_none() || self.acquired_at == self.spec.acquire_time)
    }

    /// The other replica that holds the Lease, if one does.
    fn other_holder(&self) -> Option<&str> {
        self.spec.holder_identity.as_deref().filter(|holder| !holder.is_empty() && !self.is_ours())
    }

    /// Rule 18 looks only at the export `default`, so that a server which is dead for all ends no handover.
    fn is_export_well(&self) -> bool {
        self.health.is_well(&Area::Export(ExportId::DEFAULT))
    }

    /// When we may take the Lease. A replica whose export fails gives the others time to take it first.
    fn our_turn(&self) -> Instant {
        let seconds = self.other_holder().and(self.spec.lease_duration_seconds).unwrap_or(0);
        let deference = if self.is_export_well() { Duration::ZERO } else { self.duration / 3 };
        self.changed_at + Duration::from_secs(seconds.unsigned_abs().into()) + deference
    }

    fn should_offer(&self) -> bool {
        let held = self.lease.as_ref().zip(self.other_holder());
        held.is_some_and(|(lease, leader)| handover::awaits_offer(lease.annotations(), leader))
            && self.is_export_well()
            && self.health.unreadiness().is_empty()
    }

    fn should_hand_over(&self) -> bool {
        let has_successor = |lease: &Lease| handover::has_successor(lease.annotations(), &self.holder);
        !self.is_export_well() && self.lease.as_ref().is_some_and(has_successor)
    }

    /// Leaves a third of the Lease for writes that are under way to end.
    fn deadline_from(&self, sent: Instant) -> Instant {
        sent + self.duration * 2 / 3
    }

    async fn take(&mut self) -> Result<LeaseGuard, ApiError> {
        let sent = Instant::now();
        let time = now();
        let transitions = self.spec.lease_transitions.map_or(0, |count| count.saturating_add((!self.is_ours()).into()));
        let spec = LeaseSpec {
            holder_identity: Some(self.holder.clone()),
            lease_duration_seconds: i32::try_from(self.duration.as_millis().div_ceil(1000)).ok(),
            acquire_time: time.clone(),
            renew_time: time.clone(),
            lease_transitions: Some(transitions),
            ..LeaseSpec::default()
        };
        self.write(spec, handover::clear).await?;
        self.acquired_at = time;
        Ok(LeaseGuard(Arc::new(Mutex::new(self.deadline_from(sent)))))
    }

    /// Watches the Lease until it is our turn, and offers to lead if the leader asks for a successor.
    async fn stand_by(&mut self) -> Result<(), ApiError> {
        if let Some(leader) = self.other_holder() {
            tracing::info!(?leader, "standing by");
        }
        let mut events = pin!(watcher(self.api.clone(), watcher::Config::default().fields(&name_selector(&self.name))));
        while self.our_turn() > Instant::now() {
            if self.should_offer() {
                let standby = self.holder.clone();
                self.write(self.spec.clone(), |annotations| handover::offer(annotations, &standby)).await?;
            }
            tokio::select! {
                Some(event) = events.next() => match event.map_err(watch_error)? {
                    Event::InitApply(lease) | Event::Apply(lease) => self.observe(Some(lease)),
                    Event::Delete(_) => self.observe(None),
                    Event::Init | Event::InitDone => {}
                },
                () = self.health.changed() => {}
                () = sleep_until(self.our_turn().into()) => {}
            }
        }
        Ok(())
    }

    async fn try_to_lead(&mut self) -> Result<LeaseGuard, ApiError> {
        self.read().await?;
        self.health.report(Area::Lease, None);
        self.stand_by().await?;
        self.take().await
    }

    /// Ends when we lead.
    pub async fn campaign(&mut self) -> LeaseGuard {
        let mut backoff = DefaultBackoff::default();
        loop {
            match self.try_to_lead().await {
                Ok(lease_guard) => return lease_guard,
                Err(error) if error.is_conflict() || error.is_unknown_version() => sleep(PAUSE / 10).await,
                Err(error) => {
                    let cause = format!("cannot campaign for the Lease {}: {error}", self.name);
                    self.health.report(Area::Lease, Some(cause));
                    let longest = if error.is_busy() { self.duration / 3 } else { PAUSE };
                    sleep(backoff.next().unwrap_or(longest).min(longest).max(error.retry_after())).await;
                }
            }
        }
    }

    /// Writes the Lease as its holder. Returns false if it is another's.
    async fn update(&mut self, change: impl Fn(LeaseSpec) -> LeaseSpec) -> Result<bool, ApiError> {
        while self.is_ours() {
            let asker = (!self.is_export_well()).then(|| self.holder.clone());
            let annotate = |annotations: &mut _| match &asker {
                Some(leader) => handover::ask(annotations, leader),
                None => handover::clear(annotations),
            };
            match self.write(change(self.spec.clone()), annotate).await {
                Err(error) if error.is_conflict() || (error.is_not_found() && self.lease.is_some()) => {
                    self.read().await?
                }
                written => return written.map(|()| true),
            }
        }
        Ok(false)
    }

    /// Renews the Lease for as long as we should lead.
    pub async fn keep(&mut self, lease_guard: &LeaseGuard) -> Ending {
        let period = self.duration * 2 / 15;
        while !self.should_hand_over() {
            sleep_until((Instant::now() + period).min(lease_guard.deadline()).into()).await;
            if !lease_guard.holds() {
                return Ending::Lost;
            }
            let sent = Instant::now();
            let renew = self.update(|spec| LeaseSpec { renew_time: now(), ..spec });
            // A hung request must leave time for another.
            match timeout_at((sent + period * 2).min(lease_guard.deadline()).into(), renew).await {
                Ok(Ok(true)) => lease_guard.extend(self.deadline_from(sent)),
                Ok(Ok(false)) => return Ending::Lost,
                Ok(Err(error)) => tracing::warn!(%error, "cannot renew the Lease"),
                Err(_) => tracing::warn!(error = "no answer in time", "cannot renew the Lease"),
            }
        }
        Ending::HandOver
    }

    /// From now on the Lease counts as another's, even while it has our name, so we wait for it as the standbys do.
    pub fn disown(&mut self) {
        self.acquired_at = Some(MicroTime(Timestamp::UNIX_EPOCH));
    }

    /// Lets a standby take over at once. All work must have stopped.
    pub async fn release(&mut self) -> Result<(), ApiError> {
        let holder_identity = Some(String::new());
        let vacated = |spec| LeaseSpec { holder_identity: holder_identity.clone(), renew_time: now(), ..spec };
        self.update(vacated).await.map(drop)
    }
}
