//! A class's `snapshotsKept` or `backupsKept`: a number, or tiers such as `hourly=24,daily=7`.

use std::{collections::HashSet, fmt};

use jiff::{Timestamp, Zoned, tz::TimeZone};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::settings::values::{Expected, clean};

const MOST: u16 = 1000;
const EXPECTED: Expected = "a number from 1 to 1000, or tiers such as hourly=24,daily=7,weekly=4,monthly=6. Each of last, \
    hourly, daily, weekly, monthly and yearly may stand once, with a number up to 1000";

/// What the snapshots of one period have in common. The first argument is a snapshot's place in its list.
type Period = fn(usize, &Zoned) -> [i64; 4];

const TIERS: [(&str, Period); 6] = [
    ("last", |place, _| [place as i64, 0, 0, 0]),
    // The offset tells apart the two hours that have one name when summer time ends.
    ("hourly", |_, at| [at.year().into(), at.day_of_year().into(), at.hour().into(), at.offset().seconds().into()]),
    ("daily", |_, at| [at.year().into(), at.day_of_year().into(), 0, 0]),
    ("weekly", |_, at| [at.date().iso_week_date().year().into(), at.date().iso_week_date().week().into(), 0, 0]),
    ("monthly", |_, at| [at.year().into(), at.month().into(), 0, 0]),
    ("yearly", |_, at| [at.year().into(), 0, 0, 0]),
];

/// For each tier, how many of its periods keep their newest snapshot. A plain number is the tier `last`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub struct Tiers([u16; TIERS.len()]);

impl Tiers {
    /// `daily=7,weekly=4,monthly=6`.
    pub const OF_BACKUPS: Self = Self([0, 0, 7, 4, 6, 0]);

    pub const fn last(count: u16) -> Self {
        Self([count, 0, 0, 0, 0, 0])
    }

    pub fn parse(text: &str) -> Result<Self, Expected> {
        let text = clean(text).to_ascii_lowercase();
        let words = text.split(|c: char| c.is_whitespace() || ",;=:".contains(c)).filter(|word| !word.is_empty());
        let mut words: Vec<_> = words.collect();
        if words.len() == 1 {
            words.insert(0, "last");
        }
        let mut counts = [None; TIERS.len()];
        for pair in words.chunks(2) {
            let [name, count] = pair else { return Err(EXPECTED) };
            let tier = TIERS.iter().position(|(known, _)| known == name).ok_or(EXPECTED)?;
            let count = count.parse().ok().filter(|count| *count <= MOST).ok_or(EXPECTED)?;
            if counts[tier].replace(count).is_some() {
                return Err(EXPECTED);
            }
        }
        Some(Self(counts.map(Option::unwrap_or_default))).filter(|tiers| *tiers != Self::last(0)).ok_or(EXPECTED)
    }

    /// What either of the two keeps.
    pub fn with(self, other: Self) -> Self {
        Self(std::array::from_fn(|tier| self.0[tier].max(other.0[tier])))
    }

    /// Whether each of these snapshots stays. They are given from the one that was taken last, whatever their dates.
    /// Rule 17: only periods that have a snapshot are counted, and the present time plays no part.
    pub fn keep(self, dates: impl IntoIterator<Item = Timestamp>, zone: &TimeZone) -> Vec<bool> {
        let mut periods: [HashSet<_>; TIERS.len()] = Default::default();
        let stays = |(place, date): (usize, Timestamp)| {
            let date = date.to_zoned(zone.clone());
            let mut stays = false;
            for (((_, period), count), seen) in TIERS.iter().zip(self.0).zip(&mut periods) {
                stays |= seen.len() < count.into() && seen.insert(period(place, &date));
            }
            stays
        };
        dates.into_iter().enumerate().map(stays).collect()
    }
}

impl fmt::Display for Tiers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let used = TIERS.iter().zip(self.0).filter(|(_, count)| *count > 0);
        f.write_str(&Vec::from_iter(used.map(|((name, _), count)| format!("{name}={count}"))).join(","))
    }
}

