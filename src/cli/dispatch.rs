//! Parses the arguments, and runs the command that they name.

use std::process::ExitCode;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, error::ErrorKind};

use super::{archives, doctor, output, parser::hide_unset, preflight, recover, run, volumes};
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

async fn dispatch(matches: &ArgMatches) -> anyhow::Result<ExitCode> {
    let arguments = Arguments::from_arg_matches(matches)?;
    match arguments.command {
        None => run::run(arguments.controller).await,
        Some(Command::Doctor(args)) => doctor::run(args, matches.subcommand().map_or(matches, |(_, own)| own)).await,
        Some(Command::Preflight(args)) => preflight::run(args).await,
        Some(Command::Volumes(args)) => volumes::run(args).await,
        Some(Command::Archives(args)) => archives::run(&args),
        Some(Command::Recover(args)) => recover::run(&args),
        Some(Command::Completions { shell }) => completions(shell),
    }
}

fn execute(matches: &ArgMatches) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(dispatch(matches));
    // A thread may hang in NFS for ever.
    runtime.shutdown_background();
    outcome
}

fn parse() -> Result<ArgMatches, clap::Error> {
    let command = hide_unset(Arguments::command());
    let has_subcommand = std::env::args_os().nth(1).is_some_and(|word| command.find_subcommand(word).is_some());
    // Otherwise a wrong variable that only the controller uses would stop every command.
    let command = if has_subcommand { command.mut_args(|argument| argument.env(None)) } else { command };
    command.try_get_matches()
}

pub fn main() -> ExitCode {
    let message = match parse() {
        Ok(matches) => match execute(&matches) {
            Ok(code) => return code,
            Err(error) => format!("error: {error:#}"),
        },
        Err(wrong_value) if wrong_value.kind() == ErrorKind::ValueValidation => wrong_value.to_string(),
        Err(usage) => usage.exit(),
    };
    eprintln!("{}", printable(message.trim_end()));
    ExitCode::FAILURE
}
