//! Runs restic through the backup worker. Every call blocks.

mod commands;
mod session;

pub use self::{
    commands::{Sending, Sent},
    session::Restic,
};
