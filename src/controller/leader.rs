//! One leadership: its stores, its queues and its reconcilers. They begin and end together.

use std::sync::Arc;

use futures::future::join_all;
use tokio::sync::mpsc::UnboundedReceiver;

use super::{
    backups, claims, classes,
    commands::Role,
    cut_over,
    leadership::{Leadership, Provisioning},
    limits,
    mounts::{MountedExport, Mounts},
    overlap::after_comparing,
    pins, records,
    replica::Replica,
    snapshots, stopped_disks,
    triggers::Triggers,
    usage, volumes,
};
use crate::{
    cluster::{election::LeaseGuard, writes::Writer},
    export::WriteGate,
    store::notice::Notice,
};

/// Works until it is dropped. `read_only` are the stores that the replica has kept warm.
pub async fn lead(replica: &Replica, read_only: &Mounts, lease_guard: &LeaseGuard) {
    let Replica { settings, metrics, events, cut_overs, .. } = replica;
    let guarded = lease_guard.clone();
    let (mounts, notices) = read_only.for_leader(&WriteGate::new(move || guarded.holds()), settings.backups.as_ref());
    let mounts = &Arc::new(mounts);
    replica.set_leading(Some(mounts.clone()));
    let api = &Writer::new(settings.client.clone(), mounts.cache.clone(), lease_guard.clone());
    let provisioning = &Provisioning::default();
    let leadership = Leadership { settings, mounts, api, events, metrics, cut_overs, provisioning };
    let served = mounts.iter().zip(notices).map(|(export, notices)| serve(replica, leadership, export, notices));
    tokio::join!(
        join_all(served),
        snapshots::serve_contents(leadership),
        backups::keep_up(leadership),
        replica.answer_commands(Role::Leader(leadership))
    );
}

async fn serve(
    replica: &Replica,
    leadership: Leadership<'_>,
    export: &MountedExport,
    notices: UnboundedReceiver<Notice>,
) {
    // A write of an earlier leadership could change what this one reads.
    export.store().mount.export.settled().await;
    let triggers = Triggers { export, events: leadership.events };
    let mount_checks = &classes::MountChecks::new(export.view.address().host());
    let work = async {
        tokio::join!(
            cut_over::recover_and_open(leadership, export),
            claims::serve(leadership, export, mount_checks),
            volumes::serve(leadership, export),
            pins::serve(leadership, export),
            cut_over::restore_only::erase_unfinished(export),
            records::serve(leadership, export),
            snapshots::serve(leadership, export),
            backups::serve(leadership, export),
            limits::serve(leadership, export),
            stopped_disks::watch(leadership, export),
            usage::serve(leadership, export, replica.space_of(export.id())),
        );
    };
    tokio::join!(
        triggers.follow_cluster(),
        triggers.follow_store(notices),
        classes::serve(leadership, export, mount_checks),
        after_comparing(leadership.mounts, export, Box::pin(work)),
    );
}
