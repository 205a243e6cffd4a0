//! Measures one directory for `--measure`, and keeps the command informed meanwhile.

use std::{
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::time::timeout;

use super::replies::Replies;
use crate::{
    export::{Pace, Progress},
    model::{commands::protocol::Reply, paths::export_path::ExportPath, records::record::Usage},
    store::handle::Store,
};

const REPORT_PAUSE: Duration = Duration::from_millis(500);

/// A failure is told to the command, and costs only this figure.
pub async fn measure(store: &Store, directory: &ExportPath, replies: &Replies) -> Option<Usage> {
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
