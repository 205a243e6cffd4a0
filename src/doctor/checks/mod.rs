//! The findings, as pure functions of the facts.

mod abandoned;
mod access;
mod backups;
mod causes;
pub mod classes;
mod diagnose;
mod disks;
pub mod export;
mod limits;
mod mounting;
mod owners;
mod pending;
mod plugin;
pub mod pods;
mod reclaim;
mod roots;
mod schedules;
mod server;
mod snapshots;
mod spelling;
mod unused;
mod upkeep;
mod values;
mod volume;
mod workload;

pub use self::diagnose::diagnose;
