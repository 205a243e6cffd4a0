//! Reads values as people type them. Each error says what is expected; the caller names the setting.

use std::{ops::RangeInclusive, time::Duration};

use jiff::tz::TimeZone;

use crate::model::{error::InvalidSetting, paths::names::is_id};

pub const DEFAULT_MOUNT_PATH: &str = "/persistentvolumes";

pub type Expected = &'static str;
pub type Parse<T> = fn(&str) -> Result<T, Expected>;

/// Reads the setting of this name. A blank one is unset.
pub fn optional<T>(setting: &str, text: &str, parse: Parse<T>) -> Result<Option<T>, InvalidSetting> {
    let invalid = |expected| InvalidSetting { setting: setting.into(), value: text.into(), expected };
    (!clean(text).is_empty()).then(|| parse(text).map_err(invalid)).transpose()
}

/// Reads a setting whose items are separated by commas.
pub fn list<T>(setting: &str, text: &str, parse: Parse<T>) -> Result<Vec<T>, InvalidSetting> {
    clean(text).split(',').filter_map(|item| optional(setting, item, parse).transpose()).collect()
}

pub fn text(text: &str) -> Result<String, Expected> {
    Ok(clean(text).to_owned())
}

/// Drops surrounding space, line ends and one pair of quotes.
pub fn clean(text: &str) -> &str {
    let text = text.trim();
    let unquoted = ['"', '\''].iter().find_map(|&quote| text.strip_prefix(quote)?.strip_suffix(quote));
    unquoted.map_or(text, str::trim)
}

pub fn boolean(text: &str) -> Result<bool, Expected> {
    match clean(text).to_ascii_lowercase().as_str() {
        "true" | "t" | "yes" | "on" | "1" => Ok(true),
        "false" | "f" | "no" | "off" | "0" => Ok(false),
        _ => Err("true or false"),
    }
}

/// A class's `backupFrom`.
pub fn is_volume(text: &str) -> Result<bool, Expected> {
    match &*clean(text).to_ascii_lowercase() {
        "snapshot" => Ok(false),
        "volume" => Ok(true),
        _ => Err("snapshot or volume"),
    }
}

/// The name of a site, which restic has as the name of a host.
pub fn site(text: &str) -> Result<String, Expected> {
    object_name(text)
        .ok()
        .filter(|name| name.len() <= 63)
        .ok_or("a name of at most 63 letters, digits, dashes and dots, such as home")
}

pub fn is_disk(text: &str) -> Result<bool, Expected> {
    match clean(text).to_ascii_lowercase().as_str() {
        "disk" => Ok(true),
        "directory" => Ok(false),
        _ => Err("directory or disk"),
    }
}

pub fn mode(text: &str) -> Result<u32, Expected> {
    let text = clean(text).to_ascii_lowercase();
    let digits = text.strip_prefix("0o").unwrap_or(&text);
    let parsed = u32::from_str_radix(digits, 8).ok().filter(|mode| *mode <= 0o7777 && !digits.starts_with('+'));
    parsed.ok_or("an octal mode up to 7777, such as 0770")
}

pub fn id(text: &str) -> Result<u32, Expected> {
    // To chown, the largest value means "no change".
    clean(text).parse().ok().filter(|id| *id != u32::MAX).ok_or("a number from 0 to 4294967294")
}

/// Project ids, of which 0 stands for none.
pub fn id_range(text: &str) -> Result<RangeInclusive<u32>, Expected> {
    let ends = clean(text).split_once('-').and_then(|(first, last)| Some(id(first).ok()?..=id(last).ok()?));
    ends.filter(|range| *range.start() > 0 && !range.is_empty()).ok_or("two numbers above 0, such as 100000-199999")
}

/// Whether Kubernetes accepts this as an object's name.
fn is_name(text: &str) -> bool {
    let is_label = |part: &str| {
        !part.is_empty()
            && part.trim_matches('-') == part
            && part.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
    };
    text.len() <= 253 && text.split('.').all(is_label)
}

pub fn object_name(text: &str) -> Result<String, Expected> {
    let name = Some(clean(text).to_ascii_lowercase()).filter(|name| is_name(name));
    name.ok_or("a name of at most 253 letters, digits, dashes and dots")
}

pub fn namespace(text: &str) -> Result<String, Expected> {
    let name = object_name(text).ok().filter(|name| name.len() <= 63 && !name.contains('.'));
    name.ok_or("a namespace's name, of at most 63 letters, digits and dashes")
}

/// A claim's name, or `namespace/name`.
pub fn claim(text: &str) -> Result<String, Expected> {
    claim_key(text).or_else(|_| object_name(text)).map_err(|_| "CLAIM or NAMESPACE/CLAIM, such as default/data")
}

pub fn claim_key(text: &str) -> Result<String, Expected> {
    let key = |(space, name)| Some(format!("{}/{}", namespace(space).ok()?, object_name(name).ok()?));
    clean(text).split_once('/').and_then(key).ok_or("NAMESPACE/CLAIM, such as default/data")
}

