//! What a move does with what it finds at a directory's path on the new export.

use std::sync::Arc;

use super::{error::MoveError, group::Group};
use crate::model::{
    kubernetes::objects::Volume,
    paths::{address::Address, export_path::ExportPath, found::Found, names::move_paths},
    records::{
        holder::{Hold, Holder},
        record::{Record, State},
    },
};

/// What a holder on the new export is to the data that moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DestinationOwner {
    /// Its record was copied from the old export, with its directory.
    CopyOfSource,
    /// One of the moving volumes, or an earlier one of the same claim name, has had this directory.
    PreviousLocation,
    OtherVolume,
}

/// For a record on the new export that no PV there stands for.
pub fn owner(record: &Record, group: &Group) -> DestinationOwner {
    if let Some((volume, path)) =
        group.volumes().find(|(volume, _)| volume.name == record.pv && !record.has_left_its_path())
    {
        // Each cut-over gives the PV another UID, so a record that was written here cannot have this one.
        let is_copy = record.state == State::Live && record.pv_uid.is(&volume.uid) && record.path == *path;
        return if is_copy { DestinationOwner::CopyOfSource } else { DestinationOwner::PreviousLocation };
    }
    let is_original =
        |it: &Record| it.key() == record.key() && it.pv_uid == record.pv_uid && it.directory() == record.directory();
    let is_its_successor = |(volume, path): (&Arc<Volume>, &ExportPath)| {
        let claims = volume.claim.as_ref().zip(record.claim.as_ref());
        record.state == State::Retained
            && record.path == *path
            && claims.is_some_and(|(new, old)| new.key() == old.key())
    };
    match group.records().any(|other| is_original(other)) {
        true if !record.is_moved_away || record.has_left_its_path() => DestinationOwner::CopyOfSource,
        _ if record.is_moved_away || group.volumes().any(is_its_successor) => DestinationOwner::PreviousLocation,
        _ => DestinationOwner::OtherVolume,
    }
}

pub struct DestinationFacts<'a> {
    pub address: &'a Address,
    pub path: &'a ExportPath,
    pub found: Found,
    /// What is under the move's reserved name.
    pub staged: Found,
    /// Those at, above and inside the path, apart from the PVs that still name the old export.
    pub holders: &'a [(Holder, DestinationOwner)],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    Empty,
    /// An earlier move has begun the copy.
    Resume,
    /// Somebody has copied the data beforehand.
    Adopt {
        inode: u64,
    },
    /// What is there is never copied into. It becomes an archive, whole.
    Archive {
        inode: u64,
    },
}

impl Destination {
    /// Rule 22: a copy that we did not write may be the only good one, so nothing in it is removed or replaced.
    pub fn starts_own_copy(self) -> bool {
        matches!(self, Self::Empty | Self::Archive { .. })
    }

    /// For the plan.
    pub fn describe(self) -> Option<&'static str> {
        match self {
            Self::Empty => None,
            Self::Resume => Some("An earlier move has begun the copy, and this one goes on with it."),
            Self::Adopt { .. } => Some(
                "A directory is there already, and is brought up to date. Each file in it that would be replaced or removed \
                 is first set aside in an archive.",
            ),
            Self::Archive { .. } => {
                Some("Another directory is there, which may have newer data. It becomes an archive.")
            }
        }
    }
}

impl DestinationFacts<'_> {
    fn has(&self, wanted: DestinationOwner) -> bool {
        self.holders.iter().any(|(holder, owner)| *owner == wanted && holder.is_at_or_inside(self.path))
    }

    pub fn for_copying(&self) -> Result<Destination, MoveError> {
        let path = self.address.server_path(self.path);
        let is_in_the_way = |(holder, owner): &&(Holder, DestinationOwner)| {
            *owner == DestinationOwner::OtherVolume
                || (*owner == DestinationOwner::PreviousLocation && holder.is_above(self.path))
        };
        if let Some((holder, _)) = self.holders.iter().find(is_in_the_way) {
            return Err(MoveError::Occupied { path, holder: holder.describe() });
        }
        let is_begun = self.staged != Found::Nothing;
        Ok(match self.found {
            Found::Other => return Err(MoveError::Obstructed(path)),
            Found::Nothing if is_begun => Destination::Resume,
            Found::Nothing => Destination::Empty,
            Found::Directory { inode } if is_begun || self.has(DestinationOwner::PreviousLocation) => {
                Destination::Archive { inode }
            }
            Found::Directory { inode } => Destination::Adopt { inode },
        })
    }

    /// For `--no-copy`, which binds the claims of these namespaces to what is at the path.
    pub fn for_rebinding(&self, namespaces: &[&str]) -> Result<(), MoveError> {
        let path = self.address.server_path(self.path);
        let mut strangers = self.holders.iter().filter(|(_, owner)| *owner == DestinationOwner::OtherVolume);
        // Rule 8. A backup brings the records of earlier claims along, so only volumes in use count.
        let is_own = |holder: &Holder| {
            holder.cluster.is_none() && holder.namespace.as_deref().is_some_and(|it| namespaces.contains(&it))
        };
        if let Some((holder, _)) = strangers.find(|(holder, _)| holder.hold == Hold::Live && !is_own(holder)) {
            return Err(MoveError::Occupied { path, holder: holder.describe() });
        }
        match (self.found, self.staged) {
            (Found::Directory { .. }, _) => Ok(()),
            (Found::Other, _) => Err(MoveError::Obstructed(path)),
            (Found::Nothing, Found::Nothing) => Err(MoveError::NoCopy(path)),
            (Found::Nothing, _) => {
                Err(MoveError::Unfinished { staging: self.address.server_path(&move_paths(self.path)[0]), path })
            }
        }
    }
}

