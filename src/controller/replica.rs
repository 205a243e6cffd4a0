//! What a replica does whether or not it leads: it watches, checks what it depends on, and says what is wrong.

use std::{pin::pin, sync::Arc, time::Duration};

use kube::Api;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::{Settings, view::View};
use crate::{
    cluster::{
        FORBIDDEN,
        access::{self, Needs},
        cache::Cache,
        events::Events,
        incumbent,
    },
    export::Threads,
    model::{
        error::Explain,
        kubernetes::{
            identity::{incumbent_locks, lock_name},
            objects::{Claim, Volume},
        },
        paths::names::volume_name,
        records::record::State,
    },
    telemetry::{
        health::{Area, Health},
        metrics::{Census, Metrics},
    },
};

const REVIEW_PAUSE: Duration = Duration::from_secs(3);
const PROBE_PAUSE: Duration = Duration::from_secs(5);
const PROBE_DEADLINE: Duration = Duration::from_secs(10);
const HERALD_PAUSE: Duration = Duration::from_secs(1);

pub struct Replica {
    pub settings: Settings,
    pub health: Health,
    pub metrics: Arc<Metrics>,
    pub events: Events,
    pub cache: Arc<Cache>,
    /// Present while this replica leads.
    leading: Mutex<Option<View>>,
    /// The export's size and free space.
    space: Mutex<Option<(u64, u64)>>,
}

impl Replica {
    pub fn start(settings: Settings) -> anyhow::Result<Arc<Self>> {
        let Settings { identity, client, namespace, .. } = &settings;
        let (health, cache) = (Health::default(), Arc::new(Cache::new(identity.clone())));
        health.begin(Area::Access);
        health.begin(Area::Export);
        tokio::spawn(cache.clone().follow(client, &health));
        for lock in incumbent_locks(&identity.provisioner, &identity.aliases) {
            tokio::spawn(incumbent::watch_lock(Api::namespaced(client.clone(), namespace), lock, health.clone()));
        }
        let events = Events::start(client.clone(), &identity.provisioner, &settings.replica);
        let (metrics, leading, space) = (Arc::new(Metrics::new()?), Mutex::default(), Mutex::default());
        let replica = Arc::new(Self { settings, health, metrics, events, cache, leading, space });
        let (counted, checked) = (replica.clone(), replica.clone());
        replica.metrics.census.get_or_init(|| Box::new(move || counted.census()));
        tokio::spawn(async move { tokio::join!(checked.review_access(), checked.probe_export(), checked.herald()) });
        Ok(replica)
    }

    pub fn set_leading(&self, view: Option<View>) {
        self.metrics.leader.set(view.is_some().into());
        *self.leading.lock() = view;
    }

    async fn review_access(&self) {
        let Settings { identity, client, namespace, lease_duration, .. } = &self.settings;
        let needs = Needs {
            namespace: namespace.clone(),
            lease: lease_duration.map(|_| lock_name(&identity.provisioner)),
            locks: incumbent_locks(&identity.provisioner, &identity.aliases),
        };
        loop {
            match access::review_self(client, &needs).await {
                Ok(None) => {
                    self.health.report(Area::Access, None);
                    tokio::join!(sleep(REVIEW_PAUSE), FORBIDDEN.notified());
                    continue;
                }
                Ok(Some(lacking)) => {
                    let (missing, remedy) = lacking.split_once('\n').unwrap_or((&lacking, ""));
                    let cause = format!("the provisioner is {missing}. Its log has the role to apply");
                    if self.health.report(Area::Access, Some(cause)) {
                        tracing::error!("to grant the missing access, apply this:\n{remedy}");
                    }
                }
                Err(error) => _ = self.health.report(Area::Access, Some(format!("cannot review our access: {error}"))),
            }
            sleep(REVIEW_PAUSE).await;
        }
    }

    async fn probe_export(&self) {
        let (threads, address, mut known_source) = (Threads::new(1), &self.settings.identity.address, None);
        loop {
            let export = self.settings.export.clone();
            let mut probe = pin!(threads.run(move || export.inspect()));
            let found = match timeout(PROBE_DEADLINE, &mut probe).await {
                Ok(found) => found,
                Err(_) => {
                    let cause = format!("the export {address} does not answer. Work resumes when the server is back");
                    self.health.report(Area::Export, Some(cause));
                    probe.await
                }
            };
            self.health.report(Area::Export, found.as_ref().err().map(|error| error.explain().to_string()));
            *self.space.lock() = found.as_ref().ok().map(|found| (found.size, found.free));
            let source = found.ok().and_then(|found| found.source).filter(|source| !address.is_source(source));
            if source.is_some() && source != known_source {
                let advice = "volumes will be made on the one and mounted from the other, unless both are one export";
                tracing::warn!(mounted = source, settings = %address, advice, "the mount differs from the settings");
                known_source = source;
            }
            sleep(PROBE_PAUSE).await;
        }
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

    /// Tells what waits why no work is done. Without access there may be no leader, so then any replica does.
    async fn herald(&self) {
        loop {
            sleep(HERALD_PAUSE).await;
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
        let records = self.leading.lock().as_ref().map(|view| {
            let in_state = |state| view.ledger.select(|it| it.state == state && view.identity.owns_record(it));
            let mut live = in_state(State::Live);
            // A released volume's claim name may be another's by now.
            live.retain(|record| record.released_at.is_none() && self.cache.volume(&record.pv).is_some());
            (live, in_state(State::Archived))
        });
        Census {
            claims_waiting: self.waiting_claims().len(),
            reclaims_waiting: self.waiting_volumes().len(),
            space: *self.space.lock(),
            export_healthy: self.health.is_well(&Area::Export),
            records,
        }
    }
}
