//! The rows of `archives`. Each is made when the command is ready for it, since there may be 100,000.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use super::{
    inventory::{CALLS_AT_ONCE, Inventory},
    measure::measure,
};
use crate::model::{
    commands::{
        protocol::{Listing, Reply},
        rows::ArchiveRow,
    },
    error::ReconcileError,
    paths::{
        export_path::ExportPath,
        names::{self, ARCHIVED, archived_volume},
    },
    records::{
        age::earliest_expiry,
        record::{Record, State},
    },
};
use crate::{cluster::events::Events, controller::replies::Replies};

fn of_record(record: &Record) -> ArchiveRow {
    ArchiveRow {
        id: record.id(),
        namespace: record.namespace().map(str::to_owned),
        claim: record.claim_name().map(str::to_owned),
        class: Some(record.spec.class.to_string()),
        volume: Some(record.pv.to_string()),
        cluster: Some(record.cluster.clone()),
        recorded: true,
        proof: record.has_proof(),
        stale: record.is_stale_copy(),
        used: record.usage.into(),
        archived_at: record.released_at,
        expires_at: earliest_expiry(record, Timestamp::now()),
        ..ArchiveRow::default()
    }
}

fn of_stray(path: &ExportPath) -> ArchiveRow {
    let volume = archived_volume(path.name()).map(str::to_owned);
    ArchiveRow { id: names::id("", path), volume, ..ArchiveRow::default() }
}

/// The archives of every cluster, by namespace, claim and date.
pub fn recorded(inventory: Inventory<'_>, namespace: Option<&str>) -> Vec<Arc<Record>> {
    let is_wanted =
        |record: &Record| record.state == State::Archived && (namespace.is_none() || record.namespace() == namespace);
    let mut records = inventory.store.records.select(is_wanted);
    records.sort_by(|a, b| {
        (a.namespace(), a.claim_name(), a.released_at).cmp(&(b.namespace(), b.claim_name(), b.released_at))
    });
    records
}

pub async fn list(
    inventory: Inventory<'_>,
    events: Option<&Events>,
    listing: &Listing,
    replies: &Replies,
) -> Result<(), ReconcileError> {
    let store = inventory.store;
    let send = async |row: ArchiveRow, directory: &ExportPath, record: Option<&Record>| {
        let used = if listing.measure {
            measure(inventory, events, directory, record, replies).await.into()
        } else {
            row.used
        };
        let row = ArchiveRow { export: inventory.export(), path: store.server_path(directory), used, ..row };
        replies.send(Reply::Archive(Box::new(row))).await;
    };
    let records = recorded(inventory, listing.namespace.as_deref());
    let look = async |record: Arc<Record>| inventory.exists(&record).await.map(|exists| exists.then_some(record));
    let mut existing = stream::iter(records).map(look).buffered(CALLS_AT_ONCE);
    while let Some(record) = existing.try_next().await?.filter(|_| !replies.is_unheard()) {
        if let Some(record) = record {
            send(of_record(&record), &record.directory(), Some(&record)).await;
        }
    }
    if listing.namespace.is_none() {
        let mut strays = inventory.strays(Vec::new()).await?;
        strays.sort();
        for stray in strays.iter().filter(|stray| stray.name().starts_with(ARCHIVED) && !replies.is_unheard()) {
            send(of_stray(stray), stray, None).await;
        }
    }
    Ok(())
}
