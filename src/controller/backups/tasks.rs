//! The commands below `backups`.

use std::{collections::HashSet, io, sync::Arc, time::Duration};

use bytesize::ByteSize;
use jiff::{Timestamp, tz::TimeZone};

use super::{send::Sender, upkeep::note_check};
use crate::{
    controller::{
        mounts::Mounts,
        snapshots::take::Snapshotter,
        task::{Conversation, Task, check_agreed, step_row},
    },
    model::{
        backups::{
            catalog::snapshots_in,
            description::Backup,
            error::BackupError,
            failure::{ResticError, Trouble},
            upkeep::prunable,
        },
        commands::{
            protocol::{Outcome, PlanRow},
            rows::Step,
        },
        error::ReconcileError,
        kubernetes::objects::{Claim, ClaimRef, Volume},
        paths::{
            exports::ExportId,
            names::{digest, fresh_id, is_id},
        },
        provision::plan::ProvisionPlan,
        snapshots::{keeping::is_wanted_by, schedule::time_zone},
        text::counted,
    },
    restic::Restic,
    store::repository::Repository,
};

/// A claim that the backup is being read for, or that names it and has no volume yet.
pub fn needed_by(mounts: &Mounts, repository: &Repository, backup: &Backup) -> Option<Arc<str>> {
    let view = mounts.view_from(ExportId::DEFAULT);
    let siblings = || {
        snapshots_in(&Vec::from_iter(
            mounts.backups().iter().flat_map(|it| it.of_name(&backup.namespace, backup.claim())).cloned(),
        ))
    };
    let wants = |claim: &Arc<Claim>| {
        let class = claim.request.as_ref().and_then(|request| view.own_class(&request.class));
        is_wanted_by(
            &backup.snapshot,
            claim,
            &class.and_then(|class| time_zone(&class).ok()).unwrap_or(TimeZone::UTC),
            siblings,
        )
    };
    let waiting =
        mounts.cache.claims(|claim| claim.is_waiting() && claim.restore_from.is_some()).into_iter().find(wants);
    waiting
        .map(|claim| claim.id.key())
        .or_else(|| Some(repository.reading.find(|(id, _)| *id == backup.snapshot.id)?.1.clone()))
}

/// The claims that would bind empty if the repository had no backups.
fn waiting_claims(mounts: &Mounts) -> Vec<String> {
    let view = mounts.view_from(ExportId::DEFAULT);
    let plan = |claim: &Claim| {
        let mut request = claim.request.as_deref()?.clone();
        request.node_selected = true;
        ProvisionPlan::new(&claim.id, &request, &*view.own_class(&request.class)?, &mounts.identity).ok()?
    };
    let claims = mounts
        .cache
        .claims(Claim::is_waiting)
        .into_iter()
        .filter(|claim| plan(claim).is_some_and(|plan| plan.may_have_backup));
    claims.map(|claim| claim.id.key().to_string()).collect()
}

/// Returns what to tell the administrator.
pub async fn init(mounts: &Mounts, starts_empty: bool) -> Result<String, ReconcileError> {
    const NAMED: usize = 10;
    let repository = mounts.repository()?;
    match repository.read().await {
        Ok(catalog) => {
            return Ok(format!(
                "The repository exists already, and has {}.",
                counted(catalog.all().len(), "backup", "backups")
            ));
        }
        Err(error) if error.trouble != Trouble::NoRepository => return Err(error.into()),
        Err(_) => {}
    }
    let mut waiting = waiting_claims(mounts);
    if !waiting.is_empty() && !starts_empty {
        waiting.sort();
        let more = waiting.split_off(waiting.len().min(NAMED));
        waiting.extend((!more.is_empty()).then(|| format!("and {} more", more.len())));
        return Err(BackupError::ClaimsWait(waiting).into());
    }
    repository.run(&Arc::default(), |restic| restic.init()).await?;
    repository.read().await?;
    Ok("Made the repository. Keep its password outside this cluster too: without it, nobody can read a backup.".into())
}

/// Reads back one backup, or all data. Returns what to tell the administrator.
pub async fn verify(talk: Conversation<'_>, backup: Option<Arc<Backup>>) -> Result<String, ReconcileError> {
    let repository = talk.leadership.mounts.repository()?;
    let _turn = repository.turns.read().await;
    let data = backup.as_ref().map(|backup| backup.data.clone());
    let read = move |restic: Restic| match data {
        None => restic.check(1, 1),
        Some(data) => data.map_or(Ok(()), |data| restic.dump(&data, "/", &mut io::sink())),
    };
    let checked = talk
        .run_with_progress("Verifying", async |progress| Ok::<_, ResticError>(repository.run(progress, read).await))
        .await?;
    if backup.is_none() || checked.is_err() {
        note_check(talk.leadership, repository, None, checked).await?;
    }
    Ok(backup.map_or("All data in the repository has been read back, and is whole.".into(), |it| {
        format!("The backup {} has been read back, and is whole.", it.id())
    }))
}

pub struct CreateBackup<'a> {
    pub talk: Conversation<'a>,
    pub claim: ClaimRef,
    pub volume: Arc<Volume>,
}

