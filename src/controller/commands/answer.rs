//! Decides whether a replica can answer a request, and sends it to the code that does.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::{Instant, sleep};

use super::{
    archives, change::Changer, delete::Deleter, inventory::Inventory, recover, replies::Replies, snapshots, volumes,
};
use crate::{
    cluster::events::Events,
    model::commands::protocol::{Reply, Request, Status},
    telemetry::health::{Area, Health},
};

/// How long a command waits for a replica that is starting.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub enum Role<'a> {
    /// It does not know the cluster's id yet.
    Starting,
    /// A standby, or a command that reads a mounted export.
    Reader(Inventory<'a>),
    Leader(&'a Deleter<'a>, &'a Changer<'a>),
}

pub struct Answerer<'a> {
    pub role: Role<'a>,
    pub health: &'a Health,
}

fn depends_on(request: &Request, area: &Area) -> bool {
    match request {
        Request::Status => false,
        Request::Archives(_) | Request::Snapshots(_) | Request::Recover(_) => *area == Area::Export,
        Request::Volumes(_) => matches!(area, Area::Export | Area::Watch(_)),
        Request::PlanDelete(_) | Request::PlanPrune { .. } | Request::Delete { .. } => true,
        Request::PlanChange(_) | Request::Change { .. } | Request::MoveStatus => true,
    }
}

impl Answerer<'_> {
    pub async fn answer(&self, request: Request, replies: Replies) {
        let last = match self.obstacle(&request).await {
            Some(cause) => Reply::Unavailable(cause),
            None => match self.reply(request, &replies).await {
                Ok(()) => Reply::Done,
                Err(error) => Reply::Failed(format!("{error:#}")),
            },
        };
        replies.send(last).await;
    }

    /// What keeps this replica from answering.
    async fn obstacle(&self, request: &Request) -> Option<String> {
        let is_starting = matches!(self.role, Role::Starting) && !matches!(request, Request::Status);
        let give_up_at = Instant::now() + PATIENCE;
        loop {
            let matters = |area: &Area| is_starting || depends_on(request, area);
            if let Some((_, cause)) = self.health.troubles().into_iter().find(|(area, _)| matters(area)) {
                return Some(cause);
            }
            if !is_starting && self.health.is_well_in_all(matters) {
                return None;
            }
            if is_starting || Instant::now() > give_up_at {
                return Some("the provisioner is still starting. Try again in a moment".into());
            }
            sleep(Duration::from_millis(50)).await;
        }
    }

    async fn inventory(&self, replies: &Replies) -> Result<Inventory<'_>> {
        let inventory = match self.role {
            Role::Starting => bail!("the provisioner is still starting"),
            Role::Reader(inventory) => inventory,
            Role::Leader(deleter, _) => deleter.inventory,
        };
        replies.send(Reply::Export(inventory.refresh().await?)).await;
        Ok(inventory)
    }

    /// For a list that leaves out what is on the former export, which must not seem lost.
    async fn partial_inventory(&self, replies: &Replies) -> Result<Inventory<'_>> {
        let inventory = self.inventory(replies).await?;
        if let Some(former) = &inventory.view.identity.address.former {
            replies
                .advise(format!(
                    "What is only on the former export {former} is listed by `move --status`, and not here."
                ))
                .await;
        }
        Ok(inventory)
    }

    fn events(&self) -> Option<&Events> {
        if let Role::Leader(deleter, _) = self.role { Some(deleter.events) } else { None }
    }

    async fn leader(&self, replies: &Replies) -> Result<(&Deleter<'_>, &Changer<'_>)> {
        let Role::Leader(deleter, changer) = self.role else {
            bail!(
                "only the leading replica deletes or changes anything, and this one does not lead. From outside the pod, this \
                 command finds the leader by itself. If there is none, `nfs-provisioner doctor` says why"
            )
        };
        self.inventory(replies).await.map(|_| (deleter, changer))
    }

    async fn deleter(&self, replies: &Replies) -> Result<&Deleter<'_>> {
        self.leader(replies).await.map(|(deleter, _)| deleter)
    }

    async fn changer(&self, replies: &Replies) -> Result<&Changer<'_>> {
        self.leader(replies).await.map(|(_, changer)| changer)
    }

    async fn reply(&self, request: Request, replies: &Replies) -> Result<()> {
        match request {
            Request::Status => {
                let troubles = self.health.troubles().into_iter().map(|(_, cause)| cause).collect();
                replies.send(Reply::Status(Status { version: env!("CARGO_PKG_VERSION").into(), troubles })).await;
                Ok(())
            }
            Request::Volumes(listing) => {
                volumes::list(self.inventory(replies).await?, self.events(), &listing, replies).await
            }
            Request::Archives(listing) => {
                archives::list(self.partial_inventory(replies).await?, self.events(), &listing, replies).await
            }
            Request::Recover(recovery) => recover::answer(self.inventory(replies).await?, recovery, replies).await,
            Request::PlanDelete(deletion) => self.deleter(replies).await?.plan(&deletion, replies).await,
            Request::PlanPrune { namespace, older_than, now } => {
                self.deleter(replies).await?.plan_prune(namespace.as_deref(), older_than, now, replies).await
            }
            Request::Delete { shown, force } => self.deleter(replies).await?.delete(&shown, force, replies).await,
            Request::Snapshots(listing) => {
                snapshots::list(self.partial_inventory(replies).await?, &listing, replies).await
            }
            Request::PlanChange(change) => self.changer(replies).await?.change(&change, None, replies).await,
            Request::Change { change, agreed } => {
                self.changer(replies).await?.change(&change, Some(&agreed), replies).await
            }
            Request::MoveStatus => self.changer(replies).await?.move_status(replies).await,
        }
    }
}
