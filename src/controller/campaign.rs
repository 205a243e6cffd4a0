//! Campaigns for the Lease, and does the leader's work while it holds it.

use std::{sync::Arc, time::Duration};

use futures::future::{join_all, select_all};
use kube::Api;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    time::{sleep, timeout},
};

use super::{
    commands::Role,
    leader::lead,
    mounts::{MountedExport, Mounts},
    replica::Replica,
    settings::Settings,
};
use crate::{
    cluster::{
        self,
        election::{Election, Ending, LeaseGuard},
    },
    model::kubernetes::identity::{Identity, lock_name},
    telemetry::{health::Area, http},
};

const STANDBY_REFRESH: Duration = Duration::from_secs(30);
/// How long each step of a shutdown or a handover may take.
const PATIENCE: Duration = Duration::from_millis(500);

struct Candidate {
    replica: Arc<Replica>,
    election: Option<Election>,
    lease_guard: Option<LeaseGuard>,
}

/// Releases the Lease once our work has stopped. A write that hangs may yet be carried out, so then the Lease is left
/// to expire.
async fn give_up(election: &mut Election, settings: &Settings) {
    // Nothing is erased on a draining export, whose server may well be dying.
    let serving = settings.exports.iter().filter(|(id, _)| !settings.identity.exports.get(*id).is_draining());
    if timeout(PATIENCE, join_all(serving.map(|(_, export)| export.settled()))).await.is_ok()
        && !matches!(timeout(PATIENCE * 4, election.release()).await, Ok(Ok(())))
    {
        tracing::warn!("cannot release the Lease");
    }
    election.disown();
}

impl Candidate {
    fn new(replica: Arc<Replica>) -> Self {
        let Settings { identity, client, namespace, replica: holder, lease_duration, .. } = &replica.settings;
        let election = lease_duration.map(|duration| {
            replica.health.begin(Area::Lease);
            let api = Api::namespaced(client.clone(), namespace);
            Election::new(api, lock_name(&identity.provisioner), holder.clone(), duration, replica.health.clone())
        });
        Self { replica, election, lease_guard: None }
    }

    async fn identity(&self) -> Arc<Identity> {
        let Replica { settings, health, .. } = &*self.replica;
        loop {
            health.well_in(&Area::Access).await;
            match cluster::cluster_id(&settings.client).await {
                Ok(cluster) => return Arc::new(Identity { cluster, ..settings.identity.clone() }),
                Err(error) => tracing::warn!(%error, "cannot read the cluster's id"),
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    async fn serve(&mut self) {
        let identity = tokio::select! {
            identity = self.identity() => identity,
            never = self.replica.answer_commands(Role::Starting) => match never {},
        };
        let replica = &self.replica;
        tracing::info!(cluster = &*identity.cluster, export = %identity.exports.default().address, "started");
        let mounts =
            Arc::new(Mounts::read_only(identity, replica.cache.clone(), &replica.settings.exports, &replica.health));
        let keep_warm = async |export: &MountedExport| loop {
            replica.health.well_in(&Area::Export(export.id())).await;
            // The leader reports what cannot be read.
            drop(export.store().records.refresh().await);
            sleep(STANDBY_REFRESH).await;
        };
        loop {
            let lease_guard = match &mut self.election {
                Some(election) => tokio::select! {
                    lease_guard = election.campaign() => lease_guard,
                    (never, ..) = select_all(mounts.iter().map(|export| Box::pin(keep_warm(export)))) => never,
                    never = replica.answer_commands(Role::Reader(&mounts)) => match never {},
                },
                None => LeaseGuard::unlimited(),
            };
            self.lease_guard = Some(lease_guard.clone());
            replica.set_leading(Some(mounts.clone()));
            tracing::info!("leading");
            let keep = async {
                match &mut self.election {
                    Some(election) => election.keep(&lease_guard).await,
                    None => std::future::pending().await,
                }
            };
            let ending = tokio::select! {
                biased;
                ending = keep => ending,
                () = lead(replica, &mounts, &lease_guard) => Ending::Lost,
            };
            lease_guard.end();
            mounts.iter().for_each(|export| export.store().records.distrust());
            replica.set_leading(None);
            match (ending, &mut self.election) {
                (Ending::HandOver, Some(election)) => {
                    tracing::warn!("stepping down for a replica whose export works");
                    give_up(election, &replica.settings).await;
                }
                _ => tracing::warn!("lost the Lease"),
            }
        }
    }

    async fn retire(self) {
        if let Some(lease_guard) = self.lease_guard {
            lease_guard.end();
            if let Some(mut election) = self.election {
                give_up(&mut election, &self.replica.settings).await;
            }
        }
        drop(timeout(PATIENCE, self.replica.events.flush()).await);
    }
}

/// Ends at SIGTERM or SIGINT.
pub async fn run(settings: Settings, listener: TcpListener) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let replica = Replica::start(settings)?;
    let mut candidate = Candidate::new(replica.clone());
    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        replica.cut_overs.wind_down().await;
    };
    tokio::select! {
        served = http::serve(listener, replica.health.clone(), replica.metrics.clone()) => served?,
        () = candidate.serve() => {}
        () = stop => {}
    }
    tracing::info!("stopping");
    candidate.retire().await;
    Ok(())
}
