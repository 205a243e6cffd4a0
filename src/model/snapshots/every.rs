//! A class's `snapshotEvery` or `backupEvery`: a length of time, or a cron expression.

use std::{fmt, sync::Arc, time::Duration};

use croner::{
    Cron,
    parser::{CronParser, Seconds},
};
use jiff::{SignedDuration, Timestamp, tz::TimeZone};

use crate::model::settings::values::{self, Expected, clean};

const OF_FIELD: [Expected; 5] = [
    "a cron expression whose first field, the minute, is from 0 to 59",
    "a cron expression whose second field, the hour, is from 0 to 23",
    "a cron expression whose third field, the day of the month, is from 1 to 31",
    "a cron expression whose fourth field, the month, is from 1 to 12 or JAN to DEC",
    "a cron expression whose fifth field, the day of the week, is from 0 to 7 or SUN to SAT",
];
const FIVE_FIELDS: Expected = "five cron fields, such as \"0 2 * * *\": the minute, hour, day of the month, month and day of \
    the week. A time zone goes in timeZone";
const NO_SUCH_DAY: Expected = "a cron expression whose third field, the day of the month, exists in its month";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Every {
    Interval(Duration),
    Cron(Arc<Cron>),
}

fn cron(text: &str) -> Result<Cron, Expected> {
    // A CronJob takes steps such as 5/15 too.
    let parser = CronParser::builder().seconds(Seconds::Disallowed).sloppy_ranges(true).build();
    let fields: Vec<_> = text.split_whitespace().collect();
    let fails_alone = |place: &usize| {
        let mut alone = ["*"; OF_FIELD.len()];
        alone[*place] = fields[*place];
        parser.parse(&alone.join(" ")).is_err()
    };
    let cron = parser.parse(text).map_err(|_| {
        let wrong = (0..OF_FIELD.len()).filter(|_| fields.len() == OF_FIELD.len()).find(fails_alone);
        wrong.map_or(FIVE_FIELDS, |place| OF_FIELD[place])
    })?;
    cron.find_next_occurrence(&Timestamp::UNIX_EPOCH.to_zoned(TimeZone::UTC), false).map_err(|_| NO_SUCH_DAY)?;
    Ok(cron)
}

impl Every {
    /// `None` is never.
    pub fn parse(text: &str) -> Result<Option<Self>, Expected> {
        let text = clean(text);
        match values::interval(text) {
            Err(_) if text.contains(['*', '@', '?']) || text.split_whitespace().count() >= OF_FIELD.len() => {
                Ok(Some(Self::Cron(cron(text)?.into())))
            }
            interval => Ok(interval?.map(Self::Interval)),
        }
    }

    /// How long after `last` the next is due.
    pub fn time_after(&self, last: Timestamp, zone: &TimeZone) -> Duration {
        match self {
            Self::Interval(time) => *time,
            Self::Cron(cron) => {
                let second = Timestamp::from_second(last.as_second()).unwrap_or(last);
                let next = cron.find_next_occurrence(&second.to_zoned(zone.clone()), false);
                next.map_or(Duration::MAX, |next| next.timestamp().duration_since(last).unsigned_abs())
            }
        }
    }
}

impl fmt::Display for Every {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Interval(time) => write!(f, "{:#}", SignedDuration::try_from(*time).unwrap_or(SignedDuration::MAX)),
            Self::Cron(cron) => f.write_str(cron.as_str()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(text: &str, zone: &str, start: &str, count: usize) -> Vec<String> {
        let (every, zone) = (Every::parse(text).unwrap().unwrap(), TimeZone::get(zone).unwrap());
        // Each snapshot is taken a little late.
        let next = |last: &Timestamp| Some(*last + every.time_after(*last, &zone) + Duration::from_millis(300));
        let all = std::iter::successors(Some(start.parse().unwrap()), next).skip(1).take(count);
        all.map(|time| time.to_zoned(zone.clone()).strftime("%a %d %H:%M %Z").to_string()).collect()
    }

    #[test]
    fn it_is_read_as_people_type_it() {
        for (text, hours) in [("1d", 24), (" Daily\n", 24), ("'6h'", 6), ("120min", 2), ("1 week", 168)] {
            assert_eq!(Every::parse(text), Ok(Some(Every::Interval(Duration::from_hours(hours)))), "{text}");
        }
        assert_eq!(Every::parse("never"), Ok(None));
        for text in ["0 0 * * *", " \"0  0\t* * ?\"\r\n", "@daily", "0 0 * jan-DEC sun-sat", "0 0 1/1 * *"] {
            assert_eq!(times(text, "utc", "2027-01-01T10:00Z", 1), ["Sat 02 00:00 UTC"], "{text}");
        }
        // With both kinds of day, either one counts.
        let either = times("0 0 5 * 7", "UTC", "2027-01-01T10:00Z", 2);
        assert_eq!(either, ["Sun 03 00:00 UTC", "Tue 05 00:00 UTC"]);
    }

    #[test]
    fn a_mistake_is_named_by_its_field() {
        for (text, words) in [
            ("60 2 * * *", "the minute,"),
            ("*/0 2 * * *", "the minute,"),
            ("0 24 * * *", "the hour,"),
            ("0 2 0 * *", "the day of the month,"),
            ("0 2 30 2 *", "exists in its month"),
            ("0 2 * 13 *", "field, the month,"),
            ("0 2 * * funday", "field, the day of the week"),
            ("0 2 * * \u{df}\u{1b}", "field, the day of the week"),
            ("0 2 * *", "five cron fields"),
            ("0 0 2 * * *", "five cron fields"),
            ("CRON_TZ=Asia/Tokyo 0 2 * * *", "timeZone"),
            ("@reboot", "five cron fields"),
            ("1m", "ambiguous"),
            ("7", "ambiguous"),
        ] {
            assert!(Every::parse(text).is_err_and(|it| it.contains(words)), "{text}: {:?}", Every::parse(text).err());
        }
    }

    #[test]
    fn a_time_that_summer_time_skips_or_repeats_comes_once() {
        let spring = times("30 2 * * *", "europe/berlin", "2027-03-26T12:00Z", 3);
        assert_eq!(spring, ["Sat 27 02:30 CET", "Sun 28 03:00 CEST", "Mon 29 02:30 CEST"]);
        let autumn = times("30 2 * * *", "Europe/Berlin", "2027-10-30T12:00Z", 2);
        assert_eq!(autumn, ["Sun 31 02:30 CEST", "Mon 01 02:30 CET"]);
        let hourly = times("0 * * * *", "Europe/Berlin", "2027-10-30T23:30Z", 3);
        assert_eq!(hourly, ["Sun 31 02:00 CEST", "Sun 31 02:00 CET", "Sun 31 03:00 CET"]);
    }
}
