//! Disks on one node.

use e2e::text;
use serde_json::{Value, json};

use crate::lab::*;
use crate::plugin::in_group;

fn template(name: &str, class: &str, mode: &str) -> Value {
    let resources = json!({"requests": {"storage": "32Mi"}});
    json!({"metadata": {"name": name}, "spec": {
        "storageClassName": class, "accessModes": ["ReadWriteOnce"], "volumeMode": mode, "resources": resources,
    }})
}

fn clone_of(source: &str) -> Value {
    json!({"spec": {"dataSource": {"kind": "PersistentVolumeClaim", "name": source}}})
}

fn mebibytes(pod: &Pod, path: &str) -> u64 {
    pod.run(&format!("echo $(($(stat -f -c '%b * %S' {path}) >> 20))")).ok().trim().parse().unwrap()
}

#[test]
fn a_block_and_a_filesystem_claim_keep_their_size_grow_in_use_and_outlast_their_pod() {
    let tenant = Tenant::new("stateful-disks");
    let class = PLUGIN.disk_class();
    let mut spec = pod_spec(0, &["files"]);
    spec["containers"][0]["volumeDevices"] = json!([{"name": "raw", "devicePath": "/dev/raw"}]);
    let labels = json!({"app": "db"});
    API.create(&json!({
        "apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db", "namespace": tenant.name},
        "spec": {
            "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec},
            "volumeClaimTemplates": [template("files", &class, "Filesystem"), template("raw", &class, "Block")],
        },
    }));
    let pod = tenant.pod_named("db-0");
    let write =
        "ls -A /files; echo rows >/files/table; echo label | dd of=/dev/raw 2>/dev/null; blockdev --getsize64 /dev/raw";
    assert_eq!(pod.run(write).ok(), "33554432\n");
    let fill = "dd if=/dev/zero of=/files/big bs=1M count=40";
    assert!(pod.run(fill).refused().contains("No space"));
    let [files, raw] = ["files-db-0", "raw-db-0"].map(|name| tenant.bound(name));
    for volume in [&files, &raw] {
        assert_eq!(volume.run("ls; [ $(($(stat -c '%b * %B' disk.img))) -ge 33554432 ]"), "disk.img");
    }

    assert_eq!(on_node("cat /sys/block/loop*/loop/dio | sort -u"), "0", "a loop device is not buffered");

    API.patch(&raw.claim.api_path(), &json!({"spec": {"resources": {"requests": {"storage": "64Mi"}}}}));
    files.grow_to("96Mi");
    raw.grow_to("64Mi");
    assert_eq!(pod.run(&format!("{fill} 2>/dev/null; blockdev --getsize64 /dev/raw")).ok(), "67108864\n");

    pod.end();
    assert_eq!(pod.run("cat /files/table; head -c6 /dev/raw").ok(), "rows\nlabel\n");
    tenant.kubectl(&["delete", "statefulset", "db"]).ok();
    PLUGIN.assert_detached_and_clean(&files);
    PLUGIN.await_detached(&raw);
    assert_eq!(raw.run("head -1 disk.img"), "label");
}

#[test]
#[ignore = "slow"]
fn an_attached_disk_is_cloned_and_snapshotted_in_one_call_and_restored_in_place() {
    let tenant = Tenant::new("disk-copies");
    let class = PLUGIN.disk_class();
    let volume = tenant.disk("data-db-0", &class, "32Mi");
    tenant.stateful_set("db", 1, "data", &class);
    let pod = tenant.pod_named("db-0");
    pod.run("echo first >/data/rows; sync").ok();
    let id = PLUGIN.snapshot(&volume.claim);
    tenant.bound(&tenant.disk_claim("copy", &class, "96Mi", clone_of("data-db-0")).name);
    pod.run("echo second >/data/rows").ok();
    let reader = tenant.pod("reader", 1000, &["copy"]);
    assert_eq!(reader.run("cat /copy/rows").ok(), "first\n");
    assert!(mebibytes(&reader, "/copy") > 64);

    PLUGIN.order(&["restore", "data-db-0", "-n", &tenant.name, "--from", &id, "--restart", "--yes"]);
    assert_eq!(pod.run("cat /data/rows").ok(), "first\n");
    assert_ne!(tenant.bound("data-db-0").pv["spec"]["csi"]["volumeHandle"], volume.pv["spec"]["csi"]["volumeHandle"]);
    let replaced = "e2fsck -fn archived-disk-copies-*/disk.img >&2; debugfs -R 'cat rows' archived-disk-copies-*/disk.img 2>/dev/null";
    assert_eq!(PLUGIN.export.run(replaced), "second");
}

