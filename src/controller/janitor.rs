//! Looks after the records that have no PV.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::sleep;

use super::{
    queue::{Next, Step},
    term::Term,
};
use crate::{
    model::{
        error::ReconcileError,
        paths::{found::Found, names::erase_path},
        records::{
            proof::Proof,
            record::{Record, RecordKey, State},
        },
    },
    telemetry::metrics::Operation,
};

const SWEEP_PAUSE: Duration = Duration::from_secs(30);
/// Added for each record, so that many archives put no more load on the server than a few.
const PAUSE_PER_RECORD: Duration = Duration::from_millis(50);

impl Term {
    /// Nothing tells of a directory that is removed on the server, so each record is looked at now and then.
    pub(super) async fn sweep_records(&self) {
        loop {
            self.replica.health.well().await;
            if let Err(fault) =
                if self.ledger.is_trusted() { self.refresh_records().await } else { self.load_records().await }
            {
                tracing::warn!(cause = %fault, "cannot read the records");
            }
            let mut pause = SWEEP_PAUSE;
            let has_volume = |record: &Record| self.cache.volume(&record.pv).is_some();
            for record in self.ledger.select(|it| self.identity.owns_record(it) && (it.is_moved() || !has_volume(it))) {
                if has_volume(&record) {
                    self.volumes.add(record.pv.clone());
                } else {
                    self.records.add(record.key());
                }
                pause += PAUSE_PER_RECORD;
            }
            self.ledger.unsaved().into_iter().for_each(|key| self.records.add(key));
            sleep(pause).await;
        }
    }

    pub(super) async fn reconcile_record(&self, key: &RecordKey) -> Step {
        let step = self.tend(key).await;
        if let Err(ReconcileError::Failed(cause) | ReconcileError::Refused(cause)) = &step {
            tracing::warn!(pv = ?key.tag, %cause, "cannot look after a record");
        }
        step
    }

    async fn tend(&self, key: &RecordKey) -> Step {
        self.load_records().await?;
        let step = self.settle(key).await;
        // Last, since a record that is dropped need not be written, and a full export must not keep an archive.
        self.save(key).await?;
        step
    }

    async fn settle(&self, key: &RecordKey) -> Step {
        let Some(record) = self.ledger.get(key).filter(|it| self.identity.owns_record(it)) else {
            return Ok(Next::Rest);
        };
        let is_former = key.cluster != self.identity.cluster;
        if self.cache.volume(&record.pv).is_some() {
            if is_former && !record.is_moved() && self.ledger.saved(&self.key_of(&record.pv)).is_some() {
                self.forget(key).await?;
            }
            return Ok(Next::Rest);
        }
        if record.state == State::Creating && !is_former && self.is_awaited(&record) {
            return Ok(Next::Rest);
        }
        let directory = record.directory();
        // An archive does not lock its old path, which is free for others.
        let _held = self
            .paths
            .lock([directory.clone()].into_iter().chain((!record.is_moved()).then(|| record.path.clone())))
            .await;
        if self.ledger.get(key).as_ref() != Some(&record) || self.cache.volume(&record.pv).is_some() {
            return Err(ReconcileError::Outdated);
        }
        if matches!(record.state, State::Creating | State::Live) && !is_former {
            return self.settle_orphan(&record).await.map(|()| Next::Rest);
        }
        if record.state == State::Erasing && record.location.is_some() {
            return self.counting_failure(Operation::Expire, self.erase_expired(&record)).await;
        }
        let changed = |state| Record { state, ..Record::clone(&record) };
        match (record.state, self.find(&directory).await?) {
            (State::Archived, Found::Nothing)
                if self.find(&erase_path(&record.path, &record.pv)).await? != Found::Nothing =>
            {
                self.keep_eventually(changed(State::Erasing)).await;
                return Ok(Next::After(Duration::ZERO));
            }
            (_, Found::Nothing) => self.forget(key).await?,
            (State::Left, _) if directory.is_root() => self.forget(key).await?,
            // Its PV was removed by force, and a record alone permits no erasing.
            (State::Erasing, _) => {
                self.erasures.cancel(&record.pv);
                self.keep(changed(State::Leftover)).await?;
            }
            (State::Retained | State::Archived, found) if record.proof != Proof::Shared => {
                if self.holders(&directory, &record.pv).await?.iter().any(|holder| holder.is_at_or_inside(&directory)) {
                    self.keep(Record { proof: Proof::Shared, ..Record::clone(&record) }).await?;
                } else if let Found::Directory { inode } = found {
                    return self.counting_failure(Operation::Expire, self.expire(&record, inode)).await;
                }
            }
            _ => {}
        }
        Ok(Next::Rest)
    }

    fn is_awaited(&self, record: &Record) -> bool {
        record.claim.as_ref().and_then(|claim| self.cache.living_claim(claim)).is_some_and(|claim| claim.is_waiting())
    }

    /// The cache may lag behind the leader that wrote the record, so the API server has the last word.
    async fn settle_orphan(&self, record: &Record) -> Result<(), ReconcileError> {
        let claim = match record.claim.as_ref().filter(|_| record.state == State::Creating) {
            Some(claim) => self.writer.read_claim(claim).await?,
            None => None,
        };
        if claim.is_some_and(|claim| claim.is_waiting()) || self.writer.volume_exists(&record.pv).await? {
            return Ok(());
        }
        if record.state == State::Creating {
            return self.abandon(record).await;
        }
        if self.find(&record.path).await? == Found::Nothing {
            return Ok(self.forget(&record.key()).await?);
        }
        let released_at = record.released_at.or(Some(Timestamp::now()));
        Ok(self.keep(Record { state: State::Retained, released_at, ..record.clone() }).await?)
    }
}
