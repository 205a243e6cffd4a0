//! One leadership: its store, its queues and its reconcilers. They begin and end together.

use parking_lot::Mutex;

use super::{
    claims::ClaimReconciler,
    classes::{ClassReconciler, MountChecks},
    clone::Cloner,
    commands::{Deleter, Inventory, Role},
    expand::Expander,
    provision::Provisioner,
    queue::{ReconcileResult, queue},
    queues::{BlockedClaims, Queues},
    reclaim::Reclaimer,
    record_gc::RecordGc,
    record_sweep::RecordSweeper,
    replica::Replica,
    restarts::Restarts,
    sync_volume::VolumeSyncer,
    triggers::Triggers,
    usage::UsageScanner,
    view::ClusterView,
    volumes::VolumeReconciler,
};
use crate::{
    cluster::{election::LeaseGuard, writes::Writer},
    export::WriteGate,
    store::{handle::Store, notice::Notifier},
    telemetry::health::Health,
};

/// Works until it is dropped. `standby` is the store that the replica has kept warm.
pub async fn lead(replica: &Replica, view: &ClusterView, standby: &Store, lease_guard: &LeaseGuard) {
    // A write of an earlier leadership could change what this one reads.
    WriteGate::settled().await;
    let Replica { settings, health, metrics, events, .. } = replica;
    let guarded = lease_guard.clone();
    let (notifier, notices) = Notifier::channel();
    let store = &standby.for_leader(WriteGate::new(move || guarded.holds()), notifier);
    let api = &Writer::new(settings.client.clone(), view.cache.clone(), lease_guard.clone());
    let mount_checks = &MountChecks::new(view.identity.address.host());

    let (claims, claim_worker) = queue();
    let (volumes, volume_worker) = queue();
    let (records, record_worker) = queue();
    let (classes, class_worker) = queue();
    let queues = &Queues { blocked: BlockedClaims::new(claims.clone()), claims, volumes, records, classes };

    let claims = ClaimReconciler {
        provisioner: Provisioner {
            cloner: Cloner { view, store, events, failed: Mutex::default() },
            view,
            store,
            api,
            events,
            metrics,
            mount_checks,
            blocked: &queues.blocked,
            defaults: settings.defaults,
        },
        expander: Expander { view, api, events, metrics },
        view,
        events,
        metrics,
        blocked: &queues.blocked,
        restarts: Restarts::default(),
    };
    let volumes = VolumeReconciler {
        reclaimer: Reclaimer { view, store, api, events, metrics, blocked: &queues.blocked },
        syncer: VolumeSyncer { view, store, api, events, records: &queues.records },
        view,
        events,
        metrics,
        restarts: Restarts::default(),
    };
    let records = RecordGc { view, store, api, metrics };
    let classes = ClassReconciler { view, records: &store.records, events, mount_checks };
    let triggers = Triggers { view, store, events, queues };
    let sweeper = RecordSweeper { view, store, queues, health };
    let scanner = UsageScanner { view, store, events, metrics, health };
    let deleter = Deleter { inventory: Inventory { view, store }, events, records: &queues.records };

    tokio::join!(
        triggers.follow_cluster(),
        triggers.follow_store(notices),
        claim_worker.work("claim", 32, async |key| when_well(health, claims.reconcile(key)).await),
        volume_worker.work("volume", 16, async |name| when_well(health, volumes.reconcile(name)).await),
        record_worker.work("record", 4, async |key| when_well(health, records.reconcile(key)).await),
        class_worker.work("class", 2, async |name| classes.reconcile(name).await),
        sweeper.run(),
        scanner.run(settings.usage_interval, replica.space.subscribe()),
        replica.answer_commands(Role::Leader(&deleter)),
    );
}

async fn when_well(health: &Health, reconcile: impl Future<Output = ReconcileResult>) -> ReconcileResult {
    health.well().await;
    reconcile.await
}
