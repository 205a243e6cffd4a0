//! `recover`: prints PVs and claims for what the records describe. It changes nothing.

use std::{collections::HashSet, process::ExitCode};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json, to_value};

use super::{
    output::{self, Format},
    parser::{Optional, UNSET, optional},
    responder::{Failures, Responder},
    settings::{OneExport, Scope, Target},
};
use crate::{
    cluster::manifests,
    model::{
        commands::protocol::{BackupRequest, Recovery, Reply, Request},
        kubernetes::identity,
        paths::address::Address,
        records::record::Record,
        settings::values,
    },
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    export: OneExport,
    /// Recover only the volumes of the cluster with this id
    #[arg(long, conflicts_with = "archive", default_value = UNSET, value_parser = optional(identity::cluster_id))]
    cluster: Optional<String>,
    /// Also recover data that was retained after its claim was deleted
    #[arg(long, conflicts_with = "archive")]
    include_retained: bool,
    /// Print only the PV of this claim, which still exists and is Lost
    #[arg(long, conflicts_with_all = ["archive", "namespace"], value_name = "NAMESPACE/CLAIM")]
    #[arg(default_value = UNSET, value_parser = optional(values::claim_key))]
    lost: Optional<String>,
    /// Print a Retain PV and a claim for this one archive, by its ID or its path
    #[arg(long, requires = "into", conflicts_with = "namespace", value_name = "ID|PATH")]
    archive: Option<String>,
    /// The namespace of the archive's claim
    #[arg(long, requires = "archive", value_name = "NAMESPACE")]
    #[arg(default_value = UNSET, value_parser = optional(values::namespace))]
    into: Optional<String>,
    /// The name of the archive's claim [default: its old name, or "recovered"]
    #[arg(long, requires = "archive", value_name = "NAME")]
    #[arg(default_value = UNSET, value_parser = optional(values::object_name))]
    claim: Optional<String>,
    /// Print a claim for each backed-up volume that the cluster lacks. It asks for that volume's newest backup
    #[arg(long, conflicts_with_all = ["archive", "lost", "cluster", "include_retained", "export"])]
    from_backups: bool,
    /// Both kinds of table mean YAML here
    #[arg(short, long, value_enum, default_value = "yaml", ignore_case = true)]
    output: Format,
    #[command(flatten)]
    target: Target,
}

impl Args {
    fn recovery(&self) -> Result<Recovery> {
        let cluster = self.cluster.clone();
        Ok(match (self.archive.clone(), self.lost.clone()) {
            (Some(archive), _) => {
                let into = self.into.clone().context("--into must name a namespace")?;
                Recovery::Archive { archive, into, claim: self.claim.clone() }
            }
            (_, Some(claim)) => Recovery::Lost { claim, cluster },
            _ => Recovery::Cluster {
                namespace: self.scope.namespace(),
                cluster,
                include_retained: self.include_retained,
            },
        })
    }

    /// The address for the PVs: the export's own, unless the caller gives another.
    fn address(&self, own: &Address) -> Address {
        let given = &self.target.export;
        let server = given.nfs_server.clone().unwrap_or_else(|| own.server.clone());
        Address::new(server, given.nfs_path.clone().unwrap_or_else(|| own.path.clone()), Vec::new())
    }
}

/// PVs come first: a claim that finds none waits 15 seconds for the next try.
fn objects(args: &Args, exports: &[(Address, Vec<Record>)]) -> Result<Vec<Value>> {
    let records = || exports.iter().flat_map(|(address, records)| records.iter().map(move |record| (address, record)));
    let volumes = records().map(|(own, record)| to_value(manifests::volume(record, &args.address(own), &Vec::new())));
    let claims = records().filter(|_| args.lost.is_none());
    let claims = claims.filter_map(|(_, record)| Some(to_value(manifests::claim(record, record.claim.as_ref()?))));
    Ok(volumes.chain(claims).collect::<Result<_, _>>()?)
}

fn print(objects: &[Value], format: Format) -> Result<()> {
    if format == Format::Json {
        format.print(&json!({"apiVersion": "v1", "kind": "List", "items": objects}), String::new)?;
    } else {
        let documents = objects.iter().map(|object| Ok(output::yaml(object)?.trim_end().to_owned()));
        output::print(&documents.collect::<Result<Vec<_>>>()?.join("\n---\n"))?;
    }
    Ok(())
}

async fn from_backups(args: &Args) -> Result<ExitCode> {
    let mut claims = Vec::new();
    let take = |reply| {
        if let Reply::Recovered(record) = reply {
            claims.extend(record.claim.as_ref().map(|claim| to_value(manifests::claim(&record, claim))).transpose()?);
        }
        Ok(())
    };
    let failures =
        Responder::ask_repositories(&args.target, BackupRequest::Recover { namespace: args.scope.namespace() }, take)
            .await?;
    if !claims.is_empty() {
        print(&claims, args.output)?;
    }
    Ok(failures.report())
}

pub async fn run(args: Args) -> Result<ExitCode> {
    if args.from_backups {
        return from_backups(&args).await;
    }
    let recovery = args.recovery()?;
    let is_of_one_export = !matches!(recovery, Recovery::Cluster { .. }) || args.target.export.nfs_path.is_some();
    let request = Request::Recover { recovery, export: args.export.name() };
    let mut exports: Vec<(Address, Vec<Record>)> = Vec::new();
    let mut not_found = Vec::new();
    let mut failures = Failures::default();
    for source in Responder::all(&args.target).await? {
        let mut own: Vec<(Address, Vec<Record>)> = Vec::new();
        let take = |reply| {
            match (reply, own.last_mut()) {
                (Reply::Export(export), _) => own.push((export.address, Vec::new())),
                (Reply::Recovered(record), Some((_, records))) => records.push(*record),
                (Reply::NotFound(cause), _) => not_found.push(cause),
                _ => {}
            }
            Ok(())
        };
        let asked = source.ask(&request, take).await;
        own.retain(|(address, records)| {
            asked.is_ok() && !records.is_empty() && exports.iter().all(|(known, _)| known != address)
        });
        exports.extend(own);
        failures.note(asked);
    }
    if exports.is_empty() {
        not_found.into_iter().for_each(|cause| failures.note(Err(anyhow!(cause))));
        return Ok(failures.report());
    }
    let names: Vec<_> = exports.iter().map(|(address, _)| address.to_string()).collect();
    ensure!(
        !is_of_one_export || names.len() == 1,
        "each of {} has such data. Choose the export with --export, or the install with --provisioner-name",
        names.join(" and ")
    );
    // A volume that was copied ahead of a move, or whose old export never learnt of its move, has a record on both.
    let mut seen = HashSet::new();
    if let Some(twice) = exports.iter().flat_map(|(_, records)| records).find(|record| !seen.insert(&record.pv)) {
        bail!(
            "the PV {} has data on more than one of {}. Recover one export at a time, with --export",
            twice.pv,
            names.join(" and ")
        );
    }
    print(&objects(&args, &exports)?, args.output)?;
    Ok(failures.report())
}
