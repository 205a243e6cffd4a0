//! What a node makes of a disk's mount options, its modes, and the state of its ext4.

use serde_json::json;

use crate::lab::*;

#[test]
#[ignore = "slow"]
fn mount_options_reach_the_ext4_and_a_block_disk_and_systemd_learns_of_the_network() {
    let tenant = Tenant::new("disk-options");
    let class = json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": tenant.name},
        "provisioner": PLUGIN.class()["provisioner"], "parameters": {"volumeType": "disk"},
        "mountOptions": ["nfsvers=4.1", "noexec,nosuid", "noatime"],
    });
    API.create(&class);
    let (files, raw) = (tenant.disk("files", &tenant.name, "16Mi"), tenant.block_disk("raw", &tenant.name, "16Mi"));
    let pod = tenant.pod_changed("user", 0, &["files", "raw"], last_as_device);
    assert!(pod.run("echo true >/files/script; chmod +x /files/script; /files/script").refused().contains("denied"));
    assert!(pod.run("grep ' /files ' /proc/mounts").ok().contains("rw,nosuid,nodev,noexec,noatime"));
    assert!(on_node(&format!("grep {} /proc/mounts", raw.path)).contains("vers=4.1"));
    let mount = pod.mount_of(&files);
    until("libmount to show _netdev", || on_node(&format!("findmnt --mtab -no OPTIONS {mount}")).contains("_netdev"));
    pod.end();
    until("its table to be tidy", || !on_node("cat /run/mount/utab").contains(&mount));
}

#[test]
#[ignore = "slow"]
fn an_ext4_that_has_seen_an_error_is_checked_and_then_grows_or_is_refused() {
    let tenant = Tenant::new("disk-checked");
    let [flagged, broken] = ["flagged", "broken"].map(|name| tenant.disk(name, &PLUGIN.disk_class(), "16Mi"));
    let make = "mv disk.new disk.img; mkfs.ext4 -qb 4096 disk.img 8M; debugfs -wf - disk.img >/dev/null 2>&1 <<<$'rmdir lost+found\\nmkdir kept\\nssv state 3";
    flagged.run(&format!("{make}'"));
    broken.run(&format!("{make}\\nunlink kept'"));
    let pod = tenant.pod("reader", 1000, &["flagged"]);
    assert_eq!(pod.run("ls /flagged; [ $(stat -f -c %b /flagged) -gt 2048 ]").ok(), "kept\n");
    let refused = tenant.pod("refused", 1000, &["broken"]);
    event(&refused.uid(), "FailedMount", &["never formatted", "RUN fsck MANUALLY"]);
}

#[test]
#[ignore = "slow"]
fn the_disk_of_a_provisioner_that_is_not_root_is_closed_to_others() {
    let tenant = Tenant::new("disk-private");
    let export = Export::new(&tenant.name, "chown 1234:1234 .", "root_squash");
    let values = json!({"podSecurityContext": {"runAsUser": 1234, "runAsGroup": 1234}});
    let install = Install::with_plugin(&tenant.name, export, values).with_ready_plugin();
    let volume = tenant.disk("data", &install.disk_class(), "16Mi");
    let pod = tenant.pod("writer", 1000, &["data"]);
    pod.run("echo rows >/data/table").ok();
    let snapshot = install.snapshot_path(&volume.claim, &install.snapshot(&volume.claim));
    let seen = volume.run(&format!(
        "stat -c '%u %a' . disk.img {snapshot}/disk.img; debugfs -R 'cat table' {snapshot}/disk.img 2>/dev/null"
    ));
    assert_eq!(seen, "1234 700\n1234 600\n1234 600\nrows");
    pod.end();
    volume.reclaim();
    install.remove_plugin();
}
