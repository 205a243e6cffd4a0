//! The rows of `volumes`: the PVs of this provisioner, and all else on the export that is not an archive.

use std::{collections::HashSet, sync::Arc, time::Duration};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use super::{
    inventory::{CALLS_AT_ONCE, Inventory},
    measure::measure,
    replies::Replies,
};
use crate::{
    cluster::events::Events,
    export::FsError,
    model::{
        commands::{
            protocol::{Listing, Reply},
            rows::{Limit, VolumeRow},
        },
        error::Explain,
        kubernetes::objects::{ClaimRef, Phase, Volume, VolumeSpec},
        paths::{
            export_path::ExportPath,
            found::Found,
            names::{self, ARCHIVED},
        },
        quota::{enforcement::Enforcement, error::QuotaError},
        reclaim::{
            deletion::Deletable,
            fate::{self, ReclaimFacts},
        },
        records::record::{Record, State, Usage},
        settings::values,
    },
};

/// A row, its directory if that is on this export, and its record.
type Placed = (VolumeRow, Option<ExportPath>, Option<Arc<Record>>);

fn row(state: &str, pv: &Arc<str>, claim: Option<&ClaimRef>, spec: &VolumeSpec) -> VolumeRow {
    VolumeRow {
        state: state.into(),
        namespace: claim.map(|claim| claim.namespace.to_string()),
        claim: claim.map(|claim| claim.name.to_string()),
        class: Some(spec.class.to_string()),
        volume: Some(pv.clone()),
        requested_bytes: Some(values::bytes(&spec.size)),
        driver: spec.driver.clone(),
        volume_mode: spec.disk.map(|disk| disk.volume_mode),
        volume_type: spec.disk.map(|_| "disk".into()),
        ..VolumeRow::default()
    }
}

async fn of_volume(Inventory { view, store }: Inventory<'_>, volume: &Volume) -> Result<Placed, FsError> {
    let identity = &*view.identity;
    let directory = volume.locate(&identity.address).ok();
    let (holders, found) = match &directory {
        Some(path) => (view.holders(store, path, &volume.name).await?, store.mount.find(path).await?),
        None => (Vec::new(), Found::Nothing),
    };
    let class = view.cache.class(&volume.spec.class);
    let recorded = store.records.of_volume(&volume.name).filter(|record| !record.is_moved());
    let record = recorded.as_deref();
    let fate =
        fate::fate(&ReclaimFacts { identity, volume, class: class.as_deref(), record, holders: &holders, found });
    let is_unmoved = volume.is_on_former_export(&identity.address);
    let state = if volume.phase == Phase::Released { "released" } else { "live" };
    let enforcement = match &directory {
        Some(path) => store.limits.look(&volume.name, path, view.enforces_size(&volume.spec.class)).await?,
        None => Enforcement::Off,
    };
    let counted = enforcement.in_force().and_then(|it| it.used).map(|used| Usage::counted(used, Timestamp::now()));
    let row = VolumeRow {
        limit: Limit::of(&enforcement),
        path: volume.nfs.as_ref().map(|(server, path)| format!("{server}:{path}")).unwrap_or_default(),
        used: counted.or(record.and_then(|record| record.usage)).into(),
        created_at: Some(volume.created_at),
        on_delete: Some(if is_unmoved {
            "kept on the former export, on which nothing is erased".into()
        } else {
            fate.to_string()
        }),
        fate: Some(fate.word().into()),
        ..row(state, &volume.name, volume.claim.as_deref(), &volume.spec)
    };
    Ok((row, directory, recorded))
}

