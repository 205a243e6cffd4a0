//! `move`: brings volumes from the former export to the new one, or says what is still there.

use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};

use super::{
    change::{self, Common, DowntimeArgs, Wish, unknown_claim},
    output::{self, Format},
    parser::defaulted,
    source::{Failures, Source},
    table::{self, Table},
};
use crate::model::{
    commands::{
        protocol::{Change, MoveOrder, Reply, Request},
        rows::MoveStatus,
    },
    settings::values,
    text::{counted, printable},
};

#[derive(clap::Args)]
#[command(
    after_help = "The install must have the new export as nfs.server and nfs.path, and the old one as nfs.former. \
                        Nothing on the former export is erased. A move that is stopped goes on where it was when it is run again."
)]
pub struct Args {
    /// Without any, all claims of the namespace that -n names
    #[arg(value_name = "[NAMESPACE/]CLAIM", value_parser = defaulted(values::claim))]
    claims: Vec<String>,
    /// All claims of all namespaces
    #[arg(short = 'A', long, conflicts_with_all = ["namespace", "claims"])]
    all_namespaces: bool,
    /// Also bring archives, snapshots and retained data. With -A, also the directories that have no record
    #[arg(long)]
    archives: bool,
    /// Bind each claim to the directory that is on the new export already, as after restoring a dead server's backup
    #[arg(long, conflicts_with = "archives")]
    no_copy: bool,
    /// Go on even if some files would get another owner than they have
    #[arg(long, conflicts_with_all = ["no_copy", "status"])]
    ignore_owners: bool,
    /// List what is still on the former export, and say whether that can be turned off
    #[arg(long, conflicts_with_all = ["claims", "namespace", "archives", "no_copy", "restart", "dry_run"])]
    status: bool,
    #[command(flatten)]
    downtime: DowntimeArgs,
    #[command(flatten)]
    common: Common,
}

fn print_status(status: &MoveStatus, format: Format) -> Result<()> {
    let headers = ["KIND", "NAMESPACE", "NAME", "STATE", "VOLUME", "PATH"];
    let mut table = Table::new(format, if format == Format::Wide { &headers } else { &headers[..4] });
    for row in status.left.iter().cloned() {
        let name = table::name(row.claim.as_ref().or(row.volume.as_ref()), &row.path);
        let name = if row.kind == "file" { name.trim_end_matches('/').to_owned() } else { name };
        table.push([
            row.kind,
            row.namespace.unwrap_or_default(),
            name,
            row.state,
            row.volume.unwrap_or_default(),
            row.path,
        ])?;
    }
    table.finish()?;
    let former = &status.former_export;
    let volumes = status.left.iter().filter(|row| row.kind == "volume").count();
    let others = status.left.len() - volumes;
    let mut lines = vec![match (status.can_be_turned_off, volumes) {
        (true, _) => {
            format!("No PV names {former}, so it can be turned off. Remove nfs.former from the install first.")
        }
        (false, 0) => format!("A cut-over is under way. Keep {former} running."),
        (false, _) => format!("{} {former}. Keep it running.", counted(volumes, "PV still names", "PVs still name")),
    }];
    lines.extend((others > 0).then(|| {
        format!(
            "{} not been copied. `move -A --archives` brings all that is not marked foreign, apart from leftovers.",
            counted(others, "other item has", "other items have")
        )
    }));
    lines.extend(status.unseen.as_ref().map(|cause| format!("What else is on it is not known, because {cause}.")));
    output::print(&lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n"))
}

async fn status(common: &Common) -> Result<ExitCode> {
    let mut statuses = Vec::new();
    let mut not_found = Vec::new();
    let mut failures = Failures::default();
    for source in Source::all(&common.target).await? {
        let take = |reply| {
            match reply {
                Reply::MoveStatus(status) => statuses.push(*status),
                Reply::NotFound(cause) => not_found.push(cause),
                _ => {}
            }
            Ok(())
        };
        failures.note(source.ask(&Request::MoveStatus, take).await);
    }
    match common.output {
        _ if statuses.is_empty() => not_found.into_iter().for_each(|cause| failures.note(Err(anyhow!(cause)))),
        format if format.is_for_people() => statuses.iter().try_for_each(|status| print_status(status, format))?,
        format => format.print(&statuses, String::new)?,
    }
    Ok(failures.report())
}

pub async fn run(args: Args) -> Result<ExitCode> {
    if args.status {
        return status(&args.common).await;
    }
    let namespace = args.common.namespace.clone();
    ensure!(
        args.all_namespaces || namespace.is_some() || !args.claims.is_empty(),
        "name the claims to move, a namespace with -n, or all with -A"
    );
    let mut claims = Vec::new();
    for claim in &args.claims {
        claims.push(args.common.claim_key(claim).await?);
    }
    let downtime = args.downtime.downtime();
    let order = MoveOrder {
        claims: claims.clone(),
        namespace,
        with_archives: args.archives,
        copies: !args.no_copy,
        ignores_owners: args.ignore_owners,
        downtime,
    };
    change::run(
        Wish { change: Change::Move(order), named: claims, unknown: unknown_claim },
        &args.common,
        downtime.may_restart,
    )
    .await
}
