//! `move`: brings volumes to another export, or says what an export still has.

use std::process::ExitCode;

use anyhow::{Result, anyhow};

use super::{
    change::{self, ChangeRequest, Claims, Common, DowntimeArgs, unknown_claim},
    output::{self, Format},
    parser::defaulted,
    responder::{Failures, Responder},
    settings::{OneExport, export_name},
    table::{self, Table},
};
use crate::model::{
    commands::{
        protocol::{Change, MoveOrder, MoveTarget, Reply, Request},
        rows::MoveStatus,
    },
    text::{counted, printable},
};

#[derive(clap::Args)]
#[command(
    after_help = "Without --to or --to-class, only what is on a draining export moves, such as nfs.former. A volume's snapshots \
                  follow it, and its old data is never erased. A move that is stopped goes on where it was when it is run again."
)]
pub struct Args {
    #[command(flatten)]
    claims: Claims,
    /// Move to this export
    #[arg(long, value_name = "NAME", value_parser = defaulted(export_name), conflicts_with_all = ["to_class", "status"])]
    to: Option<String>,
    /// Give each volume the export, the kind of PV and the mount options that its class has now
    #[arg(long, conflicts_with = "status")]
    to_class: bool,
    #[command(flatten)]
    export: OneExport,
    /// Also bring archives, retained data and their snapshots. With -A, also the directories that have no record
    #[arg(long)]
    archives: bool,
    /// Bind each claim to the directory that is on the new export already, as after restoring a dead server's backup
    #[arg(long, conflicts_with = "archives")]
    no_copy: bool,
    /// Restore each volume's newest backup to the new export, and bind its claim to that. It is for a dead server
    #[arg(long, conflicts_with_all = ["archives", "no_copy", "status"])]
    from_backups: bool,
    /// Go on even if some files would get another owner than they have
    #[arg(long, conflicts_with_all = ["no_copy", "status"])]
    ignore_owners: bool,
    /// List what a draining export, or that of --export, alone has, and say whether that can be turned off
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
    let MoveStatus { address, name, chart_key, .. } = status;
    let volumes = status.left.iter().filter(|row| row.kind == "volume").count();
    let others = status.left.len() - volumes;
    let mut lines = vec![match (status.can_be_turned_off, volumes, &status.unseen) {
        (true, ..) if name == "default" => {
            format!("No PV names {address}. Give the install another export before you turn it off.")
        }
        (true, ..) => {
            format!("No PV names {address}, so it can be turned off. Remove {chart_key} from the install first.")
        }
        (false, 0, Some(_)) => format!(
            "No PV of this cluster names {address}. If it is gone for good, remove {chart_key} from the install."
        ),
        (false, 0, None) => format!(
            "A cut-over is under way, or another export cannot be read and may have one. Keep {address} running."
        ),
        (false, ..) => format!("{} {address}. Keep it running.", counted(volumes, "PV still names", "PVs still name")),
    }];
    lines.extend((others > 0).then(|| {
        format!(
            "{} not been copied. `move -A --archives --export {name} --to NAME` brings all but leftovers and what \
             is marked foreign, uncompared or changed.",
            counted(others, "other item has", "other items have")
        )
    }));
    lines.extend(status.unseen.as_ref().map(|cause| format!("What else is on it is not known, because {cause}.")));
    output::print(&lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n"))
}

async fn status(common: &Common, export: Option<String>) -> Result<ExitCode> {
    let mut statuses = Vec::new();
    let mut not_found = Vec::new();
    let mut failures = Failures::default();
    for source in Responder::all(&common.target).await? {
        let take = |reply| {
            match reply {
                Reply::MoveStatus(status) => statuses.push(*status),
                Reply::NotFound(cause) => not_found.push(cause),
                _ => {}
            }
            Ok(())
        };
        failures.note(source.ask(&Request::MoveStatus { export: export.clone() }, take).await);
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
        return status(&args.common, args.export.name()).await;
    }
    let claims = args.claims.select(&args.common, "move").await?;
    let named = claims.claims.clone();
    let downtime = args.downtime.downtime();
    let order = MoveOrder {
        claims,
        from: args.export.name(),
        to: args.to.map_or(if args.to_class { MoveTarget::Class } else { MoveTarget::OffDraining }, MoveTarget::Export),
        with_archives: args.archives,
        copies: !args.no_copy && !args.from_backups,
        from_backups: args.from_backups,
        ignores_owners: args.ignore_owners,
        downtime,
    };
    change::run(
        ChangeRequest { change: Change::Move(order), named, unknown: unknown_claim },
        &args.common,
        downtime.may_restart,
    )
    .await
}
