//! A Kubernetes provisioner that gives each claim a directory on an NFS export.

// The controller and its export need Linux. Elsewhere, much of what they use has no other user.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

mod cli;
mod cluster;
#[cfg(target_os = "linux")]
mod controller;
mod doctor;
#[cfg(target_os = "linux")]
mod export;
mod model;
mod nfs_rpc;
#[cfg(target_os = "linux")]
mod node;
#[cfg(target_os = "linux")]
mod quota;
#[cfg(target_os = "linux")]
mod restic;
#[cfg(target_os = "linux")]
mod store;
mod telemetry;
#[cfg(target_os = "linux")]
mod worker;

fn main() -> std::process::ExitCode {
    cli::main()
}
