//! `archives delete` and `archives prune`: gathers the facts about each directory, starts its erase, and follows it.

use std::{
    collections::{BTreeMap, HashSet},
    ops::ControlFlow::{self, Break, Continue},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::{
    archives,
    inventory::{CALLS_AT_ONCE, Inventory},
    replies::Replies,
};
use crate::{
    cluster::events::Events,
    controller::queue::Queue,
    export::FsError,
    model::{
        commands::{
            protocol::{Deletion, Outcome, Reply},
            rows::DeletionRow,
        },
        error::{Explain, ReconcileError},
        paths::{export_path::ExportPath, found::Found},
        reclaim::deletion::{Deletable, DeletionFacts, DeletionStep, Refusal, copying_claim, deletion_step},
        records::{
            age::age,
            lifecycle::erasing,
            record::{Record, RecordKey, State},
        },
    },
    store::{
        deletion::{self, Started},
        erase::how_to_remove,
    },
};

const LONGEST_POLL_PAUSE: Duration = Duration::from_millis(500);
/// An erase that has had no job for this long waits for something, such as an open file.
const STALL: Duration = Duration::from_secs(10);

pub struct Deleter<'a> {
    pub inventory: Inventory<'a>,
    pub events: &'a Events,
    pub records: &'a Queue<RecordKey>,
}

/// What holds for all the directories of one command.
struct Order {
    retained: Vec<Arc<Record>>,
    force: bool,
    /// The directories whose erase it has started. Several records may name one of them.
    started: Mutex<HashSet<ExportPath>>,
}

impl Order {
    fn new(targets: &[Deletable], force: bool) -> Self {
        let records = targets.iter().filter_map(Deletable::record);
        let retained = records.filter(|record| record.state == State::Retained).cloned().collect();
        Self { retained, force, started: Mutex::default() }
    }
}

struct Decision {
    step: Result<DeletionStep, Refusal>,
    /// The refusal that `force` has overridden.
    forced: Option<Refusal>,
    fingerprint: String,
}

