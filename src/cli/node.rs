//! `node`: the CSI node plugin, or the probe that says whether kubelet has registered it.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use clap::ArgAction;
use nix::sys::prctl::set_thp_disable;
use tracing::Level;

use super::{
    parser::{List, Optional, UNSET, defaulted, list, optional, required},
    run::{level, log_format},
    settings::{OtherExports, path},
};
use crate::{
    model::{
        kubernetes::identity,
        paths::address::{self, Address},
        settings::values,
    },
    node::{self, Settings},
    telemetry::log,
};

#[derive(clap::Args)]
pub struct Args {
    /// The driver's name, as the controller has it
    #[arg(long, env, default_value = UNSET, value_parser = optional(identity::driver_name))]
    csi_driver_name: Optional<String>,
    /// This node's name
    #[arg(long, env, default_value = UNSET, value_parser = optional(values::text))]
    node_name: Optional<String>,
    /// Kubelet's root directory. It must have the same path here as on the node
    #[arg(long, env, default_value = "/var/lib/kubelet", value_parser = defaulted(path))]
    kubelet_dir: PathBuf,
    /// The NFS server. Nothing is mounted that is not on one of the exports
    #[arg(long, env, default_value = UNSET, value_parser = optional(address::server))]
    nfs_server: Optional<String>,
    /// The export's path on that server
    #[arg(long, env, default_value = UNSET, value_parser = optional(address::export_path))]
    nfs_path: Optional<String>,
    /// Other names of the same server, as older PVs spell it, separated by commas
    #[arg(long, env, default_value = UNSET, value_parser = list(address::server))]
    nfs_server_aliases: List<String>,
    #[command(flatten)]
    others: OtherExports,
    /// Where the server refuses root, give a directory its pod's fsGroup as that directory's owner
    #[arg(long, env, num_args = 0..=1, default_missing_value = "true", action = ArgAction::Set)]
    #[arg(default_value = "true", value_parser = defaulted(values::boolean))]
    act_as_owner: bool,
    /// Only say whether kubelet has registered the plugin that is running here
    #[arg(long)]
    check: bool,
    /// text or json
    #[arg(long, env, default_value = "text", value_parser = defaulted(log_format))]
    log_format: log::Format,
    /// error, warn, info, debug or trace
    #[arg(long, env, default_value = "info", value_parser = defaulted(level))]
    log_level: Level,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    ensure!(args.kubelet_dir.is_absolute(), "KUBELET_DIR {:?} is not an absolute path", args.kubelet_dir);
    let server = required("NFS_SERVER", &args.nfs_server)?;
    let address = Address::new(server, required("NFS_PATH", &args.nfs_path)?, args.nfs_server_aliases);
    let settings = Settings {
        driver: required("CSI_DRIVER_NAME", &args.csi_driver_name)?,
        node: required("NODE_NAME", &args.node_name)?,
        kubelet_dir: args.kubelet_dir.components().collect(),
        exports: args.others.beside(address, PathBuf::new())?,
        act_as_owner: args.act_as_owner,
    };
    if args.check {
        return node::check_registered(&settings).map(|()| ExitCode::SUCCESS);
    }
    log::start(args.log_format, args.log_level);
    // One huge page would be a fifth of all its memory.
    _ = set_thp_disable(true);
    node::serve(settings).await.map(|()| ExitCode::SUCCESS)
}
