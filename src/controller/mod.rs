//! The controller: a reconciler for each kind of object, and the campaign for the right to run them.

mod campaign;
mod claims;
mod classes;
mod clone;
pub mod commands;
mod cut_over;
mod data_source;
mod disks;
mod erase_volume;
mod expand;
mod leader;
mod limits;
mod moving;
mod operations;
mod own_data;
mod provision;
mod queue;
mod queues;
mod reclaim;
mod record_gc;
mod record_sweep;
mod replica;
mod restarts;
mod settings;
mod snapshots;
mod sync_volume;
mod triggers;
mod undelete;
mod usage;
mod view;
mod volumes;

pub use self::{campaign::run, settings::Settings, view::ClusterView};
