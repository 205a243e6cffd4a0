//! Finishes a cut-over that is committed, and undoes any other. Every step can be repeated, by this leader or the next.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::time::sleep;

use super::request::CutOver;
use crate::{
    cluster::rebinding::Creation,
    controller::replies::Replies,
    model::{
        cut_over::{
            error::CutOverError,
            intent::{Intent, Kind, Rebinding, Stage, Swap},
            manifest::{self, text},
            step::{CutOverState, UndoStep, undo_steps},
        },
        error::ReconcileError,
        moving::receipt::Receipt,
        paths::{found::Found, names::PROOF},
        records::{
            proof::Proof,
            record::{Record, State},
        },
    },
    store::{intents, lifecycle::give_way, mirror, swap},
};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

impl CutOver<'_> {
    /// A claim is Lost until this has ended, so it never gives up.
    async fn retry_until_done<T>(
        &self,
        intent: &Intent,
        replies: Option<&Replies>,
        mut attempt: impl AsyncFnMut() -> Result<T, ReconcileError>,
    ) -> T {
        let mut pause = FIRST_PAUSE;
        loop {
            match attempt().await {
                Ok(done) => return done,
                // Most failures pass before they are worth an event.
                Err(error) if pause == LONGEST_PAUSE => {
                    let file = self.store.server_path(&intent.file(&self.view.identity));
                    let note = format!(
                        "{} cannot be ended yet, and the provisioner keeps trying: {error}. The old PV is in {file}",
                        intent.purpose
                    );
                    replies.inspect(|replies| replies.report(note.clone()));
                    self.tell(intent, true, "CutOverStuck", &note).await;
                }
                Err(_) => {}
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    async fn tell(&self, intent: &Intent, is_warning: bool, reason: &'static str, note: &str) {
        for claim in intent.claims() {
            match is_warning {
                true => self.events.warn(&claim, reason, note).await,
                false => self.events.note(&claim, reason, note).await,
            }
        }
    }

    pub(super) async fn stored_stage(&self, intent: &Intent, replies: Option<&Replies>) -> Stage {
        let file = intent.file(&self.view.identity);
        let stored = self.retry_until_done(intent, replies, async || Ok(intents::read(self.store, &file).await?)).await;
        stored.map_or(Stage::Closed, |stored| stored.stage)
    }

    /// Fails if somebody else has made one of the PVs. `may_have_sent`: one that exists may be of our own making.
    pub(super) async fn finish(
        &self,
        intent: &Intent,
        mut may_have_sent: bool,
        replies: Option<&Replies>,
    ) -> Result<(), ReconcileError> {
        let remade =
            self.retry_until_done(intent, replies, async || self.go_forward(intent, &mut may_have_sent).await).await;
        remade.map_or(Ok(()), |name| Err(CutOverError::Remade(name).into()))
    }

    pub(super) async fn undo(&self, intent: &Intent, state: CutOverState, replies: Option<&Replies>) {
        for step in undo_steps(intent.kind, state) {
            self.retry_until_done(intent, replies, async || self.undo_step(intent, step).await).await;
        }
    }

    /// Tells the claims, and removes the intent.
    pub(super) async fn end(
        &self,
        intent: &Intent,
        is_committed: bool,
        failure: Option<&ReconcileError>,
        replies: Option<&Replies>,
    ) {
        let purpose = &intent.purpose;
        let archives = intent.swaps.iter().filter_map(Swap::kept);
        let kept: String =
            archives.map(|archive| format!(". What the claim held is now the archive {}", archive.id())).collect();
        match failure {
            None => self.tell(intent, false, "CutOverSucceeded", &format!("{purpose} is done{kept}")).await,
            Some(cause) if is_committed => {
                self.tell(intent, true, "CutOverFailed", &format!("{purpose} has failed: {cause}{kept}")).await
            }
            Some(cause) => self.tell(intent, true, "CutOverFailed", &format!("{purpose} was undone: {cause}")).await,
        }
        self.retry_until_done(intent, replies, async || Ok(intents::remove(self.store, intent).await?)).await;
    }

    /// If the claim is gone, the PV is reclaimed as soon as it exists. Its file may have come from a backup, and the
    /// directory with it, so it has no proof then.
    async fn create(&self, volume: &Rebinding, manifest: &Value) -> Result<Creation, ReconcileError> {
        let mut manifest = manifest.clone();
        if let Some(claim) = volume.claim()
            && self.api.is_ephemeral(&claim).await?.is_none()
            && manifest["metadata"]["annotations"][PROOF] != Proof::Shared.as_str()
        {
            manifest::set(&mut manifest, "/metadata/annotations", PROOF, Proof::None.as_str().into());
        }
        self.api.create_pv(&manifest).await
    }

    /// Returns the name of a PV that somebody else has made.
    async fn go_forward(&self, intent: &Intent, may_have_sent: &mut bool) -> Result<Option<Arc<str>>, ReconcileError> {
        let may_be_ours = std::mem::replace(may_have_sent, true);
        let mut remade = None;
        for volume in &intent.volumes {
            if self.create(volume, &volume.new).await? == Creation::Exists {
                let pv = self.api.read_pv(&volume.name()).await?.ok_or(ReconcileError::Outdated)?;
                // The PV that `adopt` replaces names the same directory.
                let is_ours = may_be_ours
                    && manifest::source(&pv) == manifest::source(&volume.new)
                    && manifest::is_ours(&pv, &self.view.identity);
                remade = remade.or((!is_ours).then(|| volume.name()));
            }
        }
        for record in intent.records.iter().chain(intent.swaps.iter().filter_map(Swap::kept)) {
            self.save(intent, record).await?;
        }
        if intent.kind == Kind::Move && !intent.records.is_empty() {
            let departures = intent.volumes.iter().map(|volume| Receipt::of_departure(&volume.uid));
            let arrivals = intent.records.iter().map(|record| Receipt::of_volume(&record.pv));
            self.store.arrivals.note(departures.chain(arrivals).collect()).await;
            for swap in &intent.swaps {
                mirror::drop_notes(self.store, &swap.path).await?;
            }
        }
        Ok(remade)
    }

    async fn save(&self, intent: &Intent, record: &Record) -> Result<(), ReconcileError> {
        let store = self.store;
        store.records.load().await?;
        let known = store.records.get(&record.key());
        // The record of an archive is never written over with that of a volume. An intent from a backup may be older than it.
        if let Some(archive) = known.filter(|known| known.has_left_its_path() && !record.has_left_its_path()) {
            let Some(swap) = intent.swaps.iter().find(|swap| swap.path.contains(&record.path)) else { return Ok(()) };
            let is_our_data = store.mount.find(&swap.path).await? == (Found::Directory { inode: swap.incoming });
            if !is_our_data || archive.state != State::Archived {
                return Ok(());
            }
            give_way(store, &archive).await?;
        }
        store.records.save_eventually(&store.lock(record.paths_to_lock()).await, record.clone()).await
    }

    async fn undo_step(&self, intent: &Intent, step: UndoStep) -> Result<(), ReconcileError> {
        if step == UndoStep::PutBackPvs {
            return self.put_back(intent).await;
        }
        for swap in &intent.swaps {
            if step == UndoStep::EraseCopy {
                self.store.clear(&swap.staging()).await?;
            } else if let Some(archive) = swap::reverse(self.store, swap, self.is_exposed(intent).await?).await? {
                self.save(intent, archive).await?;
            }
        }
        Ok(())
    }

    /// Whether a PV of the intent exists that names the new data's path.
    async fn is_exposed(&self, intent: &Intent) -> Result<bool, ReconcileError> {
        for volume in &intent.volumes {
            let pv = self.api.read_pv(&volume.name()).await?.unwrap_or_default();
            let (server, path) = manifest::source(&pv);
            if self.view.identity.exports.locate(&server, &path).is_ok_and(|at| at.export == self.view.export.id) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn put_back(&self, intent: &Intent) -> Result<(), ReconcileError> {
        for volume in &intent.volumes {
            let name = volume.name();
            if let Some(pv) = self.api.read_pv(&name).await? {
                let is_going =
                    *text(&pv, "/metadata/uid") == *volume.uid && !pv["metadata"]["deletionTimestamp"].is_null();
                if !is_going {
                    continue;
                }
                self.api.release_pv(&name, &volume.uid).await?;
            }
            self.create(volume, &volume.old).await?;
        }
        Ok(())
    }
}
