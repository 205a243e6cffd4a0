//! Gathers what rule 26 needs to know of a claim that `autoRestore` may give a backup.

use super::undelete::archive_to_come;
use crate::{
    controller::mounts::Mounts,
    model::{
        backups::{error::BackupError, start::choose_start},
        error::ReconcileError,
        moving::error::MoveError,
        paths::found::Found,
        provision::{
            error::UndeleteError,
            plan::{InitialData, ProvisionPlan},
        },
        records::record::State,
    },
};

/// `None` if backups change nothing for the claim.
pub async fn start_of(mounts: &Mounts, plan: &ProvisionPlan) -> Result<Option<InitialData>, ReconcileError> {
    let Some(repository) = mounts.repository.as_ref().filter(|_| plan.may_have_backup) else { return Ok(None) };
    mounts.await_start().await;
    // What an earlier attempt has begun with needs no second choice, and a finished copy no repository.
    let pv = plan.pv.as_str().into();
    let own = || mounts.serving().find_map(|export| export.store().records.of_volume(&pv));
    let begun = || own().filter(|own| own.state != State::Creating || own.source.is_some());
    if let Some(begun) = begun() {
        return Ok(begun.snapshot().map(|id| InitialData::Snapshot(id.into())));
    }
    // Before the catalog is read, since a backup gets there first, and only then leaves this list.
    if repository.sending.has(&plan.claim.key()) {
        return Err(BackupError::BeingSent.into());
    }
    let catalog = repository.catalog().await?;
    let (namespace, name) = (&*plan.claim.namespace, &*plan.claim.name);
    let mut records = Vec::new();
    let has_backups = !catalog.of_name(namespace, name).is_empty() || catalog.lost_newest(namespace, name).is_some();
    for export in mounts.searchable().filter(|_| has_backups) {
        let export = mounts.usable(export.id).await.map_err(MoveError::Unsearched)?;
        let store = export.store();
        export.unless_hung(store.records.refresh()).await?;
        if let Some(pv) = archive_to_come(&export.view, store, plan) {
            return Err(UndeleteError::AwaitsArchive(pv).into());
        }
        let named = Vec::from_iter(
            store
                .records
                .cache()
                .index()
                .starting_at_claim(namespace, name)
                .take_while(|it| it.claim_name() == Some(name))
                .cloned(),
        );
        // A record outlasts a directory that somebody has removed on the server.
        for record in named {
            let found = export.unless_hung(store.mount.find(&record.directory())).await?;
            records.extend(matches!(found, Found::Directory { .. }).then_some(record));
        }
    }
    if begun().is_some() {
        return Err(ReconcileError::Outdated);
    }
    Ok(choose_start(&catalog, plan, &records, &mounts.identity)?)
}
