//! `volumes`: what is on the export, how large it is, and what deleting its claim would do.

use std::{
    cmp::Reverse,
    collections::BTreeSet,
    process::ExitCode,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use serde::Serialize;

use super::{
    output::{self, Format},
    parser::{Optional, UNSET, optional},
    settings::{ClusterSettings, ExportSettings, NameSettings},
};
use crate::{
    cluster::{self, cache::Cache},
    controller::ClusterView,
    export::{Pace, Progress},
    model::{
        error::Explain,
        kubernetes::{
            identity::Identity,
            objects::{ClaimRef, Phase, Volume, VolumeSpec},
        },
        paths::{
            export_path::{ExportPath, is_reserved},
            found::Found,
            names::ARCHIVED,
        },
        reclaim::fate::{self, ReclaimFacts},
        records::record::{Record, State, Usage},
        settings::values,
        text::printable,
    },
    store::handle::Store,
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
    /// List only the volumes of this namespace
    #[arg(short, long, default_value = UNSET, value_parser = optional(values::namespace))]
    namespace: Optional<String>,
    /// Sizes sort from the largest
    #[arg(long, value_enum, default_value = "claim", ignore_case = true)]
    sort: Sort,
    /// Scan each directory now, instead of showing its last figure
    #[arg(long)]
    measure: bool,
    #[arg(short, long, value_enum, default_value_t, ignore_case = true)]
    output: Format,
    #[command(flatten)]
    names: NameSettings,
    #[command(flatten)]
    export: ExportSettings,
    #[command(flatten)]
    cluster: ClusterSettings,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    state: &'static str,
    namespace: Option<String>,
    claim: Option<String>,
    volume: Option<Arc<str>>,
    /// Set for a volume of another cluster.
    cluster: Option<Arc<str>>,
    path: String,
    requested_bytes: Option<u64>,
    used_bytes: Option<u64>,
    used_inodes: Option<u64>,
    partial: bool,
    measured_at: Option<Timestamp>,
    on_delete: Option<String>,
    /// Absent if it is not on this export.
    #[serde(skip)]
    directory: Option<ExportPath>,
}

impl Row {
    fn new(state: &'static str, pv: &Arc<str>, claim: Option<&ClaimRef>, spec: &VolumeSpec) -> Self {
        Self {
            state,
            namespace: claim.map(|claim| claim.namespace.to_string()),
            claim: claim.map(|claim| claim.name.to_string()),
            volume: Some(pv.clone()),
            requested_bytes: Some(values::bytes(&spec.size)),
            ..Self::default()
        }
    }

    fn at(self, directory: ExportPath, view: &View) -> Self {
        Self { path: view.store.server_path(&directory), directory: Some(directory), ..self }
    }

    fn using(&mut self, usage: Option<Usage>) {
        self.used_bytes = usage.map(|usage| usage.bytes);
        self.used_inodes = usage.map(|usage| usage.inodes);
        self.partial = usage.is_some_and(|usage| usage.partial);
        self.measured_at = usage.map(|usage| usage.measured_at);
    }

    fn cells(self) -> Vec<String> {
        let used = output::size(self.used_bytes) + if self.partial { " or more" } else { "" };
        let namespace = self.namespace.unwrap_or_default();
        let claim = self.claim.unwrap_or_default();
        let requested = output::size(self.requested_bytes);
        vec![namespace, claim, self.state.into(), requested, used, self.path, self.on_delete.unwrap_or_default()]
    }
}

/// The cluster and the export, as read for this one command.
struct View {
    cluster: ClusterView,
    store: Store,
}

async fn of_volume(view: &View, volume: &Volume) -> Result<Row> {
    let state = if volume.phase == Phase::Released { "released" } else { "live" };
    let mut row = Row::new(state, &volume.name, volume.claim.as_deref(), &volume.spec);
    let mut holders = Vec::new();
    let mut found = Found::Nothing;
    match volume.locate(&view.cluster.identity.address) {
        Ok(path) => {
            (holders, found) =
                (view.cluster.holders(&view.store, &path, &volume.name).await?, view.store.mount.find(&path).await?);
            row = row.at(path, view);
        }
        Err(_) => row.path = volume.nfs.as_ref().map(|(server, path)| format!("{server}:{path}")).unwrap_or_default(),
    }
    let class = view.cluster.cache.class(&volume.spec.class);
    let record = view.store.records.of_volume(&volume.name).filter(|it| !it.is_moved());
    let identity = &*view.cluster.identity;
    let class = class.as_deref();
    let record = record.as_deref();
    row.on_delete =
        Some(fate::fate(&ReclaimFacts { identity, volume, class, record, holders: &holders, found }).to_string());
    row.using(record.and_then(|record| record.usage));
    Ok(row)
}

fn of_record(view: &View, record: &Record) -> Row {
    let state = match record.state {
        _ if !view.cluster.identity.owns_record(record) => "foreign",
        State::Creating => "creating",
        State::Live => "orphaned",
        State::Retained => "retained",
        State::Left => "left",
        State::Archived => "archived",
        State::Erasing => "erasing",
        State::Leftover => "leftover",
    };
    let mut row = Row::new(state, &record.pv, record.claim.as_deref(), &record.spec).at(record.directory(), view);
    row.cluster = Some(record.cluster.clone()).filter(|cluster| *cluster != view.cluster.identity.cluster);
    row.using(record.usage.filter(|_| !record.is_moved()));
    row
}

async fn rows(view: &View) -> Result<Vec<Row>> {
    let volumes = view.cluster.cache.volumes(|_| true);
    let records = view.store.records.select(|_| true);
    let mut rows = Vec::new();
    let mut listed = BTreeSet::new();
    for volume in volumes.iter().filter(|volume| view.cluster.identity.owns_volume(volume)) {
        if !view.store.records.of_volume(&volume.name).is_some_and(|record| record.has_reclaimed(volume)) {
            rows.push(of_volume(view, volume).await?);
            listed.insert(&volume.name);
        }
    }
    for record in records.iter().filter(|record| record.state != State::Archived) {
        let is_listed =
            listed.contains(&record.pv) && view.cluster.identity.is_cluster(&record.cluster) && !record.is_moved();
        if !is_listed && view.store.mount.find(&record.directory()).await? != Found::Nothing {
            rows.push(of_record(view, record));
        }
    }
    let explained =
        volumes.iter().filter_map(|volume| volume.holds.clone()).chain(records.iter().map(|it| it.directory()));
    for stray in view.store.mount.export.strays(&explained.collect())? {
        let state = if is_reserved(stray.name().as_bytes()) { "leftover" } else { "unexplained" };
        rows.extend((!stray.name().starts_with(ARCHIVED)).then(|| Row { state, ..Row::default() }.at(stray, view)));
    }
    Ok(rows)
}

async fn measure(view: &View, rows: &mut [Row]) -> Result<()> {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} directories, {msg} files")?;
    let bar = ProgressBar::new(rows.len() as u64).with_style(style);
    let progress = Arc::new(Progress::default());
    for row in bar.wrap_iter(rows.iter_mut()) {
        let (Some(directory), counted) = (row.directory.clone(), progress.clone()) else { continue };
        let mut scan =
            std::pin::pin!(view.store.mount.run(move |export| export.measure(&directory, Pace::Full, &counted)));
        let usage = loop {
            bar.set_message(progress.files.load(Relaxed).to_string());
            if let Ok(usage) = tokio::time::timeout(Duration::from_millis(100), &mut scan).await {
                break usage;
            }
        };
        row.using(
            usage.inspect_err(|fault| bar.suspend(|| eprintln!("{}", printable(&fault.explain().to_string())))).ok(),
        );
    }
    bar.finish_and_clear();
    Ok(())
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let export = args.export.export()?;
    let identity = args.names.identity(args.export.address()?)?;
    let namespace = args.namespace.clone();
    let client = args.cluster.connect().await?;
    let identity =
        Identity { cluster: cluster::cluster_id(&client).await.context("cannot read the cluster's id")?, ..identity };
    let cache = Arc::new(Cache::new(identity.clone()));
    cache.load(&client).await.context("cannot list the cluster's volumes")?;
    let identity = Arc::new(identity);
    let view = View { store: Store::read_only(identity.clone(), export), cluster: ClusterView { identity, cache } };
    view.store.records.refresh().await?;

    let mut rows = rows(&view).await?;
    rows.retain(|row| namespace.is_none() || row.namespace == namespace);
    if args.measure {
        measure(&view, &mut rows).await?;
    }
    rows.sort_by_cached_key(|row| (row.claim.is_none(), row.namespace.clone(), row.claim.clone(), row.path.clone()));
    match args.sort {
        Sort::Claim => {}
        Sort::Path => rows.sort_by(|a, b| a.path.cmp(&b.path)),
        Sort::Requested => rows.sort_by_key(|row| Reverse(row.requested_bytes)),
        Sort::Used => rows.sort_by_key(|row| Reverse(row.used_bytes)),
    }
    let headers = ["NAMESPACE", "CLAIM", "STATE", "REQUESTED", "USED", "PATH", "IF DELETED"];
    output::print(&match args.output {
        Format::Json => output::json(&rows)?,
        Format::Table => output::table(&headers, rows.into_iter().map(Row::cells)),
    })?;
    Ok(ExitCode::SUCCESS)
}
