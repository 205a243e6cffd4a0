//! Finds what `move` is asked to bring, and where each part goes.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use futures::{StreamExt, stream};

use super::{
    groups::MoveGroups,
    items::{self, LOOKUPS_AT_ONCE},
    mover::{ListedBystanders, Method, Mover, Room, other_kind},
    read_only::FollowSnapshot,
    snapshots::MoveSnapshots,
};
use crate::{
    controller::{
        mounts::{MountedExport, Mounts},
        moved::snapshot_has_moved,
        task::{Conversation, Task},
        unrecorded,
        view::ClusterView,
    },
    model::{
        commands::protocol::{MoveOrder, MoveTarget},
        error::ReconcileError,
        kubernetes::objects::Volume,
        moving::{
            error::MoveError,
            group::{Group, Item, by_shared_users, groups},
        },
        paths::{export_path::ExportPath, exports::ExportId},
        settings::location,
        snapshots::snapshot::Snapshot,
    },
};

/// The part of a move that leaves one export.
struct Leaving<'a> {
    talk: Conversation<'a>,
    mounts: &'a Mounts,
    order: &'a MoveOrder,
    from: ClusterView,
    room: &'a Room,
    bystanders: &'a ListedBystanders,
}

impl<'a> Leaving<'a> {
    /// Where data of this class goes.
    fn destination(&self, class: &str) -> Result<ExportId, ReconcileError> {
        let exports = &self.mounts.identity.exports;
        let named = self.from.own_class(class).map(|class| location::named_by(&class, exports));
        let export = match (&self.order.to, named) {
            (MoveTarget::Export(name), _) => exports.named(name)?,
            (MoveTarget::Class, None) => return Err(MoveError::NoClass(class.into()).into()),
            (MoveTarget::Class, Some(named)) => exports.get(named?.export),
            (MoveTarget::OffDraining, Some(Ok(named))) if !exports.get(named.export).is_draining() => {
                exports.get(named.export)
            }
            (MoveTarget::OffDraining, _) => exports.default(),
        };
        if export.is_draining() { Err(MoveError::ToDraining(export.to_string()).into()) } else { Ok(export.id) }
    }

