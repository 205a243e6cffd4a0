//! Claims that do not get the snapshots which their class promises, or used to.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;

use crate::{
    doctor::{
        facts::{ClaimFacts, Facts, Site},
        finding::{Finding, Report, fault, warning},
        install::Install,
    },
    model::{
        kubernetes::objects::ScheduleOverride,
        snapshots::schedule::{Schedule, Scheduled, time_since},
        text::counted,
    },
};

/// Scheduled snapshots take turns, and a copy takes its time. The chart's alert waits as long.
const GRACE: Duration = Duration::from_hours(2);

pub fn check(facts: &Facts, install: &Install, site: &Site, report: &mut Report) {
    // The finding that counts its volumes says that they get none.
    if site.named.is_draining() {
        return;
    }
    let histories = site.export.as_ref().and_then(|export| export.histories.as_ref());
    let mut last_of_name = HashMap::<&str, Option<Timestamp>>::new();
    for history in histories.iter().flat_map(|histories| histories.values()) {
        let last = last_of_name.entry(&history.claim).or_default();
        *last = history.last_scheduled.map(|(_, at)| at).max(*last);
    }
    let (mut all, mut without) = (0, 0);
    let (mut covered, mut uncovered) = (Vec::new(), Vec::new());
    for (claim, volume) in facts.bound().filter(|(claim, it)| !claim.terminating && install.identity.owns_volume(it)) {
        if install.export_of(volume) != Some(site.named.id) || volume.snapshot_tree.is_some() {
            continue;
        }
        let history = histories.and_then(|histories| histories.get(&volume.name));
        all += 1;
        without += usize::from(history.is_none());
        let last = history.and_then(|history| history.last_scheduled).map(|(_, at)| at);
        let failure = facts.warnings_of(&claim.id.uid, "SnapshotFailed").last();
        let class = facts.class_of(install, volume).filter(|_| claim.snapshots != ScheduleOverride::Never);
        let schedule = class.map(|class| Scheduled::Snapshots.of_class(class));
        match (&schedule, history.and_then(|history| history.first)) {
            (Some(Ok(Some(_))), Some(first)) => covered.push((first, claim.id.key())),
            _ => uncovered.push(claim.id.key()),
        }
        report.findings.extend(match schedule {
            Some(Ok(Some(schedule))) if histories.is_some() => {
                let since = last.unwrap_or(volume.created_at);
                is_overdue(schedule.time_after(since), time_since(since, facts.now), failure.is_some())
                    .then(|| overdue(claim, &schedule, last, failure))
            }
            // The export was not seen, so one may have been taken since.
            Some(Ok(Some(_))) => failure.map(|failure| {
                fault(OVERDUE, &claim.object(), format!("a scheduled snapshot has failed: {failure}"), events(claim))
            }),
            Some(Ok(None)) => last
                .or_else(|| *last_of_name.get(&*claim.id.key())?)
                .filter(|last| last.as_second() <= claim.created_at.as_second())
                .map(|last| ended(claim, last)),
            Some(Err(_)) | None => None,
        });
    }
    if histories.is_some() && without > 0 {
        let have = if without == 1 { "has" } else { "have" };
        let all = counted(all, "claim", "claims");
        report.notes.push(format!("On the export {}, {without} of {all} {have} no snapshot.", site.named.address));
    }
    report
        .notes
        .extend(coverage(&covered, &uncovered).map(|it| format!("On the export {}, {it}.", site.named.address)));
}

/// `covered` has the claims that are on a schedule and have a snapshot, each with the date of its oldest.
fn coverage(covered: &[(Timestamp, Arc<str>)], uncovered: &[Arc<str>]) -> Option<String> {
    const NAMED: usize = 5;
    let since = match covered {
        [(first, claim)] => format!("{claim} since {first:.0}"),
        _ => format!(
            "{} claims, each since {:.0} or longer",
            covered.len(),
            covered.iter().map(|(first, _)| first).max()?
        ),
    };
    let named = uncovered[..uncovered.len().min(NAMED)].join(", ");
    Some(match uncovered.len() {
        0 => format!("scheduled snapshots cover {since}"),
        1..=NAMED => format!("scheduled snapshots cover {since}. They do not cover {named}"),
        all => format!("scheduled snapshots cover {since}. They do not cover {named} and {} more", all - NAMED),
    })
}

const OVERDUE: &str = "snapshot-overdue";

/// An event outlasts its cause, so a failure counts only while a snapshot is due.
pub fn is_overdue(interval: Duration, passed: Option<Duration>, has_failed: bool) -> bool {
    let grace = if has_failed { Duration::ZERO } else { GRACE };
    passed.map_or(has_failed, |passed| passed >= interval.saturating_add(grace))
}

fn events(claim: &ClaimFacts) -> String {
    format!("Read the claim's events: kubectl describe --namespace {} pvc/{}", claim.id.namespace, claim.id.name)
}

fn overdue(claim: &ClaimFacts, schedule: &Schedule, last: Option<Timestamp>, failure: Option<&String>) -> Finding {
    let state = last.map_or("it has had none".into(), |last| format!("its last is from {last:.0}"));
    let why = failure.map(|failure| format!(". The last attempt has failed: {failure}")).unwrap_or_default();
    let fix = match failure {
        Some(_) => format!("Mend that, and see that it works: nfs-provisioner snapshots create {}", claim.id.key()),
        None => format!("If the schedule is new, wait for the first copy. {}", events(claim)),
    };
    fault(OVERDUE, &claim.object(), format!("its class promises a snapshot {schedule}, but {state}{why}"), fix)
}

fn ended(claim: &ClaimFacts, last: Timestamp) -> Finding {
    let class = &claim.request.class;
    warning(
        "snapshots-ended",
        &claim.object(),
        format!("its class {class} has no schedule, but the claim that came before it had snapshots until {last:.0}"),
        format!(
            "If it needs none, give the claim the annotation nfs-provisioner/snapshotEvery: never. Otherwise run: \
             kubectl annotate storageclass {class} nfs-provisioner/snapshotEvery=1d"
        ),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_is_overdue_at_once_after_a_failure_and_otherwise_after_some_hours() {
        let daily = Duration::from_hours(24);
        let judged =
            |hours: Option<u64>| [false, true].map(|it| is_overdue(daily, hours.map(Duration::from_hours), it));
        let expected = [[false, false], [false, true], [true, true], [false, true]];
        assert_eq!([Some(23), Some(25), Some(27), None].map(judged), expected);
    }
}
