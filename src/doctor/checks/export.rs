//! What is at the mount path: as the Deployment declares it, and as we found it.

use bytesize::ByteSize;

use super::values::value;
use crate::{
    doctor::{
        facts::{ExportTrouble, Site},
        finding::{Finding, Report, explained, fault, warning},
        install::{Install, Mounted},
    },
    model::paths::exports::NamedExport,
};

const FULL: &str = "export-full";
const READ_ONLY: &str = "export-read-only";
pub const PERMISSIONS: &str = "export-permissions";
const NOT_NFS: &str = "not-nfs";

pub fn check(install: &Install, site: &Site, report: &mut Report) {
    let declared = site.mounted.as_ref().and_then(|mounted| declared(install, &site.named, mounted));
    let Some(export) = &site.export else { return report.findings.extend(declared) };
    let object = site.object();
    let trouble = export.trouble.as_ref();
    let trouble =
        trouble.map(|(kind, message)| explained(check_of(*kind), &object, message.clone(), "Mend it on the server"));
    let full = export.space.filter(|space| space.is_full()).map(|space| {
        let cause = format!(
            "the export is full, with {} free of {}, so no volume can be written",
            ByteSize(space.free),
            ByteSize(space.size)
        );
        let fix = "`nfs-provisioner volumes --sort used` and `nfs-provisioner archives --sort used` show what takes \
             the space, and `nfs-provisioner archives delete ID` erases an archive. Run them on your workstation";
        fault(FULL, &object, cause, fix)
    });
    let other = export.source.as_ref().and_then(|source| other_export(install, &site.named, source));
    let caching = (!export.caching_options.is_empty()).then(|| {
        let cause = format!(
            "the export is mounted with {}, so the provisioner sees the changes of other nodes late",
            export.caching_options.join(",")
        );
        warning(
            "mount-options",
            &install.object(),
            cause,
            "Remove that from the options of the provisioner's own mount",
        )
    });
    let mut findings: Vec<_> = [declared, other, full, trouble, caching].into_iter().flatten().collect();
    findings.sort_by_key(|finding| finding.check);
    findings.dedup_by_key(|finding| finding.check);
    report.findings.extend(findings);
}

fn check_of(trouble: ExportTrouble) -> &'static str {
    match trouble {
        ExportTrouble::NotNfs => NOT_NFS,
        ExportTrouble::Permissions => PERMISSIONS,
        ExportTrouble::ReadOnly => READ_ONLY,
        ExportTrouble::Full => FULL,
        ExportTrouble::Stale => "export-stale",
        ExportTrouble::Hangs => "export-hangs",
        ExportTrouble::Other => "export-error",
    }
}

fn declared(install: &Install, named: &NamedExport, mounted: &Mounted) -> Option<Finding> {
    let object = install.object();
    let path = named.mount_path.as_ref()?.display();
    match mounted {
        Mounted::Local(what) if !install.local_export => {
            let cause = format!("the provisioner's mount path {path} is {what}, not NFS, so it makes no volume");
            Some(fault(
                NOT_NFS,
                &object,
                cause,
                format!("Mount {} there. In the chart, set buildMode=false", named.address),
            ))
        }
        Mounted::UnboundClaim(claim) => {
            let cause = format!("the claim {claim}, through which the provisioner mounts the export, is not bound");
            let fix =
                "Apply that claim and its PV again. If that PV is Released, first delete it, which touches no data";
            Some(fault("export-unbound", &object, cause, fix))
        }
        Mounted::Nfs { options, read_only, .. }
            if !named.is_draining() && (*read_only || options.iter().any(|option| option == "ro")) =>
        {
            Some(fault(
                READ_ONLY,
                &object,
                "the provisioner mounts the export read-only",
                "Remove readOnly from the Deployment's volume, and ro from its mount options",
            ))
        }
        Mounted::Nfs { source, .. } => other_export(install, named, source),
        Mounted::Local(_) | Mounted::Unknown => None,
    }
}

fn other_export(install: &Install, named: &NamedExport, source: &str) -> Option<Finding> {
    let address = &named.address;
    let cause = format!(
        "{source} is mounted, but {} and {} say {address}. The provisioner makes directories on the mounted export, but \
         its PVs send pods to the other",
        value(named, "server", "NFS_SERVER"),
        value(named, "path", "NFS_PATH")
    );
    let fix = format!(
        "Change the mount or those values, so that the two agree. If they are two names of one server, add the mounted \
         one to {}",
        value(named, "serverAliases", "NFS_SERVER_ALIASES")
    );
    let finding = (!address.is_source(source)).then(|| fault("other-export", &install.object(), cause, fix))?;
    // A node shows all its NFSv4 mounts of a server under the name by which it first mounted that server.
    Some(if address.server_in(source).is_some() { finding.softened() } else { finding })
}
