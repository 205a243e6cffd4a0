//! `doctor`: checks an install, or follows one claim.

use std::{process::ExitCode, time::Duration};

use anyhow::Result;
use clap::{ArgAction, ArgMatches, Command, parser::ValueSource};

use super::{
    output::Format,
    parser::{Optional, UNSET, defaulted, optional},
    settings::{ClusterSettings, ExportSettings, NameSettings, OtherExports, Scope, Target},
};
use crate::{
    doctor::{self, Finding, Inquiry, Report, Severity, Skipped, User, Variables},
    model::{
        commands::protocol::Status,
        settings::values::{self, clean},
        text::{counted, printable},
    },
};

/// One mistake in a class can show in thousands of volumes.
const SHOWN_OF_EACH_CHECK: usize = 10;

#[derive(clap::Args)]
#[command(after_help = "It needs only an administrator's kubeconfig: it reads each install's settings from its \
                        Deployment, and looks at each export from its pod. --provisioner-name picks one install.")]
pub struct Args {
    /// Follow this claim from its class to its pods
    #[arg(value_name = "[NAMESPACE/]CLAIM", default_value = UNSET, value_parser = optional(values::claim))]
    claim: Optional<String>,
    #[command(flatten)]
    scope: Scope,
    /// Check that this user may write in the claim's directory
    #[arg(long, value_name = "UID[:GID]", requires = "claim")]
    #[arg(default_value = UNSET, value_parser = optional(User::parse))]
    user: Optional<User>,
    /// The report's format
    #[arg(short, long, value_enum, ignore_case = true, default_value_t)]
    output: Format,
    #[command(flatten)]
    cluster: ClusterSettings,
    #[command(flatten, next_help_heading = "The install's settings")]
    names: NameSettings,
    #[command(flatten)]
    export: ExportSettings,
    #[command(flatten)]
    others: OtherExports,
    #[arg(long, env, hide = true, default_value = UNSET, value_parser = optional(values::text))]
    pod_name: Optional<String>,
    /// Whether the install has a Lease
    #[arg(long, env, num_args = 0..=1, default_missing_value = "true", action = ArgAction::Set)]
    #[arg(default_value = "true", value_parser = defaulted(values::boolean))]
    enable_leader_election: bool,
    /// The Lease's namespace [default: the client's]
    #[arg(long, env, default_value = UNSET, value_parser = optional(values::namespace))]
    pod_namespace: Optional<String>,
    /// The pause between scans of a volume's size
    #[arg(long, env, default_value = UNSET, value_parser = optional(values::duration))]
    usage_interval: Optional<Duration>,
    /// The site's name, if the install has backups
    #[arg(long, env, default_value = UNSET, value_parser = optional(values::site))]
    backup_name: Optional<String>,
    /// The owner of new directories
    #[arg(long, env, default_value = UNSET, value_parser = optional(values::id))]
    nfs_default_uid: Optional<u32>,
    /// The group of new directories
    #[arg(long, env, default_value = UNSET, value_parser = optional(values::id))]
    nfs_default_gid: Optional<u32>,
}

/// The install's settings that the caller gave, as typed, to be read like the variables of a Deployment.
fn given_variables(matches: &ArgMatches) -> Variables {
    let command = <Args as clap::Args>::augment_args(Command::default());
    let given = command.get_arguments().filter_map(|argument| {
        let name = argument.get_env()?.to_str().filter(|name| *name != "KUBECONFIG")?;
        let id = argument.get_id().as_str();
        let text = matches.get_raw(id)?.next()?.to_str()?;
        let is_given = matches.value_source(id) != Some(ValueSource::DefaultValue) && !clean(text).is_empty();
        is_given.then(|| (name.to_owned(), Some(text.to_owned())))
    });
    given.collect()
}

fn paragraph(finding: &Finding, effects: &[Finding]) -> String {
    let word = if finding.severity == Severity::Fault { "FAULT" } else { "WARNING" };
    let export = finding.export.as_ref().map(|name| format!(" (export {name})")).unwrap_or_default();
    let mut lines = vec![
        format!("{word} {}{export}", finding.title()),
        format!("  Cause: {}", finding.cause),
        format!("  Fix:   {}", finding.fix),
    ];
    lines.extend(finding.manifest.iter().flat_map(|yaml| yaml.lines()).map(str::to_owned));
    lines.extend((!effects.is_empty()).then(|| "  Effects, which should end with it:".into()));
    lines.extend(effects.iter().take(SHOWN_OF_EACH_CHECK).map(|effect| format!("    {}", effect.title())));
    lines.extend(
        effects
            .get(SHOWN_OF_EACH_CHECK..)
            .filter(|rest| !rest.is_empty())
            .map(|rest| format!("    ... and {} more, which `-o json` lists.", rest.len())),
    );
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}