/// What must be done on the new export before it takes the record of data that has no PV.
#[derive(Debug, PartialEq, Eq)]
pub enum Arrival {
    Write,
    /// Rule 23: the volume was archived after somebody had copied it ahead, so a claim could get this stale directory.
    SetAsideFirst(ExportPath),
    /// The new export has later data of the same volume, which must not lose its record.
    Refuse,
}

/// `known` is the record that the new export has under the same name.
pub fn arrival(record: &Record, known: Option<&Record>) -> Arrival {
    match known {
        Some(known) if known.directory() == record.directory() => Arrival::Write,
        Some(known) if known.has_left_its_path() => Arrival::Refuse,
        Some(known) if known.pv_uid != record.pv_uid && !known.is_moved_away => Arrival::Refuse,
        _ if record.state == State::Archived => Arrival::SetAsideFirst(record.path.clone()),
        _ => Arrival::Write,
    }
}

/// What a move does about a snapshot, given what has that ID on the new export.
#[derive(Debug, PartialEq, Eq)]
pub enum SnapshotArrival {
    Copy,
    /// Somebody has copied it ahead, so it needs only its description.
    Accept,
    /// Rule 22: it differs, and becomes an archive first.
    SetAsideFirst {
        inode: u64,
    },
    Obstructed,
}

pub fn snapshot_arrival(found: Found, is_equal: bool) -> SnapshotArrival {
    match found {
        Found::Nothing => SnapshotArrival::Copy,
        Found::Directory { .. } if is_equal => SnapshotArrival::Accept,
        Found::Directory { inode } => SnapshotArrival::SetAsideFirst { inode },
        Found::Other => SnapshotArrival::Obstructed,
    }
}

/// One side of a move that copies nothing.
#[derive(Clone, Copy, Debug)]
pub struct Side {
    pub has_files: bool,
    /// Its record says that a move has taken the volume away from there.
    pub is_moved_away: bool,
}

/// Fails if `--no-copy` would leave a volume's real data behind, and otherwise gives the plan its warning, if any.
/// `source` is absent if that export cannot be read.
pub fn judge_copy(path: String, copy: Side, source: Option<Side>) -> Result<Option<String>, MoveError> {
    match source.filter(|source| source.has_files && !source.is_moved_away) {
        Some(_) if !copy.has_files => Err(MoveError::EmptyCopy(path)),
        Some(_) if copy.is_moved_away => Err(MoveError::StaleCopy(path)),
        Some(_) => {
            Ok(Some("The old export answers, so without --no-copy that copy would be brought up to date.".into()))
        }
        None if !copy.has_files => Ok(Some(format!("{path} is empty, so the claim starts with no data."))),
        None => Ok(copy.is_moved_away.then(|| format!("{path} is the old copy that an earlier move left behind."))),
    }
}

#[cfg(test)]
mod tests {
    use super::{DestinationOwner::*, *};
    use crate::model::{
        fixtures::{address, archive, holder, path, record, volume},
        moving::group::Item,
    };

    #[test]
    fn only_a_record_that_the_old_export_has_too_shows_a_copy() {
        let moving = Volume { uid: "now".into(), ..volume("a", None) };
        let inner = Record { pv: "inner".into(), ..archive("a/b") };
        let group = Group {
            top: path("a"),
            items: vec![Item::Volume(moving.into(), path("a")), Item::Recorded(inner.clone().into())],
        };
        let own = |uid: &str| Record { pv_uid: uid.into(), ..record("a") };
        let cases = [
            (own("now"), CopyOfSource),
            (inner.clone(), CopyOfSource),
            (own(""), PreviousLocation),
            (own("earlier"), PreviousLocation),
            (own("now").in_state(State::Retained), PreviousLocation),
            (Record { pv: "other".into(), is_moved_away: true, ..record("a") }, PreviousLocation),
            (Record { pv: "other".into(), ..own("now") }, OtherVolume),
            (Record { pv: "earlier".into(), ..own("").in_state(State::Retained) }, PreviousLocation),
            (Record { pv: "earlier".into(), claim: None, ..own("").in_state(State::Retained) }, OtherVolume),
            (Record { pv_uid: "other".into(), ..inner }, OtherVolume),
        ];
        for (number, (record, expected)) in cases.into_iter().enumerate() {
            assert_eq!(owner(&record, &group), expected, "case {number}");
        }
    }