fn of_record(inventory: Inventory<'_>, record: &Arc<Record>) -> Placed {
    let identity = &inventory.view.identity;
    let is_ours = identity.owns_record(record);
    let state = match record.state {
        _ if !is_ours => "foreign",
        State::Creating => "creating",
        State::Live => "orphaned",
        State::Retained => "retained",
        State::Left => "left",
        State::Archived => "archived",
        State::Erasing => "erasing",
        State::Leftover => "leftover",
    };
    let row = VolumeRow {
        id: Deletable::recorded(record).filter(|_| is_ours).map(|target| target.id()),
        cluster: Some(record.cluster.clone()).filter(|cluster| *cluster != identity.cluster),
        used: record.usage.filter(|_| !record.is_moved()).into(),
        created_at: Some(record.created_at).filter(|date| *date != Default::default()),
        ..row(state, &record.pv, record.claim.as_deref(), &record.spec)
    };
    (row, Some(record.directory()), Some(record.clone()))
}

fn of_stray(path: ExportPath) -> Placed {
    let state = match path.name() {
        name if names::is_of_move(name) => "moving",
        name if names::is_leftover(name) => "leftover",
        _ => "unexplained",
    };
    let id = Deletable::unrecorded(&path).map(|target| target.id());
    (VolumeRow { id, state: state.into(), ..VolumeRow::default() }, Some(path), None)
}

/// Only the leader has `events`.
pub async fn list(
    inventory: Inventory<'_>,
    events: Option<&Events>,
    listing: &Listing,
    replies: &Replies,
) -> Result<()> {
    let Inventory { view, store } = inventory;
    let send = async |(mut row, directory, record): Placed| {
        let snapshots =
            row.volume.iter().filter(|_| row.state != "foreign").flat_map(|pv| store.snapshots.of_volume(pv));
        row.last_snapshot_at = snapshots.last().map(|newest| newest.taken_at);
        row.export = inventory.export_name();
        if let Some(directory) = directory {
            row.path = store.server_path(&directory);
            if listing.measure && !row.limit.as_ref().is_some_and(|limit| limit.counts_usage) {
                row.used = measure(inventory, events, &directory, record.as_deref(), replies).await.into();
            }
        }
        replies.send(Reply::Volume(Box::new(row))).await;
    };
    let is_wanted = |namespace: Option<&str>| listing.namespace.is_none() || listing.namespace.as_deref() == namespace;

    // The leader's catalog has every snapshot of ours, since the leader takes them.
    let read = if events.is_some() { store.snapshots.load().await } else { store.snapshots.reread_all().await };
    if let Err(error) = read {
        replies.advise(format!("Warning: some snapshots are not shown: {}.", error.explain())).await;
    }
    let agent = store.limits.agent(Duration::ZERO).await?;
    if let Err(stopped @ QuotaError::Stopped(_)) = agent.check_ready() {
        replies.advise(format!("Warning: on {}, {}.", inventory.export_name(), stopped.explain())).await;
    }
    let mut volumes = view.cache.volumes(|volume| view.identity.owns_volume(volume) && is_wanted(volume.namespace()));
    volumes.retain(|volume| !store.records.of_volume(&volume.name).is_some_and(|record| record.has_reclaimed(volume)));
    let mut rows = stream::iter(&volumes).map(|volume| of_volume(inventory, volume)).buffered(CALLS_AT_ONCE);
    while let Some(placed) = rows.try_next().await?.filter(|_| !replies.is_unheard()) {
        send(placed).await;
    }

    let listed: HashSet<_> = volumes.iter().map(|volume| &volume.name).collect();
    let is_listed = |record: &Record| {
        listed.contains(&record.pv) && view.identity.is_cluster(&record.cluster) && !record.is_moved()
    };
    for record in store.records.select(|it| it.state != State::Archived && is_wanted(it.namespace()) && !is_listed(it))
    {
        if !replies.is_unheard() && inventory.exists(&record).await? {
            send(of_record(inventory, &record)).await;
        }
    }
    if is_wanted(None) {
        for stray in inventory.strays(inventory.held_by_volumes()).await? {
            if !stray.name().starts_with(ARCHIVED) {
                send(of_stray(stray)).await;
            }
        }
    }
    Ok(())
}
