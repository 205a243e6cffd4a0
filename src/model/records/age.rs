//! Rule 17: how old an archive is, when neither its dates nor our own clock can be trusted.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::record::{Record, State};

/// Clocks that differ by less than this are taken to be right.
pub const CLOCK_SKEW: SignedDuration = SignedDuration::from_hours(1);
/// The start of 2015, before which there was no Kubernetes.
const EARLIEST: Timestamp = Timestamp::constant(1_420_070_400, 0);
/// Time enough for somebody to notice a wrong clock, or to finish restoring a backup.
pub const LONGEST_WATCH: Duration = Duration::from_hours(6);

/// For how long we have known an archive, by the monotonic clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct Seen {
    pub at_all: Duration,
    /// Since this leadership began, or since the export last diverged.
    pub as_leader: Duration,
}

fn if_possible(date: Timestamp, now: Timestamp) -> Option<Timestamp> {
    (date >= EARLIEST && date.duration_since(now) < CLOCK_SKEW).then_some(date)
}

/// When the archive was made, unless its record gives an impossible date.
fn archived_at(record: &Record, now: Timestamp) -> Option<Timestamp> {
    if_possible(record.released_at?, now).filter(|date| record.created_at.duration_since(*date) < CLOCK_SKEW)
}

/// For how long it has been an archive. An impossible date counts as the moment at which it was first seen.
pub fn age(record: &Record, now: Timestamp, seen: Seen) -> Duration {
    archived_at(record, now).map_or(seen.at_all, |date| now.duration_since(date).try_into().unwrap_or_default())
}

/// The retention in the record, if the archive may expire at all.
fn own_retention(record: &Record) -> Option<Duration> {
    let may_expire = record.state == State::Archived && record.has_proof();
    record
        .retention_seconds
        .filter(|_| may_expire && record.released_at.is_some())
        .map(|seconds| Duration::from_secs(seconds.get()))
}

/// By its record alone. `None` is never.
pub fn earliest_expiry(record: &Record, now: Timestamp) -> Option<Timestamp> {
    archived_at(record, now).unwrap_or(now).checked_add(own_retention(record)?).ok()
}

/// The time until the archive is due. `None` is never. `of_class` is the retention of its live class. Without one
/// nothing expires, since a class is deleted in order to be changed.
pub fn time_left(record: &Record, of_class: Option<Duration>, now: Timestamp, seen: Seen) -> Option<Duration> {
    let retention = own_retention(record)?.max(of_class?);
    let by_date = archived_at(record, now).map(|date| Duration::try_from(now.duration_since(date)).unwrap_or_default());
    let left = retention.saturating_sub(by_date.unwrap_or(seen.as_leader));
    Some(left.max(retention.min(LONGEST_WATCH).saturating_sub(seen.as_leader)))
}

/// Sorts the archives of one claim name from the oldest. Their volumes lived one after another, so the date on which
/// one was made serves when that of its archive is impossible. Failing both, the time when it was first seen does.
pub fn recency(record: &Record, now: Timestamp, seen: Seen) -> (Timestamp, Timestamp) {
    let date = archived_at(record, now).or_else(|| if_possible(record.created_at, now));
    let first_seen = now.checked_sub(seen.at_all).unwrap_or(now);
    (date.unwrap_or(first_seen), record.released_at.unwrap_or_default().max(record.created_at))
}

#[cfg(test)]
mod tests {
    use std::num::NonZero;

    use super::*;
    use crate::model::{
        fixtures::{archive, class},
        kubernetes::objects::VolumeSpec,
        records::proof::Proof,
        settings::parameters::retention_for,
    };

    const HOUR: u64 = 3600;
    const DAY: u64 = 24 * HOUR;

    fn day(date: &str) -> Timestamp {
        format!("{date}T00:00:00Z").parse().unwrap()
    }

    fn dated(created: &str, released: &str) -> Record {
        Record {
            created_at: day(created),
            released_at: Some(day(released)),
            retention_seconds: NonZero::new(30 * DAY),
            ..archive("a")
        }
    }

