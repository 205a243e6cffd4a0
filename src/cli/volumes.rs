//! `volumes`: what is on the export, how large it is, and what deleting its claim would do.

use std::{cmp::Reverse, collections::HashSet, process::ExitCode};

use anyhow::{Result, anyhow};

use super::{
    output::{self, Array, Format},
    responder::{Failures, Responder},
    settings::{OneExport, Scope, Target},
    table::{self, Table},
    totals::{Totals, print_space, say_none},
};
use crate::model::{
    commands::{
        protocol::{ExportSummary, Listing, Reply, Request},
        rows::{Limit, VolumeRow},
    },
    csi::disk::VolumeMode,
};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Sort {
    Claim,
    Path,
    Requested,
    Used,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    export: OneExport,
    /// Sizes sort from the largest
    #[arg(long, value_enum, default_value = "claim", ignore_case = true)]
    sort: Sort,
    /// Scan each directory now, instead of showing its last figure
    #[arg(long)]
    measure: bool,
    #[arg(short, long, value_enum, default_value_t, ignore_case = true)]
    output: Format,
    #[command(flatten)]
    target: Target,
}

/// Two installs on one export each list the other's directories as not their own.
fn drop_repeats(rows: &mut Vec<VolumeRow>) {
    let is_own = |row: &VolumeRow| row.volume.is_some() && !["foreign", "unadopted"].contains(&&*row.state);
    let key = |row: &VolumeRow| (row.export.address.clone(), row.path.clone(), row.volume.clone(), row.cluster.clone());
    let mut listed: HashSet<_> = rows.iter().filter(|row| is_own(row)).map(key).collect();
    rows.retain(|row| is_own(row) || listed.insert(key(row)));
}

fn limit_word(limit: &Limit) -> &'static str {
    match (limit.enforced, limit.nearly_full) {
        (false, _) => "missing",
        (true, true) => "near",
        (true, false) => "enforced",
    }
}

fn kind_word(row: &VolumeRow) -> &'static str {
    match (row.volume_mode, &row.driver) {
        _ if row.reads_snapshot.is_some() => "snapshot",
        (Some(VolumeMode::Block), _) => "block",
        (Some(VolumeMode::Filesystem), _) => "disk",
        (None, Some(_)) => "csi",
        (None, None) => "nfs",
    }
}

/// How far back its snapshots reach, if a schedule covers it.
fn coverage(row: &VolumeRow) -> String {
    match (&row.snapshot_every, row.first_snapshot_at) {
        _ if row.reads_snapshot.is_some() => String::new(),
        (None, _) => "no".into(),
        (Some(_), None) => "soon".into(),
        (Some(_), first) => table::age(first),
    }
}

