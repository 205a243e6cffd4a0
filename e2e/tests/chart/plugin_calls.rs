//! The node plugin as the chart starts it, given the calls that CSI's specification rules on and kubelet never makes.
//! It has a mount namespace of its own, in which a tmpfs stands in for each NFS mount.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::thread;

use e2e::{Process, has_user_namespaces, provisioner_program, run, scratch_dir};

use crate::rendered::{Rendered, assert_has, variables_of};

const OK: u8 = 0;
const INVALID_ARGUMENT: u8 = 3;
const NOT_FOUND: u8 = 5;
const FAILED_PRECONDITION: u8 = 9;
const ABORTED: u8 = 10;
const UNAVAILABLE: u8 = 14;

const READ_WRITE_MANY: u8 = 5;
const READ_WRITE_ONCE_POD: u8 = 6;
const READ_WRITE_ONCE: u8 = 7;

/// For version 3 it says what the real one does on a node without rpc.statd.
const MOUNT_NFS: &str = r#"#!/bin/sh
case $5 in
  *nolock*) ;;
  *nfsvers=3*) echo "mount.nfs: rpc.statd is not running but is required for remote locking." >&2; exit 32 ;;
esac
exec mount -t tmpfs "$1" "$2"
"#;

/// A protobuf field that holds text or a message.
fn field(number: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoded = vec![number << 3 | 2];
    let mut length = content.as_ref().len();
    while length > 0x7f {
        encoded.push(length as u8 | 0x80);
        length >>= 7;
    }
    [&encoded, &[length as u8][..], content.as_ref()].concat()
}

fn capability(access_mode: u8, mount_option: &str) -> Vec<u8> {
    [field(2, field(2, mount_option)), field(3, [1 << 3, access_mode])].concat()
}

/// The field `volume_context` of a call to publish.
fn context(volume_type: &str, directory: &str) -> Vec<u8> {
    let attributes =
        [("server", "nas.test"), ("share", "/nfs-storage"), ("subDir", directory), ("volumeType", volume_type)];
    attributes.map(|(key, value)| field(8, [field(1, key), field(2, value)].concat())).concat()
}

struct Plugin {
    kubelet: PathBuf,
    process: Process,
}

impl Plugin {
    fn start() -> Self {
        let kubelet = scratch_dir("kubelet");
        fs::create_dir(kubelet.join("plugins_registry")).unwrap();
        fs::write(kubelet.join("mount.nfs"), MOUNT_NFS).unwrap();
        fs::set_permissions(kubelet.join("mount.nfs"), Permissions::from_mode(0o755)).unwrap();
        let rendered = Rendered::with(&format!("csi: {{enabled: true, kubeletDir: {kubelet:?}}}"));
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount"]).arg(provisioner_program()).arg("node");
        command.envs(variables_of(rendered.one("DaemonSet"))).env("NODE_NAME", "node");
        command.env("PATH", format!("{}:/usr/bin:/bin", kubelet.display()));
        let process = Process::spawn(&command, &kubelet.join("log"));
        process.logged(&["started"]);
        Self { kubelet, process }
    }

