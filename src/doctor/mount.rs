//! Looks at the export where it is mounted, and never waits long for it.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use nix::{
    errno::Errno,
    sys::stat::{Mode, umask},
    unistd::geteuid,
};

use super::{
    facts::{ExportFacts, ExportTrouble, LimitFacts, OwnerFacts},
    finding::Report,
    history::histories,
    patience::{Budget, Mount},
    sight::{ExamineReply, ExamineRequest, ask_server},
    upkeep::upkeep,
    user::{Squash, User},
};
use crate::{
    export::{Export, FsError, Stat},
    model::{
        acting::Acting,
        error::{Explain, Explanation, Retry},
        quota::{
            enforcement::{Agent, Enforcement},
            root::RootWrites,
            status::{SILENCE, Status, status_file},
            unfit::Filesystem,
        },
        settings::permissions::Permissions,
        snapshots::snapshot::top_folder,
        space::Space,
    },
};

const OWNERS: &str = "the owners of the volumes' files";

/// `pod` has the provisioner's user and whether it acts as owners, if we run elsewhere.
pub async fn examine_export(
    pod: Option<(i64, Acting)>,
    export: Export,
    question: &ExamineRequest,
    report: &mut Report,
) -> ExportFacts {
    let (pods_uid, acting) = pod.map_or((None, export.acting()), |(uid, acting)| (Some(uid), acting));
    // A probe needs a folder in which another user may write.
    umask(Mode::empty());
    let mount = Mount::new(export);
    let mut found = ExportFacts::default();
    if let Err(error) = look(&mount, pods_uid, acting, question, &mut found, report).await {
        report.skip("the volumes' directories", "the export cannot be read");
        found.trouble = Some(trouble(error));
    }
    found
}

