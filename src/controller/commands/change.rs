//! `snapshots create`, `snapshots delete`, `restore` and `move`. Each is planned in steps, and then the steps that the
//! administrator has agreed to are carried out.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Result;
use jiff::Timestamp;

use super::{inventory::Inventory, replies::Replies, snapshots};
use crate::{
    controller::snapshots::take::Occasion,
    controller::{
        cut_over::{restore::Restore, switch::CutOver},
        moving::{
            former::Former,
            plan::{Method, Mover},
            status::status,
        },
        operations::{count_success, counting_failure},
        snapshots::take::Snapshotter,
    },
    export::Export,
    model::{
        commands::{
            protocol::{Change, MoveOrder, Reply},
            rows::Step,
        },
        error::{Explain, ReconcileError},
        kubernetes::objects::{ClaimRef, Volume},
        paths::names::{digest, fresh_id, is_id},
        space::Space,
    },
    telemetry::metrics::Operation,
};

const NO_FORMER: &str = "has no former export. Name the export that you are leaving in the chart's value nfs.former \
                         (FORMER_NFS_SERVER, FORMER_NFS_PATH), and the new one in nfs.server and nfs.path";

pub struct Changer<'a> {
    pub inventory: Inventory<'a>,
    pub snapshotter: &'a Snapshotter<'a>,
    pub cut_over: &'a CutOver<'a>,
    pub former: Option<&'a Former<'a>>,
    /// That of the provisioner's pod.
    pub namespace: &'a str,
}

/// One request: for a plan, or else for the steps with the `agreed` keys.
struct Conversation<'a> {
    agreed: Option<&'a BTreeSet<String>>,
    replies: &'a Replies,
}

fn describe(error: &ReconcileError) -> String {
    error.explanation().map_or("something has changed meanwhile. Run the command again".into(), ToString::to_string)
}

impl Conversation<'_> {
    async fn step(
        &self,
        key: String,
        subjects: Vec<String>,
        plan: impl Future<Output = Result<Step, ReconcileError>>,
        run: impl Future<Output = Result<String, ReconcileError>>,
    ) {
        match self.agreed {
            _ if self.replies.is_unheard() => {}
            None => {
                let step = Box::pin(plan)
                    .await
                    .unwrap_or_else(|error| Step { refusal: Some(describe(&error)), ..Step::default() });
                self.replies.send(Reply::Step(Box::new(Step { key, subjects, ..step }))).await;
            }
            Some(agreed) if agreed.contains(&key) => {
                let outcome = Box::pin(run).await.map_err(|error| describe(&error));
                self.replies.send(Reply::Ended { key, outcome }).await;
            }
            Some(_) => {}
        }
    }

    async fn not_found(&self, cause: String) {
        self.replies.send(Reply::NotFound(cause)).await;
    }
}

