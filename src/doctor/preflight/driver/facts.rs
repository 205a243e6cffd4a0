//! An install of csi-driver-nfs, with what the cluster holds of it.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment},
    core::v1::{Container, PersistentVolume, PodSpec},
    storage::v1::StorageClass,
};
use kube::ResourceExt;

use crate::model::settings::policy::Policy;

pub const USUAL_NAME: &str = "nfs.csi.k8s.io";

pub struct Driver<'a> {
    pub name: &'a str,
    /// It may have been uninstalled, and have left its PVs.
    pub controllers: Vec<&'a Controller>,
    pub kubelet_dir: Option<&'a str>,
    pub classes: Vec<&'a StorageClass>,
    pub pvs: Vec<&'a PersistentVolume>,
    /// The handles of its VolumeSnapshotContents. The error says why they could not be read.
    pub snapshots: Result<Vec<&'a str>, String>,
    /// The pods that name the driver in a volume of their own, as `namespace/name`.
    pub inline_users: Result<Vec<&'a str>, String>,
}

pub struct Controller {
    pub driver: String,
    pub namespace: String,
    pub name: String,
    pub selector: BTreeMap<String, String>,
    pub pod: PodSpec,
    default_policy: Option<Policy>,
    mount_permissions: Option<String>,
}

pub struct NodePlugin {
    pub driver: String,
    pub kubelet_dir: String,
}

pub fn is_bound(pv: &PersistentVolume) -> bool {
    pv.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Bound"))
}

fn flag<'a>(container: &'a Container, name: &str) -> Option<&'a str> {
    let words: Vec<_> = container.command.iter().chain(&container.args).flatten().collect();
    let value = |(at, word): (usize, &&'a String)| match word
        .trim_start_matches('-')
        .strip_prefix(name.trim_start_matches('-'))?
    {
        "" => words.get(at + 1).map(|next| next.as_str()),
        rest => rest.strip_prefix('='),
    };
    words.iter().enumerate().rev().find_map(value)
}

/// The driver's own container and its name. A mirror may give the image any name, but only this driver has these flags.
fn plugin_in(pod: &PodSpec) -> Option<(&Container, String)> {
    let container = pod.containers.iter().find(|container| {
        container.image.as_ref().is_some_and(|image| image.contains("nfsplugin"))
            || flag(container, "--drivername") == Some(USUAL_NAME)
            || flag(container, "--default-ondelete-policy").is_some()
                && flag(container, "--mount-permissions").is_some()
    })?;
    Some((container, flag(container, "--drivername").unwrap_or(USUAL_NAME).to_owned()))
}

impl Controller {
    pub fn find(deployment: &Deployment) -> Option<Self> {
        let spec = deployment.spec.as_ref()?;
        let pod = spec.template.spec.as_ref()?;
        let (container, driver) = plugin_in(pod)?;
        let mode = flag(container, "--mount-permissions").filter(|mode| !mode.trim_start_matches('0').is_empty());
        Some(Self {
            driver,
            namespace: deployment.namespace()?,
            name: deployment.name_any(),
            selector: spec.selector.match_labels.clone().unwrap_or_default(),
            pod: pod.clone(),
            default_policy: flag(container, "--default-ondelete-policy").and_then(|policy| Policy::parse(policy).ok()),
            mount_permissions: mode.and_then(octal),
        })
    }
}

/// Go reads a flag as octal only if it starts with 0, and Helm writes a bare 0777 as 511.
fn octal(number: &str) -> Option<String> {
    let mode = u32::from_str_radix(number, if number.starts_with('0') { 8 } else { 10 }).ok()?;
    (mode <= 0o7777).then(|| format!("{mode:04o}"))
}

impl NodePlugin {
    pub fn find(set: &DaemonSet) -> Option<Self> {
        let pod = set.spec.as_ref()?.template.spec.as_ref()?;
        let (_, driver) = plugin_in(pod)?;
        let mut paths = pod.volumes.iter().flatten().filter_map(|volume| volume.host_path.as_ref());
        let kubelet_dir = paths.find_map(|host| host.path.trim_end_matches('/').strip_suffix("/pods"))?.to_owned();
        Some(Self { driver, kubelet_dir })
    }
}

impl Driver<'_> {
    pub fn object(&self) -> String {
        format!("CSIDriver {}", self.name)
    }

    /// What its controller does with the data of a volume for which this was asked. Only retain and archive are recorded.
    pub fn policy(&self, asked: Option<&str>) -> Policy {
        let recorded = asked.and_then(|policy| Policy::parse(policy).ok()).filter(|policy| *policy != Policy::Delete);
        let default = self.controllers.iter().filter_map(|controller| controller.default_policy).min();
        recorded.or(default).unwrap_or(Policy::Delete)
    }

    /// The mode of the directories of a class that gives none.
    pub fn mount_permissions(&self) -> Option<&str> {
        self.controllers.iter().find_map(|controller| controller.mount_permissions.as_deref())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_are_read_as_go_reads_them() {
        let args = ["-drivername=first", "--drivernames=no", "--drivername", "second", "-v=5"];
        let container = Container { args: Some(args.map(String::from).into()), ..Container::default() };
        assert_eq!([flag(&container, "--drivername"), flag(&container, "--nodeid")], [Some("second"), None]);
        assert_eq!(["0770", "511", "x"].map(octal), [Some("0770".into()), Some("0777".into()), None]);
    }
}
