//! What the NFS server says of itself.

use super::{
    pods::is_ready,
    roots,
    values::{unmount, value},
};
use crate::{
    doctor::{
        facts::{Facts, Site},
        finding::{Finding, Report, fault},
        install::{Install, Mounted},
        mount_options::MountOptions,
    },
    model::{
        paths::{export_path::components, exports::NamedExport},
        text::abridged,
    },
    nfs_rpc::{Version, Versions},
};

pub fn check(facts: &Facts, install: &Install, site: &Site, report: &mut Report) {
    let address = &site.named.address;
    let object = format!("server {}", address.server);
    // The node does the mounting, and may reach what a workstation or a pod cannot.
    let node_has_mounted = match (&site.export, &install.workload) {
        (Some(export), _) => export.source.is_some(),
        (None, Some(workload)) => !install.local_export && facts.pods_of(workload).any(is_ready),
        (None, None) => false,
    };
    let pods = install.workload.iter().flat_map(|workload| facts.pods_of(workload));
    let failures: Vec<_> = pods.filter_map(|pod| roots::failure(facts, install, pod, &site.named)).collect();
    let node_was_answered = failures.iter().any(|failure| failure.check == "not-exported");
    let answers_somewhere = site.server.versions.values().any(Result::is_ok);
    for (port, answer) in &site.server.versions {
        let Err(error) = answer else { continue };
        let cause = format!("{} gives no NFS answer from here on port {port}: {error}", address.server);
        if node_has_mounted && !answers_somewhere {
            report.skip("NFS versions", format!("{cause}. A node has mounted it"));
        } else if node_was_answered && !answers_somewhere {
            report.skip("NFS versions", format!("{cause}. It does answer the nodes"));
        } else if site.server.is_unresolved {
            report.skip("NFS versions", format!("{cause}. The nodes may know that name, and they do the mounting"));
        } else {
            let fix = format!(
                "Check that the server's name is right, that its NFS service runs, and that the nodes may \
                 reach TCP port {port}"
            );
            let fix = [Some(fix), unmount(install, &site.named)].into_iter().flatten().collect::<Vec<_>>().join(". ");
            report.add(fault("server-unreachable", &object, cause, fix));
        }
    }
    if let Some(Mounted::Nfs { options, .. }) = &site.mounted {
        report.findings.extend(conflict(site, &install.object(), options));
    }
    match &site.server.exports {
        _ if node_has_mounted => {}
        Some(exports) if !exports.iter().any(|export| covers(export, &address.path)) => {
            let has_four = site.server.versions.values().flatten().any(|versions| !versions.refuses(Version::major(4)));
            let is_failing = node_was_answered || site.export.as_ref().is_some_and(|export| export.trouble.is_some());
            report.add(unexported(&object, &site.named, exports, has_four && !is_failing));
        }
        Some(_) => {}
        None => report.skip("the server's exports", format!("{} gave no list of them", address.server)),
    }
}

/// A finding if no mount with these options can work.
pub fn conflict(site: &Site, object: &str, options: &[String]) -> Option<Finding> {
    let options = MountOptions::new(options);
    let host = site.named.address.host();
    let unknown = Versions::default();
    let versions = options.server(host).and_then(|server| site.server.versions.get(&server.port())?.as_ref().ok());
    let (cause, fix) = options.conflict(host, versions.unwrap_or(&unknown))?;
    Some(fault("nfs-version", object, cause, fix))
}

fn covers(export: &str, path: &str) -> bool {
    let mut names = components(path);
    components(export).all(|name| names.next() == Some(name))
}

fn unexported(object: &str, named: &NamedExport, exports: &[String], may_be_right: bool) -> Finding {
    let listed = if exports.is_empty() { "nothing".into() } else { abridged(&exports.join(", "), 400) };
    let cause = format!("{} is not exported: the server lists {listed}", named.address.path);
    let fix = format!(
        "Set {} to an exported path, or add it to /etc/exports on the server and run `exportfs -ra` there",
        value(named, "path", "NFS_PATH")
    );
    if !may_be_right {
        return fault("not-exported", object, cause, fix);
    }
    let doubt = "NFSv4 counts its paths from the export with fsid=0, if there is one, and then this path may be right";
    fault("not-exported", object, format!("{cause}. {doubt}"), fix).softened()
}
