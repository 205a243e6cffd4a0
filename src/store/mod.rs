//! One export: its records, locks, threads and jobs, and the operations on its volumes. It knows no Kubernetes.
//!
//! An operation looks at the export, or carries out a step that `model` has chosen. It decides nothing itself.

pub mod arrivals;
pub mod catalog;
pub mod clone;
pub mod create;
pub mod deletion;
pub mod disks;
pub mod erase;
pub mod fetch;
mod folder_changes;
pub mod handle;
pub mod health;
pub mod holders;
pub mod intents;
pub mod jobs;
pub mod lifecycle;
pub mod limits;
pub mod locks;
pub mod long_copy;
pub mod mirror;
pub mod mount;
pub mod notice;
pub mod partial_restores;
pub mod pins;
pub mod reclaim;
mod record_cache;
mod record_files;
mod record_index;
mod record_map;
pub mod records;
pub mod registry;
pub mod repository;
pub mod snapshots;
pub mod swap;
#[cfg(test)]
mod tests;
