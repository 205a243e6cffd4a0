//! Finds records by directory or by claim, so that no claim and no reclaim takes longer beside many archives.

use std::{cmp::Ordering, collections::BTreeSet, sync::Arc};

use crate::model::{
    kubernetes::objects::ClaimRef,
    paths::{export_path::ExportPath, index::PathIndex},
    records::record::{Record, State},
};

/// Sorts by namespace, claim name and key. It is as small as a pointer, which matters with 100,000 of them.
#[derive(Clone, Default)]
struct Indexed(Arc<Record>);

impl Indexed {
    fn sort_key(&self) -> (Option<(&str, &str)>, &str, &str) {
        let claim = self.0.claim.as_ref().map(|claim| (&*claim.namespace, &*claim.name));
        (claim, &self.0.pv, &self.0.cluster)
    }

    fn first_of(namespace: &str, name: &str) -> Self {
        let claim = ClaimRef { namespace: namespace.into(), name: name.into(), ..ClaimRef::default() };
        Self(Arc::new(Record { claim: Some(Arc::new(claim)), ..Record::default() }))
    }
}

impl Ord for Indexed {
    fn cmp(&self, other: &Self) -> Ordering {
        self.sort_key().cmp(&other.sort_key())
    }
}

impl PartialOrd for Indexed {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Indexed {
    fn eq(&self, other: &Self) -> bool {
        self.sort_key() == other.sort_key()
    }
}

impl Eq for Indexed {}

#[derive(Default)]
pub struct RecordIndex {
    by_claim: BTreeSet<Indexed>,
    by_directory: PathIndex<Indexed>,
    /// The archives and leftovers whose old path another volume can have.
    by_old_path: PathIndex<Indexed>,
    creating: BTreeSet<Indexed>,
}

/// A name that ends in its PV's is not given out again.
fn reusable_path(record: &Record) -> Option<ExportPath> {
    (record.has_left_its_path() && !record.path.name().ends_with(&*record.pv)).then(|| record.path.clone())
}

impl RecordIndex {
    pub fn insert(&mut self, record: &Arc<Record>) {
        let indexed = Indexed(record.clone());
        self.by_directory.relocate(&indexed, None, Some(record.directory()));
        self.by_old_path.relocate(&indexed, None, reusable_path(record));
        if record.state == State::Creating {
            self.creating.insert(indexed.clone());
        }
        self.by_claim.insert(indexed);
    }

    pub fn remove(&mut self, record: &Arc<Record>) {
        let indexed = Indexed(record.clone());
        self.by_directory.relocate(&indexed, Some(record.directory()), None);
        self.by_old_path.relocate(&indexed, reusable_path(record), None);
        self.creating.remove(&indexed);
        self.by_claim.remove(&indexed);
    }

    pub fn len(&self) -> usize {
        self.by_claim.len()
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Record>> {
        self.by_claim.iter().map(|indexed| &indexed.0)
    }

    pub fn creating(&self) -> impl Iterator<Item = &Arc<Record>> {
        self.creating.iter().map(|indexed| &indexed.0)
    }

    /// The records whose data is at, above or inside a path.
    pub fn near(&self, path: &ExportPath) -> Vec<Arc<Record>> {
        self.by_directory.related(path).into_iter().map(|indexed| indexed.0).collect()
    }

    /// The records whose data was at, above or inside a path before it was renamed.
    pub fn once_near(&self, path: &ExportPath) -> Vec<Arc<Record>> {
        self.by_old_path.related(path).into_iter().map(|indexed| indexed.0).collect()
    }

    /// The records of a namespace in the order of their claims' names, from this name on.
    pub fn starting_at_claim(&self, namespace: &str, name: &str) -> impl Iterator<Item = &Arc<Record>> {
        let records = self.by_claim.range(Indexed::first_of(namespace, name)..).map(|indexed| &indexed.0);
        records.take_while(move |record| record.namespace() == Some(namespace))
    }
}
