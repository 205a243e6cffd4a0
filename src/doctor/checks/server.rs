//! What the NFS server says of itself.

use super::{mounting, pods::is_ready};
use crate::{
    doctor::{
        facts::{Facts, InstallFacts},
        finding::{Finding, Report, fault},
        install::Mounted,
        mount_options::MountOptions,
    },
    model::{
        paths::{address::Address, export_path::components},
        text::abridged,
    },
    nfs_rpc::{Version, Versions},
};

pub fn check(facts: &Facts, examined: &InstallFacts, report: &mut Report) {
    let install = &examined.install;
    let address = examined.install.address();
    let object = format!("server {}", address.server);
    // The node does the mounting, and may reach what a workstation or a pod cannot.
    let node_has_mounted = match (&examined.export, &install.workload) {
        (Some(export), _) => export.source.is_some(),
        (None, Some(workload)) => !install.local_export && facts.pods_of(workload).any(is_ready),
        (None, None) => false,
    };
    let pods = install.workload.iter().flat_map(|workload| facts.pods_of(workload));
    let failures: Vec<_> = pods.filter_map(|pod| mounting::failure(facts, pod, address, None)).collect();
    let node_was_answered = failures.iter().any(|failure| failure.check == "not-exported");
    let answers_somewhere = examined.server.versions.values().any(Result::is_ok);
    for (port, answer) in &examined.server.versions {
        let Err(error) = answer else { continue };
        let cause = format!("{} gives no NFS answer from here on port {port}: {error}", address.server);
        if node_has_mounted && !answers_somewhere {
            report.skip("NFS versions", format!("{cause}. A node has mounted it"));
        } else if node_was_answered && !answers_somewhere {
            report.skip("NFS versions", format!("{cause}. It does answer the nodes"));
        } else if examined.server.is_unresolved {
            report.skip("NFS versions", format!("{cause}. The nodes may know that name, and they do the mounting"));
        } else {
            let fix = format!(
                "Check that the server's name is right, that its NFS service runs, and that the nodes may \
                 reach TCP port {port}"
            );
            report.add(fault("server-unreachable", &object, cause, fix));
        }
    }
    if let Some(Mounted::Nfs { options, .. }) = &examined.mounted {
        report.findings.extend(conflict(examined, &install.object(), options));
    }
    match &examined.server.exports {
        _ if node_has_mounted => {}
        Some(exports) if !exports.iter().any(|export| covers(export, &address.path)) => {
            let has_four =
                examined.server.versions.values().flatten().any(|versions| !versions.refuses(Version::major(4)));
            let is_failing =
                node_was_answered || examined.export.as_ref().is_some_and(|export| export.trouble.is_some());
            report.add(unexported(&object, address, exports, has_four && !is_failing));
        }
        Some(_) => {}
        None => report.skip("the server's exports", format!("{} gave no list of them", address.server)),
    }
}

/// A finding if no mount with these options can work.
pub fn conflict(examined: &InstallFacts, object: &str, options: &[String]) -> Option<Finding> {
    let options = MountOptions::new(options);
    let host = examined.install.address().host();
    let unknown = Versions::default();
    let versions = options.server(host).and_then(|server| examined.server.versions.get(&server.port())?.as_ref().ok());
    let (cause, fix) = options.conflict(host, versions.unwrap_or(&unknown))?;
    Some(fault("nfs-version", object, cause, fix))
}

fn covers(export: &str, path: &str) -> bool {
    let mut names = components(path);
    components(export).all(|name| names.next() == Some(name))
}

fn unexported(object: &str, address: &Address, exports: &[String], may_be_right: bool) -> Finding {
    let listed = if exports.is_empty() { "nothing".into() } else { abridged(&exports.join(", "), 400) };
    let cause = format!("{} is not exported: the server lists {listed}", address.path);
    let fix = "Set nfs.path (NFS_PATH) to an exported path, or add it to /etc/exports on the server and run `exportfs \
         -ra` there";
    if !may_be_right {
        return fault("not-exported", object, cause, fix);
    }
    let doubt = "NFSv4 counts its paths from the export with fsid=0, if there is one, and then this path may be right";
    fault("not-exported", object, format!("{cause}. {doubt}"), fix).softened()
}
