//! The controller's settings.

use std::{
    net::{Ipv6Addr, SocketAddr, ToSocketAddrs},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result};
use nix::sys::stat::{Mode, umask};
use tracing::Level;

use super::settings::{ClusterSettings, ExportSettings, NameSettings, optional};
use crate::{
    controller::{self, Settings},
    model::settings::{
        permissions::Permissions,
        values::{self, Expected, clean},
    },
    telemetry::{http, log},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    names: NameSettings,
    #[command(flatten)]
    export: ExportSettings,
    /// Let one of several replicas work at a time [default: true]
    #[arg(long, env, num_args = 0..=1, default_missing_value = "true")]
    enable_leader_election: Option<String>,
    /// How long a standby waits for a leader that has died [default: 15s]
    #[arg(long, env)]
    lease_duration: Option<String>,
    /// The Lease's namespace [default: the client's]
    #[arg(long, env)]
    pod_namespace: Option<String>,
    /// The name under which this replica holds the Lease [default: a unique id]
    #[arg(long, env)]
    pod_name: Option<String>,
    /// The mode of new directories [default: 0777]
    #[arg(long, env)]
    nfs_default_mode: Option<String>,
    /// The owner of new directories [default: as the server gives it]
    #[arg(long, env)]
    nfs_default_uid: Option<String>,
    /// The group of new directories [default: as the server gives it]
    #[arg(long, env)]
    nfs_default_gid: Option<String>,
    /// Where to serve /healthz, /readyz and /metrics [default: port 8080, both IP families]
    #[arg(long, env)]
    http_addr: Option<String>,
    /// The pause between scans of a volume's usage; 0 turns them off [default: 6h]
    #[arg(long, env)]
    usage_interval: Option<String>,
    /// text or json [default: text]
    #[arg(long, env)]
    log_format: Option<String>,
    /// error, warn, info, debug or trace [default: info]
    #[arg(long, env)]
    log_level: Option<String>,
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

fn is_json(text: &str) -> Result<bool, Expected> {
    match clean(text).to_ascii_lowercase().as_str() {
        "text" => Ok(false),
        "json" => Ok(true),
        _ => Err("text or json"),
    }
}

fn level(text: &str) -> Result<Level, Expected> {
    clean(text).to_ascii_lowercase().replace("warning", "warn").parse().map_err(|_| "error, warn, info, debug or trace")
}

impl Args {
    async fn settings(&self) -> Result<Settings> {
        let identity = self.names.identity(self.export.address()?)?;
        let elects = optional("ENABLE_LEADER_ELECTION", &self.enable_leader_election, values::boolean)?;
        let lease =
            optional("LEASE_DURATION", &self.lease_duration, lease_duration)?.unwrap_or(Duration::from_secs(15));
        let usage =
            optional("USAGE_INTERVAL", &self.usage_interval, values::duration)?.unwrap_or(Duration::from_hours(6));
        let namespace = optional("POD_NAMESPACE", &self.pod_namespace, values::namespace)?;
        let name = optional("POD_NAME", &self.pod_name, |text| Ok(clean(text).to_owned()))?;
        let defaults = Permissions {
            mode: optional("NFS_DEFAULT_MODE", &self.nfs_default_mode, values::mode)?.or(Some(0o777)),
            uid: optional("NFS_DEFAULT_UID", &self.nfs_default_uid, values::id)?,
            gid: optional("NFS_DEFAULT_GID", &self.nfs_default_gid, values::id)?,
        };
        let (export, client) = (self.export.export()?, self.cluster.connect().await?);
        Ok(Settings {
            namespace: namespace.unwrap_or_else(|| client.default_namespace().to_owned()),
            replica: name.unwrap_or_else(|| uuid::Uuid::new_v4().to_string()),
            lease_duration: elects.unwrap_or(true).then_some(lease),
            usage_interval: (!usage.is_zero()).then_some(usage),
            identity,
            defaults,
            export,
            client,
        })
    }
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let as_json = optional("LOG_FORMAT", &args.log_format, is_json)?.unwrap_or(false);
    let level = optional("LOG_LEVEL", &args.log_level, level)?.unwrap_or(Level::INFO);
    let address =
        optional("HTTP_ADDR", &args.http_addr, socket_address)?.unwrap_or((Ipv6Addr::UNSPECIFIED, 8080).into());
    let settings = args.settings().await?;
    let listener = http::listen(address).with_context(|| format!("cannot listen on HTTP_ADDR {address}"))?;
    log::start(as_json, level);
    // Each mode that we give is meant in full.
    umask(Mode::empty());
    controller::run(settings, listener).await.map(|()| ExitCode::SUCCESS)
}
