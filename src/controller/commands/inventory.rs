//! What is on one export, as the caches of the cluster and the records have it.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use crate::{
    controller::{mounts::MountedExport, view::ClusterView},
    export::{Export, FsError},
    model::{
        commands::{protocol::ExportSummary, rows::OnExport},
        paths::{export_path::ExportPath, found::Found},
        reclaim::deletion::Deletable,
        records::record::Record,
        space::Space,
    },
    store::handle::Store,
};

/// How many calls one command has in flight. The rest of the store's threads stay free for claims.
pub const CALLS_AT_ONCE: usize = 8;
/// The work that a command does on the main thread at a stretch, since the Lease is renewed there.
const RECORDS_AT_A_STRETCH: usize = 1000;

#[derive(Clone, Copy)]
pub struct Inventory<'a> {
    pub view: &'a ClusterView,
    pub store: &'a Store,
}

impl<'a> Inventory<'a> {
    pub fn of(export: &'a MountedExport) -> Self {
        Self { view: &export.view, store: export.store() }
    }

    pub(super) async fn refresh(&self) -> Result<ExportSummary, FsError> {
        let status = self.store.mount.run(Export::inspect).await?;
        self.store.records.refresh().await?;
        Ok(ExportSummary {
            name: self.view.export.name.clone(),
            address: self.view.address().clone(),
            space: Space::reported(status.size, status.free),
        })
    }

    pub(super) fn export(&self) -> OnExport {
        (&*self.view.export).into()
    }

    pub(super) async fn exists(&self, record: &Record) -> Result<bool, FsError> {
        Ok(self.store.mount.find(&record.directory()).await? != Found::Nothing)
    }

    /// The directories of all PVs.
    pub(super) fn held_by_volumes(&self) -> Vec<ExportPath> {
        self.view.cache.volumes(|_| true).iter().filter_map(|volume| self.view.held_by(volume).cloned()).collect()
    }

    /// The directories that neither a record nor one of `explained` accounts for.
    pub(super) async fn strays(&self, explained: Vec<ExportPath>) -> Result<Vec<ExportPath>, FsError> {
        let records = self.store.records.select(|_| true);
        let mut known = BTreeSet::from_iter(explained);
        known.extend(self.view.identity.exports.inside(self.view.export.id).map(|(_, folder)| folder));
        let list = move |export: &Export| {
            known.extend(records.into_iter().map(|record| record.directory()));
            export.strays(&known)
        };
        self.store.mount.run(list).await
    }

    /// The directories that have these IDs.
    pub(super) async fn with_ids(&self, ids: &[String]) -> Result<Vec<Deletable>, FsError> {
        let wanted: HashSet<_> = ids.iter().collect();
        let mut missing = wanted.clone();
        let mut found = Vec::new();
        let records: Vec<Arc<Record>> = self.store.records.select(|_| true);
        for stretch in records.chunks(RECORDS_AT_A_STRETCH) {
            for target in stretch.iter().filter_map(Deletable::recorded) {
                let id = target.id();
                missing.remove(&id);
                found.extend(wanted.contains(&id).then_some(target));
            }
            tokio::task::yield_now().await;
        }
        // `archives` finds its strays by the records alone, and `volumes` by the PVs too.
        for explained in [Vec::new(), self.held_by_volumes()] {
            if !missing.is_empty() {
                let strays = self.strays(explained).await?;
                found.extend(strays.iter().filter_map(Deletable::unrecorded).filter(|it| missing.remove(&it.id())));
            }
        }
        Ok(found)
    }
}
