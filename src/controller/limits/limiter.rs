//! Asks the quota agent for the limit that a directory should have, and says what has come of that.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::time::sleep;

use crate::{
    cluster::events::Events,
    controller::view::ClusterView,
    export::Export,
    model::{
        error::{Explain, ReconcileError, Retry},
        kubernetes::objects::{ClaimRef, Volume},
        paths::{export_path::ExportPath, names::copy_path},
        quota::{
            enforcement::{Enforcement, InForce, judge, may_have_left_a_limit},
            error::QuotaError,
            status::{HEARTBEAT, Refusal},
            wish::{LimitRequest, file_name, wished_limit},
        },
        records::{
            blocking::{Purpose, blocker},
            holder::Holder,
            record::{Record, State},
        },
        settings::values::bytes,
        text::counted,
    },
    store::{handle::Store, locks::PathGuard},
};

/// How long a new wish is waited for, before its claim gives the worker back.
const FIRST_WAIT: Duration = Duration::from_secs(2);
const FIRST_POLL: Duration = Duration::from_millis(10);
const POLL_PAUSE: Duration = Duration::from_millis(200);
const STATUS_LASTS: Duration = Duration::from_secs(1);
/// A refusal may have cost the agent a walk over the whole volume, so it is asked again ever more rarely.
const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_hours(1);

/// A directory, and what its volume says of its size.
pub struct LimitedDirectory {
    pub pv: Arc<str>,
    pub path: ExportPath,
    /// It is the copy that a restore has made for that path.
    pub is_copy: bool,
    pub size: u64,
    /// The class's `enforceSize`.
    pub enforces: Option<bool>,
}

impl LimitedDirectory {
    /// The size is the one that the claim asks for, which the PV gets only when the limit has it.
    pub fn of_volume(view: &ClusterView, volume: &Volume, path: ExportPath) -> Self {
        let claim = volume.bound_claim().and_then(|claim| view.cache.living_claim(claim));
        let growth = claim.and_then(|claim| claim.growth.as_deref().map(bytes));
        let size = bytes(&volume.spec.size).max(growth.unwrap_or(0));
        let enforces = view.enforces_size(&volume.spec.class).filter(|_| volume.spec.disk.is_none());
        Self { pv: volume.name.clone(), path, is_copy: false, size, enforces }
    }

    fn directory(&self) -> ExportPath {
        if self.is_copy { copy_path(&self.path, &self.pv) } else { self.path.clone() }
    }
}

pub fn is_unsettled(record: &Record) -> bool {
    matches!(record.state, State::Creating | State::Live)
}

/// A PV of any origin counts, and so does a record of any cluster.
pub fn has_volume(view: &ClusterView, store: &Store, wish: &LimitRequest) -> bool {
    let has_record = store.records.near(&wish.path).iter().any(|record| record.pv == wish.pv && is_unsettled(record));
    has_record || view.cache.volume(&wish.pv).is_some_and(|volume| view.may_have(&volume))
}

pub struct Limiter<'a> {
    pub view: &'a ClusterView,
    pub store: &'a Store,
    pub events: &'a Events,
}

