//! When an archive expires, and which one a restore takes.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::{
    proof::Proof,
    record::{Record, State},
};
use crate::model::{
    kubernetes::objects::{Claim, Class},
    paths::names::{self, PREFIX, RESTORE_FROM},
    settings::{parameters, values::clean},
};

/// Clocks that differ by less than this are taken to be right.
pub const CLOCK_SKEW: SignedDuration = SignedDuration::from_hours(1);

/// By its record alone. `None` is never.
pub fn earliest_expiry(record: &Record) -> Option<Timestamp> {
    // Only a unique PV name ties a directory to the record that claims it.
    if record.state != State::Archived || record.proof != Proof::Sole || !names::is_unique(&record.pv) {
        return None;
    }
    record.released_at?.checked_add(Duration::from_secs(record.retention_seconds?)).ok()
}

/// `class` is the live one, if it is ours. Without it nothing expires: a class is deleted in order to be changed.
pub fn expires_at(record: &Record, class: Option<&Class>) -> Option<Timestamp> {
    let by_class = record.released_at?.checked_add(parameters::retention(class?).ok()??).ok()?;
    Some(earliest_expiry(record)?.max(by_class))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expiry {
    /// Not as things stand.
    Never,
    After(Duration),
    Due,
}

/// `is_wanted` is asked only of an archive whose time has come.
pub fn expiry(record: &Record, class: Option<&Class>, now: Timestamp, is_wanted: impl Fn() -> bool) -> Expiry {
    let Some(due) = expires_at(record, class) else { return Expiry::Never };
    match Duration::try_from(due.duration_since(now)) {
        Ok(left) => Expiry::After(left),
        Err(_) if is_wanted() => Expiry::Never,
        Err(_) => Expiry::Due,
    }
}

/// Whether an annotation asks for a restore, or was meant to.
pub fn means_restore(key: &str) -> bool {
    names::resembles(key, RESTORE_FROM) || key.to_ascii_lowercase().starts_with(&format!("{PREFIX}restor"))
}

/// Whether a claim that has no volume yet may be about to restore this archive.
pub fn is_wanted_by(archive: &Record, claim: &Claim) -> bool {
    let annotations = claim.request.iter().flat_map(|request| &request.annotations);
    let asked = annotations.filter(|(key, _)| means_restore(key)).map(|(_, name)| clean(name).to_ascii_lowercase());
    claim.is_waiting()
        && archive.namespace() == Some(&claim.id.namespace)
        && asked.chain([claim.id.name.to_string()]).any(|name| archive.is_named(&name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{archive, class};

    fn expiry(record: &Record, live: Option<&[(&str, &str)]>) -> Option<i64> {
        expires_at(record, live.map(class).as_ref()).map(Timestamp::as_second)
    }

    #[test]
    fn the_longer_retention_applies() {
        let hour = Record { retention_seconds: Some(3600), ..archive("a") };
        assert_eq!(expiry(&hour, None), None);
        assert_eq!(expiry(&hour, Some(&[("archiveRetention", "1s")])), Some(3600));
        assert_eq!(expiry(&hour, Some(&[("archiveRetention", "2h")])), Some(7200));
        assert_eq!(expiry(&hour, Some(&[])), None);
        assert_eq!(expiry(&hour, Some(&[("archiveRetention", "1m")])), None);
        assert_eq!(expiry(&archive("a"), Some(&[("archiveRetention", "1s")])), None);
    }

    #[test]
    fn nothing_expires_without_proof() {
        let due = Record { retention_seconds: Some(1), ..archive("a") };
        assert!(earliest_expiry(&due).is_some());
        assert_eq!(earliest_expiry(&Record { proof: Proof::None, ..due.clone() }), None);
        assert_eq!(earliest_expiry(&Record { pv: "pvc".into(), ..due.clone() }), None);
        assert_eq!(earliest_expiry(&Record { retention_seconds: Some(u64::MAX), ..due }), None);
    }
}
