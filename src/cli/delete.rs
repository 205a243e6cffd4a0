//! `archives delete` and `archives prune`: show what would be erased, ask, and have each leader erase it.

use std::{
    collections::{BTreeMap, HashSet},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde::Serialize;

use super::{
    output::{self, Array, Format},
    parser::defaulted,
    plan::{self, Offer, Report},
    responder::{Failures, Responder},
    settings::{OneExport, Target},
    table::{self, Table},
    totals::{Totals, say_none},
};
use crate::model::{
    commands::{
        protocol::{Change, Outcome, PlanRow},
        rows::DeletionRow,
    },
    settings::values,
    text::{counted, printable},
};

/// With more, only their number is told.
const REFUSALS_SHOWN: usize = 20;

#[derive(clap::Args)]
struct Common {
    // Unlike for a list, a blank one is refused: an unset variable in a script must not widen an erase.
    /// Only this namespace
    #[arg(short, long, value_parser = defaulted(values::namespace))]
    namespace: Option<String>,
    /// All namespaces, which is the default
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Show what would be erased, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    #[arg(short, long, value_enum, default_value_t, ignore_case = true)]
    output: Format,
    #[command(flatten)]
    export: OneExport,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub struct DeleteArgs {
    /// As `archives` and `volumes` show them
    #[arg(id = "ID", required = true, value_parser = defaulted(values::archive_id))]
    ids: Vec<String>,
    /// Also erase data of which nothing proves that it is all one volume's. The directory of a PV is never erased
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct PruneArgs {
    /// Such as 30d. Archives without proof or without a record are left: `archives delete --force` erases those
    #[arg(long, value_name = "AGE", value_parser = defaulted(values::age))]
    older_than: Duration,
    #[command(flatten)]
    common: Common,
}

#[derive(Serialize)]
struct Planned {
    #[serde(flatten)]
    row: DeletionRow,
    /// `planned`, `skipped`, `erased`, `erasing`, `partly-erased` or `failed`.
    result: &'static str,
    #[serde(skip)]
    offer: Offer,
}

/// One row for each directory. Of two installs on one export, the one that can erase it counts.
async fn plan(responders: &[Responder<'_>], change: &Change, failures: &mut Failures) -> Vec<Planned> {
    let of_row = |(offer, row)| {
        let PlanRow::Deletion(row) = row else { return None };
        Some(Planned { result: if row.refusal.is_some() { "skipped" } else { "planned" }, row: *row, offer })
    };
    let mut plan: Vec<_> = plan::ask(responders, change, failures).await.0.into_iter().filter_map(of_row).collect();
    plan.sort_by_key(|planned| planned.row.refusal.is_some());
    let mut seen = HashSet::new();
    plan.retain(|Planned { row, .. }| seen.insert((row.id.clone(), row.export.address.clone(), row.path.clone())));
    plan
}

fn describe(row: &DeletionRow) -> String {
    format!("{} (the {} {})", row.id, row.kind, row.path)
}

fn show(plan: &[Planned], format: Format) -> Result<String> {
    let headers = ["ID", "KIND", "NAMESPACE", "NAME", "USED", "AGE", "EXPORT", "PATH"];
    let mut table = Table::new(format, if format == Format::Wide { &headers } else { &headers[..6] });
    let mut totals = Totals::default();
    for row in plan.iter().filter(|planned| planned.row.refusal.is_none()).map(|planned| planned.row.clone()) {
        totals.add(row.used_bytes);
        let name = table::name(row.claim.as_ref(), &row.path);
        let figures = [table::size(row.used_bytes), table::age(row.released_at)];
        if format.is_for_people() {
            let names = [row.id, row.kind, row.namespace.unwrap_or_default(), name];
            table.push(names.into_iter().chain(figures).chain([row.export.address, row.path]))?;
        }
    }
    table.finish()?;
    let doubts = plan.iter().filter_map(|Planned { row, .. }| Some((row, row.forced.as_ref()?)));
    for (row, doubt) in doubts.take(REFUSALS_SHOWN) {
        output::advise(&format!("Forcing {} on {}, although {doubt}.", describe(row), row.export.address));
    }
    let going = plan.iter().filter(|planned| planned.row.refusal.is_none());
    let snapshots = match going.map(|planned| planned.row.snapshots).sum() {
        0 => String::new(),
        count => format!(", and {} of the same data", counted(count, "snapshot", "snapshots")),
    };
    Ok(totals.describe("directory", "directories") + &snapshots)
}

async fn erase(
    responders: &[Responder<'_>],
    change: &Change,
    plan: &mut [Planned],
    format: Format,
    failures: &mut Failures,
) {
    let agreed: Vec<_> = plan.iter().map(|it| it.row.refusal.is_none().then(|| it.offer.clone())).collect();
    let total = agreed.iter().flatten().count();
    let mut done = 0;
    let take = |report| {
        let (step, outcome) = match report {
            Report::Finished(step, outcome) => (step, outcome),
            Report::Unanswered { step, is_cut_off: false } => (step, Outcome::Failed("it is no longer there".into())),
            Report::Unanswered { step, .. } => {
                (step, Outcome::Failed("the command was cut off, and it may or may not go".into()))
            }
            Report::Other(_) => return Ok(()),
        };
        let planned = &mut plan[step];
        done += 1;
        let words;
        (planned.result, words) = match outcome {
            Outcome::Done(_) => ("erased", Ok("erased")),
            Outcome::Unfinished => {
                ("erasing", Ok("is still being erased, and the provisioner's log says what that waits for"))
            }
            Outcome::Failed(cause) => ("failed", Err(cause)),
            Outcome::PartlyDone(cause) => ("partly-erased", Err(cause)),
        };
        let Planned { row, .. } = planned;
        row.refusal = words.clone().err();
        let name = table::name(row.claim.as_ref(), &row.path);
        match words {
            Ok(words) if format.is_for_people() => {
                output::print(&printable(&format!("[{done}/{total}] {} {name} {words}", row.id)))
            }
            _ => Ok(()),
        }
    };
    plan::apply(responders, change, &agreed, failures, take).await;
    for (result, words) in [("partly-erased", "was only partly erased"), ("failed", "was not erased")] {
        for Planned { row, .. } in plan.iter().filter(|planned| planned.result == result).take(REFUSALS_SHOWN) {
            let cause = row.refusal.as_deref().unwrap_or_default();
            failures.note(Err(anyhow::anyhow!("{} {words}: {cause}", describe(row))));
        }
    }
}

async fn carry_out(
    responders: &[Responder<'_>],
    mut plan: Vec<Planned>,
    change: &Change,
    common: &Common,
    mut failures: Failures,
) -> Result<ExitCode> {
    let format = common.output;
    let is_asked = !common.yes && !common.dry_run;
    ensure!(
        format.is_for_people() || !is_asked,
        "-o json and -o yaml show no plan to agree to: add --dry-run or --yes"
    );
    let summary = show(&plan, format)?;
    if plan.iter().any(|planned| planned.row.refusal.is_none()) {
        if common.dry_run {
            output::advise(&format!("This would erase {summary}. It was a dry run, so nothing has changed."));
        } else {
            if is_asked {
                output::confirm(&format!("Erase {summary}? This cannot be undone."), "nothing was erased")?;
            } else if format.is_for_people() {
                output::print(&format!("Erasing {summary}."))?;
            }
            erase(responders, change, &mut plan, format, &mut failures).await;
        }
    }
    if !format.is_for_people() && (failures.is_empty() || !plan.is_empty()) {
        let mut array = Array::new(format);
        plan.iter().try_for_each(|planned| array.push(planned))?;
        array.finish()?;
    }
    Ok(failures.report())
}

/// Why the directory with this ID cannot be erased.
fn objection(id: &str, plan: &[&DeletionRow], namespace: Option<&str>) -> Option<String> {
    match plan {
        [] => Some(format!("nothing has the ID {id}. `archives` and `volumes` list the IDs")),
        [row] if namespace.is_some() && row.namespace.as_deref() != namespace => {
            Some(format!("{} is not of the namespace {}", describe(row), namespace?))
        }
        [row] => Some(format!("{} cannot be erased: {}", describe(row), row.refusal.as_ref()?)),
        [first, second, ..] => Some(format!(
            "the ID {id} is on both {} and {}. Choose the export with --export, or the install with --provisioner-name",
            first.export.address, second.export.address
        )),
    }
}

pub async fn delete(args: DeleteArgs) -> Result<ExitCode> {
    let DeleteArgs { ids, force, common } = args;
    let responders = Responder::all(&common.target).await?;
    let mut failures = Failures::default();
    let change = Change::DeleteArchives { ids: ids.clone(), force, export: common.export.name() };
    let mut plan = plan(&responders, &change, &mut failures).await;
    // A moved archive keeps its ID, and what the move has left behind is meant only if there is no other.
    let current: HashSet<_> =
        plan.iter().filter(|it| !it.row.stale).map(|it| (it.row.id.clone(), it.offer.responder)).collect();
    plan.retain(|it| !it.row.stale || !current.contains(&(it.row.id.clone(), it.offer.responder)));
    if plan.is_empty() && !failures.is_empty() {
        return Ok(failures.report());
    }
    let mut by_id: BTreeMap<_, _> = ids.iter().map(|id| (id, Vec::new())).collect();
    plan.iter().for_each(|Planned { row, .. }| by_id.entry(&row.id).or_default().push(row));
    let namespace = common.namespace.clone();
    let mut objections: Vec<_> =
        by_id.iter().filter_map(|(id, rows)| objection(id, rows, namespace.as_deref())).collect();
    // A directory without a record has the same ID on every export, and only --force erases one.
    if force && !failures.is_empty() {
        objections.push("--force needs an answer from every install. Choose one with --provisioner-name".into());
    }
    if !objections.is_empty() {
        objections
            .into_iter()
            .take(REFUSALS_SHOWN)
            .for_each(|objection| failures.note(Err(anyhow::anyhow!(objection))));
        let code = failures.report();
        output::advise("Nothing was erased.");
        return Ok(code);
    }
    // Every ID has been found, so an install that could not be asked does not matter.
    carry_out(&responders, plan, &change, &common, Failures::default()).await
}

pub async fn prune(args: PruneArgs) -> Result<ExitCode> {
    let PruneArgs { older_than, common } = args;
    let namespace = common.namespace.clone();
    let responders = Responder::all(&common.target).await?;
    let mut failures = Failures::default();
    let change =
        Change::Prune { namespace: namespace.clone(), older_than, now: Timestamp::now(), export: common.export.name() };
    let plan = plan(&responders, &change, &mut failures).await;
    let skipped: Vec<_> = plan.iter().filter_map(|Planned { row, .. }| Some((row, row.refusal.as_ref()?))).collect();
    for (row, refusal) in skipped.iter().take(REFUSALS_SHOWN) {
        output::advise(&format!("Skipping {}: {refusal}.", describe(row)));
    }
    if let Some(more) = skipped.len().checked_sub(REFUSALS_SHOWN).filter(|more| *more > 0) {
        output::advise(&format!("Skipping {}, which --dry-run -o json lists.", counted(more, "other", "others")));
    }
    if plan.is_empty() && failures.is_empty() {
        say_none("archives of that age", namespace.as_deref());
    }
    carry_out(&responders, plan, &change, &common, failures).await
}
