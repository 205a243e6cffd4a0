//! Undoes a volume that never got its PV. A PV may have come and gone unseen, so data at its path is never erased.

use jiff::Timestamp;

use super::{
    proof::Proof,
    record::{DataSource, Record, State},
};
use crate::model::{kubernetes::objects::ReclaimPolicy, paths::found::Found};

#[derive(Debug, PartialEq)]
pub enum UndoAction {
    /// Delete the record, and leave the path alone.
    Delete,
    Save(Record),
    RemoveIfEmpty {
        otherwise: Record,
    },
    /// Archive the finished copy. The record still lacks the archive's location.
    Archive {
        inode: u64,
        archived: Record,
    },
    /// Make the restored directory an archive again.
    PutBack {
        inode: u64,
        is_at_path: bool,
        archive: Record,
    },
}

/// `found` is what is at the record's path. `is_shared`: another volume is at that path or inside it.
pub fn undo_action(record: &Record, found: Found, is_shared: bool, now: Timestamp) -> UndoAction {
    let ended = |state| Record { source: None, released_at: Some(now), ..record.in_state(state) };
    let is_at_path = |inode: u64| found == Found::Directory { inode };
    match record.source.as_deref() {
        Some(&(DataSource::Copied { inode } | DataSource::Restoring { inode, .. }))
            if is_at_path(inode) && is_shared =>
        {
            UndoAction::Save(Record { proof: Proof::Shared, ..ended(State::Retained) })
        }
        Some(&DataSource::Copied { inode }) if is_at_path(inode) => {
            UndoAction::Archive { inode, archived: ended(State::Archived) }
        }
        Some(&DataSource::Restoring { inode, ref archive }) => {
            UndoAction::PutBack { inode, is_at_path: is_at_path(inode), archive: Record::clone(archive) }
        }
        Some(_) => UndoAction::Delete,
        None if !matches!(found, Found::Directory { .. }) || record.path.is_root() => UndoAction::Delete,
        None if record.proof == Proof::Sole && !is_shared => {
            UndoAction::RemoveIfEmpty { otherwise: ended(State::Retained) }
        }
        None if record.spec.reclaim_policy != ReclaimPolicy::Delete => UndoAction::Save(ended(State::Retained)),
        None => UndoAction::Delete,
    }
}

/// The record of an archive whose restore was undone.
pub fn put_back(restoring: &Record, archive: &Record) -> Record {
    // If a Retain PV has come and gone, its data must not expire.
    let at_best = if restoring.spec.reclaim_policy == ReclaimPolicy::Delete { Proof::Sole } else { Proof::None };
    Record { proof: archive.proof.max(at_best), ..archive.clone() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        fixtures::{archive, record},
        kubernetes::objects::VolumeSpec,
    };

    fn creating(source: Option<DataSource>, proof: Proof, reclaim_policy: ReclaimPolicy) -> Record {
        let spec = VolumeSpec { reclaim_policy, ..VolumeSpec::default() }.into();
        Record { source: source.map(Box::new), proof, spec, ..record("a").in_state(State::Creating) }
    }

    #[test]
    fn only_an_empty_directory_of_our_own_making_is_removed() {
        let plain = |proof, policy| creating(None, proof, policy);
        let from = |source| creating(Some(source), Proof::Sole, ReclaimPolicy::Delete);
        let restoring = || from(DataSource::Restoring { inode: 1, archive: Box::new(archive("old")) });
        let cases = [
            // record, the inode at its path, shared, action
            (plain(Proof::Sole, ReclaimPolicy::Delete), Some(1), false, "remove if empty"),
            (plain(Proof::Sole, ReclaimPolicy::Delete), Some(1), true, "delete"),
            (plain(Proof::Sole, ReclaimPolicy::Delete), None, false, "delete"),
            (plain(Proof::None, ReclaimPolicy::Delete), Some(1), false, "delete"),
            (plain(Proof::None, ReclaimPolicy::Retain), Some(1), false, "retain"),
            (from(DataSource::Copying), Some(1), false, "delete"),
            (from(DataSource::Copied { inode: 1 }), Some(1), false, "archive"),
            (from(DataSource::Copied { inode: 1 }), Some(1), true, "retain"),
            (from(DataSource::Copied { inode: 1 }), Some(2), false, "delete"),
            (restoring(), Some(1), false, "rename back"),
            (restoring(), Some(1), true, "retain"),
            (restoring(), Some(2), false, "record again"),
        ];
        for (number, (record, inode, is_shared, expected)) in cases.into_iter().enumerate() {
            let found = inode.map_or(Found::Nothing, |inode| Found::Directory { inode });
            let action = match undo_action(&record, found, is_shared, Timestamp::UNIX_EPOCH) {
                UndoAction::Delete => "delete",
                UndoAction::Save(Record { state: State::Retained, .. }) => "retain",
                UndoAction::Save(_) => "save",
                UndoAction::RemoveIfEmpty { .. } => "remove if empty",
                UndoAction::Archive { .. } => "archive",
                UndoAction::PutBack { is_at_path: true, .. } => "rename back",
                UndoAction::PutBack { .. } => "record again",
            };
            assert_eq!(action, expected, "case {number}");
        }
    }

    #[test]
    fn an_archive_that_a_retain_pv_may_have_used_never_expires() {
        let proof = |policy| put_back(&creating(None, Proof::Sole, policy), &archive("a")).proof;
        assert_eq!([ReclaimPolicy::Delete, ReclaimPolicy::Retain].map(proof), [Proof::Sole, Proof::None]);
    }
}
