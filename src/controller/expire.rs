//! Erases an archive whose retention has passed.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    erase::still_open,
    queue::{Next, Step},
    term::Term,
};
use crate::{
    export::Erased,
    model::{
        error::ReconcileError,
        kubernetes::objects::Class,
        paths::names::erase_path,
        records::{
            archive::{expires_at, is_wanted_by},
            record::{Record, State},
        },
    },
    telemetry::metrics::Operation,
};

/// The sweep of records brings an archive back before a longer wait would end.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// What to do instead, unless the archive is due.
fn reprieve(record: &Record, class: Option<&Class>) -> Option<Next> {
    let Some(due) = expires_at(record, class) else { return Some(Next::Rest) };
    let left = Duration::try_from(due.duration_since(Timestamp::now())).ok()?;
    Some(Next::After(left.min(LONGEST_WAIT)))
}

impl Term {
    /// The caller holds the lock on the archive.
    pub(super) async fn expire(&self, record: &Record, inode: u64) -> Step {
        if let Some(next) = reprieve(record, self.own_class(&record.spec.class).as_deref()) {
            return Ok(next);
        }
        let archive = record.directory();
        self.refresh_records().await?;
        if self.take_edit(record).await? {
            return Err(ReconcileError::Outdated);
        }
        self.await_all_volumes().await?;
        let class = self.writer.read_class(&record.spec.class).await?.filter(|class| self.identity.owns_class(class));
        if let Some(next) = reprieve(record, class.as_ref()) {
            return Ok(next);
        }
        if self.holders(&archive, &record.pv).await?.iter().any(|holder| holder.is_at_or_inside(&archive)) {
            return Err(ReconcileError::Outdated);
        }
        if !self.cache.claims(|claim| is_wanted_by(record, claim)).is_empty() {
            return Ok(Next::Rest);
        }
        self.rename(&archive, inode, &erase_path(&record.path, &record.pv)).await?;
        self.keep_eventually(Record { state: State::Erasing, ..record.clone() }).await;
        Ok(Next::After(Duration::ZERO))
    }

    pub(super) async fn erase_expired(&self, record: &Record) -> Step {
        let (started, archive) = (Timestamp::now(), record.location.as_ref().map(|location| self.shown(location)));
        match self.erase(record, &record.directory()).await? {
            Some(Erased::Wholly) => {
                self.forget(&record.key()).await?;
                self.count_success(Operation::Expire, started);
                tracing::info!(archive, "erased an expired archive");
            }
            Some(Erased::Partly(what)) => {
                tracing::warn!(
                    archive,
                    what,
                    advice = self.how_to_remove(record),
                    "cannot erase all of an expired archive"
                );
                self.keep(Record { state: State::Leftover, ..record.clone() }).await?;
            }
            Some(Erased::Busy(what)) => return Err(still_open(&what)),
            None => return Ok(Next::After(LONGEST_WAIT)),
        }
        Ok(Next::Rest)
    }
}
