//! What becomes of a volume's data under the older provisioner, and under this one.

use serde::Serialize;

use crate::model::{
    kubernetes::{
        identity::Identity,
        objects::{Class, Phase, ReclaimPolicy, Volume},
    },
    paths::{exports::ExportId, found::Found},
    reclaim::fate::{self, Fate, ReclaimFacts},
    records::holder::Holder,
    settings::policy::Policy,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// The PV stays too.
    Kept,
    /// The data stays where it is, and the PV goes.
    Left,
    Archived,
    Erased,
    Recycled,
}

impl Outcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Kept => "kept, with its PV",
            Self::Left => "left in place",
            Self::Archived => "archived",
            Self::Erased => "erased",
            Self::Recycled => "emptied by Kubernetes",
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Outlook {
    pub claim: String,
    pub volume: String,
    /// Its claim is gone already, so the outcome happens as soon as the new provisioner starts.
    pub released: bool,
    pub path: String,
    pub today: Outcome,
    pub after: Outcome,
    pub changed: bool,
    /// `after` in the words of the event that will tell of it.
    pub explanation: String,
}

impl Outlook {
    /// Absent for a PV that has never had a claim. The export is not seen, so each directory is taken to exist.
    pub fn of(identity: &Identity, volume: &Volume, class: Option<&Class>, holders: &[Holder]) -> Option<Self> {
        let claim = volume.bound_claim()?.key().to_string();
        let (today, after, explanation) = match neither_acts(volume) {
            Some(outcome) => (outcome, outcome, outcome.as_str().to_owned()),
            None => {
                let fate = fate::fate(&ReclaimFacts {
                    identity,
                    volume,
                    class,
                    export: ExportId::DEFAULT,
                    record: None,
                    holders,
                    found: Found::Directory { inode: 0 },
                });
                (today(volume, class), outcome(&fate), fate.to_string())
            }
        };
        Some(Self {
            claim,
            volume: volume.name.to_string(),
            released: matches!(volume.phase, Phase::Released | Phase::Failed),
            path: volume.nfs.as_ref().map(|(_, path)| path.to_string()).unwrap_or_default(),
            today,
            after,
            changed: today != after,
            explanation,
        })
    }
}

fn neither_acts(volume: &Volume) -> Option<Outcome> {
    match volume.spec.reclaim_policy {
        ReclaimPolicy::Recycle => Some(Outcome::Recycled),
        _ if volume.is_reclaimable() => None,
        _ if volume.terminating => Some(Outcome::Left),
        _ => Some(Outcome::Kept),
    }
}

fn outcome(fate: &Fate) -> Outcome {
    match fate {
        Fate::Stay(_) => Outcome::Kept,
        Fate::Retain | Fate::Leave(_) | Fate::Missing => Outcome::Left,
        Fate::Archive | Fate::ArchiveInstead(_) => Outcome::Archived,
        Fate::Erase => Outcome::Erased,
    }
}

/// Version 4.0.2 ignores the PV's server, and looks for its path's last name at the root of its own export.
fn today(volume: &Volume, class: Option<&Class>) -> Outcome {
    if volume.held_on(ExportId::DEFAULT).is_none_or(|path| path.names().count() != 1) || volume.nfs.is_none() {
        return Outcome::Left;
    }
    match class.map(Policy::of_incumbent) {
        None => Outcome::Kept,
        Some(Policy::Retain) => Outcome::Left,
        Some(Policy::Archive) => Outcome::Archived,
        Some(Policy::Delete) => Outcome::Erased,
    }
}
