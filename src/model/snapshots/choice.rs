//! Chooses a claim's snapshot by a time, as in `data@latest`, `data@2027-03-01` or `restore --at`.

use std::sync::Arc;

use jiff::{Timestamp, civil::Time, fmt::temporal::Pieces, tz::TimeZone};

use super::snapshot::Snapshot;
use crate::model::settings::values::{self, Expected, clean};

const EXPECTED: Expected =
    "latest, or a date with an optional time, such as 2027-03-01, 2027-03-01T14:30 or 2027-03-01T14:30:00Z";

/// The last second of the day, minute or second that is written. `zone` is for a text that has none of its own.
pub fn time_limit(text: &str, zone: &TimeZone) -> Result<Timestamp, Expected> {
    let text = clean(text);
    if text.eq_ignore_ascii_case("latest") {
        return Ok(Timestamp::MAX);
    }
    let pieces = Pieces::parse(text).map_err(|_| EXPECTED)?;
    let time = match pieces.time() {
        None => Time::MAX,
        Some(time) if time.second() > 0 || text.contains(&time.strftime("%H:%M:").to_string()) => time,
        Some(time) => time.with().second(59).build().map_err(|_| EXPECTED)?,
    };
    let own = pieces.to_numeric_offset().map(TimeZone::fixed).or(pieces.to_time_zone().map_err(|_| EXPECTED)?);
    let zone = own.as_ref().unwrap_or(zone);
    zone.to_ambiguous_timestamp(pieces.date().to_datetime(time)).later().map_err(|_| EXPECTED)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ByTime {
    pub claim: String,
    pub until: Timestamp,
}

impl ByTime {
    /// `None` if the text is a name or an ID.
    pub fn parse(text: &str, zone: &TimeZone) -> Option<Result<Self, Expected>> {
        let (claim, time) = text.split_once('@')?;
        let claim = values::object_name(claim).map_err(|_| "a claim's name before the @, such as data@latest");
        let until = time_limit(time, zone).map_err(|_| {
            "CLAIM@latest, or CLAIM@ and a date with an optional time, such as data@2027-03-01 or data@2027-03-01T14:30Z"
        });
        Some(claim.and_then(|claim| Ok(Self { claim, until: until? })))
    }

    /// Dates are shown to the second, and one that is copied from a list must find its snapshot.
    pub fn admits(&self, snapshot: &Snapshot) -> bool {
        *snapshot.claim == *self.claim && snapshot.taken_at.as_second() <= self.until.as_second()
    }

    /// The newest that fits, of snapshots of the claim's namespace.
    pub fn among<'a>(&self, snapshots: impl IntoIterator<Item = &'a Arc<Snapshot>>) -> Option<&'a Arc<Snapshot>> {
        snapshots.into_iter().filter(|snapshot| self.admits(snapshot)).max_by_key(|it| (it.number, it.taken_at))
    }
}

/// For a message that says what there is: the ID and date of the newest few, those of the claim `name` first.
pub fn choices(mut snapshots: Vec<Arc<Snapshot>>, name: &str) -> Vec<String> {
    const LISTED: usize = 6;
    snapshots.sort_by_key(|it| std::cmp::Reverse((*it.claim == *name, it.number, it.id.clone())));
    snapshots.dedup_by_key(|snapshot| snapshot.id.clone());
    let listed = snapshots.iter().take(LISTED).map(|it| format!("{} ({}@{:.0})", it.id, it.claim, it.taken_at));
    listed.chain((snapshots.len() > LISTED).then(|| format!("and {} more", snapshots.len() - LISTED))).collect()
}

/// For the snapshots that are to bring several claims to one time. Scheduled ones are taken one after another.
pub fn spread_warning(dates: impl Iterator<Item = Timestamp> + Clone) -> Option<String> {
    let (first, last) = (dates.clone().min()?, dates.max()?);
    (first.as_second() != last.as_second()).then(|| {
        format!(
            "Warning: these snapshots were not taken together, but between {first:.0} and {last:.0}, so their data may \
             not fit together."
        )
    })
}

pub fn choices_sentence(choices: &[String]) -> String {
    match choices {
        [] => "The namespace has no snapshots".into(),
        _ => format!("The namespace's newest snapshots are {}", choices.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::snapshot;

    #[test]
    fn a_time_reaches_to_the_end_of_what_is_written() {
        let berlin = TimeZone::get("Europe/Berlin").unwrap();
        for (text, limit) in [
            ("2027-03-01", "2027-03-01T22:59:59Z"),
            (" '2027-03-01 14:30'\n", "2027-03-01T13:30:59Z"),
            ("2027-03-01t14:30:00z", "2027-03-01T14:30:00Z"),
            ("2027-03-01T14:30+09:00", "2027-03-01T05:30:59Z"),
            ("2027-03-01T14:30:07[asia/tokyo]", "2027-03-01T05:30:07Z"),
        ] {
            assert_eq!(format!("{:.0}", time_limit(text, &berlin).unwrap()), limit, "{text}");
        }
        for text in ["", "yesterday", "01/03/2027", "2027-02-30", "2027-03-01T25:00", "1h", "9999-12-31"] {
            assert!(time_limit(text, &berlin).is_err(), "{text}");
        }
    }

    #[test]
    fn the_newest_of_that_claim_up_to_the_time_is_chosen() {
        let late = Snapshot { taken_at: "1970-01-01T02:00:00.9Z".parse().unwrap(), ..snapshot(2, None) };
        let other = Snapshot { claim: "other".into(), ..snapshot(9, None) };
        let all = [snapshot(1, Some(7)), snapshot(30, Some(7)), late, other].map(Arc::new);
        let chosen = |text| ByTime::parse(text, &TimeZone::UTC).unwrap().unwrap().among(&all).map(|it| it.number);
        let texts =
            ["data@LATEST", "data@1970-01-01", "data@1970-01-01T02:00:00Z", "data@1970-01-01T01:59", "data@1969-12-31"];
        assert_eq!(texts.map(chosen), [Some(30), Some(2), Some(2), Some(1), None]);
        assert_eq!(ByTime::parse("data", &TimeZone::UTC), None);
    }
}
