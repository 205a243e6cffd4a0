//! Limits the replays that run at once, however many sweeps are under way.

use std::sync::{Condvar, Mutex};

/// A replay mostly waits for a lull, so it takes this many to keep two cores busy. More would only starve other tests.
pub const PERMITS: usize = 13;

static IN_USE: Mutex<usize> = Mutex::new(0);
static RELEASED: Condvar = Condvar::new();

pub struct Permit(());

impl Permit {
    pub fn acquire() -> Self {
        *RELEASED.wait_while(IN_USE.lock().unwrap(), |in_use| *in_use == PERMITS).unwrap() += 1;
        Self(())
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        *IN_USE.lock().unwrap() -= 1;
        RELEASED.notify_one();
    }
}
