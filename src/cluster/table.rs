//! The newest known state of each object of one kind, whether a watch or a reply to our own write told it.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

/// How many deleted objects are remembered: enough to outlast the lag between a watch and a reply.
const TOMBSTONES: usize = 1024;

/// Which state of which object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Version {
    /// A hash of the UID.
    pub uid: u64,
    pub number: u64,
}

struct Entry<T> {
    value: Arc<T>,
    version: Version,
    /// The number of the latest list that had begun when the object was last seen.
    listing: u32,
}

pub struct Table<T> {
    /// A tree, since a hash table holds two copies of itself while it grows.
    entries: BTreeMap<Arc<str>, Entry<T>>,
    listing: u32,
    tombstones: VecDeque<u64>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), listing: 0, tombstones: VecDeque::new() }
    }
}

impl<T> Table<T> {
    pub fn get(&self, key: &str) -> Option<Arc<T>> {
        self.entries.get(key).map(|entry| entry.value.clone())
    }

    pub fn select(&self, wanted: impl Fn(&T) -> bool) -> Vec<Arc<T>> {
        self.entries.values().filter(|entry| wanted(&entry.value)).map(|entry| entry.value.clone()).collect()
    }

    /// Returns false, and changes nothing, if a later state or the deletion of the object is known.
    pub fn put(&mut self, key: Arc<str>, version: Version, value: Arc<T>) -> bool {
        // A new list is believed even if its numbers are lower, as after a restore of etcd.
        let is_newer = |known: &Entry<T>| known.listing == self.listing && known.version.number > version.number;
        if self.tombstones.contains(&version.uid) || self.entries.get(&key).is_some_and(is_newer) {
            return false;
        }
        self.entries.insert(key, Entry { value, version, listing: self.listing });
        true
    }

    pub fn remove(&mut self, key: &str, uid: u64) -> Option<Arc<T>> {
        self.tombstones.truncate(TOMBSTONES);
        self.tombstones.push_front(uid);
        self.entries.get(key).filter(|entry| entry.version.uid == uid)?;
        self.entries.remove(key).map(|entry| entry.value)
    }

    pub fn begin_list(&mut self) {
        self.listing = self.listing.wrapping_add(1);
        self.tombstones.clear();
    }

    /// Removes and returns what the list lacked.
    pub fn end_list(&mut self) -> Vec<Arc<T>> {
        self.entries.extract_if(.., |_, entry| entry.listing != self.listing).map(|(_, entry)| entry.value).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn put(table: &mut Table<u64>, uid: u64, number: u64) -> bool {
        table.put("pv".into(), Version { uid, number }, Arc::new(number))
    }

    #[test]
    fn a_lagging_watch_undoes_neither_our_write_nor_a_deletion() {
        let mut table = Table::default();
        assert!(put(&mut table, 1, 20) && !put(&mut table, 1, 10));
        assert!(table.remove("pv", 1).is_some() && !put(&mut table, 1, 30));
        assert!(put(&mut table, 2, 40) && table.remove("pv", 1).is_none());
        assert_eq!(table.get("pv").as_deref(), Some(&40));
    }

    #[test]
    fn a_list_replaces_what_was_known_before_it() {
        let mut table = Table::default();
        put(&mut table, 1, 20);
        table.begin_list();
        assert!(put(&mut table, 1, 10) && table.end_list().is_empty());
        table.begin_list();
        assert_eq!((table.end_list().len(), table.get("pv")), (1, None));
    }
}