    /// The status code, and its message.
    fn call(&self, method: &str, fields: &[Vec<u8>]) -> (u8, String) {
        let message = fields.concat();
        let body = scratch_dir("call").join("body");
        fs::write(&body, [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat()).unwrap();
        let socket = self.kubelet.join("plugins").read_dir().unwrap().next().unwrap().unwrap().path().join("csi.sock");
        let mut curl = Command::new("curl");
        curl.args(["-sS", "--noproxy", "*", "--http2-prior-knowledge", "--unix-socket"]).arg(socket);
        curl.args(["-H", "content-type: application/grpc", "-H", "te: trailers", "-D", "-", "-o", "/dev/null"]);
        curl.args([
            "--data-binary",
            &format!("@{}", body.display()),
            &format!("http://localhost/csi.v1.Node/{method}"),
        ]);
        let headers = run(&mut curl).ok();
        let header = |name: &str| headers.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let code = header("grpc-status:").unwrap_or_else(|| panic!("no status in:\n{headers}"));
        (code.parse().unwrap(), header("grpc-message:").unwrap_or_default().replace("%20", " "))
    }

    fn target(&self, pod: &str, pv: &str) -> String {
        format!("{}/pods/{pod}/volumes/kubernetes.io~csi/{pv}/mount", self.kubelet.display())
    }

    fn publish(&self, pv: &str, directory: &str, target: &str, access_mode: u8) -> (u8, String) {
        let request = [
            field(1, pv),
            field(4, target),
            field(5, capability(access_mode, "hard")),
            context("directory", directory),
        ];
        self.call("NodePublishVolume", &request)
    }

    fn mounts_at(&self, target: &str) -> usize {
        let table = fs::read_to_string(format!("/proc/{}/mountinfo", self.process.id())).unwrap();
        table.matches(&format!(" {target} ")).count()
    }
}

#[test]
fn a_request_that_lacks_something_or_names_no_volume_gets_the_specifications_code() {
    if !has_user_namespaces() {
        return;
    }
    let plugin = Plugin::start();
    let [used, unused] = ["a", "b"].map(|pod| plugin.target(pod, "pv"));
    assert_eq!(plugin.publish("pv", "data", &used, READ_WRITE_MANY).0, OK);
    let id = || field(1, "pv");
    let mounting = |number| field(number, capability(READ_WRITE_ONCE, "hard"));
    let directory = || context("directory", "data");
    for (method, fields, code, words) in [
        ("NodeStageVolume", vec![field(3, &unused), mounting(4)], INVALID_ARGUMENT, "no volume id"),
        ("NodeStageVolume", vec![id(), mounting(4)], INVALID_ARGUMENT, "no path"),
        ("NodeStageVolume", vec![id(), field(3, &unused)], INVALID_ARGUMENT, "no volume capability"),
        ("NodeUnstageVolume", vec![field(2, &unused)], INVALID_ARGUMENT, "no volume id"),
        ("NodeUnstageVolume", vec![id()], INVALID_ARGUMENT, "no path"),
        ("NodeUnstageVolume", vec![id(), field(2, &unused)], OK, ""),
        ("NodePublishVolume", vec![field(4, &unused), mounting(5), directory()], INVALID_ARGUMENT, "no volume id"),
        ("NodePublishVolume", vec![id(), mounting(5), directory()], INVALID_ARGUMENT, "no path"),
        ("NodePublishVolume", vec![id(), field(4, &used), directory()], INVALID_ARGUMENT, "no volume capability"),
        ("NodePublishVolume", vec![id(), field(4, &unused), field(5, ""), directory()], INVALID_ARGUMENT, "capability"),
        (
            "NodePublishVolume",
            vec![id(), field(4, &unused), mounting(5), context("disk", "data")],
            FAILED_PRECONDITION,
            "no staging path",
        ),
        ("NodeUnpublishVolume", vec![field(2, &used)], INVALID_ARGUMENT, "no volume id"),
        ("NodeUnpublishVolume", vec![id()], INVALID_ARGUMENT, "no path"),
        ("NodeUnpublishVolume", vec![id(), field(2, &unused)], OK, ""),
    ] {
        let (found, message) = plugin.call(method, &fields);
        assert!(found == code && message.contains(words), "{method}, {words}: {found} {message}");
    }
    for method in ["NodeGetVolumeStats", "NodeExpandVolume"] {
        for (handle, path, code) in [
            ("", &*used, INVALID_ARGUMENT),
            ("pv", "", INVALID_ARGUMENT),
            ("pv", "not/absolute", NOT_FOUND),
            ("pv", &unused, NOT_FOUND),
            ("pv", &used, OK),
        ] {
            assert_eq!(plugin.call(method, &[field(1, handle), field(2, path)]).0, code, "{method} {handle} {path}");
        }
    }
    assert_eq!([plugin.mounts_at(&used), plugin.mounts_at(&unused)], [1, 0]);
}

#[test]
fn only_a_volume_for_one_pod_refuses_a_second() {
    if !has_user_namespaces() {
        return;
    }
    let plugin = Plugin::start();
    // All of these PVs share one directory.
    let publish = |pod, pv, access_mode| plugin.publish(pv, "our data", &plugin.target(pod, pv), access_mode);
    for (pv, access_mode) in [("many", READ_WRITE_MANY), ("node", READ_WRITE_ONCE)] {
        assert_eq!(["a", "b"].map(|pod| publish(pod, pv, access_mode).0), [OK, OK]);
        assert_eq!(["a", "b"].map(|pod| plugin.mounts_at(&plugin.target(pod, pv))), [1, 1]);
    }
    assert_eq!(["pod", "pod", "twin"].map(|pv| publish("a", pv, READ_WRITE_ONCE_POD).0), [OK, OK, OK]);

    let [first, second] = ["a", "b"].map(|pod| plugin.target(pod, "pod"));
    let (code, message) = publish("b", "pod", READ_WRITE_ONCE_POD);
    assert_eq!((code, plugin.mounts_at(&second)), (FAILED_PRECONDITION, 0));
    assert_has(&message, &["ReadWriteOncePod", &first]);

    assert_eq!(plugin.call("NodeUnpublishVolume", &[field(1, "pod"), field(2, &first)]).0, OK);
    assert!(!fs::exists(&first).unwrap());
    assert_eq!((publish("b", "pod", READ_WRITE_ONCE_POD).0, plugin.mounts_at(&second)), (OK, 1));
}

#[test]
fn of_several_single_writers_at_once_one_is_mounted() {
    if !has_user_namespaces() {
        return;
    }
    let plugin = Plugin::start();
    fs::write(plugin.kubelet.join("mount.nfs"), MOUNT_NFS.replace("exec ", "sleep 1; exec ")).unwrap();
    let targets = ["a", "b", "c"].map(|name| format!("{}/targets/{name}", plugin.kubelet.display()));
    let mut codes = thread::scope(|scope| {
        let publish = |target| plugin.publish("pv", "data", target, READ_WRITE_ONCE_POD).0;
        targets.each_ref().map(|target| scope.spawn(move || publish(target))).map(|call| call.join().unwrap())
    });
    codes.sort();
    assert!(codes[0] == OK && codes[1..].iter().all(|code| [FAILED_PRECONDITION, ABORTED].contains(code)), "{codes:?}");
    assert_eq!(targets.iter().map(|target| plugin.mounts_at(target)).sum::<usize>(), 1);
}

#[test]
fn version_3_without_statd_is_explained_and_not_mounted_without_locks() {
    if !has_user_namespaces() {
        return;
    }
    let plugin = Plugin::start();
    let target = plugin.target("a", "pv");
    let version_3 = field(5, capability(READ_WRITE_MANY, "nfsvers=3"));
    let (code, message) =
        plugin.call("NodePublishVolume", &[field(1, "pv"), field(4, &target), version_3, context("directory", "data")]);
    assert_eq!((code, plugin.mounts_at(&target)), (UNAVAILABLE, 0));
    assert_has(&message, &["rpc.statd is not running on this node", "nfsvers=4.2"]);
}
