//! Reconciles a volume with its class's schedule of backups.

use std::{
    convert::Infallible,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use bytesize::ByteSize;
use jiff::Timestamp;
use tokio::time::sleep;

use super::{send::Sender, status::backups_of, tasks::needed_by};
use crate::{
    cluster::events::Events,
    controller::{
        leadership::Leadership,
        mounts::MountedExport,
        queue::{ReconcileResult, Requeue},
        scheduler::{LONGEST_PAUSE, Scheduler, created_at},
    },
    export::Progress,
    model::{
        backups::{catalog::snapshots_in, description::Backup},
        error::{Explain, ReconcileError},
        kubernetes::objects::{ClaimRef, Volume},
        paths::names::fresh_id,
        snapshots::schedule::{Schedule, Scheduled, last_date},
    },
    store::repository::Repository,
};

/// A look at a repository that cannot be read costs no copy.
const UNREADABLE_PAUSE: Duration = Duration::from_secs(30);
const BUSY_PAUSE: Duration = Duration::from_secs(10);
const FIRST_REPORT: Duration = Duration::from_secs(30);

pub async fn serve(leadership: Leadership<'_>, export: &MountedExport) {
    let scheduler = Scheduler::new(Scheduled::Backups, &export.view, leadership.events);
    let keep = async |claim: &_, volume: &_, schedule: &_| {
        Box::pin(keep_schedule(leadership, export, claim, volume, schedule)).await
    };
    export.queues.backups.work("backup", 1, async |name| export.when_well(scheduler.reconcile(name, keep)).await).await;
}

async fn report_progress(events: &Events, claim: &ClaimRef, progress: &Progress) -> Infallible {
    let mut pause = FIRST_REPORT;
    loop {
        sleep(pause).await;
        let (files, bytes) = (progress.files.load(Relaxed), ByteSize(progress.bytes.load(Relaxed)));
        events.note(claim, "BackingUp", &format!("taking a backup: {files} files and {bytes} so far")).await;
        pause = (pause * 2).min(Duration::from_mins(30));
    }
}

async fn keep_schedule(
    leadership: Leadership<'_>,
    export: &MountedExport,
    claim: &ClaimRef,
    volume: &Volume,
    schedule: &Schedule,
) -> ReconcileResult {
    let (repository, store, events) = (leadership.mounts.repository()?, export.store(), leadership.events);
    store.records.load().await?;
    if let Err(ReconcileError::Refused(cause)) = repository.catalog().await {
        events.report(claim, Scheduled::Backups.reason_of_failure(), &cause).await;
        return Ok(Requeue::After(UNREADABLE_PAUSE.min(schedule.time_after(Timestamp::now()))));
    }
    let known = async || Ok::<_, ReconcileError>(backups_of(&*repository.catalog().await?, store, volume));
    let time_left =
        |known: &[_]| schedule.time_left(last_date(&snapshots_in(known), created_at(store, volume)), Timestamp::now());
    if time_left(&known().await?).is_zero() {
        let (sender, progress) =
            (Sender { leadership, export, claim, volume, id: &fresh_id(), kept: Some(schedule.kept) }, Arc::default());
        tokio::select! {
            sent = sender.back_up(&progress) => sent?,
            never = report_progress(events, claim, &progress) => match never {},
        };
    }
    let known = known().await?;
    let going = schedule.to_thin(&snapshots_in(&known));
    let going = known.iter().filter(|backup| going.contains(&backup.snapshot)).cloned().collect();
    let pause = thin(leadership, repository, claim, going).await?;
    Ok(Requeue::After(time_left(&known).min(pause)))
}

/// Returns how long the volume may wait for its next look.
async fn thin(
    leadership: Leadership<'_>,
    repository: &Repository,
    claim: &ClaimRef,
    mut going: Vec<Arc<Backup>>,
) -> Result<Duration, ReconcileError> {
    going.retain(|backup| needed_by(leadership.mounts, repository, backup).is_none());
    if going.is_empty() {
        return Ok(LONGEST_PAUSE);
    }
    let mut deleted = Ok(());
    if repository.refusal().is_none() {
        // To wait here would stop this export's backups for as long as another one's backup or a check takes.
        let Ok(alone) = repository.turns.try_write() else { return Ok(BUSY_PAUSE) };
        deleted = repository.delete(&alone, &going).await;
    }
    let Some(refusal) = repository.refusal() else { return deleted.map(|()| LONGEST_PAUSE) };
    if !repository.is_refusal_told.swap(true, Relaxed) {
        let note = format!("backups go on, but none is thinned: {}", refusal.explain());
        leadership.events.warn(claim, "BackupWarning", &note).await;
    }
    Ok(LONGEST_PAUSE)
}
