//! Looks at the export where it is mounted, and never waits long for it.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use nix::{errno::Errno, unistd::geteuid};

use super::{
    facts::{ExportFacts, ExportTrouble, LimitFacts},
    finding::Report,
    sight::{Question, Sight, ask_server},
    user::User,
};
use crate::{
    export::{Export, FsError, Stat, Threads},
    model::{
        error::{Explain, Explanation},
        quota::{
            enforcement::{Agent, Enforcement},
            status::{SILENCE, Status, status_file},
            unfit::Filesystem,
        },
        settings::permissions::Permissions,
        snapshots::snapshot::top_folder,
        space::Space,
    },
};

const DEADLINE: Duration = Duration::from_secs(10);

struct Mount {
    export: Export,
    threads: Threads,
}

impl Mount {
    async fn ask<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Export) -> Result<T, FsError> + Send + 'static,
    ) -> Result<T, FsError> {
        let export = self.export.clone();
        tokio::time::timeout(DEADLINE, self.threads.run(move || call(&export))).await.unwrap_or_else(|_| {
            let cause = format!("the export gave no answer within {} s", DEADLINE.as_secs());
            Err(FsError::new(Errno::ETIMEDOUT, cause)
                .with_fix("Bring the server or the network back, and work resumes"))
        })
    }
}

/// `pods_uid` is the provisioner's user, if we run elsewhere.
pub async fn examine_export(
    pods_uid: Option<i64>,
    export: Export,
    question: &Question,
    report: &mut Report,
) -> ExportFacts {
    let mount = Mount { export, threads: Threads::new(1) };
    let mut found = ExportFacts::default();
    if let Err(error) = look(&mount, pods_uid, question, &mut found, report).await {
        report.skip("the volumes' directories", "the export cannot be read");
        found.trouble = Some(trouble(error));
    }
    found
}

/// Returns early with an error after which nothing more can be read.
async fn look(
    mount: &Mount,
    pods_uid: Option<i64>,
    question: &Question,
    found: &mut ExportFacts,
    report: &mut Report,
) -> Result<(), FsError> {
    let is_timeout = |error: &FsError| error.errno == Errno::ETIMEDOUT;
    let status = mount.ask(Export::inspect).await?;
    found.space = Space::reported(status.size, status.free);
    found.source = status.source;
    found.has_snapshots = mount.ask(|export| export.names_in(&top_folder())).await.is_ok_and(|names| !names.is_empty());

    let us = geteuid().as_raw();
    let probe = mount.ask(Export::probe_write).await;
    let server_time = probe.as_ref().ok().and_then(Stat::modified_at);
    match probe {
        Ok(Stat { uid, gid, .. }) => {
            found.anonymous = (us == 0 && uid != 0).then(|| User { uid, groups: vec![gid] });
        }
        Err(error) if is_timeout(&error) => return Err(error),
        Err(FsError { errno: Errno::EACCES, .. }) if pods_uid.is_some_and(|uid| uid != i64::from(us)) => {
            report.skip(
                "whether the provisioner may write",
                format!(
                    "this command runs as uid {us}, which may not write, but the provisioner's pod has another uid"
                ),
            );
        }
        Err(error) => found.trouble = Some(trouble(error)),
    }

    for (volume, path) in question.directories.iter().cloned() {
        let seen = match mount.ask(move |export| export.stat(&path)).await {
            Ok(Stat { mode, uid, gid, .. }) => Some(Permissions { mode: Some(mode), uid: Some(uid), gid: Some(gid) }),
            Err(FsError { errno: Errno::ENOENT, .. }) => None,
            Err(error) if is_timeout(&error) => return Err(error),
            Err(error) => {
                report.skip("a volume's directory", error.explain().to_string());
                continue;
            }
        };
        found.directories.insert(volume, seen);
    }
    match look_at_limits(mount, question, server_time.unwrap_or_else(Timestamp::now)).await {
        Ok(limits) => found.limits = Some(limits),
        Err(error) if is_timeout(&error) => return Err(error),
        Err(error) => report.skip("size limits", error.explain().to_string()),
    }
    Ok(())
}

async fn look_at_limits(mount: &Mount, question: &Question, now: Timestamp) -> Result<LimitFacts, FsError> {
    let agent = match mount.ask(|export| export.read_file(&status_file())).await?.as_deref().map(Status::decode) {
        None => Agent::Absent,
        Some(None) => Agent::Unreadable,
        Some(Some(status)) => {
            Agent::Seen { is_running: !status.is_stopped && status.age(now) < SILENCE, status: Arc::new(status) }
        }
    };
    let agent_trouble = agent.check_ready().err();
    let mut limits = LimitFacts { agent_trouble: agent_trouble.as_ref().map(Explain::explain), ..Default::default() };
    let Ok(status) = agent.enforcing() else { return Ok(limits) };
    limits.spares_root = status.filesystem == Some(Filesystem::Ext4);
    for (pv, path) in question.directories.iter().cloned() {
        let enforces = question.to_be_limited.contains(&pv).then_some(true);
        let (agent, name) = (agent.clone(), pv.clone());
        match mount.ask(move |export| export.enforcement(&agent, &name, &path, enforces)).await? {
            Enforcement::InForce(in_force) => {
                let warning = in_force.nearly_full().map(|used| in_force.nearly_full_warning(used));
                limits.nearly_full.extend(warning.map(|warning| (pv.clone(), warning)));
                limits.enforced.push(pv);
            }
            Enforcement::Failing(error) if agent_trouble.as_ref() != Some(&error) => {
                limits.unenforced.push((pv, error.explain()))
            }
            Enforcement::Failing(_) | Enforcement::Off => {}
        }
    }
    Ok(limits)
}

fn trouble(error: FsError) -> (ExportTrouble, Explanation) {
    let trouble = match error.errno {
        Errno::EMEDIUMTYPE | Errno::ENOENT | Errno::ENOTDIR => ExportTrouble::NotNfs,
        Errno::EACCES | Errno::EPERM => ExportTrouble::Permissions,
        Errno::EROFS => ExportTrouble::ReadOnly,
        Errno::ENOSPC | Errno::EDQUOT => ExportTrouble::Full,
        Errno::ESTALE => ExportTrouble::Stale,
        Errno::ETIMEDOUT => ExportTrouble::Hangs,
        _ => ExportTrouble::Other,
    };
    (trouble, error.explain())
}

/// Answers a `doctor` that runs elsewhere. This runs in the provisioner's pod.
pub async fn examine_for(question: Question, export: Export, host: &str) -> Sight {
    let mut report = Report::default();
    let export = examine_export(None, export, &question, &mut report);
    let (export, server) = futures::join!(export, ask_server(host, &question.mount_options));
    Sight { export, server, skipped: report.skipped }
}
