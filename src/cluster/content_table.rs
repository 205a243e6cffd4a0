//! The VolumeSnapshotContents of our driver, in the leader's memory.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use crate::model::snapshots::content::VolumeSnapshotContent;

/// It is `None` inside while the contents are not known.
#[derive(Default)]
pub struct ContentTable(Mutex<Option<HashMap<Arc<str>, VolumeSnapshotContent>>>);

impl ContentTable {
    /// The contents that name this snapshot, if the contents are known.
    pub fn naming(&self, id: &str) -> Option<Vec<VolumeSnapshotContent>> {
        Some(self.0.lock().as_ref()?.values().filter(|content| content.snapshot_id() == id).cloned().collect())
    }

    pub(super) fn forget_all(&self) {
        *self.0.lock() = None;
    }

    /// Returns the names of those that have news.
    pub(super) fn replace(&self, listed: Vec<VolumeSnapshotContent>) -> Vec<Arc<str>> {
        let mut table = self.0.lock();
        let earlier = table.take().unwrap_or_default();
        let has_news =
            |content: &&VolumeSnapshotContent| earlier.get(&content.name).is_none_or(|it| content.has_news_since(it));
        let names = listed.iter().filter(has_news).map(|content| content.name.clone()).collect();
        *table = Some(listed.into_iter().map(|content| (content.name.clone(), content)).collect());
        names
    }

    /// Returns its name if it has news.
    pub(super) fn put(&self, content: VolumeSnapshotContent) -> Option<Arc<str>> {
        let earlier = self.0.lock().as_mut()?.insert(content.name.clone(), content.clone());
        earlier.is_none_or(|earlier| content.has_news_since(&earlier)).then_some(content.name)
    }

    pub(super) fn remove(&self, name: &str) {
        self.0.lock().as_mut().map(|table| table.remove(name));
    }
}
