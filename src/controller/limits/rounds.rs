//! Notices an agent that comes or goes, and withdraws the wishes of volumes that are gone.

use std::{collections::HashSet, time::Duration};

use tokio::time::{sleep, timeout};

use super::limiter::{has_volume, is_unsettled};
use crate::{
    controller::{mounts::MountedExport, view::ClusterView},
    export::FsError,
    model::{
        paths::found::Found,
        quota::wish::{LimitRequest, file_name, wish_folder},
    },
    store::handle::Store,
};

const PAUSE: Duration = Duration::from_secs(10);
/// Every wish is checked after this many pauses, and soon after a volume has gone.
const PAUSES_PER_TIDYING: u32 = 30;
const SETTLING: Duration = Duration::from_secs(1);

pub struct LimitRounds<'a> {
    pub view: &'a ClusterView,
    pub store: &'a Store,
    pub export: &'a MountedExport,
}

impl LimitRounds<'_> {
    /// Without an agent, this costs one lookup in each round.
    pub async fn run(&self) {
        let mut known = None;
        let mut rounds_to_tidying = 0;
        loop {
            self.export.well().await;
            if let Ok(agent) = self.store.limits.agent(Duration::ZERO).await {
                let state = agent.enforcing().is_ok().then(|| agent.check_ready().is_ok());
                if std::mem::replace(&mut known, state) != state {
                    let volumes = self.view.cache.volumes(|volume| self.view.attends(volume));
                    volumes.iter().for_each(|volume| self.export.queues.limits.add(volume.name.clone()));
                }
            }
            if known.is_some() && rounds_to_tidying == 0 {
                match self.tidy().await {
                    Ok(()) => rounds_to_tidying = PAUSES_PER_TIDYING,
                    Err(error) => tracing::warn!(cause = %error, "cannot withdraw the wishes of former volumes"),
                }
            }
            rounds_to_tidying = rounds_to_tidying.saturating_sub(1);
            if timeout(PAUSE, self.export.queues.volume_gone.notified()).await.is_ok() {
                sleep(SETTLING).await;
                rounds_to_tidying = 0;
            }
        }
    }

    async fn is_wanted(&self, wish: &LimitRequest) -> Result<bool, FsError> {
        match wish.is_copy {
            true => Ok(self.store.mount.find(&wish.directory()).await? != Found::Nothing),
            false => Ok(has_volume(self.view, self.store, wish)),
        }
    }

    async fn tidy(&self) -> Result<(), FsError> {
        let store = self.store;
        let names = store.mount.run(|export| export.names_in(&wish_folder())).await?;
        store.records.refresh().await?;
        let live: HashSet<_> =
            store.records.select(is_unsettled).iter().map(|record| file_name(&record.path)).collect();
        for name in names.into_iter().filter(|name| !live.contains(name)) {
            let read = async || {
                let name = name.clone();
                store.mount.run(move |export| export.wish(&name)).await
            };
            let Some(wish) = read().await? else { continue };
            if self.is_wanted(&wish).await? {
                continue;
            }
            let guard = store.lock([wish.directory()]).await;
            if read().await?.as_ref() == Some(&wish) && !self.is_wanted(&wish).await? {
                store.limits.withdraw(&guard, &wish.directory()).await?;
            }
        }
        Ok(())
    }
}