/// Its facts are the backup's ID, so that the plan can give it.
impl Task for CreateBackup<'_> {
    fn subject(&self) -> String {
        self.claim.key().to_string()
    }

    async fn plan(&self) -> Result<Option<(String, PlanRow)>, ReconcileError> {
        let (id, leadership) = (fresh_id(), self.talk.leadership);
        let planned = async {
            leadership.mounts.repository()?.catalog().await?;
            let export = leadership.mounts.attending(&self.volume).await?;
            let source = export.store().server_path(&Snapshotter::on(leadership, export).source(&self.volume)?);
            Ok(Step { id: Some(id.clone()), action: Some(format!("take a backup of {source}")), ..Step::default() })
        };
        Ok(step_row(id.clone(), vec![self.subject()], planned.await))
    }

    async fn run(&self, id: &str) -> Result<Outcome, ReconcileError> {
        let Self { talk, claim, volume } = self;
        let mounts = talk.leadership.mounts;
        if !is_id(id) || mounts.backups().is_some_and(|catalog| catalog.find(None, id).is_some()) {
            return Err(ReconcileError::Outdated);
        }
        let sender = Sender {
            leadership: talk.leadership,
            export: mounts.attending(volume).await?,
            claim,
            volume,
            id,
            kept: None,
        };
        let backup = talk.run_with_progress("Backing up", async |progress| sender.back_up(progress).await).await?;
        for caveat in backup.snapshot.caveats() {
            talk.replies.advise(format!("Warning: {}: {caveat}.", claim.key())).await;
        }
        Ok(Outcome::Done(format!("took the backup {id}, dated {:.0}", backup.snapshot.taken_at)))
    }
}

/// One step for all backups of a claim name, since each deletion lists the repository.
pub struct DeleteBackups<'a> {
    talk: Conversation<'a>,
    backups: Vec<Arc<Backup>>,
}

impl DeleteBackups<'_> {
    fn ids(&self) -> Vec<String> {
        self.backups.iter().map(|backup| backup.id().into()).collect()
    }

    fn facts(&self) -> String {
        digest(&self.ids().join(" "))
    }

    fn check(&self) -> Result<&Repository, BackupError> {
        let mounts = self.talk.leadership.mounts;
        let repository = mounts.repository()?;
        for backup in &self.backups {
            if backup.site != repository.settings.site {
                return Err(BackupError::OtherSite { id: backup.id().into(), site: backup.site.clone() });
            }
            needed_by(mounts, repository, backup)
                .map_or(Ok(()), |claim| Err(BackupError::Needed { id: backup.id().into(), claim }))?;
        }
        Ok(repository)
    }

    fn step(&self) -> Result<Step, ReconcileError> {
        let catalog = self.check()?.last_seen().unwrap_or_default();
        let dates = Vec::from_iter(
            self.backups.iter().map(|it| format!("{:.0} ({})", it.snapshot.taken_at, ByteSize(it.snapshot.bytes))),
        );
        let is_last = self
            .backups
            .first()
            .is_some_and(|it| catalog.of_name(&it.namespace, it.claim()).len() == self.backups.len());
        Ok(Step {
            action: Some(format!(
                "erase {} of {}, from {}",
                counted(dates.len(), "backup", "backups"),
                self.subject(),
                dates.join(", ")
            )),
            notes: Vec::from_iter(is_last.then(|| "Warning: that claim name then has no backup left.".into())),
            ..Step::default()
        })
    }
}

impl Task for DeleteBackups<'_> {
    fn subject(&self) -> String {
        self.backups.first().map(|backup| backup.claim_key()).unwrap_or_default()
    }

    async fn plan(&self) -> Result<Option<(String, PlanRow)>, ReconcileError> {
        Ok(step_row(self.facts(), self.ids(), self.step()))
    }

    async fn run(&self, agreed: &str) -> Result<Outcome, ReconcileError> {
        check_agreed(&self.facts(), agreed)?;
        let repository = self.check()?;
        let alone = self
            .talk
            .run_with_progress("Waiting for other work on the repository", async |_| {
                Ok::<_, ReconcileError>(repository.await_sole_turn().await)
            })
            .await?;
        self.check()?.delete(&alone, &self.backups).await?;
        Ok(Outcome::Done("erased. The space comes back when the repository is next pruned, within a week".into()))
    }
}

pub async fn offer_deletion(talk: Conversation<'_>, backups: &[Arc<Backup>]) -> Result<(), ReconcileError> {
    let by_claim = backups.chunk_by(|a, b| a.claim_key() == b.claim_key());
    talk.offer(by_claim.map(|backups| DeleteBackups { talk, backups: backups.into() })).await
}

/// For `backups prune`. `now` is the caller's clock, and both clocks must find a backup old.
pub async fn of_gone_volumes(
    mounts: &Mounts,
    older_than: Duration,
    now: Timestamp,
) -> Result<Vec<Arc<Backup>>, ReconcileError> {
    let catalog = mounts.repository()?.read().await?;
    mounts.view_from(ExportId::DEFAULT).await_all_volumes().await?;
    let mut living = Vec::new();
    for export in mounts.searchable() {
        let store = mounts.usable(export.id).await?.store();
        store.records.load().await?;
        for record in store.records.select(|it| !it.has_left_its_path() && !it.is_moved_away) {
            living.extend(record.claim.iter().map(|claim| catalog.lineage(claim, &record.pv, record.noted_lineage())));
        }
    }
    // The export of a PV may be lost.
    for volume in mounts.cache.volumes(Volume::has_claim) {
        living.extend(volume.claim.iter().map(|claim| catalog.lineage(claim, &volume.name, None)));
    }
    let living = HashSet::<_>::from_iter(living);
    let limit = now.min(Timestamp::now()).checked_sub(older_than).unwrap_or(Timestamp::MIN);
    Ok(prunable(&catalog, limit, |backup| living.contains(&backup.lineage)))
}
