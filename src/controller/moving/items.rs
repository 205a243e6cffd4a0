//! What is on an export and nowhere else.

use std::{collections::HashSet, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};

use crate::{
    controller::{
        mounts::{MountedExport, Mounts},
        moved::has_moved,
        view::ClusterView,
    },
    model::{
        error::ReconcileError,
        kubernetes::objects::Volume,
        moving::group::Item,
        paths::found::Found,
        records::record::{Record, State},
    },
};

pub const LOOKUPS_AT_ONCE: usize = 8;

/// The PVs of any origin that lie on it.
pub fn volumes(view: &ClusterView) -> Vec<Item> {
    let located = |volume: Arc<Volume>| {
        let location = volume.locate_of_any_driver(&view.identity.exports).ok()?;
        (location.export == view.export.id).then_some(Item::Volume(volume, location.path))
    };
    view.cache.volumes(|volume| view.held_by(volume).is_some()).into_iter().filter_map(located).collect()
}

/// The records that none of those PVs stands for, as far as memory knows.
pub fn recorded(export: &MountedExport, volumes: &[Item]) -> Vec<Item> {
    let names: HashSet<_> = volumes
        .iter()
        .filter_map(|it| if let Item::Volume(volume, _) = it { Some(&volume.name) } else { None })
        .collect();
    let has_volume = |record: &Record| {
        names.contains(&record.pv) && export.view.identity.is_cluster(&record.cluster) && !record.has_left_its_path()
    };
    // Its claim has its volume elsewhere, or is about to.
    let is_being_undone = |record: &Record| {
        record.state == State::Creating && record.is_clone() && export.view.identity.owns_record(record)
    };
    let records = export.store().records.select(|record| !has_volume(record) && !is_being_undone(record));
    records.into_iter().map(Item::Recorded).collect()
}

/// Leaves out the records whose directory is gone, or whose data has moved. Each of the others comes with the reason why
/// that cannot be told, if it cannot.
pub async fn unmoved(
    mounts: &Mounts,
    export: &MountedExport,
    items: Vec<Item>,
) -> Result<Vec<(Item, Option<ReconcileError>)>, ReconcileError> {
    let look = async |item: Item| {
        let Item::Recorded(record) = &item else { return Ok(Some((item, None))) };
        if export.unless_hung(export.store().mount.find(&record.directory())).await? == Found::Nothing {
            return Ok(None);
        }
        let moved = has_moved(mounts, export, record).await;
        Ok::<_, ReconcileError>((moved != Ok(true)).then(|| (item, moved.err())))
    };
    let found: Vec<_> = stream::iter(items).map(look).buffered(LOOKUPS_AT_ONCE).try_collect().await?;
    Ok(found.into_iter().flatten().collect())
}
