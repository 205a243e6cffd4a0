//! `restore`: gives a bound claim a copy of a snapshot or an archive. What it held becomes an archive.

use std::sync::Arc;

use bytesize::ByteSize;
use jiff::Timestamp;
use serde_json::Value;

use super::disk_locks::DiskLocks;
use super::switch::{CutOver, Order};
use crate::{
    controller::disks::UNRESERVED,
    controller::{commands::replies::Replies, limits::limiter::Subject, view::ClusterView},
    export::Fitting,
    export::{CopyRequest, Export, Owners},
    model::csi::disk::Shape,
    model::csi::{disk::VolumeMode, error::DiskError},
    model::{
        commands::{protocol::Downtime, rows::Step},
        cut_over::{
            check::to_evict,
            error::{CutOverError, RestoreRefusal},
            intent::{Intent, Swap},
        },
        error::ReconcileError,
        kubernetes::objects::{ClaimRef, Volume},
        paths::{
            export_path::ExportPath,
            found::Found,
            names::{copy_path, digest, fresh_volume_name},
        },
        quota::{amount::Amount, error::QuotaError},
        reclaim::step::replaced_data,
        records::holder::Hold,
        settings::permissions::Permissions,
        snapshots::{
            error::{check_owners, check_usable},
            snapshot::Snapshot,
        },
        space::Space,
    },
    store::disks,
    store::{handle::Store, intents},
};

pub struct Restore<'a> {
    pub view: &'a ClusterView,
    pub store: &'a Store,
    pub cut_over: &'a CutOver<'a>,
    pub replies: &'a Replies,
    pub claim: ClaimRef,
    pub volume: Arc<Volume>,
    pub id: &'a str,
    pub downtime: Downtime,
    pub ignores_owners: bool,
}

struct Source {
    directory: ExportPath,
    gid: Option<u32>,
    shape: Shape,
    /// Such as "the snapshot ID of the claim NAME".
    name: String,
    date: Option<Timestamp>,
    snapshot: Option<Arc<Snapshot>>,
}

fn unchanged(_: &Volume, old: &Value) -> Value {
    old.clone()
}

