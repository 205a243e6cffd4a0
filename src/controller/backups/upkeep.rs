//! The leader's work on the repository as a whole: notes of restores, litter, reading data back, and pruning.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    controller::{
        leadership::Leadership,
        mounts::Mounts,
        scheduler::{schedule_of, willing_claim},
    },
    model::{
        backups::{
            catalog::Catalog,
            description::{CheckNote, Description},
            failure::{ResticError, Trouble},
            upkeep::{PARTS, due_part, litter, missing_note},
        },
        error::ReconcileError,
        paths::exports::ExportId,
        snapshots::schedule::Scheduled,
    },
    store::{
        fetch::erase_unfinished,
        repository::{Known, Repository},
    },
};

const LOOK_PAUSE: Duration = Duration::from_millis(100);
const ROUND_PAUSE: Duration = Duration::from_mins(10);
/// Reading data back costs money, so a check that has broken off does not start again at once.
const CHECK_RETRY_PAUSE: Duration = Duration::from_hours(6);

/// It never ends, and does nothing where backups are off.
pub async fn keep_up(leadership: Leadership<'_>) {
    let Some(repository) = &leadership.mounts.repository else { return };
    let told = |result: Result<(), ReconcileError>| {
        let trouble = result.err().and_then(|error| error.explanation().cloned());
        trouble.iter().for_each(|cause| tracing::warn!(%cause, "the upkeep of the backup repository has failed"));
        trouble
    };
    let weekly_trouble = parking_lot::Mutex::new(None);
    let tidy = async {
        loop {
            let trouble = told(Box::pin(tidy(leadership.mounts, repository)).await).or(weekly_trouble.lock().clone());
            repository.known.send_modify(|known| known.upkeep_trouble = trouble);
            drop(timeout(ROUND_PAUSE, repository.upkeep_due.notified()).await);
        }
    };
    let weekly = async {
        let mut not_before = Instant::now();
        loop {
            // From memory alone: to ask for a listing after each one that fails would never pause.
            let Known { catalog, trouble, .. } = repository.known.borrow().clone();
            let catalog = catalog.filter(|_| trouble.is_none() && Instant::now() >= not_before);
            if let Some(part) = catalog.and_then(|catalog| due_part(&catalog, Timestamp::now())) {
                *weekly_trouble.lock() = told(Box::pin(check_and_prune(leadership, repository, part)).await);
                not_before = Instant::now() + CHECK_RETRY_PAUSE;
                repository.upkeep_due.notify_one();
            }
            drop(timeout(ROUND_PAUSE, repository.known.subscribe().changed()).await);
        }
    };
    Box::pin(async { tokio::join!(repository.follow(), tidy, weekly) }).await;
}

async fn tidy(mounts: &Mounts, repository: &Repository) -> Result<(), ReconcileError> {
    mounts.await_start().await;
    repository.await_first_read(Duration::MAX).await;
    for export in mounts.serving() {
        if mounts.usable(export.id()).await.is_ok() {
            export.unless_hung(erase_unfinished(export.store())).await?;
        }
    }
    // A repository that cannot be read is reported as such, and is tidied once it can.
    drop(repository.known.subscribe().wait_for(|known| known.trouble.is_none()).await);
    for export in mounts.distinct() {
        for replaced in export.store().records.select(|it| it.is_stale_copy() && mounts.identity.owns_record(it)) {
            if let Some(note) = missing_note(&*repository.catalog().await?, &replaced) {
                repository.describe(Description::Restore(note), None).await?;
            }
        }
    }
    remove_litter(mounts, repository).await
}

