//! What keeps a snapshot from being thinned, and from going with its volume.

use std::sync::Arc;

use jiff::tz::TimeZone;

use super::{choice::ByTime, content::VolumeSnapshotContent, content_error::ContentError, snapshot::Snapshot};
use crate::model::{kubernetes::objects::Claim, records::record::Record};

/// Whether a claim that has no volume yet names it, by its ID or by a time. `siblings` gives all of its volume.
pub fn is_wanted_by(
    snapshot: &Snapshot,
    claim: &Claim,
    zone: &TimeZone,
    siblings: impl FnOnce() -> Vec<Arc<Snapshot>>,
) -> bool {
    let is_in_reach = claim.is_waiting() && claim.id.namespace == snapshot.namespace();
    let Some(asked) = claim.restore_from.as_deref().filter(|_| is_in_reach) else { return false };
    match ByTime::parse(asked, zone) {
        Some(Ok(choice)) if choice.admits(snapshot) => choice.among(&siblings()).is_some_and(|it| it.id == snapshot.id),
        _ => *asked == *snapshot.id,
    }
}

/// The data that has the snapshot in its past, and was parted from its volume soonest after it.
pub fn heir<'a>(snapshot: &Snapshot, parted: &'a [Arc<Record>]) -> Option<&'a Arc<Record>> {
    parted.iter().filter(|record| snapshot.is_of_parted(record)).min_by_key(|record| record.parting().map(|it| it.at))
}

pub fn is_copied_by(snapshot: &Snapshot, creating: &Record) -> bool {
    creating.copying().is_some() && creating.snapshot() == Some(&snapshot.id)
}

/// Fails if a VolumeSnapshotContent names the snapshot, or may. `naming` is absent until they have been listed.
pub fn check_unnamed(
    snapshot: &Snapshot,
    has_driver: bool,
    naming: Option<&[VolumeSnapshotContent]>,
) -> Result<(), ContentError> {
    let id = snapshot.id.clone();
    match naming {
        _ if !has_driver && snapshot.content.is_some() => Err(ContentError::DriverOff(id)),
        _ if !has_driver => Ok(()),
        None => Err(ContentError::Unlisted(id)),
        Some([content, ..]) => Err(ContentError::Named { id, content: content.name.clone() }),
        Some([]) => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{claim_ref, snapshot};

    #[test]
    fn a_snapshot_goes_only_when_no_content_can_name_it() {
        let one = [VolumeSnapshotContent::default()];
        let plain = snapshot(1, None);
        let for_content = Snapshot { content: Some("content".into()), ..plain.clone() };
        let cases = [
            (&plain, false, None, true),
            (&for_content, false, None, false),
            (&plain, true, None, false),
            (&plain, true, Some(&one[..]), false),
            (&for_content, true, Some(&one[..0]), true),
        ];
        for (number, (snapshot, has_driver, naming, goes)) in cases.into_iter().enumerate() {
            assert_eq!(check_unnamed(snapshot, has_driver, naming).is_ok(), goes, "case {number}");
        }
    }

    #[test]
    fn only_a_waiting_claim_of_its_namespace_keeps_a_snapshot() {
        let snapshot = snapshot(1, None);
        let waiting = Claim { id: claim_ref(), restore_from: Some((*snapshot.id).into()), ..Claim::default() };
        let mut stranger = waiting.clone();
        stranger.id.namespace = "other".into();
        let bound = Claim { volume: Some("pv".into()), ..waiting.clone() };
        let asking = |text: &str| Claim { restore_from: Some(text.into()), ..waiting.clone() };
        let [then, latest] = ["data@1970-01-01t01:30", "data@latest"].map(asking);
        let siblings = || vec![snapshot.clone().into(), crate::model::fixtures::snapshot(2, None).into()];
        let wanted =
            [waiting, stranger, bound, then, latest].map(|it| is_wanted_by(&snapshot, &it, &TimeZone::UTC, siblings));
        assert_eq!(wanted, [true, false, false, true, false]);
    }
}
