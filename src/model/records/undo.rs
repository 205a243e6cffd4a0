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
    match record.source {
        Some(DataSource::Copied { inode } | DataSource::Restoring { inode, .. }) if is_at_path(inode) && is_shared => {
            UndoAction::Save(Record { proof: Proof::Shared, ..ended(State::Retained) })
        }
        Some(DataSource::Copied { inode }) if is_at_path(inode) => {
            UndoAction::Archive { inode, archived: ended(State::Archived) }
        }
        Some(DataSource::Restoring { inode, ref archive }) => {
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
