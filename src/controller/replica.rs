//! What a replica does whether or not it leads: it watches, checks what it depends on, and says what is wrong.

use std::{convert::Infallible, sync::Arc, time::Duration};

use kube::Api;
use parking_lot::Mutex;
use tokio::{net::UnixListener, sync::watch, time::sleep};

use super::{
    commands::{self, Answerer, Role},
    cut_over::open::OpenCutOvers,
    limits::census::limit_census,
    settings::Settings,
    snapshots::schedule::ages,
    view::ClusterView,
};
use crate::{
    cluster::{
        FORBIDDEN,
        access::{self, Needs},
        cache::Cache,
        events::Events,
        incumbent,
    },
    model::{
        kubernetes::{
            identity::{incumbent_locks, lock_name},
            objects::{Claim, Volume},
        },
        paths::names::volume_name,
        records::record::State,
        space::Space,
    },
    store::{handle::Store, health::probe},
    telemetry::{
        health::{Area, Health},
        metrics::{Census, Metrics},
    },
};

const REVIEW_PAUSE: Duration = Duration::from_secs(3);
const REPORT_PAUSE: Duration = Duration::from_secs(1);

pub struct Replica {
    pub settings: Settings,
    pub health: Health,
    pub metrics: Arc<Metrics>,
    pub events: Events,
    pub cache: Arc<Cache>,
    pub cut_overs: OpenCutOvers,
    /// Present while this replica leads.
    leading: Mutex<Option<(ClusterView, Arc<Store>)>>,
    /// Absent while the export does not answer.
    pub space: watch::Sender<Option<Space>>,
    pub commands: Option<UnixListener>,
}

impl Replica {
    pub fn start(settings: Settings) -> anyhow::Result<Arc<Self>> {
        let Settings { identity, client, namespace, .. } = &settings;
        let health = Health::default();
        let cache = Arc::new(Cache::new(identity.clone()));
        health.begin(Area::Access);
        health.begin(Area::Export);
        let events = Events::start(client.clone(), &identity.provisioner, &settings.replica);
        tokio::spawn(cache.clone().follow(client, &health, events.clone()));
        for lock in incumbent_locks(&identity.provisioner, &identity.aliases) {
            tokio::spawn(incumbent::watch_lock(Api::namespaced(client.clone(), namespace), lock, health.clone()));
        }
        let metrics = Arc::new(Metrics::new()?);
        let replica = Arc::new(Self {
            commands: commands::listen(&settings.socket),
            settings,
            health,
            metrics,
            events,
            cache,
            cut_overs: OpenCutOvers::default(),
            leading: Mutex::default(),
            space: watch::Sender::default(),
        });
        let counted = replica.clone();
        replica.metrics.census.get_or_init(|| Box::new(move || counted.census()));
        let checked = replica.clone();
        tokio::spawn(
            async move { tokio::join!(checked.review_access(), checked.probe_export(), checked.report_blocked()) },
        );
        Ok(replica)
    }

    pub fn set_leading(&self, leading: Option<(ClusterView, Arc<Store>)>) {
        self.metrics.leader.set(leading.is_some().into());
        *self.leading.lock() = leading;
    }

    pub async fn answer_commands(&self, role: Role<'_>) -> Infallible {
        let answerer = Answerer { role, health: &self.health };
        commands::serve(self.commands.as_ref(), async |request, replies| answerer.answer(request, replies).await).await
    }

    async fn review_access(&self) {
        let Settings { identity, client, namespace, lease_duration, .. } = &self.settings;
        let needs = Needs {
            namespace: namespace.clone(),
            lease: lease_duration.map(|_| lock_name(&identity.provisioner)),
            locks: incumbent_locks(&identity.provisioner, &identity.aliases),
        };
        loop {
            match access::review(client, &needs, None).await {
                Ok(None) => {
                    self.health.report(Area::Access, None);
                    tokio::join!(sleep(REVIEW_PAUSE), FORBIDDEN.notified());
                    continue;
                }
                Ok(Some(missing)) => {
                    let remedy = missing.remedy(access::own_account(client).await.as_ref());
                    let cause =
                        format!("the provisioner is {}. Apply the role that its log prints", missing.describe());
                    if self.health.report(Area::Access, Some(cause)) {
                        tracing::error!("to grant the missing access, apply this:\n{remedy}");
                    }
                }
                Err(error) => {
                    _ = self
                        .health
                        .report(Area::Access, Some(format!("cannot review the provisioner's access: {error}")))
                }
            }
            sleep(REVIEW_PAUSE).await;
        }
    }

    async fn probe_export(&self) {
        let Settings { export, identity, .. } = &self.settings;
        probe(export, &identity.address, &self.health, |space| _ = self.space.send_replace(space)).await;
    }

    fn waiting_claims(&self) -> Vec<Arc<Claim>> {
        self.cache.claims(|claim| {
            let Some(request) = claim.request.as_ref().filter(|_| !claim.terminating) else { return false };
            self.settings.identity.answers_to(&request.provisioner)
                && self.cache.volume(&volume_name(&claim.id.uid)).is_none()
                && (request.node_selected || !self.cache.class(&request.class).is_some_and(|it| it.waits_for_consumer))
        })
    }

    fn waiting_volumes(&self) -> Vec<Arc<Volume>> {
        self.cache.volumes(|volume| volume.is_due() && self.settings.identity.owns_volume(volume))
    }

    /// Tells the waiting claims and volumes why no work is done. The leader does that, unless access is missing:
    /// then there may be no leader, so every replica does.
    async fn report_blocked(&self) {
        loop {
            sleep(REPORT_PAUSE).await;
            let leads = self.leading.lock().is_some();
            let worth_telling = |(area, _): &(Area, String)| match area {
                Area::Access => true,
                Area::Export | Area::Incumbent(_) => leads,
                Area::Lease | Area::Watch(_) => false,
            };
            let Some((area, cause)) = self.health.troubles().into_iter().find(worth_telling) else { continue };
            for claim in self.waiting_claims() {
                if !self.health.is_well(&area) {
                    self.events.warn(&claim.id, "ProvisioningFailed", &cause).await;
                }
            }
            for volume in self.waiting_volumes() {
                if !self.health.is_well(&area) {
                    self.events.warn(&*volume, "VolumeFailedDelete", &cause).await;
                }
            }
        }
    }

    fn census(&self) -> Census {
        let records = self.leading.lock().as_ref().map(|(_, store)| {
            let in_state =
                |state| store.records.select(|it| it.state == state && store.records.identity().owns_record(it));
            let mut live = in_state(State::Live);
            // A released volume's claim name may be another's by now.
            live.retain(|record| record.released_at.is_none() && self.cache.volume(&record.pv).is_some());
            (live, in_state(State::Archived))
        });
        let (quota_agent_ready, limited) =
            self.leading.lock().as_ref().map(|(view, store)| limit_census(view, store)).unwrap_or_default();
        Census {
            quota_agent_ready,
            limited,
            claims_waiting: self.waiting_claims().len(),
            reclaims_waiting: self.waiting_volumes().len(),
            space: *self.space.borrow(),
            export_healthy: self.health.is_well(&Area::Export),
            records,
            snapshots: self.leading.lock().as_ref().filter(|(_, store)| store.snapshots.is_loaded()).map(
                |(view, store)| {
                    let count =
                        store.snapshots.all(None).iter().filter(|snapshot| snapshot.is_ours(&view.identity)).count();
                    (count, ages(view, store))
                },
            ),
        }
    }
}
