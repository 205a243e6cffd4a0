//! Rule 10 for a job that its caller waits for: it has a thread of its own, and stops when the caller does.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use super::handle::Store;
use crate::{
    export::{Comparison, Export, FsError, Pace, Progress, Surveyed, Threads, WriteGate},
    model::{
        paths::{export_path::ExportPath, found::Found},
        quota::amount::Amount,
        snapshots::snapshot::Snapshot,
    },
};

const PAUSE: Duration = Duration::from_millis(50);

pub(super) struct CancelOnDrop(pub Arc<AtomicBool>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// Runs `work` behind `gate`, which also closes when the future is dropped.
pub(super) async fn run<T: Send + 'static>(
    export: &Export,
    gate: &WriteGate,
    progress: &Arc<Progress>,
    work: impl FnOnce(&Export, &Progress) -> Result<T, FsError> + Send + 'static,
) -> Result<T, FsError> {
    let cancel = CancelOnDrop(Arc::default());
    let is_cancelled = cancel.0.clone();
    let export = export.behind(gate.and(move || !is_cancelled.load(SeqCst)));
    let progress = progress.clone();
    Threads::background(1).run(move || work(&export, &progress)).await
}

impl Store {
    /// Starts once no earlier job can still write in `staging`. `reads_another`: the job may hang with another export.
    pub(super) async fn run_in<T: Send + 'static>(
        &self,
        staging: &ExportPath,
        reads_another: bool,
        progress: &Arc<Progress>,
        work: impl FnOnce(&Export, &Progress) -> Result<T, FsError> + Send + 'static,
    ) -> Result<T, FsError> {
        let alone = loop {
            match self.stagings.add_alone(staging.clone()) {
                Some(alone) => break alone,
                None => tokio::time::sleep(PAUSE).await,
            }
        };
        let export = &self.mount.export;
        let gate = if reads_another { export.gate().unawaited() } else { export.gate().clone() };
        let work = move |export: &Export, progress: &Progress| {
            let _alone = alone;
            work(export, progress)
        };
        run(export, &gate, progress, work).await
    }

    /// Erases a directory that we filled ourselves.
    pub async fn clear(&self, staging: &ExportPath) -> Result<(), FsError> {
        let path = staging.clone();
        self.run_in(staging, false, &Arc::default(), move |export, _| export.clear(&path)).await
    }

    /// How `copy` differs from the directory `source` of the export `from`.
    pub async fn compare(
        &self,
        copy: &ExportPath,
        from: &Export,
        source: &ExportPath,
        progress: &Arc<Progress>,
    ) -> Result<Comparison, FsError> {
        let (copy, from, source) = (copy.clone(), from.clone(), source.clone());
        let compare = move |export: &Export, progress: &Progress| {
            export.compare(&copy, &from.behind(export.gate().clone()), &source, progress)
        };
        run(&self.mount.export, &self.mount.export.gate().unawaited(), progress, compare).await
    }

    pub async fn check_complete(&self, snapshot: &Snapshot, progress: &Arc<Progress>) -> Result<(), FsError> {
        let (tree, least) = (snapshot.tree(), snapshot.least_contents());
        let check = move |export: &Export, progress: &Progress| export.check_complete(&tree, least, progress);
        run(&self.mount.export, self.mount.export.gate(), progress, check).await
    }

    pub async fn survey_for_backup(&self, tree: &ExportPath) -> Result<Surveyed, FsError> {
        let tree = tree.clone();
        run(&self.mount.export, self.mount.export.gate(), &Arc::default(), move |export, _| {
            export.survey_for_backup(&tree)
        })
        .await
    }

    pub async fn has_changed_within(&self, directory: ExportPath, time: Duration) -> Result<bool, FsError> {
        let look = move |export: &Export, _: &Progress| export.has_changed_within(&directory, time);
        run(&self.mount.export, self.mount.export.gate(), &Arc::default(), look).await
    }

    /// What a directory takes now, which is nothing if there is none.
    pub async fn size_of(&self, directory: &ExportPath, progress: &Arc<Progress>) -> Result<Amount, FsError> {
        let directory = directory.clone();
        let measure = move |export: &Export, progress: &Progress| match export.find(&directory)? {
            Found::Directory { .. } => Ok(export.measure(&directory, Pace::Urgent, progress)?.into()),
            Found::Nothing | Found::Other => Ok(Amount::default()),
        };
        run(&self.mount.export, self.mount.export.gate(), progress, measure).await
    }
}