    async fn mover(&self, to: ExportId) -> Result<Mover<'a>, ReconcileError> {
        let to = self.mounts.usable(to).await?;
        let method = match self.mounts.usable(self.from.export.id).await {
            Ok(source) if source.shares_store_with(to) => Method::InPlace,
            _ if !self.order.copies => Method::NoCopy,
            source => Method::Copy(source?),
        };
        Ok(Mover {
            talk: self.talk,
            order: self.order,
            from: self.from.clone(),
            to,
            method,
            room: self.room,
            bystanders: self.bystanders,
        })
    }

    fn is_asked_for(&self, volume: &Volume) -> bool {
        self.from.identity.owns_volume(volume) && self.order.claims.includes_volume(volume)
    }

    /// Whether a serving export has the volume again, so that what it once left there is not its only copy.
    fn has_come_back(&self, pv: &Arc<str>) -> bool {
        let record = self.mounts.get(self.from.export.id).ok().and_then(|it| it.store().records.of_volume(pv));
        !self.from.export.is_draining() && record.is_some_and(|record| !record.is_moved_away)
    }

    /// A volume that is due is archived where it is, unless that export is out of reach.
    fn wants(&self, item: &Item) -> bool {
        let is_elsewhere = |class| self.destination(class) != Ok(self.from.export.id);
        let is_wanted = |class| match self.order.to {
            MoveTarget::Class if self.order.claims.claims.is_empty() && self.from.own_class(class).is_none() => false,
            _ => is_elsewhere(class),
        };
        match item {
            Item::Volume(volume, _) if volume.is_due() && self.from.export.mount_path.is_some() => false,
            Item::Volume(volume, _) => self.is_asked_for(volume) && is_wanted(&volume.spec.class),
            _ if !self.order.with_archives || item.kind() == "leftover" || item.directory().is_root() => false,
            Item::Recorded(record) if record.left_by().is_some_and(|pv| self.has_come_back(pv)) => false,
            Item::Recorded(record) => {
                self.from.identity.owns_record(record)
                    && self.order.claims.includes(record.namespace(), record.claim_name())
                    && is_wanted(&record.spec.class)
            }
            // An export that goes on serving may have folders of any kind, so they move only if it is named.
            Item::Unrecorded(_) if !self.from.export.is_draining() && self.order.from.is_none() => false,
            Item::Unrecorded(_) => !item.is_servers_own() && self.order.claims.includes(None, None) && is_wanted(""),
        }
    }

    /// A PV that stays on its export, and is not as its class says.
    fn is_to_be_remade(&self, volume: &Volume) -> bool {
        let Some(class) = self.from.own_class(&volume.spec.class).filter(|_| self.order.to == MoveTarget::Class) else {
            return false;
        };
        let differs =
            other_kind(&self.from, volume, &class).is_some() || class.mount_options[..] != *volume.spec.mount_options;
        differs
            && self.is_asked_for(volume)
            && !volume.is_due()
            && self.destination(&class.name) == Ok(self.from.export.id)
    }

    fn wanted(&self, items: Vec<Item>) -> Vec<Group> {
        groups(items).into_iter().filter(|group| group.items.iter().any(|item| self.wants(item))).collect()
    }

    /// The source, if what has no PV is to be read there.
    async fn readable(&self) -> Result<Option<&'a MountedExport>, ReconcileError> {
        if !self.order.copies {
            return Ok(None);
        }
        Ok(Some(self.mounts.usable(self.from.export.id).await?))
    }

    async fn groups(&self) -> Result<Vec<Group>, ReconcileError> {
        let mut found = items::volumes(&self.from);
        let in_place =
            found.iter().filter(|item| matches!(item, Item::Volume(volume, _) if self.is_to_be_remade(volume)));
        let in_place: Vec<_> =
            in_place.map(|item| Group { top: item.directory(), items: vec![item.clone()] }).collect();
        if (!self.order.with_archives || self.from.export.is_lost) && !found.iter().any(|item| self.wants(item)) {
            return Ok(in_place);
        }
        // What has no PV under an old address is the new address's, and stays there.
        let source = self.readable().await?.filter(|source| !source.is_old_address());
        let Some(source) = source else { return Ok([self.wanted(found), in_place].concat()) };
        let (directories, _) = source.unless_hung(unrecorded::survey(self.mounts, source)).await?;
        found.extend(items::recorded(source, &found));
        found.extend(directories.into_iter().map(Item::Unrecorded));
        let nearby = self.wanted(found).into_iter().flat_map(|group| group.items).collect();
        let mut unmoved = Vec::new();
        for (item, unknown) in items::unmoved(self.mounts, source, nearby).await? {
            match unknown {
                None => unmoved.push(item),
                Some(_) if !self.wants(&item) => {}
                refusal => self.talk.pass_over(vec![format!("{}/", item.directory())], refusal).await,
            }
        }
        Ok([self.wanted(unmoved), in_place].concat())
    }

    /// Volumes come first, since claims wait for them. Those of one pod are in one step.
    async fn group_tasks(&self) -> Result<Vec<MoveGroups<'a>>, ReconcileError> {
        let mut groups = self.groups().await?;
        groups.sort_by_key(|group| !group.has_volume());
        let claims_of =
            |group: &Group| Vec::from_iter(group.volumes().filter_map(|(volume, _)| volume.bound_claim().cloned()));
        let claims: Vec<_> = groups.iter().flat_map(claims_of).filter(|_| self.order.downtime.may_restart).collect();
        let (users, _) = self.talk.leadership.api.users_of(&claims, false).await?;
        let mut routed = Vec::new();
        for group in groups {
            let first = group.items.iter().find(|item| self.wants(item)).or(group.items.first());
            let mover = async { self.mover(self.destination(first.map_or("", Item::class))?).await };
            match mover.await {
                Ok(mover) => {
                    let claims = claims_of(&group);
                    let users = users.iter().filter(|user| claims.iter().any(|claim| user.mounts(claim)));
                    let pods = users.map(|user| (mover.to.id(), &user.pod)).collect();
                    routed.push(((mover, group), pods));
                }
                Err(refusal) => self.talk.pass_over(group.subjects(), Some(refusal)).await,
            }
        }
        let task = |parts: Vec<(Mover<'a>, Group)>| {
            let (movers, groups): (Vec<_>, _) = parts.into_iter().unzip();
            Some(MoveGroups { mover: movers.into_iter().next()?, groups })
        };
        Ok(by_shared_users(routed).into_iter().filter_map(task).collect())
    }

    /// The snapshot on this export that a PV which is asked for only reads.
    fn tree_read_by<'v>(&self, volume: &'v Volume) -> Option<&'v ExportPath> {
        self.from.snapshot_read_by(volume).filter(|_| volume.has_claim() && self.is_asked_for(volume))
    }

    /// The export that has this snapshot by now, or that this move is to bring it to.
    async fn new_place_of(&self, tree: &ExportPath) -> Result<Option<ExportId>, ReconcileError> {
        let source = self.mounts.get(self.from.export.id).ok().filter(|it| self.order.copies && !it.is_old_address());
        let own = source.and_then(|source| source.store().snapshots.get(&tree.parent(), tree.name()));
        if let Some(unmoved) = own.filter(|snapshot| !snapshot.is_moved_away) {
            return Ok(self.snapshot_destination(&unmoved));
        }
        for other in self.mounts.serving().filter(|other| other.id() != self.from.export.id) {
            let catalog = &self.mounts.usable(other.id()).await?.store().snapshots;
            if other.unless_hung(catalog.at(tree)).await?.is_some_and(|theirs| !theirs.is_moved_away) {
                return Ok(Some(other.id()));
            }
        }
        Ok(None)
    }

    /// Returns the claims that its steps are about.
    async fn offer_readers(&self) -> Result<Vec<String>, ReconcileError> {
        let (mut tasks, mut subjects) = (Vec::new(), Vec::new());
        for volume in self.from.cache.volumes(|volume| self.tree_read_by(volume).is_some()) {
            let Some(tree) = self.tree_read_by(&volume).cloned() else { continue };
            let mover = match self.new_place_of(&tree).await {
                Ok(None) if !self.from.export.is_draining() => continue,
                Ok(None) => Err(MoveError::SnapshotStays(tree.name().into()).into()),
                Ok(Some(to)) => self.mover(to).await,
                Err(refusal) => Err(refusal),
            };
            subjects.push(volume.subject());
            match mover {
                Ok(mover) => tasks.push(FollowSnapshot { mover, volume, tree }),
                Err(refusal) => self.talk.pass_over(vec![volume.subject()], Some(refusal)).await,
            }
        }
        self.talk.offer(tasks).await.map(|()| subjects)
    }

    /// A snapshot follows its volume. `None` if it is not asked for, or stays.
    fn snapshot_destination(&self, snapshot: &Snapshot) -> Option<ExportId> {
        let (view, exports) = (&self.from, &self.from.identity.exports);
        let is_named =
            self.order.with_archives && self.order.claims.includes(Some(snapshot.namespace()), Some(&snapshot.claim));
        let tree = snapshot.tree();
        let is_read = view.volumes_near(&tree).iter().any(|it| self.tree_read_by(it) == Some(&tree));
        let export = match view.cache.volume(&snapshot.pv).filter(|volume| !volume.is_due()) {
            Some(volume) if !is_named && !self.is_asked_for(&volume) && (!is_read || view.may_have(&volume)) => None,
            Some(volume) => match volume.locate_serving(exports).ok().filter(|at| at.export != view.export.id) {
                Some(location) => Some(location.export),
                None => self.destination(&volume.spec.class).ok(),
            },
            None if !is_named && !is_read => None,
            None => {
                let record_on = |export: &MountedExport| export.store().records.of_volume(&snapshot.pv);
                let others = self.mounts.serving().filter(|export| export.id() != view.export.id);
                let home = others.into_iter().find(|export| record_on(export).is_some_and(|it| !it.is_moved_away));
                let own = self.mounts.get(view.export.id).ok().and_then(record_on);
                home.map(MountedExport::id)
                    .or_else(|| self.destination(own.as_ref().map_or("", |it| &it.spec.class)).ok())
            }
        };
        export.filter(|export| *export != view.export.id && snapshot.is_ours(&view.identity))
    }

    async fn snapshot_tasks(&self) -> Result<Vec<MoveSnapshots<'a>>, ReconcileError> {
        let mounted = self.mounts.get(self.from.export.id).ok().filter(|it| self.order.copies && !it.is_old_address());
        let Some(source) = mounted else { return Ok(Vec::new()) };
        let catalog = &source.store().snapshots;
        let wanted = || catalog.all(None).into_iter().filter_map(|it| Some((self.snapshot_destination(&it)?, it)));
        if source.check().is_err() && wanted().all(|(_, snapshot)| snapshot.is_moved_away) {
            return Ok(Vec::new());
        }
        source.unless_hung(catalog.reread_all()).await?;
        for omission in catalog.omissions() {
            self.talk.replies.advise(omission).await;
        }
        let look = async |(to, snapshot): (ExportId, Arc<Snapshot>)| {
            (to, snapshot_has_moved(self.mounts, source, &snapshot).await, snapshot)
        };
        let mut folders = BTreeMap::<_, Vec<_>>::new();
        let mut unknown = None;
        for (to, moved, snapshot) in
            stream::iter(wanted()).map(look).buffered(LOOKUPS_AT_ONCE).collect::<Vec<_>>().await
        {
            match moved {
                Ok(true) => {}
                Ok(false) => folders.entry((snapshot.folder.clone(), to)).or_default().push(snapshot),
                Err(cause) => unknown = Some(cause),
            }
        }
        if unknown.is_some() {
            self.talk.pass_over(vec![format!("some snapshots of {}", self.from.export)], unknown).await;
        }
        let mut tasks = Vec::new();
        for ((_, to), mut snapshots) in folders {
            snapshots.sort_by_key(|snapshot| snapshot.number);
            tasks.push(MoveSnapshots { mover: self.mover(to).await?, source, snapshots });
        }
        Ok(tasks)
    }

    /// Returns what its steps are about.
    async fn offer(&self) -> Result<Vec<String>, ReconcileError> {
        let tasks = match self.group_tasks().await {
            Ok(tasks) => tasks,
            Err(refusal) => {
                let wanted = items::volumes(&self.from).into_iter().filter(|item| self.wants(item));
                let mut subjects: Vec<_> = groups(wanted.collect()).iter().flat_map(Group::subjects).collect();
                subjects.extend(subjects.is_empty().then(|| self.from.export.to_string()));
                self.talk.pass_over(subjects.clone(), Some(refusal)).await;
                return Ok(subjects);
            }
        };
        let mut subjects: Vec<_> = tasks.iter().flat_map(MoveGroups::subjects).collect();
        self.talk.offer(tasks).await?;
        // They are chosen only now, since a volume gets snapshots until it has moved.
        match self.snapshot_tasks().await {
            Ok(tasks) => {
                let is_unplanned =
                    |task: &&MoveSnapshots| self.talk.agreed.is_some_and(|it| !it.contains_key(&task.subject()));
                for name in tasks.iter().filter(is_unplanned).filter_map(MoveSnapshots::name) {
                    let note = format!("Warning: the {name} stay on {}. Run the command again.", self.from.export);
                    self.talk.replies.advise(note).await;
                }
                self.talk.offer(tasks).await?;
            }
            Err(refusal) => {
                self.talk.pass_over(vec![format!("the snapshots of {}", self.from.export)], Some(refusal)).await
            }
        }
        subjects.extend(self.offer_readers().await?);
        Ok(subjects)
    }
}

/// Plans or carries out a move. Returns the claims that its steps are about.
pub async fn offer(talk: Conversation<'_>, order: &MoveOrder) -> Result<HashSet<String>, ReconcileError> {
    let mounts = talk.leadership.mounts;
    let exports = &mounts.identity.exports;
    let only = order.from.as_deref().map(|name| exports.named(name)).transpose()?;
    mounts.view_from(ExportId::DEFAULT).await_all_volumes().await?;
    let (room, bystanders) = (&Room::default(), &ListedBystanders::default());
    let mut subjects = HashSet::new();
    for export in exports.iter().filter(|export| only.is_none_or(|only| only.id == export.id)) {
        if export.is_draining() || order.to != MoveTarget::OffDraining {
            subjects.extend(
                Leaving { talk, mounts, order, from: mounts.view_from(export.id), room, bystanders }.offer().await?,
            );
        }
    }
    Ok(subjects)
}
