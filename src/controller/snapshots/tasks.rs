//! `snapshots create` and `snapshots delete`.

use std::sync::Arc;

use bytesize::ByteSize;
use jiff::Timestamp;

use super::{
    following::{check_erasable, check_unnamed},
    take::{Occasion, Snapshotter},
};
use crate::{
    controller::{
        mounts::MountedExport,
        moved::snapshot_has_moved,
        task::{Conversation, Task, check_agreed, step_row},
    },
    model::{
        commands::{
            protocol::{Outcome, PlanRow},
            rows::Step,
        },
        error::ReconcileError,
        kubernetes::objects::{ClaimRef, Volume},
        paths::names::{digest, fresh_id, is_id},
        snapshots::snapshot::{Condition, Snapshot},
    },
    store::snapshots,
};

pub struct CreateSnapshot<'a> {
    pub talk: Conversation<'a>,
    pub claim: ClaimRef,
    pub volume: Arc<Volume>,
    pub date: Timestamp,
}

/// Its facts are the snapshot's ID, so that the plan can give it.
impl Task for CreateSnapshot<'_> {
    /// The claims of one app are copied side by side, so that their snapshots are close together.
    const AT_ONCE: usize = 16;

    fn subject(&self) -> String {
        self.claim.key().to_string()
    }

    async fn plan(&self) -> Result<Option<(String, PlanRow)>, ReconcileError> {
        let id = fresh_id();
        let planned = self.talk.leadership.mounts.attending(&self.volume).await.and_then(|export| {
            let source =
                export.store().server_path(&Snapshotter::on(self.talk.leadership, export).source(&self.volume)?);
            Ok(Step { id: Some(id.clone()), action: Some(format!("take a snapshot of {source}")), ..Step::default() })
        });
        Ok(step_row(id, vec![self.subject()], planned))
    }

    async fn run(&self, id: &str) -> Result<Outcome, ReconcileError> {
        let Self { talk, claim, volume, date } = self;
        if !is_id(id) {
            return Err(ReconcileError::Outdated);
        }
        let snapshotter = Snapshotter::on(talk.leadership, talk.leadership.mounts.attending(volume).await?);
        let take = async |progress: &_| snapshotter.take(claim, volume, id, Occasion::Command(*date), progress).await;
        let snapshot = talk.run_with_progress("Copying", take).await?;
        for caveat in snapshot.caveats() {
            talk.replies.advise(format!("Warning: {}: {caveat}.", claim.key())).await;
        }
        Ok(Outcome::Done(format!("took the snapshot {id}, dated {:.0}", snapshot.taken_at)))
    }
}

pub struct DeleteSnapshot<'a> {
    pub talk: Conversation<'a>,
    pub export: &'a MountedExport,
    pub snapshot: Arc<Snapshot>,
}

impl DeleteSnapshot<'_> {
    fn facts(&self) -> String {
        digest(&format!("{} {}", self.subject(), self.snapshot.is_moved_away))
    }

    async fn decide(&self) -> Result<Step, ReconcileError> {
        let Self { talk, export, snapshot } = self;
        let (view, store) = (&export.view, export.store());
        check_erasable(view, store, snapshot)?;
        check_unnamed(view, snapshot)?;
        let freed = ByteSize(snapshot.own_bytes(&store.snapshots.of_any_owner(&snapshot.pv)));
        let details = format!(" from {:.0}, which frees at most {freed}", snapshot.taken_at);
        let details = if snapshot.condition == Condition::Whole { details } else { String::new() };
        let mut notes = Vec::new();
        if snapshot.is_moved_away {
            notes.push(match snapshot_has_moved(talk.leadership.mounts, export, snapshot).await {
                Ok(true) => format!("It is what a move has left on {}.", export.named()),
                _ => format!(
                    "Warning: a move has left it on {}, and no other export is seen to have it.",
                    export.named()
                ),
            });
        }
        let action = format!("erase the snapshot of {}/{}{details}", snapshot.namespace(), snapshot.claim);
        Ok(Step { action: Some(action), notes, ..Step::default() })
    }
}

impl Task for DeleteSnapshot<'_> {
    /// A moved snapshot has its ID and its path on two exports.
    fn subject(&self) -> String {
        self.export.named().place(&self.snapshot.tree())
    }

    async fn plan(&self) -> Result<Option<(String, PlanRow)>, ReconcileError> {
        Ok(step_row(self.facts(), vec![self.snapshot.id.to_string()], self.decide().await))
    }

    async fn run(&self, agreed: &str) -> Result<Outcome, ReconcileError> {
        let (store, snapshot) = (self.export.store(), &self.snapshot);
        check_agreed(&self.facts(), agreed)?;
        self.decide().await?;
        snapshots::remove(store, snapshot).await?;
        snapshots::erase_remainder(store, &snapshot.erase_path(), &snapshot.id).await?;
        tracing::info!(snapshot = ?store.server_path(&snapshot.tree()), "erased a snapshot that an administrator has deleted");
        Ok(Outcome::Done("erased".into()))
    }
}
