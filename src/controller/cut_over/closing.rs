//! The steps of a cut-over that can still be undone: the PVs go, the pods end, and the last changes are made.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout_at};

use super::request::{CutOver, CutOverRequest};
use crate::{
    model::{
        commands::protocol::Reply,
        cut_over::{
            check::{User, check_users, still_counts, to_evict},
            error::CutOverError,
            intent::{Intent, Stage},
        },
        error::ReconcileError,
    },
    store::intents,
};

const POLL_PAUSE: Duration = Duration::from_millis(250);

impl CutOver<'_> {
    pub(super) async fn remove_pvs(&self, intent: &mut Intent) -> Result<(), ReconcileError> {
        let Self { store, events, .. } = *self;
        intent.stage = Stage::Closed;
        intents::save(store, intent).await?;
        let note = format!(
            "{} replaces the claim's PV. Until it has, Kubernetes calls the claim Lost, but its data is safe",
            intent.purpose
        );
        for claim in intent.claims() {
            events.note(&claim, "CutOverStarted", &note).await;
        }
        for volume in &intent.volumes {
            let name = volume.name();
            self.api.delete_pv(&name, &volume.uid, &volume.version).await?;
            self.api.release_pv(&name, &volume.uid).await?;
        }
        Ok(())
    }

    /// `None` if the deadline passes first.
    async fn until(
        &self,
        deadline: Instant,
        work: impl Future<Output = Result<(), ReconcileError>>,
    ) -> Option<Result<(), ReconcileError>> {
        tokio::select! {
            ended = timeout_at(deadline, work) => ended.ok(),
            () = self.open.stopping() => Some(Err(CutOverError::Stopping.into())),
        }
    }

    pub(super) async fn await_pods(
        &self,
        intent: &Intent,
        request: &CutOverRequest<'_>,
        deadline: Instant,
    ) -> Result<(), ReconcileError> {
        let mut users = Vec::new();
        let ended = self.until(deadline, self.drain(intent, request, &mut users)).await;
        ended.unwrap_or_else(|| {
            // The next claim would be Lost for as long, and for nothing.
            if to_evict(&users).next().is_some() {
                request.replies.note_suspended();
            }
            let what = users
                .first()
                .map_or("the pods were not listed".into(), |it| format!("the pod {} had not ended", it.pod.key()));
            Err(CutOverError::TimedOut { what, after: request.downtime.timeout }.into())
        })
    }

    /// A pod that is not in this one list can mount nothing, since the PVs are gone. `users` has those that are left.
    async fn drain(
        &self,
        intent: &Intent,
        request: &CutOverRequest<'_>,
        users: &mut Vec<User>,
    ) -> Result<(), ReconcileError> {
        let replies = request.replies;
        (*users, _) = self.api.users_of(&request.living_claims(), false).await?;
        check_users(users, &[], request.downtime.may_restart)?;
        if to_evict(users).next().is_some() {
            replies.send(Reply::Evict(to_evict(users).map(|user| user.pod.clone()).collect())).await;
        }
        loop {
            users.retain(|user| still_counts(user, request.is_server_dead, Timestamp::now()));
            let Some(first) = users.first() else { return Ok(()) };
            replies.report(format!("Waiting for the pod {} to end", first.pod.key()));
            sleep(POLL_PAUSE).await;
            // Only the command evicts. Whether it was still there is noted first, since its last eviction may be under way.
            let is_abandoned = replies.is_unheard();
            self.check_still_closed(intent, request).await?;
            let mut left = Vec::new();
            for user in users.iter() {
                left.extend(self.api.reread_user(&user.pod).await?);
            }
            *users = left;
            if is_abandoned && to_evict(users).next().is_some() {
                return Err(CutOverError::Abandoned.into());
            }
        }
    }

    pub(super) async fn last_pass(
        &self,
        intent: &Intent,
        request: &CutOverRequest<'_>,
        deadline: Instant,
        pass: impl Future<Output = Result<(), ReconcileError>>,
    ) -> Result<(), ReconcileError> {
        let late =
            || CutOverError::TimedOut { what: "the last pass had not ended".into(), after: request.downtime.timeout };
        self.until(deadline, pass).await.ok_or_else(late)??;
        self.check_still_closed(intent, request).await
    }

    async fn check_still_closed(&self, intent: &Intent, request: &CutOverRequest<'_>) -> Result<(), ReconcileError> {
        for volume in &intent.volumes {
            if self.api.volume_exists(&volume.name()).await? {
                return Err(CutOverError::Remade(volume.name()).into());
            }
        }
        for claim in request.living_claims() {
            self.check_claim(&claim).await?;
        }
        Ok(())
    }
}