impl Deleter<'_> {
    async fn claim_in_need_of(&self, target: &Deletable) -> Result<Option<Arc<str>>, FsError> {
        let Inventory { view, store } = self.inventory;
        // A pod may still use a terminating claim whose PV was removed by force.
        let own = view.cache.claims(|claim| claim.volume.is_some() && claim.volume.as_deref() == target.pv());
        let copying = || store.spare_sources(&target.directory()).err().and_then(copying_claim);
        if let Some(claim) = own.first().map(|claim| claim.id.key()).or_else(copying) {
            return Ok(Some(claim));
        }
        if let Some(record) = target.record() {
            return view.claim_in_need_of(store, record).await;
        }
        for volume in view.cache.volumes(|volume| volume.holds.as_ref().is_some_and(|it| target.is_named_after(it))) {
            if let (Some(claim), Some(path)) = (volume.bound_claim(), &volume.holds)
                && view.has_living_claim(&volume)
                && store.mount.find(path).await? == Found::Nothing
            {
                return Ok(Some(claim.key()));
            }
        }
        Ok(None)
    }

    async fn decide(&self, target: &Deletable, order: &Order) -> Result<Decision, FsError> {
        let Inventory { view, store } = self.inventory;
        let directory = target.directory();
        let pv = target.pv().unwrap_or_default();
        let is_in_use = |record: &Record| *record.pv == *pv && matches!(record.state, State::Creating | State::Live);
        let (except, is_recorded_in_use) = match target.record() {
            Some(_) => (pv, false),
            None => ("", !store.records.select(is_in_use).is_empty()),
        };
        let facts = DeletionFacts {
            identity: &view.identity,
            target,
            needed_by: self.claim_in_need_of(target).await?,
            found: store.mount.find(&directory).await?,
            holders: &view.holders(store, &directory, except).await?,
            named_too: &order.retained,
            has_volume: is_recorded_in_use || view.cache.volume(pv).is_some(),
            force: order.force,
        };
        let step = deletion_step(&facts);
        let fingerprint = facts.fingerprint();
        let forced = deletion_step(&DeletionFacts { force: false, ..facts }).err().filter(|_| step.is_ok());
        Ok(Decision { step, forced, fingerprint })
    }

    /// Absent if the directory is gone.
    async fn planned(&self, target: &Deletable, order: &Order) -> Result<Option<Reply>, FsError> {
        let Decision { step, forced, fingerprint } = self.decide(target, order).await?;
        if step == Ok(DeletionStep::Gone) {
            return Ok(None);
        }
        let record = target.record();
        let row = Box::new(DeletionRow {
            id: target.id(),
            kind: target.kind().into(),
            namespace: record.and_then(|record| record.namespace()).map(str::to_owned),
            claim: record.and_then(|record| record.claim_name()).map(str::to_owned),
            export: self.inventory.export_name(),
            path: self.inventory.store.server_path(&target.directory()),
            used_bytes: record.and_then(|record| record.usage).map(|usage| usage.bytes),
            released_at: record.and_then(|record| record.released_at),
            refusal: step.err().map(|refusal| refusal.explain().to_string()),
            forced: forced.map(|doubt| doubt.to_string()),
            snapshots: record.map_or(0, |record| {
                let Inventory { view, store } = self.inventory;
                store.snapshots.of_volume(&record.pv).iter().filter(|it| it.goes_with(record, &view.identity)).count()
            }),
        });
        Ok(Some(Reply::Planned { row, fingerprint }))
    }

    async fn send_plan(&self, targets: &[Deletable], force: bool, replies: &Replies) -> Result<()> {
        let order = Order::new(targets, force);
        self.inventory.store.snapshots.load().await?;
        let mut plan = stream::iter(targets).map(|target| self.planned(target, &order)).buffered(CALLS_AT_ONCE);
        while let Some(planned) = plan.try_next().await?.filter(|_| !replies.is_unheard()) {
            if let Some(planned) = planned {
                replies.send(planned).await;
            }
        }
        Ok(())
    }

    pub(super) async fn plan(&self, deletion: &Deletion, replies: &Replies) -> Result<()> {
        self.send_plan(&self.inventory.with_ids(&deletion.ids).await?, deletion.force, replies).await
    }

    pub(super) async fn plan_prune(
        &self,
        namespace: Option<&str>,
        older_than: Duration,
        callers_now: Timestamp,
        replies: &Replies,
    ) -> Result<()> {
        let Inventory { view, store } = self.inventory;
        let now = callers_now.min(Timestamp::now());
        let is_old = |record: &&Arc<Record>| {
            let seen = store.records.cache().seen(&record.key(), Instant::now());
            view.identity.owns_record(record) && age(record, now, seen) >= older_than
        };
        let archives = archives::recorded(self.inventory, namespace);
        let targets: Vec<_> = archives.iter().filter(is_old).filter_map(Deletable::recorded).collect();
        self.send_plan(&targets, false, replies).await
    }

    pub(super) async fn delete(&self, shown: &BTreeMap<String, String>, force: bool, replies: &Replies) -> Result<()> {
        let mut targets = self.inventory.with_ids(&Vec::from_iter(shown.keys().cloned())).await?;
        // Another cluster may have a record of the same directory, and is then a holder of it.
        targets.retain(|target| target.record().is_none_or(|record| self.inventory.view.identity.owns_record(record)));
        let mut ids = HashSet::new();
        anyhow::ensure!(targets.iter().all(|target| ids.insert(target.id())), "two directories have one of these IDs");
        let order = Order::new(&targets, force);
        let erase = async |target: &Deletable| {
            if replies.is_unheard() {
                return;
            }
            let outcome = match self.start(target, shown.get(&target.id()), &order).await {
                Ok(Continue(record)) => self.follow(&record, replies).await,
                Ok(Break(outcome)) => outcome,
                Err(ReconcileError::Outdated) => Outcome::Kept("it has changed meanwhile. Look, and try again".into()),
                Err(error) => Outcome::Kept(error.to_string()),
            };
            replies.send(Reply::Deleted { id: target.id(), outcome }).await;
        };
        stream::iter(&targets).for_each_concurrent(CALLS_AT_ONCE, erase).await;
        Ok(())
    }

    /// Decides from facts that are read afresh, as an expiry does. Continues with the record of the erase.
    async fn start(
        &self,
        target: &Deletable,
        shown: Option<&String>,
        order: &Order,
    ) -> Result<ControlFlow<Outcome, Record>, ReconcileError> {
        let Inventory { view, store } = self.inventory;
        let directory = target.directory();
        let record = match target.record() {
            Some(record) => erasing(record),
            None => deletion::record_of_unrecorded(store, &directory).await?,
        };
        let guard = store.lock([directory.clone(), record.directory()]).await;
        store.records.refresh().await?;
        view.await_all_volumes().await?;
        let decision = self.decide(target, order).await?;
        let step = decision.step?;
        if let Some(known) = target.record() {
            store.records.verify(&known.key()).await?;
            let is_same = |now: Arc<Record>| Record { usage: known.usage, ..Record::clone(&now) } == **known;
            if step != DeletionStep::Gone && !store.records.get(&known.key()).is_some_and(is_same) {
                return Err(ReconcileError::Outdated);
            }
        }
        let inode = match step {
            DeletionStep::Gone => {
                self.records.add(record.key());
                let is_our_doing = order.started.lock().contains(&directory);
                return Ok(Break(if is_our_doing {
                    Outcome::Erased
                } else {
                    Outcome::Kept("it is no longer there".into())
                }));
            }
            _ if shown != Some(&decision.fingerprint) => return Err(ReconcileError::Outdated),
            DeletionStep::Empty => None,
            DeletionStep::Rename { inode } => Some(inode),
        };
        if inode.is_some() {
            store.records.verify_earlier_volumes(&directory).await?;
        }
        let started = deletion::start(store, &guard, &directory, inode, record.clone()).await?;
        self.records.add(record.key());
        let of_claim = record.claim.as_ref().map(|claim| format!(" of the claim {}", claim.key())).unwrap_or_default();
        let what = format!("the {} {}{of_claim}", target.kind(), store.server_path(&directory));
        let how = if matches!(started, Started::Erasing) { "is being erased" } else { "was partly erased" };
        let note = format!("{what} {how}, because an administrator has deleted it (ID {})", target.id());
        self.events.note(&record, "ArchiveDeleted", &note).await;
        Ok(match started {
            Started::Stuck(error) => Break(Outcome::PartlyKept(error.to_string())),
            Started::Erasing => {
                order.started.lock().insert(directory);
                Continue(record)
            }
        })
    }

    async fn follow(&self, record: &Record, replies: &Replies) -> Outcome {
        let store = self.inventory.store;
        let started = Instant::now();
        let mut last_work = started;
        while last_work.elapsed() < STALL && !replies.is_unheard() {
            match store.records.get(&record.key()).map(|now| now.state) {
                Some(State::Erasing) => {}
                None if self.inventory.exists(record).await == Ok(false) => return Outcome::Erased,
                _ => {
                    let cause = "the server keeps part of it, and the provisioner's log says which";
                    return Outcome::PartlyKept(format!("{cause}. {}", how_to_remove(store, record)));
                }
            }
            let pause = (started.elapsed() / 4).clamp(Duration::from_millis(5), LONGEST_POLL_PAUSE);
            if let Some(files) = store.erases.files(&record.pv) {
                last_work = Instant::now();
                if pause == LONGEST_POLL_PAUSE {
                    let path = store.server_path(record.location.as_ref().unwrap_or(&record.path));
                    replies.send(Reply::Progress(format!("Erasing {path}: {files} files so far"))).await;
                }
            }
            sleep(pause).await;
        }
        Outcome::Unfinished
    }
}
