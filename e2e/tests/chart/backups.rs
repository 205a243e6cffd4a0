//! `backup`, and the second container that it adds.

use e2e::text;
use serde_json::{Value, json};

use crate::rendered::{Rendered, assert_has, template};

const ON: &str = "backup: {repository: ' s3:https://s3.test/$(bucket)', secret: keys, name: ' Home'}";

fn mounts(container: &Value) -> Vec<&str> {
    container["volumeMounts"].as_array().unwrap().iter().map(|mount| text(&mount["mountPath"])).collect()
}

#[test]
fn it_costs_nothing_while_it_is_off() {
    let rendered = Rendered::with("{backup: {image: other}, storageClass: {backupEvery: ''}}");
    assert_eq!(rendered, Rendered::with("{}"));
    assert!(!json!(rendered.0).to_string().to_lowercase().contains("backup"));
}

#[test]
fn only_the_worker_has_the_repository_and_only_the_controller_a_token() {
    let rendered = Rendered::with(&format!(
        "{{{ON}, image: {{tag: v2}}, storageClass: {{backupEvery: daily, backupFrom: Volume}}}}"
    ));
    let [controller, worker] = &rendered.pod()["containers"].as_array().unwrap()[..] else { panic!("two containers") };
    assert_eq!(
        [&worker["image"], &worker["env"][1]["value"]],
        ["registry.test/ours-backup:v2", "s3:https://s3.test/$$(bucket)"]
    );
    assert_eq!(
        [rendered.variables()["BACKUP_NAME"], rendered.variables()["BACKUP_SOCKET"]],
        ["home", text(&worker["env"][0]["value"])]
    );
    assert!(!controller.to_string().contains("s3.test") && worker["readinessProbe"].is_null());
    assert_eq!(mounts(controller), ["/persistentvolumes", "/backup-socket"]);
    assert_eq!(mounts(worker)[2..], ["/backup-secret", "/tmp", "/var/run/secrets/kubernetes.io/serviceaccount"]);
    assert_eq!(
        worker["securityContext"]["capabilities"],
        json!({"drop": ["ALL"], "add": ["SETUID", "SETGID", "KILL", "FOWNER"]})
    );
    assert_eq!(rendered.one("StorageClass")["metadata"]["annotations"]["nfs-provisioner/backupFrom"], "volume");
    assert_eq!(rendered.all("ClusterRole"), Rendered::with("{}").all("ClusterRole"));

    let restricted = Rendered::with(&format!("{{{ON}, podSecurityContext: {{runAsUser: 1000}}}}"));
    assert_eq!(restricted.pod()["containers"][1]["securityContext"]["capabilities"], json!({"drop": ["ALL"]}));
}

#[test]
fn values_that_cannot_work_are_refused_without_repeating_the_url() {
    for (values, words) in [
        ("backup: {repository: 'https://u:hidden@s3.test/b', secret: s, name: home}", "kind of its back end"),
        ("backup: {repository: 'sftp:hidden@host:/b', secret: s, name: home}", "rclone serve restic"),
        ("backup: {repository: 'rest:http://u:hidden@host/', name: home}", "backup.secret"),
        ("backup: {repository: 'rest:http://u:hidden@host/', secret: s}", "backup.name"),
        ("backup: {name: home, secret: s}", "backup.repository is empty"),
        ("storageClass: {backupEvery: 1d}", "nowhere to send backups"),
    ] {
        let refusal = template(values, &[]).refused();
        assert_has(&refusal, &[words]);
        assert!(!refusal.contains("hidden"), "{refusal}");
    }
}
