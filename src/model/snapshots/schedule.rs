//! When a volume's next snapshot or backup is due, and which of its older ones are thinned.

use std::{cmp::Reverse, fmt, sync::Arc, time::Duration};

use jiff::{Timestamp, tz::TimeZone};

use super::{every::Every, snapshot::Snapshot, tiers::Tiers};
use crate::model::{
    error::InvalidSetting,
    kubernetes::objects::{Claim, Class, ScheduleOverride, VolumeSpec},
    records::age::CLOCK_SKEW,
    settings::{lookup::read, values},
};

/// What a class can have on a schedule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheduled {
    Snapshots,
    Backups,
}

impl Scheduled {
    pub fn of_class(self, class: &Class) -> Result<Option<Schedule>, InvalidSetting> {
        let (every, kept, default) = match self {
            Self::Snapshots => ("snapshotEvery", "snapshotsKept", Tiers::last(7)),
            Self::Backups => ("backupEvery", "backupsKept", Tiers::OF_BACKUPS),
        };
        let kept = read(class, kept, Tiers::parse)?.unwrap_or(default);
        let zone = time_zone(class)?;
        Ok(read(class, every, Every::parse)?.flatten().map(|every| Schedule { every, kept, zone }))
    }

    /// For events.
    pub fn reason_of_failure(self) -> &'static str {
        match self {
            Self::Snapshots => "SnapshotFailed",
            Self::Backups => "BackupFailed",
        }
    }

    /// Nobody wants a scratch volume back after a disaster.
    pub fn is_wanted(self, claim: &Claim, spec: &VolumeSpec) -> bool {
        match self {
            Self::Snapshots => claim.snapshots != ScheduleOverride::Never,
            Self::Backups => claim.backups != ScheduleOverride::Never && !spec.is_scratch,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    pub every: Every,
    pub kept: Tiers,
    pub zone: TimeZone,
}

pub fn time_zone(class: &Class) -> Result<TimeZone, InvalidSetting> {
    Ok(read(class, "timeZone", values::time_zone)?.unwrap_or(TimeZone::UTC))
}

/// The scheduled ones, from the newest.
fn scheduled(snapshots: &[Arc<Snapshot>]) -> Vec<&Arc<Snapshot>> {
    let mut scheduled: Vec<_> = snapshots.iter().filter(|snapshot| snapshot.kept.is_some()).collect();
    scheduled.sort_by_key(|snapshot| Reverse((snapshot.number, snapshot.taken_at)));
    scheduled
}

/// The date of a volume's newest scheduled snapshot, or else when the volume was made.
pub fn last_date(snapshots: &[Arc<Snapshot>], created_at: Timestamp) -> Timestamp {
    scheduled(snapshots).first().map_or(created_at, |newest| newest.taken_at)
}

/// `None` if the date is in the future, which must not put the next snapshot off.
pub fn time_since(date: Timestamp, now: Timestamp) -> Option<Duration> {
    let passed = now.duration_since(date);
    (passed > -CLOCK_SKEW).then(|| passed.try_into().unwrap_or_default())
}

impl Schedule {
    pub fn time_after(&self, last: Timestamp) -> Duration {
        self.every.time_after(last, &self.zone)
    }

    /// However many times have been missed since `last`, one snapshot makes up for them.
    pub fn time_left(&self, last: Timestamp, now: Timestamp) -> Duration {
        time_since(last, now).map_or(Duration::ZERO, |passed| self.time_after(last).saturating_sub(passed))
    }

    /// A lower `snapshotsKept` counts only once a snapshot has been taken under it, which leaves time to notice a slip.
    pub fn to_thin(&self, snapshots: &[Arc<Snapshot>]) -> Vec<Arc<Snapshot>> {
        let scheduled = scheduled(snapshots);
        let kept = scheduled.first().and_then(|newest| newest.kept).map_or(self.kept, |then| then.with(self.kept));
        let newest_clean = scheduled.iter().find(|snapshot| !snapshot.source_changed).map(|snapshot| &snapshot.id);
        let stays = kept.keep(scheduled.iter().map(|snapshot| snapshot.taken_at), &self.zone);
        let going = scheduled.iter().zip(stays).filter(|(it, stays)| !stays && Some(&it.id) != newest_clean);
        going.map(|(snapshot, _)| Arc::clone(snapshot)).collect()
    }
}

/// Such as "every 24h", to follow "a snapshot".
impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.every {
            Every::Interval(_) => write!(f, "every {}", self.every),
            Every::Cron(_) => write!(f, "at \"{}\" in {}", self.every, self.zone.iana_name().unwrap_or("UTC")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{class, snapshot};

    const HOUR: Duration = Duration::from_hours(1);

    fn taken(all: &[(u64, Option<u16>)]) -> Vec<Arc<Snapshot>> {
        all.iter().map(|&(number, kept)| Arc::new(snapshot(number, kept))).collect()
    }

    fn schedule(settings: &[(&str, &str)]) -> Schedule {
        Scheduled::Snapshots.of_class(&class(settings)).unwrap().unwrap()
    }

    fn thinned(kept: &str, all: &[Arc<Snapshot>]) -> Vec<u64> {
        schedule(&[("snapshotEvery", "1h"), ("snapshotsKept", kept)]).to_thin(all).iter().map(|it| it.number).collect()
    }

    #[test]
    fn a_wrong_setting_is_refused_even_without_a_schedule() {
        assert_eq!(Scheduled::Snapshots.of_class(&class(&[("snapshotEvery", "")])), Ok(None));
        for wrong in [("snapshotsKept", "0"), ("timeZone", "Berlin"), ("timeZone", "Etc/Unknown")] {
            assert!(Scheduled::Snapshots.of_class(&class(&[wrong])).is_err(), "{wrong:?}");
        }
    }

    #[test]
    fn only_a_scheduled_snapshot_with_a_possible_date_puts_the_next_off() {
        let (schedule, start) = (schedule(&[("snapshotEvery", "10h")]), Timestamp::UNIX_EPOCH);
        let left = |all: &[_]| schedule.time_left(last_date(&taken(all), start), start + HOUR * 4);
        assert_eq!(left(&[]), HOUR * 6);
        assert_eq!(left(&[(1, Some(7)), (3, None)]), HOUR * 7);
        assert_eq!(left(&[(1, Some(7)), (900, Some(7))]), Duration::ZERO);
    }

    #[test]
    fn times_that_were_missed_are_made_up_once() {
        let schedule = schedule(&[("snapshotEvery", "0 11 * * *"), ("timeZone", "Asia/Tokyo")]);
        let [last, now] = [2, 24 * 5 + 12].map(|hours| Timestamp::UNIX_EPOCH + HOUR * hours);
        assert_eq!(schedule.time_left(last, last), HOUR * 24);
        assert_eq!([schedule.time_left(last, now), schedule.time_left(now, now)], [Duration::ZERO, HOUR * 14]);
    }

    #[test]
    fn only_scheduled_snapshots_are_thinned_and_only_behind_enough_newer_ones() {
        assert_eq!(thinned("2", &taken(&[(1, None), (2, Some(2)), (3, Some(2)), (4, None), (5, Some(2))])), [2]);
        assert_eq!(thinned("1", &taken(&[(1, Some(3)), (2, Some(3)), (3, Some(3))])), [0; 0]);
        assert_eq!(thinned("1", &taken(&[(1, Some(3)), (2, Some(3)), (3, Some(1))])), [2, 1]);
        assert_eq!(thinned("3", &taken(&[(1, Some(1)), (2, Some(1))])), [0; 0]);
        assert_eq!(thinned("daily=2", &taken(&[1, 2, 25, 26, 99].map(|hour| (hour, Some(1))))), [25, 2, 1]);
    }

    #[test]
    fn snapshots_of_a_changing_volume_never_thin_out_the_last_clean_one() {
        let all = [1, 2, 3, 4, 5].map(|number| Snapshot { source_changed: number > 2, ..snapshot(number, Some(2)) });
        assert_eq!(thinned("2", &all.map(Arc::new)), [3, 1]);
    }
}
