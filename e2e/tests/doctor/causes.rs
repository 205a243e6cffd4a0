//! One cause comes first, with its effects beneath it, and what could not be checked is said plainly.

use e2e::{Cluster, Launch, parse_yaml, path_of, text, until};
use serde_json::{Value, json};

use crate::fixture::{DoctorFixture, Report};

fn title(finding: &Value) -> String {
    format!("{}: {}", text(&finding["check"]), text(&finding["object"]))
}

/// Asserts that the JSON and the text both have one fault of this check first, and all else as its effects.
#[track_caller]
fn one_cause(fixture: &DoctorFixture, launch: &Launch, arguments: &[&str], check: &str) -> Report {
    let arguments = [&["-n", &fixture.env.id], arguments].concat();
    let report = fixture.doctor(launch, &arguments);
    let (cause, effects) = report.findings.split_first().expect("a finding");
    assert!(cause["check"] == check && cause["severity"] == "fault" && cause["effectOf"].is_null(), "{report:#?}");
    assert!(effects.iter().all(|effect| effect["effectOf"] == title(cause)), "{report:#?}");

    let printed = launch.clone().args(&["doctor"]).run(&arguments).stdout;
    let (_, beneath) = printed.split_once(&format!("FAULT {}", title(cause))).expect(&printed);
    assert!(printed.matches("FAULT").count() == 1 && printed.contains("1 fault "), "{printed}");
    assert!(effects.iter().all(|effect| beneath.contains(&format!("  {}", title(effect)))), "{printed}");
    report
}

fn fail_to_mount(fixture: &DoctorFixture, output: &str) {
    let metadata = &fixture.pod()["metadata"];
    fixture.env.api.create(&json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"generateName": "mount-", "namespace": fixture.env.id},
        "type": "Warning", "reason": "FailedMount", "message": format!("mount failed: exit status 32\nOutput: {output}"),
        "involvedObject": {"kind": "Pod", "namespace": fixture.env.id, "name": metadata["name"], "uid": metadata["uid"]},
    }));
}

fn run_container(fixture: &DoctorFixture, ready: bool) {
    let container = json!({
        "name": "nfs-provisioner", "image": "unused", "imageID": "", "ready": ready, "restartCount": 0,
        "state": {"running": {}},
    });
    fixture.set_status(&fixture.pod(), json!({"phase": "Running", "containerStatuses": [container]}));
}

#[test]
fn a_mistyped_path_explains_the_pod_the_lease_and_the_claims() {
    let fixture = DoctorFixture::on(Cluster::shared(), json!({"nfs": {"path": "/srv/exprot"}}));
    fixture.env.claim("data");
    fail_to_mount(&fixture, "mount.nfs: mounting failed, reason given by server: No such file or directory");
    for arguments in [&[][..], &["data"]] {
        let report = one_cause(&fixture, &fixture.workstation(), arguments, "not-exported");
        report.fault("not-exported", &["/srv/exprot", &fixture.env.export.server_path, "nfs.path"]);
        report.fault("no-leader", &[]);
        assert_eq!(report.findings[0]["cause"].to_string().matches(&fixture.env.export.server_path).count(), 1);
    }
}

#[test]
fn a_server_that_denies_access_may_lack_alldirs() {
    let fixture = DoctorFixture::new();
    fail_to_mount(&fixture, "mount.nfs: access denied by server while mounting");
    one_cause(&fixture, &fixture.workstation(), &[], "not-exported").fault("not-exported", &["-alldirs"]);
}

#[test]
fn a_missing_right_explains_the_replica_the_lease_and_the_claims() {
    let fixture = DoctorFixture::new();
    let env = &fixture.env;
    env.api.delete(&path_of(env.rbac.iter().find(|object| object["kind"] == "RoleBinding").unwrap()));
    until("the right to be gone", || fixture.outside(&[]).findings.iter().any(|it| it["check"] == "missing-access"));
    env.claim("data");
    run_container(&fixture, false);
    for arguments in [&[][..], &["data"]] {
        let report = one_cause(&fixture, &fixture.workstation(), arguments, "missing-access");
        report.fault("missing-access", &["leases"]);
        report.fault("not-ready", &[]);
        report.fault("no-leader", &[]);
    }
}

