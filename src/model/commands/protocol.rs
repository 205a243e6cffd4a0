//! A command sends one request, and gets replies until `Done`, `Failed` or `Unavailable`. Each is one line of JSON.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::rows::{ArchiveRow, DeletionRow, MoveStatus, SnapshotRow, Step, VolumeRow};
use crate::model::{cut_over::check::PodRef, paths::address::Address, records::record::Record, space::Space};

/// Enough for the IDs of twice as many records as an export should have.
pub const MAX_REQUEST_BYTES: u64 = 8 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    Status,
    Volumes(Listing),
    Archives(Listing),
    Recover(Recovery),
    /// Says what `Delete` would do.
    PlanDelete(Deletion),
    /// Lists the archives that are older. `now` is the caller's clock, and both clocks must find an archive old.
    PlanPrune {
        namespace: Option<String>,
        older_than: Duration,
        now: Timestamp,
    },
    /// `shown` has the fingerprint that the plan gave for each ID.
    Delete {
        shown: BTreeMap<String, String>,
        force: bool,
    },
    Snapshots(Listing),
    /// Says what `Change` would do, in steps.
    PlanChange(Change),
    /// Carries out the steps that have these keys, if they are still as they were planned.
    Change {
        change: Change,
        agreed: BTreeSet<String>,
    },
    MoveStatus,
}

/// Claims are named as `namespace/name`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    CreateSnapshot {
        claim: String,
    },
    DeleteSnapshots {
        ids: Vec<String>,
        namespace: Option<String>,
    },
    Restore {
        claim: String,
        from: String,
        downtime: Downtime,
        #[serde(default)]
        ignores_owners: bool,
    },
    Move(MoveOrder),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Downtime {
    pub may_restart: bool,
    pub timeout: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MoveOrder {
    /// If there are none, all that `namespace` has, or else all.
    pub claims: Vec<String>,
    pub namespace: Option<String>,
    pub with_archives: bool,
    pub copies: bool,
    #[serde(default)]
    pub ignores_owners: bool,
    pub downtime: Downtime,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listing {
    pub namespace: Option<String>,
    pub measure: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Deletion {
    pub ids: Vec<String>,
    pub force: bool,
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
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExportSummary {
    pub address: Address,
    pub space: Option<Space>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Erased,
    /// The erase goes on without the command.
    Unfinished,
    /// It is untouched, for this reason.
    Kept(String),
    /// Some of it is gone, and the rest stays for this reason.
    PartlyKept(String),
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
    Planned {
        row: Box<DeletionRow>,
        fingerprint: String,
    },
    Deleted {
        id: String,
        outcome: Outcome,
    },
    Snapshot(Box<SnapshotRow>),
    Step(Box<Step>),
    /// The command is to evict these pods, with its caller's rights.
    Evict(Vec<PodRef>),
    /// What has come of the step with this key.
    Ended {
        key: String,
        outcome: Result<String, String>,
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
