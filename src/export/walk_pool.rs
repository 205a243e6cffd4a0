//! Visits the entries of a directory on several threads, since each NFS call waits for the network.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
};

use nix::dir::Type;
use parking_lot::Mutex;

use super::dir::{Dir, Entry};

/// The names held at once for each directory.
const PAGE: usize = 256;
/// The files that are worth a thread, as one directory is.
const BATCH: usize = 8;
pub const STACK_BYTES: usize = 4 << 20;
/// Bounds the stack and the descriptors of a walk that cannot flatten its tree.
pub const MAX_DEPTH: usize = 256;

/// Spare threads, shared by all walks of one kind.
pub struct WalkPool(AtomicUsize);

struct Permit<'a>(&'a WalkPool);

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_add(1, Relaxed);
    }
}

impl WalkPool {
    pub const fn new(threads: usize) -> Self {
        Self(AtomicUsize::new(threads))
    }

    fn acquire(&self) -> Option<Permit<'_>> {
        self.0.fetch_update(Relaxed, Relaxed, |spare| spare.checked_sub(1)).ok().map(|_| Permit(self))
    }

    /// Stops at the first error, of the listing (outer) or of a visit (inner).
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
                // Frees its descriptor before going deeper.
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
        let (next, failure) = (AtomicUsize::new(0), Mutex::new(None));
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
                    (acquired < wanted && next.load(Relaxed) + 1 < page.len()).then(|| self.acquire()).flatten()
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
