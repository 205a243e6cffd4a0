//! Upgrades from the released binary, commit 141427c, and rollbacks to it.

mod cut_overs;
mod data;
mod disks;
mod fixture;
mod limits;
mod opening;
mod scene;
mod stories;
mod turns;
