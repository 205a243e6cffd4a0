//! What a move does with what it finds at a directory's path on the new export.

use super::{error::MoveError, group::Group};
use crate::model::{
    paths::{address::Address, export_path::ExportPath, found::Found, names::move_paths},
    records::{
        holder::{Hold, Holder},
        record::{Record, State},
    },
};

/// What a holder on the new export is to the data that moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kinship {
    /// Its record was copied from the former export, with its directory.
    Copy,
    /// It is of one of the moving volumes, whose PV has named this directory before.
    EarlierHome,
    Stranger,
}

/// For a record on the new export that no PV there stands for.
pub fn kinship(record: &Record, group: &Group) -> Kinship {
    if let Some((volume, path)) = group.volumes().find(|(volume, _)| volume.name == record.pv && !record.is_moved()) {
        // Each cut-over gives the PV another UID, so a record that was written here cannot have this one.
        let is_copy = record.state == State::Live && record.pv_uid.is(&volume.uid) && record.path == *path;
        return if is_copy { Kinship::Copy } else { Kinship::EarlierHome };
    }
    let is_original =
        |it: &Record| it.key() == record.key() && it.pv_uid == record.pv_uid && it.directory() == record.directory();
    match group.records().any(|other| is_original(other)) {
        true if !record.is_stale || record.is_moved() => Kinship::Copy,
        _ if record.is_stale => Kinship::EarlierHome,
        _ => Kinship::Stranger,
    }
}

pub struct DestinationFacts<'a> {
    pub address: &'a Address,
    pub path: &'a ExportPath,
    pub found: Found,
    /// What is under the move's reserved name.
    pub staged: Found,
    /// Those at, above and inside the path, apart from the PVs that still name the former export.
    pub holders: &'a [(Holder, Kinship)],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    Empty,
    /// An earlier move has begun the copy.
    Resume,
    /// Somebody has copied the data beforehand. Unless the records prove that, nothing in it may be removed.
    Adopt {
        inode: u64,
        is_proven: bool,
    },
    /// What is there is never copied into. It becomes an archive, whole.
    Archive {
        inode: u64,
    },
}

