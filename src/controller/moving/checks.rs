//! Gathers the facts by which a part of a move is refused: who else uses its directory, and what is at its destination.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::mover::{Method, Mover};
use crate::{
    controller::mounts::MountedExport,
    doctor::{check_server_can_fence, mount_options_warning},
    export::FsError,
    model::{
        csi::fence,
        cut_over::error::CutOverError,
        error::ReconcileError,
        kubernetes::objects::Volume,
        moving::{
            bystanders::Bystanders,
            destination::{DestinationFacts, DestinationOwner, Side, judge_copy, owner},
            error::MoveError,
            group::{Group, Item},
        },
        paths::{export_path::ExportPath, exports::Location, found::Found, names::move_paths},
        records::holder::Holder,
    },
    store::{
        handle::Store,
        holders::{overlap, with_recorded},
    },
};

/// A list of all pods and PVs is costly, so small steps in a row share one.
const LIST_LASTS: Duration = Duration::from_secs(10);

async fn side(store: &Store, volume: &Volume, path: &ExportPath) -> Result<Side, FsError> {
    let path = path.clone();
    let has_files = store.mount.run(move |export| export.has_entries(&path)).await?;
    Ok(Side {
        has_files,
        is_moved_away: store.records.of_volume(&volume.name).is_some_and(|record| record.is_moved_away),
    })
}

