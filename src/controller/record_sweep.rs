//! Nothing reports a change that is made on the server, so each record is looked at now and then.

use std::time::Duration;

use tokio::time::sleep;

use super::{queues::Queues, view::ClusterView};
use crate::{model::records::record::Record, store::handle::Store, telemetry::health::Health};

const PAUSE: Duration = Duration::from_secs(30);
/// Added for each record, so that many archives put no more load on the server than a few.
const PAUSE_PER_RECORD: Duration = Duration::from_millis(50);

pub async fn sweep_records(view: &ClusterView, store: &Store, queues: &Queues, health: &Health) {
    let records = &store.records;
    loop {
        health.well().await;
        if let Err(error) = if records.cache.is_trusted() { records.refresh().await } else { records.load().await } {
            tracing::warn!(cause = %error, "cannot read the records");
        }
        let mut pause = PAUSE;
        let has_volume = |record: &Record| view.cache.volume(&record.pv).is_some();
        let is_due = |record: &Record| view.identity.owns_record(record) && (record.is_moved() || !has_volume(record));
        for record in records.cache.select(is_due) {
            if has_volume(&record) {
                queues.volumes.add(record.pv.clone());
            } else {
                queues.records.add(record.key());
            }
            pause += PAUSE_PER_RECORD;
        }
        records.cache.unsaved().into_iter().for_each(|key| queues.records.add(key));
        sleep(pause).await;
    }
}
