//! Looks at each of an install's exports and its server: from its pod, or from here.

use std::{path::PathBuf, time::Duration};

use futures::{StreamExt, stream};
use kube::Client;
use tokio::time::timeout;

use super::{
    facts::{ExportFacts, Facts, InstallFacts, Site},
    finding::Report,
    install::{Install, Mounted},
    mount_options::MountOptions,
    replicas::leading_container,
    sight::{ExamineReply, ExamineRequest, ask_server},
};
use crate::model::{
    paths::exports::{ExportId, NamedExport},
    settings::parameters::retention,
};

const THE_EXPORT: &str = "the export and its directories";
/// The pod looks at the directory of every volume.
const POD_DEADLINE: Duration = Duration::from_secs(270);

/// Each is a process in the pod, whose memory it shares with the controller.
const EXPORTS_AT_ONCE: usize = 3;

/// The export `default` is mounted where `doctor` runs.
pub struct MountedHere {
    /// If it is not the install's own mount path.
    pub path: Option<String>,
    pub local_export: bool,
}

impl MountedHere {
    /// The mount paths of a Deployment are those of its pod, but the variables that are set here tell of this place.
    fn path_of(&self, install: &Install, export: &NamedExport) -> Option<PathBuf> {
        match (&self.path, export.id == ExportId::DEFAULT) {
            (Some(path), true) => Some(path.into()),
            _ => export.mount_path.clone().filter(|_| install.workload.is_none()),
        }
    }
}

pub async fn look(
    client: &Client,
    examined: &mut InstallFacts,
    facts: &Facts,
    here: Option<MountedHere>,
    report: &mut Report,
) {
    let install = &examined.install;
    let look = async |site: &mut Site| {
        let mut part = Report::default();
        look_at(client, install, site, facts, here.as_ref(), &mut part).await;
        (part, install.tag(site.named.id))
    };
    let sites = examined.sites.iter_mut().filter(|site| !facts.follows_another(install, site.named.id));
    for (part, export) in stream::iter(sites).map(look).buffer_unordered(EXPORTS_AT_ONCE).collect::<Vec<_>>().await {
        report.absorb(part, export);
    }
}

async fn look_at(
    client: &Client,
    install: &Install,
    site: &mut Site,
    facts: &Facts,
    here: Option<&MountedHere>,
    report: &mut Report,
) {
    if site.named.mount_path.is_none() {
        return report.skip(THE_EXPORT, format!("{} is not mounted", site.named));
    }
    let question = question(install, site, facts);
    let here = here.and_then(|here| Some((here.path_of(install, &site.named)?, here.local_export)));
    let sight =
        if here.is_none() { look_from_pod(client, install, &site.named, &question, report).await } else { None };
    if let Some(sight) = sight {
        report.skipped.extend(sight.skipped);
        site.export = Some(sight.export);
        site.server = sight.server;
    } else {
        site.server = ask_server(site.named.address.host(), &question.mount_options).await;
    }
    if let Some((path, local_export)) = here {
        site.export = look_here(install, &site.named, path, local_export, &question, report).await;
    }
    if site.server.versions.is_empty() {
        report.skip("NFS versions", "no mount options were seen that lead to a TCP port");
    }
}

fn question(install: &Install, site: &Site, facts: &Facts) -> ExamineRequest {
    let export = site.named.id;
    let root = if let Some(Mounted::Nfs { options, .. }) = &site.mounted { Some(&options[..]) } else { None };
    let mut mount_options = Vec::new();
    for options in root.into_iter().chain(facts.mount_options(install, export)).map(MountOptions::new) {
        if !mount_options.contains(&options) {
            mount_options.push(options);
        }
    }
    let identity = &install.identity;
    let volumes = || facts.served(install, export).map(|(volume, _)| volume);
    let classes = facts.storage.iter().flat_map(|storage| &storage.classes).filter(|class| identity.owns_class(class));
    let clusters = identity.adopted_clusters.iter().cloned().chain([identity.cluster.to_string()]);
    ExamineRequest {
        export: Some(site.named.name.clone()),
        is_draining: site.named.is_draining(),
        directories: facts.directories(install, export),
        mount_options,
        to_be_limited: facts.to_be_limited(install, export),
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
    named: &NamedExport,
    path: PathBuf,
    local_export: bool,
    question: &ExamineRequest,
    report: &mut Report,
) -> Option<ExportFacts> {
    let export = crate::export::Export::new(path, named.address.clone(), local_export || install.local_export);
    let export = export.with_acting(crate::model::acting::Acting::of_this_process(install.acts_as_owner));
    let pod = install.workload.as_ref().map(|workload| (workload.uid(), workload.acting(install.acts_as_owner)));
    Some(super::mount::examine_export(pod, export, question, report).await)
}

#[cfg(not(target_os = "linux"))]
async fn look_here(
    _: &Install,
    _: &NamedExport,
    _: PathBuf,
    _: bool,
    _: &ExamineRequest,
    report: &mut Report,
) -> Option<ExportFacts> {
    report.skip(THE_EXPORT, "only Linux can read a mounted export. Leave out --mount-path, and the pod is asked");
    None
}

async fn look_from_pod(
    client: &Client,
    install: &Install,
    named: &NamedExport,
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
    let mut sight: Option<ExamineReply> = None;
    match timeout(POD_DEADLINE, container.exchange(client, "examine", question, |seen| sight = Some(seen))).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => report.skip(THE_EXPORT, error.to_string()),
        Err(_) => report.skip(THE_EXPORT, format!("the pod {} gave no answer in {POD_DEADLINE:?}", container.pod)),
    }
    if sight.as_ref().is_some_and(|sight| sight.name.is_none()) && named.id != ExportId::DEFAULT {
        report.skip(
            THE_EXPORT,
            format!("the pod {} runs a release that looks only at the export default", container.pod),
        );
        return None;
    }
    sight
}
