//! Visits the entries of a directory on several threads, since each NFS call waits for the network.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
};

use nix::dir::Type;
use parking_lot::Mutex;

use super::{
    budget::Budget,
    dir::{Dir, Entry},
};

/// The names held at once for each directory.
const PAGE: usize = 256;
/// A thread is worth starting for this many files, or for one directory.
const BATCH: usize = 8;
pub const STACK_BYTES: usize = 4 << 20;

/// Spare threads, shared by all walks of one kind.
pub struct WalkPool(Budget);

impl WalkPool {
    pub const fn new(threads: usize) -> Self {
        Self(Budget::new(threads))
    }

    /// Stops at the first error. The outer result is the listing's, and the inner one a visit's.
    pub fn visit<E: Send>(
        &self,
        dir: &Dir,
        visit: impl Fn(&Entry) -> Result<(), E> + Sync,
    ) -> nix::Result<Result<(), E>> {
        self.visit_these(dir.entries()?, visit)
    }

    pub fn visit_these<E: Send>(
        &self,
        entries: impl Iterator<Item = nix::Result<Entry>>,
        visit: impl Fn(&Entry) -> Result<(), E> + Sync,
    ) -> nix::Result<Result<(), E>> {
        let mut listing = Some(entries);
        while let Some(entries) = &mut listing {
            let page = entries.take(PAGE).collect::<nix::Result<Vec<_>>>()?;
            if page.len() < PAGE {
                // The listing has ended, so its descriptor is freed before the visits go deeper.
                listing = None;
            }
            if let Err(error) = self.share(page, &visit) {
                return Ok(Err(error));
            }
        }
        Ok(Ok(()))
    }

    fn share<E: Send>(&self, page: Vec<Entry>, visit: &(impl Fn(&Entry) -> Result<(), E> + Sync)) -> Result<(), E> {
        let weight = |entry: &Entry| if matches!(entry.kind, Some(Type::File | Type::Symlink)) { 1 } else { BATCH };
        let wanted = (page.iter().map(weight).sum::<usize>() / BATCH).saturating_sub(1);
        let next = AtomicUsize::new(0);
        let failure = Mutex::new(None);
        let step = || {
            let Some(entry) = page.get(next.fetch_add(1, Relaxed)) else { return false };
            if let Err(error) = visit(entry) {
                next.store(page.len(), Relaxed);
                failure.lock().get_or_insert(error);
            }
            true
        };
        thread::scope(|scope| {
            let mut acquired = 0;
            loop {
                while let Some(permit) =
                    (acquired < wanted && next.load(Relaxed) + 1 < page.len()).then(|| self.0.try_acquire()).flatten()
                {
                    acquired += 1;
                    // If no thread can be had, this one does the work.
                    drop(thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || {
                        let _permit = permit;
                        while step() {}
                    }));
                }
                if !step() {
                    break;
                }
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}
