//! One writer for a disk, with two nodes and a server apart from them.
//!
//! A writer appends numbered lines, and logs each number once `fsync` has returned. Whatever happens then, every line
//! that it has logged must be there, no line of it may follow its successor's, and `fsck` must be clean.

use std::time::{Duration, Instant};

use e2e::stays;
use serde_json::json;

use crate::lab::*;

/// Each line takes a new block, so that a thin disk needs new space for it.
const WRITE: &str = r#"number=0
    while :; do
      number=$((number + 1))
      printf '%s %d %4000s\n' "$0" $number '' >>/data/lines && sync /data/lines || break
      echo synced $number
      sleep 0.1
    done
    echo failed; exec sleep 100000"#;

pub struct Writer<'a> {
    pub pod: Pod,
    pub name: &'a str,
    node: &'a str,
    log: String,
}

impl<'a> Writer<'a> {
    pub fn start(tenant: &Tenant, claim: &str, name: &'a str, node: &'a str) -> Self {
        let pod = tenant.pod_changed(name, 1000, &["data"], |spec| {
            spec["nodeName"] = node.into();
            spec["tolerations"] = json!([{"operator": "Exists"}]);
            spec["volumes"][0]["persistentVolumeClaim"]["claimName"] = claim.into();
            spec["containers"][0]["command"] = json!(["sh", "-c", WRITE, name]);
        });
        Self { log: format!("/var/log/pods/*_{}/shell/0.log", pod.uid()), pod, name, node }
    }

    pub fn synced(&self) -> usize {
        let numbers = format!("{{ echo synced 0; grep -oh 'synced [0-9]*' {} 2>/dev/null || true; }}", self.log);
        on_guest(self.node, &format!("{numbers} | tail -1 | cut -d' ' -f2")).parse().unwrap()
    }

    fn has_failed(&self) -> bool {
        on_guest(self.node, &format!("grep -c ' failed$' {} || true", self.log)) == "1"
    }

    #[track_caller]
    pub fn goes_on(&self) {
        let before = self.synced();
        until(&format!("{} to write", self.name), || self.synced() >= before + 5);
        assert!(!self.has_failed(), "a write of {} has failed", self.name);
    }

    #[track_caller]
    fn waits(&self) {
        event(&self.pod.uid(), "FailedMount", &["the disk is in use", "another node"]);
        assert_eq!(self.pod.object()["status"]["phase"], "Pending");
    }

    /// Gives its name and the last number that it has logged.
    pub fn end(self) -> (&'a str, usize) {
        let synced = self.synced();
        self.pod.end();
        (self.name, synced)
    }

