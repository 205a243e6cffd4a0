//! Sends backups on their schedule and for commands, thins them, and keeps the repository up.

mod schedule;
mod send;
mod status;
pub mod tasks;
mod upkeep;

pub use self::{
    schedule::serve,
    status::{ages, backups_of, status},
    upkeep::keep_up,
};
