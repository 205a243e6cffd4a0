//! Questions about the cluster that the cache can answer. It only reads, so commands use it too.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;

use crate::{
    cluster::cache::Cache,
    export::FsError,
    model::{
        kubernetes::{
            identity::Identity,
            objects::{Claim, Class, Volume},
        },
        paths::{export_path::ExportPath, found::Found},
        reclaim::error::ReclaimError,
        records::{
            archive::{is_wanted_by, may_belong_to},
            holder::{self, Holder},
            record::Record,
        },
        settings::parameters::enforces_size,
    },
    store::{handle::Store, holders::with_recorded},
};

const LIST_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct ClusterView {
    pub identity: Arc<Identity>,
    pub cache: Arc<Cache>,
}

impl ClusterView {
    /// The live class of that name, if it is ours.
    pub fn own_class(&self, name: &str) -> Option<Arc<Class>> {
        self.cache.class(name).filter(|class| self.identity.owns_class(class))
    }

    /// The `enforceSize` of the live class. A value that cannot be read changes no limit.
    pub fn enforces_size(&self, class: &str) -> Option<bool> {
        enforces_size(&*self.own_class(class)?).ok()?
    }

    pub fn volume_bound_to(&self, claim: &Claim) -> Option<Arc<Volume>> {
        self.cache.volume(claim.volume.as_deref()?).filter(|volume| volume.bound_claim() == Some(&claim.id))
    }

    /// The name of the node plugin that this install has had, if the claim needs it and it is gone.
    pub fn driver_missed_by(&self, claim: &Claim) -> Option<String> {
        let volume = match (&claim.volume, &claim.request) {
            (Some(name), _) => self.cache.volume(name),
            (None, Some(request)) if !self.identity.answers_to(&request.provisioner) => {
                self.cache.volumes(|volume| self.identity.missing_driver(volume) == Some(&request.provisioner)).pop()
            }
            (None, _) => None,
        }?;
        self.identity.missing_driver(&volume).map(String::from)
    }

    pub fn has_living_claim(&self, volume: &Volume) -> bool {
        volume.bound_claim().is_some_and(|claim| self.cache.living_claim(claim).is_some())
    }

    /// Whether the claim of a `creating` record still waits for its volume.
    pub fn is_awaited(&self, record: &Record) -> bool {
        record.claim.as_ref().and_then(|claim| self.cache.living_claim(claim)).is_some_and(|claim| claim.is_waiting())
    }

    /// Rule 17: a claim that waits for this archive, or that lacks its own directory and may have no other data.
    pub async fn claim_in_need_of(&self, store: &Store, archive: &Record) -> Result<Option<Arc<str>>, FsError> {
        for claim in self.cache.claims(|claim| is_wanted_by(archive, claim) || may_belong_to(archive, claim)) {
            let is_in_need = match self.volume_bound_to(&claim).and_then(|volume| volume.holds.clone()) {
                Some(path) => !matches!(store.mount.find(&path).await?, Found::Directory { .. }),
                None => claim.is_waiting() || claim.lost || claim.volume.as_deref() == Some(&archive.pv),
            };
            if is_in_need {
                return Ok(Some(claim.id.key()));
            }
        }
        Ok(None)
    }

    /// Comes before a step that rests on the absence of other PVs.
    pub async fn await_all_volumes(&self) -> Result<(), ReclaimError> {
        timeout(LIST_DEADLINE, self.cache.volumes_current()).await.map_err(|_| ReclaimError::VolumesUnknown)
    }

    /// Until the export has the record, a crash could make us reclaim the path again, so it is not free.
    fn has_reclaimed(&self, store: &Store, volume: &Volume) -> bool {
        let saved = || store.records.saved(&store.records.key_of(&volume.name));
        self.identity.owns_volume(volume)
            && (volume.is_finished() || saved().is_some_and(|record| record.has_reclaimed(volume)))
    }

    /// Who is at, above or inside a path, apart from the volume named `except`.
    pub async fn holders(&self, store: &Store, path: &ExportPath, except: &str) -> Result<Vec<Holder>, FsError> {
        let near = self.cache.volumes_near(path);
        let holding = near.iter().filter(|volume| *volume.name != *except && !self.has_reclaimed(store, volume));
        let volumes =
            holding.filter_map(|volume| Holder::of_volume(volume, &self.identity, self.has_living_claim(volume)));
        with_recorded(store, path, volumes.collect(), except).await
    }

    /// Whether a volume other than `except` is at the path or inside it.
    pub async fn is_shared(&self, store: &Store, path: &ExportPath, except: &str) -> Result<bool, FsError> {
        Ok(holder::is_shared(path, &self.holders(store, path, except).await?))
    }
}
