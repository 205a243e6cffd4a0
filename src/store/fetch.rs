//! Restores a backup into a private folder of the export, for a copy or a command to take it from there.

use std::sync::Arc;

use nix::errno::Errno;

use super::{
    handle::Store,
    long_copy,
    registry::Registered,
    repository::{BackupSettings, Repository},
};
use crate::{
    export::{Copied, CopyRequest, Export, Fetched, FsError, ListedOwners, Progress},
    model::{
        backups::{
            description::{Backup, DESCRIPTION_FILE},
            failure::{ResticError, Trouble},
        },
        commands::files::Piece,
        error::{Explain, Explanation},
        paths::{
            export_path::ExportPath,
            names::{FETCH_FOLDER, fresh_id},
        },
        quota::{amount::Amount, error::QuotaError},
        snapshots::snapshot::{remainder_of, unfinished_prefix},
        space::Space,
    },
    restic::Restic,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Part<'a> {
    Whole,
    /// It may have less than its description says.
    WhatIsLeft,
    /// One entry, and the folders above it.
    Only(&'a ExportPath),
}

pub struct Fetch {
    settings: BackupSettings,
    backup: Arc<Backup>,
    work: ExportPath,
    /// It stays open when the job is cancelled.
    leading: Export,
    _work: Registered<ExportPath>,
    _reading: Registered<(Arc<str>, Arc<str>)>,
}

fn folder() -> ExportPath {
    ExportPath::default().child(FETCH_FOLDER)
}

impl From<ResticError> for FsError {
    fn from(ResticError { trouble, explanation }: ResticError) -> Self {
        explained(if trouble == Trouble::Cancelled { Errno::ECANCELED } else { Errno::EIO }, explanation)
    }
}

fn explained(errno: Errno, explanation: Explanation) -> FsError {
    let mut error = FsError::new(errno, explanation.cause);
    error.fix = explanation.fix;
    error
}

impl Fetch {
    /// The backup is not thinned until the result is dropped. `claim` is the one that it is for.
    pub fn new(store: &Store, repository: &Repository, backup: &Arc<Backup>, claim: Arc<str>) -> Self {
        let work = folder().child(&format!("{}{}", unfinished_prefix(store.records.identity()), fresh_id()));
        Self {
            settings: repository.settings.clone(),
            backup: backup.clone(),
            leading: store.mount.export.clone(),
            _work: store.fetches.add(work.clone()),
            _reading: repository.reading.add((backup.snapshot.id.clone(), claim)),
            work,
        }
    }

    fn restore(&self, export: &Export, restic: Restic, part: Part) -> Result<Fetched, FsError> {
        let (backup, only) = (&*self.backup, if let Part::Only(path) = part { Some(path) } else { None });
        let mut fetched = export.prepare_fetch(&self.work, backup)?;
        let has_owners = backup.snapshot.disk.is_none();
        if has_owners && backup.snapshot.has_owner_list {
            export
                .write_stored_owners(&fetched, |file| Ok(restic.dump(&backup.stored_as, DESCRIPTION_FILE, file)?))?;
        }
        let mut listed = (has_owners && !fetched.keeps_owners).then(|| ListedOwners::new(backup.usual_owner));
        if let Some(data) = &backup.data {
            listed.iter_mut().try_for_each(|listed| restic.nodes(data, None, |node| listed.add(&node)))?;
            let lack = restic.restore(data, only, (fetched.folder.clone(), fetched.tree.name()), fetched.writer)?;
            fetched.warnings.extend(lack);
        }
        export.check_fetched(&mut fetched, backup, (part == Part::Whole).then_some(backup.contents), listed)?;
        Ok(fetched)
    }

    /// What `take` leaves of it is erased.
    pub fn with<T>(
        &self,
        export: &Export,
        part: Part,
        progress: &Progress,
        take: impl FnOnce(&Fetched) -> Result<T, FsError>,
    ) -> Result<T, FsError> {
        let status = export.inspect()?;
        let room = Space::reported(status.size, status.free)
            .filter(|_| !matches!(part, Part::Only(_)))
            .map(|it| it.after(self.backup.snapshot.bytes));
        room.transpose().map_err(|lack| explained(Errno::ENOSPC, lack.explain()))?;
        let fetched = self.settings.with_restic(export.gate(), progress, |restic| self.restore(export, restic, part));
        let taken = fetched.and_then(|fetched| take(&fetched));
        if let Some(cause) = self.leading.clear(&self.work).err().filter(|error| !error.is_gate_closed()) {
            tracing::warn!(%cause, "cannot erase the working folder of a restore from a backup");
        }
        taken
    }
}

impl Store {
    /// `backup` stands in for the request's source.
    pub async fn copy(
        &self,
        request: CopyRequest,
        backup: Option<Fetch>,
        progress: &Arc<Progress>,
    ) -> Result<Copied, FsError> {
        let staging = request.staging.clone();
        self.run_in(&staging, request.from.is_some(), progress, move |export, progress| {
            fill(export, request, backup, progress)
        })
        .await
    }
}

/// Makes the copy that `request` asks for, of `backup` if there is one.
pub(super) fn fill(
    export: &Export,
    request: CopyRequest,
    backup: Option<Fetch>,
    progress: &Progress,
) -> Result<Copied, FsError> {
    let Some(fetch) = backup else { return export.copy(&request, progress) };
    let used = Amount { bytes: fetch.backup.snapshot.bytes, inodes: fetch.backup.snapshot.files };
    if let Some(limit) = request.limit.filter(|limit| !used.fits(*limit)) {
        return Err(explained(Errno::EFBIG, QuotaError::SourceTooLarge { used, limit }.explain()));
    }
    let part = if request.least.is_some() { Part::Whole } else { Part::WhatIsLeft };
    fetch.with(export, part, progress, |fetched| export.take_fetched(fetched, request, progress))
}

/// For `cp`: sends one entry of a backup, with all that is below it. Returns false if there is none.
pub async fn browse(
    store: &Store,
    fetch: Fetch,
    path: ExportPath,
    progress: &Arc<Progress>,
    send: impl Fn(Piece) -> bool + Send + 'static,
) -> Result<bool, FsError> {
    let browse = move |export: &Export, progress: &Progress| {
        let part = if path.is_root() { Part::Whole } else { Part::Only(&path) };
        fetch.with(export, part, progress, |fetched| export.browse(&fetched.tree, &path, true, &send))
    };
    long_copy::run(&store.mount.export, store.mount.export.gate(), progress, browse).await
}

/// Erases what restores have left that no longer run. Without any it costs one lookup.
pub async fn erase_unfinished(store: &Store) -> Result<(), FsError> {
    for name in store.mount.run(|export| export.names_in(&folder())).await? {
        let work = folder().child(&name);
        if remainder_of(&name, store.records.identity()).is_some() && !store.fetches.has(&work) {
            store.clear(&work).await?;
        }
    }
    Ok(())
}
