//! A claim's size stops a pod's writes, on XFS and ext4, through NFS 3 and 4.2.

use serde_json::{Value, json};

use crate::lab::*;

fn requesting(size: &str) -> Value {
    json!({"spec": {"resources": {"requests": {"storage": size}}}})
}

/// The provisioner itself mounts with `version`. The classes NAME and NAME-v3 have 4.2 and 3.
fn install(tenant: &Tenant, export: Export, version: &str, agent: Value) -> Install {
    let named = |version, name: String| json!({"name": name, "enforceSize": true, "mountOptions": [format!("nfsvers={version}")]});
    let values = json!({
        "nfs": {"mountOptions": [format!("nfsvers={version}")]}, "quotaAgent": agent,
        "storageClass": named("4.2", tenant.name.clone()),
        "extraStorageClasses": [named("3", format!("{}-v3", tenant.name))],
    });
    tenant.install(export, values).ready()
}

fn a_pod_is_stopped_at_its_limit(tenant: &Tenant, install: &Install, error: &str) -> Volume {
    for (name, class) in [("v4", ""), ("v3", "-v3"), ("neighbour", "")] {
        let size = if name == "neighbour" { "100Mi" } else { "20Mi" };
        tenant.claim_with(name, &format!("{}{class}", tenant.name), requesting(size));
    }
    let pod = tenant.pod("writer", 1000, &["v4", "v3", "neighbour"]);
    for name in ["v4", "v3"] {
        let volume = tenant.bound(name);
        let size = || pod.run(&format!("df -k /{name} | tail -1 | awk '{{print $(NF-4)}}'")).ok();
        assert_eq!(size().trim(), (20 << 10).to_string());
        let fill = |file: &str| pod.run(&format!("dd if=/dev/zero of=/{name}/{file} bs=1M count=25 conv=fsync"));
        let refusal = fill("first").refused();
        assert!(refusal.contains(error), "{refusal}");
        let held: u64 = volume.run("sync -f .; du -sk . | cut -f1").parse().unwrap();
        assert!((17 << 10..=20 << 10).contains(&held), "{held} KiB");
        pod.run(&format!("dd if=/dev/zero of=/neighbour/{name} bs=1M count=25 conv=fsync")).ok();
        println!(
            "{}, {name}: stopped at {held} KiB by \"{error}\", and the neighbour has written 25 MiB.",
            tenant.name
        );

        API.patch(&volume.claim.api_path(), &requesting("50Mi"));
        until("the resize", || API.get(&volume.claim.api_path()).unwrap()["status"]["capacity"]["storage"] == "50Mi");
        assert_eq!(size().trim(), (50 << 10).to_string());
        fill("second").ok();
    }
    assert_eq!(pod.object()["status"]["containerStatuses"][0]["restartCount"], 0);
    let listed: Value = install.command(&["volumes", "-n", &tenant.name, "-o", "json"]).json();
    let neighbour = &listed[0];
    assert_eq!((&neighbour["limit"]["enforced"], &neighbour["usedInodes"]), (&json!(true), &json!(3)), "{listed:#}");
    assert!((49 << 20..=51 << 20).contains(&neighbour["usedBytes"].as_u64().unwrap()), "{listed:#}");
    pod.delete();
    until("the pod to be gone", || pod.object().is_null());
    tenant.bound("v4")
}

