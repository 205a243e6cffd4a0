//! An install with the node plugin. Its own class makes `csi` directories, and a second one makes disks.

use std::sync::LazyLock;

use e2e::{Claim, merged, text};
use serde_json::{Value, json};

use super::{
    APART, API, Export, Install, NODE, SERVER_NAME, StandIn, Tenant, Volume, create_namespace, eventually, kubectl,
    on_guest, on_node, until,
};

/// On XFS, which can clone a file.
pub static PLUGIN: LazyLock<Install> = LazyLock::new(|| {
    let xfs = r#"truncate -s 3G ../plugin.img; mkfs.xfs -q ../plugin.img; mount -o loop ../plugin.img "$PWD""#;
    shared("plugin", Export::new("plugin", xfs, "no_root_squash"))
});
/// On ext4, which cannot.
pub static SQUASHED_PLUGIN: LazyLock<Install> =
    LazyLock::new(|| shared("squashed-plugin", Export::squashed("squashed-plugin")));

/// On the `appliance`, which cannot either.
pub static APPLIANCE_PLUGIN: LazyLock<Install> = LazyLock::new(|| {
    create_namespace("nas-plugin");
    let values = json!({"nfs": {"mountOptions": ["nfsvers=4.1"]}});
    Install::with_plugin("nas-plugin", StandIn::APPLIANCE.export("nas-plugin"), values).with_ready_plugin()
});

fn shared(name: &str, export: Export) -> Install {
    create_namespace(name);
    Install::with_plugin(name, export, json!({"nfs": {"server": SERVER_NAME}})).with_ready_plugin()
}

#[track_caller]
pub fn needs_two_nodes() {
    assert!(std::env::var_os("NODELAB_TWO_NODES").is_some(), "this test needs NODELAB_TWO_NODES=1");
}

impl Install {
    /// In the namespace of its own name. The plugin runs on the first node alone, unless `values` give it tolerations.
    #[track_caller]
    pub fn with_plugin(name: &str, export: Export, values: Value) -> Self {
        let base = json!({
            "nfs": {"mountOptions": ["nfsvers=4.2"]}, "csi": {"enabled": true, "tolerations": []}, "usageInterval": "0",
            "storageClass": {"csi": true},
            "extraStorageClasses": [{"name": format!("{name}-disk"), "csi": true, "volumeType": "disk"}],
        });
        Self::helm(name, name, export, merged(base, &values))
    }

    /// With the plugin on both nodes, and 1 GiB on the server that is apart from them, which is like the `appliance`.
    #[track_caller]
    pub fn on_both_nodes(name: &str) -> Self {
        needs_two_nodes();
        let btrfs = format!(
            r#"truncate -s 1G ../{name}.img; mkfs.btrfs -q ../{name}.img; mount -o loop ../{name}.img "$PWD"; chown 1025:100 "$PWD""#
        );
        let export = Export::on(APART, name, &btrfs, "root_squash,anonuid=1025,anongid=100");
        let values =
            json!({"nfs": {"mountOptions": ["nfsvers=4.1"]}, "csi": {"tolerations": [{"operator": "Exists"}]}});
        Self::with_plugin(name, export, values).with_ready_plugin()
    }

    #[track_caller]
    pub fn with_ready_plugin(self) -> Self {
        self.plugin_on(NODE);
        self.ready()
    }

    pub fn disk_class(&self) -> String {
        format!("{}-disk", self.name)
    }

    pub fn plugin_pods(&self) -> Vec<Value> {
        API.list(&format!(
            "/api/v1/namespaces/{}/pods?labelSelector=app.kubernetes.io/name=nfs-provisioner-node",
            self.namespace
        ))
    }

    /// The plugin's pod on a node, once it is ready.
    #[track_caller]
    pub fn plugin_on(&self, node: &str) -> Value {
        let is_ready = |pod: &Value| {
            pod["spec"]["nodeName"] == node
                && pod["status"]["containerStatuses"][0]["ready"] == true
                && pod["metadata"]["deletionTimestamp"].is_null()
        };
        eventually(&format!("the plugin on {node} to be ready"), || self.plugin_pods().into_iter().find(is_ready))
    }

