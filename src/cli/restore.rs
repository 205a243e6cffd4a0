//! `restore`: gives an existing claim a copy of a snapshot or an archive.

use std::process::ExitCode;

use anyhow::Result;

use super::{
    change::{self, ChangeRequest, Common, DowntimeArgs, unknown_claim},
    parser::defaulted,
    settings::OneExport,
};
use crate::model::{commands::protocol::Change, settings::values};

#[derive(clap::Args)]
#[command(
    after_help = "The claim itself is not changed. What it holds now becomes an archive, so a restore can be undone by another."
)]
pub struct Args {
    #[arg(value_name = "[NAMESPACE/]CLAIM", value_parser = defaulted(values::claim))]
    claim: String,
    /// A snapshot or an archive of the same namespace, as `snapshots` and `archives` show them
    #[arg(long, value_name = "ID", value_parser = defaulted(values::archive_id))]
    from: String,
    #[command(flatten)]
    export: OneExport,
    /// Go on even if some files would get another owner than they had
    #[arg(long)]
    ignore_owners: bool,
    #[command(flatten)]
    downtime: DowntimeArgs,
    #[command(flatten)]
    common: Common,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let claim = args.common.claim_key(&args.claim).await?;
    let downtime = args.downtime.downtime();
    let request = ChangeRequest {
        named: vec![claim.clone()],
        change: Change::Restore {
            claim,
            from: args.from,
            downtime,
            export: args.export.name(),
            ignores_owners: args.ignore_owners,
        },
        unknown: unknown_claim,
    };
    change::run(request, &args.common, downtime.may_restart).await
}
