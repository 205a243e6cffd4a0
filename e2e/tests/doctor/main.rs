//! `doctor` and `preflight` against a real control plane, the real chart, and a mock of an NFS server's RPC.
//! There is no kubelet here, so tests write its statuses and events. `tests/node/doctor.rs` uses a real one.

mod access;
mod causes;
mod claims;
mod driver;
mod export;
mod exports;
mod fixture;
mod limits;
mod nfs_server;
mod outlook;
mod owners;
mod pods;
mod preflight;
mod promises;
mod schedules;
mod server;
