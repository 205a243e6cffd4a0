//! Rule 21: the empty files by which an export says what a move has brought to it, and what we have erased of that.

use crate::model::{
    paths::{
        address::Address,
        export_path::ExportPath,
        names::{ARRIVAL_FOLDER, digest},
    },
    records::record::Record,
    snapshots::snapshot::Snapshot,
};

/// The digest of what has arrived, which is also its file's name. There may be 100,000.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Receipt(u64);

pub fn folder(cluster: &str) -> ExportPath {
    ExportPath::default().child(ARRIVAL_FOLDER).child(cluster)
}

impl Receipt {
    fn of(subject: &str) -> Self {
        Self::from_name(&digest(subject)).unwrap_or(Self(0))
    }

    pub fn from_name(name: &str) -> Option<Self> {
        u64::from_str_radix(name, 16).ok().map(Self)
    }

    /// For a volume's data, live or not.
    pub fn of_volume(pv: &str) -> Self {
        Self::of(&format!("volume {pv}"))
    }

    /// For a directory that has no record.
    pub fn of_directory(path: &ExportPath) -> Self {
        Self::of(&format!("directory {path}"))
    }

    pub fn of_snapshot(snapshot: &Snapshot) -> Self {
        Self::of(&format!("snapshot {}", snapshot.id))
    }

    /// It says that a committed move has replaced the PV that had this UID.
    pub fn of_departure(pv_uid: &str) -> Self {
        Self::of(&format!("departure {pv_uid}"))
    }

    /// It stands in for the mark that a full or read-only `source` could not take.
    pub fn of_unmarked(snapshot: &Snapshot, source: &str) -> Self {
        Self::of(&format!("snapshot {} from {source}", snapshot.id))
    }

    /// It says that `move --no-copy` has left `source` without comparing the two directories.
    pub fn of_uncompared(pv: &str, source: &Address) -> Self {
        Self::of(&format!("uncompared {pv} from {source}"))
    }

    /// Those that become tombstones when this record's data is erased. A stale copy's end says nothing of the data.
    pub fn ending_with(record: &Record) -> Vec<Self> {
        let receipts = [Self::of_volume(&record.pv), Self::of_directory(&record.path)];
        receipts.into_iter().filter(|_| !record.is_moved_away).collect()
    }

    pub fn file(self, cluster: &str) -> ExportPath {
        folder(cluster).child(&format!("{:016x}", self.0))
    }

    pub fn tombstone(self, cluster: &str) -> ExportPath {
        folder(cluster).child(&format!("{:016x}.erased", self.0))
    }
}
