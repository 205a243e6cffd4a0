//! A cut-over, from its checks to the moment from which it only goes forward.

use std::{
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use bytesize::ByteSize;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use super::{conclude::Concluder, open::OpenCutOvers};
use crate::{
    cluster::writes::Writer,
    controller::{
        commands::replies::Replies,
        limits::limiter::{Limiter, Subject},
    },
    export::Progress,
    model::{
        commands::protocol::{Downtime, Reply},
        cut_over::{
            check::{User, check_users, still_counts, to_evict},
            error::CutOverError,
            intent::{Intent, Rebinding, Stage},
            manifest::{self, text},
        },
        error::ReconcileError,
        kubernetes::objects::{ClaimRef, Volume},
    },
    store::{intents, swap},
};

const POLL_PAUSE: Duration = Duration::from_millis(500);
/// Kubernetes looks at every claim within 15 seconds.
const BINDING_DEADLINE: Duration = Duration::from_secs(20);

/// A moved volume whose files take longer to count gets its limit while its pods run.
const LIMIT_DEADLINE: Duration = Duration::from_secs(60);

/// What one command asks of a cut-over.
pub struct Order<'a> {
    pub volumes: Vec<Arc<Volume>>,
    /// Makes a volume's new PV from its old one.
    pub remake: &'a dyn Fn(&Volume, &Value) -> Value,
    pub downtime: Downtime,
    pub is_server_dead: bool,
    pub replies: &'a Replies,
}

pub struct CutOver<'a> {
    pub concluder: &'a Concluder<'a>,
    pub limiter: &'a Limiter<'a>,
    pub api: &'a Writer,
    pub open: &'a OpenCutOvers,
}

fn claims(volumes: &[Rebinding]) -> Vec<ClaimRef> {
    volumes.iter().filter_map(Rebinding::claim).collect()
}

