//! Disks whose server has restarted and forgotten its clients.

use std::time::Instant;

use e2e::{merged, text};
use serde_json::{Value, json};

use crate::fencing::{Writer, assert_whole};
use crate::lab::*;

const FORGET_CLIENTS: &str = "rpc.nfsd 0; pkill -x nfsdcld; sleep 1; rm -rf /var/lib/nfs/nfsdcld/*
    setsid nfsdcld </dev/null >/dev/null 2>&1; sleep 1; rpc.nfsd";
/// Each logs a number once it has been synced, starts from the last that the disk has, and exits on an error.
const COUNT_IN_A_FILE: &str = r#"touch /data/count; number=$(tail -1 /data/count); echo found ${number:=0}
    while :; do number=$((number + 1)); echo $number >>/data/count; sync /data/count; echo synced $number; sleep 3; done"#;
const COUNT_ON_A_DEVICE: &str = r#"number=$(dd if=/dev/raw bs=4k count=1 iflag=direct status=none | tr -d '\0'); echo found ${number:=0}
    while :; do number=$((number + 1)); echo $number | dd of=/dev/raw bs=4k conv=sync,fsync status=none; echo synced $number; sleep 3; done"#;

/// A workload of one pod on the first node, with the claim of its own name at `/data`.
fn deploy(tenant: &Tenant, kind: &str, name: &str, script: &str, change: impl FnOnce(&mut Value)) {
    let volumes = json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]});
    let mut spec = merged(pod_spec(0, &["data"]), &volumes);
    spec["containers"][0]["command"] = json!(["sh", "-ec", script]);
    change(&mut spec);
    let labels = json!({"app": name});
    API.create(&json!({
        "apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name, "namespace": tenant.name},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}},
    }));
}

/// The numbers that follow `word` in the log of the workload's present container, or of the one before.
fn logged(tenant: &Tenant, name: &str, word: &str, is_previous: bool) -> Vec<u64> {
    let log =
        tenant.kubectl(&["logs", "-l", &format!("app={name}"), "--tail=-1", &format!("--previous={is_previous}")]);
    log.stdout.lines().filter_map(|line| line.strip_prefix(word)?.trim().parse().ok()).collect()
}

fn pod_of(tenant: &Tenant, name: &str) -> Value {
    eventually("one pod", || {
        let mut pods = API.list(&format!("/api/v1/namespaces/{}/pods?labelSelector=app={name}", tenant.name));
        pods.pop().filter(|_| pods.is_empty())
    })
}

fn restarts(tenant: &Tenant, name: &str) -> u64 {
    pod_of(tenant, name)["status"]["containerStatuses"][0]["restartCount"].as_u64().unwrap_or(0)
}

/// The server forgets its clients, and each workload goes on from all that it had synced.
#[track_caller]
fn all_come_back(tenant: &Tenant, names: &[&str], forget: impl FnOnce()) {
    let state = |name: &&str| {
        let synced = eventually("it to write", || logged(tenant, name, "synced", false).pop());
        (synced, restarts(tenant, name), pod_of(tenant, name)["metadata"]["uid"].take())
    };
    let before = Vec::from_iter(names.iter().map(state));
    forget();
    let start = Instant::now();
    for (name, (synced, restarted, uid)) in names.iter().zip(before) {
        until(&format!("{name} to write again"), || {
            restarts(tenant, name) > restarted && logged(tenant, name, "synced", false).len() > 1
        });
        let found = logged(tenant, name, "found", false)[0];
        println!(
            "{name} writes again after {:.0?} and {} restarts",
            start.elapsed(),
            restarts(tenant, name) - restarted
        );
        assert!(found >= synced, "{name} had synced {synced}, and finds {found}");
        assert_eq!(pod_of(tenant, name)["metadata"]["uid"], uid);
    }
}