impl Changer<'_> {
    /// The claim and its volume, or why this install has none of that name.
    fn bound(&self, key: &str) -> Result<(ClaimRef, Arc<Volume>), String> {
        let view = self.inventory.view;
        let claim =
            view.cache.claim(key).ok_or_else(|| format!("there is no claim {key}. Give its namespace with -n"))?;
        match view.volume_bound_to(&claim).filter(|volume| view.identity.owns_volume(volume)) {
            _ if claim.terminating => Err(format!("the claim {key} is being deleted")),
            Some(volume) => Ok((claim.id.clone(), volume)),
            None if claim.volume.is_none() || claim.lost => {
                Err(format!("the claim {key} is not Bound. `nfs-provisioner doctor {key}` says why"))
            }
            None => Err(format!("the claim {key} has no volume of the provisioner {}", view.identity.provisioner)),
        }
    }

    async fn counted(
        &self,
        operation: Operation,
        run: impl Future<Output = Result<String, ReconcileError>>,
    ) -> Result<String, ReconcileError> {
        let started = Timestamp::now();
        let metrics = self.snapshotter.metrics;
        counting_failure(metrics, operation, run).await.inspect(|_| count_success(metrics, operation, started))
    }

    pub(super) async fn change(
        &self,
        change: &Change,
        agreed: Option<&BTreeSet<String>>,
        replies: &Replies,
    ) -> Result<()> {
        let Inventory { view, store } = self.inventory;
        let talk = Conversation { agreed, replies };
        match change {
            Change::CreateSnapshot { claim: key } => match self.bound(key) {
                Ok((claim, volume)) => self.create_snapshot(&talk, &claim, &volume).await,
                Err(cause) => talk.not_found(cause).await,
            },
            Change::DeleteSnapshots { ids, namespace } => {
                store.snapshots.reread_all().await?;
                let mut named = store.snapshots.all(namespace.as_deref());
                named.retain(|snapshot| ids.iter().any(|id| **id == *snapshot.id));
                for snapshot in named {
                    let plan = async { snapshots::plan_delete(self.inventory, &snapshot) };
                    let run = snapshots::delete(self.inventory, &snapshot);
                    talk.step(digest(&snapshot.tree().to_string()), vec![snapshot.id.to_string()], plan, run).await;
                }
            }
            Change::Restore { claim: key, from, downtime, ignores_owners } => match self.bound(key) {
                Ok((claim, volume)) => {
                    let restore = Restore {
                        view,
                        store,
                        cut_over: self.cut_over,
                        replies,
                        claim,
                        volume,
                        id: from,
                        downtime: *downtime,
                        ignores_owners: *ignores_owners,
                    };
                    talk.step(
                        restore.key(),
                        vec![key.clone()],
                        restore.plan(),
                        self.counted(Operation::Restore, restore.run()),
                    )
                    .await;
                }
                Err(cause) => talk.not_found(cause).await,
            },
            Change::Move(order) => self.move_volumes(&talk, order).await?,
        }
        Ok(())
    }

    /// The step's key is the snapshot's ID, so that the plan can give it.
    async fn create_snapshot(&self, talk: &Conversation<'_>, claim: &ClaimRef, volume: &Volume) {
        let id = talk.agreed.and_then(|agreed| agreed.first().filter(|id| is_id(id)).cloned()).unwrap_or_else(fresh_id);
        let plan = async {
            let source = self.inventory.store.server_path(&self.snapshotter.source(volume)?);
            Ok(Step { id: Some(id.clone()), action: Some(format!("take a snapshot of {source}")), ..Step::default() })
        };
        let run = async {
            let take =
                async |progress: &_| self.snapshotter.take(claim, volume, &id, Occasion::Command, progress).await;
            let snapshot = self.cut_over.attend(talk.replies, "Copying", take).await?;
            for caveat in snapshot.caveats() {
                talk.replies.advise(format!("Warning: {caveat}.")).await;
            }
            Ok(format!("took the snapshot {id}"))
        };
        talk.step(id.clone(), vec![claim.key().to_string()], plan, run).await;
    }

    async fn move_volumes(&self, talk: &Conversation<'_>, order: &MoveOrder) -> Result<()> {
        let Inventory { view, store } = self.inventory;
        let Some(former) = self.former else {
            talk.not_found(format!("{} {NO_FORMER}", view.identity.provisioner)).await;
            return Ok(());
        };
        for key in order.claims.iter().filter(|_| talk.agreed.is_none()) {
            match self.bound(key).map(|(_, volume)| (former.has(&volume), volume.locate(&view.identity.address))) {
                Ok((true, _)) => {}
                Ok((_, located)) => {
                    let plan = async { Ok(located.map(|_| Step::default())?) };
                    talk.step(String::new(), vec![key.clone()], plan, std::future::pending()).await;
                }
                Err(cause) => talk.not_found(cause).await,
            }
        }
        let method = Method::choose(former, order).await.map_err(|error| anyhow::anyhow!("{}", error.explain()))?;
        let mover = Mover { former, cut_over: self.cut_over, order, method, replies: talk.replies };
        let status = store.mount.run(Export::inspect).await?;
        let mut space = Space::reported(status.size, status.free);
        for task in mover.tasks().await? {
            talk.step(
                task.key(),
                task.subjects(),
                mover.plan(&task, &mut space),
                self.counted(Operation::Move, mover.run(&task)),
            )
            .await;
        }
        Ok(())
    }

    pub(super) async fn move_status(&self, replies: &Replies) -> Result<()> {
        let reply = match self.former {
            Some(former) => Reply::MoveStatus(Box::new(status(former, self.cut_over.open, self.namespace).await?)),
            None => Reply::NotFound(format!("{} {NO_FORMER}", self.inventory.view.identity.provisioner)),
        };
        replies.send(reply).await;
        Ok(())
    }
}