/// Returns early with an error after which nothing more can be read.
async fn look(
    mount: &Mount,
    pods_uid: Option<i64>,
    acting: Acting,
    question: &ExamineRequest,
    found: &mut ExportFacts,
    report: &mut Report,
) -> Result<(), FsError> {
    let status = mount.ask(Export::inspect).await?;
    found.space = Space::reported(status.size, status.free);
    found.source = status.source;
    found.caching_options = status.caching_options;
    found.has_snapshots = mount.ask(|export| export.names_in(&top_folder())).await.is_ok_and(|names| !names.is_empty());

    // No limit, schedule or expiry applies there, and it may well be read-only.
    if question.is_draining {
        return look_at_directories(mount, question, found, report).await;
    }

    let us = geteuid().as_raw();
    let probe = mount.ask(Export::probe_write).await;
    let owner = probe.as_ref().ok().map(|stat| stat.uid);
    let root_on_ext4 = owner.map_or(RootWrites::Unknown, |owner| RootWrites::on_ext4(us, owner));
    let server_time = probe.as_ref().ok().and_then(Stat::modified_at);
    match probe {
        Ok(Stat { uid, gid, .. }) => {
            let own = User { uid, groups: vec![gid] };
            let squash = squash(mount, us, &own).await;
            found.squash =
                unless_skipped(report, "whom the server squashes", squash)?.unwrap_or(Squash::Root(own.clone()));
            if pods_uid.is_none_or(|uid| uid == i64::from(us)) || matches!(found.squash, Squash::All(_)) {
                found.owners = Some(OwnerFacts { own, acting, strangers: BTreeMap::new() });
            } else if acting != Acting::AsOwner {
                report
                    .skip(OWNERS, format!("this command runs as uid {us}, but the provisioner's pod has another uid"));
            }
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

    look_at_directories(mount, question, found, report).await?;
    let strangers = find_strangers(mount, question, found).await;
    unless_skipped(report, OWNERS, strangers)?;
    let limits = look_at_limits(mount, question, root_on_ext4, server_time.unwrap_or_else(Timestamp::now)).await;
    found.limits = unless_skipped(report, "size limits", limits)?;
    if question.clusters.is_empty() {
        return Ok(());
    }
    let histories = histories(mount, question, report).await;
    found.histories = unless_skipped(report, "the snapshots", histories)?;
    if question.is_of_all {
        let (question, budget) = (question.clone(), Budget::start());
        let upkeep = mount.survey(budget, move |export| upkeep(export, &question, budget)).await;
        found.upkeep = unless_skipped(report, "scans, expiry and erasing", upkeep)?;
    }
    Ok(())
}

async fn look_at_directories(
    mount: &Mount,
    question: &ExamineRequest,
    found: &mut ExportFacts,
    report: &mut Report,
) -> Result<(), FsError> {
    for (volume, path) in question.directories.iter().cloned() {
        if question.disks.contains(&volume) {
            let (noted, path) = (path.clone(), path.clone());
            let stops = unless_skipped(report, "a disk's directory", mount.ask(move |it| it.disk_stops(&noted)).await)?;
            found.disk_stops.insert(volume.clone(), stops.unwrap_or_default());
            if let Err(gone @ FsError { errno: Errno::ENOENT, .. }) = mount.ask(move |it| it.check_image(&path)).await {
                found.lost_images.insert(volume.clone(), gone.explain());
            }
        }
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
    Ok(())
}

/// `own` is the owner of a file that the user `us` has made.
async fn squash(mount: &Mount, us: u32, own: &User) -> Result<Squash, FsError> {
    let maps_others = |export: &Export| Ok(export.acting() == Acting::AsOwner && !export.keeps_owners()?);
    Ok(match own.uid == us {
        true => Squash::Nobody,
        false if us != 0 || mount.ask(maps_others).await? => Squash::All(own.clone()),
        false => Squash::Root(own.clone()),
    })
}

/// What root owns is left out: no setting of ours reaches it, and it is usually a top directory that is open to all.
async fn find_strangers(mount: &Mount, question: &ExamineRequest, found: &mut ExportFacts) -> Result<(), FsError> {
    let is_needed = found.owners.as_ref().is_some_and(|owners| !found.reaches_all(owners));
    let Some(owners) = found.owners.as_mut().filter(|_| is_needed) else { return Ok(()) };
    let (own, budget) = (owners.own.uid, Budget::start());
    for (pv, path) in question.directories.iter().cloned() {
        if !path.is_root() && found.directories.get(&pv).is_some_and(Option::is_some) {
            budget.check()?;
            let stranger = mount.ask(move |export| export.find_owner(&path, |uid| uid != own && uid != 0)).await?;
            owners.strangers.extend(stranger.map(|uid| (pv, uid)));
        }
    }
    Ok(())
}

fn is_timeout(error: &FsError) -> bool {
    error.errno == Errno::ETIMEDOUT
}

/// Only an export that hangs ends the whole look.
fn unless_skipped<T>(
    report: &mut Report,
    checks: &'static str,
    seen: Result<T, FsError>,
) -> Result<Option<T>, FsError> {
    match seen {
        Err(error) if is_timeout(&error) => Err(error),
        seen => Ok(seen.map_err(|error| report.skip(checks, error.explain().to_string())).ok()),
    }
}

async fn look_at_limits(
    mount: &Mount,
    question: &ExamineRequest,
    root_on_ext4: RootWrites,
    now: Timestamp,
) -> Result<LimitFacts, FsError> {
    let agent = match mount.ask(|export| export.read_file(&status_file())).await?.as_deref().map(Status::decode) {
        None => Agent::Absent,
        Some(None) => Agent::Unreadable,
        Some(Some(status)) => {
            let root = if status.filesystem == Some(Filesystem::Ext4) { root_on_ext4 } else { RootWrites::Limited };
            Agent::Seen { is_running: !status.is_stopped && status.age(now) < SILENCE, status: Arc::new(status), root }
        }
    };
    let agent_trouble = agent.check_ready().err();
    let mut limits = LimitFacts { agent_trouble: agent_trouble.as_ref().map(Explain::explain), ..Default::default() };
    if agent.enforcing().is_err() {
        return Ok(limits);
    }
    limits.root = agent.root();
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
                let list = if error.retry() == Retry::Wait { &mut limits.awaited } else { &mut limits.unenforced };
                list.push((pv, error.explain()))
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
pub async fn examine_for(question: ExamineRequest, export: Export, host: &str) -> ExamineReply {
    let mut report = Report::default();
    let export = examine_export(None, export, &question, &mut report);
    let (export, server) = futures::join!(export, ask_server(host, &question.mount_options));
    ExamineReply { name: question.export, export, server, skipped: report.skipped }
}