#[track_caller]
fn assert_nothing_is_left(tenant: &Tenant, install: &Install, volumes: &[&Volume]) {
    tenant.kubectl(&["delete", "deployments,statefulsets", "-l", "!release", "--cascade=foreground"]).ok();
    volumes.iter().for_each(|volume| install.await_detached(volume));
    until("the node to have no mount of the disks", || {
        on_node(&format!("grep -c '{}/.* /var/lib/kubelet/plugins/' /proc/mounts || true", install.export.path)) == "0"
    });
}

#[test]
fn a_disk_heals_on_the_appliance() {
    let tenant = Tenant::alone("heal");
    let install = &*APPLIANCE_PLUGIN;
    let volume = tenant.disk("files", &install.disk_class(), "16Mi");
    deploy(&tenant, "Deployment", "files", COUNT_IN_A_FILE, |_| {});
    let expire = "nsenter --target $(cat /run/stand-ins/appliance/pid) --mount --net \
        sh -c 'for client in /proc/fs/nfsd/clients/*; do echo expire >$client/ctl; done'";
    all_come_back(&tenant, &["files"], || drop(on_node(expire)));
    tenant.kubectl(&["delete", "deployment", "files"]).ok();
    install.assert_detached_and_clean(&volume);
}

#[test]
#[ignore = "needs two nodes"]
fn after_a_server_has_forgotten_its_clients_pods_run_again_or_are_named() {
    let tenant = Tenant::alone("healing");
    let install = Install::on_both_nodes(&tenant.name);
    let class = install.disk_class();
    let [files, part, stuck] = ["files", "part", "stuck"].map(|name| tenant.disk(name, &class, "16Mi"));
    let raw = tenant.block_disk("raw", &class, "16Mi");
    deploy(&tenant, "StatefulSet", "files", COUNT_IN_A_FILE, |_| {});
    deploy(&tenant, "Deployment", "part", COUNT_IN_A_FILE, |spec| {
        spec["containers"][0]["volumeMounts"][0]["subPath"] = "part".into();
    });
    deploy(&tenant, "StatefulSet", "raw", COUNT_ON_A_DEVICE, last_as_device);
    let hold_on =
        "echo synced 1; while :; do date >>/data/$HOSTNAME && sync /data/$HOSTNAME || echo failed; sleep 3; done";
    deploy(&tenant, "Deployment", "stuck", hold_on, |_| {});
    until("it to write", || !logged(&tenant, "stuck", "synced", false).is_empty());
    all_come_back(&tenant, &["files", "part", "raw"], || drop(on_guest(APART, FORGET_CLIENTS)));

    let name = text(&pod_of(&tenant, "stuck")["metadata"]["name"]).to_owned();
    event(&stuck.claim.uid, "DiskStopped", &["only a container that restarts", &name]);
    event(&files.claim.uid, "DiskHealed", &[NODE]);
    let stranded = || {
        let metrics = install.http("/metrics").ok();
        let lines = text(&metrics).lines().filter(|line| line.starts_with("nfs_provisioner_volume_disk_stopped"));
        lines.map(String::from).collect::<Vec<_>>()
    };
    until("the metric to name that pod alone", || matches!(&stranded()[..], [one] if one.contains(&name)));
    let report = workstation(&["doctor", "--provisioner-name", &install.provisioner()]).stdout;
    assert_eq!(report.matches("kubectl delete pod").count(), 1, "{report}");
    assert!(report.contains(&name), "{report}");

    // The old pod has gone on trying, through its dead mount.
    let size_of_old = format!("wc -c </data/{name}");
    let reader = tenant.pod_changed("reader", 0, &["data"], |spec| {
        spec["volumes"][0]["persistentVolumeClaim"]["claimName"] = "stuck".into();
    });
    let before = reader.run(&size_of_old).ok();
    reader.end();
    tenant.kubectl(&["rollout", "restart", "deployment/stuck"]).ok();
    tenant.kubectl(&["rollout", "status", "deployment/stuck", "--timeout=3m"]).ok();
    until("the metric to go", || stranded().is_empty());

    // A plugin that has only the mount table heals them a second time.
    install.restart_plugin(NODE);
    all_come_back(&tenant, &["files", "part", "raw"], || drop(on_guest(APART, FORGET_CLIENTS)));
    assert_nothing_is_left(&tenant, &install, &[&files, &part, &stuck, &raw]);
    [&files, &part, &stuck].iter().for_each(|volume| install.assert_detached_and_clean(volume));
    let after = format!("debugfs -R 'cat {name}' {}/disk.img 2>/dev/null | wc -c", stuck.path);
    assert_eq!(install.export.run(&after), before.trim());
    install.remove_plugin();
}

