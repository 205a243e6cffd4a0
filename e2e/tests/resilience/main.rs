//! The controller under crashes, lost replies, stale caches, pauses and a hung or full export.

mod api_server;
mod backups;
mod full;
mod handover;
mod history;
mod hung;
mod interrupted;
mod leadership;
mod memory;
mod outage;
mod replica;
mod stale;
mod sweep;
mod tenant;
mod trap;
mod unobserved;
