//! When a volume's next snapshot is due, and which of its older ones are thinned.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::snapshot::Snapshot;
use crate::model::{
    error::InvalidSetting,
    kubernetes::objects::Class,
    records::age::CLOCK_SKEW,
    settings::{lookup::read, values},
};

const DEFAULT_KEPT: u32 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Schedule {
    pub every: Duration,
    pub kept: u32,
}

/// The scheduled ones, from the newest.
fn scheduled(snapshots: &[Arc<Snapshot>]) -> Vec<&Arc<Snapshot>> {
    let mut scheduled: Vec<_> = snapshots.iter().filter(|snapshot| snapshot.kept.is_some()).collect();
    scheduled.sort_by_key(|snapshot| Reverse((snapshot.number, snapshot.taken_at)));
    scheduled
}

/// The time since a volume's newest scheduled snapshot, or else since the volume was made. `None` if that date is in the
/// future, which must not put the next snapshot off.
pub fn time_since_last(snapshots: &[Arc<Snapshot>], created_at: Timestamp, now: Timestamp) -> Option<Duration> {
    time_since(scheduled(snapshots).first().map_or(created_at, |newest| newest.taken_at), now)
}

pub fn time_since(date: Timestamp, now: Timestamp) -> Option<Duration> {
    let passed = now.duration_since(date);
    (passed > -CLOCK_SKEW).then(|| passed.try_into().unwrap_or_default())
}

impl Schedule {
    pub fn of_class(class: &Class) -> Result<Option<Self>, InvalidSetting> {
        let kept = read(class, "snapshotsKept", values::snapshot_count)?.unwrap_or(DEFAULT_KEPT);
        Ok(read(class, "snapshotEvery", values::interval)?.flatten().map(|every| Self { every, kept }))
    }

    pub fn time_left(self, snapshots: &[Arc<Snapshot>], created_at: Timestamp, now: Timestamp) -> Duration {
        time_since_last(snapshots, created_at, now).map_or(Duration::ZERO, |passed| self.every.saturating_sub(passed))
    }

    /// A lower `snapshotsKept` counts only once a snapshot has been taken under it, which leaves time to notice a slip.
    pub fn to_thin(self, snapshots: &[Arc<Snapshot>]) -> Vec<Arc<Snapshot>> {
        let scheduled = scheduled(snapshots);
        let kept = scheduled.first().and_then(|newest| newest.kept).unwrap_or(0).max(self.kept);
        scheduled.into_iter().skip(kept as usize).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{class, snapshot};

    const HOUR: Duration = Duration::from_hours(1);

    fn taken(all: &[(u64, Option<u32>)]) -> Vec<Arc<Snapshot>> {
        all.iter().map(|&(number, kept)| Arc::new(snapshot(number, kept))).collect()
    }

    #[test]
    fn a_schedule_is_read_as_people_type_it() {
        let every = |text| Schedule::of_class(&class(&[("snapshotEvery", text)])).map(|it| it.map(|it| it.every));
        for (text, hours) in [("1d", 24), (" Daily\n", 24), ("'6h'", 6), ("120min", 2), ("1 week", 168)] {
            assert_eq!(every(text), Ok(Some(HOUR * hours)), "{text}");
        }
        assert_eq!([every("never"), every("")], [Ok(None), Ok(None)]);
        assert!(["1m", "7", "0 2 * * *", "-1d", "forever"].iter().all(|text| every(text).is_err()));
        assert!(Schedule::of_class(&class(&[("snapshotsKept", "0")])).is_err());
    }

    #[test]
    fn only_a_scheduled_snapshot_with_a_possible_date_puts_the_next_off() {
        let schedule = Schedule { every: HOUR * 10, kept: 7 };
        let left = |all: &[_]| schedule.time_left(&taken(all), Timestamp::UNIX_EPOCH, Timestamp::UNIX_EPOCH + HOUR * 4);
        assert_eq!(left(&[]), HOUR * 6);
        assert_eq!(left(&[(1, Some(7)), (3, None)]), HOUR * 7);
        assert_eq!(left(&[(1, Some(7)), (900, Some(7))]), Duration::ZERO);
    }

    #[test]
    fn only_scheduled_snapshots_are_thinned_and_only_behind_enough_newer_ones() {
        let thinned = |kept, all: &[_]| {
            Vec::from_iter(Schedule { every: HOUR, kept }.to_thin(&taken(all)).iter().map(|it| it.number))
        };
        assert_eq!(thinned(2, &[(1, None), (2, Some(2)), (3, Some(2)), (4, None), (5, Some(2))]), [2]);
        assert_eq!(thinned(1, &[(1, Some(3)), (2, Some(3)), (3, Some(3))]), [0; 0]);
        assert_eq!(thinned(1, &[(1, Some(3)), (2, Some(3)), (3, Some(1))]), [2, 1]);
        assert_eq!(thinned(3, &[(1, Some(1)), (2, Some(1))]), [0; 0]);
        assert_eq!(thinned(1, &[(1, Some(0))]), [0; 0]);
    }
}