impl Restore<'_> {
    fn order(&self) -> Order<'_> {
        let Self { downtime, replies, .. } = *self;
        Order { volumes: vec![self.volume.clone()], remake: &unchanged, downtime, is_server_dead: false, replies }
    }

    pub fn key(&self) -> String {
        digest(&format!("restore {} {}", self.volume.uid, self.id))
    }

    async fn source(&self) -> Result<Source, ReconcileError> {
        let source = self.find_source().await?;
        let spec = &self.volume.spec;
        spec.shape().check_source(source.shape, false)?;
        if source.shape.disk == Some(VolumeMode::Filesystem) && spec.gid.is_some_and(|gid| Some(gid) != source.gid) {
            return Err(DiskError::OtherGroup.into());
        }
        source.snapshot.iter().try_for_each(|snapshot| check_owners(snapshot, self.may_lose_owners()))?;
        Ok(source)
    }

    fn may_lose_owners(&self) -> bool {
        let is_annotated = self.view.cache.claim(&self.claim.key()).is_some_and(|claim| claim.ignores_owners);
        self.ignores_owners || is_annotated || self.volume.spec.disk.is_some()
    }

    async fn find_source(&self) -> Result<Source, ReconcileError> {
        let Self { view, store, id, .. } = *self;
        let namespace = &*self.claim.namespace;
        let has_former_export = view.identity.address.former.is_some();
        let unknown = || RestoreRefusal::UnknownId { namespace: namespace.into(), id: id.into(), has_former_export };
        let Some(archive) = store.records.archive(namespace, id) else {
            let snapshot = store.snapshots.find(namespace, id).await?.ok_or_else(unknown)?;
            check_usable(&snapshot, &view.identity)?;
            let name = format!("the snapshot {id} of the claim {}", snapshot.claim);
            let date = Some(snapshot.taken_at);
            return Ok(Source {
                directory: snapshot.tree(),
                gid: snapshot.gid,
                shape: snapshot.shape(),
                name,
                date,
                snapshot: Some(snapshot),
            });
        };
        if !matches!(store.mount.find(&archive.directory()).await?, Found::Directory { .. }) {
            return Err(unknown().into());
        }
        let name = format!("the archive {id} of the claim {}", archive.claim_name().unwrap_or_default());
        Ok(Source {
            directory: archive.directory(),
            gid: archive.spec.gid,
            shape: archive.spec.shape(),
            name,
            date: archive.released_at,
            snapshot: None,
        })
    }

    fn path(&self) -> Result<ExportPath, RestoreRefusal> {
        let path = self.volume.locate(&self.view.identity.address).map_err(RestoreRefusal::Unserved)?;
        if path.is_root() { Err(RestoreRefusal::Root) } else { Ok(path) }
    }

    /// Rule 4. Returns the inode of the volume's directory, unless that is missing.
    async fn check_alone(&self, path: &ExportPath) -> Result<Option<u64>, ReconcileError> {
        let Self { view, store, .. } = *self;
        view.await_all_volumes().await?;
        let holders = view.holders(store, path, &self.volume.name).await?;
        // Retained data at the same path is what this claim was given, and stays whole in the archive.
        let is_past = |hold, at: &ExportPath| matches!(hold, Hold::Left | Hold::Retained) && at.contains(path);
        if let Some(holder) =
            holders.iter().find(|holder| holder.cluster.is_some() || !is_past(holder.hold, &holder.path))
        {
            return Err(RestoreRefusal::Shared { path: store.server_path(path), holder: holder.describe() }.into());
        }
        match store.mount.find(path).await? {
            Found::Directory { inode } => Ok(Some(inode)),
            Found::Nothing => Ok(None),
            Found::Other => Err(RestoreRefusal::Obstructed(store.server_path(path)).into()),
        }
    }

    /// The limit that the restored data must have. A volume that is left unlimited stays so until it fits.
    async fn limit(&self, path: &ExportPath) -> Result<Option<Amount>, ReconcileError> {
        let subject = Subject::of_volume(self.view, &self.volume, path.clone());
        let standing = self.store.limits.look(&subject.pv, path, subject.enforces).await?;
        match standing.check() {
            _ if subject.enforces == Some(false) => Ok(None),
            Ok(None) => Ok(None),
            Err(error) if error.is_of_directory() => Ok(None),
            _ => self.cut_over.limiter.check_agent().await.map(|()| Some(Amount::limit_for(subject.size))),
        }
    }

    pub async fn plan(&self) -> Result<Step, ReconcileError> {
        let store = self.store;
        let path = self.path()?;
        let source = self.source().await?;
        let has_data = self.check_alone(&path).await?.is_some();
        let (_, users) = self.cut_over.check(&self.order()).await?;
        let used = match &source.snapshot {
            Some(snapshot) => Amount { bytes: snapshot.bytes, inodes: snapshot.files },
            None => {
                self.cut_over
                    .attend(self.replies, "Measuring", async |progress| {
                        store.size_of(&source.directory, progress).await
                    })
                    .await?
            }
        };
        if let Some(limit) = self.limit(&path).await?.filter(|limit| !used.fits(*limit)) {
            return Err(QuotaError::SourceTooLarge { used, limit }.into());
        }
        let bytes = used.bytes;
        let status = store.mount.run(Export::inspect).await?;
        let takes_space = !source.snapshot.as_ref().is_some_and(|snapshot| snapshot.has_reflinks);
        Space::reported(status.size, status.free)
            .filter(|_| takes_space)
            .map(|space| space.after(bytes))
            .transpose()?;

        let date = source.date.map(|date| format!(", from {date:.0}")).unwrap_or_default();
        let mut notes = Vec::from_iter(has_data.then(|| "What it holds now becomes an archive.".to_owned()));
        notes.extend(DiskLocks::of(store, [(&*self.volume, &path)]).warning().await?);
        if let Some(snapshot) = &source.snapshot {
            notes.extend(snapshot.caveats().map(|caveat| format!("When the snapshot was taken, {caveat}.")));
            if snapshot.lacks_owners() && !self.may_lose_owners() {
                notes
                    .push("Unless its owners can be set now, the restore is refused before any pod is stopped.".into());
            }
        }
        Ok(Step {
            action: Some(format!("give it a copy of {}{date} ({})", source.name, ByteSize(bytes))),
            notes,
            pods: to_evict(&users).map(|user| user.pod.clone()).collect(),
            ..Step::default()
        })
    }

    /// Returns what to tell the administrator.
    pub async fn run(&self) -> Result<String, ReconcileError> {
        let Self { view, store, cut_over, volume, .. } = self;
        let _reserved = cut_over.open.reserve([volume.name.clone()])?;
        let path = self.path()?;
        let source = self.source().await?;
        let guard = store.lock([source.directory.clone()]).await;
        let _source = store.sources.add((source.directory.clone(), self.claim.key()));
        drop(guard);
        let order = self.order();
        let volumes = cut_over.await_check(&order, || Ok(())).await?;

        let known = store.records.of_volume(&volume.name);
        let class = view.own_class(&volume.spec.class);
        let archive = replaced_data(
            volume,
            &path,
            known.as_deref(),
            class.as_deref(),
            fresh_volume_name().into(),
            &view.identity,
            Timestamp::now(),
        );
        let limited = self.limit(&path).await?.map(|limit| Subject {
            pv: archive.pv.clone(),
            path: path.clone(),
            is_copy: true,
            size: limit.bytes,
            enforces: Some(true),
        });
        // The owners inside a disk stay as they are.
        let gid = volume.spec.gid.filter(|_| volume.spec.disk.is_none());
        let staging = copy_path(&path, &archive.pv);
        let request = CopyRequest {
            from: None,
            source: source.directory.clone(),
            staging: staging.clone(),
            permissions: Permissions::private_to(gid.filter(|gid| Some(*gid) != source.gid)),
            regroup: source.gid.zip(gid),
            owners: Owners::of(source.snapshot.as_deref(), self.may_lose_owners()),
            check_room: false,
            limit: None,
            needs_lock: volume.spec.disk.is_some() && source.snapshot.is_none(),
        };
        let mut swap = Swap { path: path.clone(), incoming: 0, outgoing: None, archive: Some(archive.clone()) };
        let mut intent =
            Intent::new(&view.identity, format!("the restore from {}", source.name), volumes, Some(swap.clone()));
        let prepared = async {
            // The next leader erases a copy that this one leaves unfinished.
            intents::save(store, &intent).await?;
            let copied =
                cut_over.attend(self.replies, "Copying", async |progress| store.copy(request, progress).await).await?;
            for warning in copied.summary.warnings_for(volume.spec.disk.is_some()) {
                self.replies.advise(format!("Warning: {warning}.")).await;
            }
            if let Some(disk) = volume.spec.disk {
                let guard = store.lock([staging.clone()]).await;
                let fitted = disks::fit(store, &guard, &staging, disk, &volume.spec.size, Fitting::Maintain).await?;
                if fitted.unreserved_bytes > 0 && !disk.thin {
                    self.replies.advise(format!("Warning: {UNRESERVED}.")).await;
                }
            }
            if let Some(copy) = &limited {
                cut_over
                    .attend(self.replies, "Setting the limit", async |_| cut_over.limiter.await_limit(copy).await)
                    .await?;
            }
            let volumes = cut_over.await_check(&order, || Ok(store.spare_sources(&path)?)).await?;
            Ok((volumes, copied.inode, self.check_alone(&path).await?))
        };
        (intent.volumes, swap.incoming, swap.outgoing) = match prepared.await {
            Ok(prepared) => prepared,
            Err(failure) => {
                return cut_over
                    .concluder
                    .conclude(intent, Some(failure), false, Some(self.replies))
                    .await
                    .map(|()| String::new());
            }
        };
        let outgoing = swap.outgoing;
        intent.swap = Some(swap);
        let last_check = async {
            let is_same = self.check_alone(&path).await? == outgoing;
            if is_same { Ok(()) } else { Err(CutOverError::DirectoryChanged(store.server_path(&path)).into()) }
        };
        let locks = DiskLocks::of(store, [(&**volume, &path)]);
        Box::pin(cut_over.switch(intent, &order, locks.await_all(self.replies), Box::pin(last_check))).await?;
        let kept = outgoing.map(|_| format!(". What it held is the archive {}", archive.id()));
        Ok(format!("restored from {}{}", source.name, kept.unwrap_or_default()))
    }
}
