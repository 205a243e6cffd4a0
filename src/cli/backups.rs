//! `backups`: lists the backups, takes, verifies or deletes some, or makes their repository.

use std::{collections::HashSet, process::ExitCode, time::Duration};

use anyhow::Result;
use jiff::Timestamp;

use super::{
    change::{self, ChangeRequest, Claims, Common, unknown_claim},
    output::{self, Array, Format},
    parser::defaulted,
    responder::Responder,
    settings::{Scope, Target},
    table::{self, Table},
    totals::say_none,
};
use crate::model::{
    commands::{
        protocol::{BackupRequest, Change, Outcome, Reply},
        rows::BackupRow,
    },
    settings::values,
    text::{counted, printable},
};

const HEADERS: [&str; 12] =
    ["ID", "NAMESPACE", "CLAIM", "KIND", "AGE", "SIZE", "SITE", "NOTE", "TAKEN", "FILES", "LINEAGE", "RESTIC"];
const NARROW_COLUMNS: usize = 8;

#[derive(clap::Subcommand)]
enum Action {
    /// Make the repository. Nothing else does, since a mistyped URL would look like a repository without backups
    Init {
        /// Go on although claims wait for their backups. They then start empty
        #[arg(long)]
        start_empty: bool,
        #[command(flatten)]
        target: Target,
    },
    /// Take backups of claims now. Each is kept until it is deleted
    Create {
        #[command(flatten)]
        claims: Claims,
        #[command(flatten)]
        common: Common,
    },
    /// Erase backups for good
    Delete {
        /// As `backups` shows them
        #[arg(id = "ID", required = true, value_parser = defaulted(values::archive_id))]
        ids: Vec<String>,
        /// All namespaces, which is the default
        #[arg(short = 'A', long, conflicts_with = "namespace")]
        all_namespaces: bool,
        #[command(flatten)]
        common: Common,
    },
    /// Erase this site's old backups of volumes that are gone. Each claim name keeps its newest
    Prune {
        /// Such as 90d
        #[arg(long, value_name = "AGE", value_parser = defaulted(values::age))]
        older_than: Duration,
        /// All namespaces, which is the default
        #[arg(short = 'A', long, conflicts_with = "namespace")]
        all_namespaces: bool,
        #[command(flatten)]
        common: Common,
    },
    /// Read data back from the repository, and check it
    Verify {
        /// One backup [default: all data]
        #[arg(id = "ID", value_parser = defaulted(values::archive_id))]
        id: Option<String>,
        #[command(flatten)]
        target: Target,
    },
}

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
#[command(
    after_help = "SIZE is what a restore would give. Backups share what is equal, so the repository takes far less."
)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    scope: Scope,
    #[arg(short, long, value_enum, default_value_t, ignore_case = true)]
    output: Format,
    #[command(flatten)]
    target: Target,
}

fn cells(row: BackupRow) -> [String; HEADERS.len()] {
    let notes = [(row.source_changed, "changing"), (!row.warnings.is_empty(), "warnings")];
    [
        row.id,
        row.namespace,
        row.claim,
        row.kind,
        table::age(Some(row.taken_at)),
        table::size(row.size_bytes),
        row.site,
        Vec::from_iter(notes.into_iter().filter_map(|(applies, word)| applies.then_some(word))).join(","),
        format!("{:.0}", row.taken_at),
        row.files.to_string(),
        row.lineage,
        row.restic_snapshot.unwrap_or_default().chars().take(8).collect(),
    ]
}

async fn list(args: Args) -> Result<ExitCode> {
    let (format, namespace) = (args.output, args.scope.namespace());
    let mut table = Table::new(format, if format == Format::Wide { &HEADERS } else { &HEADERS[..NARROW_COLUMNS] });
    let mut array = Array::new(format);
    // Several installs may have one repository.
    let mut listed = HashSet::new();
    let take = |reply| match reply {
        Reply::Backup(row) if !listed.insert(row.id.clone()) => Ok(()),
        Reply::Backup(row) if format.is_for_people() => table.push(cells(*row)),
        Reply::Backup(row) => array.push(&row),
        _ => Ok(()),
    };
    let failures =
        Responder::ask_repositories(&args.target, BackupRequest::List { namespace: namespace.clone() }, take).await?;
    match listed.len() {
        0 if !failures.is_empty() => {}
        _ if !format.is_for_people() => array.finish()?,
        0 => say_none("backups", namespace.as_deref()),
        count => {
            table.finish()?;
            output::print(&format!("\nTotal: {}.", counted(count, "backup", "backups")))?;
        }
    }
    Ok(failures.report())
}

async fn ask(target: &Target, request: BackupRequest) -> Result<ExitCode> {
    let take = |reply| match reply {
        Reply::Finished { outcome: Outcome::Done(said), .. } => output::print(&printable(&said)),
        _ => Ok(()),
    };
    Ok(Responder::ask_repositories(target, request, take).await?.report())
}

pub async fn run(mut args: Args) -> Result<ExitCode> {
    let unknown =
        |id: &str| format!("no backup has the ID {id}, in the namespace if one was given. `backups` lists the IDs");
    match args.action.take() {
        None => list(args).await,
        Some(Action::Init { start_empty, target }) => {
            ask(&target, BackupRequest::Init { starts_empty: start_empty }).await
        }
        Some(Action::Verify { id, target }) => ask(&target, BackupRequest::Verify { id }).await,
        Some(Action::Create { claims, common }) => {
            let selection = claims.select(&common, "take backups of").await?;
            let named = selection.claims.clone();
            change::run(
                ChangeRequest { named, change: Change::CreateBackups(selection), unknown: unknown_claim },
                &common,
                false,
            )
            .await
        }
        Some(Action::Delete { ids, common, .. }) => {
            let change = Change::DeleteBackups { ids: ids.clone(), namespace: common.namespace.clone() };
            change::run(ChangeRequest { change, named: ids, unknown }, &common, false).await
        }
        Some(Action::Prune { older_than, common, .. }) => {
            let change =
                Change::PruneBackups { namespace: common.namespace.clone(), older_than, now: Timestamp::now() };
            change::run(ChangeRequest { change, named: Vec::new(), unknown }, &common, false).await
        }
    }
}
