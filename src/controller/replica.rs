//! What a replica does whether or not it leads: it watches, checks what it depends on, and says what is wrong.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::future::join_all;
use kube::Api;
use parking_lot::Mutex;
use tokio::{net::UnixListener, sync::watch, time::sleep};

use super::{
    backups,
    commands::{self, Answerer, Role},
    limits::census::limit_census,
    mounts::{MountedExport, Mounts},
    open_cut_overs::OpenCutOvers,
    scheduler::ages,
    settings::Settings,
    view::export_of_claim,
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
        backups::catalog::Catalog,
        commands::protocol::BackupStatus,
        kubernetes::{
            identity::{incumbent_locks, lock_name},
            objects::{Claim, Volume},
        },
        paths::{
            exports::{ExportId, NamedExport},
            names::volume_name,
        },
        records::record::State,
        snapshots::schedule::Scheduled,
        space::Space,
    },
    store::health::probe,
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
    leading: Mutex<Option<Arc<Mounts>>>,
    /// Of each export. It is absent while that does not answer.
    spaces: Vec<watch::Sender<Option<Space>>>,
    pub commands: Option<UnixListener>,
}

impl Replica {
    pub fn start(settings: Settings) -> anyhow::Result<Arc<Self>> {
        let Settings { identity, client, namespace, .. } = &settings;
        let health = Health::new(&identity.exports);
        let cache = Arc::new(Cache::new(identity.clone()));
        health.begin(Area::Access);
        settings.exports.iter().for_each(|(id, _)| health.begin(Area::Export(*id)));
        let events = Events::start(client.clone(), &identity.provisioner, &settings.replica);
        tokio::spawn(cache.clone().follow(client, &health, events.clone()));
        for lock in incumbent_locks(&identity.provisioner, &identity.aliases) {
            tokio::spawn(incumbent::watch_lock(Api::namespaced(client.clone(), namespace), lock, health.clone()));
        }
        let metrics = Arc::new(Metrics::new()?);
        let replica = Arc::new(Self {
            commands: commands::listen(&settings.socket),
            spaces: identity.exports.iter().map(|_| watch::Sender::default()).collect(),
            settings,
            health,
            metrics,
            events,
            cache,
            cut_overs: OpenCutOvers::default(),
            leading: Mutex::default(),
        });
        let counted = replica.clone();
        replica.metrics.census.get_or_init(|| Box::new(move || counted.census()));
        let checked = replica.clone();
        tokio::spawn(async move {
            tokio::join!(checked.review_access(), checked.probe_exports(), checked.report_blocked())
        });
        Ok(replica)
    }

    pub fn set_leading(&self, leading: Option<Arc<Mounts>>) {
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

    pub fn space_of(&self, export: ExportId) -> watch::Receiver<Option<Space>> {
        self.spaces[export.0].subscribe()
    }

    async fn probe_exports(&self) {
        let Settings { exports, identity, .. } = &self.settings;
        let probes = exports.iter().map(|(id, export)| {
            probe(export, identity.exports.get(*id), &self.health, |space| _ = self.spaces[id.0].send_replace(space))
        });
        join_all(probes).await;
    }

    /// Each with the export that it waits for.
    fn waiting_claims(&self) -> Vec<(ExportId, Arc<Claim>)> {
        let claims = self.cache.claims(|claim| {
            let Some(request) = claim.request.as_ref().filter(|_| !claim.terminating) else { return false };
            self.settings.identity.answers_to(&request.provisioner)
                && self.cache.volume(&volume_name(&claim.id.uid)).is_none()
                && (request.node_selected || !self.cache.class(&request.class).is_some_and(|it| it.waits_for_consumer))
        });
        claims.into_iter().map(|claim| (export_of_claim(&self.settings.identity, &self.cache, &claim), claim)).collect()
    }

    fn waiting_volumes(&self) -> Vec<(ExportId, Arc<Volume>)> {
        let identity = &self.settings.identity;
        let volumes = self.cache.volumes(|volume| volume.is_due() && identity.owns_volume(volume));
        volumes.into_iter().map(|volume| (volume.attended_by(&identity.exports), volume)).collect()
    }

    /// Tells the waiting claims and volumes why no work is done. The leader does that, unless access is missing:
    /// then there may be no leader, so every replica does.
    async fn report_blocked(&self) {
        loop {
            sleep(REPORT_PAUSE).await;
            let leads = self.leading.lock().is_some();
            let worth_telling = |(area, _): &(Area, String)| match area {
                Area::Access => true,
                Area::Export(_) | Area::Overlap(_) | Area::Incumbent(_) => leads,
                Area::Lease | Area::Watch(_) => false,
            };
            let troubles: Vec<_> = self.health.troubles().into_iter().filter(worth_telling).collect();
            if troubles.is_empty() {
                continue;
            }
            let cause_for =
                |export| troubles.iter().find(|(area, _)| area.affects(export) && !self.health.is_well(area));
            for (export, claim) in self.waiting_claims() {
                if let Some((_, cause)) = cause_for(export) {
                    self.events.warn(&claim.id, "ProvisioningFailed", cause).await;
                }
            }
            for (export, volume) in self.waiting_volumes() {
                if let Some((_, cause)) = cause_for(export) {
                    self.events.warn(&*volume, "VolumeFailedDelete", cause).await;
                }
            }
        }
    }

    fn census(&self) -> (Vec<Census>, Option<BackupStatus>) {
        let leading = self.leading.lock().clone();
        let (claims, volumes) = (self.waiting_claims(), self.waiting_volumes());
        let catalog = leading.as_ref().and_then(|mounts| mounts.backups());
        let count = |export: &Arc<NamedExport>| {
            let id = export.id;
            let led = leading.as_ref().and_then(|mounts| mounts.distinct().find(|mounted| mounted.id() == id));
            Census {
                export: export.name.clone(),
                claims_waiting: claims.iter().filter(|(of, _)| *of == id).count(),
                reclaims_waiting: volumes.iter().filter(|(of, _)| *of == id).count(),
                space: *self.spaces[id.0].borrow(),
                export_healthy: export.mount_path.is_some()
                    && self.health.is_well_in_all(|area| area.export() == Some(id)),
                ..led.map(|export| leaders_census(export, catalog.as_deref())).unwrap_or_default()
            }
        };
        let exports = self.settings.identity.exports.iter().filter(|export| !export.is_lost);
        (exports.map(count).collect(), leading.as_deref().and_then(backups::status))
    }
}

fn leaders_census(export: &MountedExport, backups: Option<&Catalog>) -> Census {
    let (view, store) = (&export.view, export.store());
    let in_state = |state| store.records.select(|it| it.state == state && view.identity.owns_record(it));
    let mut live = in_state(State::Live);
    // A released volume's claim name may be another's by now.
    live.retain(|record| record.released_at.is_none() && view.has_volume_of(record));
    let (quota_agent_ready, limited) = limit_census(view, store);
    let snapshots = || store.snapshots.all(None).iter().filter(|snapshot| snapshot.is_ours(&view.identity)).count();
    Census {
        quota_agent_ready,
        limited,
        stranded: export.stranded.lock().clone(),
        records: Some((live, in_state(State::Archived))),
        snapshots: store
            .snapshots
            .is_loaded()
            .then(|| (snapshots(), ages(Scheduled::Snapshots, view, store, |it| store.snapshots.of_volume(&it.name)))),
        backups: backups.map(|catalog| backups::ages(export, catalog)).unwrap_or_default(),
        ..Census::default()
    }
}
