//! Rule 26: what `autoRestore` gives a new claim whose name has backups.

use std::{cmp::Reverse, collections::HashSet, sync::Arc};

use super::{catalog::Catalog, description::Backup, error::BackupError};
use crate::model::{
    kubernetes::identity::Identity,
    provision::plan::{InitialData, ProvisionPlan},
    records::record::{Record, State},
};

/// The number of backups that an event names.
const LISTED: usize = 6;

/// The newest of each lineage, and then the newest of the others.
fn choices(named: &[&Arc<Backup>]) -> Vec<String> {
    let mut seen = HashSet::new();
    let mut ranked: Vec<_> = named.iter().rev().map(|backup| (seen.insert(&backup.lineage), backup)).collect();
    ranked.sort_by_key(|(is_newest, _)| Reverse(*is_newest));
    let describe = |backup: &Backup| format!("{} ({})", backup.dated_id(), bytesize::ByteSize(backup.snapshot.bytes));
    ranked.iter().take(LISTED).map(|(_, backup)| describe(backup)).collect()
}

/// `records` are all of the claim's name, on every export. `None` if backups change nothing for the claim.
pub fn choose_start(
    catalog: &Catalog,
    plan: &ProvisionPlan,
    records: &[Arc<Record>],
    identity: &Identity,
) -> Result<Option<InitialData>, BackupError> {
    catalog.gap.clone().map_or(Ok(()), |gap| Err(BackupError::Gap(gap)))?;
    let named = catalog.of_name(&plan.claim.namespace, &plan.claim.name);
    let lost = catalog.lost_newest(&plan.claim.namespace, &plan.claim.name);
    let Some(newest) = lost.or(named.last().copied()) else { return Ok(None) };
    let is_in_place =
        |it: &&Arc<Record>| matches!(it.state, State::Live | State::Retained | State::Left) && !it.is_moved_away;
    let mut in_place = records.iter().filter(is_in_place);
    if in_place.clone().any(|record| record.path == plan.path && identity.owns_record(record)) {
        return Ok(None);
    }
    if let Some(record) = in_place.next() {
        return Err(BackupError::NewerVolume { pv: record.pv.clone(), backup: newest.dated_id() });
    }
    let archives =
        records.iter().filter(|it| it.state == State::Archived && plan.may_mean(it) && identity.owns_record(it));
    let archive = archives.max_by_key(|archive| archive.released_at);
    // By its ID, so that the claim does not bind empty if the archive goes meanwhile.
    if let Some(archive) = archive.filter(|archive| archive.released_at >= Some(newest.snapshot.taken_at)) {
        return Ok(Some(InitialData::RestoreFrom(archive.id())));
    }
    let foreign =
        records.iter().filter(|it| it.state == State::Archived && plan.may_mean(it) && !identity.owns_record(it));
    if let Some(archive) = foreign.into_iter().find(|archive| archive.released_at >= Some(newest.snapshot.taken_at)) {
        return Err(BackupError::NewerArchive { cluster: archive.cluster.clone(), backup: newest.dated_id() });
    }
    if let Some(lost) = lost {
        return Err(BackupError::FilesRemoved { lost: lost.dated_id(), choices: choices(&named) });
    }
    if named.iter().any(|backup| backup.lineage != newest.lineage) {
        return Err(BackupError::SeveralLineages(choices(&named)));
    }
    match catalog.restore_after(newest) {
        Some(at) => Err(BackupError::RestoredSince { at, choices: choices(&named) }),
        None => Ok(Some(InitialData::Snapshot(newest.id().into()))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        backups::description::{Description, RestoreNote},
        fixtures::{archive, backup, catalog, identity, plan, record, snapshot},
    };

    fn start(catalog: &Catalog, records: &[Record]) -> Result<Option<InitialData>, BackupError> {
        choose_start(catalog, &plan("own"), &Vec::from_iter(records.iter().cloned().map(Arc::new)), &identity())
    }

    #[test]
    fn the_newest_data_of_the_name_is_taken_and_what_is_in_doubt_is_waited_for() {
        let two = catalog([backup(2, "a"), backup(4, "a"), Backup { site: "cabin".into(), ..backup(9, "b") }]);
        let newest = Ok(Some(InitialData::Snapshot(backup(4, "a").id().into())));
        let archived = |hour| Record { released_at: Some(snapshot(hour, None).taken_at), ..archive("x") };
        let foreign = |record| Record { cluster: "other".into(), ..record };
        assert_eq!(start(&catalog([]), &[record("x")]), Ok(None));
        assert_eq!(start(&two, &[]), newest);
        assert_eq!(start(&two, &[archived(3), Record { is_moved_away: true, ..record("x") }]), newest);
        assert_eq!(start(&two, &[archived(5)]), Ok(Some(InitialData::RestoreFrom(archived(5).id()))));
        assert_eq!(start(&two, &[record("own").in_state(State::Retained)]), Ok(None));
        for newer in [record("x").in_state(State::Retained), foreign(record("own"))] {
            assert!(matches!(start(&two, &[newer, archived(5)]), Err(BackupError::NewerVolume { .. })));
        }
        assert!(matches!(start(&two, &[foreign(archived(5))]), Err(BackupError::NewerArchive { .. })));
        assert!(matches!(start(&catalog([backup(2, "a"), backup(4, "b")]), &[]), Err(BackupError::SeveralLineages(_))));
        let mut damaged = catalog([]);
        damaged.gap = Some("damaged".into());
        assert!(matches!(start(&damaged, &[]), Err(BackupError::Gap(_))));
        let lacking = |catalog: &Catalog, number| {
            let mut catalog = catalog.clone();
            catalog.without_files.push(backup(number, "a").into());
            start(&catalog, &[])
        };
        assert_eq!(lacking(&two, 3), newest);
        for start in [lacking(&two, 5), lacking(&catalog([]), 5)] {
            assert!(matches!(start, Err(BackupError::FilesRemoved { .. })));
        }

        let restored = |hour| {
            let note = RestoreNote { namespace: "app".into(), claim: "data".into(), at: snapshot(hour, None).taken_at };
            two.clone().with("note".into(), Description::Restore(note))
        };
        assert_eq!(start(&restored(3), &[]), newest);
        assert!(matches!(start(&restored(5), &[]), Err(BackupError::RestoredSince { .. })));
    }

    #[test]
    fn the_choices_have_every_lineage() {
        let catalog = catalog((1..20).map(|number| backup(number, if number == 1 { "old" } else { "new" })));
        assert!(choices(&catalog.of_name("app", "data"))[1].starts_with(backup(1, "old").id()));
    }
}
