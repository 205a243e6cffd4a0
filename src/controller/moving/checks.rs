//! Gathers the facts by which a part of a move is refused: who else uses its directory, and what is at its destination.

use std::sync::Arc;

use super::{
    former::{Former, Reach},
    plan::Mover,
};
use crate::{
    doctor::check_server_can_fence,
    export::FsError,
    model::csi::fence,
    model::{
        cut_over::error::CutOverError,
        error::ReconcileError,
        kubernetes::objects::Volume,
        moving::{
            destination::{DestinationFacts, Kinship, Side, judge_copy, kinship},
            error::MoveError,
            group::{Group, Item},
        },
        paths::{export_path::ExportPath, found::Found, names::move_paths},
        records::holder::Holder,
    },
    store::{
        handle::Store,
        holders::{overlap, with_recorded},
    },
};

async fn side(store: &Store, volume: &Volume, path: &ExportPath) -> Result<Side, FsError> {
    let path = path.clone();
    let has_files = store.mount.run(move |export| export.has_entries(&path)).await?;
    Ok(Side { has_files, is_stale: store.records.of_volume(&volume.name).is_some_and(|record| record.is_stale) })
}

impl Mover<'_> {
    /// Fails if the group is not all that uses its directory.
    pub(super) fn check_group(&self, group: &Group) -> Result<(), ReconcileError> {
        let identity = &self.former.view.identity;
        group.check(identity, |volume| self.wants_volume(volume))?;
        if let Some((due, _)) = group.volumes().find(|(volume, _)| self.is_reclaimed_in_place(volume)) {
            return Err(CutOverError::VolumeChanged(due.name.clone()).into());
        }
        let is_inside =
            |volume: &Volume| volume.locate(&identity.address).is_ok_and(|path| group.top.relation(&path).is_some());
        let newcomer = self.outsiders(group).into_iter().find(|volume| is_inside(volume));
        newcomer.map_or(Ok(()), |volume| Err(MoveError::Foreign(format!("the PV {}", volume.name)).into()))
    }

    /// Rule 19. A cut-over only goes forward, so it must not end where no node would attach a disk.
    pub(super) async fn check_fence(&self, group: &Group) -> Result<(), ReconcileError> {
        let view = self.former.new_view;
        for (volume, _) in group.volumes().filter(|(volume, _)| volume.spec.disk.is_some()) {
            let class = view.own_class(&volume.spec.class);
            let options = class.as_ref().map_or(&*volume.spec.mount_options, |class| &class.mount_options);
            fence::check_options(options)?;
            check_server_can_fence(view.identity.address.host(), options).await?;
        }
        Ok(())
    }

    /// The other PVs on the former export that may be at, above or inside the group's directory.
    fn outsiders(&self, group: &Group) -> Vec<Arc<Volume>> {
        let mut near = self.former.view.cache.volumes_near(&group.top);
        near.retain(|other| self.former.has(other) && group.volumes().all(|(volume, _)| volume.name != other.name));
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
            if store.records.of_volume(&volume.name).is_some_and(|record| record.is_stale) {
                return Err(MoveError::Stale { pv: volume.name.clone(), path: shown(path) }.into());
            }
        }
        for path in group.volumes().map(|(_, path)| path).chain([&group.top]) {
            if !matches!(store.mount.find(path).await?, Found::Directory { .. }) {
                return Err(MoveError::NoSource(shown(path)).into());
            }
        }
        for other in self.outsiders(group) {
            if overlap(store, &group.top, &other.holds.clone().unwrap_or_default()).await? {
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
        let Former { new_view: view, new_store: store, .. } = *self.former;
        store.records.refresh().await?;
        let volumes = view.cache.volumes_near(path).into_iter().filter(|volume| !self.former.has(volume));
        let volumes: Vec<_> = volumes.filter_map(|volume| Holder::of_volume(&volume, &view.identity, true)).collect();
        let records = store.records.near(path);
        let kinship_of = |holder: &Holder| {
            let record = records
                .iter()
                .find(|it| it.pv == holder.pv && holder.cluster.is_some() != view.identity.is_cluster(&it.cluster));
            match record.filter(|_| volumes.iter().all(|volume| volume.pv != holder.pv)) {
                Some(record) => kinship(record, group),
                None => Kinship::Stranger,
            }
        };
        let holders = with_recorded(store, path, volumes.clone(), "").await?;
        let holders: Vec<_> = holders.into_iter().map(|holder| (holder.clone(), kinship_of(&holder))).collect();
        let [staging, _] = move_paths(path);
        let found = store.mount.find(path).await?;
        let staged = store.mount.find(&staging).await?;
        Ok(decide(&DestinationFacts { address: &view.identity.address, path, found, staged, holders: &holders })?)
    }

    /// For `--no-copy`. Returns the notes for the plan.
    pub(super) async fn check_copies(&self, group: &Group) -> Result<Vec<String>, ReconcileError> {
        let namespaces: Vec<_> = group.items.iter().filter_map(Item::namespace).collect();
        let new_store = self.former.new_store;
        let mut notes = Vec::new();
        for (volume, path) in group.volumes() {
            self.decide(group, path, |facts| facts.for_rebinding(&namespaces)).await?;
            let former = match self.former.reach() {
                Ok(Reach::Apart(store)) => self.former.unless_hung(side(store, volume, path)).await.ok(),
                _ => None,
            };
            notes.extend(judge_copy(new_store.server_path(path), side(new_store, volume, path).await?, former)?);
        }
        Ok(notes)
    }

    /// For a new address. A slip in the settings can make the new export's mount pass for the former's.
    pub(super) async fn check_present(&self, group: &Group) -> Result<(), ReconcileError> {
        let store = self.former.new_store;
        for (_, path) in group.volumes() {
            if !matches!(store.mount.find(path).await?, Found::Directory { .. }) {
                return Err(MoveError::NotOnSameExport(store.server_path(path)).into());
            }
        }
        Ok(())
    }

    /// The directory that a move would take over may be the former export, under another address.
    pub(super) async fn check_not_former(&self, from: &Store, path: &ExportPath) -> Result<(), ReconcileError> {
        let store = self.former.new_store;
        let Found::Directory { inode } = store.mount.find(path).await? else { return Ok(()) };
        let (new, folder) = (store.mount.export.clone(), path.clone());
        // Equal inodes prove nothing, but others spare the directory a probe.
        let probe = from.mount.run(move |former| {
            Ok(former.find(&ExportPath::default())? == Found::Directory { inode } && new.is_same_as(&folder, former)?)
        });
        if self.former.unless_hung(probe).await? {
            Err(MoveError::IsFormerExport(store.server_path(path)).into())
        } else {
            Ok(())
        }
    }
}