impl From<Tiers> for Value {
    fn from(tiers: Tiers) -> Self {
        let Tiers([last, ..]) = tiers;
        if tiers == Tiers::last(last) { last.into() } else { tiers.to_string().into() }
    }
}

impl TryFrom<Value> for Tiers {
    type Error = Expected;

    fn try_from(stored: Value) -> Result<Self, Expected> {
        Self::parse(&stored.to_string())
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn tiers_are_read_as_people_type_them_and_as_they_are_stored() {
        let tiers = Tiers([0, 24, 7, 0, 6, 0]);
        for text in ["hourly=24,daily=7,monthly=6", " 'Monthly = 6, daily: 7;hourly=24 weekly=0,'\r\n"] {
            assert_eq!(Tiers::parse(text), Ok(tiers), "{text}");
        }
        for text in
            ["0", "1001", "daily", "daily=", "daily=0", "dayly=7", "daily=7,daily=3", "7,7", "daily=-1", "7d", ","]
        {
            assert!(Tiers::parse(text).is_err(), "{text}");
        }
        for (tiers, stored) in [(Tiers::last(7), "7"), (tiers, r#""hourly=24,daily=7,monthly=6""#)] {
            assert_eq!(serde_json::to_string(&tiers).unwrap(), stored);
            assert_eq!(serde_json::from_str::<Tiers>(stored).unwrap(), tiers);
        }
    }

    /// Knows a period by how a calendar writes it, and looks at all snapshots that were ever taken.
    fn model(tiers: Tiers, taken: &[Timestamp], zone: &TimeZone) -> Vec<usize> {
        let mut kept = Vec::from_iter((0..taken.len()).rev().take(tiers.0[0].into()));
        for (format, count) in ["%F %H %z", "%F", "%G %V", "%Y %m", "%Y"].into_iter().zip(&tiers.0[1..]) {
            let name = |date: &Timestamp| date.to_zoned(zone.clone()).strftime(format).to_string();
            let names: Vec<_> = taken.iter().map(name).collect();
            let newest_of_each = (0..taken.len()).rev().filter(|at| !names[at + 1..].contains(&names[*at]));
            kept.extend(newest_of_each.take((*count).into()));
        }
        kept.sort_unstable();
        kept.dedup();
        kept
    }

    /// Mostly an hour or a day, sometimes a gap of months, and sometimes a clock that is set back or far ahead.
    fn minutes_to_next() -> impl Strategy<Value = i64> {
        prop_oneof![30 => 20..70_i64, 30 => 1400..1480_i64, 3 => 0..200_000_i64, 2 => -3000..0_i64, 1 => -2_000_000..2_000_000_i64]
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]

        #[test]
        fn thinning_after_each_snapshot_keeps_what_the_model_keeps(
            counts in proptest::array::uniform6(prop_oneof![Just(0_u16), 1..30_u16]),
            zone in proptest::sample::select(&["UTC", "Europe/Berlin", "Australia/Lord_Howe", "America/Santiago", "Asia/Kathmandu"]),
            // Just before summer time ends in Berlin and on Lord Howe, and before a week that spans two years.
            start in proptest::sample::select(&["2027-10-30T22:00Z", "2027-04-03T13:00Z", "2026-12-30T00:00Z"]),
            steps in proptest::collection::vec(minutes_to_next(), 1..500),
        ) {
            let (tiers, zone) = (Tiers(counts), TimeZone::get(zone).unwrap());
            prop_assume!(tiers != Tiers::last(0));
            let mut now: Timestamp = start.parse().unwrap();
            let (mut taken, mut left) = (Vec::new(), Vec::new());
            for minutes in steps {
                now += SignedDuration::from_mins(minutes);
                left.push(taken.len());
                taken.push(now);
                let mut stays = tiers.keep(left.iter().rev().map(|at| taken[*at]), &zone);
                left.retain(|_| stays.pop().unwrap());
                prop_assert_eq!(left.last(), Some(&(taken.len() - 1)));
            }
            prop_assert_eq!(left, model(tiers, &taken, &zone));
        }
    }
}
