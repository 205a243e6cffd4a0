//! What replacing nfs-subdir-external-provisioner would change, and the commands that do it.

use serde::Serialize;

use super::{
    commands::{self, Target},
    incumbent::Incumbent,
    nodes::{self, old_kernels},
    outlook::Outlook,
    patterns,
};
use crate::{
    doctor::{
        checks::classes,
        finding::{Finding, explained, warning},
        install::{Install, Mounted},
    },
    model::{
        error::Explain,
        kubernetes::objects::{Phase, ReclaimPolicy, Volume},
        paths::{exports::ExportId, index::PathIndex, names},
        records::holder::Holder,
    },
};

const RECYCLE: &str = "recycle";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub namespace: String,
    pub deployment: String,
    pub provisioner: String,
    pub export: String,
    pub volumes: Vec<Outlook>,
    /// With any of these, the upgrade would not work.
    pub faults: Vec<Finding>,
    pub warnings: Vec<Finding>,
    /// To be run in this order.
    pub upgrade: Vec<String>,
    pub notes: Vec<String>,
    pub way_back: String,
}

pub fn plan(incumbent: &Incumbent, target: &Target) -> Plan {
    let Incumbent { install, workload, volumes, .. } = *incumbent;
    let identity = &install.identity;
    let holders: Vec<_> = volumes
        .iter()
        .filter_map(|pv| Holder::of_volume(pv, identity, ExportId::DEFAULT, pv.phase == Phase::Bound))
        .collect();
    let mut index = PathIndex::default();
    for (at, holder) in holders.iter().enumerate() {
        index.relocate(&at, None, Some(holder.path.clone()));
    }

    let (mounted, root) = workload.mounted(install.exports().default(), volumes);
    let recycled_root = root.filter(|root| root.spec.reclaim_policy == ReclaimPolicy::Recycle);
    let mut warnings: Vec<_> = recycled_root.map(scrubs_the_export).into_iter().collect();
    let mut outlooks = Vec::new();
    for volume in volumes {
        if !identity.owns_volume(volume) {
            warnings.extend(orphan(incumbent, volume));
            continue;
        }
        let related =
            volume.held_on(ExportId::DEFAULT).into_iter().flat_map(|path| index.related(path)).map(|at| &holders[at]);
        let others: Vec<_> = related.filter(|holder| holder.pv != volume.name).cloned().collect();
        warnings.extend(of_volume(install, volume, &others));
        let class = incumbent.classes.iter().find(|class| *class.name == *volume.spec.class);
        outlooks.extend(Outlook::of(identity, volume, class, &others));
    }
    outlooks.sort_by(|a, b| a.claim.cmp(&b.claim));
    for class in incumbent.classes.iter().filter(|class| identity.owns_class(class)) {
        warnings.extend(classes::of_class(class));
        warnings.extend(patterns::of_class(class, &identity.cluster));
    }
    warnings.extend(of_values(incumbent));
    warnings.sort_by_key(|warning| (warning.check != RECYCLE, warning.check));

    let options = if let Mounted::Nfs { options, .. } = mounted { options } else { Vec::new() };
    let (upgrade, notes) = commands::upgrade(incumbent, &options, target);
    Plan {
        namespace: workload.namespace(),
        deployment: workload.name(),
        provisioner: identity.provisioner.clone(),
        export: identity.exports.default().address.to_string(),
        volumes: outlooks,
        faults: incumbent
            .nodes
            .and_then(|nodes| old_kernels(&workload.object(), workload.pod.node_selector.as_ref(), nodes))
            .into_iter()
            .collect(),
        warnings: warnings.into_iter().map(Finding::softened).collect(),
        upgrade: recycled_root.map(|root| commands::retain(&root.name)).into_iter().chain(upgrade).collect(),
        notes: target.placeholder_note().into_iter().chain(notes).chain(unchecked(incumbent)).collect(),
        way_back: names::way_back(&identity.label()),
    }
}