    /// As `end`, for a writer on the second node. Also gives the call that brings the node back, without this pod.
    pub fn die_with_its_node(&self) -> ((&'a str, usize), impl FnOnce() + use<>) {
        let (synced, rejoin) = (self.synced(), reset_second_node());
        kubectl(&["delete", "pod", self.name, "--namespace", &self.pod.namespace, "--force"]).ok();
        ((self.name, synced), rejoin)
    }
}

/// `writers` are in the order in which they had the disk.
#[track_caller]
pub fn assert_whole(install: &Install, volume: &Volume, writers: &[(&str, usize)]) {
    install.assert_detached_and_clean(volume);
    let text = install.export.run(&format!("debugfs -R 'cat lines' {}/disk.img 2>/dev/null | tr -s ' '", volume.path));
    let mut lines = text.lines().map(str::trim).peekable();
    for (name, synced) in writers {
        let found = (1..).take_while(|number| lines.next_if_eq(&format!("{name} {number}").as_str()).is_some()).count();
        println!("{name} had synced {synced} lines, and {found} are there");
        assert!(found >= *synced && *synced > 0, "the next line is {:?}", lines.peek());
    }
    assert_eq!(lines.next(), None);
}

fn a_node_is_cut_off(tenant: &Tenant, install: &Install) {
    let volume = tenant.disk("cut", &install.disk_class(), "64Mi");
    let first = Writer::start(tenant, "cut", "cut-first", NODE);
    first.goes_on();
    assert!(first.pod.run("grep ' /data ' /proc/mounts").ok().starts_with("/dev/dm-"));
    let second = Writer::start(tenant, "cut", "cut-second", SECOND_NODE);
    second.waits();

    let cut = Repair("iptables -D OUTPUT -d 10.77.0.4 -j DROP");
    on_node("iptables -I OUTPUT -d 10.77.0.4 -j DROP");
    let start = Instant::now();
    second.goes_on();
    println!("The second node wrote {:.0?} after the first was cut off", start.elapsed());
    let synced = first.synced();
    drop(cut);
    until("the first node's late write to fail", || first.has_failed());
    assert_eq!(first.synced(), synced);
    second.goes_on();

    // The first node still has the stopped disk staged, and must not give it to a new pod.
    let third = Writer::start(tenant, "cut", "cut-third", NODE);
    event(&third.pod.uid(), "FailedMount", &["has stopped on this node"]);
    let first = first.end();
    third.waits();
    let second = second.end();
    third.goes_on();
    assert_whole(install, &volume, &[first, second, third.end()]);
}

/// Nothing has failed on the first node, so only the server can tell it that the lock has gone.
fn an_idle_node_is_cut_off(tenant: &Tenant, install: &Install) {
    let volume = tenant.disk("data", &install.disk_class(), "64Mi");
    let idle = tenant.pod("idle", 1000, &["data"]);
    idle.run("sync").ok();
    let cut = Repair("iptables -D OUTPUT -d 10.77.0.4 -j DROP");
    on_node("iptables -I OUTPUT -d 10.77.0.4 -j DROP");
    let second = Writer::start(tenant, "data", "idle-second", SECOND_NODE);
    second.goes_on();
    let second = second.end();
    drop(cut);
    let third = Writer::start(tenant, "data", "idle-third", NODE);
    event(&third.pod.uid(), "FailedMount", &["has stopped on this node"]);
    idle.end();
    third.goes_on();
    assert_whole(install, &volume, &[second, third.end()]);
}

/// Its container keeps restarting, and would write at once to a disk that had been healed.
fn a_node_comes_back_while_and_after_another_has_the_disk(tenant: &Tenant, install: &Install) {
    let volume = tenant.disk("back", &install.disk_class(), "64Mi");
    let late = tenant.pod_changed("late", 1000, &["back"], |spec| {
        let write = "while echo late >>/back/late && sync /back/late; do sleep 0.2; done";
        spec["containers"][0]["command"] = json!(["sh", "-c", write]);
    });
    late.run("until [ -s /back/late ]; do sleep 1; done").ok();
    let cut = Repair("iptables -D OUTPUT -d 10.77.0.4 -j DROP");
    on_node("iptables -I OUTPUT -d 10.77.0.4 -j DROP");
    let second = Writer::start(tenant, "back", "back-second", SECOND_NODE);
    second.goes_on();
    let late_bytes = second.pod.run("wc -c </data/late").ok();
    drop(cut);
    event(&volume.claim.uid, "DiskStopped", &["the pod late", "another node has had it"]);
    second.goes_on();
    let second = second.end();
    install.await_detached(&volume);
    stays(Duration::from_secs(25), "the first node leaves the disk alone", || install.locks_on(&volume).is_empty());
    let third = Writer::start(tenant, "back", "back-third", SECOND_NODE);
    third.goes_on();
    assert_eq!(third.pod.run("wc -c </data/late").ok(), late_bytes);
    late.end();
    assert_whole(install, &volume, &[second, third.end()]);
}

fn the_server_and_the_plugins_restart(tenant: &Tenant, install: &Install) {
    let volume = tenant.disk("restart", &install.disk_class(), "64Mi");
    let first = Writer::start(tenant, "restart", "restart-first", NODE);
    first.goes_on();
    let second = Writer::start(tenant, "restart", "restart-second", SECOND_NODE);
    second.waits();
    // It is away for longer than its lease.
    on_guest(APART, "rpc.nfsd 0; sleep 15; rpc.nfsd");
    first.goes_on();
    [NODE, SECOND_NODE].iter().for_each(|node| install.restart_plugin(node));
    first.goes_on();
    // A new pod tries at once, where the old one would pause for minutes by now.
    second.pod.end();
    let second = Writer::start(tenant, "restart", "restart-third", SECOND_NODE);
    second.waits();
    stays(Duration::from_secs(5), "the second node waits", || second.synced() == 0);
    let first = first.end();
    second.goes_on();
    assert_whole(install, &volume, &[first, second.end()]);
}

fn the_export_fills(tenant: &Tenant, install: &Install) {
    let thin_class = tenant.class(install, json!({"volumeType": "disk", "thin": "true"}));
    let [thin, reserved] = [("thin", thin_class), ("reserved", install.disk_class())]
        .map(|(name, class)| tenant.disk(name, &class, "64Mi"));
    let first = Writer::start(tenant, "thin", "thin-first", NODE);
    let safe = Writer::start(tenant, "reserved", "reserved", NODE);
    first.goes_on();
    safe.goes_on();
    let second = Writer::start(tenant, "thin", "thin-second", SECOND_NODE);
    second.waits();

    install.export.run("fallocate -l $(($(df -B1 --output=avail . | tail -1) - 50000000)) most");
    event(&thin.claim.uid, "DiskSpaceAtRisk", &["less than a fifth"]);
    assert!(!first.has_failed(), "the warning came too late");
    until("the thin disk's write to fail", || {
        install.export.run("dd if=/dev/zero bs=64k >>rest 2>/dev/null || true; sync -f .");
        first.has_failed()
    });
    safe.goes_on();
    assert_eq!(find_event(&reserved.claim.uid, "DiskSpaceAtRisk", &[]), None);

    install.export.run("rm most rest");
    // A pod that follows on the same node is published with no new Stage.
    second.pod.end();
    let second = Writer::start(tenant, "thin", "thin-again", NODE);
    event(&second.pod.uid(), "FailedMount", &["has stopped on this node"]);
    let first = first.end();
    second.goes_on();
    let third = Writer::start(tenant, "thin", "thin-third", SECOND_NODE);
    let second = second.end();
    third.goes_on();
    assert_whole(install, &thin, &[first, second, third.end()]);
    assert_whole(install, &reserved, &[safe.end()]);
}

fn a_node_is_killed(tenant: &Tenant, install: &Install) {
    let volume = tenant.disk("kill", &install.disk_class(), "64Mi");
    let first = Writer::start(tenant, "kill", "kill-first", SECOND_NODE);
    first.goes_on();
    let second = Writer::start(tenant, "kill", "kill-second", NODE);
    second.waits();
    let (first, rejoin) = first.die_with_its_node();
    let start = Instant::now();
    second.goes_on();
    println!("The second node wrote {:.0?} after the first was killed", start.elapsed());
    assert_whole(install, &volume, &[first, second.end()]);
    rejoin();
}

#[test]
#[ignore = "needs two nodes"]
fn a_disk_has_one_writer_whatever_happens() {
    needs_two_nodes();
    let tenant = Tenant::alone("fence");
    let ext4 = r#"truncate -s 600M ../fence.img; mke2fs -qt ext4 -m0 ../fence.img; mount -o loop ../fence.img "$PWD"; chown 65534 "$PWD""#;
    let everywhere = json!({"csi": {"tolerations": [{"operator": "Exists"}]}});
    let install = Install::with_plugin(&tenant.name, Export::on(APART, "fence", ext4, "root_squash"), everywhere)
        .with_ready_plugin();
    install.plugin_on(SECOND_NODE);
    a_node_is_cut_off(&tenant, &install);
    an_idle_node_is_cut_off(&tenant, &install);
    a_node_comes_back_while_and_after_another_has_the_disk(&tenant, &install);
    the_server_and_the_plugins_restart(&tenant, &install);
    the_export_fills(&tenant, &install);
    a_node_is_killed(&tenant, &install);
    install.remove_plugin();
}
