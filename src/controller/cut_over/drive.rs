//! The one loop that takes a cut-over through its steps: for a command, and for a leader that finds one open.

use std::time::Duration;

use futures::future::{LocalBoxFuture, join_all};
use tokio::time::{Instant, sleep, timeout};

use super::request::{CutOver, CutOverRequest};
use crate::{
    controller::{
        leadership::Leadership,
        limits::limiter::{LimitedDirectory, Limiter},
        mounts::MountedExport,
        replies::Replies,
    },
    model::{
        cut_over::{
            error::CutOverError,
            intent::{Intent, Kind, Rebinding, Stage},
            manifest,
            step::{CutOverState, Step, next_step},
        },
        error::ReconcileError,
    },
    store::{intents, swap},
};

const RECOVERY_PAUSE: Duration = Duration::from_secs(5);
const BINDING_PAUSE: Duration = Duration::from_millis(100);
/// Kubernetes looks at every claim within 15 seconds, even if nothing wakes it.
const BINDING_DEADLINE: Duration = Duration::from_secs(20);
/// A moved volume whose files take longer to count gets its limit while its pods run.
const LIMIT_DEADLINE: Duration = Duration::from_secs(60);

/// What a command does to the data in the middle of its cut-over. Each is run at most once.
pub struct LastChanges<'a> {
    /// Once no pod can write.
    pub pass: LocalBoxFuture<'a, Result<(), ReconcileError>>,
    /// Under the lock on the paths, just before the renames.
    pub check: LocalBoxFuture<'a, Result<(), ReconcileError>>,
}

impl Default for LastChanges<'_> {
    fn default() -> Self {
        Self { pass: Box::pin(async { Ok(()) }), check: Box::pin(async { Ok(()) }) }
    }
}

struct Command<'a> {
    request: &'a CutOverRequest<'a>,
    last: LastChanges<'a>,
    deadline: Instant,
}

/// Lets the export's workers start once they know which PVs to leave alone, and ends what the last leader has left.
pub async fn recover_and_open(leadership: Leadership<'_>, export: &MountedExport) {
    let cut_over = CutOver::on(leadership, export);
    export.health.well_for(export.id()).await;
    let intents = loop {
        match intents::all(export.store()).await {
            Ok(intents) => break intents,
            Err(error) => tracing::warn!(cause = %error, "cannot look for open cut-overs"),
        }
        export.open();
        sleep(RECOVERY_PAUSE).await;
    };
    let endings = intents.into_iter().filter(|_| !export.is_old_address()).filter_map(|intent| {
        let names = || intent.volumes.iter().map(Rebinding::name);
        let entries =
            (cut_over.open.reserve(names()).ok()?, Vec::from_iter(names().map(|it| cut_over.open.closed.add(it))));
        Some(async move {
            let state = intent.stage.into();
            drop(cut_over.drive(intent.clone(), state, Some(CutOverError::Interrupted.into()), None, None).await);
            drop(entries);
            cut_over.await_binding(&intent).await;
        })
    });
    let endings: Vec<_> = endings.collect();
    export.open();
    join_all(endings).await;
}

