//! Finds what `move` is asked to bring, and says what it would do with each part.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use bytesize::ByteSize;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::former::{Former, Reach};
use crate::{
    controller::cut_over::disk_locks::DiskLocks,
    controller::{
        commands::replies::Replies,
        cut_over::switch::{CutOver, Order},
        view::ClusterView,
    },
    export::FsError,
    model::{
        commands::{protocol::MoveOrder, rows::Step},
        cut_over::{check::to_evict, manifest::relocated},
        error::ReconcileError,
        kubernetes::objects::Volume,
        moving::{
            destination::Destination,
            error::MoveError,
            group::{Group, Item, groups},
        },
        paths::{
            export_path::ExportPath,
            found::Found,
            names::{digest, move_paths},
        },
        records::record::Record,
        snapshots::snapshot::Snapshot,
        space::Space,
        text::counted,
    },
    store::handle::Store,
};

const LOOKUPS_AT_ONCE: usize = 8;

/// How the data comes to be on the new export.
#[derive(Clone, Copy)]
pub enum Method<'a> {
    Copy(&'a Store),
    /// It has always been there, under another address.
    Same,
    /// The administrator has put it there.
    NoCopy,
}

pub enum Task {
    Group(Group),
    /// Those of one claim's folder, from the oldest.
    Snapshots(Vec<Arc<Snapshot>>),
}

pub struct Mover<'a> {
    pub former: &'a Former<'a>,
    pub cut_over: &'a CutOver<'a>,
    pub order: &'a MoveOrder,
    pub method: Method<'a>,
    pub replies: &'a Replies,
}

/// All that has a directory on the former export and has not been moved, as far as memory knows.
pub fn items(former: &Former, store: Option<&Store>) -> Vec<Item> {
    let address = &former.view.identity.address;
    let volumes = former.view.cache.volumes(|volume| former.has(volume));
    let names: HashSet<_> = volumes.iter().map(|volume| volume.name.clone()).collect();
    let has_volume = |record: &Record| {
        names.contains(&record.pv) && former.view.identity.is_cluster(&record.cluster) && !record.is_moved()
    };
    let records = store.map(|store| store.records.select(|record| !record.is_stale && !has_volume(record)));
    let mut items: Vec<_> =
        volumes.iter().filter_map(|it| Some(Item::Volume(it.clone(), it.locate(address).ok()?))).collect();
    items.extend(records.into_iter().flatten().map(Item::Recorded));
    items.extend(store.map(|_| former.unrecorded()).into_iter().flatten().map(Item::Unrecorded));
    items
}

/// Nothing drops the records of a former export, so some may have no directory.
pub async fn existing(store: &Store, items: Vec<Item>) -> Result<Vec<Item>, FsError> {
    let look = async |item: Item| {
        let is_gone = matches!(item, Item::Recorded(_)) && store.mount.find(&item.directory()).await? == Found::Nothing;
        Ok((!is_gone).then_some(item))
    };
    let found: Vec<_> = stream::iter(items).map(look).buffered(LOOKUPS_AT_ONCE).try_collect().await?;
    Ok(found.into_iter().flatten().collect())
}

impl<'a> Method<'a> {
    pub async fn choose(former: &'a Former<'a>, order: &MoveOrder) -> Result<Self, MoveError> {
        match former.await_reach().await {
            Ok(Reach::Same) => Ok(Self::Same),
            _ if !order.copies => Ok(Self::NoCopy),
            Ok(Reach::Apart(store)) => Ok(Self::Copy(store)),
            Ok(Reach::Unmounted) => Err(MoveError::Unmounted),
            Err(error) => Err(error),
        }
    }
}

impl Task {
    /// It changes if the task comes to be about other PVs or directories.
    pub fn key(&self) -> String {
        match self {
            Self::Group(group) => {
                digest(&format!("{} {:?}", group.top, Vec::from_iter(group.volumes().map(|(it, _)| &it.uid))))
            }
            Self::Snapshots(snapshots) => digest(&format!("{:?}", snapshots.first().map(|first| &first.folder))),
        }
    }

    pub fn subjects(&self) -> Vec<String> {
        match self {
            Self::Snapshots(all) => {
                Vec::from_iter(all.first().map(|it| format!("snapshots of {}/{}", it.namespace(), it.claim)))
            }
            Self::Group(group) if group.volumes().next().is_none() => vec![format!("{}/", group.top)],
            Self::Group(group) => group.volumes().map(|(volume, _)| volume.subject()).collect(),
        }
    }
}

