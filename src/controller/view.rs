//! Questions about the cluster that the cache can answer, as seen from one export. It only reads, so commands use it too.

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
        moving::departure::Whereabouts,
        paths::{
            address::{Address, Unserved},
            export_path::ExportPath,
            exports::{ExportId, NamedExport},
        },
        reclaim::error::ReclaimError,
        records::{
            holder::{self, Holder},
            record::Record,
        },
        settings::{location, parameters::enforces_size},
    },
    store::{handle::Store, holders::with_recorded},
};

const LIST_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct ClusterView {
    pub identity: Arc<Identity>,
    pub cache: Arc<Cache>,
    pub export: Arc<NamedExport>,
}

/// The export whose workers look after a class and its new claims. Those of `default` say why none can.
pub fn export_of_class(identity: &Identity, class: &Class) -> ExportId {
    location::of_class(class, &identity.exports).map_or(ExportId::DEFAULT, |location| location.export)
}

pub fn export_of_claim(identity: &Identity, cache: &Cache, claim: &Claim) -> ExportId {
    let export = match (&claim.volume, &claim.request) {
        (Some(volume), _) => cache.volume(volume).map(|volume| volume.attended_by(&identity.exports)),
        (None, Some(request)) => cache.class(&request.class).map(|class| export_of_class(identity, &class)),
        (None, None) => None,
    };
    export.unwrap_or(ExportId::DEFAULT)
}

impl ClusterView {
    pub fn address(&self) -> &Address {
        &self.export.address
    }

    /// A PV's directory, if that is on this export.
    pub fn locate(&self, volume: &Volume) -> Result<ExportPath, Unserved> {
        volume.locate_on(&self.identity.exports, self.export.id)
    }

    /// As `locate`, for what a draining export does not do.
    pub fn locate_serving(&self, volume: &Volume) -> Result<ExportPath, Unserved> {
        volume.locate_serving(&self.identity.exports).and_then(|_| self.locate(volume))
    }

    /// Whether it is a PV of ours that this export's workers look after.
    pub fn attends(&self, volume: &Volume) -> bool {
        self.identity.owns_volume(volume) && volume.attended_by(&self.identity.exports) == self.export.id
    }

    pub fn serves_class(&self, class: &Class) -> bool {
        self.identity.owns_class(class) && export_of_class(&self.identity, class) == self.export.id
    }

    pub fn attends_claim(&self, claim: &Claim) -> bool {
        export_of_claim(&self.identity, &self.cache, claim) == self.export.id
    }

    pub fn held_by<'a>(&self, volume: &'a Volume) -> Option<&'a ExportPath> {
        volume.held_on(self.export.id)
    }

    /// Whether a PV of any origin names this export, or a path in it on a server whose name we do not know.
    pub fn may_have(&self, volume: &Volume) -> bool {
        let has_path = |(_, path): &(Arc<str>, Box<str>)| self.address().held_by(path).is_some();
        match volume.locate_of_any_driver(&self.identity.exports) {
            Ok(location) => location.export == self.export.id,
            Err(Unserved::Snapshot(_)) if volume.snapshot_tree.is_some() => self.snapshot_read_by(volume).is_some(),
            Err(_) => volume.nfs.as_ref().or(volume.csi.as_deref()).is_some_and(has_path),
        }
    }

    /// The tree that a PV only reads, if that is a snapshot's on this export.
    pub fn snapshot_read_by<'a>(&self, volume: &'a Volume) -> Option<&'a ExportPath> {
        volume.snapshot_tree.as_ref().filter(|tree| tree.export == self.export.id).map(|tree| &tree.path)
    }

    /// The options for a PV of this class on this export. A class of another export has those of another server, so
    /// the classes of this one count, if they agree.
    pub fn mount_options_for(&self, class: &Class) -> Vec<String> {
        let classes = if self.serves_class(class) { Vec::new() } else { self.cache.classes() };
        let mut own = classes.iter().filter(|class| self.serves_class(class)).map(|class| &class.mount_options);
        let first = own.next().filter(|first| own.all(|other| other == *first));
        first.unwrap_or(&class.mount_options).clone()
    }

    /// The PVs that hold a directory at, above or inside a path.
    pub fn volumes_near(&self, path: &ExportPath) -> Vec<Arc<Volume>> {
        self.cache.volumes_near(self.export.id, path)
    }

    pub fn whereabouts(&self, record: &Record) -> Whereabouts {
        let Some(volume) = self.cache.volume(&record.pv) else { return Whereabouts::Gone };
        match volume.locate(&self.identity.exports).map(|location| self.identity.exports.get(location.export)) {
            Ok(export) if export.id != self.export.id && !export.is_draining() => Whereabouts::Elsewhere,
            _ => Whereabouts::Here,
        }
    }

    pub fn has_volume_of(&self, record: &Record) -> bool {
        self.whereabouts(record) == Whereabouts::Here
    }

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

    /// Whether the claim of a `creating` record still waits for a volume on this export. An undelete stays with its
    /// archive, and any other volume goes where its class says now.
    pub fn is_awaited(&self, record: &Record) -> bool {
        let claim = record.claim.as_ref().and_then(|claim| self.cache.living_claim(claim));
        claim.is_some_and(|claim| claim.is_waiting()) && self.is_place_for(record)
    }

    pub fn is_place_for(&self, creating: &Record) -> bool {
        let named =
            self.own_class(&creating.spec.class).and_then(|it| location::of_class(&it, &self.identity.exports).ok());
        !self.export.is_draining()
            && (creating.undeleting().is_some() || named.is_none_or(|named| named.export == self.export.id))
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
        let near = self.volumes_near(path);
        let holding = near.iter().filter(|volume| *volume.name != *except && !self.has_reclaimed(store, volume));
        let volumes = holding.filter_map(|volume| {
            Holder::of_volume(volume, &self.identity, self.export.id, self.has_living_claim(volume))
        });
        with_recorded(store, path, volumes.collect(), except).await
    }

    /// Whether a volume other than `except` is at the path or inside it.
    pub async fn is_shared(&self, store: &Store, path: &ExportPath, except: &str) -> Result<bool, FsError> {
        Ok(holder::is_shared(path, &self.holders(store, path, except).await?))
    }
}