#[test]
#[ignore = "slow"]
fn on_a_squashing_server_that_cannot_clone_owners_apply_and_a_disk_in_use_is_cloned() {
    let tenant = Tenant::new("disk-squashed");
    let install = &*SQUASHED_PLUGIN;
    // The provisioner can write in this folder only as its owner, and a node never acts as one.
    install.export.run("install -d -m755 -o 33 -g 33 team");
    let parameters =
        json!({"volumeType": "disk", "uid": "999", "mountPermissions": "0750", "pathPattern": "team/${.PVC.name}"});
    let class = tenant.class(install, parameters);
    let volume = tenant.disk("data", &class, "32Mi");
    let pod = tenant.pod_with("writer", 1000, &["data"], in_group(5000));
    assert_eq!(
        pod.run("echo rows >/data/table; stat -c '%u:%g %a' /data /data/table").ok(),
        "999:5000 2770\n1000:5000 644\n"
    );

    tenant.bound(&tenant.disk_claim("copy", &class, "32Mi", clone_of("data")).name);
    assert_eq!(tenant.pod("reader", 999, &["copy"]).run("cat /copy/table").ok(), "rows\n");
    pod.end();
    install.assert_detached_and_clean(&volume);

    // The controller has just read the image, on this very node. The next lock must still be the server's.
    install.snapshot(&volume.claim);
    tenant.pod("again", 999, &["data"]).run("true").ok();
    assert!(!install.locks_on(&volume).is_empty());
}

/// Rule 19.
#[test]
fn a_node_holds_the_lock_at_the_server_while_a_disk_is_attached() {
    let tenant = Tenant::new("disk-locked");
    let class = PLUGIN.disk_class();
    let files = tenant.disk("files", &class, "16Mi");
    let raw = tenant.block_disk("raw", &class, "16Mi");
    // The first pod's filesystem is locked as `disk.new`, and the second pod's as `disk.img`.
    for name in ["first", "second"] {
        let pod = tenant.pod_changed(name, 0, &["files", "raw"], last_as_device);
        pod.run("echo rows >>/files/table; sync /files/table").ok();
        for volume in [&files, &raw] {
            let locks = PLUGIN.locks_on(volume);
            let is_exclusive = |lock: &String| lock.contains("ADVISORY  WRITE") && lock.ends_with(" 0 EOF");
            assert!(locks.iter().any(is_exclusive), "the server has no lock on {}: {locks:?}", volume.claim.name);
        }
        pod.end();
        PLUGIN.await_detached(&files);
        PLUGIN.await_detached(&raw);
    }
}

/// Rule 20.
#[test]
fn an_image_that_is_damaged_or_looks_blank_is_reported_and_never_formatted() {
    let tenant = Tenant::new("disk-damaged");
    let cases = [
        ("foreign", "cp disk.new disk.img; echo precious | dd of=disk.img conv=notrunc status=none"),
        ("blank", "mv disk.new disk.img"),
        (
            "headless",
            "mv disk.new disk.img; mkfs.ext4 -q disk.img; dd if=/dev/zero of=disk.img count=8 conv=notrunc status=none",
        ),
    ];
    let disks = cases.map(|(name, damage)| {
        let volume = tenant.disk(name, &PLUGIN.disk_class(), "16Mi");
        let before = volume.run(&format!("{damage}; cksum disk.*"));
        (volume, before)
    });
    let assert_untouched = || {
        for (volume, before) in &disks {
            assert_eq!(&volume.run("cksum disk.*"), before, "the {} image has been written", volume.claim.name);
        }
    };
    let pod = tenant.pod("reader", 1000, &cases.map(|(name, _)| name));
    for (volume, _) in &disks {
        let words = [&format!("{}/disk.img", volume.path), "never formatted"];
        until(&format!("an event with {words:?}"), || {
            assert_untouched();
            find_event(&pod.uid(), "FailedMount", &words).is_some()
        });
    }
    pod.end();
    assert_untouched();
}

