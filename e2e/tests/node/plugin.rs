//! Directories that the node plugin mounts.

use e2e::text;
use serde_json::{Value, json};

use crate::lab::*;

pub fn in_group(gid: u32) -> Value {
    json!({"securityContext": {"fsGroup": gid}})
}

#[test]
fn a_directory_gets_the_pods_group_without_a_walk_and_an_ephemeral_one_goes_with_its_pod() {
    let tenant = Tenant::new("fs-group");
    let class = tenant.class(&PLUGIN, json!({"mountPermissions": "0700", "onDelete": "delete"}));
    let volume = tenant.volume("data", &class);
    volume.run("mkdir old; touch old/file");
    let below = || volume.run("stat -c '%u:%g %a %z' old old/file");
    let before = below();
    let pod = tenant.pod_changed("writer", 1000, &["data", "scratch"], |spec| {
        spec["securityContext"]["fsGroup"] = 5000.into();
        let claim = json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
        spec["volumes"][1] = json!({"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}});
    });
    pod.run("echo hello >/data/note; echo brief >/scratch/note").ok();
    assert_eq!(volume.run("stat -c '%u:%g %a' . note"), "0:5000 2770\n1000:5000 644");
    assert_eq!(below(), before);
    let scratch = tenant.bound("writer-scratch");
    assert_eq!(scratch.run("cat note"), "brief");
    assert_eq!(volume.pod_mounts(), 1);

    pod.end();
    assert_eq!(volume.pod_mounts(), 0);
    scratch.gone();
    assert_eq!(PLUGIN.export.names_with("writer-scratch"), [""; 0]);
    assert_eq!(volume.run("cat note"), "hello");
}

#[test]
#[ignore = "slow"]
fn read_write_once_serves_two_pods_of_a_node_and_read_write_once_pod_one_after_another() {
    let tenant = Tenant::new("access-modes");
    let claims = ["directory", "disk", "sole-directory", "sole-disk"];
    let classes = [PLUGIN.name.clone(), PLUGIN.disk_class()];
    for (claim, class) in claims.iter().zip(classes.iter().cycle()) {
        let mode = if claim.starts_with("sole") { "ReadWriteOncePod" } else { "ReadWriteOnce" };
        tenant.disk_claim(claim, class, "32Mi", json!({"spec": {"accessModes": [mode]}}));
        tenant.bound(claim);
    }
    let first = tenant.pod("first", 1000, &claims);
    first.run(&format!("for at in {}; do echo $at >/$at/note; done", claims.join(" "))).ok();
    let beside = tenant.pod("beside", 1000, &claims[..2]);
    assert_eq!(beside.run("cat /directory/note /disk/note").ok(), "directory\ndisk\n");
    first.end();
    let next = tenant.pod("next", 1000, &claims[2..]);
    assert_eq!(next.run("cat /sole-directory/note /sole-disk/note").ok(), "sole-directory\nsole-disk\n");
}

#[test]
#[ignore = "slow"]
fn helm_test_mounts_a_directory_and_a_disk_through_the_plugin() {
    let _tenant = Tenant::new("plugin-helm-test");
    helm(&["test", &PLUGIN.name, "--namespace", &PLUGIN.namespace, "--timeout=6m"]).ok();
    let log = kubectl(&["logs", "-n", &PLUGIN.namespace, "daemonset/plugin-node"]).ok();
    assert!(log.lines().any(|line| line.contains("attached a disk") && line.contains("plugin-test")), "{log}");
}

#[test]
#[ignore = "slow"]
fn under_root_squash_the_group_is_given_as_the_owner_and_a_refusal_is_an_event() {
    let tenant = Tenant::new("fs-group-refused");
    let [private, roots] = ["private", "roots"].map(|name| tenant.volume(name, &SQUASHED_PLUGIN.name));
    private.run("chown 999:999 .; chmod 700 .");
    roots.run("chown 0:0 .");
    let pod = tenant.pod_with("writer", 1000, &["private", "roots"], in_group(5000));
    event(&pod.uid(), "FailedMount", &["fsGroup 5000", "root_squash", "starts"]);
    pod.run("touch /private/note /roots/note").ok();
    assert_eq!([private, roots].map(|volume| volume.run("stat -c '%u:%g %a' .")), ["999:5000 2770", "0:0 777"]);
}

#[test]
#[ignore = "slow"]
fn kubelet_has_the_metrics_of_a_directory_and_of_a_disk() {
    let tenant = Tenant::alone("volume-metrics");
    // The lab's kubelet is spared these statistics, and evicts nothing, for all other tests.
    on_node(&format!(
        "cp /etc/kubelet.yaml /run; sed -i '/^localStorage\\|^volumeStats/d' /etc/kubelet.yaml
         printf 'volumeStatsAggPeriod: 20s\\nevictionHard: {{memory.available: 1Mi}}\\nimageGCHighThresholdPercent: 100\\n' >>/etc/kubelet.yaml
         {RESTART_KUBELET}"
    ));
    let _restore = Repair(format!("mv /run/kubelet.yaml /etc; {RESTART_KUBELET}").leak());
    until("kubelet to answer", || {
        API.request("GET", &format!("/api/v1/nodes/{NODE}/proxy/healthz"), None).status == 200
    });
    tenant.volume("directory", &PLUGIN.name);
    tenant.disk("disk", &PLUGIN.disk_class(), "64Mi");
    tenant.pod("writer", 1000, &["directory", "disk"]).run("head -c 8388608 /dev/zero >/disk/file; sync").ok();
    let mebibytes = |series: &str, claim: &str| {
        let metrics = API.request("GET", &format!("/api/v1/nodes/{NODE}/proxy/metrics"), None).ok();
        let start = format!(
            r#"kubelet_volume_stats_{series}_bytes{{namespace="{}",persistentvolumeclaim="{claim}"}} "#,
            tenant.name
        );
        text(&metrics)
            .lines()
            .find_map(|line| Some((line.strip_prefix(&start)?.parse::<f64>().ok()? / 1048576.0) as u64))
    };
    until("the disk's usage", || mebibytes("used", "disk") == Some(8));
    assert!((48..=64).contains(&mebibytes("capacity", "disk").unwrap()));
    let export = eventually("the directory's capacity", || mebibytes("capacity", "directory"));
    assert!(export.abs_diff(PLUGIN.export.size_of(".")) <= 1, "{export} MiB");
}

#[test]
#[ignore = "slow"]
fn the_plugin_mounts_nothing_but_its_own_export() {
    let tenant = Tenant::new("other-export");
    let other = Export::open("other-export");
    let attributes = json!({"server": SERVER_NAME, "share": other.path, "volumeType": "directory"});
    tenant.static_volume("data", &PLUGIN, attributes);
    let pod = tenant.pod("reader", 1000, &["data"]);
    event(&pod.uid(), "FailedMount", &["outside this install's export"]);
    assert_eq!(on_node(&format!("grep -c ':{} ' /proc/self/mountinfo || true", other.path)), "0");
    pod.end();
}

impl Tenant {
    /// A claim on a PV that an administrator has written for the plugin.
    pub fn static_volume(&self, name: &str, install: &Install, attributes: Value) {
        let pv = format!("{}-{name}", self.name);
        API.create(&json!({
            "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": pv},
            "spec": {
                "accessModes": ["ReadWriteMany"], "capacity": {"storage": "1Gi"},
                "csi": {"driver": install.class()["provisioner"], "volumeHandle": pv, "volumeAttributes": attributes},
            },
        }));
        self.claim_with(name, "", json!({"spec": {"volumeName": pv}}));
    }
}
