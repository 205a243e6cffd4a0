//! Parses the arguments, and runs the command that they name.

use std::{path::Path, process::ExitCode};

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, error::ErrorKind};

use super::{
    adopt, archives, backups, cp, doctor, ls, move_volumes, output, parser::hide_unset, preflight, recover, restore,
    snapshots, version, volumes, words::command_first,
};
#[cfg(target_os = "linux")]
use super::{backup_worker, in_pod, node, quota_agent, run};

/// Under this name kubectl finds the program, and runs it for `kubectl nfs`.
const PLUGIN: &str = "kubectl-nfs";

/// More than all exports may take, so that those which hang leave the others theirs.
const BLOCKING_THREADS: usize = 1024;

/// Gives each PersistentVolumeClaim a directory on an NFS export. Without a command, runs the controller.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[cfg(target_os = "linux")]
    #[command(flatten, next_help_heading = "The controller's settings")]
    controller: run::Args,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Check the install, or follow one claim, and say how to fix what is wrong
    Doctor(doctor::Args),
    /// Show what replacing nfs-subdir-external-provisioner or csi-driver-nfs would change, and the commands that do it
    Preflight(preflight::Args),
    /// List the volumes, what deleting each would do, and what else is on the export
    Volumes(volumes::Args),
    /// List the archives of deleted claims, or delete them to free space
    Archives(archives::Args),
    /// List the snapshots, take some, or delete some
    Snapshots(snapshots::Args),
    /// List the backups, take, verify or delete some, or make their repository
    Backups(backups::Args),
    /// List a folder of a snapshot, an archive or a backup
    Ls(ls::Args),
    /// Bring a file or a folder of a snapshot, an archive or a backup to this machine
    Cp(cp::Args),
    /// Give an existing claim a copy of a snapshot, an archive or a backup, or of one file or folder in it
    Restore(restore::Args),
    /// Bring volumes to another export, or make them as their class says now
    Move(move_volumes::Args),
    /// Take over PVs that were made by hand or by another provisioner
    Adopt(adopt::Args),
    /// Print PVs and claims for the volumes of a lost cluster, or for one archive
    Recover(recover::Args),
    /// Run on the NFS server, and make the size of each claim a real limit
    #[cfg(target_os = "linux")]
    QuotaAgent(quota_agent::Args),
    /// Run on each node as the CSI plugin that mounts directories and disks
    #[cfg(target_os = "linux")]
    Node(node::Args),
    /// Run beside the controller, and start restic for it
    #[cfg(target_os = "linux")]
    BackupWorker(backup_worker::Args),
    /// Print the version of this command, and of each install
    Version(version::Args),
    /// Print a shell's completion script
    #[command(visible_alias = "completions")]
    Completion {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    #[cfg(target_os = "linux")]
    #[command(hide = true)]
    Relay(in_pod::Args),
    #[cfg(target_os = "linux")]
    #[command(hide = true)]
    Examine(in_pod::Args),
}

fn completion(shell: clap_complete::Shell) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), env!("CARGO_BIN_NAME"), &mut script);
    output::print(&String::from_utf8(script)?).map(|()| ExitCode::SUCCESS)
}

async fn dispatch(matches: &ArgMatches) -> anyhow::Result<ExitCode> {
    let arguments = Arguments::from_arg_matches(matches)?;
    match arguments.command {
        #[cfg(target_os = "linux")]
        None => run::run(arguments.controller).await,
        #[cfg(not(target_os = "linux"))]
        None => anyhow::bail!("the controller runs only on Linux. See --help for the commands"),
        Some(Command::Doctor(args)) => doctor::run(args, matches.subcommand().map_or(matches, |(_, own)| own)).await,
        Some(Command::Preflight(args)) => preflight::run(args).await,
        Some(Command::Volumes(args)) => volumes::run(args).await,
        Some(Command::Archives(args)) => archives::run(args).await,
        Some(Command::Snapshots(args)) => snapshots::run(args).await,
        Some(Command::Backups(args)) => backups::run(args).await,
        Some(Command::Ls(args)) => ls::run(args).await,
        Some(Command::Cp(args)) => cp::run(args).await,
        Some(Command::Restore(args)) => restore::run(args).await,
        Some(Command::Move(args)) => move_volumes::run(args).await,
        Some(Command::Adopt(args)) => adopt::run(args).await,
        Some(Command::Recover(args)) => recover::run(args).await,
        #[cfg(target_os = "linux")]
        Some(Command::QuotaAgent(args)) => quota_agent::run(args).await,
        #[cfg(target_os = "linux")]
        Some(Command::Node(args)) => node::run(args).await,
        #[cfg(target_os = "linux")]
        Some(Command::BackupWorker(args)) => backup_worker::run(args).await,
        Some(Command::Version(args)) => version::run(args).await,
        Some(Command::Completion { shell }) => completion(shell),
        #[cfg(target_os = "linux")]
        Some(Command::Relay(args)) => in_pod::relay(args).await,
        #[cfg(target_os = "linux")]
        Some(Command::Examine(args)) => in_pod::examine(args).await,
    }
}

fn execute(matches: &ArgMatches) -> anyhow::Result<ExitCode> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().max_blocking_threads(BLOCKING_THREADS).enable_all().build()?;
    let outcome = runtime.block_on(dispatch(matches));
    // A thread may hang in NFS for ever.
    runtime.shutdown_background();
    outcome
}

fn parse() -> Result<ArgMatches, clap::Error> {
    let mut command = hide_unset(Arguments::command());
    let mut words = std::env::args_os();
    let program = words.next().unwrap_or_default();
    let words = command_first(&command, words);
    let is_plugin = Path::new(&program).file_name().is_some_and(|name| name == PLUGIN);
    if is_plugin {
        command = command.bin_name("kubectl nfs").about("Looks after the volumes of nfs-provisioner");
        command = command.subcommand_required(true).arg_required_else_help(true).mut_args(|flag| flag.hide(true));
    }
    if is_plugin || words.first().is_some_and(|word| command.find_subcommand(word).is_some()) {
        // Otherwise a wrong variable that only the controller uses would stop every command.
        command = command.mut_args(|flag| flag.env(None));
    }
    command.try_get_matches_from([program].into_iter().chain(words))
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
    output::advise(message.trim_end());
    ExitCode::FAILURE
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_may_stand_on_either_side_of_the_command() {
        for (typed, expected) in [
            ("-n volumes -o json volumes --measure", "volumes -n volumes -o json --measure"),
            ("--context=a archives -n delete delete -y abc", "archives delete --context=a -n delete -y abc"),
            ("-A --local-export volumes", "volumes -A --local-export=true"),
            ("doctor --local-export app/data", "doctor --local-export=true app/data"),
            ("doctor --local-export no app/data", "doctor --local-export no app/data"),
            ("doctor volumes", "doctor volumes"),
            ("--local-export --nfs-server doctor", "--local-export --nfs-server doctor"),
        ] {
            let words = command_first(&Arguments::command(), typed.split(' ').map(Into::into));
            assert_eq!(words.join(" ".as_ref()), expected);
        }
    }
}
