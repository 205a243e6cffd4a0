//! `version`: of this command, and of each install's leader.

use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use super::{
    output::Format,
    responder::{Failures, Responder},
    settings::Target,
};
use crate::model::{
    commands::protocol::{Reply, Request},
    text::printable,
};

#[derive(clap::Args)]
pub struct Args {
    /// Only the version of this command, which needs no cluster
    #[arg(long)]
    client: bool,
    #[arg(short, long, value_enum, default_value_t, ignore_case = true)]
    output: Format,
    #[command(flatten)]
    target: Target,
}

#[derive(Serialize)]
struct Install {
    install: String,
    version: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Versions {
    client_version: &'static str,
    installs: Vec<Install>,
}

async fn ask(target: &Target, installs: &mut Vec<Install>, failures: &mut Failures) -> Result<()> {
    for source in Responder::all(target).await? {
        let install = if let Responder::Install(_, workload) = &source { workload.object() } else { "This pod".into() };
        let take = |reply| {
            if let Reply::Status(status) = reply {
                installs.push(Install { install: install.clone(), version: status.version });
            }
            Ok(())
        };
        failures.note(source.ask(&Request::Status, take).await);
    }
    Ok(())
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let mut versions = Versions { client_version: env!("CARGO_PKG_VERSION"), installs: Vec::new() };
    let mut failures = Failures::default();
    if !args.client {
        let asked = ask(&args.target, &mut versions.installs, &mut failures).await;
        failures.note(asked);
    }
    let lines = versions.installs.iter().map(|it| printable(&format!("{}: {}", it.install, it.version)));
    let text =
        lines.fold(format!("Client Version: {}", versions.client_version), |text, line| format!("{text}\n{line}"));
    args.output.print(&versions, || text)?;
    Ok(failures.report())
}