#[test]
fn on_xfs_with_the_charts_agent() {
    let tenant = Tenant::new("limits-xfs");
    let install =
        install(&tenant, Export::on_disk("limits-xfs", XFS), "4.2", json!({"enabled": true, "nodeName": "node1"}));
    let export = &install.export;
    let volume = a_pod_is_stopped_at_its_limit(&tenant, &install, "No space left on device");

    let snapshot = install.snapshot(&volume.claim);
    let from = json!({"spec": {"dataSource": {"kind": "PersistentVolumeClaim", "name": "v4"}}});
    tenant.claim_with("clone", &install.name, e2e::merged(requesting("60Mi"), &from));
    let clone = tenant.bound("clone");
    volume.run("rm first");
    install.order(&["restore", "v4", "-n", &tenant.name, "--from", &snapshot, "--only", "first", "--yes"]);
    assert!(volume.run("du -sm first | cut -f1").parse::<u64>().unwrap() >= 17);
    install.order(&["restore", "v4", "-n", &tenant.name, "--from", &snapshot, "--yes"]);
    for (volume, size) in [(&clone, 60), (&volume, 50)] {
        assert_eq!(export.size_of(&volume.path), size);
        assert!(volume.run("dd if=/dev/zero of=third bs=1M count=25 conv=fsync 2>&1 || true").contains("No space"));
    }

    // It is full, and can still be renamed.
    clone.reclaim();
    assert_eq!(export.size_of(&clone.archive()), 60);
    let from = json!({"metadata": {"annotations": {"nfs-provisioner/restore-from": "clone"}}});
    tenant.claim_with("back", &install.name, e2e::merged(requesting("70Mi"), &from));
    let back = tenant.bound("back");
    assert_eq!((export.size_of(&back.path), export.limits().len()), (70, 5));
    back.reclaim();
    let archives: Value =
        serde_json::from_str(&install.order(&["archives", "-n", &tenant.name, "-o", "json"])).unwrap();
    archives
        .as_array()
        .unwrap()
        .iter()
        .for_each(|row| drop(install.order(&["archives", "delete", e2e::text(&row["id"]), "--yes"])));
    until("the ids of both archives to be freed", || export.limits().len() == 3);
}

#[test]
#[ignore = "slow"]
fn on_ext4_with_the_agent_on_the_server() {
    let tenant = Tenant::new("limits-ext4");
    let export = Export::on_disk("limits-ext4", EXT4);
    let agent = export.start_agent("");
    let install = install(&tenant, export.clone(), "3", json!({}));
    let early = tenant.claim_with("waiting", &install.name, requesting("20Mi"));
    event(&early.uid, "ProvisioningFailed", &["does not limit what root writes", "root_squash"]);
    assert!(tenant.volume_of("waiting").is_none());

    // What the provisioner has made so far is root's.
    export.run(r"find . \( -name .nfs-provisioner -o -name wishes \) -exec chown -R 65534:65534 {} +");
    export.squash_root();
    tenant.bound("waiting");
    let root = tenant.pod("root", 0, &["waiting"]);
    assert!(
        root.run("dd if=/dev/zero of=/waiting/file bs=1M count=25 conv=fsync").refused().contains("quota exceeded")
    );
    let volume = a_pod_is_stopped_at_its_limit(&tenant, &install, "Disk quota exceeded");

    drop(agent);
    let as_tenant = |script: &str| volume.run(&format!("setpriv --reuid=1000 sh -c '{script}' 2>&1 || true"));
    assert!(as_tenant("dd if=/dev/zero of=third bs=1M count=25 conv=fsync").contains("Disk quota exceeded"));
    assert!(as_tenant("rm first second third; seq 6000 | xargs touch 2>&1 | tail -1").contains("Disk quota exceeded"));
    assert_eq!(volume.run("ls | wc -l"), "5776");
}

/// The server forgets a file that is replaced there, even while a client reads it.
#[test]
#[ignore = "slow"]
fn a_status_that_is_replaced_while_it_is_read_fails_nothing() {
    let tenant = Tenant::new("limits-busy");
    let export = Export::on_disk("limits-busy", XFS);
    let _agent = export.start_agent("");
    let install = install(&tenant, export.clone(), "3", json!({}));
    tenant.claim_with("data", &install.name, requesting("20Mi"));
    tenant.bound("data");

    // Each new copy of the wish makes the agent write a new status.
    let busy = export.run(
        r#"wish=$(echo .nfs-provisioner-quotas/wishes/*)
        (while true; do cp $wish copy; mv copy $wish; done) </dev/null >/dev/null 2>&1 & echo $!"#,
    );
    let list = || workstation(&["volumes", "-o", "json", "--provisioner-name", &install.provisioner()]);
    let listings: Vec<_> = (0..60).map(|_| list()).collect();
    on_node(&format!("kill {busy}"));
    for listing in listings {
        assert_eq!(listing.json()[0]["limit"]["enforced"], true);
    }
}