    fn seen(seconds: u64) -> Seen {
        Seen { at_all: Duration::from_secs(seconds), as_leader: Duration::from_secs(seconds) }
    }

    #[test]
    fn an_archive_is_due_once_it_is_old_and_has_been_watched() {
        let overdue = dated("2026-01-01", "2026-02-01");
        let cases = [
            // record, the class's retention, seen for, time left
            (dated("2026-01-01", "2026-05-31"), Some(DAY), DAY, Some(29 * DAY)),
            (dated("2026-01-01", "2026-05-31"), Some(40 * DAY), DAY, Some(39 * DAY)),
            (overdue.clone(), Some(DAY), 6 * HOUR, Some(0)),
            (overdue.clone(), Some(DAY), HOUR, Some(5 * HOUR)),
            (Record { retention_seconds: NonZero::new(60), ..overdue.clone() }, Some(10), 0, Some(60)),
            (dated("1970-01-01", "1970-01-02"), Some(DAY), DAY, Some(29 * DAY)),
            (dated("2026-01-01", "2025-01-01"), Some(DAY), DAY, Some(29 * DAY)),
            (dated("2026-01-01", "2027-06-01"), Some(DAY), 30 * DAY, Some(0)),
            (overdue.clone(), None, DAY, None),
            (Record { retention_seconds: None, ..overdue.clone() }, Some(DAY), DAY, None),
            (Record { proof: Proof::None, ..overdue.clone() }, Some(DAY), DAY, None),
            (Record { pv: "pvc".into(), ..overdue.clone() }, Some(DAY), DAY, None),
        ];
        for (record, of_class, seen_for, expected) in cases {
            let left = time_left(&record, of_class.map(Duration::from_secs), day("2026-06-01"), seen(seen_for));
            assert_eq!(left.map(|left| left.as_secs()), expected, "{record:?}");
        }
        assert_eq!(
            earliest_expiry(&Record { retention_seconds: NonZero::new(u64::MAX), ..overdue }, day("2026-06-01")),
            None
        );
    }

    #[test]
    fn a_wrong_date_or_clock_does_not_make_older_data_the_newest() {
        let cases = [
            // older, newer, today
            (dated("2026-01-01", "2026-02-01"), dated("2026-03-01", "2026-04-01"), "2026-06-01"),
            (dated("2026-01-01", "2027-02-01"), dated("2026-03-01", "2026-04-01"), "2026-06-01"),
            (dated("2026-01-01", "2026-02-01"), dated("2026-03-01", "1970-01-01"), "2026-06-01"),
            (dated("2026-01-01", "2026-02-01"), dated("2026-03-01", "2025-04-01"), "2026-06-01"),
            (dated("2026-01-01", "2026-02-01"), dated("1970-01-01", "1970-01-01"), "2026-06-01"),
            (dated("2026-01-01", "2026-02-01"), dated("2026-03-01", "1970-01-01"), "1970-01-02"),
        ];
        for (older, newer, today) in cases {
            assert!(recency(&older, day(today), seen(60)) < recency(&newer, day(today), seen(60)), "{newer:?}");
        }
    }

    #[test]
    fn a_scratch_archive_is_due_after_a_day_unless_its_class_says_otherwise() {
        let spec = VolumeSpec { is_scratch: true, ..VolumeSpec::default() };
        let scratch = Record { retention_seconds: NonZero::new(DAY), ..dated("2026-01-01", "2026-05-31") };
        for (retention, expected) in [("", Some(0)), ("3d", Some(2 * DAY)), ("forever", None), ("oops", None)] {
            let of_class = retention_for(&class(&[("archiveRetention", retention)]), &spec);
            let left = time_left(&scratch, of_class, day("2026-06-01"), seen(DAY));
            assert_eq!(left.map(|left| left.as_secs()), expected, "{retention}");
        }
    }
}
