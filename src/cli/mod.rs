//! Arguments and wiring.

mod archives;
mod doctor;
mod output;
mod preflight;
mod recover;
mod run;
mod settings;
mod volumes;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::model::text::printable;

/// Gives each PersistentVolumeClaim a directory on an NFS export. Without a command, runs the controller.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    controller: run::Args,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Check the install, or follow one claim, and say how to fix what is wrong
    Doctor(doctor::Args),
    /// Show what replacing nfs-subdir-external-provisioner would change, and the command that does it
    Preflight(preflight::Args),
    /// List the volumes, what deleting each would do, and what else is on the export
    Volumes(volumes::Args),
    /// List the archives on the export
    Archives(archives::Args),
    /// Print PVs and claims for the volumes of a lost cluster, or for one archive
    Recover(recover::Args),
    /// Print a shell's completion script
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), env!("CARGO_BIN_NAME"), &mut script);
    output::print(&String::from_utf8(script)?).map(|()| ExitCode::SUCCESS)
}

async fn dispatch(arguments: Arguments) -> anyhow::Result<ExitCode> {
    match arguments.command {
        None => run::run(arguments.controller).await,
        Some(Command::Doctor(args)) => doctor::run(args).await,
        Some(Command::Preflight(args)) => preflight::run(args).await,
        Some(Command::Volumes(args)) => volumes::run(args).await,
        Some(Command::Archives(args)) => archives::run(&args),
        Some(Command::Recover(args)) => recover::run(&args),
        Some(Command::Completions { shell }) => completions(shell),
    }
}

fn execute(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(dispatch(arguments));
    // A thread may hang in NFS for ever.
    runtime.shutdown_background();
    outcome
}

pub fn main() -> ExitCode {
    execute(Arguments::parse()).unwrap_or_else(|error| {
        eprintln!("error: {}", printable(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}
