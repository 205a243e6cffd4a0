//! Undoes a volume that never got its PV. A PV may yet have come and gone unseen, so data at its path is never erased.

use jiff::Timestamp;

use super::term::Term;
use crate::{
    export::Erased,
    model::{
        error::ReconcileError,
        kubernetes::objects::ReclaimPolicy,
        paths::{found::Found, names::copy_path},
        provision::error::CloneError,
        records::{
            proof::Proof,
            record::{DataSource, Record, State},
        },
    },
};

impl Term {
    /// The caller holds the lock on the record's path.
    pub(super) async fn abandon(&self, record: &Record) -> Result<(), ReconcileError> {
        let path = &record.path;
        if matches!(record.source, Some(DataSource::Copying | DataSource::Copied { .. })) {
            self.clear_copy(record).await?;
        }
        let found = self.find(path).await?;
        let is_alone = !self.holders(path, &record.pv).await?.iter().any(|holder| holder.is_at_or_inside(path));
        let ended = |state| Record { state, source: None, released_at: Some(Timestamp::now()), ..record.clone() };
        let is_at_path = |inode: &u64| found == Found::Directory { inode: *inode };
        let outcome = match &record.source {
            Some(DataSource::Copied { inode } | DataSource::Restoring { inode, .. })
                if is_at_path(inode) && !is_alone =>
            {
                Some(Record { proof: Proof::Shared, ..ended(State::Retained) })
            }
            Some(DataSource::Copied { inode }) if is_at_path(inode) => {
                let location = Some(self.archive(path, *inode, &record.pv).await?);
                Some(Record { location, ..ended(State::Archived) })
            }
            Some(DataSource::Restoring { inode, archive }) => {
                if is_at_path(inode) {
                    self.rename(path, *inode, &archive.directory()).await?;
                }
                self.record_again(archive, *inode, record.spec.reclaim_policy).await?;
                None
            }
            None if matches!(found, Found::Directory { .. }) && !path.is_root() => {
                let is_sole = record.proof == Proof::Sole && is_alone;
                let is_removed = is_sole && self.remove_if_empty(path).await?;
                let may_hold_its_data = is_sole || record.spec.reclaim_policy != ReclaimPolicy::Delete;
                (!is_removed && may_hold_its_data).then(|| ended(State::Retained))
            }
            _ => None,
        };
        match outcome {
            Some(record) => Ok(self.keep(record).await?),
            None => Ok(self.forget(&record.key()).await?),
        }
    }

    async fn clear_copy(&self, record: &Record) -> Result<(), ReconcileError> {
        let erased = match self.copies.cancel(&record.pv) {
            true => self.erase(record, &copy_path(&record.path, &record.pv)).await?,
            false => None,
        };
        match erased {
            Some(Erased::Wholly) => {}
            Some(Erased::Partly(what)) => tracing::warn!(what, "cannot remove all of an unfinished copy"),
            Some(Erased::Busy(_)) | None => return Err(CloneError::EarlierCopy.into()),
        }
        Ok(())
    }

    async fn record_again(&self, archive: &Record, inode: u64, policy: ReclaimPolicy) -> Result<(), ReconcileError> {
        if self.find(&archive.directory()).await? == (Found::Directory { inode }) {
            // Had a Retain PV come and gone, its data must not expire.
            let least = if policy == ReclaimPolicy::Delete { Proof::Sole } else { Proof::None };
            let known = self.ledger.get(&archive.key());
            let archive = known.as_deref().unwrap_or(archive);
            self.keep(Record { proof: archive.proof.max(least), ..archive.clone() }).await?;
            self.records.add(archive.key());
        }
        Ok(())
    }
}
