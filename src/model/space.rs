//! How full the export is, and when that calls for a scan of its volumes.

use std::{cmp::Reverse, sync::Arc};

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::error::{Explain, Retry};

/// Servers stop writes a little before they report no space at all.
const FULL_BELOW_BYTES: u64 = 1 << 20;
const VOLUMES_NAMED: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Space {
    pub size: u64,
    pub free: u64,
}

impl Space {
    /// Absent if the server reports no size.
    pub fn reported(size: u64, free: u64) -> Option<Self> {
        (size > 0).then_some(Self { size, free })
    }

    pub fn is_full(self) -> bool {
        self.free < FULL_BELOW_BYTES
    }

    /// What is left after a copy of this size.
    pub fn after(self, needed: u64) -> Result<Self, NoRoom> {
        Ok(Self { free: self.free.checked_sub(needed).ok_or(NoRoom { needed, free: self.free })?, ..self })
    }

    pub fn is_low(self) -> bool {
        self.free < self.size / 10
    }
}

/// A copy that would not fit.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the copy needs {}, and the export has {} free for it", ByteSize(*.needed), ByteSize(*.free))]
pub struct NoRoom {
    pub needed: u64,
    pub free: u64,
}

impl Explain for NoRoom {
    fn fix(&self) -> Option<String> {
        Some("Free space with `nfs-provisioner archives delete` or `snapshots delete`, or enlarge the export".into())
    }

    fn retry(&self) -> Retry {
        Retry::AfterChange
    }
}

/// Calls for a scan when less than a tenth is free, and again each time that the free space has halved.
#[derive(Default)]
pub struct FillingWatch {
    /// The most that has been free since the last such scan.
    most_free: Option<u64>,
}

impl FillingWatch {
    pub fn calls_for_scan(&mut self, space: Space) -> bool {
        let has_halved = |most| space.free <= most / 2 && most > 0 && (most >= FULL_BELOW_BYTES || space.free == 0);
        let is_due = space.is_low() && self.most_free.is_none_or(has_halved);
        let most_free = if is_due { space.free } else { self.most_free.unwrap_or(0).max(space.free) };
        self.most_free = space.is_low().then_some(most_free);
        is_due
    }
}

/// A volume's use at two scans. One that was never scanned counts as empty before.
pub struct Growth {
    /// `namespace/name`.
    pub claim: Arc<str>,
    pub before: u64,
    pub now: u64,
}

impl Growth {
    pub fn bytes(&self) -> u64 {
        self.now.saturating_sub(self.before)
    }

    pub fn describe(&self) -> String {
        match self.bytes() {
            0 => format!("{} holds {}", self.claim, ByteSize(self.now)),
            grown => format!("{} grew by {} to {}", self.claim, ByteSize(grown), ByteSize(self.now)),
        }
    }
}

/// The volumes that have grown most, or else the largest.
pub fn culprits(mut volumes: Vec<Growth>) -> Vec<Growth> {
    let weight: fn(&Growth) -> u64 = if volumes.iter().any(|it| it.bytes() > 0) { Growth::bytes } else { |it| it.now };
    volumes.sort_by_key(|volume| Reverse(weight(volume)));
    let most = volumes.first().map_or(0, weight);
    volumes.into_iter().take(VOLUMES_NAMED).filter(|volume| weight(volume) >= (most / 10).max(1)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filling_export_is_scanned_a_few_times_and_not_without_end() {
        let mut watch = FillingWatch::default();
        let steps = [
            (500, false),
            (99, true),
            (60, false),
            (49, true),
            (90, false),
            (45, true),
            (0, true),
            (0, false),
            (200, false),
            (0, true),
        ];
        for (mebibytes, expected) in steps {
            assert_eq!(
                watch.calls_for_scan(Space { size: 1000 << 20, free: mebibytes << 20 }),
                expected,
                "{mebibytes}"
            );
        }
    }

    #[test]
    fn those_who_grew_are_named_before_those_who_are_large() {
        let named = |volumes: &[(&str, u64, u64)]| {
            let volumes = volumes.iter().map(|&(claim, before, now)| Growth { claim: claim.into(), before, now });
            culprits(volumes.collect()).iter().map(|it| it.claim.to_string()).collect::<Vec<_>>()
        };
        assert_eq!(named(&[("large", 9000, 9001), ("fast", 0, 500), ("faster", 10, 900)]), ["faster", "fast"]);
        assert_eq!(named(&[("small", 5, 5), ("large", 9000, 8000), ("empty", 0, 0)]), ["large"]);
    }
}
