//! Takes snapshots on their schedule, thins them, and keeps them with their volume.

pub mod following;
pub mod schedule;
pub mod take;