    #[track_caller]
    pub fn plugin_process(&self, node: &str) -> String {
        let pod = self.plugin_on(node);
        let container = text(&pod["status"]["containerStatuses"][0]["containerID"]).replace("containerd://", "");
        on_guest(node, &format!("ctr -n k8s.io task list | grep ^{container} | tr -s ' ' | cut -d' ' -f2"))
    }

    /// Replaces the plugin's pod, as an upgrade does.
    #[track_caller]
    pub fn restart_plugin(&self, node: &str) {
        let old = self.plugin_on(node);
        API.delete(&format!("/api/v1/namespaces/{}/pods/{}", self.namespace, text(&old["metadata"]["name"])));
        assert_ne!(self.plugin_on(node)["metadata"]["uid"], old["metadata"]["uid"]);
    }

    /// For an install of one test, whose pods have ended. Its probes would slow the other tests.
    pub fn remove_plugin(&self) {
        kubectl(&["delete", "daemonsets", "--all", "-n", &self.namespace]).ok();
    }

    /// The locks on a disk's image that the server itself holds. A lock that a client keeps to itself is on another device.
    pub fn locks_on(&self, volume: &Volume) -> Vec<String> {
        let locks = self.export.run(&format!(
            r#"grep " $(printf %02x:%02x:%d $(stat -c '%Hd %Ld %i' {}/disk.img)) " /proc/locks || true"#,
            volume.path
        ));
        locks.lines().map(String::from).collect()
    }

    #[track_caller]
    pub fn await_detached(&self, volume: &Volume) {
        until("the disk to be detached", || self.locks_on(volume).is_empty());
    }

    /// Waits until the server has no lock on the disk, and then says whether `fsck` finds it clean.
    #[track_caller]
    pub fn assert_detached_and_clean(&self, volume: &Volume) {
        let image = format!("{}/disk.img", volume.path);
        self.await_detached(volume);
        println!("{}", self.export.run(&format!("e2fsck -fn {image} 2>&1 | tail -3")));
    }
}

impl Tenant {
    #[track_caller]
    pub fn block_disk(&self, name: &str, class: &str, size: &str) -> Volume {
        self.bound(&self.disk_claim(name, class, size, json!({"spec": {"volumeMode": "Block"}})).name)
    }

    /// A ReadWriteOnce claim of this size, changed by a merge patch.
    #[track_caller]
    pub fn disk_claim(&self, name: &str, class: &str, size: &str, patch: Value) -> Claim {
        let spec = json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}});
        self.claim_with(name, class, merged(spec, &patch))
    }

    #[track_caller]
    pub fn disk(&self, name: &str, class: &str, size: &str) -> Volume {
        self.bound(&self.disk_claim(name, class, size, json!({})).name)
    }
}

impl Volume {
    pub fn is_disk(&self) -> bool {
        self.pv["spec"]["csi"]["volumeAttributes"]["volumeType"] == "disk"
    }

    /// Asks for this size, and waits until the claim has it and says nothing more of resizing.
    #[track_caller]
    pub fn grow_to(&self, size: &str) {
        API.patch(&self.claim.api_path(), &json!({"spec": {"resources": {"requests": {"storage": size}}}}));
        until("the claim to have grown", || {
            let status = API.get(&self.claim.api_path()).unwrap_or_default()["status"].take();
            status["capacity"]["storage"] == size
                && status["conditions"].is_null()
                && status["allocatedResourceStatuses"].is_null()
        });
    }

    /// The number of its mounts on the first node that are for pods.
    pub fn pod_mounts(&self) -> usize {
        on_node(&format!("grep '/kubernetes.io~csi/{}/mount ' /proc/self/mountinfo || true", self.claim.pv_name()))
            .lines()
            .count()
    }
}

/// Gives the pod's last volume to its container as the device `/dev/raw`.
pub fn last_as_device(spec: &mut Value) {
    let container = &mut spec["containers"][0];
    let name = container["volumeMounts"].as_array_mut().unwrap().pop().unwrap()["name"].take();
    container["volumeDevices"] = json!([{"name": name, "devicePath": "/dev/raw"}]);
}