#[test]
fn a_mistyped_class_is_not_buried_under_a_broken_install_however_the_claim_is_named() {
    let fixture = DoctorFixture::new();
    let _other = DoctorFixture::new();
    let env = &fixture.env;
    env.claim_with("data", json!({"spec": {"storageClassName": format!("{}x", env.id)}}));
    let bare = fixture.workstation().without("PROVISIONER_NAME");
    let report = one_cause(&fixture, &bare, &["data"], "class-missing");
    report.only(&["class-missing"]).fault("class-missing", &[&fixture.key("data")]);

    let key = fixture.key("data");
    for arguments in [&[&*key][..], &["data", "--namespace", &env.id], &["-n", "default", &key]] {
        let printed = bare.clone().args(&["doctor", "-o", "yaml"]).run(arguments);
        assert!(!printed.success && !printed.stdout.starts_with('{'), "{printed:?}");
        assert_eq!(parse_yaml(&printed.stdout)[0]["findings"], json!(report.findings));
    }
    fixture.outside(&["-n", "default", "data"]).fault("claim-missing", &["default/data"]);
}

#[test]
fn volumes_on_the_former_server_are_counted_and_each_is_an_effect() {
    let fixture = DoctorFixture::new();
    let env = &fixture.env;
    let controller = env.controller().env("NFS_SERVER", "localhost").start();
    let volumes = ["one", "two"].map(|name| env.bound(&env.claim(name)));
    controller.terminate();
    let _controller = fixture.start();
    env.bound(&env.claim("new"));

    let report = one_cause(&fixture, &fixture.workstation(), &[], "volume-server");
    assert_eq!(report.fault("volume-server", &["2 volumes", "localhost", "nfs.serverAliases"]), &report.findings[0]);
    assert_eq!(report.findings.len(), 3, "{report:#?}");
    for volume in &volumes {
        report.fault("volume-server", &[&format!("PersistentVolume {}", volume.name), "nfs.serverAliases"]);
    }
    assert_eq!(one_cause(&fixture, &fixture.workstation(), &["one"], "volume-server").findings.len(), 1);
}

#[test]
fn a_caller_who_may_list_but_not_exec_is_told_so() {
    let (fixture, _controller) = DoctorFixture::running();
    let env = &fixture.env;
    run_container(&fixture, true);
    let rbac = "rbac.authorization.k8s.io";
    let name = format!("{}-reader", env.id);
    env.create(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": env.id}}));
    let resources = "deployments pods events leases storageclasses persistentvolumes persistentvolumeclaims";
    let resources: Vec<_> = resources.split(' ').collect();
    env.create(&json!({
        "apiVersion": format!("{rbac}/v1"), "kind": "ClusterRole", "metadata": {"name": name},
        "rules": [{"apiGroups": ["*"], "resources": resources, "verbs": ["get", "list"]}],
    }));
    env.create(&json!({
        "apiVersion": format!("{rbac}/v1"), "kind": "ClusterRoleBinding", "metadata": {"name": name},
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": env.id}],
    }));
    let kubeconfig = env.cluster.kubeconfig_with(&env.api.url, &env.cluster.token(&env.id, &name), "default");
    let reader = fixture.workstation().env("KUBECONFIG", kubeconfig);
    until("the role to take effect", || reader.run(&["doctor", "-n", &env.id]).stdout.contains("Deployment "));

    let report = fixture.doctor(&reader, &["-n", &env.id]);
    let pod = fixture.pod();
    for word in ["pods/exec", text(&pod["metadata"]["name"])] {
        assert!(report.only(&[]).skipped.contains(word), "{report:#?}");
    }
}

#[test]
fn a_claims_own_mistake_is_no_effect_of_a_server_that_does_not_answer() {
    let fixture = DoctorFixture::new();
    fail_to_mount(&fixture, "mount.nfs: Connection timed out");
    fixture.env.claim_with("block", json!({"spec": {"volumeMode": "Block"}}));
    let report = fixture.outside(&["-n", &fixture.env.id]);
    assert_eq!(report.fault("no-leader", &[])["effectOf"], title(report.fault("server-unreachable", &[])));
    assert!(report.fault("claim-refused", &["Block"])["effectOf"].is_null(), "{report:#?}");
}
