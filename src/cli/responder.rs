//! Takes a command's request to whoever can answer it: the controller in this pod, a mounted export, or the leader of
//! each install in the cluster.

use std::process::ExitCode;

use anyhow::{Result, anyhow};
use kube::Client;
use tokio::sync::mpsc;

#[cfg(target_os = "linux")]
use super::local;
use super::{installs, output, settings::Target};
use crate::{
    doctor::Workload,
    model::commands::{
        files::{Piece, Reading},
        protocol::{BackupRequest, ExportSummary, Reply, Request},
    },
};

pub enum Responder<'a> {
    /// The export is mounted here. If the controller that has it runs here too, that is asked.
    Here(&'a Target),
    Install(Client, Box<Workload>),
}

/// How an exchange has gone so far.
#[derive(Default)]
struct Exchange {
    /// `Done`, `Failed` or `Unavailable`.
    last: Option<Reply>,
    error: Option<anyhow::Error>,
}

impl Exchange {
    fn take(&mut self, reply: Reply, take: &mut impl FnMut(Reply) -> Result<()>) {
        match reply {
            Reply::Done | Reply::Failed(_) | Reply::Unavailable(_) => self.last = Some(reply),
            Reply::Advice(text) => output::advise(&text),
            Reply::Progress(text) => output::show_progress(&text),
            _ if self.error.is_some() => {}
            _ => self.error = take(reply).err(),
        }
    }

    fn result(self) -> Result<()> {
        output::end_progress();
        match (self.error, self.last) {
            (Some(error), _) => Err(error),
            (None, Some(Reply::Done)) => Ok(()),
            (None, Some(Reply::Failed(cause) | Reply::Unavailable(cause))) => Err(anyhow!(cause)),
            (None, _) => {
                Err(anyhow!("the provisioner stopped before it had answered, or lost its lead. Run this again"))
            }
        }
    }
}

impl<'a> Responder<'a> {
    pub async fn all(target: &'a Target) -> Result<Vec<Self>> {
        let export = &target.export;
        if export.mount_path.is_some() || (export.nfs_server.is_some() && export.mount_path().exists()) {
            return Ok(vec![Self::Here(target)]);
        }
        let client = target.cluster.connect().await?;
        let workloads = installs::find(&client, target.names.provisioner_name.as_deref()).await?;
        Ok(workloads.into_iter().map(|workload| Self::Install(client.clone(), workload.into())).collect())
    }

    /// Gives `take` the rows of each export once. Each install lists all that its exports have, so a second one there has
    /// nothing to add.
    pub async fn list_each_export<T>(
        target: &'a Target,
        request: &Request,
        pick: fn(Reply) -> Option<T>,
        mut take: impl FnMut(T) -> Result<()>,
    ) -> Result<(Vec<ExportSummary>, Failures)> {
        let mut exports: Vec<ExportSummary> = Vec::new();
        let mut failures = Failures::default();
        let mut not_found = Vec::new();
        for source in Self::all(target).await? {
            let mut is_new = false;
            let take = |reply| match reply {
                Reply::Export(export) => {
                    is_new = exports.iter().all(|known| known.address != export.address);
                    exports.extend(is_new.then_some(export));
                    Ok(())
                }
                Reply::NotFound(cause) => {
                    not_found.push(cause);
                    Ok(())
                }
                other => pick(other).filter(|_| is_new).map_or(Ok(()), &mut take),
            };
            failures.note(source.ask(request, take).await);
        }
        not_found.into_iter().filter(|_| exports.is_empty()).for_each(|cause| failures.note(Err(anyhow!(cause))));
        Ok((exports, failures))
    }

    /// Asks each install. That one has no repository, or not the backup, matters only if it is so for all.
    pub async fn ask_repositories(
        target: &'a Target,
        request: BackupRequest,
        mut take: impl FnMut(Reply) -> Result<()>,
    ) -> Result<Failures> {
        let (all, request) = (Self::all(target).await?, Request::Backups(request));
        let (mut failures, mut not_found) = (Failures::default(), Vec::new());
        for source in &all {
            let take = |reply| {
                let Reply::NotFound(cause) = reply else { return take(reply) };
                not_found.push(cause);
                Ok(())
            };
            failures.note(source.ask(&request, take).await);
        }
        if not_found.len() == all.len() {
            not_found.into_iter().for_each(|cause| failures.note(Err(anyhow!(cause))));
        }
        Ok(failures)
    }

