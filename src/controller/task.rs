//! The one way in which a command changes something: it is planned in steps, and the steps that the administrator has
//! agreed to are then decided again and carried out.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use bytesize::ByteSize;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use tokio::time::sleep;

use super::{
    leadership::Leadership,
    operations::{count_success, counting_failure},
    replies::Replies,
};
use crate::{
    export::Progress,
    model::{
        commands::{
            protocol::{Outcome, PlanRow, Reply, StepKey},
            rows::Step,
        },
        cut_over::error::CutOverError,
        error::ReconcileError,
    },
    telemetry::metrics::Operation,
};

const REPORT_PAUSE: Duration = Duration::from_millis(500);
const SUSPENDED: &str = "it was not begun, because the command had not evicted the pods of an earlier step in time. \
                         Keep the command running, and run it again";

/// One step of a command.
pub trait Task {
    const AT_ONCE: usize = 1;

    /// It tells the step from the others of its command.
    fn subject(&self) -> String;

    /// The row to show, and a digest of the facts that it rests on. Absent if there is nothing to show.
    async fn plan(&self) -> Result<Option<(String, PlanRow)>, ReconcileError>;

    /// Fails with `Outdated`, and does nothing, unless the facts are still the `agreed` ones.
    async fn run(&self, agreed: &str) -> Result<Outcome, ReconcileError>;
}

/// One request: for a plan, or else for the `agreed` steps.
#[derive(Clone, Copy)]
pub struct Conversation<'a> {
    pub leadership: Leadership<'a>,
    pub replies: &'a Replies,
    pub agreed: Option<&'a BTreeMap<String, String>>,
}

pub fn describe(error: &ReconcileError) -> String {
    error.explanation().map_or("it has changed meanwhile. Look, and try again".into(), ToString::to_string)
}

/// The row of a step about these claims or IDs, or of its refusal.
pub fn step_row(
    facts: String,
    subjects: Vec<String>,
    planned: Result<Step, ReconcileError>,
) -> Option<(String, PlanRow)> {
    let step = planned.unwrap_or_else(|error| Step { refusal: Some(describe(&error)), ..Step::default() });
    Some((facts.clone(), PlanRow::Step(Box::new(Step { key: facts, subjects, ..step }))))
}

pub fn check_agreed(facts: &str, agreed: &str) -> Result<(), ReconcileError> {
    if facts == agreed { Ok(()) } else { Err(ReconcileError::Outdated) }
}

impl Conversation<'_> {
    pub async fn offer<T: Task>(&self, tasks: impl IntoIterator<Item = T>) -> Result<(), ReconcileError> {
        let replies = self.replies;
        let tasks = stream::iter(tasks.into_iter().take_while(|_| !replies.is_unheard()));
        let Some(agreed) = self.agreed else {
            // A future that holds another is twice its size, so the large ones are kept off the stack.
            let mut rows = tasks.map(async |task| (task.subject(), Box::pin(task.plan()).await)).buffered(T::AT_ONCE);
            while let Some((subject, planned)) = rows.next().await {
                if let Some((facts, row)) = planned? {
                    replies.send(Reply::Planned { key: StepKey { subject, facts }, row }).await;
                }
            }
            return Ok(());
        };
        let run = async |task: T| {
            let subject = task.subject();
            let outcome = match agreed.get(&subject) {
                None => return,
                Some(_) if replies.is_suspended() => Outcome::Failed(SUSPENDED.into()),
                Some(facts) => {
                    Box::pin(task.run(facts)).await.unwrap_or_else(|error| Outcome::Failed(describe(&error)))
                }
            };
            replies.send(Reply::Finished { subject, outcome }).await;
        };
        tasks.for_each_concurrent(T::AT_ONCE, run).await;
        Ok(())
    }

    /// Shows a step that is refused from the start, or has nothing to do.
    pub async fn pass_over(&self, subjects: Vec<String>, refusal: Option<ReconcileError>) {
        let planned = step_row(String::new(), subjects, refusal.map_or(Ok(Step::default()), Err));
        if let Some((_, row)) = planned.filter(|_| self.agreed.is_none()) {
            self.replies.send(Reply::Planned { key: StepKey::default(), row }).await;
        }
    }

    pub async fn not_found(&self, cause: String) {
        self.replies.send(Reply::NotFound(cause)).await;
    }

    /// Counts a step in the metrics. It ends with what to tell the administrator.
    pub async fn counted(
        &self,
        operation: Operation,
        run: impl Future<Output = Result<String, ReconcileError>>,
    ) -> Result<Outcome, ReconcileError> {
        let started = Timestamp::now();
        let said = counting_failure(self.leadership.metrics, operation, Box::pin(run)).await?;
        count_success(self.leadership.metrics, operation, started);
        Ok(Outcome::Done(said))
    }

    /// Runs a job that may be dropped at any point, tells the command how far it is, and stops it if nobody listens.
    pub async fn run_with_progress<T, E: Into<ReconcileError>>(
        &self,
        doing: &str,
        job: impl AsyncFnOnce(&Arc<Progress>) -> Result<T, E>,
    ) -> Result<T, ReconcileError> {
        let progress = Arc::new(Progress::default());
        let watch = async {
            while !self.replies.is_unheard() {
                sleep(REPORT_PAUSE).await;
                let (files, bytes) = (progress.files.load(Relaxed), ByteSize(progress.bytes.load(Relaxed)));
                self.replies.report(format!("{doing}: {files} files, {bytes} read"));
            }
        };
        tokio::select! {
            result = job(&progress) => result.map_err(Into::into),
            () = watch => Err(CutOverError::Abandoned.into()),
            () = self.leadership.cut_overs.stopping() => Err(CutOverError::Stopping.into()),
        }
    }
}
