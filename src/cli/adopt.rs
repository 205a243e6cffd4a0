//! `adopt`: takes over PVs that somebody else has made on an install's exports.

use std::process::ExitCode;

use anyhow::Result;

use super::{
    change::{self, ChangeRequest, Claims, Common, DowntimeArgs},
    parser::defaulted,
};
use crate::model::{commands::protocol::Change, settings::values};

#[derive(clap::Args)]
#[command(
    after_help = "Nothing is copied, and an adopted volume's data is never erased with its claim. The pods of an in-tree PV \
                  go on. A csi PV of another driver is replaced, so a claim that is in use needs --restart."
)]
pub struct Args {
    #[command(flatten)]
    claims: Claims,
    /// The class whose schedules and settings apply, for a PV that has no class of this provisioner
    #[arg(long, value_name = "NAME", value_parser = defaulted(values::object_name))]
    class: Option<String>,
    #[command(flatten)]
    downtime: DowntimeArgs,
    #[command(flatten)]
    common: Common,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let claims = args.claims.select(&args.common, "adopt").await?;
    let downtime = args.downtime.downtime();
    let request = ChangeRequest {
        named: claims.claims.clone(),
        change: Change::Adopt { claims, class: args.class, downtime },
        unknown: |key| format!("no install has the PV of the claim {key} on its exports"),
    };
    change::run(request, &args.common, downtime.may_restart).await
}
