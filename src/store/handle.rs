//! The parts of a store, and the two calls by which a volume's directory leaves its path.

use std::sync::Arc;

use super::{
    arrivals::Arrivals,
    catalog::Catalog,
    jobs::Jobs,
    limits::Limits,
    locks::{PathGuard, PathLocks},
    mount::Mount,
    notice::Notifier,
    pins::Pins,
    records::Records,
    registry::Registry,
};
use crate::{
    export::{Copied, Erased, Export, FsError, WriteGate},
    model::{
        error::ReconcileError,
        kubernetes::identity::Identity,
        paths::{export_path::ExportPath, exports::NamedExport, names::is_for_erasing},
        reclaim::{error::ReclaimError, step::spare_sources},
    },
};

const ERASES_AT_ONCE: usize = 8;
const COPIES_AT_ONCE: usize = 4;

pub struct Store {
    pub export: Arc<NamedExport>,
    pub mount: Mount,
    pub records: Records,
    locks: PathLocks,
    pub erases: Jobs<Erased>,
    pub copies: Jobs<Copied>,
    pub snapshots: Catalog,
    pub limits: Limits,
    pub arrivals: Arrivals,
    pub pins: Pins,
    /// Rule 15: the directories that a snapshot, a restore or a move reads, each with the claim that this is for.
    /// None of those goes on after a restart, so no record needs to say it.
    pub sources: Registry<(ExportPath, Arc<str>)>,
    /// The folders into which backups are being restored.
    pub(super) fetches: Registry<ExportPath>,
    /// The directories that a long job writes in.
    pub(super) stagings: Registry<ExportPath>,
    pub(super) notifier: Notifier,
}

impl Store {
    /// A store that cannot write, for a standby or a command.
    pub fn read_only(identity: Arc<Identity>, named: Arc<NamedExport>, export: Export) -> Self {
        let mount = Mount::new(export);
        let records = Records::new(identity, mount.clone());
        Self::assemble(named, mount, records, WriteGate::new(|| false), Notifier::default())
    }

    /// The store of one leadership. It shares the record cache and the threads, and has its own locks and jobs.
    pub fn for_leader(&self, gate: WriteGate, notifier: Notifier) -> Self {
        let mount = self.mount.behind(gate.clone());
        let records = self.records.for_leader(mount.clone(), notifier.clone());
        Self::assemble(self.export.clone(), mount, records, gate, notifier)
    }

    fn assemble(export: Arc<NamedExport>, mount: Mount, records: Records, gate: WriteGate, notifier: Notifier) -> Self {
        Self {
            erases: Jobs::new(mount.export.clone(), gate.clone(), ERASES_AT_ONCE),
            copies: Jobs::new(mount.export.clone(), gate, COPIES_AT_ONCE),
            locks: PathLocks::default(),
            snapshots: Catalog::new(mount.clone(), records.identity().clone(), notifier.clone()),
            limits: Limits::new(mount.clone()),
            arrivals: Arrivals::new(mount.clone(), records.identity().clone()),
            pins: Pins::new(mount.clone()),
            export,
            sources: Registry::default(),
            fetches: Registry::default(),
            stagings: Registry::default(),
            mount,
            records,
            notifier,
        }
    }

    /// Waits until nobody else works at, above or inside these paths.
    pub async fn lock(&self, paths: impl IntoIterator<Item = ExportPath>) -> PathGuard<'_> {
        let mut guard = self.locks.lock(paths).await;
        guard.generation = self.records.cache().generation();
        guard
    }

    pub fn server_path(&self, path: &ExportPath) -> String {
        self.mount.export.server_path(path)
    }

    /// Moves the directory with this inode, and replaces nothing.
    pub(super) async fn rename(
        &self,
        guard: &PathGuard<'_>,
        from: &ExportPath,
        inode: u64,
        to: &ExportPath,
    ) -> Result<(), ReconcileError> {
        self.rename_by(Export::rename, guard, from, inode, to).await
    }

    /// Comes before a user's data is renamed for erasing, or erased. The model never asks for that on a draining export.
    pub(super) fn check_may_erase(&self) -> Result<(), ReclaimError> {
        if self.export.is_draining() { Err(ReclaimError::Draining(self.export.to_string())) } else { Ok(()) }
    }

    /// Rules 15 and 24: fails while a volume at or inside this directory is being copied.
    pub fn check_not_being_copied(&self, directory: &ExportPath) -> Result<(), ReclaimError> {
        let is_inside = |source: &ExportPath| directory.folded().contains(&source.folded());
        if let Some(read) = self.sources.find(|(source, _)| is_inside(source)) {
            return Err(ReclaimError::BeingCopied { claim: read.1.clone(), cluster: None });
        }
        let identity = self.records.identity();
        if let Some(pin) = self.pins.select(|pin| pin.holds(directory, identity)).pop() {
            let cluster = (*pin.cluster != *identity.cluster).then(|| pin.cluster.as_str().into());
            return Err(ReclaimError::BeingCopied { claim: pin.claim.key(), cluster });
        }
        spare_sources(self.records.identity(), self.records.cache().index().creating(), |source| {
            is_inside(&source.path)
        })
    }

    pub(super) async fn rename_by<T: Send + 'static>(
        &self,
        rename: fn(&Export, &ExportPath, u64, &ExportPath) -> Result<T, FsError>,
        guard: &PathGuard<'_>,
        from: &ExportPath,
        inode: u64,
        to: &ExportPath,
    ) -> Result<T, ReconcileError> {
        debug_assert!(guard.covers(from) || guard.covers(to));
        if is_for_erasing(to.name()) {
            self.check_may_erase()?;
        }
        self.pins.refresh().await?;
        self.records.check_all_read(guard)?;
        self.check_not_being_copied(from)?;
        tracing::debug!(from = ?from.to_string(), to = ?to.to_string(), "renaming a directory");
        let from = from.clone();
        let to = to.clone();
        Ok(self.mount.run(move |export| rename(export, &from, inode, &to)).await?)
    }

    /// Returns whether the path is free now.
    pub(super) async fn remove_if_empty(
        &self,
        guard: &PathGuard<'_>,
        path: &ExportPath,
    ) -> Result<bool, ReconcileError> {
        self.records.check_all_read(guard)?;
        let path = path.clone();
        Ok(self.mount.run(move |export| export.remove_if_empty(&path)).await?)
    }
}
