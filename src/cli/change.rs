//! What `snapshots create`, `snapshots delete`, `restore`, `move` and `adopt` share: show each install's plan, ask, and have it
//! carried out. Pods are evicted from here, with the caller's own rights.

use std::{collections::HashMap, process::ExitCode, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use kube::Client;
use serde::Serialize;
use tokio::task::JoinSet;

use super::{
    output::{self, Array, Format},
    parser::defaulted,
    plan::{self, Offer, Report},
    responder::{Failures, Responder},
    settings::Target,
    transfers,
};
use crate::{
    cluster::pods::{evict, evict_persistently},
    model::{
        commands::{
            protocol::{Change, Downtime, Outcome, PlanRow, Reply, Selection},
            rows::Step,
        },
        settings::values::{self, Expected},
        text::{counted, printable},
    },
};

#[derive(clap::Args)]
pub struct Common {
    // A blank one is refused: an unset variable in a script must not choose another namespace, or all.
    /// The namespace [default for a claim: the kubeconfig's]
    #[arg(short, long, value_parser = defaulted(values::namespace))]
    pub namespace: Option<String>,
    /// Show what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    #[arg(short, long, value_enum, default_value_t, ignore_case = true)]
    pub output: Format,
    #[command(flatten)]
    pub target: Target,
}

#[derive(clap::Args)]
pub struct Claims {
    /// Without any, all claims of the namespace that -n names
    #[arg(value_name = "[NAMESPACE/]CLAIM", value_parser = defaulted(values::claim))]
    claims: Vec<String>,
    /// All claims of all namespaces
    #[arg(short = 'A', long, conflicts_with_all = ["namespace", "claims"])]
    all_namespaces: bool,
}

impl Claims {
    pub async fn select(&self, common: &Common, verb: &str) -> Result<Selection> {
        ensure!(
            self.all_namespaces || common.namespace.is_some() || !self.claims.is_empty(),
            "name the claims to {verb}, a namespace with -n, or all with -A"
        );
        let claims = common.claim_keys(&self.claims).await?;
        Ok(Selection { claims, namespace: common.namespace.clone() })
    }
}

#[derive(clap::Args)]
pub struct DowntimeArgs {
    /// Evict the pods that use the claim. Their controller starts them again on the new data
    #[arg(long)]
    restart: bool,
    /// Undo it all if the pods have not ended, and the last changes been made, within this time
    #[arg(long, default_value = "10m", value_parser = defaulted(timeout))]
    timeout: Duration,
}

fn timeout(text: &str) -> Result<Duration, Expected> {
    values::duration(text)
        .ok()
        .filter(|time| time.as_secs() >= 1)
        .ok_or("a time of at least 1s, with its unit, such as 10m")
}

impl DowntimeArgs {
    pub fn downtime(&self) -> Downtime {
        Downtime { may_restart: self.restart, timeout: self.timeout }
    }
}

#[derive(Serialize)]
struct Planned {
    #[serde(flatten)]
    step: Step,
    /// `planned`, `unneeded`, `refused`, `done` or `failed`.
    result: &'static str,
    /// What has come of it.
    outcome: Option<String>,
    #[serde(skip)]
    offer: Offer,
}

/// What a command asks for.
pub struct ChangeRequest {
    pub change: Change,
    /// The claims or IDs that were named. If one of them is refused, nothing is done.
    pub named: Vec<String>,
    /// Says that no install has one of them.
    pub unknown: fn(&str) -> String,
}

impl Common {
    /// Each claim once, as `namespace/name`.
    pub async fn claim_keys(&self, claims: &[String]) -> Result<Vec<String>> {
        let mut keys = Vec::new();
        for claim in claims {
            let key = self.claim_key(claim).await?;
            keys.extend((!keys.contains(&key)).then_some(key));
        }
        Ok(keys)
    }

    async fn claim_key(&self, claim: &str) -> Result<String> {
        match (claim.split_once('/'), &self.namespace) {
            (Some((own, _)), Some(given)) if own != given => {
                Err(anyhow!("the claim {claim} is not of the namespace {given}"))
            }
            (Some(_), _) => Ok(claim.to_owned()),
            (None, Some(namespace)) => Ok(format!("{namespace}/{claim}")),
            (None, None) => Ok(format!("{}/{claim}", self.target.cluster.connect().await?.default_namespace())),
        }
    }
}

pub fn unknown_claim(key: &str) -> String {
    format!("no install has a volume of the claim {key}")
}

fn subjects(step: &Step) -> String {
    step.subjects.join(", ")
}

fn show(step: &Step) -> String {
    let mut lines = vec![format!("{}: {}", subjects(step), step.action.as_deref().unwrap_or("nothing to do"))];
    lines.extend(transfers::remarks(step).map(|remark| format!("  {remark}")));
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}

fn planned(rows: Vec<(Offer, PlanRow)>) -> Vec<Planned> {
    let of_row = |(offer, row)| {
        let PlanRow::Step(step) = row else { return None };
        let result = match (&step.refusal, &step.action) {
            (Some(_), _) => "refused",
            (None, Some(_)) => "planned",
            (None, None) => "unneeded",
        };
        Some(Planned { step: *step, result, outcome: None, offer })
    };
    let mut plan: Vec<_> = rows.into_iter().filter_map(of_row).collect();
    // Two installs on one export both see a snapshot, and only its owner can erase it.
    let possible =
        plan.iter().filter(|it| it.result != "refused").map(|it| (it.step.subjects.clone(), it.offer.responder));
    let possible: HashMap<_, _> = possible.collect();
    plan.retain(|it| {
        it.result != "refused" || possible.get(&it.step.subjects).is_none_or(|other| *other == it.offer.responder)
    });
    plan
}

/// Refuses the steps whose pods the caller could not evict.
async fn try_evictions(client: &Client, plan: &mut [Planned]) {
    for planned in plan.iter_mut().filter(|planned| planned.result == "planned") {
        for pod in &planned.step.pods {
            if let Err(error) = evict(client, pod, true).await {
                let fix = if error.is_forbidden() {
                    ". This command evicts with your own rights, and needs the verb create on pods/eviction"
                } else {
                    ""
                };
                planned.step.refusal = Some(format!("the pod {} cannot be evicted: {error}{fix}", pod.key()));
                planned.result = "refused";
            }
        }
    }
}

async fn carry_out(
    responders: &[Responder<'_>],
    client: Option<&Client>,
    change: &Change,
    plan: &mut [Planned],
    format: Format,
    failures: &mut Failures,
) {
    let agreed: Vec<_> = plan.iter().map(|it| (it.result == "planned").then(|| it.offer.clone())).collect();
    let mut evictions = JoinSet::new();
    let take = |report| {
        match report {
            Report::Other(Reply::Evict(pods)) => {
                let client = client.context("pods would have to be evicted, and --restart was not given")?;
                for (pod, client) in pods.into_iter().map(|pod| (pod, client.clone())) {
                    output::advise(&format!("Evicting the pod {}.", pod.key()));
                    let key = pod.key();
                    let tell = move |error| output::advise(&format!("The pod {key} is not evicted yet: {error}"));
                    evictions.spawn(async move { evict_persistently(&client, &pod, tell).await });
                }
            }
            Report::Finished(step, outcome) => {
                // A cut-over that was undone needs its pods no longer.
                evictions.abort_all();
                let planned = &mut plan[step];
                let (result, said) = match outcome {
                    Outcome::Done(said) => ("done", said),
                    Outcome::Failed(cause) | Outcome::PartlyDone(cause) => ("failed", cause),
                    Outcome::Unfinished => ("failed", "it goes on without this command".into()),
                };
                if result == "done" && format.is_for_people() {
                    output::print(&printable(&format!("{}: {said}.", subjects(&planned.step))))?;
                }
                (planned.result, planned.outcome) = (result, Some(said));
            }
            Report::Unanswered { step, is_cut_off } => {
                let cause = if is_cut_off {
                    "the command was cut off. The provisioner finishes or undoes what had begun. Unless the claim's events say that it is done, run the command again"
                } else {
                    "it has changed since the plan was made, so it was left alone. Run the command again"
                };
                (plan[step].result, plan[step].outcome) = ("failed", Some(cause.into()));
            }
            Report::Other(_) => {}
        }
        Ok(())
    };
    plan::apply(responders, change, &agreed, failures, take).await;
}

pub async fn run(request: ChangeRequest, common: &Common, evicts: bool) -> Result<ExitCode> {
    let ChangeRequest { change, named, unknown } = request;
    let format = common.output;
    let is_asked = !common.yes && !common.dry_run;
    ensure!(
        format.is_for_people() || !is_asked,
        "-o json and -o yaml show no plan to agree to: add --dry-run or --yes"
    );
    let responders = Responder::all(&common.target).await?;
    let mut failures = Failures::default();
    let (rows, not_found) = plan::ask(&responders, &change, &mut failures).await;
    let mut plan = planned(rows);

    let missing: Vec<_> = named.iter().filter(|name| !plan.iter().any(|it| it.step.subjects.contains(name))).collect();
    if !missing.is_empty() || (plan.is_empty() && not_found.len() == responders.len()) {
        let causes = if not_found.is_empty() && failures.is_empty() {
            missing.iter().map(|name| unknown(name)).collect()
        } else {
            not_found
        };
        causes.into_iter().for_each(|cause| failures.note(Err(anyhow!(cause))));
        return Ok(failures.report());
    }
    if !named.is_empty() {
        // All that was named has been found, so an install that could not be asked does not matter.
        failures = Failures::default();
    }
    let client = if evicts { Some(common.target.cluster.connect().await?) } else { None };
    if let Some(client) = &client {
        try_evictions(client, &mut plan).await;
    }

    let count = |plan: &[Planned], result: &str| plan.iter().filter(|planned| planned.result == result).count();
    let is_refused_whole = !named.is_empty() && count(&plan, "refused") > 0;
    let is_shown = format.is_for_people() && !is_refused_whole;
    for Planned { step, .. } in &plan {
        match &step.refusal {
            Some(refusal) if named.is_empty() => output::advise(&format!("Skipping {}: {refusal}.", subjects(step))),
            None if is_shown && step.copy.is_none() => output::print(&show(step))?,
            _ => {}
        }
    }
    if is_shown {
        transfers::show(&Vec::from_iter(plan.iter().filter(|it| it.result == "planned").map(|it| &it.step)), format)?;
    }
    match count(&plan, "planned") {
        0 if plan.is_empty() && failures.is_empty() => output::advise("There is nothing to do."),
        0 => {}
        _ if is_refused_whole => {}
        _ if common.dry_run => output::advise("This was a dry run, so nothing has changed."),
        _ => {
            if is_asked {
                output::confirm("Go ahead?", "nothing was changed")?;
            }
            carry_out(&responders, client.as_ref(), &change, &mut plan, format, &mut failures).await;
        }
    }

    for Planned { step, result, outcome, .. } in &plan {
        let cause =
            outcome.as_ref().filter(|_| *result == "failed").or(step.refusal.as_ref().filter(|_| is_refused_whole));
        cause.inspect(|cause| failures.note(Err(anyhow!("{}: {cause}", subjects(step)))));
    }
    if let (skipped @ 1.., false) = (count(&plan, "refused"), is_refused_whole) {
        failures.note(Err(anyhow!("{} skipped, for the reasons above", counted(skipped, "part was", "parts were"))));
    }
    if !format.is_for_people() {
        let mut array = Array::new(format);
        plan.iter().try_for_each(|planned| array.push(planned))?;
        array.finish()?;
    }
    let code = failures.report();
    if is_refused_whole {
        output::advise("Nothing was changed.");
    }
    Ok(code)
}
