//! `restore --only`: puts one file or folder back while the claim's pods run.

use super::restoring::{Restoring, Source};
use crate::{
    controller::{
        copy_source::CopySource,
        mounts::MountedExport,
        task::{Task, check_agreed, step_row},
    },
    export::{Owners, PartialCopy},
    model::{
        commands::{
            files::BrowseError,
            protocol::{Outcome, PlanRow},
            rows::Step,
        },
        cut_over::error::{CutOverError, RestoreInPlaceError},
        error::ReconcileError,
        paths::{
            export_path::{ExportPath, is_reserved, name_bytes},
            names::restored_name,
        },
    },
    store::partial_restores,
    telemetry::metrics::Operation,
};

pub struct RestoreOnly<'a> {
    pub restoring: Restoring<'a>,
    /// In the volume. It is not its top.
    pub path: &'a ExportPath,
}

async fn has(export: &MountedExport, path: ExportPath) -> Result<bool, ReconcileError> {
    export.unless_hung(export.store().mount.run(move |export| export.has(&path))).await
}

impl Task for RestoreOnly<'_> {
    fn subject(&self) -> String {
        self.restoring.claim.key().to_string()
    }

    async fn plan(&self) -> Result<Option<(String, PlanRow)>, ReconcileError> {
        Ok(step_row(self.restoring.facts(), vec![self.subject()], self.step().await))
    }

    async fn run(&self, agreed: &str) -> Result<Outcome, ReconcileError> {
        check_agreed(&self.restoring.facts(), agreed)?;
        self.restoring.talk.counted(Operation::Restore, self.restore()).await
    }
}

impl<'a> RestoreOnly<'a> {
    async fn source(&self) -> Result<Source<'a>, ReconcileError> {
        let source = self.restoring.source().await?;
        // A copy takes no name that is reserved, so to it there is none.
        let is_copied = !self.path.names().any(|name| is_reserved(name.as_bytes()));
        let is_there = match &source.data.backup {
            Some(backup) => {
                self.restoring.talk.leadership.mounts.repository()?.browse(backup, self.path, |_| {}).await?
            }
            None => has(source.data.export, source.data.directory.join(self.path)).await?,
        };
        if is_copied && is_there {
            return Ok(source);
        }
        Err(BrowseError::NoSuchPath { id: self.restoring.id.clone(), path: self.path.to_string() }.into())
    }

    async fn step(&self) -> Result<Step, ReconcileError> {
        let (Self { restoring, path }, volume) = (self, self.restoring.path()?);
        let source = self.source().await?;
        let mut notes = restoring.notes_on(&source);
        if has(restoring.export, volume.join(path)).await? {
            let beside = path.parent().listed_child(&restored_name(&name_bytes(path.name()), &restoring.id));
            if has(restoring.export, volume.join(&beside)).await? {
                return Err(RestoreInPlaceError::Taken(beside.to_string()).into());
            }
            notes.push(format!("{path} exists, and stays as it is. The copy becomes {beside}."));
        }
        Ok(Step {
            action: Some(format!("give it a copy of {path} in {}", source.dated_name())),
            notes,
            ..Step::default()
        })
    }

    /// Returns what to tell the administrator.
    async fn restore(&self) -> Result<String, ReconcileError> {
        let Self { restoring: restoring @ Restoring { talk, export, claim, volume, id, .. }, path } = self;
        let _reserved = talk.leadership.cut_overs.reserve([volume.name.clone()])?;
        let Source { data: source, name, .. } = self.source().await?;
        let live = CopySource::of_directory(export, &volume.name, restoring.path()?, &volume.spec);
        let _kept = [source.keep_for(claim.key()).await, live.keep_for(claim.key()).await];
        // A reclaim may have freed the path for another volume.
        export.view.cache.living_claim(claim).ok_or_else(|| CutOverError::ClaimGone(claim.key()))?;
        let request = PartialCopy {
            from: source.other_than(export),
            source: source.directory.clone(),
            id: id.clone(),
            volume: live.directory,
            path: ExportPath::clone(path),
            regroup: source.gid.zip(volume.spec.gid),
            owners: Owners::of(source.snapshot.as_deref(), restoring.may_lose_owners()),
        };
        let copy = async |progress: &_| {
            source
                .export
                .unless_hung(partial_restores::copy(
                    export.store(),
                    request,
                    source.fetch_for(talk.leadership.mounts, claim.key()),
                    progress,
                ))
                .await
        };
        let (placed, summary) = talk.run_with_progress("Copying", copy).await?;
        for warning in summary.warnings_for(false) {
            talk.replies.advise(format!("Warning: {warning}.")).await;
        }
        let said = format!("restored {path} from {name}, as {placed}");
        talk.leadership.events.note(claim, "FilesRestored", &format!("an administrator has {said}")).await;
        Ok(said)
    }
}

/// Erases what the last leader has left in volumes.
pub async fn erase_unfinished(export: &MountedExport) {
    export.well().await;
    if let Err(error) = partial_restores::erase_unfinished(export.store()).await {
        tracing::warn!(cause = %error, "cannot erase the working folder of a restore");
    }
}
