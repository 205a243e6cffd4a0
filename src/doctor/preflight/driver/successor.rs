//! The install of ours that takes over: one that serves those exports already, or else a new release.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    exports::Share,
    facts::{Driver, USUAL_NAME},
};
use crate::{
    doctor::{install::Install, preflight::commands::Target},
    model::{
        kubernetes::identity::{Identity, lock_name},
        paths::exports::{ExportId, Exports, Mode, NamedExport},
        settings::{exports::MAX_EXTRA, values::DEFAULT_MOUNT_PATH},
        text::cut,
    },
};

const OURS: &str = "nfs-provisioner";
/// The name of its driver, which is made of it, has at most 63.
const MAX_RELEASE_BYTES: usize = 40;

pub struct Cluster {
    pub id: Arc<str>,
    /// Ours, as far as their settings can be read.
    pub installs: Vec<Install>,
    pub has_ours: bool,
    /// Its Kubernetes is new enough for our node plugin.
    pub runs_plugin: bool,
}

pub struct Successor {
    pub identity: Identity,
    /// Absent if it is installed already.
    pub release: Option<Release>,
}

pub struct Release {
    pub name: String,
    pub namespace: String,
    pub values: Value,
}

fn serves(install: &Install, Share { address, .. }: &Share) -> bool {
    let location = install.exports().locate(&address.server, &address.path);
    location.is_ok_and(|location| install.exports().get(location.export).check_serving().is_ok())
}

fn exports(first: &Share, others: &[Share]) -> Exports {
    let others = others.iter().enumerate().map(|(index, share)| NamedExport {
        id: ExportId::DEFAULT,
        name: format!("share{}", index + 2).into(),
        address: share.address.clone(),
        mode: Mode::Serving,
        mount_path: Some(DEFAULT_MOUNT_PATH.into()),
        is_lost: false,
        chart_key: format!("extraExports[{index}]"),
    });
    Exports::new(first.address.clone(), DEFAULT_MOUNT_PATH.into(), others)
}

fn without_blanks(mut values: Value) -> Value {
    if let Some(fields) = values.as_object_mut() {
        fields.retain(|_, value| ![json!(null), json!(""), json!([]), json!({})].contains(value));
    }
    values
}

fn values(driver: &Driver, identity: &Identity, shares: &[Share], target: &Target) -> Value {
    let mut exports = identity.exports.iter().zip(shares).map(|(export, Share { address, mount_options })| {
        let name = Some(&export.name).filter(|_| export.id != ExportId::DEFAULT);
        without_blanks(
            json!({"name": name, "server": address.server, "path": address.path, "mountOptions": mount_options}),
        )
    });
    let [(_, repository), (_, tag)] = target.image_values();
    let plugin = |name| without_blanks(json!({"enabled": true, "driverName": name, "kubeletDir": driver.kubelet_dir}));
    // Where the pod runs decides whether it may mount the export.
    let pod = driver.controllers.first().map(|controller| &controller.pod);
    without_blanks(json!({
        "image": without_blanks(json!({"repository": repository, "tag": tag})),
        "nfs": exports.next(),
        "extraExports": Vec::from_iter(exports),
        "storageClass": {"create": false, "provisionerName": identity.provisioner},
        "csi": identity.driver.as_ref().map(plugin),
        "nodeSelector": pod.and_then(|pod| pod.node_selector.as_ref()),
        "tolerations": pod.and_then(|pod| pod.tolerations.as_ref()),
    }))
}

impl Successor {
    /// Absent if there is no share to serve.
    pub fn choose(driver: &Driver, shares: &[Share], cluster: &Cluster, target: &Target) -> Option<Self> {
        let (first, others) = shares.split_first()?;
        let others = others.get(..MAX_EXTRA).unwrap_or(others);
        let is_enough = |install: &&Install| others.iter().chain([first]).all(|share| serves(install, share));
        if let Some(install) = cluster.installs.iter().find(is_enough) {
            return Some(Self { identity: install.identity.clone(), release: None });
        }
        // The names of the release's cluster-wide objects come from this one.
        let name = if driver.name == USUAL_NAME && !cluster.has_ours {
            OURS.to_owned()
        } else {
            let unique = format!("after-{}", lock_name(driver.name).replace('.', "-"));
            cut(&unique, MAX_RELEASE_BYTES).trim_end_matches('-').to_owned()
        };
        let identity = Identity {
            provisioner: format!("cluster.local/{name}"),
            aliases: Vec::new(),
            driver: cluster.runs_plugin.then(|| format!("{name}.nfs-provisioner.csi")),
            cluster: cluster.id.clone(),
            adopted_clusters: Vec::new(),
            exports: exports(first, others),
        };
        // That namespace allows a node plugin.
        let namespace = driver.controllers.first().map_or(OURS, |controller| &controller.namespace).to_owned();
        let release = Release { name, namespace, values: values(driver, &identity, shares, target) };
        Some(Self { identity, release: Some(release) })
    }
}
