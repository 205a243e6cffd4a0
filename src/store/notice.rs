//! What the store tells the controller of its own accord.

use std::sync::Arc;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::model::{
    paths::export_path::ExportPath,
    records::record::{Record, RecordKey},
};

pub enum Notice {
    CopyEnded(Arc<Record>),
    EraseEnded(Arc<Record>),
    /// The record needs another look, for example because it could not be written.
    RecordDue(RecordKey),
    RecordDeleted(Arc<Record>),
    /// The export had diverged, and all its records have been read again.
    RecordsReread,
    /// This folder of snapshots has something that is to be erased.
    SnapshotRemains(ExportPath),
}

/// A store that only reads has no listener.
#[derive(Clone, Default)]
pub struct Notifier(Option<UnboundedSender<Notice>>);

impl Notifier {
    pub fn channel() -> (Self, UnboundedReceiver<Notice>) {
        let (sender, receiver) = unbounded_channel();
        (Self(Some(sender)), receiver)
    }

    pub fn send(&self, notice: Notice) {
        if let Some(sender) = &self.0 {
            // The listener is gone once leadership has ended.
            drop(sender.send(notice));
        }
    }
}