impl CutOver<'_> {
    /// Steps 3 to 5. It ends when every claim has a PV again.
    pub async fn switch(
        &self,
        intent: Intent,
        request: &CutOverRequest<'_>,
        last: LastChanges<'_>,
    ) -> Result<(), ReconcileError> {
        let closed: Vec<_> = intent.volumes.iter().map(|volume| self.open.closed.add(volume.name())).collect();
        let stopped_at = Instant::now();
        let command = Command { request, last, deadline: stopped_at + request.downtime.timeout };
        let failure = self.check_wanted(request).err().map(Into::into);
        let driven = self.drive(intent.clone(), CutOverState::Prepared, failure, Some(command), Some(request.replies));
        let ended = Box::pin(driven).await;
        drop(closed);
        tracing::info!(purpose = intent.purpose, took = ?stopped_at.elapsed(), is_done = ended.is_ok(), "a cut-over has ended");
        self.await_binding(&intent).await;
        ended
    }

    /// For a cut-over whose intent has been written, and whose preparation has failed.
    pub async fn give_up(&self, intent: Intent, failure: ReconcileError, replies: &Replies) -> ReconcileError {
        let ended =
            Box::pin(self.drive(intent, CutOverState::Prepared, Some(failure.clone()), None, Some(replies))).await;
        ended.err().unwrap_or(failure)
    }

    async fn drive(
        &self,
        mut intent: Intent,
        mut state: CutOverState,
        mut failure: Option<ReconcileError>,
        mut command: Option<Command<'_>>,
        replies: Option<&Replies>,
    ) -> Result<(), ReconcileError> {
        let failure = loop {
            match (next_step(state, failure.is_some(), !intent.swaps.is_empty()), &mut command) {
                (Step::CreateNewPvs, _) => break self.finish(&intent, failure.is_some(), replies).await.err(),
                (Step::Undo, _) => {
                    self.undo(&intent, state, replies).await;
                    break failure;
                }
                (Step::ReadIntent, _) => state = self.stored_stage(&intent, replies).await.into(),
                (step, Some(command)) => failure = self.advance(step, &mut intent, &mut state, command).await.err(),
                (_, None) => failure = Some(CutOverError::Interrupted.into()),
            }
        };
        self.end(&intent, state == CutOverState::Committed, failure.as_ref(), replies).await;
        failure.map_or(Ok(()), Err)
    }

    /// `state` changes as soon as the step may have had an effect, whether or not it then fails.
    async fn advance(
        &self,
        step: Step,
        intent: &mut Intent,
        state: &mut CutOverState,
        command: &mut Command<'_>,
    ) -> Result<(), ReconcileError> {
        let Command { request, last, deadline } = command;
        match step {
            Step::RemovePvs => {
                *state = CutOverState::Closed;
                self.remove_pvs(intent).await?;
            }
            Step::AwaitPods => {
                self.await_pods(intent, request, *deadline).await?;
                *state = CutOverState::Drained;
            }
            Step::LastPass => {
                // It is dropped when it is late, which stops its job.
                let pass = std::mem::replace(&mut last.pass, Box::pin(async { Ok(()) }));
                self.last_pass(intent, request, *deadline, pass).await?;
                *state = CutOverState::Synced;
            }
            Step::CheckAndRename => {
                let guard = swap::lock(self.store, &intent.swaps).await?;
                last.check.as_mut().await?;
                *state = CutOverState::MaybeRenamed;
                for renames in &intent.swaps {
                    swap::make(self.store, &guard, renames).await?;
                }
            }
            Step::Commit => {
                (*state, intent.stage) = (CutOverState::MaybeCommitted, Stage::Committed);
                intents::save(self.store, intent).await?;
                *state = CutOverState::Committed;
                self.limit_moved(intent, request).await;
            }
            Step::ReadIntent | Step::CreateNewPvs | Step::Undo => {}
        }
        Ok(())
    }

    /// It comes after the commit, because a pass could not link files into a copy that has a project.
    async fn limit_moved(&self, intent: &Intent, request: &CutOverRequest<'_>) {
        let Self { view, store, events, .. } = *self;
        let limiter = Limiter { view, store, events };
        let deadline = Instant::now() + LIMIT_DEADLINE;
        for (volume, rebinding) in request.volumes.iter().zip(&intent.volumes).filter(|_| intent.kind == Kind::Move) {
            let (server, path) = manifest::source(&rebinding.new);
            let Ok(path) = view.address().locate(&server, &path) else { continue };
            let directory = LimitedDirectory::of_volume(view, volume, path);
            let limited = tokio::select! {
                limited = tokio::time::timeout_at(deadline, limiter.await_limit(&directory)) => limited,
                () = self.open.stopping() => return,
            };
            match (limited, volume.bound_claim()) {
                (Ok(Ok(Some(in_force))), Some(claim)) => limiter.warn_of_gaps(claim, in_force).await,
                (Ok(Ok(_)), _) => {}
                (Ok(Err(error)), _) => request.replies.advise(format!("Warning: {error}.")).await,
                (Err(_), _) => request.replies.advise(format!("Warning: {} has no limit yet.", volume.subject())).await,
            }
        }
    }

    async fn await_binding(&self, intent: &Intent) {
        let all_bound = async {
            for claim in intent.claims() {
                while matches!(self.api.wake_if_lost(&claim).await, Ok(false) | Err(ReconcileError::Outdated)) {
                    sleep(BINDING_PAUSE).await;
                }
            }
        };
        drop(timeout(BINDING_DEADLINE, all_bound).await);
    }
}