async fn remove_litter(mounts: &Mounts, repository: &Repository) -> Result<(), ReconcileError> {
    let litter = |catalog: &Catalog| litter(catalog, &mounts.identity.cluster, Timestamp::now());
    let is_refused = || repository.refusal().is_some();
    if is_refused() || !repository.may_have_litter.load(Relaxed) && litter(&*repository.catalog().await?).is_empty() {
        return Ok(());
    }
    // A restore's note must not wait behind a backup that takes hours.
    let Ok(alone) = repository.turns.try_write() else { return Ok(()) };
    let going = litter(&*repository.read().await?);
    repository.may_have_litter.store(false, Relaxed);
    let is_left = |catalog: &Catalog| litter(catalog).iter().any(|id| going.contains(id));
    match going.is_empty() {
        false => repository
            .forget(&alone, going.clone(), is_left)
            .await
            .map(drop)
            .or_else(|error| if is_refused() { Ok(()) } else { Err(error) }),
        true => Ok(()),
    }
}

/// Keeps what came of reading data back, and tells the claims of damage. `part` is the weekly one, if that was read.
/// Only a check of everything, which has neither `part` nor a failure, shows that earlier damage is gone.
pub async fn note_check(
    Leadership { mounts, events, .. }: Leadership<'_>,
    repository: &Repository,
    part: Option<u32>,
    checked: Result<(), ResticError>,
) -> Result<(), ReconcileError> {
    let found = match checked.clone() {
        Err(error) if error.trouble != Trouble::Damaged => return Err(error.into()),
        checked => checked.err().map(|error| error.explanation),
    };
    let last = repository.last_seen().and_then(|catalog| catalog.last_check().cloned());
    let failure = found.or(last.clone().filter(|_| part.is_some()).and_then(|last| last.failure));
    let view = mounts.view_from(ExportId::DEFAULT);
    for (cause, volume) in
        failure.iter().flat_map(|cause| mounts.cache.volumes(|_| true).into_iter().map(move |it| (cause, it)))
    {
        if let Some(claim) =
            schedule_of(Scheduled::Backups, &view, &volume).and(willing_claim(Scheduled::Backups, &view, &volume))
        {
            events.report(&claim, "BackupCheckFailed", cause).await;
        }
    }
    let note = CheckNote {
        at: Timestamp::now(),
        number: last.as_ref().map_or(1, |last| last.number.saturating_add(1)),
        part: part.or(last.map(|last| last.part)).unwrap_or(0),
        failure,
    };
    let noted = repository.describe(Description::Check(note), None).await;
    Ok(checked.and(noted)?)
}

async fn check_and_prune(leadership: Leadership<'_>, repository: &Repository, part: u32) -> Result<(), ReconcileError> {
    // restic would take a snapshot that is forgotten meanwhile for damage.
    let turn = repository.turns.read().await;
    let checked = repository.run(&Arc::default(), move |restic| restic.check(part, PARTS)).await;
    drop(turn);
    let is_damaged = |catalog: Arc<Catalog>| catalog.last_check().is_some_and(|check| check.failure.is_some());
    let noted = note_check(leadership, repository, Some(part), checked).await;
    if repository.last_seen().is_some_and(is_damaged) {
        return Ok(());
    }
    noted?;
    drop(repository.await_sole_turn().await);
    remove_litter(leadership.mounts, repository).await?;
    // Where nothing can be deleted, a prune would only add to the repository.
    let can_delete = matches!(repository.known.borrow().deletion, Some((Ok(()), _)));
    if can_delete { prune(repository).await } else { Ok(()) }
}

/// A prune moves the data that a restore is reading, so it gives way to one and starts again afterwards.
async fn prune(repository: &Repository) -> Result<(), ReconcileError> {
    let until_reading_is = async |wanted| {
        while repository.reading.is_empty() == wanted {
            sleep(LOOK_PAUSE).await;
        }
    };
    let progress = Arc::default();
    loop {
        until_reading_is(false).await;
        let _alone = repository.await_sole_turn().await;
        tokio::select! {
            biased;
            () = until_reading_is(true) => {}
            pruned = repository.run(&progress, |restic| restic.prune()) => {
                return Ok(pruned.inspect(|()| tracing::info!("pruned the backup repository"))?);
            }
        }
    }
}
