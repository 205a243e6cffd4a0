//! The controller: a folder of reconcilers for each subject, and the campaign for the right to run them.

mod backups;
mod campaign;
mod claims;
mod classes;
pub mod commands;
mod copy_source;
mod cut_over;
mod departure;
mod disks;
mod leader;
mod leadership;
mod limits;
mod mounts;
mod moved;
mod moving;
mod open_cut_overs;
mod operations;
mod overlap;
mod pins;
mod queue;
mod queues;
mod records;
mod replica;
mod replies;
mod restarts;
mod scheduler;
mod settings;
mod snapshots;
mod stopped_disks;
mod task;
mod triggers;
mod unrecorded;
mod usage;
mod view;
mod volumes;

pub use self::{campaign::run, mounts::Mounts, replies::Replies, settings::Settings};
