//! Replaces the PVs of bound claims: check, close, drain, switch. `docs/architecture.md` has the steps.

pub mod adopt;
mod closing;
pub mod disk_locks;
mod drive;
mod ending;
mod request;
pub mod restore;
pub mod restore_only;
pub mod restoring;

pub use self::{
    drive::{LastChanges, recover_and_open},
    request::{CutOver, CutOverRequest},
};
