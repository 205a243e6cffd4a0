//! Looking inside a snapshot, and reading one in place, on the `appliance`.

use std::fs;

use e2e::scratch_dir;
use serde_json::{Value, json};

use crate::lab::*;

const PLANT: &str = r#"mkdir -m700 private; echo old >private/note; echo odd >"private/$(printf 'a b\n\351')"
    echo top >top; chown -R 1000:1000 .; chmod 600 private/*"#;

/// A class with these mount options, of the same provisioner as `model`.
fn class_like(tenant: &Tenant, model: &str, options: &[&str]) -> String {
    let model = API.get(&format!("/apis/storage.k8s.io/v1/storageclasses/{model}")).unwrap();
    let name = format!("{}-{}", tenant.name, fastrand::u32(..));
    API.create(&json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name},
        "provisioner": model["provisioner"], "mountOptions": options,
    }));
    name
}

fn reader(tenant: &Tenant, name: &str, class: &str) -> Value {
    let annotations = json!({"nfs-provisioner/restore-from": "data@latest"});
    tenant.claim_with(
        name,
        class,
        json!({"metadata": {"annotations": annotations}, "spec": {"accessModes": ["ReadOnlyMany"]}}),
    );
    tenant.bound(name).pv
}

/// The pod owns the files, and does not ask for a read-only mount.
#[track_caller]
fn assert_only_reads(pod: &Pod, claim: &str) {
    assert_eq!(pod.run(&format!("cat /{claim}/private/note")).ok().trim(), "old");
    for write in ["echo new >>private/note", "touch new", "rm top", "chmod 777 private"] {
        let refusal = pod.run(&format!("cd /{claim}; {write}")).refused();
        assert!(refusal.contains("Read-only file system"), "{claim}, {write}: {refusal}");
    }
}

#[test]
fn yesterdays_file_is_listed_fetched_put_back_and_read_in_place() {
    let (tenant, install) = (Tenant::new("yesterday"), &*APPLIANCE);
    let volume = tenant.volume("data", &install.name);
    volume.run(PLANT);
    let id = install.snapshot(&volume.claim);
    reader(&tenant, "reader", &class_like(&tenant, &install.name, &["rw"]));
    let pod = tenant.pod("app", 1000, &["data", "reader"]);
    pod.run("echo new >/data/private/note; rm /data/private/a*").ok();
    assert_only_reads(&pod, "reader");

    assert!(install.order(&["ls", &id, "private"]).contains(r"a b\n\xe9"));
    let copy = scratch_dir("workstation").join("private");
    install.order(&["cp", &format!("{id}:private"), copy.to_str().unwrap()]);
    assert_eq!((fs::read_to_string(copy.join("note")).unwrap(), copy.read_dir().unwrap().count()), ("old\n".into(), 2));
    for path in ["private/note", "private"] {
        install.order(&["restore", "data", "-n", &tenant.name, "--from", &id, "--only", path, "--yes"]);
    }
    let restored = format!("private/note.restored-{id} private.restored-{id}");
    assert_eq!(volume.run(&format!("stat -c '%u:%g %a' {restored}; ls -A | wc -l")), "1000:1000 600\n1000:1000 700\n3");
    assert_eq!(
        pod.run(&format!("cd /data; cat private/note private/note.restored-{id} private.restored-{id}/a*")).ok(),
        "new\nold\nodd\n"
    );
}

#[test]
#[ignore = "slow"]
fn no_pod_writes_through_a_read_only_claim_of_either_kind_before_or_after_a_move() {
    let tenant = Tenant::new("read-only");
    let [first, second] = ["read-only", "read-only-new"].map(|name| StandIn::APPLIANCE.export(name));
    let extra = json!({"name": "new", "server": second.server, "path": second.path});
    // Nodes come as another user than such a provisioner, whose folder of snapshots is private.
    first.run("chmod 777 .");
    second.run("chmod 777 .");
    let security = json!({"runAsUser": 1000, "runAsGroup": 1000});
    let values = json!({"nfs": {"mountOptions": []}, "storageClass": {"csi": false}, "extraExports": [extra], "podSecurityContext": security});
    let install = Install::with_plugin(&tenant.name, first, values).with_ready_plugin();
    let volume = tenant.volume("data", &install.name);
    volume.run(PLANT);
    install.snapshot(&volume.claim);
    for (name, model) in [("nfs", install.name.clone()), ("csi", install.disk_class())] {
        assert!(reader(&tenant, name, &class_like(&tenant, &model, &["rw", "nfsvers=4.1"]))["spec"][name].is_object());
    }
    let only_reads = |name: &str| {
        let pod = tenant.pod_with(name, 1000, &["nfs", "csi"], json!({"securityContext": {"fsGroup": 5000}}));
        ["nfs", "csi"].iter().for_each(|claim| assert_only_reads(&pod, claim));
        pod.end();
    };
    only_reads("before");
    install.order(&["move", "-n", &tenant.name, "--to", "new", "--yes"]);
    assert!(["nfs", "csi"].iter().all(|claim| tenant.bound(claim).path.starts_with(&second.path)));
    only_reads("after");
}
