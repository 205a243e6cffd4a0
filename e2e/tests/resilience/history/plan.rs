//! Which mishaps a history meets. Each begins, lasts for some ordinary steps, and ends.

use std::mem::discriminant;

use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mishap {
    /// Begins with a backup, and ends with its restore.
    ExportRollback(Leader),
    EtcdRollback(Leader),
    FullExport,
    WrongClock(ClockError),
    SourceDeletedMidCopy,
    /// On an export that ignores case, two claims spell one path differently. In the end one is deleted.
    TwoSpellings,
    /// The users of another cluster on the same export take a turn.
    SecondCluster,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Leader {
    Running,
    Stopped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ClockError {
    In1970,
    YearsBehind,
    YearAhead,
}

impl Mishap {
    pub const ALL: [Self; 11] = [
        Self::ExportRollback(Leader::Running),
        Self::ExportRollback(Leader::Stopped),
        Self::EtcdRollback(Leader::Running),
        Self::EtcdRollback(Leader::Stopped),
        Self::FullExport,
        Self::WrongClock(ClockError::In1970),
        Self::WrongClock(ClockError::YearsBehind),
        Self::WrongClock(ClockError::YearAhead),
        Self::SourceDeletedMidCopy,
        Self::TwoSpellings,
        Self::SecondCluster,
    ];

    /// Two mishaps of one kind cannot last at the same time.
    pub fn is_same_kind(self, other: Self) -> bool {
        discriminant(&self) == discriminant(&other)
    }

    /// A cluster knows another's volumes only by their records, so it cannot protect those whose records are lost.
    fn can_lose_records(self) -> bool {
        matches!(self, Self::ExportRollback(_) | Self::EtcdRollback(_) | Self::FullExport)
    }
}

pub struct Plan {
    /// The history goes on past this many steps until every mishap has ended.
    pub steps: usize,
    /// In the order in which they begin.
    pub mishaps: Vec<Mishap>,
}

impl Plan {
    pub fn new(steps: usize, mishaps: &[Mishap]) -> Self {
        Self { steps, mishaps: mishaps.into() }
    }

    pub fn random(steps: usize, mishaps: usize, rng: &mut Rng) -> Self {
        let mut choices = Mishap::ALL.to_vec();
        if rng.u8(..4) == 0 {
            choices.retain(|mishap| !mishap.can_lose_records());
            choices.extend([Mishap::SecondCluster; 3]);
        } else {
            choices.retain(|mishap| *mishap != Mishap::SecondCluster);
        }
        Self { steps, mishaps: std::iter::repeat_with(|| choices[rng.usize(..choices.len())]).take(mishaps).collect() }
    }

    pub fn has(&self, mishap: Mishap) -> bool {
        self.mishaps.contains(&mishap)
    }

    pub fn restores_etcd(&self) -> bool {
        self.mishaps.iter().any(|mishap| matches!(mishap, Mishap::EtcdRollback(_)))
    }
}
