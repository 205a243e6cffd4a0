//! `csi`, and the classes that choose the node plugin.

use e2e::{TestEnv, text};
use serde_json::json;

use crate::release::Release;
use crate::rendered::{Rendered, assert_has, name_of, pod_of, template, variables_of};

#[test]
fn it_costs_nothing_while_it_is_off() {
    let rendered = Rendered::with("csi: {driverName: nfs.example.com}");
    assert_eq!(rendered, Rendered::with("{}"));
    let all = json!(rendered.0).to_string();
    assert!(["DaemonSet", "CSI", "snapshot.storage", "hostPath"].iter().all(|word| !all.contains(word)), "{all}");
}

#[test]
fn its_one_container_has_no_token_and_knows_both_exports() {
    let rendered = Rendered::with(
        "{csi: {enabled: 'Yes', kubeletDir: ' /var/lib/k0s/kubelet/ '}, nfs: {former: {server: old.test}}, image: {tag: v2},
          extraStorageClasses: [{name: disks, csi: on, volumeType: ' Disk', thin: true}]}",
    );
    let driver = rendered.one("CSIDriver");
    assert_eq!(
        [&driver["metadata"]["name"], &driver["spec"]["volumeLifecycleModes"]],
        [&json!("r.nfs-provisioner.csi"), &json!(["Persistent"])]
    );
    let plugin = rendered.one("DaemonSet");
    let pod = pod_of(plugin);
    assert_eq!(
        json!([pod["automountServiceAccountToken"], pod["hostNetwork"], pod["dnsPolicy"]]),
        json!([false, true, "Default"])
    );
    assert_eq!(pod["containers"].as_array().unwrap().len(), 1);
    assert_eq!(pod["containers"][0]["image"], "registry.test/ours-node:v2");
    let mut variables = variables_of(plugin);
    assert_eq!(variables.remove("KUBELET_DIR"), Some("/var/lib/k0s/kubelet"));
    assert!(variables.iter().all(|(name, value)| rendered.variables()[name] == *value), "{variables:?}");
    assert_eq!(variables["ACT_AS_OWNER"], "true");
    assert_eq!([variables["FORMER_NFS_SERVER"], variables["CSI_DRIVER_NAME"]], ["old.test", "r.nfs-provisioner.csi"]);

    let classes = rendered.all("StorageClass");
    assert_eq!(
        [&classes[0]["provisioner"], &classes[1]["provisioner"]],
        ["cluster.local/r-nfs-provisioner", "r.nfs-provisioner.csi"]
    );
    assert_eq!(
        [&classes[1]["parameters"]["volumeType"], &classes[1]["metadata"]["annotations"]["nfs-provisioner/thin"]],
        ["disk", "true"]
    );
}

#[test]
fn it_and_the_quota_agent_have_accounts_of_their_own_that_nothing_is_bound_to() {
    let rendered = Rendered::with(
        "{csi: {enabled: true}, quotaAgent: {enabled: true, nodeName: a}, serviceAccount: {name: mine}}",
    );
    let accounts: Vec<_> = rendered.all("ServiceAccount").into_iter().map(name_of).collect();
    let pods = [rendered.one("DaemonSet"), rendered.all("Deployment")[1], rendered.all("Deployment")[0]].map(pod_of);
    assert_eq!(accounts, pods.map(|pod| text(&pod["serviceAccountName"])));
    assert_eq!(accounts, ["r-nfs-provisioner-node", "r-nfs-provisioner-quota-agent", "mine"]);
    for binding in ["RoleBinding", "ClusterRoleBinding"] {
        let subjects = json!([{"kind": "ServiceAccount", "name": "mine", "namespace": "storage"}]);
        assert_eq!(rendered.one(binding)["subjects"], subjects);
    }
}

#[test]
fn a_mistake_is_refused_by_name() {
    let digest = format!("csi: {{enabled: true}}, image: {{digest: {}}}", "a".repeat(64));
    for (values, words) in [
        ("storageClass: {csi: true}", "csi.enabled=true"),
        ("csi: {enabled: true}, storageClass: {volumeType: disk}", "storageClass.csi=true"),
        ("csi: {enabled: true}, storageClass: {csi: true, volumeType: block}", "directory, disk"),
        (
            "csi: {enabled: true}, storageClass: {csi: true, volumeType: disk}, nfs: {mountOptions: [nfsvers=3]}",
            "second node",
        ),
        ("csi: {enabled: true, driverName: example.com/nfs}", "csi.driverName"),
        ("csi: {enabled: true, driverName: nfs}, provisionerAliases: [nfs]", "a name of its own"),
        ("csi: {enabled: true, kubeletDir: kubelet}", "csi.kubeletDir"),
        (&digest, "csi.image"),
    ] {
        assert_has(&template(&format!("{{{values}}}"), &[]).refused(), &[words]);
    }
}

#[test]
fn an_upgrade_neither_drops_a_driver_that_has_volumes_nor_changes_a_classs_type() {
    let env = TestEnv::new();
    let release = Release::new(&env);
    release.install("csi.enabled=true,storageClass.csi=true").ok();
    let driver = release.class()["provisioner"].take();
    let root = &release.root_volume()["spec"]["nfs"];
    let attributes = json!({"server": root["server"], "share": root["path"], "subDir": "data"});
    let source = json!({"driver": driver, "volumeHandle": "handle", "volumeAttributes": attributes});
    let pv = env.pv_with(&env.id, "", json!({"spec": {"csi": source}}));
    for (values, words) in [
        ("csi.enabled=false,storageClass.create=false", "could no longer be mounted"),
        ("csi.enabled=true,csi.driverName=other.test,storageClass.create=false", "could no longer be mounted"),
        ("csi.enabled=true,storageClass.csi=true,nfs.server=localhost", "nfs.former"),
        ("csi.enabled=true,storageClass.csi=true,storageClass.volumeType=disk", "storageClass.volumeType would change"),
    ] {
        assert_has(&release.upgrade(values, &[]).refused(), &[words]);
    }
    release
        .upgrade("csi.enabled=true,storageClass.csi=true,nfs.server=localhost,nfs.former.server=127.0.0.1", &[])
        .ok();
    assert_has(
        &release
            .upgrade("csi.enabled=true,storageClass.csi=true,nfs.server=localhost,nfs.former.server=", &[])
            .refused(),
        &["nfs.former"],
    );
    env.api.delete(&e2e::path_of(&pv));
    e2e::until("the PV to be gone", || env.pv(&env.id).is_none());
    release.upgrade("csi.enabled=false,storageClass.create=false", &[]).ok();
}
