//! Tells whether somebody else has changed a folder of records, without listing it.
//!
//! Our own writes change the folder's stamp too. So the stamp is compared only while we write nothing, and is taken
//! anew when our last write ends. A change during our writes is missed here, and found by the periodic sweep.

use std::time::{Duration, Instant};

use crate::export::ChangeStamp;

/// A server's clock may be this coarse, so a folder can change again within this time and keep its stamp.
const CLOCK_TICK: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct FolderChanges {
    stamp: Option<ChangeStamp>,
    writers: usize,
    /// When we noticed a change that a listing may not have seen in full yet.
    changed_at: Option<Instant>,
}

impl FolderChanges {
    /// `stamp` looks at the folder. A look that fails counts as a change.
    fn compare(&mut self, stamp: impl FnOnce() -> Option<ChangeStamp>, now: Instant) {
        if self.writers == 0 {
            let stamp = stamp();
            if stamp.is_none() || stamp != self.stamp {
                self.stamp = stamp;
                self.changed_at = Some(now);
            }
        }
    }

    pub fn begin_write(&mut self, stamp: impl FnOnce() -> Option<ChangeStamp>, now: Instant) {
        self.compare(stamp, now);
        self.writers += 1;
    }

    pub fn end_write(&mut self, stamp: impl FnOnce() -> Option<ChangeStamp>) {
        self.writers = self.writers.saturating_sub(1);
        if self.writers == 0 {
            self.stamp = stamp();
        }
    }

    pub fn needs_listing(&mut self, stamp: impl FnOnce() -> Option<ChangeStamp>, now: Instant) -> bool {
        self.compare(stamp, now);
        self.changed_at.is_some()
    }

    /// Notes a whole listing that began at this time.
    pub fn listed(&mut self, began_at: Instant) {
        self.changed_at.take_if(|changed_at| began_at > *changed_at + CLOCK_TICK);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stamp(inode: u64) -> impl FnOnce() -> Option<ChangeStamp> {
        let mut stamp = ChangeStamp::default();
        stamp.inode = inode;
        move || Some(stamp)
    }

    #[test]
    fn only_others_changes_call_for_a_listing_and_until_the_clock_has_ticked() {
        let start = Instant::now();
        let later = start + 2 * CLOCK_TICK;
        let mut folder = FolderChanges::default();
        assert!(folder.needs_listing(stamp(1), start));
        folder.listed(start);
        assert!(folder.needs_listing(stamp(1), later));
        folder.listed(later);

        folder.begin_write(stamp(1), later);
        assert!(!folder.needs_listing(stamp(2), later));
        folder.end_write(stamp(2));
        assert!(!folder.needs_listing(stamp(2), later));

        // Another's change is not hidden by a write of ours that follows it.
        folder.begin_write(stamp(3), later);
        folder.end_write(stamp(4));
        assert!(folder.needs_listing(stamp(4), later));
    }
}
