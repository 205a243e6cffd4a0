//! The controller's settings.

use std::{
    net::{Ipv6Addr, SocketAddr, ToSocketAddrs},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result};
use clap::ArgAction;
use nix::sys::stat::{Mode, umask};
use tracing::Level;

use super::{
    parser::{Optional, UNSET, defaulted, optional, required},
    settings::{ClusterSettings, ExportSettings, NameSettings, OtherExports, path},
};
use crate::{
    controller::{self, Settings},
    model::settings::{
        permissions::Permissions,
        values::{self, Expected, clean},
    },
    store::repository::BackupSettings,
    telemetry::{http, log},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    names: NameSettings,
    #[command(flatten)]
    export: ExportSettings,
    #[command(flatten)]
    others: OtherExports,
    /// Let one of several replicas work at a time
    #[arg(long, env, num_args = 0..=1, default_missing_value = "true", action = ArgAction::Set)]
    #[arg(default_value = "true", value_parser = defaulted(values::boolean))]
    enable_leader_election: bool,
    /// How long a standby waits for a leader that has died
    #[arg(long, env, default_value = "15s", value_parser = defaulted(lease_duration))]
    lease_duration: Duration,
    /// The Lease's namespace [default: the client's]
    #[arg(long, env, default_value = UNSET, value_parser = optional(values::namespace))]
    pod_namespace: Optional<String>,
    /// The name under which this replica holds the Lease [default: a unique id]
    #[arg(long, env, default_value = UNSET, value_parser = optional(values::text))]
    pod_name: Optional<String>,
    /// The mode of new directories, or 0 for no chmod [default: 0777, if the server allows it]
    #[arg(long, env, default_value = UNSET, value_parser = optional(values::mode))]
    nfs_default_mode: Optional<u32>,
    /// The owner of new directories [default: as the server gives it]
    #[arg(long, env, default_value = UNSET, value_parser = optional(values::id))]
    nfs_default_uid: Optional<u32>,
    /// The group of new directories [default: as the server gives it]
    #[arg(long, env, default_value = UNSET, value_parser = optional(values::id))]
    nfs_default_gid: Optional<u32>,
    /// Where to serve /healthz, /readyz and /metrics. A port alone is for both IP families
    #[arg(long, env, default_value = "8080", value_parser = defaulted(socket_address))]
    http_addr: SocketAddr,
    /// The pause between scans of a volume's usage; 0 turns them off
    #[arg(long, env, default_value = "6h", value_parser = defaulted(values::duration))]
    usage_interval: Duration,
    /// The socket of the backup worker. It turns backups on
    #[arg(long, env, default_value = UNSET, value_parser = optional(path))]
    backup_socket: Optional<PathBuf>,
    /// The name of this site among the backups, such as home. It stays when the cluster is rebuilt
    #[arg(long, env, default_value = UNSET, value_parser = optional(values::site))]
    backup_name: Optional<String>,
    /// text or json
    #[arg(long, env, default_value = "text", value_parser = defaulted(log_format))]
    log_format: log::Format,
    /// error, warn, info, debug or trace
    #[arg(long, env, default_value = "info", value_parser = defaulted(level))]
    log_level: Level,
    #[command(flatten)]
    cluster: ClusterSettings,
}

fn lease_duration(text: &str) -> Result<Duration, Expected> {
    let long_enough = values::duration(text).ok().filter(|time| time.as_secs() >= 1);
    long_enough.ok_or("a time from 1s to a year, with its unit, such as 15s")
}

fn socket_address(text: &str) -> Result<SocketAddr, Expected> {
    let text = clean(text);
    let port_alone = text.trim_start_matches(':').parse::<u16>().map(|port| (Ipv6Addr::UNSPECIFIED, port).into());
    let address = port_alone.ok().or_else(|| text.to_socket_addrs().ok()?.next());
    address.ok_or("an address and a port, such as 0.0.0.0:8080, or a port alone")
}

pub fn log_format(text: &str) -> Result<log::Format, Expected> {
    match clean(text).to_ascii_lowercase().as_str() {
        "text" => Ok(log::Format::Text),
        "json" => Ok(log::Format::Json),
        _ => Err("text or json"),
    }
}

pub fn level(text: &str) -> Result<Level, Expected> {
    clean(text).to_ascii_lowercase().replace("warning", "warn").parse().map_err(|_| "error, warn, info, debug or trace")
}

impl Args {
    async fn settings(&self) -> Result<Settings> {
        let identity = self.names.identity(self.others.beside(self.export.address()?, self.export.mount_path())?)?;
        let defaults =
            Permissions { mode: self.nfs_default_mode, uid: self.nfs_default_uid, gid: self.nfs_default_gid };
        let backups = (self.backup_socket.is_some() || self.backup_name.is_some()).then(|| {
            let site = required("BACKUP_NAME", &self.backup_name)?.into();
            anyhow::Ok(BackupSettings { site, socket: required("BACKUP_SOCKET", &self.backup_socket)? })
        });
        let backups = backups.transpose()?;
        let client = self.cluster.connect().await?;
        Ok(Settings {
            namespace: self.pod_namespace.clone().unwrap_or_else(|| client.default_namespace().to_owned()),
            replica: self.pod_name.clone().unwrap_or_else(|| uuid::Uuid::new_v4().to_string()),
            socket: self.export.socket(&self.names, self.pod_name.as_deref())?,
            lease_duration: self.enable_leader_election.then_some(self.lease_duration),
            usage_interval: (!self.usage_interval.is_zero()).then_some(self.usage_interval),
            exports: self.export.mounted(&identity.exports),
            identity,
            defaults,
            backups,
            client,
        })
    }
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let address = args.http_addr;
    let settings = args.settings().await?;
    let listener = http::listen(address).with_context(|| format!("cannot listen on HTTP_ADDR {address}"))?;
    log::start(args.log_format, args.log_level);
    // The umask must not take bits from the modes that classes and claims ask for.
    umask(Mode::empty());
    controller::run(settings, listener).await.map(|()| ExitCode::SUCCESS)
}
