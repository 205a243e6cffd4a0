//! `quotaAgent`, and the systemd unit that does the same on any other server.

use e2e::{repository, text};
use serde_json::json;

use crate::rendered::{Rendered, assert_has, pod_of, template};

#[test]
fn it_costs_nothing_while_it_is_off() {
    let rendered = Rendered::with("{storageClass: {enforceSize: 'Yes'}, quotaAgent: {nodeName: nas}}");
    assert_eq!(rendered.all("Deployment").len(), 1);
    assert_eq!(rendered.one("StorageClass")["metadata"]["annotations"]["nfs-provisioner/enforceSize"], "true");
    let lifting = Rendered::with("storageClass: {enforceSize: false}");
    assert_eq!(lifting.one("StorageClass")["metadata"]["annotations"]["nfs-provisioner/enforceSize"], "false");
}

#[test]
fn its_pod_has_no_token_is_not_taken_for_the_provisioner_and_has_the_units_capabilities() {
    let rendered =
        Rendered::with("{nfs: {path: /srv/nfs/}, quotaAgent: {enabled: true, nodeName: ' NAS ', ids: 5 - 9}}");
    let deployments = rendered.all("Deployment");
    let [provisioner, agent] = [deployments[0], deployments[1]];
    let pod = pod_of(agent);
    assert_eq!(pod["automountServiceAccountToken"], false);
    assert_eq!(pod["volumes"], json!([{"name": "export", "hostPath": {"path": "/srv/nfs", "type": "Directory"}}]));
    assert_has(&pod["affinity"].to_string(), &[r#"["nas"]"#]);
    assert_has(&pod["containers"][0]["args"].to_string(), &["--ids=5-9"]);
    let labels = &agent["spec"]["template"]["metadata"]["labels"];
    let theirs = provisioner["spec"]["selector"]["matchLabels"].as_object().unwrap();
    assert!(theirs.keys().all(|key| labels[key].is_null()) && labels["app.kubernetes.io/name"] != "nfs-provisioner");

    let added = pod["containers"][0]["securityContext"]["capabilities"]["add"].as_array().unwrap();
    let line = Vec::from_iter(added.iter().map(|name| format!("CAP_{}", text(name)))).join(" ");
    let unit = std::fs::read_to_string(repository().join("deploy/nfs-provisioner-quota@.service")).unwrap();
    assert_has(&unit, &[&format!("\nCapabilityBoundingSet={line}\n")]);
}

#[test]
fn a_mistake_is_refused_by_name() {
    for (values, words) in [
        ("enabled: true", "quotaAgent.nodeName is empty"),
        ("enabled: true, nodeName: nas, path: srv", "quotaAgent.path"),
        ("enabled: true, nodeName: nas, path: /", "quotaAgent.path"),
        ("enabled: true, nodeName: nas, ids: 0-9", "quotaAgent.ids"),
    ] {
        assert_has(&template(&format!("quotaAgent: {{{values}}}"), &[]).refused(), &[words]);
    }
}
