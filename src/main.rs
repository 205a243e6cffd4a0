//! A Kubernetes provisioner that gives each claim a directory on an NFS export.

mod cli;
mod cluster;
mod controller;
mod doctor;
mod export;
mod model;
mod nfs_rpc;
mod store;
mod telemetry;

fn main() -> std::process::ExitCode {
    cli::main()
}