/// How long archives are kept. `None` is forever.
pub fn retention(text: &str) -> Result<Option<Duration>, Expected> {
    const EXPECTED: Expected = "a time above zero in s, h, d or w, such as 30d (m is ambiguous), or forever";
    let text = clean(text).to_ascii_lowercase();
    if text == "forever" {
        return Ok(None);
    }
    let mut units = text.split(|c: char| !c.is_alphabetic()).filter(|unit| !unit.is_empty());
    if !units.all(|unit| unit.starts_with(['s', 'h', 'd', 'w'])) {
        return Err(EXPECTED);
    }
    humantime::parse_duration(&text).ok().filter(|time| time.as_secs() > 0).map(Some).ok_or(EXPECTED)
}

/// An age, in the units of a retention.
pub fn age(text: &str) -> Result<Duration, Expected> {
    retention(text).ok().flatten().ok_or("a time above zero in s, h, d or w, such as 30d (m is ambiguous)")
}

/// The time between two snapshots. `None` is never.
pub fn interval(text: &str) -> Result<Option<Duration>, Expected> {
    let text = match &*clean(text).to_ascii_lowercase() {
        "never" | "off" | "false" | "0" => return Ok(None),
        "hourly" => "1h".into(),
        "daily" => "1d".into(),
        "weekly" => "1w".into(),
        other => other.to_owned(),
    };
    let minutes = text.strip_suffix("min").and_then(|number| number.trim().parse::<u32>().ok());
    let time = age(&minutes.map_or(text, |minutes| format!("{}s", u64::from(minutes) * 60)));
    time.map(Some)
        .map_err(|_| "a time above zero in min, h, d or w, such as 1d (m is ambiguous), five cron fields, or never")
}

pub fn time_zone(text: &str) -> Result<TimeZone, Expected> {
    let zone = TimeZone::get(clean(text)).ok().filter(|zone| !zone.is_unknown());
    zone.ok_or("the name of a time zone, such as Europe/Berlin or UTC")
}

pub fn archive_id(text: &str) -> Result<String, Expected> {
    let id = Some(clean(text).to_ascii_lowercase()).filter(|id| is_id(id));
    id.ok_or("12 hexadecimal digits, as `archives`, `snapshots` and `volumes` show them")
}

pub fn duration(text: &str) -> Result<Duration, Expected> {
    const YEAR: Duration = Duration::from_secs(365 * 86_400);
    let parsed = humantime::parse_duration(&clean(text).to_ascii_lowercase()).ok();
    parsed.filter(|time| *time <= YEAR).ok_or("a time of at most a year, with its unit, such as 15s or 6h")
}

/// The bytes in a Kubernetes quantity, rounded up. The API server has validated it already.
/// The crate `kube_quantity` would overflow on a tenant's "100E", and has no answer for "1500m".
pub fn bytes(quantity: &str) -> u64 {
    let (number, divisor) = [("m", 1e3), ("u", 1e6), ("n", 1e9)]
        .into_iter()
        .find_map(|(suffix, divisor)| Some((quantity.strip_suffix(suffix)?, divisor)))
        .unwrap_or((quantity, 1.0));
    match number.parse::<f64>() {
        Ok(number) => (number / divisor).ceil() as u64,
        Err(_) => quantity.parse::<bytesize::ByteSize>().map_or(0, |size| size.0),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fixtures::seeded;

    #[test]
    fn typed_values_read_like_clean_ones() {
        assert_eq!(boolean(" \"False\"\r\n"), Ok(false));
        assert_eq!(retention(" 30 D"), Ok(Some(Duration::from_secs(30 * 86_400))));
        assert_eq!(retention("Forever"), Ok(None));
        assert_eq!(duration("0"), Ok(Duration::ZERO));
        assert_eq!(id("4294967294"), Ok(u32::MAX - 1));
    }

    #[test]
    fn doubtful_values_are_refused() {
        for text in ["6m", "6M", "1d6m", "30", "0d", "-1d", "99999999999999999999w"] {
            assert!(retention(text).is_err(), "{text}");
        }
        for text in ["778", "17777", "rwx", "+7", ""] {
            assert!(mode(text).is_err(), "{text}");
        }
        assert!(id("4294967295").is_err());
    }

    #[test]
    fn quantities_compare_by_value() {
        let cases =
            [("1Gi", 1 << 30), ("1024Mi", 1 << 30), ("1k", 1000), ("1e3", 1000), ("1500m", 2), ("2E", 2e18 as u64)];
        for (text, expected) in cases {
            assert_eq!(bytes(text), expected, "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]
        #[test]
        fn every_mode_survives_typing(value in 0u32..=0o7777, prefix in "(0|0o)?", space in "[ \t\r\n]{0,2}") {
            prop_assert_eq!(mode(&format!("{space}{prefix}{value:o}{space}")), Ok(value));
        }

        #[test]
        fn any_text_is_read_or_refused(text in "[0-9]{0,22}\\PC{0,4}") {
            prop_assert!(mode(&text).unwrap_or(0) <= 0o7777);
            prop_assert!(retention(&text) != Ok(Some(Duration::ZERO)));
        }
    }
}
