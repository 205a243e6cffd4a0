//! The checks, for the controller and the commands alike.

mod checks;
mod facts;
mod finding;
mod gather;
#[cfg(target_os = "linux")]
mod history;
mod install;
mod look;
#[cfg(target_os = "linux")]
mod mount;
mod mount_options;
#[cfg(target_os = "linux")]
mod patience;
pub mod preflight;
mod replicas;
mod sight;
#[cfg(target_os = "linux")]
mod upkeep;
mod user;

pub use self::{
    finding::{Finding, Report, Severity, Skipped},
    gather::Inquiry,
    install::{Variables, Workload},
    mount_options::{check_server_can_fence, mount_options_warning},
    replicas::leading_container,
    user::User,
};
#[cfg(target_os = "linux")]
pub use self::{mount::examine_for, sight::ExamineRequest};

/// Changes nothing, apart from a probe file that it removes.
pub async fn examine(client: &kube::Client, inquiry: Inquiry) -> anyhow::Result<Report> {
    let mut report = Report::default();
    let facts = gather::gather(client, inquiry, &mut report).await?;
    checks::diagnose(&facts, &mut report);
    Ok(report)
}
