//! Leader election on a Lease. Expiry is judged by when we saw it change, never by another machine's clock.

use std::{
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
    Api,
    api::PostParams,
    runtime::watcher::{self, Event, watcher},
};
use parking_lot::Mutex;
use tokio::time::{sleep, sleep_until, timeout_at};

use super::{error::ApiError, request::timely, watch::name_selector};
use crate::telemetry::health::{Area, Health};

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

pub struct Election {
    api: Api<Lease>,
    name: String,
    holder: String,
    duration: Duration,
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
    pub fn new(api: Api<Lease>, name: String, holder: String, duration: Duration) -> Self {
        Self {
            api,
            name,
            holder,
            duration,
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
    async fn write(&mut self, spec: LeaseSpec) -> Result<(), ApiError> {
        let new = || ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
        let lease = Lease { metadata: self.lease.clone().map_or_else(new, |lease| lease.metadata), spec: Some(spec) };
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

    fn free_at(&self) -> Instant {
        let is_held = self.spec.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty()) && !self.is_ours();
        let seconds = self.spec.lease_duration_seconds.filter(|_| is_held).unwrap_or(0);
        self.changed_at + Duration::from_secs(seconds.unsigned_abs().into())
    }

    /// Leaves a third of the Lease for writes that are under way to end.
    fn deadline_from(&self, sent: Instant) -> Instant {
        sent + self.duration * 2 / 3
    }

    async fn take(&mut self) -> Result<LeaseGuard, ApiError> {
        let sent = Instant::now();
        let time = now();
        let transitions = self.spec.lease_transitions.map_or(0, |count| count.saturating_add((!self.is_ours()).into()));
        self.write(LeaseSpec {
            holder_identity: Some(self.holder.clone()),
            lease_duration_seconds: i32::try_from(self.duration.as_millis().div_ceil(1000)).ok(),
            acquire_time: time.clone(),
            renew_time: time.clone(),
            lease_transitions: Some(transitions),
            ..LeaseSpec::default()
        })
        .await?;
        self.acquired_at = time;
        Ok(LeaseGuard(Arc::new(Mutex::new(self.deadline_from(sent)))))
    }

    /// Watches the Lease until it is free.
    async fn stand_by(&mut self) -> Result<(), ApiError> {
        tracing::info!(leader = ?self.spec.holder_identity.as_deref().unwrap_or_default(), "standing by");
        let mut events = pin!(watcher(self.api.clone(), watcher::Config::default().fields(&name_selector(&self.name))));
        while let Ok(Some(event)) = timeout_at(self.free_at().into(), events.next()).await {
            match event.map_err(watch_error)? {
                Event::InitApply(lease) | Event::Apply(lease) => self.observe(Some(lease)),
                Event::Delete(_) => self.observe(None),
                Event::Init | Event::InitDone => {}
            }
        }
        Ok(())
    }

    async fn try_to_lead(&mut self, health: &Health) -> Result<LeaseGuard, ApiError> {
        self.read().await?;
        health.report(Area::Lease, None);
        if self.free_at() > Instant::now() {
            self.stand_by().await?;
        }
        self.take().await
    }

    /// Ends when we lead.
    pub async fn campaign(&mut self, health: &Health) -> LeaseGuard {
        loop {
            match self.try_to_lead(health).await {
                Ok(lease_guard) => return lease_guard,
                Err(error) if error.is_conflict() || error.is_unknown_version() => sleep(PAUSE / 10).await,
                Err(error) => {
                    health.report(Area::Lease, Some(format!("cannot campaign for the Lease {}: {error}", self.name)));
                    sleep(PAUSE.max(error.retry_after())).await;
                }
            }
        }
    }

    /// Returns false if the Lease is another's.
    async fn update(&mut self, change: impl Fn(LeaseSpec) -> LeaseSpec) -> Result<bool, ApiError> {
        while self.is_ours() {
            match self.write(change(self.spec.clone())).await {
                Err(error) if error.is_conflict() || (error.is_not_found() && self.lease.is_some()) => {
                    self.read().await?
                }
                written => return written.map(|()| true),
            }
        }
        Ok(false)
    }

    /// Renews the Lease, and ends when the leadership has.
    pub async fn keep(&mut self, lease_guard: &LeaseGuard) {
        let period = self.duration * 2 / 15;
        while lease_guard.holds() {
            sleep_until((Instant::now() + period).min(lease_guard.deadline()).into()).await;
            if !lease_guard.holds() {
                return;
            }
            // A hung request must leave time for another.
            let sent = Instant::now();
            let renew = self.update(|spec| LeaseSpec { renew_time: now(), ..spec });
            match timeout_at((sent + period * 2).min(lease_guard.deadline()).into(), renew).await {
                Ok(Ok(true)) => lease_guard.extend(self.deadline_from(sent)),
                Ok(Ok(false)) => lease_guard.end(),
                Ok(Err(error)) => tracing::warn!(%error, "cannot renew the Lease"),
                Err(_) => tracing::warn!(error = "no answer in time", "cannot renew the Lease"),
            }
        }
    }

    /// Lets a standby take over at once. All work must have stopped.
    pub async fn release(&mut self) -> Result<(), ApiError> {
        let holder_identity = Some(String::new());
        let vacated = |spec| LeaseSpec { holder_identity: holder_identity.clone(), renew_time: now(), ..spec };
        self.update(vacated).await.map(drop)
    }
}
