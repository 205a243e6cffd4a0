//! One step of `move`: a PV that only reads a snapshot is pointed at the snapshot's new place.

use std::sync::Arc;

use serde_json::Value;

use super::mover::Mover;
use crate::{
    controller::{
        copy_source::CopySource,
        cut_over::{CutOverRequest, LastChanges},
        pins::pin_for_mounting,
        task::{Task, check_agreed, step_row},
    },
    model::{
        commands::{
            protocol::{Outcome, PlanRow},
            rows::Step,
        },
        cut_over::{
            check::to_evict,
            intent::{Intent, Kind},
            manifest::relocated,
        },
        error::ReconcileError,
        kubernetes::objects::Volume,
        moving::error::MoveError,
        paths::{export_path::ExportPath, names::digest},
        snapshots::read_only::mount_options,
    },
    telemetry::metrics::Operation,
};

pub struct FollowSnapshot<'a> {
    pub mover: Mover<'a>,
    pub volume: Arc<Volume>,
    pub tree: ExportPath,
}

impl Task for FollowSnapshot<'_> {
    fn subject(&self) -> String {
        format!("reader {}", self.volume.name)
    }

    async fn plan(&self) -> Result<Option<(String, PlanRow)>, ReconcileError> {
        let remake = |volume: &_, old: &_| self.remake(volume, old);
        let planned = self.mover.cut_over().check(&self.request(&remake)).await.map(|(_, users)| Step {
            action: Some(format!("point it at the snapshot {} on {}", self.tree.name(), self.mover.to.named())),
            pods: to_evict(&users).map(|user| user.pod.clone()).collect(),
            ..Step::default()
        });
        Ok(step_row(self.facts(), vec![self.volume.subject()], planned))
    }

    async fn run(&self, agreed: &str) -> Result<Outcome, ReconcileError> {
        check_agreed(&self.facts(), agreed)?;
        self.mover.talk.counted(Operation::Move, self.carry_out()).await
    }
}

impl FollowSnapshot<'_> {
    fn facts(&self) -> String {
        digest(&format!("{} {}", self.volume.uid, self.mover.to.named()))
    }

    fn remake(&self, volume: &Volume, old: &Value) -> Value {
        let view = &self.mover.to.view;
        let of_class = view.own_class(&volume.spec.class).map(|class| view.mount_options_for(&class));
        let options = mount_options(of_class.as_deref().unwrap_or(&volume.spec.mount_options));
        relocated(old, view.address(), &self.tree, Some(&options))
    }

    fn request<'r>(&'r self, remake: &'r dyn Fn(&Volume, &Value) -> Value) -> CutOverRequest<'r> {
        CutOverRequest { volumes: vec![self.volume.clone()], ..self.mover.request_for(&[], remake) }
    }

    async fn carry_out(&self) -> Result<String, ReconcileError> {
        let Self { mover, volume, tree } = self;
        let (to, cut_over) = (mover.to, mover.cut_over());
        let _reserved = mover.talk.leadership.cut_overs.reserve([volume.name.clone()])?;
        let arrived = to.unless_hung(to.store().snapshots.at(tree)).await?.filter(|snapshot| !snapshot.is_moved_away);
        let arrived = arrived.ok_or_else(|| MoveError::SnapshotStays(tree.name().into()))?;
        let source = CopySource::of_snapshot((to, arrived))?;
        if let Some(claim) = volume.bound_claim() {
            pin_for_mounting(&source, claim).await?;
        }
        let remake = |volume: &_, old: &_| self.remake(volume, old);
        let request = self.request(&remake);
        let volumes = cut_over.await_check(&request, || Ok(())).await?;
        let purpose = format!("the move to {}", to.view.address());
        cut_over
            .switch(Intent::new(&to.view.identity, Kind::Move, purpose, volumes), &request, LastChanges::default())
            .await?;
        Ok(format!("now reads {}", to.named().place(tree)))
    }
}
