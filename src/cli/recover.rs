//! `recover`: prints PVs and claims for what the records describe. It needs no cluster, and changes nothing.

use std::{collections::BTreeSet, process::ExitCode};

use anyhow::{Context, Result, bail, ensure};
use serde_json::to_value;

use super::{
    output,
    parser::{Optional, UNSET, optional},
    settings::ExportSettings,
};
use crate::{
    cluster::manifests,
    export::Export,
    model::{
        kubernetes::{identity, objects::ClaimRef},
        paths::{address::Address, export_path::ExportPath, found::Found},
        records::{record::Record, recovery},
        settings::values::{self, clean},
        text::{printable, quoted},
    },
};

#[derive(clap::Args)]
pub struct Args {
    /// Recover only the claims of this namespace
    #[arg(short, long, conflicts_with = "archive", default_value = UNSET, value_parser = optional(values::namespace))]
    namespace: Optional<String>,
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
    /// Print a Retain PV and a claim for this one archive, by its path on the server or in the export
    #[arg(long, requires = "into", value_name = "PATH")]
    archive: Option<String>,
    /// The namespace of the archive's claim
    #[arg(long, requires = "archive", value_name = "NAMESPACE")]
    #[arg(default_value = UNSET, value_parser = optional(values::namespace))]
    into: Optional<String>,
    /// The name of the archive's claim [default: its old name, or "recovered"]
    #[arg(long, requires = "archive", value_name = "NAME")]
    #[arg(default_value = UNSET, value_parser = optional(values::object_name))]
    claim: Optional<String>,
    #[command(flatten)]
    export: ExportSettings,
}

fn advise(text: &str) {
    eprintln!("{}", printable(text));
}

fn of_archive(args: &Args, typed: &str, export: &Export, address: &Address) -> Result<Record> {
    let path = match clean(typed) {
        absolute if absolute.starts_with('/') => address.locate(&address.server, absolute).ok(),
        relative => ExportPath::parse(relative).ok(),
    };
    let path = path.filter(|path| !path.is_root());
    let path = path.with_context(|| format!("{} is not a path inside the export {}", quoted(typed), address.path))?;
    let exists = matches!(export.find(&path)?, Found::Directory { .. });
    ensure!(exists, "{} is not a directory on {address}. `nfs-provisioner archives` lists them", quoted(typed));
    let recorded = export.all_records()?.into_iter().find(|record| record.directory() == path);
    let old_name = recorded.as_ref().and_then(|record| Some(record.claim.as_ref()?.name.to_string()));
    let claim = ClaimRef {
        namespace: args.into.clone().context("--into must name a namespace")?.into(),
        name: args.claim.clone().or(old_name).unwrap_or("recovered".into()).into(),
        ..ClaimRef::default()
    };
    Ok(recovery::of_archive(path, recorded.as_ref(), claim))
}

/// Its PV keeps the claim's UID, without which Kubernetes leaves the claim Lost.
fn of_lost_claim(args: &Args, key: &str, export: &Export, address: &Address) -> Result<Record> {
    let cluster = &args.cluster;
    let mut records = export.all_records()?;
    records.retain(|record| {
        record.claim.as_ref().is_some_and(|claim| *claim.key() == *key)
            && cluster.as_deref().is_none_or(|cluster| *record.cluster == *cluster)
            && recovery::is_candidate(record, true)
    });
    the_one_cluster(&records)?;
    let newest = records.into_iter().max_by_key(|record| record.created_at);
    newest.with_context(|| format!("{address} has no record of a volume of {key}. Try `archives`"))
}

fn the_one_cluster(records: &[Record]) -> Result<Option<&str>> {
    let clusters = Vec::from_iter(records.iter().map(|record| &*record.cluster).collect::<BTreeSet<_>>());
    ensure!(
        clusters.len() < 2,
        "the export has volumes of the clusters {}. Name yours with --cluster",
        clusters.join(", ")
    );
    Ok(clusters.first().copied())
}

fn of_cluster(args: &Args, export: &Export, address: &Address) -> Result<Vec<Record>> {
    let namespace = &args.namespace;
    let cluster = &args.cluster;
    let mut found = Vec::new();
    for record in export.all_records()? {
        let is_asked_for = namespace.as_deref().is_none_or(|namespace| record.namespace() == Some(namespace))
            && cluster.as_deref().is_none_or(|cluster| *record.cluster == *cluster);
        if is_asked_for && recovery::is_candidate(&record, args.include_retained) {
            match export.find(&record.path)? {
                Found::Directory { .. } => found.push(record),
                _ => advise(&format!("Left out PV {}: {} is gone.", record.pv, export.server_path(&record.path))),
            }
        }
    }
    let Some(former) = the_one_cluster(&found)?.map(str::to_owned) else {
        let narrowed = [("namespace", namespace), ("cluster", cluster)];
        let narrowed =
            narrowed.map(|(kind, name)| name.as_ref().map(|name| format!(" of {kind} {name}")).unwrap_or_default());
        bail!("{address} has no record of a live volume{}. Try --include-retained, or `archives`", narrowed.concat())
    };
    let (chosen, passed_over) = recovery::choose(found);
    for record in passed_over {
        let path = export.server_path(&record.path);
        advise(&format!("Left out PV {} on {path}: it has no claim name of its own. --archive reaches it.", record.pv));
    }
    let namespaces: BTreeSet<_> = chosen.iter().filter_map(Record::namespace).collect();
    advise(&format!("Create these namespaces first: {}.", Vec::from_iter(namespaces).join(", ")));
    advise(&format!("If that cluster is gone for good, install with FORMER_CLUSTERS={former} (Helm: formerClusters)."));
    Ok(chosen.into_iter().map(recovery::unbound).collect())
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let export = args.export.export()?;
    let address = args.export.address()?;
    let lost = &args.lost;
    let records = match (&args.archive, lost) {
        (Some(typed), _) => vec![of_archive(args, typed, &export, &address)?],
        (_, Some(key)) => vec![of_lost_claim(args, key, &export, &address)?],
        _ => of_cluster(args, &export, &address)?,
    };
    // PVs first: a claim that finds none waits 15 seconds for the next try.
    let volumes = records.iter().map(|record| to_value(manifests::volume(record, &address, &Vec::new())));
    let claims = records
        .iter()
        .filter(|_| lost.is_none())
        .filter_map(|record| Some(to_value(manifests::claim(record, record.claim.as_ref()?))));
    output::print(&serde_saphyr::to_string_multiple(&volumes.chain(claims).collect::<Result<Vec<_>, _>>()?)?)?;
    Ok(ExitCode::SUCCESS)
}
