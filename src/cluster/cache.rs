//! The claims, PVs and classes of the cluster, reduced to what decisions need, and kept current by watches.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use k8s_openapi::api::{
    core::v1::{PersistentVolume, PersistentVolumeClaim},
    storage::v1::StorageClass,
};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::{
    abridge::without_pattern_values,
    content_table::ContentTable,
    convert,
    error::ApiError,
    events::Events,
    freshness::Freshness,
    table::{Table, Version},
    watch::{Change, Watch, list},
};
use crate::{
    model::{
        intern::Interner,
        kubernetes::{
            claim_metadata::ClaimMetadata,
            identity::Identity,
            objects::{Claim, ClaimRef, Class, Volume, VolumeSpec},
        },
        paths::{
            export_path::ExportPath,
            exports::{ExportId, Location},
            index::PathIndex,
        },
    },
    telemetry::health::Health,
};

/// The time that it may take to delete a class and make it again.
const REPLACING: Duration = Duration::from_secs(30);

/// An object that has come, changed or gone.
#[derive(Clone)]
pub enum Changed {
    Claim(Arc<Claim>),
    Volume(Arc<Volume>),
    Class(Arc<Class>),
}

pub struct Cache {
    identity: Identity,
    claims: Mutex<Table<Claim>>,
    volumes: Mutex<Table<Volume>>,
    /// For each export.
    paths: Mutex<Vec<PathIndex<Arc<str>>>>,
    names: Mutex<Interner<str>>,
    specs: Mutex<Interner<VolumeSpec>>,
    claim_metadata: Mutex<Interner<ClaimMetadata>>,
    classes: Mutex<Table<Class>>,
    deleted_classes: Mutex<Vec<(Instant, Arc<Class>)>>,
    classes_first_listed: OnceLock<Instant>,
    listeners: Mutex<Vec<mpsc::UnboundedSender<Changed>>>,
    volume_watch: Freshness,
    pub contents: ContentTable,
}

fn uid_number(uid: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(uid)
}

fn version(object: &impl ResourceExt) -> Version {
    let meta = object.meta();
    let number = meta.resource_version.as_ref().and_then(|number| number.parse().ok());
    Version { uid: uid_number(meta.uid.as_deref().unwrap_or_default()), number: number.unwrap_or(0) }
}

impl Cache {
    pub fn new(identity: Identity) -> Self {
        Self {
            contents: ContentTable::default(),
            paths: Mutex::new(identity.exports.iter().map(|_| PathIndex::default()).collect()),
            identity,
            claims: Mutex::default(),
            volumes: Mutex::default(),
            names: Mutex::default(),
            specs: Mutex::default(),
            claim_metadata: Mutex::default(),
            classes: Mutex::default(),
            deleted_classes: Mutex::default(),
            classes_first_listed: OnceLock::new(),
            listeners: Mutex::default(),
            volume_watch: Freshness::default(),
        }
    }

    pub fn claim(&self, key: &str) -> Option<Arc<Claim>> {
        self.claims.lock().get(key)
    }

    /// The claim with this name and UID, unless it is being deleted.
    pub fn living_claim(&self, id: &ClaimRef) -> Option<Arc<Claim>> {
        self.claim(&id.key()).filter(|claim| claim.id.uid == id.uid && !claim.terminating)
    }

    pub fn volume(&self, name: &str) -> Option<Arc<Volume>> {
        self.volumes.lock().get(name)
    }

    pub fn class(&self, name: &str) -> Option<Arc<Class>> {
        self.classes.lock().get(name)
    }

    /// The class, even if it has just been deleted.
    pub fn recent_class(&self, name: &str) -> Option<Arc<Class>> {
        let is_it = |(at, class): &&(Instant, Arc<Class>)| class.name == name && at.elapsed() < REPLACING;
        self.class(name).or_else(|| self.deleted_classes.lock().iter().rfind(is_it).map(|(_, class)| class.clone()))
    }

    /// How much longer an unknown class may be in the middle of being replaced. A process that has just started
    /// cannot have seen the class's deletion, so the time counts from its first list of classes.
    pub fn class_grace(&self, name: &str) -> Option<Duration> {
        if name.is_empty() || self.recent_class(name).is_some() {
            return None;
        }
        let waited = self.classes_first_listed.get().map_or(Duration::ZERO, Instant::elapsed);
        REPLACING.checked_sub(waited)
    }