    /// Gives `take` what the first install that knows the ID sends. An error of `take` ends that at once.
    pub async fn read_files(
        target: &'a Target,
        reading: Reading,
        mut take: impl FnMut(Piece) -> Result<()>,
    ) -> Result<()> {
        let request = Request::Files(reading);
        let mut refusal = None;
        for source in Self::all(target).await? {
            let (failure, mut has_failed) = mpsc::unbounded_channel();
            let (mut has_begun, mut not_found) = (false, None);
            let pass_on = |reply| {
                match reply {
                    Reply::File(piece) => {
                        has_begun = true;
                        take(piece).inspect_err(|error| drop(failure.send(anyhow!("{error:#}"))))?;
                    }
                    Reply::NotFound(cause) => not_found = Some(anyhow!(cause)),
                    _ => {}
                }
                Ok(())
            };
            let asked = tokio::select! {
                asked = source.ask(&request, pass_on) => asked,
                Some(error) = has_failed.recv() => Err(error),
            };
            match (asked, not_found) {
                (Err(error), _) if !has_begun => refusal = Some(error),
                (Ok(()), Some(cause)) => refusal = refusal.or(Some(cause)),
                (ended, _) => return ended,
            }
        }
        Err(refusal.unwrap_or_else(|| anyhow!("there is no install to ask")))
    }

    /// Gives `take` the replies that are the answer, and shows the others.
    pub async fn ask(&self, request: &Request, mut take: impl FnMut(Reply) -> Result<()>) -> Result<()> {
        let mut exchange = Exchange::default();
        match self {
            Self::Here(target) => ask_here(target, request, &mut exchange, &mut take).await?,
            Self::Install(client, workload) => {
                let container = installs::container(client, workload).await?;
                container.exchange(client, "relay", request, |reply| exchange.take(reply, &mut take)).await?;
                return exchange.result().map_err(|error| error.context(workload.object()));
            }
        }
        exchange.result()
    }
}

#[cfg(target_os = "linux")]
async fn ask_here(
    target: &Target,
    request: &Request,
    exchange: &mut Exchange,
    take: &mut impl FnMut(Reply) -> Result<()>,
) -> Result<()> {
    let only_reads = matches!(
        request,
        Request::Volumes(_)
            | Request::Archives(_)
            | Request::Snapshots(_)
            | Request::Files(_)
            | Request::Recover { .. }
    );
    if let Ok(stream) = local::connect(target).await {
        local::ask_controller(stream, request, |reply| exchange.take(reply, take)).await?;
        if !(only_reads && matches!(exchange.last, Some(Reply::Unavailable(_)))) {
            return Ok(());
        }
    }
    anyhow::ensure!(
        only_reads,
        "only the running provisioner can do this, and it does not run here. Leave out --mount-path (MOUNT_PATH), and \
         this command finds it by the kubeconfig"
    );
    local::ask_mount(target, request, |reply| exchange.take(reply, take)).await
}

#[cfg(not(target_os = "linux"))]
async fn ask_here(_: &Target, _: &Request, _: &mut Exchange, _: &mut impl FnMut(Reply) -> Result<()>) -> Result<()> {
    anyhow::bail!("only Linux can read a mounted export. Leave out --mount-path, and the provisioner's pod is asked")
}

/// The errors of several sources. One install that cannot be asked does not hide what the others have.
#[derive(Default)]
pub struct Failures(Vec<anyhow::Error>);

impl Failures {
    pub fn note(&mut self, result: Result<()>) {
        self.0.extend(result.err());
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn report(self) -> ExitCode {
        self.0.iter().for_each(|error| output::advise(&format!("error: {error:#}")));
        if self.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}