impl Mover<'_> {
    fn is_asked_for(&self, namespace: Option<&str>, claim: Option<&str>) -> bool {
        match (&self.order.claims[..], &self.order.namespace) {
            ([], None) => true,
            ([], wanted) => wanted.as_deref() == namespace,
            (claims, _) => {
                namespace.zip(claim).is_some_and(|(namespace, claim)| claims.contains(&format!("{namespace}/{claim}")))
            }
        }
    }

    pub(super) fn wants_volume(&self, volume: &Volume) -> bool {
        self.is_asked_for(
            volume.namespace(),
            volume.claim.as_ref().filter(|_| volume.has_claim()).map(|claim| &*claim.name),
        )
    }

    /// A volume that is due is archived where it is, unless that export is out of reach.
    pub(super) fn is_reclaimed_in_place(&self, volume: &Volume) -> bool {
        volume.is_due() && self.former.is_mounted()
    }

    fn wants(&self, item: &Item) -> bool {
        let identity = &self.former.view.identity;
        match item {
            Item::Volume(volume, _) => {
                identity.owns_volume(volume) && self.wants_volume(volume) && !self.is_reclaimed_in_place(volume)
            }
            _ if !self.order.with_archives || item.kind() == "leftover" || item.directory().is_root() => false,
            Item::Recorded(record) => {
                identity.owns_record(record) && self.is_asked_for(record.namespace(), record.claim_name())
            }
            Item::Unrecorded(_) => !item.is_servers_own() && self.is_asked_for(None, None),
        }
    }

    /// Volumes come first, since claims wait for them.
    pub async fn tasks(&self) -> Result<Vec<Task>, ReconcileError> {
        let wanted =
            |items| groups(items).into_iter().filter(|group: &Group| group.items.iter().any(|item| self.wants(item)));
        self.former.view.await_all_volumes().await?;
        let Method::Copy(store) = self.method else {
            return Ok(wanted(items(self.former, None)).map(Task::Group).collect());
        };
        self.former.unless_hung(self.former.survey(store)).await?;
        let nearby = wanted(items(self.former, Some(store))).flat_map(|group| group.items).collect();
        let mut groups: Vec<_> = wanted(self.former.unless_hung(existing(store, nearby)).await?).collect();
        groups.sort_by_key(|group| group.volumes().next().is_none());

        for omission in store.snapshots.omissions().filter(|_| self.order.with_archives) {
            self.replies.advise(omission).await;
        }
        let mut folders = BTreeMap::<_, Vec<_>>::new();
        let mut snapshots = if self.order.with_archives { store.snapshots.all(None) } else { Vec::new() };
        snapshots.retain(|it| {
            !it.is_stale
                && it.is_ours(&self.former.view.identity)
                && self.is_asked_for(Some(it.namespace()), Some(&it.claim))
        });
        snapshots.sort_by_key(|snapshot| snapshot.number);
        snapshots.into_iter().for_each(|snapshot| folders.entry(snapshot.folder.clone()).or_default().push(snapshot));
        Ok(groups.into_iter().map(Task::Group).chain(folders.into_values().map(Task::Snapshots)).collect())
    }

    /// The PV takes its class's present mount options, since those of the former server may not fit the new one.
    pub(super) fn remake(&self, volume: &Volume, old: &Value) -> Value {
        let view = self.former.new_view;
        let address = &view.identity.address;
        let path = volume.locate(&self.former.view.identity.address).unwrap_or_default();
        relocated(
            old,
            address,
            &path,
            view.own_class(&volume.spec.class).as_deref().map(|class| &class.mount_options[..]),
        )
    }

    pub(super) fn order_for<'o>(&'o self, group: &Group, remake: &'o dyn Fn(&Volume, &Value) -> Value) -> Order<'o> {
        Order {
            volumes: group.volumes().map(|(volume, _)| volume.clone()).collect(),
            remake,
            downtime: self.order.downtime,
            is_server_dead: matches!(self.method, Method::NoCopy)
                && !matches!(self.former.reach(), Ok(Reach::Apart(_))),
            replies: self.replies,
        }
    }

    /// `space` is what the tasks before this one leave of the new export.
    pub async fn plan(&self, task: &Task, space: &mut Option<Space>) -> Result<Step, ReconcileError> {
        let (step, bytes) = match task {
            Task::Group(group) => self.plan_group(group).await?,
            Task::Snapshots(snapshots) => {
                let is_first = |it: &Snapshot| snapshots.iter().all(|other| Some(&other.id) != it.linked_to.as_ref());
                let bytes =
                    snapshots.iter().map(|it| it.bytes.saturating_sub(if is_first(it) { 0 } else { it.linked_bytes }));
                let bytes = bytes.fold(0, u64::saturating_add);
                let action =
                    format!("copy {} ({})", counted(snapshots.len(), "snapshot", "snapshots"), ByteSize(bytes));
                (Step { action: Some(action), ..Step::default() }, bytes)
            }
        };
        *space = space.map(|space| space.after(bytes)).transpose()?;
        Ok(step)
    }

    fn snapshots_left_behind(&self, store: &Store, group: &Group) -> Option<String> {
        let snapshots = group.volumes().flat_map(|(volume, _)| store.snapshots.of_volume(&volume.name));
        let count = snapshots.filter(|snapshot| !snapshot.is_stale && !self.order.with_archives).count();
        let staying = counted(count, "snapshot stays", "snapshots stay");
        (count > 0).then(|| format!("{staying} on the former export, unless you add --archives."))
    }

    /// A move does not take a limit away. After the loss of a server nothing is held up for that, and a note says so.
    async fn check_limits(&self, group: &Group) -> Result<Option<String>, ReconcileError> {
        if !group.volumes().any(|(volume, _)| self.former.new_view.enforces_size(&volume.spec.class) == Some(true)) {
            return self.limit_left_behind(group).await;
        }
        match self.cut_over.limiter.check_agent().await.and(self.cut_over.limiter.check_export().await) {
            Err(error) if matches!(self.method, Method::NoCopy) => {
                Ok(Some(format!("It has no limit for now: {error}.")))
            }
            checked => checked.map(|()| None),
        }
    }

    async fn limit_left_behind(&self, group: &Group) -> Result<Option<String>, ReconcileError> {
        let (Method::Copy(store), Some((volume, path))) = (self.method, group.volumes().next()) else {
            return Ok(None);
        };
        let standing = self.former.unless_hung(store.limits.look(&volume.name, path, None)).await?;
        Ok(standing.in_force().map(|_| "It loses its size limit, since its class no longer has enforceSize.".into()))
    }

    /// Also returns the space that it takes.
    async fn plan_group(&self, group: &Group) -> Result<(Step, u64), ReconcileError> {
        let Former { view, new_view, new_store, .. } = self.former;
        self.check_group(group)?;
        self.check_fence(group).await?;
        let (_, users) = self.cut_over.check(&self.order_for(group, &|volume, old| self.remake(volume, old))).await?;
        let place = |view: &ClusterView| {
            format!("{}:{}", view.identity.address.server, view.identity.address.server_path(&group.top))
        };
        let to = place(new_view);
        let mut notes = Vec::new();
        let mut needed = 0;
        let limit_warning = self.check_limits(group).await?;
        let action = match self.method {
            Method::Same => {
                self.check_present(group).await?;
                format!("bind it to {to}, which is the same directory, so nothing is copied")
            }
            Method::NoCopy => {
                notes = self.check_copies(group).await?;
                notes.push(
                    "Nothing is copied or compared. What was written after that copy was made stays behind.".to_owned(),
                );
                format!("bind it to what is at {to}")
            }
            Method::Copy(store) => {
                self.former.unless_hung(self.check_source(store, group)).await?;
                let destination = self.decide(group, &group.top, |facts| facts.for_copying()).await?;
                let size_of = async |store: &Store, path: &ExportPath| {
                    let measure = async |progress: &_| self.former.unless_hung(store.size_of(path, progress)).await;
                    self.cut_over.attend(self.replies, &format!("Measuring {}", store.server_path(path)), measure).await
                };
                let bytes = size_of(store, &group.top).await?.bytes;
                let is_adopted = matches!(destination, Destination::Adopt { .. });
                let present = if is_adopted { group.top.clone() } else { move_paths(&group.top)[0].clone() };
                needed = bytes.saturating_sub(size_of(new_store, &present).await?.bytes);
                notes.extend(destination.describe().map(String::from));
                if group.has_disk() {
                    let locks = DiskLocks::of(store, group.volumes().map(|(volume, path)| (&**volume, path)));
                    notes.extend(self.former.unless_hung(locks.warning()).await?);
                    notes.push("A disk that is in use is copied while its pods are stopped, within --timeout.".into());
                }
                notes.extend(self.snapshots_left_behind(store, group));
                format!("copy {} from {} to {to}", ByteSize(bytes), place(view))
            }
        };
        notes.extend(limit_warning);
        for (volume, _) in group.volumes() {
            let list = |options: &[String]| if options.is_empty() { "none".into() } else { options.join(",") };
            let class = new_view
                .own_class(&volume.spec.class)
                .filter(|class| class.mount_options[..] != *volume.spec.mount_options);
            notes.extend(class.map(|class| {
                format!(
                    "Its mount options change from {} to {}, as its class has them.",
                    list(&volume.spec.mount_options),
                    list(&class.mount_options)
                )
            }));
        }
        notes.dedup();
        let pods = to_evict(&users).map(|user| user.pod.clone()).collect();
        Ok((Step { action: Some(action), notes, pods, ..Step::default() }, needed))
    }
}
