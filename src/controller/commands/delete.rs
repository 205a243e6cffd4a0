//! `archives delete` and `archives prune`: gathers the facts about each directory, starts its erase, and follows it.

use std::{
    collections::HashSet,
    ops::ControlFlow::{self, Break, Continue},
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::{
    archives,
    inventory::{CALLS_AT_ONCE, Inventory},
};
use crate::{
    controller::{
        mounts::MountedExport,
        moved::may_be_only_copy,
        snapshots::following::heirs_of,
        task::{Conversation, Task, check_agreed},
    },
    export::FsError,
    model::{
        commands::{
            protocol::{Outcome, PlanRow, Reply},
            rows::DeletionRow,
        },
        error::{Explain, ReconcileError},
        paths::{export_path::ExportPath, found::Found},
        reclaim::deletion::{
            Deletable, DeletionFacts, DeletionStep, Refusal, copying_claim, deletion_step, is_prunable,
        },
        records::{
            age::age,
            lifecycle::erasing,
            record::{Record, State},
        },
        snapshots::keeping::heir,
    },
    store::{
        deletion::{self, Started},
        erase::how_to_remove,
        mirror,
    },
};

const LONGEST_POLL_PAUSE: Duration = Duration::from_millis(500);
/// An erase that has had no job for this long waits for something, such as an open file.
const STALL: Duration = Duration::from_secs(10);

const ERASED: &str = "erased";

/// What holds for all the directories of one command on one export.
struct DeletionBatch<'a> {
    talk: Conversation<'a>,
    export: &'a MountedExport,
    retained: Vec<Arc<Record>>,
    force: bool,
    /// The directories whose erase it has started. Several records may name one of them.
    started: Mutex<HashSet<ExportPath>>,
}

struct Delete<'a> {
    batch: &'a DeletionBatch<'a>,
    target: &'a Deletable,
}

struct Decision {
    step: Result<DeletionStep, Refusal>,
    /// The refusal that `force` has overridden.
    forced: Option<Refusal>,
    fingerprint: String,
}

/// The archives that are older. `callers_now` is the command's clock, and both clocks must find an archive old.
pub fn prunable(
    export: &MountedExport,
    namespace: Option<&str>,
    older_than: Duration,
    callers_now: Timestamp,
) -> Vec<Deletable> {
    let now = callers_now.min(Timestamp::now());
    let is_old = |record: &&Arc<Record>| {
        let seen = export.store().records.cache().seen(&record.key(), Instant::now());
        is_prunable(record, age(record, now, seen), older_than, export.named().mode, &export.view.identity)
    };
    archives::recorded(Inventory::of(export), namespace).iter().filter(is_old).filter_map(Deletable::recorded).collect()
}

pub async fn offer(
    talk: Conversation<'_>,
    export: &MountedExport,
    mut targets: Vec<Deletable>,
    force: bool,
) -> Result<(), ReconcileError> {
    if talk.agreed.is_some() {
        // Another cluster may have a record of the same directory, and is then a holder of it.
        targets.retain(|target| target.record().is_none_or(|record| export.view.identity.owns_record(record)));
    }
    export.store().snapshots.load().await?;
    let retained =
        targets.iter().filter_map(Deletable::record).filter(|it| it.state == State::Retained).cloned().collect();
    let batch = &DeletionBatch { talk, export, retained, force, started: Mutex::default() };
    talk.offer(targets.iter().map(|target| Delete { batch, target })).await
}

impl Task for Delete<'_> {
    const AT_ONCE: usize = CALLS_AT_ONCE;

    /// A moved archive has its ID on two exports.
    fn subject(&self) -> String {
        format!("{}/{}", self.batch.export.id().0, self.target.id())
    }

    /// Absent if the directory is gone.
    async fn plan(&self) -> Result<Option<(String, PlanRow)>, ReconcileError> {
        let Self { batch, target } = *self;
        let (view, store) = (&batch.export.view, batch.export.store());
        let Decision { step, forced, fingerprint } = self.decide().await?;
        if step == Ok(DeletionStep::Gone) {
            return Ok(None);
        }
        let record = target.record();
        let row = Box::new(DeletionRow {
            id: target.id(),
            kind: target.kind().into(),
            namespace: record.and_then(|record| record.namespace()).map(str::to_owned),
            claim: record.and_then(|record| record.claim_name()).map(str::to_owned),
            export: (&*view.export).into(),
            path: store.server_path(&target.directory()),
            used_bytes: record.and_then(|record| record.usage).map(|usage| usage.bytes),
            released_at: record.and_then(|record| record.released_at),
            refusal: step.err().map(|refusal| refusal.explain().to_string()),
            stale: record.is_some_and(|record| record.is_moved_away),
            forced: forced.map(|doubt| doubt.to_string()),
            snapshots: record.map_or(0, |record| {
                store
                    .snapshots
                    .of_volume(record.left_by().unwrap_or(&record.pv))
                    .iter()
                    .filter(|it| {
                        it.goes_with(record, &view.identity) && heir(it, &heirs_of(view, store, record)).is_none()
                    })
                    .count()
            }),
        });
        Ok(Some((fingerprint, PlanRow::Deletion(row))))
    }

    async fn run(&self, agreed: &str) -> Result<Outcome, ReconcileError> {
        Ok(match self.start(agreed).await? {
            Continue(record) => self.follow(&record).await,
            Break(outcome) => outcome,
        })
    }
}