#[test]
#[ignore = "needs two nodes"]
fn writes_that_a_full_export_has_refused_are_reported_though_the_pod_writes_no_more() {
    let tenant = Tenant::alone("refused");
    let install = Install::on_both_nodes(&tenant.name);
    let files = tenant.disk("files", &install.disk_class(), "32Mi");
    let raw = tenant.block_disk("raw", &install.disk_class(), "32Mi");
    let pod = tenant.pod_changed("writer", 0, &["files", "raw"], last_as_device);
    pod.run("echo first >/files/table; sync").ok();
    let written = || pod.run("cat /sys/block/$(basename $(grep ' /files ' /proc/mounts | cut -d' ' -f1))/stat").ok();
    let written = || written().split_whitespace().nth(6).unwrap().to_owned();
    until("an idle disk to be left at rest", || {
        let before = written();
        std::thread::sleep(std::time::Duration::from_secs(35));
        written() == before
    });

    install
        .export
        .run("for name in most more rest; do dd if=/dev/zero of=$name bs=64k 2>/dev/null || true; sync -f .; done");
    pod.run("dd if=/dev/urandom of=/files/new bs=1M count=4 conv=fsync").refused();
    pod.run("dd if=/dev/urandom of=/dev/raw bs=1M count=8 oflag=direct || true").ok();
    on_node("sync");
    install.export.run("rm most more rest; sync -f .");
    event(&files.claim.uid, "DiskStopped", &["writer"]);
    for (claim, cause) in [("files", "the disk has stopped"), ("raw", "own writes to the disk have failed")] {
        let order = ["snapshots", "create", claim, "-n", &tenant.name, "--yes", "--provisioner-name"];
        let said = workstation(&[&order[..], &[&install.provisioner()]].concat()).refused();
        assert!(said.contains(cause), "{said}");
    }
    pod.end();
    [&files, &raw].iter().for_each(|volume| install.await_detached(volume));
    install.remove_plugin();
}

/// The server takes them for one client that keeps rebooting, and so ends the locks of each in turn.
#[test]
#[ignore = "needs two nodes"]
fn two_nodes_of_one_host_name_never_both_write() {
    let tenant = Tenant::alone("twins");
    let install = Install::on_both_nodes(&tenant.name);
    install.plugin_on(SECOND_NODE);
    let volume = tenant.disk("data", &install.disk_class(), "64Mi");
    let first = Writer::start(&tenant, "data", "twin-first", NODE);
    first.goes_on();
    on_guest(SECOND_NODE, "! grep ' nfs4 ' /proc/mounts && echo node1 >/proc/sys/kernel/hostname");
    let second = Writer::start(&tenant, "data", "twin-second", SECOND_NODE);
    until("the second node to write or to be refused", || {
        second.synced() > 0 || find_event(&second.pod.uid(), "FailedMount", &[]).is_some()
    });
    std::thread::sleep(std::time::Duration::from_secs(20));
    let second = second.end();
    on_guest(SECOND_NODE, "echo node2 >/proc/sys/kernel/hostname");
    let writers = Vec::from_iter([first.end(), second].into_iter().filter(|(_, synced)| *synced > 0));
    // A journal is replayed only by an attachment.
    tenant.pod("reader", 1000, &["data"]).run("true").ok();
    tenant.pod_named("reader").end();
    assert_whole(&install, &volume, &writers);
    install.remove_plugin();
}
