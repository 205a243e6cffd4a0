//! `archives`: lists the archives on the export. It needs no cluster.

use std::{process::ExitCode, sync::Arc};

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::{
    output::{self, Format},
    parser::{Optional, UNSET, optional},
    settings::ExportSettings,
};
use crate::model::{
    paths::{
        found::Found,
        names::{ARCHIVED, archived_volume},
    },
    records::{
        age::earliest_expiry,
        record::{Record, State},
    },
    settings::values,
};

#[derive(clap::Args)]
pub struct Args {
    /// List only the archives of this namespace
    #[arg(short, long, default_value = UNSET, value_parser = optional(values::namespace))]
    namespace: Optional<String>,
    #[arg(short, long, value_enum, default_value_t, ignore_case = true)]
    output: Format,
    #[command(flatten)]
    export: ExportSettings,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    namespace: Option<String>,
    claim: Option<String>,
    volume: Option<String>,
    path: String,
    cluster: Option<Arc<str>>,
    recorded: bool,
    used_bytes: Option<u64>,
    archived_at: Option<Timestamp>,
    /// At the earliest, since a longer retention on the live class applies.
    expires_at: Option<Timestamp>,
}

impl Row {
    fn of(record: &Record, path: String) -> Self {
        Self {
            namespace: record.namespace().map(str::to_owned),
            claim: record.claim.as_ref().map(|claim| claim.name.to_string()),
            volume: Some(record.pv.to_string()),
            path,
            cluster: Some(record.cluster.clone()),
            recorded: true,
            used_bytes: record.usage.map(|usage| usage.bytes),
            archived_at: record.released_at,
            expires_at: earliest_expiry(record, Timestamp::now()),
        }
    }

    fn cells(self) -> Vec<String> {
        let time =
            |time: Option<Timestamp>, otherwise: &str| time.map_or(otherwise.into(), |time| format!("{time:.0}"));
        let archived = time(self.archived_at, "unrecorded");
        let expires = time(self.expires_at, "never");
        let namespace = self.namespace.unwrap_or_default();
        let claim = self.claim.unwrap_or_default();
        vec![namespace, claim, archived, expires, output::size(self.used_bytes), self.path]
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let export = args.export.export()?;
    let namespace = args.namespace.clone();
    let records = export.all_records()?;
    let mut rows = Vec::new();
    for record in records.iter().filter(|record| record.state == State::Archived) {
        if export.find(&record.directory())? != Found::Nothing {
            rows.push(Row::of(record, export.server_path(&record.directory())));
        }
    }
    let strays = export.strays(&records.iter().map(Record::directory).collect())?;
    rows.extend(strays.iter().filter(|stray| stray.name().starts_with(ARCHIVED)).map(|stray| Row {
        volume: archived_volume(stray.name()).map(str::to_owned),
        path: export.server_path(stray),
        ..Row::default()
    }));
    rows.retain(|row| namespace.is_none() || row.namespace == namespace);
    rows.sort_by_cached_key(|row| {
        (!row.recorded, row.namespace.clone(), row.claim.clone(), row.archived_at, row.path.clone())
    });
    output::print(&match args.output {
        Format::Json => output::json(&rows)?,
        Format::Table => output::table(
            &["NAMESPACE", "CLAIM", "ARCHIVED", "EXPIRES", "USED", "PATH"],
            rows.into_iter().map(Row::cells),
        ),
    })?;
    Ok(ExitCode::SUCCESS)
}
