//! Finishes a cut-over that is committed, and undoes any other. Every step can be repeated, by this leader or the next.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use serde_json::Value;
use tokio::{sync::watch, time::sleep};

use super::open::OpenCutOvers;
use crate::{
    cluster::{events::Events, rebinding::Creation, writes::Writer},
    controller::{commands::replies::Replies, view::ClusterView},
    model::{
        cut_over::{
            error::CutOverError,
            intent::{Intent, Rebinding, Stage},
            manifest::{self, text},
        },
        error::ReconcileError,
        paths::names::PROOF,
        records::{proof::Proof, record::Record},
    },
    store::{handle::Store, intents, mirror, swap},
};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub struct Concluder<'a> {
    pub view: &'a ClusterView,
    pub store: &'a Store,
    pub api: &'a Writer,
    pub events: &'a Events,
    pub open: &'a OpenCutOvers,
}

impl Concluder<'_> {
    /// Concludes what the last leader has left. `has_looked` is set once the reconcilers know which PVs to leave alone.
    pub async fn recover(&self, has_looked: &watch::Sender<bool>) {
        let intents = loop {
            match intents::all(self.store).await {
                Ok(intents) => break intents,
                Err(error) => tracing::warn!(cause = %error, "cannot look for open cut-overs"),
            }
            has_looked.send_replace(true);
            sleep(LONGEST_PAUSE).await;
        };
        let conclusions = intents.into_iter().filter_map(|intent| {
            let names = || intent.volumes.iter().map(Rebinding::name);
            let entries =
                (self.open.reserve(names()).ok()?, Vec::from_iter(names().map(|name| self.open.closed.add(name))));
            let failure = (intent.stage != Stage::Committed).then(|| CutOverError::Interrupted.into());
            Some(async move {
                drop(self.conclude(intent, failure, true, None).await);
                drop(entries);
            })
        });
        let conclusions: Vec<_> = conclusions.collect();
        has_looked.send_replace(true);
        join_all(conclusions).await;
    }

    /// A claim is Lost until this has ended, so it never gives up.
    async fn persist<T>(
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
        for claim in intent.volumes.iter().filter_map(Rebinding::claim) {
            match is_warning {
                true => self.events.warn(&claim, reason, note).await,
                false => self.events.note(&claim, reason, note).await,
            }
        }
    }

    /// `failure` is what has stopped the cut-over, if anything has. `has_renamed`: its renames may have been made.
    pub async fn conclude(
        &self,
        mut intent: Intent,
        failure: Option<ReconcileError>,
        has_renamed: bool,
        replies: Option<&Replies>,
    ) -> Result<(), ReconcileError> {
        let store = self.store;
        // A write that is reported as failed may have been made, and the next leader would go by the file.
        if intent.stage == Stage::Committed && failure.is_some() {
            let file = intent.file(&self.view.identity);
            let stored = self.persist(&intent, replies, async || Ok(intents::read(store, &file).await?)).await;
            intent.stage = stored.map_or(Stage::Closed, |stored| stored.stage);
        }
        let intent = &intent;
        let failure = if intent.stage == Stage::Committed {
            let mut has_sent = failure.is_some() || replies.is_none();
            let remade = self.persist(intent, replies, async || self.go_forward(intent, &mut has_sent).await).await;
            remade.map(|name| CutOverError::Remade(name).into())
        } else {
            self.persist(intent, replies, async || self.undo(intent, has_renamed).await).await;
            failure
        };
        let archive = intent.swap.as_ref().and_then(|swap| swap.archive.as_ref().filter(|_| swap.outgoing.is_some()));
        let kept = archive
            .map(|archive| format!(". What the claim held is now the archive {}", archive.id()))
            .unwrap_or_default();
        match (&failure, intent.stage) {
            (None, _) => {
                self.tell(intent, false, "CutOverSucceeded", &format!("{} is done{kept}", intent.purpose)).await
            }
            (Some(cause), Stage::Committed) => {
                self.tell(intent, true, "CutOverFailed", &format!("{} has failed: {cause}{kept}", intent.purpose))
                    .await;
            }
            (Some(cause), _) => {
                self.tell(intent, true, "CutOverFailed", &format!("{} was undone: {cause}", intent.purpose)).await
            }
        }
        self.persist(intent, replies, async || Ok(intents::remove(store, intent).await?)).await;
        failure.map_or(Ok(()), Err)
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

    /// Returns the name of a PV that somebody else has made. `has_sent`: one that exists may be of our own making.
    async fn go_forward(&self, intent: &Intent, has_sent: &mut bool) -> Result<Option<Arc<str>>, ReconcileError> {
        let may_be_ours = std::mem::replace(has_sent, true);
        let mut remade = None;
        for volume in &intent.volumes {
            if self.create(volume, &volume.new).await? == Creation::Exists {
                let pv = self.api.read_pv(&volume.name()).await?.ok_or(ReconcileError::Outdated)?;
                let is_ours = may_be_ours && manifest::source(&pv) == manifest::source(&volume.new);
                remade = remade.or((!is_ours).then(|| volume.name()));
            }
        }
        let archive = intent.swap.as_ref().and_then(|swap| swap.archive.as_ref().filter(|_| swap.outgoing.is_some()));
        for record in intent.records.iter().chain(archive) {
            self.save(record).await?;
        }
        if let Some(swap) = intent.swap.as_ref().filter(|_| !intent.is_restore()) {
            mirror::drop_notes(self.store, &swap.path).await?;
        }
        Ok(remade)
    }

    async fn save(&self, record: &Record) -> Result<(), ReconcileError> {
        let records = &self.store.records;
        records.load().await?;
        let guard = self.store.lock(record.paths_to_lock()).await;
        // The record of an archive is never written over with that of a volume.
        if !record.is_moved() && records.get(&record.key()).is_some_and(|known| known.is_moved()) {
            return Ok(());
        }
        records.save_eventually(&guard, record.clone()).await
    }

    /// The old PV of a move does not depend on the new export, so it comes back before anything is done there.
    async fn undo(&self, intent: &Intent, has_renamed: bool) -> Result<(), ReconcileError> {
        let is_closed = intent.stage == Stage::Closed;
        if is_closed && !intent.is_restore() {
            self.put_back(intent).await?;
        }
        if let Some(swap) = intent.swap.as_ref().filter(|_| is_closed && has_renamed)
            && let Some(archive) = swap::reverse(self.store, swap, self.is_exposed(intent).await?).await?
        {
            self.save(archive).await?;
        }
        if let Some(swap) = intent.swap.as_ref().filter(|_| intent.is_restore()) {
            if is_closed {
                self.put_back(intent).await?;
            }
            self.store.clear(&swap.staging()).await?;
        }
        Ok(())
    }

    /// Whether a PV of the intent exists that names the new data's path.
    async fn is_exposed(&self, intent: &Intent) -> Result<bool, ReconcileError> {
        for volume in &intent.volumes {
            let pv = self.api.read_pv(&volume.name()).await?.unwrap_or_default();
            let (server, path) = manifest::source(&pv);
            if self.view.identity.address.locate(&server, &path).is_ok() {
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
