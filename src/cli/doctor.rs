//! `doctor`: checks an install, or follows one claim.

use std::process::ExitCode;

use anyhow::Result;

use super::{
    output::{self, Format},
    settings::{ClusterSettings, ExportSettings, NameSettings, optional},
};
use crate::{
    doctor::{self, Finding, Inquiry, Report, Severity, Skipped, User, Variables},
    model::{
        kubernetes::identity,
        settings::values::{self, clean},
        text::printable,
    },
};

/// One mistake in a class can show in thousands of volumes.
const SHOWN_OF_EACH_CHECK: usize = 10;

#[derive(clap::Args)]
#[command(after_help = "With an administrator's kubeconfig no setting is needed: they are read from the Deployment. \
                        --provisioner-name picks one of several installs, and --mount-path adds the checks of the export.")]
pub struct Args {
    /// Follow this claim from its class to its pods
    #[arg(value_name = "NAMESPACE/CLAIM")]
    claim: Option<String>,
    /// Check that this user may write in the claim's directory
    #[arg(long, value_name = "UID[:GID]", requires = "claim")]
    user: Option<String>,
    /// The report's format
    #[arg(short, long, value_enum, ignore_case = true, default_value_t)]
    output: Format,
    #[command(flatten)]
    cluster: ClusterSettings,
    #[command(flatten, next_help_heading = "The install's settings")]
    names: NameSettings,
    #[command(flatten)]
    export: ExportSettings,
    /// Whether the install has a Lease [default: true]
    #[arg(long, env, num_args = 0..=1, default_missing_value = "true")]
    enable_leader_election: Option<String>,
    /// The Lease's namespace [default: the client's]
    #[arg(long, env)]
    pod_namespace: Option<String>,
    /// The owner of new directories
    #[arg(long, env)]
    nfs_default_uid: Option<String>,
    /// The group of new directories
    #[arg(long, env)]
    nfs_default_gid: Option<String>,
}

impl Args {
    fn variables(&self) -> Variables {
        let Self { names, export, .. } = self;
        let given = [
            ("PROVISIONER_NAME", &names.provisioner_name),
            ("PROVISIONER_ALIASES", &names.provisioner_aliases),
            ("FORMER_CLUSTERS", &names.former_clusters),
            ("NFS_SERVER", &export.nfs_server),
            ("NFS_PATH", &export.nfs_path),
            ("NFS_SERVER_ALIASES", &export.nfs_server_aliases),
            ("MOUNT_PATH", &export.mount_path),
            ("LOCAL_EXPORT", &export.local_export),
            ("ENABLE_LEADER_ELECTION", &self.enable_leader_election),
            ("POD_NAMESPACE", &self.pod_namespace),
            ("NFS_DEFAULT_UID", &self.nfs_default_uid),
            ("NFS_DEFAULT_GID", &self.nfs_default_gid),
        ];
        let set = given.into_iter().filter(|(_, value)| value.as_deref().is_some_and(|value| !clean(value).is_empty()));
        set.map(|(name, value)| (name.to_owned(), value.clone())).collect()
    }
}

/// A paragraph for each. Findings of one check must be adjacent.
pub fn paragraphs(findings: &[Finding]) -> Vec<String> {
    let paragraph = |finding: &Finding| {
        let Finding { severity, check, object, cause, fix, manifest } = finding;
        let word = if *severity == Severity::Fault { "FAULT" } else { "WARNING" };
        let lines = [format!("{word} {check}: {object}"), format!("  Cause: {cause}"), format!("  Fix:   {fix}")];
        let lines = lines.iter().map(String::as_str).chain(manifest.iter().flat_map(|yaml| yaml.lines()));
        lines.map(printable).collect::<Vec<_>>().join("\n")
    };
    let mut paragraphs = Vec::new();
    for alike in findings.chunk_by(|a, b| (a.severity, a.check) == (b.severity, b.check)) {
        paragraphs.extend(alike.iter().take(SHOWN_OF_EACH_CHECK).map(paragraph));
        if let Some(rest @ [first, ..]) = alike.get(SHOWN_OF_EACH_CHECK..) {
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
    let skipped = report.skipped.iter().map(|Skipped { checks, reason }| format!("{checks}: {reason}"));
    let counted = |count, noun| match count {
        0 => format!("no {noun}"),
        1 => format!("1 {noun}"),
        _ => format!("{count} {noun}s"),
    };
    let (faults, warnings) = (report.faults(), report.findings.len() - report.faults());
    let who = if report.skipped.is_empty() { "Found" } else { "The checks that ran found" };
    let verdict = format!("{who} {} and {}.", counted(faults, "fault"), counted(warnings, "warning"));
    let mut parts = Vec::from_iter(section("Checked", report.installs.clone()));
    parts.extend(paragraphs(&report.findings));
    parts.extend(section("Skipped", skipped));
    parts.push(verdict);
    parts.join("\n\n")
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let inquiry = Inquiry {
        focus: optional("the claim", &args.claim, values::claim_key)?,
        user: optional("--user", &args.user, User::parse)?,
        provisioner: optional("PROVISIONER_NAME", &args.names.provisioner_name, identity::provisioner_name)?,
        local_export: optional("LOCAL_EXPORT", &args.export.local_export, values::boolean)?.unwrap_or(false),
        variables: args.variables(),
    };
    let report = doctor::examine(&args.cluster.connect().await?, inquiry).await?;
    output::print(&if args.output == Format::Json { output::json(&report)? } else { text(&report) })?;
    Ok(if report.faults() > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
