//! `move`: brings volumes, archives and snapshots from one export to another, or gives a PV what its class says now.

mod checks;
mod copy;
mod from_backups;
mod groups;
mod items;
mod mover;
mod plan;
mod read_only;
mod select;
mod snapshots;
mod status;

pub use self::{select::offer, status::status};
