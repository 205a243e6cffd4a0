//! The rows that commands list. Their fields are those of `-o json`, which scripts rely on.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::records::record::Usage;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct VolumeRow {
    /// Set if `archives delete` can name it.
    pub id: Option<String>,
    pub state: String,
    pub namespace: Option<String>,
    pub claim: Option<String>,
    pub class: Option<String>,
    pub volume: Option<Arc<str>>,
    /// Set for a volume of another cluster.
    pub cluster: Option<Arc<str>>,
    /// As `server:/path`.
    pub export: String,
    pub path: String,
    pub requested_bytes: Option<u64>,
    #[serde(flatten)]
    pub used: Used,
    pub created_at: Option<Timestamp>,
    /// What deleting its claim would do, and why. Only a volume with a PV has this.
    pub on_delete: Option<String>,
    /// The same in one word.
    pub fate: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ArchiveRow {
    pub id: String,
    pub namespace: Option<String>,
    pub claim: Option<String>,
    pub class: Option<String>,
    pub volume: Option<String>,
    pub export: String,
    pub path: String,
    pub cluster: Option<Arc<str>>,
    pub recorded: bool,
    pub proof: bool,
    #[serde(flatten)]
    pub used: Used,
    pub archived_at: Option<Timestamp>,
    /// At the earliest, since a longer retention on the live class applies.
    pub expires_at: Option<Timestamp>,
}

/// A directory that `archives delete` or `archives prune` has looked at.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DeletionRow {
    pub id: String,
    pub kind: String,
    pub namespace: Option<String>,
    pub claim: Option<String>,
    pub export: String,
    pub path: String,
    pub used_bytes: Option<u64>,
    pub released_at: Option<Timestamp>,
    /// Why it is not erased, and what to do about that.
    pub refusal: Option<String>,
    /// The doubt that `--force` overrides.
    pub forced: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Used {
    pub used_bytes: Option<u64>,
    pub used_inodes: Option<u64>,
    pub partial: bool,
    pub measured_at: Option<Timestamp>,
}

impl From<Option<Usage>> for Used {
    fn from(usage: Option<Usage>) -> Self {
        Self {
            used_bytes: usage.map(|usage| usage.bytes),
            used_inodes: usage.map(|usage| usage.inodes),
            partial: usage.is_some_and(|usage| usage.partial),
            measured_at: usage.map(|usage| usage.measured_at),
        }
    }
}
