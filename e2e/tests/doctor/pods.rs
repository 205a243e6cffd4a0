//! Pods that cannot start, mount or write.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use e2e::{text, until};
use serde_json::{Value, json};

use crate::fixture::DoctorFixture;

const NO_HELPER: &str = "mount: /var/lib/kubelet/pods/x: bad option; for several filesystems (e.g. nfs, cifs) you \
                         might need a /sbin/mount.<type> helper program.";

pub fn failed_mount(fixture: &DoctorFixture, pod: &Value, message: &str) {
    let metadata = &pod["metadata"];
    fixture.env.api.create(&json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"generateName": "mount-", "namespace": fixture.env.id},
        "type": "Warning", "reason": "FailedMount", "message": message,
        "involvedObject": {"kind": "Pod", "namespace": fixture.env.id, "name": metadata["name"], "uid": metadata["uid"]},
    }));
}

pub fn mount_output(volume: &str, source: &str, output: &str) -> String {
    format!(
        "MountVolume.SetUp failed for volume \"{volume}\" : mount failed: exit status 32\nMounting command: mount\n\
         Mounting arguments: -t nfs 127.0.0.1:{source} /var/lib/kubelet/pods/x\nOutput: {output}\n"
    )
}

fn container(name: &str, status: Value) -> Value {
    let base = json!({"name": name, "image": "unused", "imageID": "", "ready": false, "restartCount": 0});
    json!({"containerStatuses": [e2e::merged(base, &status)]})
}

#[test]
fn a_provisioner_that_never_started_says_why() {
    let fixture = DoctorFixture::new();
    let pod = fixture.pod();
    let with = |status| {
        fixture.set_status(&pod, container("nfs-provisioner", status));
        fixture.outside(&[])
    };
    with(json!({"state": {"waiting": {"reason": "ImagePullBackOff"}}}))
        .fault("not-running", &["cannot pull registry.test/ours"]);
    let ended = json!({"terminated": {"exitCode": 2, "message": "first\nerror: LEASE_DURATION is wrong\n"}});
    with(json!({"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": ended}))
        .fault("not-running", &["status 2: error: LEASE_DURATION is wrong"]);

    failed_mount(&fixture, &pod, &mount_output("root", &fixture.env.export.server_path, NO_HELPER));
    failed_mount(&fixture, &pod, "Unable to attach or mount volumes: timed out waiting for the condition");
    let report = with(json!({"state": {"waiting": {"reason": "ContainerCreating"}}}));
    report.only(&["mount-helper", "no-leader"]).fault("mount-helper", &["nfs-common"]);
}

#[test]
fn a_pod_that_pod_security_refuses_is_named() {
    let fixture = DoctorFixture::new();
    let env = &fixture.env;
    let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    env.api.patch(&format!("/api/v1/namespaces/{}", env.id), &restricted);
    until("the pod to be refused", || {
        env.api.delete(&format!("/api/v1/namespaces/{}/pods", env.id));
        env.api.get(&fixture.deployment_path()).unwrap()["status"].to_string().contains("ReplicaFailure")
    });
    fixture.outside(&[]).fault("not-running", &["PodSecurity", "runAsNonRoot: true"]);
}

