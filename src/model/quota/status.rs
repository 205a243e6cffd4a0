//! The one file in which the quota agent answers. `docs/records.md` describes the format.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    amount::Amount,
    unfit::{Filesystem, Unfit},
    wish::{WishKey, top_folder},
};
use crate::model::paths::export_path::ExportPath;

const VERSION: u32 = 1;
pub const HEARTBEAT: Duration = Duration::from_secs(60);
/// An agent whose status is older than this has stopped.
pub const SILENCE: Duration = Duration::from_secs(150);
/// Keeps the file small enough to be read, whatever has been forged.
const MAX_REFUSALS: usize = 10_000;

/// Why the agent leaves a directory as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
pub enum Refusal {
    #[error("the agent cannot read what the provisioner asks for")]
    Unreadable,
    #[error("the agent finds no directory there, or another one than the provisioner sees")]
    NotFound,
    #[error("it is in the administrator's own project {0}")]
    InAdministratorsProject(u32),
    #[error("it is inside a directory that has a limit")]
    Nested,
    #[error("a directory inside it is in another project, {0}")]
    HasOtherProject(u32),
    #[error("it holds {used}, and its size allows {limit}")]
    TooLarge { used: Amount, limit: Amount },
    #[error("it has folders that are nested too deeply")]
    TooDeep,
    #[error("every project id in the agent's range is in use")]
    NoFreeId,
    #[error("{0}")]
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// `uncounted` files could not be put in the project, such as those with a hard link outside it.
    Granted {
        uncounted: u64,
    },
    /// The directory's files are being put in its project.
    Counting,
    Refused(Box<Refusal>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    version: u32,
    /// By the server's clock.
    pub written_at: Timestamp,
    pub is_stopped: bool,
    /// Set if it enforces project quotas. Otherwise `unfit` is.
    pub filesystem: Option<Filesystem>,
    pub unfit: Option<Unfit>,
    granted: BTreeSet<WishKey>,
    uncounted: BTreeMap<WishKey, u64>,
    counting: BTreeSet<WishKey>,
    refused: BTreeMap<WishKey, Refusal>,
}

pub fn status_file() -> ExportPath {
    top_folder().child("status.json")
}

impl Status {
    pub fn new<'a>(
        fitness: &Result<Filesystem, Unfit>,
        answers: impl Iterator<Item = (&'a WishKey, &'a Answer)>,
        now: Timestamp,
    ) -> Self {
        let filesystem = fitness.as_ref().ok().copied();
        let mut status =
            Self { version: VERSION, written_at: now, filesystem, unfit: fitness.clone().err(), ..Self::default() };
        for (key, answer) in answers {
            match answer {
                Answer::Granted { uncounted } => {
                    status.granted.insert(*key);
                    status.uncounted.extend((*uncounted > 0).then_some((*key, *uncounted)));
                }
                Answer::Counting => _ = status.counting.insert(*key),
                Answer::Refused(_) if status.refused.len() >= MAX_REFUSALS => {}
                Answer::Refused(refusal) => _ = status.refused.insert(*key, Refusal::clone(refusal)),
            }
        }
        status
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let is_sound =
            |status: &Self| status.version == VERSION && status.filesystem.is_some() != status.unfit.is_some();
        serde_json::from_slice(bytes).ok().filter(is_sound)
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }

    pub fn answer(&self, key: &WishKey) -> Option<Answer> {
        if self.granted.contains(key) {
            return Some(Answer::Granted { uncounted: self.uncounted.get(key).copied().unwrap_or(0) });
        }
        self.counting
            .get(key)
            .map(|_| Answer::Counting)
            .or(self.refused.get(key).map(|refusal| Answer::Refused(refusal.clone().into())))
    }

    /// How old it is by a clock that may not be the server's.
    pub fn age(&self, now: Timestamp) -> Duration {
        now.duration_since(self.written_at).unsigned_abs()
    }
}