/// A paragraph for each cause. Its effects must follow it, and causes of one check must be adjacent.
pub fn paragraphs(findings: &[Finding]) -> Vec<String> {
    let causes: Vec<_> = findings.chunk_by(|_, next| next.effect_of.is_some()).filter_map(<[_]>::split_first).collect();
    let mut paragraphs = Vec::new();
    for alike in causes.chunk_by(|(a, _), (b, _)| (a.severity, a.check) == (b.severity, b.check)) {
        paragraphs.extend(alike.iter().take(SHOWN_OF_EACH_CHECK).map(|(cause, effects)| paragraph(cause, effects)));
        if let Some(rest @ [(first, _), ..]) = alike.get(SHOWN_OF_EACH_CHECK..) {
            paragraphs.push(format!("... and {} more of {}, which `-o json` lists.", rest.len(), first.check));
        }
    }
    paragraphs
}

/// Absent if there are no items.
pub fn section(title: &str, items: impl IntoIterator<Item = String>) -> Option<String> {
    let lines: String = items.into_iter().map(|item| format!("\n  {}", printable(&item))).collect();
    (!lines.is_empty()).then(|| format!("{title}:{lines}"))
}

fn text(report: &Report) -> String {
    let skipped = report.skipped.iter().map(|Skipped { checks, reason, export }| match export {
        Some(name) => format!("{checks} (export {name}): {reason}"),
        None => format!("{checks}: {reason}"),
    });
    let causes = || report.findings.iter().filter(|finding| finding.effect_of.is_none());
    let faults = causes().filter(|finding| finding.severity == Severity::Fault).count();
    let warnings = counted(causes().count() - faults, "warning", "warnings");
    let who = if report.skipped.is_empty() { "Found" } else { "The checks that ran found" };
    let verdict = format!("{who} {} and {warnings}.", counted(faults, "fault", "faults"));
    let mut parts = Vec::from_iter(section("Checked", report.installs.clone()));
    parts.extend(section("Seen", report.notes.clone()));
    parts.extend(paragraphs(&report.findings));
    parts.extend(section("Skipped", skipped));
    parts.push(verdict);
    parts.join("\n\n")
}

/// In the provisioner's own pod no other pod can be asked, but its controller can.
#[cfg(target_os = "linux")]
async fn own_status(target: &Target) -> Option<(String, Status)> {
    use crate::model::commands::protocol::{Reply, Request};
    let mut status = None;
    let take = |reply| {
        if let Reply::Status(told) = reply {
            status = Some(told);
        }
    };
    let ask =
        async { super::local::ask_controller(super::local::connect(target).await?, &Request::Status, take).await };
    drop(tokio::time::timeout(Duration::from_secs(20), ask).await);
    Some((target.pod_name.clone().unwrap_or_else(|| "here".into()), status?))
}

#[cfg(not(target_os = "linux"))]
async fn own_status(_: &Target) -> Option<(String, Status)> {
    None
}

pub async fn run(args: Args, matches: &ArgMatches) -> Result<ExitCode> {
    let target = Target { cluster: args.cluster, names: args.names, export: args.export, pod_name: args.pod_name };
    let client = target.cluster.connect().await?;
    let namespace = args.scope.namespace();
    let in_namespace = |claim: String| match claim.contains('/') {
        true => claim,
        false => format!("{}/{claim}", namespace.as_deref().unwrap_or(client.default_namespace())),
    };
    let inquiry = Inquiry {
        focus: args.claim.map(in_namespace),
        namespace,
        user: args.user,
        own_status: own_status(&target).await,
        provisioner: target.names.provisioner_name,
        local_export: target.export.local_export,
        variables: given_variables(matches),
    };
    let report = doctor::examine(&client, inquiry).await?;
    args.output.print(&report, || text(&report))?;
    Ok(if report.faults() > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
