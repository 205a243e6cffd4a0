//! Reconciles the records that have no PV: it undoes unfinished volumes, expires archives, and drops what is gone.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;

use super::sweep::EXPIRY_HORIZON;
use crate::{
    cluster::writes::Writer,
    controller::{
        departure::{has_departed, leave},
        mounts::{MountedExport, Mounts},
        moved::may_be_only_copy,
        open_cut_overs::{CUT_OVER_PAUSE, OpenCutOvers},
        operations::{count_success, counting_failure},
        queue::{ReconcileResult, Requeue},
        snapshots::following::remove_with,
        view::ClusterView,
    },
    model::{
        error::ReconcileError,
        kubernetes::objects::{Class, Volume},
        moving::departure::Whereabouts,
        records::{
            age,
            lifecycle::{RecordAction, RecordFacts, next_action},
            proof::Proof,
            record::{Record, RecordKey, State},
        },
        settings::parameters,
    },
    store::{
        handle::Store,
        lifecycle::{self, Advanced},
        locks::PathGuard,
    },
    telemetry::metrics::{Metrics, Operation},
};

pub struct RecordReconciler<'a> {
    pub mounts: &'a Mounts,
    pub export: &'a MountedExport,
    pub view: &'a ClusterView,
    pub store: &'a Store,
    pub api: &'a Writer,
    pub metrics: &'a Metrics,
    pub cut_overs: &'a OpenCutOvers,
}

