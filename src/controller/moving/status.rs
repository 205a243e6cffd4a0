//! `move --status`: all that is on an export and nowhere else, and whether that export can be turned off.

use futures::{StreamExt, stream};

use super::items::{self, LOOKUPS_AT_ONCE};
use crate::{
    controller::{
        leadership::Leadership,
        mounts::MountedExport,
        moved::{doubt, snapshot_has_moved},
        unrecorded,
        view::ClusterView,
    },
    model::{
        commands::rows::{MoveStatus, UnmovedRow},
        error::ReconcileError,
        kubernetes::objects::Volume,
        moving::{group::Item, records::is_of_unrecorded},
        paths::{export_path::ExportPath, exports::ExportId, found::Found, names::move_paths},
        records::record::State,
    },
};

/// The chart's PV by which this very pod mounts the export. It goes with the setting.
fn is_own_mount(view: &ClusterView, volume: &Volume, namespace: &str) -> bool {
    let is_ours =
        volume.claim.as_ref().is_some_and(|claim| claim.namespace == namespace && *claim.name == *volume.name);
    is_ours && view.held_by(volume).is_some_and(ExportPath::is_root)
}

async fn has_begun(leadership: Leadership<'_>, from: ExportId, directory: &ExportPath) -> bool {
    let [staging, _] = move_paths(directory);
    for export in leadership.mounts.serving().filter(|export| export.id() != from && export.check().is_ok()) {
        if export.unless_hung(export.store().mount.find(&staging)).await.is_ok_and(|found| found != Found::Nothing) {
            return true;
        }
    }
    false
}

async fn row_of(leadership: Leadership<'_>, view: &ClusterView, item: &Item) -> UnmovedRow {
    let identity = &view.identity;
    let (claim, pv, is_ours) = match item {
        Item::Volume(volume, _) => (volume.claim.as_ref(), Some(&volume.name), identity.owns_volume(volume)),
        Item::Recorded(record) if !is_of_unrecorded(record) => {
            (record.claim.as_ref(), Some(&record.pv), identity.owns_record(record))
        }
        Item::Recorded(_) | Item::Unrecorded(_) => (None, None, !item.is_servers_own()),
    };
    let directory = item.directory();
    let state = match pv {
        _ if !is_ours => "foreign",
        Some(pv) if leadership.cut_overs.reserved.has(pv) => "moving",
        _ if has_begun(leadership, view.export.id, &directory).await => "begun",
        _ => "waiting",
    };
    UnmovedRow {
        kind: if is_in_use_elsewhere(view, item) { "volume" } else { item.kind() }.into(),
        namespace: item.namespace().map(str::to_owned),
        claim: claim.map(|claim| claim.name.to_string()),
        volume: pv.map(|pv| pv.to_string()),
        state: state.into(),
        path: view.address().server_path(&directory),
    }
}

/// Another cluster has a PV of it, or had one when it was last running.
fn is_in_use_elsewhere(view: &ClusterView, item: &Item) -> bool {
    matches!(item, Item::Recorded(record)
        if matches!(record.state, State::Creating | State::Live) && !view.identity.is_cluster(&record.cluster))
}

/// The rows of all that has no PV in this cluster, as the export has it now.
async fn unbound(
    leadership: Leadership<'_>,
    export: &MountedExport,
    volumes: &[Item],
) -> Result<Vec<UnmovedRow>, ReconcileError> {
    let (mounts, view, store) = (leadership.mounts, &export.view, export.store());
    let (directories, files) = unrecorded::survey(mounts, export).await?;
    store.snapshots.reread_all().await?;
    let mut found = items::recorded(export, volumes);
    let mut rows = Vec::new();
    for item in std::mem::take(&mut found) {
        let state = match &item {
            Item::Recorded(record)
                if record.is_moved_away && store.mount.find(&record.directory()).await? != Found::Nothing =>
            {
                doubt(mounts, export, record).await
            }
            _ => None,
        };
        match state {
            Some(state) => rows.push(UnmovedRow { state: state.into(), ..row_of(leadership, view, &item).await }),
            None => found.push(item),
        }
    }
    found.extend(directories.into_iter().map(Item::Unrecorded));
    for (item, _) in items::unmoved(mounts, export, found).await? {
        rows.push(row_of(leadership, view, &item).await);
    }
    let row = |kind: &str, state: &str, path: &ExportPath| UnmovedRow {
        kind: kind.into(),
        state: state.into(),
        path: store.server_path(path),
        ..UnmovedRow::default()
    };
    // Rule 14: it may be another cluster's live volume.
    rows.extend(store.records.cache().unknown().map(|(_, path)| row("volume", "foreign", path)));
    rows.extend(files.iter().map(|file| row("file", "foreign", file)));
    rows.extend(store.snapshots.unreadable().keys().map(|folder| row("snapshot", "foreign", folder)));
    let all = store.snapshots.all(None);
    let moved =
        stream::iter(&all).map(|snapshot| snapshot_has_moved(mounts, export, snapshot)).buffered(LOOKUPS_AT_ONCE);
    let moved: Vec<_> = moved.collect().await;
    rows.extend(all.iter().zip(moved).filter(|(_, moved)| *moved != Ok(true)).map(|(snapshot, _)| UnmovedRow {
        namespace: Some(snapshot.namespace().into()),
        claim: Some(snapshot.claim.to_string()),
        volume: Some(snapshot.pv.to_string()),
        ..row("snapshot", if snapshot.is_ours(&view.identity) { "waiting" } else { "foreign" }, &snapshot.tree())
    }));
    Ok(rows)
}

pub async fn status(leadership: Leadership<'_>, export: ExportId) -> Result<MoveStatus, ReconcileError> {
    let Leadership { settings, mounts, cut_overs, .. } = leadership;
    let view = &mounts.view_from(export);
    let bound = || {
        let volumes = view.cache.volumes(|it| view.may_have(it) && !is_own_mount(view, it, &settings.namespace));
        Vec::from_iter(volumes.iter().map(|it| Item::Volume(it.clone(), view.held_by(it).cloned().unwrap_or_default())))
    };
    let others = async {
        match mounts.usable(export).await? {
            export if export.is_old_address() => Ok(Vec::new()),
            export => export.unless_hung(unbound(leadership, export, &bound())).await,
        }
    };
    let others = others.await;
    let unseen =
        others.as_ref().err().map(|error| error.explanation().map_or_else(|| error.to_string(), |it| it.cause.clone()));
    view.await_all_volumes().await?;
    // The intent of a move is on its destination, and its PV may be gone meanwhile.
    let are_intents_known =
        mounts.searchable().all(|it| it.id == export || mounts.get(it.id).is_ok_and(|it| it.check_read().is_ok()));
    let (volumes, is_idle) = (bound(), cut_overs.closed.is_empty() && are_intents_known);
    let mut left = Vec::new();
    for item in &volumes {
        left.push(row_of(leadership, view, item).await);
    }
    left.extend(others.unwrap_or_default());
    Ok(MoveStatus {
        export: view.identity.exports.default().address.to_string(),
        address: view.address().to_string(),
        name: view.export.name.to_string(),
        chart_key: view.export.chart_key.clone(),
        can_be_turned_off: is_idle
            && left.iter().all(|row| row.kind != "volume")
            && (unseen.is_none() || view.export.is_lost),
        unseen,
        left,
    })
}
