//! Measures one directory for `--measure`, and keeps the command informed meanwhile.

use std::{
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use jiff::Timestamp;
use tokio::time::timeout;

use super::inventory::Inventory;
use crate::{
    cluster::events::Events,
    controller::{replies::Replies, usage::keep},
    export::{Pace, Progress},
    model::{
        commands::protocol::Reply,
        paths::export_path::ExportPath,
        records::record::{Record, State, Usage},
    },
    store::handle::Store,
};

const REPORT_PAUSE: Duration = Duration::from_millis(500);

/// Only the leader has `events`, and only it keeps the figure in the directory's `record`.
pub async fn measure(
    Inventory { view, store }: Inventory<'_>,
    events: Option<&Events>,
    directory: &ExportPath,
    record: Option<&Record>,
    replies: &Replies,
) -> Option<Usage> {
    let started = Timestamp::now();
    let usage = scan(store, directory, replies).await?;
    let is_kept = |record: &&Record| {
        matches!(record.state, State::Live | State::Retained | State::Left | State::Archived)
            && view.identity.owns_record(record)
            && record.directory() == *directory
    };
    if let Some((events, record)) = events.zip(record.filter(is_kept))
        && let Err(error) = keep(view, store, events, record, started, usage).await
    {
        replies.advise(format!("The figure of {} is not kept: {error}.", store.server_path(directory))).await;
    }
    Some(usage)
}

/// A failure is told to the command, and costs only this figure.
async fn scan(store: &Store, directory: &ExportPath, replies: &Replies) -> Option<Usage> {
    let progress = Arc::new(Progress::default());
    let counted = progress.clone();
    let scanned = directory.clone();
    let mut scan = pin!(store.mount.run(move |export| export.measure(&scanned, Pace::Full, &counted)));
    while !replies.is_unheard() {
        match timeout(REPORT_PAUSE, &mut scan).await {
            Ok(Ok(usage)) => return Some(usage),
            Ok(Err(error)) => {
                replies.advise(error.to_string()).await;
                break;
            }
            Err(_) => {
                let files = progress.files.load(Relaxed);
                replies
                    .send(Reply::Progress(format!("Measuring {}: {files} files", store.server_path(directory))))
                    .await;
            }
        }
    }
    None
}
