//! `restore`: gives an existing claim a copy of a snapshot or an archive.

use std::{ffi::OsString, process::ExitCode};

use anyhow::{Result, ensure};
use jiff::tz::TimeZone;

use super::{
    change::{self, ChangeRequest, Common, DowntimeArgs, unknown_claim},
    parser::{defaulted, inner_path},
    settings::OneExport,
};
use crate::model::{
    commands::protocol::{Change, RestoreFrom, RestoreOrder},
    settings::{
        values,
        values::{Expected, clean},
    },
    snapshots::choice::time_limit,
};

#[derive(clap::Args)]
#[command(
    after_help = "The claim itself is not changed. What it holds now becomes an archive, so a restore can be undone by another."
)]
pub struct Args {
    /// Several need --at, and their pods stopped
    #[arg(id = "CLAIM", value_name = "[NAMESPACE/]CLAIM", required = true, value_parser = defaulted(values::claim))]
    claims: Vec<String>,
    /// A snapshot, an archive or a backup, as their lists show them. Name its namespace if that is another
    #[arg(long, value_name = "[NAMESPACE/]ID", required_unless_present = "at", value_parser = defaulted(source))]
    from: Option<RestoreFrom>,
    /// Take each claim's newest snapshot or backup up to this time: latest, 2027-03-01 or 2027-03-01T14:30, in its class's timeZone
    #[arg(long, value_name = "TIME", conflicts_with = "from", value_parser = defaulted(time))]
    at: Option<String>,
    /// Put only this file or folder back, while the pods run. If it exists, the copy goes beside it
    #[arg(long, value_name = "PATH", conflicts_with_all = ["restart", "incomplete"])]
    only: Option<OsString>,
    #[command(flatten)]
    export: OneExport,
    /// Go on even if some files would get another owner than they had
    #[arg(long)]
    ignore_owners: bool,
    /// Go on even if the snapshot has lost files since it was taken
    #[arg(long)]
    incomplete: bool,
    #[command(flatten)]
    downtime: DowntimeArgs,
    #[command(flatten)]
    common: Common,
}

fn time(text: &str) -> Result<String, Expected> {
    time_limit(text, &TimeZone::UTC).map(|_| clean(text).into())
}

/// It also takes `CLAIM@TIME`, as events show that.
fn source(text: &str) -> Result<RestoreFrom, Expected> {
    let text = clean(text);
    if let Some((claim, at)) = text.split_once('@') {
        return Ok(RestoreFrom::Time { claim: Some(values::object_name(claim)?), time: time(at)? });
    }
    let (namespace, id) = text.split_once('/').map_or((None, text), |(namespace, id)| (Some(namespace), id));
    Ok(RestoreFrom::Id { namespace: namespace.map(values::namespace).transpose()?, id: values::archive_id(id)? })
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let claims = args.common.claim_keys(&args.claims).await?;
    ensure!(claims.len() == 1 || args.from.is_none(), "--from is for one claim. For several, give --at TIME");
    let only = args.only.map(|path| inner_path(path.as_encoded_bytes())).transpose()?;
    ensure!(
        only.as_ref().is_none_or(|path| !path.0.is_root()),
        "--only needs a file or a folder below the volume's top"
    );
    let downtime = args.downtime.downtime();
    let order = RestoreOrder {
        claims: claims.clone(),
        from: args.from.unwrap_or(RestoreFrom::Time { claim: None, time: args.at.unwrap_or_default() }),
        export: args.export.name(),
        only,
        downtime,
        ignores_owners: args.ignore_owners,
        accepts_incomplete: args.incomplete,
    };
    let request = ChangeRequest { named: claims, change: Change::Restore(order), unknown: unknown_claim };
    change::run(request, &args.common, downtime.may_restart).await
}
