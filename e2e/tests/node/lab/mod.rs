//! The lab's cluster and its first node, which is also the NFS server of most tests.

mod export;
mod install;
mod plugin;
mod pod;
mod quotas;
mod stand_in;
mod tenant;

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use e2e::{Api, Outcome, parse_yaml, provisioner_program, run, run_with_input, text, within};
use serde_json::json;

pub use export::Export;
pub use install::{APPLIANCE, Install, OPEN_V3, OPEN_V4, SQUASHED_V3, SQUASHED_V4};
pub use plugin::{APPLIANCE_PLUGIN, PLUGIN, SQUASHED_PLUGIN, last_as_device, needs_two_nodes};
pub use pod::{Pod, pod_spec};
pub use quotas::{EXT4, XFS, agent_command};
pub use stand_in::StandIn;
pub use tenant::{Tenant, Volume};

pub const NODE: &str = "node1";
pub const SERVER: &str = "10.77.0.2";
/// The lab has these two only with `NODELAB_TWO_NODES`. The second is an NFS server, and no node.
pub const SECOND_NODE: &str = "node2";
pub const APART: &str = "server";
pub const APART_SERVER: &str = "10.77.0.4";
/// Known only to the node's DNS server.
pub const SERVER_NAME: &str = "nfs.test";
pub const IMAGE: &str = "localhost/nfs-provisioner";
pub const BUSYBOX: &str = "localhost/busybox:lab";
/// When the emulated node is busy, a pod that requests little processor time can stand still for longer than the default.
pub const LEASE_DURATION: &str = "60s";
/// A script for a node. It reads `/etc/kubelet.yaml` again.
pub const RESTART_KUBELET: &str = r#"process=$(pgrep -x kubelet); mapfile -d '' words </proc/$process/cmdline
    kill $process; while [ -e /proc/$process/fd/1 ]; do sleep 0.2; done
    PATH=/usr/local/bin:$PATH GOGC=400 setsid -f "${words[@]}" </dev/null >>/var/log/kubelet.log 2>&1"#;
/// The node is emulated, and kubelet waits up to two minutes between attempts to mount.
const PATIENCE: Duration = Duration::from_secs(360);

pub static API: LazyLock<Api> = LazyLock::new(|| {
    let read = |name| fs::read_to_string(lab_file(name)).expect("the lab wrote it");
    let config = &parse_yaml(&read("admin.conf"))[0];
    let cluster = &config["clusters"][0]["cluster"];
    let user = &config["users"][0]["user"];
    Api::new(text(&cluster["server"]), read("api.crt").as_bytes(), text(&user["token"]))
});

/// Every client is configured from here, so that outside the lab no test can reach somebody's own cluster.
fn lab_file(name: &str) -> PathBuf {
    let ssh_config = std::env::var_os("NODELAB_SSH_CONFIG").expect("these tests need the lab: run `make test-node`");
    PathBuf::from(ssh_config).with_file_name(name)
}

/// A program with the administrator's kubeconfig.
pub fn client(program: impl Into<PathBuf>) -> Command {
    let mut command = Command::new(program.into());
    command.env("KUBECONFIG", lab_file("admin.conf")).env("HOME", lab_file("home"));
    command
}

pub fn kubectl(arguments: &[&str]) -> Outcome {
    run(client("kubectl").args(arguments))
}

/// Runs a command outside the cluster, with nothing but the administrator's kubeconfig.
pub fn workstation(arguments: &[&str]) -> Outcome {
    run(client(provisioner_program()).args(arguments))
}

pub fn helm(arguments: &[&str]) -> Outcome {
    run(client("helm").args(arguments))
}

/// Runs a bash script as root on the node, and gives its output.
#[track_caller]
pub fn on_node(script: &str) -> String {
    on_guest(NODE, script)
}

/// As `on_node`, on the guest of this name.
#[track_caller]
pub fn on_guest(guest: &str, script: &str) -> String {
    let mut ssh = Command::new("ssh");
    ssh.arg("-F").arg(lab_file("ssh_config")).args([guest, "PATH=/usr/sbin:/usr/bin bash -euo pipefail"]);
    run_with_input(&mut ssh, script).ok().trim().into()
}

/// Resets the second node, as a power cut does. The result joins it to the cluster again, once it has booted.
#[track_caller]
pub fn reset_second_node() -> impl FnOnce() {
    let script = r"sync -f /; cat /proc/sys/kernel/random/boot_id; tr '\0' ' ' </proc/$(pgrep -x kubelet)/cmdline
        setsid -f sh -c 'sleep 0.5; echo b >/proc/sysrq-trigger' </dev/null >/dev/null 2>&1";
    let before = on_guest(SECOND_NODE, script);
    move || {
        let (boot, kubelet) = before.split_once('\n').expect("two lines");
        let has_booted = format!("! grep {boot} /proc/sys/kernel/random/boot_id");
        let mut ssh = Command::new("timeout");
        ssh.args(["10", "ssh", "-F"]).arg(lab_file("ssh_config")).args([SECOND_NODE, &has_booted]);
        until("the second node to boot", || run(&mut ssh).success);
        let start = format!(
            "export PATH=/usr/local/bin:$PATH GOGC=400; setsid -f containerd </dev/null >>/var/log/containerd.log 2>&1
             timeout 120 sh -c 'until ctr version; do sleep 1; done' &>/dev/null
             setsid -f {kubelet} </dev/null >>/var/log/kubelet.log 2>&1"
        );
        on_guest(SECOND_NODE, &start);
    }
}

/// Runs a script on the node when dropped, so that a failed test leaves the node whole for the others.
pub struct Repair(pub &'static str);

impl Drop for Repair {
    fn drop(&mut self) {
        on_node(self.0);
    }
}

#[track_caller]
pub fn eventually<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    within(PATIENCE, what, probe)
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

pub fn create_namespace(name: &str) {
    API.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
    until("a default ServiceAccount", || {
        API.get(&format!("/api/v1/namespaces/{name}/serviceaccounts/default")).is_some()
    });
}

/// The note of an event on the object with this UID that has all of `words`.
pub fn find_event(uid: &str, reason: &str, words: &[&str]) -> Option<String> {
    let events = API.list(&format!("/apis/events.k8s.io/v1/events?fieldSelector=regarding.uid={uid},reason={reason}"));
    let mut notes = events.iter().map(|event| text(&event["note"]));
    notes.find(|note| words.iter().all(|word| note.contains(word))).map(String::from)
}

#[track_caller]
pub fn event(uid: &str, reason: &str, words: &[&str]) -> String {
    let note = eventually(&format!("an event {reason} with {words:?}"), || find_event(uid, reason, words));
    println!("{reason}: {note}");
    note
}
