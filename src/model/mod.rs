//! Types and pure decisions. Nothing here does I/O.

pub mod acting;
pub mod adoption;
pub mod backups;
pub mod commands;
pub mod csi;
pub mod cut_over;
pub mod error;
pub mod intern;
pub mod kubernetes;
pub mod moving;
pub mod paths;
pub mod provision;
pub mod quota;
pub mod reclaim;
pub mod records;
pub mod settings;
pub mod snapshots;
pub mod space;
pub mod text;

#[cfg(test)]
pub mod fixtures;