impl CutOver<'_> {
    /// Runs a job that may be dropped at any point, tells the command how far it is, and stops it if nobody listens.
    pub async fn attend<T, E: Into<ReconcileError>>(
        &self,
        replies: &Replies,
        doing: &str,
        job: impl AsyncFnOnce(&Arc<Progress>) -> Result<T, E>,
    ) -> Result<T, ReconcileError> {
        let progress = Arc::new(Progress::default());
        let watch = async {
            while !replies.is_unheard() {
                sleep(POLL_PAUSE).await;
                let (files, bytes) = (progress.files.load(Relaxed), ByteSize(progress.bytes.load(Relaxed)));
                replies.report(format!("{doing}: {files} files, {bytes} read"));
            }
        };
        tokio::select! {
            result = job(&progress) => result.map_err(Into::into),
            () = watch => Err(CutOverError::Abandoned.into()),
            () = self.open.stopping() => Err(CutOverError::Stopping.into()),
        }
    }

    async fn check_claim(&self, claim: &ClaimRef) -> Result<(), ReconcileError> {
        match self.api.is_ephemeral(claim).await? {
            None => Err(CutOverError::ClaimGone(claim.key()).into()),
            Some(true) => Err(CutOverError::Ephemeral(claim.key()).into()),
            Some(false) => Ok(()),
        }
    }

    /// Step 1, from facts that are read afresh. It changes nothing.
    pub async fn check(&self, order: &Order<'_>) -> Result<(Vec<Rebinding>, Vec<User>), ReconcileError> {
        let mut volumes = Vec::new();
        for volume in &order.volumes {
            let is_same =
                |pv: &Value| *text(pv, "/metadata/uid") == *volume.uid && pv["metadata"]["deletionTimestamp"].is_null();
            let pv = self.api.read_pv(&volume.name).await?.filter(is_same);
            let pv = pv.ok_or_else(|| CutOverError::VolumeChanged(volume.name.clone()))?;
            let old = manifest::reusable(&pv)?;
            let new = manifest::with_fresh_handle((order.remake)(volume, &old));
            self.api.try_creating(&old).await?;
            if new != old {
                self.api.try_creating(&new).await?;
            }
            let rebinding =
                Rebinding { uid: volume.uid.clone(), version: text(&pv, "/metadata/resourceVersion").into(), old, new };
            if let Some(claim) = rebinding.claim().filter(|_| volume.has_claim()) {
                self.check_claim(&claim).await?;
            }
            volumes.push(rebinding);
        }
        let (users, budgets) = self.api.users_of(&self.living_claims(order), order.downtime.may_restart).await?;
        check_users(&users, &budgets, order.downtime.may_restart)?;
        Ok((volumes, users))
    }

    fn living_claims(&self, order: &Order) -> Vec<ClaimRef> {
        order
            .volumes
            .iter()
            .filter(|volume| volume.has_claim())
            .filter_map(|volume| volume.bound_claim().cloned())
            .collect()
    }

    /// The check before the PVs go. What only needs time is waited for, such as the pod that the last cut-over evicted.
    pub async fn await_check(
        &self,
        order: &Order<'_>,
        also: impl Fn() -> Result<(), ReconcileError>,
    ) -> Result<Vec<Rebinding>, ReconcileError> {
        let give_up_at = Instant::now() + order.downtime.timeout;
        loop {
            match self.check(order).await.and_then(|(volumes, _)| also().map(|()| volumes)) {
                Err(ReconcileError::Waiting(cause)) if Instant::now() < give_up_at => {
                    order.replies.report(format!("Waiting: {}", cause.cause))
                }
                checked => return checked,
            }
            self.check_wanted(order)?;
            sleep(POLL_PAUSE * 2).await;
        }
    }

    fn check_wanted(&self, order: &Order) -> Result<(), CutOverError> {
        match (self.open.is_stopping(), order.replies.is_unheard()) {
            (true, _) => Err(CutOverError::Stopping),
            (_, true) => Err(CutOverError::Abandoned),
            _ => Ok(()),
        }
    }

    /// Steps 3 to 5. It ends when every claim has a PV again. `last_changes` runs once no pod can write, and
    /// `last_check` under the lock on the path.
    pub async fn switch(
        &self,
        mut intent: Intent,
        order: &Order<'_>,
        last_changes: impl Future<Output = Result<(), ReconcileError>>,
        last_check: impl Future<Output = Result<(), ReconcileError>>,
    ) -> Result<(), ReconcileError> {
        let closed: Vec<_> = intent.volumes.iter().map(|volume| self.open.closed.add(volume.name())).collect();
        let stopped_at = Instant::now();
        let mut has_renamed = false;
        let committed = async {
            self.check_wanted(order)?;
            self.close(&mut intent).await?;
            self.within_timeout(&intent, order, last_changes).await?;
            self.check_still_closed(&intent, order).await?;
            if let Some(renames) = &intent.swap {
                let guard = swap::lock(self.concluder.store, renames).await?;
                last_check.await?;
                has_renamed = true;
                swap::make(self.concluder.store, &guard, renames).await?;
            }
            intent.stage = Stage::Committed;
            Ok(intents::save(self.concluder.store, &intent).await?)
        };
        let failure = committed.await.err();
        if failure.is_none() && !intent.is_restore() {
            self.limit_moved(&intent, order).await;
        }
        let concluded = self.concluder.conclude(intent.clone(), failure, has_renamed, Some(order.replies)).await;
        drop(closed);
        tracing::info!(purpose = intent.purpose, took = ?stopped_at.elapsed(), is_done = concluded.is_ok(), "a cut-over has ended");
        self.await_binding(&claims(&intent.volumes)).await;
        concluded
    }

    /// It comes after the commit, because a pass could not link files into a copy that has a project.
    async fn limit_moved(&self, intent: &Intent, order: &Order<'_>) {
        let view = self.concluder.view;
        let ([volume], [rebinding]) = (&order.volumes[..], &intent.volumes[..]) else { return };
        let (server, path) = manifest::source(&rebinding.new);
        let Ok(path) = view.identity.address.locate(&server, &path) else { return };
        let subject = Subject::of_volume(view, volume, path);
        let limited = tokio::select! {
            limited = timeout(LIMIT_DEADLINE, self.limiter.await_limit(&subject)) => limited,
            () = self.open.stopping() => return,
        };
        match (limited, volume.bound_claim()) {
            (Ok(Ok(Some(in_force))), Some(claim)) => self.limiter.warn_of_gaps(claim, in_force).await,
            (Ok(Ok(_)), _) => {}
            (Ok(Err(error)), _) => order.replies.advise(format!("Warning: {error}.")).await,
            (Err(_), _) => order.replies.advise(format!("Warning: {} has no limit yet.", volume.subject())).await,
        }
    }

    async fn close(&self, intent: &mut Intent) -> Result<(), ReconcileError> {
        let Concluder { store, events, .. } = *self.concluder;
        intent.stage = Stage::Closed;
        intents::save(store, intent).await?;
        let note = format!(
            "{} replaces the claim's PV. Until it has, Kubernetes calls the claim Lost, but its data is safe",
            intent.purpose
        );
        for claim in claims(&intent.volumes) {
            events.note(&claim, "CutOverStarted", &note).await;
        }
        for volume in &intent.volumes {
            let name = volume.name();
            self.api.delete_pv(&name, &volume.uid, &volume.version).await?;
            self.api.release_pv(&name, &volume.uid).await?;
        }
        Ok(())
    }

    async fn within_timeout(
        &self,
        intent: &Intent,
        order: &Order<'_>,
        last_changes: impl Future<Output = Result<(), ReconcileError>>,
    ) -> Result<(), ReconcileError> {
        let unfinished = Mutex::new("the pods were not listed".to_owned());
        let work = pin!(async {
            self.drain(intent, order, &unfinished).await?;
            *unfinished.lock() = "the last pass had not ended".into();
            last_changes.await
        });
        let after = order.downtime.timeout;
        tokio::select! {
            ended = timeout(after, work) => ended.map_err(|_| CutOverError::TimedOut { what: unfinished.lock().clone(), after })?,
            () = self.open.stopping() => Err(CutOverError::Stopping.into()),
        }
    }

    /// Step 4. A pod that is not in this one list can mount nothing, since the PVs are gone.
    async fn drain(
        &self,
        intent: &Intent,
        order: &Order<'_>,
        unfinished: &Mutex<String>,
    ) -> Result<(), ReconcileError> {
        let (mut users, _) = self.api.users_of(&self.living_claims(order), false).await?;
        check_users(&users, &[], order.downtime.may_restart)?;
        if to_evict(&users).next().is_some() {
            order.replies.send(Reply::Evict(to_evict(&users).map(|user| user.pod.clone()).collect())).await;
        }
        loop {
            users.retain(|user| still_counts(user, order.is_server_dead, Timestamp::now()));
            let Some(first) = users.first() else { return Ok(()) };
            *unfinished.lock() = format!("the pod {} had not ended", first.pod.key());
            order.replies.report(format!("Waiting for the pod {} to end", first.pod.key()));
            sleep(POLL_PAUSE).await;
            // Only the command evicts. Whether it was still there is noted first, since its last eviction may be under way.
            let is_abandoned = order.replies.is_unheard();
            self.check_still_closed(intent, order).await?;
            for user in std::mem::take(&mut users) {
                users.extend(self.api.reread_user(&user.pod).await?);
            }
            if is_abandoned && to_evict(&users).next().is_some() {
                return Err(CutOverError::Abandoned.into());
            }
        }
    }

    async fn check_still_closed(&self, intent: &Intent, order: &Order<'_>) -> Result<(), ReconcileError> {
        for volume in &intent.volumes {
            if self.api.volume_exists(&volume.name()).await? {
                return Err(CutOverError::Remade(volume.name()).into());
            }
        }
        for claim in self.living_claims(order) {
            self.check_claim(&claim).await?;
        }
        Ok(())
    }

    async fn await_binding(&self, claims: &[ClaimRef]) {
        let all_bound = async {
            for claim in claims {
                while self.api.read_claim(claim).await.is_ok_and(|claim| claim.is_some_and(|claim| claim.lost)) {
                    sleep(POLL_PAUSE / 5).await;
                }
            }
        };
        drop(timeout(BINDING_DEADLINE, all_bound).await);
    }
}
