//! `archives delete` and `archives prune`: gathers the facts about each directory, starts its erase, and follows it.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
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
        paths::names::volume_name,
        reclaim::deletion::{Deletable, DeletionFacts, DeletionStep, Refusal, deletion_step, record_for_erasing},
        records::{
            age::age,
            lifecycle::erasing,
            record::{Record, RecordKey, State},
        },
    },
    store::{deletion, erase::how_to_remove},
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
}

impl Order {
    fn new(targets: &[Deletable], force: bool) -> Self {
        let records = targets.iter().filter_map(Deletable::record);
        Self { retained: records.filter(|record| record.state == State::Retained).cloned().collect(), force }
    }
}

impl Deleter<'_> {
    async fn decide(&self, target: &Deletable, order: &Order) -> Result<Result<DeletionStep, Refusal>, FsError> {
        let Inventory { view, store } = self.inventory;
        let directory = target.directory();
        let pv = target.pv().unwrap_or_default();
        let is_in_use = |record: &Record| *record.pv == *pv && matches!(record.state, State::Creating | State::Live);
        let (except, is_recorded_in_use, needed_by) = match target.record() {
            Some(record) => (pv, false, view.claim_in_need_of(store, record).await?),
            None => {
                let lost = view.cache.claims(|claim| claim.volume.as_deref() == Some(pv) && !claim.terminating);
                ("", !store.records.select(is_in_use).is_empty(), lost.first().map(|claim| claim.id.key()))
            }
        };
        Ok(deletion_step(&DeletionFacts {
            identity: &view.identity,
            target,
            found: store.mount.find(&directory).await?,
            holders: &view.holders(store, &directory, except).await?,
            named_too: &order.retained,
            has_volume: is_recorded_in_use || view.cache.volume(pv).is_some(),
            needed_by,
            force: order.force,
        }))
    }

    /// Absent if the directory is gone.
    async fn row(&self, target: &Deletable, order: &Order) -> Result<Option<DeletionRow>, FsError> {
        let step = self.decide(target, order).await?;
        let record = target.record();
        Ok((step != Ok(DeletionStep::Gone)).then(|| DeletionRow {
            id: target.id(),
            kind: target.kind().into(),
            namespace: record.and_then(|record| record.namespace()).map(str::to_owned),
            claim: record.and_then(|record| record.claim_name()).map(str::to_owned),
            export: self.inventory.export_name(),
            path: self.inventory.store.server_path(&target.directory()),
            used_bytes: record.and_then(|record| record.usage).map(|usage| usage.bytes),
            released_at: record.and_then(|record| record.released_at),
            refusal: step.err().map(|refusal| refusal.explain().to_string()),
        }))
    }

    async fn send_plan(&self, targets: &[Deletable], force: bool, replies: &Replies) -> Result<()> {
        let order = Order::new(targets, force);
        let mut rows = stream::iter(targets).map(|target| self.row(target, &order)).buffered(CALLS_AT_ONCE);
        while let Some(row) = rows.try_next().await?.filter(|_| !replies.is_unheard()) {
            if let Some(row) = row {
                replies.send(Reply::Planned(Box::new(row))).await;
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

    pub(super) async fn delete(&self, deletion: &Deletion, replies: &Replies) -> Result<()> {
        let mut targets = self.inventory.with_ids(&deletion.ids).await?;
        // Another cluster may have a record of the same directory, and is then a holder of it.
        targets.retain(|target| target.record().is_none_or(|record| self.inventory.view.identity.owns_record(record)));
        let mut ids = HashSet::new();
        anyhow::ensure!(targets.iter().all(|target| ids.insert(target.id())), "two directories have one of these IDs");
        let order = Order::new(&targets, deletion.force);
        let erase = async |target: &Deletable| {
            if replies.is_unheard() {
                return;
            }
            let outcome = match self.start(target, &order).await {
                Ok(Some(record)) => self.follow(&record, replies).await,
                Ok(None) => Outcome::Erased,
                Err(ReconcileError::Outdated) => Outcome::Kept("it has changed meanwhile. Look, and try again".into()),
                Err(error) => Outcome::Kept(error.to_string()),
            };
            replies.send(Reply::Deleted { id: target.id(), outcome }).await;
        };
        stream::iter(&targets).for_each_concurrent(CALLS_AT_ONCE, erase).await;
        Ok(())
    }

    /// Decides from facts that are read afresh, as an expiry does. Returns the erase's record, if one is needed.
    async fn start(&self, target: &Deletable, order: &Order) -> Result<Option<Record>, ReconcileError> {
        let Inventory { view, store } = self.inventory;
        let directory = target.directory();
        let record = match target.record() {
            Some(record) => erasing(record),
            None => {
                record_for_erasing(&directory, volume_name(&uuid::Uuid::new_v4().to_string()).into(), &view.identity)
            }
        };
        let guard = store.lock([directory.clone(), record.directory()]).await;
        store.records.refresh().await?;
        view.await_all_volumes().await?;
        let step = self.decide(target, order).await??;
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
                return Ok(None);
            }
            DeletionStep::Empty => None,
            DeletionStep::Rename { inode } => Some(inode),
        };
        if inode.is_some() {
            store.records.verify_earlier_volumes(&directory).await?;
        }
        deletion::start(store, &guard, &directory, inode, record.clone()).await?;
        self.records.add(record.key());
        let of_claim = record.claim.as_ref().map(|claim| format!(" of the claim {}", claim.key())).unwrap_or_default();
        let what = format!("the {} {}{of_claim}", target.kind(), store.server_path(&directory));
        let note = format!("{what} is being erased, because an administrator has deleted it (ID {})", target.id());
        self.events.note(&record, "ArchiveDeleted", &note).await;
        Ok(Some(record))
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
                    return Outcome::Kept(format!("{cause}. {}", how_to_remove(store, record)));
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
