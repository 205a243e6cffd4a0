//! Rule 9: work on equal or nested paths is done one at a time.

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::model::paths::export_path::ExportPath;

#[derive(Default)]
pub struct PathLocks {
    held: Mutex<Vec<ExportPath>>,
    released: Notify,
}

/// Operations that rename or erase take this as an argument, so that they cannot be called without the lock.
pub struct PathGuard<'a> {
    locks: &'a PathLocks,
    paths: Vec<ExportPath>,
    /// The generation of the record cache when the lock was taken.
    pub(super) generation: u64,
}

/// Nothing is ever done to the root, so it keeps no other path waiting.
fn clash(a: &ExportPath, b: &ExportPath) -> bool {
    a.is_root() == b.is_root() && a.may_overlap(b)
}

impl PathLocks {
    /// Takes all paths at once, so that no two callers can wait for each other.
    pub async fn lock(&self, paths: impl IntoIterator<Item = ExportPath>) -> PathGuard<'_> {
        let paths: Vec<_> = paths.into_iter().collect();
        loop {
            let released = self.released.notified();
            {
                let mut held = self.held.lock();
                if !held.iter().any(|taken| paths.iter().any(|path| clash(taken, path))) {
                    held.extend(paths.iter().cloned());
                    return PathGuard { locks: self, paths, generation: 0 };
                }
            }
            released.await;
        }
    }
}

impl PathGuard<'_> {
    pub fn covers(&self, path: &ExportPath) -> bool {
        self.paths.contains(path)
    }
}

impl Drop for PathGuard<'_> {
    fn drop(&mut self) {
        self.locks.held.lock().retain(|taken| !self.paths.contains(taken));
        self.locks.released.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::model::fixtures::path;

    #[test]
    fn only_equal_and_nested_paths_wait() {
        let locks = PathLocks::default();
        let is_free = |text| locks.lock([path(text)]).now_or_never().is_some();
        let held = locks.lock([path("a/b")]).now_or_never();
        assert_eq!(["a", "A/B", "a/b/c", "a/bc", ""].map(is_free), [false, false, false, true, true]);
        drop(held);
        assert!(is_free("a"));
    }
}
