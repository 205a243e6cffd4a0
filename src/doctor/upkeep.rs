//! Reads from the records whether the work that nobody waits for gets done: scans, expiry and erasing.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

use super::{
    facts::{Tally, Upkeep},
    patience::Budget,
    sight::ExamineRequest,
};
use crate::{
    export::{Export, FsError},
    model::records::{
        age::{LONGEST_WATCH, Seen, time_left},
        file::RecordFile,
        record::{Record, State},
    },
};

/// Rule 17 puts an expiry off for some hours after each change of leader.
const GRACE: SignedDuration = SignedDuration::from_hours(24);

fn is_overdue(record: &Record, retentions: &BTreeMap<String, Duration>, now: Timestamp) -> bool {
    let retention = retentions.get(&*record.spec.class).copied();
    let seen = Seen { at_all: LONGEST_WATCH, as_leader: LONGEST_WATCH };
    let is_old = record.released_at.is_some_and(|at| now.duration_since(at) > GRACE);
    is_old && time_left(record, retention, now - GRACE, seen) == Some(Duration::ZERO)
}

/// It keeps no record, since it shares the pod's memory with the controller.
pub fn upkeep(export: &Export, question: &ExamineRequest, budget: Budget) -> Result<Upkeep, FsError> {
    let now = Timestamp::now();
    let upkeep = Mutex::new(Upkeep::default());
    let count = |tally: &mut Tally, record: &Record| {
        tally.count += 1;
        tally.example.get_or_insert_with(|| (record.id(), export.server_path(&record.directory())));
    };
    for cluster in question.clusters.iter().map(|cluster| Arc::from(&**cluster)) {
        let Some(folder) = export.record_folder(&cluster)? else { continue };
        folder.visit(
            |_, _| true,
            |key| {
                budget.check()?;
                let file = folder.read(key)?.map(|raw| RecordFile::decode(key, &raw.bytes));
                let Some(RecordFile::Record(record)) = file else { return Ok(()) };
                let upkeep = &mut *upkeep.lock();
                match record.state {
                    _ if !question.is_ours(&cluster, &record.provisioner) => {}
                    State::Live => upkeep.usage.extend(record.usage.map(|usage| (record.pv, usage))),
                    State::Leftover => count(&mut upkeep.leftovers, &record),
                    _ if is_overdue(&record, &question.retentions, now) => count(&mut upkeep.overdue, &record),
                    _ => {}
                }
                Ok(())
            },
        )?;
    }
    Ok(upkeep.into_inner())
}
