//! `preflight`: what replacing nfs-subdir-external-provisioner or csi-driver-nfs would change. It only reads.

use std::process::ExitCode;

use anyhow::Result;

use super::{
    doctor::{paragraphs, section},
    output::{Format, yaml},
    parser::{Optional, UNSET, defaulted, optional},
    settings::{ClusterSettings, Scope},
    table::Table,
};
use crate::{
    doctor::preflight::{self, Image, Outlook, Plan, Survey, Takeover, Target},
    model::{settings::values, text::printable},
};

const WAY_BACK: &str = "To go back, roll back or uninstall, wait until the pods have stopped, and run";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scope: Scope,
    /// Your image of this provisioner, for the upgrade command
    #[arg(long, value_name = "REPOSITORY[:TAG]", default_value = UNSET, value_parser = optional(Image::parse))]
    image: Optional<Image>,
    /// Where this provisioner's chart is, for the upgrade command
    #[arg(long, default_value = "charts/nfs-provisioner", value_parser = defaulted(values::text))]
    chart: String,
    /// The report's format
    #[arg(short, long, value_enum, ignore_case = true, default_value_t)]
    output: Format,
    #[command(flatten)]
    cluster: ClusterSettings,
}

fn outlooks(title: &str, volumes: &[Outlook], released: bool) -> Option<String> {
    let row = |outlook: &Outlook| {
        let Outlook { claim, path, today, explanation, .. } = outlook;
        let mark = if outlook.changed { '*' } else { ' ' };
        vec![format!("{mark} {claim}"), path.clone(), today.as_str().into(), explanation.clone()]
    };
    let mut outlooks = volumes.iter().filter(|outlook| outlook.released == released).peekable();
    outlooks.peek()?;
    // Nothing is shortened, since people decide by this whether their data is safe.
    let mut table = Table::new(Format::Wide, &["  CLAIM", "PATH", "TODAY", "FROM NOW ON"]);
    outlooks.for_each(|outlook| table.add(row(outlook)));
    Some(format!("{title} (* differs from today):\n{}", table.render()))
}

fn describe(plan: &Plan) -> Vec<String> {
    let Plan { namespace, deployment, provisioner, export, .. } = plan;
    let mut parts =
        vec![printable(&format!("== Deployment {namespace}/{deployment} serves {provisioner} on {export}"))];
    parts.extend(plan.volumes.is_empty().then(|| "It has no volumes.".into()));
    parts.extend(outlooks("When a claim is deleted, its data is", &plan.volumes, false));
    parts.extend(outlooks(
        "These claims are gone. As soon as the provisioner starts, their data is",
        &plan.volumes,
        true,
    ));
    parts.extend(paragraphs(&plan.faults));
    parts.extend(paragraphs(&plan.warnings));
    parts.extend(section(
        if plan.faults.is_empty() { "To upgrade, run" } else { "To upgrade once that fault is mended, run" },
        plan.upgrade.clone(),
    ));
    parts.extend(section("Notes", plan.notes.clone()));
    parts.extend(section(WAY_BACK, [plan.way_back.clone()]));
    parts
}

fn describe_takeover(plan: &Takeover) -> Result<Vec<String>> {
    let exports = if plan.exports.is_empty() { String::new() } else { format!(" on {}", plan.exports.join(", ")) };
    let mut parts = vec![printable(&format!("== csi-driver-nfs serves {}{exports}", plan.driver))];
    parts.extend(outlooks("When a claim is deleted, its data is", &plan.volumes, false));
    parts.extend(paragraphs(&plan.faults));
    parts.extend(paragraphs(&plan.warnings));
    let [values_file, classes_file] = Takeover::FILES;
    for (name, documents) in [
        (values_file, plan.values.iter().map(yaml).collect::<Result<Vec<_>>>()?),
        (classes_file, plan.classes.iter().map(yaml).collect::<Result<Vec<_>>>()?),
    ] {
        let documents: String = documents.iter().map(|document| format!("\n---\n{}", document.trim_end())).collect();
        parts.extend((!documents.is_empty()).then(|| format!("Save this as {name}:{documents}")));
    }
    for (at, step) in plan.steps.iter().enumerate() {
        let title = format!("Step {}. {}", at + 1, step.purpose);
        parts.push(section(&title, step.commands.clone()).unwrap_or(title + "."));
    }
    parts.extend(section("Notes", plan.notes.clone()));
    Ok(parts)
}

fn text(survey: &Survey) -> Result<String> {
    let mut parts: Vec<_> = survey.installs.iter().flat_map(describe).collect();
    for takeover in &survey.drivers {
        parts.extend(describe_takeover(takeover)?);
    }
    if parts.is_empty() && survey.unreadable.is_empty() {
        parts.push("No install of nfs-subdir-external-provisioner or csi-driver-nfs was found.".into());
    }
    parts.extend(paragraphs(&survey.unreadable));
    for ours in &survey.replaced {
        parts.push(printable(&format!(
            "== Deployment {}/{} is nfs-provisioner already",
            ours.namespace, ours.deployment
        )));
        parts.extend(section(WAY_BACK, [ours.way_back.clone()]));
    }
    Ok(parts.join("\n\n"))
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let target = Target { chart: args.chart, image: args.image };
    // These stand in for the variables that a Deployment takes from a ConfigMap or a Secret.
    let given =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok())));
    let survey =
        preflight::survey(&args.cluster.connect().await?, args.scope.namespace().as_deref(), &given.collect(), &target)
            .await?;
    let text = text(&survey)?;
    args.output.print(&survey, || text)?;
    Ok(if survey.has_fault() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