/// Its header, whether it is shown, and its cell of a row.
type Column = (&'static str, bool, fn(&VolumeRow) -> String);

fn print_volumes(rows: &[VolumeRow], format: Format) -> Result<Totals> {
    let volumes = || rows.iter().filter(|row| row.fate.is_some());
    let is_wide = format == Format::Wide;
    let columns: [Column; 19] = [
        ("NAMESPACE", true, |row| row.namespace.clone().unwrap_or_default()),
        ("CLAIM", true, |row| row.claim.clone().unwrap_or_default()),
        ("CLASS", true, |row| row.class.clone().unwrap_or_default()),
        ("KIND", volumes().any(|row| kind_word(row) != "nfs"), |row| kind_word(row).into()),
        ("EXPORT", volumes().any(|row| row.export.name != "default"), |row| row.export.name.clone()),
        ("STATE", true, |row| row.state.clone()),
        ("REQUEST", true, |row| table::size(row.requested_bytes)),
        ("LIMIT", volumes().any(|row| row.limit.is_some()), |row| row.limit.as_ref().map_or("", limit_word).into()),
        ("USED", true, |row| table::used(row.used)),
        ("MEASURED", true, |row| table::age(row.used.measured_at)),
        ("SNAPSHOT", true, |row| table::age(row.last_snapshot_at)),
        ("COVERED", volumes().any(|row| row.snapshot_every.is_some()), coverage),
        ("BACKUP", volumes().any(|row| row.backup_every.is_some() || row.last_backup_at.is_some()), |row| {
            table::age(row.last_backup_at)
        }),
        ("AGE", true, |row| table::age(row.created_at)),
        ("ON-DELETE", true, |row| row.fate.clone().unwrap_or_default()),
        ("SCHEDULE", is_wide, |row| row.snapshot_every.clone().unwrap_or_default()),
        ("VOLUME", is_wide, |row| row.volume.as_deref().unwrap_or_default().into()),
        ("PATH", is_wide, |row| row.path.clone()),
        ("REASON", is_wide, |row| row.on_delete.clone().unwrap_or_default()),
    ];
    let shown = || columns.iter().filter(|(_, is_shown, _)| *is_shown);
    let mut table = Table::new(format, &Vec::from_iter(shown().map(|(header, ..)| *header)));
    let mut totals = Totals::default();
    for row in volumes() {
        totals.add_used(row.used);
        table.push(shown().map(|(.., cell)| cell(row)))?;
    }
    table.finish()?;
    if rows.iter().flat_map(|row| &row.limit).any(|limit| !limit.enforced) {
        output::advise("Some limits are missing, or are still being set. `nfs-provisioner doctor` says which.");
    }
    Ok(totals)
}

fn print_others(rows: &[VolumeRow], format: Format) -> Result<Totals> {
    let headers = ["ID", "NAMESPACE", "NAME", "CLASS", "EXPORT", "STATE", "USED", "MEASURED", "AGE", "PATH"];
    let mut table =
        Table::new(format, if format == Format::Wide { &headers } else { &headers[..9] }).sparing(&["EXPORT"]);
    let mut totals = Totals::default();
    for row in rows.iter().filter(|row| row.fate.is_none()).cloned() {
        totals.add_used(row.used);
        table.push([
            row.id.unwrap_or_default(),
            row.namespace.unwrap_or_default(),
            table::name(row.claim.as_ref(), &row.path),
            row.class.unwrap_or_default(),
            row.export.name,
            row.state,
            table::used(row.used),
            table::age(row.used.measured_at),
            table::age(row.created_at),
            row.path,
        ])?;
    }
    table.finish().map(|()| totals)
}

fn print_tables(rows: &[VolumeRow], exports: &[ExportSummary], format: Format) -> Result<()> {
    let volumes = print_volumes(rows, format)?;
    if volumes.count < rows.len() {
        let gap = if volumes.count > 0 { "\n" } else { "" };
        output::print(&format!("{gap}Other directories. `archives delete ID` erases one that has an ID."))?;
    }
    let others = print_others(rows, format)?;
    if rows.iter().any(|row| row.state == "unadopted") {
        output::advise("Somebody else has made the PVs that are unadopted. `nfs-provisioner adopt` takes them over.");
    }
    let requested = rows.iter().filter(|row| row.fate.is_some()).filter_map(|row| row.requested_bytes);
    let requested = table::size(requested.fold(0, u64::saturating_add));
    output::print("")?;
    if volumes.count > 0 {
        output::print(&format!("Total: {}, of {requested} requested.", volumes.describe("volume", "volumes")))?;
    }
    if others.count > 0 {
        output::print(&format!("Total: {}.", others.describe("other directory", "other directories")))?;
    }
    print_space(exports)
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let namespace = args.scope.namespace();
    let request =
        Request::Volumes(Listing { namespace: namespace.clone(), measure: args.measure, export: args.export.name() });
    let mut rows = Vec::new();
    let mut exports: Vec<ExportSummary> = Vec::new();
    let mut failures = Failures::default();
    let mut not_found = Vec::new();
    for source in Responder::all(&args.target).await? {
        let take = |reply| {
            match reply {
                Reply::Volume(row) => rows.push(*row),
                Reply::Export(export) if exports.iter().all(|known| known.address != export.address) => {
                    exports.push(export)
                }
                Reply::NotFound(cause) => not_found.push(cause),
                _ => {}
            }
            Ok(())
        };
        failures.note(source.ask(&request, take).await);
    }
    not_found.into_iter().filter(|_| exports.is_empty()).for_each(|cause| failures.note(Err(anyhow!(cause))));
    drop_repeats(&mut rows);
    rows.sort_by_cached_key(|row| (row.claim.is_none(), row.namespace.clone(), row.claim.clone(), row.path.clone()));
    match args.sort {
        Sort::Claim => {}
        Sort::Path => rows.sort_by(|a, b| a.path.cmp(&b.path)),
        Sort::Requested => rows.sort_by_key(|row| Reverse(row.requested_bytes)),
        Sort::Used => rows.sort_by_key(|row| Reverse(row.used.used_bytes)),
    }
    if rows.is_empty() && !failures.is_empty() {
        return Ok(failures.report());
    }
    if !args.output.is_for_people() {
        let mut array = Array::new(args.output);
        rows.iter().try_for_each(|row| array.push(row))?;
        array.finish()?;
    } else if rows.is_empty() {
        say_none("volumes", namespace.as_deref());
    } else {
        print_tables(&rows, &exports, args.output)?;
    }
    Ok(failures.report())
}