    pub fn claims(&self, wanted: impl Fn(&Claim) -> bool) -> Vec<Arc<Claim>> {
        self.claims.lock().select(wanted)
    }

    /// Only PVs that are ours, or on one of our exports, are kept.
    pub fn volumes(&self, wanted: impl Fn(&Volume) -> bool) -> Vec<Arc<Volume>> {
        self.volumes.lock().select(wanted)
    }

    pub fn classes(&self) -> Vec<Arc<Class>> {
        self.classes.lock().select(|_| true)
    }

    /// The PVs at, above and inside a path.
    pub fn volumes_near(&self, export: ExportId, path: &ExportPath) -> Vec<Arc<Volume>> {
        let names = self.paths.lock()[export.0].related(path);
        names.iter().filter_map(|name| self.volume(name)).collect()
    }

    pub fn listen(&self) -> mpsc::UnboundedReceiver<Changed> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.listeners.lock().push(sender);
        receiver
    }

    fn announce(&self, changed: impl IntoIterator<Item = Changed>) {
        for changed in changed {
            self.listeners.lock().retain(|listener| listener.send(changed.clone()).is_ok());
        }
    }

    fn reindex(&self, name: &Arc<str>, from: &[Location], to: &[Location]) {
        let mut paths = self.paths.lock();
        from.iter().for_each(|held| paths[held.export.0].relocate(name, Some(held.path.clone()), None));
        to.iter().for_each(|held| paths[held.export.0].relocate(name, None, Some(held.path.clone())));
    }

    /// Ends once a PV that was made before now must be in the cache, give or take the lag of a working watch.
    pub async fn volumes_current(&self) {
        self.volume_watch.current().await;
    }

    fn convert_volume(&self, pv: &PersistentVolume) -> Volume {
        let mut volume = convert::volume(pv, &self.identity);
        if !self.identity.owns_volume(&volume) {
            volume.version = Box::default();
        }
        self.specs.lock().share(&mut volume.spec);
        let server = volume.nfs.as_mut().map(|(server, _)| server);
        let repeated = [volume.provisioner.as_mut(), volume.cluster.as_mut(), volume.label.as_mut(), server];
        repeated.into_iter().flatten().for_each(|name| self.names.lock().share(name));
        volume
    }

    /// Takes a PV from the watch, or from the reply to our own write, which counts before the watch shows it.
    pub fn put_volume(&self, pv: &PersistentVolume) -> Arc<Volume> {
        let mut volume = self.convert_volume(pv);
        let old = self.volume(&volume.name);
        if let Some(old) = &old {
            // The table and the index hold on to the first copies of these.
            volume.name = old.name.clone();
            if old.holds == volume.holds {
                volume.holds = old.holds.clone();
            }
        }
        let volume = Arc::new(volume);
        let name = &volume.name;
        let matters = old.is_some() || !volume.holds.is_empty() || self.identity.owns_volume(&volume);
        if matters
            && self.volumes.lock().put(name.clone(), version(pv), volume.clone())
            && old.as_ref() != Some(&volume)
        {
            self.reindex(name, old.as_ref().map_or(&[], |old| &old.holds), &volume.holds);
            self.announce([Changed::Volume(volume.clone())]);
        }
        volume
    }

    pub fn forget_volume(&self, name: &str, uid: &str) {
        let gone = self.volumes.lock().remove(name, uid_number(uid));
        self.unindex(gone);
    }

    fn unindex(&self, gone: impl IntoIterator<Item = Arc<Volume>>) {
        for volume in gone {
            self.reindex(&volume.name, &volume.holds, &[]);
            self.announce([Changed::Volume(volume)]);
        }
    }

    fn take_volume(&self, change: Change<PersistentVolume>) {
        match change {
            Change::Listing => self.volumes.lock().begin_list(),
            Change::Seen(pv) => drop(self.put_volume(&pv)),
            Change::Gone(pv) => self.forget_volume(&pv.name_any(), &pv.uid().unwrap_or_default()),
            Change::Listed => {
                let gone = self.volumes.lock().end_list();
                self.unindex(gone);
            }
        }
    }

    fn take<K: ResourceExt, T: PartialEq>(
        &self,
        table: &Mutex<Table<T>>,
        change: Change<K>,
        convert: impl Fn(&K, Option<&T>) -> T,
        wrap: fn(Arc<T>) -> Changed,
    ) {
        let key = |object: &K| object.namespace().map_or(object.name_any(), |at| format!("{at}/{}", object.name_any()));
        let mut table = table.lock();
        match change {
            Change::Listing => table.begin_list(),
            Change::Seen(object) => {
                let key = key(&object);
                let old = table.get(&key);
                let new = Arc::new(convert(&object, old.as_deref()));
                if table.put(key.into(), version(&object), new.clone()) && old.as_ref() != Some(&new) {
                    // The old one too, since it may be another object of the same name.
                    self.announce(old.into_iter().chain([new]).map(wrap));
                }
            }
            Change::Gone(object) => self.announce(table.remove(&key(&object), version(&object).uid).map(wrap)),
            Change::Listed => self.announce(table.end_list().into_iter().map(wrap)),
        }
    }

    fn convert_claim(&self, object: &PersistentVolumeClaim, earlier: Option<&Claim>) -> Claim {
        let mut claim = convert::claim(object).after(earlier);
        if let Some(request) = claim.request.take_if(|request| !self.identity.answers_to(&request.provisioner)) {
            claim.request = Some(Box::new(without_pattern_values(*request)));
        }
        claim.metadata.take_if(|_| convert::provisioner(object).is_some_and(|name| !self.identity.answers_to(name)));
        claim.metadata.iter_mut().for_each(|metadata| self.claim_metadata.lock().share(metadata));
        claim
    }

    fn take_claim(&self, change: Change<PersistentVolumeClaim>) {
        self.take(&self.claims, change, |claim, earlier| self.convert_claim(claim, earlier), Changed::Claim);
    }

    fn take_class(&self, change: Change<StorageClass>) {
        let is_listed = matches!(change, Change::Listed);
        let may_be_gone = match &change {
            Change::Gone(class) => vec![Arc::new(convert::class(class))],
            Change::Listed => self.classes(),
            Change::Listing | Change::Seen(_) => Vec::new(),
        };
        self.take(&self.classes, change, |class, _| convert::class(class), Changed::Class);
        let mut deleted = self.deleted_classes.lock();
        deleted.retain(|(at, _)| at.elapsed() < REPLACING);
        let gone = may_be_gone.into_iter().filter(|class| self.class(&class.name).is_none());
        deleted.extend(gone.map(|class| (Instant::now(), class)));
        if is_listed {
            self.classes_first_listed.get_or_init(Instant::now);
        }
    }

    /// Fills the cache once, for a command.
    pub async fn load(&self, client: &Client) -> Result<(), ApiError> {
        list(&Api::all(client.clone()), None, &mut |change| self.take_volume(change)).await?;
        list(&Api::all(client.clone()), None, &mut |change| self.take_claim(change)).await?;
        list(&Api::all(client.clone()), None, &mut |change| self.take_class(change)).await?;
        Ok(())
    }

    /// Keeps the cache current for ever. A new list may follow a restore of etcd, which has also lost events.
    pub fn follow(
        self: Arc<Self>,
        client: &Client,
        health: &Health,
        events: Events,
    ) -> impl Future<Output = ()> + use<> {
        let volumes = Watch::new(Api::all(client.clone()), None, health);
        let claims = Watch::new(Api::all(client.clone()), None, health);
        let classes = Watch::new(Api::all(client.clone()), None, health);
        async move {
            let claim_watch = Freshness::default();
            let class_watch = Freshness::default();
            tokio::join!(
                volumes.follow(&self.volume_watch, |change| self.take_volume(change)),
                claims.follow(&claim_watch, |change| {
                    if matches!(change, Change::Listing) {
                        events.forget_told();
                    }
                    self.take_claim(change);
                }),
                classes.follow(&class_watch, |change| self.take_class(change)),
            );
        }
    }
}
