//! Decides whether a replica can answer a request, and sends it to the code that does, for each export in turn.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::{Instant, sleep};

use super::{archives, backups, change, files, inventory::Inventory, recover, snapshots, volumes};
use crate::{
    cluster::events::Events,
    controller::{leadership::Leadership, mounts::Mounts, replies::Replies, task::Conversation},
    model::{
        commands::protocol::{Reply, Request, Status, UnusedExport},
        error::ReconcileError,
        paths::exports::NamedExport,
    },
    telemetry::health::{Area, Health},
};

/// How long a command waits for a replica that is starting.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub enum Role<'a> {
    /// It does not know the cluster's id yet.
    Starting,
    /// A standby, or a command that reads a mounted export.
    Reader(&'a Mounts),
    Leader(Leadership<'a>),
}

pub struct Answerer<'a> {
    pub role: Role<'a>,
    pub health: &'a Health,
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

    /// One export's trouble is its own, unless no other could answer.
    fn depends_on(&self, request: &Request, area: &Area) -> bool {
        let is_troubled = |export| !self.health.is_well_in_all(|area| area.export() == Some(export));
        let have_all_failed = || self.mounts().is_ok_and(|mounts| mounts.iter().all(|export| is_troubled(export.id())));
        match request {
            Request::Status => false,
            Request::Backups(_) if area.export().is_some() => false,
            _ if area.export().is_some() => have_all_failed(),
            Request::Archives(_) | Request::Snapshots(_) | Request::Files(_) | Request::Recover { .. } => false,
            Request::Volumes(_) | Request::Backups(_) => matches!(area, Area::Watch(_)),
            Request::Plan(_) | Request::Apply { .. } | Request::MoveStatus { .. } => true,
        }
    }

    /// What keeps this replica from answering.
    async fn obstacle(&self, request: &Request) -> Option<String> {
        let is_starting = matches!(self.role, Role::Starting) && !matches!(request, Request::Status);
        let give_up_at = Instant::now() + PATIENCE;
        loop {
            let matters = |area: &Area| is_starting || self.depends_on(request, area);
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

    fn mounts(&self) -> Result<&Mounts> {
        match self.role {
            Role::Starting => bail!("the provisioner is still starting"),
            Role::Reader(mounts) | Role::Leader(Leadership { mounts, .. }) => Ok(mounts),
        }
    }

    async fn status(&self) -> Status {
        let troubles = self.health.troubles();
        let unused = |(area, cause): &(Area, String)| {
            let name = self.mounts().ok()?.identity.exports.get(area.export()?).name.clone();
            Some(UnusedExport { name, overlaps: matches!(area, Area::Overlap(_)), cause: cause.clone() })
        };
        Status {
            backups: if let Ok(mounts) = self.mounts() { backups::status(mounts).await.map(Box::new) } else { None },
            version: env!("CARGO_PKG_VERSION").into(),
            unused_exports: troubles.iter().filter_map(unused).collect(),
            troubles: troubles.into_iter().map(|(_, cause)| cause).collect(),
        }
    }

    fn events(&self) -> Option<&Events> {
        if let Role::Leader(leadership) = self.role { Some(leadership.events) } else { None }
    }

    fn leadership(&self) -> Result<Leadership<'_>> {
        let Role::Leader(leadership) = self.role else {
            bail!(
                "only the leading replica deletes or changes anything, and this one does not lead. From outside the pod, this \
                 command finds the leader by itself. If a pod has just been replaced, try again in a minute. Otherwise \
                 `nfs-provisioner doctor` says why there is none"
            )
        };
        Ok(leadership)
    }

    /// Answers from each export, or from the one that is `named`, and says what it could not read.
    async fn for_each_export(
        &self,
        named: Option<&str>,
        replies: &Replies,
        answer: impl AsyncFn(Inventory<'_>) -> Result<(), ReconcileError>,
        without_it: impl AsyncFn(&NamedExport),
    ) -> Result<()> {
        let mounts = self.mounts()?;
        let exports = &mounts.identity.exports;
        let only = match named.map(|name| exports.named(name)).transpose() {
            Ok(only) => only,
            Err(unknown) => {
                replies.send(Reply::NotFound(unknown.to_string())).await;
                return Ok(());
            }
        };
        let mut unread = Vec::new();
        for named in exports.iter().filter(|export| only.is_none_or(|only| only.id == export.id)) {
            let read = async {
                let export = mounts.usable(named.id).await?;
                if export.is_old_address() {
                    without_it(named).await;
                    return Ok(());
                }
                let inventory = Inventory::of(export);
                replies.send(Reply::Export(export.unless_hung(inventory.refresh()).await?)).await;
                export.unless_hung(answer(inventory)).await
            };
            match read.await {
                Ok(()) => {}
                // An export that answers has found fault with the request.
                Err(error @ ReconcileError::Refused(_))
                    if mounts.get(named.id).is_ok_and(|export| export.check().is_ok()) =>
                {
                    return Err(error.into());
                }
                Err(error) if exports.iter().len() == 1 => return Err(error.into()),
                Err(error) => {
                    without_it(named).await;
                    let cause = error.explanation().map_or_else(|| error.to_string(), |it| it.cause.clone());
                    let left_out = format!("what is on the {} export is left out: {cause}", named.name);
                    if !named.is_draining() {
                        unread.push(left_out);
                    } else if !named.is_lost {
                        replies.advise(format!("Warning: {left_out}.")).await;
                    }
                }
            }
        }
        // A script must not take a part for the whole.
        anyhow::ensure!(unread.is_empty(), unread.join(", and "));
        Ok(())
    }

    async fn reply(&self, request: Request, replies: &Replies) -> Result<()> {
        let nothing = async |_: &NamedExport| {};
        match &request {
            Request::Status => {
                replies.send(Reply::Status(self.status().await)).await;
                Ok(())
            }
            Request::Volumes(listing) => {
                let mounts = self.mounts()?;
                if let Some(repository) = &mounts.repository
                    && let Err(error) = repository.catalog().await
                {
                    replies.advise(format!("Warning: the last backups may not be shown: {error}.")).await;
                }
                let backups = mounts.backups();
                let list = async |it: Inventory<'_>| {
                    volumes::list(it, self.events(), backups.as_deref(), listing, replies).await
                };
                let unread = async |it: &NamedExport| {
                    volumes::list_unread(&mounts.view_from(it.id), backups.as_deref(), listing, replies).await
                };
                self.for_each_export(listing.export.as_deref(), replies, list, unread).await
            }
            Request::Archives(listing) => {
                let list = async |it: Inventory<'_>| archives::list(it, self.events(), listing, replies).await;
                self.for_each_export(listing.export.as_deref(), replies, list, nothing).await
            }
            Request::Snapshots(listing) => {
                let list = async |it: Inventory<'_>| snapshots::list(it, listing, replies).await;
                self.for_each_export(listing.export.as_deref(), replies, list, nothing).await
            }
            Request::Files(reading) => Ok(files::send(self.mounts()?, self.leadership().ok(), reading, replies).await?),
            Request::Backups(request) => {
                let talk = Conversation { leadership: self.leadership()?, replies, agreed: None };
                if change::lacks_repository(talk).await {
                    Ok(())
                } else {
                    Ok(Box::pin(backups::answer(talk, request)).await?)
                }
            }
            Request::Recover { recovery, export } => {
                let recover = async |it: Inventory<'_>| recover::answer(it, recovery.clone(), replies).await;
                self.for_each_export(export.as_deref(), replies, recover, nothing).await
            }
            Request::Plan(change) => {
                Ok(change::offer(Conversation { leadership: self.leadership()?, replies, agreed: None }, change)
                    .await?)
            }
            Request::Apply { change, agreed } => Ok(change::offer(
                Conversation { leadership: self.leadership()?, replies, agreed: Some(agreed) },
                change,
            )
            .await?),
            Request::MoveStatus { export } => {
                Ok(change::move_status(self.leadership()?, export.as_deref(), replies).await?)
            }
        }
    }
}
