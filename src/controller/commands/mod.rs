//! Answers the commands: from the running controller's memory, or from an export that a command has read itself.

mod answer;
mod archives;
mod backups;
mod change;
mod delete;
mod files;
mod inventory;
mod measure;
mod recover;
mod snapshots;
mod socket;
mod volumes;

pub use self::{
    answer::{Answerer, Role},
    socket::{connect, listen, serve, socket_name},
};