impl RecordReconciler<'_> {
    pub async fn reconcile(&self, key: &RecordKey) -> ReconcileResult {
        let result = self.advance_and_flush(key).await;
        if let Err(ReconcileError::Failed(cause) | ReconcileError::Refused(cause)) = &result {
            tracing::warn!(pv = ?key.tag, %cause, "cannot look after a record");
        }
        result
    }

    async fn advance_and_flush(&self, key: &RecordKey) -> ReconcileResult {
        self.store.records.load().await?;
        let result = self.advance(key).await;
        // The write comes last: a record that is dropped needs none, and a full export must not keep an archive.
        self.store.records.flush(key).await?;
        result
    }

    async fn advance(&self, key: &RecordKey) -> ReconcileResult {
        let Self { view, store, .. } = *self;
        let Some(record) = store.records.get(key).filter(|record| view.identity.owns_record(record)) else {
            return Ok(Requeue::Never);
        };
        let is_of_former_cluster = key.cluster != view.identity.cluster;
        let is_unfinished = record.state == State::Creating && !is_of_former_cluster;
        let whereabouts = view.whereabouts(&record);
        if whereabouts != Whereabouts::Here
            && (self.cut_overs.reserved.has(&record.pv) || self.cut_overs.closed.has(&record.pv))
        {
            return Ok(Requeue::After(CUT_OVER_PAUSE));
        }
        if has_departed(self.mounts, self.export, &record) {
            return leave(self.mounts, self.export, &record).await.map(|_| Requeue::Never);
        }
        // A record whose PV is elsewhere may have been copied ahead of a move, or be the newer data of a remade PV.
        if whereabouts == Whereabouts::Here || (whereabouts == Whereabouts::Elsewhere && record.state == State::Live) {
            let is_replaced = || store.records.saved(&store.records.key_of(&record.pv)).is_some();
            if is_of_former_cluster && !record.has_left_its_path() && is_replaced() {
                store.records.delete(&store.lock([record.path.clone()]).await, key).await?;
            }
            return Ok(Requeue::Never);
        }
        if is_unfinished && whereabouts == Whereabouts::Gone && view.is_awaited(&record) {
            return Ok(Requeue::Never);
        }
        let guard = store.lock(record.paths_to_lock()).await;
        if store.records.get(key).as_ref() != Some(&record) || view.whereabouts(&record) != whereabouts {
            return Err(ReconcileError::Outdated);
        }
        if self.cut_overs.closed.has(&record.pv) {
            return Ok(Requeue::After(CUT_OVER_PAUSE));
        }
        if !is_of_former_cluster && whereabouts == Whereabouts::Gone && self.is_still_in_use(&record).await? {
            return Ok(Requeue::Never);
        }
        if is_unfinished {
            let is_shared = view.is_shared(store, &record.path, &record.pv).await?;
            return lifecycle::undo(store, &guard, &record, is_shared).await.map(|()| Requeue::Never);
        }
        let action = self.choose(&record, view.own_class(&record.spec.class).as_deref()).await?;
        match action {
            RecordAction::Expire { .. } | RecordAction::Erase => {
                counting_failure(self.metrics, Operation::Expire, self.carry_out(&guard, &record, action)).await
            }
            _ => self.carry_out(&guard, &record, action).await,
        }
    }

    /// The cache may lag behind the leader that wrote the record, so the API server has the last word.
    async fn is_still_in_use(&self, record: &Record) -> Result<bool, ReconcileError> {
        if let Some(claim) =
            record.claim.as_ref().filter(|_| record.state == State::Creating && self.view.is_place_for(record))
            && self.api.read_claim(claim).await?.is_some_and(|claim| claim.is_waiting())
        {
            return Ok(true);
        }
        Ok(matches!(record.state, State::Creating | State::Live) && self.api.volume_exists(&record.pv).await?)
    }

    fn is_renamed(&self, record: &Record) -> bool {
        let Self { view, store, .. } = *self;
        let is_heir = |volume: &Arc<Volume>| {
            let saved = || store.records.saved(&store.records.key_of(&volume.name));
            volume.earlier_name() == Some(&record.pv)
                && volume.has_claim()
                && saved().is_some_and(|heir| heir.state == State::Live && heir.path == record.path)
        };
        !record.has_left_its_path() && view.volumes_near(&record.path).iter().any(is_heir)
    }

    /// `class` is the record's, if it is ours.
    async fn choose(&self, record: &Arc<Record>, class: Option<&Class>) -> Result<RecordAction, ReconcileError> {
        let Self { view, store, .. } = *self;
        let now = Timestamp::now();
        let can_lose_proof = matches!(record.state, State::Retained | State::Archived) && record.proof != Proof::Shared;
        let asks_for_holders = can_lose_proof || record.state == State::Live;
        let mut neighbours = if record.state == State::Left { store.records.near(&record.path) } else { Vec::new() };
        neighbours.retain(|other| view.identity.owns_record(other) && view.cache.volume(&other.pv).is_none());
        let seen = store.records.cache().seen(&record.key(), Instant::now());
        let time_left =
            age::time_left(record, class.and_then(|class| parameters::retention_for(class, &record.spec)), now, seen);
        let is_due = time_left == Some(Duration::ZERO) && !view.export.is_draining();
        let facts = RecordFacts {
            mode: view.export.mode,
            neighbours,
            survey: lifecycle::survey(store, record).await?,
            is_renamed: self.is_renamed(record),
            is_shared: asks_for_holders && view.is_shared(store, &record.directory(), &record.pv).await?,
            is_of_former_cluster: record.cluster != view.identity.cluster,
            is_needed: is_due && self.mounts.claim_in_need_of(self.export, record).await?.is_some(),
            is_only_copy: is_due && may_be_only_copy(self.mounts, self.export, record).await,
            time_left,
            now,
        };
        Ok(next_action(record, &facts))
    }

    /// An archive cannot be brought back, so its expiry is decided again from facts that are read afresh.
    async fn choose_afresh(&self, record: &Arc<Record>) -> Result<RecordAction, ReconcileError> {
        self.store.records.refresh().await?;
        self.view.await_all_volumes().await?;
        let class = self.api.read_class(&record.spec.class).await?;
        self.store.records.verify(&record.key()).await?;
        self.choose(record, class.as_ref().filter(|class| self.view.identity.owns_class(class))).await
    }

    async fn carry_out(&self, guard: &PathGuard<'_>, record: &Arc<Record>, action: RecordAction) -> ReconcileResult {
        let started = Timestamp::now();
        let action = match action {
            RecordAction::Expire { .. } => self.choose_afresh(record).await?,
            harmless => harmless,
        };
        if action == RecordAction::Erase {
            remove_with(self.mounts, self.export, record).await?;
        }
        match lifecycle::advance(self.store, guard, record, action).await? {
            // The sweep brings back an archive that is due later, which saves a timer for each.
            Advanced::LookAgain(time) if time <= EXPIRY_HORIZON => return Ok(Requeue::After(time)),
            Advanced::Expired => count_success(self.metrics, Operation::Expire, started),
            Advanced::Done | Advanced::LookAgain(_) => {}
        }
        Ok(Requeue::Never)
    }
}
