//! The exports that are mounted here. Each has its own store, threads and queues, so that its trouble is its own.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{mpsc::UnboundedReceiver, watch},
    time::{Instant, sleep, timeout},
};

use super::{queue::ReconcileResult, queues::Queues, view::ClusterView};
use crate::{
    cluster::cache::Cache,
    export::{Export, FsError, WriteGate},
    model::{
        backups::{catalog::Catalog, error::BackupError},
        error::ReconcileError,
        kubernetes::{identity::Identity, objects::Volume},
        paths::{
            export_path::ExportPath,
            exports::{ExportId, Location, NamedExport, Unavailable},
            found::Found,
        },
        records::{
            archive::{is_needed_by, is_wanted_by, may_belong_to},
            record::Record,
        },
    },
    store::{
        handle::Store,
        notice::{Notice, Notifier},
        repository::{BackupSettings, Repository},
    },
    telemetry::{
        health::{Area, Health},
        metrics::StrandedPod,
    },
};

/// How long a command waits for the first look at an export. By then one that hangs is known to.
const PATIENCE: Duration = Duration::from_secs(12);
/// How long after the start of a leadership claims wait for the exports to be read, before they are told why.
const START: Duration = Duration::from_secs(3);

pub struct MountedExport {
    pub view: ClusterView,
    pub health: Health,
    pub queues: Queues,
    own: Arc<Store>,
    /// A draining export may be a serving one under an old address. That one's store then serves both.
    same_as: OnceLock<Arc<Store>>,
    /// It has been compared with the others, and its open cut-overs are known.
    is_open: watch::Sender<bool>,
    /// On a draining export: the directories that have no record, once it has been read.
    pub unrecorded: Mutex<Option<Vec<ExportPath>>>,
    /// The pods whose disk has stopped, at the last look.
    pub stranded: Mutex<Vec<StrandedPod>>,
}

pub struct Mounts {
    pub identity: Arc<Identity>,
    pub cache: Arc<Cache>,
    /// Only the leader has it, and only if backups are on.
    pub repository: Option<Repository>,
    mounted: Vec<MountedExport>,
    began_at: Instant,
}

impl MountedExport {
    fn new(view: ClusterView, health: Health, store: Store, is_open: bool) -> Self {
        Self {
            view,
            health,
            queues: Queues::default(),
            own: Arc::new(store),
            same_as: OnceLock::new(),
            is_open: watch::Sender::new(is_open),
            unrecorded: Mutex::default(),
            stranded: Mutex::default(),
        }
    }

    pub fn named(&self) -> &Arc<NamedExport> {
        &self.view.export
    }

    pub fn id(&self) -> ExportId {
        self.named().id
    }

    pub fn store(&self) -> &Store {
        self.same_as.get().unwrap_or(&self.own)
    }

    pub fn shares_store_with(&self, other: &Self) -> bool {
        std::ptr::eq(self.store(), other.store())
    }

    pub fn is_old_address(&self) -> bool {
        self.same_as.get().is_some()
    }

    pub fn note_same_as(&self, other: &Self) {
        self.same_as.get_or_init(|| other.own.clone());
    }

    pub fn open(&self) {
        self.is_open.send_replace(true);
    }

    /// Ends when its workers may work.
    pub async fn well(&self) {
        drop(self.is_open.subscribe().wait_for(|is_open| *is_open).await);
        self.health.well_for(self.id()).await;
    }

    pub async fn when_well(&self, reconcile: impl Future<Output = ReconcileResult>) -> ReconcileResult {
        self.well().await;
        reconcile.await
    }

    fn unavailable(&self) -> Unavailable {
        let trouble = self.health.trouble_of(self.id()).unwrap_or("it has not been read yet".into());
        Unavailable { export: self.named().clone(), trouble: Some(trouble) }
    }

    /// Whether it can be asked now.
    pub fn check(&self) -> Result<(), Unavailable> {
        let answers = self.health.is_well_in_all(|area: &Area| area.export() == Some(self.id()));
        if answers && *self.is_open.borrow() { Ok(()) } else { Err(self.unavailable()) }
    }

    /// Whether memory knows what is on it. Only we add to that, so it stays true while the export hangs.
    pub fn check_read(&self) -> Result<(), Unavailable> {
        let is_surveyed = !self.named().is_draining() || self.is_old_address() || self.unrecorded.lock().is_some();
        if is_surveyed && self.store().records.cache().is_trusted() { Ok(()) } else { Err(self.unavailable()) }
    }

    /// Runs a call that may hang with the export, and gives it up once the export is known not to answer.
    pub async fn unless_hung<T, E: Into<ReconcileError>>(
        &self,
        call: impl Future<Output = Result<T, E>>,
    ) -> Result<T, ReconcileError> {
        tokio::select! {
            biased;
            trouble = self.health.next_trouble_of(self.id()) => {
                Err(Unavailable { export: self.named().clone(), trouble: Some(trouble) }.into())
            }
            result = Box::pin(call) => result.map_err(Into::into),
        }
    }
}