#[test]
fn each_failure_to_mount_a_volume_is_named() {
    let (fixture, _controller) = DoctorFixture::running();
    let volume = fixture.env.bound(&fixture.env.claim("data"));
    let cases = [
        ("mount-helper", NO_HELPER),
        ("nfs-version", "mount.nfs: Protocol not supported"),
        ("not-exported", "mount.nfs: access denied by server while mounting 127.0.0.1:/srv"),
        ("server-unreachable", "mount.nfs: Failed to resolve server nas: Name or service not known"),
        (
            "directory-missing",
            "mount.nfs: mounting 127.0.0.1:/srv failed, reason given by server: No such file or directory",
        ),
        ("mount-failed", "mount.nfs: something new"),
    ];
    for (check, output) in cases {
        let pod = fixture.pod_using("data", check, json!({}));
        failed_mount(&fixture, &pod, &mount_output(&volume.name, text(&volume.pv["spec"]["nfs"]["path"]), output));
    }
    let unrelated = fixture.pod_using("data", "unrelated", json!({}));
    failed_mount(&fixture, &unrelated, "MountVolume.SetUp failed for volume \"config\" : configmap \"x\" not found");
    let recovered = fixture.pod_using("data", "recovered", json!({}));
    failed_mount(&fixture, &recovered, &mount_output(&volume.name, "/", NO_HELPER));
    fixture.set_status(&recovered, json!({"phase": "Running"}));

    let report = fixture.outside(&[&fixture.key("data")]);
    assert_eq!(report.findings.len(), cases.len(), "{report:#?}");
    for (check, output) in cases {
        report.fault(check, &[&format!("Pod {}", fixture.key(check)), output]);
    }
}

#[test]
fn a_mode_that_shuts_out_the_pods_user_is_a_fault_and_fs_group_does_not_help() {
    let (fixture, _controller) = DoctorFixture::running();
    let env = &fixture.env;
    let key = fixture.key("data");
    let mode = json!({"metadata": {"annotations": {"k8s-sigs.io/nfs-directory-mode": "0770"}}});
    let directory = env.export.path(&env.bound(&env.claim_with("data", mode)).path);
    let group = directory.metadata().unwrap().gid();
    let user = |name, context| fixture.pod_using("data", name, json!({"securityContext": context}));
    user("stranger", json!({"runAsUser": 4001, "runAsGroup": 4001}));
    user("database", json!({"runAsUser": 4002, "fsGroup": 4002}));
    user("member", json!({"runAsUser": 4003, "supplementalGroups": [group]}));
    let reader = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data", "readOnly": true}}]);
    fixture.pod_using("data", "reader", json!({"securityContext": {"runAsUser": 4004}, "volumes": reader}));

    let report = fixture.mounted(&[&key]);
    assert_eq!(report.findings.len(), 2, "{report:#?}");
    report.fault("pod-permissions", &["/stranger", "uid 4001 may not write", "mode 0770", "chown 4001:4001"]);
    report.fault("fs-group", &["/database", "fsGroup 4002"]);

    let outside = fixture.outside(&[&key]);
    outside.warning("pod-permissions", &["/stranger", "was made with"]);
    assert!(outside.skipped.contains("the directory was not seen"), "{outside:?}");
    fixture.inside(&[&key, "--user", "4001:4001"]).only(&["pod-permissions"]);

    fs::set_permissions(&directory, Permissions::from_mode(0o777)).unwrap();
    fixture.mounted(&[&key]).only(&[]);
}

#[test]
fn a_crashing_pod_that_counts_on_fs_group_is_warned_even_where_it_may_write() {
    let (fixture, _controller) = DoctorFixture::running();
    fixture.env.bound(&fixture.env.claim("data"));
    let pod = fixture.pod_using("data", "database", json!({"securityContext": {"runAsUser": 4002, "fsGroup": 4002}}));
    fixture.outside(&[]).only(&[]);
    fixture.set_status(&pod, container("app", json!({"restartCount": 3})));
    fixture.outside(&[]).only(&["fs-group"]).warning("fs-group", &["does not own", "nfs-directory-uid"]);
}

#[test]
fn a_former_export_that_does_not_mount_is_named_as_the_cause() {
    let fixture = DoctorFixture::on(e2e::Cluster::shared(), json!({"nfs": {"former": {"path": "/srv/dead"}}}));
    failed_mount(&fixture, &fixture.pod(), &mount_output("former", "/srv/dead", "mount.nfs: Connection timed out"));
    fixture.outside(&[]).fault("former-mount", &["127.0.0.1:/srv/dead", "nfs.former.mounted"]);
}
