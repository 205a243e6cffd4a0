//! Copies a tree with its owners, modes, times, extended attributes, ACLs, symlinks, hard links and holes.
//!
//! Clones, restores, snapshots and moves all make a `Pass` over their source. They differ in what they do with a file
//! that an earlier pass has copied: a snapshot links to it, and a move leaves it in place.

mod attributes;
mod clock;
mod data;
mod disk;
mod extras;
mod fetched;
mod file;
mod incremental;
mod job;
mod links;
mod metadata;
mod notes;
mod owners;
mod parents;
mod partial;
mod pass;
mod room;
mod skipped;
mod tree;
mod written;

pub(super) use self::{
    attributes::read as read_attributes,
    clock::ServerClock,
    file::suggests_change,
    skipped::mount_left_out,
    tree::{is_deleted_but_open, too_deep},
};
pub use self::{
    fetched::{Fetched, ListedOwners},
    incremental::{Increment, Mirroring},
    job::{CopyRequest, Owners},
    partial::PartialCopy,
    pass::{Copied, Summary},
};