impl Mover<'_> {
    /// Fails if the group is not all that uses its directory.
    pub(super) fn check_group(&self, group: &Group) -> Result<(), ReconcileError> {
        if !self.is_between_exports() {
            return Ok(());
        }
        let identity = &self.from.identity;
        group.check(identity, |volume| self.order.claims.includes_volume(volume))?;
        if let Some((due, _)) =
            group.volumes().find(|(volume, _)| volume.is_due() && self.from.export.mount_path.is_some())
        {
            return Err(CutOverError::VolumeChanged(due.name.clone()).into());
        }
        if let Some(other) = identity.exports.overlapping(self.to.id(), &group.top) {
            let path = self.to.store().server_path(&group.top);
            return Err(MoveError::InOtherExport { path, export: other.to_string() }.into());
        }
        let is_inside =
            |volume: &Volume| self.from.held_by(volume).is_some_and(|path| group.top.relation(path).is_some());
        let newcomer = self.outsiders(group).into_iter().find(|volume| is_inside(volume));
        newcomer.map_or(Ok(()), |volume| Err(MoveError::Foreign(format!("the PV {}", volume.name)).into()))
    }

    pub(super) async fn check_bystanders(&self, group: &Group) -> Result<(), ReconcileError> {
        let (api, identity) = (self.talk.leadership.api, &self.from.identity);
        let [from, to] = [self.from.export.id, self.to.id()].map(|export| Location { export, path: group.top.clone() });
        let replaced = match self.method {
            Method::InPlace => return Ok(()),
            // Pods may hang on a dead server for ever, and the copy stays where it is.
            Method::NoCopy => Vec::new(),
            Method::Copy(_) => vec![from, to.clone()],
        };
        let mut listed = self.bystanders.lock().await;
        let (_, bystanders) = match listed.take().filter(|(at, _)| at.elapsed() < LIST_LASTS) {
            Some(recent) => listed.insert(recent),
            None => {
                let (inline_mounts, erasures) = (api.inline_mounts().await?, api.erasures(identity).await?);
                listed.insert((Instant::now(), Bystanders { inline_mounts, erasures }))
            }
        };
        Ok(bystanders.check(&identity.exports, &replaced, &to)?)
    }

    /// Rule 19. A cut-over only goes forward, so it must not end where no node would attach a disk.
    pub(super) async fn check_fence(&self, group: &Group) -> Result<(), ReconcileError> {
        for (volume, _) in group.volumes().filter(|(volume, _)| volume.spec.disk.is_some()) {
            let options = self.new_mount_options(volume).unwrap_or_else(|| volume.spec.mount_options.to_vec());
            fence::check_options(&options)?;
            check_server_can_fence(self.to.view.address().host(), &options).await?;
        }
        Ok(())
    }

    /// Nor must it end where no pod can mount.
    pub(super) async fn check_mount_options(&self, group: &Group) -> Result<(), ReconcileError> {
        for (volume, _) in group.volumes() {
            let options = self.new_mount_options(volume).unwrap_or_else(|| volume.spec.mount_options.to_vec());
            if let Some(conflict) = mount_options_warning(self.to.view.address().host(), &options).await {
                return Err(MoveError::MountOptions(conflict).into());
            }
        }
        Ok(())
    }

    fn is_on_source(&self, volume: &Volume) -> bool {
        volume.locate_of_any_driver(&self.from.identity.exports).is_ok_and(|at| at.export == self.from.export.id)
    }

    /// The other PVs on the old export that may be at, above or inside the group's directory.
    fn outsiders(&self, group: &Group) -> Vec<Arc<Volume>> {
        let mut near = self.from.volumes_near(&group.top);
        near.retain(|other| self.is_on_source(other) && group.volumes().all(|(volume, _)| volume.name != other.name));
        near
    }

    pub(super) async fn check_source(&self, store: &Store, group: &Group) -> Result<(), ReconcileError> {
        let shown = |path| store.server_path(path);
        if group.top.is_root() {
            return Err(MoveError::Root.into());
        }
        if !group.top.is_recordable() {
            return Err(MoveError::Unrecordable(shown(&group.top)).into());
        }
        for (volume, path) in group.volumes() {
            if store.records.of_volume(&volume.name).is_some_and(|record| record.is_moved_away) {
                return Err(MoveError::Stale { pv: volume.name.clone(), path: shown(path) }.into());
            }
        }
        for path in group.volumes().map(|(_, path)| path).chain([&group.top]) {
            if !matches!(store.mount.find(path).await?, Found::Directory { .. }) {
                return Err(MoveError::NoSource(shown(path)).into());
            }
        }
        for other in self.outsiders(group) {
            if overlap(store, &group.top, &self.from.held_by(&other).cloned().unwrap_or_default()).await? {
                return Err(MoveError::Spelling(other.name.clone()).into());
            }
        }
        Ok(())
    }

    /// Gathers what the new export has at `path`, for one of the decisions about it.
    pub(super) async fn decide<T>(
        &self,
        group: &Group,
        path: &ExportPath,
        decide: impl FnOnce(&DestinationFacts) -> Result<T, MoveError>,
    ) -> Result<T, ReconcileError> {
        let (view, store) = (&self.to.view, self.to.store());
        store.records.refresh().await?;
        // A PV of another export holds the path here only in case that export is this one.
        let is_here = |volume: &Arc<Volume>| {
            view.may_have(volume) || (!self.is_on_source(volume) && volume.locate(&view.identity.exports).is_err())
        };
        let volumes = view.volumes_near(path).into_iter().filter(is_here);
        let volumes: Vec<_> =
            volumes.filter_map(|volume| Holder::of_volume(&volume, &view.identity, view.export.id, true)).collect();
        let records = store.records.near(path);
        let owner_of = |holder: &Holder| {
            let record = records
                .iter()
                .find(|it| it.pv == holder.pv && holder.cluster.is_some() != view.identity.is_cluster(&it.cluster));
            match record.filter(|_| volumes.iter().all(|volume| volume.pv != holder.pv)) {
                Some(record) => owner(record, group),
                None => DestinationOwner::OtherVolume,
            }
        };
        let holders = with_recorded(store, path, volumes.clone(), "").await?;
        let holders: Vec<_> = holders.into_iter().map(|holder| (holder.clone(), owner_of(&holder))).collect();
        let [staging, _] = move_paths(path);
        let found = store.mount.find(path).await?;
        let staged = store.mount.find(&staging).await?;
        Ok(decide(&DestinationFacts { address: view.address(), path, found, staged, holders: &holders })?)
    }

    /// For `--no-copy`. Returns the notes for the plan.
    pub(super) async fn check_copies(&self, group: &Group) -> Result<Vec<String>, ReconcileError> {
        let namespaces: Vec<_> = group.items.iter().filter_map(Item::namespace).collect();
        let new_store = self.to.store();
        let mut notes = Vec::new();
        for (volume, path) in group.volumes() {
            self.decide(group, path, |facts| facts.for_rebinding(&namespaces)).await?;
            let source = match self.source().filter(|source| source.check().is_ok()) {
                Some(source) => source.unless_hung(side(source.store(), volume, path)).await.ok(),
                None => None,
            };
            notes.extend(judge_copy(new_store.server_path(path), side(new_store, volume, path).await?, source)?);
        }
        Ok(notes)
    }

    /// For a new address. A slip in the settings can make the new export's mount pass for the old one's.
    pub(super) async fn check_present(&self, group: &Group) -> Result<(), ReconcileError> {
        let store = self.to.store();
        for (_, path) in group.volumes() {
            if !matches!(store.mount.find(path).await?, Found::Directory { .. }) {
                return Err(MoveError::NotOnSameExport(store.server_path(path)).into());
            }
        }
        Ok(())
    }

    /// The directory that a move would take over may be the old export, under another address.
    pub(super) async fn check_not_source(&self, from: &MountedExport, path: &ExportPath) -> Result<(), ReconcileError> {
        let store = self.to.store();
        let Found::Directory { inode } = store.mount.find(path).await? else { return Ok(()) };
        let (new, folder) = (store.mount.export.clone(), path.clone());
        // Equal inodes prove nothing, but others spare the directory a probe.
        let probe = from.store().mount.run(move |old| {
            Ok(old.find(&ExportPath::default())? == Found::Directory { inode } && new.is_same_as(&folder, old)?)
        });
        if from.unless_hung(probe).await? {
            Err(MoveError::IsOldExport(store.server_path(path)).into())
        } else {
            Ok(())
        }
    }
}