impl Destination {
    /// For the plan.
    pub fn describe(self) -> Option<&'static str> {
        match self {
            Self::Empty => None,
            Self::Resume => Some("An earlier move has begun the copy, and this one goes on with it."),
            Self::Adopt { is_proven: true, .. } => Some("A copy is there already, and is brought up to date."),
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
    fn has(&self, wanted: Kinship) -> bool {
        self.holders.iter().any(|(holder, kinship)| *kinship == wanted && holder.is_at_or_inside(self.path))
    }

    pub fn for_copying(&self) -> Result<Destination, MoveError> {
        let path = self.address.server_path(self.path);
        let is_in_the_way = |(holder, kinship): &&(Holder, Kinship)| {
            *kinship == Kinship::Stranger || (*kinship == Kinship::EarlierHome && holder.is_above(self.path))
        };
        if let Some((holder, _)) = self.holders.iter().find(is_in_the_way) {
            return Err(MoveError::Occupied { path, holder: holder.describe() });
        }
        let is_begun = self.staged != Found::Nothing;
        Ok(match self.found {
            Found::Other => return Err(MoveError::Obstructed(path)),
            Found::Nothing if is_begun => Destination::Resume,
            Found::Nothing => Destination::Empty,
            Found::Directory { inode } if is_begun || self.has(Kinship::EarlierHome) => Destination::Archive { inode },
            Found::Directory { inode } => {
                let is_proof =
                    |(holder, kinship): &(Holder, Kinship)| *kinship == Kinship::Copy && holder.path == *self.path;
                Destination::Adopt { inode, is_proven: self.holders.iter().any(is_proof) }
            }
        })
    }

    /// For `--no-copy`, which binds the claims of these namespaces to what is at the path.
    pub fn for_rebinding(&self, namespaces: &[&str]) -> Result<(), MoveError> {
        let path = self.address.server_path(self.path);
        let mut strangers = self.holders.iter().filter(|(_, kinship)| *kinship == Kinship::Stranger);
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

/// One side of a move that copies nothing.
#[derive(Clone, Copy, Debug)]
pub struct Side {
    pub has_files: bool,
    /// Its record says that a move has taken the volume away from there.
    pub is_stale: bool,
}

/// Fails if `--no-copy` would leave a volume's real data behind, and otherwise gives the plan its warning, if any.
/// `former` is absent if that export cannot be read.
pub fn judge_copy(path: String, copy: Side, former: Option<Side>) -> Result<Option<String>, MoveError> {
    match former.filter(|former| former.has_files && !former.is_stale) {
        Some(_) if !copy.has_files => Err(MoveError::EmptyCopy(path)),
        Some(_) if copy.is_stale => Err(MoveError::StaleCopy(path)),
        Some(_) => {
            Ok(Some("The former export answers, so without --no-copy that copy would be brought up to date.".into()))
        }
        None if !copy.has_files => Ok(Some(format!("{path} is empty, so the claim starts with no data."))),
        None => Ok(copy.is_stale.then(|| format!("{path} is the old copy that an earlier move left behind."))),
    }
}

#[cfg(test)]
mod tests {
    use super::{Kinship::*, *};
    use crate::model::{
        fixtures::{address, archive, holder, path, record, volume},
        kubernetes::objects::Volume,
        moving::group::Item,
    };

    #[test]
    fn only_a_record_that_the_former_export_has_too_shows_a_copy() {
        let moving = Volume { uid: "now".into(), ..volume("a", None) };
        let inner = Record { pv: "inner".into(), ..archive("a/b") };
        let group = Group {
            top: path("a"),
            items: vec![Item::Volume(moving.into(), path("a")), Item::Recorded(inner.clone().into())],
        };
        let own = |uid: &str| Record { pv_uid: uid.into(), ..record("a") };
        let cases = [
            (own("now"), Copy),
            (inner.clone(), Copy),
            (own(""), EarlierHome),
            (own("earlier"), EarlierHome),
            (own("now").in_state(State::Retained), EarlierHome),
            (Record { pv: "other".into(), is_stale: true, ..record("a") }, EarlierHome),
            (Record { pv: "other".into(), ..own("now") }, Stranger),
            (Record { pv_uid: "other".into(), ..inner }, Stranger),
        ];
        for (number, (record, expected)) in cases.into_iter().enumerate() {
            assert_eq!(kinship(&record, &group), expected, "case {number}");
        }
    }

    #[test]
    fn a_copy_that_is_empty_or_stale_is_taken_only_if_nothing_better_is_known() {
        let [data, empty, stale] =
            [(true, false), (false, false), (true, true)].map(|(has_files, is_stale)| Side { has_files, is_stale });
        let warns = |copy, former| judge_copy(String::new(), copy, former).map(|note| note.is_some()).ok();
        assert_eq!([empty, stale, data].map(|copy| warns(copy, Some(data))), [None, None, Some(true)]);
        for former in [None, Some(empty), Some(stale)] {
            assert_eq!([empty, stale, data].map(|copy| warns(copy, former)), [Some(true), Some(true), Some(false)]);
        }
    }

    const THERE: Found = Found::Directory { inode: 1 };

    fn decide<T>(found: Found, staged: Found, holders: &[(&str, Kinship)], decide: fn(&DestinationFacts) -> T) -> T {
        let holders: Vec<_> = holders.iter().map(|(at, kinship)| (holder(Hold::Live, at), *kinship)).collect();
        decide(&DestinationFacts { address: &address(), path: &path("a/b"), found, staged, holders: &holders })
    }

    #[test]
    fn a_directory_that_a_pv_has_named_is_never_copied_into() {
        let adopt = |is_proven| Some(Destination::Adopt { inode: 1, is_proven });
        let archive = Some(Destination::Archive { inode: 1 });
        let cases: [(_, _, &[_], _); 12] = [
            (Found::Nothing, Found::Nothing, &[], Some(Destination::Empty)),
            (Found::Nothing, THERE, &[], Some(Destination::Resume)),
            (THERE, Found::Nothing, &[], adopt(false)),
            (THERE, Found::Nothing, &[("a/b", Copy)], adopt(true)),
            (THERE, Found::Nothing, &[("a", Copy), ("a/b/c", Copy)], adopt(false)),
            (THERE, THERE, &[("a/b", Copy)], archive),
            (THERE, Found::Nothing, &[("a/b", Copy), ("a/b/c", EarlierHome)], archive),
            (THERE, Found::Nothing, &[("a", EarlierHome)], None),
            (THERE, Found::Nothing, &[("a/b", Stranger)], None),
            (THERE, Found::Nothing, &[("a/b/c", Stranger)], None),
            (Found::Nothing, Found::Nothing, &[("a", Stranger)], None),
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
        assert_eq!(refusal(THERE, THERE, &[("a/b", EarlierHome)]), None);
        assert!(matches!(refusal(THERE, Found::Nothing, &[("a/b", Stranger)]), Some(MoveError::Occupied { .. })));
        assert!(matches!(refusal(Found::Nothing, THERE, &[]), Some(MoveError::Unfinished { .. })));
        assert!(matches!(refusal(Found::Nothing, Found::Nothing, &[]), Some(MoveError::NoCopy(_))));
    }
}
