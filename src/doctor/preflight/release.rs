//! The values of a Helm release that the older chart has been ignoring.

use std::io::Read;

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::read::GzDecoder;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, ResourceExt, api::ListParams};
use serde_json::Value;

use crate::cluster;

const OUR_KEYS: &str = include_str!("../../../charts/nfs-provisioner/keys.yaml");
const MAX_RELEASE_BYTES: u64 = 64 << 20;
/// The keys that the older chart reads, or that Helm itself sets.
const OLDER_KEYS: &str = "affinity buildMode enabled fullnameOverride global imagePullSecrets labels nameOverride \
    nodeSelector podAnnotations podSecurityContext priorityClassName replicaCount resources securityContext strategyType \
    tolerations image.repository image.tag image.pullPolicy leaderElection.enabled rbac.create serviceAccount.create \
    serviceAccount.name serviceAccount.annotations podSecurityPolicy.enabled podDisruptionBudget.enabled \
    podDisruptionBudget.maxUnavailable nfs.server nfs.path nfs.mountOptions nfs.volumeName nfs.reclaimPolicy \
    storageClass.create storageClass.name storageClass.provisionerName storageClass.defaultClass \
    storageClass.allowVolumeExpansion storageClass.reclaimPolicy storageClass.archiveOnDelete storageClass.onDelete \
    storageClass.pathPattern storageClass.accessModes storageClass.volumeBindingMode storageClass.annotations";

/// Keys as `--set` names them.
#[derive(Debug, Default, PartialEq)]
pub struct IgnoredValues {
    /// Our chart reads these.
    pub now_read: Vec<String>,
    /// Our chart refuses these.
    pub unknown: Vec<String>,
}

impl IgnoredValues {
    fn add(&mut self, prefix: &str, given: &Value, ours: &Value) {
        for (name, value) in given.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            let key = format!("{prefix}{}", name.replace('.', r"\.").replace(',', r"\,"));
            let is_blank = value == "" || value.as_array().is_some_and(Vec::is_empty);
            match ours.get(name) {
                None => self.unknown.push(key),
                Some(section) if section.is_object() => self.add(&format!("{key}."), value, section),
                Some(_) if is_blank || OLDER_KEYS.split(' ').any(|older| older == key) => {}
                Some(_) => self.now_read.push(key),
            }
        }
    }

    fn of(given: &Value) -> anyhow::Result<Self> {
        let mut ignored = Self::default();
        ignored.add("", given, &serde_saphyr::from_str(OUR_KEYS)?);
        Ok(ignored)
    }

    /// Helm keeps each revision in a Secret, as gzipped JSON in Base64.
    pub async fn read(client: &Client, namespace: &str, release: &str) -> anyhow::Result<Self> {
        let parameters = ListParams::default().labels(&format!("owner=helm,status=deployed,name={release}"));
        let keep = |secret: &Secret| {
            let revision: u64 = secret.labels().get("version")?.parse().ok()?;
            Some((revision, secret.data.as_ref()?.get("release")?.0.clone()))
        };
        let revisions = cluster::list_converted(&Api::namespaced(client.clone(), namespace), parameters, keep).await?;
        let (_, encoded) = revisions.into_iter().max().context("Helm has no Secret of a deployed revision")?;
        let gzipped = BASE64_STANDARD.decode(encoded)?;
        let stored: Value = serde_json::from_reader(GzDecoder::new(&gzipped[..]).take(MAX_RELEASE_BYTES))?;
        // An install that is only a dependency has its values under a key of its own.
        let is_own_release = stored["chart"]["metadata"]["name"] == "nfs-subdir-external-provisioner";
        anyhow::ensure!(is_own_release, "the release is of another chart");
        Self::of(&stored["config"])
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn keys_are_sorted_into_those_that_now_count_and_those_that_nobody_knows() {
        let given = json!({
            "nfs": {"server": "nas", "share": "/srv", "defaultUid": ""}, "tolerations": [{"key": "a"}], "gone": null,
            "storageClass": {"mountOptions": ["soft"], "annotations": {"any.thing": "x"}}, "a.b": 1,
        });
        let ignored = IgnoredValues::of(&given).unwrap();
        assert_eq!(ignored.now_read, ["storageClass.mountOptions"]);
        assert_eq!(ignored.unknown, [r"a\.b", "nfs.share"]);
    }
}
