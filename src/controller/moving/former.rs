//! The export that is being left. It has its own store, threads and health, so that its hanging holds up nothing else.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::{
    controller::view::ClusterView,
    export::{Export, FsError, WriteGate},
    model::{
        error::ReconcileError,
        kubernetes::objects::Volume,
        moving::{error::MoveError, records::stale},
        paths::export_path::ExportPath,
        records::record::{Record, State},
    },
    store::{handle::Store, health::probe, notice::Notifier},
    telemetry::health::{Area, Health},
};

const PAUSE: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_secs(2);
/// How long a command waits for the first look at it.
const PATIENCE: Duration = Duration::from_secs(12);

/// How the former export is reached.
#[derive(Clone, Copy)]
pub enum Reach<'a> {
    Unmounted,
    /// It is the new export under another address, so that store serves both.
    Same,
    Apart(&'a Store),
}

#[derive(Default)]
struct Knowledge {
    is_same: Option<bool>,
    /// The directories that have no record, once the export has been read.
    unrecorded: Option<Vec<ExportPath>>,
    trouble: Option<String>,
}

pub struct Former<'a> {
    /// The cluster, with the former export's address as ours.
    pub view: ClusterView,
    pub new_view: &'a ClusterView,
    pub new_store: &'a Store,
    mounted: Option<Store>,
    health: Health,
    known: Mutex<Knowledge>,
}

impl<'a> Former<'a> {
    pub fn new(
        new_view: &'a ClusterView,
        new_store: &'a Store,
        export: Option<&Export>,
        gate: &WriteGate,
    ) -> Option<Self> {
        let identity = Arc::new(new_view.identity.on_former_export()?);
        let store = |export: &Export| {
            Store::read_only(identity.clone(), export.clone()).for_leader(gate.unawaited(), Notifier::default())
        };
        let health = Health::default();
        health.begin(Area::Export);
        Some(Self {
            mounted: export.map(store),
            view: ClusterView { identity, cache: new_view.cache.clone() },
            new_view,
            new_store,
            health,
            known: Mutex::default(),
        })
    }

    pub fn is_mounted(&self) -> bool {
        self.mounted.is_some()
    }

    pub fn has(&self, volume: &Volume) -> bool {
        volume.is_on_former_export(&self.new_view.identity.address)
    }

