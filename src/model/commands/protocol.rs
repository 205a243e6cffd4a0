//! A command sends one request, and gets replies until `Done`, `Failed` or `Unavailable`. Each is one line of JSON.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    files::{InnerPath, Piece, Reading},
    rows::{ArchiveRow, BackupRow, DeletionRow, MoveStatus, SnapshotRow, Step, VolumeRow},
};
use crate::model::{
    cut_over::check::PodRef, error::Explanation, kubernetes::objects::Volume, paths::address::Address,
    records::record::Record, space::Space,
};

/// Enough for the IDs of twice as many records as an export should have.
pub const MAX_REQUEST_BYTES: u64 = 8 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    Status,
    Volumes(Listing),
    Archives(Listing),
    Recover {
        recovery: Recovery,
        export: Option<String>,
    },
    Snapshots(Listing),
    Files(Reading),
    Backups(BackupRequest),
    /// Says what a change would do, in steps.
    Plan(Change),
    /// Carries out the steps with these subjects, if their facts are still the ones that the plan gave.
    Apply {
        change: Change,
        agreed: BTreeMap<String, String>,
    },
    MoveStatus {
        export: Option<String>,
    },
}

/// What is asked of the repository without a plan.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum BackupRequest {
    List { namespace: Option<String> },
    Recover { namespace: Option<String> },
    Init { starts_empty: bool },
    Verify { id: Option<String> },
}

/// Claims are named as `namespace/name`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    DeleteArchives {
        ids: Vec<String>,
        force: bool,
        export: Option<String>,
    },
    /// `now` is the caller's clock, and both clocks must find an archive old.
    Prune {
        namespace: Option<String>,
        older_than: Duration,
        now: Timestamp,
        export: Option<String>,
    },
    CreateSnapshots(Selection),
    DeleteSnapshots {
        ids: Vec<String>,
        namespace: Option<String>,
        export: Option<String>,
    },
    CreateBackups(Selection),
    DeleteBackups {
        ids: Vec<String>,
        namespace: Option<String>,
    },
    PruneBackups {
        namespace: Option<String>,
        older_than: Duration,
        now: Timestamp,
    },
    Restore(RestoreOrder),
    Move(MoveOrder),
    Adopt {
        claims: Selection,
        class: Option<String>,
        downtime: Downtime,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RestoreOrder {
    pub claims: Vec<String>,
    pub from: RestoreFrom,
    /// The export to take the ID from.
    pub export: Option<String>,
    pub only: Option<InnerPath>,
    pub downtime: Downtime,
    pub ignores_owners: bool,
    pub accepts_incomplete: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RestoreFrom {
    /// Of the claim's own namespace, unless one is given.
    Id { namespace: Option<String>, id: String },
    /// The newest snapshot up to a time, which is read in the class's zone. It is the claim's own, unless one is given.
    Time { claim: Option<String>, time: String },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Downtime {
    pub may_restart: bool,
    pub timeout: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Selection {
    /// If there are none, all that `namespace` has, or else all.
    pub claims: Vec<String>,
    pub namespace: Option<String>,
}

impl Selection {
    pub fn includes(&self, namespace: Option<&str>, claim: Option<&str>) -> bool {
        match (&self.claims[..], &self.namespace) {
            ([], None) => true,
            ([], wanted) => wanted.as_deref() == namespace,
            (claims, _) => {
                namespace.zip(claim).is_some_and(|(namespace, claim)| claims.contains(&format!("{namespace}/{claim}")))
            }
        }
    }

    pub fn includes_volume(&self, volume: &Volume) -> bool {
        let claim = volume.claim.as_ref().filter(|_| volume.has_claim());
        self.includes(volume.namespace(), claim.map(|claim| &*claim.name))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MoveTarget {
    /// What is on a draining export goes to its class's, or else to `default`.
    OffDraining,
    Export(String),
    /// It becomes as its class says now.
    Class,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MoveOrder {
    pub claims: Selection,
    /// Only what is on this export.
    pub from: Option<String>,
    pub to: MoveTarget,
    pub with_archives: bool,
    pub copies: bool,
    /// What is not copied comes from each volume's newest backup.
    pub from_backups: bool,
    pub ignores_owners: bool,
    pub downtime: Downtime,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listing {
    pub namespace: Option<String>,
    pub measure: bool,
    pub export: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Recovery {
    Cluster {
        namespace: Option<String>,
        cluster: Option<String>,
        include_retained: bool,
    },
    /// `claim` is `namespace/name`.
    Lost {
        claim: String,
        cluster: Option<String>,
    },
    /// `archive` is an ID or a path, as typed.
    Archive {
        archive: String,
        into: String,
        claim: Option<String>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    /// What keeps this replica from working.
    pub troubles: Vec<String>,
    /// Those of them that hold up only one export.
    #[serde(default)]
    pub unused_exports: Vec<UnusedExport>,
    /// Only a leader that has a repository says this.
    #[serde(default)]
    pub backups: Option<Box<BackupStatus>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BackupStatus {
    /// What keeps the repository from being read, or from being kept up.
    pub trouble: Option<Explanation>,
    /// What was found when data was read back.
    pub damage: Option<Explanation>,
    pub checked_at: Option<Timestamp>,
    pub refuses_deletions: bool,
    /// The number of this site's.
    pub backups: usize,
    /// For each PV that has a schedule: the time since its last backup, and that between two.
    pub ages: BTreeMap<Arc<str>, (Duration, Duration)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnusedExport {
    pub name: Arc<str>,
    /// It is, or may be, the same directory as another export, or lies in or around one.
    pub overlaps: bool,
    pub cause: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExportSummary {
    pub name: Arc<str>,
    pub address: Address,
    pub space: Option<Space>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// With what to tell the administrator.
    Done(String),
    /// It goes on without the command.
    Unfinished,
    Failed(String),
    /// Some of it is done, and the rest is not, for this reason.
    PartlyDone(String),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StepKey {
    /// It tells the step from the others of its command, and has the export in it where that matters.
    pub subject: String,
    /// A digest of what the plan has shown.
    pub facts: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum PlanRow {
    Deletion(Box<DeletionRow>),
    Step(Box<Step>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Status(Status),
    /// Comes before all that is said of an export.
    Export(ExportSummary),
    Volume(Box<VolumeRow>),
    Archive(Box<ArchiveRow>),
    /// A volume for `recover` to print.
    Recovered(Box<Record>),
    Snapshot(Box<SnapshotRow>),
    Backup(Box<BackupRow>),
    File(Piece),
    Planned {
        key: StepKey,
        row: PlanRow,
    },
    /// The command is to evict these pods, with its caller's rights.
    Evict(Vec<PodRef>),
    Finished {
        subject: String,
        outcome: Outcome,
    },
    MoveStatus(Box<MoveStatus>),
    Progress(String),
    /// For people, beside the output.
    Advice(String),
    /// This export does not have what was asked for. Another may.
    NotFound(String),
    Done,
    Failed(String),
    /// The controller cannot answer now, and has done nothing.
    Unavailable(String),
}
