//! A sorted map by `RecordKey` that holds each cluster's id once, and not in each of 100,000 entries.

use std::{collections::BTreeMap, ops::Bound, sync::Arc};

use crate::model::records::record::RecordKey;

pub struct RecordMap<V>(BTreeMap<Arc<str>, BTreeMap<Arc<str>, V>>);

impl<V> RecordMap<V> {
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub fn get(&self, key: &RecordKey) -> Option<&V> {
        self.0.get(&key.cluster)?.get(&key.tag)
    }

    pub fn get_mut(&mut self, key: &RecordKey) -> Option<&mut V> {
        self.0.get_mut(&key.cluster)?.get_mut(&key.tag)
    }

    pub fn insert(&mut self, key: RecordKey, value: V) {
        self.0.entry(key.cluster).or_default().insert(key.tag, value);
    }

    pub fn remove(&mut self, key: &RecordKey) -> Option<V> {
        let of_cluster = self.0.get_mut(&key.cluster)?;
        let removed = of_cluster.remove(&key.tag);
        if of_cluster.is_empty() {
            self.0.remove(&key.cluster);
        }
        removed
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.0.values().flat_map(BTreeMap::values)
    }

    /// Each with the tag of its key.
    pub fn of_cluster(&self, cluster: &str) -> impl Iterator<Item = (&Arc<str>, &V)> {
        self.0.get(cluster).into_iter().flatten()
    }

    pub fn key_after(&self, key: &RecordKey) -> Option<RecordKey> {
        self.0.range(key.cluster.clone()..).find_map(|(cluster, of_cluster)| {
            let start = if *cluster == key.cluster { Bound::Excluded(&*key.tag) } else { Bound::Unbounded };
            let (tag, _) = of_cluster.range::<str, _>((start, Bound::Unbounded)).next()?;
            Some(RecordKey { cluster: cluster.clone(), tag: tag.clone() })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_follow_each_other_across_clusters() {
        let keys = [("a", "y"), ("a", "z"), ("b", "x"), ("c", "x")]
            .map(|(cluster, tag)| RecordKey { cluster: cluster.into(), tag: tag.into() });
        let mut map = RecordMap::new();
        keys.iter().rev().for_each(|key| map.insert(key.clone(), ()));
        let first = map.key_after(&RecordKey::default());
        assert_eq!(Vec::from_iter(std::iter::successors(first, |key| map.key_after(key))), keys);
        map.remove(&keys[2]);
        assert_eq!([&keys[1], &keys[2]].map(|key| map.key_after(key)), [Some(keys[3].clone()), Some(keys[3].clone())]);
    }
}
