//! Lets callers that wait together share one request, without giving any of them an answer older than its call.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

/// When the last read began, and what it gave. Its lock is held while the next one is under way.
type LastRead<T> = Arc<tokio::sync::Mutex<Option<(Instant, T)>>>;

pub struct SharedReads<T>(Mutex<HashMap<String, LastRead<T>>>);

impl<T> Default for SharedReads<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> SharedReads<T> {
    /// The outcome of a read of `name` that began after this call: another caller's, or else `read`.
    pub async fn read(&self, name: &str, read: impl Future<Output = T>) -> T {
        self.read_within(name, Duration::ZERO, read).await
    }

    /// As `read`, for a caller that accepts one that began up to `age` before its call.
    pub async fn read_within(&self, name: &str, age: Duration, read: impl Future<Output = T>) -> T {
        let is_recent = |last: &LastRead<T>| {
            last.try_lock().is_ok_and(|last| last.as_ref().is_some_and(|(began_at, _)| began_at.elapsed() < age))
        };
        let asked_at = Instant::now();
        let last = {
            let mut by_name = self.0.lock();
            by_name.retain(|_, last| Arc::strong_count(last) > 1 || is_recent(last));
            by_name.entry(name.to_owned()).or_default().clone()
        };
        let mut last = last.lock().await;
        if let Some((_, outcome)) = last.as_ref().filter(|(began_at, _)| *began_at + age > asked_at) {
            return outcome.clone();
        }
        let began_at = Instant::now();
        let outcome = read.await;
        *last = Some((began_at, outcome.clone()));
        outcome
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures::future::join_all;

    use super::*;

    #[test]
    fn callers_share_only_a_read_of_their_name_that_began_after_they_asked() {
        let reads = SharedReads::default();
        let begun = Cell::new(0);
        let numbered_read = || async {
            let number = begun.replace(begun.get() + 1);
            tokio::time::sleep(Duration::from_millis(1)).await;
            number
        };
        let callers = join_all(["a", "a", "a", "b"].map(|name| reads.read(name, numbered_read())));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        assert_eq!(runtime.block_on(callers), [0, 2, 2, 1]);
    }
}