fn unchecked(incumbent: &Incumbent) -> impl Iterator<Item = String> {
    let nodes = incumbent.nodes.is_none().then(|| nodes::UNREAD.into());
    let values = incumbent.values.as_ref().and_then(|values| values.as_ref().err());
    nodes.into_iter().chain(values.map(|cause| format!("The release's values were not checked: {cause}")))
}

fn of_values(incumbent: &Incumbent) -> Vec<Finding> {
    let Some(Ok(values)) = &incumbent.values else { return Vec::new() };
    let finding = |key: &str, from_now_on: &str, fix: &str| {
        let cause = format!("its Helm release has the value {key}, which the older chart ignores. {from_now_on}");
        warning("ignored-value", &incumbent.workload.object(), cause, fix)
    };
    let now_read = values.now_read.iter().map(|key| {
        finding(key, "After the upgrade it takes effect", &format!("If you do not want that, add --set {key}=null"))
    });
    let removed = "The command below removes it. Remove it from your values file too";
    now_read.chain(values.unknown.iter().map(|key| finding(key, "This chart refuses it", removed))).collect()
}

fn object(volume: &Volume) -> String {
    format!("PersistentVolume {}", volume.name)
}

fn scrubs_the_export(root: &Volume) -> Finding {
    let cause = "this PV is the export's root and its policy is Recycle. Once its claim goes, as it does in the \
         upgrade, Kubernetes would ERASE THE WHOLE EXPORT";
    warning(RECYCLE, &object(root), cause, format!("Before anything else: {}", commands::retain(&root.name)))
}

/// A PV on the export whose provisioner no longer runs.
fn orphan(incumbent: &Incumbent, volume: &Volume) -> Option<Finding> {
    let name = volume.provisioner.as_deref().filter(|_| incumbent.install.locate(volume).is_ok())?;
    let is_served = incumbent.workloads.iter().any(|other| other.provisioner().as_deref() == Some(name));
    let cause = format!(
        "this PV is on this export, but was made by {name}, which no Deployment serves, so nothing archives or \
         erases its data"
    );
    (!is_served).then(|| {
        warning(
            "older-name",
            &object(volume),
            cause,
            format!("To take it over, add {name} to provisionerAliases (PROVISIONER_ALIASES)"),
        )
    })
}

fn of_volume(install: &Install, volume: &Volume, others: &[Holder]) -> Vec<Finding> {
    let object = object(volume);
    let mut warnings = Vec::new();
    if volume.spec.reclaim_policy == ReclaimPolicy::Recycle {
        let cause =
            "its policy is Recycle: when its claim goes, Kubernetes itself empties its directory, whoever else uses it";
        warnings.push(warning(RECYCLE, &object, cause, commands::retain(&volume.name)));
    }
    let path = match install.locate(volume) {
        Ok(location) => location.path,
        Err(cause) => {
            warnings.push(explained("volume-server", &object, cause.explain(), "Use another provisioner for it"));
            return warnings;
        }
    };
    let whole = install.exports().default().address.server_path(&path);
    let overlap = others.first().map(|other| {
        let relation = if other.path == path {
            "is also used by"
        } else if other.is_above(&path) {
            "lies inside"
        } else {
            "contains"
        };
        let more = if others.len() > 1 { format!(", and overlaps {} more", others.len() - 1) } else { String::new() };
        (
            if other.path == path { "shared-path" } else { "nested-path" },
            format!("{whole} {relation} {}{more}", other.describe()),
        )
    });
    let overlap = overlap.or_else(|| path.is_root().then(|| ("shared-path", format!("{whole} is the export's root"))));
    let fix = "You need do nothing: a directory that another volume uses is left in place. A pathPattern that gives \
         new claims of two namespaces one path needs the class's annotation nfs-provisioner/allowSharing";
    warnings.extend(overlap.map(|(check, cause)| warning(check, &object, cause, fix)));
    warnings
}
