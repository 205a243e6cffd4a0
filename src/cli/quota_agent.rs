//! `quota-agent`: sets the limits on the NFS server, or checks whether a path can have them.

use std::{ops::RangeInclusive, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::{
    prctl::set_thp_disable,
    stat::{Mode, umask},
};
use tracing::Level;

use super::{
    output,
    parser::defaulted,
    run::{level, log_format},
    settings::path,
};
use crate::{
    export::{Export, WriteGate},
    model::{error::Explain, paths::address::Address, quota::unfit::Filesystem, settings::values, text::printable},
    quota,
    telemetry::log,
};

#[derive(clap::Args)]
pub struct Args {
    /// The exported directory, on this server
    #[arg(long, value_name = "DIR", value_parser = defaulted(path))]
    path: PathBuf,
    /// Say whether the path can enforce sizes, and how to make it so. This changes nothing
    #[arg(long)]
    check: bool,
    /// The project ids that the agent may use. Keep the range once volumes have limits
    #[arg(long, value_name = "FIRST-LAST", default_value = "1500000000-1500999999")]
    #[arg(value_parser = defaulted(values::id_range))]
    ids: RangeInclusive<u32>,
    /// text or json
    #[arg(long, env, default_value = "text", value_parser = defaulted(log_format))]
    log_format: log::Format,
    /// error, warn, info, debug or trace
    #[arg(long, env, default_value = "info", value_parser = defaulted(level))]
    log_level: Level,
}

fn check(export: &Export, path: &str) -> Result<()> {
    let remark = match export.fitness()? {
        Ok(Filesystem::Xfs) => "it is on XFS, which enforces project quotas.".to_owned(),
        Ok(Filesystem::Ext4) => {
            "it is on ext4, which does not limit what root writes. So it must be exported with root_squash, \
             or claims will wait."
                .to_owned()
        }
        Err(unfit) => bail!("{path} cannot enforce sizes, because {}", unfit.explain()),
    };
    output::print(&printable(&format!("{path} can enforce sizes: {remark}")))
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let directory = args.path.canonicalize().with_context(|| format!("cannot open --path {:?}", args.path))?;
    ensure!(directory.is_dir(), "--path {:?} is not a directory", args.path);
    let shown = directory.display().to_string();
    let export = Export::new(directory, Address::new("localhost".into(), shown.clone(), Vec::new()), true);
    if args.check {
        return check(&export, &shown).map(|()| ExitCode::SUCCESS);
    }
    log::start(args.log_format, args.log_level);
    // One huge page would be a fifth of all its memory.
    _ = set_thp_disable(true);
    // The controller must be able to read the status, and to make its folder beside it.
    umask(Mode::empty());
    quota::run(export.behind(WriteGate::new(|| true)), args.ids).await.map(|()| ExitCode::SUCCESS)
}