#[test]
#[ignore = "slow"]
fn a_node_attaches_nothing_through_a_mount_that_cannot_fence() {
    let tenant = Tenant::alone("disk-unfenced");
    let volume = tenant.disk("data", &PLUGIN.disk_class(), "16Mi");
    let refused = |name: &str, option: &str, words: &str| {
        API.patch(&volume.api_path(), &json!({"spec": {"mountOptions": [option]}}));
        let pod = tenant.pod(name, 1000, &["data"]);
        event(&pod.uid(), "FailedMount", &[words, "second node"]);
        let advice =
            workstation(&["doctor", &format!("{}/data", tenant.name), "--provisioner-name", &PLUGIN.provisioner()])
                .stdout;
        assert!(advice.contains("could not keep a second node"), "{advice}");
        pod.end();
    };
    refused("old", "nfsvers=3", "nfsvers=3");
    let _restore = Repair("echo N >/sys/module/nfs/parameters/recover_lost_locks");
    on_node("echo Y >/sys/module/nfs/parameters/recover_lost_locks");
    refused("recovering", "hard", "recover_lost_locks");
    assert_eq!(volume.run("ls"), "disk.new");
}

#[test]
#[ignore = "slow"]
fn a_disk_in_use_moves_with_all_that_its_pod_has_written() {
    let tenant = Tenant::new("disk-move");
    let mut install = Install::with_plugin(&tenant.name, Export::open("disk-move-old"), json!({})).with_ready_plugin();
    let old = tenant.disk("data-db-0", &install.disk_class(), "32Mi");
    tenant.stateful_set("db", 1, "data", &install.disk_class());
    let pod = tenant.pod_named("db-0");
    pod.run("echo before >/data/rows").ok();
    install.change_export(Export::open("disk-move-new"));
    tenant.kubectl(&["rollout", "status", &format!("daemonset/{}-node", tenant.name), "--timeout=6m"]).ok();
    pod.run("echo unsynced >>/data/rows").ok();
    install.order(&["move", "-n", &tenant.name, "--restart", "--yes"]);
    assert_eq!(pod.run("echo after >>/data/rows; cat /data/rows").ok(), "before\nunsynced\nafter\n");
    let new = tenant.bound("data-db-0");
    assert_eq!(text(&new.pv["spec"]["csi"]["volumeAttributes"]["share"]), install.export.path);
    tenant.kubectl(&["delete", "statefulset", "db"]).ok();
    install.assert_detached_and_clean(&new);
    let rows = |volume: &Volume| volume.run("debugfs -R 'cat rows' disk.img 2>/dev/null");
    assert_eq!([rows(&old), rows(&new)], ["before\nunsynced", "before\nunsynced\nafter"]);
    install.remove_plugin();
}

/// A pod of PostgreSQL as uid 999, with its data in the claim. It is ready for `psql -h /tmp postgres`.
pub fn postgresql(tenant: &Tenant, name: &str, claim: &str) -> Pod {
    let start = format!(
        "export PGDATA=/{claim}/pg; [ -e $PGDATA/PG_VERSION ] || initdb --no-sync; exec postgres -k /tmp -c listen_addresses= -c jit=off"
    );
    let pod = tenant.pod_changed(name, 999, &[claim], |spec| {
        spec["securityContext"]["fsGroup"] = 999.into();
        spec["containers"][0]["image"] = "localhost/postgresql:lab".into();
        spec["containers"][0]["command"] = json!(["sh", "-ec", start]);
    });
    until("PostgreSQL to answer", || pod.run("pg_isready -h /tmp || true").ok().contains("accepting"));
    pod
}

#[test]
#[ignore = "slow, and needs NODELAB_POSTGRESQL=1"]
fn postgresql_runs_as_uid_999_on_a_squashing_server() {
    let tenant = Tenant::alone("disk-postgresql");
    let volume = tenant.disk("data", &SQUASHED_PLUGIN.disk_class(), "256Mi");
    let first = postgresql(&tenant, "first", "data");
    first.run("psql -h /tmp postgres -c 'create table kept as select generate_series(1, 1000) as number'").ok();
    first.end();
    let second = postgresql(&tenant, "second", "data");
    let seen = second.run("psql -h /tmp postgres -Atc 'select count(*) from kept'; stat -c '%u %a' /data/pg").ok();
    assert_eq!(seen.replace("2700", "700"), "1000\n999 700\n");
    second.end();
    SQUASHED_PLUGIN.assert_detached_and_clean(&volume);
}
