//! Waits that have a deadline.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// Long enough for the controller's longest backoff on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn within<T>(limit: Duration, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < limit, "waited {limit:?} in vain for: {what}");
        sleep((start.elapsed() / 8).clamp(Duration::from_millis(15), Duration::from_millis(400)));
    }
}

#[track_caller]
pub fn eventually<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    within(PATIENCE, what, probe)
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// Asserts that something is true now and throughout `period`.
#[track_caller]
pub fn stays(period: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    loop {
        assert!(holds(), "after {:?} this was not true: {what}", start.elapsed());
        if start.elapsed() >= period {
            return;
        }
        sleep(Duration::from_millis(250));
    }
}
