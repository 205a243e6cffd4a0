//! What the cluster and the export say together. It only reads, so commands use it too.

use std::{collections::BTreeSet, sync::Arc};

use tokio::sync::Mutex;

use super::ledger::Ledger;
use crate::{
    cluster::cache::Cache,
    export::{Export, FsError, Threads},
    model::{
        kubernetes::{
            identity::Identity,
            objects::{Claim, Class, Volume},
        },
        paths::{export_path::ExportPath, found::Found},
        records::{
            holder::{self, Holder},
            record::{Record, RecordKey},
        },
    },
};

const THREADS: usize = 32;

#[derive(Clone)]
pub struct View {
    pub identity: Arc<Identity>,
    pub cache: Arc<Cache>,
    pub ledger: Arc<Ledger>,
    pub export: Export,
    threads: Threads,
    scanning: Arc<Mutex<()>>,
}

impl View {
    pub fn new(identity: Identity, cache: Arc<Cache>, export: Export) -> Self {
        let (ledger, scanning) = Default::default();
        Self { identity: Arc::new(identity), cache, ledger, export, threads: Threads::new(THREADS), scanning }
    }

    pub fn through(&self, export: Export) -> Self {
        Self { export, ..self.clone() }
    }

    pub async fn on_export<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Export) -> Result<T, FsError> + Send + 'static,
    ) -> Result<T, FsError> {
        let export = self.export.clone();
        self.threads.run(move || call(&export)).await
    }

    pub async fn find(&self, path: &ExportPath) -> Result<Found, FsError> {
        let path = path.clone();
        self.on_export(move |export| export.find(&path)).await
    }

    pub fn shown(&self, path: &ExportPath) -> String {
        self.identity.address.server_path(path)
    }

    /// Ends after a scan that began after the call. Callers that wait together share one.
    pub async fn refresh_records(&self) -> Result<(), FsError> {
        let (begun_before, _) = self.ledger.scans();
        let _turn = self.scanning.lock().await;
        if self.ledger.scans().1 > begun_before {
            return Ok(());
        }
        let (ledger, identity) = (self.ledger.clone(), self.identity.clone());
        self.on_export(move |export| ledger.scan(export, &identity)).await
    }

    /// Where this cluster keeps a PV's record.
    pub fn key_of(&self, pv: &Arc<str>) -> RecordKey {
        RecordKey::new(&self.identity.cluster, pv)
    }

    /// The records that former clusters of ours have of a PV.
    pub fn former_records(&self, pv: &Arc<str>) -> impl Iterator<Item = Arc<Record>> {
        let keys = self.identity.former_clusters.iter().map(|former| RecordKey::new(&former.as_str().into(), pv));
        keys.filter_map(|key| self.ledger.get(&key)).filter(|record| self.identity.owns_record(record))
    }

    pub fn record_of(&self, pv: &Arc<str>) -> Option<Arc<Record>> {
        self.ledger.get(&self.key_of(pv)).or_else(|| self.former_records(pv).next())
    }

    /// The live class of that name, if it is ours.
    pub fn own_class(&self, name: &str) -> Option<Arc<Class>> {
        self.cache.class(name).filter(|class| self.identity.owns_class(class))
    }

    pub fn volume_bound_to(&self, claim: &Claim) -> Option<Arc<Volume>> {
        self.cache.volume(claim.volume.as_deref()?).filter(|volume| volume.bound_claim() == Some(&claim.id))
    }

    pub fn has_living_claim(&self, volume: &Volume) -> bool {
        volume.bound_claim().is_some_and(|claim| self.cache.living_claim(claim).is_some())
    }

    /// Until the export has the record, a crash could make us reclaim the path again, so it is not free.
    fn has_reclaimed(&self, volume: &Volume) -> bool {
        let recorded = || self.ledger.saved(&self.key_of(&volume.name)).is_some_and(|it| it.has_reclaimed(volume));
        self.identity.owns_volume(volume) && (volume.is_finished() || recorded())
    }

    /// Who is at, above or inside a path, apart from the volume named `except`.
    pub async fn holders(&self, path: &ExportPath, except: &str) -> Result<Vec<Holder>, FsError> {
        let near = self.cache.volumes_near(path);
        let holding = near.iter().filter(|volume| *volume.name != *except && !self.has_reclaimed(volume));
        let volumes: Vec<_> =
            holding.filter_map(|it| Holder::of_volume(it, &self.identity, self.has_living_claim(it))).collect();
        let (count, records) = (volumes.len(), self.ledger.near(path));
        let mut holders = holder::merge(volumes, records.iter().map(|record| &**record), &self.identity, except);
        // PVs come first. A record holds only while its directory exists.
        let recorded = holders.split_off(count);
        let mut existing = BTreeSet::new();
        for place in recorded.iter().map(|holder| &holder.path).collect::<BTreeSet<_>>() {
            if self.find(place).await? != Found::Nothing {
                existing.insert(place.clone());
            }
        }
        holders.extend(recorded.into_iter().filter(|holder| existing.contains(&holder.path)));
        Ok(holders)
    }
}
