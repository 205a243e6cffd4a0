//! One leadership: its store, its queues and its reconcilers. They begin and end together.

use std::sync::Arc;

use futures::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::{
    claims::ClaimReconciler,
    classes::{ClassReconciler, MountChecks},
    clone::Cloner,
    commands::{Changer, Deleter, Inventory, Role},
    cut_over::{conclude::Concluder, switch::CutOver},
    expand::Expander,
    limits::{limiter::Limiter, rounds::LimitRounds},
    moving::former::Former,
    provision::Provisioner,
    queue::{ReconcileResult, queue},
    queues::{BlockedClaims, Queues},
    reclaim::Reclaimer,
    record_gc::RecordGc,
    record_sweep::RecordSweeper,
    replica::Replica,
    restarts::Restarts,
    snapshots::contents::ContentReconciler,
    snapshots::{
        schedule::{SnapshotScheduler, reconcile_folder},
        take::Snapshotter,
    },
    sync_volume::VolumeSyncer,
    triggers::Triggers,
    usage::UsageScanner,
    view::ClusterView,
    volumes::{VolumeReconciler, VolumeRouter},
};
use crate::{
    cluster::contents::follow_contents,
    cluster::{election::LeaseGuard, writes::Writer},
    export::WriteGate,
    store::{handle::Store, notice::Notifier},
    telemetry::health::Health,
};

/// Works until it is dropped. `standby` is the store that the replica has kept warm.
pub async fn lead(replica: &Replica, view: &ClusterView, standby: &Store, lease_guard: &LeaseGuard) {
    // A write of an earlier leadership could change what this one reads.
    replica.settings.export.settled().await;
    let Replica { settings, health, metrics, events, cut_overs, .. } = replica;
    let guarded = lease_guard.clone();
    let gate = WriteGate::new(move || guarded.holds());
    let (notifier, notices) = Notifier::channel();
    let own_store = Arc::new(standby.for_leader(gate.clone(), notifier));
    replica.set_leading(Some((view.clone(), own_store.clone())));
    let store = &*own_store;
    let former = Former::new(view, store, settings.former_export.as_ref(), &gate);
    let former = former.as_ref();
    let api = &Writer::new(settings.client.clone(), view.cache.clone(), lease_guard.clone());
    let mount_checks = &MountChecks::new(view.identity.address.host());

    let (claims, claim_worker) = queue();
    let (volumes, volume_worker) = queue();
    let (former_volumes, former_volume_worker) = queue();
    let (schedules, schedule_worker) = queue();
    let (snapshot_folders, snapshot_folder_worker) = queue();
    let (limits, limit_worker) = queue();
    let (contents, content_worker) = queue();
    let (records, record_worker) = queue();
    let (classes, class_worker) = queue();
    let blocked = BlockedClaims::new(claims.clone());
    let queues = &Queues {
        blocked,
        claims,
        volumes,
        former_volumes,
        schedules,
        snapshot_folders,
        limits,
        volume_gone: Notify::new(),
        records,
        classes,
    };
    let limiter = &Limiter { view, store, events, retries: Mutex::default() };

    let claims = ClaimReconciler {
        provisioner: Provisioner {
            cloner: Cloner { view, store, events, failed: Mutex::default(), at_risk: Default::default() },
            limiter,
            view,
            store,
            api,
            events,
            metrics,
            mount_checks,
            blocked: &queues.blocked,
            former,
            defaults: settings.defaults,
        },
        expander: Expander { limiter, view, api, events, metrics },
        view,
        events,
        metrics,
        blocked: &queues.blocked,
        restarts: Restarts::default(),
    };
    let volumes = VolumeRouter {
        reconciler: VolumeReconciler {
            reclaimer: Reclaimer { view, store, api, events, metrics, blocked: &queues.blocked },
            syncer: VolumeSyncer { view, store, api, events, records: &queues.records },
            view,
            events,
            metrics,
            restarts: Restarts::default(),
        },
        former: former.filter(|former| former.is_mounted()),
        former_queue: &queues.former_volumes,
        cut_overs,
    };
    let snapshotter = &Snapshotter { view, store, events, metrics, reserved: &cut_overs.reserved };
    let schedules = SnapshotScheduler { snapshotter, failures: Mutex::default() };
    let content_reconciler = ContentReconciler { snapshotter, api };
    let follow_contents =
        view.identity.driver.as_deref().map(|driver| {
            follow_contents(&settings.client, driver, &view.cache.contents, move |name| contents.add(name))
        });
    let records = RecordGc { view, store, api, metrics, cut_overs };
    let classes = ClassReconciler { view, records: &store.records, events, mount_checks };
    let triggers = Triggers { view, store, events, queues };
    let sweeper = RecordSweeper { view, store, queues, health };
    let scanner = UsageScanner { view, store, events, metrics, health };
    let limit_rounds = LimitRounds { view, store, health, queue: &queues.limits, volume_gone: &queues.volume_gone };
    let concluder = &Concluder { view, store, api, events, open: cut_overs };
    let inventory = Inventory { view, store };
    let deleter = Deleter { inventory, events, records: &queues.records };
    let cut_over = &CutOver { concluder, limiter, api, open: cut_overs };
    let changer = Changer { inventory, snapshotter, cut_over, former, namespace: &settings.namespace };

    // A PV that the last leader has left in a cut-over, and its record, must not be taken for abandoned.
    let knows_cut_overs = &watch::Sender::new(false);
    let after_cut_overs = async || drop(knows_cut_overs.subscribe().wait_for(|knows| *knows).await);
    tokio::join!(
        triggers.follow_cluster(),
        triggers.follow_store(notices),
        OptionFuture::from(follow_contents),
        OptionFuture::from(view.identity.driver.as_deref().map(|driver| api.refuse_group_snapshots(driver))),
        async {
            health.well().await;
            tokio::join!(concluder.recover(knows_cut_overs), OptionFuture::from(former.map(Former::run)));
        },
        claim_worker.work("claim", 32, async |key| when_well(health, claims.reconcile(key)).await),
        async {
            after_cut_overs().await;
            tokio::join!(
                volume_worker.work("volume", 16, async |name| when_well(health, volumes.reconcile(name)).await),
                former_volume_worker.work("volume", 4, async |name| when_well(
                    health,
                    volumes.reconcile_on_former(name)
                )
                .await),
                record_worker.work("record", 4, async |key| when_well(health, records.reconcile(key)).await),
                limit_worker.work("limit", 4, async |name| when_well(health, limiter.reconcile(name)).await),
                limit_rounds.run(),
                content_worker
                    .work("content", 8, async |name| when_well(health, content_reconciler.reconcile(name)).await),
                // One at a time, so that two cannot both count on the same free space.
                schedule_worker.work("schedule", 1, async |name| when_well(health, schedules.reconcile(name)).await),
            )
        },
        snapshot_folder_worker
            .work("snapshots", 4, async |folder| when_well(health, reconcile_folder(store, folder)).await),
        class_worker.work("class", 2, async |name| classes.reconcile(name).await),
        sweeper.run(),
        scanner.run(settings.usage_interval, replica.space.subscribe()),
        replica.answer_commands(Role::Leader(&deleter, &changer)),
    );
}

async fn when_well(health: &Health, reconcile: impl Future<Output = ReconcileResult>) -> ReconcileResult {
    health.well().await;
    reconcile.await
}