    #[test]
    fn a_copy_that_is_empty_or_stale_is_taken_only_if_nothing_better_is_known() {
        let [data, empty, stale] = [(true, false), (false, false), (true, true)]
            .map(|(has_files, is_moved_away)| Side { has_files, is_moved_away });
        let warns = |copy, former| judge_copy(String::new(), copy, former).map(|note| note.is_some()).ok();
        assert_eq!([empty, stale, data].map(|copy| warns(copy, Some(data))), [None, None, Some(true)]);
        for former in [None, Some(empty), Some(stale)] {
            assert_eq!([empty, stale, data].map(|copy| warns(copy, former)), [Some(true), Some(true), Some(false)]);
        }
    }

    #[test]
    fn an_archive_takes_the_record_only_of_its_own_older_copy() {
        let aside = || Arrival::SetAsideFirst(path("a"));
        let cases = [
            (archive("a"), None, aside()),
            (archive("a"), Some(archive("a")), Arrival::Write),
            (archive("a"), Some(record("a").in_state(State::Retained)), aside()),
            (archive("a"), Some(Record { pv_uid: "later".into(), ..record("a") }), Arrival::Refuse),
            (record("a"), Some(archive("a")), Arrival::Refuse),
            (record("a"), None, Arrival::Write),
        ];
        for (number, (record, known, expected)) in cases.into_iter().enumerate() {
            assert_eq!(arrival(&record, known.as_ref()), expected, "case {number}");
        }
    }

    #[test]
    fn a_snapshot_that_is_there_already_is_never_erased() {
        assert_eq!(snapshot_arrival(THERE, true), SnapshotArrival::Accept);
        assert_eq!(snapshot_arrival(THERE, false), SnapshotArrival::SetAsideFirst { inode: 1 });
    }

    const THERE: Found = Found::Directory { inode: 1 };

    fn decide<T>(
        found: Found,
        staged: Found,
        holders: &[(&str, DestinationOwner)],
        decide: fn(&DestinationFacts) -> T,
    ) -> T {
        let holders: Vec<_> = holders.iter().map(|(at, owner)| (holder(Hold::Live, at), *owner)).collect();
        decide(&DestinationFacts { address: &address(), path: &path("a/b"), found, staged, holders: &holders })
    }

    #[test]
    fn a_directory_that_a_pv_has_named_is_never_copied_into() {
        let adopt = Some(Destination::Adopt { inode: 1 });
        let archive = Some(Destination::Archive { inode: 1 });
        let cases: [(_, _, &[_], _); 12] = [
            (Found::Nothing, Found::Nothing, &[], Some(Destination::Empty)),
            (Found::Nothing, THERE, &[], Some(Destination::Resume)),
            (THERE, Found::Nothing, &[], adopt),
            (THERE, Found::Nothing, &[("a/b", CopyOfSource)], adopt),
            (THERE, Found::Nothing, &[("a", CopyOfSource), ("a/b/c", CopyOfSource)], adopt),
            (THERE, THERE, &[("a/b", CopyOfSource)], archive),
            (THERE, Found::Nothing, &[("a/b", CopyOfSource), ("a/b/c", PreviousLocation)], archive),
            (THERE, Found::Nothing, &[("a", PreviousLocation)], None),
            (THERE, Found::Nothing, &[("a/b", OtherVolume)], None),
            (THERE, Found::Nothing, &[("a/b/c", OtherVolume)], None),
            (Found::Nothing, Found::Nothing, &[("a", OtherVolume)], None),
            (Found::Other, Found::Nothing, &[], None),
        ];
        for (number, (found, staged, holders, expected)) in cases.into_iter().enumerate() {
            assert_eq!(decide(found, staged, holders, |facts| facts.for_copying().ok()), expected, "case {number}");
        }
    }

    #[test]
    fn without_a_copy_a_claim_gets_only_a_finished_directory_that_is_no_strangers() {
        let refusal = |found, staged, holders: &[_]| {
            decide(found, staged, holders, |facts| facts.for_rebinding(&["other"]).err())
        };
        assert_eq!(refusal(THERE, THERE, &[("a/b", PreviousLocation)]), None);
        assert!(matches!(refusal(THERE, Found::Nothing, &[("a/b", OtherVolume)]), Some(MoveError::Occupied { .. })));
        assert!(matches!(refusal(Found::Nothing, THERE, &[]), Some(MoveError::Unfinished { .. })));
        assert!(matches!(refusal(Found::Nothing, Found::Nothing, &[]), Some(MoveError::NoCopy(_))));
    }
}
