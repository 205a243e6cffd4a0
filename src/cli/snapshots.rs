//! `snapshots`: lists the snapshots, takes some, or deletes some.

use std::process::ExitCode;

use anyhow::Result;

use super::{
    change::{self, ChangeRequest, Claims, Common, unknown_claim},
    output::{self, Array, Format},
    parser::defaulted,
    responder::Responder,
    settings::{OneExport, Scope, Target},
    table::{self, Table},
    totals::{print_space, say_none},
};
use crate::model::{
    commands::{
        protocol::{Change, Listing, Reply, Request},
        rows::SnapshotRow,
    },
    settings::values,
    text::counted,
};

const HEADERS: [&str; 13] =
    ["ID", "NAMESPACE", "CLAIM", "KIND", "AGE", "SIZE", "OWN", "EXPORT", "NOTE", "TAKEN", "FILES", "VOLUME", "PATH"];
const NARROW_COLUMNS: usize = 9;

#[derive(clap::Subcommand)]
enum Action {
    /// Take snapshots of claims now, side by side. Each is kept until it is deleted
    Create {
        #[command(flatten)]
        claims: Claims,
        #[command(flatten)]
        common: Common,
    },
    /// Erase snapshots for good
    Delete {
        /// As `snapshots` shows them
        #[arg(id = "ID", required = true, value_parser = defaulted(values::archive_id))]
        ids: Vec<String>,
        /// All namespaces, which is the default
        #[arg(short = 'A', long, conflicts_with = "namespace")]
        all_namespaces: bool,
        #[command(flatten)]
        export: OneExport,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
#[command(after_help = "SIZE is what a restore would give. OWN is the most that deleting the snapshot would free.")]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    export: OneExport,
    #[arg(short, long, value_enum, default_value_t, ignore_case = true)]
    output: Format,
    #[command(flatten)]
    target: Target,
}

fn cells(row: SnapshotRow) -> [String; HEADERS.len()] {
    let notes = [(row.source_changed, "changing"), (!row.warnings.is_empty(), "warnings"), (row.stale, "stale")];
    [
        row.id,
        row.namespace,
        row.claim,
        row.kind,
        table::age(row.taken_at),
        table::size(row.size_bytes),
        table::size(row.own_bytes),
        row.export.name,
        Vec::from_iter(notes.into_iter().filter_map(|(applies, word)| applies.then_some(word))).join(","),
        row.taken_at.map(|time| format!("{time:.0}")).unwrap_or_default(),
        row.files.map(|files| files.to_string()).unwrap_or_default(),
        row.volume,
        row.path,
    ]
}

async fn list(args: Args) -> Result<ExitCode> {
    let format = args.output;
    let namespace = args.scope.namespace();
    let request =
        Request::Snapshots(Listing { namespace: namespace.clone(), measure: false, export: args.export.name() });
    let mut table = Table::new(format, if format == Format::Wide { &HEADERS } else { &HEADERS[..NARROW_COLUMNS] })
        .sparing(&["EXPORT"]);
    let mut array = Array::new(format);
    let mut count = 0;
    let take = |row: SnapshotRow| {
        count += 1;
        if format.is_for_people() { table.push(cells(row)) } else { array.push(&row) }
    };
    let pick = |reply| if let Reply::Snapshot(row) = reply { Some(*row) } else { None };
    let (exports, failures) = Responder::list_each_export(&args.target, &request, pick, take).await?;
    match count {
        0 if !failures.is_empty() => {}
        _ if !format.is_for_people() => array.finish()?,
        0 => say_none("snapshots", namespace.as_deref()),
        _ => {
            table.finish()?;
            output::print(&format!("\nTotal: {}.", counted(count, "snapshot", "snapshots")))?;
            print_space(&exports)?;
        }
    }
    Ok(failures.report())
}

pub async fn run(mut args: Args) -> Result<ExitCode> {
    match args.action.take() {
        None => list(args).await,
        Some(Action::Create { claims, common }) => {
            let selection = claims.select(&common, "take snapshots of").await?;
            let named = selection.claims.clone();
            let request = ChangeRequest { named, change: Change::CreateSnapshots(selection), unknown: unknown_claim };
            change::run(request, &common, false).await
        }
        Some(Action::Delete { ids, export, common, .. }) => {
            let change = Change::DeleteSnapshots {
                ids: ids.clone(),
                namespace: common.namespace.clone(),
                export: export.name(),
            };
            let unknown = |id: &str| {
                format!("no snapshot has the ID {id}, in the namespace if one was given. `snapshots` lists the IDs")
            };
            change::run(ChangeRequest { change, named: ids, unknown }, &common, false).await
        }
    }
}
