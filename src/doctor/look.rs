//! Looks at an install's export and server: from its pod, or from here.

use std::time::Duration;

use kube::Client;
use tokio::time::timeout;

use super::{
    facts::{ExportFacts, Facts, InstallFacts},
    finding::Report,
    install::{Install, Mounted},
    mount_options::MountOptions,
    replicas::leading_container,
    sight::{ExamineReply, ExamineRequest, ask_server},
};
use crate::model::settings::parameters::retention;

const THE_EXPORT: &str = "the export and its directories";
/// The pod looks at the directory of every volume.
const POD_DEADLINE: Duration = Duration::from_secs(270);

/// The export is mounted where `doctor` runs.
pub struct MountedHere {
    /// If it is not the install's own mount path.
    pub path: Option<String>,
    pub local_export: bool,
}

pub async fn look(
    client: &Client,
    examined: &mut InstallFacts,
    facts: &Facts,
    here: Option<MountedHere>,
    report: &mut Report,
) {
    let question = question(examined, facts);
    let install = &examined.install;
    let sight = if here.is_none() { look_from_pod(client, install, &question, report).await } else { None };
    if let Some(sight) = sight {
        report.skipped.extend(sight.skipped);
        examined.export = Some(sight.export);
        examined.server = sight.server;
    } else {
        examined.server = ask_server(install.address().host(), &question.mount_options).await;
    }
    if let Some(here) = here {
        examined.export = look_here(install, here, &question, report).await;
    }
    if examined.server.versions.is_empty() {
        report.skip("NFS versions", "no mount options were seen that lead to a TCP port");
    }
}

fn question(examined: &InstallFacts, facts: &Facts) -> ExamineRequest {
    let root = if let Some(Mounted::Nfs { options, .. }) = &examined.mounted { Some(&options[..]) } else { None };
    let mut mount_options = Vec::new();
    for options in root.into_iter().chain(facts.mount_options(&examined.install)).map(MountOptions::new) {
        if !mount_options.contains(&options) {
            mount_options.push(options);
        }
    }
    let install = &examined.install;
    let identity = &install.identity;
    let volumes = || facts.served(install).map(|(volume, _)| volume);
    let classes = facts.storage.iter().flat_map(|storage| &storage.classes).filter(|class| identity.owns_class(class));
    let clusters = identity.adopted_clusters.iter().cloned().chain([identity.cluster.to_string()]);
    ExamineRequest {
        directories: facts.directories(install),
        mount_options,
        to_be_limited: facts.to_be_limited(install),
        disks: volumes().filter(|volume| volume.spec.disk.is_some()).map(|volume| volume.name.clone()).collect(),
        namespaces: volumes().filter_map(|volume| volume.namespace().map(str::to_owned)).collect(),
        clusters: clusters.filter(|_| !identity.cluster.is_empty()).collect(),
        provisioners: identity.aliases.iter().chain(&identity.driver).chain([&identity.provisioner]).cloned().collect(),
        retentions: classes.filter_map(|class| Some((class.name.clone(), retention(class).ok()??))).collect(),
        is_of_all: facts.focus.is_none(),
    }
}

#[cfg(target_os = "linux")]
async fn look_here(
    install: &Install,
    MountedHere { path, local_export }: MountedHere,
    question: &ExamineRequest,
    report: &mut Report,
) -> Option<ExportFacts> {
    let path = path.unwrap_or_else(|| install.mount_path.clone());
    let export =
        crate::export::Export::new(path.into(), install.address().clone(), local_export || install.local_export);
    let export = export.with_acting(crate::model::acting::Acting::of_this_process(install.acts_as_owner));
    let pod = install.workload.as_ref().map(|workload| (workload.uid(), workload.acting(install.acts_as_owner)));
    Some(super::mount::examine_export(pod, export, question, report).await)
}

#[cfg(not(target_os = "linux"))]
async fn look_here(_: &Install, _: MountedHere, _: &ExamineRequest, report: &mut Report) -> Option<ExportFacts> {
    report.skip(THE_EXPORT, "only Linux can read a mounted export. Leave out --mount-path, and the pod is asked");
    None
}

async fn look_from_pod(
    client: &Client,
    install: &Install,
    question: &ExamineRequest,
    report: &mut Report,
) -> Option<ExamineReply> {
    let container = report.seen(THE_EXPORT, leading_container(client, install.workload.as_ref()?).await)?;
    let Some(container) = container else {
        report.skip(
            THE_EXPORT,
            format!("they are seen from the provisioner's pod, and {} has none that runs", install.object()),
        );
        return None;
    };
    let mut sight = None;
    match timeout(POD_DEADLINE, container.exchange(client, "examine", question, |seen| sight = Some(seen))).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => report.skip(THE_EXPORT, error.to_string()),
        Err(_) => report.skip(THE_EXPORT, format!("the pod {} gave no answer in {POD_DEADLINE:?}", container.pod)),
    }
    sight
}
