//! What the leader removes from a repository, and when it reads data back.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    catalog::Catalog,
    description::{Backup, RestoreNote},
};
use crate::model::{records::record::Record, snapshots::schedule::time_since};

/// One of these is read back each week.
pub const PARTS: u32 = 12;
const CHECK_PAUSE: Duration = Duration::from_hours(7 * 24);
/// Another cluster of this site may be about to describe what it has sent.
const OTHERS_TIME: Duration = Duration::from_hours(7 * 24);

/// The part of the data that is to be read back now, counted from 1.
pub fn due_part(catalog: &Catalog, now: Timestamp) -> Option<u32> {
    let last = catalog.last_check();
    let since = last.map(|note| note.at).or_else(|| catalog.own().map(|backup| backup.snapshot.taken_at).min())?;
    time_since(since, now)
        .is_none_or(|passed| passed >= CHECK_PAUSE)
        .then(|| last.map_or(0, |note| note.part) % PARTS + 1)
}

/// The restic snapshots of this site that are of no use: files without a description, and notes that are out of date.
/// No backup of ours may have been under way when the catalog was read.
pub fn litter(catalog: &Catalog, cluster: &str, now: Timestamp) -> Vec<Box<str>> {
    if catalog.gap.is_some() {
        return Vec::new();
    }
    let files = catalog
        .undescribed
        .iter()
        .filter(|it| *it.cluster == *cluster || time_since(it.time, now) >= Some(OTHERS_TIME));
    let still_counts = |note: &RestoreNote| {
        catalog
            .of_name(&note.namespace, &note.claim)
            .last()
            .is_some_and(|it| catalog.restore_after(it) == Some(note.at))
    };
    let restores = catalog.restores.iter().filter(|(_, note)| !still_counts(note)).map(|(id, _)| id);
    let checks = catalog.checks.iter().filter(|(_, note)| Some(note) != catalog.last_check()).map(|(id, _)| id);
    files.map(|it| &it.stored_as).chain(restores).chain(checks).cloned().collect()
}

/// The note that the repository lacks, if `replaced` is what a restore has replaced since the claim's newest backup.
pub fn missing_note(catalog: &Catalog, replaced: &Record) -> Option<RestoreNote> {
    let (claim, at) = (replaced.claim.as_ref()?, replaced.parting().filter(|_| replaced.is_stale_copy())?.at);
    let newest = *catalog.of_name(&claim.namespace, &claim.name).last()?;
    (at > catalog.restore_after(newest).unwrap_or(newest.snapshot.taken_at)).then(|| RestoreNote {
        namespace: claim.namespace.clone(),
        claim: claim.name.clone(),
        at,
    })
}

/// For `backups prune`: those of this site from before `limit` that no volume has, apart from each claim name's newest.
pub fn prunable(catalog: &Catalog, limit: Timestamp, has_volume: impl Fn(&Backup) -> bool) -> Vec<Arc<Backup>> {
    let is_newest = |backup: &Backup| {
        catalog.of_name(&backup.namespace, backup.claim()).last().is_none_or(|it| it.id() == backup.id())
    };
    catalog.own().filter(|it| it.snapshot.taken_at < limit && !is_newest(it) && !has_volume(it)).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        backups::{
            catalog::Undescribed,
            description::{CheckNote, Description},
        },
        fixtures::{CLUSTER, backup, catalog, snapshot},
    };

    fn hour(number: u64) -> Timestamp {
        snapshot(number, None).taken_at
    }

    fn checked(catalog: Catalog, at: u64, part: u32) -> Catalog {
        catalog.with(
            format!("check-{at}").into(),
            Description::Check(CheckNote { number: at, at: hour(at), part, failure: None }),
        )
    }

    #[test]
    fn one_part_is_read_each_week_and_all_in_turn() {
        let one = catalog([backup(0, "a")]);
        assert_eq!(due_part(&catalog([]), hour(999)), None);
        assert_eq!([due_part(&one, hour(167)), due_part(&one, hour(168))], [None, Some(1)]);
        let due = |at, part, now| due_part(&checked(one.clone(), at, part), hour(now));
        assert_eq!(
            [due(200, 1, 300), due(200, 1, 400), due(200, PARTS, 400), due(900, 4, 400)],
            [None, Some(2), Some(1), Some(5)]
        );
    }

    #[test]
    fn only_what_is_surely_of_no_use_is_litter() {
        let files = |name: &str, cluster: &str, at| Undescribed {
            stored_as: name.into(),
            cluster: cluster.into(),
            time: hour(at),
        };
        let note =
            |at| Description::Restore(RestoreNote { namespace: "app".into(), claim: "data".into(), at: hour(at) });
        let mut all = checked(checked(catalog([backup(5, "a")]), 1, 1), 2, 2)
            .with("past".into(), note(4))
            .with("open".into(), note(6));
        all.undescribed = vec![files("ours", CLUSTER, 199), files("recent", "other", 199), files("old", "other", 1)];
        assert_eq!(litter(&all, CLUSTER, hour(200)), ["ours", "old", "past", "check-1"].map(Box::from));
        all.gap = Some("a description is damaged".into());
        assert!(litter(&all, CLUSTER, hour(200)).is_empty());
    }

    #[test]
    fn prune_leaves_other_sites_living_volumes_and_the_newest_of_a_name() {
        let other = Backup { site: "cabin".into(), ..backup(0, "gone") };
        let all = catalog([other, backup(1, "gone"), backup(2, "living"), backup(3, "gone"), backup(4, "gone")]);
        let pruned = |limit| {
            Vec::from_iter(
                prunable(&all, hour(limit), |it| *it.lineage == *"living").iter().map(|it| it.snapshot.number),
            )
        };
        assert_eq!([pruned(9), pruned(3)], [vec![1, 3], vec![1]]);
    }
}