    /// What is known of it, whether or not it answers now. `None` until it has been read once.
    pub fn last_reach(&self) -> Option<Reach<'_>> {
        let Some(store) = &self.mounted else { return Some(Reach::Unmounted) };
        let known = self.known.lock();
        if known.is_same? { Some(Reach::Same) } else { known.unrecorded.is_some().then_some(Reach::Apart(store)) }
    }

    pub fn unavailable(&self) -> MoveError {
        let trouble = self.health.troubles().into_iter().map(|(_, cause)| cause).next();
        MoveError::Unavailable(
            trouble.or_else(|| self.known.lock().trouble.clone()).unwrap_or("it has not answered yet".into()),
        )
    }

    pub fn reach(&self) -> Result<Reach<'_>, MoveError> {
        let is_usable = |reach: &Reach| !matches!(reach, Reach::Apart(_)) || self.health.is_well(&Area::Export);
        self.last_reach().filter(is_usable).ok_or_else(|| self.unavailable())
    }

    /// Whether its first look is still under way, and nothing has gone wrong with it.
    pub fn is_starting(&self) -> bool {
        self.last_reach().is_none() && self.health.troubles().is_empty() && self.known.lock().trouble.is_none()
    }

    pub async fn await_reach(&self) -> Result<Reach<'_>, MoveError> {
        let started = async {
            while self.is_starting() {
                sleep(Duration::from_millis(50)).await;
            }
        };
        drop(timeout(PATIENCE, started).await);
        self.reach()
    }

    /// Runs a call that may hang with the export, and gives it up once the export is known not to answer.
    pub async fn unless_hung<T, E: Into<ReconcileError>>(
        &self,
        call: impl Future<Output = Result<T, E>>,
    ) -> Result<T, ReconcileError> {
        let hung = async {
            while self.health.troubles().is_empty() {
                self.health.changed().await;
            }
        };
        tokio::select! {
            result = call => result.map_err(Into::into),
            () = hung => Err(self.unavailable().into()),
        }
    }

    pub fn unrecorded(&self) -> Vec<ExportPath> {
        self.known.lock().unrecorded.clone().unwrap_or_default()
    }

    pub async fn run(&self) {
        let Some(store) = &self.mounted else { return };
        let look_after = async {
            loop {
                self.health.well().await;
                let trouble = self.look(store).await.err().map(|error| error.to_string());
                let pause = if trouble.is_some() { RETRY_PAUSE } else { PAUSE };
                if let Some(cause) = trouble.as_ref().filter(|_| trouble != self.known.lock().trouble) {
                    tracing::warn!(cause, "cannot look after the former export");
                }
                self.known.lock().trouble = trouble;
                sleep(pause).await;
            }
        };
        tokio::join!(probe(&store.mount.export, &self.view.identity.address, &self.health, |_| {}), look_after);
    }

    async fn look(&self, store: &Store) -> Result<(), ReconcileError> {
        if self.known.lock().is_same.is_none() {
            let new = self.new_store.mount.export.clone();
            let is_same = store.mount.run(move |former| new.is_same_as(&ExportPath::default(), former)).await?;
            tracing::info!(former = %self.view.identity.address, is_same_export = is_same, "found the former export");
            self.known.lock().is_same = Some(is_same);
        }
        match self.last_reach() {
            Some(Reach::Same) => return Ok(()),
            None => drop(self.survey(store).await?),
            Some(_) => store.records.refresh().await?,
        }
        // A leader may have died between a cut-over and these records.
        let has_moved = |record: &Record| {
            let is_here = |volume: Arc<Volume>| {
                volume.locate(&self.new_view.identity.address).is_ok_and(|path| path == record.path)
            };
            // Each cut-over gives the PV another UID, so this is a later life of the volume and not a copied record.
            let has_ended_here = |ours: Arc<Record>| {
                !ours.is_stale && !matches!(ours.state, State::Creating | State::Live) && ours.pv_uid != record.pv_uid
            };
            let ours = || self.new_store.records.get(&record.key());
            self.view.identity.owns_record(record)
                && self.view.cache.volume(&record.pv).map_or_else(|| ours().is_some_and(has_ended_here), is_here)
        };
        self.new_store.records.load().await?;
        for record in store.records.select(|record| record.state == State::Live && has_moved(record)) {
            self.mark_stale(store, &record.path, Vec::new()).await?;
        }
        let unsaved: Vec<_> = store.records.cache().unsaved().keys().cloned().collect();
        for key in unsaved {
            store.records.flush(&key).await?;
        }
        Ok(())
    }

    /// Reads all that is on it. Returns what is neither a directory nor inside one that has been found.
    pub async fn survey(&self, store: &Store) -> Result<Vec<ExportPath>, FsError> {
        store.records.refresh().await?;
        store.snapshots.reread_all().await?;
        let directories = |store: &Store| store.records.select(|_| true).into_iter().map(|record| record.directory());
        let mut explained: BTreeSet<_> = directories(store).collect();
        explained.extend(
            self.view.cache.volumes(|volume| self.has(volume)).iter().filter_map(|volume| volume.holds.clone()),
        );
        let new = &self.new_view.identity.address;
        explained.extend(self.view.identity.address.locate(&new.server, &new.path));
        // A folder that has volumes on the new export cannot come as a whole, but what is in it can.
        let in_use: Vec<_> = directories(self.new_store).collect();
        let parents = explained.iter().chain(&in_use).flat_map(ExportPath::ancestors).collect();
        let (unrecorded, files) = store.mount.run(move |export| export.strays_and_files(&explained, &parents)).await?;
        self.known.lock().unrecorded = Some(unrecorded);
        Ok(files)
    }

    /// Says in our records at and inside `top` that their data has moved. `unrecorded` are for what has none.
    pub async fn mark_stale(
        &self,
        store: &Store,
        top: &ExportPath,
        unrecorded: Vec<Record>,
    ) -> Result<(), ReconcileError> {
        let guard = store.lock([top.clone()]).await;
        self.known.lock().unrecorded.iter_mut().for_each(|paths| paths.retain(|path| !top.contains(path)));
        let mut records =
            if top.is_root() { store.records.select(|it| it.path.is_root()) } else { store.records.near(top) };
        records.retain(|it| !it.is_stale && top.contains(&it.directory()) && self.view.identity.owns_record(it));
        // The volumes come last, since it is by them that an interrupted marking is found.
        records.sort_by_key(|record| record.state == State::Live);
        let lacking = unrecorded.into_iter().filter(|record| store.records.get(&record.key()).is_none());
        for record in Vec::from_iter(lacking).iter().chain(records.iter().map(|record| &**record)) {
            store.records.save_eventually(&guard, stale(record)).await?;
        }
        Ok(())
    }
}
