//! Replaces the PVs of bound claims: check, close, drain, switch. `docs/architecture.md` has the steps.

pub mod conclude;
pub mod disk_locks;
pub mod open;
pub mod restore;
pub mod switch;
