//! The findings, as pure functions of the facts.

mod access;
mod causes;
pub mod classes;
mod diagnose;
pub mod export;
mod limits;
mod mounting;
mod pending;
pub mod pods;
mod server;
mod snapshots;
mod spelling;
mod volume;
mod workload;

pub use self::diagnose::diagnose;
