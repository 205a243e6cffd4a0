//! `move --status`: all that is still on the former export, and whether that can be turned off.

use std::sync::Arc;

use super::{
    former::{Former, Reach},
    plan::{existing, items},
};
use crate::{
    controller::cut_over::open::OpenCutOvers,
    model::{
        commands::rows::{MoveStatus, UnmovedRow},
        error::ReconcileError,
        kubernetes::objects::Volume,
        moving::{error::MoveError, group::Item},
        paths::{found::Found, names::move_paths},
    },
};

/// The chart's PV by which this very pod mounts the former export. It goes with the setting.
fn is_own_mount(volume: &Volume, namespace: &str) -> bool {
    let is_ours =
        volume.claim.as_ref().is_some_and(|claim| claim.namespace == namespace && *claim.name == *volume.name);
    is_ours && volume.name.contains("-former-") && volume.holds.as_ref().is_some_and(|path| path.is_root())
}

async fn row_of(former: &Former<'_>, open: &OpenCutOvers, item: &Item) -> Result<UnmovedRow, ReconcileError> {
    let identity = &former.view.identity;
    let (claim, pv, is_ours) = match item {
        Item::Volume(volume, _) => (volume.claim.as_ref(), Some(&volume.name), identity.owns_volume(volume)),
        Item::Recorded(record) => (record.claim.as_ref(), Some(&record.pv), identity.owns_record(record)),
        Item::Unrecorded(_) => (None, None, !item.is_servers_own()),
    };
    let directory = item.directory();
    let state = match pv {
        _ if !is_ours => "foreign",
        Some(pv) if open.reserved.has(pv) => "moving",
        _ if former.new_store.mount.find(&move_paths(&directory)[0]).await? != Found::Nothing => "begun",
        _ => "waiting",
    };
    Ok(UnmovedRow {
        kind: item.kind().into(),
        namespace: item.namespace().map(str::to_owned),
        claim: claim.map(|claim| claim.name.to_string()),
        volume: pv.map(|pv| pv.to_string()),
        state: state.into(),
        path: identity.address.server_path(&directory),
    })
}

/// What has no PV, as the export has it now: the directories, and the rows of all else.
async fn unbound(former: &Former<'_>) -> Result<(Vec<Item>, Vec<UnmovedRow>), ReconcileError> {
    let store = match former.await_reach().await? {
        Reach::Apart(store) => store,
        Reach::Same => return Ok(Default::default()),
        Reach::Unmounted => return Err(MoveError::Unmounted.into()),
    };
    let files = former.unless_hung(former.survey(store)).await?;
    let mut found = items(former, Some(store));
    found.retain(|item| !matches!(item, Item::Volume(..)));
    let row = |kind: &str, state: &str, path| UnmovedRow {
        kind: kind.into(),
        state: state.into(),
        path: store.server_path(path),
        ..UnmovedRow::default()
    };
    let mut rows: Vec<_> = files.iter().map(|file| row("file", "foreign", file)).collect();
    let unreadable = store.snapshots.unreadable_folders();
    rows.extend(unreadable.iter().map(|folder| row("snapshot", "foreign", folder)));
    let snapshots = store.snapshots.all(None);
    let trees: Vec<_> =
        snapshots.iter().filter(|snapshot| !snapshot.is_stale).map(|snapshot| (snapshot, snapshot.tree())).collect();
    rows.extend(trees.iter().map(|(snapshot, tree)| UnmovedRow {
        namespace: Some(snapshot.namespace().into()),
        claim: Some(snapshot.claim.to_string()),
        volume: Some(snapshot.pv.to_string()),
        ..row("snapshot", if snapshot.is_ours(&former.view.identity) { "waiting" } else { "foreign" }, tree)
    }));
    Ok((former.unless_hung(existing(store, found)).await?, rows))
}

/// `namespace` is that of the provisioner's pod.
pub async fn status(former: &Former<'_>, open: &OpenCutOvers, namespace: &str) -> Result<MoveStatus, ReconcileError> {
    let address = &former.view.identity.address;
    let new = &former.new_view.identity.address;
    let unbound = unbound(former).await;
    let unseen = unbound
        .as_ref()
        .err()
        .map(|error| error.explanation().map_or_else(|| error.to_string(), |it| it.cause.clone()));
    let (others, other_rows) = unbound.unwrap_or_default();

    former.view.await_all_volumes().await?;
    // A server has names that nobody has told us of, so any PV with a path in the export counts, unless it is on the new one.
    let is_on_it = |(server, path): &(Arc<str>, Box<str>)| {
        let is_elsewhere = new.is_server(server) && (new.held_by(path).is_some() || !address.is_server(server));
        address.held_by(path).is_some() && !is_elsewhere
    };
    let may_name_it = |volume: &Volume| volume.nfs.as_ref().or(volume.csi.as_deref()).is_some_and(is_on_it);
    let volumes = former.view.cache.volumes(|volume| may_name_it(volume) && !is_own_mount(volume, namespace));
    let is_idle = open.closed.is_empty();
    let bound = volumes.iter().map(|volume| Item::Volume(volume.clone(), volume.holds.clone().unwrap_or_default()));
    let mut left = Vec::new();
    for item in Vec::from_iter(bound).iter().chain(&others) {
        left.push(row_of(former, open, item).await?);
    }
    left.extend(other_rows);
    Ok(MoveStatus {
        export: new.to_string(),
        former_export: address.to_string(),
        can_be_turned_off: volumes.is_empty() && is_idle,
        unseen,
        left,
    })
}