impl Delete<'_> {
    async fn claim_in_need_of(&self) -> Result<Option<Arc<str>>, FsError> {
        let Self { batch, target } = *self;
        let (view, store) = (&batch.export.view, batch.export.store());
        // A pod may still use a terminating claim whose PV was removed by force.
        let pv = target.pv().filter(|_| !target.record().is_some_and(|record| record.is_moved_away));
        let own = view.cache.claims(|claim| claim.volume.is_some() && claim.volume.as_deref() == pv);
        let copying = || store.check_not_being_copied(&target.directory()).err().and_then(copying_claim);
        if let Some(claim) = own.first().map(|claim| claim.id.key()).or_else(copying) {
            return Ok(Some(claim));
        }
        if let Some(record) = target.record() {
            return batch.talk.leadership.mounts.claim_in_need_of(batch.export, record).await;
        }
        for volume in view.cache.volumes(|volume| view.held_by(volume).is_some_and(|it| target.is_named_after(it))) {
            if let (Some(claim), Some(path)) = (volume.bound_claim(), view.held_by(&volume))
                && view.has_living_claim(&volume)
                && store.mount.find(path).await? == Found::Nothing
            {
                return Ok(Some(claim.key()));
            }
        }
        Ok(None)
    }

    async fn decide(&self) -> Result<Decision, FsError> {
        let Self { batch, target } = *self;
        let (view, store) = (&batch.export.view, batch.export.store());
        let directory = target.directory();
        let pv = target.pv().unwrap_or_default();
        let is_in_use = |record: &Record| *record.pv == *pv && matches!(record.state, State::Creating | State::Live);
        let (except, is_recorded_in_use) = match target.record() {
            Some(_) => (pv, false),
            None => ("", !store.records.select(is_in_use).is_empty()),
        };
        let is_left_behind = target.record().is_some_and(|record| record.is_moved_away);
        let is_only_copy = match target.record() {
            Some(record) => may_be_only_copy(batch.talk.leadership.mounts, batch.export, record).await,
            None => false,
        };
        let facts = DeletionFacts {
            identity: &view.identity,
            mode: view.export.mode,
            is_only_copy,
            taken_from: mirror::taken_from(store, &directory).await?,
            target,
            needed_by: self.claim_in_need_of().await?,
            found: store.mount.find(&directory).await?,
            holders: &view.holders(store, &directory, except).await?,
            named_too: &batch.retained,
            has_volume: is_recorded_in_use
                || view.cache.volume(pv).is_some_and(|volume| !is_left_behind || view.may_have(&volume)),
            force: batch.force,
        };
        let step = deletion_step(&facts);
        let fingerprint = facts.fingerprint();
        let forced = deletion_step(&DeletionFacts { force: false, ..facts }).err().filter(|_| step.is_ok());
        Ok(Decision { step, forced, fingerprint })
    }

    /// Decides from facts that are read afresh, as an expiry does. Continues with the record of the erase.
    async fn start(&self, agreed: &str) -> Result<ControlFlow<Outcome, Record>, ReconcileError> {
        let Self { batch, target } = *self;
        let (view, store) = (&batch.export.view, batch.export.store());
        let directory = target.directory();
        let record = match target.record() {
            Some(record) => erasing(record),
            None => deletion::record_of_unrecorded(store, &directory).await?,
        };
        let guard = store.lock([directory.clone(), record.directory()]).await;
        store.records.refresh().await?;
        view.await_all_volumes().await?;
        let decision = self.decide().await?;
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
                batch.export.queues.records.add(record.key());
                let is_our_doing = batch.started.lock().contains(&directory);
                return Ok(Break(if is_our_doing {
                    Outcome::Done(ERASED.into())
                } else {
                    Outcome::Failed("it is no longer there".into())
                }));
            }
            DeletionStep::Empty => None,
            DeletionStep::Rename { inode } => Some(inode),
        };
        check_agreed(&decision.fingerprint, agreed)?;
        if inode.is_some() {
            store.records.verify_earlier_volumes(&directory).await?;
        }
        let started = deletion::start(store, &guard, &directory, inode, record.clone()).await?;
        batch.export.queues.records.add(record.key());
        let of_claim = record.claim.as_ref().map(|claim| format!(" of the claim {}", claim.key())).unwrap_or_default();
        let what = format!("the {} {}{of_claim}", target.kind(), store.server_path(&directory));
        let how = if matches!(started, Started::Erasing) { "is being erased" } else { "was partly erased" };
        let note = format!("{what} {how}, because an administrator has deleted it (ID {})", target.id());
        batch.talk.leadership.events.note(&record, "ArchiveDeleted", &note).await;
        Ok(match started {
            Started::Stuck(error) => Break(Outcome::PartlyDone(error.to_string())),
            Started::Erasing => {
                batch.started.lock().insert(directory);
                Continue(record)
            }
        })
    }

    async fn follow(&self, record: &Record) -> Outcome {
        let (store, replies) = (self.batch.export.store(), self.batch.talk.replies);
        let started = Instant::now();
        let mut last_work = started;
        while last_work.elapsed() < STALL && !replies.is_unheard() {
            match store.records.get(&record.key()).map(|now| now.state) {
                Some(State::Erasing) => {}
                None if Inventory::of(self.batch.export).exists(record).await == Ok(false) => {
                    return Outcome::Done(ERASED.into());
                }
                _ => {
                    let cause = "the server keeps part of it, and the provisioner's log says which";
                    return Outcome::PartlyDone(format!("{cause}. {}", how_to_remove(store, record)));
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
