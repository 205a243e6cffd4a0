//! The rows of `volumes`: the PVs on an export, and all else there that is not an archive.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use super::{
    inventory::{CALLS_AT_ONCE, Inventory},
    measure::measure,
};
use crate::{
    cluster::events::Events,
    controller::{
        backups::backups_of,
        replies::Replies,
        scheduler::{schedule_of, willing_claim},
        view::ClusterView,
    },
    export::FsError,
    model::{
        backups::catalog::Catalog,
        commands::{
            protocol::{Listing, Reply},
            rows::{Limit, VolumeRow},
        },
        error::{Explain, ReconcileError},
        kubernetes::objects::{ClaimRef, Phase, Volume, VolumeSpec},
        paths::{
            export_path::ExportPath,
            exports::ExportId,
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
        snapshots::schedule::Scheduled,
    },
    store::mirror,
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

fn as_the_cluster_has_it(view: &ClusterView, volume: &Volume) -> VolumeRow {
    let state = match volume.phase {
        _ if !view.identity.owns_volume(volume) => "unadopted",
        Phase::Released => "released",
        _ => "live",
    };
    let every =
        |kind| willing_claim(kind, view, volume).and(schedule_of(kind, view, volume)).map(|it| it.every.to_string());
    let place = volume.nfs.as_ref().or(volume.csi.as_deref());
    VolumeRow {
        export: (&*view.export).into(),
        path: place.map(|(server, path)| format!("{server}:{path}")).unwrap_or_default(),
        created_at: Some(volume.created_at),
        snapshot_every: every(Scheduled::Snapshots),
        backup_every: every(Scheduled::Backups),
        reads_snapshot: volume.snapshot_tree.as_ref().map(|tree| tree.path.name().into()),
        ..row(state, &volume.name, volume.claim.as_deref(), &volume.spec)
    }
}

fn is_wanted(listing: &Listing, namespace: Option<&str>) -> bool {
    listing.namespace.is_none() || listing.namespace.as_deref() == namespace
}

/// Our PVs on an export that cannot be read.
pub async fn list_unread(view: &ClusterView, backups: Option<&Catalog>, listing: &Listing, replies: &Replies) {
    let is_here = |volume: &Volume| volume.export(&view.identity.exports) == Some(view.export.id);
    let is_listed = |it: &Volume| view.identity.owns_volume(it) && is_here(it) && is_wanted(listing, it.namespace());
    for volume in view.cache.volumes(is_listed) {
        let on_delete =
            Some(format!("never erased while it is on {}", view.export)).filter(|_| view.export.is_draining());
        let last_backup = backups
            .zip(volume.claim.as_ref())
            .and_then(|(catalog, claim)| catalog.of_volume(claim, &volume.name, None).pop());
        let last_backup_at = last_backup.map(|newest| newest.snapshot.taken_at);
        let row = VolumeRow {
            fate: Some("unknown".into()),
            on_delete,
            last_backup_at,
            ..as_the_cluster_has_it(view, &volume)
        };
        replies.send(Reply::Volume(Box::new(row))).await;
    }
}

async fn of_volume(Inventory { view, store }: Inventory<'_>, volume: &Volume) -> Result<Placed, FsError> {
    let identity = &*view.identity;
    if let Some(tree) = view.snapshot_read_by(volume) {
        let (fate, on_delete) = (Some("leave".into()), Some("the snapshot that it reads stays".into()));
        return Ok((VolumeRow { fate, on_delete, ..as_the_cluster_has_it(view, volume) }, Some(tree.clone()), None));
    }
    let directory = view.locate(volume).ok();
    let (holders, found) = match &directory {
        Some(path) => (view.holders(store, path, &volume.name).await?, store.mount.find(path).await?),
        None => (Vec::new(), Found::Nothing),
    };
    let class = view.cache.class(&volume.spec.class);
    let recorded = store.records.of_volume(&volume.name).filter(|record| !record.has_left_its_path());
    let record = recorded.as_deref();
    let fate = fate::fate(&ReclaimFacts {
        identity,
        export: view.export.id,
        volume,
        class: class.as_deref(),
        record,
        holders: &holders,
        found,
    });
    let enforcement = match &directory {
        Some(path) => store.limits.look(&volume.name, path, view.enforces_size(&volume.spec.class)).await?,
        None => Enforcement::Off,
    };
    let counted = enforcement.in_force().and_then(|it| it.used).map(|used| Usage::counted(used, Timestamp::now()));
    let row = VolumeRow {
        limit: Limit::of(&enforcement),
        used: counted.or(record.and_then(|record| record.usage)).into(),
        on_delete: Some(fate.to_string()),
        fate: Some(fate.word().into()),
        ..as_the_cluster_has_it(view, volume)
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
        used: record.usage.filter(|_| !record.has_left_its_path()).into(),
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

/// Only the leader has `events` and `backups`.
pub async fn list(
    inventory: Inventory<'_>,
    events: Option<&Events>,
    backups: Option<&Catalog>,
    listing: &Listing,
    replies: &Replies,
) -> Result<(), ReconcileError> {
    let Inventory { view, store } = inventory;
    let send = async |(mut row, directory, record): Placed| {
        let snapshots =
            row.volume.iter().filter(|_| row.state != "foreign").flat_map(|pv| store.snapshots.of_volume(pv));
        let snapshots: Vec<_> = snapshots.collect();
        row.first_snapshot_at = snapshots.iter().find(|it| it.kept.is_some()).map(|oldest| oldest.taken_at);
        row.last_snapshot_at = snapshots.last().map(|newest| newest.taken_at);
        let volume = row.volume.as_ref().and_then(|pv| view.cache.volume(pv));
        let last_backup = backups.zip(volume).and_then(|(catalog, volume)| backups_of(catalog, store, &volume).pop());
        row.last_backup_at = last_backup.map(|newest| newest.snapshot.taken_at);
        row.export = inventory.export();
        if let Some(directory) = directory {
            row.path = store.server_path(&directory);
            if listing.measure && !row.limit.as_ref().is_some_and(|limit| limit.counts_usage) {
                row.used = measure(inventory, events, &directory, record.as_deref(), replies).await.into();
            }
        }
        replies.send(Reply::Volume(Box::new(row))).await;
    };
    let is_wanted = |namespace: Option<&str>| is_wanted(listing, namespace);

    // The leader's catalog has every snapshot of ours, since the leader takes them.
    let read = if events.is_some() { store.snapshots.load().await } else { store.snapshots.reread_all().await };
    if let Err(error) = read {
        replies.advise(format!("Warning: some snapshots are not shown: {}.", error.explain())).await;
    }
    let agent = store.limits.agent(Duration::ZERO).await?;
    if let Err(stopped @ QuotaError::Stopped(_)) = agent.check_ready() {
        replies.advise(format!("Warning: on {}, {}.", view.address(), stopped.explain())).await;
    }
    let lies_on = |volume: &Volume| volume.export(&view.identity.exports).unwrap_or(ExportId::DEFAULT);
    let is_here = |volume: &Volume| view.identity.owns_volume(volume) && lies_on(volume) == view.export.id;
    let mut volumes = view.cache.volumes(|volume| is_here(volume) && is_wanted(volume.namespace()));
    volumes.retain(|volume| !store.records.of_volume(&volume.name).is_some_and(|record| record.has_reclaimed(volume)));
    let mut rows = stream::iter(&volumes).map(|volume| of_volume(inventory, volume)).buffered(CALLS_AT_ONCE);
    while let Some(placed) = rows.try_next().await?.filter(|_| !replies.is_unheard()) {
        send(placed).await;
    }

    // Another install's have their records, and the root is how a provisioner mounts the export.
    for volume in
        view.cache.volumes(|it| !view.identity.owns_volume(it) && it.label.is_none() && is_wanted(it.namespace()))
    {
        let location = volume.locate_of_any_driver(&view.identity.exports).ok();
        if let Some(location) = location.filter(|at| at.export == view.export.id && !at.path.is_root()) {
            send((as_the_cluster_has_it(view, &volume), Some(location.path), None)).await;
        }
    }

    let listed: HashSet<_> = volumes.iter().map(|volume| &volume.name).collect();
    let is_listed = |record: &Record| {
        // Its PV may be listed under an old address of this export.
        let is_on_draining = || record.state == State::Live && view.has_volume_of(record);
        (listed.contains(&record.pv) || (view.identity.owns_record(record) && is_on_draining()))
            && view.identity.is_cluster(&record.cluster)
            && !record.has_left_its_path()
    };
    for record in store.records.select(|it| it.state != State::Archived && is_wanted(it.namespace()) && !is_listed(it))
    {
        if !replies.is_unheard() && inventory.exists(&record).await? {
            send(of_record(inventory, &record)).await;
        }
    }
    if is_wanted(None) {
        for stray in inventory.strays(inventory.held_by_volumes()).await? {
            if let Some(old) = mirror::taken_from(store, &stray).await? {
                let now = store.server_path(&stray);
                replies
                    .advise(format!("Warning: the files that were at {old} are in {now} until their move has ended."))
                    .await;
            }
            if !stray.name().starts_with(ARCHIVED) {
                send(of_stray(stray)).await;
            }
        }
    }
    Ok(())
}
