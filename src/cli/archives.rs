//! `archives`: lists the archives. Rows are printed as they come, since there may be 100,000.

use std::{cmp::Reverse, process::ExitCode};

use anyhow::Result;

use super::{
    delete::{self, DeleteArgs, PruneArgs},
    output::{self, Array, Format},
    responder::Responder,
    settings::{OneExport, Scope, Target},
    table::{self, Table},
    totals::{Totals, print_space, say_none},
};
use crate::model::commands::{
    protocol::{Listing, Reply, Request},
    rows::ArchiveRow,
};

const HEADERS: [&str; 13] = [
    "ID",
    "NAMESPACE",
    "NAME",
    "CLASS",
    "USED",
    "AGE",
    "EXPIRES",
    "EXPORT",
    "NOTE",
    "PROOF",
    "ARCHIVED",
    "VOLUME",
    "PATH",
];
const NARROW_COLUMNS: usize = 9;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Sort {
    Claim,
    Age,
    Used,
}

#[derive(clap::Subcommand)]
enum Change {
    /// Erase archives, leftovers or retained directories for good
    Delete(DeleteArgs),
    /// Erase all archives past an age for good
    Prune(PruneArgs),
}

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    change: Option<Change>,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    export: OneExport,
    /// Sizes and ages sort from the largest
    #[arg(long, value_enum, default_value = "claim", ignore_case = true)]
    sort: Sort,
    /// Scan each archive now, instead of showing its last figure
    #[arg(long)]
    measure: bool,
    #[arg(short, long, value_enum, default_value_t, ignore_case = true)]
    output: Format,
    #[command(flatten)]
    target: Target,
}

fn cells(row: ArchiveRow) -> [String; HEADERS.len()] {
    [
        row.id,
        row.namespace.unwrap_or_default(),
        table::name(row.claim.as_ref(), &row.path),
        row.class.unwrap_or_default(),
        table::used(row.used),
        table::age(row.archived_at),
        row.expires_at.map_or("never".into(), table::time_until),
        row.export.name,
        if row.stale { "stale" } else { "" }.into(),
        if row.proof { "yes" } else { "no" }.into(),
        row.archived_at.map_or("unrecorded".into(), |time| format!("{time:.0}")),
        row.volume.unwrap_or_default(),
        row.path,
    ]
}

async fn list(args: Args) -> Result<ExitCode> {
    let format = args.output;
    let namespace = args.scope.namespace();
    let request =
        Request::Archives(Listing { namespace: namespace.clone(), measure: args.measure, export: args.export.name() });
    let mut table = Table::new(format, if format == Format::Wide { &HEADERS } else { &HEADERS[..NARROW_COLUMNS] })
        .sparing(&["EXPORT", "NOTE"]);
    let mut array = Array::new(format);
    let mut totals = Totals::default();
    let mut print = |row: ArchiveRow| {
        totals.add_used(row.used);
        if format.is_for_people() { table.push(cells(row)) } else { array.push(&row) }
    };
    let mut unsorted = Vec::new();
    let take = |row| {
        if args.sort == Sort::Claim {
            return print(row);
        }
        unsorted.push(row);
        Ok(())
    };
    let pick = |reply| if let Reply::Archive(row) = reply { Some(*row) } else { None };
    let (exports, failures) = Responder::list_each_export(&args.target, &request, pick, take).await?;
    match args.sort {
        Sort::Claim => {}
        Sort::Age => unsorted.sort_by_key(|row| row.archived_at),
        Sort::Used => unsorted.sort_by_key(|row| Reverse(row.used.used_bytes)),
    }
    unsorted.into_iter().try_for_each(print)?;

    match totals.count {
        0 if !failures.is_empty() => {}
        _ if !format.is_for_people() => array.finish()?,
        0 => say_none("archives", namespace.as_deref()),
        _ => {
            table.finish()?;
            output::print(&format!("\nTotal: {}.", totals.describe("archive", "archives")))?;
            print_space(&exports)?;
        }
    }
    Ok(failures.report())
}

pub async fn run(mut args: Args) -> Result<ExitCode> {
    match args.change.take() {
        None => list(args).await,
        Some(Change::Delete(args)) => delete::delete(args).await,
        Some(Change::Prune(args)) => delete::prune(args).await,
    }
}
