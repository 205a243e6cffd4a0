//! `backup-worker`: runs restic for the controller.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use tracing::Level;

use super::{
    parser::{Optional, UNSET, defaulted, optional, required},
    run::{level, log_format},
    settings::path,
};
use crate::{
    model::settings::values,
    telemetry::log,
    worker::{self, Settings},
};

#[derive(clap::Args)]
pub struct Args {
    /// The Unix socket to serve
    #[arg(long, env, default_value = UNSET, value_parser = optional(path))]
    backup_socket: Optional<PathBuf>,
    /// restic's URL of the repository
    #[arg(long, env, hide_env_values = true, default_value = UNSET, value_parser = optional(values::text))]
    backup_repository: Optional<String>,
    /// A folder whose files become restic's variables, such as RESTIC_PASSWORD
    #[arg(long, env, default_value = "/backup-secret", value_parser = defaulted(path))]
    backup_secret_path: PathBuf,
    /// text or json
    #[arg(long, env, default_value = "text", value_parser = defaulted(log_format))]
    log_format: log::Format,
    /// error, warn, info, debug or trace
    #[arg(long, env, default_value = "info", value_parser = defaulted(level))]
    log_level: Level,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let settings = Settings {
        socket: required("BACKUP_SOCKET", &args.backup_socket)?,
        repository: args.backup_repository.unwrap_or_default(),
        secret: args.backup_secret_path,
    };
    log::start(args.log_format, args.log_level);
    worker::serve(settings).await.map(|()| ExitCode::SUCCESS)
}
