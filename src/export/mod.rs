//! All filesystem I/O. Every call blocks, is relative to the export's open root, and follows no symlink.

mod advice;
mod browse;
mod budget;
mod caller;
pub mod calls;
mod changes;
mod compare;
mod completeness;
mod copy;
mod dir;
mod directories;
mod disks;
mod entry_path;
mod erase;
mod error;
#[cfg(feature = "failpoints")]
mod failpoints;
mod files;
mod limits;
mod listing;
mod make_room;
mod measure;
mod mount_table;
mod node_files;
mod nursery;
mod probe;
mod progress;
mod projects;
mod records;
mod root;
mod sample;
mod scan;
mod sending;
mod stat;
#[cfg(test)]
mod tests;
mod threads;
mod walk;
mod walk_pool;
mod walkers;
mod write_gate;

pub use self::{
    caller::{Caller, Owner},
    compare::Comparison,
    copy::{Copied, CopyRequest, Fetched, Increment, ListedOwners, Mirroring, Owners, PartialCopy, Summary},
    dir::{Dir, Handle, Stat},
    disks::{DiskLock, Fitted, Fitting},
    erase::Erased,
    error::FsError,
    measure::Pace,
    mount_table::{MountEntry, mounts},
    progress::Progress,
    projects::{Change, ProjectDir, Quotas, WishWatch},
    records::{ChangeStamp, RawRecord, RecordFolder},
    root::Export,
    sending::Surveyed,
    threads::Threads,
    write_gate::WriteGate,
};
