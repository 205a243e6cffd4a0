//! Types and pure decisions. Nothing here does I/O.

pub mod address;
pub mod archive;
pub mod holder;
pub mod identity;
pub mod index;
pub mod names;
pub mod objects;
pub mod obstacle;
pub mod order;
pub mod parameters;
pub mod path;
pub mod pattern;
pub mod permissions;
pub mod placement;
pub mod policy;
pub mod reclaim;
pub mod record;
pub mod recovery;
pub mod text;
pub mod upkeep;
pub mod values;

#[cfg(test)]
pub mod fixtures;
