//! Copies a tree with its owners, modes, times, symlinks, hard links and holes.

mod data;
mod job;
mod links;
mod metadata;
mod skipped;
mod tree;

pub use self::job::{Copied, CopyRequest};
