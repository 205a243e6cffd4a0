//! Finds what lies at, above or inside a path without a scan, in any spelling that a server may accept.

use std::collections::BTreeSet;

use super::export_path::ExportPath;

#[derive(Default)]
pub struct PathIndex<K>(BTreeSet<(ExportPath, K)>);

/// `K::default()` must sort before every other key.
impl<K: Ord + Clone + Default> PathIndex<K> {
    /// Moves `key` from one path to another. The root holds nothing, so it is never indexed.
    pub fn relocate(&mut self, key: &K, from: Option<ExportPath>, to: Option<ExportPath>) {
        if let Some(from) = from {
            self.0.remove(&(from.folded(), key.clone()));
        }
        if let Some(to) = to.filter(|to| !to.is_root()) {
            self.0.insert((to.folded(), key.clone()));
        }
    }

    pub fn related(&self, path: &ExportPath) -> Vec<K> {
        if path.is_root() {
            return Vec::new();
        }
        let path = &path.folded();
        let starting = |start: ExportPath| self.0.range((start, K::default())..);
        let at = |place: ExportPath| starting(place.clone()).take_while(move |(found, _)| *found == place);
        let inside = starting(path.first_inside()).take_while(|(found, _)| path.contains(found));
        at(path.clone()).chain(inside).chain(path.ancestors().flat_map(at)).map(|(_, key)| key.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fixtures::{path, seeded};

    proptest! {
        #![proptest_config(seeded())]
        #[test]
        fn the_index_agrees_with_a_scan(texts in prop::collection::vec("a[aA/0-]{0,4}", 1..30)) {
            let paths: Vec<_> = texts.iter().map(|text| path(text)).collect();
            let mut index = PathIndex::default();
            for (key, place) in paths.iter().enumerate() {
                index.relocate(&key, None, Some(place.clone()));
            }
            let mut found = index.related(&paths[0]);
            found.sort_unstable();
            let scanned: Vec<_> = (0..paths.len()).filter(|&key| paths[0].may_overlap(&paths[key])).collect();
            prop_assert_eq!(found, scanned);
        }
    }
}