impl Limiter<'_> {
    /// Nobody is told of an agent's trouble that may have ended.
    fn status_lasts(&self) -> Duration {
        self.store.limits.last_seen_agent().check_ready().map_or(Duration::ZERO, |()| STATUS_LASTS)
    }

    /// Fails if no directory can get a limit. An agent that is only silent is still asked, since our clock may be wrong.
    pub async fn check_export(&self) -> Result<(), ReconcileError> {
        let agent = self.store.limits.agent(self.status_lasts()).await?;
        match agent.enforcing()? {
            status if status.is_stopped => Err(QuotaError::Stopped(status.written_at).into()),
            _ => Ok(agent.root().check()?),
        }
    }

    /// For a command, which refuses before anything changes.
    pub async fn check_agent(&self) -> Result<(), ReconcileError> {
        Ok(self.store.limits.agent(Duration::ZERO).await?.check_ready()?)
    }

    /// Why this path cannot have a project of its own, if it cannot.
    pub fn obstacle(&self, path: &ExportPath, holders: &[Holder]) -> Option<QuotaError> {
        if path.is_root() {
            return Some(QuotaError::Root);
        }
        Some(QuotaError::Shared {
            holder: blocker(Purpose::Limit, path, holders)?.describe(),
            path: self.store.server_path(path),
        })
    }

    fn is_time_to_ask_again(&self, directory: &ExportPath) -> bool {
        let mut retries = self.store.limits.retries.lock();
        let now = Instant::now();
        retries.retain(|_, (at, _)| now < *at + LONGEST_RETRY);
        let (at, pause) = retries.entry(directory.clone()).or_insert((now + FIRST_RETRY, FIRST_RETRY));
        let is_time = *at <= now;
        if is_time {
            *pause = LONGEST_RETRY.min(*pause * 2);
            *at = now + *pause;
        }
        is_time
    }

    async fn outcome(&self, wish: &LimitRequest, max_age: Duration) -> Result<Enforcement, ReconcileError> {
        let agent = self.store.limits.agent(max_age).await?;
        let directory = wish.directory();
        let path = self.store.server_path(&directory);
        let shown = self.store.mount.run(move |export| export.shown(&directory)).await?;
        Ok(judge(wish, &agent, &shown.ok_or(ReconcileError::Outdated)?, path))
    }

    /// Makes the wish on the export the right one. Returns it, and whether it is new, or else how the directory stands.
    async fn wish(
        &self,
        guard: &PathGuard<'_>,
        subject: &LimitedDirectory,
    ) -> Result<Result<(LimitRequest, bool), Enforcement>, ReconcileError> {
        let limits = &self.store.limits;
        let LimitedDirectory { pv, path, is_copy, size, enforces } = subject;
        let failing = |error| if *enforces == Some(true) { Enforcement::Failing(error) } else { Enforcement::Off };
        // The rounds keep the last sight fresh enough for a class that asks for nothing.
        let max_age = if *enforces == Some(true) { self.status_lasts() } else { HEARTBEAT };
        let agent = limits.agent(max_age).await?;
        let status = match agent.enforcing() {
            Ok(status) => status,
            Err(error) => return Ok(Err(failing(error))),
        };
        if path.is_root() {
            return Ok(Err(failing(QuotaError::Root)));
        }
        let directory = subject.directory();
        let looked_at = directory.clone();
        let look = move |export: &Export| Ok((export.shown(&looked_at)?, export.wish(&file_name(&looked_at))?));
        let (shown, stored) = self.store.mount.run(look).await?;
        let own = stored.as_ref().filter(|stored| stored.pv == *pv);
        let Some(shown) = shown else {
            let path = self.store.server_path(&directory);
            return Ok(Err(failing(QuotaError::Refused { path, refusal: Refusal::NotFound })));
        };
        let has_limit = shown.has_limit() || own.is_some_and(|own| may_have_left_a_limit(own, status));
        let Some(limit) = wished_limit(*enforces, *size, has_limit) else {
            // An earlier volume's wish would fit a new directory that has got the same inode.
            if own.is_some() || stored.is_some_and(|stored| !has_volume(self.view, self.store, &stored)) {
                limits.withdraw(guard, &directory).await?;
            }
            return Ok(Err(Enforcement::Off));
        };
        // A volume that has its limit keeps it, whoever comes to its path later.
        if own.is_none() && !is_copy {
            self.store.records.load().await?;
            if let Some(obstacle) = self.obstacle(path, &self.view.holders(self.store, path, pv).await?) {
                return Ok(Err(failing(obstacle)));
            }
        }
        let wish = LimitRequest::new(pv.clone(), path.clone(), *is_copy, shown.inode, limit);
        let is_new = own != Some(&wish);
        if is_new {
            self.store.limits.retries.lock().remove(&directory);
            limits.ask(guard, &wish).await?;
        }
        Ok(Ok((wish, is_new)))
    }

    /// If somebody `is_waiting`, this waits a moment for the answer to a new wish.
    pub async fn apply(
        &self,
        guard: &PathGuard<'_>,
        subject: &LimitedDirectory,
        is_waiting: bool,
    ) -> Result<Enforcement, ReconcileError> {
        let (wish, is_new) = match self.wish(guard, subject).await? {
            Ok(wished) => wished,
            Err(enforcement) => return Ok(enforcement),
        };
        if is_new && !is_waiting {
            let trouble = self.store.limits.last_seen_agent().check_ready().err();
            return Ok(Enforcement::Failing(trouble.unwrap_or(QuotaError::Unanswered)));
        }
        let give_up_at = Instant::now() + if is_new { FIRST_WAIT } else { Duration::ZERO };
        let max_age = if is_waiting { Duration::ZERO } else { STATUS_LASTS };
        let mut pause = FIRST_POLL;
        loop {
            let outcome = self.outcome(&wish, max_age).await?.under(subject.enforces);
            match &outcome {
                Enforcement::Failing(QuotaError::Unanswered | QuotaError::Counting(_))
                    if Instant::now() < give_up_at =>
                {
                    sleep(pause).await;
                    pause = POLL_PAUSE.min(pause * 2);
                    continue;
                }
                Enforcement::Failing(QuotaError::Refused { .. } | QuotaError::NotShown(_))
                    if self.is_time_to_ask_again(&wish.directory()) =>
                {
                    self.store.limits.ask(guard, &wish).await?
                }
                _ => {}
            }
            return Ok(outcome);
        }
    }

    /// Waits for as long as the agent is at work on it. The caller may drop this at any point.
    pub async fn await_limit(&self, subject: &LimitedDirectory) -> Result<Option<InForce>, ReconcileError> {
        loop {
            let guard = self.store.lock([subject.directory()]).await;
            match self.apply(&guard, subject, true).await?.check() {
                Err(error) if error.retry() == Retry::Wait => drop(guard),
                outcome => return Ok(outcome?),
            }
            sleep(POLL_PAUSE).await;
        }
    }

    /// Says what a new limit does not cover.
    pub async fn warn_of_gaps(&self, claim: &ClaimRef, in_force: InForce) {
        if let Some(doubt) = in_force.root.doubt() {
            self.events.report(claim, "SizeLimitWarning", &doubt).await;
        }
        if in_force.uncounted > 0 {
            let note = format!(
                "{} outside the limit, since each is immutable or has a hard link outside the volume. Such a file \
                 cannot be renamed. Replace it with a copy of itself",
                counted(usize::try_from(in_force.uncounted).unwrap_or(usize::MAX), "file stays", "files stay")
            );
            self.events.warn(claim, "SizeLimitWarning", &note).await;
        }
    }
}
