//! The rows that commands list. Their fields are those of `-o json`, which scripts rely on.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{
    csi::disk::VolumeMode, cut_over::check::PodRef, error::Explain, paths::exports::NamedExport,
    quota::enforcement::Enforcement, records::record::Usage,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct OnExport {
    /// As `server:/path`.
    #[serde(rename = "export")]
    pub address: String,
    #[serde(rename = "exportName")]
    pub name: String,
}

impl From<&NamedExport> for OnExport {
    fn from(export: &NamedExport) -> Self {
        Self { address: export.address.to_string(), name: export.name.to_string() }
    }
}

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
    #[serde(flatten)]
    pub export: OnExport,
    pub path: String,
    pub requested_bytes: Option<u64>,
    #[serde(flatten)]
    pub used: Used,
    pub created_at: Option<Timestamp>,
    /// Of its newest snapshot, of any kind.
    pub last_snapshot_at: Option<Timestamp>,
    /// Of its oldest scheduled one.
    pub first_snapshot_at: Option<Timestamp>,
    /// Set if a schedule covers it.
    pub snapshot_every: Option<String>,
    /// Of its newest backup, of any kind.
    pub last_backup_at: Option<Timestamp>,
    /// Set if a schedule of backups covers it.
    pub backup_every: Option<String>,
    /// The ID of the snapshot that it only reads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reads_snapshot: Option<String>,
    /// What deleting its claim would do, and why. Only a volume with a PV has this.
    pub on_delete: Option<String>,
    /// The same in one word.
    pub fate: Option<String>,
    /// Only a volume of the node plugin has this, and only a disk has the next two.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_mode: Option<VolumeMode>,
    /// Only a volume that has a limit, or should have one, has this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<Limit>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Limit {
    pub enforced: bool,
    pub bytes: Option<u64>,
    pub inodes: Option<u64>,
    pub nearly_full: bool,
    /// The server counts the volume's usage, so that figure is current.
    pub counts_usage: bool,
    /// Why it is not enforced, and what to do about that.
    pub reason: Option<String>,
}

impl Limit {
    pub fn of(enforcement: &Enforcement) -> Option<Self> {
        match enforcement {
            Enforcement::Off => None,
            Enforcement::Failing(error) => Some(Self { reason: Some(error.explain().to_string()), ..Self::default() }),
            Enforcement::InForce(in_force) => Some(Self {
                enforced: in_force.root.check().is_ok(),
                bytes: Some(in_force.limit.bytes),
                inodes: Some(in_force.limit.inodes),
                nearly_full: in_force.nearly_full().is_some(),
                // `statfs` shows no more than the limit, which root can pass on ext4.
                counts_usage: in_force.used.is_some_and(|used| used.bytes < in_force.limit.bytes),
                reason: in_force.root.check().err().map(|error| error.explain().to_string()),
            }),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ArchiveRow {
    pub id: String,
    pub namespace: Option<String>,
    pub claim: Option<String>,
    pub class: Option<String>,
    pub volume: Option<String>,
    #[serde(flatten)]
    pub export: OnExport,
    pub path: String,
    pub cluster: Option<Arc<str>>,
    pub recorded: bool,
    pub proof: bool,
    /// A move or a restore has left it behind, so only its ID restores it.
    pub stale: bool,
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
    #[serde(flatten)]
    pub export: OnExport,
    pub path: String,
    pub used_bytes: Option<u64>,
    pub released_at: Option<Timestamp>,
    /// Why it is not erased, and what to do about that.
    pub refusal: Option<String>,
    /// The doubt that `--force` overrides.
    pub forced: Option<String>,
    /// A move has left it behind.
    pub stale: bool,
    /// The number of snapshots that are erased with it.
    pub snapshots: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SnapshotRow {
    pub id: String,
    pub namespace: String,
    pub claim: String,
    pub volume: String,
    pub cluster: String,
    /// `scheduled`, `manual`, `volumesnapshot`, `backup`, `unrecorded` or `unknown`.
    pub kind: String,
    #[serde(flatten)]
    pub export: OnExport,
    pub path: String,
    pub taken_at: Option<Timestamp>,
    pub files: Option<u64>,
    /// The size of what a restore would give.
    pub size_bytes: Option<u64>,
    /// At most this much is freed by deleting it.
    pub own_bytes: Option<u64>,
    /// The volume changed while it was taken, so its files may be of different moments.
    pub source_changed: bool,
    pub warnings: Vec<String>,
    /// A move has left it behind.
    pub stale: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct BackupRow {
    pub id: String,
    pub namespace: String,
    pub claim: String,
    pub volume: String,
    pub site: String,
    /// The first PV that has had this data under this claim name.
    pub lineage: String,
    /// `scheduled` or `manual`.
    pub kind: String,
    pub taken_at: Timestamp,
    pub files: u64,
    pub size_bytes: u64,
    pub source_changed: bool,
    pub warnings: Vec<String>,
    /// The ID by which restic knows its files. An empty volume has none.
    pub restic_snapshot: Option<String>,
}

/// One thing that `restore`, `move`, `adopt`, or a command below `snapshots` or `backups`, would do.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Step {
    /// It changes if the step comes to mean something else.
    pub key: String,
    /// The claims or IDs that it is about.
    pub subjects: Vec<String>,
    /// The ID of the snapshot that it takes, or of the archive that it moves.
    pub id: Option<String>,
    /// Absent if there is nothing to do.
    pub action: Option<String>,
    pub notes: Vec<String>,
    /// The pods that it evicts.
    pub pods: Vec<PodRef>,
    /// Why it cannot be done, and what to do about that.
    pub refusal: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy: Option<Transfer>,
}

/// What a step of `move` copies.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Transfer {
    /// As in `move --status`.
    pub kind: String,
    pub from: OnExport,
    pub to: OnExport,
    pub size_bytes: u64,
    /// The part of that which the new export does not have yet.
    pub needed_bytes: u64,
    /// What the new export has free before the first step.
    pub free_bytes: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MoveStatus {
    /// The address of the export `default`.
    pub export: String,
    /// The address and the name of the export that this is about.
    #[serde(rename = "formerExport")]
    pub address: String,
    pub name: String,
    /// Where the chart's values describe it.
    pub chart_key: String,
    /// No PV names it, no other cluster has a live volume on it, no cut-over is open, and `left` is complete.
    pub can_be_turned_off: bool,
    /// Why what is on it could not be listed.
    pub unseen: Option<String>,
    pub left: Vec<UnmovedRow>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct UnmovedRow {
    /// `volume`, `archive`, `snapshot`, `retained`, `leftover`, `unrecorded` or `file`.
    pub kind: String,
    pub namespace: Option<String>,
    pub claim: Option<String>,
    pub volume: Option<String>,
    /// `waiting`, `moving`, `begun`, `uncompared`, `changed` or `foreign`.
    pub state: String,
    pub path: String,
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
