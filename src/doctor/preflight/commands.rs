//! The commands that put this provisioner in the older one's place. `docs/migrating.md` explains them.

use kube::ResourceExt;
use serde_json::json;

use super::incumbent::Incumbent;
use crate::{
    doctor::install::Workload,
    model::{
        settings::values::{Expected, clean},
        text::{cut, shell_word},
    },
};

const OLDER_CHART: &str = "nfs-subdir-external-provisioner";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const MAX_RELEASE_BYTES: usize = 53;

/// What to install.
pub struct Target {
    pub chart: String,
    pub image: Option<Image>,
}

#[derive(Clone)]
pub struct Image {
    repository: String,
    /// Empty beside a digest.
    tag: String,
}

impl Image {
    pub fn parse(text: &str) -> Result<Self, Expected> {
        let text = clean(text);
        let (repository, tag) = match text.rsplit_once(':') {
            _ if text.contains('@') => (text, ""),
            Some((repository, tag)) if !tag.contains('/') => (repository, tag),
            _ => (text, VERSION),
        };
        let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-._/:@".contains(c));
        let is_valid = is_plain && !text.contains("//") && !repository.is_empty() && !text.ends_with([':', '/']);
        let image = Self { repository: repository.into(), tag: tag.into() };
        is_valid.then_some(image).ok_or("an image, such as registry.example.com/nfs-provisioner:0.1.0")
    }
}

impl Target {
    pub fn image_values(&self) -> [(&str, &str); 2] {
        let given = self.image.as_ref().map(|image| (&*image.repository, &*image.tag));
        let (repository, tag) = given.unwrap_or(("REGISTRY/nfs-provisioner", VERSION));
        [("image.repository", repository), ("image.tag", tag)]
    }

    pub fn placeholder_note(&self) -> Option<String> {
        self.image.is_none().then(|| "Put your registry in the place of REGISTRY, or run preflight with --image".into())
    }
}

pub fn retain(pv: &str) -> String {
    format!(r#"kubectl patch pv {pv} -p '{{"spec":{{"persistentVolumeReclaimPolicy":"Retain"}}}}'"#)
}

fn set_strings(values: &[(&str, &str)]) -> String {
    let pairs = values.iter().map(|(key, value)| format!("{key}={}", value.replace('\\', r"\\").replace(',', r"\,")));
    format!("--set-string {}", shell_word(&pairs.collect::<Vec<_>>().join(",")))
}

/// The commands, and notes on them.
pub fn upgrade(incumbent: &Incumbent, mount_options: &[String], target: &Target) -> (Vec<String>, Vec<String>) {
    let Incumbent { workload, install, .. } = *incumbent;
    let label = |key| workload.deployment.labels().get(key);
    let is_of_chart = label("chart").or(label("helm.sh/chart")).is_some_and(|chart| chart.starts_with(OLDER_CHART));
    let selector = workload.selector();
    let Some(name) = selector.get("app").filter(|_| is_of_chart) else {
        let note = "When you are satisfied, delete the older Deployment and its RBAC, but not the class";
        return (install_beside(incumbent, mount_options, target), vec![note.into()]);
    };
    // The chart refuses a stored Recycle even after its PV was patched, and two pods without an election.
    let mut values = vec![("nameOverride", &**name), ("nfs.reclaimPolicy", "Retain")];
    values.extend((!install.elects && may_overlap(workload)).then_some(("leaderElection.enabled", "true")));
    values.extend(target.image_values());
    let values = set_strings(&values);

    let Some(release) = workload.release() else {
        let note = format!(
            "Helm does not manage this install. Where it is rendered, change the chart and add the values of {values}"
        );
        return (Vec::new(), vec![note]);
    };
    let release = shell_word(release);
    let unknown = incumbent.values.iter().flatten().flat_map(|values| &values.unknown);
    let values = unknown.fold(values, |values, key| format!("{values} --set {}", shell_word(&format!("{key}=null"))));
    let chart = shell_word(&target.chart);
    let namespace = workload.namespace();
    let notes = [
        format!(
            "First see that `helm list --namespace {namespace}` shows the chart {OLDER_CHART} for {release}. If that is \
             only a dependency of yours, change the dependency instead: this command would remove the rest of the release"
        ),
        "If Helm 4 reports a conflict, as after `kubectl scale`, add --force-conflicts".into(),
    ];
    (
        vec![format!("helm upgrade {release} {chart} --namespace {namespace} --reset-then-reuse-values {values}")],
        notes.into(),
    )
}

fn may_overlap(workload: &Workload) -> bool {
    let strategy = workload.deployment.spec.as_ref().and_then(|spec| spec.strategy.as_ref()?.type_.as_deref());
    workload.replicas() > 1 || strategy != Some("Recreate")
}

/// For plain manifests: the class stays, and a new release takes its provisioner's name.
fn install_beside(incumbent: &Incumbent, mount_options: &[String], target: &Target) -> Vec<String> {
    let Incumbent { workload, install, .. } = *incumbent;
    let namespace = workload.namespace();
    // The names of the release's cluster-wide objects come from this one.
    let release = if incumbent.workloads.len() == 1 && workload.name() != "nfs-provisioner" {
        "nfs-provisioner".into()
    } else {
        let unique = format!("{namespace}-{}", workload.name());
        cut(&unique, MAX_RELEASE_BYTES).trim_end_matches(['-', '.']).to_owned()
    };
    let export = [
        ("storageClass.provisionerName", &*install.identity.provisioner),
        ("nfs.server", &install.exports().default().address.server),
        ("nfs.path", &install.exports().default().address.path),
    ];
    let strings = set_strings(&[&export[..], &target.image_values()].concat());
    // Who the pod runs as decides what it may do on the export, and where it runs whether it may mount it.
    let carried = [
        ("nfs.mountOptions", json!(mount_options)),
        ("podSecurityContext", json!(workload.pod.security_context)),
        ("securityContext", json!(workload.container.security_context)),
        ("imagePullSecrets", json!(workload.pod.image_pull_secrets)),
        ("nodeSelector", json!(workload.pod.node_selector)),
        ("tolerations", json!(workload.pod.tolerations)),
    ];
    let carried = carried.iter().filter(|(_, value)| ![json!(null), json!([]), json!({})].contains(value));
    let carried: String =
        carried.map(|(key, value)| format!(" --set-json {}", shell_word(&format!("{key}={value}")))).collect();
    let chart = shell_word(&target.chart);
    vec![
        format!("{} --replicas=0", workload.kubectl("scale")),
        format!(
            "helm install {release} {chart} --namespace {namespace} --set storageClass.create=false {strings}{carried}"
        ),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_divided_at_its_tag_and_not_at_its_port() {
        let parts = |text| Image::parse(text).map(|image| format!("{} {}", image.repository, image.tag));
        assert_eq!(parts(" host:5000/ours:1.10").unwrap(), "host:5000/ours 1.10");
        assert_eq!(parts("host:5000/ours").unwrap(), format!("host:5000/ours {VERSION}"));
        assert_eq!(parts("ours@sha256:ab").unwrap(), "ours@sha256:ab ");
        for text in ["ours:", ":1", "https://host/ours", "a b", "ours,x=y"] {
            assert!(parts(text).is_err(), "{text}");
        }
    }
}
