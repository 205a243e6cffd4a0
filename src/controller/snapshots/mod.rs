//! Takes snapshots on their schedule and for VolumeSnapshots, thins them, and keeps them with their volume.

pub mod contents;
pub mod following;
pub mod grant;
pub mod schedule;
pub mod take;