impl Mounts {
    /// They cannot write, as for a standby or a command.
    pub fn read_only(
        identity: Arc<Identity>,
        cache: Arc<Cache>,
        exports: &[(ExportId, Export)],
        health: &Health,
    ) -> Self {
        let mount = |(id, export): &(ExportId, Export)| {
            let named = identity.exports.get(*id);
            let view = ClusterView { identity: identity.clone(), cache: cache.clone(), export: named.clone() };
            MountedExport::new(
                view,
                health.clone(),
                Store::read_only(identity.clone(), named.clone(), export.clone()),
                true,
            )
        };
        let mounted = exports.iter().map(mount).collect();
        Self { identity, cache, repository: None, mounted, began_at: Instant::now() }
    }

    /// Those of one leadership, each with the notices of its store.
    pub fn for_leader(
        &self,
        gate: &WriteGate,
        backups: Option<&BackupSettings>,
    ) -> (Self, Vec<UnboundedReceiver<Notice>>) {
        let lead = |export: &MountedExport| {
            let (notifier, notices) = Notifier::channel();
            let store = export.own.for_leader(gate.clone(), notifier);
            (MountedExport::new(export.view.clone(), export.health.clone(), store, false), notices)
        };
        let (mounted, notices) = self.mounted.iter().map(lead).unzip();
        let repository = backups.map(|settings| Repository::new(settings.clone(), gate.clone()));
        (
            Self {
                identity: self.identity.clone(),
                cache: self.cache.clone(),
                repository,
                mounted,
                began_at: Instant::now(),
            },
            notices,
        )
    }

    pub fn repository(&self) -> Result<&Repository, BackupError> {
        self.repository.as_ref().ok_or(BackupError::NotSet)
    }

    /// The backups that were last seen.
    pub fn backups(&self) -> Option<Arc<Catalog>> {
        self.repository.as_ref()?.last_seen()
    }

    pub fn iter(&self) -> std::slice::Iter<'_, MountedExport> {
        self.mounted.iter()
    }

    /// Each directory once, whatever its addresses.
    pub fn distinct(&self) -> impl Iterator<Item = &MountedExport> {
        self.iter().filter(|export| !export.is_old_address())
    }

    pub fn serving(&self) -> impl Iterator<Item = &MountedExport> {
        self.iter().filter(|export| !export.named().is_draining())
    }

    /// The exports that may have data, mounted or not, and each directory once.
    pub fn searchable(&self) -> impl Iterator<Item = &Arc<NamedExport>> {
        let is_old_address = |export: &NamedExport| self.get(export.id).is_ok_and(MountedExport::is_old_address);
        self.identity.exports.iter().filter(move |export| !export.is_lost && !is_old_address(export))
    }

    /// The cluster, seen from an export that need not be mounted.
    pub fn view_from(&self, export: ExportId) -> ClusterView {
        let export = self.identity.exports.get(export).clone();
        ClusterView { identity: self.identity.clone(), cache: self.cache.clone(), export }
    }

    pub fn get(&self, export: ExportId) -> Result<&MountedExport, Unavailable> {
        let unmounted = || Unavailable { export: self.identity.exports.get(export).clone(), trouble: None };
        self.iter().find(|mounted| mounted.id() == export).ok_or_else(unmounted)
    }

    /// One that can be asked now. It waits a little for one that is starting.
    pub async fn usable(&self, export: ExportId) -> Result<&MountedExport, Unavailable> {
        let export = self.get(export)?;
        let started = async {
            while export.check().is_err() && export.health.trouble_of(export.id()).is_none() {
                sleep(Duration::from_millis(20)).await;
            }
        };
        drop(timeout(PATIENCE, started).await);
        export.check().map(|()| export)
    }

    /// The export whose workers look after a PV, if it can be asked now.
    pub async fn attending(&self, volume: &Volume) -> Result<&MountedExport, ReconcileError> {
        Ok(self.usable(volume.attended_by(&self.identity.exports)).await?)
    }

    /// Rule 17: a claim that waits for this archive of an export, or that lacks its own directory and may have no other
    /// data. One whose export cannot be asked may lack it.
    pub async fn claim_in_need_of(
        &self,
        export: &MountedExport,
        archive: &Record,
    ) -> Result<Option<Arc<str>>, FsError> {
        for claim in self.cache.claims(|claim| is_wanted_by(archive, claim) || may_belong_to(archive, claim)) {
            let volume = export.view.volume_bound_to(&claim);
            let located =
                |it: Arc<Volume>| it.locate_of_any_driver(&self.identity.exports).ok().or(it.holds.first().cloned());
            let found = match volume.and_then(located) {
                None => None,
                Some(at) if at.export == export.id() => Some(export.store().mount.find(&at.path).await?),
                Some(at) => Some(self.find(&at).await.unwrap_or(Found::Nothing)),
            };
            if is_needed_by(archive, &claim, found.map(|found| matches!(found, Found::Directory { .. }))) {
                return Ok(Some(claim.id.key()));
            }
        }
        Ok(None)
    }

    async fn find(&self, location: &Location) -> Result<Found, ReconcileError> {
        let export = self.usable(location.export).await?;
        export.unless_hung(export.store().mount.find(&location.path)).await
    }

    /// Ends when each export has been read or is known to fail, or the start is over.
    pub async fn await_start(&self) {
        let is_starting = |it: &MountedExport| it.check_read().is_err() && it.health.trouble_of(it.id()).is_none();
        while self.began_at.elapsed() < START && self.iter().any(is_starting) {
            sleep(Duration::from_millis(20)).await;
        }
    }
}
