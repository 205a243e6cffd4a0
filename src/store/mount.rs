//! Rule 10: calls the export on a bounded number of threads, so that a hung server stalls nothing else.

use crate::{
    export::{Export, FsError, Threads, WriteGate},
    model::paths::{export_path::ExportPath, found::Found},
};

const THREADS: usize = 32;

#[derive(Clone)]
pub struct Mount {
    pub export: Export,
    threads: Threads,
}

impl Mount {
    pub fn new(export: Export) -> Self {
        Self { export, threads: Threads::new(THREADS) }
    }

    /// The same mount and threads, able to write while the gate is open.
    pub fn behind(&self, gate: WriteGate) -> Self {
        Self { export: self.export.behind(gate), threads: self.threads.clone() }
    }

    pub async fn run<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Export) -> Result<T, FsError> + Send + 'static,
    ) -> Result<T, FsError> {
        let export = self.export.clone();
        self.threads.run(move || call(&export)).await
    }

    pub async fn find(&self, path: &ExportPath) -> Result<Found, FsError> {
        let path = path.clone();
        self.run(move |export| export.find(&path)).await
    }
}
